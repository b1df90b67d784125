//! A service that verifies and settles payments for us.

use std::time::Duration;

use base64::{
    Engine as _,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use fondaco_client::{
    Error, Outbound,
    http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header},
};
use fondaco_evm::Outage;
use fondaco_identity::{Algorithm, SecretKey, Signer as _};
use fondaco_pay::{Code, Entry, Fault, Outcome, Resource, Terms, scheme, unix_time};
use serde_json::{Map, Value, json};
use tokio::{sync::OnceCell, time::timeout};
use url::{Position, Url};

const PATIENCE: Duration = Duration::from_secs(15);
/// Its answer waits for a block.
const SETTLING_PATIENCE: Duration = Duration::from_secs(90);
const MOST_BYTES: usize = 1 << 20;
/// Words in the reasons that say nothing of the payment, and something of the facilitator or of our settings.
const NOT_THE_BUYERS: [&str; 11] = [
    "unexpected",
    "failed_to_verify",
    "failed_to_check",
    "failed_to_get",
    "not_managed",
    "unsupported",
    "invalid_network",
    "not_deployed",
    "eip712",
    "token_name",
    "token_version",
];

/// Words in the reasons that are given for a transaction which may still land.
const UNDER_WAY: [&str; 3] = ["settlement_pending", "confirmation", "timed_out"];

/// An x402 facilitator, and our credentials for it.
#[derive(Clone, PartialEq, Eq)]
pub struct Facilitator {
    pub(super) url: Url,
    headers: HeaderMap,
    cdp_key: Option<(String, [u8; 32])>,
}

impl Facilitator {
    /// The one whose `/verify`, `/settle` and `/supported` are below `url`.
    pub fn new(url: Url) -> Self {
        Self { url, headers: HeaderMap::new(), cdp_key: None }
    }

    /// Sends this header with each request.
    pub fn header(mut self, name: &str, value: &str) -> Result<Self, &'static str> {
        let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
        let (name, mut value) = header.ok_or("a header has a character that is not allowed")?;
        value.set_sensitive(true);
        self.headers.insert(name, value);
        Ok(self)
    }

    /// Signs a token for each request with an Ed25519 API key of the Coinbase Developer Platform.
    pub fn cdp_key(self, id: impl Into<String>, secret: &str) -> Result<Self, &'static str> {
        let seed = STANDARD.decode(secret).ok().filter(|pair| pair.len() == 64).map(|pair| pair.as_chunks().0[0]);
        Ok(Self { cdp_key: Some((id.into(), seed.ok_or("expected the base64 secret of an Ed25519 key")?)), ..self })
    }

    async fn headers_for(&self, method: &Method, url: &Url) -> Option<HeaderMap> {
        let mut headers = self.headers.clone();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let Some((id, seed)) = &self.cdp_key else { return Some(headers) };
        let (now, uri) = (unix_time(), format!("{method} {}", &url[Position::BeforeHost..Position::AfterPath]));
        let head = json!({"alg": "EdDSA", "typ": "JWT", "kid": id, "nonce": hex::encode(rand::random::<[u8; 16]>())});
        let claims = json!({"iss": "cdp", "sub": id, "iat": now, "nbf": now, "exp": now + 120, "uris": [uri]});
        let signed = [head, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let signature = SecretKey::new(Algorithm::Ed25519, seed).ok()?.sign(signed.as_bytes()).await.ok()?;
        let token = format!("Bearer {signed}.{}", URL_SAFE_NO_PAD.encode(signature));
        headers.insert(header::AUTHORIZATION, token.try_into().ok()?);
        Some(headers)
    }
}

/// How a facilitator takes one network.
pub(super) struct Kind {
    version: u64,
    /// Such as who pays the fee on Solana.
    pub(super) extra: Map<String, Value>,
}

/// What one call to `/settle` came to.
pub(super) enum Attempt {
    Paid(Outcome),
    /// With the transaction that reverted, if one was sent.
    Refused(Fault, String),
    /// It says that it failed, in words that it also uses for a transaction that may have gone out.
    Doubtful(Fault),
    /// The facilitator has not acted on it.
    Untried(Outage),
    /// With the transaction that is under way, if that is known.
    Unknown(Outage, String),
}

/// A facilitator, for one network.
pub(super) struct Service {
    settings: Facilitator,
    outbound: Outbound,
    /// What it supports. `None` if it keeps no list.
    kinds: OnceCell<Option<Vec<Value>>>,
}

impl Service {
    pub(super) fn new(settings: Facilitator) -> Self {
        Self { settings, outbound: Outbound::unguarded(), kinds: OnceCell::new() }
    }

    /// `None` if it lists what it supports, and the scheme and network of `terms` are not among that.
    pub(super) async fn kind(&self, terms: &Terms) -> Result<Option<Kind>, Outage> {
        let ask = async || match self.call("supported", None, PATIENCE).await.map_err(outage)? {
            (_, answer) if answer["kinds"].is_array() => Ok(answer["kinds"].as_array().cloned()),
            (StatusCode::NOT_FOUND, _) => {
                tracing::warn!(network = %terms.network, "the facilitator has no /supported below its URL; is that right?");
                Ok(None)
            }
            (status, _) => Err(Outage(format!("the facilitator answers {status}"))),
        };
        let Some(kinds) = self.kinds.get_or_try_init(ask).await? else {
            return Ok((terms.scheme == scheme::EXACT).then(|| Kind { version: 2, extra: Map::new() }));
        };
        let (id, name) = (terms.network.id(), terms.network.name());
        let is_ours =
            |it: &str| it == id || it == name || it.strip_suffix('*').is_some_and(|family| id.starts_with(family));
        let ours = kinds
            .iter()
            .filter(|kind| kind["scheme"] == *terms.scheme && kind["network"].as_str().is_some_and(is_ours));
        let read = |kind: &Value| Kind {
            version: kind["x402Version"].as_u64().unwrap_or(2),
            extra: kind["extra"].as_object().cloned().unwrap_or_default(),
        };
        Ok(ours.map(read).filter(|kind| kind.version <= 2).max_by_key(|kind| kind.version))
    }

    /// The payer, as far as the facilitator names one.
    pub(super) async fn verify(&self, entry: &Entry) -> Result<Result<Option<String>, Fault>, Outage> {
        let (status, answer) = self.call("verify", Some(self.request(entry).await?), PATIENCE).await.map_err(outage)?;
        match (answer["isValid"].as_bool(), answer["invalidReason"].as_str().map(Fault::named)) {
            (Some(true), _) => Ok(Ok(name_in(&answer["payer"]))),
            (Some(false), Some(fault)) if !NOT_THE_BUYERS.iter().any(|word| fault.reason.contains(word)) => {
                Ok(Err(match fault.is_ours {
                    true => {
                        Fault::new(Code::SettlementFailed, &fault.reason, "the facilitator finds the payment invalid")
                    }
                    false => fault,
                }))
            }
            (_, fault) => Err(Outage(format!(
                "the facilitator answers {status} {}",
                fault.map(|it| it.reason).unwrap_or_default()
            ))),
        }
    }

    pub(super) async fn settle(&self, entry: &Entry) -> Attempt {
        let answered = match self.request(entry).await {
            Ok(request) => self.call("settle", Some(request), SETTLING_PATIENCE).await,
            Err(outage) => return Attempt::Untried(outage),
        };
        let (status, answer) = match answered {
            Ok(answered) => answered,
            Err(error @ Error::Unreachable(_)) => return Attempt::Untried(outage(error)),
            Err(error) => return Attempt::Unknown(outage(error), String::new()),
        };
        let transaction = name_in(&answer["transaction"]).unwrap_or_default();
        let fault = Fault::named(answer["errorReason"].as_str().unwrap_or_default());
        let said = Outage(format!("the facilitator answers {status} {}", fault.reason));
        match answer["success"].as_bool() {
            // A payload that we cannot read could come again in other words, so it is its transaction that counts once.
            Some(true) if entry.authorization.is_some() || !transaction.is_empty() => {
                let transfer = entry.authorization.is_none().then(|| transaction.clone());
                Attempt::Paid(Outcome::Paid { transaction, payer: name_in(&answer["payer"]), transfer, amount: None })
            }
            Some(false) if UNDER_WAY.iter().any(|word| fault.reason.contains(word)) => {
                Attempt::Unknown(said, transaction)
            }
            Some(false) if fault.is_ours && transaction.is_empty() => Attempt::Doubtful(fault),
            Some(false) if !fault.is_ours || fault.reason.contains("transaction_") => {
                Attempt::Refused(fault, transaction)
            }
            None if status.is_client_error() && status != StatusCode::REQUEST_TIMEOUT => Attempt::Untried(said),
            _ => Attempt::Unknown(said, transaction),
        }
    }

    /// All but the signed payload is our own record, so the buyer's secret id stays with us.
    async fn request(&self, entry: &Entry) -> Result<Value, Outage> {
        let (terms, payload) = (&entry.terms, &entry.payload);
        let kind =
            self.kind(terms).await?.ok_or(Outage(format!("the facilitator does not support {}", terms.network)))?;
        let resource = Resource { url: entry.resource.clone(), description: String::new() };
        let (payment, terms) = match kind.version {
            1 => {
                let network = terms.network.name();
                (
                    json!({"x402Version": 1, "scheme": terms.scheme, "network": network, "payload": payload}),
                    terms.to_v1(&resource),
                )
            }
            _ => (
                json!({"x402Version": 2, "resource": resource, "accepted": terms, "payload": payload}),
                json!(Terms { amount: entry.amount(), ..terms.clone() }),
            ),
        };
        Ok(json!({"x402Version": kind.version, "paymentPayload": payment, "paymentRequirements": terms}))
    }

    /// The answer is `null` if it is not JSON. One that is not a success may still hold a verdict.
    async fn call(&self, name: &str, body: Option<Value>, patience: Duration) -> Result<(StatusCode, Value), Error> {
        let (mut url, method) = (self.settings.url.clone(), if body.is_some() { Method::POST } else { Method::GET });
        url.set_path(&format!("{}/{name}", url.path().trim_end_matches('/')));
        let exchange = async {
            let headers = self.settings.headers_for(&method, &url).await;
            let headers = headers.ok_or(Error::Unreachable("its token cannot be signed".into()))?;
            let body = body.map(|body| body.to_string()).unwrap_or_default();
            let mut answer = self.outbound.send(method, &url, &headers, body.into()).await?;
            Ok((answer.head.status, serde_json::from_slice(&answer.rest(MOST_BYTES).await?).unwrap_or_default()))
        };
        timeout(patience, exchange).await.unwrap_or(Err(Error::TimedOut(patience)))
    }
}

fn outage(error: Error) -> Outage {
    Outage::of("facilitator", &error)
}

/// An address or a hash, in the one spelling that makes equal ones equal.
fn name_in(value: &Value) -> Option<String> {
    let name = value
        .as_str()
        .filter(|name| (1..=200).contains(&name.len()) && name.bytes().all(|it| it.is_ascii_graphic()))?;
    Some(if name.starts_with("0x") { name.to_lowercase() } else { name.into() })
}
