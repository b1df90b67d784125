//! The walk over one pair of schemas, with its memory and its limits.

use std::rc::Rc;

use foldhash::HashMap;
use serde_json::Value;

use super::{
    Keywords, array, bound,
    document::{Document, has_reference},
    flaw::{Flaw, Flaws, quote},
    is_anything, scalar,
    shape::{Shape, Type, shapes},
};
use crate::contracts::json::same;

/// How deep the receiver is followed. Fields, items, references and branches all count.
const MAX_DEPTH: usize = 192;
/// The work allowed grows in step with the schemas, so that the whole check does.
const STEPS_PER_VALUE: usize = 400;
const STEPS_AT_LEAST: usize = 20_000;
/// Looking through a list is this much cheaper for each item than a step.
const ITEMS_PER_STEP: usize = 32;

/// Keywords that refuse nothing, or that are read along with another.
const INERT: &[&str] = &[
    "title",
    "description",
    "default",
    "$schema",
    "$defs",
    "definitions",
    "examples",
    "example",
    "$id",
    "id",
    "$anchor",
    "$comment",
    "deprecated",
    "readOnly",
    "writeOnly",
    "discriminator",
    "contentEncoding",
    "contentMediaType",
    "contentSchema",
    "additionalItems",
];

/// Schemas that hold together, by their addresses.
type Together = Vec<*const Value>;
type Pair = (Together, *const Value);

pub(super) struct Budget(Option<usize>);

impl Budget {
    pub(super) fn spend(&mut self, steps: usize) -> Result<(), Flaws> {
        self.0 = self.0.and_then(|left| left.checked_sub(steps));
        self.0.map(drop).ok_or_else(|| Flaws::unjudged("anyOf/oneOf/allOf", "the schemas have too many combinations"))
    }

    pub(super) fn scan(&mut self, items: usize) -> Result<(), Flaws> {
        self.spend(items / ITEMS_PER_STEP)
    }
}

pub(super) struct Walk<'a> {
    pub(super) sender: Document<'a>,
    pub(super) receiver: Document<'a>,
    pub(super) budget: Budget,
    depth: usize,
    shapes: HashMap<Together, Result<Rc<[Shape<'a>]>, Flaws>>,
    verdicts: HashMap<Pair, Flaws>,
    /// The pairs that fit, or are taken to while they are being compared, oldest first.
    fitting: Vec<Pair>,
}

impl<'a> Walk<'a> {
    pub(super) fn run(sender: Document<'a>, receiver: Document<'a>) -> Vec<Flaw> {
        let budget = Budget(Some(STEPS_AT_LEAST + STEPS_PER_VALUE * (sender.size + receiver.size)));
        let (shapes, verdicts, fitting) = Default::default();
        let mut walk = Self { sender, receiver, budget, depth: 0, shapes, verdicts, fitting };
        let flaws = walk.fits(&[sender.root], receiver.root);
        // What was found on the way may only be a sign of having run out.
        walk.budget.spend(0).err().unwrap_or(flaws).0
    }

    /// Compares a whole value: the root, a field or an item. It is valid under all of `sent`.
    ///
    /// A pair that is met again within itself is taken to fit. That is sound because it is then about a smaller value.
    pub(super) fn fits(&mut self, sent: &[&'a Value], accepted: &'a Value) -> Flaws {
        if is_anything(accepted) {
            return Flaws::NONE;
        }
        if let Err(spent) = self.budget.spend(1 + sent.len()) {
            return spent;
        }
        let pair = (together(sent), std::ptr::from_ref(accepted));
        if let Some(known) = self.verdicts.get(&pair) {
            return known.clone();
        }
        let earlier = self.fitting.len();
        self.verdicts.insert(pair.clone(), Flaws::NONE);
        self.fitting.push(pair.clone());

        let mut flaws = Flaws::NONE;
        match self.shapes(self.sender, sent) {
            Ok(shapes) => shapes.iter().for_each(|shape| flaws.add(self.accepts(shape, accepted))),
            Err(unjudged) => flaws = unjudged,
        }
        // A part that is the same on both sides needs no judging.
        if flaws.is_empty() || (sent.iter().any(|it| same(it, accepted)) && !has_reference(accepted)) {
            return Flaws::NONE;
        }
        // Whatever fitted since may have leant on this pair.
        for doubtful in self.fitting.drain(earlier..) {
            self.verdicts.remove(&doubtful);
        }
        self.verdicts.insert(pair, flaws.clone());
        flaws
    }

    pub(super) fn shapes(&mut self, document: Document<'a>, schemas: &[&'a Value]) -> Result<Rc<[Shape<'a>]>, Flaws> {
        let known = self.shapes.entry(together(schemas));
        known.or_insert_with(|| shapes(document, schemas, &mut self.budget).map(Rc::from)).clone()
    }

    pub(super) fn accepts(&mut self, shape: &Shape<'a>, accepted: &'a Value) -> Flaws {
        if let Err(spent) = self.budget.spend(1 + shape.parts.len()) {
            return spent;
        }
        let keywords = match accepted {
            Value::Bool(true) => return Flaws::NONE,
            Value::Bool(false) => return Flaws::incompatible("the sender may send it, and the receiver forbids it"),
            Value::Object(keywords) => keywords,
            other => return Flaws::unjudged(&quote(other), "it is not a schema"),
        };
        if let Some(allowed) = keywords.get("type").filter(|it| !shape.of_type.is_in(it)) {
            let sent = if shape.is_untyped() { "any type" } else { shape.of_type.name() };
            return Flaws::incompatible(format!(
                "the sender may send {sent}, and the receiver takes {}",
                quote(allowed)
            ));
        }
        if self.depth == MAX_DEPTH {
            return Flaws::unjudged("$ref", format!("the schemas nest more than {MAX_DEPTH} deep"));
        }
        self.depth += 1;
        let mut flaws = Flaws::NONE;
        for (keyword, asked) in keywords {
            flaws.add(self.keyword(shape, keywords, keyword, asked).unwrap_or_else(|flaws| flaws));
        }
        self.depth -= 1;
        flaws
    }

    /// An error is a flaw too, but one that cut the comparison short.
    fn keyword(
        &mut self,
        shape: &Shape<'a>,
        all: &'a Keywords,
        keyword: &str,
        asked: &'a Value,
    ) -> Result<Flaws, Flaws> {
        if concerns(keyword, shape.of_type) == Some(false) {
            return Ok(Flaws::NONE);
        }
        let items = || asked.as_array().ok_or_else(|| Flaws::malformed(keyword));
        let entries = || asked.as_object().ok_or_else(|| Flaws::malformed(keyword));
        Ok(match keyword {
            "type" => Flaws::NONE,
            "const" => scalar::one_of_values(shape, keyword, std::slice::from_ref(asked)),
            "enum" => {
                self.budget.scan(items()?.len())?;
                scalar::one_of_values(shape, keyword, items()?)
            }
            "$ref" => self.accepts(shape, self.receiver.resolve(asked)?),
            "allOf" => self.all_of(shape, items()?),
            "anyOf" | "oneOf" => self.branches(shape, keyword, items()?),
            "not" => self.not(shape, asked),
            "pattern" => scalar::pattern(shape, asked),
            "format" => scalar::format(shape, asked),
            "multipleOf" => scalar::multiple_of(shape, asked),
            "uniqueItems" => array::unique(shape, asked),
            "prefixItems" => self.leading_items(shape, items()?),
            "items" => self.items(shape, all, asked),
            "required" => self.required(shape, items()?)?,
            "properties" => self.properties(shape, entries()?),
            "patternProperties" => self.pattern_properties(shape, entries()?)?,
            "additionalProperties" => self.additional_properties(shape, all, asked)?,
            "propertyNames" => self.property_names(shape, asked)?,
            "unevaluatedProperties" | "unevaluatedItems" if is_anything(asked) => Flaws::NONE,
            _ if INERT.contains(&keyword) || keyword.starts_with("x-") => Flaws::NONE,
            _ => bound::limit(shape, keyword, asked).unwrap_or_else(|| Flaws::unjudged(keyword, "it is not supported")),
        })
    }
}

/// Whether a keyword that is about one type is about this one.
fn concerns(keyword: &str, of_type: Type) -> Option<bool> {
    Some(match keyword {
        "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" | "multipleOf" => of_type.is_numeric(),
        "minLength" | "maxLength" | "pattern" => of_type == Type::String,
        "items" | "prefixItems" | "minItems" | "maxItems" | "uniqueItems" => of_type == Type::Array,
        "contains" | "minContains" | "maxContains" | "unevaluatedItems" => of_type == Type::Array,
        "required" | "properties" | "patternProperties" | "additionalProperties" => of_type == Type::Object,
        "propertyNames" | "minProperties" | "maxProperties" | "unevaluatedProperties" => of_type == Type::Object,
        "dependentRequired" | "dependentSchemas" | "dependencies" => of_type == Type::Object,
        _ => return None,
    })
}

fn together(schemas: &[&Value]) -> Together {
    let mut addresses: Together = schemas.iter().map(|it| std::ptr::from_ref(*it)).collect();
    addresses.sort_unstable();
    addresses.dedup();
    addresses
}
