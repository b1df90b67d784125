//! What an operator does with the ledger.

use std::time::Duration;

use fondaco_pay::{Asset, Entry, Fault, Outcome, Stage, scheme};
use fondaco_store::StoreError;

use super::{Ledger, Rail};

/// A ledger, and the nodes to check it against. It works whether or not a server is running.
pub struct Books {
    pub(super) ledger: Ledger,
    pub(super) nodes: Vec<(fondaco_pay::Network, url::Url, u64)>,
}

/// Why the books were not changed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BooksError {
    /// It cannot be done to this payment.
    #[error("{0}")]
    Refused(String),
    /// The store failed.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The node failed.
    #[cfg(feature = "evm")]
    #[error(transparent)]
    Node(#[from] fondaco_evm::Outage),
}

pub(super) type Result<T> = std::result::Result<T, BooksError>;

pub(super) fn refuse<T>(cause: impl Into<String>) -> Result<T> {
    Err(BooksError::Refused(cause.into()))
}

impl Books {
    /// With no nodes yet.
    pub fn new(ledger: Ledger) -> Self {
        Self { ledger, nodes: Vec::new() }
    }

    /// Says that a payment whose outcome was unknown was not made. Its task then fails.
    pub async fn void(&self, id: &str) -> Result<Entry> {
        let mut entry = self.entry(id, &[Stage::Pending, Stage::Settling, Stage::Signed]).await?;
        entry.note = "the operator says that it was not paid".into();
        // One of a buyer's is watched for as long as it could still land.
        entry.conclude(if entry.stage == Stage::Signed { Outcome::Dead } else { Outcome::Refused }(Fault::ours()));
        self.post(entry).await
    }

    /// Adds `amount`, in atomic units, to the prepaid balance of this tenant and owner.
    pub async fn grant(
        &self,
        whose: (&str, &str),
        rail: &Rail,
        asset: &Asset,
        amount: u128,
        note: &str,
    ) -> Result<Entry> {
        let (tenant, owner) = whose;
        if owner.is_empty() || [tenant, owner].iter().any(|name| name.contains(char::is_control)) {
            return refuse("credit needs an owner, whose name has no control character");
        }
        if amount >= super::MOST_UNITS {
            return refuse("the amount is too large");
        }
        let mut entry =
            Entry::fresh(Stage::Credited, rail.terms(scheme::PREPAID, asset, amount, Duration::ZERO), asset);
        (entry.tenant, entry.owner, entry.note) = (tenant.into(), owner.into(), note.into());
        self.post(entry).await
    }

    /// Puts a prepaid payment that waits for review back into its balance.
    pub async fn credit_refund(&self, id: &str) -> Result<Entry> {
        let mut entry = self.entry(id, &[Stage::Review]).await?;
        if entry.terms.scheme != scheme::PREPAID {
            return refuse("the payment did not come from a balance");
        }
        entry.advance(Stage::Refunded);
        self.post(entry).await
    }

    /// Keeps a payment that waits for review.
    pub async fn keep(&self, id: &str) -> Result<Entry> {
        let mut entry = self.entry(id, &[Stage::Review]).await?;
        entry.advance(Stage::Earned);
        self.post(entry).await
    }

    pub(super) async fn entry(&self, id: &str, allowed: &[Stage]) -> Result<Entry> {
        let Some(entry) = self.ledger.get(id).await? else { return refuse(format!("there is no payment {id}")) };
        if allowed.contains(&entry.stage) {
            return Ok(entry);
        }
        let allowed = Vec::from_iter(allowed.iter().map(Stage::to_string)).join(", ");
        refuse(format!("the payment is {}, and this is for one that is: {allowed}", entry.stage))
    }

    pub(super) async fn post(&self, mut entry: Entry) -> Result<Entry> {
        match self.ledger.post(&mut entry).await? {
            true => Ok(entry),
            false => refuse("the payment has changed meanwhile, or its transaction is credited to another"),
        }
    }
}
