//! Resolvers, API keys, rights and the directory.

use std::time::Duration;

use fondaco::{
    Agent, CallerRequest, Callers, Denial, Principal, Right, Rights, Server, Skill, Turn,
    client::{self, Error},
    protocol::SecurityScheme,
    testing::TestServer,
};
use fondaco_tests::*;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{
    calling::run,
    client::{INTERFACES, discover},
    config::refusal_of,
};

on_each_store!(keys_are_issued_and_revoked_on_a_live_server, what_is_known_of_a_caller_outlasts_a_restart);

async fn by_header(request: CallerRequest) -> Result<Principal, Denial> {
    match request.headers.get("x-user").map(|name| name.to_str().unwrap()) {
        None => Err(Denial::unauthenticated("Who are you?", "Custom realm=\"here\"")),
        Some("mallory") => Err(Denial::forbidden("Not you")),
        Some(name) => {
            let seen = json!([request.agent, request.method.as_str(), request.path, request.peer.unwrap().ip()]);
            Ok(Principal::new(name).tenant("acme").value("seen", seen).trusted_peer())
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_resolver_decides_before_the_body_is_read_and_the_client_reports_its_refusals() {
    let place = Place::sqlite();
    let (server, client) = place.serve(|it| it.resolve_callers(SecurityScheme::header("x-user"), by_header)).await;
    let agent = discover(&server.url(), INTERFACES[0]).await.with_credential("ann").unwrap();
    let expected = r#"acme/ann {"seen":["scripted","POST","/a2a","127.0.0.1"]} true"#;
    assert_eq!(agent.send(client::message("who")).await.unwrap().text(), expected);

    for interface in INTERFACES {
        let nobody = discover(&server.url(), interface).await;
        let mallory = nobody.with_credential("mallory").unwrap();
        for (agent, status, code) in
            [(nobody, 401, "a2a.caller-unauthenticated"), (mallory, 403, "a2a.caller-forbidden")]
        {
            let Err(Error::Refused(refusal)) = agent.send(client::message("say x")).await else { panic!() };
            let seen = (refusal.rejection(), refusal.status, refusal.wire_code.as_deref());
            assert_eq!(seen, (Some("a2a.caller-rejected"), status, Some(code)), "{interface:?}");
            assert!(status == 403 || refusal.headers["www-authenticate"] == "Custom realm=\"here\"", "{interface:?}");
        }
    }

    let mut socket = tokio::net::TcpStream::connect(&client.url[7..]).await.unwrap();
    let head = "POST /a2a HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: 900\r\n\r\n";
    socket.write_all(head.as_bytes()).await.unwrap();
    let mut status = [0; 12];
    socket.read_exact(&mut status).await.unwrap();
    assert_eq!(&status, b"HTTP/1.1 401");
}

#[tokio::test]
async fn the_card_declares_what_is_enforced() {
    const KEY: &str = "a-key-that-is-long-enough";
    let with_key = |server: Server| server.api_key(KEY, Principal::new("ann"));
    let (required, optional) = (json!([{"apiKey": []}]), json!([{"apiKey": []}, {}]));
    let cases: [(&dyn Fn(Server) -> Server, _, _); _] = [
        (&|server| server, Value::Null, [true, true, true]),
        (&with_key, required, [false, false, true]),
        (&|server| with_key(server).callers(Callers::Anonymous), optional, [true, false, true]),
    ];
    for (settings, security, expected) in cases {
        let place = Place::sqlite();
        let (_server, client) = place.serve(settings).await;
        let card = client.card().await;
        assert_eq!(card["security"], security);
        assert_eq!(card["securityRequirements"].as_array().map(Vec::len), security.as_array().map(Vec::len));
        for (caller, is_let_in) in
            [client.clone(), client.with_token("wrong"), client.with_token(KEY)].iter().zip(expected)
        {
            assert_eq!(caller.try_send(message("say x")).await.err().map(|it| it.status), (!is_let_in).then_some(401));
        }
    }
}

#[tokio::test]
async fn rights_go_by_operation_and_by_skill() {
    let rights = |operations: &[Right], skills: &[&str]| Rights {
        operations: Some(operations.into()),
        skills: Some(skills.iter().map(|it| (*it).into()).collect()),
        ..Rights::default()
    };
    let keys = [
        ("key-for-everything", Rights::default()),
        ("key-for-reading-only", rights(&[Right::Read], &["run"])),
        ("key-for-canceling-only", rights(&[Right::Cancel], &["run"])),
        ("key-for-the-mirror", rights(&[Right::Send, Right::Read], &["scripted/mirror"])),
    ];
    let add = |server: Server, (key, rights): (&str, Rights)| server.api_key(key, Principal::new("ann").rights(rights));
    let place = Place::sqlite();
    let (_server, client) = place.serve(|server| keys.clone().into_iter().fold(server, add)).await;
    let [full, reader, canceler, mirror] = keys.map(|(key, _)| client.with_token(key));
    let first = message("ask Sure?");
    let paused = full.send(first.clone()).await;

    assert_eq!(reader.get(&paused).await, paused);
    let hook = json!({"taskId": paused["id"], "url": "https://example.com"});
    for (refused, right) in [
        (reader.try_send(reply_to(&paused, "say yes")).await, "answer"),
        (reader.try_send(message("say x")).await, "send"),
        (reader.cancel(&paused).await, "cancel"),
        (reader.call("CreateTaskPushNotificationConfig", hook).await, "webhooks"),
    ] {
        let refusal = refused.unwrap_err();
        assert_eq!((refusal.status, refusal.message), (403, format!("The caller lacks the right `{right}`")));
    }

    let own = mirror.send(message("@mirror x")).await;
    assert_eq!(mirror.try_send(message("@run say x")).await.unwrap_err().status, 403);
    assert!(mirror.try_send(first).await.is_err(), "a repeated message is no way to another skill's task");
    assert_eq!(mirror.try_get(&paused).await.unwrap_err().code, -32001);
    let listed = mirror.call("ListTasks", json!({})).await.unwrap();
    assert_eq!(Vec::from_iter(listed["tasks"].as_array().unwrap().iter().map(|it| &it["id"])), [&own["id"]]);
    assert_eq!(full.get(&paused).await, paused);
    assert!(!canceler.cancel(&paused).await.unwrap().to_string().contains("Sure?"));
}

#[tokio::test(flavor = "multi_thread")]
async fn each_caller_finds_its_own_agents_by_name_and_by_did() {
    let agent = |id: &'static str| {
        Agent::new(id).skill(Skill::new("who", async move |turn: Turn| format!("{id} for {}", turn.owner())))
    };
    let server = Server::new().store("memory").agent(agent("open")).agent(agent("private").tenants(["acme"]));
    let server = server.api_key("key-of-ann-at-acme", Principal::new("ann").tenant("acme"));
    let server = server.api_key("key-of-cat-at-acme", Principal::new("cat").tenant("acme"));
    let server = TestServer::with(server.api_key("key-of-bob-at-other", Principal::new("bob").tenant("other"))).await;
    let nobody = Client::new(server.url());
    let (ann, bob) = (nobody.with_token("key-of-ann-at-acme"), nobody.with_token("key-of-bob-at-other"));
    let directory = async |caller: &Client| caller.fetch("/agents").await.1["agents"].as_array().unwrap().clone();
    assert_eq!((directory(&bob).await.len(), nobody.fetch("/agents").await.0), (1, 401));
    let [open, private] = directory(&ann).await.try_into().unwrap();
    assert_ne!(open["did"], private["did"]);

    let did = private["did"].as_str().unwrap();
    let task = ann.at("/agents/private").send(message("x")).await;
    for path in ["private", did, &did.replace(':', "%3A")].map(|name| format!("/agents/{name}")) {
        assert_eq!(ann.at(&path).get(&task).await, task);
        assert_eq!(bob.at(&path).try_send(message("x")).await.unwrap_err().status, 403);
        for (caller, status) in [(&ann, 200), (&bob, 403), (&nobody, 401)] {
            assert_eq!(caller.at(&path).fetch("/.well-known/agent.json").await.0, status);
        }
    }

    // One client, a card that needs credentials, and two users at once.
    for (binding, version) in INTERFACES {
        let shared = client::Client::builder().bindings([binding]).version(version).build();
        let call = async |key| {
            let user = shared.with_bearer(key).unwrap();
            user.call(private["card"].as_str().unwrap(), client::message("x")).await.map(|sent| sent.text())
        };
        let (ann, cat) = tokio::try_join!(call("key-of-ann-at-acme"), call("key-of-cat-at-acme")).unwrap();
        assert_eq!((ann.as_str(), cat.as_str()), ("private for ann", "private for cat"));
        assert!(matches!(call("key-of-bob-at-other").await, Err(Error::Refused(it)) if it.status == 403));
    }
}

fn config(place: &Place, auth: &str) -> String {
    format!("listen = '127.0.0.1:0'\nstore = '{}'\nagents.a.skills.s.command = ['cat']\n{auth}", place.store)
}

pub(crate) fn output(place: &Place, arguments: &[&str]) -> String {
    let (code, output, note) = tokio::task::block_in_place(|| run(place, arguments, b""));
    assert_eq!(code, 0, "{note}");
    String::from_utf8(output).unwrap().trim().into()
}

async fn keys_are_issued_and_revoked_on_a_live_server(place: Place) {
    place.write("fondaco.toml", config(&place, "auth.issued_keys = true"));
    let server = Process::serve(place.command("fondaco").arg("serve"));
    let issue =
        |more: &[&str]| output(&place, &[&["key", "issue", "--tenant", "acme", "--owner", "ann"], more].concat());
    let keys = [issue(&[]), issue(&["--operations", "read"]), issue(&["--expires", "1s"])];
    let [full, reader, brief] = keys.each_ref().map(|key| server.client.with_token(key));
    let task = full.send(message("hi")).await;
    assert_eq!(reader.get(&task).await, task);
    assert_eq!(reader.try_send(message("hi")).await.unwrap_err().status, 403);
    let expired = eventually("the key to expire", async || brief.try_get(&task).await.err()).await;
    assert_eq!((expired.status, expired.message.as_str()), (401, "The API key has expired"));

    for (mistaken, cause) in
        [("issue --owner ann --skills t", "the skill \"t\""), ("list --store no.db", "no store here")]
    {
        assert!(refusal_of(place.command("fondaco").arg("key").args(mistaken.split(' '))).contains(cause));
    }
    let listed = output(&place, &["key", "list"]);
    output(&place, &["key", "revoke", listed.split(' ').next().unwrap()]);
    assert_eq!(full.try_get(&task).await.unwrap_err().status, 401);
    assert_eq!(output(&place, &["key", "list"]).lines().count(), 2);
    let log = server.log();
    drop(server);

    output(&place, &["store", "copy", &place.store, "copy.db"]);
    let copy = String::from_utf8_lossy(&std::fs::read(place.path("copy.db")).unwrap()).into_owned();
    assert!(keys.iter().all(|key| [&listed, &log, &copy].iter().all(|text| !text.contains(&key[8..]))));
    let server = Process::serve(place.command("fondaco").args(["serve", "--store", "copy.db"]));
    assert_eq!(server.client.with_token(&keys[1]).get(&task).await, task);
    assert_eq!(server.client.with_token(&keys[0]).try_get(&task).await.unwrap_err().status, 401);
}

async fn what_is_known_of_a_caller_outlasts_a_restart(place: Place) {
    let known = |server: Server| {
        let server = server.limits(|limits| limits.shutdown_grace = Duration::ZERO);
        server
            .api_key("key-of-ann-at-acme", Principal::new("ann").tenant("acme").value("plan", json!(2)).trusted_peer())
    };
    let (server, client) = place.serve(known).await;
    let script = format!("@repeat until {}; who", place.path("go"));
    let task = client.with_token("key-of-ann-at-acme").start(message(script)).await;
    server.shutdown().await;
    place.write("go", "");
    let (_server, client) = place.serve(known).await;
    assert_eq!(text(&client.with_token("key-of-ann-at-acme").settled(&task).await), r#"acme/ann {"plan":2} true"#);
}

#[test]
fn settings_that_would_not_protect_are_refused() {
    let (place, key) = (Place::sqlite(), "[[auth.api_keys]]\nowner = 'ann'\nkey = 'long-enough-for-a-key'\n");
    for (auth, cause) in [
        ("[[auth.api_keys]]\nowner = 'ann'\nkey = 'short'".into(), "at least 16 characters"),
        (format!("{key}{key}"), "the same key"),
        (format!("{key}skills = ['t']"), "the skill \"t\""),
        (format!("{key}operations = ['write']"), "one of: send"),
        (key.replace("ann", "*"), "an owner is not"),
        ("[[auth.jwt]]\nissuer = 'http://id.example.com'\naudience = 'a'".into(), "https://"),
        ("[auth.did]".into(), "allow"),
        ("[auth.did]\nallow = ['ann']".into(), "\"ann\""),
        ("limits.tenant.rate = 'fast'".into(), "100/s"),
    ] {
        place.write("fondaco.toml", config(&place, &auth));
        let said = refusal_of(place.command("fondaco").arg("check"));
        assert!(said.contains(cause) && !said.contains("long-enough"), "{auth}: {said}");
    }
}
