//! Streams, and losing them.

use std::time::Duration;

use fondaco_tests::*;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::json;

on_each_store!(
    a_stream_cut_anywhere_resumes_with_each_event_once,
    a_subscription_without_a_usable_cursor_opens_with_all_so_far,
    a_subscription_outlasts_the_pause_that_it_opens_on,
    a_task_outlives_its_caller,
    interleaved_artifacts_assemble_as_they_are_stored,
    a_frozen_reader_holds_nobody_up_and_misses_nothing,
);

async fn a_stream_cut_anywhere_resumes_with_each_event_once(place: Place) {
    let (_server, client) = place.serve(|server| server).await;
    let mut random = StdRng::seed_from_u64(1);
    let mut stream = client.stream(message("count 997 10 3")).await.unwrap();
    let mut events = vec![stream.next().await];
    let task = events[0].1["task"].clone();
    while events.len() < 1000 {
        events.push(stream.next().await);
        if random.random_ratio(1, 25) {
            stream = client.subscribe(&task, Some(events.len() as u64)).await.unwrap();
            assert_eq!(stream.next().await, (events.len() as u64, json!({"task": rebuild(&events)})));
        }
    }
    assert_eq!(stream.rest().await, []);
    let task = rebuild(&events);
    assert_eq!((state(&task), text(&task), &task), ("COMPLETED", counted(997), &client.get(&task).await));
    assert_eq!(client.subscribe(&task, Some(1000)).await.unwrap().rest().await, [(1000, json!({"task": task}))]);
}

async fn a_subscription_without_a_usable_cursor_opens_with_all_so_far(place: Place) {
    let (_server, client) = place.serve(|server| server).await;
    let task = client.start(message(format!("count 500 10 2; until {}; count 500", place.path("go")))).await;
    let mut streams = Vec::new();
    for cursor in [None, Some(0), None, Some(999_999), None, None] {
        streams.push(client.subscribe(&task, cursor).await.unwrap());
        tokio::time::sleep(Duration::from_millis(15)).await;
    }
    place.write("go", "");
    let task = client.settled(&task).await;
    for stream in streams {
        assert_eq!(rebuild(&stream.rest().await), task);
    }
    assert_eq!(client.subscribe(&task, None).await.err().unwrap().code, -32004);
    assert_eq!(rebuild(&client.subscribe(&task, Some(999_999)).await.unwrap().rest().await), task);
}

async fn a_subscription_outlasts_the_pause_that_it_opens_on(place: Place) {
    let (_server, client) = place.serve(|server| server).await;
    let task = rebuild(&client.stream(message("say a; ask First?")).await.unwrap().rest().await);
    assert_eq!(state(&task), "INPUT_REQUIRED");
    for script in ["progress hm; say b; ask Second?", "say c"] {
        let subscription = client.subscribe(&task, None).await.unwrap();
        let streamed = rebuild(&client.stream(reply_to(&task, script)).await.unwrap().rest().await);
        assert_eq!(rebuild(&subscription.rest().await), streamed);
        assert_eq!(rebuild(&client.subscribe(&task, Some(1)).await.unwrap().rest().await), streamed);
        assert_eq!(client.get(&task).await, streamed);
    }
}

async fn a_task_outlives_its_caller(place: Place) {
    let (_server, client) = place.serve(|server| server).await;
    for (gate, events_read) in [("after the first", 1), ("before the last", 7)] {
        let script = match events_read {
            1 => format!("until {}; count 5", place.path(gate)),
            _ => format!("count 5; until {}", place.path(gate)),
        };
        let mut stream = client.stream(message(script)).await.unwrap();
        let task = stream.next().await.1["task"].take();
        for _ in 1..events_read {
            stream.next().await;
        }
        drop(stream);
        client.send(message("sleep 50")).await;
        place.write(gate, "");
        let task = client.settled(&task).await;
        assert_eq!((state(&task), text(&task)), ("COMPLETED", counted(5)));
    }
}

async fn interleaved_artifacts_assemble_as_they_are_stored(place: Place) {
    let (_server, client) = place.serve(|server| server).await;
    let script = "append a 1; append b x; append a 2 2; put b y; append b z; close a 3; append a 4; put a 5";
    let task = rebuild(&client.stream(message(script)).await.unwrap().rest().await);
    assert_eq!(text(&task), ["12 23", "yz", "refused 4refused 5"].concat());
    assert_eq!(client.get(&task).await, task);
}

async fn a_frozen_reader_holds_nobody_up_and_misses_nothing(place: Place) {
    let server = place.spawn(&json!({}));
    let client = &server.client;
    let task = client.start(message(format!("until {}; flood 6000 16000", place.path("go")))).await;
    let open = async || client.request("SubscribeToTask", json!({"id": task["id"]})).send().await.unwrap();
    let (frozen, lively) = (open().await, open().await);
    let before = server.memory();
    place.write("go", "");
    let read = lively.text().await.unwrap();
    assert!(read.len() > 96_000_000 && read.lines().nth_back(1).unwrap().contains("TASK_STATE_COMPLETED"));
    assert!(server.memory() < before + 60, "96 MB of output took {} MiB", server.memory() - before);
    let events =
        |body: &str| body.lines().filter(|line| line.starts_with(['i', 'd'])).map(String::from).collect::<Vec<_>>();
    assert!(events(&frozen.text().await.unwrap()) == events(&read));
}

#[tokio::test]
async fn a_silent_stream_gets_comments() {
    let place = Place::sqlite();
    let (_server, client) = place.serve(|server| server.limits(|it| it.keep_alive = Duration::from_millis(30))).await;
    let mut response =
        client.request("SendStreamingMessage", json!({"message": message("wait")})).send().await.unwrap();
    let mut body = String::new();
    while body.matches("\n\n: keep-alive").count() < 3 {
        body += str::from_utf8(&response.chunk().await.unwrap().unwrap()).unwrap();
    }
    assert!(body.contains("TASK_STATE_WORKING"));
}

#[tokio::test(flavor = "multi_thread")]
async fn answers_that_nobody_takes_are_bounded() {
    let place = Place::sqlite();
    let (_server, client) =
        place.serve(|server| server.limits(|it| it.output_memory = fondaco::ByteSize::mb(50))).await;
    let (large, small) = (client.send(message("flood 1 20000000")).await, client.send(message("say a")).await);
    let get = async || client.request("GetTask", json!({"id": large["id"]})).send().await.unwrap();
    let mut unread =
        client.request("SubscribeToTask", json!({"id": large["id"]})).header("Last-Event-ID", 4).send().await.unwrap();
    unread.chunk().await.unwrap();
    let also_unread = get().await;
    assert_eq!((also_unread.status().as_u16(), get().await.status().as_u16()), (200, 503));
    assert_eq!(client.get(&small).await, small);
    drop((unread, also_unread));
    eventually("room for an answer", async || client.try_get(&large).await.ok()).await;
}
