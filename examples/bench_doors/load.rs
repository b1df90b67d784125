//! One task after another through a door, as its own clients send them.

use std::sync::Arc;

use fondaco::client::iroh::{ALPN, Address};
use iroh::endpoint::Connection;
use serde_json::{Value, json};

use crate::{Result, URL, servers::on_loopback};

struct Load {
    door: String,
    text: String,
    http: reqwest::Client,
    quic: Option<Connection>,
}

pub(crate) async fn run(door: &str, address: &str, bytes: usize, calls: usize, callers: usize) -> Result<()> {
    let endpoint = on_loopback().await?;
    let quic = match door {
        "iroh" => Some(endpoint.connect(address.parse::<Address>()?.endpoint, ALPN).await?),
        _ => None,
    };
    let load = Arc::new(Load {
        door: door.into(),
        text: "some words ".repeat(bytes / 11),
        http: reqwest::Client::new(),
        quic,
    });
    let mut running = tokio::task::JoinSet::new();
    for load in vec![load; callers] {
        running.spawn(async move {
            for _ in 0..calls / callers {
                let answer = load.call().await?;
                assert!(answer.contains(&load.text) && !answer.contains("\"error\""), "{answer:.500}");
            }
            Result::Ok(())
        });
    }
    running.join_all().await.into_iter().collect()
}

fn rpc(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
}

impl Load {
    async fn call(&self) -> Result<String> {
        let (door, text) = (self.door.as_str(), &self.text);
        let mut message = json!({"messageId": format!("{:032x}", rand::random::<u128>()), "role": "ROLE_USER", "parts": [{"text": text}]});
        let send = |method, message| rpc(method, json!({"message": message, "configuration": {"historyLength": 0}}));
        let older = || {
            rpc(
                "message/send",
                json!({"message": {"role": "user", "parts": [{"type": "text", "text": text}]}, "configuration": {"historyLength": 0}}),
            )
        };
        match door {
            "jsonrpc" => self.post("/a2a", send("SendMessage", message)).await,
            "jsonrpc-stream" => self.post("/a2a", send("SendStreamingMessage", message)).await,
            "jsonrpc-poll" => {
                let params =
                    json!({"message": message, "configuration": {"historyLength": 0, "returnImmediately": true}});
                let started: Value = self.post("/a2a", rpc("SendMessage", params)).await?.parse()?;
                let get = rpc("GetTask", json!({"id": started["result"]["task"]["id"], "historyLength": 0}));
                until("TASK_STATE_COMPLETED", || self.post("/a2a", get.clone())).await
            }
            "older" => self.post("/a2a", older()).await,
            "older-stream" => self.post("/a2a/stream", older()).await,
            "invoke" | "stream" => self.post(&format!("/entrypoints/echo/{door}"), json!({"input": text})).await,
            "tasks" => {
                let body = json!({"skillId": "echo", "message": {"role": "user", "content": {"text": text}}});
                let started: Value = self.post("/tasks", body).await?.parse()?;
                let url = format!("{URL}/tasks/{}", started["taskId"].as_str().ok_or("no task")?);
                until("\"completed\"", || read(self.http.get(&url))).await
            }
            "execute" => self.post("/a2a/execute", json!({"start": "echo", "input": text})).await,
            "mcp" => self.post("/mcp", rpc("tools/call", json!({"name": "echo", "arguments": {"text": text}}))).await,
            "iroh" => {
                let json = send("SendMessage", message).to_string();
                let (mut sending, mut receiving) = self.quic.as_ref().ok_or("no connection")?.open_bi().await?;
                sending.write_all(&[&(json.len() as u32).to_le_bytes(), json.as_bytes()].concat()).await?;
                sending.finish()?;
                Ok(String::from_utf8(receiving.read_to_end(usize::MAX).await?.split_off(4))?)
            }
            "signed" | "unsigned" => {
                message["metadata"] = json!({"skill": door});
                self.post("/agents/front/a2a", send("SendMessage", message)).await
            }
            _ => Err("no such door".into()),
        }
    }

    async fn post(&self, path: &str, body: Value) -> Result<String> {
        let mut request =
            self.http.post(format!("{URL}{path}")).header("accept", "application/json, text/event-stream");
        if !self.door.starts_with("older") {
            request = request.header("a2a-version", "1.0");
        }
        read(request.json(&body)).await
    }
}

async fn read(request: reqwest::RequestBuilder) -> Result<String> {
    Ok(request.send().await?.error_for_status()?.text().await?)
}

async fn until<Answer: Future<Output = Result<String>>>(word: &str, ask: impl Fn() -> Answer) -> Result<String> {
    loop {
        tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        let answer = ask().await?;
        if answer.contains(word) {
            return Ok(answer);
        }
    }
}
