//! The life of one worker process.

use std::{io, sync::Arc, time::Duration};

use bytesize::ByteSize;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, BufWriter},
    process::{ChildStdin, ChildStdout},
    sync::{mpsc, oneshot},
    task::{JoinHandle, JoinSet},
    time::{MissedTickBehavior, interval, timeout},
};

use super::{
    held::{Outgoing, Worker},
    lines::{Declared, Ready, ToWorker, VERSION},
};
use crate::backends::process::{Group, Host, Log, Pipes, Program, TIME_TO_CLEAN_UP};

const CLOSED: &str = "closed its standard output";
const PIPE_BYTES: usize = 64 << 10;
/// A worker is looked at this often within its `max_silence`.
const LOOKS: u32 = 6;
/// Loading a model takes longer than answering a ping, so a start may take this many times `max_silence`.
const START_FACTOR: u32 = 4;

/// How to start a worker.
#[derive(Clone)]
pub(crate) struct Launch {
    pub(crate) program: Program,
    pub(crate) host: Host,
    pub(crate) max_silence: Duration,
    pub(crate) output_limit: ByteSize,
}

/// A worker that is ready. Dropping this ends it.
pub(super) struct Running {
    pub(super) worker: Arc<Worker>,
    retirement: oneshot::Receiver<()>,
}

impl Running {
    /// Waits until it takes no more turns.
    pub(super) async fn retired(&mut self) {
        let _ = (&mut self.retirement).await;
    }
}

struct Process {
    worker: Arc<Worker>,
    group: Group,
    lines: Lines,
    stray: Log,
    /// Ending it closes the worker's standard input.
    writer: JoinSet<io::Result<()>>,
    stderr: JoinHandle<()>,
}

struct Lines {
    stdout: BufReader<ChildStdout>,
    line: Vec<u8>,
    longest: u64,
}

impl Lines {
    /// Reads the next into `line`, which must have been cleared. Nothing is lost if this is dropped while it waits.
    async fn next(&mut self) -> Result<(), &'static str> {
        let room = self.longest - self.line.len() as u64;
        let read = (&mut self.stdout).take(room).read_until(b'\n', &mut self.line).await;
        match read {
            Ok(_) if self.line.ends_with(b"\n") => Ok(()),
            _ if self.line.len() as u64 >= self.longest => Err("wrote a line that is longer than any task may be"),
            _ => Err(CLOSED),
        }
    }

    fn clear(&mut self) {
        self.line.clear();
        self.line.shrink_to(PIPE_BYTES);
    }
}

impl Launch {
    pub(super) async fn start(&self) -> Result<(Running, Vec<Declared>), String> {
        let (group, Pipes { stdin, stdout, stderr }) = Group::spawn(&self.program, &self.host, None)?;
        let ((outbox, outgoing), mut writer) = (mpsc::unbounded_channel(), JoinSet::new());
        writer.spawn(keep_writing(stdin, outgoing));
        let worker = Worker::new(outbox);
        let speaker = worker.clone();
        let stderr = tokio::spawn(Log::new("stderr").follow(stderr, move || speaker.log_ids()));
        // With room for base64.
        let longest = self.output_limit.0 * 3 / 2 + PIPE_BYTES as u64;
        let lines = Lines { stdout: BufReader::with_capacity(PIPE_BYTES, stdout), line: Vec::new(), longest };
        let mut process = Process { worker: worker.clone(), group, lines, stray: Log::new("stdout"), writer, stderr };

        let limit = self.max_silence.saturating_mul(START_FACTOR);
        let skills = match timeout(limit, process.await_ready()).await {
            Ok(Ok(skills)) => skills,
            Ok(Err(fault)) => return Err(format!("the worker {} before it was ready", process.end(&fault).await)),
            Err(_) => return Err(format!("the worker did not say within {limit:?} that it was ready")),
        };
        let (retire, retirement) = oneshot::channel();
        tokio::spawn(process.attend(retire, self.max_silence));
        Ok((Running { worker, retirement }, skills))
    }
}

impl Process {
    async fn await_ready(&mut self) -> Result<Vec<Declared>, String> {
        let is_greeting =
            |line: &[u8]| serde_json::from_slice(line).is_ok_and(|it: serde_json::Value| it["type"] == "ready");
        loop {
            self.lines.clear();
            match timeout(Duration::from_secs(10), self.lines.next()).await {
                Ok(read) => read?,
                Err(_) => {
                    tracing::info!("still waiting for a worker to say that it is ready");
                    self.lines.next().await?;
                }
            }
            if is_greeting(&self.lines.line) {
                break;
            }
            self.stray.text(&self.lines.line, || "none".into());
        }
        let ready =
            serde_json::from_slice(&self.lines.line).map_err(|error| format!("described itself wrongly ({error})"));
        self.lines.clear();
        match ready? {
            Ready { version: VERSION, skills } => Ok(skills),
            Ready { version, .. } => Err(format!("asked for version {version} of the protocol, and not {VERSION},")),
        }
    }

    /// `retire` is dropped when the worker takes no more turns, and is closed when the pool wants it no more.
    async fn attend(mut self, retire: oneshot::Sender<()>, max_silence: Duration) {
        let (mut retire, mut looks, mut unanswered, mut exit) = (Some(retire), interval(max_silence / LOOKS), 0, None);
        // Time that we spend waiting for the store is not the worker's silence.
        looks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let fault = loop {
            tokio::select! {
                biased;
                _ = looks.tick() => {
                    if unanswered >= LOOKS {
                        break Some(format!("answered no ping for {max_silence:?}"));
                    }
                    if unanswered == 0 {
                        self.worker.send(&ToWorker::Ping);
                    }
                    unanswered += 1;
                    if retire.is_some() && self.worker.is_stuck(max_silence) {
                        tracing::warn!("a worker is stuck in a canceled turn, and is replaced once its others end");
                        self.worker.retire();
                        retire = None;
                    }
                    if retire.is_none() && !self.worker.has_wanted_turns() {
                        break None;
                    }
                }
                read = self.lines.next() => match read {
                    Ok(()) => {
                        if self.worker.hear(&self.lines.line, &mut self.stray).await {
                            unanswered = 0;
                        }
                        self.lines.clear();
                    }
                    Err(fault) => break Some(fault.into()),
                },
                // This kills what it leaves behind, so its output ends, and until then is still read.
                status = self.group.wait(), if exit.is_none() => {
                    self.worker.retire();
                    (exit, retire) = (Some(status), None);
                }
                () = async { retire.as_mut().expect("it is checked").closed().await }, if retire.is_some() => break None,
            }
        };
        let worker = self.worker.clone();
        worker.retire();
        drop(retire);
        let cause = self.end(fault.as_deref().unwrap_or("was stopped")).await;
        let is_unplanned = fault.is_some() || exit.is_some();
        let cause = exit.and_then(Result::ok).map_or(cause, |status| format!("ended with {status}"));
        if is_unplanned {
            tracing::error!("a worker {cause}");
        }
        worker.fail_all(&cause);
    }

    /// Closes its input, which is its cue, and ends it if it stays. Gives `fault`, or its status if it went by itself.
    async fn end(mut self, fault: &str) -> String {
        self.writer.shutdown().await;
        let status = timeout(TIME_TO_CLEAN_UP, self.group.wait()).await;
        drop(self.group);
        // Its last words are logged while their tasks are still known.
        let _ = timeout(Duration::from_millis(200), self.stderr).await;
        match status {
            Ok(Ok(status)) if fault == CLOSED => format!("ended with {status}"),
            _ => fault.into(),
        }
    }
}

async fn keep_writing(stdin: ChildStdin, mut outgoing: mpsc::UnboundedReceiver<Outgoing>) -> io::Result<()> {
    let mut stdin = BufWriter::with_capacity(PIPE_BYTES, stdin);
    while let Some((line, _held)) = outgoing.recv().await {
        stdin.write_all(&line).await?;
        // One commit starts many turns, and one write wakes the worker for them all.
        if outgoing.is_empty() {
            tokio::task::yield_now().await;
        }
        if outgoing.is_empty() {
            stdin.flush().await?;
        }
    }
    Ok(())
}
