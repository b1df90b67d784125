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

use fondaco_client::Outbound;
use fondaco_protocol::{Error, ErrorKind, Micros, Version};
use fondaco_store::{Identity, Scope, Store, StoreError, TaskId};
use tokio::sync::Notify;

pub(crate) use self::{
    budget::{Budget, Share},
    cause::{Cause, status_saying},
    dispatch::Answer,
    run::{Refusal, Run},
    updates::{Update, Updates},
    upkeep::Upkeep,
};
use self::{committer::Committer, get::FinishedTasks};
use crate::{Callers, Limits, Retention, Skill, agent::Served};

pub(crate) struct Engine {
    pub(crate) limits: Limits,
    pub(crate) committer: Committer,
    pub(crate) input_memory: Arc<Budget>,
    pub(crate) output_memory: Arc<Budget>,
    retention: Retention,
    store: Arc<dyn Store>,
    /// Each agent, with the scope of its callers who have no credentials.
    agents: Vec<(Served, Arc<Scope>)>,
    running_tasks: Arc<Budget>,
    streams: Arc<Budget>,
    finished: FinishedTasks,
    outbound: Outbound,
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

impl Engine {
    pub(crate) fn new(
        store: Arc<dyn Store>,
        agents: Vec<Served>,
        callers: Callers,
        limits: Limits,
        retention: Retention,
        outbound: Outbound,
    ) -> Self {
        let owner = if callers == Callers::Trusted { "*" } else { "" };
        let with_scope = |agent: Served| {
            let scope = Scope { agent: agent.id.clone(), tenant: String::new(), owner: owner.into() };
            (agent, Arc::new(scope))
        };
        Self {
            committer: Committer::new(store.clone()),
            input_memory: Budget::new(limits.input_memory.0, "The server holds too much input to take more"),
            output_memory: Budget::new(limits.output_memory.0, "The server holds too many answers to make another"),
            running_tasks: Budget::new(limits.running_tasks as u64, "The server runs too many tasks to take another"),
            streams: Budget::new(limits.streams as u64, "The server has too many open streams to open another"),
            agents: agents.into_iter().map(with_scope).collect(),
            finished: FinishedTasks::new(),
            phase: AtomicU8::new(Phase::Serving as u8),
            webhooks_due: Notify::new(),
            outbound,
            limits,
            retention,
            store,
        }
    }

    /// A caller of the agent with this id, or of the first.
    pub(crate) fn caller(&self, agent: Option<&str>, address: Option<IpAddr>) -> Option<Caller<'_>> {
        let (agent, scope) = self.agents.iter().find(|(served, _)| agent.is_none_or(|id| served.id == id))?;
        Some(Caller { agent, scope, address, version: Version::Current, extensions: Vec::new() })
    }

    /// Whether new work would be taken.
    pub(crate) fn readiness(&self) -> Result<(), Error> {
        if self.has_reached(Phase::Draining) {
            return Err(shutting_down());
        }
        if self.committer.is_failing() || !self.store.is_reachable() { Err(store_unavailable()) } else { Ok(()) }
    }

    fn skill_of(&self, task: &Identity) -> Option<&Arc<Skill>> {
        self.caller(Some(&task.scope.agent), None)?.agent.skill(&task.skill)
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
