//! From a message for a skill that has a price, to an offer or a paid turn.

use std::sync::Arc;

use fondaco_pay::{Fault, Payment, keys};
use fondaco_protocol::{Error, ErrorKind, Event, Fold, Message, Role, TurnRequest};
use fondaco_store::{Claim, Identity, Lookup, TaskId};
use tokio::time::timeout;

use super::{
    Account, Caller, Engine, Meter, Run, Sale, admission::takes_no_message, duplicates, replay::Replay, run::End,
    store_failed, store_unavailable, updates::Following,
};
use crate::{
    Skill,
    pay::{Verdict, time_to_hold},
};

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

/// What to do about a message.
enum Step {
    /// Log this event, which is an offer or the task's end.
    Say(Event),
    Sell(Box<Sale>),
    /// It is a retry.
    Follow(Box<Replay>),
}

impl Engine {
    /// Takes a message for a task that is new or that waits for a payment, or one that pays a task that is paid.
    pub(super) async fn check_out(
        self: &Arc<Self>,
        caller: &Caller<'_>,
        skill: &Arc<Skill>,
        mut replay: Replay,
        mut request: Box<TurnRequest>,
        mut claim: Option<Claim>,
    ) -> Result<Following, Error> {
        let needs_extension = skill.tariff.as_ref().is_some_and(|tariff| tariff.needs_extension);
        if needs_extension && !caller.extensions.iter().any(|uri| keys::EXTENSIONS.contains(&uri.as_str())) {
            let cause = format!("This skill needs the extension {}; name it in A2A-Extensions", keys::EXTENSIONS[0]);
            return Err(Error::new(ErrorKind::ExtensionSupportRequired, cause));
        }
        // Other programs expect every message in a history to have a part.
        if request.message.parts.is_empty() {
            request.message.parts.push("".into());
        }
        let payment = payment_in(&request.message);
        for _ in 0..MOST_RACES {
            let (task, is_new, message) = (replay.task.clone(), replay.seq == 0, &request.message);
            let opening = Event::Received(request.clone());
            let (run, is_offer) = match self.next_step(caller, skill, &replay, message, payment.as_ref(), claim).await?
            {
                Step::Follow(original) => return Ok(self.follow(*original)),
                Step::Sell(sale) => {
                    self.check_storage(caller).await?;
                    let slot = self.take_slot(caller.meter())?;
                    (self.start_turn(slot, skill, &mut replay, Some(opening), claim, Some(sale))?, false)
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
                    let following = self.repeat(caller, message, original).await?;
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

    async fn next_step(
        self: &Arc<Self>,
        caller: &Caller<'_>,
        skill: &Skill,
        replay: &Replay,
        message: &Message,
        payment: Option<&Payment>,
        claim: Option<Claim>,
    ) -> Result<Step, Error> {
        let (rules, is_new) = (replay.fold.lifecycle(), replay.seq == 0);
        let fresh = async || match &skill.tariff {
            Some(tariff) => self.gate.offer(tariff).await.map(|offer| Some(Account::new(offer, tariff.max_turns))),
            None => Ok(None),
        };
        let account = if is_new { fresh().await? } else { Account::of(&replay.fold)? };
        let mut account = account.ok_or_else(|| takes_no_message(rules.state()))?;
        if !is_new && !rules.awaits_payment() {
            return self.step_after_payment(caller, replay, &account, message, claim).await;
        }
        if message
            .metadata
            .get(keys::STATUS)
            .is_some_and(|it| it.parse().is_ok_and(|it: String| it == keys::status::REJECTED))
        {
            return Ok(Step::Say(account.close()));
        }
        let fault = match payment {
            None => None,
            Some(payment) => Some(match self.gate.judge(&account.offer, payment, &caller.scope).await? {
                Verdict::Good(entry) => {
                    let settles_after = skill.tariff.as_ref().is_some_and(|tariff| tariff.settles_after);
                    return Ok(Step::Sell(Sale::claiming(account, *entry, replay.task.id, settles_after)));
                }
                Verdict::Used { task, has_its_id } => {
                    match self.original_for(caller, replay, message, task, has_its_id).await? {
                        Some(original) => return Ok(Step::Follow(Box::new(original))),
                        None if has_its_id => return Err(id_in_use()),
                        None => Fault::duplicate(),
                    }
                }
                Verdict::Conflict => return Err(id_in_use()),
                Verdict::Refused(fault) => fault,
            }),
        };
        if let Some(Account { offer, max_turns, .. }) = if is_new { None } else { fresh().await? } {
            (account.offer, account.max_turns) = (offer, max_turns);
        }
        let network = payment.and_then(Payment::network).or(account.offer.accepts.first().map(|it| it.network.clone()));
        Ok(Step::Say(account.ask(network.as_ref().zip(fault.as_ref()))))
    }

    /// A payment for a task that has one is a retry, or else a mistake. It is never an answer to the agent's question.
    async fn step_after_payment(
        &self,
        caller: &Caller<'_>,
        replay: &Replay,
        account: &Account,
        message: &Message,
        claim: Option<Claim>,
    ) -> Result<Step, Error> {
        let (task, state) = (&replay.task, replay.fold.lifecycle().state());
        let inner = |message: &Message| payment_in(message).map(|payment| payment.payload);
        let claimant = match claim {
            Some(claim) => self.store.claimant(claim.fingerprint).await.map_err(store_failed)?,
            None => None,
        };
        let sent = inner(message);
        if claimant == Some(task.id)
            || (sent.is_some() && replay.fold.task().history.iter().any(|earlier| inner(earlier) == sent))
        {
            return Ok(Step::Follow(Box::new(self.replay_latest(&caller.scope, task.id).await?)));
        }
        Err(match state.is_final() || account.payment.is_none() {
            true => takes_no_message(state),
            false => Error::new(ErrorKind::UnsupportedOperation, "The task has its payment, and takes no other"),
        })
    }

    /// The task that a payment has bought, if the caller may have it and is asking for the same again.
    async fn original_for(
        &self,
        caller: &Caller<'_>,
        asked: &Replay,
        message: &Message,
        id: TaskId,
        has_its_id: bool,
    ) -> Result<Option<Replay>, Error> {
        let may_have = if asked.seq > 0 { asked.task.id == id } else { has_its_id || !caller.scope.is_anonymous() };
        let record = if may_have { self.store.find(id).await.map_err(store_failed)? } else { None };
        let Some(record) = record.filter(|record| caller.owns(&record.identity)) else { return Ok(None) };
        let original = self.replay(&record, record.seq, true).await?;
        let is_bare = message.parts.iter().all(|part| part.content.as_bytes().is_empty());
        let is_said = original.fold.task().history.iter().any(|said| duplicates::repeats(message, said));
        Ok((asked.seq > 0 || is_bare || (is_said && original.task.skill == asked.task.skill)).then_some(original))
    }

    /// Logs a message and the gate's answer in one write, with no turn. Says whether the answer is an offer.
    async fn say(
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

    /// The sale of a task that has claimed a payment.
    pub(super) async fn sale_of(&self, fold: &Fold) -> Result<Option<Box<Sale>>, Error> {
        let Some((id, account)) = Account::of(fold)?.and_then(|it| Some((it.payment.clone()?, it))) else {
            return Ok(None);
        };
        let found = self.gate.ledger.find(Lookup::Payment(id)).await.map_err(store_failed)?;
        let (entry, _) = found.ok_or(Error::new(ErrorKind::Internal, "Internal error"))?;
        Ok(Some(Box::new(Sale { account, entry, is_changed: false })))
    }

    /// If the run's payment has yet to be settled, sees to that beside the agent's work, for as long as the run lasts.
    pub(super) fn collect(self: &Arc<Self>, run: &Arc<Run>) {
        if run.sale(Sale::is_paid) != Some(false) {
            return;
        }
        let (engine, run) = (self.clone(), run.clone());
        tokio::spawn(async move {
            let collect = async {
                run.flushed().await.ok()?;
                if let Some(time) = run.sale(|sale| sale.is_held().then(|| time_to_hold(&sale.entry)))? {
                    let _ = timeout(time.unwrap_or_default(), run.wants_settling()).await;
                    run.ask_to_settle(&engine.committer);
                    run.flushed().await.ok()?;
                }
                let entry = engine.gate.outcome(run.sale(|sale| sale.entry.clone())?).await;
                run.take_outcome(&engine.committer, entry);
                Some(())
            };
            tokio::select! { () = run.ended() => {}, _ = collect => {} }
        });
    }
}

fn id_in_use() -> Error {
    let field = format!("message.metadata.{}", keys::PAYLOAD);
    Error::invalid(field, "this payment id was already used, for a different payment or request")
}
