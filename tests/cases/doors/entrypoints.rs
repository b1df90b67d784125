//! `/entrypoints` and `/tasks`, and our client on them.

use fondaco::{
    Callers, Part, TaskState,
    client::{self, Binding, Sent},
    protocol::{ErrorKind, ListTasksRequest, SendMessageRequest},
};

use super::*;

on_each_store!(two_simple_tasks_in_one_context_are_one_conversation);

async fn two_simple_tasks_in_one_context_are_one_conversation(place: Place) {
    let (_server, client) = place.serve(|server| server.callers(Callers::Trusted)).await;
    let mut ids = Vec::new();
    for (script, context) in
        [("say one", "conv-123"), ("fail No.", "conv-123"), ("context", "conv-123"), ("say 42", "other")]
    {
        let created =
            posted(&client, "/tasks", with(Door::Tasks.request("run", script).1, "contextId", context)).await.1;
        assert_eq!(created, json!({"taskId": created["taskId"], "status": "running"}));
        ids.push(client.settled(&json!({"id": created["taskId"]})).await["id"].take());
    }
    let page = client.fetch("/tasks?contextId=conv-123&status=completed&limit=10").await.1;
    let task = |place: usize, output: &str| {
        let times = &page["tasks"][place];
        assert!(times["createdAt"].as_str().unwrap() <= times["updatedAt"].as_str().unwrap());
        json!({
            "taskId": ids[place * 2], "status": "completed", "contextId": "conv-123", "result": {"output": output},
            "createdAt": times["createdAt"], "updatedAt": times["updatedAt"],
        })
    };
    assert_eq!(
        page,
        json!({"tasks": [task(0, "one"), task(1, ">say one|<one|>fail No.|<No.")], "total": 2, "hasMore": false})
    );
    let page = client.fetch("/tasks?status=completed%2Cfailed&offset=1&limit=1").await.1;
    assert_eq!([&page["total"], &page["hasMore"]], [&json!(4), &json!(true)]);
    assert_eq!(page["tasks"][0]["error"], json!({"code": "internal_error", "message": "No."}));
}

#[tokio::test]
async fn routes_events_and_errors_have_the_sheets_shapes() {
    let agent = cafe().version("2.1").trust_models(["feedback"]).registration(json!({"agentId": 7}));
    let server = TestServer::with(Server::new().agent(agent).agent(scripted()).store("memory")).await;
    let (cafe, client) = (Client::new(server.url()), Client::new(server.url() + "/agents/scripted"));
    let card = cafe.card().await;
    assert_eq!([&card["trustModels"], &card["registrations"]], [&json!(["feedback"]), &json!([{"agentId": 7}])]);
    assert_eq!(card["entrypoints"]["price"]["input_schema"]["required"], json!(["cups"]));
    assert_eq!(cafe.fetch("/health").await.1, json!({"ok": true, "version": "2.1"}));
    assert_eq!(
        cafe.fetch("/entrypoints").await.1["items"][0],
        json!({"key": "price", "description": "price", "streaming": true})
    );

    for body in [json!({"input": {"cups": [1, 2]}}), json!({"cups": [3]})] {
        let invoked = posted(&cafe, "/entrypoints/price/invoke", body).await.1;
        assert_eq!(invoked, json!({"run_id": invoked["run_id"], "status": "completed", "output": {"cents": 3}}));
    }
    let (status, refusal) = posted(&cafe, "/entrypoints/price/invoke", json!({"input": {"cups": [1, "2"]}})).await;
    assert_eq!((status, &refusal["error"]["issues"][0]["path"]), (400, &json!(["cups", 1])));
    let done = client.send(message("say a")).await["id"].take();
    for (to, path, body, status, code) in [
        (&cafe, "/entrypoints/price/invoke", json!({"input": null}), 400, "invalid_input"),
        (&cafe, "/entrypoints/nothing/invoke", json!({}), 404, "entrypoint_not_found"),
        (&client, "/entrypoints/run/invoke", json!({"input": "oops"}), 500, "internal_error"),
        (&client, "/entrypoints/run/invoke", json!({"input": "ask Well?"}), 409, "input_required"),
        (&cafe, "/tasks", json!({"skillId": "price"}), 400, "invalid_request"),
        (&cafe, "/tasks", Door::Tasks.request("nothing", "a").1, 404, "skill_not_found"),
        (&cafe, "/tasks", Door::Tasks.request("price", "a").1, 400, "invalid_input"),
        (&cafe, "/tasks/nothing/cancel", Value::Null, 404, "task_not_found"),
        (&client, &format!("/tasks/{}/cancel", done.as_str().unwrap()), Value::Null, 400, "invalid_state"),
    ] {
        let (seen, refusal) = posted(to, path, body).await;
        assert_eq!((seen, &refusal["error"]["code"]), (status, &json!(code)), "{path}");
    }
    let broken = post(&cafe, "/entrypoints/price/invoke", &Value::Null).body("{\"input\":");
    assert!(answer(broken).await.1.contains("invalid_request"));
    assert_eq!(cafe.fetch("/tasks?limit=-1").await.1["error"]["code"], "invalid_request");

    let streamed = async |to, path, input: Value| {
        let text = answer(post(to, path, &json!({"input": input}))).await.1;
        let mut events = events_in(&text);
        for (number, (name, event)) in events.iter_mut().enumerate() {
            let [kind, run, sequence, time] = ["kind", "runId", "sequence", "createdAt"]
                .map(|key| event.as_object_mut().unwrap().remove(key).unwrap());
            assert!(
                kind == *name
                    && run.is_string()
                    && sequence == number
                    && time.is_string()
                    && text.contains(&format!("id: {number}\n"))
            );
        }
        json!(events)
    };
    let delta = |text| json!(["delta", {"delta": text, "mime": "text/plain"}]);
    assert_eq!(
        streamed(&client, "/entrypoints/run/stream", json!("say a; progress Busy; say b")).await,
        json!([["run-start", {}], delta("a"), ["control", {"control": "progress", "payload": "Busy"}], delta("b"), ["run-end", {"status": "succeeded", "output": "ab", "metadata": {"fondaco.streamed": true}}]])
    );
    let refused = streamed(&cafe, "/entrypoints/price/stream", json!(1)).await;
    assert_eq!([&refused[1][1]["code"], &refused[2][1]["status"]], ["invalid_input", "failed"]);

    let id = posted(&client, "/tasks", Door::Tasks.request("run", "sleep 300; say a").1).await.1["taskId"].take();
    let subscribed = async || {
        events_in(&answer(client.http.get(format!("{}/tasks/{}/subscribe", client.url, id.as_str().unwrap()))).await.1)
    };
    let status = |status| json!(["statusUpdate", {"taskId": id, "status": status}]);
    let result = json!(["resultUpdate", {"taskId": id, "status": "completed", "result": {"output": "a"}}]);
    assert_eq!(json!(subscribed().await), json!([status("running"), status("completed"), result]));
    assert_eq!(json!(subscribed().await), json!([status("completed"), result]));
}

#[tokio::test]
async fn our_client_calls_such_an_agent_by_the_same_methods() {
    let (server, _) = Place::at("memory".into()).serve(|server| server.callers(Callers::Trusted)).await;
    let client = client::Client::builder().bindings([Binding::Entrypoints]).build();
    let agent = client.discover(&(server.url() + "/agents/scripted")).await.unwrap();
    assert_eq!(agent.send(client::message("say a")).await.unwrap().text(), "a");
    let Sent::Task(failed) = agent.send(client::message("fail No.")).await.unwrap() else { panic!() };
    assert_eq!((failed.status.state, failed.status.message.unwrap().text()), (TaskState::Failed, "No.".into()));

    let mut stream = agent.stream(client::message("count 3")).await.unwrap();
    while stream.next().await.unwrap().is_some() {}
    assert_eq!(
        (stream.task().artifacts[0].parts.len(), stream.task().text(), stream.task().status.state),
        (3, counted(3), TaskState::Completed)
    );

    let start = async |script| {
        let mut request = SendMessageRequest::from(client::message(script));
        request.configuration.return_immediately = true;
        let Sent::Task(task) = agent.send(request).await.unwrap() else { panic!() };
        task.id
    };
    let slow = start("sleep 200; say b").await;
    assert_eq!(agent.wait(&slow, std::time::Duration::from_secs(60)).await.unwrap().text(), "b");
    assert_eq!(agent.cancel(&start("wait").await).await.unwrap().status.state, TaskState::Canceled);
    assert_eq!(agent.get("nothing").await.unwrap_err().kind(), Some(ErrorKind::TaskNotFound));
    let mut request = ListTasksRequest::default();
    (request.status, request.page_size) = (TaskState::Completed, Some(2));
    request.page_token = Some(agent.list(request.clone()).await.unwrap().next_page_token);
    let page = agent.list(request).await.unwrap();
    assert_eq!((&page.tasks[0].id, page.total_size, page.next_page_token.as_str()), (&slow, 3, ""));
}

#[tokio::test]
async fn our_client_knows_such_an_agent_by_its_card_and_reads_succeeded() {
    use axum::routing::{get, post};
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let card = json!({
        "name": "echo", "url": url, "protocolVersion": "1.0", "supportedInterfaces": [{"url": url, "protocolBinding": "HTTP+JSON"}],
        "capabilities": {"streaming": true}, "skills": [{"id": "echo", "name": "echo"}, {"id": "think", "name": "think"}], "entrypoints": {"echo": {"streaming": false}, "think": {"streaming": true}},
    });
    let echo = async |body: String| {
        json!({"run_id": "r", "status": "succeeded", "output": body.parse::<Value>().unwrap()["input"]}).to_string()
    };
    let think = async |body: String| {
        let end = json!({"runId": "r", "status": "succeeded", "output": body.parse::<Value>().unwrap()["input"]});
        let events =
            format!("event: text\ndata: {}\n\nevent: run-end\ndata: {end}\n\n", json!({"runId": "r", "text": "hm"}));
        ([("content-type", "text/event-stream")], events)
    };
    let routes = axum::Router::new()
        .route("/entrypoints/think/stream", post(think))
        .route("/.well-known/agent.json", get(async move || card.to_string()))
        .route("/entrypoints/echo/invoke", post(echo));
    tokio::spawn(axum::serve(listener, routes).into_future());
    let agent = client::Client::new().discover(&url).await.unwrap();
    let mut stream = agent.stream(client::message(Part::data(json!({"a": 1})))).await.unwrap();
    while stream.next().await.unwrap().is_some() {}
    assert_eq!((stream.task().status.state, stream.task().value().as_str()), (TaskState::Completed, r#"{"a":1}"#));
    for (result, whole) in [("hm", "hm"), ("yes", "hmyes")] {
        let mut message = client::message(result);
        message.metadata.insert("skill".into(), json!("think").into());
        let mut stream = agent.stream(message).await.unwrap();
        while stream.next().await.unwrap().is_some() {}
        assert_eq!(stream.task().value().parse::<String>().unwrap(), whole);
    }
}

#[tokio::test]
async fn output_that_is_replaced_is_streamed_afresh() {
    let (server, _) = Place::at("memory".into()).serve(|it| it).await;
    let client = client::Client::builder().bindings([client::Binding::Entrypoints]).build();
    let agent = client.discover(&server.url()).await.unwrap();
    let mut stream = agent.stream(client::message("put a one; put b draft; sleep 30; put b final")).await.unwrap();
    while stream.next().await.unwrap().is_some() {}
    assert_eq!(stream.task().value().parse::<String>().unwrap(), "onefinal");
}

#[tokio::test]
async fn a_list_has_what_its_caller_may_see_and_a_context_is_in_the_order_of_its_making() {
    let rights = fondaco::Rights { skills: Some(vec!["repeat".into()]), ..Default::default() };
    let add = |server: Server| {
        server.api_key(ANN, Principal::new("ann")).api_key(OTHER, Principal::new("ann").rights(rights))
    };
    let (_server, client) = Place::at("memory".into()).serve(add).await;
    let (ann, mut ids) = (client.with_token(ANN), Vec::new());
    for script in ["wait", "say a", "@repeat say b"] {
        ids.push(ann.start(with(message(script), "contextId", "c")).await["id"].take());
        tokio::time::sleep(std::time::Duration::from_millis(2)).await;
    }
    ann.cancel(&json!({"id": ids[0]})).await.unwrap();
    let listed = ann.fetch("/tasks?contextId=c").await.1;
    assert!(listed["tasks"].as_array().unwrap().iter().map(|it| &it["taskId"]).eq(&ids), "{listed}");
    let page = client.with_token(OTHER).fetch("/tasks?limit=1").await.1;
    assert_eq!([&page["tasks"][0]["taskId"], &page["total"], &page["hasMore"]], [&ids[2], &json!(1), &json!(false)]);
}
