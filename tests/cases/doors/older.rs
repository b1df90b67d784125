//! JSON-RPC as it was spelled before 0.3.

use fondaco::{Senders, SignedRequests};

use super::*;

#[tokio::test]
async fn the_older_spelling_is_answered_as_0_3() {
    let server =
        TestServer::start(Agent::new("shouter").skill(Skill::new("shout", async |text: String| text.to_uppercase())))
            .await;
    let client = Client::new(server.url());
    let typed = r#"{"jsonrpc":"2.0","id":1,"method":"message/send","params":{"message":{"role":"user","parts":[{"type":"text","text":"hello"}]}}}"#;
    let task = posted(&client, "/a2a", typed.parse().unwrap()).await.1["result"].take();
    assert_eq!([&task["kind"], &task["status"]["state"]], ["task", "completed"]);
    assert_eq!(task["artifacts"][0]["parts"], json!([{"kind": "text", "text": "HELLO"}]));
    assert_ne!(
        posted(&client, "/a2a", typed.replace("message/", "tasks/").parse().unwrap()).await.1["result"]["id"],
        task["id"]
    );
    assert_eq!(
        posted(&client, "/a2a", rpc("tasks/list", json!({"contextId": task["contextId"]}))).await.1["result"],
        json!([task])
    );
    // A message of 0.3 itself still needs its id.
    assert_eq!(
        posted(&client, "/a2a", typed.replace("\"type\"", "\"kind\"").parse().unwrap()).await.1["error"]["code"],
        -32602
    );

    let events = answer(post(&client, "/a2a/stream", &typed.parse().unwrap())).await.1;
    assert!(events.contains(r#""kind":"artifact-update""#) && events.contains(r#""final":true"#), "{events}");
    let current = post(&client, "/a2a/stream", &rpc("SendMessage", json!({"message": message("hi")})))
        .header("A2A-Version", "1.0");
    assert_eq!(text(&rebuild(&Stream::open(current).await.unwrap().rest().await)), "HI");
}

#[tokio::test]
async fn where_requests_must_be_signed_no_door_takes_one_that_is_not() {
    let place = Place::sqlite();
    let (server, client) =
        place.serve(|server| with_iroh(server).signed_requests(SignedRequests::new(Senders::Any))).await;
    let script = format!("mark {}", place.path("runs"));
    for door in DOORS {
        let refusal = door.send(&server, None, door.request("run", &script)).await.1;
        assert!(refusal.contains("needs a DID envelope"), "{door:?}: {refusal}");
    }
    let posing = with(Door::OlderStream.request("run", &script).1, "method", "tasks/get");
    assert!(posted(&client, "/a2a/stream", posing).await.1["error"].is_object());
    assert_eq!(place.read("runs"), "");
}
