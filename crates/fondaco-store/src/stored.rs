//! Events as they are stored, in the postcard wire format.
//!
//! These types are the format, which is why they stand apart from the model. Fields are known by their position: never
//! change a released variant, add one at the end instead.

use std::borrow::Cow;

use fondaco_protocol::{Artifact, Content, Event, Json, Message, Metadata, Micros, Part, Role, TaskState, TurnRequest};
use serde::{Deserialize, Serialize};

type Pairs<'a> = Vec<(&'a str, &'a str)>;

#[derive(Serialize, Deserialize)]
pub(crate) enum StoredEvent<'a> {
    Received {
        at: i64,
        message: StoredMessage<'a>,
        metadata: Pairs<'a>,
        accepted_output_modes: Cow<'a, [String]>,
        extensions: Cow<'a, [String]>,
        caller_values: Pairs<'a>,
        from_trusted_peer: bool,
        note: Option<&'a str>,
    },
    Status {
        at: i64,
        state: u8,
        message: Option<StoredMessage<'a>>,
        saved: Option<&'a str>,
    },
    Output {
        artifact: StoredArtifact<'a>,
        append: bool,
        last: bool,
    },
    Replied {
        at: i64,
        message: StoredMessage<'a>,
    },
    Restarted {
        at: i64,
    },
    Payment {
        at: i64,
        state: u8,
        message: StoredMessage<'a>,
        account: &'a str,
    },
    Noted(&'a str),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredMessage<'a> {
    id: &'a str,
    context_id: Option<&'a str>,
    task_id: Option<&'a str>,
    from_agent: bool,
    parts: Vec<StoredPart<'a>>,
    metadata: Pairs<'a>,
    extensions: Cow<'a, [String]>,
    reference_task_ids: Cow<'a, [String]>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredArtifact<'a> {
    id: &'a str,
    name: Option<&'a str>,
    description: Option<&'a str>,
    parts: Vec<StoredPart<'a>>,
    metadata: Pairs<'a>,
    extensions: Cow<'a, [String]>,
}

#[derive(Serialize, Deserialize)]
struct StoredPart<'a> {
    #[serde(borrow)]
    content: StoredContent<'a>,
    filename: Option<&'a str>,
    media_type: Option<&'a str>,
    metadata: Pairs<'a>,
}

#[derive(Serialize, Deserialize)]
enum StoredContent<'a> {
    Text(&'a str),
    Raw(#[serde(serialize_with = "as_bytes")] &'a [u8]),
    Url(&'a str),
    Data(&'a str),
}

/// The same encoding as a sequence of bytes, in one copy.
fn as_bytes<S: serde::Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

impl<'a> From<&'a Event> for StoredEvent<'a> {
    fn from(event: &'a Event) -> Self {
        match event {
            Event::Received(request) => Self::Received {
                at: request.at.0,
                message: (&request.message).into(),
                metadata: pairs(&request.metadata),
                accepted_output_modes: Cow::Borrowed(&request.accepted_output_modes),
                extensions: Cow::Borrowed(&request.extensions),
                caller_values: pairs(&request.caller_values),
                from_trusted_peer: request.from_trusted_peer,
                note: request.note.as_ref().map(Json::as_str),
            },
            Event::Status { at, state, message, saved } => Self::Status {
                at: at.0,
                state: *state as u8,
                message: message.as_deref().map(Into::into),
                saved: saved.as_ref().map(Json::as_str),
            },
            Event::Output { artifact, append, last } => {
                Self::Output { artifact: artifact.into(), append: *append, last: *last }
            }
            Event::Replied { at, message } => Self::Replied { at: at.0, message: (&**message).into() },
            Event::Restarted { at } => Self::Restarted { at: at.0 },
            Event::Noted(note) => Self::Noted(note.as_str()),
            Event::Payment { at, state, message, account } => {
                Self::Payment { at: at.0, state: *state as u8, message: (&**message).into(), account: account.as_str() }
            }
        }
    }
}

impl StoredEvent<'_> {
    /// `None` if it holds something that no event can.
    pub(crate) fn restore(self) -> Option<Event> {
        Some(match self {
            Self::Received {
                at,
                message,
                metadata,
                accepted_output_modes,
                extensions,
                caller_values,
                from_trusted_peer,
                note,
            } => Event::Received(Box::new(TurnRequest {
                at: Micros(at),
                message: message.restore()?,
                metadata: restore_pairs(metadata)?,
                accepted_output_modes: accepted_output_modes.into(),
                extensions: extensions.into(),
                caller_values: restore_pairs(caller_values)?,
                from_trusted_peer,
                note: note.map(str::parse).transpose().ok()?,
                wants_task: false,
            })),
            Self::Status { at, state, message, saved } => Event::Status {
                at: Micros(at),
                state: *TaskState::ALL.get(usize::from(state))?,
                message: if let Some(message) = message { Some(Box::new(message.restore()?)) } else { None },
                saved: saved.map(str::parse).transpose().ok()?,
            },
            Self::Output { artifact, append, last } => Event::Output { artifact: artifact.restore()?, append, last },
            Self::Replied { at, message } => Event::Replied { at: Micros(at), message: Box::new(message.restore()?) },
            Self::Restarted { at } => Event::Restarted { at: Micros(at) },
            Self::Noted(note) => Event::Noted(note.parse().ok()?),
            Self::Payment { at, state, message, account } => Event::Payment {
                at: Micros(at),
                state: *TaskState::ALL.get(usize::from(state))?,
                message: Box::new(message.restore()?),
                account: account.parse().ok()?,
            },
        })
    }
}

impl<'a> From<&'a Message> for StoredMessage<'a> {
    fn from(message: &'a Message) -> Self {
        Self {
            id: &message.message_id,
            context_id: message.context_id.as_deref(),
            task_id: message.task_id.as_deref(),
            from_agent: message.role == Role::Agent,
            parts: message.parts.iter().map(Into::into).collect(),
            metadata: pairs(&message.metadata),
            extensions: Cow::Borrowed(&message.extensions),
            reference_task_ids: Cow::Borrowed(&message.reference_task_ids),
        }
    }
}

impl StoredMessage<'_> {
    fn restore(self) -> Option<Message> {
        let mut message = Message::user(self.id, restore_parts(self.parts)?);
        message.context_id = self.context_id.map(Into::into);
        message.task_id = self.task_id.map(Into::into);
        message.role = if self.from_agent { Role::Agent } else { Role::User };
        message.metadata = restore_pairs(self.metadata)?;
        message.extensions = self.extensions.into();
        message.reference_task_ids = self.reference_task_ids.into();
        Some(message)
    }
}

impl<'a> From<&'a Artifact> for StoredArtifact<'a> {
    fn from(artifact: &'a Artifact) -> Self {
        Self {
            id: &artifact.artifact_id,
            name: artifact.name.as_deref(),
            description: artifact.description.as_deref(),
            parts: artifact.parts.iter().map(Into::into).collect(),
            metadata: pairs(&artifact.metadata),
            extensions: Cow::Borrowed(&artifact.extensions),
        }
    }
}

impl StoredArtifact<'_> {
    fn restore(self) -> Option<Artifact> {
        let mut artifact = Artifact::new(self.id, restore_parts(self.parts)?);
        artifact.name = self.name.map(Into::into);
        artifact.description = self.description.map(Into::into);
        artifact.metadata = restore_pairs(self.metadata)?;
        artifact.extensions = self.extensions.into();
        Some(artifact)
    }
}

impl<'a> From<&'a Part> for StoredPart<'a> {
    fn from(part: &'a Part) -> Self {
        let content = match &part.content {
            Content::Text(text) => StoredContent::Text(text),
            Content::Raw(bytes) => StoredContent::Raw(bytes),
            Content::Url(url) => StoredContent::Url(url),
            Content::Data(json) => StoredContent::Data(json.as_str()),
        };
        let (filename, media_type) = (part.filename.as_deref(), part.media_type.as_deref());
        Self { content, filename, media_type, metadata: pairs(&part.metadata) }
    }
}

fn restore_parts(stored: Vec<StoredPart>) -> Option<Vec<Part>> {
    let mut parts = Vec::with_capacity(stored.len());
    for StoredPart { content, filename, media_type, metadata } in stored {
        let mut part = Part::from(match content {
            StoredContent::Text(text) => Content::Text(text.into()),
            StoredContent::Raw(bytes) => Content::Raw(bytes.to_vec().into()),
            StoredContent::Url(url) => Content::Url(url.into()),
            StoredContent::Data(json) => Content::Data(json.parse().ok()?),
        });
        part.filename = filename.map(Into::into);
        part.media_type = media_type.map(Into::into);
        part.metadata = restore_pairs(metadata)?;
        parts.push(part);
    }
    Some(parts)
}

fn pairs(metadata: &Metadata) -> Pairs<'_> {
    metadata.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect()
}

fn restore_pairs(pairs: Pairs) -> Option<Metadata> {
    pairs.into_iter().map(|(key, value)| Some((key.into(), value.parse().ok()?))).collect()
}
