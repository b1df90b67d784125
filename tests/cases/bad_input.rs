//! Requests that must be refused, and leave nothing behind.

use std::time::Duration;

use fondaco::{ByteSize, Callers, Server};
use fondaco_tests::*;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

async fn assert_no_task(client: &Client) {
    assert_eq!(client.call("ListTasks", json!({})).await.unwrap()["totalSize"], 0);
}

fn trusting(server: Server) -> Server {
    server.callers(Callers::Trusted)
}

#[tokio::test]
async fn each_bad_request_gets_its_error() {
    let place = Place::sqlite();
    let (_server, client) = place.serve(trusting).await;
    let call = |method: &str, params: Value| {
        json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string()
    };
    let send = |key: &str, value: Value| call("SendMessage", json!({"message": with(message("say x"), key, value)}));
    let configured =
        |value: Value| call("SendStreamingMessage", json!({"message": message("say x"), "configuration": value}));
    let nested = |depth: usize| {
        send("parts", json!([{"data": "X"}])).replace("\"X\"", &("[".repeat(depth) + &"]".repeat(depth)))
    };
    let unknown = json!({"id": new_id()});
    for (body, code, mention) in [
        (String::new(), -32700, "Invalid JSON"),
        (r#"{"jsonrpc": "2.0", "id": 1,"#.into(), -32700, "Invalid JSON"),
        (call("GetTask", unknown.clone()) + "x", -32700, "trailing"),
        ("[]".into(), -32600, "one JSON-RPC request"),
        (format!("[{}]", call("GetTask", unknown.clone())), -32600, "one JSON-RPC request"),
        (r#"{"jsonrpc": "2.0", "method": "ListTasks"}"#.into(), -32600, "needs an id"),
        (r#"{"jsonrpc": "2.0", "id": {}, "method": "ListTasks"}"#.into(), -32600, "needs an id"),
        (r#"{"jsonrpc": "1.0", "id": 1, "method": "ListTasks"}"#.into(), -32600, "jsonrpc"),
        (r#"{"jsonrpc": "2.0", "id": 1, "method": 5}"#.into(), -32600, "method"),
        (nested(60), -32600, "deeper than 64"),
        (nested(100_000), -32600, "deeper than 64"),
        (call("Dance", json!({})), -32601, "not found"),
        (call("SendMessage", json!([])), -32602, "params: expected an object"),
        (call("SendMessage", json!({})), -32602, "missing field `message`"),
        (send("messageId", json!("")), -32602, "message.messageId"),
        (send("messageId", json!(7)), -32602, "message.messageId"),
        (send("contextId", json!("a\u{0}b")), -32602, "message.contextId"),
        (send("contextId", json!("c".repeat(257))), -32602, "message.contextId"),
        (send("role", json!("user")), -32602, "ROLE_USER"),
        (send("role", json!("ROLE_AGENT")), -32602, "message.role"),
        (send("parts", json!([])), -32602, "message.parts"),
        (send("parts", json!("x".repeat(1 << 20))), -32602, "message.parts"),
        (send("parts", json!([{"text": "a"}, {"text": 5}])), -32602, "message.parts[1].text"),
        (send("parts", vec![json!({"text": ""}); 10_001].into()), -32602, "over 10000 parts"),
        (send("extensions", vec![""; 10_001].into()), -32602, "over 10000 parts"),
        (send("metadata", json!({"k": "X"})).replace("\"X", "\"\\ud800"), -32602, "message.metadata.k"),
        (send("parts", json!([{"data": {"a": 9, "X": 1}}])).replace('X', "a"), -32602, "parts[0].data: an object has"),
        (send("parts", json!([{}])), -32602, "exactly one of"),
        (send("parts", json!([{"text": "a", "url": "b"}])), -32602, "exactly one of"),
        (send("parts", json!([{"raw": "***"}])), -32602, "message.parts[0].raw: expected base64"),
        (send("metadata", json!({"skill": "fly"})), -32602, "run, repeat, single"),
        (send("metadata", json!({"skill": 1})), -32602, "message.metadata.skill"),
        (send("metadata", json!({"fondaco.cause": "x"})), -32602, "only the server"),
        (send("taskId", json!("mine")), -32001, "not found"),
        (send("taskId", unknown["id"].clone()), -32001, "not found"),
        (configured(json!({"historyLength": -1})), -32602, "configuration.historyLength"),
        (configured(json!({"returnImmediately": "yes"})), -32602, "configuration.returnImmediately"),
        (configured(json!({"taskPushNotificationConfig": {"url": "x"}})), -32602, "url"),
        (call("GetTask", json!({})), -32602, "missing field `id`"),
        (call("GetTask", json!({"id": "ffffffff-ffff-ffff-ffff-ffffffffffff"})), -32001, "not found"),
        (call("GetTask", json!({"id": "x", "historyLength": 1.5})), -32602, "historyLength"),
        (call("CancelTask", unknown.clone()), -32001, "not found"),
        (call("SubscribeToTask", unknown.clone()), -32001, "not found"),
        (call("ListTasks", json!({"pageSize": 0})), -32602, "pageSize"),
        (call("ListTasks", json!({"pageSize": 101})), -32602, "pageSize"),
        (call("ListTasks", json!({"status": "done"})), -32602, "TASK_STATE_COMPLETED"),
        (call("ListTasks", json!({"statusTimestampAfter": "yesterday"})), -32602, "statusTimestampAfter"),
        (call("GetTaskPushNotificationConfig", unknown.clone()), -32602, "taskId"),
        (call("GetExtendedAgentCard", json!({})), -32004, "extended"),
    ] {
        let shown = body[..body.len().min(200)].to_owned();
        let refusal = Client::answer(client.post().body(body)).await.expect_err(&shown);
        assert!(
            (refusal.status, refusal.code) == (200, code) && refusal.message.contains(mention),
            "{shown}: {refusal:?}"
        );
        assert!(refusal.message.len() < 2100);
    }
    assert_eq!(Client::answer(client.post().body(b"{\"id\": \"\xff\"}".to_vec())).await.unwrap_err().code, -32700);
    assert_no_task(&client).await;
    Client::answer(client.post().body(format!("\u{feff}{}", nested(59)))).await.unwrap();
}

#[tokio::test]
async fn an_error_has_the_id_and_details_of_the_specification() {
    let place = Place::sqlite();
    let (_server, client) = place.serve(trusting).await;
    let request = json!({"jsonrpc": "2.0", "id": "abc", "method": "ListTasks", "params": {"pageSize": 0}});
    let response: Value = client.post().json(&request).send().await.unwrap().json().await.unwrap();
    let details = json!([
        {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": "INVALID_PARAMS", "domain": "a2a-protocol.org"},
        {
            "@type": "type.googleapis.com/google.rpc.BadRequest",
            "fieldViolations": [{"field": "pageSize", "description": "must be from 1 to 100"}]
        }
    ]);
    assert_eq!((&response["id"], &response["error"]["data"]), (&json!("abc"), &details));
}

#[tokio::test]
async fn versions_content_types_hosts_and_origins_are_checked() {
    let place = Place::sqlite();
    let (_server, client) = place.serve(|server| trusting(server).allow_host("agents.internal")).await;
    let body = json!({"jsonrpc": "2.0", "id": 1, "method": "ListTasks"}).to_string();
    for (name, value, expected) in [
        ("a2a-version", "0.3", Some((200, -32009))),
        ("a2a-version", "", Some((200, -32009))),
        ("a2a-version", "1.01", Some((200, -32009))),
        ("a2a-version", "1.0.1", None),
        ("content-type", "text/plain", Some((415, -32005))),
        ("content-type", "text/plain; application/json", Some((415, -32005))),
        ("content-type", "Application/JSON; charset=utf-8", None),
        ("host", "rebound.example", Some((403, -32600))),
        ("host", "localhost.example:80", Some((403, -32600))),
        ("host", "Agents.Internal:8080", None),
        ("host", "[::1]:3002", None),
        ("origin", "https://page.example", Some((403, -32600))),
        ("origin", "http://127.0.0.1:1", Some((403, -32600))),
        ("origin", "null", Some((403, -32600))),
        ("origin", &client.url, None),
    ] {
        let mut request = client.post().body(body.clone()).build().unwrap();
        request.headers_mut().insert(name, value.parse().unwrap());
        let answer = Client::answer(reqwest::RequestBuilder::from_parts(client.http.clone(), request)).await;
        assert_eq!(answer.err().map(|refusal| (refusal.status, refusal.code)), expected, "{name}: {value}");
    }
    let at_root =
        client.http.post(format!("{}/?A2A-Version=1.0", client.url)).header("content-type", "application/json");
    Client::answer(at_root.body(body)).await.unwrap();
    for (path, status) in [("/a2a", 405), ("/nothing", 404), ("/agents/nobody/health", 404), ("/health", 200)] {
        assert_eq!(client.http.get(format!("{}{path}", client.url)).send().await.unwrap().status(), status, "{path}");
    }
}

async fn connect(client: &Client, framing: &str) -> TcpStream {
    let mut socket = TcpStream::connect(client.url.trim_start_matches("http://")).await.unwrap();
    let head = "POST / HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nA2A-Version: 1.0\r\nConnection: close\r\n";
    socket.write_all(format!("{head}{framing}").as_bytes()).await.unwrap();
    socket
}

async fn answer_on(socket: &mut (impl AsyncReadExt + Unpin)) -> String {
    let mut answer = vec![0; 4096];
    let length = tokio::time::timeout(Duration::from_secs(30), socket.read(&mut answer)).await.unwrap().unwrap_or(0);
    String::from_utf8_lossy(&answer[..length]).into()
}

#[tokio::test(flavor = "multi_thread")]
async fn an_oversized_body_gets_a_size_error_however_it_is_sent() {
    let place = Place::sqlite();
    let (_server, client) = place.serve(trusting).await;
    let body = json!({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message("x".repeat(40 << 20))}});
    let body = body.to_string();
    for (framing, sent) in [
        (format!("Content-Length: {}\r\n\r\n", body.len()), body.as_str()),
        (format!("Transfer-Encoding: chunked\r\n\r\n{:x}\r\n", body.len()), body.as_str()),
        ("Content-Length: 99999999999\r\nExpect: 100-continue\r\n\r\n".into(), ""),
    ] {
        let mut socket = connect(&client, &framing).await;
        // Like most clients, this one sends everything before it reads.
        socket.write_all(sent.as_bytes()).await.unwrap();
        let answer = answer_on(&mut socket).await;
        assert!(answer.starts_with("HTTP/1.1 413") && answer.contains("limit of 16.0 MiB"), "{framing}: {answer}");
    }
    assert_no_task(&client).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_or_stalled_sender_is_cut_off() {
    let place = Place::sqlite();
    let (_server, client) =
        place.serve(|server| trusting(server).limits(|it| it.read_timeout = Duration::from_millis(500))).await;
    let (mut in_head, mut in_body) =
        (connect(&client, "Content-").await, connect(&client, "Content-Length: 99\r\n\r\n{").await);
    let after_a_burst = format!("Content-Length: 9999999\r\n\r\n{}", " ".repeat(9_000_000));
    let (mut dripping, mut drip) = connect(&client, &after_a_burst).await.into_split();
    tokio::spawn(async move {
        while drip.write_all(b" ").await.is_ok() {
            tokio::time::sleep(Duration::from_millis(70)).await;
        }
    });
    assert!(answer_on(&mut dripping).await.starts_with("HTTP/1.1 408"));
    assert!(answer_on(&mut in_body).await.starts_with("HTTP/1.1 408"));
    assert_eq!(answer_on(&mut in_head).await, "");
    assert_no_task(&client).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn input_memory_and_connections_are_bounded() {
    let place = Place::sqlite();
    let small = |it: &mut fondaco::Limits| (it.request_size, it.input_memory) = (ByteSize::kb(100), ByteSize::kb(200));
    let (server, client) = place.serve(|server| server.limits(small)).await;
    let heavy = || message(format!("wait;{}", " ".repeat(90_000)));
    let held = [client.start(heavy()).await, client.start(heavy()).await];
    assert_eq!(client.try_start(heavy()).await.unwrap_err().status, 503);
    while client.try_start(message("wait")).await.is_ok() {}
    for task in &held {
        client.cancel(task).await.unwrap();
    }
    client.start(heavy()).await;
    drop(server);

    let place = Place::sqlite();
    let (_server, client) = place.serve(|server| server.limits(|it| it.connections = 1)).await;
    let first = connect(&client, "").await;
    assert_eq!(client.health().await, 0);
    drop(first);
    eventually("room for a connection", async || (client.health().await == 200).then_some(())).await;
}

#[tokio::test]
async fn a_proxy_on_this_machine_lets_nobody_into_a_server_with_no_auth() {
    let (_server, client) = Place::at("memory".into()).serve(|server| server).await;
    for header in ["forwarded", "x-forwarded-for", "x-real-ip"] {
        let request = client.request("SendMessage", json!({"message": message("say x")})).header(header, "192.0.2.1");
        assert!(Client::answer(request).await.unwrap_err().message.contains("auth.callers"));
    }
}
