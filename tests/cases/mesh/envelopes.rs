//! What a callee makes of envelopes. They are built here from the wire format, and not by our own sender.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use fondaco::{
    Principal,
    mesh::{EXTENSION, Report, hash_of_bytes},
    protocol::{Micros, Timestamp},
};
use serde_json::json;

use super::*;

on_each_store!(
    each_bad_envelope_has_its_own_code_and_nothing_runs,
    a_peer_gets_a_report_and_a_repeat_gets_the_same_run
);

fn seconds_ago(seconds: i64) -> Value {
    json!(Timestamp::from(Micros(Micros::now().0 - seconds * 1_000_000)))
}

fn hops(names: &[&str]) -> Value {
    names.iter().map(|name| json!({"application": name, "start": "run", "executionId": "e1"})).collect()
}

pub(crate) fn claims(body: &Value) -> Value {
    json!({
        "schema": 1, "issuer": "caller", "audience": "scripted", "callChain": hops(&["caller"]),
        "origin": {
            "rootExecutionId": "e1", "executionId": "e1", "workflow": {"name": "run", "version": 3},
            "step": {"component": "other", "idempotencyKey": new_id()},
        },
        "issuedAt": seconds_ago(0), "expiresIn": "PT60S", "bodyHash": hash_of_bytes(body.to_string().as_bytes()),
    })
}

async fn token_of(header: Value, claims: &Value, signer: Option<&Identity>) -> String {
    let signed = [&header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let Some(identity) = signer else { return signed + "." };
    format!("{signed}.{}", URL_SAFE_NO_PAD.encode(identity.key().signer.sign(signed.as_bytes()).await.unwrap()))
}

pub(crate) async fn signed(claims: &Value, signer: &Identity) -> String {
    token_of(json!({"alg": "EdDSA", "typ": "agboss-mesh"}), claims, Some(signer)).await
}

pub(crate) async fn unsigned(claims: &Value) -> String {
    token_of(json!({"alg": "none", "typ": "agboss-mesh"}), claims, None).await
}

async fn execute(client: &Client, body: &Value, token: &str) -> (u16, Value) {
    let response = client
        .http
        .post(format!("{}/a2a/execute", client.url))
        .header("agboss-mesh", token)
        .json(body)
        .send()
        .await
        .unwrap();
    (response.status().as_u16(), response.json().await.unwrap())
}

async fn send(client: &Client, message: &Value, token: &str) -> Value {
    let message = with(message.clone(), "metadata", json!({EXTENSION: {"envelope": token}}));
    client.request("SendMessage", json!({"message": message})).send().await.unwrap().json().await.unwrap()
}

async fn each_bad_envelope_has_its_own_code_and_nothing_runs(place: Place) {
    let (pair, script) = (Pair::new(), format!("mark {}", place.path("runs")));
    let (server, client) = serve(pair.callee(&place)).await;
    let (body, said) = (json!({"start": "run", "input": script}), message(&script));
    let budget = |remaining: Value| json!({"remaining": remaining, "currency": "USD"});
    let changes = [
        ("audience", json!("billing"), 401, "mesh.audience-mismatch"),
        ("audience", Value::Null, 401, "mesh.audience-missing"),
        ("issuedAt", seconds_ago(95), 401, "mesh.envelope-expired"),
        ("issuedAt", seconds_ago(-40), 401, "mesh.envelope-expired"),
        ("expiresIn", Value::Null, 401, "mesh.envelope-expired"),
        ("expiresIn", json!("PT86400S"), 401, "mesh.lifetime-too-long"),
        ("bodyHash", json!(hash_of_bytes(b"other")), 401, "mesh.body-mismatch"),
        ("bodyHash", Value::Null, 401, "mesh.body-mismatch"),
        ("budget", budget(json!("-1")), 400, "mesh.budget-invalid"),
        ("budget", budget(json!("1000000000000")), 400, "mesh.budget-invalid"),
        ("budget", budget(json!(1)), 400, "mesh.budget-invalid"),
        ("budget", json!({"remaining": "1", "currency": "EUR"}), 400, "mesh.budget-invalid"),
        ("deadline", json!({"remaining": "PT1M"}), 400, "mesh.deadline-invalid"),
        ("callChain", hops(&["a"; 65]), 400, "mesh.chain-too-long"),
        ("callChain", hops(&["a"; 400]), 400, "mesh.envelope-too-large"),
        ("schema", json!(2), 400, "mesh.envelope-malformed"),
        ("issuer", json!(""), 400, "mesh.envelope-malformed"),
    ];
    for (covered, is_header) in [(&body, true), (&said, false)] {
        let (good, mut cases) = (claims(covered), Vec::new());
        for (key, value, status, code) in &changes {
            cases.push((signed(&with(good.clone(), key, value.clone()), &pair.caller).await, *status, *code));
        }
        let as_report = json!({"alg": "EdDSA", "typ": "agboss-mesh-report"});
        cases.extend([
            (signed(&good, &pair.callee).await, 401, "mesh.signature-invalid"),
            (token_of(json!({"alg": "EdDSA", "typ": "agboss-mesh"}), &good, None).await, 401, "mesh.signature-invalid"),
            (token_of(as_report, &good, Some(&pair.caller)).await, 400, "mesh.type-invalid"),
            (signed(&good, &pair.caller).await.replacen('.', ".!", 1), 400, "mesh.envelope-malformed"),
            ("nonsense".into(), 400, "mesh.envelope-malformed"),
        ]);
        for (token, status, code) in cases {
            if is_header {
                let (seen, refusal) = execute(&client, &body, &token).await;
                assert_eq!((seen, &refusal["code"]), (status, &json!(code)), "{refusal}");
            } else {
                assert_eq!(send(&client, &said, &token).await["error"]["data"][0]["metadata"]["code"], code);
            }
        }
    }
    assert_eq!((place.read("runs"), server.records().await.len()), (String::new(), 0));

    let token = signed(&claims(&body), &pair.caller).await;
    assert_eq!(execute(&client, &body, &token).await.1["status"], "finished");
    server.shutdown().await;
    let (_server, client) = serve(pair.callee(&place)).await;
    assert_eq!(execute(&client, &body, &token).await.1["code"], "mesh.envelope-replayed");
    assert_eq!(place.read("runs"), ".");
}

async fn a_peer_gets_a_report_and_a_repeat_gets_the_same_run(place: Place) {
    let pair = Pair::new();
    let (server, client) = serve(pair.callee(&place)).await;
    let said = message(format!("mark {}; step 0.25; left; keys", place.path("runs")));
    let told = with(claims(&said), "budget", json!({"remaining": "1.5", "currency": "USD"}));
    let task = send(&client, &said, &signed(&told, &pair.caller).await).await["result"]["task"].take();
    assert_eq!(text(&task), "1.25");
    let (report, is_signed_by) = Report::read(task["metadata"][EXTENSION]["report"].as_str().unwrap()).unwrap();
    assert!(is_signed_by(pair.callee.key().signer.public_key()));
    let id = task["id"].as_str().unwrap();
    assert_eq!((report.spend.total.to_string(), json!(report.body_hash)), ("0.25".into(), told["bodyHash"].clone()));
    assert_eq!(report.execution_id, fondaco_store::short_hash(id));
    assert_eq!(client.get(&task).await["metadata"][EXTENSION]["spend"]["total"], "0.25");

    // From another of its replicas, with a fresh envelope.
    let elsewhere = Client::from_address(&client.url, Some([127, 0, 0, 2].into()));
    let again = send(&elsewhere, &said, &signed(&with(told, "issuedAt", seconds_ago(1)), &pair.caller).await).await;
    assert_eq!((&again["result"]["task"]["id"], place.read("runs")), (&task["id"], ".".into()));

    let record = records(&server).await.remove(0);
    assert_eq!(
        [&record["origin"]["application"], &record["origin"]["verified"], &record["rootExecutionId"]],
        [&json!("caller"), &json!(true), &json!("e1")]
    );
    assert_eq!(
        record["steps"],
        json!([{"component": "think", "inputHash": hash_of_bytes(b"\"0.25\""), "decision": "go", "cost": "0.25"}])
    );
    assert!(!record.to_string().contains(id));

    // A stranger's budget does not bind our own spending, and it is told nothing of that.
    let told = with(claims(&said), "budget", json!({"remaining": "0.01", "currency": "USD"}));
    let task = send(&client, &message("step 0.25"), &unsigned(&told).await).await["result"]["task"].take();
    assert_eq!((state(&task), &task["metadata"]), ("COMPLETED", &Value::Null));
}

#[tokio::test]
async fn loops_hops_and_deadlines_hold_even_for_a_stranger() {
    let (place, pair) = (Place::sqlite(), Pair::new());
    let (_server, client) = serve(pair.callee(&place)).await;
    let script = format!("mark {}", place.path("runs"));
    let (body, said) = (json!({"start": "run", "input": script}), message(&script));
    for (chain, code) in [(hops(&["a", "scripted", "b"]), "limit.mesh-loop"), (hops(&["a"; 8]), "limit.hops")] {
        let token = unsigned(&with(claims(&body), "callChain", chain.clone())).await;
        let (status, refusal) = execute(&client, &body, &token).await;
        assert_eq!((status, &refusal["code"], &refusal["details"]["chain"]), (409, &json!(code), &chain));
        let task = send(&client, &said, &token).await["result"]["task"].take();
        assert_eq!((state(&task), &limit_of(&task)["details"]), ("REJECTED", &refusal["details"]));
    }
    let within = async |time: &str| unsigned(&with(claims(&body), "deadline", json!({"remaining": time}))).await;
    assert_eq!(execute(&client, &body, &within("PT0S").await).await.1["code"], "limit.deadline");
    assert_eq!(place.read("runs"), "");

    // Another skill of the same agent is no loop, and seven hops are not too many.
    let token = unsigned(&with(claims(&body), "callChain", hops(&["scripted"; 7]))).await;
    assert_eq!(execute(&client, &json!({"start": "repeat", "input": "say a"}), &token).await.1["output"], "a");

    let lingering = json!({"start": "run", "input": format!("linger {}", place.path("dropped"))});
    let outcome = execute(&client, &lingering, &within("PT0.5S").await).await.1;
    assert_eq!((&outcome["status"], place.read("dropped")), (&json!("limited"), ".".into()));

    // Time in a pause counts.
    let paused = send(&client, &message("ask Well?"), &within("PT1S").await).await["result"]["task"].take();
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    assert_eq!(limit_of(&client.send(reply_to(&paused, &script)).await)["code"], "limit.deadline");
    assert_eq!(place.read("runs"), "");
}

#[tokio::test]
async fn a_caller_can_be_made_to_sign_and_keys_come_from_pem_or_a_verifier() {
    let (place, pair, other) = (Place::sqlite(), Pair::new(), Identity::generate(Algorithm::Ed25519));
    let raw =
        hex::decode(format!("302a300506032b6570032100{}", pair.caller.key().signer.public_key().to_hex())).unwrap();
    let pem = format!(
        "-----BEGIN PUBLIC KEY-----\r\n{}\r\n-----END PUBLIC KEY-----\r\n",
        base64::engine::general_purpose::STANDARD.encode(raw)
    );
    let key = other.key().signer.public_key().clone();
    let mesh = Mesh::new()
        .peer("caller", pem)
        .verifier(async move |name: String| Vec::from_iter((name == "other").then_some(key)));
    let server = pair.callee(&place).mesh(mesh).api_key("key-of-the-caller", Principal::new("a").signs_as("caller"));
    let (_server, client) = serve(server.api_key("key-of-somebody-else", Principal::new("b"))).await;
    let (bound, free) = (client.with_token("key-of-the-caller"), client.with_token("key-of-somebody-else"));
    let body = json!({"start": "run", "input": "who"});
    let by_other = async || signed(&with(claims(&body), "issuer", "other"), &other).await;

    assert!(bound.try_send(message("who")).await.unwrap_err().message.contains("must sign"));
    for token in [unsigned(&claims(&body)).await, by_other().await] {
        assert_eq!(execute(&bound, &body, &token).await.1["code"], "mesh.signature-required");
    }
    let token = signed(&claims(&body), &pair.caller).await;
    assert_eq!(execute(&bound, &body, &token).await.1["output"], "/a {} true");
    // One that was captured is of no use under other credentials.
    assert_eq!(execute(&free, &body, &token).await.1["code"], "mesh.envelope-replayed");
    assert_eq!(execute(&free, &body, &by_other().await).await.1["output"], "/b {} true");
    assert_eq!(text(&free.send(message("who")).await), "/b {} false");

    let (_server, client) = serve(pair.callee(&Place::at("memory".into())).mesh(pair.mesh().must_sign())).await;
    assert_eq!(client.try_send(message("who")).await.unwrap_err().status, 401);
}
