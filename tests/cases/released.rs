//! A store of each format, as a release wrote it, is in `tests/stores`. They are never written again.

use std::{fs, path::PathBuf};

use fondaco_tests::*;
use serde_json::{Value, json};

use crate::payments::prepaid::{balance, grant, no_chain};

on_each_store!(a_store_of_each_format_opens_whole);

fn serve(place: &Place) -> Process {
    let retention = json!({"finished": "50years", "paused": "50years", "offers": "50years", "message_ids": "50years"});
    place.spawn(&json!({"payments": no_chain(), "issued_keys": true, "allow": "127.0.0.1", "retention": retention}))
}

fn run(place: &Place, arguments: &[&str]) -> String {
    let output = place.command("fondaco").args(arguments).args(["--store", &place.store]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn to(skill: &str, script: &str) -> Value {
    with(message(script), "metadata", json!({"skill": skill}))
}

/// What operators and the owner are shown, beside single tasks.
async fn views(place: &Place, ann: &Client, paused: &Value) -> Value {
    let webhooks = ann.call("ListTaskPushNotificationConfigs", json!({"taskId": paused["id"]})).await.unwrap();
    let lines = |arguments| Vec::from_iter(run(place, arguments).lines().map(String::from));
    json!({
        "list": ann.call("ListTasks", json!({"historyLength": 0})).await.unwrap(), "webhooks": webhooks,
        "balance": balance(ann).await as u64,
        "ledger": lines(&["ledger", "list", "--json"]), "records": lines(&["hub", "records"]),
    })
}

/// Puts one of everything into a new store, and gives what was sent and answered.
async fn fill(place: &Place) -> Value {
    let mut server = serve(place);
    grant(place, "ann", 1_000_000).await;
    let key = run(place, &["key", "issue", "--owner", "eve"]).trim().to_owned();
    let mut mixed = to("free", "say perché; put table a,b; step $0.01");
    let parts = [json!({"raw": "/wA=", "mediaType": "image/png", "filename": "é.png"}), json!({"data": {"a": [1.5]}})];
    mixed["parts"].as_array_mut().unwrap().extend(parts);
    let mut tasks = Vec::new();
    for (owner, message) in [
        ("ann", to("run", "save blue; ask Size?")),
        ("bob", to("run", "say unpaid")),
        ("ann", with(to("free", "count 6 2; flood 2 2100"), "contextId", "named")),
        ("ann", to("run", "say paid")),
        ("ann", to("run", "reject No")),
        ("ann", to("run", "say half; fail Broken")),
        ("ann", to("metered", "use 700; say used")),
        ("", to("free", "auth Who?")),
        ("", mixed),
    ] {
        let token = (!owner.is_empty()).then(|| key_of(owner));
        let task = client_of(&server, token.as_deref()).send(message.clone()).await;
        tasks.push(json!({"token": token, "message": message, "task": task}));
    }
    let (ann, paused) = (server.client.with_token(&key_of("ann")), &tasks[0]["task"]);
    let webhook = json!({"taskId": paused["id"], "url": "http://127.0.0.1:9/hook", "token": "t"});
    ann.call("CreateTaskPushNotificationConfig", webhook).await.unwrap();
    let views = views(place, &ann, paused).await;
    server.signal(rustix::process::Signal::TERM);
    server.exit().await;
    json!({"key": key, "tasks": tasks, "views": views})
}

fn client_of(server: &Process, token: Option<&str>) -> Client {
    token.map_or(server.client.clone(), |token| server.client.with_token(token))
}

async fn a_store_of_each_format_opens_whole(place: Place) {
    let is_postgres = place.store.starts_with("postgres");
    let fresh = if is_postgres { Place::postgres } else { Place::sqlite };
    let newest = crate::store::open(&place).await.summary().await.unwrap().format;
    for format in 1..=newest {
        let name = format!("stores/{format}.{}", if is_postgres { "sql" } else { "sqlite" });
        let (place, file) = (fresh(), PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(name));
        let told = file.with_added_extension("json");
        if format == newest && !file.exists() {
            fs::write(told, format!("{}\n", fill(&place).await)).unwrap();
            match is_postgres {
                true => fs::write(&file, Cluster::dump(&place.store)).unwrap(),
                false => {
                    drop(rusqlite::Connection::open(&place.store).unwrap().execute("VACUUM INTO ?", [file.to_str()]))
                }
            }
            panic!("format {format} had no store; commit {} and its answers", file.display());
        }
        match is_postgres {
            true => drop(Cluster::sql(&place.store, &fs::read_to_string(file).unwrap())),
            false => drop(fs::copy(file, &place.store).unwrap()),
        }
        check(&place, &serde_json::from_slice(&fs::read(told).unwrap()).unwrap()).await;
    }
}

async fn check(place: &Place, told: &Value) {
    let server = serve(place);
    let [ann, bob] = ["ann", "bob"].map(|owner| server.client.with_token(&key_of(owner)));
    let (paused, unpaid) = (&told["tasks"][0]["task"], &told["tasks"][1]["task"]);
    for kept in told["tasks"].as_array().unwrap() {
        let client = client_of(&server, kept["token"].as_str());
        assert_eq!(client.get(&kept["task"]).await, kept["task"]);
        assert_eq!(client.send(kept["message"].clone()).await["id"], kept["task"]["id"]);
    }
    assert_eq!(views(place, &ann, paused).await, told["views"]);
    assert_eq!(text(&client_of(&server, told["key"].as_str()).send(to("free", "who")).await)[..4], *"/eve");
    assert_eq!(text(&ann.send(reply_to(paused, "saved")).await), "blue");
    grant(place, "bob", 50_000).await;
    assert_eq!(text(&bob.send(reply_to(unpaid, "again")).await), "unpaid");
}
