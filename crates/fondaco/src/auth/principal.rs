//! Who a caller is, and what it may do.

use std::{
    net::{IpAddr, SocketAddr},
    str::FromStr,
};

use axum::http::{HeaderMap, Method};
use fondaco_protocol::{Error, ErrorKind, Json, Metadata};
use serde::{Deserialize, Serialize};

/// The owner of all tasks where callers are trusted.
pub(crate) const TRUSTED_OWNER: &str = "*";

/// A caller who is known. Its tasks belong to its tenant and owner, and look like unknown ids to anyone else.
#[must_use]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Principal {
    /// The customer. Its callers share its limits. It may be empty.
    pub tenant: String,
    /// The caller, within its tenant.
    pub owner: String,
    /// For the agent to read. They are stored with each of the caller's messages, so put no secret here.
    pub values: Metadata,
    /// Whether the caller is an agent that the operator trusts.
    pub trusted_peer: bool,
    /// The mesh peer whose signed envelope each of its messages must come in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signs_as: Option<String>,
    /// What it may do.
    pub rights: Rights,
    /// Set on purpose, so that an owner that is empty by mistake is refused.
    #[serde(skip)]
    pub(crate) is_anonymous: bool,
}

impl Principal {
    /// An owner with no tenant, who may do everything.
    pub fn new(owner: impl Into<String>) -> Self {
        Self { owner: owner.into(), ..Self::default() }
    }

    /// A stranger, for a resolver that lets some in. A task's id is then the secret that opens it.
    pub fn anonymous() -> Self {
        Self { is_anonymous: true, ..Self::default() }
    }

    /// Sets the tenant.
    pub fn tenant(self, tenant: impl Into<String>) -> Self {
        Self { tenant: tenant.into(), ..self }
    }

    /// Adds a value for the agent.
    pub fn value(mut self, name: impl Into<String>, value: impl Into<Json>) -> Self {
        self.values.insert(name.into(), value.into());
        self
    }

    /// Marks it as a trusted peer.
    pub fn trusted_peer(self) -> Self {
        Self { trusted_peer: true, ..self }
    }

    /// Takes its messages only in envelopes that this mesh peer has signed.
    pub fn signs_as(self, peer: impl Into<String>) -> Self {
        Self { signs_as: Some(peer.into()), ..self }
    }

    /// Sets its rights.
    pub fn rights(self, rights: Rights) -> Self {
        Self { rights, ..self }
    }

    /// Why it cannot own tasks, if it cannot.
    pub fn fault(&self) -> Option<&'static str> {
        let is_name = |name: &str| name.len() <= 256 && !name.contains(char::is_control);
        if self.is_anonymous {
            return (!self.tenant.is_empty() || !self.owner.is_empty())
                .then_some("an anonymous caller has no tenant or owner");
        }
        let is_sound =
            is_name(&self.tenant) && is_name(&self.owner) && !["", TRUSTED_OWNER].contains(&self.owner.as_str());
        (!is_sound)
            .then_some("an owner is not empty or `*`, and like a tenant has up to 256 bytes and no control character")
    }
}

/// What a caller may do. Where there is no list, there is no restriction.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rights {
    /// Ids of agents.
    pub agents: Option<Vec<String>>,
    /// Ids of skills, each of any agent or as `AGENT/SKILL`. Tasks of other skills look like unknown ids.
    pub skills: Option<Vec<String>>,
    /// Kinds of operation.
    pub operations: Option<Vec<Right>>,
}

/// A kind of operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Right {
    /// Start tasks, and see how they turn out.
    Send,
    /// Answer a task that has paused.
    Answer,
    /// Get, list and follow tasks.
    Read,
    /// Cancel tasks.
    Cancel,
    /// Add, read and remove webhooks, which get a task's events.
    Webhooks,
}

impl Right {
    /// As it is written in configuration.
    pub fn name(self) -> &'static str {
        ["send", "answer", "read", "cancel", "webhooks"][self as usize]
    }
}

impl FromStr for Right {
    type Err = serde::de::value::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::deserialize(serde::de::value::StrDeserializer::new(name))
    }
}

impl Rights {
    /// Says so if they name an agent or a skill that is not among these ids of agents, each with those of its skills.
    pub fn fault_among(&self, agents: &[(&str, Vec<&str>)]) -> Option<String> {
        let is_skill = |named: &str| {
            let (agent, skill) = named.split_once('/').map_or((None, named), |(agent, skill)| (Some(agent), skill));
            agents.iter().any(|(id, skills)| agent.is_none_or(|it| it == *id) && skills.contains(&skill))
        };
        let agent = self.agents.iter().flatten().find(|id| agents.iter().all(|it| it.0 != *id)).map(|id| ("agent", id));
        let (kind, id) = agent.or(self.skills.iter().flatten().find(|id| !is_skill(id)).map(|id| ("skill", id)))?;
        Some(format!("a caller's rights name the {kind} {id:?}, and there is none"))
    }

    pub(crate) fn has_agent(&self, agent: &str) -> bool {
        self.agents.as_ref().is_none_or(|agents| agents.iter().any(|it| it == agent))
    }

    pub(crate) fn has_skill(&self, agent: &str, skill: &str) -> bool {
        let names_it = |named: &String| named == skill || named.split_once('/') == Some((agent, skill));
        self.skills.as_ref().is_none_or(|skills| skills.iter().any(names_it))
    }

    pub(crate) fn has(&self, right: Right) -> bool {
        self.operations.as_ref().is_none_or(|rights| rights.contains(&right))
    }
}

/// What a resolver sees of a request. Its body has not been read.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CallerRequest {
    /// The id of the agent that is called. There is none for the directory.
    pub agent: Option<String>,
    /// The HTTP method.
    pub method: Method,
    /// The path. It can hold a task's id, so keep it out of logs.
    pub path: String,
    /// The headers.
    pub headers: HeaderMap,
    /// The other end of the connection.
    pub peer: Option<SocketAddr>,
    /// The caller's address: the peer's, or the one that a trusted proxy forwards for.
    pub address: Option<IpAddr>,
}

/// A resolver's refusal. The caller reads the reason.
#[derive(Clone, Debug)]
pub struct Denial(pub(crate) Error);

impl Denial {
    /// The caller is not known: 401, with `challenge`, such as `Bearer`, in `WWW-Authenticate`.
    pub fn unauthenticated(reason: impl Into<String>, challenge: impl Into<String>) -> Self {
        Self(Error::new(ErrorKind::Unauthenticated, reason.into()).with_header("www-authenticate", challenge))
    }

    /// The caller is known, and may not call: 403.
    pub fn forbidden(reason: impl Into<String>) -> Self {
        Self(Error::new(ErrorKind::CallerForbidden, reason.into()))
    }

    /// It cannot be told now who the caller is: 503, and the caller may try again.
    pub fn unavailable(reason: impl Into<String>) -> Self {
        Self(Error::new(ErrorKind::Unavailable, reason.into()))
    }
}
