//! The examples, run as their comments say.

use fondaco_tests::*;
use serde_json::json;

fn run(place: &Place, example: &str) -> Process {
    Process::serve(place.command(&format!("examples/{example}")).arg("127.0.0.1:0"))
}

#[tokio::test]
async fn hello_is_twelve_lines_at_most_and_shouts() {
    assert!(include_str!("../../examples/hello.rs").lines().count() <= 12);
    assert_eq!(text(&run(&Place::sqlite(), "hello").client.send(message("hi")).await), "HI");
}

#[tokio::test]
async fn streaming_sends_a_chunk_for_each_word() {
    let events = run(&Place::sqlite(), "streaming").client.stream(message("a b")).await.unwrap().rest().await;
    assert_eq!(rebuild(&events)["artifacts"][0]["parts"], json!([{"text": "b "}, {"text": "a "}]));
}

#[tokio::test]
async fn ask_takes_its_answer_after_a_restart() {
    let place = Place::sqlite();
    let task = run(&place, "ask").client.send(message("espresso")).await;
    assert_eq!(status_text(&task), "Small or large?");
    assert_eq!(text(&run(&place, "ask").client.send(reply_to(&task, "Large")).await), "One large espresso, coming up.");
}

#[tokio::test]
async fn typed_takes_its_own_example() {
    let place = Place::sqlite();
    let server = run(&place, "typed");
    let example = server.client.card().await["skills"][0]["examples"][0].take();
    let task = server.client.send(message(example.as_str().unwrap())).await;
    assert_eq!(task["artifacts"][0]["parts"], json!([{"data": {"cents": 700}}]));
}

#[tokio::test]
async fn mounted_serves_under_its_prefix_beside_the_application() {
    let place = Place::sqlite();
    let mut server = run(&place, "mounted");
    let client = server.client.clone();
    assert_eq!(client.card().await["supportedInterfaces"][0]["url"], format!("{}/a2a", client.url));
    assert_eq!(text(&rebuild(&client.stream(message("hi")).await.unwrap().rest().await)), "HI");
    assert_eq!(text(&Client::new(format!("{}/agents/shouter", client.url)).send(message("ho")).await), "HO");
    let page = client.http.get(client.url.trim_end_matches("agent")).send().await.unwrap();
    assert_eq!(page.text().await.unwrap(), "The rest of the application\n");
    server.signal(rustix::process::Signal::INT);
    assert!(server.exit().await.success());
}

#[tokio::test]
async fn the_benchmark_agent_does_what_the_workloads_expect() {
    let place = Place::sqlite();
    let server = Process::serve(place.command("examples/bench_agent").args(["0", &place.store]));
    let client = &server.client;
    assert_eq!(text(&client.send(message("hello")).await), "hello");
    assert_eq!(client.stream(message("100")).await.unwrap().rest().await.len(), 103);
    assert_eq!(state(&client.get(&client.start(message("wait")).await).await), "WORKING");
}
