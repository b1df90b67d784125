//! The same agent over each binding and version.

use a2a_pb::{proto::a2a_service_client::A2aServiceClient, protojson};
use fondaco::{Agent, ByteSize, Callers, Extension, Server, Skill, Turn, testing::TestServer};
use fondaco_tests::*;
use reqwest::Method;
use serde_json::{Value, json};
use tonic_types::StatusExt;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Binding {
    JsonRpc,
    Rest,
    Grpc,
    OldJsonRpc,
    OldRest,
}
use Binding::*;

/// How a request was refused: the `ErrorInfo` reason, and the binding's own code.
type Refused = (String, i64);

/// Between the crate's two copies of a message: the one for gRPC, and the one that has a JSON form.
fn twin<T: prost::Message + Default>(message: &impl prost::Message) -> T {
    T::decode(&message.encode_to_vec()[..]).unwrap()
}

async fn over_grpc(client: &Client, operation: &str, params: Value, version: &str) -> Result<Value, Refused> {
    let mut service = A2aServiceClient::connect(client.url.clone()).await.unwrap().max_decoding_message_size(1 << 30);
    macro_rules! call {
        ($method:ident, $request:ident) => {{
            let mut request =
                tonic::Request::new(twin(&serde_json::from_value::<protojson::$request>(params).unwrap()));
            request.metadata_mut().insert("a2a-version", version.parse().unwrap());
            let refused =
                |status: tonic::Status| (status.get_details_error_info().unwrap().reason, status.code() as i64);
            service.$method(request).await.map_err(refused)?.into_inner()
        }};
    }
    Ok(match operation {
        "send" => json!(twin::<protojson::SendMessageResponse>(&call!(send_message, SendMessageRequest))),
        "get" => json!(twin::<protojson::Task>(&call!(get_task, GetTaskRequest))),
        "cancel" => json!(twin::<protojson::Task>(&call!(cancel_task, CancelTaskRequest))),
        "card" => json!(twin::<protojson::AgentCard>(&call!(get_extended_agent_card, GetExtendedAgentCardRequest))),
        "stream" => json!(call!(send_streaming_message, SendMessageRequest).message().await.unwrap().is_some()),
        _ => json!(call!(subscribe_to_task, SubscribeToTaskRequest).message().await.unwrap().is_some()),
    })
}

/// Makes a call that is given in 1.0. `version` stands in for the binding's own.
async fn call(
    client: &Client,
    binding: Binding,
    operation: &str,
    mut params: Value,
    version: Option<&str>,
) -> Result<Value, Refused> {
    let is_old = matches!(binding, OldJsonRpc | OldRest);
    let version = version.unwrap_or(if is_old { "0.3" } else { "1.0" });
    if binding == Grpc {
        return over_grpc(client, operation, params, version).await;
    }
    let id = params["id"].as_str().unwrap_or_default().to_owned();
    let (current, old, verb, path) = match operation {
        "send" => ("SendMessage", "message/send", Method::POST, "message:send".into()),
        "stream" => ("SendStreamingMessage", "message/stream", Method::POST, "message:stream".into()),
        "get" => (
            "GetTask",
            "tasks/get",
            Method::GET,
            format!("tasks/{id}?historyLength={}", params.get("historyLength").unwrap_or(&json!(99))),
        ),
        "cancel" => ("CancelTask", "tasks/cancel", Method::POST, format!("tasks/{id}:cancel")),
        "card" => (
            "GetExtendedAgentCard",
            "agent/getAuthenticatedExtendedCard",
            Method::GET,
            if is_old { "card" } else { "extendedAgentCard" }.into(),
        ),
        _ => ("SubscribeToTask", "tasks/resubscribe", Method::POST, format!("tasks/{id}:subscribe")),
    };
    if let Some(configuration) = params.get_mut("configuration").filter(|_| is_old) {
        configuration["blocking"] = json!(true);
    }
    let request = match binding {
        Rest | OldRest => client
            .http
            .request(verb, format!("{}/rest/{}{path}", client.url, if is_old { "v1/" } else { "" }))
            .json(&params),
        _ => client
            .http
            .post(&client.url)
            .json(&json!({"jsonrpc": "2.0", "id": 1, "method": if is_old { old } else { current }, "params": params})),
    };
    let response = request.header("A2A-Version", version).send().await.unwrap();
    let status = i64::from(response.status().as_u16());
    let mut body: Value = response.json().await.expect("a refusal comes instead of a stream");
    let reason = |details: &Value| details[0]["reason"].as_str().unwrap().to_owned();
    match binding {
        Rest | OldRest if status == 200 => Ok(body),
        Rest => Err((reason(&body["error"]["details"]), status)),
        OldRest => Err((reason(&body["data"]["details"]), status)),
        _ if body.get("result").is_some() => Ok(body["result"].take()),
        _ => Err((reason(&body["error"]["data"]), body["error"]["code"].as_i64().unwrap())),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn one_table_of_bad_requests_holds_on_every_binding() {
    let place = Place::sqlite();
    let (_server, client) =
        place.serve(|server| server.callers(Callers::Trusted).limits(|it| it.request_size = ByteSize::kb(50))).await;
    let (ended, unknown) = (json!({"id": client.send(message("say a")).await["id"]}), json!({"id": new_id()}));
    let sending = |key, value: Value| json!({"message": with(message("say x"), key, value)});
    // The JSON-RPC code, the HTTP status and the gRPC status, from section 5.4 of the specification where it has them.
    let (not_found, invalid) = (("TASK_NOT_FOUND", [-32001, 404, 5]), ("INVALID_PARAMS", [-32602, 400, 3]));
    let unsupported = ("UNSUPPORTED_OPERATION", [-32004, 400, 9]);
    for (operation, params, version, (reason, codes)) in [
        ("get", unknown.clone(), None, not_found),
        ("cancel", unknown.clone(), None, not_found),
        ("subscribe", unknown.clone(), None, not_found),
        ("stream", sending("taskId", unknown["id"].clone()), None, not_found),
        ("cancel", ended.clone(), None, ("TASK_NOT_CANCELABLE", [-32002, 400, 9])),
        ("subscribe", ended.clone(), None, unsupported),
        ("send", sending("taskId", ended["id"].clone()), None, unsupported),
        ("card", json!({}), None, unsupported),
        ("get", with(ended.clone(), "historyLength", -1), None, invalid),
        ("send", json!({}), None, invalid),
        ("send", sending("messageId", json!("")), None, invalid),
        ("stream", sending("role", json!("ROLE_AGENT")), None, invalid),
        ("send", sending("parts", json!([])), None, invalid),
        ("send", sending("parts", json!([{}])), None, invalid),
        ("send", sending("parts", vec![json!({}); 10_001].into()), None, invalid),
        ("stream", sending("metadata", json!({"skill": "fly"})), None, invalid),
        ("send", sending("parts", json!([{"text": "x".repeat(60_000)}])), None, ("TOO_LARGE", [-32600, 413, 8])),
        ("get", ended.clone(), Some("9.9"), ("VERSION_NOT_SUPPORTED", [-32009, 400, 9])),
    ] {
        for (binding, code) in [(JsonRpc, 0), (OldJsonRpc, 0), (Rest, 1), (OldRest, 1), (Grpc, 2)] {
            let refused = call(&client, binding, operation, params.clone(), version).await;
            assert_eq!(refused, Err((reason.into(), codes[code])), "{binding:?} {operation}");
        }
    }
    for (body, media_type, status, reason) in
        [("{", "application/json", 400, "JSON_PARSE"), ("{}", "text/plain", 415, "CONTENT_TYPE")]
    {
        let request = client
            .http
            .post(format!("{}/rest/message:send?A2A-Version=1.0", client.url))
            .header("content-type", media_type);
        let response = request.body(body).send().await.unwrap();
        assert!(response.status() == status && response.text().await.unwrap().contains(reason));
    }
    assert_eq!(client.call("ListTasks", json!({})).await.unwrap()["totalSize"], 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn history_length_holds_on_every_binding() {
    let place = Place::sqlite();
    let (_server, client) = place.serve(|server| server).await;
    for binding in [JsonRpc, Rest, Grpc, OldJsonRpc, OldRest] {
        for length in [0, 1] {
            let params = json!({"message": message("ask Well?"), "configuration": {"historyLength": length}});
            let sent = call(&client, binding, "send", params, None).await.unwrap();
            let sent = sent.get("task").unwrap_or(&sent);
            let got =
                call(&client, binding, "get", json!({"id": sent["id"], "historyLength": length}), None).await.unwrap();
            assert_eq!((&got, got["history"].as_array().map_or(0, Vec::len)), (sent, length), "{binding:?}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_kind_of_part_is_translated_both_ways() {
    let place = Place::sqlite();
    let (_server, client) = place.serve(|server| server).await;
    let current = json!([
        {"text": "a", "metadata": {"k": true}}, {"raw": "/wA=", "filename": "f", "mediaType": "a/b"},
        {"url": "https://example.com/u"}, {"data": {"n": [0.5, null, "s"]}}
    ]);
    let old = json!([
        {"kind": "text", "text": "a", "metadata": {"k": true}}, {"kind": "file", "file": {"bytes": "/wA=", "name": "f", "mimeType": "a/b"}},
        {"kind": "file", "file": {"uri": "https://example.com/u"}}, {"kind": "data", "data": current[3]["data"]}
    ]);
    let old_rest = json!([
        current[0], {"file": {"fileWithBytes": "/wA=", "name": "f", "mimeType": "a/b"}},
        {"file": {"fileWithUri": "https://example.com/u"}}, {"data": {"data": current[3]["data"]}}
    ]);
    let forms = [(JsonRpc, &current), (Rest, &current), (Grpc, &current), (OldJsonRpc, &old), (OldRest, &old_rest)];
    for (sender, sent) in forms {
        let answer =
            call(&client, sender, "send", json!({"message": with(message("@mirror x"), "parts", sent.clone())}), None)
                .await;
        let id = answer.map(|answer| answer.get("task").unwrap_or(&answer)["id"].clone()).unwrap();
        for (reader, expected) in forms {
            let task = call(&client, reader, "get", json!({"id": id}), None).await.unwrap();
            assert_eq!(task["artifacts"][0]["parts"], *expected, "from {sender:?} to {reader:?}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn what_a_binding_cannot_hold_is_changed_in_a_stated_way() {
    let place = Place::sqlite();
    let (_server, client) = place.serve(|server| server).await;
    let sent = with(message("@mirror x"), "parts", json!([{"data": [1, 9007199254740992_i64, 9007199254740993_i64]}]));
    let id = json!({"id": client.send(sent).await["id"]});
    let data = async |binding| {
        call(&client, binding, "get", id.clone(), None).await.unwrap()["artifacts"][0]["parts"][0]["data"].take()
    };
    assert_eq!(data(Grpc).await, json!([1.0, 9007199254740992.0, "9007199254740993"]));
    assert_eq!(data(OldJsonRpc).await, json!({"value": [1, 9007199254740992_i64, 9007199254740993_i64]}));

    let sent = with(message("@mirror x"), "parts", json!([{"data": [2.0, 2.5]}, {"text": "x".repeat(10_000_000)}]));
    let task = call(&client, Grpc, "send", json!({"message": sent}), None).await.unwrap()["task"].take();
    assert_eq!(
        (text(&task).len(), &client.get(&task).await["artifacts"][0]["parts"][0]["data"]),
        (10_000_000, &json!([2, 2.5]))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn http_json_lists_and_resumes() {
    let place = Place::sqlite();
    let (_server, client) = place.serve(|server| server.callers(Callers::Trusted)).await;
    let task = client.send(with(message("count 3"), "contextId", "a b/c")).await;
    client.send(message("reject No")).await;
    let get = |path: &str| client.http.get(format!("{}/rest/{path}", client.url)).header("A2A-Version", "1.0");
    let filters = "contextId=a+b%2Fc&status=TASK_STATE_COMPLETED&pageSize=1&includeArtifacts=true&statusTimestampAfter=2020-01-01T00:00:00Z";
    let page = get(&format!("tasks?{filters}")).header("Accept", "application/a2a+json").send().await.unwrap();
    assert_eq!(page.headers()["content-type"], "application/a2a+json");
    assert_eq!(
        page.json::<Value>().await.unwrap(),
        json!({"tasks": [task], "nextPageToken": "", "pageSize": 1, "totalSize": 1})
    );

    let stream = get(&format!("tasks/{}:subscribe", task["id"].as_str().unwrap())).header("Last-Event-ID", 4);
    let stream = stream.send().await.unwrap().text().await.unwrap();
    let events = (4..).zip(stream.lines().filter_map(|line| serde_json::from_str(line.strip_prefix("data: ")?).ok()));
    assert!(stream.starts_with("id: 4\n") && rebuild(&events.collect::<Vec<_>>()) == task);
}

#[tokio::test(flavor = "multi_thread")]
async fn grpc_reaches_each_agent_by_its_tenant_and_every_binding_has_the_extended_card() {
    let named = |id: &'static str| {
        let hidden = Skill::new("hidden", async |_: Turn| ()).extended_only();
        Agent::new(id).skill(Skill::new("name", async move |_: Turn| id)).skill(hidden)
    };
    let server = || Server::new().agent(named("one")).agent(named("two")).store("memory");
    assert!(server().start().await.err().unwrap().to_string().contains("is for known callers"));
    let server = TestServer::with(server().callers(Callers::Trusted)).await;
    let (client, card) = (Client::new(server.url()), Client::new(server.url() + "/agents/two").card().await);
    assert_eq!(
        (card["skills"].as_array().unwrap().len(), &card["capabilities"]["extendedAgentCard"]),
        (1, &json!(true))
    );

    let params = json!({"message": message("x"), "tenant": card["supportedInterfaces"][2]["tenant"]});
    assert_eq!(text(&call(&client, Grpc, "send", params, None).await.unwrap()["task"]), "two");
    for binding in [JsonRpc, Rest, Grpc, OldJsonRpc, OldRest] {
        assert_eq!(call(&client, binding, "card", json!({}), None).await.unwrap()["skills"][1]["id"], "hidden");
    }
}

#[tokio::test]
async fn extensions_are_activated_checked_and_echoed() {
    let polite =
        |message: &fondaco::Message| if message.text() == "please" { Ok(()) } else { Err("say please".into()) };
    let agent = Agent::new("a")
        .skill(Skill::new("s", async |turn: Turn| turn.has_extension("urn:polite").to_string()))
        .extension(Extension::new("urn:needed").required().params(json!({"level": 2})))
        .extension(Extension::new("urn:polite").check(polite));
    let server = TestServer::start(agent).await;
    let client = Client::new(server.url());
    assert_eq!(
        client.card().await["capabilities"]["extensions"][0],
        json!({"uri": "urn:needed", "required": true, "params": {"level": 2}})
    );
    for (header, named, sent, echo, expected) in [
        ("A2A-Extensions", "urn:needed/v2", "x", None, Err(-32008)),
        ("A2A-Extensions", "urn:other, urn:needed", "x", Some("urn:needed"), Ok("false")),
        ("X-A2A-Extensions", "urn:polite,urn:needed", "please", Some("urn:needed, urn:polite"), Ok("true")),
        ("A2A-Extensions", "urn:polite,urn:needed", "now", Some("urn:needed, urn:polite"), Err(-32602)),
    ] {
        let response = client
            .request("SendMessage", json!({"message": message(sent)}))
            .header(header, named)
            .send()
            .await
            .unwrap();
        assert_eq!(response.headers().get(header).map(|echo| echo.to_str().unwrap()), echo);
        let answer = Client::read(response).await.map(|answer| text(&answer["task"])).map_err(|it| it.code);
        assert_eq!(answer, expected.map(String::from));
    }
}
