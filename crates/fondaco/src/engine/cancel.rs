//! Ending a task on its caller's word.

use std::sync::Arc;

use fondaco_protocol::{Error, ErrorKind, Event, Task, TaskRequest, TaskState};
use fondaco_store::After;

use super::{
    Caller, Engine, Run,
    run::{End, Start},
    store_unavailable, task_id,
};

impl Engine {
    /// `CancelTask`. The store decides any race, so this is the same wherever the task runs, and if it is paused.
    pub(crate) async fn cancel(&self, caller: &Caller<'_>, request: TaskRequest) -> Result<Task, Error> {
        let id = task_id(&request.id)?;
        let record = self.load_for(caller, id).await?;
        let too_late = || Error::new(ErrorKind::TaskNotCancelable, "The task has already ended");
        let start = Start::to_end(record.head, After::AnyOpenState);
        // A turn that runs here sees the cancel for itself.
        let skill = caller.agent.skill(&record.identity.skill).filter(|_| self.committer.live_run(id).is_none());
        let run = Run::new(Arc::new(record.identity), self.store.lease(), start, None);
        if !run.note(&self.committer, Event::status(TaskState::Canceled, None)) {
            return Err(too_late());
        }
        self.committer.schedule(run.clone());
        match run.accepted().await {
            Ok(()) => {
                let fold = self.replay_latest(&caller.scope, id).await?.fold;
                if let (Some(on_cancel), Some(saved)) = (skill.and_then(|skill| skill.on_cancel.as_ref()), fold.saved())
                {
                    on_cancel(saved);
                }
                let mut task = fold.into_task();
                if !caller.may_read() {
                    (task.history, task.artifacts) = Default::default();
                }
                Ok(task)
            }
            Err(End::Superseded) => Err(too_late()),
            Err(_) => Err(store_unavailable()),
        }
    }
}
