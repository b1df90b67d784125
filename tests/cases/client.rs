//! The client library, against our own server.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use fondaco::{
    Callers, Part, Task, TaskState,
    client::{self, Binding, Error, EventStream, RemoteAgent, Sent},
    protocol::{Authentication, ErrorKind, ListTasksRequest, PushConfig, SendMessageRequest, StreamResponse, Version},
};
use fondaco_tests::{Place, Receiver, counted};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

pub(crate) const INTERFACES: [(Binding, Version); 5] = [
    (Binding::JsonRpc, Version::Current),
    (Binding::Rest, Version::Current),
    (Binding::Grpc, Version::Current),
    (Binding::JsonRpc, Version::Legacy),
    (Binding::Rest, Version::Legacy),
];

pub(crate) async fn discover(url: &str, (binding, version): (Binding, Version)) -> RemoteAgent {
    let agent = client::Client::builder().bindings([binding]).version(version).build().discover(url).await.unwrap();
    let chosen = agent.interface().unwrap();
    assert_eq!((chosen.protocol_binding.as_str(), chosen.protocol_version.as_str()), (binding.name(), version.name()));
    agent
}

async fn task_of(agent: &RemoteAgent, request: impl Into<SendMessageRequest>) -> Task {
    let Sent::Task(task) = agent.send(request).await.unwrap() else { panic!("a reply") };
    task
}

fn to_skill(skill: &str, parts: Vec<Part>) -> fondaco::Message {
    let mut message = client::message("");
    (message.parts, message.metadata) = (parts, [("skill".into(), json!(skill).into())].into());
    message
}

pub(crate) async fn drain(stream: &mut EventStream) -> Result<Vec<StreamResponse<'static>>, Error> {
    let mut updates = Vec::new();
    while let Some(update) = stream.next().await? {
        updates.push(update);
    }
    Ok(updates)
}

#[tokio::test(flavor = "multi_thread")]
async fn every_operation_works_on_every_binding_and_version() {
    let (place, receiver) = (Place::sqlite(), Receiver::start(|_| 200, "").await);
    let (server, _) =
        place.serve(|it| it.callers(Callers::Trusted).allow_private_destination("127.0.0.1".parse().unwrap())).await;
    for interface in INTERFACES {
        let agent = discover(&server.url(), interface).await;
        let parts = vec![
            Part::text("é"),
            Part::file(vec![0, 255], "a/b").named("f"),
            Part::url("https://example.com", "a/b"),
            Part::data(json!({"n": [1]})),
        ];
        let task = task_of(&agent, to_skill("mirror", parts.clone())).await;
        assert_eq!((&task.artifacts[0].parts, &agent.get(&task.id).await.unwrap()), (&parts, &task), "{interface:?}");
        assert!(
            matches!(agent.send(to_skill("chat", vec!["reply hi".into()])).await, Ok(Sent::Message(it)) if it.text() == "hi")
        );

        let mut stream = agent.stream(client::message("count 3; ask More?")).await.unwrap();
        assert_eq!(drain(&mut stream).await.unwrap().len(), 6);
        let paused = stream.task().clone();
        assert_eq!(agent.wait(&paused.id, Duration::from_secs(30)).await.unwrap(), paused);

        let authentication = Some(Authentication { scheme: "Bearer".into(), credentials: None });
        let hook = PushConfig {
            id: "a b".into(),
            task_id: paused.id.clone(),
            url: receiver.url.clone(),
            token: Some("t".into()),
            authentication,
        };
        assert_eq!(agent.set_push_config(hook.clone()).await.unwrap(), hook);
        assert_eq!(
            [agent.push_config(&paused.id, "a b").await.unwrap()][..],
            agent.push_configs(&paused.id).await.unwrap()
        );
        agent.delete_push_config(&paused.id, "a b").await.unwrap();
        assert_eq!(agent.push_configs(&paused.id).await.unwrap(), []);

        let (mut watching, mut answer) =
            (agent.subscribe(&paused.id).await.unwrap(), SendMessageRequest::from(client::message("wait")));
        (answer.message.task_id, answer.configuration.return_immediately) = (Some(paused.id.clone()), true);
        assert!(task_of(&agent, answer).await.status.state.is_active());
        assert!(matches!(agent.wait(&paused.id, Duration::from_millis(50)).await, Err(Error::TimedOut(_))));
        let canceled = agent.cancel(&paused.id).await.unwrap();
        drain(&mut watching).await.unwrap();
        assert_eq!((canceled.status.state, watching.task()), (TaskState::Canceled, &canceled));
        assert_eq!(
            agent.wait(&paused.id, Duration::from_secs(30)).await.unwrap(),
            agent.cancel(&paused.id).await.unwrap()
        );

        assert_eq!(agent.cancel(&task.id).await.unwrap_err().kind(), Some(ErrorKind::TaskNotCancelable));
        assert_eq!(agent.subscribe("nothing").await.err().unwrap().kind(), Some(ErrorKind::TaskNotFound));
        assert_eq!(
            agent.stream(to_skill("fly", vec!["x".into()])).await.err().unwrap().kind(),
            Some(ErrorKind::InvalidParams)
        );
        assert_eq!(agent.extended_card().await.unwrap_err().kind(), Some(ErrorKind::UnsupportedOperation));
        let mut filter = ListTasksRequest::default();
        (filter.context_id, filter.include_artifacts, filter.status_timestamp_after) =
            (Some(task.context_id.clone()), true, task.status.timestamp);
        assert_eq!(
            agent.list(filter).await.ok().map(|page| page.tasks),
            (interface.1 == Version::Current).then(|| vec![task])
        );
    }
    assert_eq!(
        client::Client::new().call(&server.url(), client::message("say one step")).await.unwrap().text(),
        "one step"
    );
}

/// Relays to `url`, but while cuts remain, closes a connection that carries a message once it has answered `bytes`.
async fn cutting(url: &str, bytes: u64, cuts: usize) -> (String, Arc<AtomicUsize>) {
    let (listener, target) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), url[7..].to_owned());
    let started = (format!("http://{}", listener.local_addr().unwrap()), Arc::new(AtomicUsize::new(cuts)));
    let left = started.1.clone();
    tokio::spawn(async move {
        while let Ok((mut caller, _)) = listener.accept().await {
            let (mut server, left) = (TcpStream::connect(&target).await.unwrap(), left.clone());
            tokio::spawn(async move {
                let mut start = [0; 5];
                caller.peek(&mut start).await?;
                let ((mut requests, mut to_caller), (mut answers, mut to_server)) = (caller.split(), server.split());
                let backward = async {
                    // The card's connection is closed after it, so that calls come on new ones.
                    if start == *b"GET /" {
                        let mut card = vec![0; 1 << 16];
                        let length = answers.read(&mut card).await?;
                        let card =
                            String::from_utf8_lossy(&card[..length]).replacen("\r\n", "\r\nconnection: close\r\n", 1);
                        return to_caller.write_all(card.as_bytes()).await;
                    }
                    let cuts = left.try_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok();
                    answers.peek(&mut [0]).await?;
                    tokio::io::copy(&mut answers.take(if cuts { bytes } else { u64::MAX }), &mut to_caller)
                        .await
                        .map(drop)
                };
                tokio::select! { ended = backward => ended, ended = tokio::io::copy(&mut requests, &mut to_server) => ended.map(drop) }
            });
        }
    });
    started
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cut_stream_resumes_without_sending_its_message_again() {
    let place = Place::sqlite();
    let (server, _) = place.serve(|server| server.retention(|it| it.message_ids = Duration::ZERO)).await;
    for interface in [INTERFACES[0], INTERFACES[1], INTERFACES[2], INTERFACES[3]] {
        // While the task works, and after it has finished.
        for pace in ["10 30", ""] {
            place.write("runs", "");
            let (url, cuts_left) = cutting(&server.url(), 9000, if pace.is_empty() { 1 } else { 2 }).await;
            let agent = discover(&url, interface).await;
            let mut stream =
                agent.stream(client::message(format!("mark {}; count 200 {pace}", place.path("runs")))).await.unwrap();
            let updates = drain(&mut stream).await.unwrap();
            assert_eq!((stream.task().text(), stream.task().status.state), (counted(200), TaskState::Completed));
            assert_eq!((place.read("runs").as_str(), cuts_left.load(SeqCst)), (".", 0));
            // gRPC has no event ids, so it resumes with the whole task.
            assert!(updates.len() == 203 || interface.0 == Binding::Grpc, "{interface:?}: {}", updates.len());
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_answer_is_retried_only_where_the_agent_promises_one_run() {
    for window in [Duration::ZERO, Duration::from_mins(15)] {
        let place = Place::sqlite();
        let (server, _) = place.serve(|server| server.retention(|it| it.message_ids = window)).await;
        let agent = discover(&cutting(&server.url(), 0, 2).await.0, INTERFACES[0]).await;
        let sent = agent.send(client::message(format!("mark {}; say once", place.path("runs")))).await;
        match window.is_zero() {
            true => assert!(matches!(sent, Err(Error::Lost(_))), "{sent:?}"),
            false => assert_eq!(sent.unwrap().text(), "once"),
        }
        assert_eq!(place.read("runs"), ".");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_is_gone_is_an_error_and_not_the_end_of_the_task() {
    let place = Place::sqlite();
    let server = place.spawn(&json!({}));
    let agent = client::Client::builder().retries(1).build().discover(&server.client.url).await.unwrap();
    let mut stream = agent.stream(client::message("say part; wait")).await.unwrap();
    drop(server);
    assert!(matches!(drain(&mut stream).await, Err(Error::Unreachable(_))));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_send_that_arrived_is_not_called_unsent_when_its_server_stays_away() {
    let place = Place::sqlite();
    let server = place.spawn(&serde_json::json!({}));
    let agent = fondaco::client::Client::builder().retries(2).build().discover(&server.client.url).await.unwrap();
    let crash = async {
        fondaco_tests::eventually("the run", async || (place.read("runs") == ".").then_some(())).await;
        drop(server);
    };
    let sent = tokio::join!(agent.send(fondaco::client::message("mark runs; wait")), crash).0;
    assert!(matches!(sent, Err(fondaco::client::Error::Lost(_))), "{sent:?}");
}
