//! Sending, pausing, failing and cancelling.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::STANDARD};
use fondaco::{ByteSize, Callers};
use fondaco_tests::*;
use futures_util::{StreamExt, future::join_all, stream};
use rand::{Rng, RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

on_each_store!(
    a_send_blocks_or_returns_at_once,
    a_direct_reply_is_a_message_and_no_task,
    turns_keep_their_state_and_history,
    an_agent_sees_its_context_and_no_other,
    a_failure_shows_only_what_the_agent_meant_to_show,
    twenty_messages_to_one_task_start_one_turn,
    a_cancel_stops_a_running_queued_paused_or_busy_task,
    a_cancel_and_a_completion_have_one_winner,
    a_skill_keeps_to_its_concurrency_time_and_sizes,
    a_full_server_refuses_at_once_and_recovers,
    numbers_keep_every_digit,
    a_ten_megabyte_file_makes_the_round_trip,
    expired_tasks_are_deleted_and_running_ones_are_not,
);

async fn a_send_blocks_or_returns_at_once(place: Place) {
    let (_server, client) = place.serve(|server| server).await;
    let sent = message("say hello");
    let task = client.send(sent.clone()).await;
    assert_eq!((state(&task), text(&task).as_str()), ("COMPLETED", "hello"));
    let addressed = with(with(sent, "taskId", task["id"].clone()), "contextId", task["contextId"].clone());
    assert_eq!(task["history"], json!([addressed]));
    assert_eq!(client.get(&task).await, task);

    let task = client.start(message(format!("progress thinking; until {}; say late", place.path("go")))).await;
    assert_eq!(state(&task), "SUBMITTED");
    assert_eq!(state(&client.until(&task, |task| status_text(task) == "thinking").await), "WORKING");
    place.write("go", "");
    let task = client.settled(&task).await;
    assert_eq!((text(&task).as_str(), task["history"].as_array().unwrap().len()), ("late", 1));
}

async fn a_direct_reply_is_a_message_and_no_task(place: Place) {
    let (_server, client) = place.serve(|server| server.callers(Callers::Trusted)).await;
    let sent = message("@chat sleep 30; reply hi");
    let answer = client.call("SendMessage", json!({"message": sent})).await.unwrap();
    let reply = &answer["message"];
    assert_eq!(
        (&reply["role"], &reply["parts"], reply.get("taskId")),
        (&json!("ROLE_AGENT"), &json!([{"text": "hi"}]), None)
    );
    assert_eq!(client.call("SendMessage", json!({"message": sent})).await.unwrap(), answer);
    assert_eq!(client.stream(sent).await.unwrap().rest().await, [(0, answer.clone())]);

    let params = json!({"message": message("@chat sleep 30; reply now"), "configuration": {"returnImmediately": true}});
    assert_eq!(client.call("SendMessage", params).await.unwrap()["message"]["parts"][0]["text"], "now");
    let events = client.stream(message("@chat sleep 30; reply streamed")).await.unwrap().rest().await;
    assert_eq!((events.len(), &events[0].1["message"]["parts"][0]["text"]), (1, &json!("streamed")));
    assert_eq!(client.call("ListTasks", json!({})).await.unwrap()["totalSize"], 0);

    let task = rebuild(&client.stream(message("@chat progress busy; reply done")).await.unwrap().rest().await);
    assert_eq!((state(&task), status_text(&task)), ("COMPLETED", "done"));
    let next = client.send(with(message("context"), "contextId", reply["contextId"].clone())).await;
    assert_eq!(text(&next), ">sleep 30; reply hi|<hi");
}

async fn turns_keep_their_state_and_history(place: Place) {
    let (_server, client) = place.serve(|server| server).await;
    let task = client.send(message("saved; save blue; ask Size?")).await;
    assert_eq!((state(&task), status_text(&task), text(&task).as_str()), ("INPUT_REQUIRED", "Size?", "nothing"));
    let task = client.send(reply_to(&task, "auth Sign in")).await;
    assert_eq!((state(&task), status_text(&task)), ("AUTH_REQUIRED", "Sign in"));

    let elsewhere = client.try_send(with(reply_to(&task, "say x"), "contextId", new_id())).await;
    assert!(elsewhere.unwrap_err().message.starts_with("message.contextId"));
    let other_skill = client.try_send(reply_to(&task, "@mirror x")).await;
    assert!(other_skill.unwrap_err().message.starts_with("message.metadata.skill"));

    let task = client.send(reply_to(&task, "saved; history")).await;
    assert_eq!(text(&task), "nothingblue>saved; save blue; ask Size?|<Size?|>auth Sign in|<Sign in");
    assert_eq!((state(&task), &task["artifacts"][1]["artifactId"]), ("COMPLETED", &json!("output-3")));
    assert_eq!(client.get(&task).await, task);
    assert_eq!(client.try_send(reply_to(&task, "say more")).await.unwrap_err().code, -32004);
}

async fn an_agent_sees_its_context_and_no_other(place: Place) {
    let (_server, client) = place.serve(|server| server).await;
    let first = client.send(message("count 3")).await;
    client.send(message("say elsewhere")).await;
    let in_context = async |text: &str| client.send(with(message(text), "contextId", first["contextId"].clone())).await;
    in_context("reject No").await;
    assert_eq!(text(&in_context("context").await), ">count 3|<0,1,2,|>reject No|<No");
    for _ in 0..60 {
        in_context("say a").await;
    }
    assert_eq!(text(&in_context("@narrow context").await), ">say a|<a");
    assert_eq!(text(&in_context("context").await).matches(">say a").count(), 49 + 1);
}

async fn a_failure_shows_only_what_the_agent_meant_to_show(place: Place) {
    let server = place.spawn(&json!({}));
    let (client, bystander) = (&server.client, server.client.start(message("wait")).await);
    for (script, expected) in [
        ("say part; panic", ("FAILED", "The agent failed.")),
        ("say part; error", ("FAILED", "The agent failed.")),
        ("say part; fail No stock", ("FAILED", "No stock")),
        ("say part; reject Not for me", ("REJECTED", "Not for me")),
    ] {
        let task = client.send(message(script)).await;
        assert_eq!(((state(&task), status_text(&task)), text(&task).as_str()), (expected, "part"));
        assert_eq!(client.get(&task).await, task);
        assert!(!task.to_string().contains("hunter2") && !server.log().contains(task["id"].as_str().unwrap()));
    }
    assert_eq!(server.log().matches("hunter2").count(), 2);
    assert_eq!(state(&client.get(&bystander).await), "WORKING");
}

async fn twenty_messages_to_one_task_start_one_turn(place: Place) {
    let (_server, client) = place.serve(|server| server).await;
    let task = client.send(message("ask Which?")).await;
    let script = format!("mark {}; until {}", place.path("runs"), place.path("go"));
    let answers = join_all((0..20).map(|_| client.try_start(reply_to(&task, &script)))).await;
    let refusals: Vec<_> = answers.into_iter().filter_map(Result::err).map(|refusal| refusal.code).collect();
    assert_eq!(refusals, [-32004; 19]);
    place.write("go", "");
    assert_eq!(client.settled(&task).await["history"].as_array().unwrap().len(), 3);
    assert_eq!(place.read("runs"), ".");
}

async fn a_cancel_stops_a_running_queued_paused_or_busy_task(place: Place) {
    let server = place.spawn(&json!({}));
    let client = &server.client;
    let running = client.start(message(format!("@single say a; linger {}", place.path("dropped")))).await;
    client.until(&running, |task| text(task) == "a").await;
    let queued = client.start(message(format!("@single mark {}", place.path("ran")))).await;
    let paused = client.send(message("ask Well?")).await;
    let busy = client.start(message("count 100000000 50")).await;
    for task in [&queued, &running, &paused, &busy] {
        let canceled = client.cancel(task).await.unwrap();
        assert_eq!(state(&canceled), "CANCELED");
        assert_eq!(client.cancel(task).await.unwrap_err().code, -32002);
        assert_eq!(client.get(task).await, canceled);
    }
    eventually("the function to be dropped", async || (place.read("dropped") == ".").then_some(())).await;
    assert_eq!(state(&client.send(message("@single say free")).await), "COMPLETED");
    assert_eq!(place.read("ran"), "");
}

/// The agents sleep a little, and the cancels come about then.
pub(crate) async fn race_cancels(sender: &Client, canceller: &Client) {
    let mut random = StdRng::seed_from_u64(1);
    let delays: Vec<_> = (0..1000).map(|_| (random.random_range(0..30), random.random_range(0..30))).collect();
    let races = stream::iter(delays).map(async |(work, wait)| {
        let mut stream = sender.stream(message(format!("sleep {work}; say done"))).await.unwrap();
        let mut events = vec![stream.next().await];
        tokio::time::sleep(Duration::from_millis(wait)).await;
        let (first, second) = tokio::join!(canceller.cancel(&events[0].1["task"]), sender.cancel(&events[0].1["task"]));
        events.extend(stream.rest().await);
        let task = rebuild(&events);
        assert_eq!(canceller.get(&task).await, task);
        assert_eq!(
            events.iter().filter(|(_, event)| !matches!(state(&event["statusUpdate"]), "" | "WORKING")).count(),
            1
        );
        let canceled: Vec<Value> = [first, second].into_iter().filter_map(Result::ok).collect();
        match state(&task) {
            "CANCELED" => assert_eq!(canceled, std::slice::from_ref(&task)),
            other => assert_eq!((other, text(&task).as_str(), canceled.len()), ("COMPLETED", "done", 0)),
        }
        state(&task) == "CANCELED"
    });
    let canceled = races.buffer_unordered(8).filter(|canceled| std::future::ready(*canceled)).count().await;
    assert!((1..1000).contains(&canceled), "one side won every race: {canceled} were canceled");
}

async fn a_cancel_and_a_completion_have_one_winner(place: Place) {
    let (_server, client) = place.serve(|server| server).await;
    race_cancels(&client, &client).await;
}

async fn a_skill_keeps_to_its_concurrency_time_and_sizes(place: Place) {
    let (_server, client) = place.serve(|server| server.limits(|limits| limits.task_size = ByteSize::kib(10))).await;
    let first = client.start(message(format!("@single until {}", place.path("go")))).await;
    let second = client.start(message("@single say second")).await;
    client.send(message("sleep 100")).await;
    assert_eq!((state(&client.get(&first).await), state(&client.get(&second).await)), ("WORKING", "SUBMITTED"));
    place.write("go", "");
    assert_eq!(text(&client.settled(&second).await), "second");

    for (script, cause) in [("@hurried wait", "timeout"), ("flood 100 1000", "output-limit")] {
        let task = client.send(message(script)).await;
        assert_eq!(
            (state(&task), &task["status"]["message"]["metadata"]),
            ("FAILED", &json!({"fondaco.cause": cause}))
        );
    }
    assert_eq!(client.try_send(message(format!("@narrow say {}", "x".repeat(197)))).await.unwrap_err().status, 413);

    let task = client.send(message("@narrow ask 1")).await;
    client.send(reply_to(&task, "ask 2")).await;
    assert_eq!(text(&client.send(reply_to(&task, "history")).await), ">ask 2|<2");

    let task = client.send(message(format!("ask a;{}", " ".repeat(11_000)))).await;
    assert_eq!(client.try_send(reply_to(&task, "say more")).await.unwrap_err().status, 413);
}

async fn a_full_server_refuses_at_once_and_recovers(place: Place) {
    let (_server, client) = place.serve(|server| server.limits(|it| (it.running_tasks, it.streams) = (2, 1))).await;
    let mut stream = client.stream(message("wait")).await.unwrap();
    let first = stream.next().await.1["task"].take();
    assert_eq!(client.subscribe(&first, None).await.err().unwrap().status, 503);
    let sent = message("wait");
    assert_eq!(client.start(sent.clone()).await["id"], client.start(sent).await["id"]);
    let refused = client.request("SendMessage", json!({"message": message("say x")})).send().await.unwrap();
    assert_eq!((refused.status().as_u16(), refused.headers()["retry-after"].as_bytes()), (503, &b"1"[..]));
    client.cancel(&first).await.unwrap();
    assert_eq!(text(&client.send(message("say x")).await), "x");
}

async fn numbers_keep_every_digit(place: Place) {
    let (_server, client) = place.serve(|server| server).await;
    let numbers = "[1,1.0,9007199254740993,-9007199254740993,0.10,115792089237316195423570985008687907853269984665]";
    let fetch = async |method: &str, params: String| {
        let body = format!(r#"{{"jsonrpc":"2.0","id":9007199254740993123456,"method":"{method}","params":{params}}}"#);
        let answer = client.post().body(body).send().await.unwrap().text().await.unwrap();
        // The id, and the data and metadata of the message and of the artifact.
        assert!(answer.contains(r#""id":9007199254740993123456,"#), "{answer}");
        assert_eq!(answer.matches(numbers).count(), 5, "{answer}");
        answer
    };
    let send = || {
        let (id, part) = (new_id(), format!(r#"{{"data":{numbers},"metadata":{{"n":{numbers}}}}}"#));
        format!(
            r#"{{"message":{{"messageId":"{id}","role":1,"parts":[{part}],"metadata":{{"skill":"mirror","n":{numbers}}}}}}}"#
        )
    };
    fetch("SendStreamingMessage", send()).await;
    let sent: Value = serde_json::from_str(&fetch("SendMessage", send()).await).unwrap();
    fetch("GetTask", json!({"id": sent["result"]["task"]["id"]}).to_string()).await;
}

async fn a_ten_megabyte_file_makes_the_round_trip(place: Place) {
    let (_server, client) = place.serve(|server| server).await;
    let mut bytes = vec![0; 10_000_000];
    StdRng::seed_from_u64(1).fill_bytes(&mut bytes);
    let file = json!({"raw": STANDARD.encode(&bytes), "mediaType": "image/png", "filename": "a.png"});
    let parts = json!([file, {"url": "https://example.com/b"}, {"data": null}, {"text": "é\n\u{0}"}]);
    let send = || with(message("@mirror x"), "parts", parts.clone());

    let task = client.send(send()).await;
    assert!(task["artifacts"][0]["parts"] == parts && client.get(&task).await == task);
    // Read whole, because the event parser takes time that grows with the square of an event's length.
    let stream = client.request("SendStreamingMessage", json!({"message": send()})).send().await.unwrap();
    let stream = stream.text().await.unwrap();
    let events: Vec<Value> =
        stream.lines().filter_map(|line| serde_json::from_str(line.strip_prefix("data: ")?).ok()).collect();
    assert!(events[2]["result"]["artifactUpdate"]["artifact"]["parts"] == parts);
    assert_eq!(state(&events[3]["result"]["statusUpdate"]), "COMPLETED");
}

async fn expired_tasks_are_deleted_and_running_ones_are_not(place: Place) {
    let second = Duration::from_secs(1);
    let (_server, client) =
        place.serve(|server| server.retention(|it| (it.finished, it.paused) = (second, 2 * second))).await;
    let running = client.start(message("wait")).await;
    let paused = client.send(message("ask Anyone?")).await;
    let mut watching = client.subscribe(&paused, None).await.unwrap();
    let finished = client.get(&client.send(message("say old")).await).await;
    for task in [&finished, &paused] {
        eventually("the task to go", async || client.try_get(task).await.err().filter(|it| it.code == -32001)).await;
    }
    watching.next().await;
    assert_eq!(watching.try_next().await.unwrap().unwrap_err().code, -32001);
    assert_eq!(state(&client.get(&running).await), "WORKING");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_agent_that_ignores_a_cancel_can_write_no_more() {
    let (turns, mut started) = tokio::sync::mpsc::unbounded_channel();
    let keep = async move |turn: fondaco::Turn| {
        turns.send(turn).unwrap();
        std::future::pending::<()>().await;
    };
    let server =
        fondaco::testing::TestServer::start(fondaco::Agent::new("a").skill(fondaco::Skill::new("s", keep))).await;
    let client = Client::new(server.url());
    let task = client.start(message("go")).await;
    let turn = started.recv().await.unwrap();
    assert!(!turn.is_over());
    let canceled = client.cancel(&task).await.unwrap();
    assert!(turn.is_over() && turn.write("late").await.is_err());
    assert_eq!((state(&canceled), &client.get(&task).await), ("CANCELED", &canceled));
}
