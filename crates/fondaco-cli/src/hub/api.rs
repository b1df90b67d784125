//! What the console's page asks for.

use std::sync::Arc;

use axum::{
    extract::{Path, RawQuery, State},
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use fondaco::{
    operator::{Federation, Operator},
    protocol::{Error, ErrorKind},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::relay::{Relay, Relayed};

pub(super) struct Console {
    pub(super) operator: Operator,
    /// Otherwise the operator's is an empty stand-in, and there are only files.
    pub(super) has_store: bool,
    pub(super) federation: Arc<Federation>,
    /// What could not be read.
    pub(super) notices: Vec<String>,
    pub(super) relay: Relay,
}

impl Console {
    /// The view of this name, for a URL's query.
    pub(super) async fn view(&self, name: &str, query: &str) -> Result<Value, Error> {
        let asked = Value::from_iter(url::form_urlencoded::parse(query.as_bytes()));
        let (operator, id) = (&self.operator, asked["id"].as_str());
        let filter = Deserialize::deserialize(&asked).map_err(|error| Error::invalid("query", error.to_string()))?;
        match name {
            "about" => Ok(json!({
                "version": env!("CARGO_PKG_VERSION"), "notices": self.notices, "server": self.relay.url(),
                "isInServer": operator.is_in_server(), "hasStore": self.has_store,
            })),
            "overview" => operator.overview(filter).await,
            "tasks" => operator.tasks(filter).await,
            "task" => {
                let after = asked["after"].as_str().map_or(Ok(0), str::parse);
                operator.task(id.unwrap_or_default(), after.map_err(|_| Error::invalid("after", "is no number"))?).await
            }
            "ledger" => operator.ledger(filter).await,
            "mesh" => operator.mesh(self.federation.clone(), id.map(String::from)).await,
            _ => Err(Error::invalid("view", "there is none of this name")),
        }
    }
}

fn with_json(status: StatusCode, body: &Value) -> Response {
    (status, [(CONTENT_TYPE, "application/json")], body.to_string()).into_response()
}

pub(super) fn refusal(status: StatusCode, words: &str) -> Response {
    with_json(status, &json!({"error": {"message": words}}))
}

fn failure(error: Error) -> Response {
    refusal(StatusCode::from_u16(error.kind.http_status()).unwrap_or(StatusCode::BAD_REQUEST), &error.message)
}

fn answer(outcome: Result<Value, Error>) -> Response {
    outcome.map_or_else(failure, |body| with_json(StatusCode::OK, &body))
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(body).map_err(|error| Error::invalid("body", error.to_string()))
}

pub(super) async fn view(
    console: State<Arc<Console>>,
    Path(name): Path<String>,
    RawQuery(query): RawQuery,
) -> Response {
    answer(console.view(&name, &query.unwrap_or_default()).await)
}

pub(super) async fn relay(console: State<Arc<Console>>, body: Bytes) -> Response {
    async { console.relay.stream(parse(&body)?).await }.await.unwrap_or_else(failure)
}

#[derive(Deserialize)]
struct Cancel {
    id: String,
    /// The caller's, for a server in another process.
    #[serde(default)]
    token: String,
}

pub(super) async fn cancel(console: State<Arc<Console>>, body: Bytes) -> Response {
    let canceled = async {
        let Cancel { id, token } = parse(&body)?;
        if !console.operator.cancel(&id).await? {
            let (agent, id) = console.operator.address_of(&id).await?;
            let call = json!({"jsonrpc": "2.0", "id": 1, "method": "CancelTask", "params": {"id": id}});
            let relayed = Relayed { path: format!("/agents/{agent}/a2a"), token, call: Some(call.into()) };
            if let Some(cause) = console.relay.refusal_of(relayed).await? {
                return Err(Error::new(ErrorKind::TaskNotCancelable, format!("The server refused: {cause}")));
            }
        }
        Ok(json!({}))
    };
    answer(canceled.await)
}

pub(super) async fn metrics(State(console): State<Arc<Console>>) -> Response {
    match console.operator.metrics().await {
        Some(text) => {
            ([("content-type", "application/openmetrics-text; version=1.0.0; charset=utf-8")], text).into_response()
        }
        None => refusal(StatusCode::NOT_FOUND, "Metrics are on the operator's port of `fondaco serve`"),
    }
}
