//! What child processes say, in the server's log.

use std::time::{Duration, Instant};

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

const LONGEST_LINE: usize = 4 << 10;
const MOST_LINES: u64 = 1000;
const PERIOD: Duration = Duration::from_secs(10);

/// Escapes each line, so that a program cannot forge one or drive the terminal, and shows only so many in a period.
pub(in crate::backends) struct Log {
    source: &'static str,
    since: Instant,
    lines: u64,
}

impl Log {
    pub(in crate::backends) fn new(source: &'static str) -> Self {
        Self { source, since: Instant::now(), lines: 0 }
    }

    /// `task` names the task or tasks that the text may be about.
    pub(in crate::backends) fn text(&mut self, text: &[u8], task: impl Fn() -> String) {
        for line in text.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii_end).filter(|line| !line.is_empty()) {
            if self.since.elapsed() > PERIOD {
                *self = Self::new(self.source);
            }
            self.lines += 1;
            if self.lines <= MOST_LINES {
                let line = String::from_utf8_lossy(&line[..line.len().min(LONGEST_LINE)]);
                tracing::info!(task = %task(), "{}: {line:?}", self.source);
            }
        }
    }

    /// Logs all that comes down a pipe.
    pub(in crate::backends) async fn follow(mut self, pipe: impl AsyncRead + Unpin, task: impl Fn() -> String) {
        let (mut pipe, mut line) = (BufReader::new(pipe), Vec::new());
        while let Ok(1..) = (&mut pipe).take(LONGEST_LINE as u64).read_until(b'\n', &mut line).await {
            self.text(&line, &task);
            line.clear();
        }
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        if let hidden @ 1.. = self.lines.saturating_sub(MOST_LINES) {
            tracing::info!("{}: {hidden} more lines are not shown", self.source);
        }
    }
}
