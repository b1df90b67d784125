//! How an agent describes itself.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Error, Json, Version, call::read_params, lenient};

/// The extension by which an agent promises that a message sent again within `params.seconds` starts no second run.
pub const RETRIES_EXTENSION: &str = "urn:fondaco:retries:v1";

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
    /// Ways to present credentials, by name.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub security_schemes: Value,
    /// Sets of those, of which a caller needs one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub security_requirements: Vec<Value>,
    /// Media types that skills take unless they say otherwise.
    pub default_input_modes: Vec<String>,
    /// Media types that skills give unless they say otherwise.
    pub default_output_modes: Vec<String>,
    /// What it can do.
    pub skills: Vec<AgentSkill>,
    /// Signatures over the card.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub signatures: Vec<Json>,
    /// Ways to pay, as some agents list them outside A2A.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub payments: Vec<Json>,
    /// Its skills with their schemas and prices, by id, likewise.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entrypoints: Option<Json>,
    /// Its entries in registries of agents, likewise.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub registrations: Vec<Json>,
    /// The grounds on which it asks to be trusted, likewise.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub trust_models: Vec<Json>,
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
    /// For 0.3 clients: the sets of credentials.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub security: Vec<Value>,
    /// For 0.3 clients: whether there is an extended card.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub supports_authenticated_extended_card: Option<bool>,
}

impl AgentCard {
    /// Reads a card of either version.
    pub fn from_json(json: &str) -> Result<Self, Error> {
        // Many cards write `null` for what they lack.
        fn drop_nulls(value: &mut Value) {
            match value {
                Value::Array(items) => items.iter_mut().for_each(drop_nulls),
                Value::Object(fields) => fields.retain(|key, value| {
                    if key != "params" {
                        drop_nulls(value);
                    }
                    !value.is_null()
                }),
                _ => {}
            }
        }

        let mut value = read_params(json.trim_start_matches('\u{feff}'))
            .map_err(|_| Error::invalid("card", "is not a JSON object"))?;
        drop_nulls(&mut value);
        let card: Self = read_params(&value.to_string())?;
        if card.name.is_empty() { Err(Error::invalid("card", "has no name")) } else { Ok(card) }
    }

    /// Every way to call, best first, from the fields of whichever version the card is in.
    pub fn interfaces(&self) -> Vec<AgentInterface> {
        if !self.supported_interfaces.is_empty() {
            return self.supported_interfaces.clone();
        }
        let main = self.url.iter().map(|url| (url, self.preferred_transport.as_deref().unwrap_or("JSONRPC")));
        let all = main.chain(self.additional_interfaces.iter().map(|it| (&it.url, it.transport.as_str())));
        let version = self.protocol_version.as_deref().and_then(Version::parse).unwrap_or(Version::Legacy);
        all.map(|(url, binding)| AgentInterface::new(url, binding, version)).collect()
    }

    /// The skill with this id.
    pub fn skill(&self, id: &str) -> Option<&AgentSkill> {
        self.skills.iter().find(|skill| skill.id == id)
    }

    /// Whether any skill has this tag.
    pub fn has_tag(&self, tag: &str) -> bool {
        self.skills.iter().flat_map(|skill| &skill.tags).any(|other| other.eq_ignore_ascii_case(tag))
    }

    /// The extension with this URI.
    pub fn extension(&self, uri: &str) -> Option<&AgentExtension> {
        self.capabilities.extensions.iter().find(|extension| extension.uri == uri)
    }

    /// Whether it is of an agent that has entrypoints and simple tasks, and no A2A.
    pub fn has_only_entrypoints(&self) -> bool {
        let is_bare = |it: &AgentInterface| it.protocol_version.is_empty() && it.protocol_binding == "HTTP+JSON";
        self.entrypoints.is_some()
            && self.preferred_transport.is_none()
            && self.supported_interfaces.iter().all(is_bare)
    }

    /// Whether it streams.
    pub fn streams(&self) -> bool {
        self.capabilities.streaming == Some(true)
    }

    /// Whether it calls webhooks.
    pub fn sends_push_notifications(&self) -> bool {
        self.capabilities.push_notifications == Some(true)
    }

    /// Whether known callers can get a fuller card.
    pub fn has_extended_card(&self) -> bool {
        self.capabilities.extended_agent_card.or(self.supports_authenticated_extended_card) == Some(true)
    }

    /// Whether it lists a way to pay, or an x402 or AP2 extension.
    pub fn takes_payment(&self) -> bool {
        !self.payments.is_empty() || self.capabilities.extensions.iter().any(|it| Self::is_for_paying(&it.uri))
    }

    /// Whether the extension with this URI is one of x402 or AP2.
    pub fn is_for_paying(uri: &str) -> bool {
        uri.contains("x402") || uri.contains("/ap2")
    }

    /// Whether it carries signatures, registrations or trust models. None of them has been verified.
    pub fn has_trust_information(&self) -> bool {
        !(self.signatures.is_empty() && self.registrations.is_empty() && self.trust_models.is_empty())
    }

    /// The card as 1.0 alone defines it.
    #[must_use]
    pub fn without_legacy_fields(mut self) -> Self {
        self.drop_legacy_security();
        (self.entrypoints, self.payments, self.registrations, self.trust_models) = Default::default();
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
