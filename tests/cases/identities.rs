//! An agent's keys and DID, and its signed card.

use std::{os::unix::fs::PermissionsExt, process::Command};

use axum::response::IntoResponse;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use fondaco::{
    client::{self, Error, Provenance},
    identity::{PublicKey, card::Coverage},
};
use fondaco_tests::*;
use serde_json::{Value, json};

use crate::{callers::output, calling::run, strangers::serve};

const AGENT: &str = "listen = '127.0.0.1:0'\nagents.a.skills.s.command = ['cat']\n";

fn start(place: &Place, settings: &str) -> Process {
    place.write("fondaco.toml", format!("{AGENT}{settings}"));
    Process::serve(place.command("fondaco").arg("serve"))
}

fn did_in(text: &str) -> String {
    text.split_whitespace().find(|word| word.starts_with("did:")).unwrap().into()
}

async fn signed_by(url: &str, did: &str) -> Result<Provenance, Error> {
    client::Client::new().discover_signed_by(url, did).await?.provenance().await
}

/// The URL of a server that has `document` as its card.
async fn showing(document: Value) -> String {
    serve("127.0.0.1", move |_| document.to_string().into_response()).await.0
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_is_made_once_in_a_private_file_and_never_enters_the_store() {
    let place = Place::sqlite();
    let server = start(&place, "");
    let did = did_in(&server.banner);
    server.client.send(message("x")).await;
    let set = server.client.fetch("/.well-known/jwks.json").await.1;
    assert_eq!(PublicKey::from_jwk(&set["keys"][0]).unwrap().to_string(), did);
    drop(server);
    assert_eq!([did_in(&start(&place, "").banner), did_in(&output(&place, &["key", "show"]))], [did.clone(), did]);
    assert_eq!(std::fs::metadata(place.path("fondaco.keys")).unwrap().permissions().mode() & 0o777, 0o600);

    let file = place.read("fondaco.keys");
    let secret = file.split('"').skip_while(|word| *word != "secret").nth(2).unwrap();
    assert!(!set.to_string().contains(secret));
    for stored in ["fondaco.db", "fondaco.db-wal"].map(|name| std::fs::read(place.path(name)).unwrap_or_default()) {
        for form in [secret.into(), hex::decode(secret).unwrap()] {
            assert!(!stored.windows(form.len()).any(|window| window == form));
        }
    }

    assert_ne!(run(&place, &["key", "create"], b"").0, 0);
    assert_eq!(place.read("fondaco.keys"), file);
    place.write("fondaco.keys", &file[..file.len() / 2]);
    assert!(crate::config::refusal_of(place.command("fondaco").arg("serve")).contains("fondaco.keys"));
    assert_eq!(place.read("fondaco.keys"), file[..file.len() / 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_old_key_stays_valid_for_its_grace_period() {
    let place = Place::sqlite();
    let server = start(&place, "auth.did.allow = 'any'");
    let (url, first) = (server.client.url.as_str(), did_in(&server.banner));
    let sender = fondaco::Identity::generate(Default::default());
    let caller = client::Client::new().with_identity(sender).discover_signed_by(url, &first).await.unwrap();
    let mut dids = vec![first.clone()];
    for algorithm in ["p256", "secp256k1"] {
        dids.push(did_in(&output(&place, &["key", "rotate", "--algorithm", algorithm])));
        server.reload().await.unwrap();
        for did in &dids {
            assert_eq!(
                signed_by(url, did).await.unwrap(),
                Provenance::Verified { issuer: did.clone(), coverage: Coverage::Whole }
            );
        }
    }
    assert_eq!(caller.send(client::message("x")).await.unwrap().text(), "x");
    assert_eq!(
        server.client.fetch(&format!("/agents/{first}/.well-known/jwks.json")).await.1["keys"]
            .as_array()
            .unwrap()
            .len(),
        3
    );

    let as_first = output(&place, &["call", url, "x", "--sign", "fondaco.keys", "--did", &first]);
    assert_eq!(as_first, "x", "an old key still signs as the DID that it was");

    let last = did_in(&output(&place, &["key", "rotate", "--grace", "2s"]));
    server.reload().await.unwrap();
    for did in &dids {
        eventually("the grace to end", async || signed_by(url, did).await.err()).await;
    }
    assert!(signed_by(url, &last).await.is_ok());
    assert!(caller.send(client::message("x")).await.unwrap_err().to_string().contains(&last));
    assert_eq!(server.client.fetch(&format!("/agents/{first}/.well-known/jwks.json")).await.0, 404);
}

#[tokio::test(flavor = "multi_thread")]
async fn both_forms_of_a_card_verify_and_the_command_line_says_what_a_signature_is_worth() {
    let place = Place::sqlite();
    let server = start(&place, "");
    let (client, did) = (&server.client, did_in(&server.banner));
    let (card, wrapper) = (client.card().await, client.fetch("/.well-known/agent-card.json?signed=1").await.1);
    assert_eq!(
        (&wrapper["agentCard"], &wrapper["issuer"], &wrapper["algorithm"]),
        (&card, &json!(did), &json!("EdDSA"))
    );
    let hash = client.call("tenzro_signedAgentCardCanonicalHash", card.clone()).await.unwrap();
    let (signed, signature) = wrapper["signature"].as_str().unwrap().rsplit_once('.').unwrap();
    let payload = URL_SAFE_NO_PAD.decode(signed.split('.').nth(1).unwrap()).unwrap();
    assert_eq!(hash["canonical_hash_hex"], hex::encode(payload));
    assert!(did.parse::<PublicKey>().unwrap().verifies(signed.as_bytes(), &URL_SAFE_NO_PAD.decode(signature).unwrap()));

    let unsigned = with(card.clone(), "signatures", json!([]));
    let none =
        json!([{"protected": URL_SAFE_NO_PAD.encode(json!({"alg": "none", "kid": did}).to_string()), "signature": ""}]);
    let other = fondaco::Identity::generate(Default::default());
    let (own, others): (&[&str], &[&str]) = (&["--issuer", &did], &["--issuer", other.did()]);
    for (document, flags, code, words) in [
        (card.clone(), own, 0, "Verified: signed by did:key:"),
        (wrapper.clone(), own, 0, "Verified: signed by did:key:"),
        (card.clone(), &[], 0, "a key that nobody pinned"),
        (wrapper.clone(), &[], 0, "a key that nobody pinned"),
        (unsigned.clone(), &[], 0, "This card is unsigned"),
        (unsigned.clone(), own, 9, "it is unsigned"),
        (card.clone(), others, 9, "no key of"),
        (wrapper.clone(), others, 9, "no key of"),
        (with(card.clone(), "name", "other"), own, 9, "not what its signature signed"),
        (with(card.clone(), "name", "other"), &[], 9, "not what its signature signed"),
        (with(wrapper.clone(), "agentCard", with(unsigned, "name", "other")), own, 9, "cannot be trusted"),
        (with(card.clone(), "signatures", none), own, 9, "cannot be trusted"),
        (card.clone(), &["--issuer", "did:tenzro:machine:a"], 9, "no key is pinned"),
        (card.clone(), &["--issuer", "did:tenzro:machine:a", "--pin", &did], 0, "Verified: signed by did:tenzro:"),
    ] {
        let url = showing(document).await;
        let ran = tokio::task::block_in_place(|| run(&place, &[&["card", &url], flags].concat(), b""));
        let said = String::from_utf8(ran.1).unwrap() + &ran.2;
        assert!(ran.0 == code && said.contains(words), "{words}: {} {said}", ran.0);
    }

    // A field that only some signatures cover is changed, and those are taken away.
    let moved = with(card.clone(), "url", "http://127.0.0.1:1/elsewhere");
    for signature in card["signatures"].as_array().unwrap() {
        let url = showing(with(moved.clone(), "signatures", json!([signature]))).await;
        let agent = client::Client::new().discover_signed_by(&url, &did).await;
        assert!(agent.is_err() || !agent.unwrap().card_json().contains("elsewhere"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_did_web_is_served_resolved_and_kept_through_a_rotation() {
    let (home, guarded) = (Place::sqlite(), Place::sqlite());
    let certificate = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    home.write("cert.pem", certificate.cert.pem());
    home.write("key.pem", certificate.signing_key.serialize_pem());
    let tls = "tls = { certificate = 'cert.pem', key = 'key.pem' }\n";
    let server = start(&home, tls);
    let url = server.client.url.replace("127.0.0.1", "localhost");
    let root = format!("did:web:{}", url[8..].replace(':', "%3A"));
    let web = format!("agents.a.did = '{root}'\nagents.b = {{ did = 'web', skills.s.command = ['cat'] }}");
    home.write("fondaco.toml", format!("{AGENT}{tls}public_url = '{url}'\n{web}"));
    server.reload().await.unwrap();
    let did = did_in(&output(&home, &["key", "show", "b"]));
    assert_eq!(did, format!("{root}:agents:b"));
    for (path, did) in [("", &root), (&format!("/agents/{did}"), &did)] {
        let flags = ["--issuer", did, "--ca", "cert.pem", "--allow", "localhost"];
        assert!(output(&home, &[&["card", &format!("{url}{path}")], &flags[..]].concat()).contains("Verified"));
    }

    guarded.write("fondaco.toml", format!("{AGENT}auth.did.allow = ['{did}']\noutbound.allow = ['localhost']"));
    let receiver = Process::serve(guarded.command("fondaco").arg("serve").env("SSL_CERT_FILE", home.path("cert.pem")));
    let call = |name| {
        let arguments = ["call", &receiver.client.url, "x", "--sign", "fondaco.keys", "--as", name, "--did", &did];
        tokio::task::block_in_place(|| run(&home, &arguments, b""))
    };
    assert_eq!(call("b").1, b"x");
    assert!(call("a").2.contains("key is not its sender's"));
    assert_eq!(did_in(&output(&home, &["key", "rotate", "b"])), did);
    server.reload().await.unwrap();
    eventually("the new key", async || (call("b").0 == 0).then_some(())).await;
    drop(server);
    assert_eq!(call("b").1, b"x", "its document is cached");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_in_hardware_signs_cards_and_requests() {
    let place = Place::sqlite();
    place.write("tokens/.keep", "");
    place.write("softhsm.conf", format!("directories.tokendir = {}", place.path("tokens")));
    place.write("pin", "123456\n");
    place.write("fondaco.toml", format!("{AGENT}auth.did.allow = 'any'"));
    let succeed = |command: &mut Command, arguments: &str| {
        let ran = command.env("SOFTHSM2_CONF", place.path("softhsm.conf")).args(arguments.split(' ')).output().unwrap();
        assert!(ran.status.success(), "{arguments}: {}", String::from_utf8_lossy(&ran.stderr));
        String::from_utf8(ran.stdout).unwrap()
    };
    succeed(&mut Command::new("softhsm2-util"), "--init-token --free --label t --pin 123456 --so-pin 654321");
    let module = ["/usr/lib", "/usr/lib64", "/usr/local/lib", "/opt/homebrew/lib"]
        .map(|it| format!("{it}/softhsm/libsofthsm2.so"));
    let module = module.into_iter().find(|path| std::fs::exists(path).unwrap()).expect("SoftHSM's library");
    let fondaco = |arguments: &str| succeed(&mut place.command("fondaco"), arguments);
    for making in [
        &format!("create --pkcs11 {module} --token t --pin file:pin"),
        "rotate --algorithm p256",
        "rotate --algorithm secp256k1",
    ] {
        let did = did_in(&fondaco(&format!("key {making}")));
        let server =
            Process::serve(place.command("fondaco").arg("serve").env("SOFTHSM2_CONF", place.path("softhsm.conf")));
        assert_eq!(fondaco(&format!("call {} x --issuer {did} --sign fondaco.keys", server.client.url)), "x");
    }
    let file = place.read("fondaco.keys");
    assert!(!file.contains("\"secret\"") && !file.contains("123456"), "{file}");
}
