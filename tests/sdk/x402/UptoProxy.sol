// SPDX-License-Identifier: Apache-2.0
pragma solidity ^0.8.20;

struct TokenPermissions { address token; uint256 amount; }
struct Permit { TokenPermissions permitted; uint256 nonce; uint256 deadline; }
struct Details { address to; uint256 requestedAmount; }
struct Witness { address to; address facilitator; uint256 validAfter; }

interface Permit2 {
    function permitWitnessTransferFrom(Permit memory, Details memory, address, bytes32, string memory, bytes memory) external;
}

/// Stands in for x402's `upto` proxy, whose code no package has, with its interface.
contract UptoProxy {
    address public constant PERMIT2 = 0x000000000022D473030F116dDEE9F6B43aC78BA3;
    string constant WITNESS = "Witness(address to,address facilitator,uint256 validAfter)";

    function settle(Permit memory permit, uint256 amount, address owner, Witness memory witness, bytes memory signature) external {
        require(msg.sender == witness.facilitator, "another facilitator is named");
        require(amount > 0 && block.timestamp >= witness.validAfter, "nothing is due");
        bytes32 hash = keccak256(abi.encode(keccak256(bytes(WITNESS)), witness));
        string memory kind = string.concat("Witness witness)TokenPermissions(address token,uint256 amount)", WITNESS);
        Permit2(PERMIT2).permitWitnessTransferFrom(permit, Details(witness.to, amount), owner, hash, kind, signature);
    }
}
