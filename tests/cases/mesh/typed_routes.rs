//! `execute`, `resume` and `cancel`.

use fondaco::{Callers, Data, client::Execute, mesh::Status};
use serde_json::json;

use super::*;

fn post(client: &Client, route: &str, body: Value) -> reqwest::RequestBuilder {
    client.http.post(format!("{}/a2a/{route}", client.url)).json(&body)
}

async fn answer(request: reqwest::RequestBuilder) -> (u16, Value) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap())
}

#[tokio::test]
async fn our_client_executes_resumes_and_cancels() {
    let (_server, raw) = Place::at("memory".into()).serve(|server| server).await;
    let (client, base) = (fondaco::client::Client::new(), format!("{}/a2a", raw.url));
    let paused = client.execute(&base, &Execute::new("run", json!("ask Which?"))).await.unwrap();
    assert_eq!((paused.status, paused.output), (Status::Paused, Some(json!("Which?").into())));
    let done = client.resume(&base, &paused.pause_ids[0], json!("history")).await.unwrap();
    assert_eq!((done.status, done.output), (Status::Finished, Some(json!(">ask Which?|<Which?").into())));
    assert_eq!(client.resume(&base, &paused.pause_ids[0], json!("a")).await.unwrap().code.unwrap(), "run.not-paused");
    assert_eq!(client.resume(&base, "nothing", json!("a")).await.unwrap().code.unwrap(), "pause.unknown");

    let mut next = Execute::new("run", json!("ask And?"));
    next.thread_id = paused.thread_id.clone();
    let open = client.execute(&base, &next).await.unwrap();
    assert_eq!(client.cancel_thread(&base, &paused.thread_id.unwrap()).await.unwrap().status, Status::Cancelled);
    assert_eq!(state(&raw.get(&json!({"id": open.pause_ids[0]})).await), "CANCELED");
    next.thread_id = Some(new_id());
    assert_eq!(client.execute(&base, &next).await.unwrap().code.unwrap(), "run.unknown-thread");
    assert_eq!(client.cancel_thread(&base, "nothing").await.unwrap().code.unwrap(), "run.unknown-thread");
}

#[tokio::test]
async fn a_key_gives_one_run_and_keeps_it_through_a_disconnect() {
    let place = Place::sqlite();
    let (server, client) = place.serve(|server| server).await;
    let body =
        json!({"start": "run", "input": format!("mark {}; until {}; sign", place.path("runs"), place.path("go"))});
    let request = || post(&client, "execute", body.clone()).header("idempotency-key", "order-1");
    drop(request().header("accept", "text/event-stream").send().await.unwrap());
    drop(
        post(&client, "execute", json!({"start": "run", "input": "wait"}))
            .header("accept", "text/event-stream")
            .send()
            .await
            .unwrap(),
    );
    until_statuses(&server, &["running", "cancelled"]).await;
    place.write("go", "");
    let (first, second) = (answer(request()).await, answer(request()).await);
    assert_eq!((&first.1["status"], &first, place.read("runs")), (&json!("finished"), &second, ".".into()));

    let (_server, open) = Place::at("memory".into()).serve(|server| server.callers(Callers::Anonymous)).await;
    let (status, refusal) = answer(post(&open, "execute", body.clone()).header("idempotency-key", "order-1")).await;
    assert!(status == 400 && refusal["error"].as_str().unwrap().contains("random UUID"), "{refusal}");
}

#[tokio::test]
async fn results_events_and_refusals_have_the_sheets_shapes() {
    #[derive(serde::Deserialize, schemars::JsonSchema)]
    struct Order {
        cups: u8,
    }
    let agent = Agent::new("cafe").skill(Skill::new("price", async |Data(order): Data<Order>| Data([order.cups])));
    let (_server, typed) = serve(Server::new().agent(agent).store("memory")).await;
    let outcome = answer(post(&typed, "execute", json!({"input": {"cups": 2}}))).await.1;
    assert_eq!(
        [&outcome["status"], &outcome["finish"], &outcome["output"]],
        [&json!("finished"), &json!("output"), &json!([2])]
    );
    let (status, outcome) = answer(post(&typed, "execute", json!({"input": {"cups": "2"}}))).await;
    assert_eq!((status, &outcome["status"], &outcome["code"]), (200, &json!("failed"), &json!("dto.invalid")));

    let (_server, client) = Place::at("memory".into()).serve(|server| server).await;
    for body in [json!({"input": "say a"}), json!({"input": "say a", "start": "nothing"})] {
        let (status, refusal) = answer(post(&client, "execute", body)).await;
        assert_eq!((status, &refusal["code"]), (400, &json!("a2a.unknown-start")));
    }
    assert_eq!(answer(post(&client, "resume", json!([]))).await.0, 400);
    let outcome = answer(post(&client, "execute", json!({"start": "run", "input": "oops"}))).await.1;
    assert_eq!([&outcome["code"], &outcome["error"]], ["run.agent-error", "The agent failed."]);

    let request = post(&client, "execute", json!({"start": "run", "input": "progress Busy; say a; say b"}));
    let events = request.header("accept", "text/event-stream").send().await.unwrap().text().await.unwrap();
    let events = Vec::from_iter(events.lines().filter_map(|line| line.strip_prefix("data: ")?.parse::<Value>().ok()));
    let progress = |step, content| json!({"type": "progress", "payload": {"step": step, "content": content}});
    assert_eq!(events[..3], [progress("tool", "Busy"), progress("text", "a"), progress("text", "b")]);
    assert_eq!([&events[3]["type"], &events[3]["payload"]["result"]["output"]], ["finish", "ab"]);
}
