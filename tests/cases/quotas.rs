//! Limits for each tenant and each address.

use fondaco::{Agent, ByteSize, Callers, Limits, Principal, Quota, Server, Skill, Turn, testing::TestServer};
use fondaco_tests::*;
use serde_json::{Value, from_value, json};

on_each_store!(a_tenant_whose_tasks_fill_its_storage_starts_no_more_even_after_a_restart);

const KEYS: [(&str, &str, &str); 3] = [
    ("key-of-ann-at-acme", "acme", "ann"),
    ("key-of-bob-at-acme", "acme", "bob"),
    ("key-of-eve-at-other", "other", "eve"),
];

fn with_tenants(server: Server, limits: impl FnOnce(&mut Limits)) -> Server {
    let add = |server: Server, (key, tenant, owner)| server.api_key(key, Principal::new(owner).tenant(tenant));
    KEYS.into_iter().fold(server.limits(limits), add)
}

fn quota(settings: Value) -> Quota {
    from_value(settings).unwrap()
}

/// The seconds that a send is told to wait, and why.
async fn told_to_wait(client: &Client, method: &str) -> (u64, String) {
    let response = client.request(method, json!({"message": message("say x")})).send().await.unwrap();
    assert_eq!(response.status(), 429);
    let seconds = response.headers()["retry-after"].to_str().unwrap().parse().unwrap();
    (seconds, Client::read(response).await.unwrap_err().message)
}

#[tokio::test]
async fn a_rate_is_shared_by_a_tenants_owners_and_by_nobody_else() {
    let limits = |limits: &mut Limits| {
        limits.tenant = quota(json!({"rate": "2/h"}));
        limits.tenants.insert("other".into(), quota(json!({"rate": "3/h"})));
    };
    let place = Place::sqlite();
    let (_server, client) = place.serve(|server| with_tenants(server, limits)).await;
    let [ann, bob, eve] = KEYS.map(|it| client.with_token(it.0));
    for caller in [&ann, &bob, &eve, &eve, &eve] {
        caller.send(message("say x")).await;
    }
    for (caller, seconds) in [(&ann, 1800), (&bob, 1800), (&eve, 1200)] {
        assert!((seconds - 100..=seconds).contains(&told_to_wait(caller, "SendMessage").await.0));
    }
}

#[tokio::test]
async fn callers_that_anyone_can_become_are_limited_by_address() {
    let limits = |limits: &mut Limits| limits.address = quota(json!({"rate": "2/h"}));
    let place = Place::sqlite();
    let (_server, client) = place.serve(|server| with_tenants(server, limits).callers(Callers::Anonymous)).await;
    client.send(message("say x")).await;
    client.send(message("say x")).await;
    told_to_wait(&client, "SendMessage").await;
    client.with_token(KEYS[0].0).send(message("say x")).await;
    Client::from_address(&client.url, Some([127, 0, 0, 2].into())).send(message("say x")).await;
}

#[tokio::test]
async fn by_default_one_tenant_cannot_take_all_tasks_or_streams() {
    let place = Place::sqlite();
    let (_server, client) = place.serve(|it| with_tenants(it, |it| (it.running_tasks, it.streams) = (8, 4))).await;
    let [ann, bob, eve] = KEYS.map(|it| client.with_token(it.0));
    let first = ann.start(message("wait")).await;
    let _stream = ann.subscribe(&first, None).await.unwrap();
    assert!(told_to_wait(&bob, "SendStreamingMessage").await.1.contains("open streams"));
    bob.start(message("wait")).await;
    assert!(told_to_wait(&bob, "SendMessage").await.1.contains("tasks running"));
    assert_eq!(text(&rebuild(&eve.stream(message("say x")).await.unwrap().rest().await)), "x");
    ann.cancel(&first).await.unwrap();
    eventually("room", async || bob.try_send(message("say x")).await.ok()).await;
}

#[tokio::test]
async fn tenants_take_turns_at_a_skill_and_long_turns_of_one_leave_room() {
    let place = Place::sqlite();
    let (_server, client) = place.serve(|server| with_tenants(server, |_| ())).await;
    let [ann, _, eve] = KEYS.map(|it| client.with_token(it.0));
    for script in [format!("until {}", place.path("go")), "say x".into(), "wait".into(), "wait".into()] {
        ann.start(message(format!("@single {script}"))).await;
    }
    let late = eve.start(message("@single say x")).await;
    place.write("go", "");
    assert_eq!(state(&eve.settled(&late).await), "COMPLETED");

    let hog = async |turn: Turn| {
        if turn.tenant() == "acme" {
            std::future::pending::<()>().await;
        }
    };
    let server = Server::new().store("memory").agent(Agent::new("a").skill(Skill::new("s", hog).concurrency(8)));
    let server = TestServer::with(with_tenants(server, |_| ())).await;
    let [ann, _, eve] = KEYS.map(|it| Client::new(server.url()).with_token(it.0));
    for _ in 0..20 {
        ann.start(message("x")).await;
    }
    assert_eq!(state(&eve.send(message("x")).await), "COMPLETED");
}

async fn a_tenant_whose_tasks_fill_its_storage_starts_no_more_even_after_a_restart(place: Place) {
    let settings = |server| with_tenants(server, |limits| limits.tenant.storage = Some(ByteSize::kb(50)));
    let (server, client) = place.serve(settings).await;
    let ann = client.with_token(KEYS[0].0);
    ann.send(message("flood 3 10000")).await;
    let large = ann.send(message("flood 3 10000")).await;
    assert!(told_to_wait(&ann, "SendMessage").await.1.contains("as they expire"));
    server.shutdown().await;

    let (_server, client) = place.serve(settings).await;
    let [ann, bob, eve] = KEYS.map(|it| client.with_token(it.0));
    told_to_wait(&bob, "SendMessage").await;
    assert_eq!(ann.get(&large).await, large);
    eve.send(message("say x")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn one_tenants_webhooks_do_not_hold_up_anothers() {
    let (place, receiver) = (Place::sqlite(), Receiver::start(|_| 200, "").await);
    let settings = |server: Server| {
        let server = server.allow_private_destination("127.0.0.1".parse().unwrap());
        with_tenants(server, |limits| (limits.running_tasks, limits.tenant) = (4, quota(json!({"running_tasks": 3}))))
    };
    let (_server, client) = place.serve(settings).await;
    let [ann, _, eve] = KEYS.map(|it| client.with_token(it.0));
    for _ in 0..3 {
        let task = ann.start(message("wait")).await;
        for id in 0..8 {
            let hook = json!({"taskId": task["id"], "id": id.to_string(), "url": receiver.url});
            ann.call("CreateTaskPushNotificationConfig", hook).await.unwrap();
        }
    }
    let configuration = json!({"taskPushNotificationConfig": {"url": receiver.url}});
    eve.call("SendMessage", json!({"message": message("say for-eve"), "configuration": configuration})).await.unwrap();
    eventually("the post", async || {
        receiver.posts().iter().any(|it| it.1.to_string().contains("for-eve")).then_some(())
    })
    .await;
}
