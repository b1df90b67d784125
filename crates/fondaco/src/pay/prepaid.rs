//! Paying out of a balance. The store refuses a debit that is not covered, so a look beforehand is only for choosing.

use fondaco_pay::{Entry, Offer, Stage, Terms, scheme};
use fondaco_protocol::Error;
use fondaco_store::Scope;

use super::{Gate, Verdict};
use crate::engine::store_failed;

impl Gate {
    /// The entry that would pay `terms` out of the buyer's balance.
    pub(crate) fn debit(&self, offer: &Offer, terms: &Terms, buyer: &Scope) -> Option<Box<Entry>> {
        let (_, asset) = self.tills.of(terms).filter(|_| terms.scheme == scheme::PREPAID && !buyer.is_anonymous())?;
        let stage = if terms.is_metered() { Stage::Held } else { Stage::Paid };
        let mut entry = Box::new(Entry::fresh(stage, terms.clone(), asset));
        (entry.tenant, entry.owner, entry.resource) =
            (buyer.tenant.clone(), buyer.owner.clone(), offer.resource.url.clone());
        Some(entry)
    }

    /// Whether one of the buyer's balances covers the offer. `None` if it cannot be paid that way at all.
    pub(crate) async fn draw(&self, offer: &Offer, buyer: &Scope) -> Result<Option<Verdict>, Error> {
        let mut verdict = None;
        for entry in offer.accepts.iter().filter_map(|terms| self.debit(offer, terms, buyer)) {
            match self.ledger.shortfall(&entry).await.map_err(store_failed)? {
                None => return Ok(Some(Verdict::Good(entry))),
                Some(fault) => verdict = Some(Verdict::Refused(fault)),
            }
        }
        Ok(verdict)
    }
}
