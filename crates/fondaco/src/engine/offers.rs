//! A caller's unpaid offers. Each holds a request in the store, at no cost to the caller.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use fondaco_protocol::Error;
use fondaco_store::TaskId;
use parking_lot::Mutex;

use super::{Caller, Engine, meter::too_many, store_failed};

/// How often the store is asked which offers have been answered, perhaps on another replica.
const RECOUNT_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Offers(Mutex<Tally>);

#[derive(Default)]
struct Tally {
    open: HashMap<TaskId, Open>,
    bytes: u64,
    most: (u64, u64),
    recounted: Option<Instant>,
}

struct Open {
    /// The length of its task's log, once it is committed.
    seq: Option<u64>,
    bytes: u64,
    expires: Instant,
}

impl Tally {
    fn remove(&mut self, id: TaskId) {
        self.bytes -= self.open.remove(&id).map_or(0, |open| open.bytes);
    }

    fn add(&mut self, id: TaskId, bytes: u64, lifetime: Duration) -> bool {
        let earlier = self.open.get(&id).map(|open| open.bytes);
        let count = self.open.len() as u64 + u64::from(earlier.is_none());
        let total = self.bytes - earlier.unwrap_or(0) + bytes;
        let fits = count <= self.most.0 && total <= self.most.1;
        if fits {
            let expires = Instant::now() + lifetime.min(Duration::from_hours(24 * 3650));
            self.open.insert(id, Open { seq: None, bytes, expires });
            self.bytes = total;
        }
        fits
    }

    fn expire(&mut self) {
        self.bytes -=
            self.open.extract_if(|_, open| open.expires <= Instant::now()).map(|(_, open)| open.bytes).sum::<u64>();
    }
}

impl Offers {
    pub(super) fn set_limits(&self, count: u64, bytes: u64) {
        self.0.lock().most = (count, bytes);
    }

    pub(super) fn is_empty(&self) -> bool {
        let mut tally = self.0.lock();
        tally.expire();
        tally.open.is_empty()
    }

    /// Notes that a task's log has reached `seq` with an offer, or with `None` that it has no offer open.
    pub(super) fn note(&self, id: TaskId, seq: Option<u64>) {
        let mut tally = self.0.lock();
        match (seq, tally.open.get_mut(&id)) {
            (Some(_), Some(open)) => open.seq = seq,
            _ => tally.remove(id),
        }
    }
}

impl Engine {
    /// Counts an offer for a task of this size, or refuses it.
    pub(super) async fn count_offer(&self, caller: &Caller<'_>, id: TaskId, bytes: u64) -> Result<(), Error> {
        let (offers, lifetime) = (&caller.meter().offers.0, caller.setup.retention.offers);
        let committed = {
            let mut tally = offers.lock();
            if tally.add(id, bytes, lifetime) {
                return Ok(());
            }
            let is_due = tally.recounted.is_none_or(|then| then.elapsed() > RECOUNT_AFTER);
            if is_due {
                tally.recounted = Some(Instant::now());
                tally.expire();
            }
            Vec::from_iter(tally.open.iter().take_while(|_| is_due).filter_map(|(id, open)| Some((*id, open.seq?))))
        };
        let lengths = self.store.lengths(committed.iter().map(|(id, _)| *id).collect()).await.map_err(store_failed)?;
        let mut tally = offers.lock();
        for ((id, seq), _) in committed.into_iter().zip(lengths).filter(|((_, seq), length)| seq != length) {
            if tally.open.get(&id).is_some_and(|open| open.seq == Some(seq)) {
                tally.remove(id);
            }
        }
        let cause =
            "The caller has too many unpaid offers, or too large ones; pay or cancel some, or pay with the request";
        if tally.add(id, bytes, lifetime) { Ok(()) } else { Err(too_many(cause, Duration::from_mins(1))) }
    }
}
