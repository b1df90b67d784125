//! From a caller's message to a turn. Every binding's sends come through here.

use std::sync::Arc;

use fondaco_mesh::Limit;
use fondaco_protocol::{
    Error, ErrorKind, Event, Message, Micros, Role, SendMessageRequest, TaskState, TurnRequest, Version,
};
use fondaco_store::{Claim, Identity, TaskId, time_ordered_id};

use super::{
    Caller, Cause, Engine, Sale, checkout::answers_an_offer, duplicates, replay::Replay, run::End, store_failed,
    store_unavailable, task_id, updates::Following, validation,
};
use crate::Skill;

impl Engine {
    /// Starts the turn that a message asks for, or finds the one that it already started. The turn is then durable.
    pub(super) async fn admit(
        self: &Arc<Self>,
        caller: &Caller<'_>,
        mut request: SendMessageRequest,
    ) -> Result<Following, Error> {
        // The examples of x402 leave it out.
        let needs_no_id =
            caller.cover.needs_no_id || (caller.version == Version::Legacy && answers_an_offer(&request.message));
        if needs_no_id && request.message.message_id.is_empty() {
            request.message.message_id = duplicates::id_for(caller, &request.message)?;
        }
        if let Some(header) = &caller.cover.trace_parent {
            request.metadata.insert("traceparent".into(), serde_json::Value::from(header.as_str()).into());
        }
        validation::check(caller, &request)?;
        let SendMessageRequest { message, configuration, metadata, .. } = request;
        let webhook = configuration
            .task_push_notification_config
            .map(|config| self.check_webhook(caller, *config).map(Box::new))
            .transpose()?;
        if let (Some(webhook), Some(task)) = (&webhook, &message.task_id) {
            Box::pin(self.check_room(caller, task, webhook)).await?;
        }
        let (at, accepted_output_modes) = (Micros::now(), configuration.accepted_output_modes);
        let claim = duplicates::claim(caller, &message, at, caller.setup.retention.retry_window());
        let principal = caller.visitor.principal();
        let request = Box::new(TurnRequest {
            at,
            message,
            metadata,
            accepted_output_modes,
            extensions: caller.extensions.clone(),
            caller_values: principal.map(|it| it.values.clone()).unwrap_or_default(),
            from_trusted_peer: principal.is_some_and(|it| it.trusted_peer) || caller.peer().is_some(),
            note: None,
            wants_task: caller.cover.is_plain || caller.arrival.is_some(),
        });
        let following = match request.message.task_id.as_deref().map(task_id).transpose()? {
            None => self.open_task(caller, request, claim).await,
            Some(id) => Box::pin(self.continue_task(caller, id, request, claim)).await,
        }?;
        // Before the answer, so a crash in between is followed by a retry, which comes here again.
        if let Some(webhook) = webhook {
            Box::pin(self.add_webhook(following.feed.task.id, &webhook, following.feed.seq - 1)).await?;
        }
        Ok(following)
    }

    async fn open_task(
        self: &Arc<Self>,
        caller: &Caller<'_>,
        mut request: Box<TurnRequest>,
        claim: Option<Claim>,
    ) -> Result<Following, Error> {
        let skill = caller.skill_for(&request.message)?;
        if caller.cover.is_plain {
            skill.fit(&mut request.message, true);
        }
        request.note = caller.note_of_arrival(Some(skill));
        let context = request.message.context_id.clone().unwrap_or_else(|| time_ordered_id(request.at).into());
        let task =
            Identity { id: TaskId::new(request.at), scope: caller.scope.clone(), skill: skill.id.clone(), context };
        let replay = Replay::empty(Arc::new(task));
        if let Some(limit) = caller.limit_on(skill) {
            return Box::pin(self.turn_down(caller, replay, request, claim, limit)).await;
        }
        skill.check(&request.message, true)?;
        match skill.tariff {
            Some(_) => Box::pin(self.check_out(caller, skill, replay, request, claim)).await,
            None => self.begin(caller, skill, replay, request, claim, None).await,
        }
    }

    /// Rejects a new task, before any work or charge.
    async fn turn_down(
        self: &Arc<Self>,
        caller: &Caller<'_>,
        mut replay: Replay,
        request: Box<TurnRequest>,
        claim: Option<Claim>,
        limit: Limit,
    ) -> Result<Following, Error> {
        validation::check_parts(&request.message)?;
        let message = request.message.clone();
        // A retry may have less left than the run that it started.
        if let Some(original) = self.claimant_of(claim).await? {
            return self.repeat(caller, &message, original).await;
        }
        let events = [Event::Received(request), Cause::Limit(limit).to_event(TaskState::Rejected)];
        let (run, _) = self.say(caller, &mut replay, events, None).await?;
        run.accepted().await.map_err(|_| store_unavailable())?;
        Ok(Following { is_answered: true, ..self.follow_run(replay, run) })
    }

    pub(super) async fn claimant_of(&self, claim: Option<Claim>) -> Result<Option<TaskId>, Error> {
        let Some(claim) = claim else { return Ok(None) };
        self.store.claimant(claim.fingerprint).await.map_err(store_failed)
    }

    async fn continue_task(
        self: &Arc<Self>,
        caller: &Caller<'_>,
        id: TaskId,
        mut request: Box<TurnRequest>,
        claim: Option<Claim>,
    ) -> Result<Following, Error> {
        let record = self.load_for(caller, id).await?;
        if let Some(skill) = caller.agent.skill(&record.identity.skill).filter(|_| caller.cover.is_plain) {
            skill.fit(&mut request.message, false);
        }
        request.note = caller.note_of_arrival(None);
        let message = &request.message;
        if message.context_id.as_ref().is_some_and(|context| *context != record.identity.context) {
            return Err(Error::invalid("message.contextId", "the task belongs to another context"));
        }
        if !record.head.state.is_paused() && !answers_an_offer(message) {
            return self.repeat_or(caller, message, claim, takes_no_message(record.head.state)).await;
        }
        let gone = || Error::new(ErrorKind::UnsupportedOperation, "The agent no longer has the skill of this task");
        let skill = caller.agent.skill(&record.identity.skill).ok_or_else(gone)?;
        if message.metadata.contains_key("skill") && caller.skill_for(message)?.id != skill.id {
            return Err(Error::invalid(
                "message.metadata.skill",
                format!("the task belongs to the skill {}", skill.id),
            ));
        }
        let replay = self.replay(&record, record.seq, true).await?;
        if replay.input_bytes > self.setup().limits.task_size.0 {
            let cause = format!("The task's messages have passed the limit of {}", self.setup().limits.task_size);
            return Err(Error::new(ErrorKind::TooLarge, cause));
        }
        let rules = replay.fold.lifecycle();
        if rules.awaits_payment() || (replay.fold.account().is_some() && answers_an_offer(message)) {
            return self.check_out(caller, skill, replay, request, claim).await;
        }
        if !rules.state().is_paused() {
            return self.repeat_or(caller, message, claim, takes_no_message(rules.state())).await;
        }
        skill.check(message, false)?;
        let sale = self.sale_of(&replay.fold).await?;
        if let Some(most) = sale.as_ref().map(|sale| sale.account.max_turns).filter(|most| rules.turn() >= *most) {
            let cause = format!("The task has had the {most} turns that its payment covers; start another");
            return self.repeat_or(caller, message, claim, Error::new(ErrorKind::UnsupportedOperation, cause)).await;
        }
        self.begin(caller, skill, replay, request, claim, sale).await
    }

    async fn begin(
        self: &Arc<Self>,
        caller: &Caller<'_>,
        skill: &Arc<Skill>,
        mut replay: Replay,
        request: Box<TurnRequest>,
        claim: Option<Claim>,
        sale: Option<Box<Sale>>,
    ) -> Result<Following, Error> {
        validation::check_parts(&request.message)?;
        let named_context = request.message.context_id.is_some();
        let (named_task, may_reply) = (replay.seq > 0, skill.traits.may_reply && !request.wants_task);
        let slot = match self.check_storage(caller).await.and_then(|()| self.take_slot(caller.meter())) {
            Ok(slot) => slot,
            Err(full) => return Box::pin(self.repeat_or(caller, &request.message, claim, full)).await,
        };
        let run = self.start_turn(slot, skill, &mut replay, Some(Event::Received(request)), claim, sale)?;
        let Err(end) = run.accepted().await else {
            return Ok(Following { may_reply: may_reply && !named_task, ..self.follow_run(replay, run) });
        };
        // The fold has filled in both ids, so take out again those that the caller left out.
        let mut message = replay.fold.into_request().message;
        message.context_id.take_if(|_| !named_context);
        message.task_id.take_if(|_| !named_task);
        match end {
            End::Duplicate(original) => Box::pin(self.repeat(caller, &message, original)).await,
            End::Superseded => {
                Box::pin(self.repeat_or(caller, &message, claim, takes_no_message(TaskState::Working))).await
            }
            End::Abandoned | End::Settled => Err(store_unavailable()),
        }
    }

    /// For a message that can start no turn now: it may be a retry of one that did.
    pub(super) async fn repeat_or(
        self: &Arc<Self>,
        caller: &Caller<'_>,
        message: &Message,
        claim: Option<Claim>,
        refusal: Error,
    ) -> Result<Following, Error> {
        self.repeat(caller, message, self.claimant_of(claim).await?.ok_or(refusal)?).await
    }

    /// Answers a retry with the task that the message started or continued.
    pub(super) async fn repeat(
        self: &Arc<Self>,
        caller: &Caller<'_>,
        message: &Message,
        original: TaskId,
    ) -> Result<Following, Error> {
        let replay = self.replay_latest(&caller.scope, original).await?;
        if !caller.has_right_to(&replay.task.skill) {
            return Err(Error::task_not_found());
        }
        let task = replay.fold.task();
        let first = task.history.iter().rfind(|sent| sent.role == Role::User && sent.message_id == message.message_id);
        if !first.is_some_and(|first| duplicates::repeats(message, first)) {
            return Err(Error::invalid("message.messageId", "this id was already used, for a different message"));
        }
        let has_reported = task.history.len() > 1 || task.status.message.is_some() || !task.artifacts.is_empty();
        let may_reply = caller.agent.skill(&replay.task.skill).is_some_and(|skill| skill.traits.may_reply);
        let may_reply =
            replay.head.replied || (may_reply && !has_reported && !caller.cover.is_plain && caller.arrival.is_none());
        Ok(Following { may_reply, ..self.follow(replay) })
    }
}

pub(super) fn takes_no_message(state: TaskState) -> Error {
    let cause = match state.is_final() {
        true => format!("The task has ended in {}, and takes no more messages", state.name()),
        false => "The task is not waiting for a message".into(),
    };
    Error::new(ErrorKind::UnsupportedOperation, cause)
}
