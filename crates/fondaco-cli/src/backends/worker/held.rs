//! The turns that one worker holds, and what its lines do to them.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use fondaco::{Artifact, Result, Stop, Turn};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};

use super::{
    lines::{FromWorker, Kind, ToWorker, numbers_in},
    requests::Requests,
};
use crate::backends::process::Log;

/// A line for a worker, and what it holds until it is written.
pub(super) type Outgoing = (Vec<u8>, Option<OwnedSemaphorePermit>);

pub(super) struct Worker {
    /// It holds little: a few lines for each turn, and turns are bounded.
    outbox: mpsc::UnboundedSender<Outgoing>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By random numbers, so that no caller's text that is printed by mistake can pass for a line about a turn.
    turns: HashMap<u64, Held>,
    is_retired: bool,
    has_had_turns: bool,
}

/// It stays until the worker has let go of the turn, which so long counts towards its skill's concurrency.
struct Held {
    turn: Turn,
    standing: Standing,
    requests: Option<Box<Requests>>,
}

enum Standing {
    Wanted(oneshot::Sender<Result<FromWorker>>),
    Canceled(Instant),
}

/// Dropping it cancels the turn.
pub(super) struct Ending {
    worker: Arc<Worker>,
    id: u64,
    last_line: oneshot::Receiver<Result<FromWorker>>,
}

impl Ending {
    pub(super) async fn wait(mut self) -> Result<FromWorker> {
        (&mut self.last_line).await?
    }
}

impl Drop for Ending {
    fn drop(&mut self) {
        self.worker.cancel(self.id, None);
    }
}

impl Worker {
    pub(super) fn new(outbox: mpsc::UnboundedSender<Outgoing>) -> Arc<Self> {
        Arc::new(Self { outbox, state: Mutex::default() })
    }

    pub(super) fn send(&self, line: &ToWorker) {
        let _ = self.outbox.send((line.encode(), None));
    }

    /// How many turns it holds, if it takes more.
    pub(super) fn load(&self) -> Option<usize> {
        let state = self.state.lock();
        (!state.is_retired).then_some(state.turns.len())
    }

    pub(super) fn has_had_turns(&self) -> bool {
        self.state.lock().has_had_turns
    }

    /// Starts a turn, unless the worker takes no more.
    pub(super) fn give(self: &Arc<Self>, skill: &str, turn: &Turn) -> Result<Option<Ending>> {
        // JavaScript has integers of 53 bits.
        let id = rand::random_range(1 << 52..1 << 53);
        let (line, (tell, last_line)) = (ToWorker::turn(id, skill, turn)?.encode(), oneshot::channel());
        let mut state = self.state.lock();
        if state.is_retired {
            return Ok(None);
        }
        state.has_had_turns = true;
        state.turns.insert(id, Held { turn: turn.clone(), standing: Standing::Wanted(tell), requests: None });
        let _ = self.outbox.send((line, None));
        Ok(Some(Ending { worker: self.clone(), id, last_line }))
    }

    /// Asks the worker to let go of a turn, which fails with `fault` if there is one.
    fn cancel(&self, id: u64, fault: Option<Stop>) {
        let mut state = self.state.lock();
        let Some(held) = state.turns.get_mut(&id).filter(|held| matches!(held.standing, Standing::Wanted(_))) else {
            return;
        };
        let standing = std::mem::replace(&mut held.standing, Standing::Canceled(Instant::now()));
        if let (Standing::Wanted(tell), Some(fault)) = (standing, fault) {
            let _ = tell.send(Err(fault));
        }
        self.send(&ToWorker::Cancel { turn: id });
    }

    /// Acts on a line, and says whether it was a pong. It waits only if the store has fallen behind.
    pub(super) async fn hear(&self, bytes: &[u8], log: &mut Log) -> bool {
        let line = match serde_json::from_slice::<FromWorker>(bytes) {
            Ok(line) if line.kind == Kind::Pong => return true,
            Ok(line) => line,
            Err(error) => {
                // Were it passed over, the task would complete with a hole in its output.
                for id in numbers_in(bytes).filter(|number| *number >= 1 << 52) {
                    self.cancel(id, Some(format!("the worker wrote a line that cannot be read: {error}").into()));
                }
                log.text(bytes, || self.log_ids());
                return false;
            }
        };
        let id = line.turn;
        if line.ends_turn() {
            let held = self.state.lock().turns.remove(&id);
            if let Some(Held { standing: Standing::Wanted(tell), .. }) = held {
                let _ = tell.send(Ok(line));
            }
            return false;
        }
        let held =
            self.state.lock().turns.get(&id).map(|it| (it.turn.clone(), matches!(it.standing, Standing::Wanted(_))));
        match held {
            _ if line.kind == Kind::Log => {
                log.text(line.text.as_bytes(), || held.as_ref().map_or("none".into(), |held| held.0.execution_id()));
            }
            Some((turn, true)) => {
                if let Err(fault) = self.act(turn, line).await {
                    self.cancel(id, Some(fault));
                }
            }
            Some(_) => {}
            // Its words are not logged, since they would stand under the ids of other callers' tasks.
            None => tracing::warn!("a worker wrote a line about a turn that has ended"),
        }
        false
    }

    async fn act(&self, turn: Turn, line: FromWorker) -> Result {
        match (line.kind, line.artifact) {
            (Kind::Write, _) => turn.append(Artifact::new(turn.output_id(), line.parts)).await,
            (Kind::Append, Some(chunk)) if line.last => turn.append_last(*chunk).await,
            (Kind::Append, Some(chunk)) => turn.append(*chunk).await,
            (Kind::Put, Some(artifact)) => turn.put(*artifact).await,
            (Kind::Progress, _) => turn.progress(FromWorker { artifact: None, ..line }.into_message()).await,
            (Kind::Usage, _) => {
                turn.report_usage(&line.unit, line.count);
                Ok(())
            }
            (Kind::Step, _) => turn.mark_step(&line.name, &line.input, &line.decision, line.cost),
            (Kind::ContextHistory | Kind::Artifacts | Kind::Call | Kind::DropCall | Kind::Allowance, _) => {
                let mut state = self.state.lock();
                let Some(held) = state.turns.get_mut(&line.turn) else { return Ok(()) };
                held.requests.get_or_insert_default().take(
                    turn,
                    FromWorker { artifact: None, ..line },
                    self.outbox.clone(),
                )
            }
            _ => Err("the worker wrote a line that lacks its artifact".into()),
        }
    }

    /// The tasks that what the process says outside any turn may be about.
    pub(super) fn log_ids(&self) -> String {
        match &self.state.lock().turns {
            turns if turns.is_empty() => "none".into(),
            turns if turns.len() > 4 => format!("any of {}", turns.len()),
            turns => turns.values().map(|held| held.turn.execution_id()).collect::<Vec<_>>().join(","),
        }
    }

    /// Whether it has held on to a canceled turn for this long.
    pub(super) fn is_stuck(&self, patience: Duration) -> bool {
        let is_stuck = |held: &Held| matches!(held.standing, Standing::Canceled(since) if since.elapsed() > patience);
        self.state.lock().turns.values().any(is_stuck)
    }

    pub(super) fn retire(&self) {
        self.state.lock().is_retired = true;
    }

    pub(super) fn has_wanted_turns(&self) -> bool {
        self.state.lock().turns.values().any(|held| matches!(held.standing, Standing::Wanted(_)))
    }

    /// Fails the turns that it holds. It must be retired.
    pub(super) fn fail_all(&self, cause: &str) {
        let turns = std::mem::take(&mut self.state.lock().turns);
        for held in turns.into_values() {
            if let Standing::Wanted(tell) = held.standing {
                let _ = tell.send(Err(format!("its worker {cause}").into()));
            }
        }
    }
}
