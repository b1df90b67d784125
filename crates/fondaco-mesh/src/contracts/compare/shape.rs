//! A schema with its choices made: one type, perhaps one value, and the keywords that all apply to it.

use std::{borrow::Cow, rc::Rc};

use serde_json::Value;

use super::{
    Keywords,
    document::Document,
    flaw::{Flaws, quote},
    is_anything, list,
    walk::Budget,
};
use crate::contracts::json::{float, same};

/// How many references and branches may follow one another without entering a field or an item.
const MAX_HOPS: usize = 48;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Type {
    Null,
    Boolean,
    Integer,
    /// With or without a fraction.
    Number,
    String,
    Array,
    Object,
}

impl Type {
    fn of(value: &Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(_) => Self::Boolean,
            Value::Number(number) if float(number).fract() == 0.0 => Self::Integer,
            Value::Number(_) => Self::Number,
            Value::String(_) => Self::String,
            Value::Array(_) => Self::Array,
            Value::Object(_) => Self::Object,
        }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Boolean => "boolean",
            Self::Integer => "integer",
            Self::Number => "number",
            Self::String => "string",
            Self::Array => "array",
            Self::Object => "object",
        }
    }

    /// Whether the value of a `type` keyword allows all of this type.
    pub(super) fn is_in(self, allowed: &Value) -> bool {
        let names = allowed.as_array().map_or(std::slice::from_ref(allowed), Vec::as_slice);
        names.iter().any(|name| name == self.name() || (self == Self::Integer && name == "number"))
    }

    pub(super) fn is_numeric(self) -> bool {
        matches!(self, Self::Integer | Self::Number)
    }
}

#[derive(Clone)]
pub(super) struct Shape<'a> {
    pub(super) of_type: Type,
    /// The one value that it has.
    pub(super) literal: Option<Cow<'a, Value>>,
    /// The schemas that hold together. Their references and branches have been followed.
    pub(super) parts: Rc<[&'a Keywords]>,
}

impl<'a> Shape<'a> {
    pub(super) fn of_name(name: &str) -> Self {
        Self { of_type: Type::String, literal: Some(Cow::Owned(name.into())), parts: Rc::new([]) }
    }

    /// The values that the parts give to a keyword.
    pub(super) fn stated(&self, keyword: &str) -> impl Iterator<Item = &'a Value> {
        self.parts.iter().filter_map(move |part| part.get(keyword))
    }

    pub(super) fn has(&self, keyword: &str) -> bool {
        self.stated(keyword).next().is_some()
    }

    pub(super) fn literal(&self) -> Option<&Value> {
        self.literal.as_deref()
    }

    pub(super) fn is_untyped(&self) -> bool {
        !["type", "enum", "const"].iter().any(|keyword| self.has(keyword))
    }

    /// What it is, for a message.
    pub(super) fn describe(&self) -> String {
        match self.literal() {
            Some(value) if value.is_string() || !self.is_untyped() => quote(value),
            _ if self.is_untyped() => "a value of any type".into(),
            _ => format!("any {}", self.of_type.name()),
        }
    }
}

/// Shapes that between them hold every value which all of `schemas` allow.
pub(super) fn shapes<'a>(
    document: Document<'a>,
    schemas: &[&'a Value],
    budget: &mut Budget,
) -> Result<Vec<Shape<'a>>, Flaws> {
    let mut choices = vec![Vec::new()];
    for schema in schemas {
        choices = narrow(document, choices, schema, 0, budget)?;
    }
    let mut shapes = Vec::new();
    for parts in choices {
        split(parts.into(), &mut shapes, budget)?;
    }
    Ok(shapes)
}

type Choices<'a> = Vec<Vec<&'a Keywords>>;

/// Adds `schema` to each choice, and multiplies the choices by its branches.
fn narrow<'a>(
    document: Document<'a>,
    mut choices: Choices<'a>,
    schema: &'a Value,
    hops: usize,
    budget: &mut Budget,
) -> Result<Choices<'a>, Flaws> {
    budget.spend(1 + choices.iter().map(Vec::len).sum::<usize>())?;
    let keywords = match schema {
        Value::Bool(true) => return Ok(choices),
        Value::Bool(false) => return Ok(Vec::new()),
        Value::Object(keywords) if keywords.get("not").is_some_and(is_anything) => return Ok(Vec::new()),
        Value::Object(keywords) => keywords,
        other => return Err(Flaws::unjudged(&quote(other), "it is not a schema")),
    };
    if hops > MAX_HOPS {
        return Err(Flaws::unjudged("$ref", "references or branches go in a circle, or on for too long"));
    }
    // Leaving these out would hide values or properties.
    if let Some(keyword) = ["nullable", "$dynamicRef", "$recursiveRef"].iter().find(|it| keywords.contains_key(**it)) {
        return Err(Flaws::unjudged(keyword, "it is not supported"));
    }
    let referred = keywords.get("$ref").map(|it| document.resolve(it)).transpose()?;
    if let Some(only) = referred.filter(|_| document.is_of_old_draft()) {
        return narrow(document, choices, only, hops + 1, budget);
    }
    if keywords.contains_key("prefixItems") && document.is_of_old_draft() {
        return Err(Flaws::unjudged("prefixItems", "the schema's draft does not have it"));
    }
    for parts in &mut choices {
        parts.push(keywords);
    }
    for also in referred.into_iter().chain(list(keywords, "allOf")) {
        choices = narrow(document, choices, also, hops + 1, budget)?;
    }
    for branches in [list(keywords, "anyOf"), list(keywords, "oneOf")].into_iter().filter(|it| !it.is_empty()) {
        let before = std::mem::take(&mut choices);
        for branch in branches {
            choices.extend(narrow(document, before.clone(), branch, hops + 1, budget)?);
        }
    }
    Ok(choices)
}

/// Makes a shape of each value that the parts list, or else of each type that they allow.
fn split<'a>(parts: Rc<[&'a Keywords]>, shapes: &mut Vec<Shape<'a>>, budget: &mut Budget) -> Result<(), Flaws> {
    let mut lists = Vec::new();
    let mut types = Vec::new();
    for part in parts.iter() {
        lists.extend(part.get("const").map(std::slice::from_ref));
        lists.extend(part.get("enum").and_then(Value::as_array).map(Vec::as_slice));
        if let Some(allowed) = part.get("type") {
            if !is_type_list(allowed) {
                return Err(Flaws::malformed("type"));
            }
            types.push(allowed);
        }
    }
    let allows = |of_type: Type| types.iter().all(|allowed| of_type.is_in(allowed));
    let mut add = |of_type: Type, literal: Option<&'a Value>| {
        if allows(of_type) {
            shapes.push(Shape { of_type, literal: literal.map(Cow::Borrowed), parts: parts.clone() });
        }
    };
    if let Some((values, others)) = lists.split_first() {
        for value in *values {
            budget.spend(1)?;
            budget.scan(others.iter().map(|it| it.len()).sum())?;
            if others.iter().all(|other| other.iter().any(|it| same(it, value))) {
                add(Type::of(value), Some(value));
            }
        }
        return Ok(());
    }
    let numeric = if allows(Type::Number) { Type::Number } else { Type::Integer };
    for of_type in [Type::Object, Type::Array, Type::String, numeric] {
        add(of_type, None);
    }
    for value in [&Value::Bool(true), &Value::Bool(false), &Value::Null] {
        add(Type::of(value), Some(value));
    }
    Ok(())
}

/// A misspelt type would otherwise be a sender of nothing, which every receiver accepts.
fn is_type_list(allowed: &Value) -> bool {
    let is_name = |name: &Value| {
        matches!(name.as_str(), Some("null" | "boolean" | "integer" | "number" | "string" | "array" | "object"))
    };
    allowed.as_array().map_or_else(|| is_name(allowed), |names| !names.is_empty() && names.iter().all(is_name))
}
