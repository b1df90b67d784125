//! The typed routes: `execute`, `resume` and `cancel`.

use fondaco_mesh::{Limit, Outcome, Status};
use fondaco_protocol::Json;
use http::{Request, StatusCode, header::CONTENT_TYPE};
use serde::Serialize;
use serde_json::json;

use crate::{Client, Error, outbound::Head, wire};

/// What to run.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Execute {
    /// The input.
    pub input: Json,
    /// The skill. It may be left out if the agent has only one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<String>,
    /// The conversation of an earlier run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thread_id: Option<String>,
    /// With one, the same request starts no second run, and is tried again after a passing fault.
    #[serde(skip)]
    pub idempotency_key: Option<String>,
}

impl Execute {
    /// A run of this skill.
    pub fn new(start: impl Into<String>, input: impl Into<Json>) -> Self {
        Self { input: input.into(), start: Some(start.into()), thread_id: None, idempotency_key: None }
    }
}

impl Client {
    /// Runs a skill until it ends or pauses. `base` is where the three routes are, such as `http://host/a2a`.
    pub async fn execute(&self, base: &str, request: &Execute) -> Result<Outcome, Error> {
        self.post_typed(base, "execute", request, request.idempotency_key.as_deref()).await
    }

    /// Answers one of an outcome's `pause_ids`.
    pub async fn resume(&self, base: &str, pause_id: &str, decision: impl Into<Json>) -> Result<Outcome, Error> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Resume<'a> {
            pause_id: &'a str,
            decision: Json,
        }
        self.post_typed(base, "resume", &Resume { pause_id, decision: decision.into() }, None).await
    }

    /// Cancels what is running or paused in a conversation.
    pub async fn cancel_thread(&self, base: &str, thread_id: &str) -> Result<Outcome, Error> {
        self.post_typed(base, "cancel", &json!({"threadId": thread_id}), None).await
    }

    async fn post_typed(
        &self,
        base: &str,
        route: &str,
        body: &impl Serialize,
        key: Option<&str>,
    ) -> Result<Outcome, Error> {
        let request =
            Request::post(format!("{}/{route}", base.trim_end_matches('/'))).header(CONTENT_TYPE, "application/json");
        let request = key.into_iter().fold(request, |request, key| request.header("idempotency-key", key));
        let request = request.body(serde_json::to_vec(body).expect("the model is JSON").into());
        let request = request.map_err(|error| Error::Unusable(format!("the URL or the key is wrong: {error}")))?;
        let may_repeat =
            |error: &Error| matches!(error, Error::Unreachable(_)) || (key.is_some() && error.is_passing());
        let mut may_have_arrived = false;
        for tries in 0..self.shared.settings.retries {
            match self.fetch(request.clone()).await.and_then(read_outcome) {
                Err(error) if may_repeat(&error) => {
                    may_have_arrived |= !matches!(error, Error::Unreachable(_));
                    tokio::time::sleep(error.pause(tries)).await;
                }
                other => return other,
            }
        }
        read_outcome(self.fetch(request).await.map_err(|error| error.after_a_try(may_have_arrived))?)
    }
}

fn read_outcome(response: http::Response<bytes::Bytes>) -> Result<Outcome, Error> {
    let (head, body) = response.into_parts();
    let head = Head { status: head.status, headers: head.headers };
    let text = wire::text_of(&head, &body)?;
    if head.status.is_success() {
        return serde_json::from_str(text).map_err(|error| Error::BadAnswer(error.to_string()));
    }
    let limit = serde_json::from_str(text).ok().and_then(|limit: Limit| Some((limit.words()?, limit)));
    match limit {
        Some((words, Limit { code, details })) => {
            let mut outcome = Outcome::failed(&code, words);
            (outcome.status, outcome.details) = (Status::Limited, details);
            Ok(outcome)
        }
        None if head.status == StatusCode::PAYMENT_REQUIRED && !head.headers.contains_key("payment-response") => {
            Err(Error::Unpaid("it has a price, and there is no wallet".into()))
        }
        None => Err(wire::refusal(&head, text)),
    }
}
