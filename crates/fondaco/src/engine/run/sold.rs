//! A run of a task that has claimed a payment. All of its events pass through here, so however it ends, the ledger
//! changes in the same write, and nothing of the agent's is logged before the money has moved, unless it is metered.

use std::{collections::BTreeMap, sync::Arc};

use fondaco_pay::{Entry, Receipt, Stage};
use fondaco_protocol::{Event, Lifecycle, TaskState};
use fondaco_store::{Posting, Segment, TaskId};

use super::{Committer, End, Refusal, Run, State, is_bare_start};
use crate::{
    engine::{Sale, sale::Ending},
    pay::posting_of,
};

/// With this much output held back, the payment is settled without waiting for the rest.
const WITHHELD_BYTES: usize = 1 << 20;

pub(super) struct Sold {
    sale: Box<Sale>,
    withheld: Option<Withheld>,
    /// Whether the log has yet to tell of the payment. Work that ends before the first commit tells of it only once.
    is_untold: bool,
}

struct Withheld {
    events: Vec<Event>,
    /// As it will be after them.
    lifecycle: Lifecycle,
    weight: usize,
}

fn fails(event: &Event) -> bool {
    matches!(event.transition(), Some((TaskState::Failed | TaskState::Rejected | TaskState::Canceled, _)))
}

impl Sold {
    pub(super) fn new(sale: Box<Sale>) -> Box<Self> {
        Box::new(Self { is_untold: sale.needs_no_wait(), sale, withheld: None })
    }

    /// The rules as the agent must see them, if those are not the log's.
    pub(super) fn lifecycle(&self) -> Option<&Lifecycle> {
        self.withheld.as_ref().map(|withheld| &withheld.lifecycle)
    }

    pub(super) fn is_full(&self) -> bool {
        self.withheld.as_ref().is_some_and(|withheld| withheld.weight > WITHHELD_BYTES)
    }

    pub(super) fn tell(&mut self, state: &mut State) {
        if std::mem::take(&mut self.is_untold) {
            let _ = state.log(self.sale.standing(), u64::MAX);
        }
    }

    pub(super) fn take_posting(&mut self, task: TaskId, is_last: bool) -> Option<Box<Posting>> {
        let posting = std::mem::take(&mut self.sale.is_changed).then(|| posting_of(&self.sale.entry, Some(task)))?;
        if !is_last {
            self.sale.entry.stored_at(posting.step);
        }
        Some(Box::new(posting))
    }

    pub(super) fn append(&mut self, state: &mut State, event: Event, output_limit: u64) -> Result<(), Refusal> {
        let is_servers =
            matches!(event, Event::Received(_) | Event::Restarted { .. } | Event::Payment { .. } | Event::Noted(_));
        let ends_turn = event.transition().is_some_and(|(state, _)| !state.is_active());
        match &event {
            Event::Received(_) | Event::Output { .. } | Event::Noted(_) => {}
            _ if is_bare_start(&event) => {}
            Event::Status { state: TaskState::Completed, message: None, .. } => self.is_untold = false,
            _ => self.tell(state),
        }
        let flows = self.sale.is_paid() || self.sale.entry.is_metering();
        match &event {
            // It would only hide how the payment stands.
            _ if is_bare_start(&event) && state.lifecycle.state() == TaskState::Working => return Ok(()),
            Event::Status { state: TaskState::Working, message: None, .. } => return state.log(event, output_limit),
            _ if is_servers || (flows && !ends_turn) => return state.log(event, output_limit),
            _ => {}
        }
        let has_content = !matches!(event, Event::Status { message: None, saved: None, .. });
        let weight = if has_content { Segment::default().push(&event) } else { 0 }
            + self.withheld.as_ref().map_or(0, |withheld| withheld.weight);
        if has_content && weight as u64 > output_limit.saturating_sub(state.output_bytes) {
            return Err(Refusal::TooLarge);
        }
        if let Event::Status { state: end, message, .. } = &event
            && end.is_final()
            && self.sale.entry.is_metering()
        {
            self.sale.stop_metering(*end);
            // The task waits for its receipt, and a crash meanwhile must not make it run again.
            if *end == TaskState::Completed && !self.sale.is_paid() {
                self.sale.account.ending = Some(Ending { words: message.clone() });
                state.log(self.sale.standing(), u64::MAX)?;
            }
        }
        let is_metered = self.sale.entry.terms.is_metered();
        match event {
            Event::Status { state: end, message, saved, .. }
                if self.sale.is_paid()
                    || (self.sale.is_held() && fails(&event))
                    || (is_metered && end != TaskState::Completed) =>
            {
                self.withheld = None;
                let events = self.sale.conclude(end, message.map(|message| *message), saved, &state.lifecycle);
                events.into_iter().try_for_each(|event| state.log(event, u64::MAX))
            }
            event => {
                let fresh = || Withheld { events: Vec::new(), lifecycle: state.lifecycle.clone(), weight: 0 };
                let withheld = self.withheld.get_or_insert_with(fresh);
                withheld.lifecycle.admit(&event).map_err(Refusal::Illegal)?;
                withheld.events.push(event);
                withheld.weight = weight;
                Ok(())
            }
        }
    }
}

impl Run {
    /// Looks at the sale, if the task has one.
    pub(in crate::engine) fn sale<T>(&self, look: impl FnOnce(&Sale) -> T) -> Option<T> {
        self.state.lock().sold.as_ref().map(|sold| look(&sold.sale))
    }

    pub(crate) fn receipt(&self) -> Option<Receipt> {
        self.sale(|sale| sale.account.receipt().cloned()).flatten()
    }

    /// Counts usage, if the payment goes by that.
    pub(crate) fn count(self: &Arc<Self>, committer: &Committer, unit: &str, count: u64) {
        self.change_sale(committer, |Sold { sale, .. }, _| {
            sale.entry.is_metering().then(|| sale.entry.count(unit, count))
        });
    }

    /// Waits until the usage is no longer `saved`, and gives the entry. `None` once there is no more to count.
    pub(in crate::engine) async fn usage_beyond(&self, saved: &BTreeMap<String, u64>) -> Option<Entry> {
        self.until(|state| match state.sold.as_ref().map(|sold| &sold.sale.entry).filter(|entry| entry.is_metering()) {
            Some(entry) => (entry.usage != *saved).then(|| Some(entry.clone())),
            None => Some(None),
        })
        .await
    }

    /// How many events the log has once all is committed, and those that are held back after them.
    pub(crate) fn withheld(&self) -> Option<(u64, Vec<Event>)> {
        let state = self.state.lock();
        Some((state.appended, state.sold.as_ref()?.withheld.as_ref()?.events.clone()))
    }

    /// Waits while so much is held back that the agent must not add to it.
    pub(crate) async fn has_room(&self) -> Result<(), End> {
        self.until(|state| {
            if state.sold.as_ref().is_some_and(|sold| sold.is_full()) { state.end.map(Err) } else { Some(Ok(())) }
        })
        .await
    }

    /// Waits until the payment lets the work begin, and says whether it does.
    pub(in crate::engine) async fn may_begin(&self) -> bool {
        let is_at_rest = |state: &State| state.sold.as_ref().is_none_or(|sold| sold.sale.is_at_rest());
        self.until(|state| if state.is_over() { Some(false) } else { is_at_rest(state).then_some(true) }).await
    }

    /// Notes in the ledger that the work begins, after which a cancel brings no refund. Says whether it may.
    pub(in crate::engine) async fn begin(self: &Arc<Self>, committer: &Committer) -> bool {
        while self.may_begin().await {
            let has_begun = self.change_sale(committer, |Sold { sale, .. }, state| {
                if sale.is_at_rest() && !std::mem::replace(&mut sale.entry.has_begun, true) {
                    sale.is_changed = true;
                    let _ = state.log(sale.standing(), u64::MAX);
                }
                sale.is_at_rest()
            });
            if has_begun != Some(false) {
                return has_begun.is_some();
            }
        }
        false
    }

    /// Waits until there is output that must now be paid for.
    pub(in crate::engine) async fn wants_settling(&self) {
        self.until(|state| (state.is_over() || state.sold.as_ref().is_some_and(|sold| sold.is_full())).then_some(()))
            .await;
    }

    /// Hands a payment that is held to the cashier.
    pub(in crate::engine) fn ask_to_settle(self: &Arc<Self>, committer: &Committer) {
        self.change_sale(committer, |Sold { sale, .. }, state| {
            sale.entry.advance(Stage::Pending);
            sale.is_changed = true;
            let _ = state.log(sale.standing(), u64::MAX);
        });
    }

    /// Goes on as the outcome of the settlement allows.
    pub(in crate::engine) fn take_outcome(
        self: &Arc<Self>,
        committer: &Committer,
        entry: Entry,
        attestation: Option<String>,
    ) {
        let is_paid = self.change_sale(committer, |sold, state| {
            sold.sale.account.attestation = attestation;
            let _ = state.log(sold.sale.settled(entry), u64::MAX);
            let mut events = sold.withheld.take().filter(|_| sold.sale.is_paid()).map_or(Vec::new(), |it| it.events);
            // Work that has failed delivers nothing, and so is owed back in full.
            if events.last().is_some_and(fails) {
                events.drain(..events.len() - 1);
            }
            events.into_iter().for_each(|event| drop(sold.append(state, event, u64::MAX)));
            sold.sale.is_paid()
        });
        if is_paid != Some(true) {
            self.stop_agent();
        }
    }

    /// `None` if the turn's last event has been logged.
    fn change_sale<T>(
        self: &Arc<Self>,
        committer: &Committer,
        change: impl FnOnce(&mut Sold, &mut State) -> T,
    ) -> Option<T> {
        let mut state = self.state.lock();
        let is_open = state.end.is_none() && state.lifecycle.state().is_active();
        let mut sold = state.sold.take_if(|_| is_open)?;
        let changed = change(&mut sold, &mut state);
        state.sold = Some(sold);
        self.hand_over(state, committer);
        Some(changed)
    }
}
