//! From a caller's message to a turn. Every binding's sends come through here.

use std::sync::Arc;

use fondaco_protocol::{Error, ErrorKind, Event, Message, Micros, Role, SendMessageRequest, TaskState, TurnRequest};
use fondaco_store::{Claim, Identity, TaskId, time_ordered_id};

use super::{
    Caller, Engine,
    cause::RESERVED_PREFIX,
    duplicates::{self, is_random_uuid},
    replay::Replay,
    run::End,
    store_failed, store_unavailable, task_id,
    updates::Following,
};
use crate::Skill;

const LONGEST_ID: usize = 256;
/// An empty part takes ten times more memory than JSON, so the size of a request is not bound enough.
const MOST_PARTS: usize = 10_000;

impl Engine {
    /// Starts the turn that a message asks for, or finds the one that it already started. The turn is then durable.
    pub(super) async fn admit(
        self: &Arc<Self>,
        caller: &Caller<'_>,
        request: SendMessageRequest,
    ) -> Result<Following, Error> {
        check(caller, &request)?;
        let SendMessageRequest { message, configuration, metadata, .. } = request;
        let (at, accepted_output_modes) = (Micros::now(), configuration.accepted_output_modes);
        let claim = duplicates::claim(caller, &message, at, self.retention.message_ids);
        let request = Box::new(TurnRequest { at, message, metadata, accepted_output_modes });
        match request.message.task_id.as_deref().map(task_id).transpose()? {
            None => self.open_task(caller, request, claim).await,
            Some(id) => Box::pin(self.continue_task(caller, id, request, claim)).await,
        }
    }

    async fn open_task(
        self: &Arc<Self>,
        caller: &Caller<'_>,
        request: Box<TurnRequest>,
        claim: Option<Claim>,
    ) -> Result<Following, Error> {
        let skill = caller.agent.skill_for(&request.message)?;
        skill.check(&request.message, true)?;
        let context = request.message.context_id.clone().unwrap_or_else(|| time_ordered_id(request.at).into());
        let task =
            Identity { id: TaskId::new(request.at), scope: caller.scope.clone(), skill: skill.id.clone(), context };
        self.begin(caller, skill, Replay::empty(Arc::new(task)), request, claim).await
    }

    async fn continue_task(
        self: &Arc<Self>,
        caller: &Caller<'_>,
        id: TaskId,
        request: Box<TurnRequest>,
        claim: Option<Claim>,
    ) -> Result<Following, Error> {
        let record = self.load(caller.scope, id).await?;
        let message = &request.message;
        if message.context_id.as_ref().is_some_and(|context| *context != record.identity.context) {
            return Err(Error::invalid("message.contextId", "the task belongs to another context"));
        }
        if !record.head.state.is_paused() {
            return self.repeat_or_refuse(caller, message, claim, record.head.state).await;
        }
        let gone = || Error::new(ErrorKind::UnsupportedOperation, "The agent no longer has the skill of this task");
        let skill = self.skill_of(&record.identity).ok_or_else(gone)?;
        if message.metadata.contains_key("skill") && caller.agent.skill_for(message)?.id != skill.id {
            return Err(Error::invalid(
                "message.metadata.skill",
                format!("the task belongs to the skill {}", skill.id),
            ));
        }
        skill.check(message, false)?;
        let replay = self.replay(&record, record.seq, true).await?;
        if replay.input_bytes > self.limits.task_size.0 {
            let cause = format!("The task's messages have passed the limit of {}", self.limits.task_size);
            return Err(Error::new(ErrorKind::TooLarge, cause));
        }
        self.begin(caller, skill, replay, request, claim).await
    }

    async fn begin(
        self: &Arc<Self>,
        caller: &Caller<'_>,
        skill: &Arc<Skill>,
        mut replay: Replay,
        request: Box<TurnRequest>,
        claim: Option<Claim>,
    ) -> Result<Following, Error> {
        let named_context = request.message.context_id.is_some();
        let named_task = replay.seq > 0;
        let run = self.start_turn(skill, &mut replay, Some(Event::Received(request)), claim)?;
        let Err(end) = run.accepted().await else {
            let mut following = self.follow(replay);
            (following.feed.run, following.may_reply) = (Some(run), skill.traits.may_reply && !named_task);
            return Ok(following);
        };
        // The fold has filled in both ids, so take out again those that the caller left out.
        let mut message = replay.fold.into_task().history.pop().unwrap_or_default();
        message.context_id.take_if(|_| !named_context);
        message.task_id.take_if(|_| !named_task);
        match end {
            End::Duplicate(original) => Box::pin(self.repeat(caller, &message, original)).await,
            End::Superseded => Box::pin(self.repeat_or_refuse(caller, &message, claim, TaskState::Working)).await,
            End::Abandoned | End::Settled => Err(store_unavailable()),
        }
    }

    /// For a message to a task that takes none now: it may be a retry of the one that moved the task on.
    async fn repeat_or_refuse(
        self: &Arc<Self>,
        caller: &Caller<'_>,
        message: &Message,
        claim: Option<Claim>,
        state: TaskState,
    ) -> Result<Following, Error> {
        if let Some(claim) = claim
            && let Some(original) = self.store.claimant(claim.fingerprint).await.map_err(store_failed)?
        {
            return self.repeat(caller, message, original).await;
        }
        let cause = match state.is_final() {
            true => format!("The task has ended in {}, and takes no more messages", state.name()),
            false => "The task is not waiting for a message".into(),
        };
        Err(Error::new(ErrorKind::UnsupportedOperation, cause))
    }

    /// Answers a retry with the task that the message started or continued.
    async fn repeat(
        self: &Arc<Self>,
        caller: &Caller<'_>,
        message: &Message,
        original: TaskId,
    ) -> Result<Following, Error> {
        let replay = self.replay_latest(caller.scope, original).await?;
        let task = replay.fold.task();
        let first = task.history.iter().rfind(|sent| sent.role == Role::User && sent.message_id == message.message_id);
        if !first.is_some_and(|first| duplicates::repeats(message, first)) {
            return Err(Error::invalid("message.messageId", "this id was already used, for a different message"));
        }
        let has_reported = task.history.len() > 1 || task.status.message.is_some() || !task.artifacts.is_empty();
        let may_reply = self.skill_of(&replay.task).is_some_and(|skill| skill.traits.may_reply);
        let may_reply = replay.head.replied || (may_reply && !has_reported);
        Ok(Following { may_reply, ..self.follow(replay) })
    }
}

fn check(caller: &Caller, request: &SendMessageRequest) -> Result<(), Error> {
    let message = &request.message;
    check_id("message.messageId", &message.message_id)?;
    if message.role != Role::User {
        return Err(Error::invalid("message.role", "must be ROLE_USER"));
    }
    if !(1..=MOST_PARTS).contains(&message.parts.len()) {
        return Err(Error::invalid("message.parts", format!("needs 1 to {MOST_PARTS} parts")));
    }
    if let Some(context) = &message.context_id {
        check_id("message.contextId", context)?;
        if caller.scope.is_anonymous() && !is_random_uuid(context) {
            let cure = "anyone who knows a context id can read its tasks, so it must be a random UUID; \
                        leave it out and use the one in the answer, or have the operator set auth.callers = \"trusted\"";
            return Err(Error::invalid("message.contextId", cure));
        }
    }
    if let Some(key) = message.metadata.keys().find(|key| key.starts_with(RESERVED_PREFIX)) {
        return Err(Error::invalid(format!("message.metadata.{key}"), "only the server sets this key"));
    }
    if request.configuration.task_push_notification_config.is_some() {
        return Err(Error::new(ErrorKind::PushNotificationNotSupported, "This agent sends no push notifications"));
    }
    Ok(())
}

pub(super) fn check_id(field: &str, id: &str) -> Result<(), Error> {
    if id.is_empty() || id.len() > LONGEST_ID || id.bytes().any(|byte| byte.is_ascii_control()) {
        return Err(Error::invalid(field, format!("needs 1 to {LONGEST_ID} bytes, with no control characters")));
    }
    Ok(())
}
