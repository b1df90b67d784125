//! A node's JSON-RPC interface.

use std::time::{Duration, Instant};

use alloy_primitives::{Address, B256, Bytes, U64, U128};
use alloy_sol_types::{SolCall, decode_revert_reason};
use fondaco_client::{
    Outbound,
    http::{HeaderMap, HeaderValue, Method, header::CONTENT_TYPE},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::sync::{Mutex, Semaphore};
use url::Url;

const PATIENCE: Duration = Duration::from_secs(15);
const MOST_REQUESTS: usize = 32;
const MOST_BYTES: usize = 32 << 20;
/// How long the latest block is taken to stay that.
const HEAD_AGE: Duration = Duration::from_millis(90);

/// Something that payments need cannot be used at the moment. The text is for the log, never for buyers.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Outage(pub String);

impl Outage {
    /// A failure to reach `party`.
    pub fn of(party: &str, error: &fondaco_client::Error) -> Self {
        Self(error.to_string().replacen("agent", party, 1))
    }
}

/// An error that a node gave for one call.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Objection {
    code: i64,
    pub(crate) message: String,
    /// Some nodes give a contract's reason only here, as it was returned.
    pub(crate) data: Value,
}

impl Objection {
    pub(crate) fn says(&self, words: &[&str]) -> bool {
        let returned = Bytes::deserialize(&self.data).ok().and_then(|data| decode_revert_reason(&data));
        let message =
            format!("{} {} {}", self.message, returned.unwrap_or_default(), self.data.as_str().unwrap_or_default())
                .to_lowercase();
        words.iter().any(|word| message.contains(word))
    }

    /// Whether a contract refused the call, as against the node not running it.
    pub(crate) fn is_revert(&self) -> bool {
        self.code == 3
            || self.says(&["revert", "out of gas", "outofgas", "gas required", "invalid opcode", "evm error"])
    }

    pub(crate) fn is_unknown_method(&self) -> bool {
        self.code == -32601
    }

    /// Whether the node or its provider is short of time or capacity, which says nothing of the call.
    pub(crate) fn is_busy(&self) -> bool {
        matches!(self.code, -32007 | -32011 | 429)
            || self.says(&["rate limit", "request limit", "too many requests", "no backend", "beyond current head"])
    }

    /// Whether a transaction that got this answer may be with the node all the same.
    pub(crate) fn may_have_it(&self) -> bool {
        self.has_it() || self.says(&["timed out", "timeout"])
    }

    pub(crate) fn has_it(&self) -> bool {
        self.says(&["already known", "already imported", "known transaction"])
    }

    /// The same as [`Self::is_busy`], for a call that cannot ask for too much.
    pub(crate) fn is_rate_limit(&self) -> bool {
        self.is_busy() || self.code == -32005 || self.says(&["too many"])
    }
}

impl From<Objection> for Outage {
    fn from(objection: Objection) -> Self {
        Self(format!("the node says: {:?}", objection.message))
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Block {
    pub(crate) number: U64,
    pub(crate) timestamp: U64,
    #[serde(default)]
    pub(crate) base_fee_per_gas: U128,
}

impl Block {
    /// Whether it was made before this time of ours, even if the chain's clock is two minutes behind.
    pub(crate) fn is_before(&self, time: u64) -> bool {
        self.timestamp.to::<u64>().saturating_add(120) <= time
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Log {
    pub(crate) address: Address,
    pub(crate) topics: Vec<B256>,
    pub(crate) data: Bytes,
    pub(crate) block_number: U64,
    pub(crate) transaction_hash: B256,
    pub(crate) log_index: U64,
}

#[derive(Deserialize)]
struct Reply {
    id: Option<usize>,
    #[serde(default)]
    result: Value,
    error: Option<Objection>,
}

pub(crate) struct Rpc {
    url: Url,
    outbound: Outbound,
    requests: Semaphore,
    head: Mutex<Option<(Instant, Result<Block, Outage>)>>,
}

impl Rpc {
    pub(crate) fn new(url: Url) -> Self {
        Self { url, outbound: Outbound::unguarded(), requests: Semaphore::new(MOST_REQUESTS), head: Mutex::default() }
    }

    pub(crate) async fn ask<T: DeserializeOwned>(&self, method: &str, params: Value) -> Result<T, Outage> {
        Ok(self.try_ask(method, params).await??)
    }

    pub(crate) async fn try_ask<T: DeserializeOwned>(
        &self,
        method: &str,
        params: Value,
    ) -> Result<Result<T, Objection>, Outage> {
        let Reply { id, result, error } = self.post(request(0, method, params)).await?;
        if id.is_none() && error.is_none() {
            return Err(Outage("the node's answer is not JSON-RPC".into()));
        }
        let unreadable = |error| Outage(format!("the node's answer to {method} cannot be read: {error}"));
        match error {
            None => serde_json::from_value(result).map(Ok).map_err(unreadable),
            Some(objection) => Ok(Err(self.discreet(objection))),
        }
    }

    /// A node may quote its URL, in which providers put the customer's key.
    fn discreet(&self, mut objection: Objection) -> Objection {
        let url = &self.url;
        for piece in [url.path(), url.query().unwrap_or_default(), url.password().unwrap_or_default()] {
            for secret in piece.split(['/', '&', '=']).filter(|it| it.len() >= 6) {
                objection.message = objection.message.replace(secret, "…");
            }
        }
        objection
    }

    /// Sends transactions in one request, which keeps their order, and gives the node's objection to each.
    pub(crate) async fn broadcast(&self, transactions: &[Bytes]) -> Result<Vec<Option<Objection>>, Outage> {
        const METHOD: &str = "eth_sendRawTransaction";
        if transactions.len() > 1 {
            let batch = transactions.iter().enumerate().map(|(id, it)| request(id, METHOD, json!([it])));
            let mut replies = Vec::<Reply>::deserialize(self.post::<Value>(batch.collect()).await?).unwrap_or_default();
            replies.sort_by_key(|reply| reply.id);
            if replies.iter().map(|reply| reply.id).eq((0..transactions.len()).map(Some)) {
                return Ok(replies.into_iter().map(|reply| reply.error.map(|it| self.discreet(it))).collect());
            }
        }
        // Some nodes take no batches.
        let mut objections = Vec::new();
        for transaction in transactions {
            objections.push(self.try_ask::<Value>(METHOD, json!([transaction])).await?.err());
        }
        Ok(objections)
    }

    /// What a contract's function gives as of `block`. `None` if there is no such function.
    pub(crate) async fn view<C: SolCall>(&self, to: Address, call: C, block: U64) -> Result<Option<C::Return>, Outage> {
        let params = json!([{"to": to, "data": Bytes::from(call.abi_encode())}, block]);
        match self.try_ask::<Bytes>("eth_call", params).await? {
            Err(objection) if objection.is_revert() => Ok(None),
            returned => Ok(C::abi_decode_returns(&returned?).ok()),
        }
    }

    /// The latest block. Those who ask at about the same time share one call.
    pub(crate) async fn head(&self) -> Result<Block, Outage> {
        let mut known = self.head.lock().await;
        if let Some((_, head)) = known.as_ref().filter(|(at, _)| at.elapsed() < HEAD_AGE) {
            return head.clone();
        }
        let head = self.block("latest".into()).await;
        known.insert((Instant::now(), head)).1.clone()
    }

    pub(crate) async fn block(&self, which: Value) -> Result<Block, Outage> {
        self.ask("eth_getBlockByNumber", json!([which, false])).await
    }

    async fn post<T: DeserializeOwned>(&self, body: Value) -> Result<T, Outage> {
        let exchange = async {
            let _turn = self.requests.acquire().await;
            let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
            let mut answer = self.outbound.send(Method::POST, &self.url, &headers, body.to_string().into()).await?;
            Ok::<_, fondaco_client::Error>((answer.rest(MOST_BYTES).await?, answer.head.status))
        };
        let answered = tokio::time::timeout(PATIENCE, exchange).await.or(Err(Outage("the node is silent".into())))?;
        let (body, status) = answered.map_err(|error| Outage::of("node", &error))?;
        serde_json::from_slice(&body).map_err(|_| Outage(format!("the node answers {status}, and not with a result")))
    }
}

fn request(id: usize, method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
}
