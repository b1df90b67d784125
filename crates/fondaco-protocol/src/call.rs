//! The eleven operations, whatever binding and version they come in.

use serde::{Serialize, Serializer, de::DeserializeOwned};

use crate::{Error, GetTaskRequest, ListTasksRequest, PushConfig, PushConfigRequest, SendMessageRequest, TaskRequest};

/// An operation, without its parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is the `Call` of the same name")]
pub enum Operation {
    Send,
    Stream,
    Get,
    List,
    Cancel,
    Subscribe,
    CreatePushConfig,
    GetPushConfig,
    ListPushConfigs,
    DeletePushConfig,
    GetExtendedCard,
}

impl Operation {
    /// Each operation with its method in 1.0 and in 0.3, which has no list.
    const METHODS: [(Self, &str, Option<&str>); 11] = [
        (Self::Send, "SendMessage", Some("message/send")),
        (Self::Stream, "SendStreamingMessage", Some("message/stream")),
        (Self::Get, "GetTask", Some("tasks/get")),
        (Self::List, "ListTasks", None),
        (Self::Cancel, "CancelTask", Some("tasks/cancel")),
        (Self::Subscribe, "SubscribeToTask", Some("tasks/resubscribe")),
        (Self::CreatePushConfig, "CreateTaskPushNotificationConfig", Some("tasks/pushNotificationConfig/set")),
        (Self::GetPushConfig, "GetTaskPushNotificationConfig", Some("tasks/pushNotificationConfig/get")),
        (Self::ListPushConfigs, "ListTaskPushNotificationConfigs", Some("tasks/pushNotificationConfig/list")),
        (Self::DeletePushConfig, "DeleteTaskPushNotificationConfig", Some("tasks/pushNotificationConfig/delete")),
        (Self::GetExtendedCard, "GetExtendedAgentCard", Some("agent/getAuthenticatedExtendedCard")),
    ];

    /// Every operation.
    pub fn all() -> impl Iterator<Item = Self> {
        Self::METHODS.into_iter().map(|(operation, ..)| operation)
    }

    /// Its JSON-RPC or gRPC method in a version, if that has it.
    pub fn method(self, version: Version) -> Option<&'static str> {
        let (_, current, legacy) = Self::METHODS[self as usize];
        if version == Version::Current { Some(current) } else { legacy }
    }

    /// The operation of a JSON-RPC or gRPC method, and the version that has this method.
    pub fn of_method(method: &str) -> Option<(Self, Version)> {
        Self::METHODS.iter().find_map(|(operation, current, legacy)| match method {
            _ if method == *current => Some((*operation, Version::Current)),
            _ => (Some(method) == *legacy).then_some((*operation, Version::Legacy)),
        })
    }
}

/// A version of A2A.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    /// 1.0.
    Current,
    /// 0.3.
    Legacy,
}

impl Version {
    /// Reads an `A2A-Version`. The patch number does not count, and nothing means 0.3.
    pub fn parse(text: &str) -> Option<Self> {
        let names = |version: &Self| {
            text.strip_prefix(version.name()).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        [Self::Current, Self::Legacy].into_iter().find(names).or(text.is_empty().then_some(Self::Legacy))
    }

    /// As it is written in `A2A-Version` and in cards.
    pub fn name(self) -> &'static str {
        match self {
            Self::Current => "1.0",
            Self::Legacy => "0.3",
        }
    }
}

/// An operation with its parameters, which are what it serialises as.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Call {
    /// Sends a message and gets one answer.
    Send(SendMessageRequest),
    /// Sends a message and gets a stream.
    Stream(SendMessageRequest),
    /// Reads a task.
    Get(GetTaskRequest),
    /// Lists tasks.
    List(ListTasksRequest),
    /// Ends a task.
    Cancel(TaskRequest),
    /// Follows a task.
    Subscribe(TaskRequest),
    /// Adds a webhook to a task, or replaces one.
    CreatePushConfig(PushConfig),
    /// Reads a webhook.
    GetPushConfig(PushConfigRequest),
    /// Lists a task's webhooks.
    ListPushConfigs(PushConfigRequest),
    /// Removes a webhook.
    DeletePushConfig(PushConfigRequest),
    /// Reads the card for known callers.
    #[serde(serialize_with = "no_params")]
    GetExtendedCard,
}

fn no_params<S: Serializer>(serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map([("", ""); 0])
}

impl Call {
    /// Its operation.
    pub fn operation(&self) -> Operation {
        match self {
            Self::Send(_) => Operation::Send,
            Self::Stream(_) => Operation::Stream,
            Self::Get(_) => Operation::Get,
            Self::List(_) => Operation::List,
            Self::Cancel(_) => Operation::Cancel,
            Self::Subscribe(_) => Operation::Subscribe,
            Self::CreatePushConfig(_) => Operation::CreatePushConfig,
            Self::GetPushConfig(_) => Operation::GetPushConfig,
            Self::ListPushConfigs(_) => Operation::ListPushConfigs,
            Self::DeletePushConfig(_) => Operation::DeletePushConfig,
            Self::GetExtendedCard => Operation::GetExtendedCard,
        }
    }

    /// Reads parameters in their 1.0 JSON form.
    pub fn from_json(operation: Operation, params: &str) -> Result<Self, Error> {
        match operation {
            Operation::Send => read_params(params).map(Self::Send),
            Operation::Stream => read_params(params).map(Self::Stream),
            Operation::Get => read_params(params).map(Self::Get),
            Operation::List => read_params(params).map(Self::List),
            Operation::Cancel => read_params(params).map(Self::Cancel),
            Operation::Subscribe => read_params(params).map(Self::Subscribe),
            Operation::CreatePushConfig => read_params(params).map(Self::CreatePushConfig),
            Operation::GetPushConfig => read_params(params).map(Self::GetPushConfig),
            Operation::ListPushConfigs => read_params(params).map(Self::ListPushConfigs),
            Operation::DeletePushConfig => read_params(params).map(Self::DeletePushConfig),
            Operation::GetExtendedCard => Ok(Self::GetExtendedCard),
        }
    }
}

/// Reads the JSON of a call's parameters. An error names the field.
pub fn read_params<T: DeserializeOwned>(params: &str) -> Result<T, Error> {
    if !params.trim_start().starts_with('{') {
        return Err(Error::invalid("params", "expected an object"));
    }
    // Tracking the path is slow, so it is done only to explain a failure.
    serde_json::from_str(params).or_else(|_| {
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(params)).map_err(|error| {
            let field = Some(error.path().to_string()).filter(|path| path != ".").unwrap_or("params".into());
            let cause = error.into_inner().to_string();
            Error::invalid(field, cause.rsplit_once(" at line ").map_or(&*cause, |split| split.0))
        })
    })
}
