//! Following a task to the end of its turn, whatever becomes of the connection.

use std::{borrow::Cow, time::Duration};

use fondaco_protocol::{
    Call, ErrorKind, SendMessageConfiguration, SendMessageRequest, StreamResponse, Task, TaskRequest,
};
use tokio::time::{Instant, sleep, timeout_at};

use crate::{
    Error, RemoteAgent, Sent,
    agent::{is_at_rest, within},
    paying::{MOST_SHOWINGS, receipt_of, unmask, wants_it_again},
    wallet::Signed,
    wire::{Event, Events},
};

/// The pause before a poll is a quarter of the time so far, so that a quick task is not kept waiting, up to this.
const LONGEST_POLL: Duration = Duration::from_millis(500);

/// A task's updates. It ends when the task ends or pauses, or with an error: never just because a connection did.
///
/// A cut stream is opened anew. If the agent numbers its events, each still comes once. If not, the whole task comes
/// again, and replaces all that came before. With a wallet, the stream of a message goes on past an offer by paying it.
pub struct EventStream {
    agent: RemoteAgent,
    events: Option<Events>,
    /// An update that did not come from `events`, and is the next to be returned.
    ready: Option<StreamResponse<'static>>,
    task: Task,
    last_id: Option<String>,
    /// Whether the pause that the task is in is one that it was in before we began, and so does not end the stream.
    is_pause_old: bool,
    is_over: bool,
    bytes: usize,
    cuts_in_a_row: u32,
    started: Instant,
    deadline: Instant,
    /// While an offer may still be paid, the configuration for the message that does so, and how many have.
    may_pay: Option<(SendMessageConfiguration, u32)>,
    /// The payment, until its receipt has been noted.
    signed: Option<Box<Signed>>,
}

impl EventStream {
    fn new(agent: RemoteAgent, is_pause_old: bool) -> Self {
        let started = Instant::now();
        let deadline = started + agent.client.shared.settings.timeout.min(Duration::from_hours(24 * 3650));
        let (events, ready, task, last_id, is_over, bytes, cuts_in_a_row, may_pay, signed) = Default::default();
        Self {
            agent,
            events,
            ready,
            task,
            last_id,
            is_pause_old,
            is_over,
            bytes,
            cuts_in_a_row,
            started,
            deadline,
            may_pay,
            signed,
        }
    }

    pub(crate) async fn of_message(agent: RemoteAgent, request: SendMessageRequest) -> Result<Self, Error> {
        let mut stream = Self::new(agent, false);
        stream.may_pay = stream.agent.client.wallet.as_ref().map(|_| (request.configuration.clone(), 0));
        stream.send(request).await.map(|()| stream)
    }

    pub(crate) async fn of_offer(agent: RemoteAgent, task: Task) -> Result<Self, Error> {
        let mut stream = Self { task, may_pay: Some(Default::default()), ..Self::new(agent, false) };
        match stream.pay().await? {
            true => Ok(stream),
            false => Err(Error::Unpaid("the task waits for no payment, or there is no wallet".into())),
        }
    }

    async fn send(&mut self, mut request: SendMessageRequest) -> Result<(), Error> {
        let is_answer = request.message.task_id.is_some();
        (self.events, self.last_id, self.is_pause_old) = (None, None, is_answer && self.agent.card().streams());
        if self.agent.card().streams() {
            return within(self.agent.client.shared.settings.timeout, self.open(&Call::Stream(request))).await;
        }
        // A new task's id is wanted at once. An answer waits, since a quick result could still show the old pause.
        request.configuration.return_immediately = !is_answer;
        self.ready = Some(match self.agent.send_unpaid(request).await? {
            Sent::Task(task) => StreamResponse::Task(Cow::Owned(task)),
            Sent::Message(message) => StreamResponse::Message(Cow::Owned(message)),
        });
        Ok(())
    }

    /// Pays the offer that the turn has ended on, if it has and we may. Says whether the stream goes on.
    async fn pay(&mut self) -> Result<bool, Error> {
        let Some((configuration, showings)) = self.may_pay.take() else { return Ok(false) };
        if showings > 0 && !wants_it_again(receipt_of(&self.task).as_ref()).await {
            return Ok(false);
        }
        let Some((paying, signed)) = self.agent.payment_for(&self.task, &configuration).await? else {
            return Ok(false);
        };
        self.may_pay = (signed.is_proof() && showings < MOST_SHOWINGS).then_some((configuration, showings + 1));
        (self.signed, self.is_over) = (Some(Box::new(signed)), false);
        if let Err(refusal) = self.send(paying).await {
            let task = self.agent.moved_on(&self.task.id, refusal).await?;
            (self.ready, self.is_pause_old) = (Some(StreamResponse::Task(Cow::Owned(task))), false);
        }
        Ok(true)
    }

    pub(crate) async fn of_task(agent: RemoteAgent, task_id: &str) -> Result<Self, Error> {
        let mut stream = Self::new(agent, true);
        stream.task.id = task_id.into();
        stream.reopen().await?;
        Ok(stream)
    }

    /// The task as the updates so far add up. Its id is empty until the first, and if the agent only replies.
    pub fn task(&self) -> &Task {
        &self.task
    }

    /// The next update, or `None` once the turn has ended.
    pub async fn next(&mut self) -> Result<Option<StreamResponse<'static>>, Error> {
        if self.is_over && !Box::pin(self.pay()).await? {
            return Ok(None);
        }
        let timed_out = Error::TimedOut(self.agent.client.shared.settings.timeout);
        // The clock is read first, since an agent that never stops would never make us wait.
        if Instant::now() >= self.deadline {
            return Err(timed_out);
        }
        let mut update = timeout_at(self.deadline, self.receive()).await.unwrap_or(Err(timed_out))?;
        let held = &self.task.status;
        self.is_pause_old &= matches!(&update, StreamResponse::Task(task)
            if task.status.state.is_paused() && (!held.state.is_paused() || task.status == *held));
        self.task.follow(&update);
        if unmask(&mut self.task) {
            match &mut update {
                StreamResponse::Task(task) => task.to_mut().status.state = self.task.status.state,
                StreamResponse::StatusUpdate(update) => update.status.state = self.task.status.state,
                _ => {}
            }
        }
        if let Some(signed) = self.signed.take_if(|_| receipt_of(&self.task).is_some_and(|receipt| receipt.success)) {
            Box::pin(self.agent.note_receipt(*signed, &self.task)).await;
        }
        let is_reply = matches!(update, StreamResponse::Message(_)) && self.task.id.is_empty();
        self.is_over = is_reply
            || (is_at_rest(&self.task) && !self.is_pause_old && !matches!(update, StreamResponse::ArtifactUpdate(_)));
        Ok(Some(update))
    }

    async fn receive(&mut self) -> Result<StreamResponse<'static>, Error> {
        let settings = self.agent.client.shared.clone();
        let settings = &settings.settings;
        loop {
            if let Some(update) = self.ready.take() {
                return Ok(update);
            }
            let Some(events) = &mut self.events else {
                sleep((self.started.elapsed() / 4).min(LONGEST_POLL)).await;
                self.reopen().await?;
                continue;
            };
            let cut = match events.next(Some(settings.silence)).await {
                Ok(Some(event)) => {
                    self.cuts_in_a_row = 0;
                    return self.admit(event);
                }
                Ok(None) => Error::Lost("the stream ended before the task did".into()),
                // An agent may be silent for as long as it likes, but so is a connection that is gone.
                Err(Error::TimedOut(_)) => {
                    self.reopen().await?;
                    continue;
                }
                Err(error) if error.is_passing() => error,
                Err(error) => return Err(error),
            };
            // Some agents close a stream after showing the pause that a retried answer had already led to.
            if self.task.status.state.is_paused() && matches!(cut, Error::Lost(_)) && self.is_pause_old {
                self.is_pause_old = false;
                self.ready = Some(StreamResponse::Task(Cow::Owned(self.agent.get(&self.task.id).await?)));
                self.events = None;
                continue;
            }
            // A proxy may cut a quiet stream any number of times. It is a failure to reopen that ends it.
            if settings.retries == 0 || self.task.id.is_empty() {
                return Err(cut);
            }
            sleep(cut.pause(self.cuts_in_a_row)).await;
            self.cuts_in_a_row += 1;
            self.reopen().await?;
        }
    }

    /// Counts an event against the limit on a task's size.
    fn admit(&mut self, event: Event) -> Result<StreamResponse<'static>, Error> {
        let most = self.agent.client.shared.settings.most_bytes;
        self.bytes = event.bytes + if matches!(event.update, StreamResponse::Task(_)) { 0 } else { self.bytes };
        if self.bytes > most {
            return Err(Error::BadAnswer(format!("it is larger than {most} bytes")));
        }
        self.last_id = event.id;
        Ok(event.update)
    }

    /// Opens a stream and waits for its first event, so that an error counts the same inside it as before it.
    async fn open(&mut self, call: &Call) -> Result<(), Error> {
        let (agent, last_id) = (&self.agent, self.last_id.as_deref());
        let (events, first) = agent
            .retrying(call, || async move {
                let mut events = agent.endpoint()?.open(&agent.client, call, last_id).await?;
                let first = events.next(None).await?.ok_or(Error::Lost("the stream ended before it began".into()))?;
                Ok((events, first))
            })
            .await?;
        let is_known = first.id.is_some() && first.id == self.last_id;
        if !is_known {
            self.ready = Some(self.admit(first)?);
        }
        self.events = Some(events);
        Ok(())
    }

    /// Subscribes, or reads the task if it has ended or the agent does not stream.
    async fn reopen(&mut self) -> Result<(), Error> {
        self.events = None;
        if self.agent.card().streams() {
            let call = Call::Subscribe(TaskRequest { id: self.task.id.clone() });
            match within(self.agent.client.shared.settings.silence, self.open(&call)).await {
                Ok(()) => return Ok(()),
                // Agents differ in how they refuse a task that has ended, and some send nothing until it changes.
                Err(Error::Refused(refusal)) if refusal.kind == Some(ErrorKind::Unavailable) => {
                    return Err(Error::Refused(refusal));
                }
                Err(Error::Refused(_) | Error::TimedOut(_) | Error::Lost(_)) => {}
                Err(error) => return Err(error),
            }
        }
        let task = self.agent.get(&self.task.id).await?;
        self.last_id = None;
        self.ready = (task != self.task).then_some(StreamResponse::Task(Cow::Owned(task)));
        Ok(())
    }
}
