//! The exports of a running agent, as its card states them.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Application, Exported, Kind, Problem, application::FINISH};

const SCHEMAS: &str = "urn:fondaco:schemas:v1";
const SKILLS: &str = "https://agboss.dev/a2a/skills/v1";
const MESH: &str = "https://agboss.dev/a2a/mesh/v1";

impl Application {
    /// The application behind an agent card, with every skill as an A2A export. A card says nothing of imports.
    pub fn of_card(source: &str, card: &Value) -> Result<Self, Problem> {
        let broken = |path: &str, reason: &str| {
            Problem::unreadable(source, format!("not an agent card: `{path}` {reason}")).at(path)
        };
        let agent = text(&card["name"]);
        let name = text(&params(card, MESH)["application"]).or(agent).ok_or_else(|| broken("name", "is missing"))?;
        let version = text(&card["version"]).unwrap_or_default();
        let (ours, theirs) = (&params(card, SCHEMAS)["skills"], &params(card, SKILLS)["skills"]);
        let entrypoints = &card["entrypoints"];
        if !card["skills"].is_array() && !entrypoints.is_object() {
            return Err(broken("skills", "must be a list"));
        }

        let mut skills = BTreeMap::new();
        for id in [ours, theirs, entrypoints].into_iter().filter_map(Value::as_object).flat_map(|it| it.keys()) {
            skills.insert(id.as_str(), &Value::Null);
        }
        for (index, skill) in card["skills"].as_array().into_iter().flatten().enumerate() {
            let id = text(&skill["id"]).ok_or_else(|| broken(&format!("skills[{index}].id"), "is missing"))?;
            skills.insert(id, skill);
        }

        let mut application = Self { file: source.into(), ..Self::new(name, version) };
        for (skill, listed) in skills {
            let (ours, theirs, entry) = (&ours[skill], &theirs[skill], &entrypoints[skill]);
            let input = stated([&ours["input"], &theirs["input"], &entry["input_schema"], &listed["x_input_schema"]]);
            let output = stated([&ours["output"], &entry["output_schema"], &listed["x_output_schema"]]);
            let finishes: Vec<_> = match theirs["outputs"].as_object().filter(|it| !it.is_empty()) {
                Some(outputs) => outputs.iter().map(|(finish, schema)| (finish.as_str(), stated([schema]))).collect(),
                None => output.map(|schema| (FINISH, Some(schema))).into_iter().collect(),
            };
            let mut schemas = finishes.iter().filter_map(|(_, schema)| *schema).chain(input);
            if schemas.any(|it| !it.is_object() && !it.is_boolean()) {
                return Err(broken(&format!("skills.{skill}"), "has a schema that is neither an object nor a boolean"));
            }
            let version = text(&ours["version"]).unwrap_or(version);
            let exported = Exported { kind: Kind::A2a, expose: agent.unwrap_or(name), version, skill, input, output };
            application.add_export_with_finishes(exported, finishes);
        }
        Ok(application)
    }
}

fn params<'a>(card: &'a Value, uri: &str) -> &'a Value {
    let mut extensions = card["capabilities"]["extensions"].as_array().into_iter().flatten();
    extensions.find(|it| it["uri"] == uri).map_or(&Value::Null, |it| &it["params"])
}

fn stated<const N: usize>(places: [&Value; N]) -> Option<&Value> {
    places.into_iter().find(|it| !it.is_null())
}

fn text(value: &Value) -> Option<&str> {
    value.as_str().filter(|it| !it.is_empty())
}
