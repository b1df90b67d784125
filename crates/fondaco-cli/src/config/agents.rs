//! The `[agents]` tables.

use std::{collections::BTreeMap, num::NonZeroUsize, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Result;
use bytesize::ByteSize;
use fondaco::{Agent, Schema, Skill};
use serde::Deserialize;

use super::document::Document;
use crate::command::{Host, Program};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table, as in [agents.NAME]")]
pub(super) struct AgentKeys {
    name: Option<String>,
    description: Option<String>,
    version: Option<String>,
    icon_url: Option<String>,
    documentation_url: Option<String>,
    provider: Option<ProviderKeys>,
    input_modes: Option<Vec<MediaType>>,
    output_modes: Option<Vec<MediaType>>,
    skills: BTreeMap<String, SkillKeys>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with organization and url")]
struct ProviderKeys {
    organization: String,
    url: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table, as in [agents.NAME.skills.NAME]")]
struct SkillKeys {
    name: Option<String>,
    description: Option<String>,
    tags: Option<Vec<String>>,
    examples: Option<Vec<String>>,
    input_modes: Option<Vec<MediaType>>,
    output_modes: Option<Vec<MediaType>>,
    command: Vec<String>,
    input_schema: Option<PathBuf>,
    output_schema: Option<PathBuf>,
    #[serde(with = "humantime_serde")]
    timeout: Option<Duration>,
    concurrency: Option<NonZeroUsize>,
    max_input: Option<ByteSize>,
    max_history: Option<usize>,
    safe_to_repeat: bool,
    extended_only: bool,
}

#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
struct MediaType(String);

impl TryFrom<String> for MediaType {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Skill::mode_fault(&text).map_or(Ok(Self(text)), Err)
    }
}

impl From<MediaType> for String {
    fn from(media_type: MediaType) -> Self {
        media_type.0
    }
}

/// Calls the builder's method of the same name for each key that is set.
macro_rules! set {
    ($builder:ident from $keys:ident: $($key:ident),*) => {$(
        if let Some(value) = $keys.$key.clone() {
            $builder = $builder.$key(value);
        }
    )*};
}

impl AgentKeys {
    pub(super) fn build(&self, id: &str, document: &Document, host: &Arc<Host>) -> Result<Agent> {
        let no_skill = "there is no skill; add [agents.NAME.skills.NAME] with a command";
        if let Some(fault) = Agent::id_fault(id).or(self.skills.is_empty().then_some(no_skill)) {
            return Err(document.mistake(&["agents", id], fault));
        }
        let mut agent = Agent::new(id);
        set!(agent from self: name, description, version, icon_url, documentation_url, input_modes, output_modes);
        if let Some(ProviderKeys { organization, url }) = &self.provider {
            agent = agent.provider(organization, url);
        }
        for (skill_id, skill) in document.in_file_order(&["agents", id, "skills"], &self.skills) {
            agent = agent.skill(skill.build(["agents", id, "skills", skill_id], document, host)?);
        }
        Ok(agent)
    }
}

impl SkillKeys {
    fn build(&self, table: [&str; 4], document: &Document, host: &Arc<Host>) -> Result<Skill> {
        let [.., id] = table;
        let mistake = |key, fault| document.mistake(&[&table[..], &[key]].concat(), fault);
        if let Some(fault) = Agent::id_fault(id) {
            return Err(document.mistake(&table, fault));
        }
        for (key, is_zero) in
            [("timeout", self.timeout == Some(Duration::ZERO)), ("max_input", self.max_input == Some(ByteSize(0)))]
        {
            if is_zero {
                return Err(mistake(key, "must be above zero; leave it out for no limit".into()));
            }
        }
        let schema = |key, path: &Option<PathBuf>| {
            let Some(path) = path.as_ref().map(|path| document.folder().join(path)) else { return Ok(None) };
            Schema::read(&path).map(Some).map_err(|fault| mistake(key, format!("{}: {fault}", path.display())))
        };
        let (input, output) =
            (schema("input_schema", &self.input_schema)?, schema("output_schema", &self.output_schema)?);
        let program = Program::find(self.command.iter().map(Into::into).collect(), document.folder());
        let mut skill = program.map_err(|fault| mistake("command", fault))?.into_skill(id, host, input, output);
        set!(skill from self: name, description, tags, examples, input_modes, output_modes, timeout, max_input, max_history);
        if let Some(turns) = self.concurrency {
            skill = skill.concurrency(turns.get());
        }
        if self.extended_only {
            skill = skill.extended_only();
        }
        Ok(if self.safe_to_repeat { skill.safe_to_repeat() } else { skill })
    }
}
