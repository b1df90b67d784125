//! Standing in front of another A2A agent.

use axum::response::IntoResponse;
use fondaco_tests::*;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::strangers::{agent, events, result};

on_each_store!(a_running_task_is_followed_again_after_each_restart);

fn front(place: &Place, upstream: &str, more: &str) -> Process {
    let limits = "limits = { lease = \"1s\", shutdown_grace = \"0s\", task_size = \"5MB\" }";
    let config = format!("listen = \"127.0.0.1:0\"\n{limits}\n[agents.a]\na2a = {upstream:?}\n{more}");
    place.write("fondaco.toml", config);
    Process::serve(place.command("fondaco").args(["serve", "--store", &place.store]))
}

fn upstream() -> (Place, Process) {
    let place = Place::sqlite();
    let server = place.spawn(&json!({"callers": "trusted"}));
    (place, server)
}

async fn tasks_of(upstream: &Process) -> Vec<Value> {
    upstream.client.call("ListTasks", json!({})).await.unwrap()["tasks"].as_array().unwrap().clone()
}

#[tokio::test]
async fn skills_turns_and_conversations_pass_through_under_ids_of_their_own() {
    let (place, (_there, upstream)) = (Place::sqlite(), upstream());
    let server = front(&place, &upstream.client.url, "skills.mirror.description = \"Ours\"");
    let (client, card) = (&server.client, server.client.card().await);
    assert_eq!(
        json!([card["name"], card["skills"][0]["id"], card["skills"][6]["description"]]),
        json!(["scripted", "run", "Ours"])
    );

    let events = client.stream(message("progress Soon; count 3; put side s; ask Size?")).await.unwrap().rest().await;
    let first = rebuild(&events);
    assert_eq!((state(&first), status_text(&first), text(&first).as_str()), ("INPUT_REQUIRED", "Size?", "0,1,2,s"));
    assert!(events.iter().any(|(_, event)| status_text(&event["statusUpdate"]) == "Soon"));
    let first = client.send(reply_to(&first, "ask Size?")).await;
    let first = client.send(reply_to(&first, "put side t; say !")).await;
    assert_eq!((state(&first), text(&first).as_str()), ("COMPLETED", "0,1,2,t!"));

    let follow_up = with(message("context"), "contextId", first["contextId"].clone());
    let follow_up = with(follow_up, "referenceTaskIds", json!([first["id"], new_id()]));
    let follow_up = with(follow_up, "metadata", json!({"x402.payment.payload": "money", "mood": "calm"}));
    let second = client.send(follow_up).await;
    assert!(text(&second).starts_with(">progress Soon"));
    let theirs = tasks_of(&upstream).await;
    let passed_on = &theirs[0]["history"][0];
    assert_eq!(passed_on["referenceTaskIds"], json!([theirs[1]["id"]]));
    assert_eq!(passed_on["metadata"], json!({"mood": "calm", "skill": "run"}));
    for (seen, secrets) in [(json!(theirs), [&first, &second]), (json!([first, second]), [&theirs[0], &theirs[1]])] {
        for secret in
            secrets.iter().flat_map(|task| [&task["id"], &task["contextId"], &task["history"][0]["messageId"]])
        {
            assert!(!seen.to_string().contains(secret.as_str().unwrap()));
        }
    }
    assert_eq!(text(&client.send(message("context")).await), "");

    for (script, ended, words) in
        [("reject No", "REJECTED", "No"), ("fail Oh", "FAILED", "Oh"), ("auth Who", "AUTH_REQUIRED", "Who")]
    {
        let task = client.send(message(script)).await;
        assert_eq!((state(&task), status_text(&task)), (ended, words));
    }
    let refused = client.send(message(format!("@narrow {}", "x".repeat(300)))).await;
    assert!(state(&refused) == "REJECTED" && status_text(&refused).contains("at most 200"));
    let reply = client.call("SendMessage", json!({"message": message("@chat reply hi")})).await.unwrap();
    assert_eq!(reply["message"]["parts"], json!([{"text": "hi"}]));
}

#[tokio::test]
async fn a_cancel_or_a_time_out_reaches_the_upstream_task_whatever_its_state() {
    let (place, (there, upstream)) = (Place::sqlite(), upstream());
    let server = front(&place, &upstream.client.url, "skills.repeat.timeout = \"1s\"");
    let client = &server.client;
    client.cancel(&client.start(message("wait")).await).await.unwrap();
    client.cancel(&client.send(message("ask Size?")).await).await.unwrap();
    assert!(status_text(&client.send(message("@repeat wait")).await).contains("did not finish"));

    // This one is canceled before the upstream has shown its task.
    let (context, go) = (new_id(), there.path("go"));
    let unseen = client.send(with(message(format!("@chat until {go}; say a; wait")), "contextId", context.as_str()));
    let canceling = async {
        eventually("the upstream task", async || (tasks_of(&upstream).await.len() == 4).then_some(())).await;
        client
            .cancel(&client.call("ListTasks", json!({"contextId": context})).await.unwrap()["tasks"][0])
            .await
            .unwrap();
        there.write("go", "");
    };
    assert_eq!(state(&tokio::join!(unseen, canceling).0), "CANCELED");
    let all_canceled = async || tasks_of(&upstream).await.iter().all(|task| state(task) == "CANCELED").then_some(());
    eventually("the upstream's cancels", all_canceled).await;
}

async fn a_running_task_is_followed_again_after_each_restart(place: Place) {
    let (there, upstream) = upstream();
    let mut server = front(&place, &upstream.client.url, "");
    let steps: String = (0..5).map(|step| format!("say {step}; until {};", there.path(&step.to_string()))).collect();
    let task = server.client.send(message(format!("mark {}; say a; ask Go?", there.path("runs")))).await;
    server.client.start(reply_to(&task, format!("mark {}; {steps} ask More?", there.path("runs")))).await;
    for step in 0..5 {
        server.client.until(&task, |task| text(task) == "a01234"[..step + 2]).await;
        server.signal(if step == 1 { Signal::TERM } else { Signal::KILL });
        server.exit().await;
        // The upstream goes on while we are away, and the last time it pauses.
        there.write(&step.to_string(), "");
        server = front(&place, &upstream.client.url, "");
    }
    assert_eq!(status_text(&server.client.settled(&task).await), "More?");
    let task = server.client.send(reply_to(&task, "say z")).await;
    assert_eq!((state(&task), text(&task).as_str(), there.read("runs").as_str()), ("COMPLETED", "a01234z", ".."));
}

#[tokio::test]
async fn an_upstream_that_dies_or_freezes_fails_its_tasks_and_they_keep_their_output() {
    for ending in [Signal::KILL, Signal::STOP] {
        let (place, (_there, upstream)) = (Place::sqlite(), upstream());
        let server = front(&place, &upstream.client.url, "max_silence = \"2s\"");
        let task = server.client.until(&server.client.start(message("say a; wait")).await, |it| text(it) == "a").await;
        let theirs = tasks_of(&upstream).await;
        upstream.signal(ending);
        for (task, kept) in
            [(server.client.settled(&task).await, "a"), (server.client.send(message("say b")).await, "")]
        {
            assert_eq!((state(&task), status_text(&task), text(&task).as_str()), ("FAILED", "The agent failed.", kept));
            server.logged(&task, "the agent").await;
        }
        assert!(!server.log().contains(theirs[0]["id"].as_str().unwrap()));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_upstream_gets_our_credentials_alone_and_its_nonsense_stays_in_the_log() {
    let error = json!({"jsonrpc": "2.0", "id": 1, "error": {"code": -32603, "message": "hunter2"}}).to_string();
    let chunk =
        json!({"artifactUpdate": {"taskId": "t", "append": true, "artifact": {"parts": [{"text": "x".repeat(9000)}]}}});
    let chunk = format!("data: {}\n\n", result(chunk)).into_bytes();
    for (body, said, cause) in [
        (Ok("<html>".to_owned()), "The agent failed.", "not JSON-RPC"),
        (Ok(error), "The agent failed.", "hunter2"),
        (Ok(result(json!({"task": {}}))), "The agent failed.", "no id"),
        (Err(chunk), "The output passed the limit of 4.8 MiB.", "limit"),
        (Err(b": nothing\n".repeat(1000)), "The agent failed.", "too large"),
    ] {
        let place = Place::sqlite();
        let answer = move || {
            body.clone().map_or_else(|again| events(futures_util::stream::repeat(again)), IntoResponse::into_response)
        };
        let (url, seen) = agent(answer).await;
        let server = tokio::task::block_in_place(|| front(&place, &url, "headers.authorization = \"Bearer ours\""));
        let request = server.client.request("SendMessage", json!({"message": message("x")}));
        let task = Client::answer(request.header("authorization", "Bearer theirs")).await.unwrap()["task"].take();
        assert_eq!(status_text(&task), said);
        server.logged(&task, cause).await;
        assert!(seen.lock().unwrap().iter().all(|(_, credentials)| credentials.as_deref() == Some("Bearer ours")));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sloppy_card_is_imported_and_an_upstream_may_name_its_own_contexts() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let card = json!({
        "name": "old", "url": "http://0.0.0.0:9/rpc", "protocolVersion": "0.3.0", "defaultInputModes": ["text"],
        "skills": [{"id": "Say it"}, {"id": "Say/it"}, {"id": "é"}]
    });
    let rpc = async |body: String| {
        let sent = body.parse::<Value>().unwrap()["params"]["message"].take();
        let context = match sent["contextId"].as_str() {
            None => format!("theirs-{}", new_id()),
            Some(own) if own.starts_with("theirs-") => own.into(),
            Some(_) => return json!({"error": {"code": -32602, "message": "Unknown contextId"}}).to_string(),
        };
        let parts = json!([{"kind": "text", "text": format!("{} {context}", sent["metadata"]["skill"])}]);
        result(json!({"kind": "message", "messageId": "m", "role": "agent", "contextId": context, "parts": parts}))
    };
    let routes = axum::Router::new().route("/rpc", axum::routing::post(rpc)).fallback(async move || card.to_string());
    tokio::spawn(axum::serve(listener, routes).into_future());
    let place = Place::sqlite();
    let server = tokio::task::block_in_place(|| front(&place, &url, ""));
    let card = server.client.card().await;
    assert_eq!([0, 1, 2].map(|place| card["skills"][place]["id"].as_str().unwrap()), ["Say-it", "Say-it-", "skill-"]);

    let first = server.client.send(message("@Say-it- a")).await;
    assert!(status_text(&first).starts_with("\"Say/it\" theirs-"), "{first}");
    let second = server.client.send(with(message("@Say-it- b"), "contextId", first["contextId"].clone())).await;
    assert_eq!(status_text(&second), status_text(&first));
    assert_ne!(status_text(&server.client.send(message("@Say-it- c")).await), status_text(&first));
}

#[tokio::test]
async fn a_task_that_went_on_by_itself_is_caught_up_with_and_its_id_stays_hidden() {
    let (place, (_there, upstream)) = (Place::sqlite(), upstream());
    let server = front(&place, &upstream.client.url, "");
    let paused = server.client.send(message("auth Sign in")).await;
    let theirs = tasks_of(&upstream).await.remove(0);
    let id = theirs["id"].as_str().unwrap();
    upstream.client.send(reply_to(&theirs, format!("put {id}-result done; fail {id} broke"))).await;
    let task = server.client.send(reply_to(&paused, "say I have")).await;
    assert_eq!((text(&task).as_str(), status_text(&task)), ("done", "task broke"));
    assert!(!task.to_string().contains(id));
}
