//! Group commit: whatever all runs have appended while one commit was under way goes into the next.

use std::{
    collections::VecDeque,
    mem,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use foldhash::{HashMap, HashSet};
use fondaco_store::{After, Claim, Outcome, Store, StoreError, TaskId, Write};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::{
    Run,
    metrics::Counts,
    run::{Batch, End},
    watchers::Watchers,
};

/// A commit takes no further write once it has this much, so that small tasks do not wait behind many large ones.
const COMMIT_BYTES: usize = 4 << 20;
/// Long enough for a busy core to answer the last commit's callers and take their next messages.
const GATHERING: Duration = Duration::from_millis(3);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub(crate) struct Committer {
    store: Arc<dyn Store>,
    queue: Mutex<VecDeque<Arc<Run>>>,
    queued: Notify,
    /// The runs that have committed something and are not over.
    live: Mutex<HashMap<TaskId, Arc<Run>>>,
    pub(super) watchers: Arc<Watchers>,
    /// Counts appends, to tell whether more are coming.
    pub(super) appended: AtomicU64,
    pub(super) counts: OnceLock<Counts>,
    failing: AtomicBool,
    /// How many more commits must succeed before a skill may again start ahead of its own.
    caution: AtomicU64,
    closed: AtomicBool,
}

/// A write, with the run that it is from and its events.
type Flight = (Write, (Arc<Run>, Batch));

impl Committer {
    pub(super) fn new(store: Arc<dyn Store>) -> Self {
        let (queue, queued, live, watchers, appended, counts, failing, caution, closed) = Default::default();
        Self { store, queue, queued, live, watchers, appended, counts, failing, caution, closed }
    }

    /// Queues the write that creates a task. Says whether it is already certain to get its claim, and likely to succeed.
    pub(super) fn schedule_new(&self, run: Arc<Run>, claim: Option<Claim>) -> bool {
        let id = run.task.id;
        // Under the lock, so that a duplicate is never committed ahead of the message that it repeats.
        self.enqueue(run, || self.caution.load(Ordering::Relaxed) == 0 && self.store.reserve(claim, id))
    }

    pub(super) fn schedule(&self, run: Arc<Run>) {
        self.enqueue(run, || true);
    }

    fn enqueue(&self, run: Arc<Run>, while_locked: impl FnOnce() -> bool) -> bool {
        let mut queue = self.queue.lock();
        if self.closed.load(Ordering::Relaxed) {
            run.cut(End::Abandoned);
            return false;
        }
        let answer = while_locked();
        queue.push_back(run);
        drop(queue);
        self.queued.notify_one();
        answer
    }

    pub(super) fn live_run(&self, id: TaskId) -> Option<Arc<Run>> {
        self.live.lock().get(&id).cloned()
    }

    pub(super) fn live_runs(&self) -> Vec<Arc<Run>> {
        self.live.lock().values().cloned().collect()
    }

    /// Ends a run where it is.
    pub(super) fn cut(&self, run: &Arc<Run>, end: End) {
        let mut live = self.live.lock();
        if live.get(&run.task.id).is_some_and(|current| Arc::ptr_eq(current, run)) {
            live.remove(&run.task.id);
        }
        drop(live);
        run.cut(end);
    }

    /// Abandons every run, now and from now on, and wakes every reader.
    pub(super) fn close(&self) {
        let queued = {
            let mut queue = self.queue.lock();
            self.closed.store(true, Ordering::Relaxed);
            mem::take(&mut *queue)
        };
        queued.into_iter().chain(self.live_runs()).for_each(|run| self.cut(&run, End::Abandoned));
        self.watchers.wake_all();
    }

    pub(super) fn is_failing(&self) -> bool {
        self.failing.load(Ordering::Relaxed)
    }

    /// Commits until it is dropped.
    pub(super) async fn work(&self) {
        let (mut stalled, mut retry_at) = (Vec::new(), Instant::now());
        loop {
            if self.queue.lock().is_empty() {
                tokio::select! {
                    biased;
                    () = self.queued.notified() => {}
                    () = async { tokio::time::sleep_until(retry_at).await }, if self.is_failing() || !stalled.is_empty() => {}
                }
            }
            self.let_others_join().await;
            let flights = self.gather();
            if !flights.is_empty() {
                stalled.extend(self.commit(flights).await);
            }
            if (self.is_failing() || !stalled.is_empty()) && Instant::now() >= retry_at {
                stalled = self.retry(stalled).await;
                retry_at = Instant::now() + RETRY_PAUSE;
            }
        }
    }

    /// A commit costs as much as ten tasks, so whatever is ready to run goes first, for as long as that adds to it.
    /// A quick skill then needs one commit and not two. An idle server loses no time here.
    async fn let_others_join(&self) {
        let mut before = self.appended.load(Ordering::Relaxed);
        let deadline = Instant::now() + GATHERING;
        loop {
            tokio::task::yield_now().await;
            let now = self.appended.load(Ordering::Relaxed);
            if mem::replace(&mut before, now) == now || Instant::now() >= deadline {
                return;
            }
        }
    }

    fn gather(&self) -> Vec<Flight> {
        let mut runs = mem::take(&mut *self.queue.lock());
        let mut flights = Vec::with_capacity(runs.len());
        let mut tasks = HashSet::with_capacity_and_hasher(runs.len(), Default::default());
        let mut bytes = 0;
        runs.retain(|run| {
            let must_wait = bytes >= COMMIT_BYTES || !tasks.insert(run.task.id);
            if !must_wait && let Some((write, events)) = run.take_write() {
                bytes += write.events.size();
                flights.push((write, (run.clone(), events)));
            }
            must_wait
        });
        if !runs.is_empty() {
            let mut queue = self.queue.lock();
            runs.append(&mut queue);
            *queue = runs;
        }
        flights
    }

    /// Returns the writes that failed and must be tried again.
    async fn commit(&self, flights: Vec<Flight>) -> Vec<Flight> {
        let (writes, runs): (Vec<_>, Vec<_>) = flights.into_iter().unzip();
        let writes = Arc::new(writes);
        match self.store.commit(writes.clone()).await {
            Ok(outcomes) => {
                self.caution.store(self.caution.load(Ordering::Relaxed).saturating_sub(1), Ordering::Relaxed);
                if self.failing.swap(false, Ordering::Relaxed) {
                    tracing::info!("the store takes writes again");
                }
                for ((write, (run, events)), outcome) in writes.iter().zip(runs).zip(outcomes) {
                    match outcome {
                        Outcome::Applied => self.publish(write, run, events),
                        Outcome::Conflict => self.cut(&run, End::Superseded),
                        Outcome::Fenced => self.cut(&run, End::Abandoned),
                        Outcome::Duplicate(task) => run.cut(End::Duplicate(task)),
                    }
                }
                Vec::new()
            }
            Err(error) => self.hold_back(Arc::unwrap_or_clone(writes).into_iter().zip(runs), &error),
        }
    }

    fn publish(&self, write: &Write, run: Arc<Run>, events: Batch) {
        let (id, goes_on) = (write.task.id, write.head.state.is_active());
        if goes_on || write.after != After::Nothing {
            let mut live = self.live.lock();
            let previous = if goes_on && !run.has_ended() { live.insert(id, run.clone()) } else { live.remove(&id) };
            drop(live);
            previous.filter(|previous| !Arc::ptr_eq(previous, &run)).inspect(|previous| previous.cut(End::Superseded));
            self.watchers.wake(id);
        }
        if !goes_on {
            run.tell_of_end(&events, self.counts.get());
        }
        if run.publish(write, events) {
            self.queue.lock().push_back(run);
        }
    }

    /// Work of which the store has nothing is refused. The rest is kept, and its agents wait.
    fn hold_back(&self, flights: impl Iterator<Item = Flight>, error: &StoreError) -> Vec<Flight> {
        self.caution.store(1000, Ordering::Relaxed);
        if !self.failing.swap(true, Ordering::Relaxed) {
            tracing::error!(%error, "the store takes no writes, so new work is refused");
        }
        let keep = |(_, (run, _)): &Flight| {
            if run.may_have_committed() || matches!(error, StoreError::Unsure(_)) {
                run.stall()
            } else {
                run.cut(End::Abandoned)
            }
            !run.has_ended()
        };
        flights.filter(keep).collect()
    }

    /// Tries stalled writes apart from new ones and the smallest first, so that one that can never fit blocks no other.
    async fn retry(&self, mut stalled: Vec<Flight>) -> Vec<Flight> {
        stalled.retain(|(_, (run, _))| !run.has_ended());
        stalled.sort_by_key(|(write, _)| std::cmp::Reverse(write.events.size()));
        loop {
            let (mut flights, mut tasks, mut bytes) = (Vec::new(), HashSet::default(), 0);
            while let Some(flight) = stalled.pop_if(|(write, _)| {
                bytes += write.events.size();
                (tasks.is_empty() || bytes <= COMMIT_BYTES / 16) && tasks.insert(write.task.id)
            }) {
                flights.push(flight);
            }
            // With nothing to write, this finds out whether the store is back.
            stalled.extend(self.commit(flights).await);
            if stalled.is_empty() || self.is_failing() {
                return stalled;
            }
        }
    }
}
