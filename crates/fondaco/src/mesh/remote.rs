//! Declaring an agent that is called.

use std::{sync::Arc, time::Duration};

use fondaco_client::{
    Outbound,
    http::{HeaderName, HeaderValue},
};
use fondaco_identity::Identity;
use fondaco_pay::Money;
use fondaco_protocol::Json;
use futures_util::future::BoxFuture;
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::CallError;
use crate::{Agent, Schema, SchemaError, Skill, Turn, schema, skill::strings};

type Header = Arc<dyn Fn(&Turn) -> Option<String> + Send + Sync>;
type Fake = Arc<dyn Fn(Json) -> BoxFuture<'static, Result<Json, CallError>> + Send + Sync>;

/// How a remote is called.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Protocol {
    /// Whatever its card offers. The URL is the agent's, or its card's.
    #[default]
    A2a,
    /// `POST <URL>/execute`, with the envelope in a header.
    Execute,
    /// The skill is a tool of the MCP server at the URL. The input is its arguments.
    #[cfg(feature = "mcp")]
    Mcp,
}

/// One skill of another agent, under the name by which turns call it.
#[must_use]
#[derive(Clone)]
pub struct Remote {
    pub(crate) name: String,
    pub(super) url: String,
    pub(super) application: String,
    pub(super) skill: String,
    pub(super) protocol: Protocol,
    pub(super) input: Option<Schema>,
    pub(super) output: Option<Schema>,
    pub(super) price: Option<Money>,
    pub(super) budget: Option<Money>,
    pub(super) timeout: Option<Duration>,
    pub(super) used_by: Option<Vec<String>>,
    pub(super) fake: Option<Fake>,
    headers: Vec<(String, Header)>,
    pub(super) fault: Option<String>,
}

impl Remote {
    /// The skill `skill` of the agent at `url`, whose id is `application`.
    pub fn new(
        name: impl Into<String>,
        url: impl Into<String>,
        application: impl Into<String>,
        skill: impl Into<String>,
    ) -> Self {
        let (protocol, input, output, price, budget, timeout, used_by, fake, headers, fault) = Default::default();
        let (name, url, application, skill) = (name.into(), url.into(), application.into(), skill.into());
        Self {
            name,
            url,
            application,
            skill,
            protocol,
            input,
            output,
            price,
            budget,
            timeout,
            used_by,
            fake,
            headers,
            fault,
        }
    }

    /// How it is called. By default over A2A.
    pub fn protocol(self, protocol: Protocol) -> Self {
        Self { protocol, ..self }
    }

    /// The types of what is sent and of what is expected back, which give the two schemas.
    pub fn types<In: JsonSchema, Out: JsonSchema>(mut self) -> Self {
        let settings = SchemaSettings::draft2020_12;
        let mut keep = |schema: Result<_, SchemaError>| schema.map_err(|it| self.fault = Some(it.to_string())).ok();
        (self.input, self.output) =
            (keep(Schema::of::<In>(settings().for_serialize())), keep(Schema::of::<Out>(settings().for_deserialize())));
        self
    }

    /// What may be sent.
    pub fn input_schema(self, schema: Schema) -> Self {
        Self { input: Some(schema), ..self }
    }

    /// What is expected back.
    pub fn output_schema(self, schema: Schema) -> Self {
        Self { output: Some(schema), ..self }
    }

    /// The least dollars that a call is booked at.
    pub fn price(self, dollars: Money) -> Self {
        Self { price: Some(dollars), ..self }
    }

    /// The most dollars that one call is given. By default it has its share of all that its task has left.
    pub fn budget(self, dollars: Money) -> Self {
        Self { budget: Some(dollars), ..self }
    }

    /// The longest that one call may take. By default all the time that its turn has left.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// The skills that may call it. By default all.
    pub fn used_by(self, skills: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { used_by: Some(strings(skills)), ..self }
    }

    /// Sends this header with each call.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        let (name, value) = (name.into(), value.into());
        self.fault = self
            .fault
            .or(HeaderValue::try_from(&value).err().map(|_| format!("the value of {name:?} cannot be in a header")));
        self.header_from(name, move |_| Some(value.clone()))
    }

    /// Sends a header with whatever `value` makes of the calling turn, if it makes anything.
    pub fn header_from(
        mut self,
        name: impl Into<String>,
        value: impl Fn(&Turn) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        let name = name.into();
        self.fault = self.fault.or(HeaderName::try_from(&name).err().map(|_| format!("{name:?} cannot name a header")));
        self.headers.push((name, Arc::new(value)));
        self
    }

    /// For tests: has `function` answer in place of the remote. Schemas, the price and the record apply as ever.
    pub fn fake<In, Out, Work>(self, function: impl FnOnce(In) -> Work + Clone + Send + Sync + 'static) -> Self
    where
        In: DeserializeOwned + Send,
        Out: Serialize,
        Work: Future<Output = Result<Out, CallError>> + Send,
    {
        let fake = move |input: Json| -> BoxFuture<'static, _> {
            let function = function.clone();
            Box::pin(async move {
                let input = schema::decode(input.as_str()).map_err(|it| CallError::new("dto.invalid", it))?;
                Json::of(&function(input).await?).map_err(|it| CallError::new("dto.invalid", it))
            })
        };
        Self { fake: Some(Arc::new(fake)), ..self }
    }

    pub(super) fn is_for(&self, skill: &str) -> bool {
        self.used_by.as_ref().is_none_or(|skills| skills.iter().any(|it| it == skill))
    }

    pub(super) fn headers_for(&self, turn: &Turn) -> impl Iterator<Item = (&str, String)> {
        self.headers.iter().filter_map(|(name, value)| Some((name.as_str(), value(turn)?)))
    }

    /// Why `url` cannot be a remote's, if it cannot.
    pub fn url_fault(url: &str) -> Option<&'static str> {
        #[cfg(feature = "iroh")]
        if url.starts_with("iroh:") {
            return url.parse::<fondaco_client::iroh::Address>().err();
        }
        Outbound::unguarded().check(url).map_or_else(Some, |url| {
            url.authority().contains('@').then_some("put credentials in headers, and not in the URL")
        })
    }

    fn fault(&self, skills: &[Skill]) -> Option<String> {
        let is_name = |name: &String| (1..=500).contains(&name.len());
        let stranger = self.used_by.iter().flatten().find(|id| skills.iter().all(|skill| *skill.id != ***id));
        Agent::id_fault(&self.name)
            .or(Self::url_fault(&self.url))
            .or((!is_name(&self.application) || !is_name(&self.skill))
                .then_some("its application and skill have 1 to 500 bytes"))
            .or(self.budget.is_some_and(|most| Some(most) < self.price).then_some("its budget is below its price"))
            .map(String::from)
            .or(stranger.map(|id| format!("it is used by {id:?}, and no such skill is served")))
            .or(self.fault.clone())
    }
}

/// An agent's remotes, and who it is to them. A turn keeps those that it began with.
pub(crate) struct Remotes {
    pub(super) version: String,
    pub(super) identity: Identity,
    pub(super) all: Vec<Arc<Remote>>,
}

impl Remotes {
    pub(crate) fn new(
        version: &str,
        identity: &Identity,
        all: Vec<Remote>,
        skills: &[Skill],
    ) -> Result<Arc<Self>, String> {
        if let Some((name, fault)) = all.iter().find_map(|remote| Some((&remote.name, remote.fault(skills)?))) {
            return Err(format!("remote {name:?}: {fault}"));
        }
        Ok(Arc::new(Self {
            version: version.into(),
            identity: identity.clone(),
            all: all.into_iter().map(Arc::new).collect(),
        }))
    }
}
