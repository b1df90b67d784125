//! Keeping a number of workers running, and choosing one for a turn.

use std::{sync::Arc, time::Duration};

use fondaco::{Result, Turn};
use futures_util::future::try_join_all;
use tokio::{sync::watch, task::JoinSet, time::sleep};

use super::{
    held::Worker,
    lines::{Declared, FromWorker},
    process::{Launch, Running},
};

/// The pause before a worker is started again. It doubles with each start that fails, and each worker that
/// ends before its first turn.
const PAUSES: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(10));

/// Skills hold their pool, and turns their skill. So after a reload the old workers end when their last turn has.
pub(crate) struct Pool {
    pub(super) declared: Vec<Declared>,
    seats: watch::Sender<Vec<Seat>>,
    _supervisors: JoinSet<()>,
}

enum Seat {
    Starting,
    Taken(Arc<Worker>),
    /// The last start failed.
    Broken,
}

impl Pool {
    /// Returns once every process is ready.
    pub(crate) async fn start(launch: Launch, processes: usize) -> Result<Arc<Self>, String> {
        let mut started = try_join_all((0..processes).map(|_| launch.start())).await?;
        let declared = std::mem::take(&mut started[0].1);
        let seats =
            watch::Sender::new(started.iter().map(|(running, _)| Seat::Taken(running.worker.clone())).collect());
        let mut supervisors = JoinSet::new();
        for (place, (running, _)) in started.into_iter().enumerate() {
            supervisors.spawn(supervise(launch.clone(), running, seats.clone(), place));
        }
        Ok(Arc::new(Self { declared, seats, _supervisors: supervisors }))
    }

    /// Has the least busy worker run a turn, and gives the line with which it ended that.
    pub(super) async fn run(&self, skill: &str, turn: &Turn) -> Result<FromWorker> {
        let mut seats = self.seats.subscribe();
        loop {
            let (worker, is_hopeless) = {
                let seats = seats.borrow_and_update();
                let workers = seats.iter().filter_map(|seat| if let Seat::Taken(it) = seat { Some(it) } else { None });
                let least_busy = workers.filter_map(|worker| Some((worker.load()?, worker))).min_by_key(|it| it.0);
                (least_busy.map(|it| it.1.clone()), seats.iter().all(|seat| matches!(seat, Seat::Broken)))
            };
            match worker {
                Some(worker) if let Some(ending) = worker.give(skill, turn)? => return ending.wait().await,
                Some(_) => {}
                None if is_hopeless => return Err("no worker is running, since none would start".into()),
                None => seats.changed().await?,
            }
        }
    }
}

async fn supervise(launch: Launch, mut running: Running, seats: watch::Sender<Vec<Seat>>, place: usize) {
    let set = |seat| seats.send_modify(|seats| seats[place] = seat);
    let mut pause = PAUSES.0;
    loop {
        running.retired().await;
        set(Seat::Starting);
        pause = if running.worker.has_had_turns() { PAUSES.0 } else { (pause * 2).min(PAUSES.1) };
        running = loop {
            sleep(pause).await;
            set(Seat::Starting);
            match launch.start().await {
                Ok((running, _)) => break running,
                Err(fault) => tracing::error!("a worker could not be started again: {fault:?}"),
            }
            set(Seat::Broken);
            pause = (pause * 2).min(PAUSES.1);
        };
        set(Seat::Taken(running.worker.clone()));
    }
}
