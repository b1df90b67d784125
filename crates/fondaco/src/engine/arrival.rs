//! Letting in a call that comes in a mesh envelope.

use fondaco_mesh::{Arrival, Fault, Hop, Limit, Note, Shown, hash_of_json, take_envelope};
use fondaco_pay::Money;
use fondaco_protocol::{Call, Error, Json, Micros};

use super::{Caller, Engine};
use crate::Skill;

impl Engine {
    /// Refuses an envelope that is not sound, and a message that lacks one which its caller must sign.
    pub(super) async fn let_envelope_in(&self, caller: &mut Caller<'_>, call: &mut Call) -> Result<(), Error> {
        let mut is_message = false;
        if let Call::Send(request) | Call::Stream(request) = call {
            is_message = true;
            if let Some(token) = take_envelope(&mut request.message) {
                caller.cover.envelope = Some((token, hash_of_json(&request.message)));
            }
        }
        if let Some((token, body_hash)) = caller.cover.envelope.take() {
            caller.arrival = Some(Box::pin(self.open_envelope(caller, call, &token, body_hash)).await?);
        }
        let is_met = match caller.visitor.principal().and_then(|it| it.signs_as.as_deref()) {
            Some(own) => caller.peer().is_some_and(|peer| peer.issuer == own),
            None => !caller.setup.mesh.must_sign || caller.peer().is_some(),
        };
        if is_message && !is_met { Err(Fault::Required.into()) } else { Ok(()) }
    }

    async fn open_envelope(
        &self,
        caller: &mut Caller<'_>,
        call: &Call,
        token: &str,
        body_hash: String,
    ) -> Result<Box<Arrival>, Error> {
        let (shown, now, agent) = (Shown::read(token)?, Micros::now(), caller.agent);
        match shown.envelope.audience.as_deref() {
            Some(named) if named == agent.id || agent.identity.dids().any(|did| did == named) => {}
            Some(_) => return Err(Fault::Misaddressed.into()),
            None => return Err(Fault::NoAudience.into()),
        }
        let is_signed_by = |key: &_| shown.is_signed_by(key);
        let is_verified = match caller.setup.mesh.has_key(&shown.envelope.issuer, is_signed_by).await? {
            // Anyone can leave a signature out, so a peer's name without one is a stranger's word too.
            Some(false) if shown.is_signed() => return Err(Fault::BadSignature.into()),
            known => known == Some(true),
        };
        if is_verified {
            let expires = shown.check_use(&body_hash, now)?;
            if !self.claim_nonce(caller, call, shown.identity(), expires).await? {
                return Err(Fault::Replayed.into());
            }
        }
        let envelope = shown.envelope;
        Ok(Box::new(Arrival {
            issuer: envelope.issuer,
            is_verified,
            origin: envelope.origin,
            chain: envelope.chain,
            body_hash,
            budget: envelope.budget,
            deadline: envelope.deadline.map(|time| now.plus(time).0),
        }))
    }
}

impl Caller<'_> {
    /// The envelope, if a peer has signed it.
    pub(super) fn peer(&self) -> Option<&Arrival> {
        self.arrival.as_deref().filter(|arrival| arrival.is_verified)
    }

    /// The limit that a new task of `skill` would pass before it began, if it would pass one.
    pub(super) fn limit_on(&self, skill: &Skill) -> Option<Limit> {
        let arrival = self.arrival.as_ref()?;
        let is_late = arrival.deadline.is_some_and(|deadline| Micros(deadline).time_left().is_zero());
        let is_too_dear = arrival.budget.is_some_and(|budget| budget < self.price_of(skill));
        Hop::limit_after(&arrival.chain, &self.agent.id, &skill.id, self.setup.mesh.max_hops)
            .or(is_late.then(|| Limit::new(Limit::DEADLINE)))
            .or(is_too_dear.then(|| Limit::new(Limit::BUDGET)))
    }

    /// What to keep of the envelope. `opened` is the skill, if the message opens a task.
    pub(super) fn note_of_arrival(&self, opened: Option<&Skill>) -> Option<Json> {
        let mut arrival = Arrival::clone(self.arrival.as_ref()?);
        let price = opened.map(|skill| self.price_of(skill)).unwrap_or_default();
        // What we spend on a stranger's task is our own affair.
        arrival.budget = arrival.budget.filter(|_| arrival.is_verified).map(|budget| budget.minus(price));
        Json::of(&Note::Arrival(arrival)).ok()
    }

    /// The most dollars that a task of it is charged.
    fn price_of(&self, skill: &Skill) -> Money {
        let ways = skill.tariff.iter().flat_map(|tariff| &tariff.offer.accepts);
        ways.filter_map(|it| self.setup.payments.in_dollars(&it.network, &it.asset, it.amount))
            .max()
            .unwrap_or_default()
    }
}
