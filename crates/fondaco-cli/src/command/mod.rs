//! The command backend: one process for each turn, with the message on its standard input.

mod group;
mod output;
mod warden;

use std::{
    ffi::OsString,
    io,
    os::unix::{fs::PermissionsExt, process::ExitStatusExt},
    path::{Path, PathBuf},
    process::Stdio,
    sync::Arc,
    time::{Duration, Instant},
};

use bytesize::ByteSize;
use fondaco::{Part, Schema, Skill, Stop, Turn};
use tokio::{
    io::AsyncWriteExt,
    process::{ChildStdin, Command},
};

pub(crate) use self::warden::{WARDEN, keep_watch};
use self::{group::Group, warden::Warden};
use crate::config::Secrets;

/// Without a limit, a burst of callers would be a burst of processes.
const DEFAULT_CONCURRENCY: usize = 64;

/// What all commands of a server share.
pub(crate) struct Host {
    warden: Arc<Warden>,
    secrets: Secrets,
    output_limit: ByteSize,
}

impl Host {
    pub(crate) fn start(secrets: Secrets, output_limit: ByteSize) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self { warden: Arc::new(Warden::start()?), secrets, output_limit }))
    }

    /// Gives the programs that are being ended their time to clean up.
    pub(crate) async fn wait_for_commands(&self) {
        let deadline = Instant::now() + group::TIME_TO_CLEAN_UP;
        // Every group holds the warden.
        while Arc::strong_count(&self.warden) > 1 && Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}

/// A program that exists, its arguments, and the folder to run it in.
pub(crate) struct Program {
    path: PathBuf,
    arguments: Vec<OsString>,
    folder: PathBuf,
}

struct Backend {
    program: Program,
    host: Arc<Host>,
    input_schema: Option<Schema>,
    output_schema: Option<Schema>,
}

impl Program {
    pub(crate) fn find(mut words: Vec<OsString>, folder: &Path) -> Result<Self, String> {
        if words.is_empty() {
            return Err(r#"expected a program and its arguments, such as ["python3", "agent.py"]"#.into());
        }
        let name = PathBuf::from(words.remove(0));
        let folder = std::path::absolute(folder.join(".")).map_err(|error| error.to_string())?;
        let is_bare = name.parent() == Some(Path::new(""));
        let places = match is_bare {
            true => std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect(),
            false => vec![PathBuf::new()],
        };
        let can_run =
            |path: &PathBuf| path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0);
        if let Some(path) = places.iter().map(|place| folder.join(place).join(&name)).find(can_run) {
            return Ok(Self { path, arguments: words, folder });
        }
        Err(match (is_bare, folder.join(&name).is_file()) {
            (true, true) => format!(
                "{name:?} is not on the PATH; for the file of that name, write {:?}",
                Path::new(".").join(&name)
            ),
            (false, true) => format!("{name:?} is not executable"),
            _ if name.to_string_lossy().contains(' ') => {
                format!("{name:?} is not a program; give each argument by itself")
            }
            (true, false) => format!("{name:?} is not on the PATH"),
            (false, false) => format!("{name:?} does not exist"),
        })
    }

    pub(crate) fn into_skill(self, id: &str, host: &Arc<Host>, input: Option<Schema>, output: Option<Schema>) -> Skill {
        let backend =
            Backend { program: self, host: host.clone(), input_schema: input.clone(), output_schema: output.clone() };
        let backend = Arc::new(backend);
        let skill = Skill::new(id, async move |turn: Turn| backend.run(&turn).await).concurrency(DEFAULT_CONCURRENCY);
        output.into_iter().fold(input.into_iter().fold(skill, Skill::input_schema), Skill::output_schema)
    }
}

impl Backend {
    async fn run(&self, turn: &Turn) -> fondaco::Result<Option<Part>> {
        // A program can do anything, so it does not start for a message that a crash could still make us forget.
        turn.committed().await?;
        let input = match turn.input()? {
            Some(json) if self.input_schema.as_ref().is_some_and(Schema::takes_text) => {
                Some(serde_json::from_str(&json)?)
            }
            json => json,
        };
        let mut group = Group::spawn(self.command(), self.host.warden.clone(), turn.clone())
            .map_err(|error| format!("{} did not start: {error}", self.program.path.display()))?;
        let (stdin, stdout, stderr) = group.take_pipes().ok_or("the command has no pipes")?;
        tokio::spawn(output::log(stderr, turn.log_id()));

        let limit = self.host.output_limit;
        let work = async {
            let result = match &self.output_schema {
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
        tracing::warn!(task = %turn.log_id(), "the command ended with {status}");
        Err(Stop::fail(match status.code() {
            Some(code) => format!("The command exited with status {code}."),
            None => format!("The command was ended by signal {}.", status.signal().unwrap_or_default()),
        }))
    }

    fn command(&self) -> Command {
        let Program { path, arguments, folder } = &self.program;
        let mut command = Command::new(path);
        command.args(arguments).current_dir(folder).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // Python holds back what it prints to a pipe, and then nothing streams.
        if std::env::var_os("PYTHONUNBUFFERED").is_none() {
            command.env("PYTHONUNBUFFERED", "1");
        }
        for variable in self.host.secrets.variables() {
            command.env_remove(variable);
        }
        command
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
