//! What has been shown of an artifact, so that when it comes whole only the rest is.

use std::borrow::Cow;

use fondaco::{Content, Part};

/// Text and all else are each held end to end, since an agent may join or split parts.
#[derive(Default)]
pub(super) struct Shown {
    text: Vec<u8>,
    other: Vec<u8>,
    /// Whether it has come in chunks, in which case parts with one name are one file.
    pub(super) is_chunked: bool,
    pub(super) is_printed: bool,
}

fn bytes_of(part: &Part) -> Cow<'_, [u8]> {
    match &part.content {
        Content::Text(text) => text.as_bytes().into(),
        Content::Raw(bytes) => bytes[..].into(),
        Content::Url(url) => format!("{url}\n").into_bytes().into(),
        Content::Data(data) => format!("{}\n", data.as_str()).into_bytes().into(),
    }
}

impl Shown {
    pub(super) fn add(&mut self, part: &Part) {
        let held = if matches!(part.content, Content::Text(_)) { &mut self.text } else { &mut self.other };
        held.extend_from_slice(&bytes_of(part));
    }

    /// The rest of a file that starts with what came as text: it is the same output, found to be binary.
    pub(super) fn rest_of_file<'a>(&self, parts: &'a [Part]) -> Option<&'a [u8]> {
        let [Part { content: Content::Raw(bytes), .. }] = parts else { return None };
        bytes.strip_prefix(&self.text[..]).filter(|_| self.other.is_empty())
    }

    /// What is new in `parts`, or `None` if they do not start with what has been shown.
    pub(super) fn rest_of(&mut self, parts: &[Part]) -> Option<Vec<Part>> {
        let (mut text, mut other, mut rest) = (&self.text[..], &self.other[..], Vec::new());
        for part in parts {
            let held = if matches!(part.content, Content::Text(_)) { &mut text } else { &mut other };
            let bytes = bytes_of(part);
            let known = held.split_off(..bytes.len().min(held.len()))?;
            let content = match (bytes.strip_prefix(known)?, &part.content) {
                (_, content) if known.is_empty() => content.clone(),
                ([], _) => continue,
                (_, Content::Text(text)) => Content::Text(text.get(known.len()..)?.into()),
                (new, Content::Raw(_)) => {
                    self.is_chunked = true;
                    Content::Raw(new.to_vec().into())
                }
                _ => return None,
            };
            let mut new = Part::text("");
            (new.content, new.filename) = (content, part.filename.clone());
            rest.push(new);
        }
        (text.is_empty() && other.is_empty()).then_some(rest)
    }
}
