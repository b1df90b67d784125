//! Three replicas under paid, signed, streamed and multi-turn load, while all that they depend on is killed in turn.
//!
//! `SOAK_SECONDS` makes it longer than one round. `SOAK_SEED` chooses other faults: an odd one settles through the
//! reference facilitator, and an even one through our relayer.

use std::{
    collections::{BTreeMap, HashMap},
    sync::atomic::Ordering::SeqCst,
    time::{Duration, Instant},
};

use fondaco::{
    Identity,
    identity::Algorithm,
    pay::{Entry, Signer, Stage, Terms, evm::Key, unix_time},
};
use fondaco_tests::*;
use futures_util::{FutureExt, future::join_all};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::{task::block_in_place, time::sleep};

use super::{
    chain::{Chain, USDC, in_repository},
    market::*,
    relay::Relay,
};
use crate::witnesses::{Events, Load, check, setting};

const SKILLS: &[&str] = &["free", "repeat", "paid", "paid-repeat", "paid-after"];
const FUNDS: u128 = 1_000_000 * PRICE;

struct World {
    market: Market,
    cluster: Cluster,
    facilitator: Option<(Process, Relay)>,
    /// The last is never killed, so that a leak would show in it.
    replicas: Vec<Process>,
    signer: (Identity, String),
}

impl World {
    async fn new(has_facilitator: bool) -> Self {
        let (cluster, sender) = (Cluster::with_files(&[]), Identity::generate(Algorithm::Ed25519));
        let mut market = Market::new(Place::at(cluster.new_database())).await;
        let mut facilitator = if has_facilitator { Some(market.facilitate(true).await) } else { None };
        if let Some((process, relay)) = &mut facilitator {
            *process = market.facilitator_on(&market.node.url);
            relay.lead_to(&process.client.url);
        }
        let (worker, package) = (in_repository("tests/workers/soak.py"), in_repository("packages/python"));
        let agent = format!(
            "auth.did.allow = ['{}']\n[agents.soak]\nworker = ['python3', {worker:?}]\nenv.PYTHONPATH = {package:?}\n\
             skills.repeat.safe_to_repeat = true\nskills.paid.price = '$0.05'\n\
             skills.paid-repeat = {{ price = '$0.05', safe_to_repeat = true }}\n\
             skills.paid-after = {{ price = '$0.05', settle = 'after' }}",
            sender.did()
        );
        market.configure(&agent, "");
        let replicas = Vec::from_iter((0..3).map(|_| Process::serve(market.place.command("fondaco").arg("serve"))));
        let signer = (sender, crate::signed_requests::audience(&replicas[0].client).await);
        Self { market, cluster, facilitator, replicas, signer }
    }

    fn clients(&self) -> Vec<Client> {
        self.replicas.iter().map(|it| Client { signer: Some(self.signer.clone()), ..it.client.clone() }).collect()
    }

    async fn suffer(&mut self, fault: &str, random: &mut StdRng) {
        let (market, outage) = (&mut self.market, Duration::from_millis(random.random_range(0..1500)));
        match (fault, &mut self.facilitator) {
            ("server", _) => {
                let victim = &mut self.replicas[random.random_range(0..2)];
                victim.signal(Signal::KILL);
                *victim = block_in_place(|| Process::serve(market.place.command("fondaco").arg("serve")));
            }
            ("freeze", _) => {
                let victim = &self.replicas[random.random_range(0..3)];
                victim.signal(Signal::STOP);
                sleep(outage + Duration::from_secs(2)).await;
                victim.signal(Signal::CONT);
            }
            ("worker", _) => {
                let runs = market.place.read("runs");
                let is_ours = |pid: &&str| {
                    std::fs::read_link(format!("/proc/{pid}/cwd"))
                        .is_ok_and(|it| it.join("runs") == market.place.path("runs"))
                };
                let pid = runs.lines().rev().filter_map(|line| line.split(' ').nth(1)).find(is_ours);
                pid.map(|pid| kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap(), Signal::KILL));
            }
            ("database", _) => {
                block_in_place(|| self.cluster.crash());
                sleep(outage).await;
                block_in_place(|| self.cluster.start());
            }
            ("node", _) => {
                let disk = market.chain.crash().await;
                sleep(outage).await;
                market.chain = Chain::with(&disk).await;
                market.chain.tick().await;
                market.node.lead_to(&market.chain.url);
            }
            (_, Some((process, relay))) => {
                process.signal(Signal::KILL);
                *process = block_in_place(|| market.facilitator_on(&market.node.url));
                relay.lead_to(&process.client.url);
            }
            (_, None) => {}
        }
    }
}

fn opening(buyer: Key, terms: Value) -> impl Fn(String) -> Value {
    move |script| {
        let mut message = message(&script);
        message["metadata"]["tag"] = new_id().into();
        if !script.starts_with("@paid") {
            return message;
        }
        let read = Terms::read(&terms).unwrap();
        let draft = fondaco::pay::Authorization { valid_before: unix_time() + 40, ..buyer.draft(&read).1 };
        let payload = buyer.sign(&read, &draft).now_or_never().unwrap().unwrap();
        paying(message, json!({"x402Version": 2, "accepted": terms, "payload": payload}))
    }
}

/// Each task is charged at most once, runs only as often as it may, and delivers nothing that was not paid for.
fn check_charges(logs: &BTreeMap<String, Events>, entries: &[Entry], runs: &str) {
    let (mut charges, mut counts) = (HashMap::new(), HashMap::<_, usize>::new());
    for entry in entries.iter().filter(|entry| entry.stage.has_moved()) {
        assert!(charges.insert(&entry.task, entry).is_none(), "a task was charged twice: {entry:?}");
    }
    runs.lines().for_each(|line| *counts.entry(line.split(' ').next().unwrap()).or_default() += 1);
    for (id, log) in logs {
        let (task, charge) = (rebuild(log), charges.remove(&fondaco_store::short_hash(id)));
        let [skill, tag] = ["skill", "tag"].map(|key| task["history"][0]["metadata"][key].as_str().unwrap());
        let runs = (1..=2).filter_map(|turn| counts.remove(&*format!("{tag}/{turn}"))).max().unwrap_or(0);
        assert!(runs <= if skill.ends_with("repeat") { 4 } else { 1 }, "a turn ran {runs} times: {task}");
        match charge {
            Some(charge) if charge.stage == Stage::Earned => {
                assert_eq!(receipted(&task, "transaction"), charge.transaction)
            }
            Some(charge) => assert!(charge.stage == Stage::Review || charge.stage == Stage::RefundOwed, "{charge:?}"),
            None if skill.starts_with("paid") => {
                assert!(text(&task).is_empty() && (runs == 0 || skill == "paid-after"), "a free run: {task}");
            }
            None => {}
        }
    }
    assert!(charges.is_empty() && counts.is_empty(), "charges and runs with no task: {charges:?} {counts:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn no_task_and_no_money_is_lost_while_everything_is_killed() {
    let (seed, length) = (setting("SOAK_SEED", 1), Duration::from_secs(setting("SOAK_SECONDS", 0)));
    let (mut random, mut world) = (StdRng::seed_from_u64(seed), World::new(seed % 2 == 1).await);
    let buyer = world.market.chain.account(FUNDS).await;
    world.market.chain.tick().await;
    let load = Load::new(world.clients(), SKILLS, opening(buyer.clone(), world.market.terms()));
    let callers: Vec<_> = (0..16).map(|_| load.work(StdRng::from_rng(&mut random))).collect();
    let (began, at_start, mut memory) = (Instant::now(), world.replicas[2].descriptors(), Vec::new());
    let faults = async {
        while memory.is_empty() || began.elapsed() < length {
            let mut round = ["server", "server", "freeze", "worker", "database", "node", "facilitator"];
            round.shuffle(&mut random);
            for fault in round {
                sleep(Duration::from_millis(random.random_range(800..2400))).await;
                world.suffer(fault, &mut random).await;
                *load.replicas.lock().unwrap() = world.clients();
            }
            memory.push(world.replicas[2].memory());
        }
        // The reference facilitator does not get over a transaction that its node has forgotten.
        world.suffer("facilitator", &mut random).await;
        load.is_over.store(true, SeqCst);
    };
    tokio::join!(join_all(callers), faults);

    let (market, survivor) = (&world.market, &world.replicas[2]);
    let ids = Cluster::sql(&market.place.store, "SELECT id FROM fondaco.tasks");
    let logs = check(&world.clients()[0], &ids, &load.witnessed.into_inner().unwrap()).await;
    market.chain.pass_an_hour().await;
    let is_closed = |entries: &Vec<Entry>| {
        entries.iter().all(|it| it.stage == Stage::Void || it.stage > Stage::Paid && it.stage.has_moved())
    };
    let entries = eventually("every payment to end", async || Some(market.entries().await).filter(is_closed)).await;
    check_charges(&logs, &entries, &market.place.read("runs"));
    let moved = entries.iter().filter(|entry| entry.stage.has_moved()).count();
    let spent = FUNDS - market.chain.balance_in(USDC, buyer.address()).await;
    assert_eq!([market.takings().await, spent], [moved as u128 * PRICE; 2]);
    let reconciled = market.fondaco(&["ledger", "reconcile", "--restored", "1d"]);
    assert_eq!(reconciled.1, format!("{} agree, 0 updated, 0 still open, 0 not checked, 0 disagree\n", entries.len()));

    eventually("descriptors to be closed", async || (survivor.descriptors() <= at_start + 16).then_some(())).await;
    let [early, late] = [memory.len() / 4, memory.len() - 1].map(|round| memory[round]);
    let mut stages = BTreeMap::<_, usize>::new();
    entries.iter().for_each(|entry| *stages.entry(entry.stage).or_default() += 1);
    println!("{} rounds, {} tasks, payments {stages:?}, MiB {memory:?}", memory.len(), logs.len());
    assert!(late <= early + 16, "memory grew from {early} to {late} MiB");
    assert!(stages.contains_key(&Stage::Earned), "nothing was sold: {stages:?}");
}
