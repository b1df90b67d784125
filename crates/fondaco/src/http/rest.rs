//! The HTTP+JSON binding. It only translates.

use std::collections::BTreeMap;

use axum::{
    body::Body,
    http::{HeaderValue, Response, StatusCode, header},
};
use bytes::Bytes;
use fondaco_protocol::{
    Call, Error, ErrorKind, Operation, PushConfig, StreamResponse, Version,
    legacy::{Form, read_call},
};
use hyper::body::Frame;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::{
    body::{Incoming, Unread},
    dialect::{Dialect, write_json},
    exchange::{Exchange, Visit},
    explained, header_text, respond,
    streaming::{self, Framing, sse_event},
};
use crate::engine::{Answer, Signature};

/// `path` is what follows `/rest/`.
pub(super) async fn answer(visit: &Visit<'_>, path: &str, body: &mut Unread<'_, impl Incoming>) -> Response<Body> {
    let (used, path) = path.strip_prefix("v1/").map_or((Version::Current, path), |rest| (Version::Legacy, rest));
    let accepts_a2a =
        header_text(visit.head, header::ACCEPT).is_some_and(|accept| accept.contains("application/a2a+json"));
    let media_type = if accepts_a2a { "application/a2a+json" } else { "application/json" };
    let mut exchange = match visit.admit().await {
        Ok(exchange) => exchange,
        Err(error) => return refusal(used, &error, None, media_type),
    };
    let answered = async {
        let route = Route::find(visit.head.method.as_str(), path, used)?;
        let dialect = Dialect::choose(visit.version(), used, Form::Rest)?;
        let call = route.read(&mut exchange, dialect, body).await?;
        match exchange.call(used, call, Signature::Impossible).await? {
            Answer::Stream(updates) => Ok(streaming::events(updates, Events(dialect), &exchange.caller)),
            answer => {
                let mut out = Vec::with_capacity(2048);
                dialect.write_answer(&mut out, &answer);
                Ok(respond(StatusCode::OK, media_type, exchange.caller.meter().output_memory.hold(out)?))
            }
        }
    };
    let mut response = answered.await.unwrap_or_else(|error| refusal(used, &error, body.status_of(&error), media_type));
    // A cache that is shared knows to keep apart only those who differ in `Authorization`.
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    exchange.echo_extensions(response)
}

pub(super) fn refusal(
    version: Version,
    error: &Error,
    status: Option<StatusCode>,
    media_type: &'static str,
) -> Response<Body> {
    let status = status.unwrap_or(super::status_of(error));
    explained(respond(status, media_type, describe(version, error, status.as_u16()).to_string()), error)
}

fn describe(version: Version, error: &Error, status: u16) -> Value {
    let (message, details) = (&error.message, error.details());
    match version {
        Version::Current => {
            json!({"error": {"code": status, "status": error.kind.grpc_status().1, "message": message, "details": details}})
        }
        Version::Legacy => json!({"code": error.kind.code(), "message": message, "data": {"details": details}}),
    }
}

struct Route {
    operation: Operation,
    task: String,
    webhook: Option<String>,
}

impl Route {
    fn find(method: &str, path: &str, version: Version) -> Result<Self, Error> {
        const WEBHOOKS: &str = "pushNotificationConfigs";

        let segments: Vec<_> =
            path.splitn(5, '/').map(|segment| percent_decode_str(segment).decode_utf8_lossy()).collect();
        let segments: Vec<&str> = segments.iter().map(|segment| &**segment).collect();
        let (task, verb) = segments.get(1).map_or(("", ""), |task| task.split_once(':').unwrap_or((task, "")));
        let operation = match (method, &segments[..], verb, version) {
            ("POST", ["message:send"], ..) => Operation::Send,
            ("POST", ["message:stream"], ..) => Operation::Stream,
            ("GET", ["tasks"], _, Version::Current) => Operation::List,
            ("GET", ["tasks", _], "", _) => Operation::Get,
            ("POST", ["tasks", _], "cancel", _) => Operation::Cancel,
            // The specification's text says POST, and its protobuf definition GET.
            ("GET" | "POST", ["tasks", _], "subscribe", _) => Operation::Subscribe,
            ("POST", ["tasks", _, WEBHOOKS], "", _) => Operation::CreatePushConfig,
            ("GET", ["tasks", _, WEBHOOKS], "", _) => Operation::ListPushConfigs,
            ("GET", ["tasks", _, WEBHOOKS, _], "", _) => Operation::GetPushConfig,
            ("DELETE", ["tasks", _, WEBHOOKS, _], "", _) => Operation::DeletePushConfig,
            ("GET", ["extendedAgentCard"], _, Version::Current) | ("GET", ["card"], _, Version::Legacy) => {
                Operation::GetExtendedCard
            }
            _ => return Err(Error::new(ErrorKind::MethodNotFound, "No operation has this method and path")),
        };
        Ok(Self { operation, task: task.into(), webhook: segments.get(3).map(|id| (*id).into()) })
    }

    async fn read(
        self,
        exchange: &mut Exchange<'_>,
        dialect: Dialect,
        body: &mut Unread<'_, impl Incoming>,
    ) -> Result<Call, Error> {
        let Self { operation, task, webhook } = self;
        if !matches!(operation, Operation::Send | Operation::Stream | Operation::CreatePushConfig) {
            let query = url::form_urlencoded::parse(exchange.visit.head.uri.query().unwrap_or_default().as_bytes());
            let mut params: BTreeMap<_, Value> = BTreeMap::new();
            for (key, value) in query.filter(|(_, value)| !value.is_empty()) {
                let flag = value.to_lowercase().parse::<bool>().ok().filter(|_| key.starts_with("include"));
                params.insert(key, flag.map_or_else(|| value.into(), Value::from));
            }
            let is_of_webhooks = webhook.is_some() || operation == Operation::ListPushConfigs;
            params.insert("id".into(), if is_of_webhooks { webhook.into() } else { task.as_str().into() });
            params.insert("taskId".into(), task.into());
            return Call::from_json(operation, &json!(params).to_string());
        }
        let received = exchange.read_json(body).await?;
        let text = received.text()?;
        let call = match dialect {
            Dialect::Current => Call::from_json(operation, text),
            Dialect::Legacy(form) => read_call(form, operation, text),
        };
        match call {
            Ok(Call::CreatePushConfig(config)) => Ok(Call::CreatePushConfig(PushConfig { task_id: task, ..config })),
            Err(error) => Err(received.syntax_error().unwrap_or(error)),
            other => other,
        }
    }
}

struct Events(Dialect);

impl Framing for Events {
    fn update(&self, out: &mut Vec<u8>, seq: Option<u64>, update: &StreamResponse) {
        sse_event(out, seq, |out| self.0.write(out, update));
    }

    fn end(&self, error: Option<&Error>) -> Option<Frame<Bytes>> {
        let (mut out, error) = (b"event: error\n".to_vec(), error?);
        sse_event(&mut out, None, |out| write_json(out, &describe(self.0.version(), error, error.kind.http_status())));
        Some(Frame::data(out.into()))
    }
}
