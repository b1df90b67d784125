//! A second process that kills the server's child processes if the server dies without the chance to.
//!
//! It is told of each process group over a pipe, which the kernel closes however the server ends.

use std::{
    collections::HashSet,
    io::{self, Write},
    os::unix::process::CommandExt,
    process::{ChildStdin, Command, Stdio},
    sync::atomic::{AtomicUsize, Ordering},
};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::signal::unix::{SignalKind, signal};

/// The hidden subcommand.
pub(crate) const WARDEN: &str = "warden";

pub(super) struct Warden {
    pipe: ChildStdin,
    groups: AtomicUsize,
}

impl Warden {
    pub(super) fn start() -> io::Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        // In a group of its own, so that Ctrl-C does not reach it.
        command.arg(WARDEN).process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self { pipe: command.spawn()?.stdin.ok_or(io::ErrorKind::BrokenPipe)?, groups: AtomicUsize::new(0) })
    }

    pub(super) fn add(&self, group: Pid) {
        self.groups.fetch_add(1, Ordering::Relaxed);
        self.tell('+', group);
    }

    pub(super) fn remove(&self, group: Pid) {
        self.tell('-', group);
        self.groups.fetch_sub(1, Ordering::Relaxed);
    }

    pub(super) fn has_groups(&self) -> bool {
        self.groups.load(Ordering::Relaxed) > 0
    }

    /// One short write is atomic on a pipe, so threads need no lock.
    fn tell(&self, change: char, group: Pid) {
        let _ = (&self.pipe).write_all(format!("{change}{}\n", group.as_raw_nonzero()).as_bytes());
    }
}

/// The warden's own life.
pub(crate) fn keep_watch() -> anyhow::Result<()> {
    // `pkill -HUP fondaco` and its like reach us too, and are meant for the server.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let _inside = runtime.enter();
    let _ignored = [SignalKind::hangup(), SignalKind::interrupt(), SignalKind::terminate()].map(signal);
    let mut groups = HashSet::new();
    for line in io::stdin().lines() {
        match line?.parse::<i32>()? {
            added @ 2.. => groups.insert(added),
            removed => groups.remove(&removed.saturating_neg()),
        };
    }
    for group in groups.into_iter().filter_map(Pid::from_raw) {
        let _ = kill_process_group(group, Signal::KILL);
    }
    Ok(())
}
