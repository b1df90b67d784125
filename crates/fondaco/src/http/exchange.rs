//! One request, as every binding sees it.

use std::net::IpAddr;

use axum::{
    body::Body,
    http::{HeaderValue, Response, request::Parts},
};
use fondaco_protocol::{Call, Error, Version};

use super::{
    Arrival, EXTENSION_HEADERS,
    body::{Incoming, Received, Unread},
    header_text,
};
use crate::{
    agent::Served,
    auth::Knock,
    engine::{Answer, Caller, Engine, Signature, Visitor},
    setup::Setup,
};

const TRACE_PARENT_BYTES: usize = 55;

/// A request from somebody who is not yet known.
#[derive(Clone, Copy)]
pub(super) struct Visit<'a> {
    pub(super) engine: &'a std::sync::Arc<Engine>,
    pub(super) setup: &'a Setup,
    pub(super) head: &'a Parts,
    pub(super) arrival: Arrival<'a>,
    pub(super) address: Option<IpAddr>,
    pub(super) agent: &'a Served,
    /// Otherwise it is the first, at the root.
    pub(super) is_agent_named: bool,
}

/// A request from a caller who has been let in. Only such a one can reach the engine.
pub(super) struct Exchange<'a> {
    pub(super) visit: &'a Visit<'a>,
    pub(super) caller: Caller<'a>,
}

impl<'a> Visit<'a> {
    /// What the request says in `A2A-Version`.
    pub(super) fn version(&self) -> &'a str {
        let in_query = || self.head.uri.query()?.split('&').find_map(|pair| pair.strip_prefix("A2A-Version="));
        header_text(self.head, "a2a-version").or_else(in_query).unwrap_or_default()
    }

    /// Finds out who is calling, without reading the body. `agent` is the one that they want, if any.
    pub(super) fn identify(&self, agent: Option<&'a str>) -> impl Future<Output = Result<Visitor, Error>> + use<'a> {
        self.engine.identify(
            self.setup,
            Knock {
                head: self.head,
                agent,
                peer: self.arrival.peer,
                address: self.address,
                endpoint: self.arrival.iroh.map(|it| it.0),
            },
        )
    }

    /// Finds out who is calling, counts their request, and lets them in if the agent is there for them.
    pub(super) async fn admit(&'a self) -> Result<Exchange<'a>, Error> {
        let visitor = self.identify(Some(&self.agent.id)).await?;
        visitor.meter.count_request()?;
        self.exchange_with(visitor)
    }

    pub(super) fn exchange_with(&'a self, visitor: Visitor) -> Result<Exchange<'a>, Error> {
        let mut caller = Caller::new(self.setup, self.agent, visitor)?;
        let is_named = |uri: &&String| {
            let lists = EXTENSION_HEADERS.iter().flat_map(|name| self.head.headers.get_all(*name));
            lists.flat_map(|list| list.to_str().unwrap_or_default().split(',')).any(|named| named.trim() == *uri)
        };
        let supported = self.agent.card.capabilities.extensions.iter().map(|extension| &extension.uri);
        caller.extensions = supported.filter(is_named).cloned().collect();
        caller.cover.trace_parent =
            header_text(self.head, "traceparent").filter(|it| it.len() == TRACE_PARENT_BYTES).map(String::from);
        Ok(Exchange { visit: self, caller })
    }

    /// The mesh envelope in the head, if there is one, and the hash of the body that it must cover.
    pub(super) fn envelope_over(&self, body: &Received) -> Option<(String, String)> {
        header_text(self.head, fondaco_mesh::HEADER)
            .map(|token| (token.into(), fondaco_mesh::hash_of_bytes(&body.bytes)))
    }
}

impl Exchange<'_> {
    pub(super) async fn read_json(&mut self, body: &mut Unread<'_, impl Incoming>) -> Result<Received, Error> {
        let received = body.read_json(&self.visit.head.headers, self.caller.meter()).await?;
        self.caller.cover.envelope = self.visit.envelope_over(&received);
        Ok(received)
    }

    pub(super) async fn call(&mut self, version: Version, call: Call, signature: Signature) -> Result<Answer, Error> {
        let visit = self.visit;
        self.caller.version = version;
        let last_seen = matches!(call, Call::Subscribe(_)).then(|| header_text(visit.head, "last-event-id")).flatten();
        match visit.engine.call(&mut self.caller, call, signature, last_seen).await? {
            Answer::Card(card) => {
                let card = visit.addressed(*card);
                let card = if version == Version::Current { card.without_legacy_fields() } else { card };
                Ok(Answer::Card(Box::new(Box::pin(visit.signed(card)).await?)))
            }
            other => Ok(other),
        }
    }

    pub(super) fn echo_extensions(&self, mut response: Response<Body>) -> Response<Body> {
        if !self.caller.extensions.is_empty()
            && let Ok(active) = HeaderValue::try_from(self.caller.extensions.join(", "))
        {
            for name in EXTENSION_HEADERS.into_iter().filter(|name| self.visit.head.headers.contains_key(*name)) {
                response.headers_mut().insert(name, active.clone());
            }
        }
        response
    }
}
