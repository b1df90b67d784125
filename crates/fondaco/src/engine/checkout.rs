//! From a message for a skill that has a price, to an offer or a paid turn.

use std::{sync::Arc, time::Duration};

use fondaco_pay::{Offer, Payment, keys};
use fondaco_protocol::{Error, ErrorKind, Event, Fold, Message, Role, TurnRequest};
use fondaco_store::{Claim, Identity};

use super::{
    Account, Caller, Engine, Meter, Run, Sale, counter::Step, replay::Replay, run::End, store_unavailable,
    updates::Following,
};
use crate::Skill;

/// How often a call is judged afresh because another got to its task or its payment first.
pub(super) const MOST_RACES: usize = 8;

/// Whether a message pays or declines.
pub(super) fn answers_an_offer(message: &Message) -> bool {
    [keys::PAYLOAD, keys::STATUS].iter().any(|key| message.metadata.contains_key(*key))
}

pub(super) fn payment_in(message: &Message) -> Option<Payment> {
    Payment::read(message.metadata.get(keys::PAYLOAD)?.as_str().as_bytes())
}

/// Whether a message that is a duplicate brings a new payment for a task that still wants one.
fn is_another_try(task: &Fold, payment: Option<&Payment>) -> bool {
    let last = task.task().history.iter().rfind(|sent| sent.role == Role::User);
    task.lifecycle().awaits_payment() && payment.is_some() && last.and_then(payment_in).as_ref() != payment
}

impl Engine {
    /// Takes a message for a task that is new or that waits for a payment, or one that pays a task that is paid.
    pub(super) async fn check_out(
        self: &Arc<Self>,
        caller: &Caller<'_>,
        skill: &Arc<Skill>,
        mut replay: Replay,
        mut request: Box<TurnRequest>,
        claim: Option<Claim>,
    ) -> Result<Following, Error> {
        let needs_extension =
            skill.tariff.as_ref().is_some_and(|tariff| tariff.needs_extension) && !caller.cover.is_plain;
        if needs_extension && !caller.extensions.iter().any(|uri| keys::EXTENSIONS.contains(&uri.as_str())) {
            let cause = format!("This skill needs the extension {}; name it in A2A-Extensions", keys::EXTENSIONS[0]);
            return Err(Error::new(ErrorKind::ExtensionSupportRequired, cause));
        }
        // Other programs expect every message in a history to have a part.
        if request.message.parts.is_empty() {
            request.message.parts.push("".into());
        }
        if let Some(sale) = self.blind_debit(caller, skill, &replay, &request.message)
            && let Ok(slot) = self.check_storage(caller).await.and_then(|()| self.take_slot(caller.meter()))
        {
            let context = request.message.context_id.clone();
            let run = self.start_turn(slot, skill, &mut replay, Some(Event::Received(request)), claim, Some(sale))?;
            match run.accepted().await {
                Ok(()) => return Ok(self.follow_run(replay, run)),
                Err(End::Abandoned | End::Settled) => return Err(store_unavailable()),
                Err(End::Superseded | End::Duplicate(_)) => request = replay.fold.into_request(),
            }
            (request.message.task_id, request.message.context_id) = (None, context);
            replay = Replay::empty(replay.task);
        }
        Box::pin(self.answer_buyer(caller, skill, replay, request, claim)).await
    }

    /// Judges the message and acts on that, and does so again if another call gets in between.
    async fn answer_buyer(
        self: &Arc<Self>,
        caller: &Caller<'_>,
        skill: &Arc<Skill>,
        mut replay: Replay,
        request: Box<TurnRequest>,
        mut claim: Option<Claim>,
    ) -> Result<Following, Error> {
        let payment = payment_in(&request.message);
        for _ in 0..MOST_RACES {
            let (task, is_new, message) = (replay.task.clone(), replay.seq == 0, &request.message);
            let opening = Event::Received(request.clone());
            let step = self.next_step(caller, skill, &replay, message, payment.as_ref(), claim).await?;
            let (run, is_offer) = match step {
                Step::Follow(original) => return Ok(self.follow(*original)),
                Step::Sell(sale) => {
                    let slot = match self.check_storage(caller).await.and_then(|()| self.take_slot(caller.meter())) {
                        Ok(slot) => slot,
                        Err(full) if payment.is_none() => {
                            return Box::pin(self.repeat_or(caller, message, claim, full)).await;
                        }
                        Err(full) => return Err(full),
                    };
                    (self.start_turn(slot, skill, &mut replay, Some(opening), claim, Some(sale))?, false)
                }
                // Its payment will come as a new task, so an offer that was kept would only take room.
                Step::Say(event) if is_new && caller.cover.is_plain => {
                    let Some(original) = self.claimant_of(claim).await? else {
                        [opening, event].into_iter().for_each(|event| drop(replay.fold.apply(event)));
                        return Ok(self.follow(replay));
                    };
                    return self.repeat(caller, message, original).await;
                }
                Step::Say(event) => match self.say(caller, &mut replay, [opening, event], claim).await {
                    Ok(said) => said,
                    Err(full) => {
                        let following = self.repeat_or(caller, message, claim, full.clone()).await?;
                        return if is_another_try(&following.fold, payment.as_ref()) {
                            Err(full)
                        } else {
                            Ok(following)
                        };
                    }
                },
            };
            let accepted = run.accepted().await;
            if accepted.is_ok() || is_new {
                caller.meter().offers.note(task.id, (accepted.is_ok() && is_offer).then_some(replay.seq + 1));
            }
            replay = match accepted {
                Ok(()) => return Ok(Following { is_answered: is_offer, ..self.follow_run(replay, run) }),
                Err(End::Superseded) if is_new => Replay::empty(task),
                Err(End::Superseded) => self.replay_latest(&task.scope, task.id).await?,
                Err(End::Duplicate(original)) => {
                    let following = match self.repeat(caller, message, original).await {
                        // Its debit was refused, and its claim is about to be given up.
                        Err(error) if error.kind == ErrorKind::TaskNotFound && is_new => {
                            tokio::time::sleep(Duration::from_millis(20)).await;
                            replay = Replay::empty(task);
                            continue;
                        }
                        following => following?,
                    };
                    if !is_another_try(&following.fold, payment.as_ref()) {
                        return Ok(following);
                    }
                    claim = None;
                    self.replay_latest(&task.scope, original).await?
                }
                Err(End::Abandoned | End::Settled) => break,
            };
        }
        Err(store_unavailable())
    }

    /// Logs a message and the gate's answer in one write, with no turn. Says whether the answer is an offer.
    pub(super) async fn say(
        &self,
        caller: &Caller<'_>,
        replay: &mut Replay,
        [opening, answer]: [Event; 2],
        claim: Option<Claim>,
    ) -> Result<(Arc<Run>, bool), Error> {
        self.check_storage(caller).await?;
        let (is_new, is_offer) = (replay.seq == 0, answer.transition().is_some_and(|(state, _)| state.is_paused()));
        let run = self.open_run(self.take_slot(caller.meter())?, replay, Some(opening), claim, None)?;
        run.note(&self.committer, answer);
        if is_offer {
            self.count_offer(
                caller,
                run.task.id,
                replay.input_bytes + replay.output_bytes + run.uncommitted_weight() as u64,
            )
            .await?;
        }
        self.schedule(&run, is_new, claim);
        Ok((run, is_offer))
    }

    /// What a plain binding would be asked to pay for a skill, if that has a price that the caller can pay.
    pub(crate) async fn quote(&self, caller: &Caller<'_>, skill: &Skill) -> Result<Option<Offer>, Error> {
        let Some(tariff) = &skill.tariff else { return Ok(None) };
        Ok(Some(self.gate.offer(tariff, &caller.scope).await?).filter(|offer| !offer.is_empty()))
    }

    /// Keeps an offer in a new task that no A2A caller can reach.
    pub(crate) async fn keep_offer(
        &self,
        meter: &Arc<Meter>,
        task: Identity,
        request: TurnRequest,
        offer: Offer,
    ) -> Result<(), Error> {
        let (mut replay, opening) = (Replay::empty(Arc::new(task)), Some(Event::Received(Box::new(request))));
        let run = self.open_run(self.take_slot(meter)?, &mut replay, opening, None, None)?;
        run.note(&self.committer, Account::new(offer, 1).ask(None));
        self.schedule(&run, true, None);
        run.accepted().await.map_err(|_| store_unavailable())
    }

    /// Runs `skill` as a new task that no A2A caller can reach. `None` if another task has claimed the payment first.
    pub(crate) async fn sell(
        self: &Arc<Self>,
        meter: &Arc<Meter>,
        skill: Skill,
        task: Identity,
        request: TurnRequest,
        sale: Box<Sale>,
    ) -> Result<Option<Following>, Error> {
        let (mut replay, opening) = (Replay::empty(Arc::new(task)), Some(Event::Received(Box::new(request))));
        let run = self.start_turn(self.take_slot(meter)?, &Arc::new(skill), &mut replay, opening, None, Some(sale))?;
        match run.accepted().await {
            Ok(()) => Ok(Some(self.follow_run(replay, run))),
            Err(End::Superseded) => Ok(None),
            Err(_) => Err(store_unavailable()),
        }
    }
}
