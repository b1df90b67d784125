//! What an operator sees of all callers' tasks and payments. It checks no rights, so keep it from callers.
//!
//! The views are JSON, for the console. They name a task by its execution id, never by the id that opens it.

mod index;
mod ledger;
mod mesh;
mod overview;
mod pace;
mod payment_rows;
mod task_rows;
mod tasks;
mod timeline;

use std::{sync::Arc, time::Instant};

use fondaco_protocol::{Error, ErrorKind, Micros};
use fondaco_store::{Access, Location, Store, TaskId};
use parking_lot::Mutex;
use serde::Deserialize;

pub use self::mesh::Federation;
use self::{
    index::{Groups, Index, execution_number},
    payment_rows::PaymentSource,
    task_rows::TaskSource,
};
use crate::{
    Listening, Service, StartError,
    engine::{Engine, store_failed},
};

/// An operator's access to one store. Clones are the same, and it costs nothing until a view is asked for.
#[derive(Clone)]
pub struct Operator(Arc<Desk>);

struct Desk {
    store: Arc<dyn Store>,
    /// The server, if it is in this process.
    engine: Option<Arc<Engine>>,
    tasks: Index<TaskSource>,
    payments: Index<PaymentSource>,
    /// When a view was last asked for, for as long as the indexes are kept.
    viewed: Mutex<Option<Instant>>,
}

/// What a view is narrowed to. Each view heeds the fields that apply to it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Filter {
    /// This agent.
    pub agent: Option<String>,
    /// This tenant. Empty for callers who have none.
    pub tenant: Option<String>,
    /// This caller.
    pub owner: Option<String>,
    /// This state of a task, or this total of the ledger.
    pub state: Option<String>,
    /// An id, or words from a task's messages and output.
    pub search: Option<String>,
    /// The overview's span: `hour`, `day`, `week` or `month`.
    pub range: Option<String>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
}

impl Filter {
    fn admits(&self, agent: &str, tenant: &str) -> bool {
        self.agent.as_ref().is_none_or(|it| it == agent) && self.tenant.as_ref().is_none_or(|it| it == tenant)
    }

    fn search(&self) -> Option<&str> {
        self.search.as_deref().map(str::trim).filter(|it| !it.is_empty())
    }

    /// Rows come after the cursor if their place is below this.
    fn start(&self) -> Result<(Micros, u64), Error> {
        let Some(cursor) = &self.cursor else { return Ok((Micros(i64::MAX), 0)) };
        let place =
            cursor.split_once('-').and_then(|(time, rank)| Some((Micros(time.parse().ok()?), rank.parse().ok()?)));
        place.ok_or_else(|| Error::invalid("cursor", "is not from an earlier page"))
    }
}

fn cursor_at((time, rank): (Micros, u64)) -> String {
    format!("{}-{rank}", time.0)
}

/// The number of an execution id, or of that of a task id.
fn execution_in(text: &str) -> Option<u64> {
    execution_number(&TaskId::parse(text).map_or_else(|| text.into(), TaskId::execution_id))
}

/// Scans of an index take milliseconds, which is too long for a thread that also serves callers.
async fn aside<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(|_| Error::new(ErrorKind::Internal, "Internal error"))
}

impl Service {
    /// A new operator's access to this server. Turns are counted for its metrics from the first of these on.
    pub fn operator(&self) -> Operator {
        self.front.engine.keep_counts();
        Operator::new(self.front.engine.store.clone(), Some(self.front.engine.clone()))
    }
}

impl Listening {
    /// A new operator's access to this server.
    pub fn operator(&self) -> Operator {
        self.service.operator()
    }
}

impl Operator {
    fn new(store: Arc<dyn Store>, engine: Option<Arc<Engine>>) -> Self {
        let tasks = Index::new(store.clone(), TaskSource::new(store.clone()));
        let payments = Index::new(store.clone(), PaymentSource { store: store.clone(), groups: Groups::new() });
        Self(Arc::new(Desk { store, engine, tasks, payments, viewed: Mutex::default() }))
    }

    /// Access to a store that exists, whether or not a server is using it. It only reads.
    pub async fn open(store: &str) -> Result<Self, StartError> {
        let location: Location = store.parse().map_err(|fault| StartError::Settings(format!("{fault}")))?;
        let opened = location.open(Access::Operator).await;
        Ok(Self::new(opened.map_err(|cause| StartError::Store { location: location.to_string(), cause })?, None))
    }

    /// Reads the whole store now. Otherwise views answer from what has been read so far, and say `isPartial`.
    pub async fn read_all(&self) -> Result<(), Error> {
        let Desk { tasks, payments, .. } = &*self.0;
        while tasks.rows().is_partial || payments.rows().is_partial {
            tasks.advance().await?;
            payments.advance().await?;
        }
        Ok(())
    }

    /// Whether the store's server is in this process.
    pub fn is_in_server(&self) -> bool {
        self.0.engine.is_some()
    }

    /// The server's metrics in the OpenMetrics text format, if it is in this process.
    pub async fn metrics(&self) -> Option<String> {
        Some(self.0.engine.as_ref()?.metrics().await)
    }

    /// Cancels a task, whoever's it is. Says `false` if its server is another process, which alone may do that.
    pub async fn cancel(&self, execution: &str) -> Result<bool, Error> {
        let Some(engine) = &self.0.engine else { return Ok(false) };
        engine.cancel_task(&engine.hold_setup(), self.find(execution).await?).await.map(|_| true)
    }

    /// The agent of a task and its secret id, with which its server can be asked about it.
    pub async fn address_of(&self, execution: &str) -> Result<(String, String), Error> {
        let identity = self.find(execution).await?.identity;
        Ok((identity.scope.agent.clone(), identity.id.reveal()))
    }

    /// Notes that someone is looking, which keeps the indexes up to date for a while.
    fn attend(&self) -> &Desk {
        if self.0.viewed.lock().replace(Instant::now()).is_none() {
            tokio::spawn(pace::keep_reading(Arc::downgrade(&self.0)));
        }
        &self.0
    }

    async fn find(&self, execution: &str) -> Result<fondaco_store::Record, Error> {
        let (desk, wanted) = (self.attend(), execution_in(execution).ok_or_else(Error::task_not_found)?);
        let look = || desk.tasks.rows().iter().find(|row| row.execution == wanted).map(|row| row.id);
        let mut id = TaskId::parse(execution).or_else(look);
        if id.is_none() {
            desk.tasks.catch_up().await?;
            id = look();
        }
        let Some(id) = id else {
            let unread = Error::new(ErrorKind::TaskNotFound, "The task is not among those that have been read so far");
            return Err(if desk.tasks.rows().is_partial { unread } else { Error::task_not_found() });
        };
        desk.store.find(id).await.map_err(store_failed)?.ok_or_else(Error::task_not_found)
    }
}
