//! A real PostgreSQL that is thrown away.

use std::{
    fs,
    net::TcpListener,
    os::unix::{
        fs::{PermissionsExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use rustix::process::getuid;

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

/// A cluster on a free port. It is stopped and deleted when this is dropped, or this process ends in any way.
pub struct Cluster {
    folder: PathBuf,
    /// Where it listens, on 127.0.0.1.
    pub port: u16,
    sweeper: Child,
}

fn program(name: &str) -> PathBuf {
    let debian =
        fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten().map(|entry| entry.path().join("bin"));
    let path = std::env::var_os("PATH").unwrap_or_default();
    // Through any link, since the other programs are beside the real one.
    let initdb =
        std::env::split_paths(&path).chain(debian).find_map(|folder| folder.join("initdb").canonicalize().ok());
    initdb.expect("PostgreSQL is not installed; scripts/test installs it").with_file_name(name)
}

fn unprivileged(program: PathBuf, folder: &Path) -> Command {
    let mut command = Command::new(program);
    if getuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir(folder).env("PGDATA", folder.join("data"));
    command
}

fn hand_over(path: &Path) {
    if getuid().is_root() {
        chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
    }
}

fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().into()
}

impl Cluster {
    /// Makes one and starts it.
    pub(crate) fn new() -> Self {
        Self::with_files(&[])
    }

    /// The same, with text added to these files of its data folder.
    pub fn with_files(files: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap().keep();
        hand_over(&folder);
        let mut sweep = unprivileged("sh".into(), &folder);
        sweep.args(["-c", r#"read -r _; "$0" stop -m immediate; rm -rf "$1""#]).arg(program("pg_ctl")).arg(&folder);
        let sweeper = sweep.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        // Below the range that the kernel hands out, so that nothing takes the port during a restart.
        let mut ports = std::iter::repeat_with(|| rand::random_range(22_000..32_000));
        let port = ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap();
        let cluster = Self { folder, port, sweeper: sweeper.unwrap() };

        run(cluster.tool("initdb").args([
            "--no-sync",
            "--auth=trust",
            "--username=postgres",
            "--encoding=UTF8",
            "--locale=C",
        ]));
        let settings = format!(
            "port = {port}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''\nmax_connections = 500\n"
        );
        for (name, text) in [("postgresql.conf", settings.as_str())].iter().chain(files) {
            let path = cluster.folder.join("data").join(name);
            fs::write(&path, fs::read_to_string(&path).unwrap_or_default() + text).unwrap();
            fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
            hand_over(&path);
        }
        cluster.start();
        cluster
    }

    /// Starts it, and waits until it takes connections.
    pub fn start(&self) {
        run(self.tool("pg_ctl").args(["start", "--log=log"]));
    }

    /// Stops it with no checkpoint, as a crash would.
    pub fn crash(&self) {
        run(self.tool("pg_ctl").args(["stop", "--mode=immediate"]));
    }

    /// The URL of a new, empty database.
    pub fn new_database(&self) -> String {
        let (server, name) = (format!("postgres://postgres@127.0.0.1:{}", self.port), rand::random::<u64>());
        Self::sql(&server, &format!("CREATE DATABASE test_{name}"));
        format!("{server}/test_{name}")
    }

    /// Runs SQL in the database at `url`, and returns what it prints.
    pub fn sql(url: &str, sql: &str) -> String {
        run(Command::new(program("psql")).args([
            url,
            "--no-psqlrc",
            "--quiet",
            "--no-align",
            "--tuples-only",
            "-c",
            sql,
        ]))
    }

    /// The SQL that makes the database at `url` again.
    pub fn dump(url: &str) -> String {
        let dump = run(Command::new(program("pg_dump")).args([url, "--inserts", "--no-owner"]));
        let statements = dump.lines().filter(|line| !line.is_empty() && !line.starts_with(['-', '\\']));
        statements.flat_map(|line| [line, "\n"]).collect()
    }

    fn tool(&self, name: &str) -> Command {
        unprivileged(program(name), &self.folder)
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // Waiting closes its standard input first, which is its cue.
        let _ = self.sweeper.wait();
    }
}
