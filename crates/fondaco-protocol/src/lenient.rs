//! The spellings that ProtoJSON obliges a reader to take: `null` for a default, enums by number, and numbers in quotes.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{Error, Unexpected, Visitor},
};

use crate::Json;

pub(crate) fn or_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// For strings, where empty means unset.
pub(crate) fn non_empty<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Option::<String>::deserialize(deserializer).map(|text| text.filter(|text| !text.is_empty()))
}

/// For free-form values, where `null` is a value like any other.
pub(crate) fn even_if_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Json>, D::Error> {
    Json::deserialize(deserializer).map(Some)
}

pub(crate) fn int32<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<i32>, D::Error> {
    let number = match serde_json::Value::deserialize(deserializer)? {
        serde_json::Value::Null => return Ok(None),
        serde_json::Value::String(text) => text.parse().ok(),
        other => other.as_f64(),
    };
    let whole = number.filter(|number| f64::from(*number as i32) == *number);
    whole.map(|number| Some(number as i32)).ok_or_else(|| D::Error::custom("expected a 32-bit integer"))
}

/// The position in `names` of an enum value that is given by name or by number.
pub(crate) fn enum_number<'de, D: Deserializer<'de>>(deserializer: D, names: &[&str]) -> Result<usize, D::Error> {
    struct OneOf<'a>(&'a [&'a str]);

    impl Visitor<'_> for OneOf<'_> {
        type Value = usize;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            write!(f, "one of {}", self.0[1..].join(", "))
        }

        fn visit_str<E: Error>(self, name: &str) -> Result<usize, E> {
            self.0.iter().position(|known| *known == name).ok_or_else(|| E::invalid_value(Unexpected::Str(name), &self))
        }

        fn visit_u64<E: Error>(self, number: u64) -> Result<usize, E> {
            let known = usize::try_from(number).ok().filter(|number| *number < self.0.len());
            known.ok_or_else(|| E::invalid_value(Unexpected::Unsigned(number), &self))
        }
    }

    deserializer.deserialize_any(OneOf(names))
}

pub(crate) fn is_false(flag: &bool) -> bool {
    !flag
}
