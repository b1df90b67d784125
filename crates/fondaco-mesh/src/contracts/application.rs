//! What one application offers to others, and what it needs from them.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    json::{same_schema, schema_hash},
    snapshot::{WireApplication, WireExport, WireTarget},
};

/// A skill of ours has one way to end.
pub(super) const FINISH: &str = "output";

/// One application's contracts. With serde, it is the `application` of a snapshot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "WireApplication", into = "WireApplication")]
pub struct Application {
    /// What imports call it.
    pub name: String,
    /// Its own version. Each export has one too.
    pub version: String,
    /// The skills that it serves.
    pub exports: Vec<Export>,
    /// The skills that it calls.
    pub imports: Vec<Import>,
    /// The schemas of both, by DTO name.
    pub schemas: BTreeMap<String, Schema>,
    /// The file or URL that it came from, for problems to name. It is not part of a snapshot.
    pub file: String,
}

/// The protocol that a skill is served over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// As a skill of an agent.
    #[default]
    A2a,
    /// As an MCP tool.
    Mcp,
}

/// A skill that an application serves.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "WireExport", into = "WireExport")]
pub struct Export {
    /// How it is served.
    pub kind: Kind,
    /// The name of the list of skills that it is in.
    pub expose: String,
    /// The version of that list.
    pub version: String,
    /// Its id.
    pub skill: String,
    /// What runs it. For us that is the skill itself.
    pub workflow: String,
    /// What it takes, or `None` for anything.
    pub input: Option<Dto>,
    /// The ways it can end. There are none if its output has no schema.
    pub outputs: Vec<Finish>,
}

/// One way for a skill to end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Finish {
    /// Its name.
    pub finish: String,
    /// The name of its schema, if it has one.
    pub dto: Option<String>,
    /// As stated. The check never relies on it.
    pub schema_hash: Option<String>,
}

/// A skill that an application calls.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Import {
    /// How it is called.
    pub kind: Kind,
    /// The caller's name for the remote agent.
    #[serde(default)]
    pub client: String,
    /// Whose skill it is.
    #[serde(default)]
    pub target: Target,
    /// What breaks if the call does.
    #[serde(default)]
    pub used_by: Vec<Usage>,
    /// What the caller sends, if it says.
    pub input: Option<Dto>,
    /// What the caller expects, or `None` for anything.
    pub output: Option<Dto>,
    /// The declared price of a call, in dollars.
    pub price: Option<f64>,
    /// The target is outside the federation, so it is never compared.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub foreign: bool,
}

/// The skill that an import calls.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "WireTarget", into = "WireTarget")]
pub struct Target {
    /// The application's name. Only a foreign import may leave it empty.
    pub application: String,
    /// The skill's id. Only a foreign import may leave it empty.
    pub skill: String,
    /// The finishes that the caller handles, or none for all.
    pub finishes: Vec<String>,
}

/// A place that makes a call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// For us, the calling skill.
    pub workflow: String,
    /// For us, the import's `client`.
    pub tool: String,
}

/// A reference into [`Application::schemas`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Dto {
    /// The schema's name.
    pub dto: String,
    /// As stated. The check never relies on it.
    #[serde(default)]
    pub schema_hash: String,
}

/// A named schema.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Schema {
    /// As stated. The check never relies on it.
    #[serde(default)]
    pub schema_hash: String,
    /// The schema itself.
    pub json_schema: Value,
}

/// The arguments of [`Application::add_export`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Exported<'a> {
    /// How the skill is served.
    pub kind: Kind,
    /// The name of the list of skills that it is in.
    pub expose: &'a str,
    /// The version of that list.
    pub version: &'a str,
    /// The skill's id.
    pub skill: &'a str,
    /// The schema of what it takes.
    pub input: Option<&'a Value>,
    /// The schema of what it gives.
    pub output: Option<&'a Value>,
}

/// The arguments of [`Application::add_import`].
#[derive(Clone, Debug, Default)]
pub struct Imported<'a> {
    /// How the skill is called.
    pub kind: Kind,
    /// The caller's name for the remote agent.
    pub client: &'a str,
    /// The application that serves the skill.
    pub application: &'a str,
    /// The skill's id.
    pub skill: &'a str,
    /// The ids of the caller's skills that make the call.
    pub used_by: Vec<String>,
    /// The schema of what the caller sends.
    pub input: Option<&'a Value>,
    /// The schema of what it expects.
    pub output: Option<&'a Value>,
    /// The declared price of a call, in dollars.
    pub price: Option<f64>,
}

impl Application {
    /// An application without contracts.
    pub fn new(name: impl Into<String>, version: impl Into<String>) -> Self {
        Self { name: name.into(), version: version.into(), ..Self::default() }
    }

    /// Adds a skill that it serves.
    pub fn add_export(&mut self, exported: Exported<'_>) {
        let outputs = exported.output.map(|schema| (FINISH, Some(schema)));
        self.add_export_with_finishes(exported, outputs);
    }

    /// Takes `finishes` in place of `exported.output`.
    pub(super) fn add_export_with_finishes<'a>(
        &mut self,
        exported: Exported<'_>,
        finishes: impl IntoIterator<Item = (&'a str, Option<&'a Value>)>,
    ) {
        let Exported { kind, expose, version, skill, input, .. } = exported;
        let input = input.map(|schema| self.add_schema(schema, &[skill, "input"]));
        let outputs = finishes.into_iter().map(|(finish, schema)| {
            let named = schema.map(|schema| self.add_schema(schema, &[skill, finish]));
            let (dto, schema_hash) = named.map(|it| (it.dto, it.schema_hash)).unzip();
            Finish { finish: finish.into(), dto, schema_hash }
        });
        let outputs = outputs.collect();
        let (expose, version, workflow) = (expose.into(), version.into(), skill.into());
        self.exports.push(Export { kind, expose, version, skill: skill.into(), workflow, input, outputs });
    }

    /// Adds a skill that it calls.
    pub fn add_import(&mut self, imported: Imported<'_>) {
        let Imported { kind, client, application, skill, used_by, input, output, price } = imported;
        let import = Import {
            kind,
            client: client.into(),
            target: Target { application: application.into(), skill: skill.into(), finishes: Vec::new() },
            used_by: used_by.into_iter().map(|workflow| Usage { workflow, tool: client.into() }).collect(),
            input: input.map(|schema| self.add_schema(schema, &[application, skill, "input"])),
            output: output.map(|schema| self.add_schema(schema, &[application, skill, FINISH])),
            price,
            foreign: false,
        };
        self.imports.push(import);
    }

    /// The schema with that DTO name.
    pub fn schema(&self, dto: &str) -> Option<&Value> {
        self.schemas.get(dto).map(|it| &it.json_schema)
    }

    /// Names the schema by its title, or by its `place` if it has none or another schema took it.
    fn add_schema(&mut self, schema: &Value, place: &[&str]) -> Dto {
        let title = schema["title"].as_str().filter(|it| !it.is_empty()).map(String::from);
        let place = place.join(".");
        let numbered = (2..=u32::MAX).map(|number| format!("{place}.{number}"));
        let mut names = title.into_iter().chain([place.clone()]).chain(numbered);
        let free = names.find(|name| self.schema(name).is_none_or(|taken| same_schema(taken, schema)));
        let dto = free.expect("there are more numbers than schemas");
        let entry = self.schemas.entry(dto.clone());
        let stored = entry.or_insert_with(|| Schema { schema_hash: schema_hash(schema), json_schema: schema.clone() });
        Dto { dto, schema_hash: stored.schema_hash.clone() }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::A2a => "A2A",
            Self::Mcp => "MCP",
        })
    }
}
