//! From a message for a skill that has a price, to an offer or a paid turn.

use std::{sync::Arc, time::Duration};

use fondaco_pay::{Fault, Offer, Payment, ap2::Presented, keys, scheme};
use fondaco_protocol::{Error, ErrorKind, Event, Fold, Message, Role, TurnRequest};
use fondaco_store::{Claim, Identity, TaskId};

use super::{
    Account, Caller, Engine, Meter, Run, Sale, admission::takes_no_message, duplicates, key_of, mandates::attest,
    replay::Replay, run::End, store_failed, store_unavailable, updates::Following,
};
use crate::{Denial, Skill, pay::Verdict};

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
        let payment = payment_in(&request.message);
        let mut blind_debit = self.blind_debit(caller, skill, &replay, &request.message);
        for _ in 0..MOST_RACES {
            let (task, is_new, message) = (replay.task.clone(), replay.seq == 0, &request.message);
            let opening = Event::Received(request.clone());
            let step = match blind_debit.take() {
                Some(sale) => Step::Sell(sale),
                None => Box::pin(self.next_step(caller, skill, &replay, message, payment.as_ref(), claim)).await?,
            };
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

    /// The sale of a new task out of the caller's balance, with no look at that. If it is too low, the write is refused.
    fn blind_debit(&self, caller: &Caller<'_>, skill: &Skill, replay: &Replay, message: &Message) -> Option<Box<Sale>> {
        let is_plain = replay.seq == 0 && !answers_an_offer(message);
        let tariff = skill.tariff.as_ref().filter(|tariff| is_plain && !tariff.pricing.needs_mandate)?;
        let mut entry = self.gate.debit(&tariff.offer, tariff.terms_by(scheme::PREPAID).next()?, &caller.scope)?;
        entry.has_begun = skill.places.is_none();
        Some(Sale::claiming(Account::new(Offer::default(), tariff.pricing.max_turns), *entry, replay.task.id, false))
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
        let pricing = &skill.pricing;
        if pricing.tops_up && caller.scope.is_anonymous() {
            return Err(needs_credentials());
        }
        let fresh = async || match &skill.tariff {
            Some(tariff) => {
                self.gate.offer(tariff, &caller.scope).await.map(|it| Some(Account::new(it, pricing.max_turns)))
            }
            None => Ok(None),
        };
        let account = if is_new { fresh().await? } else { Account::of(&replay.fold)? };
        let mut account = account.ok_or_else(|| takes_no_message(rules.state()))?;
        if !is_new && !rules.awaits_payment() {
            return self.step_after_payment(caller, replay, &account, message, claim).await;
        }
        (account.offer.error, account.attestation) = (None, None);
        if message
            .metadata
            .get(keys::STATUS)
            .is_some_and(|it| it.parse().is_ok_and(|it: String| it == keys::status::REJECTED))
        {
            return Ok(Step::Say(account.close()));
        }
        // It is as secret as the task's id, and gives that away no more than a log does.
        let nonce = key_of(&caller.scope, &["offer", &replay.fold.task().id]);
        let demand = pricing.needs_mandate.then(|| caller.demand(nonce.clone()));
        let shown = demand.as_ref().and_then(|_| Presented::in_message(message));
        let verdict = match payment {
            Some(payment) => Some(self.gate.judge(&account.offer, payment, &caller.scope).await?),
            None if demand.is_some() && shown.is_none() => None,
            None => self.gate.draw(&account.offer, &caller.scope).await?,
        };
        let mut fault = match verdict {
            None => None,
            Some(Verdict::Good(mut entry)) => {
                let checked = match &demand {
                    Some(demand) => self.check_mandate(caller, demand, shown, &mut entry).await?,
                    None => Ok(()),
                };
                let Err((fault, attestation)) = checked else {
                    (entry.tops_up, account.attestation) = (pricing.tops_up, attest(caller.agent, &entry).await);
                    return Ok(Step::Sell(Sale::claiming(account, *entry, replay.task.id, pricing.settles_after)));
                };
                account.attestation = attestation;
                Some(fault)
            }
            Some(Verdict::Used { task, has_its_id }) => {
                match self.original_for(caller, replay, message, task, has_its_id).await? {
                    Some(original) => return Ok(Step::Follow(Box::new(original))),
                    None if has_its_id => return Err(id_in_use()),
                    None => Some(Fault::duplicate()),
                }
            }
            Some(Verdict::Conflict) => return Err(id_in_use()),
            Some(Verdict::Refused(fault)) => Some(fault),
        };
        if let Some(tariff) = &skill.tariff {
            let earlier = match if is_new { None } else { fresh().await? } {
                Some(Account { offer, max_turns, .. }) => {
                    account.max_turns = max_turns;
                    std::mem::replace(&mut account.offer, offer)
                }
                None => Offer::default(),
            };
            if !caller.cover.is_plain {
                self.gate.add_proofs(&mut account.offer, tariff, &earlier, &nonce).await?;
            } else {
                account.offer.accepts.retain(|terms| terms.scheme != scheme::PROOF);
            }
        }
        if account.offer.is_empty() {
            return Err(needs_credentials());
        }
        demand.inspect(|demand| account.offer.demand(demand));
        // To a buyer who can pay in another way and has not tried to, this is a plain offer.
        let has_other_ways = account.offer.accepts.iter().any(|terms| terms.scheme != scheme::PREPAID);
        account.offer.error = fault.take_if(|it| has_other_ways && *it == Fault::overdrawn()).map(|it| it.to_string());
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
        let claimant = self.claimant_of(claim).await?;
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

fn id_in_use() -> Error {
    let field = format!("message.metadata.{}", keys::PAYLOAD);
    Error::invalid(field, "this payment id was already used, for a different payment or request")
}

fn needs_credentials() -> Error {
    Denial::unauthenticated("This skill is paid with a balance, which only a known caller has", "Bearer").0
}
