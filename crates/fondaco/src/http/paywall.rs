//! Payment for any HTTP route. It only translates: each paid request is a task, whose work is to call the route.

use std::{
    convert::Infallible,
    future::poll_fn,
    net::SocketAddr,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use axum::{
    body::Body,
    extract::{ConnectInfo, OriginalUri},
    http::{HeaderValue, Request, Response, header, request::Parts},
};
use bytes::Bytes;
use fondaco_pay::{Fault, Offer, Payment, Receipt, Resource, fingerprint, keys, scheme};
use fondaco_protocol::{Artifact, Content, Error, Fold, Json, Message, Micros, Part, TurnRequest};
use fondaco_store::{Identity, Scope, TaskId};
use futures_util::{FutureExt, future::BoxFuture};
use hyper::body::Body as _;
use parking_lot::Mutex;
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::{sync::oneshot, time::timeout};
use tower_layer::Layer;
use tower_service::Service;

use super::{
    body::Unread,
    challenge::{self, Refused},
    header_text,
};
use crate::{
    Skill, StartError, Stop, Turn,
    engine::{Account, Engine, Meter, Sale},
    pay::{Pricing, Tariff, Verdict},
};

/// No agent can have this id, so no A2A caller reaches these tasks.
const AGENT: &str = "(http)";
/// The largest reply that is kept for a buyer who loses it.
const KEPT_BYTES: u64 = 1 << 20;

/// A price for HTTP routes: a tower layer, for `MethodRouter::layer` or `Router::route_layer`. [`Service::paywall`](crate::Service::paywall) makes one.
///
/// The route finds the [`Receipt`] among the request's extensions. If it answers with 400 or above, a refund is owed.
#[derive(Clone)]
#[must_use]
pub struct Paywall {
    engine: Arc<Engine>,
    tariff: Arc<Tariff>,
    scope: Arc<Scope>,
}

/// Among the extensions of a paid request. What the route reports before it answers is charged, whatever the answer.
#[derive(Clone)]
pub struct Usage(Turn);

impl Usage {
    /// Adds to what the request has used of `unit`.
    pub fn report(&self, unit: &str, count: u64) {
        self.0.report_usage(unit, count);
    }
}

/// A route behind a [`Paywall`].
#[derive(Clone)]
pub struct Paid<S> {
    paywall: Paywall,
    route: S,
}

impl Paywall {
    pub(crate) fn new(engine: Arc<Engine>, prices: Vec<String>) -> Result<Self, StartError> {
        Self::priced(engine, &Pricing { prices, ..Pricing::default() }, Resource::default())
    }

    fn priced(engine: Arc<Engine>, pricing: &Pricing, resource: Resource) -> Result<Self, StartError> {
        let mut tariff = pricing.tariff(&engine.setup().payments, resource).map_err(StartError::Settings)?;
        // Its buyers are strangers, and have no balance.
        tariff.iter_mut().for_each(|it| it.offer.accepts.retain(|terms| terms.scheme != scheme::PREPAID));
        let lacking = || StartError::Settings("a paywall needs a price that can be paid on a chain".into());
        let tariff = Arc::new(tariff.filter(|it| !it.offer.is_empty()).ok_or_else(lacking)?);
        Ok(Self { engine, tariff, scope: Arc::new(Scope { agent: AGENT.into(), ..Scope::default() }) })
    }

    /// Charges this for each `unit` that the route tells its [`Usage`] of. The price is then the most that a request costs.
    pub fn rate(self, unit: impl Into<String>, price: impl Into<String>) -> Result<Self, StartError> {
        let mut pricing = self.tariff.pricing.clone();
        pricing.rates.push((unit.into(), price.into()));
        Self::priced(self.engine, &pricing, self.tariff.offer.resource.clone())
    }

    /// What buyers are told that they get.
    pub fn description(mut self, description: impl Into<String>) -> Self {
        Arc::make_mut(&mut self.tariff).offer.resource.description = description.into();
        self
    }

    /// Calls the route first, and settles only if it answers below 400. The answer leaves once the money has moved.
    pub fn settle_after(mut self) -> Self {
        Arc::make_mut(&mut self.tariff).pricing.settles_after = true;
        self
    }

    /// The price and the ways to pay it, as a card shows them.
    pub fn describe(&self) -> Value {
        self.tariff.describe()
    }

    /// A fresh offer for the resource at `url`, of the payments that are signed.
    pub async fn challenge(&self, url: &str) -> Result<Offer, Error> {
        let mut offer = self.engine.gate.offer(&self.tariff, &self.scope).await?;
        offer.resource.url = url.into();
        Ok(offer)
    }

    /// Whether the JSON of a payment would be taken, and from whom. It is neither claimed nor settled, so serve nothing on
    /// the strength of this.
    pub async fn verify(&self, payment: &[u8]) -> Result<Result<String, Fault>, Error> {
        let Some(payment) = Payment::read(payment) else { return Ok(Err(Fault::named("invalid_payload"))) };
        Ok(match self.engine.gate.judge(&self.challenge(AGENT).await?, &payment, &self.scope).await? {
            Verdict::Good(entry) => Ok(entry.payer),
            Verdict::Refused(fault) => Err(fault),
            Verdict::Used { .. } | Verdict::Conflict => Err(Fault::duplicate()),
        })
    }

    fn task_about(&self, subject: String) -> (Identity, TurnRequest) {
        let at = Micros::now();
        let context = fondaco_store::time_ordered_id(at).into();
        let task = Identity { id: TaskId::new(at), scope: self.scope.clone(), skill: AGENT.into(), context };
        (task, TurnRequest { at, message: Message::user("", vec![subject.into()]), ..TurnRequest::default() })
    }

    /// An offer that a proof can pay is kept in a task, whose id is its nonce.
    async fn offer_proofs(&self, meter: &Arc<Meter>, offer: &mut Offer, subject: String) -> Result<(), Error> {
        let ((task, request), ways) = (self.task_about(subject), offer.accepts.len());
        self.engine.gate.add_proofs(offer, &self.tariff, &Offer::default(), &task.id.reveal()).await?;
        if offer.accepts.len() == ways {
            Ok(())
        } else {
            self.engine.keep_offer(meter, task, request, offer.clone()).await
        }
    }

    async fn kept_offer(&self, proof: &Payment, subject: &str) -> Result<Option<Offer>, Error> {
        let Some(id) = proof.payload["nonce"].as_str().and_then(TaskId::parse) else { return Ok(None) };
        match self.engine.replay_latest(&self.scope, id).await {
            Ok(kept) if kept.fold.task().history[0].text() == subject => {
                Ok(Account::of(&kept.fold)?.map(|it| it.offer))
            }
            Err(error) if error.kind != fondaco_protocol::ErrorKind::TaskNotFound => Err(error),
            _ => Ok(None),
        }
    }

    async fn answer(&self, request: Request<Body>, route: impl Route) -> Result<Response<Body>, Error> {
        let ((head, body), engine, setup) = (request.into_parts(), &self.engine, self.engine.hold_setup());
        let mut body = Unread::new(body, &head.headers, &setup.limits);
        let peer = head.extensions.get::<ConnectInfo<SocketAddr>>().map(|info| info.0);
        let meter = engine.visitor(&setup, None, setup.guard.client_address(&head.headers, peer)).meter;
        meter.count_request()?;
        let uri = head.extensions.get::<OriginalUri>().map_or(&head.uri, |original| &original.0);
        let host = uri.authority().map(|it| it.as_str()).or(header_text(&head, header::HOST)).unwrap_or("localhost");
        let origin =
            setup.guard.public_url.as_ref().map_or(format!("http://{host}"), |url| url.origin().ascii_serialization());
        // Without the query, which can hold secrets and would go to the ledger and the facilitator.
        let mut offer = self.challenge(&format!("{origin}{}", uri.path())).await?;
        let subject = fingerprint(&[head.method.as_str(), uri.path(), &self.tariff.price()]);
        let Some(header) = keys::PAYMENT_HEADERS.iter().find_map(|name| head.headers.get(*name)) else {
            self.offer_proofs(&meter, &mut offer, subject).await?;
            return Ok(challenge::ask(&head, offer, &self.tariff));
        };
        let payment =
            fondaco_pay::from_header(header.as_bytes()).and_then(|json| Payment::read(json.to_string().as_bytes()));
        let Some(payment) = payment else { return Ok(challenge::refuse(offer, Refused::Unreadable)) };
        if payment.is_proof() {
            let Some(kept) = self.kept_offer(&payment, &subject).await? else {
                return Ok(challenge::refuse(offer, Refused::Fault(payment.network(), Fault::unknown_nonce())));
            };
            offer = kept;
        }
        let body = body.read(&meter).await?;
        let asked = fingerprint(&[head.method.as_str(), &uri.to_string(), &hex::encode(Sha256::digest(&body.bytes))]);
        let mut verdict = engine.gate.judge(&offer, &payment, &self.scope).await?;
        let (tell, mut told) = oneshot::channel();
        let mut following = None;
        if let Verdict::Good(entry) = verdict {
            let ((task, request), keeps_reply) = (self.task_about(asked.clone()), payment.identifier.is_some());
            let id = task.id;
            let sale = Sale::claiming(Account::new(offer.clone(), 1), *entry, id, self.tariff.pricing.settles_after);
            let work = Arc::new(Mutex::new(Some(Work { route, head, body: body.bytes.clone(), keeps_reply, tell })));
            let skill = Skill::new(AGENT, async move |turn: Turn| {
                let work = work.lock().take().ok_or("the route has been called")?;
                work.run(&turn).await
            });
            following = engine.sell(&meter, skill, task, request, sale).await?;
            verdict = match following {
                Some(_) => Verdict::Conflict,
                None => engine.gate.judge(&offer, &payment, &self.scope).await?,
            };
        }
        let following = match (following, verdict) {
            (Some(following), _) => following,
            (_, Verdict::Used { task, has_its_id: true }) => match engine.replay_latest(&self.scope, task).await {
                Ok(replay) if replay.fold.task().history[0].text() == asked => engine.follow(replay),
                Ok(_) => return Ok(challenge::refuse(offer, Refused::Conflict)),
                Err(error) if error.kind == fondaco_protocol::ErrorKind::TaskNotFound => {
                    return Ok(challenge::refuse(offer, Refused::Conflict));
                }
                Err(error) => return Err(error),
            },
            (_, Verdict::Conflict) => return Ok(challenge::refuse(offer, Refused::Conflict)),
            (_, Verdict::Refused(fault)) => {
                return Ok(challenge::refuse(offer, Refused::Fault(payment.network(), fault)));
            }
            _ => return Ok(challenge::refuse(offer, Refused::Fault(payment.network(), Fault::duplicate()))),
        };
        let patience = Duration::from_secs(offer.accepts.first().map_or(0, |terms| terms.max_timeout_seconds));
        let (id, mut ending) = (following.task_id(), Box::pin(following.into_end()));
        let fold = match timeout(patience, &mut ending).await {
            Ok(fold) => fold?,
            // A reply that is held here is nowhere else.
            Err(_) if !told.is_empty() => ending.await?,
            Err(_) if receipt_of(&engine.replay_latest(&self.scope, id).await?.fold)?.is_some() => ending.await?,
            Err(_) => return Ok(challenge::refuse(offer, Refused::Pending)),
        };
        conclude(&fold, told.try_recv().ok(), offer)
    }
}

fn receipt_of(fold: &Fold) -> Result<Option<Receipt>, Error> {
    Ok(Account::of(fold)?.and_then(|mut account| account.receipts.pop()))
}

/// The answer for a task that has ended, with the route's reply if this is the request that it was called for.
fn conclude(fold: &Fold, reply: Option<Response<Body>>, offer: Offer) -> Result<Response<Body>, Error> {
    let receipt = receipt_of(fold)?.unwrap_or_default();
    let said = |key| fold.task().status.message.as_ref().and_then(|message| message.metadata.get(key));
    let mut response = match (receipt.success, said(keys::ERROR).and_then(|code| code.parse().ok())) {
        (false, Some(code)) => {
            let (reason, detail) =
                (receipt.error_reason.unwrap_or_default(), receipt.error_message.unwrap_or_default());
            let fault = Fault { is_ours: Fault::named(&reason).is_ours, code, reason, detail };
            return Ok(challenge::refuse(offer, Refused::Fault(receipt.network.parse().ok(), fault)));
        }
        (is_paid, _) => {
            match reply.filter(|reply| is_paid || is_failure(reply)).or_else(|| kept_reply(fold).filter(|_| is_paid)) {
                Some(reply) => reply,
                None if is_paid && said(keys::REFUND).is_none() => challenge::refuse(offer, Refused::Served),
                None => challenge::refuse(offer, Refused::Unfulfilled),
            }
        }
    };
    if let Some(Ok(refund)) = said(keys::REFUND).and_then(|it| it.parse::<String>().ok()).map(HeaderValue::try_from) {
        response.headers_mut().insert("fondaco-refund", refund);
    }
    Ok(challenge::with_receipt(response, &receipt))
}

fn is_failure(reply: &Response<Body>) -> bool {
    reply.status().as_u16() >= 400
}

fn kept_reply(fold: &Fold) -> Option<Response<Body>> {
    let artifact = fold.task().artifacts.first()?;
    let (status, headers): (u16, Vec<(String, Vec<u8>)>) = artifact.metadata.get("head")?.parse().ok()?;
    let Content::Raw(body) = &artifact.parts.first()?.content else { return None };
    let builder =
        headers.into_iter().fold(Response::builder().status(status), |it, (name, value)| it.header(name, value));
    builder.body(body.clone().into()).ok()
}

/// One call of a route.
struct Work<S> {
    route: S,
    head: Parts,
    body: Bytes,
    /// Whether the buyer has a secret id by which to ask for the reply again.
    keeps_reply: bool,
    tell: oneshot::Sender<Response<Body>>,
}

impl<S: Route> Work<S> {
    async fn run(mut self, turn: &Turn) -> crate::Result {
        let gone = || Stop::fail("The buyer is no longer there.");
        if self.tell.is_closed() && !self.keeps_reply {
            return Err(gone());
        }
        turn.receipt().map(|receipt| self.head.extensions.insert(receipt));
        self.head.extensions.insert(Usage(turn.clone()));
        let Ok(()) = poll_fn(|context| self.route.poll_ready(context)).await;
        let Ok(mut reply) = self.route.call(Request::from_parts(self.head, self.body.into())).await;
        let (status, is_failure) = (reply.status(), is_failure(&reply));
        let is_kept =
            self.keeps_reply && !is_failure && reply.body().size_hint().exact().is_some_and(|size| size <= KEPT_BYTES);
        if is_kept {
            let body = axum::body::to_bytes(std::mem::take(reply.body_mut()), KEPT_BYTES as usize).await?;
            let headers = Vec::from_iter(reply.headers().iter().map(|(name, value)| (name.as_str(), value.as_bytes())));
            let mut artifact = Artifact::new("reply", vec![Part::from(Content::Raw(body.clone()))]);
            artifact.metadata.insert("head".into(), Json::of(&(status.as_u16(), headers))?);
            turn.put(artifact).await?;
            *reply.body_mut() = body.into();
        }
        match self.tell.send(reply) {
            _ if is_failure => Err(Stop::fail(format!("The route answered {status}."))),
            // The route has done its work, so a payment that is settled waits for review, and is not simply owed back.
            Err(_) if !is_kept => turn.write("The reply could not be sent.").await.and(Err(gone())),
            _ => Ok(()),
        }
    }
}

trait Route: Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send> + Send + 'static {}

impl<S: Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send> + Send + 'static> Route
    for S
{
}

impl<S> Layer<S> for Paywall {
    type Service = Paid<S>;

    fn layer(&self, route: S) -> Paid<S> {
        Paid { paywall: self.clone(), route }
    }
}

impl<S> Service<Request<Body>> for Paid<S>
where
    S: Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send> + Clone + Send + 'static,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let Self { paywall, route } = self.clone();
        async move {
            let response = paywall.answer(request, route).await.unwrap_or_else(|error| challenge::fail(&error));
            Ok(challenge::uncached(response))
        }
        .boxed()
    }
}
