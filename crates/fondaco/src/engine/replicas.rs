//! Noticing what other servers have done to the tasks that this one runs or watches.

use std::sync::Arc;

use fondaco_store::{News, TaskId};

use super::{Engine, Run, run::End};

impl Engine {
    pub(super) async fn keep_up_with_replicas(self: Arc<Self>) {
        let committer = &self.committer;
        loop {
            match self.store.news().await {
                News::Changed(ids) => {
                    ids.iter().for_each(|id| committer.watchers.wake(*id));
                    self.compare(ids.iter().filter_map(|id| committer.live_run(*id)).collect(), Vec::new()).await;
                }
                News::Anything => self.compare(committer.live_runs(), committer.watchers.watched()).await,
            }
        }
    }

    pub(super) async fn keep_releasing_strays(self: Arc<Self>) {
        let lease = self.setup().limits.lease;
        loop {
            tokio::time::sleep(lease).await;
            // While the store is failing, a run may be in it without our knowing.
            if !self.committer.is_failing() {
                let _ =
                    self.store.release_strays(self.committer.live_runs().iter().map(|run| run.task.id).collect()).await;
            }
        }
    }

    /// Stops the runs that can write no more, and wakes the watchers whose tasks have changed.
    async fn compare(&self, runs: Vec<Arc<Run>>, watched: Vec<TaskId>) {
        let lease = self.store.lease();
        let (runs, revoked): (Vec<_>, Vec<_>) = runs.into_iter().partition(|run| run.lease == lease);
        revoked.iter().for_each(|run| self.committer.cut(run, End::Abandoned));

        let ids: Vec<_> = runs.iter().map(|run| run.task.id).chain(watched.iter().copied()).collect();
        if ids.is_empty() {
            return;
        }
        // If this fails, the next look makes up for it.
        let Ok(lengths) = self.store.lengths(ids).await else { return };
        for (run, _) in runs.iter().zip(&lengths).filter(|(run, length)| run.is_overtaken_at(**length)) {
            self.committer.cut(run, End::Superseded);
        }
        for (id, length) in watched.into_iter().zip(&lengths[runs.len()..]) {
            self.committer.watchers.wake_if_changed(id, *length);
        }
    }
}
