//! Servers that die or are told to stop, with work in flight.

use std::time::Duration;

use fondaco_tests::*;
use futures_util::future::join_all;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use rustix::process::Signal;
use serde_json::{Value, json};

on_each_store!(
    whatever_was_acknowledged_survives_kill_9,
    after_a_crash_tasks_fail_resume_or_stay_paused,
    a_turn_is_repeated_three_times_at_most,
    a_shutdown_lets_work_finish_and_hands_on_the_rest,
);

const CONFIG: &str = r#"
limits.lease = "2s"
[agents.a.skills.echo]
command = ["cat"]
[agents.a.skills.drip]
command = ["sh", "-c", "for n in $(seq 40); do echo $n; sleep 0.002; done"]
"#;

/// Sends and streams until the server is gone. Returns each task as far as it was seen, with its last event's id.
async fn load(client: &Client, streams: bool) -> Vec<(Option<u64>, Value)> {
    let mut seen = Vec::new();
    loop {
        if streams {
            let Ok(stream) = client.stream(message("@drip go")).await else { return seen };
            let events = stream.until_broken().await;
            seen.extend(events.last().map(|(id, _)| (Some(*id), rebuild(&events))));
        } else {
            let Ok(task) = client.try_send(message(new_id().repeat(seen.len() % 200 + 1))).await else { return seen };
            seen.push((None, task));
        }
    }
}

async fn whatever_was_acknowledged_survives_kill_9(place: Place) {
    place.write("fondaco.toml", CONFIG);
    let serve =
        || Process::serve(place.command("fondaco").args(["serve", "--listen", "127.0.0.1:0", "--store", &place.store]));
    let (mut random, mut seen) = (StdRng::seed_from_u64(1), Vec::new());
    for _ in 0..25 {
        let server = serve();
        let client = server.client.clone();
        let kill = async {
            client.send(message("up")).await;
            tokio::time::sleep(Duration::from_millis(random.random_range(0..250))).await;
            drop(server);
        };
        seen.extend(tokio::join!(join_all((0..12).map(|worker| load(&client, worker % 3 == 0))), kill).0.concat());
    }

    let (server, mut interrupted) = (serve(), 0);
    for (last_event, acknowledged) in &seen {
        let task = server.client.settled(acknowledged).await;
        match last_event {
            None => assert_eq!(task, *acknowledged),
            Some(id) => assert_eq!(
                server.client.subscribe(&task, Some(*id)).await.unwrap().next().await.1["task"],
                *acknowledged
            ),
        }
        assert!(text(&task).starts_with(&text(acknowledged)));
        if state(&task) != "COMPLETED" {
            assert_eq!(
                (state(&task), status_text(&task)),
                ("FAILED", "The server stopped while the task was running.")
            );
            interrupted += 1;
        }
    }
    assert!(seen.len() > 100 && interrupted > 10, "too little was in flight: {interrupted} of {}", seen.len());
}

async fn after_a_crash_tasks_fail_resume_or_stay_paused(place: Place) {
    let server = place.spawn(&json!({}));
    let (client, go) = (&server.client, place.path("go"));
    let paused = client.send(message("save blue; ask Size?")).await;
    let running = client.start(message("@single say half; wait")).await;
    let mut queued = Vec::new();
    for number in 0..40 {
        queued.push(client.start(message(format!("@single sleep 2; say {number},"))).await);
    }
    let repeated = client.send(message("@repeat append a kept; put b old; save one; ask Go?")).await;
    let script = format!("saved; save two; append a more; put b new; sign; until {go}");
    let mut stream = client.stream(reply_to(&repeated, script)).await.unwrap();
    let mut events = Vec::new();
    while events.len() < 6 {
        events.push(stream.next().await);
    }
    client.until(&running, |task| text(task) == "half").await;
    drop(server);

    place.write("go", "");
    let server = place.spawn(&json!({}));
    let client = &server.client;
    let failed = client.settled(&running).await;
    assert_eq!((state(&failed), text(&failed).as_str()), ("FAILED", "half"));
    assert_eq!(failed["status"]["message"]["metadata"]["fondaco.cause"], "interrupted");
    let mut queued = join_all(queued.iter().map(|task| client.settled(task))).await;
    queued.sort_by_key(|task| task["status"]["timestamp"].to_string());
    assert_eq!(queued.iter().map(text).collect::<String>(), counted(40));
    assert_eq!(text(&client.send(reply_to(&paused, "saved")).await), "blue");

    let (first_run, repeated) = (text(&rebuild(&events)), client.settled(&repeated).await);
    let (start, signature) = text(&repeated).split_once('[').map(|(a, b)| (a.to_owned(), b.to_owned())).unwrap();
    assert_eq!((state(&repeated), start.as_str(), signature.len()), ("COMPLETED", "keptmorenewone", 37));
    assert!(first_run.starts_with(&start) && !first_run.contains(&signature));
    let resumed = client.subscribe(&repeated, Some(events[5].0)).await.unwrap().rest().await;
    assert_eq!(text(&resumed[1].1["task"]), "keptold");
    assert_eq!(rebuild(&resumed), repeated);
}

async fn a_turn_is_repeated_three_times_at_most(place: Place) {
    let mut server = place.spawn(&json!({}));
    let task = server.client.start(message(format!("@repeat mark {}; wait", place.path("runs")))).await;
    for runs in 1..=4 {
        eventually("the next run", async || (place.read("runs").len() == runs).then_some(())).await;
        drop(server);
        server = place.spawn(&json!({}));
    }
    let task = server.client.settled(&task).await;
    assert_eq!((state(&task), status_text(&task)), ("FAILED", "The server stopped during each of 4 runs."));
    assert_eq!(place.read("runs").len(), 4);
}

async fn a_shutdown_lets_work_finish_and_hands_on_the_rest(place: Place) {
    let mut server = place.spawn(&json!({"limits": {"shutdown_grace": "3s"}}));
    let (client, go, later) = (server.client.clone(), place.path("go"), place.path("later"));
    let finishing = client.stream(message(format!("@single until {go}; say whole"))).await.unwrap();
    let queued = client.start(message("@single say queued")).await;
    let endless = client.stream(message("wait")).await.unwrap();
    let repeatable = client.start(message(format!("@repeat until {later}; say again"))).await;
    let paused = client.send(message("ask Well?")).await;
    let mut watching = client.subscribe(&paused, None).await.unwrap();

    server.signal(Signal::TERM);
    eventually("the drain", async || (client.health().await == 503).then_some(())).await;
    assert_eq!(client.try_send(message("say new")).await.unwrap_err().status, 503);
    assert_eq!(client.get(&paused).await, paused);
    place.write("go", "");
    assert_eq!(text(&rebuild(&finishing.rest().await)), "whole");
    assert_eq!(status_text(&rebuild(&endless.rest().await)), "The server stopped while the task was running.");
    watching.next().await;
    assert!(watching.try_next().await.unwrap().unwrap_err().message.contains("shutting down"));
    assert!(server.exit().await.success());

    place.write("later", "");
    let server = place.spawn(&json!({}));
    assert_eq!(text(&server.client.settled(&queued).await), "queued");
    assert_eq!(text(&server.client.settled(&repeatable).await), "again");
}
