//! What one tenant, or one address, is using of the server.

use std::{
    hash::Hash,
    net::{IpAddr, Ipv6Addr},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant, SystemTime},
};

use bytesize::ByteSize;
use foldhash::HashMap;
use fondaco_protocol::{Error, ErrorKind};
use parking_lot::{Mutex, RwLock};

use super::{Budget, Caller, Engine, offers::Offers, store_failed};
use crate::{Limits, Rate, quota::Allowance, setup::Setup};

/// Past this many, further ones share a meter until some have fallen idle.
const MOST_METERS: usize = 200_000;
/// How long what the store said of a tenant's size is added to: while that is below half of its limit, and above.
const RECOUNT_AFTER: (Duration, Duration) = (Duration::from_mins(1), Duration::from_secs(2));

pub(crate) struct Meter {
    pub(crate) input_memory: Arc<Budget>,
    pub(crate) output_memory: Arc<Budget>,
    pub(super) running_tasks: Arc<Budget>,
    pub(super) streams: Arc<Budget>,
    pub(super) offers: Offers,
    kind: Kind,
    /// Bytes that have been stored since `Use::stored` was worked out.
    written: AtomicU64,
    state: Mutex<Use>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// The server itself, and callers who have no limits of their own.
    Whole,
    Account,
    Address,
}

#[derive(Default)]
struct Use {
    /// When the setup was made that the limits are from.
    setup: Option<SystemTime>,
    rate: Option<Rate>,
    /// When all the requests so far will have been paid for.
    paid_until: Option<Instant>,
    storage: u64,
    stored: u64,
    stored_as_of: Option<Instant>,
}

pub(crate) struct Meters {
    pub(crate) whole: Arc<Meter>,
    tenants: Table<String>,
    /// Those who have no tenant.
    owners: Table<String>,
    addresses: Table<Option<IpAddr>>,
}

#[derive(Default)]
struct Table<Key>(RwLock<HashMap<Key, Arc<Meter>>>);

pub(super) fn too_many(cause: impl Into<String>, wait: Duration) -> Error {
    Error::new(ErrorKind::RateLimited, cause.into())
        .with_header("retry-after", wait.as_secs_f64().ceil().max(1.0).to_string())
}

impl Meters {
    pub(super) fn new() -> Self {
        let budgets = [
            "The server holds too much input to take more",
            "The server holds too many answers to make another",
            "The server runs too many tasks to take another",
            "The server has too many open streams to open another",
        ];
        let (tenants, owners, addresses) = Default::default();
        Self { whole: Meter::new(Kind::Whole, budgets.map(Budget::new)), tenants, owners, addresses }
    }

    pub(super) fn set_limits(&self, limits: &Limits) {
        self.whole.set_budgets([
            limits.input_memory.0,
            limits.output_memory.0,
            limits.running_tasks as u64,
            limits.streams as u64,
        ]);
        let Allowance { offers, offer_bytes, .. } = limits.for_tenant("");
        self.whole.offers.set_limits(offers, offer_bytes);
    }

    pub(super) fn of_account(&self, tenant: &str, owner: &str, setup: &Setup) -> Arc<Meter> {
        let (table, name) = if tenant.is_empty() { (&self.owners, owner) } else { (&self.tenants, tenant) };
        table.get(name, || self.part(Kind::Account)).following(setup, || setup.limits.for_tenant(name))
    }

    pub(super) fn of_address(&self, address: Option<IpAddr>, setup: &Setup) -> Arc<Meter> {
        // Whoever has one IPv6 address has its whole network.
        let network = address.map(|address| match address {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            other => other,
        });
        self.addresses.get(&network, || self.part(Kind::Address)).following(setup, || setup.limits.for_address())
    }

    fn part(&self, kind: Kind) -> Arc<Meter> {
        let Meter { input_memory, output_memory, running_tasks, streams, .. } = &*self.whole;
        let budgets = [
            input_memory.part("The caller has too much input in the server's memory"),
            output_memory.part("The caller has too many answers that it has not taken"),
            running_tasks.part("The caller has too many tasks running"),
            streams.part("The caller has too many open streams"),
        ];
        Meter::new(kind, budgets)
    }

    /// Forgets the meters that a new one would be the same as.
    pub(super) fn sweep(&self, retention: Duration) {
        let keeps = |meter: &Arc<Meter>| Arc::strong_count(meter) > 1 || !meter.is_idle(retention);
        self.tenants.0.write().retain(|_, meter| keeps(meter));
        self.owners.0.write().retain(|_, meter| keeps(meter));
        self.addresses.0.write().retain(|_, meter| keeps(meter));
    }
}

impl<Key: Default + Eq + Hash> Table<Key> {
    fn get<Name>(&self, name: &Name, fresh: impl FnOnce() -> Arc<Meter>) -> Arc<Meter>
    where
        Name: Eq + Hash + ToOwned<Owned = Key> + ?Sized,
        Key: std::borrow::Borrow<Name>,
    {
        if let Some(meter) = self.0.read().get(name) {
            return meter.clone();
        }
        let mut meters = self.0.write();
        let key = if meters.len() < MOST_METERS { name.to_owned() } else { Key::default() };
        meters.entry(key).or_insert_with(fresh).clone()
    }
}

impl Meter {
    fn new(kind: Kind, [input_memory, output_memory, running_tasks, streams]: [Arc<Budget>; 4]) -> Arc<Self> {
        let (offers, written, state) = Default::default();
        Arc::new(Self { input_memory, output_memory, running_tasks, streams, offers, kind, written, state })
    }

    fn budgets(&self) -> [&Budget; 4] {
        [&self.input_memory, &self.output_memory, &self.running_tasks, &self.streams]
    }

    fn set_budgets(&self, limits: [u64; 4]) {
        self.budgets().into_iter().zip(limits).for_each(|(budget, limit)| budget.set_limit(limit));
    }

    /// Takes its limits from `setup`, unless it already has.
    fn following(self: Arc<Self>, setup: &Setup, allowance: impl FnOnce() -> Allowance) -> Arc<Self> {
        let mut state = self.state.lock();
        if state.setup != Some(setup.made) {
            let Allowance { rate, running_tasks, streams, memory, storage, offers, offer_bytes } = allowance();
            self.offers.set_limits(offers, offer_bytes);
            if state.rate != rate {
                state.paid_until = None;
            }
            (state.setup, state.rate, state.storage) = (Some(setup.made), rate, storage);
            self.set_budgets([memory, memory, running_tasks, streams]);
        }
        drop(state);
        self
    }

    /// Whether its callers share the server with others whom they must leave room for.
    pub(crate) fn is_part(&self) -> bool {
        self.kind != Kind::Whole
    }

    /// Counts a request against the rate, or refuses it.
    pub(crate) fn count_request(&self) -> Result<(), Error> {
        if !self.is_part() {
            return Ok(());
        }
        let mut state = self.state.lock();
        let Some(rate) = state.rate else { return Ok(()) };
        let now = Instant::now();
        let paid_until = state.paid_until.map_or(now, |until| until.max(now)) + rate.cost();
        if let Some(wait) = (paid_until - now).checked_sub(rate.period).filter(|wait| !wait.is_zero()) {
            return Err(too_many(format!("The caller has passed its limit of {rate} requests"), wait));
        }
        state.paid_until = Some(paid_until);
        Ok(())
    }

    /// For a request that has turned out to be somebody else's.
    pub(crate) fn uncount_request(&self) {
        let mut state = self.state.lock();
        state.paid_until = state.paid_until.zip(state.rate).and_then(|(until, rate)| until.checked_sub(rate.cost()));
    }

    pub(super) fn count_written(&self, bytes: usize) {
        self.written.fetch_add(bytes as u64, Ordering::Relaxed);
    }

    /// What it has stored, and its limit. The store knows no addresses, so theirs drains away over the `retention`.
    fn stored(&self, retention: Duration) -> (u64, u64) {
        let mut state = self.state.lock();
        if self.kind == Kind::Address
            && let Some(then) = state.stored_as_of
        {
            let drained = (state.storage as f64 * then.elapsed().div_duration_f64(retention)) as u64;
            (state.stored, state.stored_as_of) = (state.stored.saturating_sub(drained), (drained == 0).then_some(then));
        }
        if self.kind == Kind::Address {
            state.stored_as_of.get_or_insert_with(Instant::now);
        }
        state.stored += self.written.swap(0, Ordering::Relaxed);
        (state.stored, state.storage)
    }

    /// Says yes to one asker each time that it is time to ask the store.
    fn takes_on_recount(&self) -> bool {
        let mut state = self.state.lock();
        let after = if state.stored < state.storage / 2 { RECOUNT_AFTER.0 } else { RECOUNT_AFTER.1 };
        let is_due = self.kind == Kind::Account && state.stored_as_of.is_none_or(|then| then.elapsed() > after);
        if is_due {
            state.stored_as_of = Some(Instant::now());
        }
        is_due
    }

    fn is_idle(&self, retention: Duration) -> bool {
        let (is_drained, state) = (self.stored(retention).0 == 0, self.state.lock());
        let is_known_again = match self.kind {
            Kind::Address => is_drained,
            _ => state.stored_as_of.is_none_or(|then| then.elapsed() > RECOUNT_AFTER.0),
        };
        is_known_again
            && self.offers.is_empty()
            && state.paid_until < Some(Instant::now())
            && self.budgets().iter().all(|budget| budget.is_unused())
    }
}

impl Engine {
    /// Refuses more work for a caller whose tasks fill its part of the store.
    pub(super) async fn check_storage(&self, caller: &Caller<'_>) -> Result<(), Error> {
        let meter = caller.meter();
        if !meter.is_part() {
            return Ok(());
        }
        if meter.takes_on_recount() {
            meter.written.store(0, Ordering::Relaxed);
            let counted = self.store.stored_bytes(&caller.scope).await;
            let mut state = meter.state.lock();
            state.stored = counted.inspect_err(|_| state.stored_as_of = None).map_err(store_failed)?;
        }
        match meter.stored(caller.setup.retention.finished) {
            (stored, limit) if stored < limit => Ok(()),
            (_, limit) => {
                let cause = format!(
                    "The caller's tasks have reached its limit of {}; there is room as they expire",
                    ByteSize(limit)
                );
                Err(too_many(cause, Duration::from_mins(1)))
            }
        }
    }
}
