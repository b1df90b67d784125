//! Agents that call agents.

mod calls;
mod contracts;
mod envelopes;
mod typed_routes;

use fondaco::{
    Agent, Identity, Result, Server, Skill, Turn,
    identity::Algorithm,
    mesh::{CallError, Mesh, Remote},
    testing::TestServer,
};
use fondaco_tests::*;
use futures_util::future::join_all;
use serde_json::Value;

/// An agent that calls the scripted one, and the keys of both.
pub(crate) struct Pair {
    pub(crate) caller: Identity,
    pub(crate) callee: Identity,
}

impl Pair {
    pub(crate) fn new() -> Self {
        Self { caller: Identity::generate(Algorithm::Ed25519), callee: Identity::generate(Algorithm::Ed25519) }
    }

    pub(crate) fn mesh(&self) -> Mesh {
        Mesh::new().peer("caller", self.caller.did()).peer("scripted", self.callee.did())
    }

    pub(crate) fn callee(&self, place: &Place) -> Server {
        Server::new().agent(scripted().identity(self.callee.clone())).mesh(self.mesh()).store(&place.store)
    }

    /// Each of its skills sends the scripts between `|` to `remote`, all at once, and lists the outputs or codes.
    pub(crate) fn caller(&self, remote: Remote) -> Server {
        let each = async |scripts: String, turn: Turn| {
            let call = async |script| turn.call::<Value>("other", script).await;
            let shown = |result: Result<Value, CallError>| {
                result.map_or_else(|it| it.code().into(), |it| it.as_str().map_or(it.to_string(), String::from))
            };
            let mut lines = Vec::new();
            for together in scripts.split('\n') {
                lines.push(
                    Vec::from_iter(join_all(together.split('|').map(call)).await.into_iter().map(shown)).join("|"),
                );
            }
            lines.join("\n")
        };
        let agent = Agent::new("caller")
            .identity(self.caller.clone())
            .remote(remote)
            .skill(Skill::new("free", each))
            .skill(Skill::new("dime", each).budget("$0.10".parse().unwrap()).safe_to_repeat())
            .skill(Skill::new("pass", async |script: String, turn: Turn| turn.call::<String>("other", &script).await));
        Server::new().agent(agent).mesh(self.mesh()).store("memory")
    }
}

pub(crate) fn remote(url: &str) -> Remote {
    Remote::new("other", url, "scripted", "run")
}

pub(crate) async fn serve(server: Server) -> (TestServer, Client) {
    let server = TestServer::with(server).await;
    let client = Client::new(server.url());
    (server, client)
}

pub(crate) async fn records(server: &TestServer) -> Vec<Value> {
    server.records().await.iter().map(|record| serde_json::json!(record)).collect()
}

pub(crate) async fn until_statuses(server: &TestServer, wanted: &[&str]) {
    let statuses = async || Vec::from_iter(records(server).await.iter().map(|it| it["status"].clone()));
    eventually(&format!("runs that are {wanted:?}"), async || (statuses().await == wanted).then_some(())).await;
}

fn limit_of(task: &Value) -> &Value {
    &task["status"]["message"]["metadata"][fondaco::mesh::EXTENSION]
}
