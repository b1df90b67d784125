//! HTTP endpoints as skills.

use std::{convert::Infallible, sync::Arc};

use axum::{
    Router,
    body::Body,
    extract::Path,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::post,
};
use fondaco_tests::*;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::Notify;

/// `/seen` shows the request. `/say` answers as the text says: a status, a media type and chunks, with `|` between.
/// The chunk `wait` waits for the `Notify`, and `cut` breaks the connection.
async fn serve(place: &Place) -> (Process, Arc<Notify>) {
    let (listener, go) = (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(Notify::new()));
    let (url, waiting) = (format!("http://{}", listener.local_addr().unwrap()), go.clone());
    let answer = async move |Path(route): Path<String>, headers: HeaderMap, body: String| -> Response {
        let body: Value = body.parse().unwrap();
        if route == "seen" {
            let headers: Value = headers.iter().map(|(name, value)| (name.as_str(), value.to_str().unwrap())).collect();
            return ([("content-type", "application/json")], json!([headers, body]).to_string()).into_response();
        }
        let mut script: Vec<_> = body["text"].as_str().unwrap().split('|').map(String::from).collect();
        let chunks = stream::iter(script.split_off(2)).then(move |chunk| {
            let waiting = waiting.clone();
            async move {
                tokio::task::yield_now().await;
                match chunk.as_str() {
                    "wait" => Ok((waiting.notified().await, String::new()).1),
                    "cut" => Err("cut"),
                    _ => Ok(chunk),
                }
            }
        });
        let endless = stream::repeat(Ok::<_, Infallible>("x".repeat(10_000)));
        let Ok(status) = script[0].parse::<StatusCode>() else {
            return match script[0].as_str() {
                "flood" => ([("content-type", &script[1])], Body::from_stream(endless)).into_response(),
                _ => std::future::pending().await,
            };
        };
        (status, [("content-type", &script[1])], Body::from_stream(chunks)).into_response()
    };
    tokio::spawn(axum::serve(listener, Router::new().route("/{route}", post(answer))).into_future());
    place.write("in.json", r#"{"required": ["city"]}"#);
    let closed = closed_url();
    let config = format!(
        r#"listen = "127.0.0.1:0"
        limits.task_size = "1MB"
        [agents.a.skills]
        say = {{ http = "{url}/say" }}
        brief = {{ http = "{url}/say", max_silence = "300ms" }}
        pick = {{ http = "{url}/say", select = "/choices/0/text" }}
        seen = {{ http = "{url}/seen", headers = {{ X-Key = "env:KEY" }} }}
        typed = {{ http = "{url}/seen", input_schema = "in.json" }}
        gone = {{ http = "{closed}/secret-path" }}"#
    );
    place.write("fondaco.toml", config);
    (Process::serve(place.command("fondaco").arg("serve").env("KEY", "k")), go)
}

#[tokio::test(flavor = "multi_thread")]
async fn an_endpoint_gets_the_turn_and_nothing_that_opens_it() {
    let place = Place::sqlite();
    let (server, _) = serve(&place).await;
    let sent = with(message(""), "parts", json!([{"text": "hi"}, {"data": [1]}]));
    let sent = with(sent, "metadata", json!({"skill": "seen", "x402.payment.payload": "money"}));
    let request = server.client.request("SendMessage", json!({"message": sent})).header("authorization", "Bearer mine");
    let task = Client::answer(request).await.unwrap()["task"].take();
    let [headers, body] = task["artifacts"][0]["parts"][0]["data"].as_array().unwrap().as_slice() else {
        panic!("{task}")
    };
    let expected = json!({
        "skill": "seen", "text": "hi", "parts": [{"data": [1]}], "metadata": {"skill": "seen"},
        "conversation": body["conversation"], "caller": {"tenant": "", "owner": "", "values": {}, "trustedPeer": false}
    });
    assert_eq!((body, &headers["x-key"], &headers["authorization"]), (&expected, &json!("k"), &Value::Null));
    assert!(headers["idempotency-key"].is_string());
    for id in ["id", "contextId"] {
        assert!(!task["artifacts"].to_string().contains(task[id].as_str().unwrap()));
    }
    let typed = server.client.send(message(r#"@typed {"city": "Venice"}"#)).await;
    assert_eq!(typed["artifacts"][0]["parts"][0]["data"][1], json!({"city": "Venice"}));
}

#[tokio::test(flavor = "multi_thread")]
async fn each_kind_of_answer_becomes_its_parts() {
    let place = Place::sqlite();
    let (server, _) = serve(&place).await;
    let choice = |text: &str| format!("data: {}\n\n", json!({"choices": [{"text": text}]}));
    for (script, parts) in [
        ("200|application/json|\u{feff}{\"a\":\n|9007199254740993}".into(), json!([{"data": {"a": 9007199254740993_u64}}])),
        ("201|Application/JSON; charset=utf-8|\"hi\"".into(), json!([{"text": "hi"}])),
        ("200|application/x-ndjson|{\"a\":|1}\r\n\n\"b\"".into(), json!([{"data": {"a": 1}}, {"text": "b"}])),
        ("200|image/png|PN|G".into(), json!([{"raw": "UE5H", "filename": "output", "mediaType": "image/png"}])),
        ("204|application/json".into(), Value::Null),
        (
            "200|text/event-stream|: hi\r\n\r\ndata: 1\r\rdata:  a|\ndata: b\n\ndata: {\"c\":1}\n\ndata: [DONE]\n\n|wait".into(),
            json!([{"text": "1"}, {"text": " a\nb"}, {"data": {"c": 1}}]),
        ),
        (format!("@pick 200|text/event-stream|data: {{}}\n\n{}{}", choice(""), choice("12")), json!([{"text": "12"}])),
        (
            format!("@pick 200|text/event-stream|event: ping\ndata: 1\n\nevent: end\ndata: bye\n\ndata: {{\"error\": false}}\n\n{}data: [DONE]", choice("a")),
            json!([{"text": "a"}]),
        ),
        ("200|text/event-stream|data: { \"a\": 1 }\n\n".into(), json!([{"data": {"a": 1}}])),
        ("@pick 200|application/json|{\"choices\": [{\"text\": \"a\"}]}".into(), json!([{"text": "a"}])),
    ] {
        let task = server.client.send(message(&script)).await;
        assert_eq!((state(&task), &task["artifacts"][0]["parts"]), ("COMPLETED", &parts), "{script}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_selected_number_is_not_rounded() {
    let (place, number) = (Place::sqlite(), "123456789012345678901234567890.5");
    let (server, _) = serve(&place).await;
    let script = format!("@pick 200|application/json|{{\"choices\": [{{\"text\": {number}}}]}}");
    let answer = server.client.request("SendMessage", json!({"message": message(script)})).send().await.unwrap();
    assert!(answer.text().await.unwrap().contains(&format!("\"data\":{number}")));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_answer_is_relayed_as_it_comes() {
    let place = Place::sqlite();
    let (server, go) = serve(&place).await;
    for script in [
        "text/plain|a|wait|b",
        "text/event-stream|data: a\n\n|wait|data: b\n\n",
        "application/jsonl|\"a\"\n|wait|\"b\"",
    ] {
        let task = server
            .client
            .until(&server.client.start(message(format!("200|{script}"))).await, |it| text(it) == "a")
            .await;
        go.notify_one();
        assert_eq!(text(&server.client.settled(&task).await), "ab");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_broken_endpoint_fails_its_task_and_only_the_log_says_why() {
    let place = Place::sqlite();
    let (server, _) = serve(&place).await;
    const FAILED: &str = "The agent failed.";
    for (script, said, cause) in [
        ("500|text/plain|hunter2", FAILED, "500 Internal Server Error: hunter2"),
        ("302|text/plain", FAILED, "302"),
        ("422|text/plain|hunter2", "The agent did not accept the input (HTTP 422).", "hunter2"),
        ("200|application/json|<html>", FAILED, "not JSON"),
        ("200|text/plain|a|cut", FAILED, "was lost"),
        ("200|text/event-stream|event: error\ndata: hunter2\n\n", FAILED, "hunter2"),
        ("@pick 200|text/event-stream|data: {\"error\": \"hunter2\"}\n\n", FAILED, "hunter2"),
        ("@pick 200|text/event-stream|data: {}\n\n", FAILED, "nothing at `select`"),
        ("200|text/event-stream|data: a\n\ndata: b", FAILED, "inside an event"),
        ("@brief hang|", FAILED, "silent for 300ms"),
        ("@brief 200|text/plain|a|wait", FAILED, "silent for 300ms"),
        ("@gone x", FAILED, "cannot be reached"),
        ("flood|text/plain", "The output passed the limit of 976.6 KiB.", "limit"),
        ("flood|application/json", "The output passed the limit of 976.6 KiB.", "limit"),
        ("flood|text/event-stream", FAILED, "no output in it"),
        ("flood|application/x-ndjson", FAILED, "no output in it"),
    ] {
        let task = server.client.send(message(script)).await;
        assert_eq!(status_text(&task), said, "{script}");
        server.logged(&task, cause).await;
    }
    assert!(!server.log().contains("secret-path"));
}
