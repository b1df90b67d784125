//! The `[agents]` tables.

use std::{
    collections::BTreeMap,
    num::{NonZeroU32, NonZeroUsize},
    path::PathBuf,
    time::Duration,
};

use anyhow::Result;
use bytesize::ByteSize;
use fondaco::{
    Agent, Skill,
    pay::{Money, Price},
};
use serde::Deserialize;

use super::{
    backends::{Backend, Shared, with_backend_keys},
    document::Document,
    mesh::{ExportKeys, RemoteKeys},
    prices::Prices,
};
use crate::backends::Schemas;

with_backend_keys! {
    #[derive(Default, Deserialize)]
    #[serde(default, deny_unknown_fields, expecting = "a table, as in [agents.NAME]")]
    pub(super) struct AgentKeys {
        name: Option<String>,
        description: Option<String>,
        version: Option<String>,
        icon_url: Option<String>,
        documentation_url: Option<String>,
        provider: Option<ProviderKeys>,
        registrations: Vec<BTreeMap<String, serde_json::Value>>,
        trust_models: Option<Vec<String>>,
        pub(super) did: Option<String>,
        tenants: Option<Vec<String>>,
        input_modes: Option<Vec<MediaType>>,
        output_modes: Option<Vec<MediaType>>,
        price: Option<Prices>,
        budget: Option<Money>,
        skills: BTreeMap<String, SkillKeys>,
        remotes: BTreeMap<String, RemoteKeys>,
        exports: BTreeMap<String, ExportKeys>,
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with organization and url")]
struct ProviderKeys {
    organization: String,
    url: String,
}

with_backend_keys! {
    #[derive(Default, Deserialize)]
    #[serde(default, deny_unknown_fields, expecting = "a table, as in [agents.NAME.skills.NAME]")]
    struct SkillKeys {
        name: Option<String>,
        description: Option<String>,
        tags: Option<Vec<String>>,
        examples: Option<Vec<String>>,
        input_modes: Option<Vec<MediaType>>,
        output_modes: Option<Vec<MediaType>>,
        input_schema: Option<PathBuf>,
        output_schema: Option<PathBuf>,
        #[serde(with = "humantime_serde")]
        timeout: Option<Duration>,
        concurrency: Option<NonZeroUsize>,
        max_input: Option<ByteSize>,
        max_history: Option<usize>,
        safe_to_repeat: bool,
        extended_only: bool,
        price: Option<Prices>,
        budget: Option<Money>,
        settle: Option<Settle>,
        max_turns: Option<NonZeroU32>,
        work: Option<bool>,
        rates: BTreeMap<String, Prices>,
        top_up: bool,
        mandate: bool,
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Settle {
    First,
    After,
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

impl AgentKeys {
    /// `None` if it also has whatever skills a worker or another agent turns out to have.
    pub(super) fn skill_ids(&self) -> Option<Vec<&str>> {
        (self.worker.is_none() && self.a2a.is_none()).then(|| self.skills.keys().map(String::as_str).collect())
    }

    pub(super) async fn build(&self, id: &str, document: &Document, shared: &mut Shared) -> Result<Agent> {
        let table = ["agents", id];
        if let Some(fault) = Agent::id_fault(id) {
            return Err(document.mistake(&table, fault));
        }
        let (mut agent, mut skills) = self.backend(&table, document)?.import(id, shared).await?;
        set!(agent from self: name, description, version, icon_url, documentation_url, input_modes, output_modes, tenants, trust_models);
        agent = self.registrations.iter().fold(agent, |agent, entry| agent.registration(serde_json::json!(entry)));
        if let Some(ProviderKeys { organization, url }) = &self.provider {
            agent = agent.provider(organization, url);
        }
        for (skill_id, keys) in document.in_file_order(&["agents", id, "skills"], &self.skills) {
            let others: Vec<_> = skills.iter().map(|skill| skill.id().to_owned()).collect();
            let place = others.iter().position(|other| other == skill_id);
            let imported = place.map(|place| skills.remove(place));
            let skill = keys.build(["agents", id, "skills", skill_id], imported, &others, document, shared).await?;
            skills.insert(place.unwrap_or(skills.len()), skill);
        }
        if skills.is_empty() {
            return Err(document.mistake(&table, "there is no skill; add [agents.NAME.skills.NAME] with a command"));
        }
        for (name, ExportKeys { version, skills: ids }) in &self.exports {
            if let Some(id) = ids.iter().find(|id| skills.iter().all(|skill| skill.id() != *id)) {
                return Err(document.mistake(
                    &[table[0], table[1], "exports", name, "skills"],
                    format!("the agent has no skill {id:?}"),
                ));
            }
            agent = agent.export(name, version, ids);
        }
        for (name, keys) in &self.remotes {
            agent = agent.remote(keys.build(["agents", id, "remotes", name], document, shared.will_serve)?);
        }
        for skill in skills {
            let budget = self.skills.get(skill.id()).and_then(|keys| keys.budget).or(self.budget);
            let skill = budget.into_iter().fold(skill, Skill::budget);
            let prices = self.prices_of(id, skill.id(), document, shared)?;
            agent = agent.skill(prices.iter().fold(skill, |skill, price| skill.price(price.to_string())));
        }
        Ok(agent)
    }

    /// The skill's own, or else the agent's.
    fn prices_of(&self, id: &str, skill: &str, document: &Document, shared: &Shared) -> Result<&[Price]> {
        let keys = self.skills.get(skill);
        let (prices, table) = match keys.and_then(|keys| keys.price.as_ref()) {
            Some(own) => (Some(own), &["agents", id, "skills", skill][..]),
            None => (self.price.as_ref(), &["agents", id][..]),
        };
        if let Some(fault) = prices.filter(|_| shared.will_serve).and_then(|prices| prices.fault(&shared.payments)) {
            return Err(document.mistake(&[table, &["price"]].concat(), fault));
        }
        // Most agents do what a message says, whichever skill it names.
        if prices.is_none() && self.a2a.is_some() && self.skills.values().any(|other| other.price.is_some()) {
            let fault = format!(
                "the skill {skill} has no price, and callers could get any of the agent's work through it; \
                 give it or the agent a price, or price = \"free\""
            );
            return Err(document.mistake(table, fault));
        }
        let prices = prices.map_or(&[][..], |prices| &prices.0);
        let set = keys.map(|it| {
            [
                ("settle", it.settle.is_some()),
                ("max_turns", it.max_turns.is_some()),
                ("work", it.work.is_some()),
                ("rates", !it.rates.is_empty()),
                ("top_up", it.top_up),
                ("mandate", it.mandate),
            ]
        });
        match set.into_iter().flatten().find(|(_, is_set)| *is_set && prices.is_empty()) {
            Some((key, _)) => Err(document.mistake(&["agents", id, "skills", skill, key], "it goes with a `price`")),
            None => Ok(prices),
        }
    }
}

impl SkillKeys {
    /// A table with no backend changes the settings of the skill that was `imported` under its id.
    async fn build(
        &self,
        table: [&str; 4],
        imported: Option<Skill>,
        others: &[String],
        document: &Document,
        shared: &mut Shared,
    ) -> Result<Skill> {
        let ([.., id], backend) = (table, self.backend(&table, document)?);
        if let Some(fault) = Agent::id_fault(id) {
            return Err(document.mistake(&table, fault));
        }
        for (key, is_zero) in
            [("timeout", self.timeout == Some(Duration::ZERO)), ("max_input", self.max_input == Some(ByteSize(0)))]
        {
            if is_zero {
                return Err(backend.mistake(key, "must be above zero; leave it out for no limit"));
            }
        }
        let schemas = Schemas {
            input: document.schema(&table, "input_schema", &self.input_schema)?,
            output: document.schema(&table, "output_schema", &self.output_schema)?,
        };
        let skill = match (backend.skill(id, &schemas, shared).await?.or(imported), self.work) {
            (Some(_), Some(false)) => return Err(backend.mistake("work", "the skill has a backend")),
            (Some(_), _) if self.top_up => {
                return Err(backend.mistake("top_up", "a top-up does no work, so it takes no backend"));
            }
            (None, _) if self.top_up => Some(Skill::top_up(id)),
            (None, Some(false)) => Some(Skill::without_work(id)),
            (skill, _) => skill,
        };
        let Some(skill) = skill else {
            let known =
                if others.is_empty() { String::new() } else { format!("; the agent has: {}", others.join(", ")) };
            return Err(document.mistake(&table, format!("it needs a `command`, `worker`, `http` or `a2a`{known}")));
        };
        let mut skill = schemas.apply(skill);
        set!(skill from self: name, description, tags, examples, input_modes, output_modes, timeout, max_input, max_history);
        if let Some(turns) = self.concurrency {
            skill = skill.concurrency(turns.get());
        }
        skill = self.max_turns.into_iter().fold(skill, |skill, turns| skill.max_turns(turns.get()));
        if !self.rates.is_empty() && (self.command.is_some() || self.http.is_some() || self.work == Some(false)) {
            return Err(backend.mistake("rates", "only a `worker` can report usage"));
        }
        for (unit, Prices(rates)) in &self.rates {
            skill = rates.iter().fold(skill, |skill, rate| skill.rate(unit, rate.to_string()));
        }
        if self.mandate {
            skill = skill.needs_mandate();
        }
        if self.settle == Some(Settle::After) {
            skill = skill.settle_after();
        }
        if self.extended_only {
            skill = skill.extended_only();
        }
        Ok(if self.safe_to_repeat { skill.safe_to_repeat() } else { skill })
    }
}
