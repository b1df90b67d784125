//! The one place where payments are judged, whichever way they come.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use fondaco_evm::Outage;
use fondaco_pay::{Asset, Code, Entry, Fault, Offer, Payment, Stage, Terms, fingerprint, scheme, unix_time};
use fondaco_protocol::{Error, ErrorKind};
use fondaco_store::{Lookup, Scope, TaskId};
use futures_util::future::join_all;
use tokio::time::timeout;

use super::{
    Ledger, Payments, Tariff,
    cashier::Waiters,
    till::{Tendered, Till},
};
use crate::engine::store_failed;

/// How long a start or an offer waits for chains and facilitators. Those that are down are checked before their first payment.
pub(super) const BRIEF_PATIENCE: Duration = Duration::from_secs(5);

/// How long a buyer waits for them in all, since callers can queue behind one call that hangs.
const BUYERS_PATIENCE: Duration = Duration::from_secs(20);

pub(crate) struct Gate {
    pub(crate) ledger: Ledger,
    pub(super) tills: Tills,
    pub(super) waiters: Waiters,
}

pub(crate) struct Tills(pub(super) Vec<Till>);

/// What a payment is.
pub(crate) enum Verdict {
    /// Sound, and not claimed so far.
    Good(Box<Entry>),
    Refused(Fault),
    /// This task has claimed it. The payment is public once it is settled, and its secret id is not.
    Used {
        task: TaskId,
        has_its_id: bool,
    },
    /// Its secret id is that of another payment.
    Conflict,
}

impl Tills {
    pub(crate) fn new(payments: &Payments) -> Self {
        Self(payments.rails.iter().cloned().map(Till::new).collect())
    }

    /// Refuses settings that a chain or a facilitator contradicts.
    pub(crate) async fn check(&self, is_durable: bool) -> Result<(), String> {
        let check = async |till: &Till| {
            let network = &till.rail.network;
            match within(BRIEF_PATIENCE, till.mismatch()).await {
                Ok(Some(mismatch)) => return Err(mismatch.into()),
                Ok(None) => {
                    if let Some(chain) = &till.chain
                        && matches!(within(BRIEF_PATIENCE, chain.gas()).await, Ok(Some(0)))
                    {
                        tracing::warn!(%network, "the relayer_key has no gas, so payments fail until it has");
                    }
                }
                Err(error) => {
                    tracing::warn!(%network, %error, "payments cannot be checked, and are put off until they can")
                }
            }
            match is_durable || timeout(BRIEF_PATIENCE, till.is_local()).await.unwrap_or(false) {
                true => Ok(()),
                false => Err(format!(
                    "{network}: a store in memory forgets payments and debts, so it is only for a local chain, \
                     which an `rpc` must show it to be"
                )),
            }
        };
        join_all(self.0.iter().map(check)).await.into_iter().collect()
    }

    /// Whose these terms are to take, and their asset.
    pub(super) fn of(&self, terms: &Terms) -> Option<(&Till, &Asset)> {
        self.0.iter().find_map(|till| Some((till, till.asset_of(terms)?)))
    }

    pub(super) fn on_network_of(&self, terms: &Terms) -> Option<&Till> {
        self.0.iter().find(|till| till.rail.network == terms.network)
    }
}

impl Gate {
    pub(crate) fn new(ledger: Ledger, tills: Tills) -> Arc<Self> {
        Arc::new(Self { ledger, tills, waiters: Waiters::default() })
    }

    /// A fresh offer, as yet with no way to pay by a proof. Terms that lack a word from their facilitator are left out.
    pub(crate) async fn offer(&self, tariff: &Tariff, buyer: &Scope) -> Result<Offer, Error> {
        let (mut offer, mut outage) = (tariff.offer.clone(), None);
        for mut terms in std::mem::take(&mut offer.accepts) {
            match (terms.scheme.as_str(), self.tills.on_network_of(&terms).and_then(|till| till.facilitator.as_ref())) {
                (scheme::PROOF, _) => continue,
                (scheme::PREPAID, _) if buyer.is_anonymous() => continue,
                (scheme::PREPAID, _) | (_, None) => {}
                (scheme::EXACT, _) if terms.network.chain_id().is_some() => {}
                (name, Some(facilitator)) => {
                    let unlisted = || Outage(format!("the facilitator does not list {name} on {}", terms.network));
                    match within(BRIEF_PATIENCE, async { facilitator.kind(&terms).await?.ok_or_else(unlisted) }).await {
                        Ok(kind) => terms.extra = kind.extra.into_iter().chain(terms.extra).collect(),
                        Err(cause) => {
                            outage = Some(unavailable(&cause));
                            continue;
                        }
                    }
                }
            }
            offer.accepts.push(terms);
        }
        outage.filter(|_| offer.is_empty()).map_or(Ok(offer), Err)
    }

    /// Judges a payment against `offer`, which is our own record. It claims nothing.
    pub(crate) async fn judge(&self, offer: &Offer, payment: &Payment, buyer: &Scope) -> Result<Verdict, Error> {
        let find = async |lookup| self.ledger.find(lookup).await.map_err(store_failed);
        let used = |task: Option<TaskId>, has_its_id| {
            task.map_or(Verdict::Refused(Fault::duplicate()), |task| Verdict::Used { task, has_its_id })
        };
        let alias =
            payment.identifier.as_deref().map(|id| fingerprint(&[&buyer.agent, &buyer.tenant, &buyer.owner, id]));
        // Before the terms, which may have changed since.
        if let Some(alias) = &alias
            && let Some((earlier, task)) = find(Lookup::Alias(alias.clone())).await?
        {
            let is_same =
                Tendered::read(&earlier.terms, &Asset::default(), payment).is_ok_and(|it| it.entry.id == earlier.id);
            return Ok(if is_same { used(task, true) } else { Verdict::Conflict });
        }
        let (till, tendered) = match self.read(offer, payment) {
            Ok(read) => read,
            Err(fault) => return Ok(Verdict::Refused(fault)),
        };
        if let Some((earlier, task)) = find(Lookup::Payment(tendered.entry.id.clone())).await? {
            return Ok(used(task, alias.is_some() && earlier.alias == alias));
        }
        let mut entry =
            match within(BUYERS_PATIENCE, till.verify(tendered)).await.map_err(|outage| unavailable(&outage))? {
                Ok(entry) => entry,
                Err(fault) => return Ok(Verdict::Refused(fault)),
            };
        (entry.alias, entry.resource) = (alias, offer.resource.url.clone());
        (entry.tenant, entry.owner) = (buyer.tenant.clone(), buyer.owner.clone());
        if entry.terms.is_metered() {
            entry.stage = Stage::Held;
        }
        let shortfall = self.ledger.shortfall(&entry).await.map_err(store_failed)?;
        Ok(shortfall.map_or(Verdict::Good(Box::new(entry)), Verdict::Refused))
    }

    /// What each relayer has, in wei, as far as its chain answers within `patience`.
    pub(crate) async fn relayer_gas(&self, patience: Duration) -> Vec<(fondaco_pay::Network, u128)> {
        let ask = async |till: &Till| {
            Some((till.rail.network.clone(), within(patience, till.chain.as_ref()?.gas()).await.ok()??))
        };
        join_all(self.tills.0.iter().map(ask)).await.into_iter().flatten().collect()
    }

    fn read(&self, offer: &Offer, payment: &Payment) -> Result<(&Till, Tendered), Fault> {
        let mut readings = Vec::new();
        for terms in payment.terms_in(offer)? {
            if let Some((till, asset)) = self.tills.of(terms) {
                readings.push((till, Tendered::read(terms, asset, payment)?));
            }
        }
        readings.sort_by_cached_key(|(_, tendered)| std::cmp::Reverse(tendered.fit()));
        let withdrawn =
            || Fault::new(Code::SettlementFailed, "invalid_payment_requirements", "the offer has been withdrawn");
        readings.into_iter().next().ok_or_else(withdrawn)
    }
}

/// How long work may go on before a payment that is held must be settled. `None` if it cannot be held at all.
pub(crate) fn time_to_hold(entry: &Entry) -> Option<Duration> {
    let left = entry.authorization.as_ref()?.valid_before.saturating_sub(unix_time());
    left.checked_sub((left / 2).clamp(15, 60)).map(Duration::from_secs)
}

pub(super) async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, Outage>>) -> Result<T, Outage> {
    timeout(limit, work).await.unwrap_or_else(|_| Err(Outage(format!("there is no answer within {limit:?}"))))
}

/// Logs the cause, which is not for buyers.
pub(super) fn unavailable(outage: &Outage) -> Error {
    static LOGGED_IN_SECOND: AtomicU64 = AtomicU64::new(0);
    if LOGGED_IN_SECOND.swap(unix_time(), Ordering::Relaxed) != unix_time() {
        tracing::error!(error = %outage, "payments cannot be verified");
    }
    Error::new(ErrorKind::Unavailable, "Payments cannot be taken at the moment; send the same one again")
}
