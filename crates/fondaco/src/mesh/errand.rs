//! One call to a remote, from its reservation to its booking, whatever its protocol.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use async_trait::async_trait;
use fondaco_client::{Client, Error, Escort, Execute};
use fondaco_mesh::{
    Call, CallingStep, Envelope, Hop, Limit, Note, Origin, Outcome, Report, Status, Workflow, trace_parent,
};
use fondaco_pay::{Money, Quote, Receipt};
use fondaco_protocol::{Json, Micros};
use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use tokio::{sync::oneshot, time::sleep};

use super::{CallError, Protocol, Remote, Remotes};
use crate::Turn;

/// A callee's deadline is a tenth before ours, and at most this, so that its own word of it gets back in time.
const LONGEST_MARGIN: Duration = Duration::from_millis(250);

pub(super) struct Errand {
    pub(super) turn: Turn,
    pub(super) remote: Arc<Remote>,
    key: String,
    pub(super) call: Mutex<Call>,
    deadline: Option<Micros>,
    /// That of the first request, which a report must echo.
    pub(super) body_hash: OnceLock<String>,
    /// Why nothing more may be sent or paid for it.
    pub(super) halt: OnceLock<CallError>,
    /// Whether a request may have reached the remote, and whether its payment is only a ceiling.
    has_left: AtomicBool,
    is_metered: AtomicBool,
    /// Whether an earlier run of the turn has signed a payment, and there is no task to ask what became of it.
    has_paid_before: bool,
}

/// How the remote's run has ended, and the receipt of its payment.
pub(super) type Ending = Result<(Outcome, Option<Receipt>), Error>;

impl Errand {
    pub(super) fn new(turn: Turn, remote: Arc<Remote>, call: Call, deadline: Option<Micros>) -> Arc<Self> {
        let has_paid_before = call.task.is_none() && call.paid != Money::default();
        let (body_hash, halt, has_left, is_metered) = Default::default();
        let key = call.idempotency_key.clone();
        Arc::new(Self {
            turn,
            remote,
            key,
            call: Mutex::new(call),
            deadline,
            body_hash,
            halt,
            has_left,
            is_metered,
            has_paid_before,
        })
    }

    pub(super) async fn run(self: Arc<Self>, input: Json, unwanted: oneshot::Receiver<()>) -> Result<Json, CallError> {
        let earlier = self.call.lock().clone();
        let halted = async {
            let cause = tokio::select! {
                _ = unwanted => CallError::cancelled(),
                () = self.turn.0.run.ended() => CallError::cancelled(),
                _ = self.turn.purse().closed.wait() => CallError::cancelled(),
                Some(()) = OptionFuture::from(self.deadline.map(|time| sleep(time.time_left()))) => CallError::limit(Limit::DEADLINE),
            };
            let _ = self.halt.set(cause);
        };
        let halted = std::pin::pin!(halted);
        // A crash must not lose the task whose id the key is made from, nor the reservation.
        let ending = match (self.turn.committed().await, &self.remote.fake, self.remote.protocol) {
            (Err(_), ..) => Err(Error::Unusable("the turn is over".into())),
            (_, Some(fake), _) => {
                let result = tokio::select! { result = fake(input) => result, () = halted => Err(self.halted()) };
                return self.close(self.checked(result));
            }
            (_, _, Protocol::A2a) => self.over_a2a(input, halted).await,
            #[cfg(feature = "mcp")]
            (_, _, Protocol::Mcp) => self.over_mcp(input, halted).await,
            // There, to hang up is to cancel.
            (_, _, Protocol::Execute) => tokio::select! {
                ending = self.over_execute(input) => ending,
                () = halted => Err(Error::Lost("the call was given up".into())),
            },
        };
        let result = self.book(ending, &earlier).await;
        self.close(self.checked(result))
    }

    async fn over_execute(self: &Arc<Self>, input: Json) -> Ending {
        Ok((self.client()?.execute(&self.remote.url, &Execute::new(&self.remote.skill, input)).await?, None))
    }

    /// With the remote's headers, but not yet those that differ for each call.
    pub(super) fn bare_client(self: &Arc<Self>) -> Result<Client, Error> {
        let engine = &self.turn.0.engine;
        let client = engine.setup().mesh.client(&engine.gate.ledger).with_identity(self.remotes().identity.clone());
        let mut headers = self.remote.headers_for(&self.turn);
        headers.try_fold(client.with_escort(self.clone()), |client, (name, value)| client.with_header(name, &value))
    }

    pub(super) fn client(self: &Arc<Self>) -> Result<Client, Error> {
        self.bare_client()?.with_header("traceparent", &self.trace_parent())
    }

    pub(super) fn trace_parent(&self) -> String {
        let made_up = || trace_parent(self.turn.inherited_trace().as_deref(), &self.chain()[0].execution_id, &self.key);
        self.turn.0.run.trace_parent().unwrap_or_else(made_up)
    }

    fn remotes(&self) -> &Remotes {
        self.turn.0.skill.remotes.as_ref().expect("the remote is one of them")
    }

    fn chain(&self) -> Vec<Hop> {
        let task = &self.turn.0.run.task;
        let own = Hop {
            application: task.scope.agent.clone(),
            start: task.skill.to_string(),
            execution_id: task.id.execution_id(),
        };
        self.turn.purse().read(|journal| journal.arrival.iter().flat_map(|it| it.chain.clone()).chain([own]).collect())
    }

    fn halted(&self) -> CallError {
        self.halt.get().cloned().unwrap_or_else(CallError::cancelled)
    }

    /// Changes the call, and notes that in the log.
    pub(super) fn note(&self, change: impl FnOnce(&mut Call)) {
        let mut call = self.call.lock();
        change(&mut call);
        let _ = self.turn.purse().note(&self.turn, Note::Call(call.clone()));
    }

    /// Settles what the call has cost, and gives its output.
    async fn book(&self, ending: Ending, earlier: &Call) -> Result<Json, CallError> {
        let (mut outcome, receipt) = match ending {
            Ok(ended) => ended,
            Err(error) => {
                let mut call = self.call.lock();
                if matches!(error, Error::Unpaid(_)) {
                    call.paid = earlier.paid;
                }
                // A gateway that has lost its upstream says nothing of what that did.
                let is_unsure = matches!(&error, Error::Refused(it) if matches!(it.status, 502 | 504));
                let is_refusal =
                    matches!(error, Error::Refused(_) | Error::Unreachable(_)) && !is_unsure && call.task.is_none();
                if is_refusal
                    || matches!(error, Error::Unpaid(_))
                    || !(self.has_left.load(Ordering::Relaxed) || call.task.is_some())
                {
                    (call.cost, call.reserved) = (call.paid, None);
                }
                let secret = call.task.as_deref().unwrap_or("\0");
                let described = CallError::from(&error);
                let described = CallError::new(described.code(), error.to_string().replace(secret, "its task"));
                return Err(self.halt.get().cloned().unwrap_or(described));
            }
        };
        let (is_peer, report) = self.verified(outcome.report.as_deref()).await;
        let debit = receipt.filter(|it| it.success).and_then(|it| self.turn.0.engine.setup().payments.dollars_of(&it));
        let mut call = self.call.lock();
        call.paid = call.paid.max(debit.unwrap_or_default());
        let spend = report.as_ref().map(|report| report.spend.total);
        if self.is_metered.load(Ordering::Relaxed) {
            call.paid = spend.map_or(call.paid, |spend| spend.min(call.paid));
        }
        // These two are refused before anything runs, unless it is further down, and then there is some spend or none.
        let is_turned_down = outcome.details["chain"].as_array().is_some_and(|chain| chain.len() == self.chain().len());
        let price = self.remote.price.filter(|_| !is_turned_down).unwrap_or_default();
        call.cost = price.max(call.paid).max(spend.unwrap_or_default());
        // A peer that has not said what it spent may have spent all that it was given.
        call.reserved.take_if(|_| report.is_some() || !is_peer || is_turned_down);
        call.execution_id = report.map(|it| self.public_id(it.execution_id, &call));
        match outcome.status {
            Status::Finished => Ok(outcome.output.take().unwrap_or_else(|| serde_json::Value::Null.into())),
            Status::Cancelled | Status::Running if self.halt.get().is_some() => Err(self.halted()),
            _ => Err(CallError::of_outcome(outcome)),
        }
    }

    /// Some agents report their task's id itself.
    fn public_id(&self, reported: String, call: &Call) -> String {
        if call.task.as_ref() == Some(&reported) { fondaco_store::short_hash(reported) } else { reported }
    }

    /// Whether the remote is a peer, and its report if that has signed one for this call.
    async fn verified(&self, token: Option<&str>) -> (bool, Option<Report>) {
        let (task, application) = (self.call.lock().task.clone(), &self.remote.application);
        let is_ours = |report: &Report| {
            let is_its_run = |id: &String| [id, &fondaco_store::short_hash(id)].contains(&&report.execution_id);
            report.issuer == *application
                && Some(&report.body_hash) == self.body_hash.get()
                && task.as_ref().is_none_or(is_its_run)
        };
        let read = token.and_then(Report::read).filter(|(report, _)| is_ours(report));
        let setup = self.turn.0.engine.hold_setup();
        match setup
            .mesh
            .has_key(application, |key| read.as_ref().is_some_and(|(_, is_signed_by)| is_signed_by(key)))
            .await
        {
            Ok(None) => (false, None),
            Ok(Some(true)) => (true, read.map(|it| it.0)),
            _ => {
                tracing::warn!(
                    task = self.turn.execution_id(),
                    application,
                    "a peer gave no report that it has signed; does it have this agent as a peer?"
                );
                (true, None)
            }
        }
    }

    fn checked(&self, result: Result<Json, CallError>) -> Result<Json, CallError> {
        if self.remote.fake.is_some() {
            self.call.lock().reserved = None;
        }
        let output = result?;
        let checked = self.remote.output.iter().try_for_each(|schema| schema.check("output", output.as_str()));
        checked.map(|()| output).map_err(|error| CallError::new("dto.invalid", error))
    }

    fn close(&self, result: Result<Json, CallError>) -> Result<Json, CallError> {
        let mut call = self.call.lock().clone();
        let started = call.started_at.map(|time| time.earliest_moment()).unwrap_or_default();
        call.duration_ms = (Micros::now().0 - started.0).max(0) as u64 / 1000;
        call.status = result.as_ref().map_or_else(CallError::status, |_| Status::Finished);
        call.code = result.as_ref().err().map(|error| error.code().into());
        call.output = result.as_ref().ok().filter(|_| self.turn.0.skill.safe_to_repeat && call.task.is_none()).cloned();
        self.turn.purse().release(&self.turn, call);
        result
    }
}

#[async_trait]
impl Escort for Errand {
    fn key(&self) -> &str {
        &self.key
    }

    async fn seal(&self, body_hash: String) -> Result<String, Error> {
        if self.halt.get().is_some() {
            return Err(Error::Unusable("the call was given up".into()));
        }
        self.body_hash.get_or_init(|| body_hash.clone());
        let (task, remotes) = (&self.turn.0.run.task, self.remotes());
        let envelope = Envelope {
            issuer: task.scope.agent.clone(),
            audience: Some(self.remote.application.clone()),
            origin: Origin {
                root_execution_id: task.id.execution_id(),
                execution_id: task.id.execution_id(),
                workflow: Workflow { name: task.skill.to_string(), version: remotes.version.as_str().into() },
                step: CallingStep { component: self.remote.name.clone(), idempotency_key: self.key.clone() },
            },
            chain: self.chain(),
            budget: self.call.lock().reserved,
            deadline: self.deadline.map(Micros::time_left).map(|time| time - (time / 10).min(LONGEST_MARGIN)),
        };
        let sealed = envelope.seal(body_hash, &*remotes.identity.key().signer).await;
        self.has_left.fetch_or(sealed.is_ok(), Ordering::Relaxed);
        sealed.map_err(|fault| Error::Unusable(format!("the envelope cannot be signed: {fault}")))
    }

    async fn allow(&self, quote: &Quote, task: Option<&str>) -> Result<(), String> {
        if self.has_paid_before {
            return Err("an earlier run of the turn has paid for this call, and the remote asks again".into());
        }
        let reserved = self.call.lock().reserved;
        if reserved.is_some() && !quote.asset.dollar {
            return Err(format!("the budget counts dollars, and {} is not known to be worth one", quote.asset.symbol));
        }
        if reserved.is_some_and(|reserved| quote.amount > reserved) {
            let _ = self.halt.set(CallError::limit(Limit::BUDGET));
        }
        if let Some(cause) = self.halt.get() {
            return Err(cause.to_string());
        }
        self.is_metered.store(quote.terms.is_metered(), Ordering::Relaxed);
        self.note(|call| {
            call.paid = if quote.asset.dollar { quote.amount } else { Money::default() };
            (call.cost, call.task) = (call.cost.max(call.paid), task.map(String::from));
        });
        self.turn.committed().await.map_err(|_| "the turn is over".into())
    }
}
