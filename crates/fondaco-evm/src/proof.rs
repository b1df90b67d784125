//! `onchain-proof`: the buyer transfers first, and shows the hash.

use std::time::Duration;

use alloy_consensus::TxEip1559;
use alloy_primitives::{Address, B256, Bytes, U64, U128, U256};
use alloy_sol_types::{SolCall, SolEvent};
use async_trait::async_trait;
use fondaco_pay::{Authorization, Code, Fault, NATIVE, Network, Signer, Terms, scheme, unix_time};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{sync::Mutex, time::sleep};
use url::Url;

use crate::{
    Chain, Hash, Key, Outage,
    permit::{EXACT_PROXY, UPTO_PROXY},
    rpc::{Log, Rpc},
    token::{self, AuthorizationUsed},
};

/// How many seconds a buyer waits for its transfer to be mined.
const MINING_PATIENCE: u64 = 600;
/// A recipient can be a contract that burns gas, which no budget counts.
const MOST_TRANSFER_GAS: u64 = 1_000_000;

/// A transfer that pays an offer.
pub struct Proven {
    /// Whose money it was.
    pub payer: Address,
    /// Names it among all transfers.
    pub transfer: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Receipt {
    status: U64,
    block_number: U64,
    from: Address,
    to: Option<Address>,
    logs: Vec<Log>,
}

#[derive(Deserialize)]
pub(crate) struct Transaction {
    pub(crate) value: U256,
    pub(crate) input: Bytes,
}

impl Chain {
    /// Whether transaction `hash` pays exactly `terms`, in a block after `after`.
    pub async fn prove(&self, hash: Hash, terms: &Terms, after: u64) -> Result<Result<Proven, Fault>, Outage> {
        let refuse = |code, reason, detail| Ok(Err(Fault::new(code, reason, detail)));
        let Some(receipt) = self.rpc.ask::<Option<Receipt>>("eth_getTransactionReceipt", json!([hash])).await? else {
            return Ok(Err(Fault::too_early("tx_not_found")));
        };
        // Whenever our own ledger learns of it, a settlement has paid for something else.
        let settles = |log: &Log| {
            log.topics.first() == Some(&AuthorizationUsed::SIGNATURE_HASH)
                || [UPTO_PROXY, EXACT_PROXY].contains(&log.address)
        };
        let (pay_to, amount) = (terms.pay_to.parse::<Address>().unwrap_or_default(), U256::from(terms.amount));
        let mut received = Vec::new();
        if terms.asset == NATIVE && receipt.to == Some(pay_to) {
            let sent: Transaction = self.rpc.ask("eth_getTransactionByHash", json!([hash])).await?;
            received.push((sent.value, Proven { payer: receipt.from, transfer: format!("{hash} {NATIVE}") }));
        }
        for log in receipt.logs.iter().filter(|log| terms.asset.parse() == Ok(log.address)) {
            if let Ok(token::Transfer { from, to, value }) = token::Transfer::decode_raw_log(&log.topics, &log.data) {
                received.extend(
                    (to == pay_to).then(|| (value, Proven { payer: from, transfer: crate::watcher::name_of(log) })),
                );
            }
        }
        let (is_to_us, mined) = (!received.is_empty(), receipt.block_number.to::<u64>());
        match received.into_iter().find(|(value, _)| *value == amount) {
            _ if receipt.status.is_zero() => refuse(Code::SettlementFailed, "tx_reverted", "the transaction reverted"),
            _ if receipt.logs.iter().any(settles) => {
                refuse(Code::DuplicateNonce, "tx_is_settlement", "the transaction settles another payment")
            }
            None if is_to_us => {
                refuse(Code::InvalidAmount, "amount_mismatch", "the transfer is not of exactly this offer's amount")
            }
            None => refuse(
                Code::SettlementFailed,
                "transfer_not_found",
                "the transaction sends none of the asset to the offer's recipient",
            ),
            Some(_) if mined <= after => {
                refuse(Code::ExpiredPayment, "payment_expired", "the transfer is older than the offer")
            }
            // Some providers give a receipt before its block is sealed.
            Some(_) if self.rpc.block("latest".into()).await?.number.to::<u64>() + 1 < mined + self.confirmations => {
                Ok(Err(Fault::too_early("insufficient_confirmations")))
            }
            Some((_, proven)) => Ok(Ok(proven)),
        }
    }
}

/// A key that also has nodes, and so can pay by a transfer of its own. That costs it gas.
pub struct Payer {
    key: Key,
    /// The lock keeps its transactions from taking one nonce.
    nodes: Vec<(Network, Rpc, Mutex<()>)>,
}

impl Payer {
    /// With a node for each of these networks.
    pub fn new(key: Key, nodes: impl IntoIterator<Item = (Network, Url)>) -> Self {
        Self { key, nodes: nodes.into_iter().map(|(network, url)| (network, Rpc::new(url), Mutex::new(()))).collect() }
    }

    fn node(&self, terms: &Terms) -> Option<(&Rpc, &Mutex<()>, u64, Address)> {
        let (_, rpc, turn) = self.nodes.iter().find(|node| node.0 == terms.network && terms.scheme == scheme::PROOF)?;
        let is_sound =
            terms.extra_text("nonce").is_some() && (terms.asset == NATIVE || terms.asset.parse::<Address>().is_ok());
        Some((rpc, turn, terms.network.chain_id()?, terms.pay_to.parse().ok().filter(|_| is_sound)?))
    }

    async fn transfer(
        &self,
        terms: &Terms,
        (rpc, turn, chain_id, pay_to): (&Rpc, &Mutex<()>, u64, Address),
    ) -> Result<B256, Outage> {
        let (from, amount) = (self.key.address(), U256::from(terms.amount));
        let (to, value, input) = match terms.asset.parse() {
            Ok(token) => (token, U256::ZERO, token::transferCall { to: pay_to, amount }.abi_encode().into()),
            Err(_) => (pay_to, amount, Bytes::new()),
        };
        let _turn = turn.lock().await;
        let gas: U64 =
            rpc.ask("eth_estimateGas", json!([{"from": from, "to": to, "value": value, "data": input}])).await?;
        if gas.to::<u64>() > MOST_TRANSFER_GAS {
            return Err(Outage(format!("the transfer would take {gas} gas, and may take at most {MOST_TRANSFER_GAS}")));
        }
        let nonce: U64 = rpc.ask("eth_getTransactionCount", json!([from, "pending"])).await?;
        let tip: U128 = rpc.ask("eth_maxPriorityFeePerGas", json!([])).await?;
        let signed = self.key.sign_transaction(&TxEip1559 {
            chain_id,
            nonce: nonce.to(),
            gas_limit: gas.to::<u64>().saturating_mul(2),
            max_fee_per_gas: rpc.head().await?.base_fee_per_gas.saturating_mul(U128::from(3)).saturating_add(tip).to(),
            max_priority_fee_per_gas: tip.to(),
            to: to.into(),
            value,
            input,
            ..TxEip1559::default()
        });
        // With no answer it may be out all the same, so its hash is kept.
        if let Ok(Err(objection)) = rpc.try_ask::<Value>("eth_sendRawTransaction", json!([signed])).await
            && !objection.may_have_it()
        {
            return Err(objection.into());
        }
        Ok(alloy_primitives::keccak256(&signed))
    }
}

#[async_trait]
impl Signer for Payer {
    fn can_pay(&self, terms: &Terms) -> bool {
        self.key.can_pay(terms) || self.node(terms).is_some()
    }

    fn draft(&self, terms: &Terms) -> (String, Authorization) {
        self.key.draft(terms)
    }

    async fn sign(&self, terms: &Terms, draft: &Authorization) -> Result<Value, String> {
        let Some(node) = self.node(terms) else { return self.key.sign(terms, draft).await };
        let hash = self.transfer(terms, node).await.map_err(|outage| outage.0)?;
        Ok(json!({"nonce": terms.extra["nonce"], "txHash": hash}))
    }

    async fn landed(&self, terms: &Terms, payload: &Value) {
        let Some((rpc, ..)) = self.node(terms) else { return };
        let depth = terms.extra.get("minConfirmations").and_then(Value::as_f64).unwrap_or(1.0) as u64;
        let deadline = unix_time() + MINING_PATIENCE;
        while unix_time() < deadline {
            if let Ok(Some(receipt)) =
                rpc.ask::<Option<Receipt>>("eth_getTransactionReceipt", json!([payload["txHash"]])).await
                && let Ok(head) = rpc.head().await
                && head.number.to::<u64>() + 1 >= receipt.block_number.to::<u64>().saturating_add(depth)
            {
                return;
            }
            sleep(Duration::from_millis(250)).await;
        }
    }
}
