//! Bringing the ledger of a restored store up to date with the chains.

use std::{collections::HashSet, sync::Arc, time::Duration};

use fondaco_evm::{Chain, Received, Sought};
use fondaco_pay::{Asset, Entry, Outcome, Stage, scheme};
use fondaco_protocol::Micros;
use tokio::time::sleep;

use super::proofs;
use crate::pay::{Books, Gate, Ledger, Rail, books::Result};

/// No authorization lasts longer, so an older entry that is closed has no transfer still to come.
const LONGEST_AUTHORIZATION: Duration = Duration::from_hours(26);

impl Books {
    /// Adds the transfers to `rail` since this time that the ledger lacks, as payments that wait for review. Gives those,
    /// or `None` if there is no node for it.
    pub async fn recover(&self, rail: &Rail, since: Micros) -> Result<Option<Vec<Entry>>> {
        self.ledger.doubt_the_pending(since).await?;
        let Some(chain) = self.chain(&rail.network, None).await? else { return Ok(None) };
        self.ledger.recover(&chain, rail, since).await.map(Some)
    }
}

impl Ledger {
    /// What was still to be settled at the time of the copy may have been since, so no refusal of it can be believed.
    async fn doubt_the_pending(&self, copied_at: Micros) -> Result<()> {
        for (id, _) in self.store.due_payments().await? {
            let is_doubtful = |it: &Entry| it.stage == Stage::Pending && it.created <= copied_at.0;
            if let Some(mut entry) = self.get(&id).await?.filter(is_doubtful) {
                entry.advance(Stage::Settling);
                self.post(&mut entry).await?;
            }
        }
        Ok(())
    }

    async fn recover(&self, chain: &Chain, rail: &Rail, since: Micros) -> Result<Vec<Entry>> {
        let (mut found, mut added) = (Vec::new(), Vec::new());
        for (asset, (token, payee)) in
            rail.assets.iter().filter_map(|it| Some((it, (it.address.parse().ok()?, rail.pay_to.parse().ok()?))))
        {
            found.extend(
                chain.takings(token, payee, since.0 as u64 / 1_000_000).await?.into_iter().map(|it| (asset, it)),
            );
        }
        // After the search, since a signed payment is in the ledger before it is on the chain.
        let known = self.transfers_since(chain, rail, since.minus(LONGEST_AUTHORIZATION)).await?;
        for (asset, received) in found {
            let mut entry = entry_for(rail, asset, &received);
            if known.contains(&key_of(&entry.transaction, &entry.payer)) {
                continue;
            }
            // A transaction can hold several.
            if self.get(&entry.id).await?.is_some() {
                entry.id = proofs::id_of(&entry.terms, &received.transfer);
            }
            if self.post(&mut entry).await? {
                added.push(entry);
            }
        }
        Ok(added)
    }

    /// The transactions and payers of what has been paid, be it that the ledger has yet to learn so.
    async fn transfers_since(&self, chain: &Chain, rail: &Rail, since: Micros) -> Result<HashSet<String>> {
        let (mut known, mut page) = (HashSet::new(), self.page_from(since).await?);
        while !page.is_empty() {
            for entry in page.iter().filter(|it| it.terms.network == rail.network && it.number.is_none()) {
                match Sought::of(entry).filter(|_| !entry.stage.has_moved()) {
                    Some(sought) => {
                        if let Some(Outcome::Paid { transaction, .. }) = chain.look_up_with(&sought, 1).await? {
                            known.insert(key_of(&transaction, &entry.payer));
                        }
                    }
                    None if entry.note != FOUND => _ = known.insert(key_of(&entry.transaction, &entry.payer)),
                    None => {}
                }
            }
            page = self.page_after(page.last()).await?;
        }
        Ok(known)
    }
}

const FOUND: &str = "the chain has this payment, and the restored ledger did not";

fn key_of(transaction: &str, payer: &str) -> String {
    format!("{transaction} {payer}").to_lowercase()
}

/// In the form of a proof, so that its hash cannot be shown as one.
fn entry_for(rail: &Rail, asset: &Asset, received: &Received) -> Entry {
    let terms = rail.terms(scheme::PROOF, asset, received.amount, Duration::ZERO);
    let mut entry = proofs::entry_of(&terms, asset, received.transaction);
    entry.authorization.iter_mut().for_each(|it| it.unused_at = received.block.checked_sub(1));
    (entry.payer, entry.transfer, entry.note) =
        (received.payer.to_string(), Some(received.transfer.clone()), FOUND.into());
    entry.advance(Stage::Review);
    entry
}

impl Gate {
    /// If the store is a copy, takes in the payments that it lacks. No new one is taken until then.
    pub(crate) async fn catch_up(self: Arc<Self>) {
        while let Err(error) = self.try_to_catch_up().await {
            tracing::warn!(%error, "the ledger cannot be compared with the chain yet, so payments wait");
            sleep(Duration::from_secs(1)).await;
        }
        let _ = self.caught_up.set(());
    }

    async fn try_to_catch_up(&self) -> Result<()> {
        let tills = Vec::from_iter(self.tills.0.iter().filter(|till| till.rail.is_on_chain()));
        let since = if tills.is_empty() { None } else { self.ledger.copied_at().await? };
        let Some(since) = since else { return Ok(()) };
        self.ledger.doubt_the_pending(since).await?;
        for till in &tills {
            let (network, Some(chain)) = (&till.rail.network, &till.chain) else {
                tracing::warn!(network = %till.rail.network, "the store is a copy, and may lack payments; run `fondaco ledger reconcile --rpc`");
                continue;
            };
            let added = self.ledger.recover(chain, &till.rail, since).await?.len();
            if added > 0 {
                tracing::warn!(%network, added, "the chain has payments that the store lacked, which now wait for review");
            }
        }
        if tills.iter().all(|till| till.chain.is_some() || till.rail.network.chain_id().is_none()) {
            self.ledger.forget_copying().await?;
        }
        Ok(())
    }
}
