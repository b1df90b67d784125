//! Taking over the tasks of a server that is gone.

use std::sync::Arc;

use fondaco_protocol::{Error, ErrorKind, Event, Micros, TaskState};
use fondaco_store::{After, Record, Scope};

use super::{Cause, Engine, Meter, Run, run::Start, sale::Ending, store_failed};
use crate::{Skill, Turn, auth::TRUSTED_OWNER};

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
        let skill = self.setup().skill_of(&record.identity);
        let may_go_on = |skill: &Arc<Skill>| {
            record.head.state != TaskState::Working || skill.safe_to_repeat || skill.makes_checkpoints()
        };
        let read = async {
            // Without the artifacts, unless they turn out to be needed.
            let story = self.replay(&record, record.seq, false).await?;
            let sale = self.sale_of(&story.fold).await?;
            let is_needed = sale.is_some() || skill.as_ref().is_some_and(may_go_on);
            Ok::<_, Error>((if is_needed { self.replay(&record, record.seq, true).await? } else { story }, sale))
        };
        let (mut replay, sale) = match read.await {
            Err(error) if error.kind == ErrorKind::Internal => {
                return Ok(self.fail_orphan(
                    &record,
                    Start::to_end(record.head, After::Seq(record.seq)),
                    &Cause::Interrupted,
                ));
            }
            other => other?,
        };
        if let Some(Ending { words }) = sale.as_ref().and_then(|sale| sale.account.ending.clone()) {
            let end = Event::Status { at: Micros::now(), state: TaskState::Completed, message: words, saved: None };
            return Ok(self.end_orphan(&record, replay.start(sale), |run| _ = run.note(&self.committer, end)));
        }
        let rules = replay.fold.lifecycle();
        // A paid task is working from its claim on, so only its payment tells.
        let has_begun =
            record.head.state == TaskState::Working && sale.as_ref().is_none_or(|sale| sale.entry.has_begun);
        let resumes = rules.has_checkpoint() && skill.as_ref().is_some_and(|skill| skill.makes_checkpoints());
        let repeats = has_begun && !resumes;
        let skill = match skill {
            None => Err(Cause::SkillGone),
            Some(skill) if repeats && !skill.safe_to_repeat => Err(Cause::Interrupted),
            Some(_) if repeats && rules.restarts() >= MOST_RESTARTS => Err(Cause::RepeatedTooOften(MOST_RESTARTS + 1)),
            Some(skill) => Ok(skill),
        };
        let skill = match skill {
            Ok(skill) => skill,
            Err(cause) => {
                let run = self.fail_orphan(&record, replay.start(sale), &cause);
                if let Some(skill) = self.setup().skill_of(&record.identity).filter(|_| !replay.fold.notes().is_empty())
                {
                    Turn::new(self.clone(), run.clone(), skill, &replay.fold).cancel_earlier_calls();
                }
                return Ok(run);
            }
        };
        if !resumes {
            replay.output_bytes = replay.output_before_turn;
        }
        let (slot, opening) = (
            self.take_slot(&self.meter_of(&record.identity.scope))?,
            repeats.then(|| Event::Restarted { at: Micros::now() }),
        );
        self.start_turn(slot, &skill, &mut replay, opening, None, sale)
    }

    /// The address of a stranger is not stored, so their turns count towards the server alone.
    fn meter_of(&self, scope: &Scope) -> Arc<Meter> {
        match ["", TRUSTED_OWNER].contains(&scope.owner.as_str()) {
            true => self.meters.whole.clone(),
            false => self.meters.of_account(&scope.tenant, &scope.owner, &self.setup()),
        }
    }

    fn fail_orphan(self: &Arc<Self>, record: &Record, start: Start, cause: &Cause) -> Arc<Run> {
        self.end_orphan(record, start, |run| run.fail(&self.committer, cause))
    }

    fn end_orphan(self: &Arc<Self>, record: &Record, start: Start, end: impl FnOnce(&Arc<Run>)) -> Arc<Run> {
        // The end waits for the outcome of a payment that is in flight, and meanwhile the task must be ours.
        let standing = start.sale.as_ref().filter(|sale| !sale.is_at_rest()).map(|sale| sale.standing());
        let run = Run::new(Arc::new(record.identity.clone()), self.store.lease(), start, None);
        if let Some(standing) = standing {
            run.note(&self.committer, standing);
            self.collect(&run);
        }
        end(&run);
        self.committer.schedule(run.clone());
        run
    }
}
