//! What an agent can read of its context.

use std::{mem, sync::Arc};

use fondaco_protocol::{Artifact, Content, Error, Fold, Json, Message, Part, Role};
use fondaco_store::{Identity, Query, Record, Scope, TaskId};

use super::{Account, Engine, store_failed};

impl Engine {
    /// The newest `limit` messages of the other tasks in `task`'s context, oldest first.
    pub(crate) async fn conversation(&self, task: &Identity, limit: usize) -> Result<Vec<Message>, Error> {
        let (scope, context) = (task.scope.clone(), Some(task.context.clone()));
        let mut query = Query { scope, context, limit: 32, with_replies: true, ..Query::default() };
        let (mut newest_first, mut bytes) = (Vec::new(), 0);
        'pages: loop {
            let records = self.store.list(query.clone()).await.map_err(store_failed)?.records;
            for record in records.iter().filter(|record| record.identity.id != task.id) {
                if newest_first.len() >= limit || bytes >= self.setup().limits.task_size.0 {
                    break 'pages;
                }
                let Some(replay) = self.replay_unless_purged(record, true).await? else { continue };
                // What was asked and not paid for is no part of the conversation.
                if Account::of(&replay.fold)?.is_some_and(|account| account.receipt().is_none()) {
                    continue;
                }
                bytes += replay.input_bytes + replay.output_bytes;
                newest_first.extend(as_messages(replay.fold).into_iter().rev());
            }
            let Some(last) = records.get(query.limit - 1) else { break };
            query.after = Some(last.into());
        }
        Ok(newest_first.into_iter().take(limit).rev().collect())
    }

    /// What the newest other tasks in `task`'s context have saved, newest first.
    pub(crate) async fn saved_in_context(&self, task: &Identity, tasks: usize) -> Result<Vec<Json>, Error> {
        let (scope, context) = (task.scope.clone(), Some(task.context.clone()));
        let query = Query { scope, context, limit: tasks + 1, ..Query::default() };
        let mut saved = Vec::new();
        for record in self.store.list(query).await.map_err(store_failed)?.records {
            if record.identity.id != task.id {
                saved.extend(self.saved_in(&record).await?);
            }
        }
        Ok(saved)
    }

    /// What a task has saved, if it exists in `scope`.
    pub(crate) async fn saved_by(&self, scope: &Arc<Scope>, id: TaskId) -> Result<Option<Json>, Error> {
        match self.store.load(scope, id).await.map_err(store_failed)? {
            Some(record) => self.saved_in(&record).await,
            None => Ok(None),
        }
    }

    async fn saved_in(&self, record: &Record) -> Result<Option<Json>, Error> {
        Ok(self.replay_unless_purged(record, false).await?.and_then(|replay| replay.fold.saved().cloned()))
    }
}

/// A task's history, with its artifacts as the agent's answers to the last message of its caller.
fn as_messages(fold: Fold) -> Vec<Message> {
    let (history, mut task) = (fold.agents_history().into_owned(), fold.into_task());
    task.history = history;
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
