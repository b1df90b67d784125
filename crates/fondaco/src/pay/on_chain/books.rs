//! What an operator does with the ledger and a chain together.

use fondaco_evm::{Chain, Hash, Key, Sought, Transfer};
use fondaco_pay::{
    Authorization, Code, Entry, Fault, Network, Outcome, Signer as _, Stage, Terms, fingerprint, is_same, scheme,
    unix_time,
};
use url::Url;

use crate::pay::{
    Books,
    books::{Result, refuse},
};

/// Geth finds a transaction by its hash for 2,350,000 blocks, which is under a week on the quickest chains.
const INDEXED_SECONDS: u64 = 6 * 24 * 3600;

/// What the chain says of an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Finding {
    /// The same as the ledger.
    Agrees,
    /// More than the ledger did, which now says so too.
    Updated,
    /// Nothing final yet.
    Open,
    /// There is no node for its network, the node has forgotten it, or we cannot read its payload.
    Unchecked,
    /// The ledger has a transfer that the chain has not.
    Disagrees,
}

impl Books {
    /// Reads `network` through the node at `rpc`, and counts a transfer once its block has `confirmations`.
    #[must_use]
    pub fn node(mut self, network: Network, rpc: Url, confirmations: u64) -> Self {
        self.nodes.retain(|node| node.0 != network);
        self.nodes.push((network, rpc, confirmations));
        self
    }

    /// Checks every entry against its chain, and tells of each. Outcomes that the ledger lacks are written into it.
    pub async fn reconcile(&self, mut tell: impl FnMut(&Entry, Finding)) -> Result<()> {
        let mut chains = Vec::new();
        for (network, ..) in &self.nodes {
            chains.extend(self.chain(network, None).await?.map(|chain| (network, chain)));
        }
        let mut page = self.ledger.page_after(None).await?;
        while !page.is_empty() {
            let is_on_a_chain =
                |it: &&mut Entry| it.terms.scheme != scheme::PREPAID && (!it.is_unattended || !it.payer.is_empty());
            for entry in page.iter_mut().filter(is_on_a_chain) {
                let finding =
                    match chains.iter().find(|(network, _)| **network == entry.terms.network).zip(Sought::of(entry)) {
                        Some(((_, chain), sought)) => self.compare(entry, chain, &sought).await?,
                        None => Finding::Unchecked,
                    };
                tell(entry, finding);
            }
            page = self.ledger.page_after(page.last()).await?;
        }
        Ok(())
    }

    async fn compare(&self, entry: &mut Entry, chain: &Chain, sought: &Sought) -> Result<Finding> {
        if entry.stage.has_moved() {
            let is_old = entry.made() + INDEXED_SECONDS < unix_time();
            let missing =
                |count: Option<usize>| if count.is_none() && is_old { Finding::Unchecked } else { Finding::Disagrees };
            if entry.stage == Stage::Refunded
                && let count @ (None | Some(0)) = chain.transfers_in(&entry.refund, &sought.reversed()).await?
            {
                return Ok(missing(count));
            }
            let count = chain.transfers_in(&entry.transaction, sought).await?;
            if entry.amount() == 0 || count > Some(0) {
                return Ok(Finding::Agrees);
            }
            let Some(Outcome::Paid { transaction, transfer, .. }) = chain.look_up(sought).await? else {
                return Ok(missing(count));
            };
            if is_same(&transaction, &entry.transaction) {
                return Ok(Finding::Agrees);
            }
            (entry.transaction, entry.transfer) = (transaction, transfer);
            return Ok(if self.ledger.post(entry).await? { Finding::Updated } else { Finding::Disagrees });
        }
        // A payment that is held is its task's to change.
        let outcome = if entry.stage == Stage::Held { None } else { chain.look_up(sought).await? };
        match (outcome, entry.stage) {
            (None | Some(Outcome::Dead(_)), Stage::Void) => Ok(Finding::Agrees),
            (None, _) => Ok(Finding::Open),
            (Some(outcome), _) => {
                entry.conclude(outcome);
                Ok(if self.ledger.post(entry).await? { Finding::Updated } else { Finding::Open })
            }
        }
    }

    /// Says that a payment whose outcome was unknown was made in `transaction`. Its task then goes on.
    pub async fn confirm(&self, id: &str, transaction: &str) -> Result<Entry> {
        let mut entry = self.entry(id, &[Stage::Settling, Stage::Failed, Stage::Void, Stage::Signed]).await?;
        let outcome = match self.chain(&entry.terms.network, None).await?.zip(Sought::of(&entry)) {
            Some((chain, sought)) => match chain.look_up(&sought).await? {
                Some(paid @ Outcome::Paid { .. }) => paid,
                _ => return refuse("the chain does not have this payment"),
            },
            None if entry.terms.network.chain_id().is_some() && transaction.parse::<Hash>().is_err() => {
                return refuse("expected a transaction's hash: 0x and 64 hex digits");
            }
            None => {
                let transfer = entry.authorization.is_none().then(|| transaction.into());
                Outcome::Paid { transaction: transaction.into(), payer: None, transfer, amount: None }
            }
        };
        entry.conclude(outcome);
        self.post(entry).await
    }

    /// Notes a refund that was made by other means.
    pub async fn record_refund(&self, id: &str, transaction: &str) -> Result<Entry> {
        let mut entry = self.entry(id, &[Stage::RefundOwed, Stage::Review, Stage::Refunding]).await?;
        if entry.terms.scheme == scheme::PREPAID {
            return refuse("a payment from a balance goes back there, with no transaction");
        }
        if let Some((chain, sought)) = self.chain(&entry.terms.network, None).await?.zip(Sought::of(&entry))
            && chain.transfers_in(transaction, &sought.reversed()).await?.unwrap_or(0)
                <= self.refunds_like(&entry, transaction).await?
        {
            return refuse(format!(
                "that transaction does not send {} {} to {}, or not for this payment",
                entry.money(),
                entry.symbol,
                entry.payer
            ));
        }
        entry.refund = transaction.into();
        entry.advance(Stage::Refunded);
        self.post(entry).await
    }

    /// How many refunds of this amount to this payer have been put down to `transaction`.
    async fn refunds_like(&self, entry: &Entry, transaction: &str) -> Result<usize> {
        let is_like =
            |it: &&Entry| is_same(&it.refund, transaction) && it.payer == entry.payer && it.amount() == entry.amount();
        let (mut count, mut page) = (0, self.ledger.page_after(None).await?);
        while !page.is_empty() {
            count += page.iter().filter(is_like).count();
            page = self.ledger.page_after(page.last()).await?;
        }
        Ok(count)
    }

    /// Sends the amount back to the payer from the account of `key`, which also pays the gas.
    ///
    /// The refund is an authorization whose nonce comes from the payment's transfer. So however often this is called,
    /// wherever it is cut short, and from whichever copy of the ledger, the token pays it once.
    pub async fn pay_refund(&self, id: &str, key: &Key) -> Result<Entry> {
        let mut entry = self.entry(id, &[Stage::RefundOwed, Stage::Review, Stage::Refunding]).await?;
        let mut terms = Terms { pay_to: entry.payer.clone(), amount: entry.amount(), ..entry.terms.clone() };
        if terms.scheme == scheme::PROOF {
            terms.scheme = scheme::EXACT.into();
        }
        let chain = self.chain(&terms.network, Some(key.clone())).await?.filter(|_| key.can_pay(&terms));
        let Some(chain) = chain else {
            return refuse("paying a refund needs an EIP-3009 asset, and an rpc for its network");
        };
        let (sender, mut draft) = key.draft(&terms);
        let Some(paid) = Sought::of(&entry) else { return refuse("the payment is not one of a token") };
        if entry.transfer.is_none()
            && let Some(Outcome::Paid { transfer, .. }) = chain.look_up(&paid).await?
        {
            entry.transfer = transfer;
        }
        let Some(name) = &entry.transfer else { return refuse("the chain does not have this payment") };
        draft.nonce = format!("0x{}{}", fingerprint(&["refund", name]), fingerprint(&[terms.network.id(), name]));
        let unsent = |fault: &Fault, sender: &str, symbol: &str| {
            let lack = if fault.code == Code::InsufficientFunds { symbol } else { "gas" };
            format!("the refund was not sent ({}); see that {sender} has {lack}, and try again", fault.reason)
        };
        let transfer = key.sign(&terms, &draft).await.ok().and_then(|payload| Transfer::read(&terms, &payload));
        let Some(transfer) = transfer else { return refuse("the refund cannot be signed") };
        let refund_after = |unused_at| {
            let draft = Some(Authorization { unused_at, ..draft.clone() });
            Sought::of(&Entry::new(Stage::Signed, terms.clone(), &Default::default(), sender.clone(), draft))
        };
        let Some(sought) = refund_after(None) else { return refuse("the refund cannot be signed") };
        if entry.refund_start.is_none() && chain.unused_at(&sought).await?.is_none() {
            // It was paid after this ledger was copied.
            entry.refund_start = Some((sender.clone(), chain.start_of(&paid).await?));
        }
        // Before the refund is tied to this key.
        if entry.refund_start.is_none() {
            let lacks_gas = (chain.gas().await? == Some(0)).then(Fault::ours);
            if let Some(fault) = chain.verify(&transfer, &terms, false, &[]).await?.err().or(lacks_gas) {
                return refuse(unsent(&fault, &sender, &entry.symbol));
            }
        }
        let (first_sender, since) = entry.refund_start.get_or_insert((sender.clone(), chain.height().await?)).clone();
        if first_sender != sender {
            return refuse(format!(
                "this refund was begun from {first_sender}; go on with that key, or it could be paid twice"
            ));
        }
        entry.advance(Stage::Refunding);
        entry = self.post(entry).await?;
        let sought = refund_after(Some(since)).unwrap_or(sought);
        match chain.settle(&transfer, &terms, &sought, [0; 2], false).await {
            Outcome::Paid { transaction, .. } => entry.refund = transaction,
            Outcome::Refused(fault) | Outcome::Dead(fault) => {
                return refuse(unsent(&fault, &first_sender, &entry.symbol));
            }
        }
        entry.advance(Stage::Refunded);
        self.post(entry).await
    }

    pub(super) async fn chain(&self, network: &Network, relayer: Option<Key>) -> Result<Option<Chain>> {
        let node = self.nodes.iter().find(|node| node.0 == *network).zip(network.chain_id());
        let Some(((_, url, confirmations), id)) = node else { return Ok(None) };
        let chain = Chain::new(id, url.clone(), *confirmations, relayer);
        match chain.other_id().await? {
            Some(other) => refuse(format!("the node of {network} has the chain id {other}, not {id}")),
            None => Ok(Some(chain)),
        }
    }
}
