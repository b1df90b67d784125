//! Charging through x402, and the ledger.
//!
//! [`Server::payments`](crate::Server::payments) says where money goes, [`Skill::price`](crate::Skill::price) makes a
//! skill paid, and a [`Paywall`] any other route. To pay others, give the client a [`Wallet`](crate::client::Wallet).
//! All but prepaid balances needs the feature `evm`.
#![cfg_attr(not(feature = "evm"), allow(dead_code))]

mod books;
mod cashier;
mod gate;
mod ledger;
#[cfg(not(feature = "evm"))]
mod no_chain;
#[cfg(feature = "evm")]
mod on_chain;
mod prepaid;
mod settings;
mod tariff;

#[cfg(feature = "evm")]
pub use fondaco_evm as evm;
pub use fondaco_pay::*;

#[cfg(not(feature = "evm"))]
use self::no_chain::Till;
#[cfg(feature = "evm")]
use self::on_chain::Till;
#[cfg(feature = "evm")]
pub use self::on_chain::{Facilitator, Finding};
pub use self::{
    books::{Books, BooksError},
    ledger::Ledger,
    settings::{Payments, Rail},
};
pub(crate) use self::{
    gate::{Gate, Tills, Verdict, time_to_hold},
    ledger::{entry_of, move_of, posting_of},
    tariff::{Pricing, Tariff, extensions, methods},
};
pub use crate::http::{Paid, Paywall, Usage};

/// Of a grant or an order, so that no sum of balances overflows.
pub(crate) const MOST_UNITS: u128 = 1 << 100;
