//! Reading execution records. Each is made from its task's log, so it costs nothing until it is read, and goes with that.

use std::sync::Arc;

use fondaco_mesh::{Journal, Record};
use fondaco_protocol::{Error, ErrorKind, Fold};
use fondaco_store::{Access, Identity, Location, Mark, Store};

use crate::{
    StartError,
    engine::{Replay, store_failed},
};

const PAGE: usize = 1000;

/// The execution records of a store, the oldest first.
pub struct Records {
    store: Arc<dyn Store>,
    mark: Mark,
}

impl Records {
    pub(crate) fn new(store: Arc<dyn Store>) -> Self {
        Self { store, mark: Mark::default() }
    }

    /// Those of a store that exists, whether or not a server is using it.
    pub async fn open(store: &str) -> Result<Self, StartError> {
        let location: Location = store.parse().map_err(|fault| StartError::Settings(format!("{fault}")))?;
        let opened = location.open(Access::Operator).await;
        opened.map(Self::new).map_err(|cause| StartError::Store { location: location.to_string(), cause })
    }

    /// The next few, or `None` at the end.
    pub async fn next_page(&mut self) -> Result<Option<Vec<Record>>, Error> {
        let (tasks, mark) = self.store.scan(self.mark, PAGE).await.map_err(store_failed)?;
        let mut records = Vec::with_capacity(tasks.len());
        for task in &tasks {
            match record_of(&*self.store, task).await {
                // It has been purged meanwhile.
                Err(error) if error.kind == ErrorKind::TaskNotFound => {}
                record => records.push(record?),
            }
        }
        self.mark = mark;
        Ok((!tasks.is_empty()).then_some(records))
    }
}

pub(crate) async fn record_of(store: &dyn Store, task: &fondaco_store::Record) -> Result<Record, Error> {
    record_in(&Replay::load(store, task, task.seq, false, None).await?.fold, &task.identity)
}

pub(crate) fn record_in(fold: &Fold, identity: &Identity) -> Result<Record, Error> {
    let journal =
        Journal::of(fold.notes()).map_err(|_| Error::new(ErrorKind::Internal, "A task's notes are damaged"))?;
    let names = [
        identity.scope.agent.clone(),
        identity.skill.to_string(),
        identity.scope.tenant.clone(),
        identity.id.execution_id(),
    ];
    Ok(Record::new(names, identity.id.made(), fold.task(), journal))
}
