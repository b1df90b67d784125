//! Simple tasks, runs and their events, as A2A has them.

use std::borrow::Cow;

use base64::{Engine, engine::general_purpose::STANDARD};
use fondaco_pay::Receipt;
use fondaco_protocol::{Artifact, Content, Event, Json, Message, Part, StreamResponse, Task, TaskState, Timestamp};
use serde::Deserialize;

use super::entrypoints::add_receipt;
use crate::Error;

/// A task, the answer to an invoke, or any event of either stream.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct SimpleTask {
    #[serde(alias = "run_id", alias = "runId")]
    task_id: String,
    context_id: Option<String>,
    status: String,
    updated_at: Option<Timestamp>,
    output: Option<Json>,
    result: Option<Box<SimpleTask>>,
    error: Option<Failure>,
    #[serde(alias = "delta")]
    text: Option<String>,
    mime: Option<String>,
    name: Option<String>,
    data: Option<String>,
    href: Option<String>,
    control: Option<String>,
    payload: Option<Json>,
    metadata: serde_json::Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Failure {
    code: String,
    message: Option<String>,
}

fn part_of(value: Json) -> Part {
    value.parse::<String>().map_or_else(|_| Part::data(value), Part::text)
}

impl SimpleTask {
    pub(super) fn into_task(self) -> Task {
        let mut task = Task::default();
        task.status.state = match &*self.status {
            "running" => TaskState::Working,
            "completed" | "succeeded" => TaskState::Completed,
            "cancelled" => TaskState::Canceled,
            _ => TaskState::Failed,
        };
        // A failed invoke has no id.
        task.id = if self.task_id.is_empty() && self.error.is_some() { "failed".into() } else { self.task_id };
        (task.context_id, task.status.timestamp) = (self.context_id.unwrap_or_default(), self.updated_at);
        task.status.message =
            self.error.map(|it| Box::new(it.message.filter(|words| !words.is_empty()).unwrap_or(it.code).into()));
        let output = self.output.or(self.result.and_then(|result| result.output));
        task.artifacts.extend(output.map(|value| Artifact::new("output", vec![part_of(value)])));
        task
    }

    fn chunk(&mut self) -> Option<Part> {
        let media_type = self.mime.take().unwrap_or("application/octet-stream".into());
        let file = match (self.text.take(), self.href.take(), self.data.take()) {
            (Some(text), ..) if media_type == "application/json" => {
                return Some(text.parse::<Json>().map_or_else(|_| Part::text(text), Part::data));
            }
            (Some(text), ..) => return Some(Part::text(text)),
            (_, Some(url), _) => Part::url(url, media_type),
            (.., data) => Part::file(data.map(|data| STANDARD.decode(&data).unwrap_or(data.into()))?, media_type),
        };
        Some(self.name.take().into_iter().fold(file, Part::named))
    }
}

fn words_of(part: &Part) -> &str {
    match &part.content {
        Content::Text(text) => text,
        Content::Data(data) => data.as_str(),
        _ => "",
    }
}

/// Reads one stream.
pub(super) struct Reader {
    receipt: Option<Box<Receipt>>,
    has_begun: bool,
    /// The text and data of the chunks, joined, once there has been one.
    streamed: Option<String>,
}

impl Reader {
    pub(super) fn new(receipt: Option<Receipt>) -> Self {
        Self { receipt: receipt.map(Box::new), has_begun: false, streamed: None }
    }

    pub(super) fn updates_in(&mut self, name: &str, data: &str) -> Result<Vec<StreamResponse<'static>>, Error> {
        let mut event: SimpleTask = serde_json::from_str(data).map_err(|error| Error::BadAnswer(error.to_string()))?;
        let (id, mut updates) = (event.task_id.clone(), Vec::new());
        if !std::mem::replace(&mut self.has_begun, true) || event.control.as_deref() == Some("restart") {
            self.streamed = None;
            let task =
                SimpleTask { task_id: id.clone(), status: "running".into(), ..SimpleTask::default() }.into_task();
            updates.push(StreamResponse::Task(Cow::Owned(task)));
        }
        let mut events = Vec::new();
        match (name, &*event.status) {
            ("delta" | "text" | "asset", _) => {
                let append = self.streamed.is_some();
                events.extend(event.chunk().map(|part| {
                    self.streamed.get_or_insert_default().push_str(words_of(&part));
                    Event::Output { artifact: Artifact::new("output", vec![part]), append, last: false }
                }));
            }
            ("control", _) => events.extend(
                event.payload.map(|note| Event::status(TaskState::Working, Some(Message::from(part_of(note))))),
            ),
            // The other two endings are told twice, and the second time with their result.
            ("run-end" | "resultUpdate", _) | ("error", "failed") | ("statusUpdate", "cancelled") => {
                let is_summary = event.metadata["fondaco.streamed"] == true;
                let Task { mut status, artifacts, .. } = event.into_task();
                // It may only sum up what has been streamed.
                let is_new = |it: &Artifact| !is_summary && self.streamed.as_deref() != Some(words_of(&it.parts[0]));
                for mut artifact in artifacts.into_iter().filter(is_new) {
                    artifact.artifact_id = if self.streamed.is_some() { "result" } else { "output" }.into();
                    events.push(Event::Output { artifact, append: false, last: true });
                }
                add_receipt(&mut status.message, self.receipt.as_deref());
                events.push(Event::status(status.state, status.message.map(|said| *said)));
            }
            _ => {}
        }
        updates.extend(events.iter().filter_map(|event| Some(event.to_update(&id, "")?.into_owned())));
        Ok(updates)
    }
}
