//! One writer's stretch of a task's log: usually a turn, sometimes a single cancel or failure.
//!
//! The agent appends events here without waiting. The committer takes them in batches, and only what it has committed
//! is shown to readers.

mod sold;

use std::{
    collections::VecDeque,
    mem,
    pin::pin,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use fondaco_mesh::Status;
use fondaco_protocol::{Event, IllegalEvent, Lifecycle, Micros, TaskState};
use fondaco_store::{After, Claim, Head, Identity, Lease, Segment, TaskId, Write};
use parking_lot::{Mutex, MutexGuard};
use tokio::{sync::Notify, task::AbortHandle};

use self::sold::Sold;
use super::{Cause, Meter, Sale, Share, committer::Committer, metrics::Counts, spans::TurnSpan};

/// An agent that is this far ahead of the store waits.
const UNCOMMITTED_BYTES: usize = 256 << 10;
/// Readers that are further behind than this, or than one commit, read from the store.
const TAIL_BYTES: usize = 32 << 10;

pub(crate) struct Run {
    pub(crate) task: Arc<Identity>,
    pub(super) lease: Lease,
    state: Mutex<State>,
    changed: Notify,
}

/// The log as it is when a run begins.
pub(super) struct Start {
    pub(super) after: After,
    pub(super) lifecycle: Lifecycle,
    pub(super) head: Head,
    pub(super) output_bytes: u64,
    pub(super) sale: Option<Box<Sale>>,
}

impl Start {
    /// Enough to end a task, with no need to read its log.
    pub(super) fn to_end(head: Head, after: After) -> Self {
        Self { after, lifecycle: Lifecycle::in_state(head.state), head, output_bytes: 0, sale: None }
    }
}

struct State {
    lifecycle: Lifecycle,
    head: Head,
    output_bytes: u64,
    /// Whether the log has anything from the agent, beyond that it began.
    has_reported: bool,
    /// The condition and the claim of the next write.
    after: After,
    claim: Option<Claim>,
    pending: Vec<Event>,
    encoded: Segment,
    pending_weight: usize,
    /// The numbers of the last event that was appended, and the last that is durable.
    appended: u64,
    committed: u64,
    /// Whether the committer has this run in hand, so that it need not be told of more events.
    scheduled: bool,
    has_committed: bool,
    stalled: bool,
    end: Option<End>,
    tail: VecDeque<Arc<Batch>>,
    tail_bytes: usize,
    agent: Option<AbortHandle>,
    shares: Option<[Share; 2]>,
    /// Whose writes these are.
    meter: Option<Arc<Meter>>,
    sold: Option<Box<Sold>>,
    /// When its turn began, if it is one.
    began: Option<Micros>,
    span: Option<Box<TurnSpan>>,
}

/// Consecutive committed events.
pub(super) struct Batch {
    /// The number of the event before the first.
    pub(super) after: u64,
    pub(super) events: Vec<Event>,
    pub(super) bytes: usize,
}

/// Why a run will write no more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End {
    /// Its last event is committed.
    Settled,
    /// Another writer got to the task.
    Superseded,
    /// Its message is one that this task already has.
    Duplicate(TaskId),
    /// The store failed, or the server is stopping or has lost its lease.
    Abandoned,
}

/// Why an event was not appended.
pub(crate) enum Refusal {
    Over,
    Illegal(IllegalEvent),
    TooLarge,
}

/// What a run can tell a reader about the events after some point.
pub(super) enum Sight {
    Events(Arc<Batch>),
    /// Only the store can tell.
    Elsewhere,
    /// There are more, and the store is failing to take them.
    Stalled,
}

impl Run {
    pub(super) fn new(task: Arc<Identity>, lease: Lease, start: Start, claim: Option<Claim>) -> Arc<Self> {
        let seq = if let After::Seq(seq) = start.after { seq } else { 0 };
        let state = State {
            lifecycle: start.lifecycle,
            head: start.head,
            output_bytes: start.output_bytes,
            has_reported: start.after != After::Nothing || start.sale.is_some(),
            after: start.after,
            claim,
            pending: Vec::new(),
            encoded: Segment::default(),
            pending_weight: 0,
            appended: seq,
            committed: seq,
            // Until its maker schedules it, so that the first events are committed together.
            scheduled: true,
            has_committed: false,
            stalled: false,
            end: None,
            tail: VecDeque::new(),
            tail_bytes: 0,
            agent: None,
            shares: None,
            meter: None,
            sold: start.sale.map(Sold::new),
            began: None,
            span: None,
        };
        Arc::new(Self { task, lease, state: Mutex::new(state), changed: Notify::new() })
    }

    /// Appends events, as far as the first that is refused. Says whether the writer should now wait for the store.
    pub(crate) fn append(
        self: &Arc<Self>,
        committer: &Committer,
        events: impl IntoIterator<Item = Event>,
        output_limit: u64,
    ) -> Result<bool, Refusal> {
        let mut state = self.state.lock();
        let appended = events.into_iter().try_for_each(|event| state.append(event, output_limit));
        let is_ahead =
            state.pending_weight > UNCOMMITTED_BYTES || state.sold.as_ref().is_some_and(|sold| sold.is_full());
        self.hand_over(state, committer);
        appended.map(|()| is_ahead)
    }

    /// Tells the committer of new events, and those who wait on the sale of any change to that.
    fn hand_over(self: &Arc<Self>, mut state: MutexGuard<State>, committer: &Committer) {
        let is_sold = state.sold.is_some();
        let schedule = !state.pending.is_empty() && !mem::replace(&mut state.scheduled, true);
        drop(state);
        committer.appended.fetch_add(1, Ordering::Relaxed);
        if schedule {
            committer.schedule(self.clone());
        }
        if is_sold {
            self.changed.notify_waiters();
        }
    }

    /// Appends one of the server's own events, unless the run is over.
    pub(super) fn note(self: &Arc<Self>, committer: &Committer, event: Event) -> bool {
        self.append(committer, [event], u64::MAX).is_ok()
    }

    /// Fails the task and stops its agent, unless the run is over.
    pub(crate) fn fail(self: &Arc<Self>, committer: &Committer, cause: &Cause) {
        if self.note(committer, cause.to_event(TaskState::Failed)) {
            // What is wrong with an output can quote it.
            let (code, words) = cause.describe();
            let words = if matches!(cause, Cause::InvalidOutput(_)) { code } else { &words };
            tracing::warn!(task = ?self.task.id, skill = %self.task.skill, "failed: {words:?}");
            self.stop_agent();
        }
    }

    /// Holds the turn's share of the server until the run ends.
    pub(super) fn hold(&self, shares: [Share; 2], meter: Arc<Meter>) {
        let mut state = self.state.lock();
        (state.shares, state.meter) = (Some(shares), Some(meter));
    }

    pub(super) fn uncommitted_weight(&self) -> usize {
        self.state.lock().pending_weight
    }

    /// Makes it a turn, whose message came at this time.
    pub(super) fn observe(&self, began: Option<Micros>, span: Option<Box<TurnSpan>>) {
        let mut state = self.state.lock();
        (state.began, state.span) = (began, span);
    }

    pub(crate) fn trace_parent(&self) -> Option<String> {
        self.state.lock().span.as_ref()?.as_parent()
    }

    /// Ends its span and counts it, given its last events.
    pub(super) fn tell_of_end(&self, batch: &Batch, counts: Option<&Counts>) {
        let mut state = self.state.lock();
        let (began, span, end) = (state.began, state.span.take(), state.head.state);
        drop(state);
        if span.is_some() || counts.is_some() {
            let status = Status::of_state(end, batch.events.last().and_then(Event::words)).0;
            let took = began.map(|began| Duration::from_micros((Micros::now().0 - began.0).max(0) as u64));
            counts.inspect(|counts| counts.add(&self.task, status, took));
            span.into_iter().for_each(|span| span.end(status));
        }
    }

    /// Has the agent stopped when the run ends.
    pub(super) fn attach(&self, agent: AbortHandle) {
        let mut state = self.state.lock();
        if state.is_over() { agent.abort() } else { state.agent = Some(agent) }
    }

    /// Lets go of an agent that has returned.
    pub(super) fn detach(&self) {
        self.state.lock().agent = None;
    }

    fn stop_agent(&self) {
        let agent = self.state.lock().agent.take();
        agent.inspect(AbortHandle::abort);
    }

    pub(crate) fn is_over(&self) -> bool {
        self.state.lock().is_over()
    }

    pub(crate) fn inspect<T>(&self, look: impl FnOnce(&Lifecycle, bool) -> T) -> T {
        let state = self.state.lock();
        look(state.agents_lifecycle(), state.has_reported)
    }

    /// Waits until all that has been appended so far is durable.
    pub(crate) async fn flushed(&self) -> Result<(), End> {
        let appended = self.state.lock().appended;
        self.until(|state| if state.committed >= appended { Some(Ok(())) } else { state.end.map(Err) }).await
    }

    /// Waits until it will write no more.
    pub(crate) async fn ended(&self) {
        self.until(|state| state.end).await;
    }

    /// Waits for the outcome of the first write, but not for a store that is failing.
    pub(super) async fn accepted(&self) -> Result<(), End> {
        self.until(|state| match state.has_committed {
            true => Some(Ok(())),
            false => state.end.or(state.stalled.then_some(End::Abandoned)).map(Err),
        })
        .await
    }

    /// Waits for the events after `seq`. A patient reader also waits for a store that is failing.
    pub(super) async fn after(&self, seq: u64, patient: bool) -> Sight {
        self.until(|state| {
            if seq < state.committed {
                let batch = state.tail.iter().rev().find(|batch| batch.after <= seq);
                Some(batch.cloned().map_or(Sight::Elsewhere, Sight::Events))
            } else if state.end.is_some() {
                Some(Sight::Elsewhere)
            } else {
                (state.stalled && !patient).then_some(Sight::Stalled)
            }
        })
        .await
    }

    async fn until<T>(&self, answer: impl Fn(&State) -> Option<T>) -> T {
        loop {
            let changed = pin!(self.changed.notified());
            if let Some(answer) = answer(&self.state.lock()) {
                return answer;
            }
            changed.await;
        }
    }

    /// Hands the uncommitted events to the committer.
    pub(super) fn take_write(&self) -> Option<(Write, Batch)> {
        let mut state = self.state.lock();
        if state.end.is_some() {
            return None;
        }
        if let Some(mut sold) = state.sold.take() {
            sold.tell(&mut state);
            state.sold = Some(sold);
        }
        let is_last = state.head.state.is_final();
        let write = Write {
            task: self.task.clone(),
            after: mem::replace(&mut state.after, After::Nothing),
            events: mem::take(&mut state.encoded),
            head: state.head,
            claim: state.claim.take(),
            is_offer: state.lifecycle.awaits_payment(),
            posting: state.sold.as_mut().and_then(|sold| sold.take_posting(self.task.id, is_last)),
            lease: self.lease,
            stamp: rand::random(),
        };
        state.after = After::Seq(state.appended);
        let (events, bytes) = (mem::take(&mut state.pending), mem::take(&mut state.pending_weight));
        Some((write, Batch { after: state.committed, events, bytes }))
    }

    /// Whether the store has, or after a lost answer may have, something from this run.
    pub(super) fn may_have_committed(&self) -> bool {
        let state = self.state.lock();
        state.has_committed || state.stalled
    }

    /// Whether a log of this length has been deleted, or holds events that are not from this run.
    pub(super) fn is_overtaken_at(&self, length: u64) -> bool {
        matches!(self.state.lock().after, After::Seq(written) if length == 0 || length > written)
    }

    /// Whether another server may take the turn up.
    pub(crate) fn is_abandoned(&self) -> bool {
        self.state.lock().end == Some(End::Abandoned)
    }

    pub(super) fn has_ended(&self) -> bool {
        self.state.lock().end.is_some()
    }

    /// Shows committed events to readers, and says whether more are waiting.
    pub(super) fn publish(&self, write: &Write, batch: Batch) -> bool {
        let mut state = self.state.lock();
        state.committed += write.events.count();
        state.meter.as_ref().inspect(|meter| meter.count_written(write.events.size()));
        state.tail_bytes += batch.bytes;
        while state.tail_bytes > TAIL_BYTES
            && let Some(oldest) = state.tail.pop_front()
        {
            state.tail_bytes -= oldest.bytes;
        }
        state.tail.push_back(Arc::new(batch));
        (state.has_committed, state.stalled, state.scheduled) = (true, false, !state.pending.is_empty());
        if !write.head.state.is_active() {
            (state.end, state.shares) = (Some(End::Settled), None);
        }
        let more = state.scheduled;
        drop(state);
        self.changed.notify_waiters();
        more
    }

    /// Tells readers that the store failed to take a write, which will be tried again.
    pub(super) fn stall(&self) {
        self.state.lock().stalled = true;
        self.changed.notify_waiters();
    }

    /// Ends the run without its last event, and stops its agent.
    pub(super) fn cut(&self, end: End) {
        let mut state = self.state.lock();
        state.end.get_or_insert(end);
        (state.pending, state.encoded, state.shares) = Default::default();
        let span = state.span.take();
        drop(state);
        span.into_iter()
            .for_each(|span| span.end(if end == End::Superseded { Status::Cancelled } else { Status::Running }));
        self.stop_agent();
        self.changed.notify_waiters();
    }
}

impl State {
    fn is_over(&self) -> bool {
        let has_begun = self.has_committed || self.appended > self.committed;
        self.end.is_some() || (has_begun && !self.agents_lifecycle().state().is_active())
    }

    fn agents_lifecycle(&self) -> &Lifecycle {
        self.sold.as_ref().and_then(|sold| sold.lifecycle()).unwrap_or(&self.lifecycle)
    }

    fn append(&mut self, event: Event, output_limit: u64) -> Result<(), Refusal> {
        if self.is_over() {
            return Err(Refusal::Over);
        }
        let Some(mut sold) = self.sold.take() else { return self.log(event, output_limit) };
        let appended = sold.append(self, event, output_limit);
        self.sold = Some(sold);
        appended
    }

    fn log(&mut self, mut event: Event, output_limit: u64) -> Result<(), Refusal> {
        // Some clients drop a chunk that extends an artifact which they have not seen.
        if let Event::Output { artifact, append, .. } = &mut event {
            *append &= self.lifecycle.has_artifact(&artifact.artifact_id);
        }
        let from_agent = !matches!(
            event,
            Event::Received(_) | Event::Restarted { .. } | Event::Status { message: None, saved: None, .. }
        );
        let room = if from_agent { output_limit.saturating_sub(self.output_bytes) } else { u64::MAX };
        let weight = self.encoded.push_if(&event, |weight| match weight as u64 > room {
            true => Err(Refusal::TooLarge),
            false => self.lifecycle.admit(&event).map_err(Refusal::Illegal),
        })?;
        if let Some((state, updated)) = event.transition() {
            self.head = Head { state, replied: matches!(event, Event::Replied { .. }), updated };
        }
        self.has_reported |= match &event {
            Event::Received(request) => request.wants_task,
            Event::Noted(_) => false,
            _ => from_agent,
        };
        self.output_bytes += if from_agent { weight as u64 } else { 0 };
        self.pending_weight += weight;
        self.appended += 1;
        self.pending.push(event);
        Ok(())
    }
}

/// Whether `event` says no more than that the agent has begun.
pub(super) fn is_bare_start(event: &Event) -> bool {
    matches!(event, Event::Status { state: TaskState::Working, message: None, saved: None, .. })
}
