//! Asking a chain whether an authorization would settle.

use std::time::{Duration, Instant};

use alloy_primitives::{Address, Bytes, U64};
use alloy_sol_types::SolError;
use fondaco_pay::{Code, Fault, Terms};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::{
    Chain, Outage, Sought, Transfer,
    permit::{
        InvalidContractSignature, InvalidNonce, InvalidSignature, InvalidSignatureLength, InvalidSigner, PERMIT2,
        UPTO_PROXY,
    },
    rpc::Objection,
    token::{allowanceCall, balanceOfCall},
};

/// The most gas that a buyer's wallet can make us pay for: to check its signature, and to be deployed.
const MOST_GAS: [u64; 2] = [1_000_000, 2_000_000];
/// How long one estimate serves for the plain transfers after it. On some chains the gas follows another chain's fees.
const ESTIMATE_AGE: Duration = Duration::from_secs(10);
/// How long a transfer waits for another's estimate before it makes its own.
const ESTIMATE_WAIT: Duration = Duration::from_secs(1);
/// How long a payer that has no code is taken to stay so.
const CODELESS_AGE: Duration = Duration::from_secs(10);

/// An authorization that would have settled.
pub struct Cleared {
    /// The block in which it would have.
    pub block: u64,
    /// The gas to allow for it, and for deploying its payer first.
    pub gas: [u64; 2],
}

type Verdict = Result<Result<Cleared, Fault>, Outage>;

#[derive(Deserialize)]
struct Simulation {
    calls: [Simulated; 2],
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Simulated {
    gas_used: U64,
    return_data: Value,
    error: Option<Objection>,
}

/// With room for a recipient whose balance has meanwhile gone to zero, which makes a transfer dearer.
fn with_margin(gas: U64) -> u64 {
    gas.to::<u64>().saturating_mul(5) / 4 + 20_000
}

fn fault_of(objection: &Objection) -> Fault {
    let is = |selector: [u8; 4]| objection.says(&[&Bytes::from(selector).to_string()]);
    let of_signatures = [
        InvalidSigner::SELECTOR,
        InvalidSignature::SELECTOR,
        InvalidSignatureLength::SELECTOR,
        InvalidContractSignature::SELECTOR,
    ];
    Fault::named(match () {
        () if is(InvalidNonce::SELECTOR) => "permit2_invalid_nonce",
        () if of_signatures.into_iter().any(is) => "invalid_permit2_signature",
        () if objection.says(&["transfer_from_failed"]) => "permit2_allowance_required",
        () if objection.says(&["exceeds balance", "insufficient"]) => "insufficient_funds",
        () if objection.says(&["is used", "already used"]) => return Fault::duplicate(),
        () if objection.says(&["signature"]) => "invalid_exact_evm_signature",
        () if objection.says(&["expired"]) => "invalid_exact_evm_payload_authorization_valid_before",
        () if objection.says(&["not yet valid"]) => "invalid_exact_evm_payload_authorization_valid_after",
        () => "invalid_exact_evm_transaction_simulation_failed",
    })
}

impl Chain {
    /// Whether there is a contract at `payer`, or an account that delegates to one.
    pub async fn has_code(&self, payer: Address) -> Result<bool, Outage> {
        if self.codeless.get(&payer).is_some_and(|seen| seen.elapsed() < CODELESS_AGE) {
            return Ok(false);
        }
        let has_code = self.has_code_now(payer).await?;
        if !has_code {
            self.codeless.insert(payer, Instant::now());
        }
        Ok(has_code)
    }

    /// How much of the token its payer's permits can move in all.
    pub async fn funds(&self, &Sought { token, from: owner, .. }: &Sought) -> Result<u128, Outage> {
        let block = self.rpc.block("latest".into()).await?.number;
        let allowance = self.rpc.view(token, allowanceCall { owner, spender: PERMIT2 }, block);
        let (balance, allowance) = tokio::try_join!(self.rpc.view(token, balanceOfCall { owner }, block), allowance)?;
        Ok(balance.min(allowance).unwrap_or_default().saturating_to())
    }

    pub(crate) async fn has_code_now(&self, address: Address) -> Result<bool, Outage> {
        Ok(!self.rpc.ask::<Bytes>("eth_getCode", json!([address, "latest"])).await?.is_empty())
    }

    /// Tries the transfer without sending it. That covers the balance, the nonce and a contract's signature at once.
    pub async fn verify(&self, transfer: &Transfer, terms: &Terms, is_plain: bool, factories: &[Address]) -> Verdict {
        if let Some((factory, data)) = &transfer.deployment
            && !self.has_code_now(transfer.payer()).await?
        {
            if !factories.contains(factory) {
                return Ok(Err(Fault::named("eip6492_factory_not_allowed")));
            }
            return self.simulate_both(self.call((*factory, data.clone()), MOST_GAS[1]), transfer, terms).await;
        }
        // A call to an address that has no code succeeds.
        if transfer.permit.is_some() && !self.has_code_now(UPTO_PROXY).await? {
            return Err(Outage("the upto proxy is not deployed on this chain".into()));
        }
        if !is_plain || transfer.permit.is_some() {
            return self.estimate(transfer, terms).await;
        }
        let token = terms.asset.parse().unwrap_or_default();
        let Ok(mut usual) = timeout(ESTIMATE_WAIT, self.usual_gas.lock()).await else {
            return self.estimate(transfer, terms).await;
        };
        let Some(&(gas, _)) = usual.get(&token).filter(|(_, since)| since.elapsed() < ESTIMATE_AGE) else {
            // Under the lock, so that a burst makes one estimate. A node runs a call many times over for that.
            let verdict = self.estimate(transfer, terms).await?;
            usual.extend(verdict.iter().map(|cleared| (token, (cleared.gas[0], Instant::now()))));
            return Ok(verdict);
        };
        drop(usual);
        let block = self.rpc.head().await?.number;
        match self.rpc.try_ask::<Value>("eth_call", json!([self.call(transfer.call(terms), gas), block])).await? {
            Ok(_) => Ok(Ok(Cleared { block: block.to(), gas: [gas, 0] })),
            Err(_) => self.estimate(transfer, terms).await,
        }
    }

    pub(crate) async fn estimate(&self, transfer: &Transfer, terms: &Terms) -> Verdict {
        let block = self.rpc.block("latest".into()).await?.number;
        let params = json!([self.call(transfer.call(terms), MOST_GAS[0]), block]);
        match self.rpc.try_ask("eth_estimateGas", params).await? {
            Err(objection) if objection.is_revert() => Ok(Err(fault_of(&objection))),
            gas => Ok(Ok(Cleared { block: block.to(), gas: [with_margin(gas?), 0] })),
        }
    }

    async fn simulate_both(&self, deployment: Value, transfer: &Transfer, terms: &Terms) -> Verdict {
        let refuse = |detail| Ok(Err(Fault::new(Code::InvalidSignature, "smart_wallet_deployment_failed", detail)));
        let block = self.rpc.block("latest".into()).await?.number;
        let calls = [deployment, self.call(transfer.call(terms), MOST_GAS[0])];
        let params = json!([{"blockStateCalls": [{"calls": calls}]}, block]);
        let [Simulation { calls: [deployed, moved] }] = match self.rpc.try_ask("eth_simulateV1", params).await? {
            Err(objection) if objection.is_unknown_method() => {
                return refuse("the wallet must be deployed before it pays here");
            }
            simulated => simulated?,
        };
        match (deployed.error, moved.error) {
            (Some(_), _) => refuse("the wallet's factory does not deploy it"),
            (_, Some(mut objection)) => {
                if objection.data.is_null() {
                    objection.data = moved.return_data;
                }
                Ok(Err(fault_of(&objection)))
            }
            _ => Ok(Ok(Cleared { block: block.to(), gas: [moved.gas_used, deployed.gas_used].map(with_margin) })),
        }
    }

    fn call(&self, (to, data): (Address, Bytes), gas: u64) -> Value {
        let from = self.relayer.as_ref().map(|relayer| relayer.address).unwrap_or_default();
        json!({"from": from, "to": to, "data": data, "gas": U64::from(gas)})
    }
}
