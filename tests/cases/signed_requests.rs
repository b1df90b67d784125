//! Requests that carry a DID envelope.

use fondaco::{
    Identity, Senders, Server, SignedRequests,
    client::{self, Binding},
    identity::{Algorithm, envelope},
    protocol::{ErrorKind, ListTasksRequest, Micros, Version},
};
use fondaco_tests::*;
use serde_json::{Value, json};

use crate::client::drain;

on_each_store!(a_nonce_is_taken_once_and_a_restart_does_not_forget_it);

fn anyone(server: Server) -> Server {
    server.signed_requests(SignedRequests::new(Senders::Any))
}

fn somebody() -> Identity {
    Identity::generate(Algorithm::Ed25519)
}

/// The audience that the card names.
pub(crate) async fn audience(client: &Client) -> String {
    let card = client.card().await;
    let mut extensions = card["capabilities"]["extensions"].as_array().unwrap().iter();
    extensions.find(|it| it["uri"] == envelope::EXTENSION).unwrap()["params"]["audience"].as_str().unwrap().into()
}

async fn sealed(method: &str, mut params: Value, sender: &Identity, audience: Option<&str>) -> Value {
    envelope::seal(method, &mut params, sender, audience).await.unwrap();
    params
}

#[tokio::test(flavor = "multi_thread")]
async fn the_client_signs_with_each_kind_of_key_and_the_sender_owns_the_task() {
    let place = Place::sqlite();
    let (server, plain) = place.serve(anyone).await;
    let connect = async |version, sender: &Identity| {
        client::Client::builder()
            .version(version)
            .build()
            .with_identity(sender.clone())
            .discover(&server.url())
            .await
            .unwrap()
    };
    let stranger = connect(Version::Current, &somebody()).await;
    for algorithm in [Algorithm::Ed25519, Algorithm::P256, Algorithm::Secp256k1] {
        let sender = Identity::generate(algorithm);
        for version in [Version::Current, Version::Legacy] {
            let agent = connect(version, &sender).await;
            let mut stream = agent.stream(client::message("who; ask é😀?")).await.unwrap();
            drain(&mut stream).await.unwrap();
            let task = stream.task();
            assert_eq!(task.text(), format!("/{} {{}} false", sender.did()));
            assert!(!json!(task).to_string().contains(envelope::PREFIX));

            assert_eq!(stranger.cancel(&task.id).await.unwrap_err().kind(), Some(ErrorKind::TaskNotFound));
            assert_eq!(plain.get(&json!(task)).await, json!(task), "the secret id opens it");
            assert_eq!(agent.push_configs(&task.id).await.unwrap(), []);
            agent.cancel(&task.id).await.unwrap();
        }
        let listed = connect(Version::Current, &sender).await.list(ListTasksRequest::default()).await.unwrap();
        assert_eq!(listed.total_size, 2);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn what_is_not_rightly_signed_is_refused_before_any_agent_runs() {
    let (place, sender) = (Place::sqlite(), somebody());
    let (_server, client) = place.serve(anyone).await;
    let did = audience(&client).await;
    let params = || json!({"message": message(format!("mark {}", place.path("ran")))});
    let by = async |sender: &Identity, audience| sealed("SendMessage", params(), sender, audience).await;
    let at = async |seconds: i64| {
        let (mut params, time) = (params(), Micros::now().0 / 1000 + seconds * 1000);
        envelope::seal_with("SendMessage", &mut params, &sender, Some(&did), &"a".repeat(32), time).await.unwrap();
        params
    };
    let changed = async |pointer: &str, value: Value| {
        let mut params = by(&sender, Some(&did)).await;
        *params.pointer_mut(pointer).unwrap() = value;
        params
    };
    let field = |name| format!("/message/metadata/{}{name}", envelope::PREFIX);
    let named = |did| somebody().named(did).unwrap();
    let unserved = format!("did:web:{}", closed_url()[7..].replace(':', "%3A"));
    let other = somebody();
    for (params, cause) in [
        (params(), "needs a DID envelope"),
        (at(-90).await, "timestamp"),
        (at(90).await, "timestamp"),
        (by(&sender, None).await, "not for this audience"),
        (by(&sender, Some(other.did())).await, "not for this audience"),
        (sealed("SendStreamingMessage", params(), &sender, Some(&did)).await, "not of this request"),
        (changed("/message/messageId", json!("other")).await, "not of this request"),
        (changed(&field("sender"), json!(other.did())).await, "not of this request"),
        (changed(&field("public_key"), json!(other.key().signer.public_key().to_hex())).await, "not of this request"),
        (
            with(by(&sender, Some(&did)).await, "configuration", json!({"returnImmediately": true})),
            "not of this request",
        ),
        (changed(&field("signature"), json!("")).await, "64 bytes"),
        (changed(&field("nonce"), json!("1:2")).await, "32 hex digits"),
        (by(&named("did:tenzro:human:unpinned"), Some(&did)).await, "cannot be resolved"),
        (by(&named(&unserved), Some(&did)).await, "cannot be resolved"),
    ] {
        let refusal = client.call("SendMessage", params).await.unwrap_err();
        assert!(refusal.code == -32050 && refusal.message.contains(cause), "{cause}: {refusal:?}");
        assert!(refusal.message.contains(&format!("tenzro:a2a:{did}:{{method}}:{{taskId}}:{{sender}}:")));
    }

    // The card offers only JSON-RPC, so the others are reached with the card of an open server.
    let open = Place::sqlite();
    let card = open.serve(|server| server).await.1.card().await;
    let open_address = card["supportedInterfaces"][2]["url"].as_str().unwrap();
    let card = card.to_string().replace(open_address, &client.url[7..]).replace("\"signatures\"", "\"unused\"");
    let (url, _) =
        crate::strangers::serve("127.0.0.1", move |_| axum::response::IntoResponse::into_response(card.clone())).await;
    for binding in [Binding::Rest, Binding::Grpc] {
        let caller = client::Client::builder().bindings([binding]).build();
        let error = caller.call(&url, client::message(format!("mark {}", place.path("ran")))).await.unwrap_err();
        assert!(
            error.kind() == Some(ErrorKind::EnvelopeRefused) && error.to_string().contains("only JSON-RPC"),
            "{error}"
        );
    }
    assert_eq!(place.read("ran"), "");

    let task = client.call("SendMessage", at(-30).await).await.unwrap()["task"].take();
    assert_eq!(place.read("ran"), ".");
    for method in ["ListTasks", "CancelTask", "ListTaskPushNotificationConfigs"] {
        let refusal = client.call(method, json!({"id": task["id"], "taskId": task["id"]})).await.unwrap_err();
        assert_eq!(refusal.code, -32050, "{method}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_list_pins_signed_reads_and_the_preimage_without_an_audience() {
    let (listed, pinned) = (somebody(), somebody().named("did:tenzro:human:ann").unwrap());
    let (key, place) = (pinned.key().signer.public_key().to_hex(), Place::sqlite());
    let auth = format!(
        "allow = {:?}\naudience = false\nreads = 'signed'\npins.{:?} = ['{key}']",
        [listed.did(), pinned.did()],
        pinned.did()
    );
    place.write(
        "fondaco.toml",
        format!("listen = '127.0.0.1:0'\nagents.a.skills.s.command = ['cat']\n[auth.did]\n{auth}"),
    );
    let server = Process::serve(place.command("fondaco").arg("serve"));
    let client = &server.client;
    let call = async |method, params, sender: &Identity, audience| {
        client.call(method, sealed(method, params, sender, audience).await).await
    };
    let send = async |sender: &Identity, audience| {
        call("SendMessage", json!({"message": message("x")}), sender, audience).await
    };

    let task = send(&pinned, None).await.unwrap()["task"].take();
    let did = server.banner.split_whitespace().find(|word| word.starts_with("did:key:")).unwrap();
    assert!(send(&listed, Some(did)).await.unwrap_err().message.contains("over tenzro:a2a:{method}:"));
    assert_eq!(send(&somebody(), None).await.unwrap_err().status, 403);
    let impostor = somebody().named(pinned.did()).unwrap();
    assert!(send(&impostor, None).await.unwrap_err().message.contains("key is not its sender's"));

    assert_eq!(client.try_get(&task).await.unwrap_err().code, -32050);
    assert_eq!(client.subscribe(&task, None).await.err().unwrap().code, -32050);
    assert_eq!(call("GetTask", json!({"id": task["id"]}), &listed, None).await.unwrap_err().code, -32001);
    let agent = client::Client::new().with_identity(pinned.clone()).discover(&client.url).await.unwrap();
    assert_eq!(agent.get(task["id"].as_str().unwrap()).await.unwrap().text(), "x");
}

/// Sends one signed request to each of `clients` at once, and gives it.
async fn taken_once(clients: &[&Client]) -> Value {
    let params = json!({"message": message("say x")});
    let params = sealed("SendMessage", params, &somebody(), Some(&audience(clients[0]).await)).await;
    let answers = futures_util::future::join_all(clients.iter().map(|it| it.call("SendMessage", params.clone()))).await;
    let refusals = Vec::from_iter(answers.into_iter().filter_map(Result::err));
    assert!(
        refusals.len() == clients.len() - 1 && refusals.iter().all(|it| it.message.contains("used before")),
        "{refusals:?}"
    );
    params
}

async fn a_nonce_is_taken_once_and_a_restart_does_not_forget_it(place: Place) {
    let settings = json!({"signed_by_anyone": true});
    let server = place.spawn(&settings);
    let params = taken_once(&[&server.client; 8]).await;
    // A send that is refused has no commit of its own to take its nonce along.
    let (to, wrong) = (audience(&server.client).await, json!({"message": message("@unknown x")}));
    let wrong = sealed("SendMessage", wrong, &somebody(), Some(&to)).await;
    assert_eq!(server.client.call("SendMessage", wrong.clone()).await.unwrap_err().code, -32602);
    drop(server);
    let server = place.spawn(&settings);
    for params in [params, wrong] {
        assert!(server.client.call("SendMessage", params).await.unwrap_err().message.contains("used before"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn replicas_with_one_key_file_are_one_audience_and_share_nonces() {
    let place = Place::postgres();
    let (one, two) = (place.serve(anyone).await, place.serve(anyone).await);
    for _ in 0..10 {
        taken_once(&[&one.1, &two.1, &one.1, &two.1]).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn with_credentials_too_an_id_opens_nothing_and_a_new_did_brings_no_new_storage() {
    let settings = |server| {
        let server = anyone(server).limits(|limits| limits.tenant.storage = Some(fondaco::ByteSize::kb(5)));
        ["ann", "bob"]
            .into_iter()
            .fold(server, |it, name| it.api_key(format!("the-long-key-of-{name}"), fondaco::Principal::new(name)))
    };
    let place = Place::sqlite();
    let send = async |url: String| {
        let ann = client::Client::new().with_identity(somebody()).with_bearer("the-long-key-of-ann").unwrap();
        ann.call(&url, client::message("flood 1 9000")).await
    };
    let (server, plain) = place.serve(settings).await;
    let client::Sent::Task(task) = send(server.url()).await.unwrap() else { panic!() };
    assert_eq!(plain.with_token("the-long-key-of-bob").try_get(&json!(task)).await.unwrap_err().code, -32050);
    server.shutdown().await;
    let (server, _) = place.serve(settings).await;
    assert_eq!(send(server.url()).await.unwrap_err().kind(), Some(ErrorKind::RateLimited));
}
