//! JSON-RPC and HTTP+JSON, in both versions.

use std::borrow::Cow;

use fondaco_identity::{Identity, envelope};
use fondaco_protocol::{
    Call, ErrorKind, Operation, Response, Version,
    legacy::{Form, Legacy, read_response},
};
use http::{
    HeaderMap, HeaderValue, Method,
    header::{ACCEPT, CONTENT_TYPE},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};
use url::Url;

use crate::{
    Error, Refusal,
    client::Route,
    outbound::{Answer, Head},
};

static JSON: HeaderValue = HeaderValue::from_static("application/json");
static EVENT_STREAM: HeaderValue = HeaderValue::from_static("text/event-stream");

#[derive(Clone, Copy)]
pub(super) struct JsonWire {
    pub(super) is_rest: bool,
    pub(super) version: Version,
}

/// Who signs a request, and for whom.
pub(super) struct Seal<'a> {
    pub(super) identity: &'a Identity,
    pub(super) audience: Option<&'a str>,
}

impl Seal<'_> {
    async fn add_to(self, method: &str, params: &[u8]) -> Result<String, Error> {
        let unsigned =
            |fault: &dyn std::fmt::Display| Error::Unusable(format!("the request cannot be signed: {fault}"));
        let mut params = serde_json::from_slice(params).map_err(|fault| unsigned(&fault))?;
        envelope::seal(method, &mut params, self.identity, self.audience).await.map_err(|fault| unsigned(&fault))?;
        Ok(params.to_string())
    }
}

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

#[derive(Serialize)]
struct WithTenant<'a> {
    tenant: &'a str,
    #[serde(flatten)]
    call: &'a Call,
}

impl JsonWire {
    fn form(self) -> Option<Form> {
        (self.version == Version::Legacy).then_some(if self.is_rest { Form::Rest } else { Form::JsonRpc })
    }

    pub(super) async fn request(
        self,
        route: &Route,
        tenant: Option<&str>,
        call: &Call,
        mut headers: HeaderMap,
        seal: Option<Seal<'_>>,
    ) -> Result<Answer, Error> {
        let operation = call.operation();
        let method =
            operation.method(self.version).ok_or_else(|| Error::Unusable("A2A 0.3 has no list of tasks".into()))?;
        let (verb, url) = match self.is_rest {
            true => self.rest_target(&route.url, tenant, call),
            false => (Method::POST, Cow::Borrowed(&route.url)),
        };
        let is_streamed = matches!(operation, Operation::Stream | Operation::Subscribe);
        headers.insert(ACCEPT, if is_streamed { &EVENT_STREAM } else { &JSON }.clone());
        let mut body = Vec::new();
        if verb == Method::POST {
            body.reserve(1024);
            if !self.is_rest {
                for piece in [r#"{"jsonrpc":"2.0","id":1,"method":""#, method, r#"","params":"#] {
                    body.extend_from_slice(piece.as_bytes());
                }
            }
            let params_start = body.len();
            let written = match (self.form(), tenant.filter(|_| !self.is_rest)) {
                (Some(form), _) => serde_json::to_writer(&mut body, &Legacy(form, call)),
                (None, Some(tenant)) => serde_json::to_writer(&mut body, &WithTenant { tenant, call }),
                (None, None) => serde_json::to_writer(&mut body, call),
            };
            written.expect("the model is JSON, and a Vec takes any write");
            if let Some(seal) = seal {
                let params = body.split_off(params_start);
                body.extend(Box::pin(seal.add_to(method, &params)).await?.as_bytes());
            }
            body.extend((!self.is_rest).then_some(b'}'));
            headers.insert(CONTENT_TYPE, JSON.clone());
        }
        route.outbound.send(verb, &url, &headers, body.into()).await
    }

    fn rest_target(self, base: &Url, tenant: Option<&str>, call: &Call) -> (Method, Cow<'static, Url>) {
        const WEBHOOKS: &str = "pushNotificationConfigs";

        let is_old = self.version == Version::Legacy;
        let of_task = |id: &str, rest: &[&str]| ["tasks", id].iter().chain(rest).map(ToString::to_string).collect();
        let (verb, segments): (_, Vec<String>) = match call {
            Call::Send(_) => (Method::POST, vec!["message:send".into()]),
            Call::Stream(_) => (Method::POST, vec!["message:stream".into()]),
            Call::Get(it) => (Method::GET, of_task(&it.id, &[])),
            Call::List(_) => (Method::GET, vec!["tasks".into()]),
            Call::Cancel(it) => (Method::POST, of_task(&format!("{}:cancel", it.id), &[])),
            Call::Subscribe(it) => {
                (if is_old { Method::GET } else { Method::POST }, of_task(&format!("{}:subscribe", it.id), &[]))
            }
            Call::CreatePushConfig(it) => (Method::POST, of_task(&it.task_id, &[WEBHOOKS])),
            Call::ListPushConfigs(it) => (Method::GET, of_task(&it.task_id, &[WEBHOOKS])),
            Call::GetPushConfig(it) => {
                (Method::GET, of_task(&it.task_id, &[WEBHOOKS, it.id.as_deref().unwrap_or_default()]))
            }
            Call::DeletePushConfig(it) => {
                (Method::DELETE, of_task(&it.task_id, &[WEBHOOKS, it.id.as_deref().unwrap_or_default()]))
            }
            Call::GetExtendedCard => (Method::GET, vec![if is_old { "card" } else { "extendedAgentCard" }.into()]),
        };
        let mut url = base.clone();
        let prefix = if is_old { Some("v1") } else { tenant };
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(prefix).extend(segments);
        if let (Call::Get(_) | Call::List(_), Ok(Value::Object(params))) = (call, serde_json::to_value(call)) {
            for (key, value) in params.iter().filter(|(key, value)| *key != "id" && *value != "TASK_STATE_UNSPECIFIED")
            {
                url.query_pairs_mut().append_pair(key, &value.as_str().map_or_else(|| value.to_string(), String::from));
            }
        }
        if let Call::ListPushConfigs(fondaco_protocol::PushConfigRequest { page_token: Some(token), .. }) = call {
            url.query_pairs_mut().append_pair("pageToken", token);
        }
        (verb, Cow::Owned(url))
    }

    pub(super) fn read(self, operation: Operation, head: &Head, text: &str) -> Result<Response, Error> {
        if !head.status.is_success() {
            return Err(refusal(head, text));
        }
        let result = match self.is_rest {
            true => text,
            false
                if self.form().is_none()
                    && let Some(response) = Response::from_json_rpc(operation, text) =>
            {
                return Ok(response);
            }
            false => match serde_json::from_str(text)
                .map_err(|error| Error::BadAnswer(format!("it is not JSON-RPC: {error}")))?
            {
                Envelope { error: Some(_), .. } => return Err(refusal(head, text)),
                Envelope { result, .. } => result.map_or("null", RawValue::get),
            },
        };
        Ok(self
            .form()
            .map_or_else(|| Response::from_json(operation, result), |form| read_response(form, operation, result))?)
    }

    pub(super) fn read_event(self, head: &Head, name: &str, data: &str) -> Result<Response, Error> {
        self.read(Operation::Stream, head, data).map_err(|error| {
            let is_refusal =
                name == "error" || serde_json::from_str(data).is_ok_and(|envelope: Envelope| envelope.error.is_some());
            if is_refusal { refusal(head, data) } else { error }
        })
    }
}

/// Reads an error in any of the JSON forms. Of anything else it keeps the start.
pub(crate) fn refusal(head: &Head, text: &str) -> Error {
    let body: Value = serde_json::from_str(text).unwrap_or_default();
    let error = body.get("error").filter(|error| error.is_object()).unwrap_or(&body);
    let details =
        [&error["data"], &error["details"], &error["data"]["details"]].into_iter().filter_map(Value::as_array);
    let info = details.flatten().find(|detail| detail["reason"].is_string()).unwrap_or_default();
    let (reason, wire_code) = (info["reason"].as_str(), info["metadata"]["code"].as_str().or(error["code"].as_str()));
    let (code, words) = (error["code"].as_i64(), error["message"].as_str().unwrap_or(text).trim());
    let kind = ErrorKind::identify(reason, code);
    Error::Refused(Box::new(Refusal {
        kind,
        code,
        wire_code: wire_code.map(String::from),
        message: words[..words.floor_char_boundary(2000)].into(),
        status: Refusal::status_of(kind, head.status.as_u16()),
        headers: head.headers.clone(),
    }))
}
