//! What a worker asks of the server in the course of a turn, and waits for.

use std::{collections::HashMap, sync::Arc};

use fondaco::{Json, Result, Turn, mesh::CallError};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::{
    sync::{Semaphore, mpsc},
    task::AbortHandle,
};

use super::{
    held::Outgoing,
    lines::{FromWorker, Kind, ToWorker},
};

/// Of one turn, until their answers have been written.
const MOST_CALLS: usize = 1024;
const MOST_READS: usize = 16;

/// One turn's.
pub(super) struct Requests {
    calls: Arc<Semaphore>,
    reads: Arc<Semaphore>,
    under_way: HashMap<u64, AbortHandle>,
}

impl Default for Requests {
    fn default() -> Self {
        let [calls, reads] = [MOST_CALLS, MOST_READS].map(Semaphore::new).map(Arc::new);
        Self { calls, reads, under_way: HashMap::new() }
    }
}

impl Requests {
    /// Sets about answering a line.
    pub(super) fn take(&mut self, turn: Turn, line: FromWorker, outbox: mpsc::UnboundedSender<Outgoing>) -> Result {
        let (id, request) = (line.turn, line.request);
        if line.kind == Kind::DropCall {
            self.under_way.remove(&request).inspect(AbortHandle::abort);
            return Ok(());
        }
        let places = if line.kind == Kind::Call { &self.calls } else { &self.reads };
        let place = places.clone().try_acquire_owned().or(Err("the worker makes too many requests at once"))?;
        let answering = tokio::spawn(async move {
            let value = answer(&turn, line).await.unwrap_or_else(|_| Value::Null.into());
            let _ = outbox.send((ToWorker::Answer { turn: id, request, value }.encode(), Some(place)));
        });
        if self.under_way.len() >= 2 * MOST_CALLS {
            self.under_way.retain(|_, answering| !answering.is_finished());
        }
        self.under_way.insert(request, answering.abort_handle());
        Ok(())
    }
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Called {
    Output(Json),
    Error(Value),
}

async fn answer(turn: &Turn, line: FromWorker) -> Result<Json> {
    Ok(match line.kind {
        Kind::Artifacts => Json::of(&turn.artifacts().await?),
        Kind::ContextHistory => Json::of(&turn.context_history().await?),
        Kind::Allowance => {
            Json::of(&json!({"budget": turn.budget_left(), "seconds": turn.time_left().map(|it| it.as_secs_f64())}))
        }
        _ => Json::of(
            &turn
                .call(&line.name, &line.input)
                .await
                .map_or_else(|error| Called::Error(describe(&error)), Called::Output),
        ),
    }?)
}

fn describe(error: &CallError) -> Value {
    let limit = if let CallError::Limit(limit) = error { Some(limit) } else { None };
    json!({"code": error.code(), "message": error.to_string(), "limit": limit})
}
