//! The client library, against agents that are odd, broken or not to be trusted.

use std::{
    convert::Infallible,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use axum::{
    Router,
    body::Body,
    extract::Request,
    response::{IntoResponse, Response},
};
use fondaco::{
    client::{Client, Error, message},
    protocol::{AgentCard, ErrorKind},
};
use fondaco_tests::Place;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use crate::{calling::run, client::drain};

/// The path and the `Authorization` of each request.
type Seen = Arc<Mutex<Vec<(String, Option<String>)>>>;

pub(crate) async fn serve(
    address: &str,
    answer: impl Fn(&Request) -> Response + Clone + Send + Sync + 'static,
) -> (String, Seen) {
    let (listener, seen) = (tokio::net::TcpListener::bind((address, 0)).await.unwrap(), Seen::default());
    let started = (format!("http://{}", listener.local_addr().unwrap()), seen.clone());
    let handler = async move |request: Request| {
        let credentials = request.headers().get("authorization").map(|it| it.to_str().unwrap().into());
        seen.lock().unwrap().push((request.uri().path().into(), credentials));
        answer(&request)
    };
    let listener = axum::serve::ListenerExt::tap_io(listener, |socket| socket.set_nodelay(true).unwrap());
    tokio::spawn(axum::serve(listener, Router::new().fallback(handler)).into_future());
    started
}

fn card(url: &str) -> Response {
    let interface = json!({"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"});
    json!({"name": "odd", "capabilities": {"streaming": true}, "supportedInterfaces": [interface]})
        .to_string()
        .into_response()
}

/// An agent that gives this answer to every call.
pub(crate) async fn agent(answer: impl Fn() -> Response + Clone + Send + Sync + 'static) -> (String, Seen) {
    serve("127.0.0.1", move |request| if request.method() == "GET" { card("/rpc") } else { answer() }).await
}

pub(crate) fn result(result: Value) -> String {
    json!({"jsonrpc": "2.0", "id": 1, "result": result}).to_string()
}

fn reply() -> Response {
    result(json!({"message": {"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": "hi"}]}})).into_response()
}

pub(crate) fn events(chunks: impl futures_util::Stream<Item = Vec<u8>> + Send + 'static) -> Response {
    ([("content-type", "text/event-stream")], Body::from_stream(chunks.map(Ok::<_, Infallible>))).into_response()
}

fn status(code: u16) -> axum::http::StatusCode {
    code.try_into().unwrap()
}

#[tokio::test]
async fn a_card_is_looked_for_in_each_usual_place_and_cached() {
    let answer = |request: &Request| match (request.uri().path(), request.headers().contains_key("if-none-match")) {
        ("/new/.well-known/agent-card.json" | "/old/.well-known/agent.json" | "/flat/agentcard.json", _) => {
            card("/rpc")
        }
        ("/changing", false) => ([("cache-control", "no-cache"), ("etag", "\"1\"")], card("/rpc")).into_response(),
        ("/changing", true) => status(304).into_response(),
        ("/old", _) => "<html>".into_response(),
        _ => status(404).into_response(),
    };
    let ((url, seen), client) = (serve("127.0.0.1", answer).await, Client::new());
    for (path, requests) in [("/new", 2), ("/old", 3), ("/flat/", 4), ("/flat/agentcard.json", 1), ("/changing", 2)] {
        for _ in ["first", "again"] {
            assert_eq!(client.discover(&format!("{url}{path}")).await.unwrap().card().name, "odd");
        }
        assert_eq!(seen.lock().unwrap().drain(..).count(), requests, "{path}");
    }
    assert!(client.discover(&url).await.err().unwrap().to_string().contains("no agent card"));
}

#[test]
fn a_card_of_either_version_answers_questions() {
    let old = json!({
        "name": "old", "url": "https://a.example/rpc", "protocolVersion": "0.2.5", "provider": null, "trustModels": ["feedback"],
        "capabilities": {"streaming": null, "extensions": [{"uri": "https://github.com/google-a2a/a2a-x402/v0.1"}]},
        "skills": [{"id": "s", "tags": ["Maps"], "examples": null}], "supportsAuthenticatedExtendedCard": true
    });
    let (old, bare) =
        (AgentCard::from_json(&old.to_string()).unwrap(), AgentCard::from_json(r#"{"name": "a"}"#).unwrap());
    let answers = |it: &AgentCard| {
        [
            it.skill("s").is_some(),
            it.has_tag("maps"),
            it.takes_payment(),
            it.has_trust_information(),
            it.has_extended_card(),
        ]
    };
    assert_eq!((answers(&old), answers(&bare), old.streams()), ([true; 5], [false; 5], false));
    assert_eq!(
        json!(old.interfaces()),
        json!([{"url": "https://a.example/rpc", "protocolBinding": "JSONRPC", "protocolVersion": "0.3"}])
    );
}

#[tokio::test]
async fn a_card_or_a_redirect_cannot_take_credentials_or_requests_elsewhere() {
    let (other, seen_by_other) = agent(reply).await;
    let (private, seen_by_private) = serve("127.0.0.1", |_| reply()).await;
    let (to_other, by_name) = (other.clone(), private.replace("127.0.0.1", "0.0.0.0"));
    let answer = move |request: &Request| match request.uri().path() {
        "/other" => card(&to_other),
        "/moved" => (status(302), [("location", format!("{to_other}/card"))]).into_response(),
        "/private" => card(&by_name),
        "/file" => card("file:///etc/hosts"),
        _ => (status(302), [("location", "file:///etc/hosts")]).into_response(),
    };
    let ((url, seen), client) = (serve("127.0.0.1", answer).await, Client::new().with_bearer("secret").unwrap());
    for path in ["/other", "/moved"] {
        assert_eq!(client.call(&format!("{url}{path}"), message("x")).await.unwrap().text(), "hi");
    }
    for path in ["/private", "/file", "/moved-to-file"] {
        assert!(matches!(client.call(&format!("{url}{path}"), message("x")).await, Err(Error::Unusable(_))), "{path}");
    }
    assert!(seen.lock().unwrap().iter().all(|(_, credentials)| credentials.as_deref() == Some("Bearer secret")));
    assert!(seen_by_other.lock().unwrap().drain(..).all(|(_, credentials)| credentials.is_none()));
    assert_eq!(seen_by_private.lock().unwrap().len(), 0);

    let agent = Client::builder().send_credentials_to(other).build().discover(&format!("{url}/other")).await.unwrap();
    let (one, two) = (agent.with_bearer("one").unwrap(), agent.with_bearer("two").unwrap());
    tokio::try_join!(one.send(message("x")), two.send(message("x"))).unwrap();
    let mut sent: Vec<_> = seen_by_other.lock().unwrap().drain(..).filter_map(|(_, credentials)| credentials).collect();
    sent.sort();
    assert_eq!(sent, ["Bearer one", "Bearer two"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_reads_the_same_however_it_is_framed() {
    let task = result(json!({"task": {"id": "t", "status": {"state": "TASK_STATE_WORKING"}}}));
    let chunk = |text| {
        result(
            json!({"artifactUpdate": {"taskId": "t", "append": true, "artifact": {"artifactId": "a", "parts": [{"text": text}]}}}),
        )
    };
    let end = result(json!({"statusUpdate": {"taskId": "t", "status": {"state": "TASK_STATE_COMPLETED"}}}));
    let start = format!(
        "\u{feff}: hello\n\ndata: {task}\n\nevent: message\ndata:{}\n\n",
        chunk("é😀").replace(",\"", ",\n: and\ndata: \"")
    );
    for ending in ["\n", "\r\n", "\r"] {
        for (rest, expected) in
            [(format!("data: {end}\n\n"), Some("é😀")), (format!("data: {}\n", chunk("unfinished")), None)]
        {
            let bytes = format!("{start}{rest}").replace('\n', ending).into_bytes();
            // Each byte is a chunk of its own, which the client's HTTP layer hands over one at a time.
            let (url, _) = agent(move || events(stream::iter(bytes.clone()).map(|byte| vec![byte]))).await;
            let mut stream =
                Client::builder().retries(0).build().discover(&url).await.unwrap().stream(message("x")).await.unwrap();
            assert_eq!(
                (drain(&mut stream).await.ok().map(|updates| updates.len()), stream.task().text().as_str()),
                (expected.map(|_| 3), "é😀")
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn garbage_excess_and_silence_are_clear_errors() {
    fn working() -> Vec<u8> {
        format!("data: {}\n\n", result(json!({"task": {"id": "t", "status": {"state": 2}}}))).into()
    }
    fn forever(chunk: String) -> Response {
        events(stream::iter([working()]).chain(stream::repeat(chunk.into_bytes())))
    }
    let cases: [(fn() -> Response, _); _] = [
        (|| "<html>".into_response(), "cannot be used"),
        (|| vec![0xff_u8].into_response(), "not UTF-8"),
        (|| result(json!({"task": 5})).into_response(), "cannot be used"),
        (|| Body::from_stream(stream::repeat(Ok::<_, Infallible>("x".repeat(9999)))).into_response(), "larger than"),
        (|| forever("data: nonsense\n\n".into()), "cannot be used"),
        (|| forever(format!("data: {}\n", "x".repeat(9999))), "too large"),
        (
            || {
                forever(format!(
                    "data: {}\n\n",
                    result(json!({"artifactUpdate": {"taskId": "t", "append": true, "artifact": {}}}))
                ))
            },
            "larger than",
        ),
        (|| forever(": still here\n\n".into()), "too large"),
        (|| forever(String::from_utf8(working()).unwrap()), "did not answer within"),
        (|| events(stream::pending()), "did not answer within"),
    ];
    for (answer, cause) in cases {
        let client = Client::builder().most_bytes(100_000).timeout(Duration::from_secs(1)).build();
        let agent = client.discover(&agent(answer).await.0).await.unwrap();
        let error = async { drain(&mut agent.stream(message("x")).await?).await }.await.unwrap_err();
        assert!(error.to_string().contains(cause), "{cause}: {error}");
        assert!(agent.send(message("x")).await.is_err());
    }
}

#[tokio::test]
async fn a_refusal_keeps_its_code_status_and_headers_wherever_it_comes() {
    let error = json!({"jsonrpc": "2.0", "id": 1, "error": {"code": -32005, "message": "No"}}).to_string();
    let inside = format!("data: {error}\n\n").into_bytes();
    let (before, within) = (
        agent(move || error.clone().into_response()).await,
        agent(move || events(stream::iter([inside.clone()]))).await,
    );
    for (url, _) in [before, within] {
        let Err(Error::Refused(it)) = Client::new().discover(&url).await.unwrap().stream(message("x")).await else {
            panic!()
        };
        assert_eq!(
            (it.kind, it.code, it.message.as_str()),
            (Some(ErrorKind::ContentTypeNotSupported), Some(-32005), "No")
        );
    }
    for (code, header) in
        [(401, "www-authenticate"), (402, "payment-required"), (429, "retry-after"), (503, "retry-after")]
    {
        let (url, seen) = agent(move || (status(code), [(header, "0")], "Not now").into_response()).await;
        let Err(Error::Refused(it)) = Client::new().call(&url, message("x")).await else { panic!() };
        assert_eq!((it.status, it.headers[header].as_bytes(), it.message.as_str()), (code, &b"0"[..], "Not now"));
        assert_eq!(seen.lock().unwrap().len(), 2, "the card, and one try");
    }
}

/// An agent whose calls get these streams in turn, and then the last again.
async fn streaming(streams: Vec<Vec<Value>>) -> String {
    let calls = Arc::new(AtomicUsize::new(0));
    let answer = move || {
        let results = streams[calls.fetch_add(1, SeqCst).min(streams.len() - 1)].clone();
        events(stream::iter(results).map(|it| format!("data: {}\n\n", result(it)).into_bytes()))
    };
    agent(answer).await.0
}

fn snapshot(state: &str, parts: Value) -> Value {
    let status = json!({"state": format!("TASK_STATE_{state}")});
    json!({"task": {"id": "t", "status": status, "artifacts": [{"artifactId": "a", "parts": parts}]}})
}

#[tokio::test(flavor = "multi_thread")]
async fn the_command_line_shows_and_saves_what_an_artifact_came_to() {
    let file = |base64: &str| json!({"raw": base64, "filename": "x"});
    let (aaa, bbb) = (file("YWFh"), file("YmJi"));
    let chunk =
        json!({"artifactUpdate": {"taskId": "t", "append": true, "artifact": {"artifactId": "a", "parts": [bbb]}}});
    let (begun, ended) = (|parts| snapshot("WORKING", parts), |parts| snapshot("COMPLETED", parts));
    for (stream, piped, saved) in [
        (vec![begun(json!([aaa])), ended(json!([file("YWFhYmJi")]))], (0, "aaabbb"), &["aaabbb"][..]),
        (vec![begun(json!([aaa])), chunk, ended(json!([aaa, bbb, aaa]))], (0, "aaabbbaaa"), &["aaabbbaaa"]),
        (vec![ended(json!([aaa, bbb]))], (0, "aaabbb"), &["aaa", "bbb"]),
        (vec![begun(json!([aaa])), ended(json!([bbb]))], (8, "aaabbb"), &["bbb"]),
        (vec![begun(json!([{"data": 1}])), ended(json!([{"data": 12}]))], (8, "1\n12\n"), &[]),
        (vec![begun(json!([{"text": "é"}])), ended(json!([{"text": "éa"}]))], (0, "éa"), &[]),
    ] {
        let (place, url) = (Place::sqlite(), streaming(vec![stream]).await);
        let ran = tokio::task::block_in_place(|| run(&place, &["call", &url, "x"], b""));
        assert_eq!((ran.0, str::from_utf8(&ran.1).unwrap()), piped);
        tokio::task::block_in_place(|| run(&place, &["call", &url, "x", "--save", "out"], b""));
        let files = ["out/x", "out/2-x"].into_iter().filter_map(|name| std::fs::read_to_string(place.path(name)).ok());
        assert_eq!(files.collect::<Vec<_>>(), saved);
    }
    let url = agent(|| (status(500), "<html>").into_response()).await.0;
    assert_eq!(tokio::task::block_in_place(|| run(&Place::sqlite(), &["call", &url, "x"], b"")).0, 5);
}

#[tokio::test]
async fn a_stream_outlasts_more_cuts_than_there_are_retries() {
    let mut streams = vec![vec![snapshot("WORKING", json!([]))]; 3];
    streams.push(vec![snapshot("COMPLETED", json!([{"text": "done"}]))]);
    let agent = Client::builder().retries(1).build().discover(&streaming(streams).await).await.unwrap();
    let mut stream = agent.stream(message("x")).await.unwrap();
    assert_eq!((drain(&mut stream).await.unwrap().len(), stream.task().text().as_str()), (4, "done"));
}

#[tokio::test]
async fn an_agent_that_does_not_stream_is_polled_until_its_next_question() {
    let bodies = Arc::new(Mutex::new(Vec::new()));
    let seen = bodies.clone();
    let rpc = async move |body: String| {
        let mut seen = seen.lock().unwrap();
        let question = json!({"messageId": format!("q{}", seen.len()), "role": "ROLE_AGENT", "parts": [{"text": "?"}]});
        let task = json!({"id": "t", "status": {"state": "TASK_STATE_INPUT_REQUIRED", "message": question}});
        seen.push(body);
        result(if seen.len() == 1 { json!({"task": task}) } else { task })
    };
    let card = json!({"name": "a", "supportedInterfaces": [{"url": "/", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}]});
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(
        axum::serve(listener, Router::new().fallback(axum::routing::post(rpc).get(card.to_string()))).into_future(),
    );

    let agent = Client::builder().timeout(Duration::from_secs(20)).build().discover(&url).await.unwrap();
    assert_eq!(drain(&mut agent.stream(message("x")).await.unwrap()).await.unwrap().len(), 1);
    assert!(bodies.lock().unwrap()[0].contains(r#""returnImmediately":true"#));
    assert_eq!(drain(&mut agent.subscribe("t").await.unwrap()).await.unwrap().len(), 2);
}

#[tokio::test]
async fn the_card_is_asked_for_by_version_and_nothing_of_an_answer_is_dropped() {
    let pages = Arc::new(AtomicUsize::new(0));
    let answer = move |request: &Request| match request.headers().get("accept").map(|it| it.to_str().unwrap()) {
        _ if request.headers().get("a2a-version").is_none_or(|it| it != "1.0") => status(400).into_response(),
        _ if request.method() == "GET" => card("/rpc"),
        Some("text/event-stream") => {
            let chunk = json!({"taskId": "t", "artifact": {"artifactId": "a", "parts": [{"text": "x"}]}, "metadata": {"page": 7}});
            events(stream::iter([format!("data: {}\n\n", result(json!({"artifactUpdate": chunk}))).into_bytes()]))
        }
        _ => {
            let next = ["more", ""][pages.fetch_add(1, SeqCst)];
            result(json!({"configs": [{"url": "https://a.example"}], "nextPageToken": next})).into_response()
        }
    };
    let agent = Client::new().discover(&serve("127.0.0.1", answer).await.0).await.unwrap();
    assert_eq!(agent.push_configs("t").await.unwrap().len(), 2);
    let chunk = agent.stream(message("x")).await.unwrap().next().await.unwrap();
    assert_eq!(json!(chunk)["artifactUpdate"]["metadata"], json!({"page": 7}));
}
