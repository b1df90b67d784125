//! `/tasks`: tasks with four states and one result. It only translates.

use axum::{
    body::Body,
    http::{Response, StatusCode},
};
use fondaco_mesh::Status;
use fondaco_protocol::{Call, Error, ErrorKind, GetTaskRequest, Json, Part, Task, TaskRequest, TaskState, Timestamp};
use fondaco_store::TaskId;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    body::{Incoming, Unread},
    entrypoints::{Failure, named_event, refusal},
    exchange::{Exchange, Visit},
    plain::{read_body, request_of},
};
use crate::engine::Answer;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Create {
    skill_id: String,
    message: Said,
    context_id: Option<String>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with content")]
struct Said {
    content: Json,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct SimpleTask<'a> {
    task_id: &'a str,
    status: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<Output>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Failure>,
    /// An event has none of this.
    #[serde(flatten)]
    about: Option<About<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct About<'a> {
    context_id: &'a str,
    created_at: Option<Timestamp>,
    updated_at: Option<Timestamp>,
}

#[derive(Serialize)]
struct Output {
    output: Json,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Page<'a> {
    tasks: Vec<SimpleTask<'a>>,
    total: u64,
    has_more: bool,
}

fn status_of(task: &Task) -> &'static str {
    match Status::of_task(task).0 {
        Status::Running => "running",
        Status::Finished => "completed",
        Status::Cancelled => "cancelled",
        Status::Paused | Status::Failed | Status::Limited => "failed",
    }
}

fn states_of(status: &str) -> Result<&'static [TaskState], Error> {
    use TaskState::*;
    match status.trim() {
        "running" => Ok(&[Submitted, Working]),
        "completed" => Ok(&[Completed]),
        "cancelled" => Ok(&[Canceled]),
        "failed" => Ok(&[Failed, Rejected, InputRequired, AuthRequired]),
        _ => Err(Error::invalid("status", "expected running, completed, failed or cancelled")),
    }
}

impl<'a> SimpleTask<'a> {
    fn of(task: &'a Task) -> Self {
        let (status, created_at) = (status_of(task), TaskId::parse(&task.id).map(|id| id.made().into()));
        Self {
            task_id: &task.id,
            status,
            result: (status == "completed").then(|| Output { output: task.value() }),
            error: Failure::of(task).filter(|_| status == "failed"),
            about: Some(About { context_id: &task.context_id, created_at, updated_at: task.status.timestamp }),
        }
    }
}

/// `path` is what follows `/tasks/`.
pub(super) async fn answer(visit: &Visit<'_>, path: &str, body: &mut Unread<'_, impl Incoming>) -> Response<Body> {
    let answered = async {
        let mut exchange = visit.admit().await?;
        let (id, verb) = path.split_once('/').unwrap_or((path, ""));
        let call = match (visit.head.method.as_str(), id, verb) {
            ("POST", "", "") => return create(&mut exchange, body).await,
            ("GET", "", "") => return list(&mut exchange).await,
            ("GET", _, "subscribe") => return subscribe(&mut exchange, id).await,
            ("GET", _, "") => get(id),
            ("POST", _, "cancel") => Call::Cancel(TaskRequest { id: id.into() }),
            _ => return Err(Error::new(ErrorKind::MethodNotFound, "No operation has this method and path")),
        };
        let Answer::Task(snapshot) = exchange.plain_call(call).await? else { unreachable!("these give a task") };
        exchange.plain_json(StatusCode::OK, &SimpleTask::of(snapshot.task()), Some(snapshot.task()))
    };
    answered.await.unwrap_or_else(|error| refusal(&error, body.status_of(&error)))
}

fn get(id: &str) -> Call {
    Call::Get(GetTaskRequest { id: id.into(), history_length: None })
}

async fn create(exchange: &mut Exchange<'_>, body: &mut Unread<'_, impl Incoming>) -> Result<Response<Body>, Error> {
    let Create { skill_id, message, context_id } = read_body(&exchange.read_json(body).await?)?;
    let mut message = exchange.plain_message(Some(&skill_id), input_of(message.content), None)?;
    message.context_id = context_id.filter(|id| !id.is_empty());
    let task = exchange.follow(Call::Stream(request_of(message))).await?.task;
    let created = || exchange.plain_json(StatusCode::OK, &json!({"taskId": task.id, "status": "running"}), Some(&task));
    exchange.ask_for_payment(&task).map_or_else(created, Ok)
}

/// Text stays text. A skill that has a schema reads it as JSON.
fn input_of(content: Json) -> Part {
    #[derive(Deserialize)]
    struct Content {
        text: Option<String>,
        parts: Option<Vec<Json>>,
    }
    let read = |json: &Json| json.as_str().starts_with('{').then(|| json.parse().ok()).flatten();
    match read(&content) {
        Some(Content { text: Some(text), .. }) => Part::text(text),
        Some(Content { parts: Some(mut parts), .. }) if !parts.is_empty() => match read(&parts[0]) {
            Some(Content { text: Some(text), .. }) => Part::text(text),
            _ => Part::data(parts.swap_remove(0)),
        },
        _ => Part::data(content),
    }
}

async fn list(exchange: &mut Exchange<'_>) -> Result<Response<Body>, Error> {
    let (mut context, mut states, mut offset, mut limit) = (None, Vec::new(), 0, 50);
    let query = url::form_urlencoded::parse(exchange.visit.head.uri.query().unwrap_or_default().as_bytes());
    for (key, value) in query.filter(|(_, value)| !value.is_empty()) {
        let number = || value.parse().map_err(|_| Error::invalid(&*key, "expected a whole number, from 0"));
        match &*key {
            "contextId" => context = Some(value.to_string()),
            "status" => value.split(',').try_for_each(|status| states_of(status).map(|more| states.extend(more)))?,
            "offset" => offset = number()?,
            "limit" => limit = number()?,
            _ => {}
        }
    }
    let (tasks, total) =
        exchange.visit.engine.list_oldest(&mut exchange.caller, context, states, offset, limit).await?;
    let page = Page {
        has_more: ((offset + tasks.len()) as u64) < total,
        tasks: tasks.iter().map(SimpleTask::of).collect(),
        total,
    };
    exchange.plain_json(StatusCode::OK, &page, None)
}

async fn subscribe(exchange: &mut Exchange<'_>, id: &str) -> Result<Response<Body>, Error> {
    let followed = match exchange.follow(Call::Subscribe(TaskRequest { id: id.into() })).await {
        Err(error) if error.kind == ErrorKind::UnsupportedOperation => {
            let Answer::Task(snapshot) = exchange.plain_call(get(id)).await? else { unreachable!("it gives a task") };
            let mut out = Vec::new();
            write_ending(&mut out, snapshot.task());
            let out = exchange.caller.meter().output_memory.hold(out)?;
            return Ok(super::challenge::uncached(super::respond(
                StatusCode::OK,
                "text/event-stream; charset=utf-8",
                out,
            )));
        }
        followed => followed?,
    };
    let mut is_first = true;
    Ok(exchange.plain_events(followed, move |out, followed, end| {
        let task = &followed.task;
        match end {
            Some(Ok(())) => write_ending(out, task),
            // The task has not failed, so the stream only ends.
            Some(Err(_)) => {}
            None if std::mem::take(&mut is_first) && task.status.state.is_active() => write_status(out, task),
            None => followed.news.clear(),
        }
    }))
}

fn write_status(out: &mut Vec<u8>, task: &Task) {
    named_event(out, "statusUpdate", &json!({"taskId": task.id, "status": status_of(task)}));
}

fn write_ending(out: &mut Vec<u8>, task: &Task) {
    write_status(out, task);
    let ending = SimpleTask { about: None, ..SimpleTask::of(task) };
    match ending.status {
        "completed" => named_event(out, "resultUpdate", &ending),
        "failed" => named_event(out, "error", &ending),
        _ => {}
    }
}
