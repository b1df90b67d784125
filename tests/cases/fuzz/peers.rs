//! The readers that are behind a socket. A server must give an answer that blames nothing on itself, and a client must return.

use std::sync::{Arc, Mutex};

use base64::engine::general_purpose::STANDARD;
use fondaco::client;
use fondaco_tests::*;
use reqwest::header::HeaderValue;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{samples::*, *};
use crate::doors::{DOORS, post, rpc};

on_each_store!(every_door_of_a_server);

async fn every_door_of_a_server(place: Place) {
    let root = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
    let config = format!(
        "listen = '127.0.0.1:0'\nstore = '{}'\nauth.callers = 'trusted'\nlimits.webhooks_per_task = 0\npayments = {{ network = 'base', prepaid = true }}\n\
         [agents.a]\nworker = ['python3', '{root}/tests/workers/fuzzed.py']\nenv.PYTHONPATH = '{root}/packages/python'\nskills.paid.price = '$1'",
        place.store
    );
    place.write("fondaco.toml", config);
    let server = Process::serve(place.command("fondaco").arg("serve"));
    let (client, payments) = (&server.client, payments().await);
    let task = client.send(message("hi")).await["id"].take();
    let mut requests =
        Vec::from_iter(calls(&task).into_iter().map(|(method, params)| ("/a2a".to_owned(), rpc(method, params))));
    requests.extend(["mirror", "paid"].into_iter().flat_map(|skill| DOORS.map(|door| door.request(skill, "hi"))));
    let paying = with(message("hi"), "metadata", json!({"skill": "paid", "x402.payment.payload": payments[0]}));
    requests.extend(
        [message_of_all_parts(), paying].map(|message| ("/rest/message:send".into(), json!({"message": message}))),
    );
    let claims = crate::mesh::envelopes::claims(&Value::Null);
    let headers = [
        ("agboss-mesh", crate::mesh::envelopes::unsigned(&with(claims, "audience", "a")).await),
        ("payment-signature", STANDARD.encode(payments[0].to_string())),
        ("traceparent", format!("00-{}-{}-01", "a".repeat(32), "b".repeat(16))),
        ("a2a-extensions", "urn:a, urn:b".into()),
        ("idempotency-key", new_id()),
        ("last-event-id", "1".into()),
        ("host", "localhost:1".into()),
    ];
    let task = task.as_str().unwrap();
    let reads = [
        format!("/rest/tasks/{task}?historyLength=1"),
        format!("/rest/v1/tasks/{task}/pushNotificationConfigs/w"),
        format!("/tasks/{task}/subscribe"),
        "/rest/tasks?pageSize=1&statusTimestampAfter=2020-01-01T00:00:00Z&contextId=c&pageToken=AAAA".into(),
        "/tasks?limit=1&offset=1&status=running,completed&contextId=c".into(),
        "/agents/a/.well-known/agent-card.json?signed=1".into(),
    ];
    let (mut fuzzer, mut served) = (Fuzzer::new(requests.iter().map(|it| it.1.clone()).collect()), 0);
    for _ in Fuzzer::rounds(800) {
        let ((path, body), (name, value), read) = (fuzzer.pick(&requests), fuzzer.pick(&headers), fuzzer.pick(&reads));
        let fresh: Value = body
            .to_string()
            .replace(body["params"]["message"]["messageId"].as_str().unwrap_or("\0"), &new_id())
            .parse()
            .unwrap();
        let (mut request, input) = match fuzzer.random.random_range(0..6) {
            0 => (client.http.get(format!("{}/{}", client.url, fuzzer.text(&read[1..]))), String::new()),
            1 => (
                post(client, path, &fresh).headers(
                    HeaderValue::try_from(fuzzer.text(value))
                        .map(|it| (name.parse().unwrap(), it))
                        .into_iter()
                        .collect(),
                ),
                String::new(),
            ),
            _ => Some(fuzzer.json(&fresh)).map(|json| (post(client, path, &fresh).body(json.clone()), json)).unwrap(),
        };
        if !body["method"].as_str().is_some_and(|method| method.contains('/')) {
            request = request.header("a2a-version", "1.0");
        }
        let described = format!("{request:?} {input}");
        let _trying = Trying(&described);
        let (status, answer) = crate::doors::answer(request).await;
        assert!(
            status < 500 && !answer.contains("Internal error") && !answer.contains("The agent failed"),
            "{status} {answer}"
        );
        served += usize::from(answer.to_lowercase().contains("completed"));
    }
    assert!(served > 80 && !server.log().contains("panicked"), "{served}");
}

#[tokio::test]
async fn a_client_of_a_server_that_spoils_its_answers() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, next) =
        (format!("http://{}", listener.local_addr().unwrap()), Arc::new(Mutex::new([Vec::new(), Vec::new()])));
    let shared = next.clone();
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            let mut request = [0; 4096];
            let _ = socket.read(&mut request).await;
            let answer = shared.lock().unwrap()[usize::from(!request.starts_with(b"GET /card"))].clone();
            let _ = socket.write_all(&answer).await;
        }
    });
    let framed = |kind: &str, body: &str| {
        let head = format!(
            "HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nCache-Control: max-age=0\r\nRetry-After: 0\r\nConnection: close"
        );
        format!("{head}\r\nTransfer-Encoding: chunked\r\n\r\n{:x}\r\n{body}\r\n0\r\n\r\n", body.len()).into_bytes()
    };
    let interfaces = [("JSONRPC", "1.0"), ("JSONRPC", "0.3"), ("HTTP+JSON", "1.0")];
    let card = |(binding, version)| json!({"name": "a", "capabilities": {"streaming": true}, "supportedInterfaces": [{"url": "/rpc", "protocolBinding": binding, "protocolVersion": version}]});
    let entrypoints =
        json!({"name": "a", "url": url, "skills": [{"id": "a"}], "entrypoints": {"a": {"streaming": true}}});
    let cards = Vec::from_iter(interfaces.map(card).into_iter().chain([entrypoints]));
    let mut samples =
        Vec::from_iter(answers().into_iter().flat_map(|it| [json!({"jsonrpc": "2.0", "id": 1, "result": it}), it]));
    samples.extend([
        json!({"jsonrpc": "2.0", "id": 1, "error": {"code": -32001, "message": "m", "data": [{"reason": "TASK_NOT_FOUND", "metadata": {"code": "c"}}]}}),
        json!({"run_id": "r", "taskId": "t", "status": "succeeded", "kind": "run-end", "output": {"text": "x"}, "result": {"output": 1}, "usage": {"total_tokens": 1}}),
    ]);
    let (mut fuzzer, mut answered) = (Fuzzer::new(samples.clone()), 0);
    let caller = client::Client::builder().retries(0).timeout(std::time::Duration::from_millis(50)).build();
    for _ in Fuzzer::rounds(600) {
        let (card, sample, streams) = (fuzzer.pick(&cards), fuzzer.pick(&samples), fuzzer.random.random());
        let json = fuzzer.json(sample);
        let answer = if streams {
            framed("text/event-stream", &format!(": hi\r\nid: 1\ndata: {json}\n\n"))
        } else {
            framed("application/json", &json)
        };
        let answer = if fuzzer.random.random_ratio(1, 4) { fuzzer.bytes(&answer) } else { answer };
        let described = format!("{card} {}", String::from_utf8_lossy(&answer));
        let _trying = Trying(&described);
        *next.lock().unwrap() = [framed("application/json", &card.to_string()), answer];
        let agent = caller.discover(&format!("{url}/card")).await.unwrap();
        answered += usize::from(match streams {
            true => async { agent.stream(client::message("x")).await?.next().await }.await.is_ok(),
            false => agent.send(client::message("x")).await.is_ok() | agent.get("t").await.is_ok(),
        });
    }
    assert!(answered > 20, "{answered}");
}
