//! DIDs, and what can be known of them without the network.

use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use quick_cache::sync::Cache;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::{Algorithm, PublicKey, Result, key::base58};

const MOST_KEYS: usize = 16;

/// Base58 is slow, and senders come again.
static RECENT_DIDS: LazyLock<Cache<String, PublicKey>> = LazyLock::new(|| Cache::new(4096));

/// Refuses what is not a bare DID of up to 256 bytes.
pub fn check(did: &str) -> Result<()> {
    let is_method =
        |name: &str| !name.is_empty() && name.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit());
    let is_id = |id: &str| id.bytes().all(|it| it.is_ascii_alphanumeric() || b".-_:%".contains(&it));
    let pieces = did.strip_prefix("did:").and_then(|rest| rest.split_once(':'));
    let is_sound =
        did.len() <= 256 && !did.ends_with(':') && pieces.is_some_and(|(method, id)| is_method(method) && is_id(id));
    if is_sound { Ok(()) } else { Err("expected a DID, such as did:key:z6Mk... or did:web:example.com".into()) }
}

/// Whether `key` is the DID's own, for the kinds of DID that are made from their key. `None` for any other kind.
pub fn is_made_from(did: &str, key: &PublicKey) -> Option<bool> {
    if let Some(multibase) = did.strip_prefix("did:key:") {
        let own = RECENT_DIDS.get_or_insert_with(multibase, || PublicKey::from_multibase(multibase));
        return Some(own.is_ok_and(|own| own == *key));
    }
    let digest =
        did.strip_prefix("did:tenzro:machine:").filter(|digest| digest.len() == 64 && hex::decode(digest).is_ok())?;
    let preimage = [&b"tenzro/machine-did/device-key"[..], &65_u32.to_be_bytes(), &key.bytes(false)].concat();
    Some(key.algorithm() == Algorithm::P256 && hex::encode(Sha256::digest(preimage)) == digest)
}

/// Where the document of a `did:web` is.
pub fn web_url(did: &str) -> Option<String> {
    let mut segments = did.strip_prefix("did:web:")?.split(':');
    let host = percent_decode_str(segments.next()?).decode_utf8().ok()?;
    let is_host = host.bytes().all(|it| it.is_ascii_alphanumeric() || b".-:".contains(&it));
    let path: Vec<_> = segments.collect();
    let path = if path.is_empty() { ".well-known".into() } else { path.join("/") };
    is_host.then(|| format!("https://{host}/{path}/did.json"))
}

/// The `did:web` whose document is under this host, with its port if it has one, and this path.
pub fn of_web(host: &str, path: &str) -> String {
    format!("did:web:{}{}", host.replace(':', "%3A"), path.trim_end_matches('/').replace('/', ":"))
}

/// The keys that a DID document lets sign for `did`.
pub fn keys_in(document: &Value, did: &str) -> Result<Vec<PublicKey>> {
    if document["id"] != did {
        return Err("its document is that of another DID".into());
    }
    let listed = |name: &str| document[name].as_array().into_iter().flatten();
    let fragment = |id: &Value| id.as_str().map(|id| id.strip_prefix(did).unwrap_or(id).to_owned());
    let named = || listed("authentication").chain(listed("assertionMethod")).take(4 * MOST_KEYS);
    // A key that is only for key agreement, say, does not speak for the DID.
    let may_sign = |method: &&Value| {
        let says_nothing = ["authentication", "assertionMethod"].iter().all(|name| document[name].is_null());
        says_nothing || named().any(|id| id.is_string() && fragment(id) == fragment(&method["id"]))
    };
    let methods = listed("verificationMethod").take(4 * MOST_KEYS).filter(may_sign).chain(named());
    Ok(methods.filter_map(key_of_method).take(MOST_KEYS).collect())
}

fn key_of_method(method: &Value) -> Option<PublicKey> {
    let is_ed25519 = method["type"].as_str().is_some_and(|kind| kind.starts_with("Ed25519"));
    let bare = method["publicKeyBase58"].as_str().filter(|_| is_ed25519).and_then(base58);
    let multibase = method["publicKeyMultibase"].as_str().and_then(|text| PublicKey::from_multibase(text).ok());
    multibase
        .or_else(|| PublicKey::from_jwk(&method["publicKeyJwk"]).ok())
        .or_else(|| PublicKey::new(Algorithm::Ed25519, &bare?).ok())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Identity;

    #[test]
    fn every_kind_of_key_comes_back_from_each_of_its_forms() {
        for (algorithm, start) in
            [(Algorithm::Ed25519, "z6Mk"), (Algorithm::P256, "zDn"), (Algorithm::Secp256k1, "zQ3s")]
        {
            let identity = Identity::generate(algorithm);
            let (key, web) = (identity.key().signer.public_key(), identity.named("did:web:a.example").unwrap());
            assert!(identity.did().starts_with(&format!("did:key:{start}")));
            let read =
                [identity.did().parse(), key.to_hex().parse(), PublicKey::from_jwk(&identity.key_set()["keys"][0])];
            assert!(read.iter().all(|it| it.as_ref() == Ok(key)));
            assert_eq!(keys_in(&web.document(), web.did()).unwrap(), std::slice::from_ref(key));
            assert!(keys_in(&web.document(), "did:web:b.example").is_err());
        }
    }

    #[test]
    fn a_document_gives_only_the_keys_that_may_sign() {
        let keys = [(); 3].map(|()| Identity::generate(Algorithm::Ed25519).key().signer.public_key().clone());
        let document = json!({
            "id": "did:web:a",
            "verificationMethod": [
                {"id": "#0", "type": "Ed25519VerificationKey2018", "publicKeyBase58": bs58::encode(keys[0].bytes(true)).into_string()},
                {"id": "#1", "publicKeyJwk": keys[1].to_jwk()}
            ],
            "authentication": ["did:web:a#0", {"id": "#2", "publicKeyJwk": keys[2].to_jwk()}],
            "keyAgreement": ["#1"]
        });
        assert_eq!(keys_in(&document, "did:web:a").unwrap(), [keys[0].clone(), keys[2].clone()]);
    }

    #[test]
    fn a_web_did_names_one_https_url() {
        assert_eq!(web_url(&of_web("a.example", "/")).unwrap(), "https://a.example/.well-known/did.json");
        assert_eq!(
            web_url(&of_web("a.example:8443", "/agents/b")).unwrap(),
            "https://a.example:8443/agents/b/did.json"
        );
        assert_eq!(
            [web_url("did:web:a.example%40b.example"), web_url("did:web:a%2Fb"), web_url("did:key:a")],
            [None, None, None]
        );
        assert!(["did:web:a#b", "did:web:", "did::a", "web:a", "did:web:a/b"].iter().all(|it| check(it).is_err()));
    }

    #[test]
    fn a_machine_did_vouches_for_its_own_key() {
        // The base point of P-256.
        let key: PublicKey = "6b17d1f2e12c4247f8bce6e563a440f277037d812deb33a0f4a13945d898c296\
                              4fe342e2fe1a7f9b8ee7eb4a7c0f9e162bce33576b315ececbb6406837bf51f5"
            .parse()
            .unwrap();
        let did = "did:tenzro:machine:f7d2e223da228ed24fc279eecf0335993526ea34f64b15add0b709a71070398b";
        assert_eq!((is_made_from(did, &key), is_made_from(&did.replace('1', "2"), &key)), (Some(true), Some(false)));
        assert_eq!(is_made_from("did:tenzro:human:x", &key), None);
    }
}
