//! When two messages are the same message.

use std::{net::IpAddr, time::Duration};

use fondaco_protocol::{Content, Error, Json, Message, Metadata, Micros, is_credential};
use fondaco_store::{Claim, Scope};
use sha2::{Digest as _, Sha256};
use uuid::{Uuid, Variant};

use super::{Caller, validation::check_id};
use crate::free_form::meaning;

/// A retry may renew these, and its credentials.
const TRACE_KEYS: [&str; 3] = ["traceparent", "tracestate", "baggage"];

pub(super) fn is_random_uuid(id: &str) -> bool {
    Uuid::try_parse(id).is_ok_and(|id| matches!(id.get_version_num(), 4 | 7) && id.get_variant() == Variant::RFC4122)
}

/// The id of a message that came with none: the same for the same idempotency key, and otherwise fresh.
pub(super) fn id_for(caller: &Caller, message: &Message) -> Result<String, Error> {
    let task = message.task_id.as_deref().unwrap_or_default();
    let can_be_guessed = |key: &str| {
        caller.peer().is_none() && caller.scope.is_anonymous() && !caller.setup.guard.local_only && !is_random_uuid(key)
    };
    let arrival = caller.arrival.as_ref().filter(|it| !can_be_guessed(&it.origin.step.idempotency_key));
    match (&caller.cover.idempotency_key, arrival) {
        (Some(key), _) if can_be_guessed(key) => Err(Error::invalid(
            "idempotency-key",
            "a repeat is handed the result, so a stranger's key must be a random UUID",
        )),
        (Some(key), _) => check_id("idempotency-key", key).map(|()| key_of(&caller.scope, &["key", task, key])),
        (None, Some(arrival)) => {
            let kind = if arrival.is_verified { "step" } else { "stranger's step" };
            Ok(key_of(&caller.scope, &[kind, task, &arrival.issuer, &arrival.origin.step.idempotency_key]))
        }
        // Of a version that a stranger claims nothing with, since no retry can have it.
        (None, None) => Ok(format!("{:032x}", rand::random::<u128>() & !(0xf << 76))),
    }
}

/// What a message claims, if it can have a duplicate at all.
pub(super) fn claim(caller: &Caller, message: &Message, now: Micros, window: Duration) -> Option<Claim> {
    let scope = &caller.scope;
    if window.is_zero() || (scope.is_anonymous() && !is_random_uuid(&message.message_id)) {
        return None;
    }
    let mut digest = Digest::default();
    for field in [&scope.agent, &scope.tenant, &scope.owner, &message.message_id] {
        digest.add(field.as_bytes());
    }
    // A duplicate is handed the task, so among strangers far more than the id has to match.
    if scope.is_anonymous() {
        match caller.visitor.address {
            // Its retry may come from another of its replicas.
            _ if let Some(peer) = caller.peer() => digest.add(format!("peer {}", peer.issuer).as_bytes()),
            Some(IpAddr::V4(address)) => digest.add(&address.octets()),
            Some(IpAddr::V6(address)) => digest.add(&address.octets()),
            None => digest.add(&[]),
        }
        digest.add_optional([&message.task_id, &message.context_id]);
        digest.add_content(message);
    }
    let fingerprint = u64::from_be_bytes(digest.0.finalize().as_chunks().0[0]);
    Some(Claim { fingerprint, expires: now.plus(window) })
}

/// Whether `message` says the same as `first`, which is from a task's history.
pub(super) fn repeats(message: &Message, first: &Message) -> bool {
    let content = |message| {
        let mut digest = Digest::default();
        digest.add_content(message);
        digest.0.finalize()
    };
    let agrees = |named: &Option<String>, actual: &Option<String>| named.is_none() || named == actual;
    agrees(&message.task_id, &first.task_id)
        && agrees(&message.context_id, &first.context_id)
        && content(message) == content(first)
}

/// A one-way hash of `fields` within `scope`, which looks like a random UUID.
pub(crate) fn key_of(scope: &Scope, fields: &[&str]) -> String {
    let mut digest = Digest::default();
    [&*scope.agent, &scope.tenant, &scope.owner].iter().chain(fields).for_each(|field| digest.add(field.as_bytes()));
    uuid::Builder::from_random_bytes(digest.0.finalize().as_chunks().0[0]).into_uuid().into()
}

#[derive(Default)]
struct Digest(Sha256);

impl Digest {
    fn add(&mut self, field: &[u8]) {
        self.add_count(field.len());
        self.0.update(field);
    }

    fn add_count(&mut self, count: usize) {
        self.0.update((count as u32).to_le_bytes());
    }

    fn add_optional(&mut self, fields: [&Option<String>; 2]) {
        for field in fields {
            self.add(field.as_deref().unwrap_or_default().as_bytes());
        }
    }

    fn add_content(&mut self, message: &Message) {
        self.add_count(message.parts.len());
        for part in &message.parts {
            let kind = match &part.content {
                Content::Text(_) => 0,
                Content::Raw(_) => 1,
                Content::Url(_) => 2,
                Content::Data(_) => 3,
            };
            self.add_count(kind);
            match &part.content {
                Content::Data(data) => self.add_json(data),
                other => self.add(other.as_bytes()),
            }
            self.add_optional([&part.filename, &part.media_type]);
            self.add_metadata(&part.metadata);
        }
        self.add_metadata(&message.metadata);
        for id in &message.reference_task_ids {
            self.add(id.as_bytes());
        }
    }

    fn add_metadata(&mut self, metadata: &Metadata) {
        let lasting = metadata.iter().filter(|(key, _)| !TRACE_KEYS.contains(&key.as_str()) && !is_credential(key));
        self.add_count(lasting.clone().count());
        for (key, value) in lasting {
            self.add(key.as_bytes());
            self.add_json(value);
        }
    }

    fn add_json(&mut self, json: &Json) {
        // A message with a value that has no meaning is refused before this.
        self.add(&meaning(json.as_str()).unwrap_or_default());
    }
}
