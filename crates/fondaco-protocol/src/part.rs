//! One piece of content: text, a file or data.

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig, general_purpose::STANDARD},
};
use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _, ser::SerializeStruct};

use crate::{Json, Metadata, lenient};

/// A piece of a message or an artifact.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "WirePart")]
#[non_exhaustive]
pub struct Part {
    /// What the part holds.
    pub content: Content,
    /// The file's name, as its sender gave it. Never use it as a path unchecked.
    pub filename: Option<String>,
    /// The media type, such as `image/png`.
    pub media_type: Option<String>,
    /// Free-form values.
    pub metadata: Metadata,
}

/// What a [`Part`] holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    /// Text.
    Text(String),
    /// A file's bytes.
    Raw(Bytes),
    /// Where a file can be fetched.
    Url(String),
    /// Any JSON value.
    Data(Json),
}

impl Part {
    /// A text part.
    pub fn text(text: impl Into<String>) -> Self {
        Content::Text(text.into()).into()
    }

    /// A file, carried in the part.
    pub fn file(bytes: impl Into<Bytes>, media_type: impl Into<String>) -> Self {
        Self { media_type: Some(media_type.into()), ..Content::Raw(bytes.into()).into() }
    }

    /// A file, named by its URL.
    pub fn url(url: impl Into<String>, media_type: impl Into<String>) -> Self {
        Self { media_type: Some(media_type.into()), ..Content::Url(url.into()).into() }
    }

    /// A data part.
    pub fn data(data: impl Into<Json>) -> Self {
        Content::Data(data.into()).into()
    }

    /// Sets the file name.
    #[must_use]
    pub fn named(self, filename: impl Into<String>) -> Self {
        Self { filename: Some(filename.into()), ..self }
    }

    /// The text of a text part, or of a carried `text/*` file in UTF-8.
    pub fn as_text(&self) -> Option<&str> {
        match &self.content {
            Content::Text(text) => Some(text),
            Content::Raw(bytes) if self.essential_media_type().starts_with("text/") => {
                str::from_utf8(bytes).ok().map(|text| text.trim_start_matches('\u{feff}'))
            }
            _ => None,
        }
    }

    pub(crate) fn items(parts: &[Self]) -> usize {
        parts.iter().map(|part| 1 + part.metadata.len()).sum()
    }

    /// The media type without its parameters, or the usual one for this kind of content.
    pub fn essential_media_type(&self) -> &str {
        match (&self.media_type, &self.content) {
            (Some(declared), _) => declared.split(';').next().unwrap_or_default().trim(),
            (None, Content::Text(_)) => "text/plain",
            (None, Content::Data(_)) => "application/json",
            (None, Content::Raw(_) | Content::Url(_)) => "application/octet-stream",
        }
    }
}

impl Content {
    /// The content as bytes: a file's own, or else the UTF-8 of the text, URL or JSON.
    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) | Self::Url(text) => text.as_bytes(),
            Self::Raw(bytes) => bytes,
            Self::Data(json) => json.as_str().as_bytes(),
        }
    }
}

impl From<Content> for Part {
    fn from(content: Content) -> Self {
        Self { content, filename: None, media_type: None, metadata: Metadata::new() }
    }
}

impl From<String> for Part {
    fn from(text: String) -> Self {
        Self::text(text)
    }
}

impl From<&str> for Part {
    fn from(text: &str) -> Self {
        Self::text(text)
    }
}

impl Serialize for Part {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut part = serializer.serialize_struct("Part", 4)?;
        match &self.content {
            Content::Text(text) => part.serialize_field("text", text),
            Content::Raw(bytes) => part.serialize_field("raw", &STANDARD.encode(bytes)),
            Content::Url(url) => part.serialize_field("url", url),
            Content::Data(json) => part.serialize_field("data", json),
        }?;
        if let Some(filename) = &self.filename {
            part.serialize_field("filename", filename)?;
        }
        if let Some(media_type) = &self.media_type {
            part.serialize_field("mediaType", media_type)?;
        }
        if !self.metadata.is_empty() {
            part.serialize_field("metadata", &self.metadata)?;
        }
        part.end()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a part")]
struct WirePart {
    text: Option<String>,
    #[serde(deserialize_with = "base64_bytes")]
    raw: Option<Bytes>,
    url: Option<String>,
    #[serde(deserialize_with = "lenient::even_if_null")]
    data: Option<Json>,
    #[serde(deserialize_with = "lenient::non_empty")]
    filename: Option<String>,
    #[serde(alias = "media_type", deserialize_with = "lenient::non_empty")]
    media_type: Option<String>,
    #[serde(deserialize_with = "lenient::or_default")]
    metadata: Metadata,
}

impl TryFrom<WirePart> for Part {
    type Error = &'static str;

    fn try_from(wire: WirePart) -> Result<Self, Self::Error> {
        // `"data": null` is the content only when nothing else is.
        let has_other = wire.text.is_some() || wire.raw.is_some() || wire.url.is_some();
        let data = wire.data.filter(|data| !has_other || data.as_str() != "null");
        let content = match (wire.text, wire.raw, wire.url, data) {
            (Some(text), None, None, None) => Content::Text(text),
            (None, Some(bytes), None, None) => Content::Raw(bytes),
            (None, None, Some(url), None) => Content::Url(url),
            (None, None, None, Some(data)) => Content::Data(data),
            _ => return Err("a part needs exactly one of text, raw, url and data"),
        };
        Ok(Self { content, filename: wire.filename, media_type: wire.media_type, metadata: wire.metadata })
    }
}

/// ProtoJSON takes either base64 alphabet, padded or not.
pub(crate) fn base64_bytes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Bytes>, D::Error> {
    const ANY_PADDING: GeneralPurposeConfig =
        GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
    const PLAIN: GeneralPurpose = GeneralPurpose::new(&alphabet::STANDARD, ANY_PADDING);
    const URL_SAFE: GeneralPurpose = GeneralPurpose::new(&alphabet::URL_SAFE, ANY_PADDING);

    let Some(text) = Option::<String>::deserialize(deserializer)? else { return Ok(None) };
    let bytes = PLAIN.decode(&text).or_else(|_| URL_SAFE.decode(&text));
    bytes.map(|bytes| Some(bytes.into())).map_err(|_| D::Error::custom("expected base64"))
}
