//! The one place where payments are judged, whichever way they come.

use std::{sync::Arc, time::Duration};

use fondaco_pay::{Asset, Entry, Fault, Offer, Terms, scheme, unix_time};
use fondaco_protocol::Error;
use fondaco_store::{Scope, TaskId};
use tokio::sync::SetOnce;

use super::{Ledger, Payments, Tariff, Till, cashier::Waiters};

pub(crate) struct Gate {
    pub(crate) ledger: Ledger,
    pub(super) tills: Tills,
    pub(super) waiters: Waiters,
    /// Set once the ledger is known to lack no payment that a chain has.
    pub(super) caught_up: SetOnce<()>,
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

    /// Whose these terms are to take, and their asset.
    pub(super) fn of(&self, terms: &Terms) -> Option<(&Till, &Asset)> {
        self.0.iter().find_map(|till| Some((till, till.rail.asset_of(terms)?)))
    }

    pub(super) fn on_network_of(&self, terms: &Terms) -> Option<&Till> {
        self.0.iter().find(|till| till.rail.network == terms.network)
    }
}

impl Gate {
    pub(crate) fn new(ledger: Ledger, tills: Tills) -> Arc<Self> {
        Arc::new(Self { ledger, tills, waiters: Waiters::default(), caught_up: SetOnce::new() })
    }

    /// A fresh offer, as yet with no way to pay by a proof. Terms that lack a word from their facilitator are left out.
    pub(crate) async fn offer(&self, tariff: &Tariff, buyer: &Scope) -> Result<Offer, Error> {
        let (mut offer, mut outage) = (tariff.offer.clone(), None);
        for mut terms in std::mem::take(&mut offer.accepts) {
            let completed = match (terms.scheme.as_str(), self.tills.on_network_of(&terms)) {
                (scheme::PROOF, _) => continue,
                (scheme::PREPAID, _) if buyer.is_anonymous() => continue,
                (scheme::PREPAID, _) | (_, None) => Ok(()),
                (_, Some(till)) => till.complete(&mut terms).await,
            };
            match completed {
                Ok(()) => offer.accepts.push(terms),
                Err(error) => outage = Some(error),
            }
        }
        outage.filter(|_| offer.is_empty()).map_or(Ok(offer), Err)
    }
}

/// How long work may go on before a payment that is held must be settled. `None` if it cannot be held at all.
pub(crate) fn time_to_hold(entry: &Entry) -> Option<Duration> {
    let left = entry.authorization.as_ref()?.valid_before.saturating_sub(unix_time());
    left.checked_sub((left / 2).clamp(15, 60)).map(Duration::from_secs)
}
