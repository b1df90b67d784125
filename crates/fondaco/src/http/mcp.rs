//! MCP: each skill as a tool. It only translates, and keeps no session, so any replica can take any request.

use std::sync::Arc;

use axum::{
    body::{Body, HttpBody},
    http::{Request, Response},
};
use base64::{Engine as _, engine::general_purpose::STANDARD};
use fondaco_mesh::{MCP_ENVELOPE, MCP_REPORT, Outcome, Status, hash_of_json};
use fondaco_pay::keys::{MCP_PAYMENT, MCP_RECEIPT};
use fondaco_protocol::{Call, Content, Error, ErrorKind, Json, Part, Task};
use futures_util::StreamExt;
use http_body_util::Full;
use parking_lot::Mutex;
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ErrorCode, Implementation, JsonObject,
        ListToolsResult, MetaObject, PaginatedRequestParams, ProgressNotificationParam, Resource, ResourceContents,
        ServerCapabilities, ServerConfig, Tool,
    },
    service::RequestContext,
    transport::streamable_http_server::{
        StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
    },
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    body::{Incoming, Received, Unread, syntax_error_in},
    exchange::Visit,
    jsonrpc,
    plain::{Followed, News, message_of, offer_of, receipt_of, request_of},
};
use crate::{
    Skill,
    engine::{Budget, Caller, Cover, Engine, Visitor},
    setup::Setup,
    tool::embedded,
};

/// In a result's `_meta`: the id by which the other bindings know its task.
const TASK_KEY: &str = "fondaco/task";
const SEVERAL: &str = "The work succeeded with several results, where the schema allows one. They follow.";

/// The server of one request, whose caller is known.
#[derive(Clone)]
struct Tools(Arc<Inner>);

struct Inner {
    engine: Arc<Engine>,
    setup: Arc<Setup>,
    agent: String,
    visitor: Visitor,
    request: Mutex<Option<(Received, Cover)>>,
}

pub(super) async fn answer(visit: &Visit<'_>, body: &mut Unread<'_, impl Incoming>) -> Response<Body> {
    let answered = async {
        let mut exchange = visit.admit().await?;
        let received = exchange.read_json(body).await?;
        if !received.text()?.trim_start().starts_with('{') {
            return Err(received
                .syntax_error()
                .unwrap_or(Error::new(ErrorKind::InvalidRequest, "The body must be one JSON-RPC object")));
        }
        let mut request = Request::post("/mcp").body(Full::new(received.bytes.clone())).expect("the path is sound");
        request.headers_mut().clone_from(&visit.head.headers);
        let memory = exchange.caller.meter().output_memory.clone();
        let Caller { visitor, mut cover, .. } = exchange.caller;
        cover.idempotency_key = super::header_text(visit.head, "idempotency-key").map(String::from);
        let (engine, agent, bytes) = (visit.engine.clone(), visit.agent.id.clone(), received.bytes.clone());
        let tools = Tools(Arc::new(Inner {
            setup: engine.hold_setup(),
            engine,
            agent,
            visitor,
            request: Mutex::new(Some((received, cover))),
        }));
        // The host, the origin and the size have been checked.
        let settings = StreamableHttpServerConfig::default()
            .disable_allowed_hosts()
            .with_max_request_body_bytes(usize::MAX)
            .with_legacy_session_mode(false)
            .with_json_response(true)
            .with_sse_keep_alive(Some(visit.setup.limits.keep_alive));
        let service =
            StreamableHttpService::new(move || Ok(tools.clone()), Arc::new(NeverSessionManager::default()), settings);
        let response = service.handle(request).await;
        match response.status().is_client_error().then(|| syntax_error_in(&bytes)).flatten() {
            Some(error) => Err(error),
            None => counted(response.map(Body::new), memory).await,
        }
    };
    answered.await.unwrap_or_else(|error| {
        jsonrpc::refusal("null", &error, body.status_of(&error).or(Some(super::status_of(&error))))
    })
}

/// The answer counts as output memory until its caller has taken it.
async fn counted(response: Response<Body>, memory: Arc<Budget>) -> Result<Response<Body>, Error> {
    let (head, body) = response.into_parts();
    let is_whole = body.size_hint().exact().is_some();
    let broken = || Error::new(ErrorKind::Internal, "Internal error");
    let mut chunks = body.into_data_stream().map(move |chunk| memory.hold(chunk.map_err(|_| broken())?.into()));
    let body =
        if is_whole { chunks.next().await.transpose()?.unwrap_or_default().into() } else { Body::from_stream(chunks) };
    Ok(Response::from_parts(head, body))
}

fn refusal(error: Error) -> ErrorData {
    ErrorData::new(ErrorCode(error.kind.code()), error.message.clone(), Some(error.details().into()))
}

fn object_of(value: Value) -> JsonObject {
    if let Value::Object(members) = value { members } else { JsonObject::new() }
}

impl Tools {
    fn caller(&self) -> Result<Caller<'_>, ErrorData> {
        let agent = self.0.setup.agent(&self.0.agent).ok_or(ErrorData::internal_error("The agent is gone", None))?;
        Caller::new(&self.0.setup, agent, self.0.visitor.clone()).map_err(refusal)
    }
}

impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        let info = ServerConfig::new(ServerCapabilities::builder().enable_tools().build());
        let Some(agent) = self.0.setup.agent(&self.0.agent) else { return info };
        let own = Implementation::new(&agent.id, &agent.card.version).with_title(&agent.card.name);
        info.with_server_info(own).with_instructions(&agent.card.description)
    }

    /// The transport checks the `Mcp-Param-*` headers against it.
    fn get_tool(&self, name: &str) -> Option<Tool> {
        let caller = self.caller().ok()?;
        caller.agent.skill(name).filter(|skill| caller.sees(skill)).map(|skill| tool_of(skill))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let caller = self.caller()?;
        Ok(ListToolsResult::with_all_items(
            caller.agent.skills.iter().filter(|it| caller.sees(it)).map(|it| tool_of(it)).collect(),
        ))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let mut caller = self.caller()?;
        let skill = caller.agent.skill(&request.name).filter(|skill| caller.sees(skill));
        let skill = skill.ok_or(ErrorData::invalid_params("There is no such tool", None))?;
        let (received, cover) =
            self.0.request.lock().take().ok_or(ErrorData::invalid_request("One call at a time", None))?;
        caller.cover = cover;
        if let Some(envelope) = context.meta.0.0.get(MCP_ENVELOPE) {
            let covered = json!({"name": request.name, "arguments": request.arguments.unwrap_or_default()});
            caller.cover.envelope = Some((envelope.as_str().unwrap_or_default().into(), hash_of_json(&covered)));
        }
        let inherited = context.meta.0.0.get("traceparent").and_then(Value::as_str).map(String::from);
        caller.cover.trace_parent = inherited.or(caller.cover.trace_parent);
        let Some(input) = skill.input_in(arguments_in(received)) else {
            return Ok(failure(format!("The arguments must match {}", skill.arguments_schema())).into());
        };
        let message = message_of(&mut caller, Some(&skill.id), input, context.meta.0.0.get(MCP_PAYMENT).cloned());
        let mut followed = match Followed::start(&self.0.engine, &mut caller, Call::Stream(request_of(message))).await {
            // A model can correct its input only if it is shown the cause.
            Err(error)
                if error.wire_code.is_none()
                    && (!error.violations.is_empty() || error.kind == ErrorKind::ContentTypeNotSupported) =>
            {
                return Ok(failure(error.message).into());
            }
            followed => followed.map_err(refusal)?,
        };
        followed.cancel_on_disconnect(&caller);
        let ended = context.ct.run_until_cancelled(follow(&mut followed, &context)).await;
        ended.ok_or(ErrorData::internal_error("The caller has gone", None))?.map_err(refusal)?;
        Ok(result_of(skill, &followed.task).into())
    }
}

/// As they were written, since a `Value` rounds long numbers.
fn arguments_in(received: Received) -> Json {
    #[derive(Deserialize)]
    struct Request {
        params: Params,
    }
    #[derive(Deserialize)]
    struct Params {
        arguments: Json,
    }
    serde_json::from_slice(&received.bytes).map_or_else(|_| json!({}).into(), |it: Request| it.params.arguments)
}

/// Each note and each chunk of text is progress.
async fn follow(followed: &mut Followed, context: &RequestContext<RoleServer>) -> Result<(), Error> {
    let Some(token) = context.meta.get_progress_token() else { return followed.finish().await };
    let mut count = 0.0;
    loop {
        let is_last = !followed.task.status.state.is_active();
        for news in followed.news.drain(..) {
            let words = match news {
                News::Progress(note) => note.text(),
                // The result is about to say it.
                News::Output(Part { content: Content::Text(chunk), .. }) if !is_last => chunk,
                _ => continue,
            };
            count += 1.0;
            let _ = context
                .peer
                .notify_progress(ProgressNotificationParam::new(token.clone(), count).with_message(words))
                .await;
        }
        if !followed.advance().await? {
            return Ok(());
        }
    }
}

fn tool_of(skill: &Skill) -> Tool {
    let mut tool = Tool::new(skill.id.to_string(), skill.card.description.clone(), object_of(skill.arguments_schema()));
    let mut result = skill.result_schema();
    if let Some(tariff) = &skill.tariff {
        // Some clients hold an error's structured content to the schema too, and x402 puts its offer there.
        let offer = json!({"required": ["x402Version", "accepts"]});
        result = result.map(|schema| json!({"type": "object", "anyOf": [embedded(schema), offer]}));
        tool.meta = Some(MetaObject(object_of(json!({"fondaco/price": tariff.price()}))));
    }
    tool.output_schema = result.map(object_of).map(Arc::new);
    tool.with_title(&skill.card.name)
}

fn failure(words: impl Into<String>) -> CallToolResult {
    CallToolResult::error(vec![ContentBlock::text(words)])
}

fn result_of(skill: &Skill, task: &Task) -> CallToolResult {
    let mut meta = JsonObject::from_iter(receipt_of(task).map(|receipt| (MCP_RECEIPT.into(), json!(receipt))));
    if let Some(mut offer) = offer_of(task) {
        offer.resource.url = format!("mcp://tool/{}", skill.id);
        offer.error.get_or_insert_with(|| "payment is required".into());
        return CallToolResult::structured_error(json!(offer)).with_meta(Some(MetaObject(meta)));
    }
    let Outcome { status, output, code, details, report, .. } = Outcome::of_task(task);
    meta.insert(TASK_KEY.into(), task.id.as_str().into());
    meta.extend(report.map(|report| (MCP_REPORT.into(), report.into())));
    meta.extend(
        code.filter(|_| status == Status::Limited)
            .map(|code| (MCP_ENVELOPE.into(), json!({"code": code, "details": details}))),
    );
    let words = task.status.message.as_ref().map(|said| said.text());
    let result = match output.filter(|_| status == Status::Finished) {
        Some(output) => {
            let said = task.status.message.iter().filter(|_| task.artifacts.is_empty()).map(|said| &said.parts);
            let lists = || task.artifacts.iter().map(|it| &it.parts).chain(said.clone());
            let mut result = CallToolResult::success(lists().flat_map(|parts| blocks_of(parts.iter())).collect());
            let (is_typed, is_data) =
                (skill.traits.output_schema.is_some(), |it: &Part| matches!(it.content, Content::Data(_)));
            // A client throws away a success that does not fit the schema.
            if is_typed && lists().flatten().any(is_data) && lists().flatten().nth(1).is_some() {
                result.content.insert(0, ContentBlock::text(SEVERAL));
                result.is_error = Some(true);
            } else if is_typed || lists().flatten().all(is_data) {
                result.structured_content = output.parse().ok().and_then(|output| skill.structured(output));
            }
            result
        }
        None if status == Status::Paused => {
            failure(format!("The agent needs more, so call again with it: {}", words.unwrap_or_default()))
        }
        None => failure(words.unwrap_or("The task was canceled.".into())),
    };
    result.with_meta(Some(MetaObject(meta)))
}

fn blocks_of<'a>(parts: impl Iterator<Item = &'a Part>) -> Vec<ContentBlock> {
    let (mut blocks, mut follows_text) = (Vec::new(), false);
    for part in parts {
        let (media_type, name) = (part.essential_media_type(), part.filename.as_deref().unwrap_or("file"));
        match (&part.content, blocks.last_mut()) {
            (Content::Text(chunk), Some(ContentBlock::Text(block))) if follows_text => block.text += chunk,
            (content, _) => blocks.push(match content {
                Content::Text(text) => ContentBlock::text(text),
                Content::Data(data) => ContentBlock::text(data.as_str()),
                Content::Raw(bytes) if media_type.starts_with("image/") => {
                    ContentBlock::image(STANDARD.encode(bytes), media_type)
                }
                Content::Raw(bytes) if media_type.starts_with("audio/") => {
                    ContentBlock::audio(STANDARD.encode(bytes), media_type)
                }
                Content::Raw(bytes) => {
                    let uri = format!(
                        "attachment:{}",
                        percent_encoding::utf8_percent_encode(name, percent_encoding::NON_ALPHANUMERIC)
                    );
                    ContentBlock::resource(
                        ResourceContents::blob(STANDARD.encode(bytes), uri).with_mime_type(media_type),
                    )
                }
                Content::Url(url) => ContentBlock::resource_link(Resource::new(url, name).with_mime_type(media_type)),
            }),
        }
        follows_text = matches!(part.content, Content::Text(_));
    }
    blocks
}
