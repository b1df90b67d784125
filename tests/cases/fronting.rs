//! TLS, proxies and browsers.

use std::time::Duration;

use axum::{Router, body::Body, extract::Request, response::Response};
use fondaco::Callers;
use fondaco_tests::*;
use futures_util::TryStreamExt;
use serde_json::json;

#[tokio::test]
async fn tls_serves_both_versions_of_http() {
    let (place, identity) = (Place::sqlite(), rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    place.write("cert.pem", identity.cert.pem().replace('\n', "\r\n"));
    place.write("key.pem", identity.signing_key.serialize_pem());
    let config = "listen = '127.0.0.1:0'\ntls = { certificate = 'cert.pem', key = 'key.pem' }\nagents.a.skills.s.command = ['cat']";
    place.write("fondaco.toml", config);
    let server = Process::serve(place.command("fondaco").arg("serve"));
    let trusting = || {
        reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([reqwest::Certificate::from_der(identity.cert.der()).unwrap()])
    };
    for (builder, version) in
        [(trusting(), reqwest::Version::HTTP_2), (trusting().http1_only(), reqwest::Version::HTTP_11)]
    {
        let client = Client { http: builder.build().unwrap(), ..server.client.clone() };
        assert_eq!(client.request("ListTasks", json!({})).send().await.unwrap().version(), version);
        assert!(client.url.starts_with("https://") && client.card().await["url"] == format!("{}/a2a", client.url));
        assert_eq!(text(&rebuild(&client.stream(message("hi")).await.unwrap().rest().await)), "hi");
    }
    assert_eq!(Client::new(server.client.url.replace("https", "http")).health().await, 0);

    place.write("key.pem", rcgen::KeyPair::generate().unwrap().serialize_pem());
    assert!(
        crate::config::refusal_of(place.command("fondaco").arg("serve")).starts_with("fondaco: fondaco.toml:2: tls: ")
    );
}

/// A reverse proxy that serves `target` under `/team`, calls from 127.0.0.9, and cuts an answer that is silent for `idle`.
async fn proxy(target: String, idle: Duration) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let http = reqwest::Client::builder()
        .no_proxy()
        .local_address(Some([127, 0, 0, 9].into()))
        .read_timeout(idle)
        .build()
        .unwrap();
    let url = format!("http://{address}/team");
    let forward = async move |request: Request| {
        let (mut head, body) = request.into_parts();
        head.headers.remove("host");
        let request = http.request(head.method, format!("{target}{}", head.uri)).headers(head.headers);
        let request = request.header("X-Forwarded-Host", address).header("X-Forwarded-Prefix", "/team");
        let answer = request.body(reqwest::Body::wrap_stream(body.into_data_stream())).send().await.unwrap();
        let response =
            Response::builder().status(answer.status()).header("content-type", &answer.headers()["content-type"]);
        response.body(Body::from_stream(answer.bytes_stream().map_err(std::io::Error::other))).unwrap()
    };
    tokio::spawn(axum::serve(listener, Router::new().nest("/team", Router::new().fallback(forward))).into_future());
    url
}

#[tokio::test(flavor = "multi_thread")]
async fn behind_a_proxy_every_address_works_and_a_silent_stream_lives() {
    let (place, ours): (_, std::net::IpAddr) = (Place::sqlite(), [127, 0, 0, 9].into());
    let (server, direct) =
        place.serve(|server| server.trust_proxy(ours).limits(|it| it.keep_alive = Duration::from_millis(100))).await;
    let client = Client::new(proxy(server.url(), Duration::from_secs(1)).await);
    let card = client.card().await;
    let interfaces = card["supportedInterfaces"].as_array().unwrap();
    assert_eq!(interfaces.len(), 4);
    for interface in interfaces {
        let (url, version, params) =
            (interface["url"].as_str().unwrap(), &interface["protocolVersion"], json!({"message": message("say a")}));
        let (path, method) =
            if version == "1.0" { ("/message:send", "SendMessage") } else { ("/v1/message:send", "message/send") };
        let request = match interface["protocolBinding"].as_str().unwrap() {
            "JSONRPC" => {
                client.http.post(url).json(&json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))
            }
            _ => client.http.post(format!("{url}{path}")).json(&params),
        };
        let answer =
            request.header("A2A-Version", version.as_str().unwrap()).send().await.unwrap().text().await.unwrap();
        assert!(url.starts_with(&client.url) && answer.to_lowercase().contains("completed"), "{interface}: {answer}");
    }

    let mut stream =
        client.stream(message(format!("say a; until {}; sleep 3000; say b", place.path("go")))).await.unwrap();
    let mut events = vec![stream.next().await, stream.next().await, stream.next().await];
    place.write("go", "");
    events.extend(stream.rest().await);
    assert_eq!(text(&rebuild(&events)), "ab");

    let forged = direct.http.get(format!("{}/agentcard.json", direct.url)).header("X-Forwarded-Host", "localhost:1");
    let forged = forged.header("X-Forwarded-Proto", "https").header("X-Forwarded-Prefix", "/x").send().await.unwrap();
    assert_eq!(forged.json::<serde_json::Value>().await.unwrap(), direct.card().await);
}

#[tokio::test]
async fn only_configured_origins_may_call_from_a_browser() {
    let place = Place::sqlite();
    let (_server, client) =
        place.serve(|server| server.allow_origin("https://app.example").callers(Callers::Trusted)).await;
    for (origin, allowed) in
        [("https://app.example", true), ("https://app.example.net", false), ("http://app.example", false)]
    {
        let preflight = client.http.request(reqwest::Method::OPTIONS, format!("{}/rest/message:send", client.url));
        let preflight = preflight
            .header("Access-Control-Request-Method", "POST")
            .header("Access-Control-Request-Headers", "a2a-version");
        for (request, status) in [(preflight, 204), (client.request("ListTasks", json!({})), 200)] {
            let response = request.header("Origin", origin).send().await.unwrap();
            let header = |name| response.headers().get(name).map(|value| value.to_str().unwrap());
            let expected = if allowed { (status, Some(origin)) } else { (403, None) };
            assert_eq!((response.status().as_u16(), header("access-control-allow-origin")), expected);
            assert_eq!(header("access-control-allow-headers"), (expected.0 == 204).then_some("a2a-version"));
        }
    }
}
