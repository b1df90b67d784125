//! Parts as one JSON value, for callers that know nothing of parts.

use serde::Serialize;

use crate::{Content, Json, Message, Part, Task};

#[derive(Serialize)]
#[serde(untagged)]
enum Piece<'a> {
    Text(String),
    Data(&'a Json),
    File(&'a Part),
}

/// Text that follows text is joined to it. One piece is the value, several are a list, and none is `null`.
fn value_of<'a>(parts: impl Iterator<Item = &'a Part>, between_texts: &str) -> Json {
    let mut pieces = Vec::new();
    for part in parts {
        match (&part.content, pieces.last_mut()) {
            (Content::Text(chunk), Some(Piece::Text(text))) => text.extend([between_texts, chunk]),
            (Content::Text(text), _) => pieces.push(Piece::Text(text.clone())),
            (Content::Data(data), _) => pieces.push(Piece::Data(data)),
            _ => pieces.push(Piece::File(part)),
        }
    }
    if pieces.len() > 1 { Json::of(&pieces) } else { Json::of(&pieces.first()) }.expect("the model is JSON")
}

impl Message {
    /// Its text as a string, its data as it is, or a list of those and of its files.
    pub fn value(&self) -> Json {
        value_of(self.parts.iter(), "\n")
    }
}

impl Task {
    /// The same of its artifacts, or if it has none, of its last words.
    pub fn value(&self) -> Json {
        match &self.status.message {
            Some(words) if self.artifacts.is_empty() => words.value(),
            _ => value_of(self.artifacts.iter().flat_map(|artifact| &artifact.parts), ""),
        }
    }
}
