//! Three replicas under mixed load, while they are killed and frozen and the database crashes.
//!
//! `CHAOS_SEED` and `CHAOS_ROUNDS` choose other faults, or more.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use fondaco_tests::*;
use futures_util::future::join_all;
use rand::{
    RngExt, SeedableRng,
    rngs::StdRng,
    seq::{IndexedRandom, SliceRandom},
};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::time::sleep;

type Events = Vec<(u64, Value)>;

/// Everything that any replica told any caller.
#[derive(Default)]
struct Witnessed {
    tasks: Vec<Value>,
    streams: Vec<Events>,
}

struct Load {
    replicas: Mutex<Vec<Client>>,
    witnessed: Mutex<Witnessed>,
    is_over: AtomicBool,
}

impl Load {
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

    async fn work(&self, mut random: StdRng) {
        let random = &mut random;
        while !self.is_over.load(SeqCst) {
            let skill = ["run", "repeat"].choose(random).unwrap();
            let script = format!("@{skill} tagged {} 10", random.random_range(1..120));
            match random.random_range(0..5) {
                0 => self.watch(self.any_replica(random).stream(message(script)).await).await,
                1 => drop(self.deliver(random, message(script), true).await),
                2 => {
                    let task = self.deliver(random, message(format!("@{skill} tagged 3 1; ask More?")), true).await;
                    if state(&task) == "INPUT_REQUIRED" {
                        self.deliver(random, reply_to(&task, script), true).await;
                    }
                }
                kind => {
                    let task = self.deliver(random, message(script), false).await;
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
        let chunks: Vec<_> =
            run.iter().filter_map(|(_, it)| it["artifactUpdate"]["artifact"]["parts"][0]["text"].as_str()).collect();
        for (number, chunk) in chunks.iter().enumerate() {
            let tag = chunks[0].split(' ').next().unwrap();
            assert!(chunk.starts_with(&format!("{tag} {number}/")), "a turn wrote twice: {chunks:?}");
        }
        if run.last().is_some_and(|(_, event)| matches!(state(&event["statusUpdate"]), "COMPLETED" | "INPUT_REQUIRED"))
        {
            assert!(chunks.last().unwrap().ends_with(&format!("/{},", chunks.len())), "a turn ended short: {chunks:?}");
        }
        chunks
    });
    runs.collect()
}

/// Returns the whole log of each task.
async fn check(client: &Client, ids: &str, witnessed: &Witnessed) -> BTreeMap<String, Events> {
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
        assert_eq!(rebuild(&log), client.get(&task).await);
        runs_in(&log);
        for message in task["history"].as_array().unwrap() {
            assert!(message_ids.insert(message["messageId"].to_string()), "a message started two turns");
        }
        logs.insert(id.to_owned(), log);
    }
    let log_of = |task: &Value| logs.get(task["id"].as_str().unwrap()).expect("an acknowledged task is missing");
    for task in &witnessed.tasks {
        let log = log_of(task);
        assert!((1..=log.len()).rev().any(|length| rebuild(&log[..length]) == *task), "never was so: {task}");
    }
    for stream in &witnessed.streams {
        assert!(log_of(&stream[0].1["task"]).starts_with(stream), "a stream is no prefix of its log: {stream:?}");
    }
    logs
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_lost_or_done_twice() {
    let setting = |name, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let mut random = StdRng::seed_from_u64(setting("CHAOS_SEED", 1));
    let cluster = Cluster::with_files(&[]);
    let (place, settings) =
        (Place::at(cluster.new_database()), json!({"callers": "trusted", "limits": {"lease": "1s"}}));
    let mut replicas = [(); 3].map(|()| place.spawn(&settings));
    let clients = replicas.iter().map(|replica| replica.client.clone()).collect();
    let load = Load { replicas: Mutex::new(clients), witnessed: Mutex::default(), is_over: AtomicBool::new(false) };

    let workers: Vec<_> = (0..40).map(|_| load.work(StdRng::from_rng(&mut random))).collect();
    let faults = async {
        for _ in 0..setting("CHAOS_ROUNDS", 2) {
            let mut round = ["kill", "kill", "freeze", "freeze", "database"];
            round.shuffle(&mut random);
            for fault in round {
                sleep(Duration::from_millis(random.random_range(600..1400))).await;
                let victim = random.random_range(0..3);
                match fault {
                    "kill" => {
                        replicas[victim] = place.spawn(&settings);
                        load.replicas.lock().unwrap()[victim] = replicas[victim].client.clone();
                    }
                    "freeze" => {
                        replicas[victim].signal(Signal::STOP);
                        sleep(Duration::from_millis(random.random_range(1200..2000))).await;
                        replicas[victim].signal(Signal::CONT);
                    }
                    _ => {
                        cluster.crash();
                        sleep(Duration::from_millis(random.random_range(0..1500))).await;
                        cluster.start();
                    }
                }
            }
        }
        load.is_over.store(true, SeqCst);
    };
    tokio::join!(join_all(workers), faults);

    let (ids, witnessed) =
        (Cluster::sql(&place.store, "SELECT id FROM fondaco.tasks"), load.witnessed.into_inner().unwrap());
    let logs = check(&replicas[0].client, &ids, &witnessed).await;
    let ended = |wanted| logs.values().filter(|log| state(&log.last().unwrap().1["statusUpdate"]) == wanted).count();
    let restarted = logs.values().filter(|log| log[1..].iter().any(|(_, event)| event.get("task").is_some())).count();
    let counts = [ended("COMPLETED"), ended("FAILED"), ended("CANCELED"), restarted, witnessed.streams.len()];
    println!("completed, failed, canceled, restarted, streams: {counts:?}");
    assert!(counts.iter().all(|count| *count > 0), "the faults did not bite: {counts:?}");
}
