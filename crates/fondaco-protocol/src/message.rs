//! What callers and agents say to each other.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Error, Metadata, Part, lenient};

/// Who wrote a [`Message`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// Not said. No valid message has this role.
    #[default]
    Unspecified,
    /// The caller.
    User,
    /// The agent.
    Agent,
}

impl Role {
    const NAMES: [&str; 3] = ["ROLE_UNSPECIFIED", "ROLE_USER", "ROLE_AGENT"];
}

impl Serialize for Role {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(Self::NAMES[*self as usize])
    }
}

impl<'de> Deserialize<'de> for Role {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok([Self::Unspecified, Self::User, Self::Agent][lenient::enum_number(deserializer, &Self::NAMES)?])
    }
}

/// One thing said by a caller or an agent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a message")]
#[non_exhaustive]
pub struct Message {
    /// Chosen by the sender. The server fills it in for an agent.
    #[serde(alias = "message_id")]
    pub message_id: String,
    /// The conversation.
    #[serde(alias = "context_id", deserialize_with = "lenient::non_empty", skip_serializing_if = "Option::is_none")]
    pub context_id: Option<String>,
    /// The task.
    #[serde(alias = "task_id", deserialize_with = "lenient::non_empty", skip_serializing_if = "Option::is_none")]
    pub task_id: Option<String>,
    /// The sender.
    pub role: Role,
    /// The content.
    pub parts: Vec<Part>,
    /// Free-form values. `skill` picks the skill.
    #[serde(deserialize_with = "lenient::or_default", skip_serializing_if = "Metadata::is_empty")]
    pub metadata: Metadata,
    /// URIs of the extensions that contributed to the message.
    #[serde(deserialize_with = "lenient::or_default", skip_serializing_if = "Vec::is_empty")]
    pub extensions: Vec<String>,
    /// Other tasks that the message refers to.
    #[serde(alias = "reference_task_ids", deserialize_with = "lenient::or_default")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reference_task_ids: Vec<String>,
}

impl Message {
    /// The most [`items`](Self::items) that a server takes. An empty one takes many times more memory than it does on
    /// the wire, so the size of a request is not bound enough.
    pub const MOST_ITEMS: usize = 10_000;

    /// The refusal of a message with more.
    pub fn too_many_items() -> Error {
        Error::invalid("message", format!("has over {} parts, metadata keys and list items", Self::MOST_ITEMS))
    }

    /// A caller's message.
    pub fn user(message_id: impl Into<String>, parts: Vec<Part>) -> Self {
        Self { message_id: message_id.into(), role: Role::User, parts, ..Self::default() }
    }

    /// An agent's message.
    pub fn agent(parts: Vec<Part>) -> Self {
        Self { role: Role::Agent, parts, ..Self::default() }
    }

    /// How many parts, metadata keys and list items it has. Each takes memory, however short it is.
    pub fn items(&self) -> usize {
        Part::items(&self.parts) + self.metadata.len() + self.extensions.len() + self.reference_task_ids.len()
    }

    pub(crate) fn has_payment_keys(&self) -> bool {
        self.metadata.keys().any(|key| key.starts_with("x402."))
    }

    pub(crate) fn without_payment_keys(&self) -> Self {
        let mut message = self.clone();
        message.metadata.retain(|key, _| !key.starts_with("x402."));
        message
    }

    /// The text of all parts that have some, with a line break between two.
    pub fn text(&self) -> String {
        self.parts.iter().filter_map(Part::as_text).collect::<Vec<_>>().join("\n")
    }
}

/// An agent's message of one part.
impl<P: Into<Part>> From<P> for Message {
    fn from(part: P) -> Self {
        Self::agent(vec![part.into()])
    }
}
