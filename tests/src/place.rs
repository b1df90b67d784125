//! A test's own folder and store.

use std::{process::Command, sync::LazyLock};

use fondaco::{Server, testing::TestServer};
use serde_json::Value;
use tempfile::TempDir;

use crate::{Client, Cluster, Process, binary, scripted};

/// A folder and a store that last as long as one test.
pub struct Place {
    folder: TempDir,
    /// What to give a server as its store.
    pub store: String,
}

impl Place {
    /// With an SQLite file, under its default name.
    pub fn sqlite() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { store: folder.path().join("fondaco.db").to_str().unwrap().into(), folder }
    }

    /// With a database of its own, in a cluster that tests share.
    pub fn postgres() -> Self {
        static SHARED: LazyLock<Cluster> = LazyLock::new(Cluster::new);
        Self::at(SHARED.new_database())
    }

    /// With this store.
    pub fn at(store: String) -> Self {
        Self { store, ..Self::sqlite() }
    }

    /// The path of a file in the folder.
    pub fn path(&self, name: &str) -> String {
        self.folder.path().join(name).to_str().unwrap().into()
    }

    /// Writes a file in the folder.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    /// A file's text, which is empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// The scripted agent, in this process.
    pub async fn serve(&self, settings: impl FnOnce(Server) -> Server) -> (TestServer, Client) {
        let server = TestServer::with(settings(
            Server::new().agent(scripted()).store(&self.store).key_file(self.path("fondaco.keys")),
        ))
        .await;
        let client = Client::new(server.url());
        (server, client)
    }

    /// The scripted agent, in a process of its own. Unless the settings say otherwise, its lease is short.
    pub fn spawn(&self, settings: &Value) -> Process {
        let mut settings = settings.clone();
        if settings["limits"]["lease"].is_null() {
            settings["limits"]["lease"] = "2s".into();
        }
        Process::serve(self.command("scripted_agent").args(["127.0.0.1:0", &self.store, &settings.to_string()]))
    }

    /// One of the workspace's programs, to be run in the folder.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(binary(program));
        command.current_dir(self.folder.path()).env("XDG_STATE_HOME", self.folder.path());
        command
    }
}
