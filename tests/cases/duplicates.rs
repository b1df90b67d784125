//! Retries.

use std::time::Duration;

use fondaco::Callers;
use fondaco_tests::*;
use futures_util::future::join_all;
use serde_json::{Value, json};

on_each_store!(
    fifty_copies_and_a_restart_make_one_run,
    a_retried_answer_starts_one_turn,
    only_content_counts_and_other_content_is_a_conflict,
    a_stranger_repeats_only_its_own_exact_message,
    a_message_id_is_free_again_after_the_window,
);

async fn fifty_copies_and_a_restart_make_one_run(place: Place) {
    for settings in [json!({}), json!({"callers": "trusted"})] {
        place.write("runs", "");
        let sent = message(format!("mark {}; sleep 50; say once", place.path("runs")));
        let server = place.spawn(&settings);
        let mut tasks = join_all((0..25).map(|_| server.client.send(sent.clone()))).await;
        drop(server);
        let server = place.spawn(&settings);
        tasks.extend(join_all((0..24).map(|_| server.client.send(sent.clone()))).await);
        tasks.push(rebuild(&server.client.stream(sent).await.unwrap().rest().await));
        tasks.dedup();
        assert_eq!((tasks.len(), text(&tasks[0]).as_str(), place.read("runs").as_str()), (1, "once", "."));
    }
}

async fn a_retried_answer_starts_one_turn(place: Place) {
    let (_server, client) = place.serve(|server| server).await;
    let task = client.send(message("ask First?")).await;
    for (script, runs) in [("ask Second?", "."), ("say done", "..")] {
        let sent = reply_to(&task, format!("mark {}; sleep 30; {script}", place.path("runs")));
        let mut tasks = join_all((0..20).map(|_| client.send(sent.clone()))).await;
        tasks.push(client.send(sent).await);
        tasks.dedup();
        assert_eq!((tasks, place.read("runs").as_str()), (vec![client.get(&task).await], runs));
    }
}

async fn only_content_counts_and_other_content_is_a_conflict(place: Place) {
    let (_server, client) = place.serve(|server| server.callers(Callers::Trusted)).await;
    let send = async |rest: &str| {
        let message = format!(r#"{{"messageId":"1","role":"ROLE_USER",{rest}}}"#);
        let body = format!(r#"{{"jsonrpc":"2.0","id":1,"method":"SendMessage","params":{{"message":{message}}}}}"#);
        Client::answer(client.post().body(body)).await.map(|answer| answer["task"]["id"].clone())
    };
    let first =
        send(r#""parts":[{"data":{"a":1,"b":"é"}}],"metadata":{"skill":"mirror","traceparent":"1"}"#).await.unwrap();
    let renewed = r#""traceparent":"2","x402.payment.payload":{},"tenzro.a2a.envelope.signature":"s""#;
    let again = format!(r#""metadata":{{{renewed},"skill":"mirror"}},"parts":[{{"data":{{ "b":"\u00e9", "a":1 }}}}]"#);
    assert_eq!(send(&again).await, Ok(first));
    for other in [
        r#""parts":[{"data":{"a":2,"b":"é"}}],"metadata":{"skill":"mirror"}"#,
        r#""parts":[{"data":{"a":1,"b":"é"}}],"metadata":{"skill":"mirror","more":1}"#,
        r#""parts":[{"data":{"a":1,"b":"é"}}],"metadata":{"skill":"mirror"},"contextId":"elsewhere""#,
        r#""parts":[{"text":"{\"a\":1,\"b\":\"é\"}"}],"metadata":{"skill":"mirror"}"#,
    ] {
        let refusal = send(other).await.unwrap_err();
        assert!(refusal.code == -32602 && refusal.message.starts_with("message.messageId"), "{other}");
    }
    assert_eq!(client.call("ListTasks", json!({})).await.unwrap()["totalSize"], 1);
}

async fn a_stranger_repeats_only_its_own_exact_message(place: Place) {
    let proxy: std::net::IpAddr = [127, 0, 0, 9].into();
    let (server, client) = place.serve(|server| server.trust_proxy(proxy).callers(fondaco::Callers::Anonymous)).await;
    let (other, proxy) = ([127, 0, 0, 2].into(), Client::from_address(server.url(), Some(proxy)));
    let other = Client::from_address(server.url(), Some(other));
    let id = async |client: &Client, message: &Value, forwarded_for: &str| {
        let request =
            client.request("SendMessage", json!({"message": message})).header("X-Forwarded-For", forwarded_for);
        Client::answer(request).await.unwrap()["task"]["id"].take()
    };
    let sent = message("say a");
    let first = id(&client, &sent, "").await;
    assert_eq!(id(&client, &sent, "127.0.0.7").await, first);
    assert_eq!(id(&proxy, &sent, "127.0.0.7, 127.0.0.1").await, first);
    assert_ne!(id(&proxy, &sent, "127.0.0.1, 127.0.0.7").await, first);
    assert_ne!(id(&other, &sent, "127.0.0.1").await, first);
    assert_ne!(id(&client, &with(sent, "parts", json!([{"text": "say b"}])), "").await, first);
    let guessable = with(message("say a"), "messageId", "1");
    assert_ne!(id(&client, &guessable, "").await, id(&client, &guessable, "").await);
}

async fn a_message_id_is_free_again_after_the_window(place: Place) {
    for window in [Duration::ZERO, Duration::from_millis(200)] {
        let (server, client) = place.serve(|server| server.retention(|it| it.message_ids = window)).await;
        let sent = message("say a");
        let first = client.send(sent.clone()).await;
        tokio::time::sleep(window).await;
        assert_ne!(client.send(sent).await["id"], first["id"]);
        server.shutdown().await;
    }
}
