//! Ending a task on its caller's word.

use std::{sync::Arc, time::Duration};

use fondaco_protocol::{Error, ErrorKind, Event, Fold, Task, TaskRequest, TaskState};
use fondaco_store::{After, Record, TaskId};

use super::{
    Account, Caller, Engine, Phase, Run, Sale,
    checkout::MOST_RACES,
    run::{End, Start},
    status_saying, store_failed, store_unavailable, task_id,
};
use crate::setup::Setup;

impl Engine {
    /// `CancelTask`.
    pub(crate) async fn cancel(&self, caller: &Caller<'_>, request: TaskRequest) -> Result<Task, Error> {
        let fold = self.cancel_task(caller.setup, self.load_for(caller, task_id(&request.id)?).await?).await?;
        let mut task = self.reported(&caller.agent.id, fold).await;
        if !caller.may_read() {
            (task.history, task.artifacts) = Default::default();
        }
        Ok(task)
    }

    /// The store decides any race, so this is the same wherever the task runs, and if it is paused.
    pub(crate) async fn cancel_task(&self, setup: &Setup, mut record: Record) -> Result<Fold, Error> {
        let (id, scope) = (record.identity.id, record.identity.scope.clone());
        for _ in 0..MOST_RACES {
            // A turn that runs here sees the cancel for itself.
            let skill = setup.skill_of(&record.identity).filter(|_| self.committer.live_run(id).is_none());
            match self.start_cancel(record, Event::status(TaskState::Canceled, None)).await?.accepted().await {
                Ok(()) => {}
                Err(End::Superseded) => {
                    record = self.load(&scope, id).await?;
                    continue;
                }
                Err(_) => break,
            }
            let fold = self.replay_latest(&scope, id).await?.fold;
            if let (Some(on_cancel), Some(saved)) =
                (skill.as_ref().and_then(|skill| skill.on_cancel.as_ref()), fold.saved())
            {
                on_cancel(saved);
            }
            return Ok(fold);
        }
        Err(store_unavailable())
    }

    /// Cancels a task whose caller has gone, on a binding where that means a cancel.
    pub(super) async fn cancel_deserted(self: Arc<Self>, id: TaskId) {
        // A payment that is being settled holds a cancel off.
        for _ in 0..600 {
            let Ok(Some(record)) = self.store.find(id).await else { return };
            if record.head.state.is_final() || self.has_reached(Phase::Draining) {
                return;
            }
            if let Ok(run) = self.start_cancel(record, Event::status(TaskState::Canceled, None)).await
                && run.accepted().await.is_ok()
            {
                return;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// Ends a metered task whose payment can be held no longer. Says whether there was such a task.
    pub(crate) async fn stop_lapsed(&self, id: TaskId) -> Result<bool, Error> {
        let record = self.store.find(id).await.map_err(store_failed)?;
        let Some(record) = record.filter(|record| !record.head.state.is_final()) else { return Ok(false) };
        let end = status_saying(
            TaskState::Canceled,
            "The task was stopped, since its payment is about to lapse.".into(),
            None,
        );
        self.start_cancel(record, end).await?.accepted().await.map(|()| true).map_err(|_| store_unavailable())
    }

    async fn start_cancel(&self, record: Record, mut end: Event) -> Result<Arc<Run>, Error> {
        let refuse = |cause| Err(Error::new(ErrorKind::TaskNotCancelable, cause));
        if record.head.state.is_final() {
            return refuse("The task has already ended");
        }
        let fold = self.replay(&record, record.seq, false).await?.fold;
        let mut start = Start::to_end(record.head, After::AnyOpenState);
        match (self.sale_of(&fold).await?, Account::of(&fold)?) {
            (Some(sale), _) if !sale.is_at_rest() => {
                return refuse("The task's payment is being settled; try again after that");
            }
            // The entry's next step is the condition, and so is taken even if it changes nothing.
            (Some(sale), _) => start.sale = Some(Box::new(Sale { is_changed: true, ..*sale })),
            // A payment must not slip in between.
            (None, Some(account)) => (start.after, end) = (After::Seq(record.seq), account.close()),
            (None, None) => {}
        }
        let run = Run::new(Arc::new(record.identity), self.store.lease(), start, None);
        run.note(&self.committer, end);
        self.committer.schedule(run.clone());
        Ok(run)
    }
}
