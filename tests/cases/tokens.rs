//! JWTs from an OpenID Connect provider.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{Router, http::Uri};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use fondaco::{Jwt, protocol::Micros};
use fondaco_tests::*;
use jsonwebtoken::{Algorithm, EncodingKey, Header, jwk::Jwk};
use serde_json::{Value, json};

struct Key(Header, EncodingKey);

impl Key {
    fn new(id: &str, algorithm: Algorithm) -> Self {
        let key = match algorithm {
            Algorithm::HS256 => EncodingKey::from_secret(b"published by mistake, and long enough").unwrap(),
            Algorithm::ES256 => EncodingKey::from_ec_der(
                &rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap().serialize_der(),
            ),
            // PKCS#8 has a head of 26 bytes before the RSA key itself.
            _ => EncodingKey::from_rsa_der(
                &rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap().serialize_der()[26..],
            ),
        };
        Self(Header { kid: Some(id.into()), ..Header::new(algorithm) }, key)
    }

    fn jwk(&self) -> Value {
        with(json!(Jwk::from_encoding_key(&self.1, self.0.alg).unwrap()), "kid", self.0.kid.clone())
    }

    fn sign(&self, claims: &Value) -> String {
        jsonwebtoken::encode(&self.0, claims, &self.1).unwrap()
    }
}

struct Provider {
    url: String,
    /// Its keys, and how often they have been asked for.
    state: Arc<Mutex<(Vec<Value>, usize)>>,
}

impl Provider {
    async fn start(keys: &[&Key]) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let provider = Self { url: format!("http://{}/realm", listener.local_addr().unwrap()), state: Arc::default() };
        let (url, state) = (provider.url.clone(), provider.state.clone());
        let answer = async move |uri: Uri| match (uri.path(), &mut *state.lock().unwrap()) {
            ("/realm/.well-known/openid-configuration", _) => {
                json!({"issuer": url, "jwks_uri": format!("{url}/keys")}).to_string()
            }
            (_, (keys, fetches)) => {
                *fetches += 1;
                json!({"keys": keys}).to_string()
            }
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
        provider.publish(keys);
        provider
    }

    fn publish(&self, keys: &[&Key]) {
        self.state.lock().unwrap().0 = keys.iter().map(|key| key.jwk()).collect();
    }

    fn claims(&self) -> Value {
        json!({"iss": self.url, "aud": "agents", "sub": "ann", "org": "acme", "scope": "x call", "exp": now() + 600})
    }
}

fn now() -> i64 {
    Micros::now().0 / 1_000_000
}

#[tokio::test(flavor = "multi_thread")]
async fn only_a_sound_token_of_the_provider_names_a_caller() {
    let [rsa, curve, shared] =
        [("r", Algorithm::RS256), ("e", Algorithm::ES256), ("h", Algorithm::HS256)].map(|it| Key::new(it.0, it.1));
    let (place, provider) = (Place::sqlite(), Provider::start(&[&rsa, &curve, &shared]).await);
    let mut settings = Jwt::new(&provider.url, "agents");
    (settings.tenant_claim, settings.claims, settings.scopes) =
        (Some("org".into()), vec!["aud".into()], vec!["call".into()]);
    let (_server, client) = place.serve(|server| server.jwt(settings)).await;
    let card = client.card().await;
    assert_eq!(card["security"], json!([{"jwt": ["call"]}]));
    assert_eq!(
        card["securitySchemes"]["jwt"]["openIdConnectUrl"],
        format!("{}/.well-known/openid-configuration", provider.url)
    );

    let claims = provider.claims();
    for key in [&rsa, &curve, &rsa] {
        let task = client.with_token(&key.sign(&claims)).send(message("who")).await;
        assert_eq!(text(&task), format!(r#"{}#acme/ann {{"aud":"agents"}} false"#, provider.url));
    }
    assert_eq!(provider.state.lock().unwrap().1, 1);

    let changed = |name, value: Value| curve.sign(&with(claims.clone(), name, value));
    let encoded = |value: &Value| URL_SAFE_NO_PAD.encode(value.to_string());
    let mut endless = claims.clone();
    endless.as_object_mut().unwrap().remove("exp");
    for (token, status, cause) in [
        (format!("{}.{}.", encoded(&json!({"alg": "none"})), encoded(&claims)), 401, ""),
        (shared.sign(&claims), 401, "No key"),
        (Key::new("e", Algorithm::ES256).sign(&claims), 401, "No key"),
        (curve.sign(&claims).replace(&encoded(&claims), &encoded(&with(claims.clone(), "sub", "bob"))), 401, "No key"),
        (changed("aud", json!("other")), 401, "another audience"),
        (changed("iss", json!(closed_url())), 401, "not known"),
        (changed("exp", json!(now() - 60)), 401, "expired"),
        (changed("nbf", json!(now() + 60)), 401, "not valid yet"),
        (curve.sign(&endless), 401, "no exp"),
        (changed("scope", json!("caller")), 403, "scope call"),
        (changed("org", Value::Null), 403, "no org"),
        (changed("sub", json!("*")), 403, "cannot own"),
    ] {
        let refusal =
            client.with_token(&token).try_send(message(format!("mark {}", place.path("ran")))).await.unwrap_err();
        assert!(refusal.status == status && refusal.message.contains(cause), "{cause}: {refusal:?}");
    }
    assert_eq!(place.read("ran"), "");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_key_is_taken_up_and_a_withdrawn_one_ends_its_tokens() {
    let [old, new] = ["old", "new"].map(|id| Key::new(id, Algorithm::ES256));
    let (place, provider) = (Place::sqlite(), Provider::start(&[&old]).await);
    let (lasting, mut brief) = (Jwt::new(&provider.url, "agents"), Jwt::new(&provider.url, "agents"));
    brief.refresh = Duration::from_secs(1);
    let other_place = Place::sqlite();
    let servers = [place.serve(|it| it.jwt(lasting)).await, other_place.serve(|it| it.jwt(brief)).await];
    let caller = |server: usize, key: &Key| servers[server].1.with_token(&key.sign(&provider.claims()));
    let (task, remembered) = (caller(0, &old).send(message("say x")).await, caller(1, &old));
    remembered.send(message("say x")).await;

    provider.publish(&[&new]);
    assert_eq!(eventually("the new key", async || caller(0, &new).try_get(&task).await.ok()).await, task);
    let refusal = eventually("the old key to go", async || remembered.try_send(message("say x")).await.err()).await;
    assert_eq!(refusal.status, 401);
}

#[tokio::test]
async fn a_provider_that_is_down_is_not_the_callers_fault() {
    let (place, url) = (Place::sqlite(), closed_url());
    let (_server, client) = place.serve(|server| server.jwt(Jwt::new(&url, "agents"))).await;
    let token = Key::new("k", Algorithm::ES256).sign(&json!({"iss": url}));
    assert_eq!(client.with_token(&token).try_send(message("say x")).await.unwrap_err().status, 503);
}
