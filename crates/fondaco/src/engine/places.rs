//! A skill's concurrency. Tenants take turns for it, and each tenant's own turns wait in order.

use std::{collections::VecDeque, sync::Arc};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::Meter;

/// One in this many places is kept for tenants that hold none, so that long turns of one cannot shut the others out.
const KEPT_FREE: usize = 8;

pub(crate) struct Places(Mutex<State>);

#[derive(Default)]
struct State {
    count: usize,
    taken: usize,
    parties: HashMap<Party, Standing>,
    /// Those that have turns waiting, in the order that they are served.
    round: VecDeque<Party>,
}

/// A meter by its address, which stays its own while a turn holds it or waits.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Party {
    id: usize,
    leaves_room: bool,
}

#[derive(Default)]
struct Standing {
    held: usize,
    waiting: VecDeque<oneshot::Sender<Place>>,
}

/// Dropping it gives it to the next.
pub(crate) struct Place {
    places: Option<Arc<Places>>,
    party: Party,
}

impl Places {
    pub(crate) fn new(count: usize) -> Arc<Self> {
        Arc::new(Self(Mutex::new(State { count, ..State::default() })))
    }

    pub(crate) fn count(&self) -> usize {
        self.0.lock().count
    }

    /// Those who hold places keep them, and those who wait their order.
    pub(crate) fn resize(self: &Arc<Self>, count: usize) {
        let mut state = self.0.lock();
        state.count = count;
        self.hand_out(&mut state);
    }

    /// A place now, or else the promise of one.
    pub(super) fn join(self: &Arc<Self>, meter: &Arc<Meter>) -> Result<Place, oneshot::Receiver<Place>> {
        let party = Party { id: Arc::as_ptr(meter).addr(), leaves_room: meter.is_part() };
        let mut state = self.0.lock();
        let has_room = state.has_room_for(party);
        let State { parties, round, taken, .. } = &mut *state;
        let standing = parties.entry(party).or_default();
        if has_room && standing.waiting.is_empty() {
            (standing.held, *taken) = (standing.held + 1, *taken + 1);
            return Ok(Place { places: Some(self.clone()), party });
        }
        if standing.waiting.is_empty() {
            round.push_back(party);
        } else if standing.waiting.len() == standing.waiting.capacity() {
            // Turns that were canceled while they waited.
            standing.waiting.retain(|waiter| !waiter.is_closed());
        }
        let (give, promise) = oneshot::channel();
        standing.waiting.push_back(give);
        Err(promise)
    }

    fn hand_out(self: &Arc<Self>, state: &mut State) {
        while state.taken < state.count
            && let Some(next) = state.round.iter().position(|party| state.has_room_for(*party))
            && let Some(party) = state.round.remove(next)
        {
            let standing = state.parties.entry(party).or_default();
            while let Some(waiter) = standing.waiting.pop_front() {
                match waiter.send(Place { places: Some(self.clone()), party }) {
                    Ok(()) => {
                        (standing.held, state.taken) = (standing.held + 1, state.taken + 1);
                        break;
                    }
                    Err(mut unwanted) => unwanted.places = None,
                }
            }
            state.round.extend((!standing.waiting.is_empty()).then_some(party));
            state.forget_if_idle(party);
        }
    }
}

impl State {
    fn has_room_for(&self, party: Party) -> bool {
        let holds_any = party.leaves_room && self.parties.get(&party).is_some_and(|standing| standing.held > 0);
        self.taken + if holds_any { self.count / KEPT_FREE } else { 0 } < self.count
    }

    fn forget_if_idle(&mut self, party: Party) {
        if self.parties.get(&party).is_some_and(|standing| standing.held == 0 && standing.waiting.is_empty()) {
            self.parties.remove(&party);
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let Some(places) = self.places.take() else { return };
        let mut state = places.0.lock();
        state.taken -= 1;
        state.parties.entry(self.party).and_modify(|standing| standing.held -= 1);
        state.forget_if_idle(self.party);
        places.hand_out(&mut state);
    }
}
