//! Stands in front of a node, a facilitator or a seller, to count requests and to spoil the ones that it is told to.

use std::sync::{Arc, Mutex};

use axum::{
    Router,
    body::{Body, Bytes},
    http::{HeaderMap, Method, Response, Uri},
};
use fondaco_tests::eventually;
use serde_json::Value;

#[derive(Clone)]
pub(super) enum Fault {
    /// Gives this status and JSON, and passes nothing on.
    Answer(u16, Value),
    /// Passes nothing on, and never answers.
    Hang,
    /// Passes it on, and never answers.
    HangAfter,
    /// Passes it on, and cuts the answer short.
    CutAfter,
}

impl Fault {
    /// A node's error for a call that came alone.
    pub(super) fn objection(code: i64, message: &str) -> Self {
        Self::Answer(200, serde_json::json!({"id": 0, "error": {"code": code, "message": message}}))
    }
}

type Rule = Box<dyn FnMut(&Seen) -> Option<Fault> + Send>;

#[derive(Clone)]
pub(super) struct Seen {
    /// The JSON-RPC method, or else the path.
    pub(super) name: String,
    pub(super) headers: HeaderMap,
    pub(super) body: Value,
}

#[derive(Clone)]
pub(super) struct Relay {
    pub(super) url: String,
    target: Arc<Mutex<String>>,
    rule: Arc<Mutex<Rule>>,
    seen: Arc<Mutex<Vec<Seen>>>,
}

impl Relay {
    pub(super) async fn to(target: &str) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let target = Arc::new(Mutex::new(target.into()));
        let relay = Self { url, target, rule: Arc::new(Mutex::new(Box::new(|_| None))), seen: Arc::default() };
        let (shared, http) = (relay.clone(), reqwest::Client::builder().no_proxy().build().unwrap());
        let pass = async move |method: Method, uri: Uri, headers: HeaderMap, bytes: Bytes| {
            let body: Value = serde_json::from_slice(&bytes).unwrap_or_default();
            let name = body["method"].as_str().or(body[0]["method"].as_str()).unwrap_or(uri.path()).into();
            let seen = Seen { name, headers: headers.clone(), body };
            let fault = shared.rule.lock().unwrap()(&seen);
            let target = shared.target.lock().unwrap().clone();
            let mut response = Response::new(Body::empty());
            match &fault {
                Some(Fault::Answer(status, json)) => {
                    response = Response::builder().status(*status).body(json.to_string().into()).unwrap()
                }
                Some(Fault::Hang) => {}
                _ => match http.request(method, format!("{target}{uri}")).headers(headers).body(bytes).send().await {
                    Ok(answer) => {
                        (*response.status_mut(), *response.headers_mut()) = (answer.status(), answer.headers().clone());
                        response.headers_mut().remove("transfer-encoding");
                        *response.body_mut() = answer.bytes().await.unwrap_or_default().into();
                    }
                    Err(_) => *response.status_mut() = 502.try_into().unwrap(),
                },
            }
            shared.seen.lock().unwrap().push(seen);
            match fault {
                Some(Fault::Hang | Fault::HangAfter) => std::future::pending().await,
                Some(Fault::CutAfter) => {
                    Response::new(Body::from_stream(futures_util::stream::iter([Err::<Bytes, _>("cut")])))
                }
                _ => response,
            }
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(pass)).into_future());
        relay
    }

    pub(super) fn lead_to(&self, target: &str) {
        *self.target.lock().unwrap() = target.into();
    }

    /// Replaces the rule.
    pub(super) fn spoil(&self, rule: impl FnMut(&Seen) -> Option<Fault> + Send + 'static) {
        *self.rule.lock().unwrap() = Box::new(rule);
    }

    pub(super) fn spoil_all(&self, name: &'static str, fault: Fault) {
        self.spoil(move |seen| (seen.name == name).then(|| fault.clone()));
    }

    pub(super) fn heal(&self) {
        self.spoil(|_| None);
    }

    /// The requests so far whose names start with this.
    pub(super) fn seen(&self, name: &str) -> Vec<Seen> {
        self.seen.lock().unwrap().iter().filter(|seen| seen.name.starts_with(name)).cloned().collect()
    }

    pub(super) async fn has_seen(&self, name: &str, count: usize) {
        eventually(name, async || (self.seen(name).len() >= count).then_some(())).await;
    }
}
