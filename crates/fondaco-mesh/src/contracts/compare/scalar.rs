//! Listed values, patterns, formats and multiples.

use std::cmp::Ordering::{Greater, Less};

use serde_json::Value;

use super::{
    bound::keeps_to,
    flaw::{Flaws, quote},
    shape::{Shape, Type},
};
use crate::contracts::json::{same, whole};

pub(super) fn one_of_values(shape: &Shape<'_>, keyword: &str, values: &[Value]) -> Flaws {
    if shape.literal().is_some_and(|sent| values.iter().any(|it| same(it, sent))) {
        return Flaws::NONE;
    }
    Flaws::incompatible(format!("the sender may send {}, which the receiver's `{keyword}` lacks", shape.describe()))
}

pub(super) fn pattern(shape: &Shape<'_>, asked: &Value) -> Flaws {
    let is_same = shape.stated("pattern").any(|it| it == asked);
    match shape.literal() {
        Some(sent) if !is_same => Flaws::unjudged("pattern", format!("it is not run, so not on {}", quote(sent))),
        _ => Flaws::unless(is_same, "pattern", asked),
    }
}

/// A format can fail a pair, but never helps one to pass: a validator does not hold the sender to it.
pub(super) fn format(shape: &Shape<'_>, asked: &Value) -> Flaws {
    let kept = match shape.of_type {
        Type::String => shape.stated("format").any(|it| it == asked),
        // An integer of no stated width, such as Python's, is not held against the receiver's.
        Type::Integer => {
            width(asked).zip(shape.stated("format").find_map(width)).is_none_or(|((least, most), sent)| {
                (sent.0 >= least || keeps_to(shape, Greater, &least.into(), false))
                    && (sent.1 <= most || keeps_to(shape, Less, &most.into(), false))
            })
        }
        _ => true,
    };
    Flaws::unless(kept, "format", asked)
}

/// The range of a format such as `uint32`, as far as JSON numbers are exact.
fn width(format: &Value) -> Option<(i64, u64)> {
    let (sign, bits) = format.as_str()?.split_once("int")?;
    let unused = match bits {
        "8" => 56,
        "16" => 48,
        "32" => 32,
        "64" | "128" | "" => 0,
        _ => return None,
    };
    match sign {
        "" => Some((i64::MIN >> unused, u64::MAX >> (unused + 1))),
        "u" => Some((0, u64::MAX >> unused)),
        _ => None,
    }
}

pub(super) fn multiple_of(shape: &Shape<'_>, asked: &Value) -> Flaws {
    if !asked.as_f64().is_some_and(|it| it > 0.0) {
        return Flaws::malformed("multipleOf");
    }
    if shape.stated("multipleOf").any(|it| same(it, asked)) {
        return Flaws::NONE;
    }
    let one = (shape.of_type == Type::Integer).then(|| Value::from(1));
    let own = shape.stated("multipleOf").map(Value::as_number).chain([shape.literal().and_then(Value::as_number)]);
    let mut steps = own.chain([one.as_ref().and_then(Value::as_number)]).flatten().peekable();
    match asked.as_number().and_then(whole) {
        Some(step) => Flaws::unless(steps.filter_map(whole).any(|it| it % step == 0), "multipleOf", asked),
        None if steps.peek().is_some() => Flaws::unjudged("multipleOf", "validators round fractions differently"),
        None => Flaws::unless(false, "multipleOf", asked),
    }
}
