//! A process and all that it starts, which end together.

use std::{io, process::ExitStatus, sync::Arc, time::Duration};

use fondaco::Turn;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};

use super::warden::Warden;

/// How long a program has between SIGTERM and SIGKILL.
pub(super) const TIME_TO_CLEAN_UP: Duration = Duration::from_secs(2);

/// Dropping it ends the group.
pub(super) struct Group(Option<Members>);

/// Dropping it kills the group at once.
struct Members {
    leader: Child,
    id: Pid,
    warden: Arc<Warden>,
    /// So that the group counts towards the skill's concurrency for as long as it lives.
    _turn: Turn,
}

impl Group {
    pub(super) fn spawn(mut command: Command, warden: Arc<Warden>, turn: Turn) -> io::Result<Self> {
        let leader = command.process_group(0).spawn()?;
        let id = leader.id().and_then(|id| Pid::from_raw(id as i32)).ok_or(io::ErrorKind::NotFound)?;
        warden.add(id);
        Ok(Self(Some(Members { leader, id, warden, _turn: turn })))
    }

    pub(super) fn take_pipes(&mut self) -> Option<(ChildStdin, ChildStdout, ChildStderr)> {
        let leader = &mut self.0.as_mut()?.leader;
        Some((leader.stdin.take()?, leader.stdout.take()?, leader.stderr.take()?))
    }

    /// Waits for the first process, and kills whatever it leaves behind.
    pub(super) async fn wait(&mut self) -> io::Result<ExitStatus> {
        let status = self.0.as_mut().ok_or(io::ErrorKind::NotFound)?.leader.wait().await;
        self.0 = None;
        status
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if let (Some(mut members), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current()) {
            let _ = kill_process_group(members.id, Signal::TERM);
            runtime.spawn(async move {
                let _ = tokio::time::timeout(TIME_TO_CLEAN_UP, members.leader.wait()).await;
                drop(members);
            });
        }
    }
}

impl Drop for Members {
    fn drop(&mut self) {
        let _ = kill_process_group(self.id, Signal::KILL);
        self.warden.remove(self.id);
    }
}
