//! What an agent promises to others, and what it relies on from them.

use fondaco_mesh::contracts::{Application, Exported, Imported, Kind};

use super::Protocol;
use crate::{Agent, Schema, StartError, skill::strings};

/// A named, versioned list of skills.
pub(crate) struct Export {
    name: String,
    version: String,
    skills: Vec<String>,
}

impl Agent {
    /// Exports these skills under a name and a version. Once there is such a list, no other skill is served.
    pub fn export(
        mut self,
        name: impl Into<String>,
        version: impl Into<String>,
        skills: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.exports.push(Export { name: name.into(), version: version.into(), skills: strings(skills) });
        self
    }

    /// What it exports and imports. Its `snapshot` is what `fondaco describe --json` prints.
    pub fn describe(mut self) -> Result<Application, StartError> {
        self.keep_only_exports()?;
        let faults =
            self.skills.iter().filter_map(|skill| Some((&*skill.id, skill.traits.fault.as_ref()?.to_string())));
        if let Some((name, fault)) =
            faults.chain(self.remotes.iter().filter_map(|it| Some((&*it.name, it.fault.clone()?)))).next()
        {
            return Err(StartError::Settings(format!("agent {:?}: {name:?}: {fault}", self.id)));
        }
        Ok(self.contracts())
    }

    pub(crate) fn contracts(&self) -> Application {
        let mut application = Application::new(&self.id, &self.card.version);
        for skill in &self.skills {
            let list = self.exports.iter().find(|export| export.skills.iter().any(|id| *id == *skill.id));
            let (expose, version) = list.map_or((&self.id, &self.card.version), |list| (&list.name, &list.version));
            let [input, output] = [&skill.traits.input_schema, &skill.traits.output_schema].map(source_of);
            application.add_export(Exported { kind: Kind::A2a, expose, version, skill: &skill.id, input, output });
            #[cfg(feature = "mcp")]
            {
                let (input, output) = (Some(&skill.arguments_schema()), skill.result_schema());
                application.add_export(Exported {
                    kind: Kind::Mcp,
                    expose,
                    version,
                    skill: &skill.id,
                    input,
                    output: output.as_ref(),
                });
            }
        }
        for remote in &self.remotes {
            application.add_import(Imported {
                kind: if matches!(remote.protocol, Protocol::A2a | Protocol::Execute) { Kind::A2a } else { Kind::Mcp },
                client: &remote.name,
                application: &remote.application,
                skill: &remote.skill,
                used_by: self.skills.iter().map(|skill| skill.id.to_string()).filter(|id| remote.is_for(id)).collect(),
                input: source_of(&remote.input),
                output: source_of(&remote.output),
                price: remote.price.and_then(|price| price.to_string().parse().ok()),
            });
        }
        application
    }

    pub(crate) fn keep_only_exports(&mut self) -> Result<(), StartError> {
        let mut named = Vec::new();
        for (export, id) in self.exports.iter().flat_map(|export| export.skills.iter().map(move |id| (export, id))) {
            let fault = match self.skills.iter_mut().find(|skill| *skill.id == **id) {
                None => "the agent has no such skill",
                Some(_) if named.contains(&id) => "it is exported twice",
                Some(skill) => {
                    skill.export_version = Some(export.version.clone());
                    named.push(id);
                    continue;
                }
            };
            return Err(StartError::Settings(format!(
                "agent {:?}: export {:?}: skill {id:?}: {fault}",
                self.id, export.name
            )));
        }
        self.skills.retain(|skill| self.exports.is_empty() || named.iter().any(|id| ***id == *skill.id));
        Ok(())
    }
}

fn source_of(schema: &Option<Schema>) -> Option<&serde_json::Value> {
    schema.as_ref().map(Schema::as_value)
}
