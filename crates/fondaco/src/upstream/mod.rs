//! Standing in front of another A2A agent.

mod link;
mod relay;

use std::{sync::Arc, time::Duration};

use fondaco_client::{Client, ClientBuilder, Error, RemoteAgent};
use fondaco_identity::envelope;
use fondaco_protocol::{AgentCard, AgentSkill};
use fondaco_store::short_hash;

use self::link::Link;
use crate::{Agent, Extension, Skill, Turn};

const DEFAULT_CONCURRENCY: usize = 256;

/// An existing A2A 1.0 or 0.3 agent that does the work of skills served here. Clones are cheap.
///
/// It sees neither callers' credentials nor our ids. A turn that it has begun is followed again after a restart.
#[derive(Clone)]
pub struct Upstream {
    url: Arc<str>,
    /// Tells it from other upstreams in what tasks have saved.
    key: Arc<str>,
    client: Client,
    max_silence: Duration,
}

impl Upstream {
    /// The agent at `url`, which is that of its card or one that the card is under. Nothing is fetched yet.
    ///
    /// `max_silence` is how long it may take to show that it has a message, and to answer any other request.
    pub fn new(url: &str, client: ClientBuilder, max_silence: Duration) -> Self {
        let client = client.timeout(Duration::MAX).silence(max_silence.min(Duration::from_mins(1))).retries(2);
        Self { url: url.into(), key: short_hash(url).into(), client: client.local_means_here().build(), max_silence }
    }

    /// The same agent, called with one more header, such as our own credentials there.
    pub fn with_header(&self, name: &str, value: &str) -> Result<Self, Error> {
        Ok(Self { client: self.client.with_header(name, value)?, ..self.clone() })
    }

    /// A skill that passes its turns on, to the skill of the same id if the agent has one.
    pub fn skill(&self, id: impl Into<String>) -> Skill {
        let id = id.into();
        self.skill_for(id.clone(), id.into())
    }

    /// Reads the agent's card, and gives an agent of ours that is described like it, and the skills to add to that.
    pub async fn import(&self, id: impl Into<String>) -> Result<(Agent, Vec<Skill>), Error> {
        let remote = self.discover().await?;
        remote.interface()?;
        let card = remote.card();
        let mut skills: Vec<Skill> = Vec::new();
        for theirs in &card.skills {
            let mut id = usable_id(&theirs.id);
            while skills.iter().any(|earlier| *earlier.id == id) {
                id += "-";
            }
            skills.push(described_like(self.skill_for(id, theirs.id.as_str().into()), theirs, card));
        }
        if skills.is_empty() {
            skills.push(self.skill("run"));
        }
        Ok((agent_like(Agent::new(id), card), skills))
    }

    fn skill_for(&self, id: String, theirs: Arc<str>) -> Skill {
        let (running, canceling) = (self.clone(), self.clone());
        let mut skill = Skill::new(id, async move |turn: Turn| relay::run(running, &theirs, turn).await)
            .concurrency(DEFAULT_CONCURRENCY);
        skill.on_cancel = Some(Box::new(move |saved| {
            if let Some(link) = Link::read(saved, &canceling) {
                tokio::spawn(canceling.clone().cancel(link.task));
            }
        }));
        skill
    }

    async fn discover(&self) -> Result<RemoteAgent, Error> {
        self.client.discover(&self.url).await
    }

    async fn cancel(self, task: String) {
        if !task.is_empty()
            && let Err(error) = async { self.discover().await?.cancel(&task).await }.await
        {
            tracing::warn!("a cancel was not passed on: {:?}", error.to_string().replace(&task, "its task"));
        }
    }
}

fn usable_id(theirs: &str) -> String {
    let id: String = theirs.chars().take(100).map(|c| if Agent::is_id_character(c) { c } else { '-' }).collect();
    if Agent::id_fault(&id).is_some() { format!("skill{id}") } else { id }
}

fn described_like(mut skill: Skill, theirs: &AgentSkill, card: &AgentCard) -> Skill {
    let ours = &mut skill.card;
    for (ours, theirs) in [(&mut ours.name, &theirs.name), (&mut ours.description, &theirs.description)] {
        take_unless_empty(ours, theirs);
    }
    if !theirs.tags.is_empty() {
        ours.tags.clone_from(&theirs.tags);
    }
    // Many cards say "text" where a media type belongs. Such a list is no ground to refuse a message on.
    let modes = |own: &[String], default: &[String]| {
        let modes = if own.is_empty() { default } else { own };
        if modes.iter().any(|mode| Skill::mode_fault(mode).is_some()) { Vec::new() } else { modes.to_vec() }
    };
    skill
        .examples(&theirs.examples)
        .input_modes(modes(&theirs.input_modes, &card.default_input_modes))
        .output_modes(modes(&theirs.output_modes, &card.default_output_modes))
}

fn agent_like(mut agent: Agent, theirs: &AgentCard) -> Agent {
    let ours = &mut agent.card;
    take_unless_empty(&mut ours.name, &theirs.name);
    take_unless_empty(&mut ours.description, &theirs.description);
    take_unless_empty(&mut ours.version, &theirs.version);
    (ours.provider, ours.icon_url) = (theirs.provider.clone(), theirs.icon_url.clone());
    ours.documentation_url.clone_from(&theirs.documentation_url);
    // Promises about retries, signatures and payment are for the server that callers talk to to make.
    let passes = |uri: &str| {
        !uri.starts_with("urn:fondaco:")
            && ![envelope::EXTENSION, fondaco_mesh::EXTENSION, fondaco_mesh::SKILLS_EXTENSION].contains(&uri)
            && !AgentCard::is_for_paying(uri)
    };
    let extensions = theirs.capabilities.extensions.iter().filter(|extension| passes(&extension.uri));
    extensions.cloned().map(Extension::of_card).fold(agent, Agent::extension)
}

fn take_unless_empty(ours: &mut String, theirs: &str) {
    if !theirs.is_empty() {
        *ours = theirs.into();
    }
}
