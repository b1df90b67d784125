//! A whole schema, which its references point into.

use serde_json::Value;

use super::flaw::{Flaws, quote};

#[derive(Clone, Copy)]
pub(super) struct Document<'a> {
    pub(super) root: &'a Value,
    /// How many JSON values it has.
    pub(super) size: usize,
    /// An inner `$id` changes what the references below it mean.
    is_rebased: bool,
}

impl<'a> Document<'a> {
    pub(super) fn new(root: &'a Value) -> Self {
        let mut document = Self { root, size: 0, is_rebased: false };
        let mut pending = vec![(root, false)];
        while let Some((value, below_id)) = pending.pop() {
            document.size += 1;
            match value {
                Value::Array(items) => pending.extend(items.iter().map(|it| (it, below_id))),
                Value::Object(keywords) => {
                    let has_id = keywords.get("$id").and_then(Value::as_str).is_some_and(|id| !id.starts_with('#'));
                    let below_id = below_id || (has_id && !std::ptr::eq(value, root));
                    document.is_rebased |= below_id && keywords.contains_key("$ref");
                    pending.extend(keywords.values().map(|it| (it, below_id)));
                }
                _ => {}
            }
        }
        document
    }

    /// Up to draft 7, what stands beside a `$ref` says nothing, and there is no `prefixItems`.
    pub(super) fn is_of_old_draft(self) -> bool {
        self.root["$schema"].as_str().is_some_and(|uri| uri.contains("/draft-0"))
    }

    pub(super) fn resolve(self, reference: &Value) -> Result<&'a Value, Flaws> {
        if self.is_rebased {
            return Err(Flaws::unjudged("$ref", "the schema has references below an inner `$id`"));
        }
        let pointer = reference.as_str().and_then(|it| it.strip_prefix('#')).and_then(percent_decoded);
        let target = pointer.and_then(|it| self.root.pointer(&it));
        target.ok_or_else(|| Flaws::unjudged("$ref", format!("{} is not a part of the same schema", quote(reference))))
    }
}

/// Whether the meaning of a part may depend on the document around it.
pub(super) fn has_reference(part: &Value) -> bool {
    match part {
        Value::Array(items) => items.iter().any(has_reference),
        Value::Object(keywords) => keywords.iter().any(|(key, value)| {
            matches!(key.as_str(), "$ref" | "$dynamicRef" | "$recursiveRef") || has_reference(value)
        }),
        _ => false,
    }
}

fn percent_decoded(text: &str) -> Option<String> {
    let mut pieces = text.split('%');
    let mut bytes = pieces.next()?.as_bytes().to_vec();
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(2)?;
        bytes.extend(hex::decode(digits).ok()?);
        bytes.extend(rest.bytes());
    }
    String::from_utf8(bytes).ok()
}
