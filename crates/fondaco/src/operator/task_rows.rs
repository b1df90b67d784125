//! What the index keeps of a task.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use foldhash::HashMap;
use fondaco_mesh::{Record, Status, hub::Run};
use fondaco_pay::Money;
use fondaco_protocol::{Error, ErrorKind, Micros, TaskState};
use fondaco_store::{Kept, Period, Store, TaskId};
use parking_lot::Mutex;

use super::index::{Groups, Source, execution_number, fingerprint};
use crate::{
    engine::{Replay, store_failed},
    mesh::record_in,
};

/// Of tasks with an origin, calls or steps, so many of the newest keep their whole records.
pub(super) const MOST_RECORDS: usize = 10_000;
/// The state of a task whose log is damaged.
pub(super) const UNREADABLE: &str = "unreadable";
const SPEND_DECIMALS: u8 = 9;

#[derive(Clone, Copy)]
pub(super) struct TaskRow {
    pub(super) id: TaskId,
    pub(super) execution: u64,
    spend: u64,
    pub(super) duration_ms: u32,
    pub(super) group: u32,
    pub(super) owner: u32,
    pub(super) is_open: bool,
    pub(super) is_in_mesh: bool,
}

#[derive(PartialEq, Eq, Hash)]
pub(super) struct TaskGroup {
    pub(super) agent: String,
    pub(super) skill: String,
    pub(super) tenant: String,
    pub(super) state: &'static str,
    pub(super) status: Status,
    pub(super) code: Option<String>,
}

impl TaskRow {
    pub(super) fn spend(&self) -> Money {
        // Most spend nothing, and this is on the path of every view's scan.
        if self.spend == 0 {
            return Money::default();
        }
        Money::of_atomic(self.spend.into(), SPEND_DECIMALS).unwrap_or_default()
    }

    pub(super) fn run<'a>(&self, group: &'a TaskGroup) -> Run<'a> {
        let (started, duration_ms) = (self.id.made(), self.duration_ms.into());
        Run { status: group.status, code: group.code.as_deref(), started, duration_ms, spend: self.spend() }
    }
}

/// A task's record, and its state as an operator would put it.
pub(super) async fn standing(store: &dyn Store, task: &fondaco_store::Record) -> Result<(Record, &'static str), Error> {
    let fold = Replay::load(store, task, task.seq, false, None).await?.fold;
    let record = record_in(&fold, &task.identity)?;
    let state = match task.head.state {
        // x402 has a task complete once its money has moved, whatever became of the work.
        TaskState::Completed if record.status != Status::Finished => TaskState::Failed.short_name(),
        _ if fold.lifecycle().awaits_payment() => "payment-required",
        state => state.short_name(),
    };
    Ok((record, state))
}

pub(super) struct TaskSource {
    store: Arc<dyn Store>,
    pub(super) groups: Groups<TaskGroup>,
    pub(super) records: Mutex<BTreeMap<TaskId, Arc<Record>>>,
}

impl TaskSource {
    pub(super) fn new(store: Arc<dyn Store>) -> Self {
        Self { store, groups: Groups::new(), records: Mutex::default() }
    }

    async fn row_of(&self, task: &fondaco_store::Record) -> Result<TaskRow, Error> {
        let (id, scope) = (task.identity.id, &task.identity.scope);
        let (record, state) = match standing(&*self.store, task).await {
            Ok((record, state)) => (Some(record), state),
            Err(error) if error.kind == ErrorKind::Unavailable => return Err(error),
            // It is damaged or has just been purged, which must not keep the others from being read.
            Err(_) => (None, UNREADABLE),
        };
        let (status, code) = record.as_ref().map_or((Status::Failed, None), |it| (it.status, it.code.clone()));
        let (agent, tenant, skill) = (scope.agent.clone(), scope.tenant.clone(), task.identity.skill.to_string());
        let spend = record.as_ref().map_or(0, |it| it.spend.total.to_atomic_or_above(SPEND_DECIMALS));
        let execution = record.as_ref().map_or_else(|| id.execution_id(), |it| it.execution_id.clone());
        let duration_ms = record.as_ref().map_or(0, |it| it.duration_ms.try_into().unwrap_or(u32::MAX));
        let in_mesh = record.filter(|it| it.origin.is_some() || !it.calls.is_empty() || !it.steps.is_empty());
        let is_in_mesh = in_mesh.is_some();
        if let Some(record) = in_mesh {
            let mut records = self.records.lock();
            records.insert(id, Arc::new(record));
            if records.len() > MOST_RECORDS {
                records.pop_first();
            }
        }
        Ok(TaskRow {
            id,
            execution: execution_number(&execution).unwrap_or_default(),
            spend: spend.try_into().unwrap_or(u64::MAX),
            duration_ms,
            group: self.groups.number_of(TaskGroup { agent, skill, tenant, state, status, code }),
            owner: fingerprint(&scope.owner),
            is_open: !task.head.state.is_final(),
            is_in_mesh,
        })
    }
}

#[async_trait]
impl Source for TaskSource {
    type Row = TaskRow;
    const KEPT: Kept = Kept::Tasks;

    async fn read(&self, period: Period, limit: usize, known: &[TaskRow]) -> Result<Vec<(TaskRow, u64)>, Error> {
        let ended = HashMap::from_iter(known.iter().filter(|row| !row.is_open).map(|row| (row.id, *row)));
        let mut rows = Vec::new();
        for task in self.store.tasks_made(period, limit).await.map_err(store_failed)? {
            let row = if let Some(row) = ended.get(&task.identity.id) { *row } else { self.row_of(&task).await? };
            rows.push((row, task.seq));
        }
        Ok(rows)
    }

    fn place(row: &TaskRow) -> (Micros, u64) {
        (row.id.made(), row.execution)
    }

    fn is_open(row: &TaskRow) -> bool {
        row.is_open
    }
}
