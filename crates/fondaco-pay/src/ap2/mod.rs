//! AP2 0.2 payment mandates: a user's signed leave to pay, as a chain of SD-JWTs (RFC 9901).
//!
//! An open mandate holds the user's constraints and names an agent's key. A closed one approves one purchase, and is
//! signed by that agent or by the user. Nothing here reads a clock: times are passed in, as Unix seconds.

mod chain;
mod constraint;
mod demand;
mod disclosure;
mod issue;
mod jwt;
mod limit;
mod purchase;
mod receipt;
mod refusal;
#[cfg(test)]
mod tests;
mod time;
mod verify;

pub use self::{
    demand::{Demand, Presented, token_in},
    issue::{Grant, close, issue_closed, issue_open},
    limit::Limit,
    purchase::{Purchase, decimals},
    receipt::{Paid, read_receipt, receipt, reference},
    refusal::Refusal,
    verify::{Expect, Mandate, permits, verify},
};

/// The A2A extension. AP2 0.2 defines no transport, so this and the keys are those of its samples.
pub const EXTENSION: &str = "https://github.com/google-agentic-commerce/ap2/v1";
/// The key of a checkout mandate in a data part.
pub const CHECKOUT_MANDATE: &str = "ap2.mandates.CheckoutMandateSdJwt";
/// The key of a payment mandate in a data part.
pub const PAYMENT_MANDATE: &str = "ap2.mandates.PaymentMandateSdJwt";
/// The key of a receipt in a data part.
pub const RECEIPT: &str = "ap2.PaymentReceipt";

// The `vct` of each kind of mandate.
const OPEN_PAYMENT: &str = "mandate.payment.open.1";
const CLOSED_PAYMENT: &str = "mandate.payment.1";
const OPEN_CHECKOUT: &str = "mandate.checkout.open.1";
const CLOSED_CHECKOUT: &str = "mandate.checkout.1";
