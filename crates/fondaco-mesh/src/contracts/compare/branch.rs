//! A receiver's `allOf`, `anyOf`, `oneOf` and `not`.

use serde_json::Value;

use super::{
    document::has_reference,
    flaw::Flaws,
    object::{declares, field, is_open, required},
    shape::{Shape, Type},
    walk::Walk,
};
use crate::contracts::json::same;

/// What proves that a sender's shape and a schema of the receiver share no value, from the slightest difference up.
///
/// The nearest branch is the one that the sender meant, so its flaws are the ones worth reporting.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Apart<'a> {
    /// Nothing does.
    Unproven,
    /// A required field is missing, or has another type.
    ByField,
    /// A field that the sender always has is forbidden, as with the variants of an externally tagged enum.
    ByKey(&'a str),
    /// A field lists other values, as a tag does.
    ByTag(&'a str),
    ByValue,
    ByType,
}

impl<'a> Walk<'a> {
    pub(super) fn all_of(&mut self, shape: &Shape<'a>, schemas: &'a [Value]) -> Flaws {
        let mut flaws = Flaws::NONE;
        for schema in schemas {
            flaws.add(self.accepts(shape, schema));
        }
        flaws
    }

    pub(super) fn not(&mut self, shape: &Shape<'a>, refused: &'a Value) -> Flaws {
        if shape.stated("not").any(|it| same(it, refused)) && !has_reference(refused) {
            return Flaws::NONE;
        }
        match self.apart(shape, refused) {
            Apart::Unproven => Flaws::unjudged("not", "the sender cannot be shown to stay clear of it"),
            _ => Flaws::NONE,
        }
    }

    /// One branch must take the whole shape. For `oneOf`, no other may take any of it.
    pub(super) fn branches(&mut self, shape: &Shape<'a>, keyword: &str, branches: &'a [Value]) -> Flaws {
        let ranked: Vec<_> = branches.iter().map(|branch| (self.apart(shape, branch), branch)).collect();
        let least = ranked.iter().map(|(apart, _)| *apart).min().unwrap_or(Apart::ByType);
        let nearest: Vec<_> = ranked.iter().filter(|(apart, _)| *apart == least).map(|(_, branch)| *branch).collect();
        let homeless = |sent: &str| {
            Flaws::incompatible(format!(
                "the sender may send {sent}, which no branch of the receiver's `{keyword}` takes"
            ))
        };
        match least {
            Apart::ByKey(name) if nearest.len() > 1 => return homeless("it").in_field(name),
            Apart::ByTag(name) if nearest.len() > 1 => {
                let tags = self.shapes(self.sender, &field(shape, name)).ok();
                let tag = tags.and_then(|tags| tags.first().map(Shape::describe));
                return homeless(tag.as_deref().unwrap_or("a value")).in_field(name);
            }
            Apart::ByValue | Apart::ByType => return homeless(&shape.describe()),
            _ => {}
        }
        let mut fewest: Option<Flaws> = None;
        for branch in &nearest {
            let flaws = self.accepts(shape, branch);
            if flaws.is_empty() && keyword == "oneOf" && least == Apart::Unproven && nearest.len() > 1 {
                return Flaws::unjudged(keyword, "a value may match several branches, as no type or tag parts them");
            }
            if flaws.is_empty() {
                return flaws;
            }
            if fewest.as_ref().is_none_or(|it| flaws.0.len() < it.0.len()) {
                fewest = Some(flaws);
            }
        }
        fewest.unwrap_or_else(|| homeless(&shape.describe()))
    }

    fn apart(&mut self, sent: &Shape<'a>, accepted: &'a Value) -> Apart<'a> {
        let Ok(shapes) = self.shapes(self.receiver, &[accepted]) else { return Apart::Unproven };
        if self.budget.spend(1).and_then(|()| self.budget.scan(shapes.len())).is_err() {
            return Apart::Unproven;
        }
        let each = shapes.iter().map(|accepted| match plainly_apart(sent, accepted) {
            Apart::Unproven if sent.of_type == Type::Object => self.objects_apart(sent, accepted),
            plain => plain,
        });
        each.min().unwrap_or(Apart::ByType)
    }

    /// Only a field that one of them requires can part two objects.
    fn objects_apart(&mut self, sent: &Shape<'a>, accepted: &Shape<'a>) -> Apart<'a> {
        let (always_sent, needed) = (required(sent), required(accepted));
        if self.budget.spend(1 + always_sent.len() + needed.len()).is_err() {
            return Apart::Unproven;
        }
        let mut furthest = Apart::Unproven;
        for &name in always_sent.union(&needed) {
            let apart = if declares(sent, name) || is_open(sent) {
                self.fields_apart(name, &field(sent, name), &field(accepted, name))
            } else {
                Apart::ByField
            };
            if matches!(apart, Apart::ByTag(_)) {
                return apart;
            }
            furthest = furthest.max(apart);
        }
        furthest
    }

    fn fields_apart(&mut self, name: &'a str, sent: &[&'a Value], accepted: &[&'a Value]) -> Apart<'a> {
        let (Ok(sent), Ok(accepted)) = (self.shapes(self.sender, sent), self.shapes(self.receiver, accepted)) else {
            return Apart::Unproven;
        };
        if accepted.is_empty() {
            return Apart::ByKey(name);
        }
        if self.budget.scan(sent.len() * accepted.len()).is_err() {
            return Apart::Unproven;
        }
        match sent.iter().flat_map(|sent| accepted.iter().map(|accepted| plainly_apart(sent, accepted))).min() {
            Some(Apart::Unproven) => Apart::Unproven,
            Some(Apart::ByValue) => Apart::ByTag(name),
            _ => Apart::ByField,
        }
    }
}

fn plainly_apart(one: &Shape<'_>, other: &Shape<'_>) -> Apart<'static> {
    if one.of_type != other.of_type && !(one.of_type.is_numeric() && other.of_type.is_numeric()) {
        return Apart::ByType;
    }
    match (one.literal(), other.literal()) {
        (Some(one), Some(other)) if !same(one, other) => Apart::ByValue,
        _ => Apart::Unproven,
    }
}
