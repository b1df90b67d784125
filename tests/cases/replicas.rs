//! Several server processes on one database, with no affinity.

use std::{sync::atomic::Ordering::SeqCst, time::Duration};

use fondaco_tests::*;
use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::{Value, json};

fn two(settings: &Value) -> (Place, Process, Process) {
    let place = Place::postgres();
    let (one, other) = (place.spawn(settings), place.spawn(settings));
    (place, one, other)
}

async fn wait_for_mark(place: &Place, name: &str) {
    eventually(name, async || (place.read(name) == ".").then_some(())).await;
}

/// Starts a task on one server, and follows and cancels it on the other.
async fn follow_and_cancel(place: &Place, runner: &Client, other: &Client) {
    let script = format!("say a; until {}; count 50 5 2; linger {}", place.path("go"), place.path("dropped"));
    let mut own_stream = runner.stream(message(script)).await.unwrap();
    let mut own_events = vec![own_stream.next().await];
    let task = own_events[0].1["task"].clone();
    assert_eq!(other.get(&task).await["history"], task["history"]);

    let mut stream = other.subscribe(&task, Some(1)).await.unwrap();
    let mut events = vec![stream.next().await, stream.next().await, stream.next().await];
    place.write("go", "");
    while events.len() < 53 {
        events.push(stream.next().await);
    }
    let canceled = other.cancel(&task).await.unwrap();
    wait_for_mark(place, "dropped").await;
    events.extend(stream.rest().await);
    own_events.extend(own_stream.rest().await);
    assert_eq!((rebuild(&events), &own_events), (canceled, &events));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_is_read_followed_and_canceled_on_another_replica() {
    let (place, one, other) = two(&json!({}));
    follow_and_cancel(&place, &one.client, &other.client).await;
    follow_and_cancel(&Place::sqlite(), &other.client, &one.client).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn lost_notifications_only_delay() {
    let (proxy, url) = Proxy::start(&Place::postgres().store).await;
    proxy.deaf.store(true, SeqCst);
    let place = Place::at(url);
    let (one, other) = (place.spawn(&json!({})), place.spawn(&json!({})));
    follow_and_cancel(&place, &one.client, &other.client).await;
    follow_and_cancel(&Place::sqlite(), &other.client, &one.client).await;
    assert!(proxy.dropped.load(SeqCst) > 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn turns_alternate_between_replicas_and_nothing_disappears() {
    let (_place, one, other) = two(&json!({}));
    let clients = [&one.client, &other.client];
    let mut task = clients[1].send(message("save 0; ask 0")).await;
    for turn in 1..=8 {
        let (here, there) = (clients[turn % 2], clients[(turn + 1) % 2]);
        let watching = there.subscribe(&task, None).await.unwrap();
        task = here.send(reply_to(&task, format!("saved; save {turn}; ask {turn}"))).await;
        assert_eq!((&rebuild(&watching.rest().await), &there.get(&task).await), (&task, &task));
    }
    assert_eq!((text(&task).as_str(), task["history"].as_array().unwrap().len()), ("01234567", 18));

    let answers = join_all((0..20).map(|number| clients[number % 2].try_start(reply_to(&task, "wait")))).await;
    assert_eq!(answers.into_iter().filter_map(Result::err).map(|it| it.code).collect::<Vec<_>>(), [-32004; 19]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancel_on_one_replica_and_a_completion_on_another_have_one_winner() {
    let (_place, one, other) = two(&json!({"limits": {"lease": "60s"}}));
    crate::turns::race_cancels(&one.client, &other.client).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn fifty_copies_across_replicas_and_a_restart_make_one_run() {
    let settings = json!({"callers": "trusted"});
    let (place, one, other) = two(&settings);
    let sent: Vec<_> =
        (0..10).map(|number| message(format!("mark {}; sleep 50", place.path(&number.to_string())))).collect();
    let copies = async |clients: [&Client; 2]| {
        // In opposite orders, so that the two servers' commits take the same claims from opposite ends.
        let copy =
            |number: usize| clients[number % 2].send(sent[[number / 2 % 10, 9 - number / 2 % 10][number % 2]].clone());
        join_all((0..250).map(copy)).await
    };
    let mut tasks = copies([&one.client, &other.client]).await;
    drop(one);
    let one = place.spawn(&settings);
    tasks.extend(copies([&one.client, &other.client]).await);
    tasks.sort_by_key(Value::to_string);
    tasks.dedup();
    assert_eq!((tasks.len(), (0..10).map(|number| place.read(&number.to_string())).collect()), (10, ".".repeat(10)));
    let changed = with(sent[0].clone(), "parts", json!([{"text": "say other"}]));
    assert_eq!(other.client.try_send(changed).await.unwrap_err().code, -32602);
    assert_eq!(other.client.call("ListTasks", json!({})).await.unwrap()["totalSize"], 10);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dead_replicas_tasks_are_taken_over_and_a_live_ones_are_left_alone() {
    let (place, dying, surviving) = two(&json!({"limits": {"lease": "1s"}}));
    let (healthy, started) = (surviving.client.start(message("wait")).await, tokio::time::Instant::now());
    let lost = dying.client.start(message("say half; wait")).await;
    let repeated = dying.client.start(message(format!("@repeat sign; until {}", place.path("go")))).await;
    let paused = dying.client.send(message("save blue; ask Size?")).await;
    let first_run = surviving.client.until(&repeated, |task| !text(task).is_empty()).await;
    let watching = surviving.client.subscribe(&repeated, None).await.unwrap();
    drop(dying);
    let newcomer = place.spawn(&json!({"limits": {"lease": "1s"}}));
    place.write("go", "");

    assert_eq!(status_text(&surviving.client.settled(&lost).await), "The server stopped while the task was running.");
    let second_run = rebuild(&watching.rest().await);
    assert!(
        state(&second_run) == "COMPLETED" && text(&second_run).len() == 38 && text(&second_run) != text(&first_run)
    );
    assert_eq!(text(&newcomer.client.send(reply_to(&paused, "saved")).await), "blue");
    tokio::time::sleep_until(started + Duration::from_secs(10)).await;
    assert_eq!(state(&newcomer.client.get(&healthy).await), "WORKING");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_frozen_replica_that_wakes_up_writes_nothing() {
    let (place, frozen, other) = two(&json!({}));
    let busy = frozen.client.stream(message("@repeat tagged 400 5")).await.unwrap();
    let silent = frozen.client.start(message(format!("say a; linger {}", place.path("dropped")))).await;
    other.client.until(&silent, |task| text(task) == "a").await;
    frozen.signal(Signal::STOP);
    let failed = other.client.settled(&silent).await;
    frozen.signal(Signal::CONT);

    // Its own caller is carried over to the other replica's run.
    let events = busy.rest().await;
    let task = rebuild(&events);
    assert_eq!((state(&task), &task), ("COMPLETED", &other.client.get(&task).await));
    assert_eq!(crate::witnesses::runs_in(&events).iter().map(Vec::len).next_back(), Some(400));
    assert_eq!(events.iter().filter(|(_, event)| event.get("task").is_some()).count(), 2);
    wait_for_mark(&place, "dropped").await;
    assert_eq!((state(&failed), &frozen.client.get(&silent).await), ("FAILED", &failed));
    eventually("a new lease", async || frozen.client.try_send(message("say back")).await.ok()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_that_drains_hands_over_without_waiting_for_its_lease() {
    let (place, mut leaving, staying) = two(&json!({"limits": {"lease": "1h", "shutdown_grace": "2s"}}));
    let finishing = leaving.client.start(message(format!("until {}; say whole", place.path("go")))).await;
    let moving = leaving.client.start(message(format!("@repeat until {}; say moved", place.path("later")))).await;
    leaving.signal(Signal::TERM);
    eventually("the drain", async || (leaving.client.health().await == 503).then_some(())).await;
    place.write("go", "");
    assert!(leaving.exit().await.success());
    place.write("later", "");
    assert_eq!(text(&staying.client.get(&finishing).await), "whole");
    assert_eq!(text(&staying.client.settled(&moving).await), "moved");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_queued_task_with_a_long_message_moves_to_a_busy_replica() {
    let (place, dying, busy) = two(&json!({}));
    dying.client.start(message("@single wait")).await;
    busy.client.start(message(format!("@single until {}", place.path("go")))).await;
    let queued = dying.client.start(message(format!("@single say moved;{}say on", " ".repeat(5000)))).await;
    drop(dying);
    let is_adopted = "SELECT bool_and(holder IN (SELECT id FROM fondaco.leases)) AND count(*) = 2 FROM fondaco.tasks WHERE stage < 3";
    eventually("the adoption", async || (Cluster::sql(&place.store, is_adopted) == "t").then_some(())).await;
    place.write("go", "");
    assert_eq!(text(&busy.client.settled(&queued).await), "movedon");
}
