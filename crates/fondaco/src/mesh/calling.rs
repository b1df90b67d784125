//! What a turn can do in the mesh.

use std::{sync::Arc, time::Duration};

use fondaco_mesh::{Call, Journal, Limit, Note, Status, Step, hash_of_json};
use fondaco_pay::Money;
use fondaco_protocol::{Json, Micros};
use serde::{Serialize, de::DeserializeOwned};
use tokio::{sync::oneshot, time::timeout};

use super::{CallError, Remote, errand::Errand};
use crate::{Result, Stop, Turn, engine::Cause, engine::key_of, schema};

const LONGEST_LABEL: usize = 500;

impl Turn {
    /// Calls a [`Remote`] by its name, and waits for its output. Dropping the future cancels the call.
    ///
    /// If the turn runs again after a crash, the same call gets the same run, and is paid and booked once.
    pub async fn call<Out: DeserializeOwned>(
        &self,
        remote: &str,
        input: &(impl Serialize + Sync + ?Sized),
    ) -> Result<Out, CallError> {
        let input = Json::of(input).map_err(|error| CallError::new("dto.invalid", format!("input: {error}")))?;
        let output = self.call_with(self.remote(remote)?, input).await?;
        schema::decode_as("output", output.as_str()).map_err(|error| CallError::new("dto.invalid", error))
    }

    /// Puts a step in the task's record, with the hash of its input, and books its cost in dollars.
    ///
    /// If that passes what calls have left of the budget, the task fails here.
    pub fn mark_step(&self, name: &str, input: &impl Serialize, decision: &str, cost: Money) -> Result {
        if name.is_empty() || name.len().max(decision.len()) > LONGEST_LABEL {
            return Err(format!("a step has a name, and that and its decision have up to {LONGEST_LABEL} bytes").into());
        }
        let step = Step { component: name.into(), input_hash: hash_of_json(input), decision: decision.into(), cost };
        self.purse().note(self, Note::Step(step))?;
        if self.purse().is_overdrawn(if cost == Money::default() { Journal::spent } else { Journal::committed }) {
            self.fail(&Cause::Limit(Limit::new(Limit::BUDGET)));
            return Err(Stop::over());
        }
        Ok(())
    }

    /// The dollars that are neither spent nor reserved by a call, if the task has a budget.
    pub fn budget_left(&self) -> Option<Money> {
        self.purse().free()
    }

    /// The time until its caller's deadline or its skill's time-out ends the turn, if there is either.
    pub fn time_left(&self) -> Option<Duration> {
        self.callers_deadline().into_iter().chain(self.0.times_out.get().copied()).min().map(Micros::time_left)
    }

    pub(crate) fn callers_deadline(&self) -> Option<Micros> {
        if self.0.notes.is_empty() { None } else { self.purse().read(|journal| journal.deadline) }
    }

    /// Cancels the calls that a server which is gone had under way.
    pub(crate) fn cancel_earlier_calls(&self) {
        for call in self.purse().read(|journal| journal.calls.clone()) {
            if let (Status::Running, Some(_), Ok(remote)) = (call.status, &call.task, self.remote(&call.client)) {
                tokio::spawn(Errand::new(self.clone(), remote, call, None).cancel_earlier_run());
            }
        }
    }

    fn remote(&self, name: &str) -> Result<Arc<Remote>, CallError> {
        let usable = || self.0.skill.remotes.iter().flat_map(|it| &it.all).filter(|it| it.is_for(&self.0.skill.id));
        usable().find(|remote| remote.name == name).cloned().ok_or_else(|| {
            let names = Vec::from_iter(usable().map(|remote| remote.name.as_str())).join(", ");
            CallError::new("mesh.unknown-remote", format!("this skill has no remote {name:?}; it has: {names}"))
        })
    }

    async fn call_with(&self, remote: Arc<Remote>, input: Json) -> Result<Json, CallError> {
        if let Some(schema) = &remote.input {
            schema.check("input", input.as_str()).map_err(|error| CallError::new("dto.invalid", error))?;
        }
        // By what is asked and not by its place among the calls, which may differ when the turn runs again.
        let likeness = key_of(&self.0.run.task.scope, &["call", &self.key(), &remote.name, &meaning_of(&input)]);
        let repeat = self.purse().count_repeat(likeness.clone()).to_string();
        let mut key = key_of(&self.0.run.task.scope, &[&likeness, &repeat]);
        let deadline = self.time_left().into_iter().chain(remote.timeout).min().map(|time| Micros::now().plus(time));
        loop {
            let earlier = self.purse().read(|journal| journal.call(&key).filter(|it| it.task.is_none()).cloned());
            let result = match earlier.as_ref().and_then(result_of) {
                Some(known) => known,
                None => self.run_errand(remote.clone(), key.clone(), deadline, input.clone()).await,
            };
            // On some protocols a crash is a hang-up, and so has canceled the earlier run.
            if earlier.is_none() || !result.as_ref().is_err_and(|error| error.status() == Status::Cancelled) {
                return result;
            }
            key = key_of(&self.0.run.task.scope, &[&key, "again"]);
        }
    }

    async fn run_errand(
        &self,
        remote: Arc<Remote>,
        key: String,
        deadline: Option<Micros>,
        input: Json,
    ) -> Result<Json, CallError> {
        let call = Call {
            client: remote.name.clone(),
            application: remote.application.clone(),
            start: remote.skill.clone(),
            idempotency_key: key,
            started_at: Some(Micros::now().into()),
            ..Call::default()
        };
        let reserving =
            timeout(deadline.map_or(Duration::MAX, Micros::time_left), self.purse().reserve(self, &remote, call));
        let call = reserving.await.unwrap_or(Err(CallError::limit(Limit::DEADLINE)))?;
        // It outlives this future, so as to cancel the remote's task and book what that has cost.
        let (_wanted, unwanted) = oneshot::channel::<()>();
        let errand = tokio::spawn(Errand::new(self.clone(), remote, call, deadline).run(input, unwanted));
        errand.await.unwrap_or_else(|_| Err(CallError::cancelled()))
    }
}

/// How a call of an earlier run of the turn has ended, unless it has not, or has failed at no cost.
fn result_of(call: &Call) -> Option<Result<Json, CallError>> {
    let code = call.code.as_deref().filter(|_| call.cost != Money::default());
    call.output.clone().map(Ok).or(code.map(|code| match call.status {
        Status::Limited => Err(CallError::limit(code)),
        _ => Err(CallError::new(code, "the call failed before the turn was interrupted")),
    }))
}

/// The same for each spelling of a value, with every digit of its numbers.
fn meaning_of(input: &Json) -> String {
    hex::encode(crate::free_form::meaning(input.as_str()).unwrap_or_default())
}
