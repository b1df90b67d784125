//! What a task notes in its log about its caller, its calls and its steps, and what that adds up to.

use foldhash::HashMap;
use fondaco_pay::Money;
use fondaco_protocol::{Json, Micros, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{Hop, Origin, Status};

/// One entry. Its JSON is part of the store's format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Note {
    /// A message came in an envelope.
    Arrival(Arrival),
    /// How a call stands. It replaces any earlier note with its key.
    Call(Call),
    /// The agent marked a step.
    Step(Step),
}

/// What is kept of an envelope that was let in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Arrival {
    /// The calling application.
    pub issuer: String,
    /// Whether that is a peer, and has signed. Otherwise all of this is a stranger's word.
    pub is_verified: bool,
    /// The call.
    pub origin: Origin,
    /// The runs that wait for it.
    pub chain: Vec<Hop>,
    /// For the report.
    pub body_hash: String,
    /// What the task may spend from here on.
    pub budget: Option<Money>,
    /// When it must have ended, in microseconds since the Unix epoch.
    pub deadline: Option<i64>,
}

/// A call to a remote agent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Call {
    /// The name under which the remote is declared.
    pub client: String,
    /// Its agent.
    pub application: String,
    /// Its skill.
    pub start: String,
    /// The same each time that the call is made.
    pub idempotency_key: String,
    /// When it was first made.
    pub started_at: Option<Timestamp>,
    /// How long it took.
    pub duration_ms: u64,
    /// How it stands.
    pub status: Status,
    /// Why it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    /// The budget that it was given, for as long as it may be using that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reserved: Option<Money>,
    /// What has been paid for it through x402.
    pub paid: Money,
    /// What is booked: the largest of the declared price, that payment and the reported spend.
    pub cost: Money,
    /// The callee's run, by its verified report.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub execution_id: Option<String>,
    /// The callee's task. It can be a secret, and no record has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    /// What it gave, if its turn may run again and there is no task to ask. No record has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<Json>,
}

/// A step that an agent has marked.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Step {
    /// Its name.
    pub component: String,
    /// The hash of the RFC 8785 form of its input.
    pub input_hash: String,
    /// What it decided, such as `route:billing`.
    pub decision: String,
    /// What it cost, in dollars.
    pub cost: Money,
}

/// A task's notes, added up.
#[derive(Clone, Debug, Default)]
pub struct Journal {
    /// The first one.
    pub arrival: Option<Arrival>,
    /// The body hash of the latest, if a peer has signed that.
    pub peers_request: Option<String>,
    /// In the order that they began.
    pub calls: Vec<Call>,
    /// In their order.
    pub steps: Vec<Step>,
    /// The most that its callers let it spend in all.
    pub cap: Option<Money>,
    /// The earliest that they have set.
    pub deadline: Option<Micros>,
    places: HashMap<String, usize>,
    spent: Money,
    held: Money,
}

impl Call {
    /// What it may yet cost, beyond what is booked.
    fn held(&self) -> Money {
        self.reserved.unwrap_or_default().minus(self.cost)
    }
}

impl Journal {
    /// Adds up the notes of a log.
    pub fn of(notes: &[Json]) -> serde_json::Result<Self> {
        let mut journal = Self::default();
        notes.iter().try_for_each(|note| note.parse().map(|note| journal.add(note)))?;
        Ok(journal)
    }

    /// Takes in the next note.
    pub fn add(&mut self, note: Note) {
        match note {
            Note::Arrival(arrival) => {
                self.cap = self.cap.into_iter().chain(arrival.budget.map(|more| self.spent.plus(more))).min();
                self.deadline = self.deadline.into_iter().chain(arrival.deadline.map(Micros)).min();
                self.peers_request = arrival.is_verified.then(|| arrival.body_hash.clone());
                self.arrival.get_or_insert(arrival);
            }
            Note::Call(call) => {
                let place = *self.places.entry(call.idempotency_key.clone()).or_insert(self.calls.len());
                self.calls.resize_with(self.calls.len().max(place + 1), Call::default);
                let earlier = &mut self.calls[place];
                self.spent = self.spent.minus(earlier.cost).plus(call.cost);
                self.held = self.held.minus(earlier.held()).plus(call.held());
                *earlier = call;
            }
            Note::Step(step) => {
                self.spent = self.spent.plus(step.cost);
                self.steps.push(step);
            }
        }
    }

    /// The call with this idempotency key.
    pub fn call(&self, key: &str) -> Option<&Call> {
        self.places.get(key).map(|place| &self.calls[*place])
    }

    /// What its calls and steps have cost.
    pub fn spent(&self) -> Money {
        self.spent
    }

    /// That, and all that its calls may yet cost.
    pub fn committed(&self) -> Money {
        self.spent.plus(self.held)
    }

    /// What is neither spent nor reserved, of `cap`.
    pub fn free_of(&self, cap: Money) -> Money {
        cap.minus(self.committed())
    }
}
