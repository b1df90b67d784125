//! Payments, on a real chain with Circle's token.

mod buying;
mod chain;
mod crashes;
mod facilitators;
mod ledger;
mod market;
mod outcomes;
mod paywalls;
mod relay;
mod relaying;
mod repeats;
mod settings;
