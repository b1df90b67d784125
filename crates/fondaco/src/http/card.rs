//! The card, with the addresses that its reader should use and its signatures, and the keys that go with it.

use std::sync::Arc;

use axum::{
    body::Body,
    http::{HeaderValue, Response, StatusCode, header},
};
use fondaco_identity::{Key, card};
use fondaco_protocol::{AgentCard, AgentInterface, Error, ErrorKind, Json, LegacyInterface, Version};
use quick_cache::sync::Cache;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{exchange::Visit, json, plain};
use crate::{agent::Served, engine::Visitor};

/// Signatures by what they sign, so that a reader cannot keep a signer busy.
pub(crate) struct Signatures(Cache<[u8; 32], Arc<Value>>);

impl Signatures {
    pub(crate) fn new() -> Self {
        Self(Cache::new(4096))
    }
}

impl Visit<'_> {
    fn base_url(&self, agent: Option<&Served>) -> String {
        let root = self.setup.guard.base_url(self.head, self.arrival);
        agent.map_or_else(|| root.clone(), |agent| format!("{root}/agents/{}", agent.id))
    }

    /// The URL that was asked for, without its query.
    pub(super) fn own_url(&self) -> String {
        self.base_url(None) + self.head.uri.path()
    }

    /// One card that clients of both versions read: each passes over the other's fields.
    pub(super) fn addressed(&self, mut card: AgentCard) -> AgentCard {
        if let Some((_, address)) = self.arrival.iroh {
            let (endpoint, query) = address.split_once('?').unwrap_or((address, ""));
            let url = format!("{endpoint}/agents/{}?{query}", self.agent.id);
            card.supported_interfaces =
                [Version::Current, Version::Legacy].map(|it| AgentInterface::new(&url, "JSONRPC", it)).into();
            return card.without_legacy_fields();
        }
        let named = self.is_agent_named.then_some(self.agent);
        let base = self.base_url(named);
        // The other bindings cannot carry a signed request.
        let is_signed = self.setup.auth.signed.is_some();
        let over_http = [("JSONRPC", format!("{base}/a2a")), ("HTTP+JSON", format!("{base}/rest"))];
        let over_http = &over_http[..if is_signed { 1 } else { 2 }];
        let interfaces =
            |version| over_http.iter().map(move |(binding, url)| AgentInterface::new(url, binding, version));
        let grpc = self.setup.guard.grpc_address(self.head, self.arrival).filter(|_| !is_signed).map(|address| {
            let mut interface = AgentInterface::new(address, "GRPC", Version::Current);
            // gRPC has no room for a path.
            interface.tenant = named.map(|agent| agent.id.clone());
            interface
        });
        card.supported_interfaces =
            interfaces(Version::Current).chain(grpc).chain(interfaces(Version::Legacy)).collect();
        card.url = Some(over_http[0].1.clone());
        (card.protocol_version, card.preferred_transport) = (Some("0.3.0".into()), Some(over_http[0].0.into()));
        card.additional_interfaces = over_http
            .iter()
            .map(|(transport, url)| LegacyInterface { url: url.clone(), transport: (*transport).into() })
            .collect();
        card.supports_authenticated_extended_card = card.capabilities.extended_agent_card;
        card
    }

    /// Names a card as it would be signed now, on any replica.
    fn fingerprint(&self, card: &AgentCard, form: &str) -> [u8; 32] {
        let keys = Vec::from_iter(self.agent.identity.keys().map(Key::id));
        Sha256::digest(serde_json::to_vec(&(card, form, keys)).expect("a card is JSON")).into()
    }

    async fn signed_once(
        &self,
        fingerprint: [u8; 32],
        sign: impl Future<Output = fondaco_identity::Result<Value>>,
    ) -> Result<Arc<Value>, Error> {
        self.setup.signatures.0.get_or_insert_async(&fingerprint, async { sign.await.map(Arc::new) }).await.map_err(
            |cause| {
                tracing::error!(agent = self.agent.id, "the card could not be signed: {cause}");
                Error::new(ErrorKind::Unavailable, "The card cannot be signed at the moment; try again")
            },
        )
    }

    /// Leaves a card unsigned if a stranger could have chosen its addresses, since it would then vouch for theirs.
    pub(super) async fn signed(&self, mut card: AgentCard) -> Result<AgentCard, Error> {
        if self.setup.guard.is_own_name(self.head, self.arrival) {
            let sign = async {
                let key_set = self.base_url(self.is_agent_named.then_some(self.agent)) + "/.well-known/jwks.json";
                let mut signed = json!(card);
                card::sign(&mut signed, &self.agent.identity, &key_set).await.map(|()| signed["signatures"].take())
            };
            let signatures = self.signed_once(self.fingerprint(&card, "signed"), sign).await?;
            card.signatures = signatures.as_array().into_iter().flatten().cloned().map(Json::from).collect();
        }
        Ok(card)
    }

    async fn wrapped(&self, card: AgentCard) -> Result<Value, Error> {
        if card.signatures.is_empty() {
            return Err(Error::new(
                ErrorKind::Forbidden,
                "A card is signed only under the agent's own name; its operator can set public_url",
            ));
        }
        let wrap = async {
            let mut wrapper = card::wrap(json!(card), &self.agent.identity).await?;
            wrapper["agentCard"].take();
            Ok(wrapper)
        };
        let mut wrapper = Value::clone(&*self.signed_once(self.fingerprint(&card, "wrapped"), wrap).await?);
        wrapper["agentCard"] = json!(card);
        Ok(wrapper)
    }

    pub(super) async fn card(&self) -> Result<Response<Body>, Error> {
        let card = self.addressed(self.agent.card.clone());
        let query = self.head.uri.query().unwrap_or_default();
        let is_wrapped = query.split('&').any(|pair| matches!(pair, "signed=1" | "signed=true"));
        let etag = format!(
            "\"{}\"",
            fondaco_store::short_hash(self.fingerprint(&card, if is_wrapped { "wrapped" } else { "" }))
        );

        let known = self.head.headers.get_all(header::IF_NONE_MATCH).into_iter().filter_map(|list| list.to_str().ok());
        let mut known = known.flat_map(|list| list.split(',')).map(|tag| tag.trim().trim_start_matches("W/"));
        let mut response = match (known.any(|tag| tag == etag || tag == "*"), is_wrapped) {
            (true, _) => json(StatusCode::NOT_MODIFIED, ()),
            (false, true) => json(StatusCode::OK, self.wrapped(self.signed(card).await?).await?.to_string()),
            (false, false) => {
                json(StatusCode::OK, serde_json::to_vec(&self.signed(card).await?).expect("a card is JSON"))
            }
        };
        let headers = response.headers_mut();
        headers.insert(header::ETAG, etag.try_into().expect("hex is a header value"));
        headers
            .insert(header::LAST_MODIFIED, httpdate::fmt_http_date(self.setup.made).try_into().expect("a date is too"));
        let caching = if self.agent.tenants.is_some() { "private, max-age=60" } else { "max-age=300" };
        headers.insert(header::CACHE_CONTROL, HeaderValue::from_static(caching));
        headers
            .insert(header::VARY, HeaderValue::from_static("X-Forwarded-Host, X-Forwarded-Proto, X-Forwarded-Prefix"));
        Ok(response)
    }

    pub(super) fn key_set(&self) -> Response<Body> {
        cached("max-age=60", &self.agent.identity.key_set())
    }

    pub(super) fn did_document(&self) -> Response<Body> {
        match self.agent.identity.did().starts_with("did:web:") {
            true => cached("max-age=60", &self.agent.identity.document()),
            false => plain(StatusCode::NOT_FOUND, "This agent's DID is not a did:web\n"),
        }
    }

    /// The agents that are there for this visitor.
    pub(super) fn directory(&self, visitor: &Visitor) -> Response<Body> {
        let describe = |agent: &Served| {
            let caller = crate::engine::Caller::new(self.setup, agent, visitor.clone()).ok()?;
            let skills = Vec::from_iter(agent.skills.iter().filter(|skill| caller.sees(skill)).map(|skill| &*skill.id));
            Some(json!({
                "id": agent.id, "name": agent.card.name, "description": agent.card.description, "did": agent.identity.did(),
                "card": self.base_url(Some(agent)) + "/.well-known/agent-card.json", "skills": skills,
            }))
        };
        cached("private, no-store", &json!({"agents": Vec::from_iter(self.setup.agents.iter().filter_map(describe))}))
    }
}

fn cached(directives: &'static str, document: &Value) -> Response<Body> {
    let mut response = json(StatusCode::OK, document.to_string());
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static(directives));
    response
}

/// The result of `tenzro_signedAgentCardCanonicalHash`.
pub(super) fn canonical_hash(params: &str) -> Result<Value, Error> {
    let params: Value = serde_json::from_str(params).map_err(|error| Error::invalid("params", error.to_string()))?;
    let card = Some(params.get(0).unwrap_or(&params)).filter(|card| card.is_object());
    let card = card.ok_or_else(|| Error::invalid("params", "expected a card"))?;
    let text = |name: &str| card[name].as_str().unwrap_or_default();
    Ok(json!({
        "canonical_hash_hex": hex::encode(card::canonical_hash(card)),
        "agent_card_name": text("name"),
        "agent_card_url": text("url"),
        "protocol_version": text("protocolVersion"),
        "skills_count": card["skills"].as_array().map_or(0, Vec::len),
    }))
}
