//! A call over A2A. It is streamed, so that the remote's task is known from the start and can be canceled.

use std::{pin::Pin, sync::Arc, time::Duration};

use fondaco_client::{Error, Escort, RemoteAgent, offer_of, receipt_of};
use fondaco_mesh::{EXTENSION, Outcome, SKILLS_EXTENSION, Status, hash_of_json};
use fondaco_protocol::{ErrorKind, Json, Message, Part, SendMessageRequest, StreamResponse, Task};
use serde_json::json;
use tokio::{
    sync::SetOnce,
    time::{sleep, timeout},
};

use super::errand::{Ending, Errand};
use crate::Schema;

/// A call that lasts this long has its task noted. Until then, a repeated turn finds that by the message's id.
const QUICK: Duration = Duration::from_millis(100);
/// How long a call that is given up waits to learn of its task, and then to cancel it.
const PATIENCE: Duration = Duration::from_secs(30);

impl Errand {
    pub(super) async fn over_a2a(
        self: &Arc<Self>,
        input: Json,
        mut halted: Pin<&mut impl Future<Output = ()>>,
    ) -> Ending {
        let agent = tokio::select! {
            agent = self.agent() => agent?,
            () = &mut halted => return Err(Error::Unreachable("the call was given up".into())),
        };
        let known = SetOnce::new_with(self.call.lock().task.clone());
        let mut following = Box::pin(self.follow(&agent, self.message(&agent, input), &known));
        let note_task = async {
            sleep(QUICK).await;
            let id = known.wait().await;
            self.note(|call| call.task = Some(id.clone()));
            std::future::pending().await
        };
        let mut ended =
            tokio::select! { ended = &mut following => Some(ended), () = halted => None, () = note_task => None };
        if self.turn.0.run.is_abandoned() {
            // The turn will run again elsewhere, and find the call under way.
            return Err(Error::Lost("the server is stopping".into()));
        }
        if ended.is_none() {
            // The message may be on its way.
            ended = tokio::select! { biased; _ = known.wait() => None, ended = &mut following => Some(ended), () = sleep(PATIENCE) => None };
        }
        drop(following);
        let id = known.into_inner();
        self.call.lock().task.clone_from(&id);
        match (ended, id) {
            (Some(Ok(ending)), _) if ending.0.status != Status::Paused => Ok(ending),
            // Nobody will answer it, pay it or read it.
            (ended, Some(id)) => {
                let canceled = cancel(&agent, &id).await.map(|task| ending_of(&task));
                match ended {
                    Some(Ok((paused, _))) => canceled.map(|(mut outcome, receipt)| {
                        outcome.status = paused.status;
                        (outcome, receipt)
                    }),
                    Some(Err(error)) if self.halt.get().is_none() || matches!(error, Error::Unpaid(_)) => Err(error),
                    _ => canceled,
                }
            }
            (ended, None) => ended.unwrap_or(Err(Error::TimedOut(PATIENCE))),
        }
    }

    pub(super) async fn cancel_earlier_run(self: Arc<Self>) {
        let id = self.call.lock().task.clone().unwrap_or_default();
        if let Err(error) = async { cancel(&self.agent().await?, &id).await }.await {
            tracing::warn!(
                task = self.turn.execution_id(),
                "a cancel was not passed on: {:?}",
                error.to_string().replace(&id, "its task")
            );
        }
    }

    async fn agent(self: &Arc<Self>) -> Result<RemoteAgent, Error> {
        let agent = self.bare_client()?.discover(&self.remote.url).await?;
        let mut named = [EXTENSION, SKILLS_EXTENSION].into_iter().filter(|uri| agent.card().extension(uri).is_some());
        named.try_fold(agent.with_header("traceparent", &self.trace_parent())?, |agent, uri| agent.with_extension(uri))
    }

    fn message(&self, agent: &RemoteAgent, input: Json) -> Message {
        let text = input.parse::<String>().ok().filter(|_| self.remote.input.as_ref().is_none_or(Schema::takes_text));
        let mut message = Message::user(self.key(), vec![text.map_or_else(|| Part::data(input), Part::text)]);
        let skill = &self.remote.skill;
        message.metadata.insert("skill".into(), json!(skill).into());
        if agent.card().extension(SKILLS_EXTENSION).is_some() {
            message.metadata.insert(SKILLS_EXTENSION.into(), json!({"skill": skill}).into());
        }
        message
    }

    /// Sends the message, or takes up the task that it has led to, and follows that to the end of its turn.
    async fn follow(&self, agent: &RemoteAgent, message: Message, known: &SetOnce<String>) -> Ending {
        let mut stream = match known.get() {
            None => {
                let mut request = SendMessageRequest::from(message);
                request.configuration.history_length = Some(0);
                agent.stream(request).await?
            }
            Some(id) => {
                self.body_hash.get_or_init(|| hash_of_json(&message));
                match agent.get(id).await? {
                    task if offer_of(&task).is_some() => agent.pay(task).await?,
                    task if task.status.state.is_active() => agent.subscribe(id).await?,
                    task => return Ok(ending_of(&task)),
                }
            }
        };
        while let Some(update) = stream.next().await? {
            match update {
                StreamResponse::Message(reply) if stream.task().id.is_empty() => {
                    return Ok(ending_of_reply(reply.into_owned()));
                }
                _ if !known.initialized() && !stream.task().id.is_empty() => drop(known.set(stream.task().id.clone())),
                _ => {}
            }
        }
        match offer_of(stream.task()) {
            Some(offer) if self.call.lock().paid == Default::default() => Err(Error::Unpaid(
                offer["error"].as_str().unwrap_or("it has a price, and the mesh has no wallet").into(),
            )),
            Some(offer) => Err(Error::BadAnswer(format!("it refused the payment: {}", offer["error"]))),
            None => Ok(ending_of(stream.task())),
        }
    }
}

fn ending_of(task: &Task) -> (Outcome, Option<fondaco_pay::Receipt>) {
    (Outcome::of_task(task), receipt_of(task))
}

fn ending_of_reply(reply: Message) -> (Outcome, Option<fondaco_pay::Receipt>) {
    let mut task = Task::default();
    (task.status.state, task.metadata) = (fondaco_protocol::TaskState::Completed, reply.metadata.clone());
    task.status.message = Some(Box::new(reply));
    ending_of(&task)
}

/// The task once it has ended, by our cancel or by itself.
async fn cancel(agent: &RemoteAgent, id: &str) -> Result<Task, Error> {
    let ended = async {
        loop {
            match agent.cancel(id).await {
                Err(error) if error.kind() == Some(ErrorKind::TaskNotCancelable) => match agent.get(id).await? {
                    task if task.status.state.is_final() => return Ok(task),
                    // Its payment is being settled.
                    _ => sleep(QUICK).await,
                },
                other => return other,
            }
        }
    };
    timeout(PATIENCE, ended).await.unwrap_or(Err(Error::TimedOut(PATIENCE)))
}
