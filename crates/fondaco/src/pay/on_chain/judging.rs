//! Whether a payment, or a rail's settings, are sound.

use std::time::Duration;

use fondaco_evm::Outage;
use fondaco_pay::{Asset, Code, Fault, Offer, Payment, Stage, fingerprint};
use fondaco_protocol::Error;
use fondaco_store::{Lookup, Scope, TaskId};
use futures_util::future::join_all;
use tokio::time::timeout;

use super::{BRIEF_PATIENCE, BUYERS_PATIENCE, Till, till::Tendered, unavailable, within};
use crate::{
    engine::store_failed,
    pay::{Gate, Tills, Verdict},
};

impl Tills {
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
}

impl Gate {
    /// Judges a payment against `offer`, which is our own record. It claims nothing.
    pub(crate) async fn judge(&self, offer: &Offer, payment: &Payment, buyer: &Scope) -> Result<Verdict, Error> {
        let behind = |_| unavailable(&Outage("the restored ledger is still being compared with the chain".into()));
        timeout(BRIEF_PATIENCE, self.caught_up.wait()).await.map_err(behind)?;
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
