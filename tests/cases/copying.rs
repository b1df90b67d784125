//! `fondaco store copy`.

use fondaco_store::{Item, StoreError};
use fondaco_tests::*;
use serde_json::json;

use crate::{config::refusal_of, store::open};

on_each_store!(a_copy_never_mixes_with_a_store_in_use, an_import_that_is_cut_short_keeps_nothing);

fn copy(from: &Place, to: &Place) -> std::process::Command {
    let mut command = from.command("fondaco");
    command.args(["store", "copy", "env:SOURCE", &to.store]).env("SOURCE", &from.store);
    command
}

#[tokio::test(flavor = "multi_thread")]
async fn a_live_store_is_copied_whole_between_every_kind() {
    let settings = json!({"callers": "trusted"});
    let places = [Place::sqlite(), Place::postgres(), Place::postgres(), Place::sqlite(), Place::sqlite()];
    let mut server = places[0].spawn(&settings);
    let sent =
        [message("say a"), message("count 300 7; flood 3 50000"), with(message("reject No"), "contextId", "named")];
    let mut tasks = Vec::new();
    for message in &sent {
        tasks.push(server.client.send(message.clone()).await);
    }
    for pair in places.windows(2) {
        let paused = server.client.send(message("save blue; ask Size?")).await;
        let busy = server.client.start(message("count 100000000 20 1")).await;
        let so_far = text(&server.client.until(&busy, |task| text(task).len() > 500).await);
        let listed = server.client.call("ListTasks", json!({"status": "TASK_STATE_COMPLETED"})).await.unwrap();

        let output = copy(&pair[0], &pair[1]).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        assert_eq!(state(&server.client.get(&busy).await), "WORKING");
        server = pair[1].spawn(&settings);
        let client = &server.client;
        for (message, task) in sent.iter().zip(&tasks) {
            assert!(client.send(message.clone()).await == *task);
        }
        assert_eq!(client.call("ListTasks", json!({"status": "TASK_STATE_COMPLETED"})).await.unwrap(), listed);
        assert_eq!(client.call("ListTasks", json!({"contextId": "named"})).await.unwrap()["tasks"], json!([tasks[2]]));
        assert_eq!(text(&client.send(reply_to(&paused, "saved")).await), "blue");
        let cut = client.settled(&busy).await;
        assert!(state(&cut) == "FAILED" && text(&cut).starts_with(&so_far));
        assert_eq!(text(&cut), counted(text(&cut).matches(',').count()));
    }
}

async fn a_copy_never_mixes_with_a_store_in_use(place: Place) {
    let source = Place::sqlite();
    assert!(refusal_of(&mut copy(&source, &place)).contains("no store here"));
    source.spawn(&json!({})).client.send(message("say a")).await;
    let (server, client) = place.serve(|server| server).await;
    assert!(refusal_of(&mut copy(&source, &place)).contains("another server is using"));
    client.send(message("say b")).await;
    server.shutdown().await;
    for from in [&source, &place] {
        assert!(refusal_of(&mut copy(from, &place)).contains("already holds tasks"));
    }
}

async fn an_import_that_is_cut_short_keeps_nothing(place: Place) {
    let source = Place::sqlite();
    source.spawn(&json!({})).client.send(message("flood 1 9000")).await;
    let (from, to) = (open(&source).await, open(&place).await);
    let ((exported, mut all), (passed, some)) = (tokio::sync::mpsc::channel(99), tokio::sync::mpsc::channel(99));
    from.export(exported).await.unwrap();
    while let Some(item) = all.recv().await.filter(|item| !matches!(item, Item::End(_))) {
        passed.send(item).await.unwrap();
    }
    drop(passed);
    assert!(matches!(to.import(some).await, Err(StoreError::Closed)));
    assert_eq!(to.summary().await.unwrap().tasks.len(), 0);
    fondaco_store::copy(&*from, &*to).await.unwrap();
    assert_eq!(to.summary().await.unwrap().tasks, from.summary().await.unwrap().tasks);
}
