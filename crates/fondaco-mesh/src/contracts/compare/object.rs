//! Structs and maps, and the assumption that a sender sends only the properties that it declares.

use std::{collections::BTreeSet, sync::LazyLock};

use serde_json::{Value, json};

use super::{
    Keywords, entries, entry,
    flaw::Flaws,
    is_anything, list,
    shape::{Shape, Type},
    walk::Walk,
};

/// Keywords by which a sender says that it has more properties than it lists.
const OPENING: &[&str] = &[
    "additionalProperties",
    "patternProperties",
    "unevaluatedProperties",
    "then",
    "else",
    "dependentRequired",
    "dependentSchemas",
    "dependencies",
];

/// Keywords that put schemas on some fields or items, where we cannot tell which.
const VAGUE: &[&str] = &["patternProperties", "then", "else", "dependentSchemas", "dependencies", "contains"];

/// Stands in for such a schema. It allows any value, and opens every object in it, as it might declare anything.
static UNKNOWN: LazyLock<Value> = LazyLock::new(|| json!({ "then": true }));

impl<'a> Walk<'a> {
    pub(super) fn required(&mut self, shape: &Shape<'a>, names: &[Value]) -> Result<Flaws, Flaws> {
        let mut flaws = Flaws::NONE;
        for name in names {
            self.budget.scan(shape.parts.iter().map(|part| list(part, "required").len()).sum())?;
            let name = name.as_str().ok_or_else(|| Flaws::malformed("required"))?;
            if !requires(shape, name) {
                flaws.add(Flaws::incompatible("the receiver requires it, and the sender may omit it").in_field(name));
            }
        }
        Ok(flaws)
    }

    pub(super) fn properties(&mut self, shape: &Shape<'a>, accepted: &'a Keywords) -> Flaws {
        let (mut flaws, undeclared) = (Flaws::NONE, undeclared(shape));
        for (name, accepted) in accepted {
            if let Err(spent) = self.budget.spend(1) {
                return spent;
            }
            if declares(shape, name) {
                flaws.add(self.fits(&field(shape, name), accepted).in_field(name));
                continue;
            }
            for Undeclared { pattern, schemas } in &undeclared {
                let found = self.fits(schemas, accepted);
                flaws.add(if pattern.is_some() { found.if_pattern_applies() } else { found }.in_field(name));
            }
        }
        flaws
    }

    pub(super) fn pattern_properties(&mut self, shape: &Shape<'a>, accepted: &'a Keywords) -> Result<Flaws, Flaws> {
        let mut flaws = Flaws::NONE;
        for (pattern, accepted) in accepted {
            self.budget.spend(1)?;
            let alike: Vec<_> = shape.stated("patternProperties").filter_map(|it| it.get(pattern)).collect();
            for name in declared(shape) {
                let sent = [field(shape, name), alike.clone()].concat();
                flaws.add(self.fits(&sent, accepted).if_pattern_applies().in_field(name));
            }
            let undeclared = undeclared(shape);
            if let Some(same) = undeclared.iter().find(|it| it.pattern == Some(pattern)) {
                flaws.add(self.fits(&same.schemas, accepted).in_field("*"));
                continue;
            }
            for Undeclared { schemas, .. } in undeclared {
                flaws.add(self.fits(&schemas, accepted).if_pattern_applies().in_field("*"));
            }
        }
        Ok(flaws)
    }

    pub(super) fn additional_properties(
        &mut self,
        shape: &Shape<'a>,
        receiver: &'a Keywords,
        accepted: &'a Value,
    ) -> Result<Flaws, Flaws> {
        let mut flaws = Flaws::NONE;
        if is_anything(accepted) {
            return Ok(flaws);
        }
        let has_patterns = entries(receiver, "patternProperties").next().is_some();
        let hedge = |found: Flaws| if has_patterns { found.if_pattern_applies() } else { found };
        for name in declared(shape) {
            self.budget.spend(1)?;
            if entry(receiver, "properties", name).is_none() {
                flaws.add(hedge(self.fits(&field(shape, name), accepted)).in_field(name));
            }
        }
        for Undeclared { pattern, schemas } in undeclared(shape) {
            if pattern.is_none_or(|pattern| entry(receiver, "patternProperties", pattern).is_none()) {
                flaws.add(hedge(self.fits(&schemas, accepted)).in_field("*"));
            }
        }
        Ok(flaws)
    }

    pub(super) fn property_names(&mut self, shape: &Shape<'a>, accepted: &'a Value) -> Result<Flaws, Flaws> {
        let names = if is_open(shape) {
            self.shapes(self.sender, &shape.stated("propertyNames").collect::<Vec<_>>())?
        } else {
            declared(shape).into_iter().map(Shape::of_name).collect()
        };
        let mut flaws = Flaws::NONE;
        for name in names.iter().filter(|it| it.of_type == Type::String) {
            flaws.add(self.accepts(name, accepted).in_field("(key)"));
        }
        Ok(flaws)
    }
}

/// Whether a sender may send properties that it does not declare.
///
/// One that names no property, such as `{"type": "object"}`, may send anything, and so may one that speaks of others.
pub(super) fn is_open(shape: &Shape<'_>) -> bool {
    shape.literal.is_some()
        || !shape.has("properties")
        || shape.has("propertyNames")
        || shape.has("minProperties")
        || OPENING.iter().any(|keyword| shape.stated(keyword).any(|it| *it != false))
}

pub(super) fn required<'a>(shape: &Shape<'a>) -> BTreeSet<&'a str> {
    shape.parts.iter().flat_map(|part| list(part, "required")).filter_map(Value::as_str).collect()
}

pub(super) fn declared<'a>(shape: &Shape<'a>) -> BTreeSet<&'a str> {
    let mut names = required(shape);
    names.extend(shape.parts.iter().flat_map(|part| entries(part, "properties")).map(|(name, _)| name));
    names
}

pub(super) fn declares(shape: &Shape<'_>, name: &str) -> bool {
    shape.stated("properties").any(|it| it.get(name).is_some()) || requires(shape, name)
}

fn requires(shape: &Shape<'_>, name: &str) -> bool {
    shape.parts.iter().any(|part| list(part, "required").iter().any(|it| it == name))
        || shape.literal().is_some_and(|it| it.get(name).is_some())
}

/// The schemas that are sure to hold for a property.
pub(super) fn field<'a>(shape: &Shape<'a>, name: &str) -> Vec<&'a Value> {
    let known = shape.parts.iter().filter_map(|part| entry(part, "properties", name).or_else(|| unlisted(part)));
    known.chain(unknown(shape, "")).collect()
}

/// [`UNKNOWN`], if more may be said of the shape's fields or items than we follow, apart from the keyword `followed`.
pub(super) fn unknown(shape: &Shape<'_>, followed: &str) -> Option<&'static Value> {
    (shape.literal.is_some() || VAGUE.iter().any(|keyword| *keyword != followed && shape.has(keyword)))
        .then(|| &*UNKNOWN)
}

/// The schema of whatever `properties` leaves out, unless that depends on a pattern.
fn unlisted(part: &Keywords) -> Option<&Value> {
    part.get("additionalProperties").filter(|_| !part.contains_key("patternProperties"))
}

/// One kind of property that a sender may send without declaring it.
struct Undeclared<'a> {
    /// What its name matches.
    pattern: Option<&'a str>,
    schemas: Vec<&'a Value>,
}

fn undeclared<'a>(shape: &Shape<'a>) -> Vec<Undeclared<'a>> {
    if !is_open(shape) {
        return Vec::new();
    }
    // A name may match several patterns.
    let patterns = shape.parts.iter().flat_map(|part| entries(part, "patternProperties")).count();
    let unknown = unknown(shape, if patterns > 1 { "" } else { "patternProperties" });
    let kind = |pattern, own: Option<&'a Value>| {
        let schemas = shape.parts.iter().filter_map(|part| unlisted(part)).chain(own).chain(unknown).collect();
        Undeclared { pattern, schemas }
    };
    let Some(part) = shape.parts.iter().find(|part| entries(part, "patternProperties").next().is_some()) else {
        return vec![kind(None, None)];
    };
    let matching = entries(part, "patternProperties").map(|(pattern, schema)| kind(Some(pattern), Some(schema)));
    matching.chain([kind(None, part.get("additionalProperties"))]).collect()
}
