//! Reading one task.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use fondaco_protocol::{Error, GetTaskRequest, Json, Micros, Task};
use fondaco_store::{Identity, TaskId};
use quick_cache::{Weighter, sync::Cache};

use super::{Caller, Engine, history_length, replay::Replay, task_id};

const CACHE_BYTES: u64 = 16 << 20;
/// So long, a task that has been purged may still be read.
const FRESH_FOR: Duration = Duration::from_secs(1);

/// A task as it was read.
pub(crate) struct Snapshot {
    task: Task,
    json: OnceLock<Json>,
}

impl Snapshot {
    pub(super) fn new(task: Task) -> Arc<Self> {
        Arc::new(Self { task, json: OnceLock::new() })
    }

    pub(crate) fn task(&self) -> &Task {
        &self.task
    }

    /// Its A2A 1.0 JSON, which is made once however many callers ask.
    pub(crate) fn json(&self) -> &Json {
        self.json.get_or_init(|| Json::of(&self.task).expect("a task is JSON"))
    }
}

/// Tasks that were read lately and can never change again.
pub(super) struct FinishedTasks(Cache<TaskId, Finished, ByWeight>);

#[derive(Clone)]
struct Finished {
    task: Arc<Identity>,
    snapshot: Arc<Snapshot>,
    fresh_until: Micros,
    weight: u64,
}

#[derive(Clone)]
struct ByWeight;

impl Weighter<TaskId, Finished> for ByWeight {
    fn weight(&self, _: &TaskId, finished: &Finished) -> u64 {
        // The task and its JSON, with room to spare for escapes.
        3 * finished.weight
    }
}

impl FinishedTasks {
    pub(super) fn new() -> Self {
        Self(Cache::with_weighter(4096, CACHE_BYTES, ByWeight))
    }
}

impl Engine {
    /// `GetTask`.
    pub(crate) async fn get(&self, caller: &Caller<'_>, request: GetTaskRequest) -> Result<Arc<Snapshot>, Error> {
        let (length, id) = (history_length(request.history_length, "historyLength")?, task_id(&request.id)?);
        let snapshot = match self.finished.0.get(&id) {
            Some(finished) if caller.owns(&finished.task) && Micros::now() < finished.fresh_until => finished.snapshot,
            _ => Box::pin(self.get_from_store(caller, id)).await?,
        };
        if snapshot.task.history.len() <= length {
            return Ok(snapshot);
        }
        let mut task = Arc::try_unwrap(snapshot).map_or_else(|shared| shared.task.clone(), |snapshot| snapshot.task);
        task.keep_history(length);
        Ok(Snapshot::new(task))
    }

    async fn get_from_store(&self, caller: &Caller<'_>, id: TaskId) -> Result<Arc<Snapshot>, Error> {
        let record = self.load_for(caller, id).await?;
        let Replay { fold, task, head, input_bytes, output_bytes, .. } = self.replay(&record, record.seq, true).await?;
        let (snapshot, weight) =
            (Snapshot::new(self.reported(&task.scope.agent, fold).await), input_bytes + output_bytes);
        if head.state.is_final() {
            let fresh_until = Micros::now().plus(FRESH_FOR).min(head.updated.plus(caller.setup.retention.finished));
            let finished = Finished { task, snapshot: snapshot.clone(), fresh_until, weight };
            self.finished.0.insert(id, finished);
        }
        Ok(snapshot)
    }
}
