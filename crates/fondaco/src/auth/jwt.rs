//! Bearer tokens that an identity provider signs.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use fondaco_client::Outbound;
use fondaco_protocol::{Error, Micros, SecurityScheme};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation, errors::ErrorKind as Fault, jwk::Jwk};
use quick_cache::sync::Cache;
use serde_json::Value;
use tokio::sync::Mutex;
use url::Url;

use super::{Denial, Principal, Rights, TokenHash, invalid_token, usable};
use crate::http::is_local;

const DOCUMENT_BYTES: usize = 1 << 20;
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
/// For clocks that differ.
const LEEWAY_SECONDS: u64 = 30;
/// Keys are not asked for again sooner than this, whatever tokens come.
const RETRY_AFTER: Duration = Duration::from_secs(2);
/// How long keys are used while their provider cannot be reached.
const LONGEST_OUTAGE: Duration = Duration::from_hours(1);

/// An identity provider whose tokens are taken.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Jwt {
    /// Its `iss`. Its keys are found from there by OpenID Connect discovery.
    pub issuer: String,
    /// What a token's `aud` must name.
    pub audience: String,
    /// Where its keys are, for a provider without discovery.
    pub jwks_url: Option<String>,
    /// The tenant of all its callers. By default the issuer.
    pub tenant: Option<String>,
    /// The claim that names the tenant instead.
    pub tenant_claim: Option<String>,
    /// What comes before that claim in a tenant's name. By default the issuer and `#`, so that no provider can name
    /// the tenants of another, or of API keys.
    pub tenant_prefix: String,
    /// The claim that names the owner. By default `sub`.
    pub owner_claim: String,
    /// Claims that the agent is given as values.
    pub claims: Vec<String>,
    /// What a token must have in `scope` or `scp`.
    pub scopes: Vec<String>,
    /// What its callers may do.
    pub rights: Rights,
    /// How often its keys are read anew, and so how long one that it has withdrawn is still taken. By default 5 minutes.
    pub refresh: Duration,
}

impl Jwt {
    /// Takes the tokens of `issuer` that are meant for `audience`.
    pub fn new(issuer: impl Into<String>, audience: impl Into<String>) -> Self {
        let (jwks_url, tenant, tenant_claim, claims, scopes, rights) = Default::default();
        let (issuer, audience): (String, _) = (issuer.into(), audience.into());
        let (tenant_prefix, owner_claim, refresh) = (format!("{issuer}#"), "sub".into(), Duration::from_mins(5));
        Self {
            issuer,
            audience,
            jwks_url,
            tenant,
            tenant_claim,
            tenant_prefix,
            owner_claim,
            claims,
            scopes,
            rights,
            refresh,
        }
    }

    /// The name of a setting that cannot work or is not safe, and why.
    pub fn fault(&self) -> Option<(&'static str, &'static str)> {
        const SECURE: &str = "expected an https:// URL, or http:// on this machine";
        [
            ("issuer", self.jwks_url.is_some() || is_secure(&self.issuer), SECURE),
            ("jwks_url", self.jwks_url.as_deref().is_none_or(is_secure), SECURE),
            ("audience", !self.audience.is_empty(), "must not be empty"),
            ("tenant", self.tenant.is_none() || self.tenant_claim.is_none(), "there is a `tenant_claim` too; keep one"),
            (
                "refresh",
                (Duration::from_secs(1)..=LONGEST_OUTAGE).contains(&self.refresh),
                "must be from a second to an hour",
            ),
        ]
        .into_iter()
        .find_map(|(name, is_sound, rule)| (!is_sound).then_some((name, rule)))
    }
}

fn is_secure(url: &str) -> bool {
    Url::parse(url)
        .is_ok_and(|url| url.scheme() == "https" || (url.scheme() == "http" && url.host_str().is_some_and(is_local)))
}

pub(crate) struct Issuer {
    pub(crate) settings: Jwt,
    outbound: Outbound,
    keys: parking_lot::Mutex<Option<Arc<KeySet>>>,
    /// When the keys were last asked for. It is held while they are, so that all who wait share one fetch.
    last_try: Mutex<Option<Instant>>,
    /// Tokens that have passed, and until when that stands.
    passed: Cache<TokenHash, (Arc<Principal>, Instant)>,
}

struct KeySet {
    keys: Vec<(Jwk, DecodingKey)>,
    fetched: Instant,
}

/// `None` if `token` is not a JWT of any of these issuers.
pub(super) async fn resolve(issuers: &[Issuer], token: &str, hash: TokenHash) -> Result<Option<Arc<Principal>>, Error> {
    // Only to choose whose keys to check it with.
    let claimed: Value = jsonwebtoken::dangerous::insecure_decode_claims(token).unwrap_or_default();
    let mut outcome = Ok(None);
    for issuer in issuers.iter().filter(|issuer| claimed["iss"] == issuer.settings.issuer.as_str()) {
        match issuer.check(token, hash).await {
            Ok(principal) => return Ok(Some(principal)),
            Err(error) => outcome = outcome.and(Err(error)),
        }
    }
    outcome
}

impl Issuer {
    pub(crate) fn new(settings: Jwt) -> Self {
        let (keys, last_try) = Default::default();
        Self { settings, outbound: Outbound::unguarded(), keys, last_try, passed: Cache::new(32_768) }
    }

    pub(super) fn scheme(&self) -> SecurityScheme {
        match self.settings.jwks_url {
            Some(_) => SecurityScheme::jwt(),
            None => SecurityScheme::open_id_connect(self.discovery_url()),
        }
    }

    pub(super) fn remembered(&self, hash: &TokenHash) -> Option<Arc<Principal>> {
        self.passed.get(hash).filter(|(_, until)| Instant::now() < *until).map(|passed| passed.0)
    }

    async fn check(&self, token: &str, hash: TokenHash) -> Result<Arc<Principal>, Error> {
        let header =
            jsonwebtoken::decode_header(token).map_err(|_| invalid_token("The token's header is not usable"))?;
        let named = |jwk: &Jwk| header.kid.is_none() || jwk.common.key_id == header.kid;
        let set = self.key_set(|set| set.keys.iter().any(|(jwk, _)| named(jwk))).await?;
        let mut validation = Validation::new(header.alg);
        validation.set_required_spec_claims(&["exp", "aud", "iss"]);
        validation.set_audience(&[&self.settings.audience]);
        validation.set_issuer(&[&self.settings.issuer]);
        (validation.validate_nbf, validation.leeway) = (true, LEEWAY_SECONDS);

        let fits = |(jwk, key): &&(Jwk, DecodingKey)| named(jwk) && key.family().algorithms().contains(&header.alg);
        let checks =
            set.keys.iter().filter(fits).map(|(_, key)| jsonwebtoken::decode::<Value>(token, key, &validation));
        let mut checks = checks.map(|checked| checked.map_err(|error| error.into_kind()));
        let claims = match checks.find(|checked| !matches!(checked, Err(Fault::InvalidSignature))) {
            Some(Ok(passed)) => passed.claims,
            Some(Err(Fault::ExpiredSignature)) => return Err(invalid_token("The token has expired")),
            Some(Err(Fault::ImmatureSignature)) => return Err(invalid_token("The token is not valid yet")),
            Some(Err(Fault::InvalidAudience)) => return Err(invalid_token("The token is for another audience")),
            Some(Err(Fault::MissingRequiredClaim(name))) => {
                return Err(invalid_token(format!("The token has no {name}")));
            }
            _ => return Err(invalid_token("No key of its issuer has signed the token")),
        };
        let principal = self.principal(&claims)?;
        let seconds_left = claims["exp"].as_f64().unwrap_or(0.0) - Micros::now().0 as f64 / 1e6;
        let expires = Instant::now() + Duration::from_secs_f64(seconds_left.clamp(0.0, LONGEST_OUTAGE.as_secs_f64()));
        self.passed.insert(hash, (principal.clone(), expires.min(set.fetched + self.settings.refresh)));
        Ok(principal)
    }

    fn principal(&self, claims: &Value) -> Result<Arc<Principal>, Error> {
        let Jwt { issuer, tenant, tenant_claim, tenant_prefix, owner_claim, scopes, rights, .. } = &self.settings;
        let words = ["scope", "scp"]
            .into_iter()
            .flat_map(|name| claims[name].as_array().map_or(std::slice::from_ref(&claims[name]), Vec::as_slice));
        let granted: Vec<_> = words.filter_map(Value::as_str).flat_map(|list| list.split(' ')).collect();
        if let Some(lacking) = scopes.iter().find(|scope| !granted.contains(&scope.as_str())) {
            return Err(Denial::forbidden(format!("The token lacks the scope {lacking}")).0);
        }
        let name_in = |claim: &String| match &claims[claim] {
            Value::String(name) if !name.is_empty() => Ok(name.clone()),
            Value::Number(number) => Ok(number.to_string()),
            _ => Err(Denial::forbidden(format!("The token has no {claim}")).0),
        };
        let tenant = match tenant_claim {
            Some(claim) => format!("{tenant_prefix}{}", name_in(claim)?),
            None => tenant.as_ref().unwrap_or(issuer).clone(),
        };
        let mut principal = Principal::new(name_in(owner_claim)?).tenant(tenant).rights(rights.clone());
        principal.values =
            self.settings.claims.iter().filter_map(|it| Some((it.clone(), claims.get(it)?.clone().into()))).collect();
        usable(principal)
    }

    /// The keys, read anew if they are old or not what a token needs.
    async fn key_set(&self, suffices: impl Fn(&KeySet) -> bool) -> Result<Arc<KeySet>, Error> {
        let usable_for = |age| self.keys.lock().clone().filter(|set| set.fetched.elapsed() < age);
        if let Some(set) = usable_for(self.settings.refresh).filter(|set| suffices(set)) {
            return Ok(set);
        }
        let mut last_try = match (self.last_try.try_lock(), usable_for(LONGEST_OUTAGE).filter(|set| suffices(set))) {
            (Ok(last_try), _) => last_try,
            // A provider that hangs then holds up one request, and not all.
            (Err(_), Some(set)) => return Ok(set),
            (Err(_), None) => self.last_try.lock().await,
        };
        if last_try.is_none_or(|at| at.elapsed() >= RETRY_AFTER.min(self.settings.refresh)) {
            match self.fetch().await {
                Ok(set) => *self.keys.lock() = Some(Arc::new(set)),
                Err(cause) => tracing::error!(issuer = self.settings.issuer, "its keys could not be read: {cause:?}"),
            }
            *last_try = Some(Instant::now());
        }
        usable_for(LONGEST_OUTAGE)
            .ok_or_else(|| Denial::unavailable("The token's issuer cannot be reached; try again").0)
    }

    async fn fetch(&self) -> Result<KeySet, Box<dyn std::error::Error + Send + Sync>> {
        let get = async |url: &str| self.outbound.get_json(url, DOCUMENT_BYTES, FETCH_TIMEOUT).await;
        let url = match &self.settings.jwks_url {
            Some(url) => url.clone(),
            None => {
                let found = get(&self.discovery_url()).await?;
                if found["issuer"] != self.settings.issuer.as_str() {
                    return Err(format!("its discovery document names the issuer {}", found["issuer"]).into());
                }
                found["jwks_uri"].as_str().filter(|url| is_secure(url)).ok_or("it names no https:// jwks_uri")?.into()
            }
        };
        let (fetched, set) = (Instant::now(), get(&url).await?);
        let read = |key: &Value| {
            let jwk =
                serde_json::from_value(key.clone()).ok().filter(|_| key["use"].is_null() || key["use"] == "sig")?;
            // A shared secret that is published would let anyone sign.
            DecodingKey::from_jwk(&jwk).ok().filter(|key| key.family() != AlgorithmFamily::Hmac).map(|key| (jwk, key))
        };
        Ok(KeySet {
            keys: set["keys"].as_array().ok_or("it is not a key set")?.iter().filter_map(read).collect(),
            fetched,
        })
    }

    fn discovery_url(&self) -> String {
        format!("{}/.well-known/openid-configuration", self.settings.issuer.trim_end_matches('/'))
    }
}
