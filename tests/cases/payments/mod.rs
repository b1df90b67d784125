//! Payments, on a real chain with Circle's token.

mod buying;
mod chain;
mod crashes;
mod doors;
mod facilitators;
mod ledger;
mod mandates;
mod market;
mod mesh;
mod metering;
mod orders;
mod outcomes;
mod paywalls;
pub(crate) mod prepaid;
mod proofs;
mod relay;
mod relaying;
mod repeats;
mod restoring;
mod settings;
mod soak;
mod watching;
