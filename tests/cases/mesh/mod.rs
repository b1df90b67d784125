//! Agents that call agents.

mod calls;
mod contracts;
pub(crate) mod envelopes;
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
        // Gives up on its call once the file that the script's last word names is there.
        let impatient = async |script: String, turn: Turn| {
            while_calling(&turn, &script, || std::path::Path::new(script.rsplit(' ').next().unwrap()).exists()).await;
        };
        let greedy = async |script: String, turn: Turn| {
            let step = || {
                turn.budget_left() == Some(Default::default())
                    && turn.mark_step("think", &"", "go", "$0.09".parse().unwrap()).is_err()
            };
            while_calling(&turn, &script, step).await;
        };
        let agent = Agent::new("caller")
            .identity(self.caller.clone())
            .remote(remote)
            .skill(Skill::new("free", each))
            .skill(Skill::new("dime", each).budget("$0.10".parse().unwrap()).safe_to_repeat())
            .skill(Skill::new("impatient", impatient).budget("$0.10".parse().unwrap()))
            .skill(Skill::new("greedy", greedy).budget("$0.10".parse().unwrap()))
            .skill(Skill::new("pass", async |script: String, turn: Turn| turn.call::<String>("other", &script).await));
        Server::new().agent(agent).mesh(self.mesh()).store("memory")
    }
}

async fn until(holds: impl Fn() -> bool) {
    while !holds() {
        tokio::time::sleep(std::time::Duration::from_millis(5)).await;
    }
}

async fn while_calling(turn: &Turn, script: &str, is_done: impl Fn() -> bool) {
    tokio::select! { _ = turn.call::<Value>("other", script) => {}, () = until(is_done) => {} }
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
