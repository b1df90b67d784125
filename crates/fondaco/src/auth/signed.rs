//! Requests that their sender's DID has signed.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use fondaco_client::{Dids, Outbound};
use fondaco_identity::{
    Identity, PublicKey,
    envelope::{self, Envelope, SKEW_MILLIS},
};
use fondaco_protocol::{AgentExtension, Error, ErrorKind, Micros};
use serde_json::{Value, json};

/// Who may sign.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Senders {
    /// Any DID that can be resolved. Anyone can make one, so these callers have the limits of their address.
    Any,
    /// These DIDs.
    Listed(HashSet<String>),
}

/// Demands that every write be signed by a DID, which then owns the task.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SignedRequests {
    /// Who may sign.
    pub senders: Senders,
    /// Whether the signature also names the agent's DID, so that it is of no use at another. By default it does.
    pub audience: bool,
    /// Whether reads must be signed too. By default a task's id opens it, unless the server takes credentials.
    pub reads: bool,
    /// The keys of DIDs that cannot be resolved, or are not to be.
    pub pins: HashMap<String, Vec<PublicKey>>,
}

impl SignedRequests {
    /// From these senders, with default settings.
    pub fn new(senders: Senders) -> Self {
        Self { senders, audience: true, reads: false, pins: HashMap::new() }
    }
}

pub(crate) struct Verifier {
    pub(crate) settings: SignedRequests,
    dids: Dids,
}

impl Verifier {
    pub(crate) fn new(settings: SignedRequests, outbound: Arc<Outbound>) -> Self {
        Self { dids: Dids::new(outbound, settings.pins.clone()), settings }
    }

    pub(super) fn extension(&self, did: &str) -> AgentExtension {
        let audience = if self.settings.audience { Value::from(did) } else { false.into() };
        AgentExtension {
            uri: envelope::EXTENSION.into(),
            description: "Requests are signed by their sender's DID".into(),
            required: true,
            params: Some(
                json!({"audience": audience, "reads": if self.settings.reads { "signed" } else { "open" }}).into(),
            ),
        }
    }

    /// A refusal, which names the preimage that `agent` expects.
    pub(crate) fn refusal(&self, cause: impl std::fmt::Display, agent: &Identity) -> Error {
        let preimage = envelope::expected_preimage(self.settings.audience.then(|| agent.did()));
        Error::new(ErrorKind::EnvelopeRefused, format!("{cause}. This agent expects a signature over {preimage}"))
    }

    /// Checks all but the nonce, and the cheapest first.
    pub(crate) async fn check(&self, envelope: &Envelope, agent: &Identity) -> Result<(), Error> {
        let refuse = |cause: &str| Err(self.refusal(cause, agent));
        let Envelope { sender, key, .. } = envelope;
        if !envelope.is_fresh(Micros::now()) {
            return refuse(&format!(
                "The envelope's timestamp is more than {} s from this server's clock",
                SKEW_MILLIS / 1000
            ));
        }
        let is_signed = match self.settings.audience {
            // After a rotation, a did:key that the agent had stays its name for a while.
            true => agent.dids().any(|did| envelope.is_signed_for(Some(did))),
            false => envelope.is_signed_for(None),
        };
        if !is_signed {
            return refuse("The envelope's signature is not of this request, or not for this audience");
        }
        // Only now, so that the list is not shown to those who cannot sign, and before anything is fetched.
        if matches!(&self.settings.senders, Senders::Listed(dids) if !dids.contains(sender)) {
            return Err(Error::new(ErrorKind::CallerForbidden, "The envelope's sender may not call this agent"));
        }
        match self.dids.owns(sender, key).await {
            Ok(true) => Ok(()),
            Ok(false) => refuse("The envelope's key is not its sender's"),
            // The cause would tell a stranger about our network.
            Err(cause) => {
                tracing::info!("{:?}", cause.to_string());
                refuse("The envelope's sender cannot be resolved")
            }
        }
    }
}
