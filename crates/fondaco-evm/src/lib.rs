//! x402 on EVM chains: signing, verifying and settling EIP-3009 authorizations and Permit2 permits, and proving transfers.

mod chain;
mod key;
mod permit;
mod proof;
mod relayer;
mod rpc;
mod takings;
mod token;
mod transfer;
mod verify;
mod watcher;

use std::time::Duration;

pub use alloy_primitives::{Address, B256 as Hash};

pub use self::{
    chain::Chain,
    key::Key,
    proof::{Payer, Proven},
    rpc::Outage,
    takings::Received,
    token::domain_separator,
    transfer::{Sought, Transfer},
    verify::Cleared,
};

/// Reads an address that an operator has written. Mixed case must be the checksum, which catches a mistyped digit.
pub fn parse_address(text: &str) -> Result<Address, &'static str> {
    let digits = text.strip_prefix("0x").unwrap_or_default();
    let address: Address = digits.parse().or(Err("expected an address: 0x and 40 hex digits"))?;
    let is_mixed = digits.contains(char::is_uppercase) && digits.contains(char::is_lowercase);
    match () {
        () if address.is_zero() => Err("nothing that is sent to the zero address comes back"),
        () if is_mixed && address.to_checksum(None) != text => Err("the address does not match its checksum"),
        () => Ok(address),
    }
}

/// The pause between two looks at a chain. It grows with the wait, so that a slow payment costs few calls.
fn pause_after(waited: Duration) -> Duration {
    (waited / 20).clamp(Duration::from_millis(100), Duration::from_secs(5))
}
