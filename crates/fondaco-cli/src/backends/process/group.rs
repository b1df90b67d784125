//! A process and all that it starts, which end together.

use std::{io, process::ExitStatus, sync::Arc, time::Duration};

use fondaco::Turn;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout};

use super::{Host, Program, warden::Warden};

/// How long a program has between SIGTERM and SIGKILL.
pub(in crate::backends) const TIME_TO_CLEAN_UP: Duration = Duration::from_secs(2);

/// Dropping it ends the group.
pub(in crate::backends) struct Group(Option<Members>);

pub(in crate::backends) struct Pipes {
    pub(in crate::backends) stdin: ChildStdin,
    pub(in crate::backends) stdout: ChildStdout,
    pub(in crate::backends) stderr: ChildStderr,
}

/// Dropping it kills the group at once.
struct Members {
    leader: Child,
    id: Pid,
    warden: Arc<Warden>,
    /// So that a command counts towards the skill's concurrency for as long as it lives.
    _turn: Option<Turn>,
}

impl Group {
    pub(in crate::backends) fn spawn(
        program: &Program,
        host: &Host,
        turn: Option<Turn>,
    ) -> Result<(Self, Pipes), String> {
        let spawned = program.command().process_group(0).spawn();
        let mut leader = spawned.map_err(|error| format!("{} did not start: {error}", program.path.display()))?;
        let id = leader.id().and_then(|id| Pid::from_raw(id as i32));
        let (Some(id), Some(stdin), Some(stdout), Some(stderr)) =
            (id, leader.stdin.take(), leader.stdout.take(), leader.stderr.take())
        else {
            unreachable!("a process that has just started has its id and its pipes");
        };
        host.warden.add(id);
        Ok((
            Self(Some(Members { leader, id, warden: host.warden.clone(), _turn: turn })),
            Pipes { stdin, stdout, stderr },
        ))
    }

    /// Waits for the first process, and kills whatever it leaves behind.
    pub(in crate::backends) async fn wait(&mut self) -> io::Result<ExitStatus> {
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
