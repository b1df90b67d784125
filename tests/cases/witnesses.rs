//! Callers that note all that replicas tell them, and the check of that against what is left at the end.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use fondaco_tests::*;
use rand::{RngExt, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};
use tokio::time::sleep;

pub(crate) type Events = Vec<(u64, Value)>;

/// Everything that any replica told any caller.
#[derive(Default)]
pub(crate) struct Witnessed {
    tasks: Vec<Value>,
    pub(crate) streams: Vec<Events>,
}

pub(crate) struct Load {
    pub(crate) replicas: Mutex<Vec<Client>>,
    pub(crate) witnessed: Mutex<Witnessed>,
    pub(crate) is_over: AtomicBool,
    skills: &'static [&'static str],
    /// Makes a task's first message of its script.
    open: Box<dyn Fn(String) -> Value + Sync>,
}

pub(crate) fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

impl Load {
    pub(crate) fn new(
        replicas: Vec<Client>,
        skills: &'static [&'static str],
        open: impl Fn(String) -> Value + Sync + 'static,
    ) -> Self {
        Self {
            replicas: Mutex::new(replicas),
            witnessed: Mutex::default(),
            is_over: false.into(),
            skills,
            open: Box::new(open),
        }
    }

    fn any_replica(&self, random: &mut StdRng) -> Client {
        self.replicas.lock().unwrap().choose(random).unwrap().clone()
    }

    fn note(&self, answer: Result<Value, Refusal>) -> Option<Value> {
        // Only an answer that was never given, or says to try again, or is too late, is excused.
        assert!(answer.as_ref().err().is_none_or(|it| matches!(it.code, 0 | -32002) || it.status == 503), "{answer:?}");
        self.witnessed.lock().unwrap().tasks.extend(answer.clone());
        answer.ok()
    }

    async fn watch(&self, stream: Result<Stream, Refusal>) {
        if let Ok(stream) = stream {
            let events = stream.until_broken().await;
            self.witnessed.lock().unwrap().streams.extend((!events.is_empty()).then_some(events));
        }
    }

    /// Tries other replicas, with the same message, until one takes it.
    async fn deliver(&self, random: &mut StdRng, message: Value, wait: bool) -> Value {
        eventually("a replica to take a message", async || {
            let (client, message) = (self.any_replica(random), message.clone());
            self.note(if wait { client.try_send(message).await } else { client.try_start(message).await })
        })
        .await
    }

    pub(crate) async fn work(&self, mut random: StdRng) {
        let random = &mut random;
        while !self.is_over.load(SeqCst) {
            let skill = self.skills.choose(random).unwrap();
            let script = format!("@{skill} tagged {} 10", random.random_range(1..120));
            match random.random_range(0..5) {
                0 => self.watch(self.any_replica(random).stream((self.open)(script)).await).await,
                1 => drop(self.deliver(random, (self.open)(script), true).await),
                2 => {
                    let task = self.deliver(random, (self.open)(format!("@{skill} tagged 3 1; ask More?")), true).await;
                    if state(&task) == "INPUT_REQUIRED" {
                        self.deliver(random, reply_to(&task, script), true).await;
                    }
                }
                kind => {
                    let task = self.deliver(random, (self.open)(script), false).await;
                    let (watcher, canceller) = (self.any_replica(random), self.any_replica(random));
                    let cancel = async {
                        sleep(Duration::from_millis(random.random_range(0..600))).await;
                        self.note(if kind == 3 {
                            canceller.cancel(&task).await
                        } else {
                            canceller.try_get(&task).await
                        });
                    };
                    tokio::join!(self.watch(watcher.subscribe(&task, Some(1)).await), cancel);
                }
            }
            sleep(Duration::from_millis(10)).await;
        }
    }
}

/// The chunks of each run in a log: one run for each turn, and another for each restart.
pub(crate) fn runs_in(log: &[(u64, Value)]) -> Vec<Vec<&str>> {
    let opens_run =
        |(_, event): &(u64, Value)| event.get("task").is_some() || state(&event["statusUpdate"]) == "SUBMITTED";
    let runs = log.split(opens_run).skip(1).map(|run| {
        let artifacts = || run.iter().map(|(_, it)| &it["artifactUpdate"]["artifact"]);
        let is_apology = |artifact: &Value| artifact["name"] == "fulfillment-error";
        let chunks: Vec<_> =
            artifacts().filter(|it| !is_apology(it)).filter_map(|it| it["parts"][0]["text"].as_str()).collect();
        for (number, chunk) in chunks.iter().enumerate() {
            let tag = chunks[0].split(' ').next().unwrap();
            assert!(chunk.starts_with(&format!("{tag} {number}/")), "a turn wrote twice: {chunks:?}");
        }
        let is_whole = |end: &Value| state(end) == "COMPLETED" || status_text(end) == "More?";
        if run.last().is_some_and(|(_, event)| is_whole(&event["statusUpdate"])) && !artifacts().any(is_apology) {
            assert!(chunks.last().unwrap().ends_with(&format!("/{},", chunks.len())), "a turn ended short: {chunks:?}");
        }
        chunks
    });
    runs.collect()
}

/// A stream leaves a buyer's payment out of its message.
fn unpaid(mut task: Value) -> Value {
    for message in task["history"].as_array_mut().unwrap().iter_mut().filter(|it| it["role"] == "ROLE_USER") {
        message.as_object_mut().unwrap().remove("metadata");
    }
    task
}

/// Returns the whole log of each task.
pub(crate) async fn check(client: &Client, ids: &str, witnessed: &Witnessed) -> BTreeMap<String, Events> {
    let (mut logs, mut message_ids) = (BTreeMap::new(), BTreeSet::new());
    for id in ids.lines() {
        let task = client.settled(&json!({"id": id})).await;
        if state(&task) == "INPUT_REQUIRED" {
            client.cancel(&task).await.unwrap();
        }
        let log = client.subscribe(&task, Some(1)).await.unwrap().rest().await;
        let is_final =
            |(_, it): &&(u64, Value)| matches!(state(&it["statusUpdate"]), "COMPLETED" | "FAILED" | "CANCELED");
        assert_eq!(
            log.iter().filter(is_final).collect::<Vec<_>>(),
            [log.last().unwrap()],
            "one final state, at the end"
        );
        assert_eq!(unpaid(rebuild(&log)), unpaid(client.get(&task).await));
        runs_in(&log);
        for message in task["history"].as_array().unwrap() {
            assert!(message_ids.insert(message["messageId"].to_string()), "a message started two turns");
        }
        logs.insert(id.to_owned(), log);
    }
    let log_of = |task: &Value| logs.get(task["id"].as_str().unwrap()).expect("an acknowledged task is missing");
    for task in &witnessed.tasks {
        let log = log_of(task);
        assert!(
            (1..=log.len()).rev().any(|length| unpaid(rebuild(&log[..length])) == unpaid(task.clone())),
            "never was so: {task}"
        );
    }
    for stream in &witnessed.streams {
        assert!(log_of(&stream[0].1["task"]).starts_with(stream), "a stream is no prefix of its log: {stream:?}");
    }
    logs
}
