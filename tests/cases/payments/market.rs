//! A seller, a buyer and their chain.

use std::process::Command;

use fondaco::{
    Server,
    client::Wallet,
    pay::{
        Entry, Ledger, Stage,
        evm::{Key, Payer},
    },
    testing::TestServer,
};
use fondaco_tests::*;
use serde_json::{Value, json};

use super::{
    chain::{Chain, USDC, in_repository},
    relay::Relay,
};

/// Five cents.
pub(super) const PRICE: u128 = 50_000;

pub(super) struct Market {
    pub(super) place: Place,
    pub(super) chain: Chain,
    /// Between the seller and the chain.
    pub(super) node: Relay,
    pub(super) relayer: Key,
    pub(super) seller: String,
    /// The seller's `[payments]`.
    pub(super) keys: Value,
}

pub(super) fn reference(program: &str) -> Command {
    let mut command = Command::new("node");
    command.arg(in_repository(&format!("tests/sdk/x402/{program}.mjs")));
    command
}

impl Market {
    /// The seller settles by itself.
    pub(super) async fn new(place: Place) -> Self {
        let chain = Chain::start().await;
        let (node, relayer, seller) =
            (Relay::to(&chain.url).await, chain.account(0).await, Key::generate().address().to_string());
        let keys =
            json!({"network": "base-sepolia", "pay_to": seller, "rpc": node.url, "relayer_key": relayer.reveal()});
        Self { place, chain, node, relayer, seller, keys }
    }

    /// The seller also keeps balances, and has skills with rates.
    pub(super) async fn with_balances(place: Place) -> Self {
        let mut market = Self::new(place).await;
        market.keys["prepaid"] = true.into();
        market
    }

    /// A buyer whose book is in the seller's own store, and who has approved Permit2 for all that it has.
    pub(super) async fn buyer(&self, funds: u128, budget: &str) -> (Key, Wallet) {
        let key = self.chain.account(funds).await;
        self.chain.approve_permit2(&key, funds).await;
        let payer = Payer::new(key.clone(), [("base-sepolia".parse().unwrap(), self.chain.url.parse().unwrap())]);
        let budget = serde_json::from_value(json!({"total": budget})).unwrap();
        (key, Wallet::new(payer, budget, Ledger::open_or_create(&self.place.store).await.unwrap()))
    }

    /// The entries of payments to the seller.
    pub(super) async fn sales(&self) -> Vec<Entry> {
        self.entries().await.into_iter().filter(|entry| entry.number.is_none()).collect()
    }

    /// Has the seller settle through the reference facilitator, behind the relay that this gives.
    pub(super) async fn facilitate(&mut self, with_rpc: bool) -> (Process, Relay) {
        let facilitator = self.facilitator_on(&self.chain.url);
        let relay = Relay::to(&facilitator.client.url).await;
        self.keys["facilitator"] = relay.url.clone().into();
        self.keys.as_object_mut().unwrap().retain(|key, _| key != "relayer_key" && (with_rpc || key != "rpc"));
        (facilitator, relay)
    }

    pub(super) fn facilitator_on(&self, node: &str) -> Process {
        Process::serve(reference("facilitator").args([node, &self.relayer.reveal()]))
    }

    pub(super) fn server(&self) -> Server {
        selling(Server::new(), &self.keys).store(&self.place.store).key_file(self.place.path("fondaco.keys"))
    }

    pub(super) async fn serve(&self) -> (TestServer, Client) {
        self.serve_with(|server| server).await
    }

    pub(super) async fn serve_with(&self, settings: impl FnOnce(Server) -> Server) -> (TestServer, Client) {
        let server = TestServer::with(settings(self.server())).await;
        let client = Client::new(server.url());
        (server, client)
    }

    pub(super) fn spawn(&self) -> Process {
        self.place.spawn(&json!({"payments": self.keys}))
    }

    /// Writes `fondaco.toml` with this text before the seller's `[payments]`, and this after its keys.
    pub(super) fn configure(&self, before: &str, after: &str) {
        let keys: String =
            self.keys.as_object().unwrap().iter().map(|(key, value)| format!("{key} = {value}\n")).collect();
        let text = format!(
            "listen = '127.0.0.1:0'\nstore = '{}'\nlimits.lease = '2s'\n{before}\n[payments]\n{keys}{after}",
            self.place.store
        );
        self.place.write("fondaco.toml", text);
    }

    /// The exit code, standard output and standard error of a `fondaco` command.
    pub(super) fn fondaco(&self, arguments: &[&str]) -> (i32, String, String) {
        let (code, output, notes) = tokio::task::block_in_place(|| crate::calling::run(&self.place, arguments, b""));
        (code, String::from_utf8(output).unwrap(), notes)
    }

    pub(super) fn terms(&self) -> Value {
        json!({
            "scheme": "exact", "network": "eip155:84532", "amount": "50000", "asset": USDC, "payTo": self.seller,
            "maxTimeoutSeconds": 300, "extra": {"name": "USDC", "version": "2"},
        })
    }

    pub(super) async fn payment(&self) -> Value {
        self.chain.pay(&self.terms(), Value::Null).await
    }

    /// A first message that comes with its payment. Its script starts by counting the run.
    pub(super) async fn order(&self, skill: &str, script: &str) -> Value {
        paying(self.counted(skill, script), self.payment().await)
    }

    pub(super) fn counted(&self, skill: &str, script: &str) -> Value {
        message(format!("@{skill} mark {}; {script}", self.place.path("runs")))
    }

    pub(super) fn runs(&self) -> usize {
        self.place.read("runs").len()
    }

    pub(super) async fn has_run(&self, runs: usize) {
        eventually("a run", async || (self.runs() >= runs).then_some(())).await;
    }

    /// What the seller has on the chain.
    pub(super) async fn takings(&self) -> u128 {
        self.chain.balance_in(USDC, &self.seller).await
    }

    pub(super) async fn entries(&self) -> Vec<Entry> {
        let ledger = Ledger::open(&self.place.store).await.unwrap();
        let mut entries = Vec::new();
        while let page @ [_, ..] = &ledger.page_after(entries.last()).await.unwrap()[..] {
            entries.extend_from_slice(page);
        }
        ledger.close().await;
        entries
    }

    pub(super) async fn stages(&self) -> Vec<Stage> {
        self.entries().await.iter().map(|entry| entry.stage).collect()
    }

    pub(super) async fn reaches(&self, stages: &[Stage]) {
        eventually(&format!("the ledger to be {stages:?}"), async || (self.stages().await == stages).then_some(()))
            .await;
    }
}

pub(super) fn paying(mut message: Value, payment: Value) -> Value {
    message["metadata"]["x402.payment.status"] = "payment-submitted".into();
    message["metadata"]["x402.payment.payload"] = payment;
    message
}

/// A message with no parts that pays for `task`.
pub(super) fn paying_for(task: &Value, payment: Value) -> Value {
    paying(json!({"messageId": new_id(), "role": "ROLE_USER", "taskId": task["id"]}), payment)
}

pub(super) fn identified(payment: Value, id: &str) -> Value {
    with(payment, "extensions", json!({"payment-identifier": {"info": {"required": false, "id": id}}}))
}

/// A value of `x402.payment.*` in a task's status.
pub(super) fn said<'a>(task: &'a Value, key: &str) -> &'a Value {
    &task["status"]["message"]["metadata"][format!("x402.payment.{key}")]
}

/// A task's state, its payment's status and its error code, with spaces between.
pub(super) fn standing(task: &Value) -> String {
    let words = [Some(state(task)), said(task, "status").as_str(), said(task, "error").as_str()];
    Vec::from_iter(words.into_iter().flatten()).join(" ")
}

pub(super) fn refund(task: &Value) -> &Value {
    &task["status"]["message"]["metadata"]["fondaco.refund"]
}

pub(super) const OFFERED: &str = "INPUT_REQUIRED payment-required";
pub(super) const PENDING: &str = "WORKING payment-verified";
pub(super) const SERVED: &str = "COMPLETED payment-completed";
pub(super) const REPLAYED: &str = "INPUT_REQUIRED payment-failed DUPLICATE_NONCE";
pub(super) const FAILED: &str = "FAILED payment-failed SETTLEMENT_FAILED";

/// The terms of this scheme in a task's offer.
pub(super) fn offered(task: &Value, scheme: &str) -> Value {
    said(task, "required")["accepts"].as_array().unwrap().iter().find(|it| it["scheme"] == scheme).unwrap().clone()
}

/// A field of a task's latest receipt.
pub(super) fn receipted<'a>(task: &'a Value, field: &str) -> &'a str {
    said(task, "receipts").as_array().and_then(|all| all.last()?[field].as_str()).unwrap_or_default()
}
