//! One turn, done by an upstream agent.

use std::time::Duration;

use fondaco_client::{Error, EventStream, RemoteAgent};
use fondaco_protocol::{
    Artifact, Content, ErrorKind, Message, Role, SendMessageRequest, StreamResponse, Task, TaskState, TaskStatus,
};
use futures_util::{FutureExt, future::BoxFuture};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{Upstream, link::Link};
use crate::{Reply, Result, Stop, Turn};

/// How long an upstream that has our task may be out of reach, if `max_silence` allows it.
const LONGEST_OUTAGE: Duration = Duration::from_mins(1);

/// A shorter id is no secret, and could be an ordinary word.
const SHORTEST_SECRET: usize = 16;

/// A stream, and its first update.
type Opened = (EventStream, Option<StreamResponse<'static>>);

/// Dropped before the upstream's turn has ended, it cancels that, unless another server is to take over.
struct Relay {
    upstream: Upstream,
    turn: Turn,
    link: Link,
    /// The send, until it has shown a task that can be canceled.
    sending: Option<BoxFuture<'static, Result<Opened, Error>>>,
    last_note: Option<Box<Message>>,
    has_ended: bool,
}

pub(super) async fn run(upstream: Upstream, skill: &str, turn: Turn) -> Result<Option<Reply>> {
    let link = match turn.saved::<fondaco_protocol::Json>()? {
        Some(saved) => Link::read(&saved, &upstream).ok_or("the task belongs to an upstream at another URL")?,
        None => Link::new(&turn, &upstream).await?,
    };
    let mut relay = Relay { upstream, turn, link, sending: None, last_note: None, has_ended: false };
    let ended = relay.run(skill).await;
    ended.map_err(|stop| stop.redacting(&relay.link.task))
}

impl Relay {
    async fn run(&mut self, skill: &str) -> Result<Option<Reply>> {
        let mut opened = if self.turn.0.is_resumed { self.reattach().await? } else { self.send(skill).await? };
        let taken_up_by = Instant::now() + self.upstream.max_silence;
        loop {
            let (stream, Some(update)) = &mut opened else { return self.end(opened.0.task().status.clone()) };
            match update {
                StreamResponse::Message(reply) if stream.task().id.is_empty() => return self.reply(reply).await,
                update => self.show(update, stream.task()).await?,
            }
            let status = &stream.task().status;
            let is_old_pause = self.link.pause.as_ref() == Some(status);
            if !is_old_pause && (status.state.is_final() || status.state.is_paused()) {
                return self.end(status.clone());
            }
            let next = match is_old_pause {
                true => {
                    timeout_at(taken_up_by, stream.next()).await.or(Err("the upstream did not take up the answer"))?
                }
                false => stream.next().await,
            };
            match next {
                Ok(update) => opened.1 = update,
                Err(error) if is_outage(&error) && !self.link.task.is_empty() => opened = self.reattach().await?,
                Err(error) => return Err(error.into()),
            }
        }
    }

    async fn send(&mut self, skill: &str) -> Result<Opened> {
        let mut agent = self.upstream.discover().await?;
        if !self.turn.extensions().is_empty() {
            agent = agent.with_header("a2a-extensions", &self.turn.extensions().join(", "))?;
        }
        let skill = agent.card().skill(skill).map(|_| skill);
        let request = self.link.request(&self.turn, &self.upstream, skill).await?;
        if !self.link.task.is_empty() {
            self.turn.checkpoint(&self.link).await?;
        }
        // The upstream can do anything, so it gets no message that a crash could still make us forget.
        self.turn.committed().await?;
        let sent = self.sending.insert(open(agent, request, self.upstream.max_silence).boxed()).await;
        self.sending = None;
        // An agent may go on by itself, as one does that gets its credentials out of band.
        if matches!(sent, Err(Error::Refused(_)))
            && self.link.pause.is_some()
            && let Ok(opened) = self.reattach().await
            && self.link.pause.as_ref() != Some(&opened.0.task().status)
        {
            return Ok(opened);
        }
        sent.map_err(|error| match (&error, error.kind()) {
            (
                Error::Refused(refusal),
                Some(ErrorKind::InvalidParams | ErrorKind::ContentTypeNotSupported | ErrorKind::TooLarge),
            ) if self.link.task.is_empty() => Stop::reject(refusal.message.as_str()),
            _ => error.into(),
        })
    }

    async fn reattach(&mut self) -> Result<Opened> {
        let deadline = Instant::now() + self.upstream.max_silence.min(LONGEST_OUTAGE);
        loop {
            let opened = async {
                let mut stream = self.upstream.discover().await?.subscribe(&self.link.task).await?;
                let first = stream.next().await?;
                Ok((stream, first))
            };
            match opened.await {
                Err(error) if is_outage(&error) && Instant::now() < deadline => sleep(Duration::from_millis(250)).await,
                other => return Ok(other?),
            }
        }
    }

    /// `task` is what the upstream's updates add up to, this one included.
    async fn show(&mut self, update: &StreamResponse<'_>, task: &Task) -> Result {
        if self.link.task.is_empty() {
            if task.id.is_empty() {
                return Err("the upstream's task has no id".into());
            }
            (self.link.task, self.link.context) = (task.id.clone(), task.context_id.clone());
            self.turn.checkpoint(&self.link).await?;
        }
        match update {
            StreamResponse::Task(_) => self.catch_up(&task.artifacts).await?,
            StreamResponse::ArtifactUpdate(update) => {
                return self.write(update.artifact.clone().into_owned(), update.append).await;
            }
            StreamResponse::Message(note) => return self.turn.progress(self.without_ids(note)).await,
            StreamResponse::StatusUpdate(_) => self.link.pause = None,
        }
        let TaskStatus { state, message, .. } = &task.status;
        if let Some(note) = message.as_ref().filter(|note| state.is_active() && note.role != Role::User)
            && self.last_note.replace(note.clone()).as_ref() != Some(note)
        {
            self.turn.progress(self.without_ids(note)).await?;
        }
        Ok(())
    }

    /// Writes what the upstream's artifacts have that ours lack.
    async fn catch_up(&mut self, artifacts: &[Artifact]) -> Result {
        let has_any = !artifacts.is_empty() && self.turn.has_artifacts();
        let held = if has_any { self.turn.artifacts().await? } else { Vec::new() };
        let held: foldhash::HashMap<_, _> = held.iter().map(|ours| (ours.artifact_id.as_str(), &ours.parts)).collect();
        for theirs in artifacts {
            let known =
                held.get(&*self.id_of(theirs)).filter(|ours| theirs.parts.starts_with(ours)).map(|ours| ours.len());
            let mut rest = theirs.clone();
            rest.parts.drain(..known.unwrap_or(0));
            self.write(rest, known.is_some()).await?;
        }
        Ok(())
    }

    /// No chunk is marked as the last, since other servers let an agent go on writing after that one.
    async fn write(&mut self, mut artifact: Artifact, append: bool) -> Result {
        artifact.artifact_id = self.id_of(&artifact);
        match (artifact.parts.is_empty(), append) {
            (true, _) => Ok(()),
            (false, true) => self.turn.append(artifact).await,
            (false, false) => self.turn.put(artifact).await,
        }
    }

    async fn reply(&mut self, reply: &Message) -> Result<Option<Reply>> {
        self.has_ended = true;
        if let Some(context) = reply.context_id.as_ref().filter(|context| **context != self.turn.conversation_key()) {
            // Only a task can save the id for the conversation's next message.
            self.link.context.clone_from(context);
            self.turn.checkpoint(&self.link).await?;
        }
        Ok(Some(Reply(self.without_ids(reply))))
    }

    /// The upstream's id of its task may be all that it takes to open it there.
    fn hiding_task(&self, text: &str) -> String {
        if self.link.task.len() < SHORTEST_SECRET { text.into() } else { text.replace(&self.link.task, "task") }
    }

    fn id_of(&self, artifact: &Artifact) -> String {
        if artifact.artifact_id.is_empty() { "output".into() } else { self.hiding_task(&artifact.artifact_id) }
    }

    /// The engine replaces the others.
    fn without_ids(&self, message: &Message) -> Message {
        let mut message = message.clone();
        message.reference_task_ids.clear();
        for part in &mut message.parts {
            if let Content::Text(text) = &mut part.content {
                *text = self.hiding_task(text);
            }
        }
        message
    }

    fn end(&mut self, status: TaskStatus) -> Result<Option<Reply>> {
        self.has_ended = true;
        let (state, words) = (status.state, status.message.as_deref().map(|words| self.without_ids(words)));
        if state == TaskState::Completed {
            return Ok(words.map(Reply));
        }
        if !state.is_final() && !state.is_paused() {
            return Err("the upstream's stream ended before its turn did".into());
        }
        self.link.pause = Some(status);
        self.turn.save(&self.link)?;
        Err(Stop::said(state, words.unwrap_or_else(|| format!("The agent's task is {}.", state.short_name()).into())))
    }
}

async fn open(agent: RemoteAgent, mut request: SendMessageRequest, limit: Duration) -> Result<Opened, Error> {
    let opened = async {
        let mut stream = match agent.stream(request.clone()).await {
            // An agent may insist on naming its own contexts.
            Err(Error::Refused(refusal))
                if refusal.kind == Some(ErrorKind::InvalidParams)
                    && request.message.task_id.is_none()
                    && refusal.message.to_lowercase().contains("context") =>
            {
                request.message.context_id = None;
                agent.stream(request).await
            }
            other => other,
        }?;
        let first = stream.next().await?;
        Ok((stream, first))
    };
    timeout(limit, opened).await.unwrap_or(Err(Error::TimedOut(limit)))
}

fn is_outage(error: &Error) -> bool {
    error.is_passing() || matches!(error, Error::TimedOut(_))
}

impl Drop for Relay {
    fn drop(&mut self) {
        let (upstream, turn, sending) = (self.upstream.clone(), self.turn.clone(), self.sending.take());
        let mut task = std::mem::take(&mut self.link.task);
        let Some(runtime) = tokio::runtime::Handle::try_current().ok().filter(|_| !self.has_ended) else { return };
        // It holds the turn, and so the turn's place among the skill's concurrent ones.
        runtime.spawn(async move {
            if !turn.ends_its_task().await {
                return;
            }
            if let Some(sending) = sending.filter(|_| task.is_empty()) {
                task = sending.await.map(|(stream, _)| stream.task().id.clone()).unwrap_or_default();
            }
            upstream.cancel(task).await;
        });
    }
}
