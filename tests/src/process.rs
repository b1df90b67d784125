//! Servers as real processes.

use std::{
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Child, Command, ExitStatus, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::{Client, eventually};

/// The path of a program that the workspace builds, such as `fondaco` or `examples/hello`.
pub fn binary(name: &str) -> PathBuf {
    let own = std::env::var_os("CARGO_BIN_EXE_scripted_agent").expect("cargo runs the tests");
    let path = PathBuf::from(own).with_file_name("").join(name);
    assert!(path.exists(), "{name} is not built; run scripts/test, or cargo build --all-targets first");
    path
}

/// A server. Dropping it is `kill -9`.
pub struct Process {
    child: Child,
    log: NamedTempFile,
    /// What it printed when it started.
    pub banner: String,
    /// Calls it.
    pub client: Client,
}

impl Process {
    /// Starts a server and waits until it has printed its URL.
    pub fn serve(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log.reopen().unwrap());
        let mut child = command.spawn().unwrap();
        let banner =
            String::from_utf8(BufReader::new(child.stdout.as_mut().unwrap()).fill_buf().unwrap().to_vec()).unwrap();
        let url = banner.lines().next().and_then(|line| line.split(' ').next_back()).unwrap_or_default();
        let process = Self { child, log, client: Client::new(url), banner };
        assert!(process.client.url.starts_with("http"), "the server did not start: {}", process.log());
        process
    }

    /// Its process id.
    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    /// Waits for it to end.
    pub async fn exit(&mut self) -> ExitStatus {
        eventually("the server to exit", async || self.child.try_wait().unwrap()).await
    }

    /// Its standard error so far.
    pub fn log(&self) -> String {
        std::fs::read_to_string(self.log.path()).unwrap()
    }

    /// Waits for a line of the log that names `task` and has `words`.
    pub async fn logged(&self, task: &Value, words: &str) {
        let name = fondaco_store::short_hash(task["id"].as_str().unwrap());
        let has_it = async || self.log().lines().any(|line| line.contains(&name) && line.contains(words)).then_some(());
        eventually(words, has_it).await;
    }

    /// Sends it SIGHUP, and gives the line that it logs if it refuses to reload.
    pub async fn reload(&self) -> Result<(), String> {
        let known = self.log().len();
        self.signal(Signal::HUP);
        let outcome = async || self.log()[known..].lines().find(|line| line.contains("reloaded")).map(String::from);
        let line = eventually("a reload", outcome).await;
        if line.contains("not reloaded") { Err(line) } else { Ok(()) }
    }

    /// A number from a file of `/proc/PID`, such as `VmRSS` in `status` or `wchar` in `io`.
    pub fn figure(&self, file: &str, name: &str) -> u64 {
        let text = std::fs::read_to_string(format!("/proc/{}/{file}", self.child.id())).unwrap();
        let line = text.lines().find(|line| line.starts_with(name)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse().unwrap()
    }

    /// Its memory, in MiB.
    pub fn memory(&self) -> u64 {
        self.figure("status", "VmRSS") / 1024
    }

    /// How many descriptors it has open.
    pub fn descriptors(&self) -> usize {
        std::fs::read_dir(format!("/proc/{}/fd", self.child.id())).unwrap().count()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!(
                "The log of {}:\n{}",
                self.client.url,
                self.log().lines().take(40).collect::<Vec<_>>().join("\n")
            );
        }
    }
}
