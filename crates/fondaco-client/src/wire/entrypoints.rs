//! Agents that have entrypoints and simple tasks, called as if they spoke A2A.

use std::{borrow::Cow, collections::BTreeMap};

use bytes::Bytes;
use fondaco_pay::{Receipt, keys};
use fondaco_protocol::{
    AgentCard, Call, Content, ErrorKind, Json, ListTasksRequest, ListTasksResponse, Message, Response, StreamResponse,
    TaskState,
};
use http::{Method, Request, StatusCode, header::CONTENT_TYPE};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::json;
use url::Url;

use super::{
    refusal,
    simple_task::{Reader, SimpleTask},
    text_of,
};
use crate::{
    Client, Error,
    client::Route,
    outbound::{Answer, Head},
};

pub(super) struct Entrypoints {
    first: String,
    known: BTreeMap<String, Described>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Described {
    streaming: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    tasks: Vec<SimpleTask>,
    total: i32,
    has_more: bool,
}

/// The answer to a streaming call.
pub(super) enum Opened {
    Events(Box<Answer>, Reader),
    Whole(Response),
}

struct Fetched {
    body: Bytes,
    events: Option<Answer>,
    receipt: Option<Receipt>,
}

impl Entrypoints {
    pub(super) fn of(card: &AgentCard) -> Self {
        let known: BTreeMap<_, _> = card.entrypoints.as_ref().and_then(|all| all.parse().ok()).unwrap_or_default();
        Self {
            first: card
                .skills
                .first()
                .map(|skill| skill.id.clone())
                .or(known.keys().next().cloned())
                .unwrap_or_default(),
            known,
        }
    }

    fn skill_for(&self, message: &Message) -> Result<String, Error> {
        if message.task_id.is_some() {
            return Err(Error::Unusable("a task of this agent takes no second message".into()));
        }
        if message.parts.iter().any(|part| matches!(part.content, Content::Raw(_) | Content::Url(_))) {
            return Err(Error::Unusable("this agent takes text or data, and no file".into()));
        }
        Ok(message.metadata.get("skill").and_then(|named| named.parse().ok()).unwrap_or(self.first.clone()))
    }

    pub(super) async fn call(&self, client: &Client, base: &Route, call: &Call) -> Result<Response, Error> {
        let task = async |method, path: &[&str]| fetch(client, at(base, path), method, None, false).await?.task();
        let sent = match call {
            Call::Get(it) => return task(Method::GET, &["tasks", &it.id]).await.map(Response::Task),
            Call::Cancel(it) => return task(Method::POST, &["tasks", &it.id, "cancel"]).await.map(Response::Task),
            Call::List(request) => return list(client, base, request).await.map(Response::Tasks),
            Call::Send(request) if request.configuration.return_immediately => {
                self.create(client, base, &request.message).await?
            }
            Call::Send(request) | Call::Stream(request) if request.message.context_id.is_none() => {
                let route = at(base, &["entrypoints", &self.skill_for(&request.message)?, "invoke"]);
                fetch(client, route, Method::POST, Some((&request.message, input_of(&request.message))), false)
                    .await?
                    .task()?
            }
            // Only a task has a context.
            Call::Send(request) | Call::Stream(request) => {
                let mut created = self.create(client, base, &request.message).await?;
                while matches!(call, Call::Send(_)) && created.status.state.is_active() {
                    tokio::time::sleep(std::time::Duration::from_millis(100)).await;
                    created = task(Method::GET, &["tasks", &created.id]).await?;
                }
                created
            }
            _ => return Err(Error::Unusable("this agent has no webhooks and no extended card".into())),
        };
        Ok(Response::Update(StreamResponse::Task(Cow::Owned(sent))))
    }

    pub(super) async fn open(&self, client: &Client, base: &Route, call: &Call) -> Result<Opened, Error> {
        let fetched = match call {
            Call::Subscribe(it) => {
                fetch(client, at(base, &["tasks", &it.id, "subscribe"]), Method::GET, None, true).await?
            }
            Call::Stream(request)
                if request.message.context_id.is_none()
                    && let skill = self.skill_for(&request.message)?
                    && self.known.get(&skill).is_none_or(|it| it.streaming) =>
            {
                let body = Some((&request.message, input_of(&request.message)));
                fetch(client, at(base, &["entrypoints", &skill, "stream"]), Method::POST, body, true).await?
            }
            _ => return self.call(client, base, call).await.map(Opened::Whole),
        };
        let events = fetched.events.ok_or(Error::BadAnswer("it is not a stream".into()))?;
        Ok(Opened::Events(Box::new(events), Reader::new(fetched.receipt)))
    }

    async fn create(&self, client: &Client, base: &Route, message: &Message) -> Result<fondaco_protocol::Task, Error> {
        let value = message.value();
        let text = value.parse::<String>().unwrap_or_else(|_| value.as_str().into());
        let mut body =
            json!({"skillId": self.skill_for(message)?, "message": {"role": "user", "content": {"text": text}}});
        message.context_id.as_deref().inspect(|context| body["contextId"] = (*context).into());
        let mut task = fetch(client, at(base, &["tasks"]), Method::POST, Some((message, body.to_string())), false)
            .await?
            .task()?;
        task.context_id = message.context_id.clone().unwrap_or_default();
        Ok(task)
    }
}

fn input_of(message: &Message) -> String {
    format!(r#"{{"input":{}}}"#, message.value().as_str())
}

async fn list(client: &Client, base: &Route, request: &ListTasksRequest) -> Result<ListTasksResponse, Error> {
    let status = match request.status {
        TaskState::Unspecified => None,
        TaskState::Completed => Some("completed"),
        TaskState::Canceled => Some("cancelled"),
        state => Some(if state.is_active() { "running" } else { "failed" }),
    };
    let offset = request.page_token.as_deref().map_or(Ok(0), str::parse::<usize>);
    let (offset, page_size) = (
        offset.map_err(|_| Error::Unusable("the page token is not this agent's".into()))?,
        request.page_size.unwrap_or(50),
    );
    let mut route = at(base, &["tasks"]);
    let filters = [("contextId", request.context_id.as_deref()), ("status", status)]
        .into_iter()
        .filter_map(|(key, value)| Some((key, value?)));
    route
        .url
        .query_pairs_mut()
        .extend_pairs(filters)
        .append_pair("limit", &page_size.to_string())
        .append_pair("offset", &offset.to_string());
    let Page { tasks, total, has_more } = fetch(client, route, Method::GET, None, false).await?.read()?;
    let next_page_token =
        if has_more && !tasks.is_empty() { (offset + tasks.len()).to_string() } else { String::new() };
    Ok(ListTasksResponse {
        tasks: tasks.into_iter().map(SimpleTask::into_task).collect(),
        next_page_token,
        page_size,
        total_size: total,
    })
}

/// The card's `url` is the root of the routes, or else that of JSON-RPC beneath it.
fn at(base: &Route, path: &[&str]) -> Route {
    let mut url: Url = base.url.clone();
    url.set_path(base.url.path().trim_end_matches('/').trim_end_matches("/a2a"));
    url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(path);
    Route { url, ..base.clone() }
}

async fn fetch(
    client: &Client,
    route: Route,
    method: Method,
    body: Option<(&Message, String)>,
    may_stream: bool,
) -> Result<Fetched, Error> {
    let mut request = Request::builder().method(method).header(CONTENT_TYPE, "application/json");
    if let Some((message, _)) = &body {
        request = request.header("idempotency-key", &message.message_id);
    }
    let request = request.body(body.map(|it| it.1).unwrap_or_default().into());
    let request = request.map_err(|_| Error::Unusable("the message's id cannot be in a header".into()))?;
    let (response, events) = client.fetch_and_pay(&route, request, may_stream).await?;
    let (mut head, body) = response.into_parts();
    let (receipt, head) = (head.extensions.remove::<Receipt>(), Head { status: head.status, headers: head.headers });
    if head.status.is_success() {
        return Ok(Fetched { body, events, receipt });
    }
    let text = text_of(&head, &body)?;
    match refusal(&head, text) {
        // A run that began and failed is a task, as it is in A2A.
        Error::Refused(refusal)
            if head.status == StatusCode::INTERNAL_SERVER_ERROR && refusal.wire_code.is_some()
                || text.contains("\"run_id\"") =>
        {
            Ok(Fetched { body, events, receipt })
        }
        Error::Refused(refusal) if head.status == StatusCode::PAYMENT_REQUIRED && client.wallet.is_none() => {
            Err(Error::Unpaid(format!("it has a price, and there is no wallet: {}", refusal.message)))
        }
        Error::Refused(mut refusal) => {
            refusal.kind = match refusal.wire_code.as_deref() {
                Some("task_not_found") => Some(ErrorKind::TaskNotFound),
                Some("invalid_state") => Some(ErrorKind::TaskNotCancelable),
                Some("invalid_input" | "invalid_request" | "skill_not_found" | "entrypoint_not_found") => {
                    Some(ErrorKind::InvalidParams)
                }
                other => other.and_then(|code| ErrorKind::identify(Some(&code.to_uppercase()), None)),
            };
            Err(Error::Refused(refusal))
        }
        other => Err(other),
    }
}

impl Fetched {
    fn read<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_json::from_slice(&self.body).map_err(|error| Error::BadAnswer(error.to_string()))
    }

    fn task(self) -> Result<fondaco_protocol::Task, Error> {
        let mut task = self.read::<SimpleTask>()?.into_task();
        add_receipt(&mut task.status.message, self.receipt.as_ref());
        Ok(task)
    }
}

pub(super) fn add_receipt(said: &mut Option<Box<Message>>, receipt: Option<&Receipt>) {
    if let Some(receipts) = receipt.and_then(|receipt| Json::of(&[receipt]).ok()) {
        said.get_or_insert_with(|| Box::new(Message::agent(Vec::new())))
            .metadata
            .insert(keys::RECEIPTS.into(), receipts);
    }
}
