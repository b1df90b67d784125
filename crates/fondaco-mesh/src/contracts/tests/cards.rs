use serde_json::{Value, json};

use super::consumer;
use crate::contracts::{Application, Code, check};

fn card(extensions: Value) -> Value {
    let skills = json!([{ "id": "invoice" }, { "id": "chat" }]);
    json!({ "name": "billing", "version": "3", "skills": skills, "capabilities": { "extensions": extensions } })
}

#[test]
fn schemas_are_found_in_each_kind_of_card() {
    let (input, output) = (json!({ "type": "string" }), json!({ "type": "integer" }));
    let extension =
        |uri: &str, skill: Value| card(json!([{ "uri": uri, "params": { "skills": { "invoice": skill } } }]));
    for card in [
        extension("urn:fondaco:schemas:v1", json!({ "input": input, "output": output })),
        extension("https://agboss.dev/a2a/skills/v1", json!({ "input": input, "outputs": { "done": output } })),
        json!({ "name": "billing", "entrypoints": { "invoice": { "input_schema": input, "output_schema": output } } }),
    ] {
        let billing = Application::of_card("card", &card).unwrap();
        let problems = |shop| check(&[billing.clone(), shop], &[], true).problems.len();
        assert_eq!(problems(consumer("shop", Some(&input), Some(&output))), 0, "{card}");
        assert_eq!(problems(consumer("shop", Some(&output), Some(&input))), 2, "{card}");
    }
}

#[test]
fn the_mesh_extension_names_the_application() {
    let card = card(json!([{ "uri": "https://agboss.dev/a2a/mesh/v1", "params": { "application": "finance" } }]));
    let read = Application::of_card("card", &card).unwrap();
    assert_eq!((&*read.name, &*read.file, read.exports.len()), ("finance", "card", 2));
}

#[test]
fn other_json_is_refused() {
    for (card, path) in [
        (json!([]), "name"),
        (json!({ "name": "a" }), "skills"),
        (json!({ "name": "a", "skills": [{}] }), "skills[0].id"),
        (json!({ "name": "a", "entrypoints": { "s": { "input_schema": 1 } } }), "skills.s"),
    ] {
        let problem = Application::of_card("card", &card).unwrap_err();
        assert_eq!((problem.code, problem.path.as_deref()), (Code::SnapshotSchema, Some(path)));
    }
}
