//! Counted resources. Past its limit, a budget refuses at once instead of queueing.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use fondaco_protocol::{Error, ErrorKind};

use super::meter::too_many;

/// Requests and answers up to this size are not counted, so that a full server still takes cancels and reads.
const UNCOUNTED_BYTES: usize = 16 << 10;

pub(crate) struct Budget {
    used: AtomicU64,
    limit: AtomicU64,
    refusal: &'static str,
    /// The server's budget, if this is one caller's part of it.
    whole: Option<Arc<Budget>>,
}

/// A part of a budget, given back when it is dropped.
pub(crate) struct Share {
    budget: Arc<Budget>,
    amount: u64,
}

impl Budget {
    /// It has no room until its limit is set.
    pub(crate) fn new(refusal: &'static str) -> Arc<Self> {
        Arc::new(Self { used: AtomicU64::new(0), limit: AtomicU64::new(0), refusal, whole: None })
    }

    /// A budget whose shares count towards this one too.
    pub(crate) fn part(self: &Arc<Self>, refusal: &'static str) -> Arc<Self> {
        Arc::new(Self { used: AtomicU64::new(0), limit: AtomicU64::new(0), refusal, whole: Some(self.clone()) })
    }

    pub(crate) fn set_limit(&self, limit: u64) {
        self.limit.store(limit, Ordering::Relaxed);
    }

    pub(crate) fn take(self: &Arc<Self>, amount: usize) -> Result<Share, Error> {
        let mut share = Share { budget: self.clone(), amount: 0 };
        share.grow(amount)?;
        Ok(share)
    }

    /// Makes `share` cover a buffer that has grown to `size`.
    pub(crate) fn cover(self: &Arc<Self>, share: &mut Option<Share>, size: usize) -> Result<(), Error> {
        if size <= UNCOUNTED_BYTES {
            return Ok(());
        }
        let share = share.get_or_insert_with(|| Share { budget: self.clone(), amount: 0 });
        share.grow(size - share.amount as usize)
    }

    /// Counts `bytes` for as long as any of them is still waiting to be sent.
    pub(crate) fn hold(self: &Arc<Self>, bytes: Vec<u8>) -> Result<Bytes, Error> {
        struct Held(Vec<u8>, Option<Share>);

        impl AsRef<[u8]> for Held {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }

        let mut held = Held(bytes, None);
        self.cover(&mut held.1, held.0.len())?;
        Ok(Bytes::from_owner(held))
    }

    pub(crate) fn used(&self) -> u64 {
        self.used.load(Ordering::SeqCst)
    }

    pub(crate) fn is_unused(&self) -> bool {
        self.used() == 0
    }

    /// Adds `more` to a share that has `held`.
    fn add(&self, more: u64, held: u64) -> Result<(), Error> {
        // A share that has the budget to itself may pass the limit, or it could never be served.
        let within_limit = |used: u64| {
            used.checked_add(more).filter(|total| *total <= self.limit.load(Ordering::Relaxed) || used == held)
        };
        match (self.used.try_update(Ordering::SeqCst, Ordering::SeqCst, within_limit), &self.whole) {
            (Ok(_), None) => Ok(()),
            (Ok(_), Some(whole)) => {
                whole.add(more, held).inspect_err(|_| _ = self.used.fetch_sub(more, Ordering::SeqCst))
            }
            (Err(_), None) => Err(Error::new(ErrorKind::Unavailable, self.refusal)),
            (Err(_), Some(_)) => Err(too_many(self.refusal, Duration::ZERO)),
        }
    }
}

impl Share {
    fn grow(&mut self, amount: usize) -> Result<(), Error> {
        self.budget.add(amount as u64, self.amount)?;
        self.amount += amount as u64;
        Ok(())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        for budget in [&self.budget].into_iter().chain(&self.budget.whole) {
            budget.used.fetch_sub(self.amount, Ordering::SeqCst);
        }
    }
}
