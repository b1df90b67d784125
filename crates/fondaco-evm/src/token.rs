//! What a token's contract does.

use alloy_primitives::{B256, U256};
use alloy_sol_types::{Eip712Domain, sol};
use fondaco_pay::Terms;

sol! {
    #[derive(Debug)]
    struct TransferWithAuthorization {
        address from; address to; uint256 value; uint256 validAfter; uint256 validBefore; bytes32 nonce;
    }

    function transferWithAuthorization(
        address from, address to, uint256 value, uint256 validAfter, uint256 validBefore, bytes32 nonce,
        uint8 v, bytes32 r, bytes32 s
    );
    function transferWithAuthorization(
        address from, address to, uint256 value, uint256 validAfter, uint256 validBefore, bytes32 nonce, bytes signature
    );
    function authorizationState(address authorizer, bytes32 nonce) returns (bool);
    function balanceOf(address owner) returns (uint256);
    function allowance(address owner, address spender) returns (uint256);
    function transfer(address to, uint256 amount) returns (bool);
    function name() returns (string);
    function version() returns (string);
    function decimals() returns (uint8);
    function DOMAIN_SEPARATOR() returns (bytes32);

    event Transfer(address indexed from, address indexed to, uint256 value);
    event AuthorizationUsed(address indexed authorizer, bytes32 indexed nonce);
    event AuthorizationCanceled(address indexed authorizer, bytes32 indexed nonce);
}

pub(crate) fn domain(terms: &Terms) -> Option<Eip712Domain> {
    let text = |key| terms.extra_text(key).map(|text| text.to_owned().into());
    let (chain, token) = (U256::from(terms.network.chain_id()?), terms.asset.parse().ok()?);
    Some(Eip712Domain::new(Some(text("name")?), Some(text("version")?), Some(chain), Some(token), None))
}

/// The hash of the EIP-712 domain that these terms are signed in.
pub fn domain_separator(terms: &Terms) -> Option<B256> {
    domain(terms).map(|domain| domain.separator())
}
