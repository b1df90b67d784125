//! Sound inputs, spoiled at random, given to all that we wrote to read them. `FUZZ_SEED` and `FUZZ_TIMES` ask for others, or more.

mod parsers;
mod peers;
mod samples;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::Value;

use crate::witnesses::setting;

/// JSON text. A `Value` cannot hold all of it, so it travels in a string that starts with `RAW`.
const ODD_VALUES: &str = r#"null true 0 -0 -1 0.5 1e400 -1e-400 255 4294967296 9007199254740993 9223372036854775807 -9223372036854775808
    18446744073709551615 1e38 340282366920938463463374607431768211456 "" "\u0000" "\ud800" [] {} [[]] [null] {"":{}}"#;
const ODD_TEXTS: &str = "0x é 😀 \u{0} \u{202e} \r\n \t - + . , : / // ../ ~ % %00 %ff $ # #/ @ ? = * e 0 00 -1 9999999999 1e999 18446744073709551615 \
    170141183460469231731687303715884105727 340282366920938463463374607431768211455 9999-12-31T23:59:60Z 0000-01-01T00:00:00+23:59 P99999999Y";
const RAW: &str = "\u{7f}raw";

struct Fuzzer {
    random: StdRng,
    /// Whose pieces are grafted onto others.
    donors: Vec<Value>,
}

impl Fuzzer {
    fn new(donors: Vec<Value>) -> Self {
        Self { random: StdRng::seed_from_u64(setting("FUZZ_SEED", 1)), donors }
    }

    fn rounds(usual: u64) -> std::ops::Range<u64> {
        0..usual * setting("FUZZ_TIMES", 1)
    }

    fn pick<'a, T>(&mut self, all: &'a [T]) -> &'a T {
        all.choose(&mut self.random).unwrap()
    }

    fn json(&mut self, sample: &Value) -> String {
        let mut value = sample.clone();
        (0..self.random.random_range(1..4)).for_each(|_| self.spoil(&mut value));
        let raw = |piece: &str| {
            let (number, rest) = piece.split_once('"')?;
            Some(format!("{}{rest}", ODD_VALUES.split_whitespace().nth(number.parse().ok()?)?))
        };
        let written = value.to_string();
        let pieces = written
            .split(&format!("\"{RAW}"))
            .enumerate()
            .map(|(place, it)| raw(it).filter(|_| place > 0).unwrap_or(it.into()))
            .collect();
        if self.random.random_ratio(1, 12) { self.text(&written) } else { pieces }
    }

    fn spoil(&mut self, value: &mut Value) {
        let donor = self.donors.choose(&mut self.random).cloned().unwrap_or_default();
        let graft = self.somewhere_in(&mut donor.clone()).take();
        match (self.somewhere_in(value), self.random.random_range(0..8)) {
            (Value::String(text), 0..5) => *text = self.text(text),
            (Value::Object(members), 0..3) if !members.is_empty() => {
                let key = members.keys().nth(self.random.random_range(0..members.len())).unwrap().clone();
                members.remove(&key);
            }
            (Value::Object(members), 3..5) if graft.is_object() => members.extend(graft.as_object().unwrap().clone()),
            (Value::Array(items), 0..2) => items.extend(items.clone()),
            (Value::Array(items), 2..5) => items.push(graft),
            (place, 5) => *place = graft,
            (place, _) => {
                *place = format!("{RAW}{}", self.random.random_range(0..ODD_VALUES.split_whitespace().count())).into()
            }
        }
    }

    fn somewhere_in<'a>(&mut self, mut value: &'a mut Value) -> &'a mut Value {
        loop {
            let count = value.as_object().map_or(value.as_array().map_or(0, Vec::len), |members| members.len());
            if count == 0 || self.random.random_ratio(1, 7) {
                return value;
            }
            let place = self.random.random_range(0..count);
            value = match value {
                Value::Object(members) => members.values_mut().nth(place).unwrap(),
                other => &mut other[place],
            };
        }
    }

    /// Of a token, it spoils the JSON inside.
    fn text(&mut self, sample: &str) -> String {
        let piece = *self.pick(&Vec::from_iter(sample.split(['.', '~'])));
        match URL_SAFE_NO_PAD.decode(piece).ok().and_then(|json| serde_json::from_slice::<Value>(&json).ok()) {
            Some(inner) => sample.replacen(piece, &URL_SAFE_NO_PAD.encode(self.json(&inner)), 1),
            None => String::from_utf8_lossy(&self.bytes(sample.as_bytes())).into(),
        }
    }

    fn bytes(&mut self, sample: &[u8]) -> Vec<u8> {
        let (mut bytes, start) = (sample.to_vec(), self.random.random_range(0..=sample.len()));
        let cut = match self.random.random_range(0..5) {
            0 => 0..sample.len(),
            1 => start..sample.len(),
            _ => start..sample.len().min(start + self.random.random_range(0..4)),
        };
        let filling = match self.random.random_range(0..8) {
            0 => Vec::new(),
            1 | 2 => vec![self.random.random()],
            3 => sample[cut.clone()].repeat(if cut.len() < 4 { 200 } else { 2 }),
            _ => self.pick(&Vec::from_iter(ODD_TEXTS.split(' '))).as_bytes().into(),
        };
        bytes.splice(cut, filling);
        bytes
    }
}

/// Names the input if the test fails while this lives.
struct Trying<'a>(&'a dyn std::fmt::Debug);

impl Drop for Trying<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The input was {:?}", self.0);
        }
    }
}
