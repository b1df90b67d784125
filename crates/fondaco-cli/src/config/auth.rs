//! The `[auth]` table.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use fondaco::{
    Callers, Jwt, Principal, Right, Rights, Senders, Server, SignedRequests, api_key_fault,
    identity::{did, secret::resolve},
};
use serde::Deserialize;

use super::document::Document;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(super) struct AuthKeys {
    callers: Option<Callers>,
    api_keys: Vec<ApiKeyKeys>,
    pub(super) issued_keys: bool,
    jwt: Vec<JwtKeys>,
    did: Option<DidKeys>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, as in [[auth.api_keys]]")]
struct ApiKeyKeys {
    key: String,
    #[serde(default)]
    tenant: String,
    owner: String,
    #[serde(default)]
    values: BTreeMap<String, serde_json::Value>,
    #[serde(default)]
    trusted_peer: bool,
    signs_as: Option<String>,
    agents: Option<Vec<String>>,
    skills: Option<Vec<String>>,
    operations: Option<Vec<Right>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, as in [[auth.jwt]]")]
struct JwtKeys {
    issuer: String,
    audience: String,
    jwks_url: Option<String>,
    tenant: Option<String>,
    tenant_claim: Option<String>,
    tenant_prefix: Option<String>,
    owner_claim: Option<String>,
    #[serde(default)]
    claims: Vec<String>,
    #[serde(default)]
    scopes: Vec<String>,
    #[serde(default, with = "humantime_serde")]
    refresh: Option<Duration>,
    agents: Option<Vec<String>>,
    skills: Option<Vec<String>>,
    operations: Option<Vec<Right>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with allow")]
struct DidKeys {
    allow: Allow,
    audience: Option<bool>,
    reads: Option<Reads>,
    #[serde(default)]
    pins: BTreeMap<String, Vec<String>>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a list of DIDs, or \"any\"")]
pub(super) enum Allow {
    Listed(Vec<String>),
    Any(Any),
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Any {
    Any,
}

#[derive(PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Reads {
    Open,
    Signed,
}

macro_rules! rights_of {
    ($keys:expr) => {
        Rights { agents: $keys.agents.clone(), skills: $keys.skills.clone(), operations: $keys.operations.clone() }
    };
}

impl AuthKeys {
    pub(super) fn apply(&self, mut server: Server, document: &Document) -> Result<Server> {
        server = self.callers.into_iter().fold(server, Server::callers);
        if self.issued_keys {
            server = server.issued_keys();
        }
        for (place, keys) in self.api_keys.iter().enumerate() {
            let mistake = |key, fault: &str| document.mistake(&["auth", "api_keys", &format!("[{place}]"), key], fault);
            let key = resolve(&keys.key, document.folder()).map_err(|fault| mistake("key", &fault))?;
            let mut principal = Principal::new(&keys.owner).tenant(&keys.tenant).rights(rights_of!(keys));
            principal.values = keys.values.iter().map(|(name, value)| (name.clone(), value.clone().into())).collect();
            (principal.trusted_peer, principal.signs_as) = (keys.trusted_peer, keys.signs_as.clone());
            if let Some((name, fault)) =
                api_key_fault(&key).map(|it| ("key", it)).or(principal.fault().map(|it| ("owner", it)))
            {
                return Err(mistake(name, fault));
            }
            server = server.api_key(key, principal);
        }
        for (place, keys) in self.jwt.iter().enumerate() {
            let mut provider = Jwt::new(&keys.issuer, &keys.audience);
            (provider.jwks_url, provider.rights) = (keys.jwks_url.clone(), rights_of!(keys));
            (provider.tenant, provider.tenant_claim) = (keys.tenant.clone(), keys.tenant_claim.clone());
            (provider.claims, provider.scopes) = (keys.claims.clone(), keys.scopes.clone());
            provider.tenant_prefix = keys.tenant_prefix.clone().unwrap_or(provider.tenant_prefix);
            provider.owner_claim = keys.owner_claim.clone().unwrap_or(provider.owner_claim);
            provider.refresh = keys.refresh.unwrap_or(provider.refresh);
            if let Some((key, rule)) = provider.fault() {
                return Err(document.mistake(&["auth", "jwt", &format!("[{place}]"), key], rule));
            }
            server = server.jwt(provider);
        }
        self.did.iter().try_fold(server, |server, keys| Ok(server.signed_requests(keys.settings(document)?)))
    }
}

impl DidKeys {
    fn settings(&self, document: &Document) -> Result<SignedRequests> {
        let mistake = |key: &[&str], fault: String| document.mistake(&[&["auth", "did"], key].concat(), fault);
        let checked = |key, name: &String| match did::check(name) {
            Ok(()) => Ok(name.clone()),
            Err(fault) => Err(mistake(&[key], format!("{name:?}: {fault}"))),
        };
        let mut settings = SignedRequests::new(match &self.allow {
            Allow::Any(Any::Any) => Senders::Any,
            Allow::Listed(dids) => {
                Senders::Listed(dids.iter().map(|did| checked("allow", did)).collect::<Result<_>>()?)
            }
        });
        (settings.audience, settings.reads) = (self.audience.unwrap_or(true), self.reads == Some(Reads::Signed));
        for (did, keys) in &self.pins {
            let keys = keys.iter().map(|key| key.parse().map_err(|fault| mistake(&["pins", did], format!("{fault}"))));
            settings.pins.insert(checked("pins", did)?, keys.collect::<Result<_>>()?);
        }
        Ok(settings)
    }
}
