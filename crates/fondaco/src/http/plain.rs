//! What the bindings share that know only an input and an output: their message, their view of a task, and x402 in headers.

use axum::{
    body::Body,
    http::{Response, StatusCode},
};
use bytes::Bytes;
use fondaco_pay::{Offer, Receipt, keys};
use fondaco_protocol::{Call, Error, ErrorKind, Json, Message, Part, StreamResponse, Task, TaskState, Version};
use futures_util::stream;
use hyper::body::Frame;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{body::Received, challenge, exchange::Exchange, header_text, streaming};
use crate::engine::{Answer, Caller, Engine, Signature, Updates};

/// A message for `skill` whose one part is `input`, with the payment that came beside it.
pub(super) fn message_of(caller: &mut Caller, skill: Option<&str>, input: Json, payment: Option<Value>) -> Message {
    (caller.cover.is_plain, caller.cover.needs_no_id) = (true, true);
    let mut message = Message::user("", vec![Part::data(input)]);
    message.metadata.extend(skill.map(|id| ("skill".into(), Value::from(id).into())));
    message.metadata.extend(payment.map(|payment| (keys::PAYLOAD.into(), payment.into())));
    message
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
pub(super) fn with_receipt(response: Response<Body>, task: &Task) -> Response<Body> {
    match receipt_of(task) {
        Some(receipt) => challenge::uncached(challenge::with_receipt(response, &receipt)),
        None => response,
    }
}

impl Exchange<'_> {
    /// The same, with the payment and the idempotency key that the head has.
    pub(super) fn plain_message(&mut self, skill: Option<&str>, input: Json, task: Option<String>) -> Message {
        let head = self.visit.head;
        self.caller.cover.idempotency_key = header_text(head, "idempotency-key").map(String::from);
        let header = keys::PAYMENT_HEADERS.iter().find_map(|name| head.headers.get(*name)).filter(|_| task.is_none());
        let mut message =
            message_of(&mut self.caller, skill, input, header.and_then(|it| fondaco_pay::from_header(it.as_bytes())));
        message.task_id = task;
        message
    }

    pub(super) async fn plain_call(&mut self, call: Call) -> Result<Answer, Error> {
        self.call(Version::Current, call, Signature::Impossible).await
    }

    pub(super) async fn follow(&mut self, call: Call) -> Result<Followed, Error> {
        Followed::start(self.visit.engine, &mut self.caller, call).await
    }

    /// The 402 for a task that waits for a payment.
    pub(super) fn ask_for_payment(&self, task: &Task) -> Option<Response<Body>> {
        let mut offer = offer_of(task)?;
        offer.resource.url = self.visit.own_url();
        let code = said(task, keys::ERROR).unwrap_or(String::from("PAYMENT_REQUIRED"));
        Some(with_receipt(challenge::uncached(challenge::offering(StatusCode::PAYMENT_REQUIRED, &offer, &code)), task))
    }

    /// Server-sent events. `write` gets the task whenever it has changed, and last with how the stream has ended.
    pub(super) fn plain_events(
        &self,
        followed: Followed,
        write: impl FnMut(&mut Vec<u8>, &mut Followed, Option<Result<(), Error>>) + Send + 'static,
    ) -> Response<Body> {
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
        streaming::event_stream(frames, &self.caller)
    }
}

/// A task, as far as its stream has been read.
pub(super) struct Followed {
    pub(super) updates: Updates,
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
        let Answer::Stream(updates) = engine.call(caller, call, Signature::Impossible, None).await? else {
            return Err(Error::new(ErrorKind::Internal, "Internal error"));
        };
        let tariff = caller.agent.skill(updates.skill()).and_then(|skill| skill.tariff.as_ref());
        let mut is_unsettled = tariff.is_some_and(|it| !it.pricing.settles_after && it.pricing.rates.is_empty());
        let mut followed = Self { updates, task: Task::default(), news: Vec::new() };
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
        let Self { updates, task, news } = self;
        let Some(update) = updates.next().await? else { return Ok(false) };
        update.show(updates, |_, response| {
            match response {
                StreamResponse::Task(whole) => {
                    news.extend((!task.id.is_empty()).then_some(News::Restart));
                    news.extend(whole.artifacts.iter().flat_map(|it| it.parts.iter().cloned()).map(News::Output));
                }
                StreamResponse::ArtifactUpdate(chunk) => {
                    news.extend(chunk.artifact.parts.iter().cloned().map(News::Output))
                }
                StreamResponse::StatusUpdate(update) if update.status.state == TaskState::Working => {
                    let is_agents = |note: &&Box<Message>| !note.metadata.contains_key(keys::STATUS);
                    news.extend(update.status.message.iter().filter(is_agents).cloned().map(News::Progress));
                }
                _ => {}
            }
            task.follow(response);
        });
        Ok(true)
    }

    /// Reads on to the end of the turn.
    pub(super) async fn finish(&mut self) -> Result<(), Error> {
        while self.advance().await? {
            self.news.clear();
        }
        Ok(())
    }
}
