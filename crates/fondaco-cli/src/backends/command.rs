//! The command backend: one process for each turn, with the message on its standard input.

use std::{io, os::unix::process::ExitStatusExt, sync::Arc};

use bytesize::ByteSize;
use fondaco::{Part, Schema, Skill, Stop, Turn};
use tokio::{io::AsyncWriteExt, process::ChildStdin};

use super::{
    Schemas, output,
    process::{Group, Host, Log, Pipes, Program},
};

/// Without a limit, a burst of callers would be a burst of processes.
const DEFAULT_CONCURRENCY: usize = 64;

pub(crate) struct Command {
    pub(crate) program: Program,
    pub(crate) host: Host,
    pub(crate) schemas: Schemas,
    pub(crate) output_limit: ByteSize,
}

impl Command {
    pub(crate) fn into_skill(self, id: &str) -> Skill {
        let command = Arc::new(self);
        Skill::new(id, async move |turn: Turn| command.run(&turn).await).concurrency(DEFAULT_CONCURRENCY)
    }

    async fn run(&self, turn: &Turn) -> fondaco::Result<Option<Part>> {
        // A program can do anything, so it does not start for a message that a crash could still make us forget.
        turn.committed().await?;
        let input = match turn.input()? {
            Some(json) if self.schemas.input.as_ref().is_some_and(Schema::takes_text) => {
                Some(serde_json::from_str(&json)?)
            }
            json => json,
        };
        let (mut group, Pipes { stdin, stdout, stderr }) = Group::spawn(&self.program, &self.host, Some(turn.clone()))?;
        let task = turn.execution_id();
        tokio::spawn(Log::new("stderr").follow(stderr, move || task.clone()));

        let limit = self.output_limit;
        let work = async {
            let result = match &self.schemas.output {
                Some(schema) => Some(output::value(stdout, schema, turn, limit).await?),
                None => output::relay(stdout, turn, limit).await?,
            };
            Ok::<_, Stop>((result, group.wait().await?))
        };
        let feeding = async {
            // A program is free not to read its input.
            let _ = feed(stdin, input, &turn.message().parts).await;
            std::future::pending().await
        };
        let (result, status) = tokio::select! { ended = work => ended?, never = feeding => never };
        if status.success() {
            return Ok(result);
        }
        tracing::warn!(task = %turn.execution_id(), "the command ended with {status}");
        Err(Stop::fail(match status.code() {
            Some(code) => format!("The command exited with status {code}."),
            None => format!("The command was ended by signal {}.", status.signal().unwrap_or_default()),
        }))
    }
}

/// Writes the checked input if there is one, or else the parts with a line break between two.
async fn feed(mut stdin: ChildStdin, checked: Option<String>, parts: &[Part]) -> io::Result<()> {
    if let Some(input) = checked {
        return stdin.write_all(input.as_bytes()).await;
    }
    for (index, part) in parts.iter().enumerate() {
        if index > 0 {
            stdin.write_all(b"\n").await?;
        }
        stdin.write_all(part.content.as_bytes()).await?;
    }
    Ok(())
}
