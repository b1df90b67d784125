//! JSON that belongs to callers and agents.

use std::{collections::BTreeMap, fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, de::Error as _};
use serde_json::{Value, value::RawValue};

/// Free-form values by name.
pub type Metadata = BTreeMap<String, Json>;

/// Whether a metadata key holds a signature or a payment.
pub fn is_credential(key: &str) -> bool {
    ["https://agboss.dev/a2a/mesh/v1", "tenzro.a2a.envelope.", "x402.", "ap2."]
        .iter()
        .any(|start| key.starts_with(start))
}

/// The metadata that may be passed on to another service.
pub fn without_credentials(metadata: &Metadata) -> Metadata {
    metadata.iter().filter(|(key, _)| !is_credential(key)).map(|(key, value)| (key.clone(), value.clone())).collect()
}

/// Any JSON value, kept as the text that it came as, so that numbers of any size keep every digit.
///
/// Two values are equal when their text is.
#[derive(Clone, Serialize)]
#[serde(transparent)]
pub struct Json(Box<RawValue>);

impl Json {
    /// The JSON form of `value`.
    pub fn of<T: Serialize + ?Sized>(value: &T) -> serde_json::Result<Self> {
        serde_json::value::to_raw_value(value).and_then(Self::on_one_line)
    }

    /// Reads the value as a `T`.
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> serde_json::Result<T> {
        serde_json::from_str(self.as_str())
    }

    /// The JSON text. It holds no line break.
    pub fn as_str(&self) -> &str {
        self.0.get()
    }

    /// Logs and event streams are framed by lines. Inside valid JSON a line break can only be padding.
    fn on_one_line(raw: Box<RawValue>) -> serde_json::Result<Self> {
        match memchr::memchr2(b'\n', b'\r', raw.get().as_bytes()) {
            None => Ok(Self(raw)),
            Some(_) => RawValue::from_string(raw.get().split(['\n', '\r']).map(str::trim_start).collect()).map(Self),
        }
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::on_one_line(Deserialize::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

impl FromStr for Json {
    type Err = serde_json::Error;

    fn from_str(text: &str) -> serde_json::Result<Self> {
        serde_json::from_str(text)
    }
}

impl From<Value> for Json {
    fn from(value: Value) -> Self {
        Self::of(&value).expect("a Value is JSON")
    }
}

impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl Eq for Json {}

impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// Whether arrays and objects in `json` nest more than `limit` levels deep.
///
/// This looks at the text because [`Json`] values are never parsed, so no parser would see their depth.
pub fn nests_deeper_than(json: &[u8], limit: usize) -> bool {
    if memchr::memchr2_iter(b'[', b'{', json).nth(limit).is_none() {
        return false;
    }
    let (mut depth, mut in_string, mut escaped) = (0_usize, false, false);
    json.iter().any(|byte| {
        match byte {
            _ if escaped => escaped = false,
            b'"' => in_string = !in_string,
            _ if in_string => escaped = *byte == b'\\',
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth > limit
    })
}
