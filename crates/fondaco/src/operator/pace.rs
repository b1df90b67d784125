//! Keeping the indexes up to date while someone looks, at little cost to the server.

use std::{
    sync::Weak,
    time::{Duration, Instant},
};

use fondaco_protocol::Micros;
use tokio::time::sleep;

use super::Desk;

/// How long after the last view the work stops, and how long until the memory is given back.
const PATIENCE: (Duration, Duration) = (Duration::from_mins(1), Duration::from_mins(30));
/// A server that has taken so many tasks in so long is busy.
const BUSY: (usize, Duration) = (10, Duration::from_secs(2));
/// Beside a busy server, each piece of work is followed by a rest of so many times its length.
const REST_IF_BUSY: u32 = 50;
const NAP: Duration = Duration::from_millis(250);
const LONGEST_REST: Duration = Duration::from_secs(10);

pub(super) async fn keep_reading(desk: Weak<Desk>) {
    while let Some(desk) = desk.upgrade() {
        let (started, Some(unwatched)) = (Instant::now(), desk.unwatched_unless_forgotten()) else { return };
        // A server that shuts down closes its store.
        let is_ready = desk.engine.as_ref().is_none_or(|engine| engine.readiness().is_ok());
        // A failure has been logged, and the views report it too.
        let has_worked = is_ready
            && unwatched < PATIENCE.0
            && desk.tasks.advance().await.unwrap_or(false) | desk.payments.advance().await.unwrap_or(false);
        let (took, lately) = (started.elapsed(), Micros::now().minus(BUSY.1));
        let is_busy = || desk.tasks.rows().iter().nth(BUSY.0).is_some_and(|row| row.id.made() > lately);
        let rest = match has_worked {
            false => NAP,
            true if is_busy() => (took * REST_IF_BUSY).min(LONGEST_REST),
            true => took / 4,
        };
        drop(desk);
        sleep(rest).await;
    }
}

impl Desk {
    /// How long ago the last view was. If that is too long, the indexes are dropped, and no view can begin meanwhile.
    fn unwatched_unless_forgotten(&self) -> Option<Duration> {
        let mut viewed = self.viewed.lock();
        if viewed.take_if(|at| at.elapsed() > PATIENCE.1).is_some() {
            self.tasks.forget();
            self.tasks.source.records.lock().clear();
            self.payments.forget();
        }
        viewed.map(|at| at.elapsed())
    }
}
