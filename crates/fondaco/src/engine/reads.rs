//! Getting and listing tasks.

use std::{mem, sync::Arc};

use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD};
use fondaco_protocol::{
    Artifact, Content, Error, ErrorKind, GetTaskRequest, ListTasksRequest, ListTasksResponse, Message, Micros, Part,
    Role, Task, TaskState,
};
use fondaco_store::{Cursor, Identity, Query, Record, Scope, TaskId, short_hash};
use quick_cache::{Weighter, sync::Cache};

use super::{Caller, Engine, admission::check_id, replay::Replay, store_failed, task_id};

/// A page ends early once it holds this much.
const PAGE_BYTES: u64 = 16 << 20;
const CACHE_BYTES: u64 = 16 << 20;

/// Tasks that were read lately and can never change again.
pub(super) struct FinishedTasks(Cache<TaskId, Finished, BySize>);

#[derive(Clone)]
struct Finished {
    scope: Arc<Scope>,
    task: Arc<Task>,
    updated: Micros,
    bytes: u64,
}

#[derive(Clone)]
struct BySize;

impl Weighter<TaskId, Finished> for BySize {
    fn weight(&self, _: &TaskId, finished: &Finished) -> u64 {
        // Small parts take a few times more room in memory than in the log.
        1024 + 2 * finished.bytes
    }
}

impl FinishedTasks {
    pub(super) fn new() -> Self {
        Self(Cache::with_weighter(4096, CACHE_BYTES, BySize))
    }
}

pub(super) fn history_length(asked: Option<i32>, field: &str) -> Result<usize, Error> {
    asked.map_or(Ok(usize::MAX), |length| length.try_into().map_err(|_| Error::invalid(field, "must not be negative")))
}

impl Engine {
    /// `GetTask`.
    pub(crate) async fn get(&self, caller: &Caller<'_>, request: GetTaskRequest) -> Result<Arc<Task>, Error> {
        let (length, id) = (history_length(request.history_length, "historyLength")?, task_id(&request.id)?);
        let kept_since = Micros::now().minus(self.retention.finished);
        let mut task = match self.finished.0.get(&id) {
            Some(finished) if finished.scope == *caller.scope && finished.updated >= kept_since => finished.task,
            _ => Box::pin(self.get_from_store(caller.scope, id)).await?,
        };
        if task.history.len() > length {
            Arc::make_mut(&mut task).keep_history(length);
        }
        Ok(task)
    }

    async fn get_from_store(&self, scope: &Arc<Scope>, id: TaskId) -> Result<Arc<Task>, Error> {
        let Replay { fold, head, input_bytes, output_bytes, .. } = self.replay_latest(scope, id).await?;
        let task = Arc::new(fold.into_task());
        if head.state.is_final() {
            let bytes = input_bytes + output_bytes;
            self.finished
                .0
                .insert(id, Finished { scope: scope.clone(), task: task.clone(), updated: head.updated, bytes });
        }
        Ok(task)
    }

    /// `ListTasks`.
    pub(crate) async fn list(
        &self,
        caller: &Caller<'_>,
        request: ListTasksRequest,
    ) -> Result<ListTasksResponse, Error> {
        let length = history_length(request.history_length, "historyLength")?;
        let page_size = request.page_size.unwrap_or(50);
        if !(1..=100).contains(&page_size) {
            return Err(Error::invalid("pageSize", "must be from 1 to 100"));
        }
        match &request.context_id {
            Some(context) => check_id("contextId", context)?,
            None if caller.scope.is_anonymous() => {
                let cure = "an anonymous caller lists by context; \
                            name one, or have the operator set auth.callers = \"trusted\"";
                return Err(Error::invalid("contextId", cure));
            }
            None => {}
        }
        let mut query = Query {
            scope: caller.scope.clone(),
            context: request.context_id,
            state: Some(request.status).filter(|state| *state != TaskState::Unspecified),
            since: request.status_timestamp_after.map_or(Micros(0), |time| time.earliest_moment()),
            limit: page_size as usize + 1,
            with_total: true,
            ..Query::default()
        };
        let bad_token = || Error::invalid("pageToken", "is not from a list with these filters");
        query.after = request.page_token.map(|token| read_token(&query, &token).ok_or_else(bad_token)).transpose()?;

        let page = self.store.list(query.clone()).await.map_err(store_failed)?;
        let mut response = ListTasksResponse {
            page_size,
            total_size: page.total.try_into().unwrap_or(i32::MAX),
            ..Default::default()
        };
        let mut bytes = 0;
        for (index, record) in page.records.iter().enumerate() {
            if index == page_size as usize || bytes >= PAGE_BYTES {
                response.next_page_token = token(&query, (&page.records[index - 1]).into());
                break;
            }
            let Some(replay) = self.replay_unless_purged(record, request.include_artifacts).await? else { continue };
            bytes += replay.input_bytes + replay.output_bytes;
            let mut task = replay.fold.into_task();
            task.keep_history(length);
            response.tasks.push(task);
        }
        Ok(response)
    }

    /// The newest `limit` messages of the other tasks in `task`'s context, oldest first.
    pub(crate) async fn conversation(&self, task: &Identity, limit: usize) -> Result<Vec<Message>, Error> {
        let (scope, context) = (task.scope.clone(), Some(task.context.clone()));
        let mut query = Query { scope, context, limit: 32, with_replies: true, ..Query::default() };
        let (mut newest_first, mut bytes) = (Vec::new(), 0);
        'pages: loop {
            let records = self.store.list(query.clone()).await.map_err(store_failed)?.records;
            for record in records.iter().filter(|record| record.identity.id != task.id) {
                if newest_first.len() >= limit || bytes >= self.limits.task_size.0 {
                    break 'pages;
                }
                let Some(replay) = self.replay_unless_purged(record, true).await? else { continue };
                bytes += replay.input_bytes + replay.output_bytes;
                newest_first.extend(as_messages(replay.fold.into_task()).into_iter().rev());
            }
            let Some(last) = records.get(query.limit - 1) else { break };
            query.after = Some(last.into());
        }
        Ok(newest_first.into_iter().take(limit).rev().collect())
    }

    async fn replay_unless_purged(&self, record: &Record, with_outputs: bool) -> Result<Option<Replay>, Error> {
        match self.replay(record, record.seq, with_outputs).await {
            Err(error) if error.kind == ErrorKind::TaskNotFound => Ok(None),
            other => other.map(Some),
        }
    }
}

/// A task's history, with its artifacts as the agent's answers to the last message of its caller.
fn as_messages(mut task: Task) -> Vec<Message> {
    let answers = mem::take(&mut task.artifacts).into_iter().map(|Artifact { artifact_id, parts, .. }| {
        let mut message = Message::agent(joined_chunks(parts));
        (message.message_id, message.task_id) = (artifact_id, Some(task.id.clone()));
        message.context_id = Some(task.context_id.clone());
        message
    });
    let asked = task.history.iter().rposition(|message| message.role == Role::User).map_or(0, |index| index + 1);
    task.history.splice(asked..asked, answers);
    task.history
}

fn joined_chunks(mut parts: Vec<Part>) -> Vec<Part> {
    parts.dedup_by(|next, kept| match (&mut kept.content, &next.content) {
        (Content::Text(text), Content::Text(chunk)) => {
            text.push_str(chunk);
            true
        }
        _ => false,
    });
    parts
}

/// The token ends in a check on itself and the filters, so that one that is cut, altered or misused is refused.
fn token(query: &Query, cursor: Cursor) -> String {
    let place = format!("{} {}", cursor.updated.0, cursor.id.reveal());
    let (context, state) = (query.context.as_deref().unwrap_or_default(), query.state.unwrap_or_default().name());
    let check = short_hash(format!("{place} {state} {} {context}", query.since.0));
    URL_SAFE_NO_PAD.encode(format!("{place} {check}"))
}

fn read_token(query: &Query, given: &str) -> Option<Cursor> {
    let text = String::from_utf8(URL_SAFE_NO_PAD.decode(given).ok()?).ok()?;
    let mut fields = text.split(' ');
    let cursor = Cursor { updated: Micros(fields.next()?.parse().ok()?), id: TaskId::parse(fields.next()?)? };
    (token(query, cursor) == given).then_some(cursor)
}
