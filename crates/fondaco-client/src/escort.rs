//! What goes with the calls that one agent makes for its own task.

use async_trait::async_trait;
use fondaco_mesh::{hash_of_json, put_envelope};
use fondaco_pay::Quote;
use fondaco_protocol::Call;

use crate::{Client, Error};

/// Signs one call's requests, and has a say in its payment. A server gives one to each call that a turn makes.
#[async_trait]
pub trait Escort: Send + Sync {
    /// The call's idempotency key.
    fn key(&self) -> &str;

    /// A fresh mesh envelope for a request with this hash. Each try gets its own.
    async fn seal(&self, body_hash: String) -> Result<String, Error>;

    /// Whether a payment for `task` may be signed, or why not.
    async fn allow(&self, quote: &Quote, task: Option<&str>) -> Result<(), String>;
}

impl Client {
    /// The call with an envelope in its message, if it has a message and there is an escort.
    pub(crate) async fn escorted(&self, call: &Call) -> Result<Option<Call>, Error> {
        let Some(escort) = &self.escort else { return Ok(None) };
        let mut call = call.clone();
        if let Call::Send(request) | Call::Stream(request) = &mut call {
            let envelope = escort.seal(hash_of_json(&request.message)).await?;
            put_envelope(&mut request.message, envelope);
        }
        Ok(Some(call))
    }
}
