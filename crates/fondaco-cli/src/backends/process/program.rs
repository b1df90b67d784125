//! A program that exists, and how to start it.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs::File,
    io::{BufRead, BufReader, Read},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Stdio,
};

use tokio::process::Command;

/// Where a program runs, and how its environment differs from the server's.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Surroundings {
    pub(crate) folder: PathBuf,
    /// Variables that hold the server's own secrets.
    pub(crate) hidden: Vec<String>,
    pub(crate) added: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Program {
    pub(in crate::backends) path: PathBuf,
    arguments: Vec<OsString>,
    surroundings: Surroundings,
}

impl Program {
    pub(crate) fn find(mut words: Vec<OsString>, mut surroundings: Surroundings) -> Result<Self, String> {
        if words.is_empty() {
            return Err(r#"expected a program and its arguments, such as ["python3", "agent.py"]"#.into());
        }
        let name = fondaco::identity::secret::locate(Path::new(""), words.remove(0));
        surroundings.folder = std::path::absolute(surroundings.folder.join(".")).map_err(|error| error.to_string())?;
        let search_path = surroundings.added.get("PATH").map(OsString::from).or_else(|| std::env::var_os("PATH"));
        let folder = &surroundings.folder;
        let is_bare = name.parent() == Some(Path::new(""));
        let places = match is_bare {
            true => std::env::split_paths(&search_path.unwrap_or_default()).collect(),
            false => vec![PathBuf::new()],
        };
        let can_run =
            |path: &PathBuf| path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0);
        if let Some(path) = places.iter().map(|place| folder.join(place).join(&name)).find(can_run) {
            if let Some(fault) = fault_in_first_line(&path) {
                return Err(format!("{name:?} cannot be run: {fault}"));
            }
            return Ok(Self { path, arguments: words, surroundings });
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

    pub(super) fn command(&self) -> Command {
        let Surroundings { folder, hidden, added } = &self.surroundings;
        let mut command = Command::new(&self.path);
        command.args(&self.arguments).current_dir(folder);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // Python holds back what it prints to a pipe, and then nothing streams.
        if std::env::var_os("PYTHONUNBUFFERED").is_none() {
            command.env("PYTHONUNBUFFERED", "1");
        }
        for variable in hidden {
            command.env_remove(variable);
        }
        command.envs(added);
        command
    }
}

/// The kernel reads a script's first line as it is, and says only that some file is missing.
fn fault_in_first_line(program: &Path) -> Option<&'static str> {
    let mut line = Vec::new();
    BufReader::new(File::open(program).ok()?.take(256)).read_until(b'\n', &mut line).ok()?;
    if line.starts_with("\u{feff}#!".as_bytes()) {
        return Some("it starts with a byte order mark; save it as UTF-8 without one");
    }
    (line.starts_with(b"#!") && line.ends_with(b"\r\n")).then_some("its lines end with CRLF; save it with LF")
}
