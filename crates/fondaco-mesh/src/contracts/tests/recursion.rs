use serde_json::{Map, Value, json};

use super::flaws;

fn link(index: usize) -> Value {
    json!({ "$ref": format!("#/$defs/{index}") })
}

/// Definitions 0 to `last`, starting at 0.
fn chain(last: usize, each: impl Fn(usize) -> Value, end: Value) -> Value {
    let definitions: Map<_, _> =
        (0..last).map(|it| (it.to_string(), each(it))).chain([(last.to_string(), end)]).collect();
    json!({ "$ref": "#/$defs/0", "$defs": definitions })
}

#[test]
fn a_tree_is_compared_with_a_ring_of_definitions() {
    let node = |value: &str, child: Value| {
        let properties = json!({ "value": { "type": value }, "children": { "items": child } });
        json!({ "type": "object", "properties": properties })
    };
    let tree = |value| node(value, json!({ "$ref": "#" }));
    let ring = chain(1, |_| node("number", link(1)), node("integer", link(0)));
    assert!(flaws(&tree("integer"), &ring).is_empty());
    assert_eq!(flaws(&tree("number"), &ring), ["children[].value"]);
}

#[test]
fn what_leant_on_a_failed_guess_is_compared_again() {
    // Under `first`, `b` fits only while `a` is taken to. Then `a` fails, which another branch hides.
    let schema = |of_type: &str, first: Value| {
        json!({
            "type": "object",
            "properties": { "first": first, "second": link(0) },
            "$defs": {
                "0": { "type": "object", "properties": { "b": link(1), "value": { "type": of_type } } },
                "1": { "type": "object", "properties": { "a": link(0) } },
            },
        })
    };
    let receiver = schema("integer", json!({ "anyOf": [link(1), { "type": "object" }] }));
    assert_eq!(flaws(&schema("string", link(1)), &receiver), ["second.b.a.value", "second.value"]);
}

#[test]
fn shared_definitions_are_compared_once() {
    let fork = |it| json!({ "type": "object", "properties": { "l": link(it + 1), "r": link(it + 1) } });
    let forks = |of_type: &str| chain(60, fork, json!({ "type": of_type }));
    assert!(flaws(&forks("integer"), &forks("number")).is_empty());
    let found = flaws(&forks("number"), &forks("integer"));
    assert!(found.len() == 16 && found.iter().all(|path| !path.starts_with('?')), "{found:?}");
}

#[test]
fn endless_or_explosive_schemas_are_unjudged() {
    let string = json!({ "type": "string" });
    let explosive =
        |keyword: &str| chain(40, |it| json!({ keyword: [link(it + 1), link(it + 1)] }), json!({ "maxLength": 1 }));
    for schema in [json!({ "$ref": "#" }), explosive("allOf"), explosive("anyOf")] {
        assert_eq!(flaws(&schema, &string), ["?"]);
        assert_eq!(flaws(&string, &schema), ["?"]);
    }
    let deep =
        |of_type: &str| chain(2000, |it| json!({ "properties": { "a": link(it + 1) } }), json!({ "type": of_type }));
    let found = flaws(&deep("integer"), &deep("number"));
    assert!(!found.is_empty() && found.iter().all(|path| path.starts_with("?a.a.")), "{found:?}");
}

#[test]
fn large_enums_are_within_the_limits() {
    let variant = |tag| json!({ "type": "object", "properties": { "kind": { "const": tag } }, "required": ["kind"] });
    let variants = |count| json!({ "oneOf": (0..count).map(variant).collect::<Vec<_>>() });
    assert!(flaws(&variants(100), &variants(101)).is_empty());
    let values = |count| json!({ "enum": (0..count).map(|it| format!("v{it}")).collect::<Vec<_>>() });
    assert!(flaws(&values(1000), &values(1001)).is_empty());
}
