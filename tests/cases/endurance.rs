//! What must not grow.

use fondaco_tests::*;
use futures_util::future::join_all;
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
