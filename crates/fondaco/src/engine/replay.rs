//! Reading logs back from the store.

use std::sync::Arc;

use fondaco_protocol::{Error, ErrorKind, Event, Fold};
use fondaco_store::{After, Entry, Head, Identity, Record, Scope, Span, Store, StoreError, TaskId};

use super::{Budget, Engine, Sale, run::Start, store_failed};

/// A task as of one of its events.
pub(crate) struct Replay {
    pub(crate) fold: Fold,
    pub(super) task: Arc<Identity>,
    /// As of the latest event, which may be a later one.
    pub(super) head: Head,
    pub(super) seq: u64,
    pub(super) input_bytes: u64,
    pub(super) output_bytes: u64,
    /// How much of that a restart of the current turn would leave.
    pub(super) output_before_turn: u64,
}

impl Replay {
    pub(super) fn empty(task: Arc<Identity>) -> Self {
        let fold = Fold::new(task.id.reveal(), task.context.clone());
        Self { fold, task, head: Head::default(), seq: 0, input_bytes: 0, output_bytes: 0, output_before_turn: 0 }
    }

    /// The task as of event `through`, with or without its artifacts. What is read counts against `memory`.
    pub(crate) async fn load(
        store: &dyn Store,
        record: &Record,
        through: u64,
        with_outputs: bool,
        memory: Option<&Arc<Budget>>,
    ) -> Result<Self, Error> {
        let mut replay = Replay { head: record.head, ..Replay::empty(Arc::new(record.identity.clone())) };
        let (mut share, mut weight) = (None, 0);
        while replay.seq < through {
            let span = Span { id: record.identity.id, after: replay.seq, through, with_outputs };
            let entries = read(store, record, span).await?;
            weight += entries.iter().map(|entry| entry.weight).sum::<usize>();
            memory.map(|memory| memory.cover(&mut share, weight)).transpose()?;
            replay.seq = entries.last().map_or(through, |entry| entry.seq);
            for Entry { seq, weight, event } in entries {
                match event {
                    Event::Received(_) => {
                        replay.input_bytes += weight as u64;
                        replay.output_before_turn = replay.output_bytes;
                    }
                    Event::Restarted { .. } => replay.output_bytes = replay.output_before_turn,
                    _ => replay.output_bytes += weight as u64,
                }
                let damaged = |cause| StoreError::Damaged(format!("event {seq} of task {:?}: {cause}", span.id));
                replay.fold.apply(event).map_err(|cause| store_failed(damaged(cause)))?;
            }
        }
        Ok(replay)
    }

    /// Where a run that follows on from here begins.
    pub(super) fn start(&self, sale: Option<Box<Sale>>) -> Start {
        let after = if self.seq == 0 { After::Nothing } else { After::Seq(self.seq) };
        Start {
            after,
            lifecycle: self.fold.lifecycle().clone(),
            head: self.head,
            output_bytes: self.output_bytes,
            sale,
        }
    }
}

impl Engine {
    pub(crate) async fn load(&self, scope: &Arc<Scope>, id: TaskId) -> Result<Record, Error> {
        self.store.load(scope, id).await.map_err(store_failed)?.ok_or_else(Error::task_not_found)
    }

    pub(crate) async fn replay_latest(&self, scope: &Arc<Scope>, id: TaskId) -> Result<Replay, Error> {
        let record = self.load(scope, id).await?;
        self.replay(&record, record.seq, true).await
    }

    pub(crate) async fn replay_through(&self, task: &Identity, through: u64) -> Result<Replay, Error> {
        self.replay(&self.load(&task.scope, task.id).await?, through, true).await
    }

    pub(super) async fn replay(&self, record: &Record, through: u64, with_outputs: bool) -> Result<Replay, Error> {
        Replay::load(&*self.store, record, through, with_outputs, Some(&self.meters.whole.output_memory)).await
    }

    pub(super) async fn replay_unless_purged(
        &self,
        record: &Record,
        with_outputs: bool,
    ) -> Result<Option<Replay>, Error> {
        match self.replay(record, record.seq, with_outputs).await {
            Err(error) if error.kind == ErrorKind::TaskNotFound => Ok(None),
            other => other.map(Some),
        }
    }
}

/// The next events of `span`. There are none only if the rest is all output and that is not wanted.
pub(crate) async fn read(store: &dyn Store, record: &Record, mut span: Span) -> Result<Vec<Entry>, Error> {
    let wanted = span.after + 1..=span.through;
    let mut entries = Vec::new();
    let mut take = |found: &mut dyn Iterator<Item = fondaco_store::Result<Entry>>| {
        for entry in found {
            entries.extend(Some(entry.map_err(store_failed)?).filter(|entry| wanted.contains(&entry.seq)));
        }
        Ok::<_, Error>(entries.is_empty())
    };
    let (opening, mut found_none) = (&record.opening, true);
    if span.after < opening.count() {
        found_none = take(&mut opening.entries(opening.count(), span.with_outputs))?;
        span.after = opening.count();
    }
    while found_none && span.after < span.through {
        let segments = store.segments(span).await.map_err(store_failed)?;
        if segments.is_empty() {
            // The log cannot be short, so the task was purged while it was being read.
            let may_be_output = !span.with_outputs && span.after > 0 && record.head.state.is_active();
            return if may_be_output { Ok(entries) } else { Err(Error::task_not_found()) };
        }
        for (last_seq, segment) in segments {
            found_none = take(&mut segment.entries(last_seq, span.with_outputs))?;
            span.after = last_seq;
        }
    }
    Ok(entries)
}
