//! Schemas and media types.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use fondaco::{Agent, Data, Message, Part, Schema, Skill, Stop, TaskState, Turn, testing::TestServer};
use fondaco_tests::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Deserialize, JsonSchema)]
struct Order {
    lines: Vec<Line>,
}

#[derive(Deserialize, JsonSchema)]
struct Line {
    amount: u32,
}

#[derive(Serialize, JsonSchema)]
struct Total {
    #[schemars(range(max = 100))]
    sum: u32,
}

async fn serve(skill: Skill) -> (TestServer, Client) {
    let server = TestServer::start(Agent::new("a").skill(skill)).await;
    let client = Client::new(server.url());
    (server, client)
}

fn parts(parts: Value) -> Value {
    with(message(""), "parts", parts)
}

#[tokio::test]
async fn types_are_published_and_checked_both_ways() {
    let runs = Arc::new(AtomicUsize::new(0));
    let counter = runs.clone();
    let add = async move |Data(order): Data<Order>| {
        counter.fetch_add(1, Ordering::Relaxed);
        Data(Total { sum: order.lines.iter().map(|line| line.amount).sum() })
    };
    let (_server, client) = serve(Skill::new("add", add)).await;
    let schemas = &client.card().await["capabilities"]["extensions"][0]["params"]["skills"]["add"];
    assert_eq!((&schemas["input"]["required"], &schemas["output"]["required"]), (&json!(["lines"]), &json!(["sum"])));

    for (part, path) in [
        (json!({"data": {"lines": [{"amount": 1}, {"amount": "2"}]}}), "input.lines[1].amount: "),
        (json!({"data": {"lines": [{}]}}), "input.lines[0].amount: "),
        (json!({"data": {"lines": [{"amount": 1_u64 << 40}]}}), "input.lines[0].amount: "),
        (json!({"text": r#"{"lines": 5, "lines": []}"#}), "input: an object has the same key twice"),
        (json!({"data": 5}), "input: "),
        (json!({"text": "add it up"}), "input: expected JSON"),
    ] {
        let refusal = client.try_send(parts(json!([part]))).await.unwrap_err();
        assert!(refusal.code == -32602 && refusal.message.starts_with(path), "{refusal:?}");
    }
    assert_eq!(runs.load(Ordering::Relaxed), 0);

    let order = json!({"lines": [{"amount": 2.0}, {"amount": 3}]});
    for sent in
        [json!([{"data": order}]), json!([{"text": order.to_string()}]), json!([{"text": "hi"}, {"data": order}])]
    {
        assert_eq!(client.send(parts(sent)).await["artifacts"][0]["parts"], json!([{"data": {"sum": 5}}]));
    }
    let events =
        client.stream(parts(json!([{"data": {"lines": [{"amount": 700}, {"amount": 70707}]}}]))).await.unwrap();
    let task = rebuild(&events.rest().await);
    assert_eq!((state(&task), task.get("artifacts")), ("FAILED", None));
    assert!(status_text(&task).contains("output.sum") && !status_text(&task).contains("71407"));
}

#[tokio::test]
async fn streamed_output_is_checked_too_and_must_be_there() {
    let stubborn = async |text: String, turn: Turn| {
        for word in text.split_whitespace() {
            let _ = turn.write(Part::data(word.parse::<Value>().unwrap())).await;
        }
    };
    let (server, _) =
        serve(Skill::new("s", stubborn).output_schema(Schema::new(json!({"type": "integer"})).unwrap())).await;
    for (sent, state, kept) in
        [("1 2", TaskState::Completed, 2), ("1 true 3", TaskState::Failed, 1), ("", TaskState::Failed, 0)]
    {
        let task = server.send(sent).await;
        assert_eq!(
            (task.status.state, task.artifacts.iter().flat_map(|it| &it.parts).count()),
            (state, kept),
            "{sent}"
        );
    }
}

#[tokio::test]
async fn a_later_turn_keeps_the_first_input() {
    let confirm = async |Data(line): Data<Line>, turn: Turn| match turn.text().as_str() {
        "yes" => Ok(format!("{} on turn {}", line.amount, turn.number())),
        _ => Err(Stop::ask("Sure?")),
    };
    let (server, _) = serve(Skill::new("s", confirm).max_history(1)).await;
    let task = server.send(Part::data(json!({"amount": 7}))).await;
    server.answer(&task, "hm").await;
    assert_eq!(server.answer(&task, "yes").await.text(), "7 on turn 3");
}

#[test]
fn a_schema_can_fetch_nothing() {
    let (place, listener) = (Place::sqlite(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    place.write("other.json", "{}");
    let url = format!("http://{}/other.json", listener.local_addr().unwrap());
    for schema in
        [json!({"$ref": url}), json!({"$schema": url}), json!({"$ref": format!("file://{}", place.path("other.json"))})]
    {
        assert!(Schema::new(schema.clone()).is_err(), "{schema}");
    }
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
    let inward = json!({"$schema": "http://json-schema.org/draft-07/schema#", "items": {"$ref": "#"}});
    Schema::new(inward).unwrap();
}

#[tokio::test]
async fn a_part_that_the_skill_cannot_read_is_refused() {
    let (_text, reads_text) = serve(Skill::new("s", async |text: String| text)).await;
    let (_images, reads_images) = serve(Skill::new("s", async |_: Message| "seen").input_modes(["image/*"])).await;
    for (client, part, expected) in [
        (&reads_text, json!({"text": "a", "mediaType": "text/markdown"}), Ok("a")),
        (&reads_text, json!({"raw": "YQ==", "mediaType": "text/csv; charset=utf-8"}), Ok("a")),
        (&reads_text, json!({"raw": "/w==", "mediaType": "text/plain"}), Err(-32005)),
        (&reads_text, json!({"url": "https://example.com/a", "mediaType": "text/plain"}), Err(-32005)),
        (&reads_text, json!({"data": {}}), Err(-32005)),
        (&reads_images, json!({"raw": "/w==", "mediaType": "Image/PNG"}), Ok("seen")),
        (&reads_images, json!({"text": "a"}), Err(-32005)),
    ] {
        let answer = client.try_send(parts(json!([part]))).await;
        assert_eq!(answer.map(|task| text(&task)).map_err(|it| it.code), expected.map(String::from), "{part}");
    }
}
