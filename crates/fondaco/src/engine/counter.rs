//! Deciding what a message for a paid skill gets: a sale, an offer, or the task that it has already bought.

use std::sync::Arc;

use fondaco_pay::{Fault, Offer, Payment, ap2::Presented, keys, scheme};
use fondaco_protocol::{Error, ErrorKind, Event, Message};
use fondaco_store::{Claim, TaskId};

use super::{
    Account, Caller, Engine, Sale,
    admission::takes_no_message,
    checkout::{answers_an_offer, payment_in},
    duplicates, key_of,
    mandates::attest,
    replay::Replay,
    store_failed,
};
use crate::{Denial, Skill, pay::Verdict};

/// What to do about a message.
pub(super) enum Step {
    /// Log this event, which is an offer or the task's end.
    Say(Event),
    Sell(Box<Sale>),
    /// It is a retry.
    Follow(Box<Replay>),
}

impl Engine {
    /// The sale of a new task out of the caller's balance, with no look at that. If it is too low, the write is refused.
    pub(super) fn blind_debit(
        &self,
        caller: &Caller<'_>,
        skill: &Skill,
        replay: &Replay,
        message: &Message,
    ) -> Option<Box<Sale>> {
        let is_plain = replay.seq == 0 && !answers_an_offer(message);
        let tariff = skill.tariff.as_ref().filter(|tariff| is_plain && !tariff.pricing.needs_mandate)?;
        let mut entry = self.gate.debit(&tariff.offer, tariff.terms_by(scheme::PREPAID).next()?, &caller.scope)?;
        entry.has_begun = skill.places.is_none();
        Some(Sale::claiming(Account::new(Offer::default(), tariff.pricing.max_turns), *entry, replay.task.id, false))
    }

    pub(super) async fn next_step(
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
        let account = match &skill.tariff {
            _ if !is_new => Account::of(&replay.fold)?,
            Some(tariff) => Some(Account::new(self.gate.offer(tariff, &caller.scope).await?, pricing.max_turns)),
            None => None,
        };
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
        let demand = pricing.needs_mandate.then(|| caller.demand(nonce_of(caller, replay)));
        let shown = demand.as_ref().and_then(|_| Presented::in_message(message));
        let verdict = match payment {
            Some(payment) => Some(self.gate.judge(&account.offer, payment, &caller.scope).await?),
            None if demand.is_some() && shown.is_none() => None,
            None => self.gate.draw(&account.offer, &caller.scope).await?,
        };
        let fault = match verdict {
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
        self.ask(caller, skill, replay, account, payment, fault).await.map(Step::Say)
    }

    /// The next offer, which says why `payment` was refused, if it was.
    async fn ask(
        &self,
        caller: &Caller<'_>,
        skill: &Skill,
        replay: &Replay,
        mut account: Account,
        payment: Option<&Payment>,
        mut fault: Option<Fault>,
    ) -> Result<Event, Error> {
        let nonce = nonce_of(caller, replay);
        if let Some(tariff) = &skill.tariff {
            let mut earlier = Offer::default();
            if replay.seq > 0 {
                earlier = std::mem::replace(&mut account.offer, self.gate.offer(tariff, &caller.scope).await?);
                account.max_turns = skill.pricing.max_turns;
            }
            if !caller.cover.is_plain {
                self.gate.add_proofs(&mut account.offer, tariff, &earlier, &nonce).await?;
            } else {
                account.offer.accepts.retain(|terms| terms.scheme != scheme::PROOF);
            }
        }
        if account.offer.is_empty() {
            return Err(needs_credentials());
        }
        if skill.pricing.needs_mandate {
            account.offer.demand(&caller.demand(nonce));
        }
        // To a buyer who can pay in another way and has not tried to, this is a plain offer.
        let has_other_ways = account.offer.accepts.iter().any(|terms| terms.scheme != scheme::PREPAID);
        account.offer.error = fault.take_if(|it| has_other_ways && *it == Fault::overdrawn()).map(|it| it.to_string());
        let network = payment.and_then(Payment::network).or(account.offer.accepts.first().map(|it| it.network.clone()));
        Ok(account.ask(network.as_ref().zip(fault.as_ref())))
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
}

/// It is as secret as the task's id, and gives that away no more than a log does.
fn nonce_of(caller: &Caller<'_>, replay: &Replay) -> String {
    key_of(&caller.scope, &["offer", &replay.fold.task().id])
}

fn id_in_use() -> Error {
    let field = format!("message.metadata.{}", keys::PAYLOAD);
    Error::invalid(field, "this payment id was already used, for a different payment or request")
}

fn needs_credentials() -> Error {
    Denial::unauthenticated("This skill is paid with a balance, which only a known caller has", "Bearer").0
}
