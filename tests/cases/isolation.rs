//! One caller's tasks and conversations do not exist for another.

use fondaco::{
    Principal, Server,
    client::{self, Error, RemoteAgent},
    protocol::{ErrorKind, ListTasksRequest, Operation, PushConfig},
    testing::routes,
};
use fondaco_tests::*;
use serde_json::{Value, json};

use crate::client::{INTERFACES, discover};

on_each_store!(
    every_operation_on_every_binding_gives_another_caller_the_answer_for_an_unknown_id,
    the_same_context_and_message_ids_mean_nothing_between_callers
);

const OWNER: &str = "key-of-ann-at-acme";
/// Another owner in the same tenant, the same owner in another, and a pair that reads the same end to end.
const OTHERS: [(&str, &str, &str); 3] = [
    ("key-of-bob-at-acme", "acme", "bob"),
    ("key-of-ann-at-other", "other", "ann"),
    ("key-of-nn-at-acmea", "acmea", "nn"),
];

fn with_keys(server: Server) -> Server {
    let keys = OTHERS.into_iter().chain([(OWNER, "acme", "ann")]);
    let server = server.allow_private_destination("127.0.0.1".parse().unwrap());
    keys.fold(server, |server, (key, tenant, owner)| server.api_key(key, Principal::new(owner).tenant(tenant)))
}

/// All that a caller can tell of the answer to `operation` on the task `id`.
async fn answer(agent: &RemoteAgent, operation: Operation, id: &str) -> Result<Value, (Option<ErrorKind>, String)> {
    let mut message = client::message("say intruded");
    message.task_id = Some(id.into());
    let hook = PushConfig { id: "h".into(), task_id: id.into(), url: closed_url(), ..PushConfig::default() };
    let answer = match operation {
        Operation::Send => agent.send(message).await.map(|sent| json!(sent.text())),
        Operation::Stream => agent.stream(message).await.map(|stream| json!(stream.task())),
        Operation::Get => agent.get(id).await.map(|task| json!(task)),
        Operation::List => agent.list(ListTasksRequest::default()).await.map(|page| json!(page)),
        Operation::Cancel => agent.cancel(id).await.map(|task| json!(task)),
        Operation::Subscribe => agent.subscribe(id).await.map(|stream| json!(stream.task())),
        Operation::CreatePushConfig => agent.set_push_config(hook).await.map(|config| json!(config)),
        Operation::GetPushConfig => agent.push_config(id, "h").await.map(|config| json!(config)),
        Operation::ListPushConfigs => agent.push_configs(id).await.map(|configs| json!(configs)),
        Operation::DeletePushConfig => agent.delete_push_config(id, "h").await.map(|()| Value::Null),
        Operation::GetExtendedCard => agent.extended_card().await.map(|card| json!(card)),
    };
    answer.map_err(|error| match error {
        Error::Refused(mut refusal) => {
            refusal.headers.remove("date");
            (refusal.kind, format!("{refusal:?}"))
        }
        other => (None, other.to_string()),
    })
}

async fn every_operation_on_every_binding_gives_another_caller_the_answer_for_an_unknown_id(place: Place) {
    let (server, client) = place.serve(with_keys).await;
    let (owner, receiver) = (client.with_token(OWNER), Receiver::start(|_| 200, "").await);
    let running = owner.start(message("say secret; wait")).await;
    let running = owner.until(&running, |task| text(task) == "secret").await;
    let tasks = [running, owner.send(message("ask secret")).await, owner.send(message("say secret")).await];
    let ids = tasks.each_ref().map(|task| task["id"].as_str().unwrap());
    let mut hooks = Vec::new();
    for id in ids {
        let hook = json!({"taskId": id, "id": "h", "url": receiver.url});
        hooks.push(owner.call("CreateTaskPushNotificationConfig", hook).await.unwrap());
    }

    let interfaces = client.card().await["supportedInterfaces"].as_array().unwrap().len();
    assert_eq!(interfaces, INTERFACES.len(), "a new interface belongs in this test");
    for interface in INTERFACES {
        let anybody = discover(&server.url(), interface).await;
        assert!(answer(&anybody.with_bearer(OWNER).unwrap(), Operation::Get, ids[0]).await.is_ok());
        for other in OTHERS.map(|(key, ..)| anybody.with_bearer(key).unwrap()) {
            for operation in Operation::all() {
                let unknown = answer(&other, operation, &new_id()).await;
                match (operation, &unknown) {
                    (Operation::List, Ok(page)) => {
                        assert_eq!((&page["tasks"], &page["totalSize"]), (&json!([]), &json!(0)))
                    }
                    (Operation::List | Operation::GetExtendedCard, Err(_)) => {}
                    (_, Err((Some(ErrorKind::TaskNotFound), _))) => {}
                    _ => panic!("{interface:?} {operation:?}: {unknown:?}"),
                }
                for id in ids {
                    assert_eq!(answer(&other, operation, id).await, unknown, "{interface:?} {operation:?}");
                }
            }
        }
    }

    // Every route, whatever it is for, is asked about the task in each way that could name one.
    let stranger = client.with_token(OTHERS[0].0);
    for route in routes().flat_map(|route| [route.into(), format!("/agents/scripted{route}")]) {
        let ask = async |id: &str| {
            let url = format!("{}{}?id={id}", client.url, route.replace('*', &format!("tasks/{id}")));
            let call = json!({"jsonrpc": "2.0", "id": 1, "method": "GetTask", "params": {"id": id}});
            let mut answers = Vec::new();
            for request in [stranger.http.get(&url), stranger.http.post(&url).json(&call)] {
                let response = request.header("A2A-Version", "1.0").send().await.unwrap();
                answers.push((response.status(), response.text().await.unwrap().replace(id, "ID")));
            }
            answers
        };
        let answers = ask(ids[2]).await;
        assert!(answers.iter().all(|(_, body)| !body.contains("secret")), "{route}");
        assert_eq!(answers, ask(&new_id()).await, "{route}");
    }

    for (task, hook) in tasks.iter().zip(hooks) {
        assert_eq!(&owner.get(task).await, task);
        let listed = owner.call("ListTaskPushNotificationConfigs", json!({"taskId": task["id"]})).await.unwrap();
        assert_eq!(listed["configs"], json!([hook]));
    }
    assert_eq!(owner.call("ListTasks", json!({})).await.unwrap()["totalSize"], 3);
}

async fn the_same_context_and_message_ids_mean_nothing_between_callers(place: Place) {
    let (_server, client) = place.serve(with_keys).await;
    let in_context = |script| with(message(script), "contextId", "shared");
    let (owner, repeated) = (client.with_token(OWNER), in_context("conversation"));
    let secret = owner.send(in_context("say secret")).await;
    let mut conversations = vec![text(&owner.send(repeated.clone()).await)];
    for (key, tenant, name) in OTHERS {
        let other = client.with_token(key);
        let nosy = with(in_context("context"), "referenceTaskIds", json!([secret["id"]]));
        assert_eq!(text(&other.send(nosy).await), "");
        let conversation = text(&other.send(repeated.clone()).await);
        assert!(!conversations.contains(&conversation));
        conversations.push(conversation);
        assert_eq!(other.call("ListTasks", json!({"contextId": "shared"})).await.unwrap()["totalSize"], 2);

        let claims = json!({"tenant": "acme", "owner": "ann", "tenzro.a2a.envelope.sender": "ann"});
        let posing = other.send(with(message("who"), "metadata", claims)).await;
        assert_eq!(text(&posing), format!("{tenant}/{name} {{}} false"));
    }
    assert!(text(&owner.send(in_context("context")).await).contains("secret"));
}
