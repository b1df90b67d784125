//! The engine's own life: starting, background work, and stopping.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use fondaco_protocol::{Micros, TaskState};
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{Cause, Engine, Phase, run::End};
use crate::Retention;

/// How long a shutdown waits for the store to take the last events.
const FLUSH_GRACE: Duration = Duration::from_secs(5);

/// Owns the background work. Dropping it stops the engine as a crash would.
pub(crate) struct Upkeep {
    engine: Arc<Engine>,
    /// What running turns need, and so goes on through a drain.
    _essentials: JoinSet<()>,
    chores: JoinSet<()>,
}

impl Upkeep {
    /// Starts the engine. The tasks that the last server left are dealt with before this returns.
    pub(crate) async fn start(engine: Arc<Engine>) -> Self {
        let (mut essentials, mut chores) = (JoinSet::new(), JoinSet::new());
        let committer = engine.clone();
        essentials.spawn(async move { committer.committer.work().await });
        essentials.spawn(engine.gate.clone().keep_settling(engine.clone()));
        #[cfg(feature = "evm")]
        essentials.spawn(engine.gate.clone().catch_up());
        essentials.spawn(engine.clone().keep_up_with_replicas());
        essentials.spawn(engine.clone().keep_delivering());
        let _ = engine.adopt_orphans().await;
        chores.spawn(engine.clone().keep_adopting());
        chores.spawn(engine.clone().keep_releasing_strays());
        chores.spawn(engine.clone().keep_purging());
        chores.spawn(engine.clone().keep_erasing());
        chores.spawn(engine.clone().keep_sweeping());
        Self { engine, _essentials: essentials, chores }
    }

    /// Takes no new work, waits for running turns up to the grace period, and ends every stream.
    pub(crate) async fn drain(&mut self) {
        let engine = &self.engine;
        engine.phase.store(Phase::Draining as u8, Ordering::SeqCst);
        self.chores.shutdown().await;
        let grace = engine.setup().limits.shutdown_grace;
        let _ = timeout(grace, engine.idle()).await;
        let _ = timeout(FLUSH_GRACE, engine.interrupt_all()).await;
        engine.stop();
    }

    pub(crate) async fn close(self) {
        self.engine.store.close().await;
    }
}

impl Drop for Upkeep {
    fn drop(&mut self) {
        self.engine.stop();
    }
}

impl Engine {
    async fn keep_adopting(self: Arc<Self>) {
        let pause = (self.setup().limits.lease / 5).min(Duration::from_secs(1));
        loop {
            sleep(pause).await;
            let _ = self.adopt_orphans().await;
        }
    }

    async fn keep_sweeping(self: Arc<Self>) {
        loop {
            sleep(Duration::from_mins(1)).await;
            self.meters.sweep(self.setup().retention.finished);
        }
    }

    async fn keep_purging(self: Arc<Self>) {
        loop {
            let Retention { finished, paused, offers, .. } = self.setup().retention;
            let pause =
                (finished.min(paused).min(offers) / 2).clamp(Duration::from_millis(100), Duration::from_secs(60));
            let now = Micros::now();
            match self.store.purge(now.minus(finished), now.minus(paused), now.minus(offers)).await {
                Ok(purged) if purged.is_empty() => sleep(pause).await,
                Ok(purged) => purged.into_iter().for_each(|id| self.committer.watchers.wake(id)),
                Err(error) => {
                    tracing::warn!(%error, "expired tasks could not be deleted");
                    sleep(pause).await;
                }
            }
        }
    }

    async fn keep_erasing(self: Arc<Self>) {
        loop {
            match self.store.erase_as_asked().await {
                Ok(erased) if !erased.is_empty() => erased.into_iter().for_each(|id| self.committer.watchers.wake(id)),
                _ => sleep(Duration::from_secs(1)).await,
            }
        }
    }

    async fn idle(&self) {
        while !self.meters.whole.running_tasks.is_unused() {
            sleep(Duration::from_millis(10)).await;
        }
    }

    /// Fails the turns that cannot run again, and leaves the others for the next server.
    async fn interrupt_all(&self) {
        while !self.meters.whole.running_tasks.is_unused() {
            for run in self.committer.live_runs() {
                // While the money may be moving, only a later server can end the task rightly.
                let is_unsettled = run.sale(|sale| !sale.is_at_rest() || !sale.entry.has_begun) == Some(true);
                if run.is_over() && !is_unsettled {
                    continue;
                }
                let can_wait = run.inspect(|rules, _| rules.state() == TaskState::Submitted || rules.has_checkpoint());
                match is_unsettled
                    || can_wait
                    || self.setup().skill_of(&run.task).is_some_and(|skill| skill.safe_to_repeat)
                {
                    true => self.committer.cut(&run, End::Abandoned),
                    false => run.fail(&self.committer, &Cause::Interrupted),
                }
            }
            sleep(Duration::from_millis(10)).await;
        }
    }

    fn stop(&self) {
        self.phase.store(Phase::Stopped as u8, Ordering::SeqCst);
        self.committer.close();
    }
}
