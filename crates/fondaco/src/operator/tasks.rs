//! Listing and searching the tasks of all callers.

use std::{
    borrow::Cow,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use fondaco_protocol::{Content, Error, ErrorKind, Event, Part, Timestamp};
use fondaco_store::{Period, Record, Store};
use serde_json::{Value, json};

use super::{
    Filter, Operator, cursor_at, execution_in,
    index::{Source, fingerprint},
    overview::choices,
    task_rows::{TaskGroup, TaskRow, TaskSource, UNREADABLE, standing},
    timeline::{entries_after, with_chunks_joined},
};
use crate::engine::store_failed;

const PAGE: usize = 50;
/// How long one request looks. Its answer says where to go on.
const SEARCH_TIME: Duration = Duration::from_millis(120);
const PREVIEW_CHARACTERS: usize = 120;

impl Operator {
    /// A page of tasks, the newest first. A search for words may end early with few or none, and with a `next`.
    pub async fn tasks(&self, filter: Filter) -> Result<Value, Error> {
        let (desk, start) = (self.attend(), filter.start()?);
        desk.tasks.catch_up().await?;
        let (rows, groups, began) = (desk.tasks.rows(), desk.tasks.source.groups.all(), Instant::now());
        let is_wanted = Vec::from_iter(groups.iter().map(|group| {
            filter.admits(&group.agent, &group.tenant) && filter.state.as_ref().is_none_or(|it| it == group.state)
        }));
        // What only looks like a task's id, such as an order's number, is words.
        let execution = filter.search().and_then(execution_in).filter(|id| rows.iter().any(|row| row.execution == *id));
        let owner = filter.owner.as_deref().map(fingerprint);
        let words = filter.search().filter(|_| execution.is_none()).map(str::to_lowercase);
        let fits = |row: &&TaskRow| {
            is_wanted[row.group as usize]
                && execution.is_none_or(|it| it == row.execution)
                && owner.is_none_or(|it| it == row.owner)
                && TaskSource::place(row) < start
        };
        let (mut found, mut misses, mut next) = (Vec::new(), 0, None);
        'blocks: for block in &rows.blocks {
            let candidates = Vec::from_iter(block.iter().filter(fits));
            let mut at_hand = HashMap::default();
            if let (Some(_), [newest, .., oldest]) = (&words, &candidates[..]) {
                let period = Period { from: oldest.id.made(), until: newest.id.made().plus(Duration::from_millis(1)) };
                let tasks = desk.store.tasks_made(period, block.len()).await.map_err(store_failed)?;
                at_hand.extend(tasks.into_iter().map(|task| (task.identity.id, task)));
            }
            for row in candidates {
                let task = match at_hand.remove(&row.id) {
                    None => desk.store.find(row.id).await.map_err(store_failed)?,
                    task => task,
                };
                let task =
                    task.filter(|it| filter.owner.as_ref().is_none_or(|owner| *owner == it.identity.scope.owner));
                match async { listed(&*desk.store, task?, words.as_deref()).await.transpose() }.await {
                    Some(Ok(line)) => found.push(line),
                    Some(Err(error)) if error.kind == ErrorKind::Unavailable => return Err(error),
                    Some(Err(error)) if error.kind == ErrorKind::Internal && words.is_none() => {
                        found.push(unreadable(row, &groups[row.group as usize]));
                    }
                    // It does not fit after all, or has been purged meanwhile.
                    Some(Err(_)) | None => misses += 1,
                }
                if found.len() == PAGE || (misses > PAGE && began.elapsed() > SEARCH_TIME) {
                    next = Some(TaskSource::place(row));
                    break 'blocks;
                }
            }
            tokio::task::consume_budget().await;
        }
        // The index can be a second behind.
        found.retain(|line| filter.state.as_ref().is_none_or(|state| line["state"] == **state));
        Ok(json!({
            "tasks": found, "next": next.map(cursor_at), "reachedMs": next.map(|(time, _)| time.0 / 1000),
            "choices": choices(desk), "isPartial": rows.is_partial,
        }))
    }
}

/// The task's line in a list, if it has these lower-case words.
async fn listed(store: &dyn Store, task: Record, words: Option<&str>) -> Result<Option<Value>, Error> {
    if let Some(words) = words {
        let mut text = String::new();
        for event in with_chunks_joined(entries_after(store, &task, 0).await?) {
            text.push('\n');
            text.extend(parts_of(&event).iter().flat_map(text_of));
        }
        if !text.to_lowercase().contains(words) {
            return Ok(None);
        }
    }
    let mut line = summary(store, &task).await?.0;
    let first = task.opening.entries(task.opening.count(), false).next().and_then(Result::ok);
    let said = first.iter().flat_map(|entry| parts_of(&entry.event)).flat_map(text_of);
    let preview = String::from_iter(
        said.flat_map(|text| Vec::from_iter(text.chars().take(PREVIEW_CHARACTERS))).take(PREVIEW_CHARACTERS),
    );
    // An export could not tell that most of an id is one.
    let is_cut = preview.chars().count() == PREVIEW_CHARACTERS;
    line["preview"] = preview.trim_end_matches(|it: char| is_cut && (it.is_ascii_hexdigit() || it == '-')).into();
    Ok(Some(line))
}

fn unreadable(row: &TaskRow, TaskGroup { agent, skill, tenant, .. }: &TaskGroup) -> Value {
    json!({
        "id": row.id.execution_id(), "agent": agent, "skill": skill, "tenant": tenant, "owner": "?",
        "state": UNREADABLE, "startedAt": Timestamp::from(row.id.made()), "durationMs": null,
    })
}

/// What both a list and a task's own view say of it, and its execution record.
pub(super) async fn summary(store: &dyn Store, task: &Record) -> Result<(Value, fondaco_mesh::Record), Error> {
    let (record, state) = standing(store, task).await?;
    let shown = json!({
        "id": record.execution_id, "agent": record.application, "skill": record.workflow, "tenant": record.tenant,
        "owner": task.identity.scope.owner, "state": state, "code": record.code, "isOpen": !task.head.state.is_final(),
        "startedAt": record.started_at, "durationMs": record.duration_ms, "spend": record.spend.total,
    });
    Ok((shown, record))
}

fn parts_of(event: &Event) -> &[Part] {
    match event {
        Event::Received(request) => &request.message.parts,
        Event::Status { message: Some(message), .. } | Event::Replied { message, .. } => &message.parts,
        Event::Output { artifact, .. } => &artifact.parts,
        _ => &[],
    }
}

fn text_of(part: &Part) -> impl Iterator<Item = Cow<'_, str>> {
    let content = match &part.content {
        Content::Text(text) | Content::Url(text) => Some(text.into()),
        // Many writers of JSON escape all that is not ASCII.
        Content::Data(data) if data.as_str().contains("\\u") => {
            data.parse::<Value>().ok().map(|it| it.to_string().into())
        }
        Content::Data(data) => Some(data.as_str().into()),
        Content::Raw(_) => None,
    };
    part.filename.as_deref().map(Cow::from).into_iter().chain(content)
}
