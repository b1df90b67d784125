//! Answering offers, over A2A and over plain HTTP.

use std::time::Duration;

use bytes::Bytes;
use fondaco_pay::{Fault, Receipt, ap2::Presented, keys};
use fondaco_protocol::{Message, Metadata, SendMessageConfiguration, SendMessageRequest, Task, TaskState};
use http::{HeaderValue, Request, Response, StatusCode};
use serde_json::Value;
use url::Url;

use crate::{
    Client, Error, RemoteAgent, Wallet, agent::within, client::Route, message, outbound::Answer, wallet::Signed,
};

fn said<T: serde::de::DeserializeOwned>(task: &Task, key: &str) -> Option<T> {
    task.status.message.as_ref()?.metadata.get(key)?.parse().ok()
}

/// The x402 offer that a task waits on, if it waits on one and not on an answer.
pub fn offer_of(task: &Task) -> Option<Value> {
    said(task, keys::REQUIRED).filter(|_| task.status.state.is_paused())
}

/// The latest receipt in a task's status.
pub fn receipt_of(task: &Task) -> Option<Receipt> {
    said::<Vec<Receipt>>(task, keys::RECEIPTS)?.pop()
}

/// How often a proof is shown again to a seller who has yet to see its transfer, and how long after the last time.
pub(crate) const MOST_SHOWINGS: u32 = 120;
const SHOWING_PAUSE: Duration = Duration::from_millis(500);

/// Whether `receipt` asks for the same proof again, in which case this has waited for that.
pub(crate) async fn wants_it_again(receipt: Option<&Receipt>) -> bool {
    let is_early = receipt.and_then(|it| it.error_reason.as_deref()).is_some_and(Fault::is_too_early);
    if is_early {
        tokio::time::sleep(SHOWING_PAUSE).await;
    }
    is_early
}

/// x402 has a task complete that was paid for and then failed. To our users it is what it is.
pub(crate) fn unmask(task: &mut Task) -> bool {
    let tells = |metadata: &Metadata| metadata.contains_key(keys::FULFILLMENT_ERROR);
    let has_failed = task.status.state == TaskState::Completed
        && (task.status.message.iter().any(|it| tells(&it.metadata))
            || task.artifacts.iter().any(|it| tells(&it.metadata)));
    if has_failed {
        task.status.state = TaskState::Failed;
    }
    has_failed
}

impl RemoteAgent {
    /// The message that pays for `task`, if that waits for a payment and there is a wallet.
    pub(crate) async fn payment_for(
        &self,
        task: &Task,
        configuration: &SendMessageConfiguration,
    ) -> Result<Option<(SendMessageRequest, Signed)>, Error> {
        let Some((wallet, offer)) = self.client.wallet.as_ref().zip(offer_of(task)) else { return Ok(None) };
        let signed = wallet.pay(&offer, self.endpoint()?.url(), Some(&task.id), self.client.escort.as_deref()).await?;
        let mut paying: Message = message("Here is the payment.");
        (paying.task_id, paying.context_id) =
            (Some(task.id.clone()), Some(task.context_id.clone()).filter(|id| !id.is_empty()));
        paying.metadata.insert(keys::STATUS.into(), Value::from(keys::status::SUBMITTED).into());
        paying.metadata.insert(keys::PAYLOAD.into(), signed.payment.clone().into());
        paying.parts.extend(signed.mandates.as_ref().map(Presented::to_part));
        let mut request = SendMessageRequest::from(paying);
        request.configuration = configuration.clone();
        // The task has it from the first message.
        request.configuration.task_push_notification_config = None;
        Ok(Some((request, signed)))
    }

    /// For a payment that was refused as a message: an earlier try may have been taken, and have moved the task on.
    pub(crate) async fn moved_on(&self, id: &str, refusal: Error) -> Result<Task, Error> {
        let task = if matches!(refusal, Error::Refused(_)) { self.get(id).await.ok() } else { None };
        task.filter(|task| offer_of(task).is_none()).ok_or(refusal)
    }

    pub(crate) async fn note_receipt(&self, signed: Signed, task: &Task) {
        if let Some(wallet) = &self.client.wallet {
            wallet.note(signed, receipt_of(task).as_ref()).await;
        }
    }
}

impl Client {
    /// Makes a plain HTTP request. If the answer is an x402 offer and there is a wallet, it pays, once, and asks again.
    ///
    /// The seller's [`Receipt`] is among the response's extensions. No redirect is followed.
    pub async fn fetch(&self, request: Request<Bytes>) -> Result<Response<Bytes>, Error> {
        let url = url_of(&request.uri().to_string())?;
        let route = self.route(&url, url.clone())?;
        within(self.shared.settings.timeout, self.fetch_and_pay(&route, request, false)).await.map(|it| it.0)
    }

    /// Signs a payment for an x402 offer that came some other way, from the seller at `url`.
    pub async fn sign_payment(&self, offer: &Value, url: &str) -> Result<Paying, Error> {
        let wallet = self.wallet.clone().ok_or(Error::Unpaid("it has a price, and there is no wallet".into()))?;
        Ok(Paying { signed: wallet.pay(offer, &url_of(url)?, None, self.escort.as_deref()).await?, wallet })
    }

    /// If it `may_stream`, a body of events is left unread, in the answer that comes beside the response.
    pub(crate) async fn fetch_and_pay(
        &self,
        route: &Route,
        mut request: Request<Bytes>,
        may_stream: bool,
    ) -> Result<(Response<Bytes>, Option<Answer>), Error> {
        let (first, events) = self.exchange(route, &request, may_stream).await?;
        let in_header =
            first.headers().get(keys::REQUIRED_HEADER).and_then(|it| fondaco_pay::from_header(it.as_bytes()));
        let offer = in_header.or_else(|| serde_json::from_slice(first.body()).ok());
        let offer =
            offer.filter(|offer: &Value| first.status() == StatusCode::PAYMENT_REQUIRED && offer["accepts"].is_array());
        let Some((wallet, offer)) = self.wallet.as_ref().zip(offer) else { return Ok((first, events)) };
        let signed = wallet.pay(&offer, &route.url, None, self.escort.as_deref()).await?;
        let mut header =
            HeaderValue::try_from(fondaco_pay::to_header(&signed.payment)).expect("base64 fits in a header");
        header.set_sensitive(true);
        request.headers_mut().insert(keys::PAYMENT_HEADERS[usize::from(signed.payment["x402Version"] == 1)], header);
        let (mut tries, mut showings) = (0, 0..MOST_SHOWINGS);
        // A payment buys one run, so the same one can always be sent again.
        let (mut paid, events) = loop {
            let paid = self.exchange(route, &request, may_stream).await;
            let receipt = paid.as_ref().ok().and_then(|(response, _)| response.extensions().get().cloned());
            if showings.next().is_some() && wants_it_again(receipt.as_ref()).await {
                continue;
            }
            let is_passing = paid.as_ref().map_or_else(Error::is_passing, |(response, _)| {
                matches!(response.status().as_u16(), 502..=504) && response.extensions().get::<Receipt>().is_none()
            });
            if !is_passing || tries == self.shared.settings.retries {
                break paid?;
            }
            tokio::time::sleep(Error::Lost(String::new()).pause(tries)).await;
            tries += 1;
        };
        // Some sellers' receipts leave these out.
        if let Some(receipt) = paid.extensions_mut().get_mut::<Receipt>() {
            let terms = &signed.entry.terms;
            receipt.asset.get_or_insert_with(|| terms.asset.clone());
            receipt.amount = receipt.amount.take().or((!terms.is_metered()).then(|| terms.amount.to_string()));
        }
        wallet.note(signed, paid.extensions().get()).await;
        Ok((paid, events))
    }

    async fn exchange(
        &self,
        route: &Route,
        request: &Request<Bytes>,
        may_stream: bool,
    ) -> Result<(Response<Bytes>, Option<Answer>), Error> {
        let mut headers = self.headers_for(route);
        headers.extend(request.headers().clone());
        if let Some(escort) = &self.escort {
            let envelope = escort.seal(fondaco_mesh::hash_of_bytes(request.body())).await?;
            headers.insert(fondaco_mesh::HEADER, envelope.try_into().expect("base64 fits in a header"));
        }
        let mut answer =
            route.outbound.send(request.method().clone(), &route.url, &headers, request.body().clone()).await?;
        let is_streamed = may_stream && answer.head.is_event_stream() && answer.head.status.is_success();
        let mut response = Response::new(if is_streamed {
            Bytes::new()
        } else {
            answer.rest(self.shared.settings.most_bytes).await?
        });
        let receipt = keys::RECEIPT_HEADERS
            .iter()
            .find_map(|name| fondaco_pay::from_header(answer.head.headers.get(*name)?.as_bytes()));
        receipt
            .and_then(|it| serde_json::from_value::<Receipt>(it).ok())
            .map(|it| response.extensions_mut().insert(it));
        (*response.status_mut(), *response.headers_mut()) = (answer.head.status, answer.head.headers.clone());
        Ok((response, is_streamed.then_some(answer)))
    }
}

fn url_of(text: &str) -> Result<Url, Error> {
    Url::parse(text).map_err(|error| Error::Unusable(format!("the URL is wrong: {error}")))
}

/// A payment that has been signed, and counts towards its wallet's budget.
pub struct Paying {
    wallet: Wallet,
    signed: Signed,
}

impl Paying {
    /// x402's `PaymentPayload`.
    pub fn payload(&self) -> &Value {
        &self.signed.payment
    }

    /// Puts the seller's receipt in the wallet's book.
    pub async fn note(self, receipt: Option<&Receipt>) {
        self.wallet.note(self.signed, receipt).await;
    }
}
