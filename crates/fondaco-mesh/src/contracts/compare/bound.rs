//! Limits on a number, and on the size of a string, an array or an object.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use serde_json::{Number, Value};

use super::{
    array,
    flaw::Flaws,
    object,
    shape::{Shape, Type},
};
use crate::contracts::json::{float, order, whole};

/// `Greater` is the inside of a lower limit, and `Less` of an upper one.
type Inside = Ordering;

/// Judges a keyword of the receiver, if it is a limit.
pub(super) fn limit(shape: &Shape<'_>, keyword: &str, asked: &Value) -> Option<Flaws> {
    let inside = match keyword {
        "minimum" | "exclusiveMinimum" | "minLength" | "minItems" | "minProperties" => Greater,
        "maximum" | "exclusiveMaximum" | "maxLength" | "maxItems" | "maxProperties" => Less,
        _ => return None,
    };
    let Value::Number(limit) = asked else { return Some(Flaws::malformed(keyword)) };
    let kept = if shape.of_type.is_numeric() {
        keeps_to(shape, inside, limit, keyword.starts_with("exclusive"))
    } else {
        let stated = shape.stated(keyword).filter_map(Value::as_number).cloned();
        let implied = implied_size(shape, inside).map(Number::from);
        stated.chain(implied).any(|size| order(&size, limit) != inside.reverse())
    };
    Some(Flaws::unless(kept, keyword, asked))
}

/// Whether every number of the shape is on the inside of the limit.
pub(super) fn keeps_to(shape: &Shape<'_>, inside: Inside, limit: &Number, excludes_limit: bool) -> bool {
    let (inclusive, exclusive) =
        if inside == Greater { ("minimum", "exclusiveMinimum") } else { ("maximum", "exclusiveMaximum") };
    let reached = shape.stated(inclusive).map(|it| (it, false)).chain(shape.literal().map(|it| (it, false)));
    reached.chain(shape.stated(exclusive).map(|it| (it, true))).any(|(own, excludes_own)| {
        let Value::Number(own) = own else { return false };
        let last = if shape.of_type == Type::Integer { last_integer(own, inside, excludes_own) } else { None };
        match order(last.as_ref().unwrap_or(own), limit) {
            Equal => !excludes_limit || (excludes_own && last.is_none()),
            side => side == inside,
        }
    })
}

/// The outermost integer within a limit: above 0 there is 1 first.
fn last_integer(limit: &Number, inside: Inside, excludes_limit: bool) -> Option<Number> {
    Number::from_i128(match whole(limit) {
        Some(limit) if excludes_limit => limit + inside as i128,
        Some(limit) => limit,
        None if inside == Greater => float(limit).ceil() as i128,
        None => float(limit).floor() as i128,
    })
}

/// A limit on the size that follows from other keywords.
fn implied_size(shape: &Shape<'_>, inside: Inside) -> Option<usize> {
    match (shape.literal(), shape.of_type, inside) {
        (Some(Value::String(text)), ..) => Some(text.chars().count()),
        (Some(Value::Array(items)), ..) => Some(items.len()),
        (Some(Value::Object(fields)), ..) => Some(fields.len()),
        (_, Type::Object, Greater) => Some(object::required(shape).len()),
        (_, Type::Object, _) => (!object::is_open(shape)).then(|| object::declared(shape).len()),
        (_, _, Greater) => Some(0),
        (_, Type::Array, _) => array::most_items(shape),
        _ => None,
    }
}
