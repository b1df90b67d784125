//! This server's right to write, which it renews for all of its turns at once.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{
    format::MIGRATIONS,
    pool::{PROMPT, Pool},
};
use crate::{Lease, Result, StoreError, TaskId};

pub(super) struct Tenure {
    /// Of its own, so that no load on the others can make a renewal late.
    pool: Pool,
    period: Duration,
    state: Mutex<State>,
    /// The stamps of the tasks that looked like strays. A task looks like one for an instant as it is created.
    strays: Mutex<Vec<i64>>,
}

#[derive(Clone, Copy)]
struct State {
    lease: Lease,
    renewed: Instant,
    is_reachable: bool,
    is_oldest: bool,
    /// After an outage every lease has expired, so others get a whole period to renew before we revoke any.
    revokes_from: Instant,
}

impl Tenure {
    pub(super) fn new(pool: Pool, period: Duration) -> Self {
        let now = Instant::now();
        let state =
            State { lease: Lease::NOBODY, renewed: now, is_reachable: true, is_oldest: false, revokes_from: now };
        Self { pool, period, state: Mutex::new(state), strays: Mutex::default() }
    }

    pub(super) fn lease(&self) -> Lease {
        self.state.lock().lease
    }

    pub(super) fn is_reachable(&self) -> bool {
        let state = self.state.lock();
        state.is_reachable && state.renewed.elapsed() < self.period
    }

    /// Whether the chores that only one server should do are ours.
    pub(super) fn is_oldest(&self) -> bool {
        self.state.lock().is_oldest
    }

    fn interval(&self) -> Duration {
        (self.period / 5).min(Duration::from_secs(1))
    }

    pub(super) async fn keep(&self) {
        loop {
            tokio::time::sleep(self.interval()).await;
            let renewed = self.renew().await;
            match (std::mem::replace(&mut self.state.lock().is_reachable, renewed.is_ok()), renewed) {
                (true, Err(error)) => tracing::error!(%error, "the lease could not be renewed"),
                (false, Ok(())) => tracing::info!("the lease is renewed again"),
                _ => {}
            }
        }
    }

    /// Extends the lease, or takes a new one if it has been revoked.
    pub(super) async fn renew(&self) -> Result<()> {
        const RENEW: &str = "
            WITH renewed AS (UPDATE fondaco.leases SET expires = now() + make_interval(secs => $3) WHERE id = $1 RETURNING *),
            taken AS (
                INSERT INTO fondaco.leases SELECT $2, now(), now() + make_interval(secs => $3) FROM fondaco.format
                WHERE version = $4 AND NOT EXISTS (SELECT FROM renewed) RETURNING *
            )
            SELECT id, NOT EXISTS (
                SELECT FROM fondaco.leases other WHERE expires > now() AND (other.taken, other.id) < (ours.taken, ours.id)
            ) FROM (TABLE renewed UNION ALL TABLE taken) ours";

        let (held, fresh) = (self.lease(), Lease::fresh());
        let (seconds, format) = (self.period.as_secs_f64(), MIGRATIONS.len() as i32);
        let rows = self.pool.query(PROMPT.min(self.period), RENEW, &[&held.0, &fresh.0, &seconds, &format]).await?;
        let row = rows.first().ok_or(StoreError::Database("a newer release has taken over the store".into()))?;
        let (mut state, now) = (self.state.lock(), Instant::now());
        if held == Lease::NOBODY {
            // We cannot tell whether an outage has only just ended.
            state.revokes_from = now + 4 * self.interval();
        } else if !state.is_reachable || now - state.renewed > self.period / 2 {
            state.revokes_from = now + self.period;
        }
        (state.lease, state.is_oldest, state.renewed) = (Lease(row.get(0)), row.get(1), now);
        if held != Lease::NOBODY && state.lease != held {
            tracing::warn!("the lease was revoked, so other servers have taken over this one's tasks");
        }
        Ok(())
    }

    /// Revokes the leases that have expired, which makes orphans of their tasks.
    pub(super) async fn revoke_expired(&self) -> Result<()> {
        let state = *self.state.lock();
        if state.is_reachable && state.renewed.elapsed() < self.period / 2 && Instant::now() >= state.revokes_from {
            self.pool.query(PROMPT, "DELETE FROM fondaco.leases WHERE expires < now()", &[]).await?;
        }
        Ok(())
    }

    /// Makes orphans of the tasks that are held under our lease, are not `running`, and were just so the last time.
    pub(super) async fn release_strays(&self, readers: &Pool, running: &[TaskId]) -> Result<()> {
        const RELEASE: &str = "
            WITH strays AS (
                SELECT id, stamp FROM fondaco.tasks WHERE stage < 3 AND holder = $1 AND id NOT IN (SELECT unnest($2::uuid[]))
            ), released AS (
                UPDATE fondaco.tasks SET holder = 0 WHERE holder = $1 AND stamp = ANY ($3) AND id = ANY (ARRAY(SELECT id FROM strays))
            )
            SELECT stamp FROM strays";

        let running: Vec<_> = running.iter().map(|id| id.0).collect();
        let before = std::mem::take(&mut *self.strays.lock());
        let rows = readers.query(PROMPT, RELEASE, &[&self.lease().0, &running, &before]).await?;
        *self.strays.lock() = rows.iter().map(|row| row.get(0)).collect();
        Ok(())
    }

    /// If this fails, the lease expires by itself.
    pub(super) async fn give_up(&self) {
        let _ = self.pool.query(PROMPT, "DELETE FROM fondaco.leases WHERE id = $1", &[&self.lease().0]).await;
        self.pool.close();
    }
}
