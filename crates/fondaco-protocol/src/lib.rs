//! The A2A 1.0 data model, its JSON form, and the fold that turns a log of events into a task. No I/O.

mod card;
mod error;
mod event;
mod fold;
mod json;
mod lenient;
mod message;
mod operations;
mod part;
mod task;
mod time;

pub use card::{AgentCapabilities, AgentCard, AgentExtension, AgentInterface, AgentProvider, AgentSkill};
pub use error::{Error, ErrorKind, FieldViolation};
pub use event::{Event, TurnRequest};
pub use fold::{Fold, IllegalEvent, Lifecycle};
pub use json::{Json, Metadata, nests_deeper_than};
pub use message::{Message, Role};
pub use operations::{
    ArtifactUpdate, GetTaskRequest, ListTasksRequest, ListTasksResponse, SendMessageConfiguration, SendMessageRequest,
    StatusUpdate, StreamResponse, TaskRequest,
};
pub use part::{Content, Part};
pub use task::{Artifact, Task, TaskState, TaskStatus};
pub use time::{Micros, Timestamp};

/// The protocol version that this model describes, as it is written in `A2A-Version`.
pub const VERSION: &str = "1.0";
