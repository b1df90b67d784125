//! One thing that an agent can do.

use std::{sync::Arc, time::Duration};

use bytesize::ByteSize;
use fondaco_protocol::{AgentSkill, Content, Error, ErrorKind, Json, Message, Part};

use crate::{
    Handler, Schema, Turn,
    engine::Places,
    handler::{Running, Traits},
    mesh::Remotes,
    pay::{Money, Pricing, Tariff},
};

/// An async function, with what the card says about it and the limits that it runs under.
#[must_use]
pub struct Skill {
    pub(crate) id: Arc<str>,
    pub(crate) card: AgentSkill,
    pub(crate) traits: Traits,
    pub(crate) function: Box<dyn Fn(Turn) -> Running + Send + Sync>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) places: Option<Arc<Places>>,
    pub(crate) max_input: Option<ByteSize>,
    pub(crate) max_history: usize,
    pub(crate) safe_to_repeat: bool,
    /// That of the list that exports it.
    pub(crate) export_version: Option<String>,
    pub(crate) extended_only: bool,
    pub(crate) budget: Option<Money>,
    /// Set once the server has checked the agent.
    pub(crate) remotes: Option<Arc<Remotes>>,
    pub(crate) pricing: Pricing,
    /// Its pricing, once the server has checked that.
    pub(crate) tariff: Option<Tariff>,
    /// For work that goes on elsewhere: gets the saved state of a task that is canceled while no turn of it runs here.
    pub(crate) on_cancel: Option<OnCancel>,
}

type OnCancel = Box<dyn Fn(&Json) + Send + Sync>;

pub(crate) fn strings(items: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    items.into_iter().map(Into::into).collect()
}

impl Skill {
    /// A skill that runs `function` once for each turn. Returning completes the task, and an error fails it.
    pub fn new<Arguments, H: Handler<Arguments>>(id: impl Into<String>, function: H) -> Self {
        let (mut card, mut traits) = (AgentSkill::default(), Traits::default());
        H::describe(&mut traits);
        card.id = id.into();
        (card.name, card.description, card.tags) = (card.id.clone(), card.id.clone(), vec![card.id.clone()]);
        Self {
            id: card.id.as_str().into(),
            card,
            traits,
            function: Box::new(move |turn| function.clone().call(turn)),
            timeout: None,
            places: None,
            max_input: None,
            max_history: 100,
            safe_to_repeat: false,
            export_version: None,
            extended_only: false,
            budget: None,
            remotes: None,
            pricing: Pricing::default(),
            tariff: None,
            on_cancel: None,
        }
    }

    /// A skill that does nothing, for one whose price is all: a toll, a tip or a purchase that the receipt proves.
    pub fn without_work(id: impl Into<String>) -> Self {
        Self::new(id, async |_: Turn| ())
    }

    /// A skill that adds its price to the caller's prepaid balance.
    pub fn top_up(id: impl Into<String>) -> Self {
        let mut skill = Self::without_work(id).safe_to_repeat().description("Adds its price to your balance");
        skill.pricing.tops_up = true;
        skill
    }

    /// What a message names in `metadata.skill`.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// A name for people. By default the id.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.card.name = name.into();
        self
    }

    /// What the skill does.
    pub fn description(mut self, description: impl Into<String>) -> Self {
        self.card.description = description.into();
        self
    }

    /// Keywords. By default the id.
    pub fn tags(mut self, tags: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.card.tags = strings(tags);
        self
    }

    /// Sample requests.
    pub fn examples(mut self, examples: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.card.examples = strings(examples);
        self
    }

    /// The media types that it takes, such as `image/*`. A message with any other part is refused.
    pub fn input_modes(mut self, modes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.card.input_modes = strings(modes);
        self
    }

    /// The media types that it gives.
    pub fn output_modes(mut self, modes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.card.output_modes = strings(modes);
        self
    }

    /// What a task's first message must hold. It replaces the schema of a [`Data`](crate::Data) argument.
    pub fn input_schema(mut self, schema: Schema) -> Self {
        self.traits.input_schema = Some(schema);
        self
    }

    /// What each part of the output must be. It replaces the schema of a [`Data`](crate::Data) result.
    pub fn output_schema(mut self, schema: Schema) -> Self {
        self.traits.output_schema = Some(schema);
        self
    }

    /// Fails a turn that runs for longer than this. By default there is no limit.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// The most dollars that a task's calls and steps may cost, with all that they lead to.
    pub fn budget(mut self, dollars: Money) -> Self {
        self.budget = Some(dollars);
        self
    }

    /// Runs at most this many turns at once on one server. Tenants take turns, and the turns of each wait in order.
    pub fn concurrency(mut self, turns: usize) -> Self {
        self.places = Some(Places::new(turns));
        self
    }

    /// Refuses a message whose parts hold more than this.
    pub fn max_input(mut self, size: ByteSize) -> Self {
        self.max_input = Some(size);
        self
    }

    /// Shows the function at most this many earlier messages, the newest. By default 100.
    pub fn max_history(mut self, messages: usize) -> Self {
        self.max_history = messages;
        self
    }

    /// Declares that running a turn twice does no harm. One that loses its server then runs again, up to three times.
    pub fn safe_to_repeat(mut self) -> Self {
        self.safe_to_repeat = true;
        self
    }

    /// Shows the skill only in the extended card. Anonymous callers can neither see nor call it.
    pub fn extended_only(mut self) -> Self {
        self.extended_only = true;
        self
    }

    /// Charges this for each task, such as `$0.05` or `0.002 WETH`. Call it again to add a price in other assets.
    pub fn price(mut self, price: impl Into<String>) -> Self {
        self.pricing.prices.push(price.into());
        self
    }

    /// Charges this for each `unit` that [`Turn::report_usage`] tells of. The price is then the most that a task costs.
    pub fn rate(mut self, unit: impl Into<String>, price: impl Into<String>) -> Self {
        self.pricing.rates.push((unit.into(), price.into()));
        self
    }

    /// Takes a payment only with an AP2 mandate from one of the server's `mandate_keys`.
    pub fn needs_mandate(mut self) -> Self {
        self.pricing.needs_mandate = true;
        self
    }

    /// Does the first turn's work before settling, and charges only if that does not fail. Its output waits for the money.
    pub fn settle_after(mut self) -> Self {
        self.pricing.settles_after = true;
        self
    }

    /// How many turns one payment covers. By default 10.
    pub fn max_turns(mut self, turns: u32) -> Self {
        self.pricing.max_turns = turns;
        self
    }

    /// Makes a [`Reply`](crate::Reply) the task's last status message, so that callers get their task at once.
    pub fn never_replies(mut self) -> Self {
        self.traits.may_reply = false;
        self
    }

    /// Only work that goes on elsewhere outlasts a server.
    pub(crate) fn makes_checkpoints(&self) -> bool {
        self.on_cancel.is_some()
    }

    /// Why `mode` cannot be an input or output mode, if it cannot.
    pub fn mode_fault(mode: &str) -> Option<String> {
        let sound = mode.split_once('/').is_some_and(|(family, kind)| !family.is_empty() && !kind.is_empty());
        (!sound).then(|| format!("{mode:?} is not a media type, such as text/plain or image/*"))
    }

    /// Fills in the modes that were not set: from the agent's if those were, or else from the function's types.
    pub(crate) fn settle_modes(&mut self, agent_inputs: &[String], agent_outputs: &[String]) {
        let inputs: &[&str] = match &self.traits {
            Traits { input_schema: Some(_), .. } => &["application/json", "text/plain"],
            Traits { reads_only_text: true, .. } => &["text/plain"],
            _ => &["text/plain", "application/json", "*/*"],
        };
        let output = if self.traits.output_schema.is_some() { "application/json" } else { "text/plain" };
        let settle = |modes: &mut Vec<String>, of_agent: &[String], derived: &[&str]| {
            if modes.is_empty() {
                *modes = if of_agent.is_empty() { strings(derived.iter().copied()) } else { of_agent.to_vec() };
            }
        };
        settle(&mut self.card.input_modes, agent_inputs, inputs);
        settle(&mut self.card.output_modes, agent_outputs, &[output]);
    }

    /// Turns the value that a plain binding has given into text or into data, whichever the skill takes.
    pub(crate) fn fit(&self, message: &mut Message, opens_task: bool) {
        let [part] = &mut message.parts[..] else { return };
        if let Content::Text(text) = &part.content
            && !self.takes(part)
        {
            part.content =
                Content::Data(text.parse().unwrap_or_else(|_| serde_json::Value::from(text.as_str()).into()));
            return;
        }
        let Content::Data(value) = &part.content else { return };
        let schema = self.traits.input_schema.as_ref().filter(|_| opens_task);
        let text = match value.as_str().starts_with('"') && schema.is_none_or(Schema::takes_text) {
            true => value.parse().ok(),
            false => (!self.takes(part)).then(|| value.as_str().into()),
        };
        if let Some(text) = text {
            part.content = Content::Text(text);
        }
    }

    /// Whether the skill can work on `message`. The schema describes only the message that opens a task.
    pub(crate) fn check(&self, message: &Message, opens_task: bool) -> Result<(), Error> {
        let size: usize = message.parts.iter().map(|part| part.content.as_bytes().len()).sum();
        if let Some(limit) = self.max_input.filter(|limit| size as u64 > limit.0) {
            let cause = format!("The message holds {size} bytes, and this skill takes at most {}", limit.0);
            return Err(Error::new(ErrorKind::TooLarge, cause));
        }
        if let Some(index) = message.parts.iter().position(|part| !self.takes(part)) {
            let modes = self.card.input_modes.join(", ");
            let part = &message.parts[index];
            let is_other_encoding = matches!(part.content, Content::Raw(_))
                && part.essential_media_type().starts_with("text/")
                && part.as_text().is_none();
            let fault = if is_other_encoding { "is not UTF-8, or not" } else { "is not" };
            let cause = format!("message.parts[{index}] {fault} of a type that this skill takes: {modes}");
            return Err(Error::new(ErrorKind::ContentTypeNotSupported, cause));
        }
        let Some(schema) = self.traits.input_schema.as_ref().filter(|_| opens_task) else { return Ok(()) };
        schema.check_input(message)?;
        self.traits.decodes.map_or(Ok(()), |decodes| decodes(&schema.input_of(message)?))
    }

    fn takes(&self, part: &Part) -> bool {
        let media_type = part.essential_media_type();
        self.card.input_modes.iter().any(|mode| match (mode.as_str(), &part.content) {
            ("*/*", _) => true,
            // A link to text is of no use to a function that gets only the text.
            ("text/plain", Content::Url(_)) if self.traits.reads_only_text => false,
            ("text/plain", Content::Text(_) | Content::Raw(_)) => part.as_text().is_some(),
            _ => match mode.strip_suffix('*') {
                Some(family) => media_type.get(..family.len()).is_some_and(|start| start.eq_ignore_ascii_case(family)),
                None => mode.eq_ignore_ascii_case(media_type),
            },
        })
    }
}
