//! A named set of skills, and the card that is derived from it.

use std::{collections::HashSet, sync::Arc};

use fondaco_protocol::{AgentCard, AgentExtension, AgentProvider, AgentSkill, RETRIES_EXTENSION};
use fondaco_store::Scope;
use serde_json::{Map, Value, json};

use crate::{
    Callers, Extension, Identity, Limits, Retention, Server, Skill, StartError,
    auth::{Auth, TRUSTED_OWNER},
    mesh::{self, Export, Remote, Remotes},
    pay::{self, Payments, Resource},
    skill::strings,
};

/// The extension under which a card publishes its skills' schemas.
const SCHEMAS: &str = "urn:fondaco:schemas:v1";

/// A named set of skills. A message picks one with `metadata.skill`, or gets the first.
#[must_use]
pub struct Agent {
    pub(crate) id: String,
    pub(crate) card: AgentCard,
    pub(crate) skills: Vec<Skill>,
    pub(crate) exports: Vec<Export>,
    pub(crate) remotes: Vec<Remote>,
    extensions: Vec<Extension>,
    pub(crate) identity: Option<Identity>,
    pub(crate) did: Option<String>,
    tenants: Option<HashSet<String>>,
}

impl Agent {
    /// An agent with no skills yet. Its tasks are stored under `id`, and it is served under `/agents/<id>`.
    pub fn new(id: impl Into<String>) -> Self {
        let (id, mut card) = (id.into(), AgentCard::default());
        (card.name, card.description, card.version) = (id.clone(), id.clone(), "1.0.0".into());
        Self {
            id,
            card,
            skills: Vec::new(),
            exports: Vec::new(),
            remotes: Vec::new(),
            extensions: Vec::new(),
            identity: None,
            did: None,
            tenants: None,
        }
    }

    /// Adds a skill.
    pub fn skill(mut self, skill: Skill) -> Self {
        self.skills.push(skill);
        self
    }

    /// Declares an agent that the skills call through [`Turn::call`](crate::Turn::call). It replaces any of the same name.
    pub fn remote(mut self, remote: Remote) -> Self {
        self.remotes.retain(|earlier| earlier.name != remote.name);
        self.remotes.push(remote);
        self
    }

    /// Adds an extension.
    pub fn extension(mut self, extension: Extension) -> Self {
        self.extensions.push(extension);
        self
    }

    /// A name for people. By default the id.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.card.name = name.into();
        self
    }

    /// What the agent is for.
    pub fn description(mut self, description: impl Into<String>) -> Self {
        self.card.description = description.into();
        self
    }

    /// The agent's own version. By default 1.0.0.
    pub fn version(mut self, version: impl Into<String>) -> Self {
        self.card.version = version.into();
        self
    }

    /// Where its icon is.
    pub fn icon_url(mut self, url: impl Into<String>) -> Self {
        self.card.icon_url = Some(url.into());
        self
    }

    /// Where its manual is.
    pub fn documentation_url(mut self, url: impl Into<String>) -> Self {
        self.card.documentation_url = Some(url.into());
        self
    }

    /// Who runs it, and their website.
    pub fn provider(mut self, organization: impl Into<String>, url: impl Into<String>) -> Self {
        self.card.provider = Some(AgentProvider { organization: organization.into(), url: url.into() });
        self
    }

    /// Adds an entry in an ERC-8004 registry to the card, such as `{"agentId": 7, "agentRegistry": "eip155:1:0x..."}`.
    pub fn registration(mut self, entry: impl Into<fondaco_protocol::Json>) -> Self {
        self.card.registrations.push(entry.into());
        self
    }

    /// The grounds on which the card asks for trust, such as `feedback`.
    pub fn trust_models(mut self, models: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.card.trust_models = models.into_iter().map(|model| Value::from(model.into()).into()).collect();
        self
    }

    /// The media types that skills take unless they say otherwise.
    pub fn input_modes(mut self, modes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.card.default_input_modes = strings(modes);
        self
    }

    /// The media types that skills give unless they say otherwise.
    pub fn output_modes(mut self, modes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.card.default_output_modes = strings(modes);
        self
    }

    /// Is there only for these tenants. Nobody else can call it, read its card or see it in the directory.
    pub fn tenants(mut self, tenants: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.tenants = Some(tenants.into_iter().map(Into::into).collect());
        self
    }

    /// Its DID: `web` for the `did:web` of the server's public URL, or any other. By default its `did:key`.
    pub fn did(mut self, did: impl Into<String>) -> Self {
        self.did = Some(did.into());
        self
    }

    /// Signs with these keys, and not with those in the server's key file.
    pub fn identity(mut self, identity: Identity) -> Self {
        self.identity = Some(identity);
        self
    }

    /// Serves this agent alone, with default settings, as [`Server::serve`] does.
    pub async fn serve(self, address: impl AsRef<str>) -> Result<(), StartError> {
        Server::new().agent(self).serve(address).await
    }

    /// Why `id` cannot name an agent or a skill, if it cannot.
    pub fn id_fault(id: &str) -> Option<&'static str> {
        let sound = id.starts_with(|c: char| c.is_ascii_alphanumeric())
            && id.len() <= 128
            && id.chars().all(Self::is_id_character);
        (!sound).then_some("an id starts with a letter or a digit, and has up to 128 of those, '-', '_' and '.'")
    }

    /// Whether a skill is free, or works before its payment is settled, which a buyer can then prevent.
    pub(crate) fn may_work_unpaid(&self) -> bool {
        let mut pricings = self.skills.iter().map(|skill| &skill.pricing);
        pricings.any(|it| it.prices.is_empty() || it.settles_after || !it.rates.is_empty())
    }

    pub(crate) fn is_id_character(c: char) -> bool {
        c.is_ascii_alphanumeric() || "-_.".contains(c)
    }

    pub(crate) fn prepare(
        self,
        identity: Identity,
        limits: &Limits,
        retention: &Retention,
        auth: &Auth,
        payments: &Payments,
    ) -> Result<Served, StartError> {
        let contracts = self.contracts();
        let Self { id, mut card, mut skills, extensions, tenants, remotes, .. } = self;
        const NO_SKILL: &str = "it has no skill, or its first is only in the extended card";
        let refuse = |fault: &dyn std::fmt::Display| StartError::Settings(format!("agent {id:?}: {fault}"));
        if let Some(fault) =
            Self::id_fault(&id).or(skills.first().is_none_or(|first| first.extended_only).then_some(NO_SKILL))
        {
            return Err(refuse(&fault));
        }
        if tenants.as_ref().is_some_and(|tenants| tenants.contains("") || !auth.takes_credentials()) {
            return Err(refuse(&"`tenants` needs names, and API keys, JWTs or a resolver that give callers those"));
        }
        if skills.iter().any(|skill| skill.extended_only) && !auth.knows_some_callers() {
            return Err(refuse(
                &"an extended_only skill is for known callers, so it needs credentials or auth.callers = \"trusted\"",
            ));
        }
        let remotes = Remotes::new(&card.version, &identity, remotes, &skills).map_err(|fault| refuse(&fault))?;
        for skill in &mut skills {
            skill.remotes = Some(remotes.clone());
            skill.settle_modes(&card.default_input_modes, &card.default_output_modes);
            let resource =
                Resource { url: format!("a2a:{id}/{}", skill.id), description: skill.card.description.clone() };
            let tariff = skill.pricing.tariff(payments, resource).map(|tariff| skill.tariff = tariff);
            let remembers = skill.pricing.settles_after && skill.makes_checkpoints();
            let is_unmeasured = !skill.pricing.rates.is_empty() && skill.makes_checkpoints();
            let fault = Self::id_fault(&skill.id)
                .or(is_unmeasured.then_some("another agent reports no usage, so it cannot have rates"))
                .or(remembers
                    .then_some("another agent would remember work that was not paid for, so it must settle first"))
                .or(card.skills.iter().any(|earlier| earlier.id == *skill.id).then_some("another skill has this id"))
                .or(skill.places.as_ref().filter(|places| places.count() == 0).map(|_| "concurrency is zero"))
                .map(String::from)
                .or(skill.card.input_modes.iter().chain(&skill.card.output_modes).find_map(|it| Skill::mode_fault(it)))
                .or(skill.traits.fault.as_ref().map(ToString::to_string))
                .or(tariff.err());
            if let Some(fault) = fault {
                return Err(refuse(&format_args!("skill {:?}: {fault}", skill.id)));
            }
            card.skills.push(skill.card.clone());
        }
        let AgentSkill { input_modes, output_modes, .. } = &skills[0].card;
        for (modes, first) in
            [(&mut card.default_input_modes, input_modes), (&mut card.default_output_modes, output_modes)]
        {
            if modes.is_empty() {
                modes.clone_from(first);
            }
        }
        (card.capabilities.streaming, card.capabilities.push_notifications) =
            (Some(true), Some(limits.webhooks_per_task > 0));
        card.capabilities.extensions = extensions.iter().map(|extension| extension.card.clone()).collect();
        card.capabilities.extended_agent_card = skills.iter().any(|skill| skill.extended_only).then_some(true);
        card.capabilities.extensions.extend(retries_extension(retention));
        card.capabilities.extensions.push(mesh::extension(&id, retention));
        auth.declare(&mut card, identity.did(), tenants.is_none());
        let skills: Vec<_> = skills.into_iter().map(Arc::new).collect();
        let card = showing(card, skills.iter().filter(|skill| !skill.extended_only));
        let owner = if auth.callers == Some(Callers::Trusted) { TRUSTED_OWNER } else { "" };
        let common_scope = Arc::new(Scope { agent: id.clone(), tenant: String::new(), owner: owner.into() });
        Ok(Served { id, identity, tenants, common_scope, card, extensions, skills, contracts })
    }
}

/// `card` with just these skills, and their schemas.
pub(crate) fn showing<'a>(mut card: AgentCard, skills: impl Iterator<Item = &'a Arc<Skill>>) -> AgentCard {
    let shown: Vec<&Skill> = skills.map(|skill| &**skill).collect();
    card.skills = shown.iter().map(|skill| skill.card.clone()).collect();
    let extensions = &mut card.capabilities.extensions;
    let is_of_skills =
        |uri: &str| [SCHEMAS, pay::ap2::EXTENSION].contains(&uri) || pay::keys::EXTENSIONS.contains(&uri);
    extensions.retain(|extension| !is_of_skills(&extension.uri));
    extensions.extend(pay::extensions(&shown));
    extensions.splice(..0, schemas_extension(&shown));
    card.entrypoints = Some(Value::from_iter(shown.iter().map(|skill| (&*skill.id, entrypoint_of(skill)))).into());
    card.payments = pay::methods(&shown);
    card
}

fn entrypoint_of(skill: &Skill) -> Value {
    let mut described = json!({"description": skill.card.description, "streaming": true});
    for (key, schema) in [("input_schema", &skill.traits.input_schema), ("output_schema", &skill.traits.output_schema)]
    {
        schema.as_ref().inspect(|schema| described[key] = schema.as_value().clone());
    }
    if let Some(dollars) = skill.tariff.as_ref().and_then(|tariff| tariff.dollars()) {
        described["pricing"] = json!({"invoke": dollars, "stream": dollars});
    }
    described
}

fn retries_extension(retention: &Retention) -> Option<AgentExtension> {
    let seconds = retention.retry_window().as_secs();
    let params = Some(json!({ "seconds": seconds }).into());
    (seconds > 0).then(|| AgentExtension { uri: RETRIES_EXTENSION.into(), params, ..AgentExtension::default() })
}

fn schemas_extension(skills: &[&Skill]) -> Option<AgentExtension> {
    let mut published = Map::new();
    for skill in skills {
        published.extend(skill.export_version.as_ref().map(|it| (skill.id.to_string(), json!({"version": it}))));
        for (side, schema) in [("input", &skill.traits.input_schema), ("output", &skill.traits.output_schema)] {
            if let Some(schema) = schema {
                published.entry(&*skill.id).or_insert(Value::Null)[side] = schema.as_value().clone();
            }
        }
    }
    (!published.is_empty()).then(|| AgentExtension {
        uri: SCHEMAS.into(),
        description: "JSON Schemas of each skill's input and output".into(),
        required: false,
        params: Some(json!({ "skills": published }).into()),
    })
}

/// An agent that has been checked and can be called.
pub(crate) struct Served {
    pub(crate) id: String,
    /// Without interfaces, which depend on where it is asked for.
    pub(crate) card: AgentCard,
    pub(crate) identity: Identity,
    pub(crate) tenants: Option<HashSet<String>>,
    pub(crate) extensions: Vec<Extension>,
    pub(crate) skills: Vec<Arc<Skill>>,
    /// The scope of its callers who have no credentials.
    pub(crate) common_scope: Arc<Scope>,
    pub(crate) contracts: mesh::contracts::Application,
}

impl Served {
    pub(crate) fn skill(&self, id: &str) -> Option<&Arc<Skill>> {
        self.skills.iter().find(|skill| *skill.id == *id)
    }
}
