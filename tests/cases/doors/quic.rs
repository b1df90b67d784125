//! iroh.

use std::{sync::Arc, time::Duration};

use fondaco::{
    Callers, Identity, Senders,
    client::{
        self,
        iroh::{ALPN, Address},
    },
    identity::Algorithm,
};
use iroh::{
    Endpoint,
    endpoint::{Connection, RecvStream, presets::Minimal},
};

use super::*;

async fn connect(address: &str) -> (Endpoint, Connection) {
    let endpoint =
        Endpoint::builder(Minimal).clear_ip_transports().bind_addr("127.0.0.1:0").unwrap().bind().await.unwrap();
    let connection = endpoint.connect(address.parse::<Address>().unwrap().endpoint, ALPN).await.unwrap();
    (endpoint, connection)
}

fn frame(json: impl ToString) -> Vec<u8> {
    let json = json.to_string();
    [&(json.len() as u32).to_le_bytes(), json.as_bytes()].concat()
}

async fn read_frames(mut stream: RecvStream) -> Vec<Value> {
    let (bytes, mut frames) = (stream.read_to_end(64 << 20).await.unwrap(), Vec::new());
    let mut rest = &bytes[..];
    while let Some((length, after)) = rest.split_first_chunk() {
        let json;
        (json, rest) = after.split_at(u32::from_le_bytes(*length) as usize);
        frames.push(serde_json::from_slice(json).unwrap());
    }
    frames
}

async fn exchange(connection: &Connection, bytes: &[u8]) -> Vec<Value> {
    let (mut sending, receiving) = connection.open_bi().await.unwrap();
    sending.write_all(bytes).await.unwrap();
    sending.finish().unwrap();
    read_frames(receiving).await
}

/// Sends these frames on one stream of a new connection, and gives those that come back.
pub(super) async fn frames(address: &str, sent: &[Value]) -> Vec<Value> {
    let (_endpoint, connection) = connect(address).await;
    exchange(&connection, &sent.iter().flat_map(frame).collect::<Vec<_>>()).await
}

fn settings(change: impl FnOnce(&mut Iroh)) -> Iroh {
    let mut settings = Iroh::default();
    change(&mut settings);
    settings
}

#[tokio::test]
async fn a_call_is_one_frame_each_way_and_a_stream_is_several() {
    let (server, _) = Place::at("memory".into()).serve(|server| with_iroh(server).agent(cafe())).await;
    let (_endpoint, connection) = connect(server.iroh_address()).await;
    let call = async |json: Value| exchange(&connection, &frame(json)).await;
    let [sent] = &call(rpc("SendMessage", json!({"message": message("flood 6 1000000")}))).await[..] else { panic!() };
    assert_eq!(text(&sent["result"]["task"]).len(), 6_000_000);
    let events = call(rpc("SendStreamingMessage", json!({"message": message("count 3")}))).await;
    assert_eq!(json!(Vec::from_iter(events.iter().map(|event| &event["seq"]))), json!([1, 2, 3, 4, 5, 6]));
    assert_eq!(state(&events[5]["result"]["statusUpdate"]), "COMPLETED");
    let card = call(json!({"head": {"card": true, "agent": "cafe"}})).await.remove(0);
    assert!(card["name"] == "cafe" && card["supportedInterfaces"][0]["url"].as_str().unwrap().starts_with("iroh://"));
    for (bytes, code) in
        [(frame("{"), -32700), (frame(""), -32700), (vec![9, 0], -32700), (frame(r#"{"head":1}"#), -32600)]
    {
        let refusal = exchange(&connection, &bytes).await.remove(0);
        assert_eq!([&refusal["id"], &refusal["error"]["code"]], [&Value::Null, &json!(code)]);
    }

    let (endpoint, query) = server.iroh_address().split_once('?').unwrap();
    let at = async |agent| client::Client::new().discover(&format!("{endpoint}/agents/{agent}?{query}")).await;
    assert_eq!(at("cafe").await.unwrap().card().name, "cafe");
    assert!(at("nothing").await.err().unwrap().to_string().contains("no agent card"));
}

#[tokio::test]
async fn a_frame_that_announces_too_much_or_stalls_is_refused_and_takes_no_memory() {
    let place = Place::sqlite();
    place.write(
        "fondaco.toml",
        "listen = '127.0.0.1:0'\nlimits.read_timeout = '2s'\n[iroh]\n[agents.a.skills.echo]\ncommand = ['cat']",
    );
    let server = Process::serve(place.command("fondaco").arg("serve"));
    let address = server.banner.lines().find_map(|line| line.strip_prefix("iroh:  ")).unwrap().trim_matches('\'');
    let ((_endpoint, connection), before) = (connect(address).await, server.figure("status", "VmData"));
    let mut streams = Vec::new();
    for announced in [u32::MAX, 17 << 20].into_iter().chain([16 << 20; 200]) {
        let (mut sending, receiving) = connection.open_bi().await.unwrap();
        sending.write_all(&[&announced.to_le_bytes()[..], b"{\"jsonrpc\":"].concat()).await.unwrap();
        streams.push((sending, receiving));
    }
    let (code, output, _) = crate::calling::run(&place, &["call", address, "hello"], b"");
    assert_eq!((code, &output[..]), (0, &b"hello"[..]));
    assert!(server.figure("status", "VmData") - before < 1_500_000, "3 GiB were announced");
    for (number, (_sending, receiving)) in streams.into_iter().enumerate() {
        let reason = read_frames(receiving).await[0]["error"]["data"][0]["reason"].take();
        assert_eq!(reason, if number < 2 { "TOO_LARGE" } else { "REQUEST_TIMEOUT" });
    }
    drop(connection);
    let card = String::from_utf8(crate::calling::run(&place, &["card", address], b"").1).unwrap();
    assert!(card.contains("echo") && card.contains("did:key:"), "{card}");
}

#[tokio::test]
async fn the_endpoints_key_is_the_caller_and_the_address_outlasts_a_restart() {
    let (place, [ann, bob]) = (Place::sqlite(), [(); 2].map(|()| Identity::generate(Algorithm::Ed25519)));
    let start = async |allow| place.serve(|server| server.iroh(settings(|it| it.allow = Some(allow)))).await.0;
    let agent = async |server: &TestServer, identity: &Identity| {
        client::Client::new().with_identity(identity.clone()).discover(server.iroh_address()).await.unwrap()
    };
    let server = start(Senders::Listed([ann.did().into()].into())).await;
    let client::Sent::Task(task) = agent(&server, &ann).await.send(client::message("who")).await.unwrap() else {
        panic!()
    };
    assert_eq!(task.text(), format!("/{} {{}} false", ann.did()));
    let refusal = agent(&server, &bob).await.send(client::message("who")).await.unwrap_err().to_string();
    assert!(refusal.contains("may not call") && refusal.contains("a2a.caller-rejected"), "{refusal}");
    let key = server.iroh_address().split('?').next().unwrap().to_owned();
    server.shutdown().await;

    let server = start(Senders::Any).await;
    assert!(server.iroh_address().starts_with(&key));
    assert_eq!(agent(&server, &ann).await.get(&task.id).await.unwrap(), task);
    assert!(agent(&server, &bob).await.get(&task.id).await.is_err());
}

#[tokio::test]
async fn two_ends_meet_at_a_relay_that_is_named_or_looked_up() {
    let mut config = iroh_relay::server::ServerConfig::default();
    config.relay = Some(iroh_relay::server::RelayConfig::new(([127, 0, 0, 1], 0)));
    let relay = iroh_relay::server::Server::spawn(config).await.unwrap();
    let relays = vec![format!("http://{}", relay.http_addr().unwrap())];
    // A pkarr service keeps one signed packet for each key.
    let (listener, kept) =
        (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(tokio::sync::watch::Sender::new(None)));
    let (discovery, mut packet) = (format!("http://{}/pkarr", listener.local_addr().unwrap()), kept.subscribe());
    let read = async move || packet.wait_for(Option::is_some).await.unwrap().clone().unwrap();
    let route = axum::routing::get(read).put(async move |body: axum::body::Bytes| drop(kept.send_replace(Some(body))));
    tokio::spawn(axum::serve(listener, axum::Router::new().route("/pkarr/{key}", route)).into_future());

    let relayed = settings(|it| (it.relays, it.discovery) = (relays, Some(discovery.clone())));
    let server = |callers| Server::new().agent(scripted()).store("memory").iroh(relayed.clone()).callers(callers);
    assert!(server(Callers::Trusted).check("127.0.0.1:0").await.unwrap_err().to_string().contains("iroh.allow"));
    let server = TestServer::with(server(Callers::Anonymous)).await;
    let (key, ways) = server.iroh_address().split_once('?').unwrap();
    for way in ways.split('&').filter(|way| !way.starts_with("addr=")).chain(["relay=nothing"]) {
        let sent = client::Client::builder()
            .silence(Duration::from_secs(30))
            .build()
            .call(&format!("{key}?{way}"), client::message("say a"))
            .await;
        assert_eq!(sent.map(|sent| sent.text()).ok(), (way != "relay=nothing").then(|| "a".into()), "{way}");
    }
    assert!(ways.contains("relay=") && ways.contains("discovery="));

    // The relay would serve only the newer of two endpoints with one key.
    let signing = client::Client::new().with_identity(Identity::generate(Algorithm::Ed25519));
    let by = |kind| format!("{key}?{}", ways.split('&').find(|way| way.starts_with(kind)).unwrap());
    let addresses = [by("relay="), by("discovery="), by("relay=")];
    for address in addresses {
        let sent =
            tokio::time::timeout(Duration::from_secs(30), signing.call(&address, client::message("say a"))).await;
        assert_eq!(sent.unwrap().unwrap().text(), "a");
    }
}
