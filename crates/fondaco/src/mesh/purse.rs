//! A turn's budget. A call reserves its part before it is made, so calls together are never given more than there is.

use std::{pin::pin, time::Duration};

use foldhash::HashMap;
use fondaco_mesh::{Call, Journal, Limit, Note, Status};
use fondaco_pay::Money;
use fondaco_protocol::{Event, Json};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, SetOnce},
    time::timeout,
};

use super::{CallError, Remote};
use crate::{Result, Turn};

/// How long a call that would take all that is free waits for others that are being made along with it.
const GATHERING: Duration = Duration::from_millis(2);

/// How long the end of a turn waits for the calls that it cancels, so as to book what they have cost.
const WINDING_UP: Duration = Duration::from_secs(1);

pub(crate) struct Purse {
    cap: Option<Money>,
    state: Mutex<State>,
    released: Notify,
    /// Set once the skill's function has returned.
    pub(super) closed: SetOnce<()>,
}

#[derive(Default)]
struct State {
    journal: Journal,
    /// How often each remote has been called with each input.
    repeats: HashMap<String, u32>,
    waiting: usize,
    under_way: usize,
}

/// Counts a call as waiting for its part.
struct Waiting<'a>(&'a Purse);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.state.lock().waiting -= 1;
    }
}

impl Turn {
    pub(super) fn purse(&self) -> &Purse {
        self.0.purse.get_or_init(|| {
            let read = Journal::of(&self.0.notes).inspect_err(
                |error| tracing::error!(task = self.execution_id(), %error, "the task's notes are damaged"),
            );
            // With no word of what has been spent, nothing more is.
            let cap =
                read.as_ref().map_or(Some(Money::default()), |it| it.cap.into_iter().chain(self.0.skill.budget).min());
            let state = State { journal: read.unwrap_or_default(), ..State::default() };
            Box::new(Purse { cap, state: Mutex::new(state), released: Notify::new(), closed: SetOnce::new() })
        })
    }

    /// Cancels the calls that the skill's function has left under way.
    pub(crate) async fn wind_up_calls(&self) {
        let Some(purse) = self.0.purse.get() else { return };
        let _ = purse.closed.set(());
        if purse.state.lock().under_way == 0 {
            return;
        }
        let patience = self.time_left().map_or(WINDING_UP, |left| WINDING_UP.min(left / 2));
        let _ = Box::pin(timeout(patience, purse.until_no_calls())).await;
    }
}

impl State {
    /// Under the lock, so that the log has the notes in the journal's order.
    fn note(&mut self, turn: &Turn, note: Note) -> Result {
        let json = Json::of(&note)?;
        self.journal.add(note);
        turn.record([Event::Noted(json)]).map(drop)
    }
}

impl Purse {
    pub(super) fn read<T>(&self, look: impl FnOnce(&Journal) -> T) -> T {
        look(&self.state.lock().journal)
    }

    pub(super) fn note(&self, turn: &Turn, note: Note) -> Result {
        self.state.lock().note(turn, note)
    }

    /// What is neither spent nor reserved, if there is a budget.
    pub(super) fn free(&self) -> Option<Money> {
        self.cap.map(|cap| self.read(|journal| journal.free_of(cap)))
    }

    /// Whether `tally` is past the budget.
    pub(super) fn is_overdrawn(&self, tally: fn(&Journal) -> Money) -> bool {
        self.cap.is_some_and(|cap| self.read(tally) > cap)
    }

    async fn until_no_calls(&self) {
        loop {
            let released = self.released.notified();
            if self.state.lock().under_way == 0 {
                return;
            }
            released.await;
        }
    }

    /// How many calls like this one the turn has made before.
    pub(super) fn count_repeat(&self, likeness: String) -> u32 {
        let mut state = self.state.lock();
        let count = state.repeats.entry(likeness).or_default();
        std::mem::replace(count, *count + 1)
    }

    /// Reserves a part for `call` and notes it, or gives the call as an earlier run of the turn has left it.
    /// It waits while what it needs is held by calls that are under way. [`Self::release`] must follow.
    pub(super) async fn reserve(&self, turn: &Turn, remote: &Remote, mut call: Call) -> Result<Call, CallError> {
        self.state.lock().waiting += 1;
        let (_waiting, price) = (Waiting(self), remote.price.unwrap_or_default());
        if self.cap.is_some() && remote.budget.is_none() {
            tokio::time::sleep(GATHERING).await;
        }
        loop {
            let released = pin!(self.released.notified());
            {
                let mut state = self.state.lock();
                if let Some(earlier) = state
                    .journal
                    .call(&call.idempotency_key)
                    .filter(|it| it.reserved.is_some() || it.task.is_some() || it.status == Status::Running)
                    .cloned()
                {
                    state.under_way += 1;
                    return Ok(earlier);
                }
                let free = self.cap.map(|cap| state.journal.free_of(cap));
                let is_short = |free| free < remote.budget.unwrap_or(price) || free == Money::default();
                if state.under_way == 0 || !free.is_some_and(is_short) {
                    let is_overdrawn = self.cap.is_some_and(|cap| state.journal.spent() > cap);
                    if is_overdrawn || free.is_some_and(|free| free < price) {
                        return Err(CallError::limit(Limit::BUDGET));
                    }
                    let share = |free: Money| remote.budget.unwrap_or(free.share(state.waiting).max(price)).min(free);
                    (call.reserved, call.cost) = (free.map(share).or(remote.budget), price);
                    state.note(turn, Note::Call(call.clone())).map_err(|_| CallError::cancelled())?;
                    state.under_way += 1;
                    return Ok(call);
                }
            }
            released.await;
        }
    }

    /// Notes how a call has ended.
    pub(super) fn release(&self, turn: &Turn, call: Call) {
        let mut state = self.state.lock();
        let _ = state.note(turn, Note::Call(call));
        state.under_way -= 1;
        self.released.notify_waiters();
    }
}
