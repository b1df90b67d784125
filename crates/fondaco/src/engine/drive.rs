//! Running a skill's function for one turn.

use std::{panic::AssertUnwindSafe, sync::Arc};

use fondaco_mesh::Limit;
use fondaco_protocol::{Artifact, Error, ErrorKind, Event, Micros, TaskState};
use fondaco_store::Claim;
use futures_util::FutureExt;
use tokio::sync::oneshot;

use super::{
    Cause, Engine, Meter, Phase, Place, Run, Sale, Share, cause::from_agent, replay::Replay, run::End, shutting_down,
    spans::TurnSpan, status_saying,
};
use crate::{Result, Skill, Stop, Turn, handler::Outcome, pay::move_of, stop::Reason};

/// When a turn's function may begin.
enum Gate {
    Open,
    /// Only the commit tells whether this is the one run of its message.
    AfterCommit,
    /// The skill is at its concurrency, and this is the turn's place in the line.
    Queued(oneshot::Receiver<Place>),
    /// It joins the line only once its payment allows, so that no place waits for a chain.
    AfterPayment(Arc<Meter>),
}

/// Room for one turn, and whose it is.
pub(super) struct Slot(Share, Arc<Meter>);

impl Engine {
    pub(super) fn take_slot(&self, meter: &Arc<Meter>) -> Result<Slot, Error> {
        let slot = Slot(meter.running_tasks.take(1)?, meter.clone());
        if self.has_reached(Phase::Draining) { Err(shutting_down()) } else { Ok(slot) }
    }

    /// A run that begins with `opening`, which is applied to `replay` too. It has yet to be scheduled.
    pub(super) fn open_run(
        &self,
        Slot(slot, meter): Slot,
        replay: &mut Replay,
        opening: Option<Event>,
        claim: Option<Claim>,
        sale: Option<Box<Sale>>,
    ) -> Result<Arc<Run>, Error> {
        let run = Run::new(replay.task.clone(), self.store.lease(), replay.start(sale), claim);
        if let Some(event) = opening {
            let applied = replay.fold.apply(event.clone());
            applied.map_err(|cause| Error::new(ErrorKind::Internal, cause.to_string()))?;
            replay.seq += 1;
            run.note(&self.committer, event);
        }
        run.hold([slot, meter.input_memory.take(replay.input_bytes as usize + run.uncommitted_weight())?], meter);
        Ok(run)
    }

    /// Queues a run's first write, and says whether that is certain to get its claim.
    pub(super) fn schedule(&self, run: &Arc<Run>, is_new: bool, claim: Option<Claim>) -> bool {
        if !is_new {
            self.committer.schedule(run.clone());
        }
        is_new && self.committer.schedule_new(run.clone(), claim)
    }

    /// Appends the event that opens a turn, to the log and to `replay`, and sets the skill going.
    /// A turn that was queued on a server that is gone is already open.
    pub(super) fn start_turn(
        self: &Arc<Self>,
        slot: Slot,
        skill: &Arc<Skill>,
        replay: &mut Replay,
        opening: Option<Event>,
        claim: Option<Claim>,
        sale: Option<Box<Sale>>,
    ) -> Result<Arc<Run>, Error> {
        let (is_new, meter) = (replay.seq == 0, slot.1.clone());
        let run = self.open_run(slot, replay, opening, claim, sale)?;
        let turn = Turn::new(self.clone(), run.clone(), skill.clone(), &replay.fold);
        let span = self
            .setup()
            .tracer
            .as_ref()
            .map(|tracer| TurnSpan::start(tracer, &run.task, &replay.fold, turn.inherited_trace().as_deref()));
        run.observe(replay.fold.request().map(|request| request.at), span);
        let gate = if let Some(debit) =
            run.sale(|sale| sale.needs_no_wait().then(|| sale.entry.balance_holding())).flatten()
        {
            run.note(&self.committer, Event::status(TaskState::Working, None));
            let is_covered = debit.is_some_and(|debit| self.store.reserve_funds(run.task.id, &move_of(debit)));
            if self.schedule(&run, is_new, claim) && is_covered { Gate::Open } else { Gate::AfterCommit }
        } else if let Some(standing) = run.sale(Sale::standing).filter(|_| turn.number() == 1) {
            run.note(&self.committer, standing);
            self.schedule(&run, is_new, claim);
            Gate::AfterPayment(meter)
        } else {
            let line = join_line(&turn, &meter);
            // A turn that goes on from a checkpoint is working wherever it stands in the line.
            if line.is_none() || turn.0.is_resumed {
                run.note(&self.committer, Event::status(TaskState::Working, None));
            }
            let is_certain = self.schedule(&run, is_new, claim);
            line.map_or(if is_certain { Gate::Open } else { Gate::AfterCommit }, Gate::Queued)
        };
        self.collect(&run);
        run.attach(tokio::spawn(drive(turn, gate)).abort_handle());
        Ok(run)
    }
}

/// Takes a place among the skill's concurrent turns, or else gives the promise of one.
fn join_line(turn: &Turn, meter: &Arc<Meter>) -> Option<oneshot::Receiver<Place>> {
    turn.0.skill.places.as_ref()?.join(meter).map(|place| *turn.0.place.lock() = Some(place)).err()
}

async fn drive(turn: Turn, gate: Gate) {
    let Some(time) = turn.callers_deadline().map(Micros::time_left) else { return work(&turn, gate).await };
    // Time in a queue counts too.
    if time.is_zero() || Box::pin(tokio::time::timeout(time, work(&turn, gate))).await.is_err() {
        turn.fail(&Cause::Limit(Limit::new(Limit::DEADLINE)));
    }
}

async fn work(turn: &Turn, gate: Gate) {
    let (run, skill) = (&turn.0.run, &turn.0.skill);
    if !matches!(gate, Gate::Open) && !Box::pin(pass(turn, gate)).await {
        return;
    }
    skill.timeout.map(|limit| turn.0.times_out.set(Micros::now().plus(limit)));
    let work = AssertUnwindSafe(async {
        let returned = (skill.function)(turn.clone()).await;
        turn.wind_up_calls().await;
        finish(turn, returned)
    })
    .catch_unwind();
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
        Ok(Err(ref stop)) if let Some(limit) = stop.limit() => return turn.fail(&Cause::Limit(limit.clone())),
        Ok(Err(error)) => tracing::error!(task = ?run.task.id, skill = %skill.id, "{:?}", format!("{error:?}")),
        Err(_) => tracing::error!(task = ?run.task.id, skill = %skill.id, "the skill panicked"),
    }
    turn.fail(&Cause::AgentError);
}

/// Waits until the function may begin, or finds that it never will.
async fn pass(turn: &Turn, gate: Gate) -> bool {
    let (engine, run) = (&turn.0.engine, &turn.0.run);
    let is_sold = matches!(gate, Gate::AfterPayment(_));
    let line = match gate {
        Gate::Queued(line) => Some(line),
        Gate::AfterPayment(meter) if run.flushed().await.is_ok() && run.may_begin().await => join_line(turn, &meter),
        Gate::AfterPayment(_) => return false,
        Gate::Open | Gate::AfterCommit => None,
    };
    if let Some(line) = line {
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
    if is_sold && !run.begin(&engine.committer).await {
        return false;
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
