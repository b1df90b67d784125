//! Put an agent on the network over A2A, and keep every task through a crash.
//!
//! ```no_run
//! use fondaco::{Agent, Skill};
//!
//! #[tokio::main]
//! async fn main() -> Result<(), fondaco::StartError> {
//!     Agent::new("shouter")
//!         .skill(Skill::new("shout", async |text: String| text.to_uppercase()))
//!         .serve("127.0.0.1:3002")
//!         .await
//! }
//! ```
//!
//! A [`Skill`] is an async function of [`Input`]s that returns an [`Output`]. Through a [`Turn`] it streams, reads the
//! conversation and saves state; with a [`Stop`] it asks, rejects or fails. A [`Server`] holds the settings.

mod agent;
mod auth;
mod banner;
mod batcher;
mod engine;
mod extension;
mod free_form;
mod handler;
mod http;
#[cfg(feature = "iroh")]
mod iroh;
mod keys;
pub mod mesh;
pub mod operator;
pub mod pay;
mod process;
mod quota;
mod schema;
mod server;
mod service;
mod settings;
mod setup;
mod skill;
mod stop;
pub mod testing;
#[cfg(feature = "mcp")]
mod tool;
mod turn;
mod upstream;

#[cfg(feature = "iroh")]
pub use self::iroh::Iroh;
pub use agent::Agent;
pub use auth::{
    ApiKeys, CallerRequest, Denial, IssuedKey, Jwt, Principal, Right, Rights, Senders, SignedRequests, api_key_fault,
};
pub use bytesize::ByteSize;
pub use extension::Extension;
pub use fondaco_client::{self as client, Destination};
pub use fondaco_identity::{self as identity, Identity};
pub use fondaco_protocol::{self as protocol, Artifact, Content, Json, Message, Part, Role, Task, TaskState};
pub use handler::{Data, Handler, Input, Output, Reply};
pub use keys::{default_key_file, web_did};
pub use process::{log_json_to_stderr, log_to_stderr};
pub use quota::{Quota, Rate};
pub use schema::{Schema, SchemaError};
pub use server::{Server, StartError};
pub use service::{Listening, Service};
pub use settings::{Callers, Limits, Retention};
pub use skill::Skill;
pub use stop::{Result, Stop};
pub use turn::Turn;
pub use upstream::Upstream;
