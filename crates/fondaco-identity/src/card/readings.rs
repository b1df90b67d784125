//! The ways in which verifiers read a card before they check its signature.

use serde_json::{Map, Value};

/// What a field of a card holds, by the protobuf definition of A2A 1.0.
#[derive(Clone, Copy)]
enum Shape {
    /// Text, a flag or a list of texts.
    Plain,
    /// Anything, which is kept as it is.
    Free,
    /// An object with these fields, or a list of such. A name that ends in `!` is required, and one in `?` optional.
    Message(&'static [(&'static str, Shape)]),
    /// An object with any keys.
    Map(&'static Shape),
}

use Shape::{Free, Message, Plain};

const REQUIREMENTS: Shape = Message(&[("schemes", Shape::Map(&Message(&[("list", Plain)])))]);
const FLOW: Shape = Message(&[
    ("authorizationUrl", Plain),
    ("deviceAuthorizationUrl", Plain),
    ("tokenUrl", Plain),
    ("refreshUrl", Plain),
    ("scopes!", Free),
    ("pkceRequired", Plain),
]);
const FLOWS: Shape = Message(&[
    ("authorizationCode?", FLOW),
    ("clientCredentials?", FLOW),
    ("implicit?", FLOW),
    ("password?", FLOW),
    ("deviceCode?", FLOW),
]);
const SCHEME: Shape = Message(&[
    ("apiKeySecurityScheme?", Message(&[("description", Plain), ("location!", Plain), ("name!", Plain)])),
    ("httpAuthSecurityScheme?", Message(&[("description", Plain), ("scheme!", Plain), ("bearerFormat", Plain)])),
    ("oauth2SecurityScheme?", Message(&[("description", Plain), ("flows!", FLOWS), ("oauth2MetadataUrl", Plain)])),
    ("openIdConnectSecurityScheme?", Message(&[("description", Plain), ("openIdConnectUrl!", Plain)])),
    ("mtlsSecurityScheme?", Message(&[("description", Plain)])),
]);
const SKILL: Shape = Message(&[
    ("id!", Plain),
    ("name!", Plain),
    ("description!", Plain),
    ("tags!", Plain),
    ("examples", Plain),
    ("inputModes", Plain),
    ("outputModes", Plain),
    ("securityRequirements", REQUIREMENTS),
]);
const CAPABILITIES: Shape = Message(&[
    ("streaming?", Plain),
    ("pushNotifications?", Plain),
    ("extendedAgentCard?", Plain),
    ("extensions", Message(&[("uri", Plain), ("description", Plain), ("required", Plain), ("params?", Free)])),
]);
const INTERFACE: Shape =
    Message(&[("url!", Plain), ("protocolBinding!", Plain), ("protocolVersion!", Plain), ("tenant", Plain)]);
const CARD: Shape = Message(&[
    ("name!", Plain),
    ("description!", Plain),
    ("supportedInterfaces!", INTERFACE),
    ("provider?", Message(&[("url!", Plain), ("organization!", Plain)])),
    ("version!", Plain),
    ("documentationUrl?", Plain),
    ("capabilities!", CAPABILITIES),
    ("securitySchemes", Shape::Map(&SCHEME)),
    ("securityRequirements", REQUIREMENTS),
    ("defaultInputModes!", Plain),
    ("defaultOutputModes!", Plain),
    ("skills!", SKILL),
    ("iconUrl?", Plain),
]);

/// A card without its signatures, as each kind of verifier has it: whole; with only the fields that the specification
/// knows, less its default values; and that less all that is empty, as the official SDKs have it.
pub(super) fn of(card: &Value) -> [Value; 3] {
    let known = known_part(card, CARD);
    let terse = without_empties(&known).unwrap_or(Map::new().into());
    [without(card.clone(), "signatures"), known, terse]
}

pub(super) fn without(mut card: Value, field: &str) -> Value {
    card.as_object_mut().map(|fields| fields.remove(field));
    card
}

fn known_part(value: &Value, shape: Shape) -> Value {
    match (value, shape) {
        (Value::Array(items), Message(_)) => items.iter().map(|item| known_part(item, shape)).collect(),
        (Value::Object(entries), Shape::Map(inner)) => {
            entries.iter().map(|(key, it)| (key, known_part(it, *inner))).collect()
        }
        (Value::Object(fields), Message(known)) => {
            let field = |(marked, shape): &(&'static str, Shape)| {
                let name = marked.trim_end_matches(['!', '?']);
                let value = known_part(fields.get(name).filter(|value| !value.is_null())?, *shape);
                (name != *marked || !(is_empty(&value) || value == false)).then_some((name, value))
            };
            known.iter().filter_map(field).collect()
        }
        _ => value.clone(),
    }
}

fn without_empties(value: &Value) -> Option<Value> {
    let value = match value {
        Value::Array(items) => items.iter().filter_map(without_empties).collect(),
        Value::Object(fields) => fields.iter().filter_map(|(key, it)| Some((key, without_empties(it)?))).collect(),
        other => other.clone(),
    };
    (!is_empty(&value)).then_some(value)
}

fn is_empty(value: &Value) -> bool {
    value.is_null()
        || value == ""
        || value.as_array().is_some_and(Vec::is_empty)
        || value.as_object().is_some_and(Map::is_empty)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn the_specification_keeps_required_defaults_and_the_sdks_do_not() {
        let capabilities = json!({"streaming": false, "extensions": []});
        let card = json!({"name": "a", "description": "", "capabilities": capabilities, "skills": [], "url": "u", "signatures": []});
        let [whole, known, terse] = super::of(&card);
        assert_eq!(
            whole,
            json!({"name": "a", "description": "", "capabilities": capabilities, "skills": [], "url": "u"})
        );
        assert_eq!(known, json!({"name": "a", "description": "", "capabilities": {"streaming": false}, "skills": []}));
        assert_eq!(terse, json!({"name": "a", "capabilities": {"streaming": false}}));
    }
}
