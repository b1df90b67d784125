//! Child processes, none of which outlives the server.

mod group;
mod log;
mod program;
mod warden;

use std::{
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use self::warden::Warden;
pub(super) use self::{
    group::{Group, Pipes, TIME_TO_CLEAN_UP},
    log::Log,
};
pub(crate) use self::{
    program::{Program, Surroundings},
    warden::{WARDEN, keep_watch},
};

/// What all child processes of a server share. Clones are cheap.
#[derive(Clone)]
pub(crate) struct Host {
    warden: Arc<Warden>,
}

impl Host {
    pub(crate) fn start() -> io::Result<Self> {
        Ok(Self { warden: Arc::new(Warden::start()?) })
    }

    /// Gives the programs that are being ended their time to clean up.
    pub(crate) async fn close(self) {
        let deadline = Instant::now() + TIME_TO_CLEAN_UP;
        while self.warden.has_groups() && Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}
