//! Paying within a budget. A payment is in the book before it is signed, so no crash and no other process can pass a cap.

use std::{sync::Arc, time::Duration};

use fondaco_identity::Identity;
use fondaco_pay::{
    Book, Bound, Budget, Entry, Fault, Outcome, Payment, Quote, Receipt, Signer, Stage, Terms,
    ap2::{self, Demand, Grant, Presented},
    fingerprint, scheme, unix_time,
};
use futures_util::future::BoxFuture;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use url::{Position, Url};

use crate::{
    Error, Escort,
    spent::{Spent, can_be_sent_again},
};

/// Before a refusal the book is read afresh, for payments that have been found void, but not more often than this.
const REREAD_AFTER: Duration = Duration::from_secs(1);

type Ask = dyn Fn(Quote) -> BoxFuture<'static, bool> + Send + Sync;

/// A key, what it may spend, and the book of what it has spent. Clones share all three.
#[derive(Clone)]
pub struct Wallet {
    signer: Arc<dyn Signer>,
    budget: Arc<Budget>,
    book: Arc<dyn Book>,
    spent: Arc<Mutex<Spent>>,
    ask: Option<Arc<Ask>>,
    mandate: Option<Arc<(Grant, Identity)>>,
}

/// A payment that has been signed.
pub(crate) struct Signed {
    pub(crate) entry: Entry,
    /// x402's `PaymentPayload`.
    pub(crate) payment: Value,
    pub(crate) mandates: Option<Presented>,
}

impl Signed {
    pub(crate) fn is_proof(&self) -> bool {
        self.entry.terms.scheme == scheme::PROOF
    }
}

impl Wallet {
    /// Pays with `signer` as far as `budget` allows. The caps count all that is in `book`, whoever put it there.
    pub fn new(signer: impl Signer + 'static, budget: Budget, book: impl Book + 'static) -> Self {
        let spent = Arc::new(Mutex::new(Spent::new()));
        Self {
            signer: Arc::new(signer),
            budget: Arc::new(budget),
            book: Arc::new(book),
            spent,
            ask: None,
            mandate: None,
        }
    }

    /// Where there is no budget, pays if `ask` says yes.
    #[must_use]
    pub fn asking<Asking>(self, ask: impl Fn(Quote) -> Asking + Send + Sync + 'static) -> Self
    where
        Asking: Future<Output = bool> + Send + 'static,
    {
        Self { ask: Some(Arc::new(move |quote| Box::pin(ask(quote)))), ..self }
    }

    /// Pays only as far as a user's AP2 mandate allows too, and shows that where a seller asks. `agent` is its holder.
    #[must_use]
    pub fn bound_by(self, grant: Grant, agent: Identity) -> Self {
        Self { mandate: Some(Arc::new((grant, agent))), ..self }
    }

    /// Makes a payment for the first of the offer's terms that is allowed. `seller` is where it will be sent.
    ///
    /// If `task` has had one that the seller has neither taken nor refused, that is given again.
    pub(crate) async fn pay(
        &self,
        offer: &Value,
        seller: &Url,
        task: Option<&str>,
        escort: Option<&dyn Escort>,
    ) -> Result<Signed, Error> {
        let (quote, accepted) = self.choose(offer, seller.host_str().unwrap_or_default()).map_err(Error::Unpaid)?;
        if let Some(escort) = escort {
            escort.allow(&quote, task).await.map_err(Error::Unpaid)?;
        }
        let task = task.or(escort.map(Escort::key));
        self.pay_or_say_why(offer, (quote, accepted), seller, task).await.map_err(Error::Unpaid)
    }

    async fn pay_or_say_why(
        &self,
        offer: &Value,
        (quote, accepted): (Quote, &Value),
        seller: &Url,
        task: Option<&str>,
    ) -> Result<Signed, String> {
        let (origin, demand) = (&seller[..Position::BeforePath], Demand::of(offer));
        if demand.is_some() && self.mandate.is_none() {
            return Err(format!("it costs {quote}, and needs an AP2 mandate, which this wallet lacks"));
        }
        let (task, is_proof) = (task.map(|id| fingerprint(&[origin, id])), quote.terms.scheme == scheme::PROOF);
        // A transfer is never made twice for one offer, whatever the seller has said of it.
        let is_unrefused = offer["error"].as_str().is_none_or(|error| error.starts_with(&Fault::overdrawn().reason));
        let earlier = match task.as_ref().filter(|_| is_proof || is_unrefused) {
            Some(task) => self.unanswered(task).await?.filter(can_be_sent_again),
            None => None,
        };
        if let Some(made) = earlier.as_ref().filter(|it| it.authorization.is_none() && it.terms != quote.terms) {
            return Err(format!("the task has been paid in {}, and the seller now asks for more", made.transaction));
        }
        if let Some(Entry { id, .. }) =
            earlier.as_ref().filter(|it| it.authorization.is_none() && it.transaction.is_empty())
        {
            return Err(format!("a transfer for this task may have been sent; if it was not, void the payment {id}"));
        }
        let earlier = earlier.filter(|it| it.terms == quote.terms);
        let (entry, payload) = match earlier {
            Some(entry) => {
                let payload = match &entry.authorization {
                    Some(draft) => self.signer.sign(&entry.terms, draft).await?,
                    None => json!({"nonce": entry.terms.extra.get("nonce"), "txHash": entry.transaction}),
                };
                (entry, payload)
            }
            None => {
                self.approve(&quote).await?;
                let (payer, draft) = self.signer.draft(&quote.terms);
                let mut entry = Entry::new(Stage::Signed, quote.terms, &quote.asset, payer, Some(draft.clone()));
                entry.resource = format!("{origin}{}", &seller[Position::BeforePath..Position::AfterPath]);
                entry.task = task.unwrap_or_default();
                entry.authorization.take_if(|_| is_proof);
                self.bind(&mut entry, demand.as_ref(), quote.asset.dollar)?;
                self.reserve(&mut entry).await?;
                let payload = self.signer.sign(&entry.terms, &draft).await?;
                if let Some(hash) = payload["txHash"].as_str().filter(|_| is_proof) {
                    self.record_as_spent(&mut entry, hash).await;
                    self.spent.lock().await.unanswered.insert(entry.task.clone(), entry.clone());
                }
                (entry, payload)
            }
        };
        let mut mandates = None;
        if let Some((demand, (grant, agent))) = demand.zip(self.mandate.as_deref()) {
            let purchase = demand.purchase(&entry);
            let closed =
                ap2::close(grant, &*agent.key().signer, &purchase, &demand.audience, &demand.nonce, unix_time());
            let payment = closed.await.map_err(|error| error.to_string())?;
            mandates = Some(Presented { payment, checkout: Some(grant.checkout.clone()) });
        }
        let identifier = format!("pay_{:032x}", rand::random::<u128>());
        self.spent.lock().await.last = Some(entry.clone());
        self.signer.landed(&entry.terms, &payload).await;
        Ok(Signed { payment: Payment::write(offer, accepted, payload, &identifier), entry, mandates })
    }

    async fn approve(&self, quote: &Quote) -> Result<(), String> {
        match &self.ask {
            _ if self.budget.is_set() => Ok(()),
            Some(ask) => ask(quote.clone()).await.then_some(()).ok_or_else(|| format!("{quote} was declined")),
            None => Err(format!("it costs {quote}, and there is no budget: set `total` or `per_period`")),
        }
    }

    /// Refuses what the mandate does not allow, and makes the rest count towards its limits.
    fn bind(&self, entry: &mut Entry, demand: Option<&Demand>, is_in_dollars: bool) -> Result<(), String> {
        let Some((grant, _)) = self.mandate.as_deref() else { return Ok(()) };
        if !is_in_dollars {
            return Err("the mandate counts dollars, and the asset is not known to be worth one".into());
        }
        // A seller's word for its own name and site proves nothing to its buyer, so only its address can match.
        let (audience, payee_name, payee_website) = Default::default();
        let nonce = demand.map_or(&entry.id, |demand| &demand.nonce).clone();
        let purchase = Demand { audience, nonce, payee_name, payee_website }.purchase(entry);
        let limits =
            ap2::permits(grant, &purchase, unix_time()).map_err(|refusal| Fault::from(&refusal).to_string())?;
        entry.bounds = limits.iter().map(Bound::from).collect();
        Ok(())
    }

    async fn unanswered(&self, task: &str) -> Result<Option<Entry>, String> {
        let mut spent = self.spent.lock().await;
        while self.read_on(&mut spent).await? {}
        Ok(spent.unanswered.get(task).cloned())
    }

    /// Says whether the book had more.
    async fn read_on(&self, spent: &mut Spent) -> Result<bool, String> {
        let page = self.book.spending_after(spent.count).await?;
        page.iter().for_each(|earlier| spent.add(earlier));
        Ok(!page.is_empty())
    }

    fn choose<'a>(&self, offer: &'a Value, host: &str) -> Result<(Quote, &'a Value), String> {
        let mut obstacle = None;
        for accepted in offer["accepts"].as_array().into_iter().flatten() {
            match Terms::read(accepted)
                .filter(|terms| self.signer.can_pay(terms))
                .map(|terms| self.budget.quote(terms, host))
            {
                Some(Ok(quote)) => return Ok((quote, accepted)),
                Some(Err(cause)) => obstacle = obstacle.or(Some(cause)),
                None => {}
            }
        }
        Err(obstacle.unwrap_or("the offer has no scheme and network that this wallet can pay".into()))
    }

    /// Takes the book's next number, which only one writer gets, and only with all before it counted.
    async fn reserve(&self, entry: &mut Entry) -> Result<(), String> {
        let (mut spent, mut may_reread) = (self.spent.lock().await, true);
        loop {
            while self.read_on(&mut spent).await? {}
            match spent.admit(&self.budget, entry.money()) {
                Err(_) if may_reread && spent.since.elapsed() > REREAD_AFTER => {
                    (*spent, may_reread) = (Spent::new(), false)
                }
                Err(cause) => return Err(cause),
                Ok(()) => {
                    entry.number = Some(spent.count + 1);
                    if self.book.record(entry).await? {
                        spent.add(entry);
                        return Ok(());
                    }
                    // Nobody has taken the number, so it is one of the mandate's counts that is full.
                    if !self.read_on(&mut spent).await? {
                        return Err("the mandate's budget is spent, or it has been used as often as it allows".into());
                    }
                }
            }
        }
    }

    /// Notes the seller's receipt. Without one the payment stays unresolved, and counts all the same. So does a ceiling,
    /// until the chain says how much of it was taken.
    pub(crate) async fn note(&self, Signed { mut entry, .. }: Signed, receipt: Option<&Receipt>) {
        let Some(receipt) = receipt.filter(|receipt| receipt.success) else { return };
        let mut spent = self.spent.lock().await;
        spent.unanswered.remove(&entry.task);
        spent.last.take_if(|last| last.id == entry.id);
        drop(spent);
        if entry.terms.scheme == scheme::EXACT {
            self.record_as_spent(&mut entry, &receipt.transaction).await;
        }
    }

    /// The last payment of this wallet's, if its seller has given no receipt for it.
    pub async fn unreceipted(&self) -> Option<Entry> {
        self.spent.lock().await.last.clone()
    }

    async fn record_as_spent(&self, entry: &mut Entry, transaction: &str) {
        let transaction = transaction.chars().filter(char::is_ascii_alphanumeric).take(200).collect();
        entry.conclude(Outcome::Paid { transaction, payer: None, transfer: None, amount: None });
        let _ = self.book.record(entry).await;
    }
}
