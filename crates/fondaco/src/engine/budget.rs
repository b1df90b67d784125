//! Counted resources. Past its limit, a budget refuses at once instead of queueing.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use fondaco_protocol::{Error, ErrorKind};

pub(crate) struct Budget {
    used: AtomicU64,
    limit: u64,
    refusal: &'static str,
}

/// A part of a budget, given back when it is dropped.
pub(crate) struct Share {
    budget: Arc<Budget>,
    amount: u64,
}

impl Budget {
    pub(crate) fn new(limit: u64, refusal: &'static str) -> Arc<Self> {
        Arc::new(Self { used: AtomicU64::new(0), limit, refusal })
    }

    pub(crate) fn take(self: &Arc<Self>, amount: usize) -> Result<Share, Error> {
        let mut share = Share { budget: self.clone(), amount: 0 };
        share.grow(amount)?;
        Ok(share)
    }

    pub(crate) fn is_unused(&self) -> bool {
        self.used.load(Ordering::SeqCst) == 0
    }
}

impl Share {
    pub(crate) fn grow(&mut self, amount: usize) -> Result<(), Error> {
        let Budget { used, limit, refusal } = &*self.budget;
        let within_limit = |used: u64| used.checked_add(amount as u64).filter(|total| total <= limit);
        used.fetch_update(Ordering::SeqCst, Ordering::SeqCst, within_limit)
            .map_err(|_| Error::new(ErrorKind::Unavailable, *refusal))?;
        self.amount += amount as u64;
        Ok(())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.amount, Ordering::SeqCst);
    }
}
