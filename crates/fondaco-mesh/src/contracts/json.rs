//! When two pieces of JSON are the same.

use std::cmp::Ordering;

use serde_json::{Map, Number, Value};
use sha2::{Digest, Sha256};

/// The SHA-256 of the schema's RFC 8785 form without `$schema`, as 64 lowercase hex digits.
pub fn schema_hash(schema: &Value) -> String {
    let mut schema = schema.clone();
    schema.as_object_mut().map(|keywords| keywords.remove("$schema"));
    hex::encode(Sha256::digest(fondaco_identity::canonical(&schema)))
}

/// Stands in for comparing hashes, which would round integers above 2^53 and so miss a difference between them.
pub(super) fn same_schema(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Object(one), Value::Object(other)) => {
            hashed(one).count() == hashed(other).count() && hashed(one).all(|(key, value)| holds(other, key, value))
        }
        _ => one == other,
    }
}

fn hashed(keywords: &Map<String, Value>) -> impl Iterator<Item = (&String, &Value)> {
    keywords.iter().filter(|(key, _)| *key != "$schema")
}

/// Equality as JSON Schema has it: `1` is `1.0`.
pub(super) fn same(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Number(one), Value::Number(other)) => order(one, other).is_eq(),
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(one, other)| same(one, other))
        }
        (Value::Object(one), Value::Object(other)) => {
            one.len() == other.len() && one.iter().all(|(key, value)| holds(other, key, value))
        }
        _ => one == other,
    }
}

fn holds(object: &Map<String, Value>, key: &str, value: &Value) -> bool {
    object.get(key).is_some_and(|it| same(it, value))
}

/// Exact, also for integers that a float cannot hold.
pub(super) fn order(one: &Number, other: &Number) -> Ordering {
    match (whole(one), whole(other)) {
        (Some(one), Some(other)) => one.cmp(&other),
        _ => float(one).total_cmp(&float(other)),
    }
}

/// The number as an integer, if it has no fraction and fits.
pub(super) fn whole(number: &Number) -> Option<i128> {
    number.as_i128().or_else(|| Some(float(number)).filter(|it| it.fract() == 0.0 && it.abs() < 1e38).map(|it| it as _))
}

pub(super) fn float(number: &Number) -> f64 {
    number.as_f64().unwrap_or(f64::NAN)
}
