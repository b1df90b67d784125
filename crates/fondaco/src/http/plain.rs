//! What the bindings share that know only an input and an output: their message, their view of a task, and x402 in headers.

use axum::{
    body::Body,
    http::{HeaderValue, Response, StatusCode, header},
};
use bytes::Bytes;
use fondaco_pay::{Offer, Payment, Receipt, keys};
use fondaco_protocol::{
    Call, Error, ErrorKind, Message, Part, SendMessageRequest, StreamResponse, Task, TaskState, Version,
};
use futures_util::stream;
use hyper::body::Frame;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{body::Received, challenge, dialect::write_json, exchange::Exchange, header_text, streaming};
use crate::{
    Right,
    engine::{Answer, Caller, Engine, Signature, Updates},
};

/// A message for `skill` whose one part is `input`, with the payment that came beside it.
pub(super) fn message_of(caller: &mut Caller, skill: Option<&str>, input: Part, payment: Option<Value>) -> Message {
    (caller.cover.is_plain, caller.cover.needs_no_id) = (true, true);
    let mut message = Message::user("", vec![input]);
    message.metadata.extend(skill.map(|id| ("skill".into(), Value::from(id).into())));
    message.metadata.extend(payment.map(|payment| (keys::PAYLOAD.into(), payment.into())));
    message
}

/// No plain binding shows a history.
pub(super) fn request_of(message: Message) -> SendMessageRequest {
    let mut request = SendMessageRequest::from(message);
    request.configuration.history_length = Some(0);
    request
}

pub(super) fn read_body<T: DeserializeOwned>(received: &Received) -> Result<T, Error> {
    fondaco_protocol::read_params(received.text()?).map_err(|error| received.syntax_error().unwrap_or(error))
}

fn said<T: DeserializeOwned>(task: &Task, key: &str) -> Option<T> {
    task.status.message.as_ref()?.metadata.get(key)?.parse().ok()
}

pub(super) fn offer_of(task: &Task) -> Option<Offer> {
    said(task, keys::REQUIRED).filter(|_| task.status.state.is_paused())
}

pub(super) fn receipt_of(task: &Task) -> Option<Receipt> {
    said::<Vec<Receipt>>(task, keys::RECEIPTS)?.pop()
}

/// Adds the task's latest receipt, if it has one.
fn with_receipt(response: Response<Body>, task: &Task) -> Response<Body> {
    match receipt_of(task) {
        Some(receipt) => challenge::uncached(challenge::with_receipt(response, &receipt)),
        None => response,
    }
}

impl Exchange<'_> {
    /// The same, with the payment and the idempotency key that the head has.
    pub(super) fn plain_message(
        &mut self,
        skill: Option<&str>,
        input: Part,
        task: Option<String>,
    ) -> Result<Message, Error> {
        let head = self.visit.head;
        self.caller.cover.idempotency_key = header_text(head, "idempotency-key").map(String::from);
        let header = keys::PAYMENT_HEADERS.iter().find_map(|name| head.headers.get(*name)).filter(|_| task.is_none());
        let read = |header: &HeaderValue| {
            let payment = fondaco_pay::from_header(header.as_bytes());
            let payment = payment.filter(|it: &Value| Payment::read(it.to_string().as_bytes()).is_some());
            payment.ok_or_else(|| Error::invalid("payment", "the header is not an x402 payment in base64"))
        };
        let mut message = message_of(&mut self.caller, skill, input, header.map(read).transpose()?);
        message.task_id = task;
        Ok(message)
    }

    pub(super) async fn plain_call(&mut self, call: Call) -> Result<Answer, Error> {
        self.call(Version::Current, call, Signature::Impossible).await
    }

    pub(super) async fn follow(&mut self, call: Call) -> Result<Followed, Error> {
        Followed::start(self.visit.engine, &mut self.caller, call).await
    }

    /// The 402 for a task that waits for a payment.
    pub(super) fn ask_for_payment(&self, task: &Task) -> Option<Response<Body>> {
        let code = said(task, keys::ERROR).unwrap_or(String::from("PAYMENT_REQUIRED"));
        Some(with_receipt(self.offering(offer_of(task)?, &code), task))
    }

    pub(super) fn offering(&self, mut offer: Offer, code: &str) -> Response<Body> {
        offer.resource.url = self.visit.own_url();
        challenge::uncached(challenge::offering(StatusCode::PAYMENT_REQUIRED, &offer, code))
    }

    /// An answer of JSON, with the task's receipt if it is about one.
    pub(super) fn plain_json(
        &self,
        status: StatusCode,
        value: &impl Serialize,
        task: Option<&Task>,
    ) -> Result<Response<Body>, Error> {
        let mut out = Vec::with_capacity(512);
        write_json(&mut out, value);
        let mut response = super::json(status, self.caller.meter().output_memory.hold(out)?);
        response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        Ok(task.into_iter().fold(response, with_receipt))
    }

    /// Server-sent events. `write` gets the task whenever it has changed, and last with how the stream has ended.
    pub(super) fn plain_events(
        &self,
        followed: Followed,
        write: impl FnMut(&mut Vec<u8>, &mut Followed, Option<Result<(), Error>>) + Send + 'static,
    ) -> Response<Body> {
        let receipt = receipt_of(&followed.task);
        let state = Some((followed, write, self.caller.meter().output_memory.clone(), true));
        let frames = stream::unfold(state, async |state| {
            let (mut followed, mut write, memory, is_first) = state?;
            let end =
                if is_first { None } else { followed.advance().await.map(|more| (!more).then_some(())).transpose() };
            let (mut out, is_last) = (Vec::new(), end.is_some());
            write(&mut out, &mut followed, end);
            let bytes: Bytes = match memory.hold(out) {
                Ok(bytes) => bytes,
                Err(error) => {
                    let mut out = Vec::new();
                    write(&mut out, &mut followed, Some(Err(error)));
                    return Some((Frame::data(out.into()), None));
                }
            };
            Some((Frame::data(bytes), (!is_last).then_some((followed, write, memory, false))))
        });
        let mut response = streaming::event_stream(frames, &self.caller);
        response.headers_mut().extend([
            (header::CONTENT_TYPE, HeaderValue::from_static("text/event-stream; charset=utf-8")),
            (header::CACHE_CONTROL, HeaderValue::from_static("no-cache, no-transform, no-store")),
        ]);
        receipt.iter().fold(response, challenge::with_receipt)
    }
}

/// A task, as far as its stream has been read.
pub(super) struct Followed {
    updates: Updates,
    wants_news: bool,
    pub(super) task: Task,
    /// What has happened since a binding last took this.
    pub(super) news: Vec<News>,
}

pub(super) enum News {
    Output(Part),
    Progress(Box<Message>),
    /// The output so far has been taken back.
    Restart,
}

impl Followed {
    /// Makes a streaming call, and reads on until it is known whether the work begins.
    pub(super) async fn start(
        engine: &std::sync::Arc<Engine>,
        caller: &mut Caller<'_>,
        call: Call,
    ) -> Result<Self, Error> {
        let is_message = matches!(call, Call::Stream(_));
        let Answer::Stream(updates) = engine.call(caller, call, Signature::Impossible, None).await? else {
            return Err(Error::new(ErrorKind::Internal, "Internal error"));
        };
        let tariff = caller.agent.skill(updates.skill()).and_then(|skill| skill.tariff.as_ref());
        let mut is_unsettled =
            is_message && tariff.is_some_and(|it| !it.pricing.settles_after && it.pricing.rates.is_empty());
        let mut followed = Self { updates, wants_news: true, task: Task::default(), news: Vec::new() };
        while followed.advance().await? {
            is_unsettled &= followed.news.is_empty() && !receipt_of(&followed.task).is_some_and(|it| it.success);
            if !followed.task.status.state.is_active() || !(is_unsettled || followed.updates.is_answered) {
                break;
            }
        }
        Ok(followed)
    }

    /// Takes in the next update, and says whether there was one.
    pub(super) async fn advance(&mut self) -> Result<bool, Error> {
        let Self { updates, wants_news, task, news } = self;
        if !task.id.is_empty() && !task.status.state.is_active() {
            return Ok(false);
        }
        let Some(update) = updates.next().await? else { return Ok(false) };
        update.show(updates, |_, response| {
            let mut is_told_whole = false;
            match response {
                _ if !*wants_news => {}
                StreamResponse::Task(_) => is_told_whole = true,
                StreamResponse::ArtifactUpdate(chunk)
                    if !chunk.append
                        && task.artifacts.iter().any(|it| it.artifact_id == chunk.artifact.artifact_id) =>
                {
                    is_told_whole = true;
                }
                StreamResponse::ArtifactUpdate(chunk) => {
                    news.extend(chunk.artifact.parts.iter().cloned().map(News::Output))
                }
                StreamResponse::StatusUpdate(update) if update.status.state == TaskState::Working => {
                    let note = update.status.message.as_ref().filter(|note| !note.metadata.contains_key(keys::STATUS));
                    news.extend(note.cloned().map(News::Progress));
                }
                _ => {}
            }
            if is_told_whole && !task.id.is_empty() {
                news.retain(|it| matches!(it, News::Progress(_)));
                news.push(News::Restart);
            }
            task.follow(response);
            if is_told_whole {
                news.extend(task.artifacts.iter().flat_map(|it| it.parts.iter().cloned()).map(News::Output));
            }
        });
        Ok(true)
    }

    /// Has the task canceled if this is dropped before its end, which is how the callers of some bindings cancel.
    ///
    /// One who has given a key means to come back for the result, and one who has paid must not lose it to a cut.
    pub(super) fn cancel_on_disconnect(&mut self, caller: &Caller) {
        let is_paid = caller.agent.skill(self.updates.skill()).is_some_and(|skill| skill.tariff.is_some());
        self.updates.cancels_when_dropped =
            caller.cover.idempotency_key.is_none() && !is_paid && caller.check_right(Right::Cancel).is_ok();
    }

    /// Reads on to the end of the turn.
    pub(super) async fn finish(&mut self) -> Result<(), Error> {
        self.wants_news = false;
        while self.advance().await? {}
        Ok(())
    }
}
