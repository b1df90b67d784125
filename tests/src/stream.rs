//! Reading event streams, and making a task of them without Fondaco's own fold.

use eventsource_stream::Eventsource;
use futures_util::{StreamExt, stream::BoxStream};
use reqwest::RequestBuilder;
use serde_json::{Value, json};

use crate::{Client, Refusal, state};

/// An open stream of events, each with its id, or 0 if it has none.
pub struct Stream(BoxStream<'static, Result<(u64, Value), Refusal>>);

impl Stream {
    /// Sends the request. A refusal must come instead of a stream, not in it.
    pub async fn open(request: RequestBuilder) -> Result<Self, Refusal> {
        let response = request.send().await?;
        if response.headers()["content-type"] != "text/event-stream" {
            return Err(Client::read(response).await.unwrap_err());
        }
        let events = response.bytes_stream().eventsource().map(|event| {
            let event = event.map_err(|error| Refusal { message: error.to_string(), ..Refusal::default() })?;
            Ok((event.id.parse().unwrap_or(0), Refusal::or_result(200, serde_json::from_str(&event.data).unwrap())?))
        });
        Ok(Self(events.boxed()))
    }

    /// The next event, or how the stream broke, or `None` at its end.
    pub async fn try_next(&mut self) -> Option<Result<(u64, Value), Refusal>> {
        self.0.next().await
    }

    /// The next event, when there must be one.
    pub async fn next(&mut self) -> (u64, Value) {
        self.try_next().await.expect("the stream ended").unwrap()
    }

    /// The events up to the end, which must be clean.
    pub async fn rest(self) -> Vec<(u64, Value)> {
        self.0.map(Result::unwrap).collect().await
    }

    /// The events up to the end or a break.
    pub async fn until_broken(self) -> Vec<(u64, Value)> {
        self.0.take_while(|event| std::future::ready(event.is_ok())).map(Result::unwrap).collect().await
    }
}

/// The task that a stream's events add up to. Their ids must have no gap.
pub fn rebuild(events: &[(u64, Value)]) -> Value {
    assert!(events[0].1.get("task").is_some(), "a stream opens with its task");
    assert!(events.windows(2).all(|pair| pair[0].0 + 1 == pair[1].0), "event ids skip or repeat");
    let mut task = Value::Null;
    for (_, event) in events {
        if let Some(snapshot) = event.get("task") {
            task = snapshot.clone();
        } else if let Some(update) = event.get("statusUpdate") {
            task["status"] = update["status"].clone();
            let is_receipt = state(update) == "COMPLETED" && crate::status_text(update).starts_with("The payment is ");
            if let Some(message) = update["status"].get("message").filter(|_| state(update) != "WORKING" && !is_receipt)
            {
                task["history"].as_array_mut().unwrap().push(message.clone());
                if message["role"] == "ROLE_USER" {
                    task["status"].as_object_mut().unwrap().remove("message");
                }
            }
        } else {
            apply_artifact(&mut task, &event["artifactUpdate"]);
        }
    }
    task
}

fn apply_artifact(task: &mut Value, update: &Value) {
    let artifact = &update["artifact"];
    let held = task.as_object_mut().unwrap().entry("artifacts").or_insert(json!([])).as_array_mut().unwrap();
    match (held.iter_mut().find(|held| held["artifactId"] == artifact["artifactId"]), update["append"] == true) {
        (Some(held), true) => {
            held["parts"].as_array_mut().unwrap().extend(artifact["parts"].as_array().unwrap().clone())
        }
        (Some(held), false) => *held = artifact.clone(),
        (None, false) => held.push(artifact.clone()),
        (None, true) => panic!("a chunk extends an artifact that has not been seen"),
    }
}
