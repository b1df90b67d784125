//! JSON-RPC and HTTP+JSON, in both versions.

use fondaco_protocol::{
    Call, ErrorKind, Operation, Response, Version,
    legacy::{Form, Legacy, read_response},
};
use reqwest::{
    Method, Request,
    header::{ACCEPT, CONTENT_TYPE, HeaderValue},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};
use url::Url;

use crate::{Error, Refusal};

#[derive(Clone, Copy)]
pub(super) struct JsonWire {
    pub(super) is_rest: bool,
    pub(super) version: Version,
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

    pub(super) fn request(self, base: &Url, tenant: Option<&str>, call: &Call) -> Result<Request, Error> {
        let operation = call.operation();
        let method = operation.method(self.version).ok_or(Error::Unusable("A2A 0.3 has no list of tasks".into()))?;
        let (verb, url) =
            if self.is_rest { self.rest_target(base, tenant, call) } else { (Method::POST, base.clone()) };
        let mut request = Request::new(verb, url);
        let is_streamed = matches!(operation, Operation::Stream | Operation::Subscribe);
        request.headers_mut().insert(
            ACCEPT,
            HeaderValue::from_static(if is_streamed { "text/event-stream" } else { "application/json" }),
        );
        if request.method() == Method::POST {
            let mut body = Vec::with_capacity(1024);
            if !self.is_rest {
                body.extend([r#"{"jsonrpc":"2.0","id":1,"method":""#, method, r#"","params":"#].concat().as_bytes());
            }
            let written = match (self.form(), tenant.filter(|_| !self.is_rest)) {
                (Some(form), _) => serde_json::to_writer(&mut body, &Legacy(form, call)),
                (None, Some(tenant)) => serde_json::to_writer(&mut body, &WithTenant { tenant, call }),
                (None, None) => serde_json::to_writer(&mut body, call),
            };
            written.expect("the model is JSON, and a Vec takes any write");
            body.extend((!self.is_rest).then_some(b'}'));
            request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
            *request.body_mut() = Some(body.into());
        }
        Ok(request)
    }

    fn rest_target(self, base: &Url, tenant: Option<&str>, call: &Call) -> (Method, Url) {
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
        (verb, url)
    }

    pub(super) fn read(
        self,
        operation: Operation,
        response: &reqwest::Response,
        text: &str,
    ) -> Result<Response, Error> {
        if !response.status().is_success() {
            return Err(refusal(response, text));
        }
        let result = match self.is_rest {
            true => text,
            false => match serde_json::from_str(text)
                .map_err(|error| Error::BadAnswer(format!("it is not JSON-RPC: {error}")))?
            {
                Envelope { error: Some(_), .. } => return Err(refusal(response, text)),
                Envelope { result, .. } => result.map_or("null", RawValue::get),
            },
        };
        Ok(self
            .form()
            .map_or_else(|| Response::from_json(operation, result), |form| read_response(form, operation, result))?)
    }

    pub(super) fn read_event(self, response: &reqwest::Response, name: &str, data: &str) -> Result<Response, Error> {
        self.read(Operation::Stream, response, data).map_err(|error| {
            let is_refusal =
                name == "error" || serde_json::from_str(data).is_ok_and(|envelope: Envelope| envelope.error.is_some());
            if is_refusal { refusal(response, data) } else { error }
        })
    }
}

/// Reads an error in any of the JSON forms. Of anything else it keeps the start.
pub(crate) fn refusal(response: &reqwest::Response, text: &str) -> Error {
    let body: Value = serde_json::from_str(text).unwrap_or_default();
    let error = body.get("error").filter(|error| error.is_object()).unwrap_or(&body);
    let details =
        [&error["data"], &error["details"], &error["data"]["details"]].into_iter().filter_map(Value::as_array);
    let reason = details.flatten().find_map(|detail| detail["reason"].as_str());
    let (code, words) = (error["code"].as_i64(), error["message"].as_str().unwrap_or(text).trim());
    Error::Refused(Box::new(Refusal {
        kind: ErrorKind::identify(reason, code),
        code,
        message: words[..words.floor_char_boundary(2000)].into(),
        status: response.status().as_u16(),
        headers: response.headers().clone(),
    }))
}
