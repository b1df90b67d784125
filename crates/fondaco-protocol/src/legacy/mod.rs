//! A2A 0.3, translated to and from the 1.0 model.

mod read;
mod responses;
mod write;

pub use read::{is_older_send, of_older_method, read_call};
pub use responses::read_response;
pub use write::Legacy;

/// 0.3 has two JSON forms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// That of its JSON Schema, with `kind` fields and lower-case states.
    JsonRpc,
    /// That of its protobuf definition.
    Rest,
}
