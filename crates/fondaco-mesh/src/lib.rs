//! What passes between agents that call each other, and what each keeps of it. No I/O.

pub mod contracts;
mod envelope;
mod fault;
pub mod hub;
mod journal;
mod outcome;
mod record;
mod report;
mod token;
mod units;

use fondaco_protocol::{Json, Message};
use serde::Serialize;
use sha2::{Digest, Sha256};

pub use self::{
    envelope::{CallingStep, Envelope, Hop, LONGEST_CHAIN, Origin, Shown, Workflow},
    fault::{Fault, Limit},
    journal::{Arrival, Call, Journal, Note, Step},
    outcome::{Outcome, Status},
    record::{Record, RecordedOrigin},
    report::{Report, Reported},
    units::Spend,
};

/// The A2A extension, and the metadata key of its envelopes, reports and limits.
pub const EXTENSION: &str = "https://agboss.dev/a2a/mesh/v1";
/// The metadata key under which AGBoss names a skill.
pub const SKILLS_EXTENSION: &str = "https://agboss.dev/a2a/skills/v1";
/// The header of an envelope that covers a request's raw body.
pub const HEADER: &str = "agboss-mesh";
/// The key of an envelope in an MCP call's `_meta`.
pub const MCP_ENVELOPE: &str = "agboss.dev/mesh";
/// The key of a report in an MCP result's `_meta`.
pub const MCP_REPORT: &str = "agboss.dev/report";

/// The `bodyHash` of these bytes.
pub fn hash_of_bytes(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

/// The same for the RFC 8785 form of a value. What has no such form hashes as no bytes.
pub fn hash_of_json(value: &impl Serialize) -> String {
    // Through a `Value`, since JSON that is kept as text would be copied as it is.
    let canonical = serde_json::to_value(value).map(|value| fondaco_identity::canonical(&value));
    hash_of_bytes(&canonical.unwrap_or_default())
}

/// Takes the envelope out of a message. One that is not text reads as empty, and so as malformed.
pub fn take_envelope(message: &mut Message) -> Option<String> {
    Some(message.metadata.remove(EXTENSION)?.parse().map(|Carried { envelope }| envelope).unwrap_or_default())
}

/// Puts one in.
pub fn put_envelope(message: &mut Message, envelope: String) {
    message.metadata.insert(EXTENSION.into(), Json::of(&Carried { envelope }).expect("the model is JSON"));
}

#[derive(Serialize, serde::Deserialize)]
struct Carried {
    envelope: String,
}

/// The W3C `traceparent` of a call, in the trace of `inherited` if that is one.
pub fn trace_parent(inherited: Option<&str>, root_execution: &str, idempotency_key: &str) -> String {
    let digits = |text: &str, count: usize| hex::encode(&Sha256::digest(text)[..count / 2]);
    let is_id = |id: &&str| {
        id.len() == 32
            && id.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'))
            && id.bytes().any(|it| it != b'0')
    };
    let trace = inherited.and_then(|header| header.split('-').nth(1)).filter(is_id);
    format!("00-{}-{}-01", trace.map_or_else(|| digits(root_execution, 32), String::from), digits(idempotency_key, 16))
}
