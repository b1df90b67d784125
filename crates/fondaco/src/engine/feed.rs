//! Following a task's log: from memory while the reader keeps up, and from the store when it does not.
//!
//! A reader holds only its position, so one that stalls holds nobody up and never misses an event.

use std::{ops::Range, sync::Arc, time::Duration};

use fondaco_protocol::{Error, ErrorKind, Event};
use fondaco_store::{Identity, Span};

use super::{
    Engine, Phase, Run, replay,
    run::{Batch, Sight},
    shutting_down, store_unavailable,
};

#[derive(Clone)]
pub(super) struct Feed {
    pub(super) engine: Arc<Engine>,
    pub(super) task: Arc<Identity>,
    pub(super) run: Option<Arc<Run>>,
    /// The last event that the reader has.
    pub(super) seq: u64,
    /// The feed ends with the first event from this one on that ends a turn. `None` once it has.
    pub(super) ends_from: Option<u64>,
    /// Whether to wait for a store that is failing, instead of giving up.
    pub(super) patient: bool,
}

/// Consecutive committed events.
pub(crate) struct Events {
    batch: Arc<Batch>,
    range: Range<usize>,
}

impl Events {
    /// The events, with their numbers.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (u64, &Event)> {
        (self.batch.after + 1 + self.range.start as u64..).zip(&self.batch.events[self.range.clone()])
    }

    /// About how many bytes they take in the store.
    pub(crate) fn size_hint(&self) -> (usize, usize) {
        (self.range.len(), self.batch.bytes * self.range.len() / self.batch.events.len())
    }

    pub(super) fn truncate(&mut self, count: usize) {
        self.range.end = self.range.start + count;
    }
}

impl Feed {
    pub(super) async fn next(&mut self) -> Result<Option<Events>, Error> {
        let Some(ends_from) = self.ends_from else { return Ok(None) };
        let batch = match self.next_from_run().await? {
            Some(batch) => batch,
            None => Box::pin(self.next_from_anywhere()).await?,
        };
        let mut events = Events { range: (self.seq - batch.after) as usize..batch.events.len(), batch };
        let ends_turn = |event: &Event| event.transition().is_some_and(|(state, _)| !state.is_active());
        let end = events.iter().position(|(seq, event)| seq >= ends_from && ends_turn(event));
        if let Some(index) = end {
            events.truncate(index + 1);
            self.ends_from = None;
        }
        self.seq += events.range.len() as u64;
        Ok(Some(events))
    }

    async fn next_from_run(&mut self) -> Result<Option<Arc<Batch>>, Error> {
        let Some(run) = &self.run else { return Ok(None) };
        match run.after(self.seq, self.patient).await {
            Sight::Events(batch) => Ok(Some(batch)),
            Sight::Elsewhere => Ok(None),
            Sight::Stalled => Err(store_unavailable()),
        }
    }

    async fn next_from_anywhere(&mut self) -> Result<Arc<Batch>, Error> {
        let mut watch = self.engine.committer.watchers.watch(self.task.id);
        loop {
            let stopped = self.engine.has_reached(Phase::Stopped);
            self.run = self.engine.committer.live_run(self.task.id);
            if let Some(batch) = self.next_from_run().await? {
                return Ok(batch);
            }
            match self.next_from_store().await {
                Ok(Some(batch)) => return Ok(Arc::new(batch)),
                Ok(None) if stopped => return Err(shutting_down()),
                Ok(None) => watch.woken().await,
                Err(error) if self.patient && !stopped && error.kind == ErrorKind::Unavailable => {
                    tokio::time::sleep(Duration::from_millis(500)).await;
                }
                Err(error) => return Err(error),
            }
        }
    }

    async fn next_from_store(&self) -> Result<Option<Batch>, Error> {
        let record = self.engine.load(&self.task.scope, self.task.id).await?;
        let span = Span { id: self.task.id, after: self.seq, through: record.seq, with_outputs: true };
        let entries = replay::read(&*self.engine.store, &record, span).await?;
        let bytes = entries.iter().map(|entry| entry.weight).sum();
        let events: Vec<_> = entries.into_iter().map(|entry| entry.event).collect();
        Ok((!events.is_empty()).then_some(Batch { after: self.seq, events, bytes }))
    }
}
