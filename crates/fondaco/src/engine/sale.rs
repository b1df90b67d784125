//! What a task that has a price tells its buyer, and what each way of ending means for the money.

use std::time::Duration;

use fondaco_mesh::Limit;
use fondaco_pay::{Code, Entry, Fault, Network, Offer, Outcome, Receipt, Stage, ap2, keys, keys::status, unix_time};
use fondaco_protocol::{Artifact, Error, ErrorKind, Event, Fold, Json, Lifecycle, Message, Micros, Part, TaskState};
use serde::{Deserialize, Serialize};

use super::cause::from_agent;

const MOST_RECEIPTS: usize = 64;
/// How long a metered task may keep its ceiling out of a balance.
const LONGEST_HOLD: Duration = Duration::from_hours(24);

/// What the gate keeps in a task's log.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Account {
    /// The last one that was made, if any was.
    #[serde(skip_serializing_if = "Offer::is_empty")]
    pub(crate) offer: Offer,
    /// Those of a completed task are stored only in its status.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) receipts: Vec<Receipt>,
    /// The id of the payment that the task has claimed.
    pub(super) payment: Option<String>,
    pub(super) max_turns: u32,
    /// The signed AP2 receipt: of the refusal, or of the payment, which is shown once that is settled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) attestation: Option<String>,
    /// For metered work that is complete and waits for its settlement, how the task then ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) ending: Option<Ending>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Ending {
    pub(super) words: Option<Box<Message>>,
}

/// A task's account, and its payment's entry.
pub(crate) struct Sale {
    pub(super) account: Account,
    pub(super) entry: Entry,
    /// Whether the entry must be stored with the task's next write.
    pub(super) is_changed: bool,
}

fn json(value: &impl Serialize) -> Json {
    Json::of(value).expect("the model is JSON")
}

impl Account {
    pub(crate) fn new(offer: Offer, max_turns: u32) -> Self {
        Self { offer, max_turns, ..Self::default() }
    }

    pub(crate) fn of(fold: &Fold) -> Result<Option<Self>, Error> {
        let read = |stored: &Json| {
            let (mut account, status): (Self, _) = (stored.parse()?, &fold.task().status);
            let said = status.message.as_ref().filter(|_| status.state == TaskState::Completed);
            if let Some(receipts) =
                said.and_then(|it| it.metadata.get(keys::RECEIPTS)).filter(|_| account.receipts.is_empty())
            {
                account.receipts = receipts.parse()?;
            }
            Ok::<_, serde_json::Error>(account)
        };
        fold.account().map(read).transpose().map_err(|_| Error::new(ErrorKind::Internal, "Internal error"))
    }

    pub(crate) fn receipt(&self) -> Option<&Receipt> {
        self.receipts.last().filter(|receipt| receipt.success)
    }

    /// Asks for a payment, after this one that was refused, if there was one.
    pub(super) fn ask(&mut self, refused: Option<(&Network, &Fault)>) -> Event {
        if self.payment.take().is_some() {
            self.attestation = None;
        }
        self.offer.error = refused.map(|(_, fault)| fault.to_string()).or(self.offer.error.take());
        let mut message = match refused {
            Some((network, fault)) => self.failure(network, fault, "The payment was refused"),
            None => self.say("Payment is required.", status::REQUIRED),
        };
        message.metadata.insert(keys::REQUIRED.into(), json(&self.offer));
        self.event(TaskState::InputRequired, message)
    }

    /// Ends a task whose buyer will not pay.
    pub(super) fn close(&self) -> Event {
        let mut message = self.say("The task was canceled, and nothing was charged.", "");
        message.metadata.remove(keys::STATUS);
        self.event(TaskState::Canceled, message)
    }

    fn add(&mut self, receipt: Receipt) {
        self.receipts.drain(..(self.receipts.len() + 1).saturating_sub(MOST_RECEIPTS));
        self.receipts.push(receipt);
    }

    fn failure(&mut self, network: &Network, fault: &Fault, words: &str) -> Message {
        self.add(Receipt::failed(network, fault));
        let mut message = self.say(format!("{words}: {}.", fault.detail), status::FAILED);
        message.metadata.insert(keys::ERROR.into(), json(&fault.code));
        message
    }

    /// The words, with the payment's status and receipts in place of any that an agent has put there.
    fn say(&self, words: impl Into<Message>, status: &str) -> Message {
        let mut message = words.into();
        message.metadata.retain(|key, _| !key.starts_with(keys::PREFIX) && key != keys::REFUND);
        message.metadata.insert(keys::STATUS.into(), json(&status));
        message.metadata.extend((!self.receipts.is_empty()).then(|| (keys::RECEIPTS.into(), json(&self.receipts))));
        if let Some(signed) = self.attestation.as_ref().filter(|_| self.payment.is_none() || self.receipt().is_some()) {
            message.parts.push(Part::data(serde_json::json!({ap2::RECEIPT: signed})));
        }
        message
    }

    fn completion(&mut self, message: Message) -> Event {
        let receipts = std::mem::take(&mut self.receipts);
        let event = self.event(TaskState::Completed, message);
        self.receipts = receipts;
        event
    }

    fn event(&self, state: TaskState, message: Message) -> Event {
        let at = Micros::now();
        Event::Payment { at, state, message: from_agent(message, at), account: json(self) }
    }
}

impl Sale {
    /// The sale of a task that is about to claim `entry`.
    pub(crate) fn claiming(
        mut account: Account,
        mut entry: Entry,
        task: fondaco_store::TaskId,
        settles_after: bool,
    ) -> Box<Self> {
        (account.payment, account.offer.error, entry.task) = (Some(entry.id.clone()), None, task.execution_id());
        let time_to_hold = crate::pay::time_to_hold(&entry);
        match entry.stage {
            Stage::Pending if settles_after && time_to_hold.is_some() => entry.stage = Stage::Held,
            Stage::Held => {
                let time = if entry.authorization.is_some() { time_to_hold.unwrap_or_default() } else { LONGEST_HOLD };
                entry.lapses = Some(unix_time() + time.as_secs());
            }
            Stage::Paid => account.add(Receipt::paid(&entry)),
            _ => {}
        }
        Box::new(Self { account, entry, is_changed: true })
    }

    /// Whether the task knows that the money has moved. The ledger may know it first.
    pub(super) fn is_paid(&self) -> bool {
        self.account.receipt().is_some()
    }

    /// Whether it is a new debit, whose work may begin along with its claim.
    pub(super) fn needs_no_wait(&self) -> bool {
        self.entry.step == 0 && self.entry.has_begun
    }

    pub(super) fn is_held(&self) -> bool {
        self.entry.stage == Stage::Held
    }

    /// Whether the entry is the task's to change, and not the cashier's.
    pub(super) fn is_at_rest(&self) -> bool {
        self.is_paid() || self.is_held()
    }

    /// Says how the payment stands, while the task goes on.
    pub(super) fn standing(&self) -> Event {
        let (words, status) = match (self.is_paid(), self.is_held()) {
            (true, _) => ("The payment is settled.", status::COMPLETED),
            (_, true) => ("The payment is verified, and is settled when the work is done.", status::VERIFIED),
            _ => ("The payment is being settled.", status::VERIFIED),
        };
        self.account.event(TaskState::Working, self.account.say(words, status))
    }

    /// Fixes the charge of metered work that ends in `state`.
    pub(super) fn stop_metering(&mut self, state: TaskState) {
        let entry = &mut self.entry;
        if state == TaskState::Rejected {
            entry.usage.clear();
        }
        if entry.cost() > entry.terms.amount {
            let (cost, ceiling) = (entry.cost(), entry.terms.amount);
            tracing::warn!(
                task = entry.task,
                cost,
                ceiling,
                "the usage is above the ceiling, and only that is charged"
            );
        }
        if let Some(unit) = entry.usage.keys().find(|unit| entry.terms.rate(unit).is_none()) {
            tracing::warn!(
                task = entry.task,
                ?unit,
                "usage was reported in a unit that has no rate, and is not charged"
            );
        }
        entry.stop_metering();
        self.is_changed = true;
        if entry.stage == Stage::Earned {
            self.account.add(Receipt::paid(&self.entry));
        }
    }

    /// Takes in the entry as the cashier has left it, and gives the event that tells of that.
    pub(super) fn settled(&mut self, entry: Entry) -> Event {
        self.entry = entry;
        let network = &self.entry.terms.network;
        match &self.entry.fault {
            None => {
                self.account.add(Receipt::paid(&self.entry));
                self.standing()
            }
            Some(fault) if !fault.is_ours && !self.entry.has_begun => self.account.ask(Some((network, fault))),
            Some(fault) => {
                let message = self.account.failure(network, fault, "The payment failed");
                self.account.event(TaskState::Failed, message)
            }
        }
    }

    /// The events to log in place of one that ends a turn with this state, words and saved state.
    pub(super) fn conclude(
        &mut self,
        state: TaskState,
        words: Option<Message>,
        saved: Option<Json>,
        rules: &Lifecycle,
    ) -> Vec<Event> {
        let (before, cause) = (self.entry.stage, words.as_ref().map(Message::text).unwrap_or_default());
        let is_metered = self.entry.terms.is_metered();
        match state {
            // What was used is charged, however the work has ended. A pause saves the count so far.
            _ if is_metered => self.is_changed |= self.is_held(),
            _ if !self.is_paid() => {
                let fault =
                    Fault::new(Code::SettlementFailed, "not_charged", "the work was not done, so nothing was charged");
                self.account.add(Receipt::failed(&self.entry.terms.network, &fault));
                // Others have seen the authorization, and could still submit it.
                self.entry.conclude(Outcome::Refused(fault));
            }
            _ if self.entry.tops_up => self.entry.advance(Stage::Credited),
            TaskState::Canceled if !self.entry.has_begun => self.entry.owe("canceled before the work began"),
            TaskState::Rejected => self.entry.owe("the agent rejected the task"),
            // A buyer sets these limits, and could have work done for nothing by one that ends it just in time.
            TaskState::Failed if self.entry.has_begun && words.as_ref().and_then(Limit::in_message).is_some() => {
                self.entry.note = "a budget, a deadline or a hop limit stopped the work".into();
                self.entry.advance(Stage::Review);
            }
            // What ended an earlier turn may have been an answer too.
            TaskState::Failed if rules.has_delivered() || rules.turn() > 1 => {
                self.entry.note = "the work failed after some output".into();
                self.entry.advance(Stage::Review);
            }
            TaskState::Failed => self.entry.owe("the work failed"),
            _ => self.entry.advance(Stage::Earned),
        }
        self.is_changed |= self.entry.stage != before;
        let (refund, ours) = match self.entry.stage {
            Stage::RefundOwed => (Some("owed"), "A refund is owed."),
            Stage::Review => (Some("review"), "The seller will review the payment."),
            Stage::Refunded => (Some("credited"), "The price is back in the balance."),
            Stage::Credited => (None, "The payment is in the balance."),
            Stage::Held | Stage::Pending => (None, "What was used will be settled."),
            Stage::Failed => (None, "Nothing was charged."),
            _ => (None, "The payment is settled."),
        };
        let is_agents = words.is_some();
        let status = match (self.is_paid(), is_metered) {
            (true, _) => status::COMPLETED,
            (_, true) => status::VERIFIED,
            _ => status::FAILED,
        };
        let mut message = self.account.say(words.unwrap_or_else(|| ours.into()), status);
        message.metadata.extend(refund.map(|refund| (keys::REFUND.into(), json(&refund))));
        let mut events = Vec::new();
        // x402 has a task complete once its money has moved, whatever became of the work.
        let is_unfulfilled = state == TaskState::Failed && self.is_paid();
        if is_unfulfilled {
            let ids = (1..).map(|number| if number == 1 { String::new() } else { format!("-{number}") });
            let id = ids.map(|end| format!("{}{end}", keys::FULFILLMENT_ARTIFACT)).find(|id| !rules.has_artifact(id));
            let mut artifact = Artifact::new(id.unwrap_or_default(), vec![format!("{cause} {ours}").into()])
                .named(keys::FULFILLMENT_ARTIFACT);
            artifact.metadata =
                [(keys::FULFILLMENT_ERROR.into(), json(&cause)), (keys::FULFILLMENT_SETTLED.into(), json(&true))]
                    .into();
            message.metadata.extend(artifact.metadata.clone());
            events.extend((rules.state() != TaskState::Working).then(|| Event::status(TaskState::Working, None)));
            events.push(Event::Output { artifact, append: false, last: true });
        }
        let (at, state) = (Micros::now(), if is_unfulfilled { TaskState::Completed } else { state });
        events.push(match is_agents {
            true => Event::Status { at, state, message: Some(from_agent(message, at)), saved },
            false if state == TaskState::Completed => self.account.completion(message),
            false => self.account.event(state, message),
        });
        events
    }
}
