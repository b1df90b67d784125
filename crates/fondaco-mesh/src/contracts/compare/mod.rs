//! Whether a receiver's schema accepts every value of a sender's.
//!
//! The sender is split into [`shape::Shape`]s, and each must meet every keyword of the receiver. A keyword of the
//! sender that we do not know is left out, which can only make it send more. One of the receiver is reported.

mod array;
mod bound;
mod branch;
mod document;
mod flaw;
mod object;
mod scalar;
mod shape;
mod walk;

use foldhash::HashMap;
use serde_json::{Map, Value};

pub(super) use self::flaw::Flaw;
use self::{document::Document, walk::Walk};
use super::json::same_schema;

type Keywords = Map<String, Value>;

/// Compares schemas, and remembers what it learned, as many contracts share a schema.
#[derive(Default)]
pub(super) struct Comparer<'a> {
    documents: HashMap<*const Value, Document<'a>>,
    verdicts: HashMap<(*const Value, *const Value), Vec<Flaw>>,
}

impl<'a> Comparer<'a> {
    /// There are none if the receiver accepts all that the sender may send.
    pub(super) fn flaws(&mut self, sender: &'a Value, receiver: &'a Value) -> &[Flaw] {
        if same_schema(sender, receiver) {
            return &[];
        }
        self.verdicts.entry((sender, receiver)).or_insert_with(|| {
            let mut document = |root: &'a Value| *self.documents.entry(root).or_insert_with(|| Document::new(root));
            Walk::run(document(sender), document(receiver))
        })
    }
}

/// The items of a keyword that holds a list.
fn list<'a>(keywords: &'a Keywords, keyword: &str) -> &'a [Value] {
    keywords.get(keyword).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

/// The entries of a keyword that holds an object.
fn entries<'a>(keywords: &'a Keywords, keyword: &str) -> impl Iterator<Item = (&'a str, &'a Value)> + use<'a> {
    keywords.get(keyword).and_then(Value::as_object).into_iter().flatten().map(|(key, value)| (key.as_str(), value))
}

/// One entry of a keyword that holds an object.
fn entry<'a>(keywords: &'a Keywords, keyword: &str, key: &str) -> Option<&'a Value> {
    keywords.get(keyword)?.get(key)
}

/// Whether the schema plainly accepts everything.
fn is_anything(schema: &Value) -> bool {
    *schema == true || schema.as_object().is_some_and(Map::is_empty)
}
