//! Push notifications.

use std::time::Duration;

use fondaco::Server;
use fondaco_tests::*;
use serde_json::{Value, json};

on_each_store!(
    a_webhook_gets_every_event_in_order_across_turns,
    a_failing_receiver_gets_the_end_across_a_restart,
    webhooks_are_read_replaced_limited_and_removed,
    a_webhook_goes_with_its_task,
);

fn allowing(server: Server) -> Server {
    server.allow_private_destination("127.0.0.1".parse().unwrap())
}

async fn send_with(client: &Client, message: Value, webhook: Value) -> Result<Value, Refusal> {
    let params = json!({"message": message, "configuration": {"taskPushNotificationConfig": webhook}});
    Ok(client.call("SendMessage", params).await?["task"].take())
}

async fn a_webhook_gets_every_event_in_order_across_turns(place: Place) {
    let (_server, client) = place.serve(allowing).await;
    let (inline, later, hanging) =
        (Receiver::start(|_| 200, "").await, Receiver::start(|_| 204, "").await, Receiver::start(|_| 0, "").await);
    let webhook = json!({"url": inline.url, "token": "t", "authentication": {"scheme": "Basic", "credentials": "c"}});
    let task = send_with(&client, message("count 50 7; ask More?"), webhook.clone()).await.unwrap();
    assert_eq!(rebuild(&inline.events_until("INPUT_REQUIRED").await), task);

    for receiver in [&later, &hanging] {
        client
            .call("CreateTaskPushNotificationConfig", json!({"taskId": task["id"], "url": receiver.url}))
            .await
            .unwrap();
    }
    // Long enough for all three to be put aside, so that the answer has to wake them.
    tokio::time::sleep(Duration::from_millis(300)).await;
    let task = send_with(&client, reply_to(&task, "say 9007199254740993"), webhook).await.unwrap();
    let events = inline.events_until("COMPLETED").await;
    assert_eq!((rebuild(&events), inline.posts().len()), (task, events.len()));
    assert_eq!(later.events_until("COMPLETED").await, events[53..]);
    for (headers, _) in inline.posts() {
        let sent =
            ["authorization", "x-a2a-notification-token", "content-type"].map(|name| headers[name].to_str().unwrap());
        assert_eq!(sent, ["Basic c", "t", "application/a2a+json"]);
    }
}

async fn a_failing_receiver_gets_the_end_across_a_restart(place: Place) {
    let (settings, receiver) =
        (json!({"allow": "127.0.0.1"}), Receiver::start(|earlier| if earlier < 3 { 503 } else { 200 }, "").await);
    let server = place.spawn(&settings);
    let webhook = json!({"url": receiver.url, "authentication": {"scheme": "Bearer", "credentials": "hunter2"}});
    let task = send_with(&server.client, message("say a"), webhook).await.unwrap();
    eventually("two failures", async || (server.log().matches("503").count() >= 2).then_some(())).await;
    assert!(!server.log().contains("hunter2") && !server.log().contains(&receiver.url));
    drop(server);

    // By way of a copy, which must carry the webhook too.
    let moved = if place.store.starts_with("postgres") { Place::sqlite() } else { Place::postgres() };
    assert!(
        place.command("fondaco").args(["store", "copy", &place.store, &moved.store]).output().unwrap().status.success()
    );
    let _server = moved.spawn(&settings);
    assert_eq!(rebuild(&receiver.events_until("COMPLETED").await), task);
    let posts = receiver.posts();
    assert!(posts[..4].iter().all(|(headers, _)| headers["idempotency-key"] == posts[0].0["idempotency-key"]));
    assert!(posts.iter().all(|(headers, _)| headers["authorization"] == "Bearer hunter2"));
}

async fn webhooks_are_read_replaced_limited_and_removed(place: Place) {
    let (_server, client) = place.serve(|server| allowing(server).limits(|it| it.webhooks_per_task = 2)).await;
    let (kept, dropped) = (Receiver::start(|_| 200, "").await, Receiver::start(|_| 200, "").await);
    let task = client.start(message(format!("until {}", place.path("go")))).await;
    let call = async |verb: &str, id: &str, url: &str| {
        let params = json!({"taskId": task["id"], "id": id, "url": url, "authentication": {"scheme": "Bearer", "credentials": "c"}});
        client.call(&format!("{verb}TaskPushNotificationConfig{}", if verb == "List" { "s" } else { "" }), params).await
    };
    call("Create", "a", &dropped.url).await.unwrap();
    call("Create", "b", &dropped.url).await.unwrap();
    assert!(call("Create", "c", &dropped.url).await.unwrap_err().message.contains("at most 2"));
    let shown = json!({"taskId": task["id"], "id": "a", "url": kept.url, "authentication": {"scheme": "Bearer"}});
    assert_eq!(
        (call("Create", "a", &kept.url).await, call("Get", "a", "").await),
        (Ok(shown.clone()), Ok(shown.clone()))
    );
    for _ in ["once", "again"] {
        assert_eq!(call("Delete", "b", "").await, Ok(json!({})));
    }
    assert_eq!(call("Get", "b", "").await.unwrap_err().code, -32001);
    assert_eq!(call("List", "", "").await, Ok(json!({"configs": [shown], "nextPageToken": ""})));

    place.write("go", "");
    kept.events_until("COMPLETED").await;
    tokio::time::sleep(Duration::from_millis(200)).await;
    assert_eq!(dropped.posts().len(), 0);
}

async fn a_webhook_goes_with_its_task(place: Place) {
    let (server, client) =
        place.serve(|server| allowing(server).retention(|it| it.paused = Duration::from_millis(500))).await;
    let task =
        send_with(&client, message("ask Well?"), json!({"url": Receiver::start(|_| 500, "").await.url})).await.unwrap();
    eventually("the task to go", async || client.try_get(&task).await.err()).await;
    server.shutdown().await;
    let id = fondaco_store::TaskId::parse(task["id"].as_str().unwrap()).unwrap();
    assert_eq!(crate::store::open(&place).await.webhooks(id).await.unwrap(), []);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_private_address_gets_no_connection_unless_it_is_allowed() {
    let private = std::net::TcpListener::bind("127.0.0.2:0").unwrap();
    let (port, place) = (private.local_addr().unwrap().port(), Place::sqlite());
    let (server, client) = place.serve(|server| server).await;
    let task = client.send(message("ask Well?")).await;
    let with_header = |key, value| with(json!({"url": "https://hooks.test/"}), key, value);
    let webhooks = ["127.0.0.2", "[::ffff:127.0.0.2]", "2130706434", "localhost"]
        .map(|host| json!({"url": format!("http://{host}:{port}/")}));
    for webhook in webhooks.into_iter().chain([
        json!({"url": "file:///tmp/x"}),
        with_header("token", json!("a\r\nX-Other: b")),
        with_header("authentication", json!({"scheme": "Bearer", "credentials": "a\nb"})),
    ]) {
        let inline = send_with(&client, message("say a"), webhook.clone()).await.unwrap_err();
        let alone = client
            .call("CreateTaskPushNotificationConfig", with(webhook, "taskId", task["id"].clone()))
            .await
            .unwrap_err();
        assert_eq!((inline.code, &inline), (-32602, &alone));
    }
    server.shutdown().await;

    let (_server, client) = place.serve(allowing).await;
    let redirecting = Receiver::start(|_| 307, &format!("http://127.0.0.2:{port}/")).await;
    send_with(&client, message("say a"), json!({"url": redirecting.url})).await.unwrap();
    eventually("a second try", async || (redirecting.posts().len() >= 2).then_some(())).await;
    private.set_nonblocking(true).unwrap();
    assert!(private.accept().is_err());
}

#[tokio::test(flavor = "multi_thread")]
async fn replicas_deliver_the_one_final_state_once() {
    let (place, receiver) = (Place::postgres(), Receiver::start(|_| 200, "").await);
    let settings = json!({"allow": "127.0.0.1", "limits": {"lease": "60s"}});
    let (one, other) = (place.spawn(&settings), place.spawn(&settings));
    let mut tasks = Vec::new();
    for number in 0..60 {
        let configuration = json!({"returnImmediately": true, "taskPushNotificationConfig": {"url": receiver.url}});
        let params = json!({"message": message(format!("sleep {}", number % 30)), "configuration": configuration});
        let task = one.client.call("SendMessage", params).await.unwrap()["task"].take();
        let _ = other.client.cancel(&task).await;
        tasks.push(other.client.settled(&task).await);
    }
    let ends = || {
        let updates = receiver.posts().into_iter().map(|(_, mut body)| body["statusUpdate"].take());
        updates.filter(|update| matches!(state(update), "COMPLETED" | "CANCELED")).collect::<Vec<_>>()
    };
    let ends = eventually("every end", async || Some(ends()).filter(|ends| ends.len() >= tasks.len())).await;
    for task in &tasks {
        let told: Vec<_> =
            ends.iter().filter(|update| update["taskId"] == task["id"]).map(|update| &update["status"]).collect();
        assert_eq!(told, [&task["status"]]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_webhook_added_in_the_older_version_gets_whole_tasks() {
    let (place, receiver) = (Place::sqlite(), Receiver::start(|_| 200, "").await);
    let (_server, client) = place.serve(allowing).await;
    let message =
        json!({"kind": "message", "messageId": "1", "role": "user", "parts": [{"kind": "text", "text": "count 3"}]});
    let webhook = json!({"url": receiver.url, "authentication": {"schemes": ["Bearer"], "credentials": "c"}});
    let params = json!({"message": message, "configuration": {"pushNotificationConfig": webhook}});
    let request = json!({"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": params});
    let task = Client::answer(client.http.post(&client.url).json(&request)).await.unwrap();
    let events = receiver.events_until("completed").await;
    assert_eq!((events.len(), state(&events[0].1), &events[1].1), (2, "working", &task));
    assert_eq!(receiver.posts()[0].0["authorization"], "Bearer c");
}

#[tokio::test]
async fn push_notifications_can_be_turned_off() {
    let place = Place::sqlite();
    let (_server, client) = place.serve(|server| server.limits(|it| it.webhooks_per_task = 0)).await;
    assert_eq!(client.card().await["capabilities"]["pushNotifications"], false);
    assert_eq!(
        send_with(&client, message("say a"), json!({"url": "https://hooks.test/"})).await.unwrap_err().code,
        -32003
    );
    assert_eq!(client.call("ListTaskPushNotificationConfigs", json!({"taskId": "x"})).await.unwrap_err().code, -32003);
}

#[tokio::test]
async fn a_webhook_that_was_given_up_on_gets_all_its_tries_for_later_events() {
    let (place, settings) = (Place::sqlite(), json!({"allow": "127.0.0.1"}));
    let (server, receiver) = (place.spawn(&settings), Receiver::start(|_| 500, "").await);
    let task = send_with(&server.client, message("ask Size?"), json!({"url": receiver.url})).await.unwrap();
    drop(server);
    let nearly_a_day_later = "UPDATE webhooks SET failures = 34, due = 0";
    rusqlite::Connection::open(&place.store).unwrap().execute(nearly_a_day_later, []).unwrap();
    let server = place.spawn(&settings);
    eventually("the last try", async || server.log().contains("failures=35").then_some(())).await;
    server.client.call("CancelTask", json!({"id": task["id"]})).await.unwrap();
    eventually("a second try", async || server.log().contains("failures=2").then_some(())).await;
}

#[tokio::test]
async fn a_host_that_hangs_holds_up_only_its_own_webhooks() {
    let place = Place::sqlite();
    let allow = |server| allowing(server).allow_private_destination("localhost".parse().unwrap());
    let (_server, client) = place.serve(allow).await;
    let (hanging, sound) = (Receiver::start(|_| 0, "").await, Receiver::start(|_| 200, "").await);
    for _ in 0..100 {
        send_with(&client, message("say a"), json!({"url": hanging.url})).await.unwrap();
    }
    eventually("the host's places to be taken", async || (hanging.posts().len() >= 64).then_some(())).await;
    send_with(&client, message("say b"), json!({"url": sound.url.replace("127.0.0.1", "localhost")})).await.unwrap();
    sound.events_until("COMPLETED").await;
    assert_eq!(hanging.posts().len(), 64);
}
