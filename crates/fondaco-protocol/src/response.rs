//! What a client gets back.

use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};

use crate::{
    AgentCard, Error, ListTasksResponse, Operation, PushConfig, Role, StreamResponse, Task, TaskState,
    call::read_params,
};

/// The result of a [`Call`](crate::Call), or one event of its stream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Response {
    /// Of a send, a stream or a subscription.
    Update(StreamResponse<'static>),
    /// Of a get or a cancel.
    Task(Task),
    /// Of a list.
    Tasks(ListTasksResponse),
    /// Of creating or getting a webhook.
    PushConfig(PushConfig),
    /// Of listing webhooks, with the token of the next page.
    PushConfigs(Vec<PushConfig>, Option<String>),
    /// Of deleting a webhook.
    Nothing,
    /// Of getting the extended card.
    Card(Box<AgentCard>),
}

#[derive(Deserialize)]
pub(crate) struct Configs<T> {
    #[serde(default = "Vec::new")]
    pub(crate) configs: Vec<T>,
    #[serde(default, rename = "nextPageToken", deserialize_with = "crate::lenient::non_empty")]
    pub(crate) next: Option<String>,
}

impl Response {
    /// Reads a result in its 1.0 JSON form.
    pub fn from_json(operation: Operation, json: &str) -> Result<Self, Error> {
        match operation {
            Operation::Send | Operation::Stream | Operation::Subscribe => read_params(json).map(Self::Update),
            Operation::Get | Operation::Cancel => read_params(json).map(Self::Task),
            Operation::List => read_params(json).map(Self::Tasks),
            Operation::CreatePushConfig | Operation::GetPushConfig => read_params(json).map(Self::PushConfig),
            Operation::ListPushConfigs => {
                read_params(json).map(|list: Configs<_>| Self::PushConfigs(list.configs, list.next))
            }
            Operation::DeletePushConfig => Ok(Self::Nothing),
            Operation::GetExtendedCard => AgentCard::from_json(json).map(Box::new).map(Self::Card),
        }
    }

    /// Reads the result of a send or a get together with its JSON-RPC envelope, in one pass over the text.
    /// `None` for any other answer: open the envelope, and use [`from_json`](Self::from_json).
    pub fn from_json_rpc(operation: Operation, json: &str) -> Option<Self> {
        #[derive(Deserialize)]
        struct Envelope<T> {
            result: T,
            error: Option<IgnoredAny>,
        }

        fn result<T: DeserializeOwned>(json: &str) -> Option<T> {
            serde_json::from_str::<Envelope<T>>(json).ok().filter(|it| it.error.is_none()).map(|it| it.result)
        }

        match operation {
            Operation::Send | Operation::Stream | Operation::Subscribe => result(json).map(Self::Update),
            Operation::Get => result(json).map(Self::Task),
            _ => None,
        }
    }
}

impl Task {
    /// Follows an update from a stream. Unlike a [`Fold`](crate::Fold) it refuses nothing, since the agent has the last word.
    pub fn follow(&mut self, update: &StreamResponse) {
        match update {
            StreamResponse::Task(task) => self.clone_from(task),
            StreamResponse::Message(_) => {}
            StreamResponse::StatusUpdate(update) => {
                self.adopt_ids(&update.task_id, &update.context_id);
                self.status.clone_from(&update.status);
                self.metadata.extend(update.metadata.clone());
                self.history.extend(
                    self.status.message.as_deref().filter(|_| self.status.state != TaskState::Working).cloned(),
                );
                self.status.message.take_if(|message| message.role == Role::User);
            }
            StreamResponse::ArtifactUpdate(update) => {
                self.adopt_ids(&update.task_id, &update.context_id);
                match self.artifacts.iter_mut().rfind(|held| held.artifact_id == update.artifact.artifact_id) {
                    Some(held) if update.append => held.parts.extend_from_slice(&update.artifact.parts),
                    Some(held) => held.clone_from(&update.artifact),
                    None => self.artifacts.push(update.artifact.clone().into_owned()),
                }
            }
        }
    }

    /// Some agents open a stream with an update, and never send the task.
    fn adopt_ids(&mut self, id: &str, context_id: &str) {
        if self.id.is_empty() {
            (self.id, self.context_id) = (id.into(), context_id.into());
        }
    }
}
