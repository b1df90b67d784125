//! Charging through x402, and the ledger.
//!
//! [`Server::payments`](crate::Server::payments) says where money goes, [`Skill::price`](crate::Skill::price) makes a
//! skill paid, and a [`Paywall`] any other route. To pay others, give the client a [`Wallet`](crate::client::Wallet).

mod books;
mod cashier;
mod facilitator;
mod gate;
mod ledger;
mod prepaid;
mod proofs;
mod settings;
mod tariff;
mod till;

pub use fondaco_evm as evm;
pub use fondaco_pay::*;

pub use self::{
    books::{Books, BooksError, Finding},
    facilitator::Facilitator,
    ledger::Ledger,
    settings::{Payments, Rail},
};
pub(crate) use self::{
    gate::{Gate, Tills, Verdict, time_to_hold},
    ledger::{entry_of, move_of, posting_of},
    tariff::{Pricing, Tariff, extensions, methods},
};
pub use crate::http::{Paid, Paywall, Usage};
