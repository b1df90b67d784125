//! What a caller gets back: one answer, or a stream of updates.

use std::{borrow::Cow, sync::Arc};

use fondaco_protocol::{
    Error, ErrorKind, Event, Fold, Message, Metadata, SendMessageRequest, StreamResponse, Task, TaskRequest, TaskState,
};
use fondaco_store::TaskId;

use super::{
    Caller, Engine, Run, Share,
    feed::{Events, Feed},
    history_length,
    replay::Replay,
    run::is_bare_start,
    task_id,
};

/// A task as of some event, and the way to the events after it.
pub(crate) struct Following {
    pub(super) fold: Fold,
    pub(super) feed: Feed,
    /// Whether the skill may yet answer with a message, in which case the caller must not be shown a task.
    pub(super) may_reply: bool,
    /// Whether the gate has answered the message, so that even a caller who will not wait gets that answer.
    pub(super) is_answered: bool,
}

/// The next piece of a stream.
pub(crate) enum Update {
    /// The whole task as of the event with this number.
    Task(u64, Box<Task>),
    Reply(Box<Message>),
    /// With the run report, if they end a turn that has one.
    Events(Events, Option<Metadata>),
}

/// A stream: the task or a reply, then the events up to the end of a turn.
pub(crate) struct Updates {
    task_id: String,
    feed: Feed,
    opening: Option<Box<(Fold, bool)>>,
    history_length: usize,
    /// For a task that may have a report: all of it so far but its output.
    story: Option<Box<Fold>>,
    /// Whether the gate has answered the message, so that the turn ends with the next events.
    pub(crate) is_answered: bool,
    /// Whether dropping it before its end cancels the task.
    pub(crate) cancels_when_dropped: bool,
    _seat: Share,
}

impl Update {
    /// As a stream shows it, with the number of each event.
    pub(crate) fn show(&self, updates: &Updates, mut take: impl FnMut(Option<u64>, &StreamResponse)) {
        match self {
            Self::Task(seq, task) => take(Some(*seq), &StreamResponse::Task(Cow::Borrowed(task))),
            Self::Reply(message) => take(None, &StreamResponse::Message(Cow::Borrowed(message))),
            Self::Events(events, report) => {
                for (seq, event) in events.iter() {
                    let Some(mut response) = event.to_update(&updates.task_id, &updates.feed.task.context) else {
                        continue;
                    };
                    if let (StreamResponse::StatusUpdate(update), Some(report)) = (&mut response, report)
                        && seq == updates.feed.seq
                    {
                        update.metadata.clone_from(report);
                    }
                    take(Some(seq), &response);
                }
            }
        }
    }
}

impl Drop for Updates {
    fn drop(&mut self) {
        if self.cancels_when_dropped
            && self.feed.ends_from.is_some()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(self.feed.engine.clone().cancel_deserted(self.feed.task.id));
        }
    }
}

impl Engine {
    /// `SendMessage`.
    pub(crate) async fn send(
        self: &Arc<Self>,
        caller: &Caller<'_>,
        request: SendMessageRequest,
    ) -> Result<StreamResponse<'static>, Error> {
        let history_length = history_length(request.configuration.history_length, "configuration.historyLength")?;
        let immediately = request.configuration.return_immediately;
        let Following { mut fold, mut feed, may_reply, is_answered } = self.admit(caller, request).await?;
        if !immediately || is_answered || (may_reply && feed.leads_to_reply().await?) {
            feed.fold_into(&mut fold).await?;
        }
        Ok(match fold.direct_reply() {
            Some(reply) => StreamResponse::Message(Cow::Owned(reply)),
            None => {
                StreamResponse::Task(Cow::Owned(trimmed(self.reported(&caller.agent.id, fold).await, history_length)))
            }
        })
    }

    /// `SendStreamingMessage`.
    pub(crate) async fn stream(
        self: &Arc<Self>,
        caller: &Caller<'_>,
        request: SendMessageRequest,
    ) -> Result<Updates, Error> {
        let history_length = history_length(request.configuration.history_length, "configuration.historyLength")?;
        let seat = caller.meter().streams.take(1)?;
        Ok(Updates::new(self.admit(caller, request).await?, history_length, seat))
    }

    /// `SubscribeToTask`. With the number of the last event that the caller saw, it opens with the task as of that one.
    pub(crate) async fn subscribe(
        self: &Arc<Self>,
        caller: &Caller<'_>,
        request: TaskRequest,
        last_seen: Option<&str>,
    ) -> Result<Updates, Error> {
        let seat = caller.meter().streams.take(1)?;
        let record = self.load_for(caller, task_id(&request.id)?).await?;
        let state = record.head.state;
        if state.is_final() && last_seen.is_none() {
            let cause = format!("The task has ended in {}; read it with GetTask", state.name());
            return Err(Error::new(ErrorKind::UnsupportedOperation, cause));
        }
        let seen = last_seen.and_then(|seen| seen.parse().ok()).filter(|seen| (1..=record.seq).contains(seen));
        let mut following = self.follow(self.replay(&record, seen.unwrap_or(record.seq), true).await?);
        // Pauses that have since been answered do not end the stream, and nor does one that the caller already knows.
        following.feed.ends_from = (following.feed.seq < record.seq || !state.is_final()).then_some(record.seq);
        Ok(Updates::new(following, usize::MAX, seat))
    }

    /// Follows a task from `replay` to the end of the turn that it is in, if it is in one.
    pub(crate) fn follow(self: &Arc<Self>, replay: Replay) -> Following {
        let ends_from = replay.fold.lifecycle().state().is_active().then_some(replay.seq);
        let feed =
            Feed { engine: self.clone(), task: replay.task, run: None, seq: replay.seq, ends_from, patient: false };
        Following { fold: replay.fold, feed, may_reply: false, is_answered: false }
    }

    /// The same, for a turn that `run` has just opened.
    pub(super) fn follow_run(self: &Arc<Self>, replay: Replay, run: Arc<Run>) -> Following {
        let mut following = self.follow(replay);
        following.feed.run = Some(run);
        following
    }
}

impl Following {
    pub(crate) fn task_id(&self) -> TaskId {
        self.feed.task.id
    }

    /// The task as it is at the end of the turn.
    pub(crate) async fn into_end(mut self) -> Result<Fold, Error> {
        self.feed.fold_into(&mut self.fold).await.map(|()| self.fold)
    }
}

fn trimmed(mut task: Task, history_length: usize) -> Task {
    task.keep_history(history_length);
    task
}

impl Feed {
    async fn fold_into(&mut self, fold: &mut Fold) -> Result<(), Error> {
        while let Some(events) = self.next().await? {
            let applied = events.iter().try_for_each(|(_, event)| fold.apply(event.clone()));
            applied.map_err(|_| Error::new(ErrorKind::Internal, "Internal error"))?;
        }
        Ok(())
    }

    /// Waits, without moving on, until the agent has shown whether it makes a task or only replies.
    async fn leads_to_reply(&self) -> Result<bool, Error> {
        let mut ahead = self.clone();
        while let Some(events) = ahead.next().await? {
            if let Some((_, event)) =
                events.iter().find(|(_, event)| !is_bare_start(event) && !matches!(event, Event::Noted(_)))
            {
                return Ok(matches!(event, Event::Replied { .. }));
            }
        }
        Ok(false)
    }
}

impl Updates {
    fn new(following: Following, history_length: usize, seat: Share) -> Self {
        let Following { fold, feed, may_reply, is_answered } = following;
        Self {
            task_id: fold.task().id.clone(),
            feed: Feed { patient: true, ..feed },
            story: (!fold.notes().is_empty()).then(|| Box::new(fold.clone())),
            is_answered,
            cancels_when_dropped: false,
            opening: Some(Box::new((fold, may_reply))),
            history_length,
            _seat: seat,
        }
    }

    pub(crate) fn skill(&self) -> &str {
        &self.feed.task.skill
    }

    pub(crate) async fn next(&mut self) -> Result<Option<Update>, Error> {
        if let Some(opening) = self.opening.take() {
            return Box::pin(self.open(opening)).await.map(Some);
        }
        let ends_from = self.feed.ends_from;
        let Some(mut events) = self.feed.next().await? else { return Ok(None) };
        // No update can take artifacts away, so a restart is shown as the whole task.
        let restart = events.iter().enumerate().find(|(_, (_, event))| matches!(event, Event::Restarted { .. }));
        let is_restart = match restart.map(|(index, (seq, _))| (index, seq)) {
            None => false,
            Some((index, seq)) => {
                (self.feed.seq, self.feed.ends_from) = (seq - u64::from(index > 0), ends_from);
                events.truncate(index.max(1));
                index == 0
            }
        };
        let report = if self.story.is_some() { Box::pin(self.report_after(&events)).await } else { None };
        if is_restart { Box::pin(self.snapshot()).await.map(Some) } else { Ok(Some(Update::Events(events, report))) }
    }

    async fn report_after(&mut self, events: &Events) -> Option<Metadata> {
        let story = self.story.as_mut()?;
        for (_, event) in events.iter().filter(|(_, event)| !matches!(event, Event::Output { .. })) {
            story.apply(event.clone()).ok()?;
        }
        self.feed.engine.report(&self.feed.task.scope.agent, story).await
    }

    async fn open(&mut self, mut opening: Box<(Fold, bool)>) -> Result<Update, Error> {
        let (fold, may_reply) = &mut *opening;
        if *may_reply && fold.lifecycle().state() != TaskState::Completed && self.feed.leads_to_reply().await? {
            self.feed.fold_into(fold).await?;
        }
        Ok(match fold.direct_reply().filter(|_| *may_reply) {
            Some(reply) => Update::Reply(Box::new(reply)),
            None => {
                let task = self.feed.engine.reported(&self.feed.task.scope.agent, opening.0).await;
                Update::Task(self.feed.seq, Box::new(trimmed(task, self.history_length)))
            }
        })
    }

    async fn snapshot(&self) -> Result<Update, Error> {
        let Feed { engine, task, seq, .. } = &self.feed;
        let replay = engine.replay_through(task, *seq).await?;
        Ok(Update::Task(*seq, Box::new(trimmed(replay.fold.into_task(), self.history_length))))
    }
}
