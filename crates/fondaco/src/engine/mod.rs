//! Everything behind the bindings: who may do what to which task, and running it.

mod admission;
mod arrival;
mod budget;
mod caller;
mod cancel;
mod cause;
mod checkout;
mod collection;
mod committer;
mod conversation;
mod counter;
mod delivery;
mod dispatch;
mod drive;
mod duplicates;
mod feed;
mod get;
mod list;
mod mandates;
mod meter;
mod metrics;
mod nonces;
mod offers;
mod orders;
mod places;
mod recovery;
mod replay;
mod replicas;
mod reports;
mod run;
mod sale;
mod spans;
mod updates;
mod upkeep;
mod validation;
mod watchers;
mod webhooks;

use std::sync::{
    Arc,
    atomic::{AtomicI64, AtomicU8, Ordering},
};

use arc_swap::ArcSwap;
use fondaco_protocol::{Error, ErrorKind, Micros};
use fondaco_store::{Claim, Store, StoreError, TaskId};
use tokio::sync::Notify;

#[cfg(feature = "mcp")]
pub(crate) use self::caller::Cover;
pub(crate) use self::{
    budget::{Budget, Share},
    caller::{Caller, Signature, Visitor},
    cause::{Cause, status_saying},
    dispatch::Answer,
    duplicates::key_of,
    meter::Meter,
    orders::Method as PaymentMethod,
    places::{Place, Places},
    replay::{Replay, read as read_log},
    run::{Refusal, Run},
    sale::{Account, Sale},
    updates::{Update, Updates},
    upkeep::Upkeep,
    webhooks::Settings as WebhookSettings,
};
use self::{committer::Committer, get::FinishedTasks, meter::Meters};
use crate::{
    StartError,
    batcher::Batcher,
    pay::{Gate, Ledger, Tills},
    setup::Setup,
};

pub(crate) struct Engine {
    setup: ArcSwap<Setup>,
    pub(crate) committer: Committer,
    pub(crate) meters: Meters,
    pub(crate) gate: Arc<Gate>,
    nonces: Batcher<Claim>,
    pub(crate) store: Arc<dyn Store>,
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

impl Engine {
    pub(crate) fn new(store: Arc<dyn Store>, setup: Setup, tills: Tills) -> Self {
        let engine = Self {
            committer: Committer::new(store.clone()),
            meters: Meters::new(),
            gate: Gate::new(Ledger::new(store.clone()), tills),
            nonces: Batcher::new(),
            finished: FinishedTasks::new(),
            phase: AtomicU8::new(Phase::Serving as u8),
            webhooks_due: Notify::new(),
            setup: ArcSwap::from_pointee(setup),
            store,
        };
        engine.meters.set_limits(&engine.setup().limits);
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
        self.meters.set_limits(&next.limits);
        self.setup.store(Arc::new(next));
        Ok(())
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
pub(crate) fn store_failed(error: StoreError) -> Error {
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
