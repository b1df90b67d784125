//! From events to a task.

use std::{borrow::Cow, collections::BTreeMap, mem};

use crate::{Artifact, Event, Json, Message, Task, TaskState, TaskStatus, TurnRequest, event::addressed};

/// Why an event cannot follow those before it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum IllegalEvent {
    /// The task's state does not allow it.
    #[error("not allowed while the task is in {}", .0.name())]
    State(TaskState),
    /// The artifact has had its last chunk.
    #[error("the artifact {0:?} has had its last chunk")]
    ArtifactClosed(String),
    /// The artifact has no id or no parts.
    #[error("an artifact needs an id and at least one part")]
    ArtifactEmpty,
}

/// The rules of the fold without the content: enough to tell which events may come next.
#[derive(Clone, Debug, Default)]
pub struct Lifecycle {
    state: TaskState,
    turn: u32,
    restarts: u32,
    has_checkpoint: bool,
    awaits_payment: bool,
    has_delivered: bool,
    artifacts: BTreeMap<String, Slot>,
}

#[derive(Clone, Debug)]
struct Slot {
    index: usize,
    opened_in_turn: u32,
    closed_in_turn: Option<u32>,
}

impl Lifecycle {
    /// The rules for a task that is known only by its state, which is enough to end it.
    pub fn in_state(state: TaskState) -> Self {
        Self { state, ..Self::default() }
    }

    /// The task's state.
    pub fn state(&self) -> TaskState {
        self.state
    }

    /// The number of the current turn, from 1.
    pub fn turn(&self) -> u32 {
        self.turn
    }

    /// How often the current turn has started over.
    pub fn restarts(&self) -> u32 {
        self.restarts
    }

    /// Whether the current turn has saved a state that it can go on from.
    pub fn has_checkpoint(&self) -> bool {
        self.has_checkpoint
    }

    /// Whether the task is paused on an offer, and not on a question of the agent's.
    pub fn awaits_payment(&self) -> bool {
        self.awaits_payment
    }

    /// Whether the task has ever had output, be it that a restart took that back.
    pub fn has_delivered(&self) -> bool {
        self.has_delivered
    }

    /// Whether the task has any artifact.
    pub fn has_artifacts(&self) -> bool {
        !self.artifacts.is_empty()
    }

    /// Whether the task has an artifact with this id.
    pub fn has_artifact(&self, artifact_id: &str) -> bool {
        self.artifacts.contains_key(artifact_id)
    }

    /// Takes `event` as the next one, or refuses it and stays as it was.
    pub fn admit(&mut self, event: &Event) -> Result<(), IllegalEvent> {
        use TaskState::{Canceled, Failed, Submitted, Unspecified, Working};

        let now = self.state;
        let allowed = match event {
            Event::Received(_) => now == Unspecified || now.is_paused(),
            Event::Status { state, .. } | Event::Payment { state, .. } => match state {
                Unspecified | Submitted => false,
                Canceled | Failed => now.is_active() || now.is_paused(),
                _ => now.is_active(),
            },
            Event::Output { .. } | Event::Replied { .. } | Event::Restarted { .. } => now == Working,
            Event::Noted(_) => now.is_active(),
        };
        if !allowed {
            return Err(IllegalEvent::State(now));
        }
        match event {
            Event::Received(_) if self.awaits_payment => {}
            Event::Received(_) => (self.turn, self.restarts, self.has_checkpoint) = (self.turn + 1, 0, false),
            Event::Status { state: Working, saved: Some(_), .. } => self.has_checkpoint = true,
            Event::Output { artifact, last, .. } => self.admit_output(artifact, *last)?,
            Event::Restarted { .. } => self.restart(),
            Event::Status { .. } | Event::Replied { .. } | Event::Payment { .. } | Event::Noted(_) => {}
        }
        self.awaits_payment = matches!(event, Event::Payment { state, .. } if state.is_paused());
        if let Some((state, _)) = event.transition() {
            self.state = state;
        }
        Ok(())
    }

    fn admit_output(&mut self, artifact: &Artifact, last: bool) -> Result<(), IllegalEvent> {
        if artifact.artifact_id.is_empty() || artifact.parts.is_empty() {
            return Err(IllegalEvent::ArtifactEmpty);
        }
        let closed_in_turn = last.then_some(self.turn);
        match self.artifacts.get_mut(&artifact.artifact_id) {
            Some(slot) if slot.closed_in_turn.is_some() => {
                return Err(IllegalEvent::ArtifactClosed(artifact.artifact_id.clone()));
            }
            Some(slot) => slot.closed_in_turn = closed_in_turn,
            None => {
                let slot = Slot { index: self.artifacts.len(), opened_in_turn: self.turn, closed_in_turn };
                self.artifacts.insert(artifact.artifact_id.clone(), slot);
            }
        }
        self.has_delivered = true;
        Ok(())
    }

    fn restart(&mut self) {
        self.restarts += 1;
        self.artifacts.retain(|_, slot| {
            slot.closed_in_turn.take_if(|turn| *turn == self.turn);
            slot.opened_in_turn < self.turn
        });
    }
}

/// A task, built up one event at a time.
#[derive(Clone, Debug)]
pub struct Fold {
    lifecycle: Lifecycle,
    task: Task,
    saved: Option<Json>,
    account: Option<Json>,
    notes: Vec<Json>,
    /// The places in the history of what the gate and the buyer said to each other.
    asides: Vec<usize>,
    replied: bool,
    /// Without its message, which is in the history.
    request: Option<Box<TurnRequest>>,
    /// How to take back what this turn did to the artifacts of earlier turns.
    undo: Vec<(usize, Undo)>,
}

#[derive(Clone, Debug)]
enum Undo {
    Truncate(usize),
    Restore(Box<Artifact>),
}

impl Fold {
    /// A task before its first event.
    pub fn new(task_id: String, context_id: String) -> Self {
        Self {
            lifecycle: Lifecycle::default(),
            task: Task { id: task_id, context_id, ..Task::default() },
            saved: None,
            account: None,
            notes: Vec::new(),
            asides: Vec::new(),
            replied: false,
            request: None,
            undo: Vec::new(),
        }
    }

    /// Applies the next event, or refuses it and stays as it was. The cost does not depend on the task's size.
    pub fn apply(&mut self, event: Event) -> Result<(), IllegalEvent> {
        let is_aside = self.lifecycle.awaits_payment || matches!(event, Event::Payment { .. });
        let said = self.task.history.len();
        self.lifecycle.admit(&event)?;
        if let Some((state, at)) = event.transition() {
            self.task.status = TaskStatus { state, message: None, timestamp: Some(at.into()) };
        }
        match event {
            Event::Received(mut request) => {
                self.undo.clear();
                self.notes.extend(request.note.clone());
                self.task.history.push(addressed(
                    mem::take(&mut request.message),
                    &self.task.id,
                    &self.task.context_id,
                ));
                self.request = self.request.take().filter(|_| is_aside).or(Some(request));
            }
            Event::Status { message, saved, .. } => {
                self.saved = saved.or(self.saved.take());
                if let Some(message) = message {
                    self.say(*message);
                }
            }
            Event::Replied { message, .. } => {
                self.replied = true;
                self.say(*message);
            }
            Event::Output { artifact, append, .. } => self.output(artifact, append),
            Event::Restarted { .. } => self.take_back_turn(),
            Event::Noted(note) => self.notes.push(note),
            // The receipt stays in the status for good, so the history needs no copy of it.
            Event::Payment { state: TaskState::Completed, mut message, account, .. } => {
                *message = addressed(*message, &self.task.id, &self.task.context_id);
                (self.account, self.task.status.message) = (Some(account), Some(message));
            }
            Event::Payment { message, account, .. } => {
                self.account = Some(account);
                self.say(*message);
            }
        }
        if is_aside {
            self.asides.extend(said..self.task.history.len());
        }
        Ok(())
    }

    /// The task so far.
    pub fn task(&self) -> &Task {
        &self.task
    }

    /// The task so far.
    pub fn into_task(self) -> Task {
        self.task
    }

    /// What may come next.
    pub fn lifecycle(&self) -> &Lifecycle {
        &self.lifecycle
    }

    /// What the agent last saved.
    pub fn saved(&self) -> Option<&Json> {
        self.saved.as_ref()
    }

    /// What the payment gate last kept, if the task has a price.
    pub fn account(&self) -> Option<&Json> {
        self.account.as_ref()
    }

    /// What the server has noted of envelopes, calls and steps.
    pub fn notes(&self) -> &[Json] {
        &self.notes
    }

    /// The history as the agent knows it: with no offers, none of the messages that answered them, and no payments.
    pub fn agents_history(&self) -> Cow<'_, [Message]> {
        if self.account.is_none() && self.task.history.first().is_none_or(|first| !first.has_payment_keys()) {
            return Cow::Borrowed(&self.task.history);
        }
        let spoken =
            self.task.history.iter().enumerate().filter(|(place, _)| self.asides.binary_search(place).is_err());
        spoken.map(|(_, message)| message.without_payment_keys()).collect()
    }

    /// The request that opened the current turn, but for its message, which is in the history.
    pub fn request(&self) -> Option<&TurnRequest> {
        self.request.as_deref()
    }

    /// The request that it has just been given, with the ids that the fold has filled in.
    pub fn into_request(mut self) -> Box<TurnRequest> {
        let mut request = self.request.unwrap_or_default();
        request.message = self.task.history.pop().unwrap_or_default();
        request
    }

    /// The agent's answer, if that was a direct reply. It names no task.
    pub fn direct_reply(&self) -> Option<Message> {
        let message = self.task.status.message.as_deref().filter(|_| self.replied)?;
        Some(Message { task_id: None, ..message.clone() })
    }

    fn say(&mut self, message: Message) {
        let message = addressed(message, &self.task.id, &self.task.context_id);
        // Progress notes pass; only what ends a turn is part of the conversation.
        if !self.task.status.state.is_active() {
            self.task.history.push(message.clone());
        }
        self.task.status.message = Some(Box::new(message));
    }

    fn output(&mut self, artifact: Artifact, append: bool) {
        let slot = &self.lifecycle.artifacts[&artifact.artifact_id];
        let Some(held) = self.task.artifacts.get_mut(slot.index) else { return self.task.artifacts.push(artifact) };
        let from_earlier_turn = slot.opened_in_turn < self.lifecycle.turn;
        if append {
            self.undo.extend(from_earlier_turn.then_some((slot.index, Undo::Truncate(held.parts.len()))));
            held.parts.extend(artifact.parts);
        } else {
            let replaced = mem::replace(held, artifact);
            self.undo.extend(from_earlier_turn.then(|| (slot.index, Undo::Restore(Box::new(replaced)))));
        }
    }

    fn take_back_turn(&mut self) {
        self.task.artifacts.truncate(self.lifecycle.artifacts.len());
        for (index, undo) in self.undo.drain(..).rev() {
            match undo {
                Undo::Truncate(parts) => self.task.artifacts[index].parts.truncate(parts),
                Undo::Restore(artifact) => self.task.artifacts[index] = *artifact,
            }
        }
    }
}
