//! From a URL to a card.

use std::{
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use bytes::Bytes;
use fondaco_identity::card::{self, SignedCard};
use fondaco_protocol::AgentCard;
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use quick_cache::sync::Cache;
use url::Url;

use crate::{Client, Error, Provenance, RemoteAgent, agent::within, provenance::read_signatures, wire};

const CARD_PATHS: [&str; 3] = ["/.well-known/agent-card.json", "/.well-known/agent.json", "/agentcard.json"];
const CARD_BYTES: usize = 1 << 20;
const MOST_REDIRECTS: usize = 5;
const DEFAULT_AGE: Duration = Duration::from_mins(1);

/// Cards by the URL that was asked for and the headers that it was asked with, since a card may depend on its reader.
pub(crate) struct Cards(Cache<Key, Arc<Found>>);

type Key = (Url, Vec<(String, HeaderValue)>);

#[derive(Clone)]
pub(crate) struct Found {
    pub(crate) card: Arc<AgentCard>,
    pub(crate) json: Arc<str>,
    pub(crate) url: Url,
    pub(crate) signed: Arc<SignedCard>,
    /// Set if this is what an expected issuer signed.
    pub(crate) provenance: Option<Provenance>,
    /// The first such form of it that was asked for.
    pub(crate) verified: OnceLock<Arc<Found>>,
    /// Where calls go, unless that depends on who signs them.
    pub(crate) endpoint: OnceLock<Arc<crate::wire::Endpoint>>,
    pub(crate) etag: Option<HeaderValue>,
    pub(crate) fresh_until: Instant,
}

impl Cards {
    pub(crate) fn new() -> Self {
        Self(Cache::new(256))
    }
}

impl Client {
    /// Finds the agent at `url`, which is that of its card, or one that the card is under in one of the usual places.
    pub async fn discover(&self, url: &str) -> Result<RemoteAgent, Error> {
        self.find(url, None).await
    }

    /// The same, but only if a key of the DID `issuer` has signed the card. What that did not sign is left out.
    pub async fn discover_signed_by(&self, url: &str, issuer: &str) -> Result<RemoteAgent, Error> {
        self.find(url, Some(issuer)).await
    }

    async fn find(&self, url: &str, issuer: Option<&str>) -> Result<RemoteAgent, Error> {
        let home = Url::parse(url).ok().filter(|url| {
            (matches!(url.scheme(), "http" | "https") || (cfg!(feature = "iroh") && url.scheme() == "iroh"))
                && !url.authority().contains('@')
        });
        let home = home
            .ok_or(Error::Unusable("expected an http://, https:// or iroh:// URL, with no credentials in it".into()))?;
        let key = (home.clone(), self.headers.iter().map(|(name, value)| (name.to_string(), value.clone())).collect());
        let cards = &self.shared.cards.0;
        let mut found = match cards.get(&key) {
            Some(found) if Instant::now() < found.fresh_until => found,
            stale => {
                let found = Arc::new(within(self.shared.settings.silence, self.search(&home, stale.as_deref())).await?);
                cards.insert(key, found.clone());
                found
            }
        };
        if let Some(issuer) = issuer {
            found = self.verified(&found, issuer).await?;
        }
        // An agent that could name another's DID would get envelopes that work there.
        if let Some(audience) =
            self.identity.as_ref().and_then(|_| found.audience()).filter(|did| !found.is_signed_by(did))
        {
            let verified = self.verified(&found, &audience).await?;
            found = if issuer.is_some() { found } else { verified };
        }
        Ok(RemoteAgent::new(self.clone(), home, found))
    }

    async fn search(&self, home: &Url, stale: Option<&Found>) -> Result<Found, Error> {
        let beneath = CARD_PATHS.map(|path| {
            let mut url = home.clone();
            url.set_path(&format!("{}{path}", home.path().trim_end_matches('/')));
            url
        });
        let itself = (home.path() != "/" || home.scheme() == "iroh").then(|| home.clone());
        let mut telling = None;
        for url in itself.into_iter().chain(beneath) {
            match self.fetch_card(home, url, stale).await {
                Err(Error::Refused(refusal)) if matches!(refusal.status, 404 | 405) => {}
                Err(error @ (Error::Refused(_) | Error::BadAnswer(_))) => telling = Some(error),
                other => return other,
            }
        }
        Err(telling.unwrap_or_else(|| Error::BadAnswer(format!("there is no agent card at or under {home}"))))
    }

    async fn fetch_card(&self, home: &Url, mut url: Url, stale: Option<&Found>) -> Result<Found, Error> {
        for _ in 0..=MOST_REDIRECTS {
            let route = self.route(home, url.clone())?;
            let known = stale.filter(|stale| stale.url == url);
            let mut headers = self.headers_for(&route);
            headers.insert("a2a-version", http::HeaderValue::from_static(self.shared.settings.versions[0].name()));
            headers.extend(known.and_then(|known| Some((header::IF_NONE_MATCH, known.etag.clone()?))));
            let mut answer = route.outbound.send(Method::GET, &url, &headers, Bytes::new()).await?;
            let fresh_until = Instant::now() + lifetime(&answer.head.headers);
            let location =
                answer.head.headers.get(header::LOCATION).and_then(|next| url.join(next.to_str().ok()?).ok());
            match (answer.head.status, known, location) {
                (StatusCode::NOT_MODIFIED, Some(known), _) => return Ok(Found { fresh_until, ..known.clone() }),
                (status, _, Some(next)) if status.is_redirection() => url = next,
                (status, ..) => {
                    let body = answer.rest(CARD_BYTES).await?;
                    let json = wire::text_of(&answer.head, &body)?;
                    if !status.is_success() {
                        return Err(wire::refusal(&answer.head, json));
                    }
                    let document = serde_json::from_str(json.trim_start_matches('\u{feff}')).unwrap_or_default();
                    let card = Arc::new(match card::unwrapped(&document) {
                        Some(inner) => AgentCard::from_json(&inner.to_string()),
                        None => AgentCard::from_json(json),
                    }?);
                    let (signed, etag) =
                        (Arc::new(read_signatures(&document)?), answer.head.headers.get(header::ETAG).cloned());
                    let (provenance, verified) = Default::default();
                    return Ok(Found {
                        card,
                        json: json.into(),
                        url,
                        signed,
                        provenance,
                        verified,
                        endpoint: OnceLock::new(),
                        etag,
                        fresh_until,
                    });
                }
            }
        }
        Err(Error::BadAnswer(format!("it redirects more than {MOST_REDIRECTS} times")))
    }
}

fn lifetime(headers: &HeaderMap) -> Duration {
    let directives = headers.get(header::CACHE_CONTROL).and_then(|list| list.to_str().ok()).unwrap_or_default();
    let ages = directives.split(',').filter_map(|directive| match directive.trim() {
        "no-store" | "no-cache" => Some(0),
        other => other.strip_prefix("max-age=")?.parse().ok(),
    });
    ages.min().map_or(DEFAULT_AGE, Duration::from_secs).min(Duration::from_hours(24))
}
