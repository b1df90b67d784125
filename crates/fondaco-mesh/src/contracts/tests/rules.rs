//! Each line of a table is a sender, a receiver and the paths of the flaws: `$` is the root, and `?` marks unjudged.

use super::flaws;

fn table(cases: &str) {
    let cases = cases.replace("=>\n", "=>").replace(",\n", ",");
    for case in cases.lines().filter(|it| !it.trim().is_empty()) {
        let [sender, receiver, expected] = case.split("=>").collect::<Vec<_>>()[..] else { panic!("{case}") };
        let parse = |text: &str| serde_json::from_str(text).unwrap_or_else(|error| panic!("{error}: {text}"));
        let expected: Vec<_> =
            expected.split_whitespace().filter(|it| *it != "ok").map(|it| it.replace('$', "")).collect();
        let mut found = flaws(&parse(sender), &parse(receiver));
        found.sort();
        assert_eq!(found, expected, "{case}");
    }
}

#[test]
fn types_and_values() {
    table(
        r##"
        {"type":"integer"} => {"type":"number"} => ok
        {"type":"number"} => {"type":"integer"} => $
        {"type":"string"} => {"type":["string","null"]} => ok
        {"type":["string","null"]} => {"type":"string"} => $
        {} => {"type":"string"} => $
        true => {"description":"any","x-note":1} => ok
        false => {"type":"string"} => ok
        {"type":"null"} => false => $
        {"type":"strnig"} => {"type":"string"} => ?$
        {"enum":["a","b"]} => {"type":"string","enum":["c","b","a"]} => ok
        {"enum":["a","b"]} => {"const":"a"} => $
        {"type":"string"} => {"enum":["a"]} => $
        {"type":"boolean"} => {"enum":[true,false]} => ok
        {"const":1.0} => {"type":"integer","enum":[1]} => ok
        {"type":"object"} => {"additionalProperties":{"type":"integer"}} => *
        {"type":"object","properties":{},"minProperties":1} => {"additionalProperties":false} => *
        {"$schema":"http://json-schema.org/draft-07/schema#","$ref":"#/definitions/s","maxLength":3,"definitions":{"s":{"type":"string"}}} => {"maxLength":3} => $
        {"$schema":"http://json-schema.org/draft-07/schema#","type":"array","prefixItems":[{"type":"string"}]} => {"prefixItems":[{"type":"string"}]} => ?$
        {"const":{"a":1}} => {"properties":{"a":{"type":"string"}}} => a
        "##,
    );
}

#[test]
fn bounds() {
    table(
        r#"
        {"type":"string","minLength":2,"maxLength":3} => {"minLength":1,"maxLength":3,"minimum":9} => ok
        {"type":"string"} => {"minLength":0} => ok
        {"type":"string","minLength":1} => {"minLength":2} => $
        {"type":"string"} => {"maxLength":2} => $
        {"const":"éé"} => {"maxLength":2} => ok
        {"type":"number","minimum":0,"maximum":5} => {"minimum":0,"maximum":4} => $
        {"type":"number","minimum":0} => {"exclusiveMinimum":0} => $
        {"type":"number","exclusiveMinimum":0} => {"minimum":1} => $
        {"type":"integer","exclusiveMinimum":0,"exclusiveMaximum":9.5} => {"minimum":1,"maximum":9} => ok
        {"type":"integer","maximum":9007199254740993} => {"type":"integer","maximum":9007199254740992} => $
        {"type":"number"} => {"exclusiveMinimum":true} => ?$
        {"type":"integer","multipleOf":6} => {"multipleOf":3} => ok
        {"type":"integer"} => {"multipleOf":3} => $
        {"type":"number","multipleOf":0.3} => {"multipleOf":0.1} => ?$
        {"type":"array","minItems":1,"maxItems":4} => {"minItems":1,"maxItems":3} => $
        {"type":"array"} => {"minItems":1} => $
        {"type":"object","properties":{},"required":["a"]} => {"minProperties":1,"maxProperties":1} => ok
        "#,
    );
}

#[test]
fn patterns_and_formats() {
    table(
        r#"
        {"type":"string","pattern":"^a"} => {"pattern":"^a"} => ok
        {"type":"string","pattern":"^ab"} => {"pattern":"^a"} => $
        {"const":"ab"} => {"pattern":"^a"} => ?$
        {"type":"string"} => {"format":"uuid"} => $
        {"type":"string"} => {"format":"hostname"} => $
        {"enum":["soon"]} => {"format":"date-time"} => $
        {"type":"integer","format":"uint32","minimum":0} => {"type":"integer","format":"int64"} => ok
        {"type":"integer","format":"uint64","minimum":0} => {"format":"uint32","minimum":0} => $
        {"type":"integer","minimum":0} => {"format":"uint32","minimum":0} => ok
        {"type":"integer","format":"uint32"} => {"minimum":0} => $
        {"type":"number","format":"double"} => {"type":"number","format":"float"} => ok
        "#,
    );
}

#[test]
fn objects_and_maps() {
    table(
        r#"
        {"type":"object","properties":{"a":{}}} => {"required":["a","b"]} => a b
        {"type":"object","properties":{"a":{}}} => {"properties":{"b":{"type":"string"}}} => ok
        {"type":"object","additionalProperties":true} => {"properties":{"b":{"type":"string"}}} => b
        {} => {"properties":{"b":{"type":"string"}}} => b
        {"type":"object","required":["b"]} => {"properties":{"b":{"type":"string"}}} => b
        {"type":"object","properties":{"a":{},"b":{}}} => {"properties":{"a":{}},"additionalProperties":false} => b
        {"type":"object","additionalProperties":{"type":"number"}} => {"additionalProperties":{"type":"integer"}} => *
        {"type":"object","properties":{"a":{"type":"null"}}} => {"additionalProperties":{"type":"integer"}} => a
        {"properties":{"lines":{"items":{"properties":{"amount":{"type":"number"}}}}}} =>
            {"properties":{"lines":{"items":{"properties":{"amount":{"type":"integer"}}}}}} => lines[].amount
        {"type":"object","patternProperties":{"^1":{"type":"integer"}},"additionalProperties":false} =>
            {"patternProperties":{"^1":{"type":"number"}},"additionalProperties":false} => ok
        {"type":"object","patternProperties":{"^1":{"type":"null"}},"additionalProperties":false} =>
            {"patternProperties":{"^1":{"type":"number"}},"additionalProperties":false} => *
        {"type":"object","properties":{"a":{}}} => {"patternProperties":{"^1":{"type":"number"}}} => ?a
        {"properties":{"a":{"type":"object"}},"patternProperties":{"a":{"required":["b"]}}} =>
            {"properties":{"a":{"properties":{"b":false}}}} => a.b
        {"patternProperties":{"^1":{"type":"object","properties":{}}},"additionalProperties":false} =>
            {"patternProperties":{"^1":{"properties":{"new":{"type":"null"}}}}} => ok
        {"type":"object","additionalProperties":{}} => {"propertyNames":{"type":"string"}} => ok
        {"type":"object","additionalProperties":{}} => {"propertyNames":{"enum":["a"]}} => (key)
        {"type":"object","properties":{"a":{}}} => {"propertyNames":{"enum":["a"]}} => ok
        "#,
    );
}

#[test]
fn lists_and_tuples() {
    table(
        r#"
        {"type":"array"} => {"items":{"type":"string"}} => []
        {"prefixItems":[{"type":"integer"}],"maxItems":1} => {"items":{"type":"number"}} => ok
        {"prefixItems":[{"type":"integer"}]} => {"items":{"type":"number"}} => []
        {"prefixItems":[{},{"type":"null"}],"items":false} => {"prefixItems":[{},{"type":"string"}],"maxItems":2} => [1]
        {"items":[{"type":"null"}],"additionalItems":false} => {"items":[{"type":"string"}],"maxItems":1} => [0]
        {"type":"array"} => {"items":[{}],"additionalItems":false} => []
        {"type":"array","uniqueItems":true} => {"uniqueItems":true} => ok
        {"type":"array"} => {"uniqueItems":true} => $
        "#,
    );
}

#[test]
fn branches_and_references() {
    table(
        r##"
        {"anyOf":[{"type":"string"},{"type":"null"}]} => {"type":["null","string"]} => ok
        {"type":["null","string"]} => {"anyOf":[{"type":"string"},{"type":"null"}]} => ok
        {"oneOf":[{"type":"string"},{"type":"null"}]} => {"type":"string"} => $
        {"type":"integer"} => {"oneOf":[{"type":"string"},{"type":"number"}]} => ok
        {"type":"integer"} => {"oneOf":[{"type":"integer"},{"type":"number"}]} => ?$
        {"allOf":[{"type":"number"},{"minimum":1}]} => {"allOf":[{"minimum":0},{"type":"number"}]} => ok
        {"type":"number"} => {"allOf":[{"minimum":0},{"type":"number"}]} => $
        {"type":"object","properties":{"a":{"type":"null"}},"required":["a"]} =>
            {"anyOf":[{"type":"object","properties":{"a":{"type":"string"}}},{"type":"null"}]} => a
        {"$ref":"#/definitions/a%20b","minimum":1,"definitions":{"a b":{"type":"integer"}}} =>
            {"$ref":"#/$defs/a~1b","minimum":1,"$defs":{"a/b":{"type":"number"}}} => ok
        {"type":"integer"} => {"$ref":"#/$defs/a","minimum":1,"$defs":{"a":{"type":"number"}}} => $
        {"items":{"$ref":"#/$defs/a"},"$defs":{"a":{"type":"null"}}} =>
            {"items":{"$ref":"#/$defs/a"},"$defs":{"a":{"type":"string"}}} => []
        {"type":"integer"} => {"$ref":"other.json"} => ?$
        {"$ref":"#/$defs/lost"} => {"type":"integer"} => ?$
        {"type":"array"} => {"items":{"$id":"urn:a","$ref":"#/$defs/a","$defs":{"a":false}},"$defs":{"a":true}} => ?[]
        "##,
    );
}

#[test]
fn enums_as_generators_write_them() {
    let tagged = |tag: &str, of_type: &str| {
        let fields = format!(r#"{{"kind":{{"const":"{tag}"}},"v":{{"type":"{of_type}"}}}}"#);
        format!(r#"{{"type":"object","properties":{fields},"required":["kind","v"]}}"#)
    };
    let keyed = |tag: &str, of_type: &str| {
        let fields = format!(r#"{{"{tag}":{{"type":"{of_type}"}}}}"#);
        format!(r#"{{"type":"object","properties":{fields},"required":["{tag}"],"additionalProperties":false}}"#)
    };
    for (variant, new, changed) in [(&tagged as &dyn Fn(&str, &str) -> String, "kind", "v"), (&keyed, "c", "b")] {
        let (a, b, c, other_b) =
            (variant("a", "null"), variant("b", "string"), variant("c", "null"), variant("b", "null"));
        table(&format!(
            r#"
            {{"oneOf":[{a},{b}]}} => {{"oneOf":[{{"enum":["unit"]}},{a},{b},{c}],"discriminator":{{}}}} => ok
            {{"oneOf":[{a},{b},{c}]}} => {{"oneOf":[{a},{b}]}} => {new}
            {{"oneOf":[{a},{b}]}} => {{"oneOf":[{a},{other_b},{c}]}} => {changed}
            "#
        ));
    }
}

#[test]
fn what_cannot_be_judged_is_said() {
    table(
        r#"
        {"type":"array"} => {"contains":{"type":"null"}} => ?$
        {"type":"string"} => {"contains":{"type":"null"}} => ok
        {"properties":{"a":{"type":"null"}}} => {"properties":{"a":{"if":{},"title":"A"}}} => ?a
        {"type":"string"} => {"madeUp":1} => ?$
        {"type":"string","nullable":true} => {"type":"string"} => ?$
        {"type":"string"} => {"not":{"type":"null"}} => ok
        {"type":"string"} => {"not":{"const":"a"}} => ?$
        {"type":"string","not":{"const":"a"}} => {"not":{"const":"a"}} => ok
        {"type":"array","items":{"contains":{}}} => {"items":{"contains":{}}} => ok
        "#,
    );
}
