//! Everything behind the bindings: who may do what to which task, and running it.

mod admission;
mod budget;
mod cancel;
mod cause;
mod committer;
mod conversation;
mod delivery;
mod dispatch;
mod drive;
mod duplicates;
mod feed;
mod get;
mod list;
mod recovery;
mod replay;
mod replicas;
mod run;
mod updates;
mod upkeep;
mod validation;
mod watchers;
mod webhooks;

use std::{
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicI64, AtomicU8, Ordering},
    },
};

use arc_swap::ArcSwap;
use fondaco_protocol::{Error, ErrorKind, Micros, Version};
use fondaco_store::{Scope, Store, StoreError, TaskId};
use tokio::sync::Notify;

pub(crate) use self::{
    budget::{Budget, Share},
    cause::{Cause, status_saying},
    dispatch::Answer,
    duplicates::key_of,
    run::{Refusal, Run},
    updates::{Update, Updates},
    upkeep::Upkeep,
};
use self::{committer::Committer, get::FinishedTasks};
use crate::{StartError, agent::Served, setup::Setup};

pub(crate) struct Engine {
    setup: ArcSwap<Setup>,
    pub(crate) committer: Committer,
    pub(crate) input_memory: Arc<Budget>,
    pub(crate) output_memory: Arc<Budget>,
    store: Arc<dyn Store>,
    running_tasks: Arc<Budget>,
    streams: Arc<Budget>,
    finished: FinishedTasks,
    webhooks_due: Notify,
    phase: AtomicU8,
}

#[derive(Clone, Copy)]
enum Phase {
    Serving,
    /// Running turns go on, and no other starts.
    Draining,
    Stopped,
}

/// Who is calling which agent. Every operation takes one, and sees only the tasks of its scope.
pub(crate) struct Caller<'a> {
    pub(crate) agent: &'a Served,
    scope: &'a Arc<Scope>,
    pub(crate) address: Option<IpAddr>,
    pub(crate) version: Version,
    /// URIs of the agent's extensions that the caller has activated.
    pub(crate) extensions: Vec<String>,
}

impl<'a> Caller<'a> {
    pub(crate) fn new(agent: &'a Served, address: Option<IpAddr>) -> Self {
        Self { agent, scope: &agent.common_scope, address, version: Version::Current, extensions: Vec::new() }
    }
}

impl Engine {
    pub(crate) fn new(store: Arc<dyn Store>, setup: Setup) -> Self {
        let engine = Self {
            committer: Committer::new(store.clone()),
            input_memory: Budget::new("The server holds too much input to take more"),
            output_memory: Budget::new("The server holds too many answers to make another"),
            running_tasks: Budget::new("The server runs too many tasks to take another"),
            streams: Budget::new("The server has too many open streams to open another"),
            finished: FinishedTasks::new(),
            phase: AtomicU8::new(Phase::Serving as u8),
            webhooks_due: Notify::new(),
            setup: ArcSwap::from_pointee(setup),
            store,
        };
        engine.set_budgets();
        engine
    }

    /// For a quick look. To keep it over a wait, use [`Self::hold_setup`].
    pub(crate) fn setup(&self) -> arc_swap::Guard<Arc<Setup>> {
        self.setup.load()
    }

    pub(crate) fn hold_setup(&self) -> Arc<Setup> {
        self.setup.load_full()
    }

    pub(crate) fn reload(&self, mut next: Setup) -> Result<(), StartError> {
        let present = self.hold_setup();
        if let Some(setting) = present.obstacle_to(&next) {
            return Err(StartError::Settings(format!("only a restart can change {setting}")));
        }
        next.follow_on(&present);
        self.setup.store(Arc::new(next));
        self.set_budgets();
        Ok(())
    }

    fn set_budgets(&self) {
        let limits = &self.setup().limits;
        self.input_memory.set_limit(limits.input_memory.0);
        self.output_memory.set_limit(limits.output_memory.0);
        self.running_tasks.set_limit(limits.running_tasks as u64);
        self.streams.set_limit(limits.streams as u64);
    }

    /// Whether new work would be taken.
    pub(crate) fn readiness(&self) -> Result<(), Error> {
        if self.has_reached(Phase::Draining) {
            return Err(shutting_down());
        }
        if self.committer.is_failing() || !self.store.is_reachable() { Err(store_unavailable()) } else { Ok(()) }
    }

    fn has_reached(&self, phase: Phase) -> bool {
        self.phase.load(Ordering::SeqCst) >= phase as u8
    }
}

fn task_id(text: &str) -> Result<TaskId, Error> {
    TaskId::parse(text).ok_or_else(Error::task_not_found)
}

fn history_length(asked: Option<i32>, field: &str) -> Result<usize, Error> {
    asked.map_or(Ok(usize::MAX), |length| length.try_into().map_err(|_| Error::invalid(field, "must not be negative")))
}

fn shutting_down() -> Error {
    Error::new(ErrorKind::Unavailable, "The server is shutting down; try again")
}

fn store_unavailable() -> Error {
    Error::new(ErrorKind::Unavailable, "The server cannot use its store at the moment; try again")
}

/// Logs the cause, which is not for callers.
fn store_failed(error: StoreError) -> Error {
    // In an outage every request fails alike, and a line a second says enough.
    static LOGGED_IN_SECOND: AtomicI64 = AtomicI64::new(0);
    let second = Micros::now().0 / 1_000_000;
    if LOGGED_IN_SECOND.swap(second, Ordering::Relaxed) != second || matches!(error, StoreError::Damaged(_)) {
        tracing::error!(%error, "the store could not be read");
    }
    match error {
        StoreError::Damaged(_) => Error::new(ErrorKind::Internal, "Internal error"),
        _ => store_unavailable(),
    }
}
