//! Random schemas, changes to them, and values for them. Names and numbers are few, so that they often meet.

use std::collections::HashMap;

use jsonschema::Validator;
use rand::{RngExt, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Map, Value, json};

const NAMES: &[&str] = &["a", "b", "ab", "c"];
const TYPES: &[&str] = &["null", "boolean", "integer", "number", "string", "array", "object"];
const NUMBERS: &[f64] = &[-1.0, 0.0, 0.5, 1.0, 2.0, 2.5, 3.0, 4.0, 6.0];
const NUMERIC: &[&str] = &["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"];
const TEXTUAL: &[&str] = &["minLength", "maxLength", "pattern"];
const OF_ARRAYS: &[&str] = &["items", "items", "prefixItems", "minItems", "maxItems", "uniqueItems"];
const OF_OBJECTS: &[&str] = &[
    "required",
    "required",
    "additionalProperties",
    "additionalProperties",
    "patternProperties",
    "propertyNames",
    "minProperties",
    "maxProperties",
];
const GENERAL: &[&str] = &["type", "enum", "const", "anyOf", "oneOf", "allOf", "not", "properties", "title"];

pub(super) struct Generator(pub(super) StdRng);

/// A sender's schema, with a validator for each branch that has been chosen.
pub(super) struct Sender<'a> {
    root: &'a Value,
    branches: HashMap<*const Value, Validator>,
}

impl<'a> Sender<'a> {
    pub(super) fn new(root: &'a Value) -> Self {
        Self { root, branches: HashMap::new() }
    }

    fn is_of_branch(&mut self, branch: &Value, value: &Value) -> bool {
        let validator = self.branches.entry(branch).or_insert_with(|| {
            let schema = json!({ "$ref": "#/$defs/branch", "$defs": { "branch": branch, "root": self.root } });
            let moved = schema.to_string().replace(r##""$ref":"#"##, r##""$ref":"#/$defs/root"##);
            let moved = moved.replace("#/$defs/root/$defs/branch", "#/$defs/branch");
            jsonschema::validator_for(&serde_json::from_str(&moved).unwrap()).unwrap()
        });
        validator.is_valid(value)
    }
}

impl Generator {
    fn pick<T: Copy>(&mut self, among: &[T]) -> T {
        *among.choose(&mut self.0).unwrap()
    }

    fn several<T>(&mut self, most: usize, mut make: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.0.random_range(1..=most)).map(|_| make(self)).collect()
    }

    pub(super) fn document(&mut self) -> Value {
        let mut root = self.schema(2);
        root["$defs"] = json!({ "shared": self.schema(1) });
        root
    }

    fn schema(&mut self, depth: u32) -> Value {
        let (mut schema, keywords) = match self.0.random_range(0..if depth == 0 { 6 } else { 14 }) {
            0 | 1 => (json!({ "type": self.pick(&["integer", "number"]) }), NUMERIC),
            2 => (json!({ "type": "string" }), TEXTUAL),
            3 => (json!({ "type": self.keyword("type", 0) }), NUMERIC),
            4 => (json!({ "enum": self.keyword("enum", 0) }), &["title"][..]),
            5 => (json!({}), GENERAL),
            6 | 7 => (json!({ "type": "array" }), OF_ARRAYS),
            8..=10 => (json!({ "type": "object", "properties": self.keyword("properties", depth) }), OF_OBJECTS),
            11 => (json!({ "oneOf": self.several(3, |it| it.variant(depth)) }), &["title"][..]),
            _ => {
                let keyword = self.pick(&["anyOf", "anyOf", "oneOf", "allOf"]);
                (json!({ keyword: self.keyword(keyword, depth) }), GENERAL)
            }
        };
        for _ in 0..self.0.random_range(0..3) {
            let keyword = self.pick(keywords);
            if depth > 0 || keywords != GENERAL || !keyword.ends_with("Of") {
                schema[keyword] = self.keyword(keyword, depth);
            }
        }
        schema
    }

    fn variant(&mut self, depth: u32) -> Value {
        let properties = json!({ "a": { "const": self.pick(NAMES) }, "b": self.inner(depth) });
        json!({ "type": "object", "properties": properties, "required": [self.pick(&["a", "a", "b"])] })
    }

    /// Only a field or an item refers to anything, as a validator would never leave other circles.
    fn inner(&mut self, depth: u32) -> Value {
        match self.0.random_range(0..12) {
            0 => json!(self.0.random_bool(0.5)),
            1 => json!({ "$ref": "#" }),
            2 => json!({ "$ref": "#/$defs/shared" }),
            _ => self.schema(depth.saturating_sub(1)),
        }
    }

    fn keyword(&mut self, keyword: &str, depth: u32) -> Value {
        match keyword {
            "type" => json!(TYPES.sample(&mut self.0, 2).collect::<Vec<_>>()),
            "enum" => json!(self.several(3, |it| it.anything(0))),
            "const" => self.anything(1),
            "anyOf" | "oneOf" | "allOf" => json!(self.several(3, |it| it.schema(depth.saturating_sub(1)))),
            "not" => json!({ "type": self.pick(TYPES) }),
            "title" => json!(self.pick(NAMES)),
            "pattern" => json!(self.pick(&["^a", "b$"])),
            "multipleOf" => json!(self.pick(&[0.5, 1.0, 2.0, 3.0, 6.0])),
            "uniqueItems" => json!(self.0.random_bool(0.7)),
            "required" => json!([self.pick(NAMES)]),
            "additionalProperties" if self.0.random_bool(0.5) => json!(self.0.random_bool(0.3)),
            "items" | "additionalProperties" => self.inner(depth),
            "prefixItems" => json!(self.several(2, |it| it.inner(depth))),
            "properties" => self.several(3, |it| (it.pick(NAMES), it.inner(depth))).into_iter().collect(),
            "patternProperties" => json!({ self.pick(&["^a", "b$"]): self.inner(depth) }),
            "propertyNames" => json!({ "maxLength": self.0.random_range(1..3) }),
            _ if NUMERIC.contains(&keyword) => json!(self.pick(NUMBERS)),
            _ => json!(self.0.random_range(0..4)),
        }
    }

    /// Drops, adds or replaces one keyword somewhere.
    pub(super) fn mutate(&mut self, schema: &mut Value) {
        let mut below = Vec::new();
        for (keyword, value) in schema.as_object_mut().into_iter().flatten() {
            match (keyword.as_str(), value) {
                ("properties" | "patternProperties" | "$defs", Value::Object(it)) => below.extend(it.values_mut()),
                ("anyOf" | "oneOf" | "allOf" | "prefixItems", Value::Array(it)) => below.extend(it),
                ("items" | "additionalProperties", it) => below.push(it),
                _ => {}
            }
        }
        if !below.is_empty() && self.0.random_bool(0.5) {
            let part = below.swap_remove(self.0.random_range(0..below.len()));
            return self.mutate(part);
        }
        let Value::Object(keywords) = schema else { return *schema = self.inner(0) };
        let present: Vec<_> = keywords.keys().filter(|it| !it.starts_with('$')).cloned().collect();
        let fitting = match keywords.get("type").and_then(Value::as_str) {
            Some("integer" | "number") => NUMERIC,
            Some("string") => TEXTUAL,
            Some("array") => OF_ARRAYS,
            Some("object") => OF_OBJECTS,
            _ => GENERAL,
        };
        let keyword = match (self.0.random_range(0..6), present.choose(&mut self.0)) {
            (0, Some(keyword)) => return drop(keywords.remove(keyword)),
            (1 | 2, Some(keyword)) => keyword,
            (3, _) => self.pick(GENERAL),
            _ => self.pick(fitting),
        };
        keywords.insert(keyword.into(), self.keyword(keyword, 1));
    }

    fn anything(&mut self, depth: u32) -> Value {
        match self.0.random_range(0..if depth == 0 { 5 } else { 7 }) {
            0 => Value::Null,
            1 => json!(self.0.random_bool(0.5)),
            2 | 3 => json!(self.pick(NUMBERS)),
            4 => json!(self.pick(&["", "a", "b", "ab", "abc", "ccab"])),
            5 => json!(self.several(2, |it| it.anything(depth - 1))),
            _ => self.several(2, |it| (it.pick(NAMES), it.anything(depth - 1))).into_iter().collect(),
        }
    }

    /// A value that is often valid under all of `schemas`, and has only the properties that a sender is taken to send.
    pub(super) fn value<'a>(&mut self, sender: &mut Sender<'a>, schemas: &[&'a Value], depth: u32) -> Option<Value> {
        let (mut pending, mut parts, mut chosen) = (schemas.to_vec(), Vec::new(), Vec::new());
        while let Some(part) = pending.pop() {
            pending.extend(part["$ref"].as_str().and_then(|it| sender.root.pointer(&it[1..])));
            pending.extend(part["allOf"].as_array().into_iter().flatten());
            for branch in ["anyOf", "oneOf"].iter().filter_map(|it| part[it].as_array()?.choose(&mut self.0)) {
                pending.push(branch);
                chosen.push(branch);
            }
            parts.push(part);
        }
        let stated = |keyword: &'static str| parts.iter().filter_map(move |part| part.get(keyword));
        let listed = stated("enum").next().and_then(|it| it.as_array()?.choose(&mut self.0));
        let of_type = stated("type").next().and_then(|it| it.as_array().map_or(Some(it), |it| it.choose(&mut self.0)));
        let value =
            match (stated("const").next().or(listed), of_type.map_or(self.pick(TYPES), |it| it.as_str().unwrap())) {
                (Some(literal), _) => literal.clone(),
                (_, "null") => Value::Null,
                (_, "boolean") => json!(self.0.random_bool(0.5)),
                (_, "integer") => json!(self.0.random_range(-2..8)),
                (_, "number") => json!(self.pick(NUMBERS) + self.pick(&[0.0, 0.0, 0.25])),
                (_, "string") => json!(self.pick(&["", "a", "b", "ab", "abc", "ccab"])),
                (_, "array") => {
                    let items = (0..self.0.random_range(0..=depth.min(3)) as usize).map(|index| {
                        let schemas = parts.iter().filter_map(|it| it["prefixItems"].get(index).or(it.get("items")));
                        self.value(sender, &schemas.collect::<Vec<_>>(), depth - 1)
                    });
                    items.collect::<Option<_>>()?
                }
                _ => self.object(sender, &parts, depth)?,
            };
        // A value that misses its own branch might pass by another, with properties which that one does not declare.
        let has_fields = value.is_object() || value.is_array();
        (!has_fields || chosen.iter().all(|branch| sender.is_of_branch(branch, &value))).then_some(value)
    }

    fn object<'a>(&mut self, sender: &mut Sender<'a>, parts: &[&'a Value], depth: u32) -> Option<Value> {
        let has = |keyword: &str| parts.iter().any(|part| part.get(keyword).is_some_and(|it| *it != false));
        let speaks_of_others =
            ["propertyNames", "minProperties"].iter().any(|it| parts.iter().any(|part| part.get(it).is_some()));
        let is_open = has("additionalProperties") || has("patternProperties") || speaks_of_others || !has("properties");
        let mut fields = Map::new();
        for &name in NAMES {
            let is_required =
                parts.iter().any(|it| it["required"].as_array().is_some_and(|it| it.contains(&json!(name))));
            let is_declared = parts.iter().any(|it| it["properties"].get(name).is_some());
            let chance = if is_declared { 0.6 } else { 0.3 };
            if is_required || ((is_declared || is_open) && depth > 0 && self.0.random_bool(chance)) {
                let schemas: Vec<_> = parts.iter().flat_map(|part| schemas_of_field(part, name)).collect();
                fields.insert(name.into(), self.value(sender, &schemas, depth.checked_sub(1)?)?);
            }
        }
        Some(fields.into())
    }
}

fn schemas_of_field<'a>(part: &'a Value, name: &str) -> Vec<&'a Value> {
    let patterns = [("^a", name.starts_with('a')), ("b$", name.ends_with('b'))];
    let matching = patterns.iter().filter(|it| it.1).filter_map(|it| part["patternProperties"].get(it.0));
    let named: Vec<_> = matching.chain(part["properties"].get(name)).collect();
    if named.is_empty() { part.get("additionalProperties").into_iter().collect() } else { named }
}
