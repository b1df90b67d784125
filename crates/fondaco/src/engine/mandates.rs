//! Demanding an AP2 mandate of a payment, and signing the receipt.

use fondaco_pay::{
    Code, Entry, Fault,
    ap2::{self, Demand, Paid, Presented, Refusal},
    unix_time,
};
use fondaco_protocol::Error;

use super::{Caller, Engine, store_failed};
use crate::agent::Served;

/// Why a mandate was not taken, and the signed receipt that says so.
pub(super) type Rebuff = (Fault, Option<String>);

impl Caller<'_> {
    /// What a mandate must name, for the sale that has this nonce.
    pub(super) fn demand(&self, nonce: String) -> Demand {
        let payee_website = self.setup.guard.public_url.as_ref().map(|url| url.origin().ascii_serialization());
        Demand {
            audience: self.agent.identity.did().into(),
            nonce,
            payee_name: self.agent.card.name.clone(),
            payee_website,
        }
    }
}

impl Engine {
    /// Makes `entry` count towards the limits of the mandate, if that approves it and has room for it.
    pub(super) async fn check_mandate(
        &self,
        caller: &Caller<'_>,
        demand: &Demand,
        shown: Option<Presented>,
        entry: &mut Entry,
    ) -> Result<Result<(), Rebuff>, Error> {
        let Some(shown) = shown else {
            let missing = Fault::new(Code::SettlementFailed, "mandate_required", "it needs an AP2 payment mandate");
            return Ok(Err((missing, None)));
        };
        let (fault, refusal) = match demand.check(&shown, &caller.setup.payments.mandate_keys, entry, unix_time()) {
            Err(refusal) => (Fault::from(&refusal), refusal),
            Ok(()) => match self.gate.ledger.shortfall(entry).await.map_err(store_failed)? {
                None => return Ok(Ok(())),
                Some(fault) => (fault.clone(), Refusal::mismatch(&fault.detail)),
            },
        };
        Ok(Err((fault, sign(caller.agent, &ap2::reference(&shown.payment), Err(&refusal)).await)))
    }
}

/// The receipt of a payment that a mandate has allowed.
pub(super) async fn attest(agent: &Served, entry: &Entry) -> Option<String> {
    if entry.mandate.is_empty() || entry.fault.is_some() {
        return None;
    }
    let confirmation = if entry.transaction.is_empty() { &entry.id } else { &entry.transaction }.clone();
    sign(agent, &entry.mandate, Ok(Paid { payment_id: entry.id.clone(), confirmation })).await
}

async fn sign(agent: &Served, reference: &str, outcome: Result<Paid, &Refusal>) -> Option<String> {
    let identity = &agent.identity;
    let signed = ap2::receipt(&*identity.key().signer, identity.did(), reference, unix_time(), outcome).await;
    signed.inspect_err(|error| tracing::error!(%error, "a mandate's receipt cannot be signed")).ok()
}
