//! What the JSON in data parts and metadata means, since its text is kept as it came.

use std::{fmt, iter};

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use sha2::{Digest, Sha256};

/// A hash of a value that ignores spacing, escapes and the order of keys, which clients change from try to try.
///
/// It fails for JSON that parsers disagree on or choke on: a key twice, half a surrogate pair, a number past any float.
pub(crate) fn meaning(json: &str) -> serde_json::Result<[u8; 32]> {
    let mut hasher = Sha256::new();
    let reader = Reader { hasher: &mut hasher, numbers: &mut numbers_in(json) };
    reader.deserialize(&mut serde_json::Deserializer::from_str(json))?;
    Ok(hasher.finalize().into())
}

/// The text of each number, in order. The parser would round them.
fn numbers_in(json: &str) -> impl Iterator<Item = &[u8]> {
    let mut rest = json.as_bytes();
    iter::from_fn(move || {
        let (mut in_string, mut escaped) = (false, false);
        let start = rest.iter().position(|byte| {
            in_string ^= *byte == b'"' && !escaped;
            escaped = *byte == b'\\' && !escaped;
            !in_string && matches!(byte, b'-' | b'0'..=b'9')
        })?;
        rest = &rest[start..];
        rest.split_off(..rest.iter().take_while(|byte| b"0123456789+-.eE".contains(byte)).count())
    })
}

struct Reader<'a, Numbers> {
    hasher: &'a mut Sha256,
    numbers: &'a mut Numbers,
}

impl<'json, Numbers: Iterator<Item = &'json [u8]>> Reader<'_, Numbers> {
    fn add<E>(self, kind: u8, bytes: &[u8]) -> Result<(), E> {
        self.hasher.update(((bytes.len() as u64) << 8 | u64::from(kind)).to_le_bytes());
        self.hasher.update(bytes);
        Ok(())
    }

    fn add_number<E>(self) -> Result<(), E> {
        let digits = self.numbers.next().unwrap_or_default();
        self.add(b'0', digits)
    }
}

impl<'de, 'json, Numbers: Iterator<Item = &'json [u8]>> DeserializeSeed<'de> for Reader<'_, Numbers> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de, 'json, Numbers: Iterator<Item = &'json [u8]>> Visitor<'de> for Reader<'_, Numbers> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        self.add(b'n', &[])
    }

    fn visit_bool<E>(self, value: bool) -> Result<(), E> {
        self.add(b'b', &[value.into()])
    }

    fn visit_u64<E>(self, _: u64) -> Result<(), E> {
        self.add_number()
    }

    fn visit_i64<E>(self, _: i64) -> Result<(), E> {
        self.add_number()
    }

    fn visit_f64<E>(self, _: f64) -> Result<(), E> {
        self.add_number()
    }

    fn visit_str<E>(self, value: &str) -> Result<(), E> {
        self.add(b'"', value.as_bytes())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        self.hasher.update(b"[");
        while items.next_element_seed(Reader { hasher: self.hasher, numbers: self.numbers })?.is_some() {}
        self.add(b']', &[])
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        let (mut entries, mut key, mut value) = (Vec::<[[u8; 32]; 2]>::new(), Sha256::new(), Sha256::new());
        while fields.next_key_seed(Reader { hasher: &mut key, numbers: self.numbers })?.is_some() {
            fields.next_value_seed(Reader { hasher: &mut value, numbers: self.numbers })?;
            entries.push([key.finalize_reset().into(), value.finalize_reset().into()]);
        }
        entries.sort_unstable();
        if entries.array_windows().any(|[one, next]| one[0] == next[0]) {
            return Err(A::Error::custom("an object has the same key twice"));
        }
        self.add(b'{', entries.as_flattened().as_flattened())
    }
}

#[cfg(test)]
mod tests {
    use super::meaning;

    #[test]
    fn only_the_spelling_is_ignored() {
        let of = |json| meaning(json).unwrap();
        assert_eq!(of(r#"{"a\"1\\": [1, true, -2.5e3], "b": "é"}"#), of(r#"{"b":"\u00e9","a\"1\\":[1,true,-2.5e3]}"#));
        let distinct = [
            r#"["\\", 12345678901234567890123]"#,
            r#"["\\", 12345678901234567890124]"#,
            r#"{"a": 1, "b": 2}"#,
            r#"{"a": 2, "b": 1}"#,
            "[[1], 2]",
            "[[1, 2]]",
            r#"[["1", 2]]"#,
        ];
        assert_eq!(distinct.map(of).into_iter().collect::<std::collections::BTreeSet<_>>().len(), distinct.len());
        for ambiguous in [r#"[{"n": 9, "\u006e": 1}]"#, r#""\ud800""#, "1e999"] {
            assert!(meaning(ambiguous).is_err(), "{ambiguous}");
        }
    }
}
