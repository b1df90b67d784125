//! One request, as every binding sees it.

use axum::{
    body::Body,
    http::{HeaderValue, Response, request::Parts},
};
use fondaco_protocol::{AgentCard, Call, Error, Version};

use super::{Arrival, EXTENSION_HEADERS, Front, card, header_text};
use crate::{
    engine::{Answer, Caller},
    setup::Setup,
};

pub(super) struct Exchange<'a> {
    pub(super) front: &'a Front,
    pub(super) setup: &'a Setup,
    pub(super) head: &'a Parts,
    pub(super) arrival: Arrival<'a>,
    /// The agent's id, if the request names it.
    pub(super) agent: Option<&'a str>,
    pub(super) caller: Caller<'a>,
}

impl Exchange<'_> {
    /// What the request says in `A2A-Version`.
    pub(super) fn version(&self) -> &str {
        let in_query = || self.head.uri.query()?.split('&').find_map(|pair| pair.strip_prefix("A2A-Version="));
        header_text(self.head, "a2a-version").or_else(in_query).unwrap_or_default()
    }

    pub(super) fn call(&mut self, version: Version, call: Call) -> impl Future<Output = Result<Answer, Error>> {
        self.caller.version = version;
        let last_seen = matches!(call, Call::Subscribe(_)).then(|| header_text(self.head, "last-event-id")).flatten();
        self.front.engine.call(&self.caller, call, last_seen)
    }

    /// For a binding that names the agent in its body.
    #[cfg(feature = "grpc")]
    pub(super) fn turn_to(&mut self, agent: &str) -> Option<()> {
        self.caller = self.setup.caller(Some(agent), self.caller.address)?;
        self.agent = Some(&self.caller.agent.id);
        self.activate_extensions();
        Some(())
    }

    /// Activates those of the agent's extensions that the request names.
    pub(super) fn activate_extensions(&mut self) {
        let is_named = |uri: &&String| {
            let lists = EXTENSION_HEADERS.iter().flat_map(|name| self.head.headers.get_all(*name));
            lists.flat_map(|list| list.to_str().unwrap_or_default().split(',')).any(|named| named.trim() == *uri)
        };
        let supported = self.caller.agent.card.capabilities.extensions.iter().map(|extension| &extension.uri);
        self.caller.extensions = supported.filter(is_named).cloned().collect();
    }

    pub(super) fn echo_extensions(&self, response: &mut Response<Body>) {
        if !self.caller.extensions.is_empty()
            && let Ok(active) = HeaderValue::try_from(self.caller.extensions.join(", "))
        {
            for name in EXTENSION_HEADERS.into_iter().filter(|name| self.head.headers.contains_key(*name)) {
                response.headers_mut().insert(name, active.clone());
            }
        }
    }

    pub(super) fn extended_card(&self) -> AgentCard {
        let agent = self.caller.agent;
        card::addressed(agent.extended_card.as_ref().unwrap_or(&agent.card), self)
    }
}
