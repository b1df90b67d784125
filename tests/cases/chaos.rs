//! Three replicas under mixed load, while they are killed and frozen and the database crashes.
//!
//! `CHAOS_SEED` and `CHAOS_ROUNDS` choose other faults, or more.

use std::{sync::atomic::Ordering::SeqCst, time::Duration};

use fondaco_tests::*;
use futures_util::future::join_all;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};
use rustix::process::Signal;
use serde_json::json;
use tokio::time::sleep;

use crate::witnesses::{Load, check, setting};

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_lost_or_done_twice() {
    let mut random = StdRng::seed_from_u64(setting("CHAOS_SEED", 1));
    let cluster = Cluster::with_files(&[]);
    let (place, settings) =
        (Place::at(cluster.new_database()), json!({"callers": "trusted", "limits": {"lease": "1s"}}));
    let mut replicas = [(); 3].map(|()| place.spawn(&settings));
    let clients = replicas.iter().map(|replica| replica.client.clone()).collect();
    let load = Load::new(clients, &["run", "repeat"], message);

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
