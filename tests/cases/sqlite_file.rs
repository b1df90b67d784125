//! The SQLite file: who may open it, and what happens when it cannot grow.

use std::{os::unix::fs::PermissionsExt, process::Command};

use fondaco_tests::*;
use rustix::process::{Resource, Rlimit, prlimit};
use serde_json::{Value, json};

use crate::config::refusal_of;

fn serve_cat(place: &Place, store: &str) -> Command {
    let mut command = place.command("fondaco");
    command.args(["serve", "--listen", "127.0.0.1:0", "--store", store, "--", "cat"]);
    command
}

#[tokio::test]
async fn a_second_server_is_refused_and_an_operator_is_not() {
    let place = Place::sqlite();
    assert!(refusal_of(place.command("fondaco").args(["store", "info"])).contains("no store here yet"));
    place.write("fondaco.db", "");
    assert!(refusal_of(place.command("fondaco").args(["store", "info"])).contains("no store here yet"));
    let first = Process::serve(&mut serve_cat(&place, "fondaco.db"));
    first.client.send(message("one")).await;
    std::os::unix::fs::symlink(&place.store, place.path("alias.db")).unwrap();
    for name in ["fondaco.db", "alias.db"] {
        assert!(refusal_of(&mut serve_cat(&place, name)).contains("another server is using this store"));
    }
    std::fs::hard_link(&place.store, place.path("twin.db")).unwrap();
    assert!(refusal_of(&mut serve_cat(&place, "twin.db")).contains("hard link"));
    std::fs::remove_file(place.path("twin.db")).unwrap();
    let info = || {
        let output = place.command("fondaco").args(["store", "info", "--json"]).output().unwrap();
        let info: Value = serde_json::from_slice(&output.stdout).unwrap();
        (info["format"].clone(), info["tasks"].clone())
    };
    assert_eq!(info(), (json!(1), json!({"completed": 1})));
    first.client.send(message("two")).await;
    for name in ["fondaco.db", "fondaco.db-wal", "fondaco.db-shm", "fondaco.db.lock"] {
        assert_eq!(std::fs::metadata(place.path(name)).unwrap().permissions().mode() & 0o777, 0o600, "{name}");
    }
    drop(first);
    assert_eq!(info(), (json!(1), json!({"completed": 2})));
}

#[test]
fn a_newer_or_foreign_file_is_refused_untouched() {
    let place = Place::sqlite();
    drop(Process::serve(&mut serve_cat(&place, "newer.db")));
    let change = |name, sql| rusqlite::Connection::open(place.path(name)).unwrap().execute_batch(sql).unwrap();
    change("newer.db", "PRAGMA user_version = 99");
    change("other.db", "CREATE TABLE recipes (name)");
    place.write("notes.txt", "not a database, and longer than a header would be ".repeat(9));
    for (name, cause) in [("newer.db", "has format 99"), ("other.db", "not a Fondaco"), ("notes.txt", "not a Fondaco")]
    {
        let before = std::fs::read(place.path(name)).unwrap();
        assert!(refusal_of(&mut serve_cat(&place, name)).contains(cause), "{name}");
        assert!(std::fs::read(place.path(name)).unwrap() == before, "{name}");
    }
}

/// A limit on file size makes the kernel refuse writes as a full disk does, and needs no privileges.
#[tokio::test(flavor = "multi_thread")]
async fn a_full_disk_refuses_new_work_and_loses_nothing() {
    let place = Place::sqlite();
    let mut command = Command::new("sh");
    command.args(["-c", r#"trap '' XFSZ; exec "$@""#, "sh"]).arg(binary("scripted_agent"));
    let server = Process::serve(command.args(["127.0.0.1:0", &place.store, r#"{"callers": "trusted"}"#]));
    let client = &server.client;
    let limit = |current| prlimit(Some(server.pid()), Resource::Fsize, Rlimit { current, maximum: None }).unwrap();

    let (go, ended) = (place.path("go"), place.path("ended"));
    let running =
        client.stream(message(format!("say before; until {go}; flood 1 200000; mark {ended}"))).await.unwrap();
    limit(Some(1 << 20));
    let mut acknowledged = Vec::new();
    let (refused, refusal) = loop {
        let next = message("flood 1 5000");
        match client.try_send(next.clone()).await {
            Ok(task) => acknowledged.push(task),
            Err(refusal) => break (next, refusal),
        }
    };
    assert_eq!((refusal.status, refusal.code), (503, -32603));
    assert!(!refusal.message.contains("disk") && server.log().contains("takes no writes"));
    place.write("go", "");
    eventually("the running agent to end", async || (place.read("ended") == ".").then_some(())).await;
    for _ in 0..10 {
        assert_eq!(client.health().await, 503);
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    }
    for task in &acknowledged {
        assert_eq!(client.get(task).await, *task);
    }

    limit(None);
    acknowledged.push(rebuild(&running.rest().await));
    acknowledged.push(client.send(refused).await);
    assert_eq!(client.health().await, 200);

    // Again, with nothing running, and with no room at all.
    limit(Some(4096));
    let total = client.call("ListTasks", json!({})).await.unwrap()["totalSize"].take();
    let retried = message(format!("mark {}", place.path("runs")));
    for _ in 0..5 {
        assert_eq!(client.try_send(retried.clone()).await.unwrap_err().status, 503);
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        assert_eq!(client.health().await, 503);
    }
    assert_eq!(client.call("ListTasks", json!({})).await.unwrap()["totalSize"], total);
    limit(None);
    eventually("the store to be back", async || (client.health().await == 200).then_some(())).await;
    acknowledged.push(client.send(retried).await);
    assert_eq!(place.read("runs"), ".");
    drop(server);
    let server = place.spawn(&json!({"callers": "trusted"}));
    for task in &acknowledged {
        assert_eq!((state(task), &server.client.get(task).await), ("COMPLETED", task));
    }
}
