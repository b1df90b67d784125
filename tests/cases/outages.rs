//! A database that is down, cut off, or whose answers are lost.

use std::{sync::atomic::Ordering::SeqCst, time::Duration};

use fondaco_tests::*;
use serde_json::{Value, json};

async fn wait_for_health(client: &Client, status: u16) {
    eventually("the health to change", async || (client.health().await == status).then_some(())).await;
}

fn assert_retryable(answer: Result<Value, Refusal>) {
    let refusal = answer.unwrap_err();
    assert_eq!((refusal.status, refusal.code), (503, -32603), "{refusal:?}");
    assert!(!refusal.message.contains("connect"));
}

/// Repeats a call for as long as the answer says to.
async fn retried(call: impl AsyncFn() -> Result<Value, Refusal>) -> Result<Value, Refusal> {
    eventually("an answer", async || Some(call().await).filter(|it| !it.as_ref().is_err_and(|it| it.status == 503)))
        .await
}

#[tokio::test(flavor = "multi_thread")]
async fn an_outage_longer_than_the_lease_refuses_work_and_loses_none() {
    let cluster = Cluster::with_files(&[]);
    let place = Place::at(cluster.new_database());
    let (one, other) = (place.spawn(&json!({"callers": "trusted"})), place.spawn(&json!({"callers": "trusted"})));
    let paused = one.client.send(message("ask Well?")).await;
    let running = one.client.start(message(format!("say a; until {}; say b", place.path("go")))).await;
    let streams =
        [one.client.subscribe(&running, None).await.unwrap(), other.client.subscribe(&running, None).await.unwrap()];

    cluster.crash();
    place.write("go", "");
    let refused = message(format!("mark {}", place.path("runs")));
    for client in [&one.client, &other.client] {
        wait_for_health(client, 503).await;
        assert_retryable(client.try_send(refused.clone()).await);
        assert_retryable(client.try_send(reply_to(&paused, "say x")).await);
        assert_retryable(client.try_get(&paused).await);
        assert_retryable(client.cancel(&running).await);
        assert_retryable(client.call("ListTasks", json!({})).await);
    }
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert_eq!(place.read("runs"), "");

    cluster.start();
    let _newcomer = place.spawn(&json!({"limits": {"lease": "10s"}}));
    for stream in streams {
        let task = rebuild(&stream.rest().await);
        assert_eq!((state(&task), text(&task).as_str()), ("COMPLETED", "ab"));
    }
    for client in [&one.client, &other.client] {
        wait_for_health(client, 200).await;
        assert_eq!(client.get(&paused).await, paused);
        client.send(refused.clone()).await;
    }
    assert_eq!(place.read("runs"), ".");
    assert_eq!(one.client.call("ListTasks", json!({})).await.unwrap()["totalSize"], 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_whose_answer_is_lost_is_applied_once() {
    let (proxy, url) = Proxy::start(&Place::postgres().store).await;
    let place = Place::at(url);
    let server = place.spawn(&json!({"callers": "trusted"}));
    let client = &server.client;
    let lose = |answers| assert_eq!(proxy.answers_to_lose.swap(answers, SeqCst), 0);

    // The creation, three commits of chunks, the answer to a pause, and a cancel.
    lose(4);
    let first = message(format!("mark {}; count 30 5; ask More?", place.path("runs")));
    assert_retryable(client.try_send(first.clone()).await);
    let task = retried(async || client.try_send(first.clone()).await).await.unwrap();
    assert_eq!((state(&task), text(&task)), ("INPUT_REQUIRED", counted(30)));
    lose(1);
    let second = reply_to(&task, format!("mark {}; say on; wait", place.path("runs")));
    retried(async || client.try_start(second.clone()).await).await.unwrap();
    client.until(&task, |task| text(task).ends_with("on")).await;
    lose(1);
    assert_retryable(client.cancel(&task).await);
    lose(0);

    let events = client.subscribe(&task, Some(1)).await.unwrap().rest().await;
    assert_eq!((state(&rebuild(&events)), events.len(), place.read("runs").as_str()), ("CANCELED", 37, ".."));
    assert_eq!(client.call("ListTasks", json!({})).await.unwrap()["totalSize"], 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_database_that_stops_answering_is_given_up_on_and_found_again() {
    let (proxy, url) = Proxy::start(&Place::postgres().store).await;
    let place = Place::at(url);
    let server = place.spawn(&json!({}));
    let (client, sent) = (&server.client, message(format!("mark {}", place.path("runs"))));
    let paused = client.send(message("ask Well?")).await;

    proxy.silent.store(true, SeqCst);
    let (send, get) = tokio::join!(client.try_send(sent.clone()), client.try_get(&paused));
    [send, get].into_iter().for_each(assert_retryable);
    wait_for_health(client, 503).await;
    proxy.silent.store(false, SeqCst);
    assert_eq!(state(&retried(async || client.try_send(sent.clone()).await).await.unwrap()), "COMPLETED");
    assert_eq!(place.read("runs"), ".");
    wait_for_health(client, 200).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_whose_end_a_failover_lost_does_not_stay_working() {
    let place = Place::postgres();
    let server = place.spawn(&json!({}));
    let task = server.client.start(message(format!("until {}", place.path("go")))).await;
    Cluster::sql(&place.store, "CREATE TABLE standby AS TABLE fondaco.tasks");
    place.write("go", "");
    server.client.settled(&task).await;
    Cluster::sql(&place.store, "DELETE FROM fondaco.tasks; INSERT INTO fondaco.tasks TABLE standby");
    let stage = || Cluster::sql(&place.store, "SELECT stage FROM fondaco.tasks");
    eventually("the task to fail", async || (stage() == "6").then_some(())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn connections_do_not_pile_up_behind_a_lock() {
    let place = Place::postgres();
    let server = place.spawn(&json!({"limits": {"lease": "60s"}}));
    let paused = server.client.send(message("ask Well?")).await;
    let (url, others) = (
        place.store.clone(),
        "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'fondaco'",
    );
    let locker = tokio::task::spawn_blocking(move || {
        Cluster::sql(&url, &format!("LOCK fondaco.tasks; SELECT pg_sleep(12); SELECT count(*) {others}"))
    });
    let ask = async || {
        while !locker.is_finished() {
            let _ = server.client.try_get(&paused).await;
        }
    };
    futures_util::future::join_all((0..8).map(|_| ask())).await;
    let connections: usize = locker.await.unwrap().parse().unwrap();
    assert!(connections <= 14, "{connections}");
}
