//! A skill as an MCP tool. A tool's arguments and structured result are objects, so any other value is wrapped in one.

use fondaco_protocol::{Json, Part};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Schema, Skill};

fn is_object(schema: &Schema) -> bool {
    schema.as_value()["type"] == "object"
}

/// With an id of its own, so that its references still lead into itself.
pub(crate) fn embedded(mut schema: Value) -> Value {
    if schema.to_string().contains("\"$ref\"") && schema.get("$id").is_none() {
        schema["$id"] = format!("urn:fondaco:{}", fondaco_mesh::contracts::schema_hash(&schema)).into();
    }
    schema.as_object_mut().map(|keywords| keywords.remove("$schema"));
    schema
}

fn as_object(schema: &Schema, member: &str) -> Value {
    let source = schema.as_value().clone();
    if is_object(schema) {
        source
    } else {
        json!({"type": "object", "properties": {member: embedded(source)}, "required": [member]})
    }
}

impl Skill {
    pub(crate) fn arguments_schema(&self) -> Value {
        let text = || json!({"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]});
        self.traits.input_schema.as_ref().map_or_else(text, |schema| as_object(schema, "input"))
    }

    pub(crate) fn result_schema(&self) -> Option<Value> {
        self.traits.output_schema.as_ref().map(|schema| as_object(schema, "result"))
    }

    /// `None` if the arguments lack the one member that they must have.
    pub(crate) fn input_in(&self, arguments: Json) -> Option<Part> {
        #[derive(Deserialize)]
        struct Wrapped {
            input: Json,
        }
        #[derive(Deserialize)]
        struct Text {
            text: String,
        }
        match &self.traits.input_schema {
            Some(schema) if is_object(schema) => Some(Part::data(arguments)),
            Some(_) => arguments.parse().ok().map(|Wrapped { input }| Part::data(input)),
            None => arguments.parse().ok().map(|Text { text }| Part::text(text)),
        }
    }

    pub(crate) fn structured(&self, output: Value) -> Option<Value> {
        match &self.traits.output_schema {
            Some(schema) if !is_object(schema) || !output.is_object() => Some(json!({"result": output})),
            _ => output.is_object().then_some(output),
        }
    }
}
