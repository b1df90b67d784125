//! Agents that call agents: declaring remotes, knowing peers, and holding one budget and one deadline across them.
//!
//! ```no_run
//! use fondaco::{Agent, Skill, Turn, mesh::Remote};
//!
//! # fn agent() -> Result<Agent, String> {
//! let ask = async |city: String, turn: Turn| turn.call::<String>("weather", &city).await;
//! Ok(Agent::new("trips")
//!     .remote(Remote::new("weather", "http://127.0.0.1:3003", "weather", "forecast").price("$0.01".parse()?))
//!     .skill(Skill::new("plan", ask).budget("$0.25".parse()?)))
//! # }
//! ```

mod calling;
mod errand;
mod error;
mod exports;
mod over_a2a;
#[cfg(feature = "mcp")]
mod over_mcp;
mod purse;
mod records;
mod remote;
mod settings;

pub use fondaco_mesh::*;
use fondaco_protocol::AgentExtension;
use serde_json::json;

pub use self::{
    error::CallError,
    records::Records,
    remote::{Protocol, Remote},
    settings::Mesh,
};
pub(crate) use self::{exports::Export, purse::Purse, records::record_in, remote::Remotes, settings::Links};
use crate::Retention;

/// What a card says of the mesh.
pub(crate) fn extension(application: &str, retention: &Retention) -> AgentExtension {
    let window = format!("PT{}S", retention.retry_window().as_secs());
    let params =
        json!({"application": application, "idempotencyRetention": window, "messageIdempotencyRetention": window});
    AgentExtension { uri: EXTENSION.into(), params: Some(params.into()), ..AgentExtension::default() }
}
