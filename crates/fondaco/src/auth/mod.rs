//! From a request's head to who is calling.

mod api_keys;
mod jwt;
mod principal;
mod signed;

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use axum::http::{header::AUTHORIZATION, request::Parts};
use foldhash::HashMap;
use fondaco_protocol::{AgentCard, Error, SecurityScheme};
use fondaco_store::Store;
use futures_util::future::BoxFuture;
use sha2::{Digest, Sha256};

pub(crate) use self::{api_keys::IssuedKeys, jwt::Issuer, principal::TRUSTED_OWNER, signed::Verifier};
pub use self::{
    api_keys::{ApiKeys, IssuedKey},
    jwt::Jwt,
    principal::{CallerRequest, Denial, Principal, Right, Rights},
    signed::{Senders, SignedRequests},
};
use crate::Callers;

/// Shorter ones could be guessed.
const SHORTEST_KEY: usize = 16;
const RESOLVER_TIMEOUT: Duration = Duration::from_secs(10);

type TokenHash = [u8; 32];

/// Keys are looked up by hash, so the time that a lookup takes tells nothing of them.
pub(crate) fn hash_of(token: &str) -> TokenHash {
    Sha256::digest(token).into()
}

/// Why `key` cannot be an API key, if it cannot.
pub fn api_key_fault(key: &str) -> Option<&'static str> {
    let is_sound = key.len() >= SHORTEST_KEY && key.bytes().all(|byte| byte.is_ascii_graphic());
    (!is_sound).then_some("a key has at least 16 characters, in ASCII and with no space; try `openssl rand -hex 24`")
}

pub(crate) struct Resolver {
    pub(crate) scheme: SecurityScheme,
    pub(crate) function: Box<dyn Fn(CallerRequest) -> BoxFuture<'static, Result<Principal, Denial>> + Send + Sync>,
}

/// The ways in which callers can be known.
#[derive(Default)]
pub(crate) struct Auth {
    /// Who callers without credentials are.
    pub(crate) callers: Option<Callers>,
    pub(crate) api_keys: HashMap<TokenHash, Arc<Principal>>,
    pub(crate) issued_keys: Option<IssuedKeys>,
    pub(crate) issuers: Vec<Issuer>,
    pub(crate) resolver: Option<Resolver>,
    pub(crate) signed: Option<Verifier>,
    /// Whose iroh keys make them known.
    pub(crate) endpoints: Option<Senders>,
}

/// The head of a request, and where it is from and for.
#[derive(Clone, Copy)]
pub(crate) struct Knock<'a> {
    pub(crate) head: &'a Parts,
    pub(crate) agent: Option<&'a str>,
    pub(crate) peer: Option<SocketAddr>,
    pub(crate) address: Option<IpAddr>,
    /// Over iroh, the `did:key` of the other end.
    pub(crate) endpoint: Option<&'a str>,
}

fn invalid_token(reason: impl Into<String>) -> Error {
    Denial::unauthenticated(reason, r#"Bearer error="invalid_token""#).0
}

impl Auth {
    fn takes_keys(&self) -> bool {
        !self.api_keys.is_empty() || self.issued_keys.is_some()
    }

    fn takes_tokens(&self) -> bool {
        self.takes_keys() || !self.issuers.is_empty()
    }

    /// Whether any header can make a caller known.
    pub(crate) fn takes_credentials(&self) -> bool {
        self.takes_tokens() || self.resolver.is_some()
    }

    /// Whether the operator has said who may call. Until then, only this machine can.
    pub(crate) fn is_chosen(&self) -> bool {
        self.callers.is_some() || self.takes_credentials() || self.signed.is_some()
    }

    pub(crate) fn knows_some_callers(&self) -> bool {
        self.is_more_than_anonymous() || self.endpoints.is_some()
    }

    /// Whether the operator has chosen any other way for callers over HTTP.
    pub(crate) fn is_more_than_anonymous(&self) -> bool {
        self.takes_credentials() || self.signed.is_some() || self.callers == Some(Callers::Trusted)
    }

    /// `None` is a caller without credentials who is let in. A credential that is wrong is never taken for none.
    pub(crate) async fn resolve(&self, knock: Knock<'_>, store: &dyn Store) -> Result<Option<Arc<Principal>>, Error> {
        let mut presented = knock.head.headers.get_all(AUTHORIZATION).iter();
        let (authorization, second) = (presented.next(), presented.next());
        if second.is_some() {
            return Err(invalid_token("The request has two Authorization headers"));
        }
        let words = authorization.and_then(|value| value.to_str().ok()?.split_once(' '));
        if let Some((_, token)) = words.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            && let Some(principal) = self.resolve_token(token.trim(), store).await?
        {
            return Ok(Some(principal));
        }
        match (&self.resolver, authorization) {
            (Some(resolver), _) => Box::pin(resolver.ask(knock)).await,
            (None, Some(_)) => Err(invalid_token("The bearer token is not known")),
            (None, None) if self.callers.is_some() => Ok(None),
            (None, None) => Err(Denial::unauthenticated("This agent needs Authorization: Bearer", "Bearer").0),
        }
    }

    /// `None` if it is not for any of the built-in ways.
    async fn resolve_token(&self, token: &str, store: &dyn Store) -> Result<Option<Arc<Principal>>, Error> {
        let hash = hash_of(token);
        if let Some(principal) = self.api_keys.get(&hash) {
            return Ok(Some(principal.clone()));
        }
        if let Some(issued) = self.issued_keys.as_ref().filter(|_| token.starts_with(api_keys::PREFIX)) {
            return issued.resolve(&hash, store).await.map(Some);
        }
        if let Some(principal) = self.issuers.iter().find_map(|issuer| issuer.remembered(&hash)) {
            return Ok(Some(principal));
        }
        Box::pin(jwt::resolve(&self.issuers, token, hash)).await
    }

    /// Has a card say exactly what is enforced.
    pub(crate) fn declare(&self, card: &mut AgentCard, audience: &str, is_open_to_all_tenants: bool) {
        let keys = self.takes_keys().then(|| ("apiKey".to_owned(), SecurityScheme::bearer(), &[][..]));
        let tokens = self.issuers.iter().enumerate().map(|(place, issuer)| {
            (
                if place == 0 { "jwt".into() } else { format!("jwt{}", place + 1) },
                issuer.scheme(),
                &issuer.settings.scopes[..],
            )
        });
        let own = self.resolver.as_ref().map(|resolver| ("credentials".into(), resolver.scheme.clone(), &[][..]));
        for (name, scheme, scopes) in keys.into_iter().chain(tokens).chain(own) {
            card.accept(&name, &scheme, scopes);
        }
        if self.takes_credentials() && self.callers.is_some() && is_open_to_all_tenants {
            card.accept_no_credentials();
        }
        card.capabilities.extensions.extend(self.signed.as_ref().map(|signed| signed.extension(audience)));
    }
}

impl Resolver {
    async fn ask(&self, Knock { head, agent, peer, address, .. }: Knock<'_>) -> Result<Option<Arc<Principal>>, Error> {
        let (method, path, headers) = (head.method.clone(), head.uri.path().into(), head.headers.clone());
        let request = CallerRequest { agent: agent.map(String::from), method, path, headers, peer, address };
        let resolved = tokio::time::timeout(RESOLVER_TIMEOUT, (self.function)(request)).await;
        let principal =
            resolved.unwrap_or_else(|_| Err(Denial::unavailable("The caller could not be identified in time")));
        usable(principal.map_err(|denial| denial.0)?).map(Some)
    }
}

fn usable(principal: Principal) -> Result<Arc<Principal>, Error> {
    match principal.fault() {
        None => Ok(Arc::new(principal)),
        Some(fault) => Err(Denial::forbidden(format!("The caller cannot own tasks: {fault}")).0),
    }
}
