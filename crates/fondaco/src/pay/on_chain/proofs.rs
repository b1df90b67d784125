//! Offers that are paid by a plain transfer. Nothing in such a transfer names its offer, so the amount must.

use std::time::Duration;

use fondaco_evm::{Hash, Outage};
use fondaco_pay::{
    Asset, Authorization, Code, Entry, Fault, Money, Offer, Payment, Stage, Terms, fingerprint, scheme, unix_time,
};
use fondaco_protocol::{Error, Micros};
use fondaco_store::Claim;
use serde_json::json;

use super::{BRIEF_PATIENCE, Till, unavailable, within};
use crate::pay::{Gate, Tariff};

/// How long an offer's amount is its own. Its claim lasts an hour more, for clocks that differ.
const LIFETIME: Duration = Duration::from_hours(24);
const MOST_DRAWS: usize = 32;

fn number(terms: &Terms, key: &str) -> u64 {
    terms.extra.get(key).and_then(|it| it.as_u64()).unwrap_or_default()
}

/// The entry that a proof would make. A transaction pays once, whatever else it holds.
pub(super) fn read(terms: &Terms, asset: &Asset, payment: &Payment) -> Option<Entry> {
    let mut entry = entry_of(terms, asset, payment.payload["txHash"].as_str()?.parse().ok()?);
    entry.payload = Some(payment.payload["nonce"].clone());
    Some(entry)
}

pub(super) fn entry_of(terms: &Terms, asset: &Asset, hash: Hash) -> Entry {
    let (hash, unused_at) = (hash.to_string(), Some(number(terms, "afterBlock")));
    let mut entry = Entry::named(id_of(terms, &hash), Stage::Pending, terms.clone(), asset);
    (entry.authorization, entry.transaction) =
        (Some(Authorization { nonce: hash.clone(), valid_before: 0, unused_at }), hash);
    entry
}

pub(super) fn id_of(terms: &Terms, name: &str) -> String {
    fingerprint(&[scheme::PROOF, terms.network.id(), name])
}

impl Till {
    pub(super) async fn prove(&self, mut entry: Entry) -> Result<Result<Entry, Fault>, Outage> {
        let terms = &entry.terms;
        if entry.payload.as_ref() != terms.extra.get("nonce") {
            return Ok(Err(Fault::unknown_nonce()));
        }
        if number(terms, "amountReservedUntil") < unix_time() {
            return Ok(Err(Fault::new(Code::ExpiredPayment, "payment_expired", "the offer is more than a day old")));
        }
        if let Some(mismatch) = self.mismatch().await? {
            return Err(Outage(mismatch.into()));
        }
        let chain = self.chain.as_ref().ok_or(Outage("there is no node to check a proof with".into()))?;
        let proven = chain.prove(entry.transaction.parse().unwrap_or_default(), terms, number(terms, "afterBlock"));
        Ok(proven.await?.map(|proven| {
            (entry.payer, entry.transfer) = (proven.payer.to_string(), Some(proven.transfer));
            entry.advance(Stage::Paid);
            entry
        }))
    }
}

impl Gate {
    /// Adds the tariff's ways to pay by a proof. Those of `earlier` stand, since their transfer may be under way.
    pub(crate) async fn add_proofs(
        &self,
        offer: &mut Offer,
        tariff: &Tariff,
        earlier: &Offer,
        nonce: &str,
    ) -> Result<(), Error> {
        let is_open = |it: &&Terms| it.scheme == scheme::PROOF && number(it, "amountReservedUntil") >= unix_time();
        let (mut proofs, mut outage) = (Vec::from_iter(earlier.accepts.iter().filter(is_open).cloned()), None);
        for terms in tariff.terms_by(scheme::PROOF) {
            if !proofs.iter().any(|it| (&it.network, &it.asset) == (&terms.network, &terms.asset)) {
                match within(BRIEF_PATIENCE, self.own_terms(terms.clone(), nonce)).await {
                    Ok(terms) => proofs.push(terms),
                    Err(cause) => outage = Some(unavailable(&cause)),
                }
            }
        }
        offer.accepts.append(&mut proofs);
        outage.filter(|_| offer.is_empty()).map_or(Ok(()), Err)
    }

    async fn own_terms(&self, mut terms: Terms, nonce: &str) -> Result<Terms, Outage> {
        let found = self.tills.of(&terms).and_then(|(till, asset)| Some((&till.rail, till.chain.as_ref()?, asset)));
        let (rail, chain, asset) = found.ok_or(Outage("no rail takes proofs".into()))?;
        // Until then, its transfer would be taken for one that the ledger had lost.
        self.caught_up.wait().await;
        let (price, after) = (terms.amount, chain.height().await?);
        for _ in 0..MOST_DRAWS {
            terms.amount = price.saturating_add(rand::random_range(1..=rail.proof_markup).into());
            let (asset_id, pay_to) = (terms.asset.to_lowercase(), terms.pay_to.to_lowercase());
            let name = fingerprint(&[terms.network.id(), &asset_id, &pay_to, &terms.amount.to_string()]);
            let expires = unix_time() + LIFETIME.as_secs();
            let fingerprint = u64::from_str_radix(&name[..16], 16).unwrap_or_default();
            let claim = Claim { fingerprint, expires: Micros((expires as i64 + 3600) * 1_000_000) };
            if self.ledger.store.claim_once(vec![claim]).await.map_err(|error| Outage(error.to_string()))? == [true] {
                let formatted = Money::of_atomic(terms.amount, asset.decimals).unwrap_or_default().to_string();
                let extra = json!({
                    "nonce": nonce, "decimals": asset.decimals, "minConfirmations": rail.confirmations,
                    "amountFormatted": formatted, "symbol": asset.symbol, "afterBlock": after, "amountReservedUntil": expires,
                });
                terms.extra.extend(extra.as_object().cloned().unwrap_or_default());
                return Ok(terms);
            }
        }
        Err(Outage("the day's offers have used up the amounts that `proof_markup` allows".into()))
    }
}
