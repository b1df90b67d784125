//! Permit2, and the proxy through which x402's `upto` spends it.

use alloy_primitives::{Address, U256, address};
use alloy_sol_types::{Eip712Domain, sol};

pub(crate) const PERMIT2: Address = address!("0x000000000022D473030F116dDEE9F6B43aC78BA3");
/// It lets only the witness's facilitator settle, and only to the witness's recipient.
pub(crate) const UPTO_PROXY: Address = address!("0x4020A4f3b7b90ccA423B9fabCc0CE57C6C240002");
pub(crate) const EXACT_PROXY: Address = address!("0x402085c248EeA27D92E8b30b2C58ed07f9E20001");

sol! {
    struct TokenPermissions { address token; uint256 amount; }
    struct Witness { address to; address facilitator; uint256 validAfter; }
    struct PermitTransferFrom { TokenPermissions permitted; uint256 nonce; uint256 deadline; }
    struct PermitWitnessTransferFrom {
        TokenPermissions permitted; address spender; uint256 nonce; uint256 deadline; Witness witness;
    }

    function settle(PermitTransferFrom permit, uint256 amount, address owner, Witness witness, bytes signature);
    function nonceBitmap(address owner, uint256 word) returns (uint256);

    error InvalidNonce();
    error InvalidSigner();
    error InvalidSignature();
    error InvalidSignatureLength();
    error InvalidContractSignature();
}

pub(crate) fn domain(chain_id: u64) -> Eip712Domain {
    Eip712Domain::new(Some("Permit2".into()), None, Some(U256::from(chain_id)), Some(PERMIT2), None)
}
