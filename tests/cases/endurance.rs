//! What must not grow.

use fondaco_tests::*;
use futures_util::future::join_all;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;

#[tokio::test(flavor = "multi_thread")]
async fn memory_and_descriptors_level_off_over_100_000_tasks() {
    let place = Place::sqlite();
    let server = place.spawn(&json!({}));
    let run = async |tasks: usize| {
        let worker = |worker: usize| {
            let client = server.client.clone();
            tokio::spawn(async move {
                for number in (worker..tasks).step_by(25) {
                    let (script, expected) =
                        if number % 10 == 0 { ("ask Hello?", "INPUT_REQUIRED") } else { ("say a", "COMPLETED") };
                    assert_eq!(state(&client.send(message(script)).await), expected);
                }
            })
        };
        join_all((0..25).map(worker)).await.into_iter().for_each(Result::unwrap);
        (server.memory(), server.descriptors())
    };
    let (settled, later) = (run(55_000).await, run(45_000).await);
    assert!(later.0 <= settled.0 + 8 && later.0 < 128, "memory went from {} to {} MiB", settled.0, later.0);
    assert!(later.1 <= settled.1 + 25, "descriptors went from {} to {}", settled.1, later.1);
}

#[tokio::test(flavor = "multi_thread")]
async fn ten_times_the_chunks_write_ten_times_the_bytes_and_log_nothing() {
    let place = Place::sqlite();
    let server = place.spawn(&json!({}));
    let at_start = server.log();
    let written_for = async |chunks: usize| {
        let before = server.figure("io", "wchar");
        let task = server.client.send(message(format!("count {chunks} 5"))).await;
        assert_eq!(text(&task), counted(chunks));
        server.figure("io", "wchar") - before
    };
    let (short, long) = (written_for(1_000).await, written_for(10_000).await);
    assert!(long <= 15 * short, "{short} bytes for 1,000 chunks and {long} for 10,000");
    assert_eq!(server.log(), at_start);
}

#[tokio::test(flavor = "multi_thread")]
async fn ten_thousand_streams_are_held_and_a_full_server_refuses_and_recovers() {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let place = Place::sqlite();
    let server = place.spawn(&json!({"limits": {"streams": 10_000, "running_tasks": 20}}));
    let (client, script) = (&server.client, format!("say a; until {}; say b", place.path("go")));
    let (mut tasks, mut streams) = (Vec::new(), Vec::new());
    for _ in 0..20 {
        let task = client.start(message(&script)).await;
        streams.extend(join_all((0..500).map(|_| client.subscribe(&task, None))).await.into_iter().map(Result::unwrap));
        tasks.push(task);
    }
    assert!(server.descriptors() > 10_000 && server.memory() < 400, "{} MiB", server.memory());
    assert_eq!(client.subscribe(&tasks[0], None).await.err().unwrap().status, 503);
    for refused in join_all((0..200).map(|_| client.try_send(message("say x")))).await {
        assert_eq!(refused.unwrap_err().status, 503);
    }
    assert_eq!(state(&client.get(&tasks[0]).await), "WORKING");

    place.write("go", "");
    for stream in streams {
        let task = rebuild(&stream.rest().await);
        assert_eq!((state(&task), text(&task).as_str()), ("COMPLETED", "ab"));
    }
    assert_eq!(text(&rebuild(&client.stream(message("say x")).await.unwrap().rest().await)), "x");
}
