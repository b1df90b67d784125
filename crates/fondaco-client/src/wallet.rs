//! Paying within a budget. A payment is in the book before it is signed, so no crash and no other process can pass a cap.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use fondaco_pay::{Book, Budget, Entry, Money, Outcome, Payment, Quote, Receipt, Signer, Stage, Terms};
use futures_util::future::BoxFuture;
use serde_json::Value;
use tokio::sync::Mutex;
use url::{Position, Url};

use crate::Error;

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
}

/// The book, added up as far as it has been read.
struct Spent {
    count: u64,
    ever: Money,
    /// The payments of the period, with their times.
    recent: VecDeque<(i64, Money)>,
    in_period: Money,
    since: Instant,
}

/// A payment that has been signed.
pub(crate) struct Signed {
    entry: Entry,
    /// x402's `PaymentPayload`.
    pub(crate) payment: Value,
}

impl Spent {
    fn new() -> Self {
        let (count, ever, recent, in_period) = Default::default();
        Self { count, ever, recent, in_period, since: Instant::now() }
    }

    /// One that the seller has refused counts too, since the seller still has the signature.
    fn add(&mut self, entry: &Entry) {
        let amount = if entry.stage == Stage::Void { Money::default() } else { entry.money() };
        self.recent.push_back((entry.created, amount));
        (self.count, self.ever, self.in_period) = (self.count + 1, self.ever.plus(amount), self.in_period.plus(amount));
    }

    fn admit(&mut self, budget: &Budget, amount: Money) -> Result<(), String> {
        let start = budget.period_start().0;
        while let Some((_, old)) = self.recent.pop_front_if(|(at, _)| *at < start) {
            self.in_period = self.in_period.minus(old);
        }
        budget.admit(amount, self.in_period, self.ever)
    }
}

impl Wallet {
    /// Pays with `signer` as far as `budget` allows. The caps count all that is in `book`, whoever put it there.
    pub fn new(signer: impl Signer + 'static, budget: Budget, book: impl Book + 'static) -> Self {
        let spent = Arc::new(Mutex::new(Spent::new()));
        Self { signer: Arc::new(signer), budget: Arc::new(budget), book: Arc::new(book), spent, ask: None }
    }

    /// Where there is no budget, pays if `ask` says yes.
    #[must_use]
    pub fn asking<Asking>(self, ask: impl Fn(Quote) -> Asking + Send + Sync + 'static) -> Self
    where
        Asking: Future<Output = bool> + Send + 'static,
    {
        Self { ask: Some(Arc::new(move |quote| Box::pin(ask(quote)))), ..self }
    }

    /// Signs a payment for the first of the offer's terms that is allowed. `seller` is where it will be sent.
    pub(crate) async fn pay(&self, offer: &Value, seller: &Url) -> Result<Signed, Error> {
        let (quote, accepted) = self.choose(offer, seller.host_str().unwrap_or_default()).map_err(Error::Unpaid)?;
        let is_approved = match &self.ask {
            _ if self.budget.is_set() => true,
            Some(ask) => ask(quote.clone()).await,
            None => return Err(Error::Unpaid(format!("it costs {quote}, and there is no budget"))),
        };
        if !is_approved {
            return Err(Error::Unpaid(format!("{quote} was declined")));
        }
        let (payer, draft) = self.signer.draft(&quote.terms);
        let mut entry = Entry::new(Stage::Signed, quote.terms, &quote.asset, payer, Some(draft.clone()));
        entry.resource =
            format!("{}{}", seller.origin().ascii_serialization(), &seller[Position::BeforePath..Position::AfterPath]);
        self.reserve(&mut entry).await.map_err(Error::Unpaid)?;
        let payload = self.signer.sign(&entry.terms, &draft).await.map_err(Error::Unpaid)?;
        let identifier = format!("pay_{:032x}", rand::random::<u128>());
        Ok(Signed { payment: Payment::write(offer, accepted, payload, &identifier), entry })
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
            let page = self.book.spending_after(spent.count).await?;
            page.iter().for_each(|earlier| spent.add(earlier));
            match spent.admit(&self.budget, entry.money()) {
                _ if !page.is_empty() => {}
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
                }
            }
        }
    }

    /// Notes the seller's receipt. Without one the payment stays unresolved, and counts all the same.
    pub(crate) async fn note(&self, Signed { mut entry, .. }: Signed, receipt: Option<&Receipt>) {
        let Some(receipt) = receipt.filter(|receipt| receipt.success) else { return };
        let transaction = receipt.transaction.chars().filter(char::is_ascii_alphanumeric).take(200).collect();
        entry.conclude(Outcome::Paid { transaction, payer: None, transfer: None });
        let _ = self.book.record(&mut entry).await;
    }
}
