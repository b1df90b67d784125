//! Payments that come from outside: verifying, settling and reconciling them.

mod books;
mod facilitator;
mod judging;
mod proofs;
mod rail;
mod restoring;
mod settling;
mod till;

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use fondaco_evm::Outage;
use fondaco_pay::unix_time;
use fondaco_protocol::{Error, ErrorKind};
use tokio::time::timeout;

pub(super) use self::till::Till;
pub use self::{books::Finding, facilitator::Facilitator};

/// How long a start or an offer waits for chains and facilitators. Those that are down are checked before their first payment.
const BRIEF_PATIENCE: Duration = Duration::from_secs(5);

/// How long a buyer waits for them in all, since callers can queue behind one call that hangs.
const BUYERS_PATIENCE: Duration = Duration::from_secs(20);

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, Outage>>) -> Result<T, Outage> {
    timeout(limit, work).await.unwrap_or_else(|_| Err(Outage(format!("there is no answer within {limit:?}"))))
}

/// Logs the cause, which is not for buyers.
fn unavailable(outage: &Outage) -> Error {
    static LOGGED_IN_SECOND: AtomicU64 = AtomicU64::new(0);
    if LOGGED_IN_SECOND.swap(unix_time(), Ordering::Relaxed) != unix_time() {
        tracing::error!(error = %outage, "payments cannot be verified");
    }
    Error::new(ErrorKind::Unavailable, "Payments cannot be taken at the moment; send the same one again")
}
