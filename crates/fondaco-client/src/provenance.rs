//! Who has signed a card.

use std::sync::Arc;

use fondaco_identity::{
    PublicKey,
    card::{Coverage, Signature, SignedCard},
    did, envelope,
};
use fondaco_protocol::AgentCard;
use serde_json::Value;
use url::Url;

use crate::{Client, Error, discovery::Found};

/// What is known of who wrote a card.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Provenance {
    /// It has no signature.
    Unsigned,
    /// It has signatures, but nobody said whose they must be, so they prove nothing. Anybody can sign a card.
    Unpinned {
        /// The DID that the first claims to be from.
        issuer: Option<String>,
        /// A key that made one, if any could be found.
        key: Option<PublicKey>,
    },
    /// The expected issuer signed it. The card that is used has only the fields that were signed.
    Verified {
        /// That issuer's DID.
        issuer: String,
        /// Whether that is all of them.
        coverage: Coverage,
    },
}

fn untrusted(cause: impl std::fmt::Display) -> Error {
    Error::Untrusted(format!("the card cannot be trusted: {cause}"))
}

/// Reads a card's signatures, and refuses it if one that brings its own key is wrong.
pub(crate) fn read_signatures(document: &Value) -> Result<SignedCard, Error> {
    let signed = SignedCard::read(document).map_err(untrusted)?;
    let is_wrong =
        |signature: &Signature| signature.own_key().is_some_and(|key| signed.check(signature, &key).is_none());
    if signed.signatures.iter().any(is_wrong) {
        return Err(untrusted("it is not what its signature signed"));
    }
    Ok(signed)
}

impl Client {
    /// The same card with only what `issuer` has signed.
    pub(crate) async fn verified(&self, found: &Found, issuer: &str) -> Result<Arc<Found>, Error> {
        if let Some(known) =
            found.verified.get().filter(|known| known.is_signed_by(issuer) && issuer.starts_with("did:key:"))
        {
            return Ok(known.clone());
        }
        did::check(issuer).map_err(|fault| Error::Unusable(format!("the issuer: {fault}")))?;
        let (signed, dids) = (&found.signed, &self.shared.dids);
        let Some(first) = signed.signatures.first() else { return Err(untrusted("it is unsigned")) };
        let mut best = None;
        for signature in &signed.signatures {
            let keys = match signature.own_key() {
                Some(key) => Vec::from_iter(dids.owns(issuer, &key).await?.then_some(key)),
                None => dids.keys_of(issuer).await?,
            };
            let checked = keys.iter().filter_map(|key| signed.check(signature, key));
            best = best.into_iter().chain(checked).max_by_key(|(coverage, _)| *coverage);
        }
        let Some((coverage, card)) = best else {
            let claim = first.issuer().filter(|other| *other != issuer).map(|other| format!("; it names {other}"));
            return Err(untrusted(format!("no key of {issuer} has signed it as it is{}", claim.unwrap_or_default())));
        };
        let json = card.to_string();
        let (card, provenance) =
            (Arc::new(AgentCard::from_json(&json)?), Provenance::Verified { issuer: issuer.into(), coverage });
        let verified = Found {
            endpoint: Default::default(),
            card,
            json: json.into(),
            provenance: Some(provenance),
            verified: Default::default(),
            ..found.clone()
        };
        let verified = Arc::new(verified);
        let _ = found.verified.set(verified.clone());
        Ok(verified)
    }

    pub(crate) async fn provenance(&self, home: &Url, found: &Found) -> Result<Provenance, Error> {
        let signatures = &found.signed.signatures;
        let (None, Some(first)) = (&found.provenance, signatures.first()) else {
            return Ok(found.provenance.clone().unwrap_or(Provenance::Unsigned));
        };
        let key = match first.own_key() {
            Some(key) => Some(key),
            None => self.key_in_set(home, first).await,
        };
        if key.as_ref().is_some_and(|key| found.signed.check(first, key).is_none()) {
            return Err(untrusted("it is not what its signature signed"));
        }
        Ok(Provenance::Unpinned { issuer: first.issuer().map(String::from), key })
    }

    /// The key that a signature names in the key set that it names.
    async fn key_in_set(&self, home: &Url, signature: &Signature) -> Option<PublicKey> {
        let route = self.route(home, signature.header["jku"].as_str()?.parse().ok()?).ok()?;
        let set = route.outbound.get_json(route.url.as_str(), 64 << 10, self.shared.settings.silence).await.ok()?;
        PublicKey::from_jwk(set["keys"].as_array()?.iter().find(|key| key["kid"] == signature.header["kid"])?).ok()
    }
}

impl Found {
    pub(crate) fn is_signed_by(&self, did: &str) -> bool {
        matches!(&self.provenance, Some(Provenance::Verified { issuer, .. }) if issuer == did)
    }

    /// The DID that envelopes for this agent must name, if they must name one.
    pub(crate) fn audience(&self) -> Option<String> {
        let params = self.card.extension(envelope::EXTENSION)?.params.as_ref().and_then(|it| it.parse::<Value>().ok());
        match &params.unwrap_or_default()["audience"] {
            Value::String(did) => Some(did.clone()),
            // Tenzro's own nodes do not say. Those that want to be named sign their card as a machine.
            Value::Null => self
                .signed
                .signatures
                .first()?
                .issuer()
                .filter(|did| did.starts_with("did:tenzro:machine:"))
                .map(String::from),
            _ => None,
        }
    }
}
