//! Running a skill's function for one turn.

use std::{panic::AssertUnwindSafe, sync::Arc};

use fondaco_protocol::{Artifact, Error, ErrorKind, Event, Micros, TaskState};
use fondaco_store::Claim;
use futures_util::FutureExt;
use tokio::sync::oneshot;

use super::{
    Cause, Engine, Meter, Phase, Place, Run, Share, cause::from_agent, replay::Replay, run::End, shutting_down,
    status_saying,
};
use crate::{Result, Skill, Stop, Turn, handler::Outcome, stop::Reason};

/// When a turn's function may begin.
enum Gate {
    Open,
    /// Only the commit tells whether this is the one run of its message.
    AfterCommit,
    /// The skill is at its concurrency, and this is the turn's place in the line.
    Queued(oneshot::Receiver<Place>),
}

/// Room for one turn, and whose it is.
pub(super) struct Slot(Share, Arc<Meter>);

impl Engine {
    pub(super) fn take_slot(&self, meter: &Arc<Meter>) -> Result<Slot, Error> {
        let slot = Slot(meter.running_tasks.take(1)?, meter.clone());
        if self.has_reached(Phase::Draining) { Err(shutting_down()) } else { Ok(slot) }
    }

    /// Appends the event that opens a turn, to the log and to `replay`, and sets the skill going.
    /// A turn that was queued on a server that is gone is already open.
    pub(super) fn start_turn(
        self: &Arc<Self>,
        Slot(slot, meter): Slot,
        skill: &Arc<Skill>,
        replay: &mut Replay,
        opening: Option<Event>,
        claim: Option<Claim>,
    ) -> Result<Arc<Run>, Error> {
        let is_new = replay.seq == 0;
        let run = Run::new(replay.task.clone(), self.store.lease(), replay.start(), claim);
        if let Some(event) = opening {
            let applied = replay.fold.apply(event.clone());
            applied.map_err(|cause| Error::new(ErrorKind::Internal, cause.to_string()))?;
            replay.seq += 1;
            run.note(&self.committer, event);
        }
        run.hold(
            [slot, meter.input_memory.take(replay.input_bytes as usize + run.uncommitted_weight())?],
            meter.clone(),
        );

        let turn = Turn::new(self.clone(), run.clone(), skill.clone(), &replay.fold);
        let mut line = None;
        match skill.places.as_ref().map(|places| places.join(&meter)).transpose() {
            Ok(place) => *turn.0.place.lock() = place,
            Err(promise) => line = Some(promise),
        }
        // A turn that goes on from a checkpoint is working wherever it stands in the line.
        if line.is_none() || turn.0.is_resumed {
            run.note(&self.committer, Event::status(TaskState::Working, None));
        }
        let is_certain = is_new && self.committer.schedule_new(run.clone(), claim);
        if !is_new {
            self.committer.schedule(run.clone());
        }
        let gate = line.map_or(if is_certain { Gate::Open } else { Gate::AfterCommit }, Gate::Queued);
        run.attach(tokio::spawn(drive(turn, gate)).abort_handle());
        Ok(run)
    }
}

async fn drive(turn: Turn, gate: Gate) {
    let (run, skill) = (&turn.0.run, &turn.0.skill);
    if !matches!(gate, Gate::Open) && !Box::pin(pass(&turn, gate)).await {
        return;
    }
    let work = AssertUnwindSafe(async { finish(&turn, (skill.function)(turn.clone()).await) }).catch_unwind();
    let ended = match skill.timeout {
        None => work.await,
        Some(limit) => match Box::pin(tokio::time::timeout(limit, work)).await {
            Ok(ended) => ended,
            Err(_) => return turn.fail(&Cause::TimedOut(limit)),
        },
    };
    run.detach();
    match ended {
        Ok(Ok(())) => return,
        Ok(Err(stop)) if matches!(*stop.0, Reason::Over) => {}
        Ok(Err(error)) => tracing::error!(task = ?run.task.id, skill = %skill.id, "{:?}", format!("{error:?}")),
        Err(_) => tracing::error!(task = ?run.task.id, skill = %skill.id, "the skill panicked"),
    }
    turn.fail(&Cause::AgentError);
}

/// Waits until the function may begin, or finds that it never will.
async fn pass(turn: &Turn, gate: Gate) -> bool {
    let (engine, run) = (&turn.0.engine, &turn.0.run);
    if let Gate::Queued(line) = gate {
        let place = line.await.ok();
        *turn.0.place.lock() = place;
        if engine.has_reached(Phase::Draining) {
            let _ = run.flushed().await;
            engine.committer.cut(run, End::Abandoned);
        }
        if !run.note(&engine.committer, Event::status(TaskState::Working, None)) {
            return false;
        }
    }
    // So a task that the store shows as submitted has certainly not begun, and is safe to start after a crash.
    run.flushed().await.is_ok()
}

/// Logs how the function ended. What is left is an error.
fn finish(turn: &Turn, ended: Result<Outcome>) -> Result {
    let (has_output, has_reported) = turn.0.run.inspect(|rules, has_reported| (rules.has_artifacts(), has_reported));
    let (mut output, now) = (None, Micros::now());
    let end = match ended {
        Ok(Outcome::Parts(parts)) => {
            turn.check_output(&parts)?;
            if !parts.is_empty() {
                output =
                    Some(Event::Output { artifact: Artifact::new(turn.output_id(), parts), append: true, last: true });
            } else if !has_output && turn.0.skill.traits.output_schema.is_some() {
                turn.fail(&Cause::InvalidOutput("output: there is none".into()));
            }
            Event::Status { at: now, state: TaskState::Completed, message: None, saved: None }
        }
        Ok(Outcome::Reply(reply)) => {
            if !has_output {
                turn.check_output(&reply.parts)?;
            }
            match has_reported || !turn.0.skill.traits.may_reply {
                true => status_saying(TaskState::Completed, *reply, None),
                false => Event::Replied { at: now, message: from_agent(*reply, now) },
            }
        }
        Err(Stop(reason)) => match *reason {
            Reason::Said(state, message) => {
                status_saying(state, message, turn.take_saved().filter(|_| state.is_paused()))
            }
            _ => return Err(Stop(reason)),
        },
    };
    turn.record(output.into_iter().chain([end])).map(drop)
}
