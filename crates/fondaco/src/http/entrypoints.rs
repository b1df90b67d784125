//! `/entrypoints`: each skill as a route to invoke or to stream. It only translates.

use std::io::Write;

use axum::{
    body::Body,
    http::{Response, StatusCode},
};
use base64::{Engine as _, engine::general_purpose::STANDARD};
use fondaco_mesh::Status;
use fondaco_protocol::{Call, Content, Error, ErrorKind, Json, Micros, Part, StreamResponse, Task, Timestamp};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    body::{Incoming, Unread},
    dialect::write_json,
    exchange::{Exchange, Visit},
    explained,
    plain::{Followed, News, offer_of, request_of},
    streaming::sse_event,
    wrong_method,
};
use crate::engine::Answer;

#[derive(Serialize)]
struct Invoked<'a> {
    run_id: &'a str,
    status: &'static str,
    output: Json,
}

/// Why a task has no output.
#[derive(Serialize)]
pub(super) struct Failure {
    code: String,
    message: String,
}

/// `path` is what follows `/entrypoints/`.
pub(super) async fn answer(visit: &Visit<'_>, path: &str, body: &mut Unread<'_, impl Incoming>) -> Response<Body> {
    let answered = async {
        let mut exchange = visit.admit().await?;
        let mut shown = visit.agent.skills.iter().filter(|skill| exchange.caller.sees(skill));
        if path.is_empty() {
            let items = shown.map(|it| json!({"key": &*it.id, "description": it.card.description, "streaming": true}));
            let items = json!({"items": Vec::from_iter(items)});
            return wrong_method(visit.head, "GET, HEAD")
                .map_or_else(|| exchange.plain_json(StatusCode::OK, &items, None), Ok);
        }
        let (key, verb) = path.rsplit_once('/').unwrap_or_default();
        let key = percent_decode_str(key).decode_utf8_lossy();
        let Some(skill) = shown.find(|skill| *skill.id == *key && matches!(verb, "invoke" | "stream")) else {
            return Ok(saying(StatusCode::NOT_FOUND, json!({"code": "entrypoint_not_found"})));
        };
        // Those who look for paid routes ask with no input.
        let quote = async |exchange: &Exchange<'_>| {
            let offer = visit.engine.quote(&exchange.caller, skill).await?;
            Ok::<_, Error>(offer.map(|offer| exchange.offering(offer, "PAYMENT_REQUIRED")))
        };
        if let Some(refusal) = wrong_method(visit.head, "POST") {
            return Ok(quote(&exchange).await?.unwrap_or(refusal));
        }
        let input = read_input(&mut exchange, body).await?;
        let is_bare = input.as_str() == "{}";
        let request = request_of(exchange.plain_message(Some(&key), Part::data(input), None)?);
        let is_probe = is_bare && !request.message.metadata.contains_key(fondaco_pay::keys::PAYLOAD);
        let ran = if verb == "invoke" {
            invoke(&mut exchange, Call::Send(request)).await
        } else {
            stream(&mut exchange, Call::Stream(request)).await
        };
        match ran {
            Err(ref error)
                if is_probe
                    && is_of_input(error)
                    && let Some(offer) = quote(&exchange).await? =>
            {
                Ok(offer)
            }
            Err(error) if verb == "stream" && is_of_input(&error) => Ok(refused_stream(&error)),
            other => other,
        }
    };
    answered.await.unwrap_or_else(|error| refusal(&error, body.status_of(&error)))
}

/// The body's `input`, or else all of it.
async fn read_input(exchange: &mut Exchange<'_>, body: &mut Unread<'_, impl Incoming>) -> Result<Json, Error> {
    #[derive(Deserialize)]
    struct Wrapped {
        #[serde(deserialize_with = "Option::deserialize")]
        input: Option<Json>,
    }
    let received = exchange.read_json(body).await?;
    let text = received.text()?.trim();
    let input = match text.starts_with('{').then(|| serde_json::from_str(text)) {
        Some(Ok(Wrapped { input })) => input,
        _ if text.is_empty() => None,
        _ => serde_json::from_str(text)
            .map_err(|error| Error::new(ErrorKind::Parse, format!("Invalid JSON: {error}")))?,
    };
    Ok(input.unwrap_or_else(|| json!({}).into()))
}

async fn invoke(exchange: &mut Exchange<'_>, call: Call) -> Result<Response<Body>, Error> {
    let Answer::Sent(StreamResponse::Task(task)) = exchange.plain_call(call).await? else {
        return Err(Error::new(
            ErrorKind::InvalidRequest,
            "The idempotency key is that of a message which got a direct reply",
        ));
    };
    if let Some(offer) = exchange.ask_for_payment(&task) {
        return Ok(offer);
    }
    let Some(failure) = Failure::of(&task) else {
        return exchange.plain_json(
            StatusCode::OK,
            &Invoked { run_id: &task.id, status: "completed", output: task.value() },
            Some(&task),
        );
    };
    let status = match &*failure.code {
        "rejected" => StatusCode::UNPROCESSABLE_ENTITY,
        "input_required" | "cancelled" => StatusCode::CONFLICT,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    exchange.plain_json(status, &json!({"error": failure, "run_id": task.id}), Some(&task))
}

async fn stream(exchange: &mut Exchange<'_>, call: Call) -> Result<Response<Body>, Error> {
    let followed = exchange.follow(call).await?;
    if let Some(offer) = exchange.ask_for_payment(&followed.task) {
        return Ok(offer);
    }
    let mut run = Run { id: followed.task.id.clone(), sequence: 0 };
    Ok(exchange.plain_events(followed, move |out, followed, end| run.write(out, followed, end)))
}

/// Bad input is still a stream.
fn refused_stream(error: &Error) -> Response<Body> {
    let (mut run, mut out) =
        (Run { id: fondaco_store::time_ordered_id(Micros::now()).into(), sequence: 0 }, Vec::new());
    run.event(&mut out, "run-start", json!({}));
    run.fail(&mut out, Failure { code: "invalid_input".into(), message: error.message.to_string() });
    super::respond(StatusCode::OK, "text/event-stream; charset=utf-8", out)
}

struct Run {
    id: String,
    sequence: u64,
}

impl Run {
    fn write(&mut self, out: &mut Vec<u8>, followed: &mut Followed, end: Option<Result<(), Error>>) {
        if self.sequence == 0 {
            self.event(out, "run-start", json!({}));
        }
        for news in followed.news.drain(..) {
            match news {
                News::Output(part) => self.output(out, part),
                News::Progress(note) => {
                    self.event(out, "control", json!({"control": "progress", "payload": note.value()}))
                }
                News::Restart => self.event(out, "control", json!({"control": "restart"})),
            }
        }
        #[derive(Serialize)]
        struct Succeeded {
            status: &'static str,
            output: Json,
            metadata: Value,
        }
        match end
            .map(|ended| ended.map_or_else(|error| Some(Failure::of_stream(error)), |()| Failure::of(&followed.task)))
        {
            Some(None) => {
                let (task, status) = (&followed.task, "succeeded");
                let metadata = json!({"fondaco.streamed": !task.artifacts.is_empty()});
                self.event(out, "run-end", Succeeded { status, output: task.value(), metadata })
            }
            Some(Some(failure)) if failure.code == "cancelled" => {
                self.event(out, "run-end", json!({"status": "cancelled"}))
            }
            Some(Some(failure)) => self.fail(out, failure),
            None => {}
        }
    }

    fn output(&mut self, out: &mut Vec<u8>, part: Part) {
        #[derive(Serialize)]
        struct Delta<'a> {
            delta: &'a str,
            mime: &'a str,
        }
        let mime = part.essential_media_type();
        let mut asset = match &part.content {
            Content::Text(delta) => return self.event(out, "delta", Delta { delta, mime }),
            Content::Data(data) => return self.event(out, "text", json!({"text": data.as_str(), "mime": mime})),
            Content::Raw(bytes) => {
                json!({"transfer": "inline", "data": STANDARD.encode(bytes), "sizeBytes": bytes.len()})
            }
            Content::Url(url) => json!({"transfer": "external", "href": url}),
        };
        (asset["assetId"], asset["mime"]) = (self.sequence.to_string().into(), mime.into());
        part.filename.as_deref().inspect(|name| asset["name"] = (*name).into());
        self.event(out, "asset", asset);
    }

    fn fail(&mut self, out: &mut Vec<u8>, failure: Failure) {
        self.event(out, "error", &failure);
        self.event(out, "run-end", json!({"status": "failed", "error": failure}));
    }

    fn event(&mut self, out: &mut Vec<u8>, kind: &str, own: impl Serialize) {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Envelope<'a, Own> {
            kind: &'a str,
            run_id: &'a str,
            sequence: u64,
            created_at: Timestamp,
            #[serde(flatten)]
            own: Own,
        }
        let _ = writeln!(out, "id: {}", self.sequence);
        named_event(
            out,
            kind,
            &Envelope { kind, run_id: &self.id, sequence: self.sequence, created_at: Micros::now().into(), own },
        );
        self.sequence += 1;
    }
}

pub(super) fn named_event(out: &mut Vec<u8>, name: &str, data: &impl Serialize) {
    let _ = writeln!(out, "event: {name}");
    sse_event(out, None, |out| write_json(out, data));
}

impl Failure {
    /// These routes have no way to answer a question, so to them a pause is a failure.
    pub(super) fn of(task: &Task) -> Option<Self> {
        let code = match Status::of_task(task) {
            (Status::Finished | Status::Running, _) => return None,
            (Status::Paused, _) if offer_of(task).is_some() => "payment_required".into(),
            (Status::Paused, _) => "input_required".into(),
            (Status::Cancelled, _) => "cancelled".into(),
            (Status::Limited, code) => code.unwrap_or_default(),
            (Status::Failed, code) => match code.as_deref() {
                Some("run.invalid-output") => "invalid_output",
                Some("run.rejected") => "rejected",
                _ => "internal_error",
            }
            .into(),
        };
        Some(Self { code, message: task.status.message.as_ref().map(|said| said.text()).unwrap_or_default() })
    }

    fn of_stream(error: Error) -> Self {
        Self { code: "unavailable".into(), message: error.message.into() }
    }
}

fn is_of_input(error: &Error) -> bool {
    error.kind == ErrorKind::ContentTypeNotSupported
        || error.violations.first().is_some_and(|it| it.field.starts_with("input"))
}

fn saying(status: StatusCode, error: Value) -> Response<Body> {
    super::json(status, json!({"error": error}).to_string())
}

/// `of_body` is the status of an error that is about the body as a whole.
pub(super) fn refusal(error: &Error, of_body: Option<StatusCode>) -> Response<Body> {
    let is_of_skill = error.violations.first().is_some_and(|it| it.field == "message.metadata.skill");
    let code = match error.kind {
        _ if let Some(code) = error.wire_code.filter(|code| code.starts_with("mesh.")) => code.into(),
        _ if is_of_skill => "skill_not_found".into(),
        _ if of_body.is_none() && is_of_input(error) => "invalid_input".into(),
        ErrorKind::Parse | ErrorKind::InvalidParams | ErrorKind::ContentTypeNotSupported => "invalid_request".into(),
        ErrorKind::TaskNotCancelable => "invalid_state".into(),
        ErrorKind::Internal => "internal_error".into(),
        kind => kind.reason().to_lowercase(),
    };
    let mut described = json!({"code": code, "message": error.message});
    if code == "invalid_input" {
        let step = |step: &str| {
            step.strip_suffix(']').and_then(|index| index.parse::<u64>().ok()).map_or(step.into(), Value::from)
        };
        let issue = |field: &str, words: &str| json!({"code": "custom", "path": Vec::from_iter(field.split(['.', '[']).skip(1).map(step)), "message": words});
        described["issues"] = error.violations.iter().map(|it| issue(&it.field, &it.description)).collect();
    }
    let status = of_body.or(is_of_skill.then_some(StatusCode::NOT_FOUND)).unwrap_or(super::status_of(error));
    explained(saying(status, described), error)
}
