//! The A2A 1.0 data model, its JSON forms in 1.0 and 0.3, and the fold that turns a log of events into a task. No I/O.

mod call;
mod card;
mod error;
mod event;
mod fold;
mod json;
pub mod legacy;
mod lenient;
mod message;
mod operations;
mod part;
mod pem;
#[cfg(feature = "grpc")]
pub mod proto;
mod push;
mod response;
mod security;
mod task;
mod time;
mod value;

pub use call::{Call, Operation, Version, read_params};
pub use card::{
    AgentCapabilities, AgentCard, AgentExtension, AgentInterface, AgentProvider, AgentSkill, LegacyInterface,
    RETRIES_EXTENSION,
};
pub use error::{Error, ErrorKind, FieldViolation};
pub use event::{Event, TurnRequest};
pub use fold::{Fold, IllegalEvent, Lifecycle};
pub use json::{Json, Metadata, is_credential, nests_deeper_than, without_credentials};
pub use message::{Message, Role};
pub use operations::{
    ArtifactUpdate, GetTaskRequest, ListTasksRequest, ListTasksResponse, SendMessageConfiguration, SendMessageRequest,
    StatusUpdate, StreamResponse, TaskRequest,
};
pub use part::{Content, Part};
pub use pem::tidy_pem;
pub use push::{Authentication, PushConfig, PushConfigRequest};
pub use response::Response;
pub use security::SecurityScheme;
pub use task::{Artifact, Task, TaskState, TaskStatus};
pub use time::{Micros, Timestamp};
