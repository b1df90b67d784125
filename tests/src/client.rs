//! A JSON-RPC client that knows nothing of Fondaco's own types, so that it sees what any client would.

use std::{net::IpAddr, time::Duration};

use fondaco::{Identity, identity::envelope};
use futures_util::FutureExt;
use reqwest::{RequestBuilder, Response};
use serde_json::{Value, json};

use crate::{Stream, eventually, new_id};

/// Calls one server.
#[derive(Clone)]
pub struct Client {
    /// For requests of any other shape.
    pub http: reqwest::Client,
    /// The server's URL, with no slash at the end.
    pub url: String,
    /// Who signs its calls, and for which audience.
    pub signer: Option<(Identity, String)>,
}

/// Any answer but a result.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Refusal {
    /// The HTTP status, or 0 if there was no answer.
    pub status: u16,
    /// The JSON-RPC code.
    pub code: i64,
    /// The JSON-RPC message, or why there was no answer.
    pub message: String,
}

impl From<reqwest::Error> for Refusal {
    fn from(error: reqwest::Error) -> Self {
        Self { message: format!("{error:?}"), ..Self::default() }
    }
}

impl Refusal {
    pub(crate) fn or_result(status: u16, mut response: Value) -> Result<Value, Self> {
        assert_eq!(response["jsonrpc"], "2.0");
        let Some(error) = response.get("error") else { return Ok(response["result"].take()) };
        Err(Self { status, code: error["code"].as_i64().unwrap(), message: error["message"].as_str().unwrap().into() })
    }
}

fn builder() -> reqwest::ClientBuilder {
    let builder = reqwest::Client::builder().no_proxy();
    builder.read_timeout(Duration::from_secs(60)).pool_idle_timeout(Duration::from_secs(2))
}

impl Client {
    /// A client of the server at `url`.
    pub fn new(url: impl Into<String>) -> Self {
        Self::from_address(url, None)
    }

    /// The same, calling from another loopback address.
    pub fn from_address(url: impl Into<String>, address: Option<IpAddr>) -> Self {
        Self { http: builder().local_address(address).build().unwrap(), url: url.into(), signer: None }
    }

    /// A client of the same server that sends a bearer token.
    #[must_use]
    pub fn with_token(&self, token: &str) -> Self {
        let header = (reqwest::header::AUTHORIZATION, format!("Bearer {token}").parse().unwrap());
        Self { http: builder().default_headers([header].into_iter().collect()).build().unwrap(), ..self.clone() }
    }

    /// The same caller, at a path below its URL.
    #[must_use]
    pub fn at(&self, path: &str) -> Self {
        Self { url: format!("{}{path}", self.url), ..self.clone() }
    }

    /// The status and the JSON, if it is that, of a path below its URL.
    pub async fn fetch(&self, path: &str) -> (u16, Value) {
        let response = self.http.get(format!("{}{path}", self.url)).send().await.unwrap();
        (response.status().as_u16(), response.json().await.unwrap_or_default())
    }

    /// A request that lacks only its body.
    pub fn post(&self) -> RequestBuilder {
        self.http
            .post(format!("{}/a2a", self.url))
            .header("A2A-Version", "1.0")
            .header("Content-Type", "application/json")
    }

    /// A whole request.
    pub fn request(&self, method: &str, mut params: Value) -> RequestBuilder {
        if let Some((sender, audience)) = &self.signer {
            envelope::seal(method, &mut params, sender, Some(audience)).now_or_never().unwrap().unwrap();
        }
        self.post().json(&json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))
    }

    /// Sends a request that is not answered with a stream.
    pub async fn answer(request: RequestBuilder) -> Result<Value, Refusal> {
        Self::read(request.send().await?).await
    }

    /// Reads a response that is not a stream.
    pub async fn read(response: Response) -> Result<Value, Refusal> {
        Refusal::or_result(response.status().as_u16(), response.json().await?)
    }

    /// Calls a method.
    pub async fn call(&self, method: &str, params: Value) -> Result<Value, Refusal> {
        Self::answer(self.request(method, params)).await
    }

    /// Sends a message and waits for the task.
    pub async fn try_send(&self, message: Value) -> Result<Value, Refusal> {
        Ok(self.call("SendMessage", json!({"message": message})).await?["task"].take())
    }

    /// The same, when it must work.
    pub async fn send(&self, message: Value) -> Value {
        self.try_send(message).await.unwrap()
    }

    /// Sends a message and takes the task as soon as there is one.
    pub async fn try_start(&self, message: Value) -> Result<Value, Refusal> {
        let params = json!({"message": message, "configuration": {"returnImmediately": true}});
        Ok(self.call("SendMessage", params).await?["task"].take())
    }

    /// The same, when it must work.
    pub async fn start(&self, message: Value) -> Value {
        self.try_start(message).await.unwrap()
    }

    /// Reads a task again.
    pub async fn try_get(&self, task: &Value) -> Result<Value, Refusal> {
        self.call("GetTask", json!({"id": task["id"]})).await
    }

    /// The same, when it must work.
    pub async fn get(&self, task: &Value) -> Value {
        self.try_get(task).await.unwrap()
    }

    /// Cancels a task.
    pub async fn cancel(&self, task: &Value) -> Result<Value, Refusal> {
        self.call("CancelTask", json!({"id": task["id"]})).await
    }

    /// Waits until a task is as `wanted` says.
    pub async fn until(&self, task: &Value, wanted: impl Fn(&Value) -> bool) -> Value {
        eventually("a task to change", async || self.try_get(task).await.ok().filter(&wanted)).await
    }

    /// Waits until a task has ended or paused.
    pub async fn settled(&self, task: &Value) -> Value {
        self.until(task, |task| !matches!(state(task), "SUBMITTED" | "WORKING")).await
    }

    /// Sends a message and opens its stream.
    pub async fn stream(&self, message: Value) -> Result<Stream, Refusal> {
        Stream::open(self.request("SendStreamingMessage", json!({"message": message}))).await
    }

    /// Subscribes to a task, after the event with this id if there is one.
    pub async fn subscribe(&self, task: &Value, last_seen: Option<u64>) -> Result<Stream, Refusal> {
        let request = self.request("SubscribeToTask", json!({"id": task["id"]}));
        Stream::open(last_seen.into_iter().fold(request, |request, id| request.header("Last-Event-ID", id))).await
    }

    /// The card.
    pub async fn card(&self) -> Value {
        self.fetch("/.well-known/agent-card.json").await.1
    }

    /// The status of `/health`, or 0 if there was no answer.
    pub async fn health(&self) -> u16 {
        self.http.get(format!("{}/health", self.url)).send().await.map_or(0, |response| response.status().as_u16())
    }
}

/// A message with a fresh id. A text that starts with `@name ` goes to that skill.
pub fn message(text: impl AsRef<str>) -> Value {
    let plain = |text: &str| json!({"messageId": new_id(), "role": "ROLE_USER", "parts": [{"text": text}]});
    match text.as_ref().strip_prefix('@').and_then(|rest| rest.split_once(' ')) {
        Some((skill, text)) => with(plain(text), "metadata", json!({"skill": skill})),
        None => plain(text.as_ref()),
    }
}

/// A message that continues `task`.
pub fn reply_to(task: &Value, text: impl AsRef<str>) -> Value {
    with(message(text), "taskId", task["id"].clone())
}

/// `object` with one more field.
pub fn with(mut object: Value, key: &str, value: impl Into<Value>) -> Value {
    object[key] = value.into();
    object
}

/// The state of a task or a status update, without its prefix.
pub fn state(task: &Value) -> &str {
    task["status"]["state"].as_str().unwrap_or_default().trim_start_matches("TASK_STATE_")
}

/// The text of a task's status message.
pub fn status_text(task: &Value) -> &str {
    task["status"]["message"]["parts"][0]["text"].as_str().unwrap_or_default()
}

/// The text of a task's artifacts, end to end.
pub fn text(task: &Value) -> String {
    let parts = task["artifacts"].as_array().into_iter().flatten().flat_map(|artifact| artifact["parts"].as_array());
    parts.flatten().filter_map(|part| part["text"].as_str()).collect()
}
