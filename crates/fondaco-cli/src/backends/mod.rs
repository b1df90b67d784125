//! What does the work of a configured skill. Each backend is a skill's function, written on the public API.

pub(crate) mod command;
pub(crate) mod http;
mod output;
pub(crate) mod process;
pub(crate) mod worker;

use fondaco::{Schema, Skill};

/// The schemas that the configuration gives a skill.
#[derive(Clone, Default)]
pub(crate) struct Schemas {
    pub(crate) input: Option<Schema>,
    pub(crate) output: Option<Schema>,
}

impl Schemas {
    pub(crate) fn apply(self, skill: Skill) -> Skill {
        self.output.into_iter().fold(self.input.into_iter().fold(skill, Skill::input_schema), Skill::output_schema)
    }
}

/// Of a skill whose turns start no process.
const DEFAULT_CONCURRENCY: usize = 256;
