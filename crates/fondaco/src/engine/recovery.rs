//! Taking over the tasks of a server that is gone.

use std::sync::Arc;

use fondaco_protocol::{Error, ErrorKind, Event, Micros, TaskState};
use fondaco_store::{After, Record, Scope};

use super::{Cause, Engine, Meter, Run, run::Start, store_failed};
use crate::auth::TRUSTED_OWNER;

/// How often a turn that is safe to repeat runs again.
const MOST_RESTARTS: u32 = 3;

impl Engine {
    /// Fails, resumes or repeats every orphan that there is room for.
    pub(super) async fn adopt_orphans(self: &Arc<Self>) -> Result<(), Error> {
        loop {
            let mut runs = Vec::new();
            for record in self.store.orphans(256).await.map_err(store_failed)? {
                // One that does not fit now is still an orphan the next time.
                runs.extend(self.adopt(record).await.ok());
            }
            let mut adopted_any = false;
            for run in runs {
                adopted_any |= run.accepted().await.is_ok();
            }
            if !adopted_any {
                return Ok(());
            }
        }
    }

    async fn adopt(self: &Arc<Self>, record: Record) -> Result<Arc<Run>, Error> {
        let Some(skill) = self.setup().skill_of(&record.identity) else {
            return Ok(self.fail_orphan(record, &Cause::SkillGone));
        };
        let has_begun = record.head.state == TaskState::Working;
        if has_begun && !skill.safe_to_repeat && !skill.makes_checkpoints() {
            return Ok(self.fail_orphan(record, &Cause::Interrupted));
        }
        let mut replay = match self.replay(&record, record.seq, true).await {
            Err(error) if error.kind == ErrorKind::Internal => return Ok(self.fail_orphan(record, &Cause::Interrupted)),
            other => other?,
        };
        let slot = || self.take_slot(&self.meter_of(&record.identity.scope));
        if replay.fold.lifecycle().has_checkpoint() && skill.makes_checkpoints() {
            return self.start_turn(slot()?, &skill, &mut replay, None, None);
        }
        if has_begun && !skill.safe_to_repeat {
            return Ok(self.fail_orphan(record, &Cause::Interrupted));
        }
        if has_begun && replay.fold.lifecycle().restarts() >= MOST_RESTARTS {
            return Ok(self.fail_orphan(record, &Cause::RepeatedTooOften(MOST_RESTARTS + 1)));
        }
        replay.output_bytes = replay.output_before_turn;
        self.start_turn(slot()?, &skill, &mut replay, has_begun.then(|| Event::Restarted { at: Micros::now() }), None)
    }

    /// The address of a stranger is not stored, so their turns count towards the server alone.
    fn meter_of(&self, scope: &Scope) -> Arc<Meter> {
        match ["", TRUSTED_OWNER].contains(&scope.owner.as_str()) {
            true => self.meters.whole.clone(),
            false => self.meters.of_account(&scope.tenant, &scope.owner, &self.setup()),
        }
    }

    fn fail_orphan(&self, record: Record, cause: &Cause) -> Arc<Run> {
        let start = Start::to_end(record.head, After::Seq(record.seq));
        let run = Run::new(Arc::new(record.identity), self.store.lease(), start, None);
        run.fail(&self.committer, cause);
        self.committer.schedule(run.clone());
        run
    }
}
