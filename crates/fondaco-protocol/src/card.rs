//! How an agent describes itself.

use serde::{Deserialize, Serialize};

use crate::{Json, Version, lenient};

/// What an agent is, what it can do, and where to call it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct AgentCard {
    /// A name for people.
    pub name: String,
    /// What the agent is for.
    pub description: String,
    /// Where and how to call, best first.
    pub supported_interfaces: Vec<AgentInterface>,
    /// Who runs the agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider: Option<AgentProvider>,
    /// The agent's own version.
    pub version: String,
    /// Where its manual is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub documentation_url: Option<String>,
    /// Where its icon is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub icon_url: Option<String>,
    /// The optional parts of the protocol that it supports.
    pub capabilities: AgentCapabilities,
    /// Media types that skills take unless they say otherwise.
    pub default_input_modes: Vec<String>,
    /// Media types that skills give unless they say otherwise.
    pub default_output_modes: Vec<String>,
    /// What it can do.
    pub skills: Vec<AgentSkill>,
    /// For 0.3 clients: where to call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// For 0.3 clients: the version spoken there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol_version: Option<String>,
    /// For 0.3 clients: the binding spoken there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preferred_transport: Option<String>,
    /// For 0.3 clients: every way to call.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub additional_interfaces: Vec<LegacyInterface>,
    /// For 0.3 clients: whether there is an extended card.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub supports_authenticated_extended_card: Option<bool>,
}

impl AgentCard {
    /// The card as 1.0 alone defines it.
    #[must_use]
    pub fn without_legacy_fields(self) -> Self {
        let (url, protocol_version, preferred_transport, additional_interfaces, supports_authenticated_extended_card) =
            Default::default();
        Self {
            url,
            protocol_version,
            preferred_transport,
            additional_interfaces,
            supports_authenticated_extended_card,
            ..self
        }
    }
}

/// One way to call an agent in 0.3.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LegacyInterface {
    /// The address.
    pub url: String,
    /// The binding.
    pub transport: String,
}

/// One way to call an agent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct AgentInterface {
    /// The address.
    pub url: String,
    /// `JSONRPC`, `GRPC` or `HTTP+JSON`.
    pub protocol_binding: String,
    /// The A2A version spoken there.
    pub protocol_version: String,
    /// What to put in each request's `tenant`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
}

impl AgentInterface {
    /// This binding and version, at `url`.
    pub fn new(url: impl Into<String>, binding: &str, version: Version) -> Self {
        Self {
            url: url.into(),
            protocol_binding: binding.into(),
            protocol_version: version.name().into(),
            tenant: None,
        }
    }
}

/// Who runs an agent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentProvider {
    /// The organisation's name.
    pub organization: String,
    /// Its website.
    pub url: String,
}

/// The optional parts of the protocol that an agent supports.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct AgentCapabilities {
    /// Whether it streams.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub streaming: Option<bool>,
    /// Whether it calls webhooks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub push_notifications: Option<bool>,
    /// Whether known callers can get a fuller card.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extended_agent_card: Option<bool>,
    /// The extensions that it supports.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub extensions: Vec<AgentExtension>,
}

/// An extension that an agent supports.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentExtension {
    /// Names the extension.
    pub uri: String,
    /// How this agent uses it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub description: String,
    /// Whether callers must understand it.
    #[serde(skip_serializing_if = "lenient::is_false")]
    pub required: bool,
    /// The extension's own settings.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub params: Option<Json>,
}

/// One thing that an agent can do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct AgentSkill {
    /// What a message names in `metadata.skill`.
    pub id: String,
    /// A name for people.
    pub name: String,
    /// What the skill does.
    pub description: String,
    /// Keywords.
    pub tags: Vec<String>,
    /// Sample requests.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub examples: Vec<String>,
    /// Media types that it takes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub input_modes: Vec<String>,
    /// Media types that it gives.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub output_modes: Vec<String>,
}
