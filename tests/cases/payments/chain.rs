//! A local chain that has USDC and Permit2 where Base Sepolia does.

use std::{
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use alloy_primitives::{Address, B256, Bytes, U256};
use alloy_sol_types::{SolCall, sol};
use fondaco::pay::evm::Key;
use fondaco_tests::eventually;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

pub(super) const USDC: &str = "0x036CbD53842c5426634e7929541eC2318f3dCF7e";
/// Two of anvil's own accounts, for which it signs. The first runs the token, and the second has 100 of it.
pub(super) const ADMIN: &str = "0xf39Fd6e51aad88F6F4ce6aB8827279cffFb92266";
pub(super) const BUYER: &str = "0x70997970C51812dc3A010C7d01b50e0d17dc79C8";

sol! {
    function mint(address to, uint256 amount);
    function transfer(address to, uint256 amount);
    function approve(address spender, uint256 amount);
    function balanceOf(address owner) returns (uint256);
    function transferWithAuthorization(
        address from, address to, uint256 value, uint256 validAfter, uint256 validBefore, bytes32 nonce, bytes signature
    );
}

pub(super) fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(path)
}

pub(super) struct Chain {
    node: Child,
    pub(super) url: String,
    http: reqwest::Client,
}

impl Chain {
    /// It mines each transaction at once.
    pub(super) async fn start() -> Self {
        static WITH_TOKEN: OnceCell<Value> = OnceCell::const_new();
        let first = async || {
            let chain = Self::empty();
            chain.add_token(&[]);
            assert!(super::market::reference("permit2").arg(&chain.url).status().unwrap().success());
            chain.ask("anvil_dumpState", json!([])).await
        };
        Self::with(WITH_TOKEN.get_or_init(first).await).await
    }

    /// Kills the node, and gives what it would find on its disk: its blocks, and not its pool.
    pub(super) async fn crash(&mut self) -> Value {
        self.ask("evm_setIntervalMining", json!([0])).await;
        loop {
            let height = self.ask("eth_blockNumber", json!([])).await;
            let state = self.ask("anvil_dumpState", json!([])).await;
            // A block may have been under way.
            if self.ask("eth_blockNumber", json!([])).await == height {
                self.node.kill().unwrap();
                return state;
            }
        }
    }

    pub(super) async fn with(state: &Value) -> Self {
        let chain = Self::empty();
        chain.ask("anvil_loadState", json!([state])).await;
        chain.ask("evm_setTime", json!([fondaco::pay::unix_time()])).await;
        chain.ask("evm_mine", json!([])).await;
        chain
    }

    fn empty() -> Self {
        let packages = in_repository("examples/paid/node_modules/@foundry-rs").read_dir().expect("run scripts/test");
        let anvil = packages.map(|it| it.unwrap().path().join("bin/anvil")).find(|path| path.exists()).unwrap();
        let mut node = Command::new(anvil)
            .args(["--chain-id", "84532", "--port", "0", "--no-request-size-limit"])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(node.stdout.take().unwrap()).lines().map_while(Result::ok);
        let address = lines.find_map(|line| line.strip_prefix("Listening on ").map(String::from)).unwrap();
        std::thread::spawn(|| lines.count());
        Self { node, url: format!("http://{address}"), http: reqwest::Client::builder().no_proxy().build().unwrap() }
    }

    /// Given an address, a name and decimals, or else as USDC.
    pub(super) fn add_token(&self, token: &[&str]) {
        let mut setup = Command::new("node");
        assert!(
            setup
                .arg(in_repository("examples/paid/token.mjs"))
                .args([&self.url, BUYER])
                .args(token)
                .status()
                .unwrap()
                .success()
        );
    }

    pub(super) async fn ask(&self, method: &str, params: Value) -> Value {
        let request =
            self.http.post(&self.url).json(&json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}));
        let mut answer: Value = request.send().await.unwrap().json().await.unwrap();
        assert!(answer["error"].is_null(), "{method}: {answer}");
        answer["result"].take()
    }

    /// Mines a block every second from now on, and no others.
    pub(super) async fn tick(&self) {
        self.ask("evm_setIntervalMining", json!([1])).await;
    }

    /// Has one of anvil's accounts make a call, waits for it to succeed, and gives its hash.
    pub(super) async fn call(&self, from: &str, to: &str, data: impl Into<Bytes>) -> Value {
        let hash = self.ask("eth_sendTransaction", json!([{"from": from, "to": to, "data": data.into()}])).await;
        let mined = async || Some(self.ask("eth_getTransactionReceipt", json!([hash])).await).filter(Value::is_object);
        assert_eq!(eventually("a receipt", mined).await["status"], "0x1");
        hash
    }

    pub(super) async fn mint(&self, to: impl ToString, amount: u128) {
        self.call(
            ADMIN,
            USDC,
            mintCall { to: to.to_string().parse().unwrap(), amount: U256::from(amount) }.abi_encode(),
        )
        .await;
    }

    pub(super) async fn send(&self, from: &str, to: &str, amount: u128) -> Value {
        self.call(from, USDC, transferCall { to: to.parse().unwrap(), amount: U256::from(amount) }.abi_encode()).await
    }

    pub(super) async fn approve_permit2(&self, owner: &Key, amount: u128) {
        let spender = "0x000000000022D473030F116dDEE9F6B43aC78BA3".parse().unwrap();
        self.ask("anvil_impersonateAccount", json!([owner.address()])).await;
        self.call(&owner.address().to_string(), USDC, approveCall { spender, amount: U256::from(amount) }.abi_encode())
            .await;
    }

    pub(super) async fn balance_in(&self, token: &str, owner: impl ToString) -> u128 {
        let data = Bytes::from(balanceOfCall { owner: owner.to_string().parse().unwrap() }.abi_encode());
        let balance: U256 =
            serde_json::from_value(self.ask("eth_call", json!([{"to": token, "data": data}])).await).unwrap();
        balance.to()
    }

    pub(super) async fn give_gas(&self, to: Address, wei: u128) {
        self.ask("anvil_setBalance", json!([to, U256::from(wei)])).await;
    }

    /// A new account that has gas and this much USDC.
    pub(super) async fn account(&self, amount: u128) -> Key {
        let key = Key::generate();
        self.give_gas(key.address(), 10_u128.pow(20)).await;
        if amount > 0 {
            self.mint(key.address(), amount).await;
        }
        key
    }

    /// How many of an account's transactions have been mined, or with `pending` sent.
    pub(super) async fn sent_by(&self, account: Address, block: &str) -> u64 {
        serde_json::from_value::<U256>(self.ask("eth_getTransactionCount", json!([account, block])).await).unwrap().to()
    }

    /// A payment for `terms`, signed by anvil for the buyer after `changes` have been made to the authorization.
    pub(super) async fn pay(&self, terms: &Value, changes: Value) -> Value {
        let mut authorization = json!({
            "from": BUYER, "to": terms["payTo"], "value": terms["amount"], "validAfter": "0",
            "validBefore": (fondaco::pay::unix_time() + 300).to_string(), "nonce": B256::new(rand::random()),
        });
        authorization.as_object_mut().unwrap().extend(changes.as_object().cloned().unwrap_or_default());
        let fields = |fields: &[(&str, &str)]| {
            Value::from_iter(fields.iter().map(|(name, kind)| json!({"name": name, "type": kind})))
        };
        let typed = json!({
            "primaryType": "TransferWithAuthorization",
            "domain": {"name": terms["extra"]["name"], "version": "2", "chainId": 84532, "verifyingContract": terms["asset"]},
            "message": authorization,
            "types": {
                "EIP712Domain": fields(&[("name", "string"), ("version", "string"), ("chainId", "uint256"), ("verifyingContract", "address")]),
                "TransferWithAuthorization": fields(&[
                    ("from", "address"), ("to", "address"), ("value", "uint256"),
                    ("validAfter", "uint256"), ("validBefore", "uint256"), ("nonce", "bytes32"),
                ]),
            },
        });
        let signature = self.ask("eth_signTypedData_v4", json!([BUYER, typed])).await;
        json!({"x402Version": 2, "accepted": terms, "payload": {"signature": signature, "authorization": authorization}})
    }

    /// Submits a payment as a stranger who has seen it could.
    pub(super) async fn submit(&self, payment: &Value) -> Value {
        let field = |name| payment["payload"]["authorization"][name].as_str().unwrap();
        let call = transferWithAuthorizationCall {
            from: field("from").parse().unwrap(),
            to: field("to").parse().unwrap(),
            value: field("value").parse().unwrap(),
            validAfter: field("validAfter").parse().unwrap(),
            validBefore: field("validBefore").parse().unwrap(),
            nonce: field("nonce").parse().unwrap(),
            signature: payment["payload"]["signature"].as_str().unwrap().parse().unwrap(),
        };
        self.call(ADMIN, USDC, call.abi_encode()).await
    }

    /// Makes every authorization so far lapse.
    pub(super) async fn pass_an_hour(&self) {
        self.ask("evm_increaseTime", json!([3600])).await;
        self.ask("evm_mine", json!([])).await;
    }
}

impl Drop for Chain {
    fn drop(&mut self) {
        let _ = self.node.kill();
        let _ = self.node.wait();
    }
}
