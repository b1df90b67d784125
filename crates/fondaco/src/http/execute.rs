//! The typed routes: `execute`, `resume` and `cancel`. They only translate: a thread is a context, and a pause a task.

use axum::{
    body::Body,
    http::{Response, StatusCode, header},
};
use fondaco_mesh::{Limit, Outcome, Status};
use fondaco_protocol::{Call, Error, ErrorKind, Json, ListTasksRequest, Message, Part, Task, TaskRequest, TaskState};
use fondaco_store::short_hash;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    body::{Incoming, Unread},
    dialect::write_json,
    exchange::{Exchange, Visit},
    explained, header_text, json,
    plain::{Followed, News, read_body, request_of},
    streaming::sse_event,
};
use crate::{Right, engine::Answer};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verb {
    Execute,
    Resume,
    Cancel,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Execute {
    input: Option<Json>,
    start: Option<String>,
    thread_id: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Resume {
    pause_id: String,
    decision: Option<Json>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Cancel {
    thread_id: String,
}

pub(super) async fn answer(visit: &Visit<'_>, verb: Verb, body: &mut Unread<'_, impl Incoming>) -> Response<Body> {
    let answered = async {
        let mut exchange = visit.admit().await?;
        let received = exchange.read_json(body).await?;
        let or_null = |value: Option<Json>| Part::data(value.unwrap_or_else(|| Value::Null.into()));
        match verb {
            Verb::Execute => {
                let Execute { input, start, thread_id } = read_body(&received)?;
                drop(received);
                execute(&mut exchange, or_null(input), start, thread_id).await
            }
            Verb::Resume => {
                let Resume { pause_id, decision } = read_body(&received)?;
                let message = exchange.plain_message(None, or_null(decision), Some(pause_id))?;
                run(&mut exchange, message).await
            }
            Verb::Cancel => cancel(&mut exchange, read_body::<Cancel>(&received)?.thread_id).await,
        }
    };
    answered.await.unwrap_or_else(|error| refusal(&error, body.status_of(&error)))
}

async fn execute(
    exchange: &mut Exchange<'_>,
    input: Part,
    start: Option<String>,
    thread: Option<String>,
) -> Result<Response<Body>, Error> {
    let caller = &exchange.caller;
    let mut shown = caller.agent.skills.iter().filter(|skill| caller.sees(skill)).map(|skill| skill.id.to_string());
    // With several and none named, the engine's refusal lists them.
    let start = start.or(shown.next().filter(|_| shown.next().is_none())).unwrap_or_default();
    if let Some(thread) = &thread
        && tasks_in(exchange, thread, TaskState::Unspecified, 1).await?.is_empty()
    {
        return Ok(result(exchange, unknown_thread()));
    }
    let mut message = exchange.plain_message(Some(&start), input, None)?;
    message.context_id = thread;
    run(exchange, message).await
}

async fn run(exchange: &mut Exchange<'_>, message: Message) -> Result<Response<Body>, Error> {
    let is_answer = message.task_id.is_some();
    let mut followed = match exchange.follow(Call::Stream(request_of(message))).await {
        Ok(followed) => followed,
        Err(error) => {
            let code = match error.kind {
                ErrorKind::TaskNotFound if is_answer => "pause.unknown",
                ErrorKind::UnsupportedOperation if is_answer => "run.not-paused",
                ErrorKind::ContentTypeNotSupported => "dto.invalid",
                _ if error.violations.first().is_some_and(|it| it.field.starts_with("input")) => "dto.invalid",
                _ => return Err(error),
            };
            return Ok(result(exchange, Outcome::failed(code, error.message)));
        }
    };
    if let Some(response) = exchange.ask_for_payment(&followed.task).or_else(|| turned_down(&followed.task)) {
        return Ok(response);
    }
    followed.cancel_on_disconnect(&exchange.caller);
    if wants_events(exchange) {
        return Ok(exchange.plain_events(followed, write_events));
    }
    followed.finish().await?;
    exchange.plain_json(StatusCode::OK, &outcome_of(&followed.task), Some(&followed.task))
}

async fn cancel(exchange: &mut Exchange<'_>, thread: String) -> Result<Response<Body>, Error> {
    exchange.caller.check_right(Right::Cancel)?;
    if tasks_in(exchange, &thread, TaskState::Unspecified, 1).await?.is_empty() {
        return Ok(result(exchange, unknown_thread()));
    }
    let mut outcome = Outcome::default();
    outcome.status = Status::Cancelled;
    for state in TaskState::ALL.into_iter().filter(|state| state.is_active() || state.is_paused()) {
        let mut is_stuck = false;
        while !is_stuck && let open @ [_, ..] = &tasks_in(exchange, &thread, state, 100).await?[..] {
            for task in open {
                match exchange.plain_call(Call::Cancel(TaskRequest { id: task.id.clone() })).await {
                    Err(error) if error.kind == ErrorKind::TaskNotCancelable => {
                        (is_stuck, outcome) = (true, Outcome::failed("run.not-cancelable", error.message));
                    }
                    other => drop(other?),
                }
            }
        }
    }
    outcome.thread_id = Some(thread);
    Ok(result(exchange, outcome))
}

async fn tasks_in(exchange: &mut Exchange<'_>, thread: &str, state: TaskState, most: i32) -> Result<Vec<Task>, Error> {
    let mut request = ListTasksRequest::default();
    (request.context_id, request.status, request.page_size, request.history_length) =
        (Some(thread.into()), state, Some(most), Some(0));
    Ok(if let Answer::Tasks(page) = exchange.plain_call(Call::List(request)).await? { page.tasks } else { Vec::new() })
}

fn unknown_thread() -> Outcome {
    Outcome::failed("run.unknown-thread", "There is no such thread")
}

fn outcome_of(task: &Task) -> Outcome {
    let mut outcome = Outcome::of_task(task);
    outcome.execution_id = Some(short_hash(&task.id));
    outcome
}

/// The 409 for a loop, or for too many hops.
fn turned_down(task: &Task) -> Option<Response<Body>> {
    let said = task.status.message.as_deref().filter(|_| task.status.state == TaskState::Rejected)?;
    let Limit { code, details } = Limit::in_message(said).filter(|limit| !limit.details.is_null())?;
    Some(json(StatusCode::CONFLICT, json!({"code": code, "error": said.text(), "details": details}).to_string()))
}

fn wants_events(exchange: &Exchange) -> bool {
    header_text(exchange.visit.head, header::ACCEPT).is_some_and(|accepted| accepted.contains("text/event-stream"))
}

fn result(exchange: &Exchange, outcome: Outcome) -> Response<Body> {
    let mut out = Vec::new();
    if wants_events(exchange) {
        write_finish(&mut out, &outcome);
        return super::respond(StatusCode::OK, "text/event-stream", out);
    }
    write_json(&mut out, &outcome);
    json(StatusCode::OK, out)
}

fn write_events(out: &mut Vec<u8>, followed: &mut Followed, end: Option<Result<(), Error>>) {
    for news in followed.news.drain(..) {
        let (step, content) = match news {
            News::Output(ref part) if let Some(text) = part.as_text() => ("text", text.into()),
            News::Progress(note) => ("tool", note.text()),
            _ => continue,
        };
        sse_event(out, None, |out| {
            write_json(out, &json!({"type": "progress", "payload": {"step": step, "content": content}}))
        });
    }
    match end {
        Some(Ok(())) => write_finish(out, &outcome_of(&followed.task)),
        Some(Err(error)) => write_finish(out, &Outcome::failed("a2a.unavailable", error.message)),
        None => {}
    }
}

fn write_finish(out: &mut Vec<u8>, outcome: &Outcome) {
    sse_event(out, None, |out| {
        out.extend_from_slice(br#"{"type":"finish","payload":{"result":"#);
        write_json(out, outcome);
        out.extend_from_slice(b"}}");
    });
}

pub(super) fn refusal(error: &Error, status: Option<StatusCode>) -> Response<Body> {
    let is_of_start = error.violations.first().filter(|it| it.field == "message.metadata.skill");
    let body = match (is_of_start, error.wire_code) {
        (Some(violation), _) => {
            json!({"code": "a2a.unknown-start", "error": format!("start: {}", violation.description)})
        }
        (None, Some(code)) => json!({"code": code, "error": error.message}),
        (None, None) => json!({"error": error.message}),
    };
    explained(json(status.unwrap_or(super::status_of(error)), body.to_string()), error)
}
