//! Puts disclosures back into the payload that holds their digests (RFC 9901, section 7.1).

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};

use super::{
    Refusal,
    jwt::{Hash, decode},
};

const MAX_DISCLOSURES: usize = 256;
const MAX_DEPTH: usize = 32;

/// Lists of alternatives. To withhold an entry of these gains the holder nothing.
const CHOICES: [&str; 3] = ["delegate_payload", "allowed", "acceptable_items"];

/// A payload with its disclosures in place.
pub(super) struct Disclosed {
    pub(super) claims: Value,
    /// Whether something is hidden that might bind the holder. A decoy digest looks just the same.
    pub(super) withholds: bool,
}

pub(super) fn disclose(payload: Value, disclosures: &[&str], hash: Hash) -> Result<Disclosed, Refusal> {
    if disclosures.len() > MAX_DISCLOSURES {
        return Err(Refusal::malformed("a token has too many disclosures"));
    }
    let mut walk = Walk::default();
    for text in disclosures {
        let disclosure = decode(text).and_then(Disclosure::new);
        let disclosure = disclosure.ok_or_else(|| Refusal::malformed("a disclosure cannot be read"))?;
        if walk.unused.insert(hash.of(text), disclosure).is_some() {
            return Err(Refusal::malformed("a disclosure is repeated"));
        }
    }
    let claims = walk.value(payload, "", 0)?;
    if !walk.unused.is_empty() {
        return Err(Refusal::altered("a disclosure is not one that was signed"));
    }
    Ok(Disclosed { claims, withholds: walk.withholds })
}

enum Disclosure {
    Element(Value),
    Claim(String, Value),
}

impl Disclosure {
    fn new(mut decoded: Value) -> Option<Self> {
        match decoded.as_array_mut()?.as_mut_slice() {
            [Value::String(_), value] => Some(Self::Element(value.take())),
            [Value::String(_), Value::String(name), value] if name != "_sd" && name != "..." => {
                Some(Self::Claim(name.clone(), value.take()))
            }
            _ => None,
        }
    }
}

#[derive(Default)]
struct Walk {
    unused: HashMap<String, Disclosure>,
    seen: HashSet<String>,
    withholds: bool,
}

impl Walk {
    fn value(&mut self, value: Value, name: &str, depth: usize) -> Result<Value, Refusal> {
        match value {
            _ if depth > MAX_DEPTH => Err(Refusal::malformed("a token is nested too deeply")),
            Value::Array(elements) => self.array(elements, name, depth).map(Value::Array),
            Value::Object(claims) => self.object(claims, depth).map(Value::Object),
            plain => Ok(plain),
        }
    }

    fn array(&mut self, elements: Vec<Value>, name: &str, depth: usize) -> Result<Vec<Value>, Refusal> {
        let mut shown = Vec::new();
        for element in elements {
            let digest = element.as_object().filter(|it| it.len() == 1).and_then(|it| it.get("..."));
            match digest.map(|it| self.take(it)).transpose()? {
                None => shown.push(self.value(element, "", depth + 1)?),
                Some(Some(Disclosure::Element(value))) => shown.push(self.value(value, "", depth + 1)?),
                Some(Some(Disclosure::Claim(..))) => return Err(Refusal::malformed("a claim is disclosed in a list")),
                Some(None) => self.withholds |= !CHOICES.contains(&name),
            }
        }
        Ok(shown)
    }

    fn object(&mut self, mut claims: Map<String, Value>, depth: usize) -> Result<Map<String, Value>, Refusal> {
        let digests = match claims.remove("_sd") {
            None => Vec::new(),
            Some(Value::Array(digests)) => digests,
            Some(_) => return Err(Refusal::malformed("_sd is not a list")),
        };
        for digest in &digests {
            match self.take(digest)? {
                Some(Disclosure::Claim(name, value)) if !claims.contains_key(&name) => {
                    claims.insert(name, value);
                }
                Some(_) => return Err(Refusal::malformed("a disclosure does not fit its place")),
                None => self.withholds = true,
            }
        }
        for (name, value) in &mut claims {
            *value = self.value(value.take(), name, depth + 1)?;
        }
        Ok(claims)
    }

    /// A digest may occur once, so the result cannot outgrow the input.
    fn take(&mut self, digest: &Value) -> Result<Option<Disclosure>, Refusal> {
        match digest.as_str() {
            Some(digest) if self.seen.insert(digest.into()) => Ok(self.unused.remove(digest)),
            _ => Err(Refusal::malformed("a digest is repeated, or is not a string")),
        }
    }
}
