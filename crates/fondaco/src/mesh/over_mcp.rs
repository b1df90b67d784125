//! A call to an MCP tool, in a session of its own.

use std::{pin::Pin, sync::Arc, time::Duration};

use fondaco_client::{Error, Escort, Refusal};
use fondaco_mesh::{Limit, MCP_ENVELOPE, MCP_REPORT, Outcome, Status, hash_of_json};
use fondaco_pay::{
    Receipt,
    keys::{MCP_PAYMENT, MCP_RECEIPT},
};
use fondaco_protocol::Json;
use rmcp::{
    RoleClient, ServiceError,
    model::{
        CallToolRequest, CallToolRequestParams, CallToolResult, ErrorCode, JsonObject, MetaObject, ProtocolVersion,
        RequestMetaObject, ServerResult,
    },
    service::{ClientLifecycleMode, PeerRequestOptions, RunningService, serve_client_with_lifecycle},
    transport::{
        common::client_side_sse::ExponentialBackoff,
        streamable_http_client::{StreamableHttpClientTransport, StreamableHttpClientTransportConfig},
    },
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::errand::{Ending, Errand};

const PATIENCE: Duration = Duration::from_secs(30);

type Session = RunningService<RoleClient, ()>;

impl Errand {
    pub(super) async fn over_mcp(
        self: &Arc<Self>,
        input: Json,
        mut halted: Pin<&mut impl Future<Output = ()>>,
    ) -> Ending {
        let arguments: JsonObject =
            input.parse().map_err(|_| Error::Unusable("a tool's input must be an object".into()))?;
        let session = tokio::select! {
            session = timeout(PATIENCE, self.connect()) => session.unwrap_or(Err(Error::Unreachable("it does not answer".into())))?,
            () = &mut halted => return Err(Error::Unreachable("the call was given up".into())),
        };
        let mut result = match self.call_tool(&session, &arguments, None, halted.as_mut()).await {
            // It wants some arguments as headers too, and the transport learns which from the list.
            Err(Error::Refused(refusal)) if refusal.code == Some(ErrorCode::HEADER_MISMATCH.0.into()) => {
                let _ = timeout(PATIENCE, session.list_all_tools()).await;
                self.call_tool(&session, &arguments, None, halted.as_mut()).await?
            }
            other => other?,
        };
        if let Some(offer) = offer_in(&result) {
            let paying = self.bare_client()?.sign_payment(&offer, &self.remote.url).await?;
            result = self.call_tool(&session, &arguments, Some(paying.payload()), halted).await?;
            paying.note(receipt_in(&result).as_ref()).await;
        }
        match offer_in(&result) {
            Some(offer) => Err(Error::BadAnswer(format!("it refused the payment: {}", offer["error"]))),
            None => Ok((outcome_of(&result), receipt_in(&result))),
        }
    }

    async fn connect(&self) -> Result<Session, Error> {
        let setup = self.turn.0.engine.hold_setup();
        let headers = self
            .remote
            .headers_for(&self.turn)
            .map(|(name, value)| Some((name.try_into().ok()?, value.try_into().ok()?)));
        let headers = headers
            .collect::<Option<_>>()
            .ok_or(Error::Unusable("a header has a character that is not allowed".into()))?;
        let most = setup.limits.task_size.0 as usize;
        let mut settings = StreamableHttpClientTransportConfig::with_uri(&*self.remote.url)
            .custom_headers(headers)
            .max_sse_event_size(most)
            .max_json_response_size(most)
            // That would send the call a second time.
            .reinit_on_expired_session(false);
        // Left to itself, it tries for ever to resume the answer of a server that is gone.
        let mut retries = ExponentialBackoff::default();
        retries.max_times = Some(5);
        settings.retry_config = Arc::new(retries);
        let transport = StreamableHttpClientTransport::with_client(setup.mesh.web()?, settings);
        let lifecycle = ClientLifecycleMode::Auto {
            preferred_versions: vec![ProtocolVersion::LATEST],
            legacy_version: Some(ProtocolVersion::LATEST_WITH_INITIALIZE),
        };
        // Its errors can quote the URL, which may hold a secret.
        let hidden = |error: rmcp::service::ClientInitializeError| {
            Error::Unreachable(error.to_string().replace(&self.remote.url, "its URL"))
        };
        serve_client_with_lifecycle((), transport, lifecycle).await.map_err(hidden)
    }

    async fn call_tool(
        &self,
        session: &Session,
        arguments: &JsonObject,
        payment: Option<&Value>,
        halted: Pin<&mut impl Future<Output = ()>>,
    ) -> Result<CallToolResult, Error> {
        let envelope = self.seal(hash_of_json(&json!({"name": self.remote.skill, "arguments": arguments}))).await?;
        let mut meta = JsonObject::from_iter([
            (MCP_ENVELOPE.into(), envelope.into()),
            ("traceparent".into(), self.trace_parent().into()),
        ]);
        meta.extend(payment.map(|payment| (MCP_PAYMENT.into(), payment.clone())));
        let mut params = CallToolRequestParams::new(self.remote.skill.clone()).with_arguments(arguments.clone());
        params.meta = Some(RequestMetaObject(MetaObject(meta)));
        let failed = |error| match error {
            ServiceError::McpError(error) => {
                let mut refusal = Refusal::default();
                refusal.wire_code =
                    error.data.and_then(|details| Some(details[0]["metadata"]["code"].as_str()?.into()));
                (refusal.code, refusal.message, refusal.status) =
                    (Some(error.code.0.into()), error.message.into(), 200);
                Error::Refused(Box::new(refusal))
            }
            other => Error::Lost(other.to_string().replace(&self.remote.url, "its URL")),
        };
        let request = CallToolRequest::new(params).into();
        let mut sent =
            session.send_cancellable_request(request, PeerRequestOptions::no_options()).await.map_err(failed)?;
        tokio::select! {
            answer = &mut sent.rx => match answer.unwrap_or(Err(ServiceError::TransportClosed)).map_err(failed)? {
                ServerResult::CallToolResult(result) => Ok(result),
                _ => Err(Error::BadAnswer("the tool wants an answer, which a typed call cannot give".into())),
            },
            () = halted => {
                let _ = timeout(Duration::from_secs(1), sent.cancel(None)).await;
                Err(Error::Lost("the call was given up".into()))
            }
        }
    }
}

fn text_of(result: &CallToolResult) -> String {
    Vec::from_iter(result.content.iter().filter_map(|block| Some(block.as_text()?.text.as_str()))).join("\n")
}

fn meta_of<'a>(result: &'a CallToolResult, key: &str) -> Option<&'a Value> {
    result.meta.as_ref()?.0.get(key)
}

fn receipt_in(result: &CallToolResult) -> Option<Receipt> {
    Receipt::deserialize(meta_of(result, MCP_RECEIPT)?).ok()
}

fn offer_in(result: &CallToolResult) -> Option<Value> {
    let result = Some(result).filter(|result| result.is_error == Some(true))?;
    let offer = result.structured_content.clone().or_else(|| text_of(result).parse().ok())?;
    (offer["x402Version"].is_number() && offer["accepts"].is_array()).then_some(offer)
}

fn outcome_of(result: &CallToolResult) -> Outcome {
    let mut outcome = Outcome::default();
    if result.is_error == Some(true) {
        let limit = meta_of(result, MCP_ENVELOPE).and_then(|limit| Limit::deserialize(limit).ok());
        outcome = Outcome::failed(limit.as_ref().map_or("run.failed", |limit| &limit.code), text_of(result));
        outcome.details = limit.map(|limit| limit.details).unwrap_or_default();
    } else {
        let is_text = result.content.iter().all(|block| block.as_text().is_some());
        let content = || if is_text { text_of(result).into() } else { json!(result.content) };
        (outcome.status, outcome.output) =
            (Status::Finished, Some(result.structured_content.clone().unwrap_or_else(content).into()));
    }
    outcome.report = meta_of(result, MCP_REPORT).and_then(Value::as_str).map(String::from);
    outcome
}
