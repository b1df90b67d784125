//! Entrypoints, simple tasks, the older JSON-RPC, iroh and MCP.

mod entrypoints;
mod mcp;
mod older;
mod quic;

use fondaco::{Agent, Data, Iroh, Principal, Server, Skill, testing::TestServer};
use fondaco_tests::*;
use serde_json::{Value, json};

pub(crate) use self::mcp::tool_user;
use self::quic::frames;

on_each_store!(
    no_door_shows_one_callers_task_to_another,
    a_task_begun_through_one_door_is_read_and_canceled_through_the_others
);

/// A way in that can start a task.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Door {
    Invoke,
    Stream,
    Tasks,
    Execute,
    Older,
    OlderStream,
    Iroh,
    Mcp,
}

pub(crate) const DOORS: [Door; 8] = {
    use Door::*;
    [Invoke, Stream, Tasks, Execute, Older, OlderStream, Iroh, Mcp]
};

pub(crate) fn rpc(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
}

pub(crate) fn with_iroh(server: Server) -> Server {
    server.iroh(Iroh::default())
}

pub(crate) async fn answer(request: reqwest::RequestBuilder) -> (u16, String) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

pub(crate) fn post(client: &Client, path: &str, body: &Value) -> reqwest::RequestBuilder {
    let accepted = if path == "/mcp" { "application/json, text/event-stream" } else { "*/*" };
    client.http.post(format!("{}{path}", client.url)).header("accept", accepted).json(body)
}

async fn posted(client: &Client, path: &str, body: Value) -> (u16, Value) {
    let (status, text) = answer(post(client, path, &body)).await;
    (status, text.parse().unwrap_or_else(|_| panic!("{text}")))
}

/// The names and data of the events in a stream's text, read as strictly as any client does.
fn events_in(text: &str) -> Vec<(String, Value)> {
    let read = |event: &str| {
        let (name, data) = event.split_once("event: ")?.1.split_once("\ndata: ")?;
        Some((name.into(), data.parse().ok()?))
    };
    text.split_terminator("\n\n").map(|event| read(event).unwrap_or_else(|| panic!("{event:?}"))).collect()
}

impl Door {
    /// Its path and body for a script.
    pub(crate) fn request(self, skill: &str, script: &str) -> (String, Value) {
        let older = json!({"message": {"role": "user", "parts": [{"type": "text", "text": script}], "metadata": {"skill": skill}}});
        match self {
            Self::Invoke => (format!("/entrypoints/{skill}/invoke"), json!({"input": script})),
            Self::Stream => (format!("/entrypoints/{skill}/stream"), json!({"input": script})),
            Self::Tasks => {
                ("/tasks".into(), json!({"skillId": skill, "message": {"role": "user", "content": {"text": script}}}))
            }
            Self::Execute => ("/a2a/execute".into(), json!({"start": skill, "input": script})),
            Self::Older | Self::Iroh => ("/a2a".into(), rpc("tasks/send", older)),
            Self::OlderStream => ("/a2a/stream".into(), rpc("message/send", older)),
            Self::Mcp => ("/mcp".into(), rpc("tools/call", json!({"name": skill, "arguments": {"text": script}}))),
        }
    }

    /// The status and the whole answer.
    pub(crate) async fn send(
        self,
        server: &TestServer,
        token: Option<&str>,
        (path, body): (String, Value),
    ) -> (u16, String) {
        if self == Self::Iroh {
            let head = token.map(|token| json!({"head": {"headers": {"authorization": format!("Bearer {token}")}}}));
            return (
                200,
                json!(frames(server.iroh_address(), &Vec::from_iter(head.into_iter().chain([body]))).await).to_string(),
            );
        }
        answer(
            token.into_iter().fold(post(&Client::new(server.url()), &path, &body), |it, token| it.bearer_auth(token)),
        )
        .await
    }
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Order {
    cups: Vec<u8>,
}

#[derive(serde::Serialize, schemars::JsonSchema)]
struct Bill {
    cents: u32,
}

fn cafe() -> Agent {
    let price =
        async |Data(order): Data<Order>| Data(Bill { cents: order.cups.iter().map(|size| u32::from(*size)).sum() });
    Agent::new("cafe")
        .skill(Skill::new("price", price))
        .skill(Skill::new("double", async |Data(number): Data<u8>| Data([number; 2])))
}

const ANN: &str = "key-of-ann-at-acme";
const OTHER: &str = "key-of-ann-at-other";

fn with_keys(server: Server) -> Server {
    with_iroh(server)
        .api_key(ANN, Principal::new("ann").tenant("acme"))
        .api_key(OTHER, Principal::new("ann").tenant("other"))
}

/// Every way to name a task, or its context, on these doors.
async fn ask_about(server: &TestServer, token: &str, id: &str, context: &str) -> Vec<(u16, String)> {
    let (client, mut answers) = (Client::new(server.url()).with_token(token), Vec::new());
    for path in [
        format!("/tasks/{id}"),
        format!("/tasks/{id}/subscribe"),
        format!("/tasks?contextId={context}"),
        "/tasks".into(),
    ] {
        answers.push(answer(client.http.get(format!("{}{path}", client.url))).await);
    }
    let older = json!({"message": {"role": "user", "taskId": id, "parts": [{"type": "text", "text": "history"}]}});
    for (door, path, body) in [
        (Door::Tasks, format!("/tasks/{id}/cancel"), Value::Null),
        (Door::Execute, "/a2a/resume".into(), json!({"pauseId": id, "decision": "history"})),
        (Door::Execute, "/a2a/execute".into(), json!({"start": "run", "input": "context", "threadId": context})),
        (Door::Execute, "/a2a/cancel".into(), json!({"threadId": context})),
        (Door::Older, "/a2a".into(), rpc("tasks/list", json!({"contextId": context}))),
        (Door::OlderStream, "/a2a/stream".into(), rpc("tasks/send", older.clone())),
        (Door::Iroh, String::new(), rpc("tasks/send", older)),
        (Door::Iroh, String::new(), rpc("GetTask", json!({"id": id}))),
        (Door::Iroh, String::new(), rpc("SubscribeToTask", json!({"id": id}))),
        (Door::Iroh, String::new(), rpc("CancelTask", json!({"id": id}))),
        (Door::Iroh, String::new(), rpc("ListTasks", json!({}))),
    ] {
        answers.push(door.send(server, Some(token), (path, body)).await);
    }
    answers
}

async fn no_door_shows_one_callers_task_to_another(place: Place) {
    let (server, client) = place.serve(with_keys).await;
    let ann = client.with_token(ANN);
    for door in DOORS {
        let (status, refusal) = door.send(&server, None, door.request("run", "ask secret")).await;
        assert!(
            (status == 401 || door == Door::Iroh) && refusal.contains("needs Authorization"),
            "{door:?}: {refusal}"
        );
        door.send(&server, Some(ANN), door.request("run", "ask secret")).await;
    }
    let tasks = ann.call("ListTasks", json!({})).await.unwrap()["tasks"].take();
    assert_eq!(tasks.as_array().unwrap().len(), DOORS.len());
    let unknown = ask_about(&server, OTHER, &new_id(), &new_id()).await;
    for task in tasks.as_array().unwrap() {
        ann.settled(task).await;
        assert_eq!(
            ask_about(&server, OTHER, task["id"].as_str().unwrap(), task["contextId"].as_str().unwrap()).await,
            unknown
        );
        assert_eq!(state(&ann.get(task).await), "INPUT_REQUIRED");
    }
    // The same key is another run for another caller.
    let keyed = |token| {
        post(&client, "/entrypoints/run/invoke", &json!({"input": "who"}))
            .bearer_auth(token)
            .header("idempotency-key", "1")
    };
    assert!(answer(keyed(ANN)).await.1.contains("acme/ann") && answer(keyed(OTHER)).await.1.contains("other/ann"));
    assert!(Door::Mcp.send(&server, Some(OTHER), Door::Mcp.request("run", "who")).await.1.contains("other/ann"));
}

async fn a_task_begun_through_one_door_is_read_and_canceled_through_the_others(place: Place) {
    let (server, client) = place.serve(with_keys).await;
    let (server, ann) = (std::sync::Arc::new(server), client.with_token(ANN));
    for (number, door) in DOORS.into_iter().enumerate() {
        let held = server.clone();
        let waiting = tokio::spawn(async move { door.send(&held, Some(ANN), door.request("run", "wait")).await });
        let id = eventually("the task", async || {
            ann.fetch("/tasks?status=running").await.1["tasks"][0]["taskId"].as_str().map(String::from)
        })
        .await;
        let read = Door::Iroh.send(&server, Some(ANN), (String::new(), rpc("GetTask", json!({"id": id})))).await.1;
        assert!(read.contains(r#""text":"wait""#), "{read}");
        match number % 3 {
            0 => drop(ann.cancel(&json!({"id": id})).await.unwrap()),
            1 => drop(posted(&ann, &format!("/tasks/{id}/cancel"), Value::Null).await),
            _ => {
                drop(Door::Iroh.send(&server, Some(ANN), (String::new(), rpc("tasks/cancel", json!({"id": id})))).await)
            }
        }
        assert_eq!(ann.fetch(&format!("/tasks/{id}")).await.1["status"], "cancelled");
        let told = waiting.await.unwrap().1;
        assert!(door == Door::Tasks || told.contains("cancel"), "{door:?}: {told}");
    }
}
