//! Balances.

use std::time::Duration;

use fondaco::{
    client::{self, Sent},
    pay::{Books, Entry, Ledger, Rail, Stage},
};
use fondaco_tests::*;
use futures_util::future::join_all;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{chain::in_repository, market::*};

on_each_store!(
    one_top_up_pays_for_a_hundred_calls_with_no_chain,
    a_balance_is_its_owners_alone_and_is_never_overdrawn,
    the_books_balance_through_random_tasks_refunds_and_crashes,
);

pub(crate) fn no_chain() -> Value {
    json!({"network": "base-sepolia", "prepaid": true})
}

pub(crate) async fn grant(place: &Place, owner: &str, amount: u128) {
    let (ledger, rail) = (Ledger::open(&place.store).await.unwrap(), Rail::prepaid("base-sepolia".parse().unwrap()));
    Books::new(ledger.clone()).grant(("", owner), &rail, &rail.assets[0], amount, "").await.unwrap();
    ledger.close().await;
}

pub(crate) async fn balance(client: &Client) -> u128 {
    let answer = client.call("payments/balance", json!({})).await.unwrap();
    answer["balances"][0]["amount"].as_str().unwrap().parse().unwrap()
}

async fn one_top_up_pays_for_a_hundred_calls_with_no_chain(place: Place) {
    let market = Market::with_balances(place).await;
    let (server, stranger) = market.serve().await;
    let ann = stranger.with_token(&key_of("ann"));
    assert_eq!(stranger.try_send(message("@top-up x")).await.unwrap_err().status, 401);
    let paying = client::Client::default().with_wallet(market.buyer(5_000_000, "$5").await.1);
    let agent = paying.with_bearer(&key_of("ann")).unwrap().discover(&server.url()).await.unwrap();
    let mut top_up = client::message("x");
    top_up.metadata.insert("skill".into(), json!("top-up").into());
    let Sent::Task(topped) = agent.send(top_up).await.unwrap() else { panic!() };
    assert_eq!((topped.status.state, balance(&ann).await), (fondaco::TaskState::Completed, 5_000_000));

    market.node.spoil(|_| Some(super::relay::Fault::Hang));
    let tasks = join_all((0..100).map(|_| ann.send(message("say x")))).await;
    assert!(tasks.iter().all(|task| standing(task) == SERVED && receipted(task, "amount") == "50000"));
    assert_eq!((standing(&ann.get(&tasks[0]).await).as_str(), balance(&ann).await), (SERVED, 0));
    assert_eq!(market.chain.sent_by(market.relayer.address(), "pending").await, 1);
    let short = ann.send(message("say x")).await;
    assert_eq!((standing(&short).as_str(), &offered(&short, "exact")["amount"]), (OFFERED, &json!("50000")));
    assert!(said(&short, "required")["error"].as_str().unwrap().starts_with("insufficient_prepaid_balance"));
}

async fn a_balance_is_its_owners_alone_and_is_never_overdrawn(place: Place) {
    let seller = place.spawn(&json!({"payments": no_chain()}));
    let [ann, bob] = ["ann", "bob"].map(|owner| seller.client.with_token(&key_of(owner)));
    let run = |script| message(format!("mark {}; {script}", place.path("runs")));
    grant(&place, "ann", 5 * PRICE + 1).await;
    assert_eq!(seller.client.try_send(run("say x")).await.unwrap_err().status, 401);
    assert_eq!(seller.client.call("payments/balance", json!({})).await.unwrap_err().status, 401);
    let unfunded = run("say x");
    let refused = join_all((0..4).map(|_| bob.send(unfunded.clone()))).await.remove(0);
    assert_eq!(standing(&refused), "INPUT_REQUIRED payment-failed INSUFFICIENT_FUNDS");

    for script in ["fail No stock", "reject No"] {
        let task = ann.send(message(script)).await;
        assert_eq!((refund(&task), balance(&ann).await), (&json!("credited"), 5 * PRICE + 1));
    }
    let once = run("say x");
    let repeats = join_all((0..8).map(|_| ann.send(once.clone()))).await;
    assert!(repeats.iter().all(|task| task["id"] == repeats[0]["id"]));
    let tasks = join_all((0..30).map(|_| ann.send(run("say x")))).await;
    assert_eq!(tasks.iter().filter(|task| standing(task) == SERVED).count(), 4);
    assert_eq!((place.read("runs").len(), balance(&ann).await), (5, 1));
    assert_eq!(standing(&ann.send(once).await), SERVED);

    grant(&place, "bob", PRICE).await;
    let served = bob.send(reply_to(&refused, "now")).await;
    assert_eq!((standing(&served).as_str(), text(&served).as_str(), balance(&bob).await), (SERVED, "x", 0));
}

async fn the_books_balance_through_random_tasks_refunds_and_crashes(place: Place) {
    const SCRIPTS: [&str; 11] = [
        "say x",
        "@metered use 3; sleep 10; use 4; ask More?",
        "fail No",
        "say x; fail Half",
        "reject No",
        "sleep 40; say x",
        "@single sleep 3",
        "@repeat sleep 40",
        "@metered use 700; sleep 30; use 11 input",
        "@metered use 9000; fail Late",
        "@remetered use 5; sleep 40",
    ];
    let (mut random, mut granted) = (StdRng::seed_from_u64(8), [0; 2]);
    let spawn = || place.spawn(&json!({"payments": no_chain(), "limits": {"lease": "1s"}}));
    let callers = |seller: &Process| ["ann", "bob"].map(|owner| seller.client.with_token(&key_of(owner)));
    let mut seller = spawn();
    for _ in 0..5 {
        for (owner, granted) in ["ann", "bob"].into_iter().zip(&mut granted) {
            let amount = random.random_range(4 * PRICE..14 * PRICE);
            grant(&place, owner, amount).await;
            *granted += amount;
        }
        let callers = callers(&seller);
        let plans = Vec::from_iter((0..40).map(|_| [2, SCRIPTS.len(), 60, 4].map(|end| random.random_range(0..end))));
        let play = async |[caller, script, wait, fate]: [usize; 4]| {
            tokio::time::sleep(Duration::from_millis(wait as u64)).await;
            if let (Ok(task), 0) = (callers[caller].try_start(message(SCRIPTS[script])).await, fate) {
                let _ = callers[caller].cancel(&task).await;
            }
        };
        let crash = async {
            tokio::time::sleep(Duration::from_millis(random.random_range(40..110))).await;
            seller.signal(Signal::KILL);
        };
        tokio::join!(join_all(plans.into_iter().map(play)), crash);
        seller.exit().await;
        seller = spawn();
    }
    let (ledger, callers) = (Ledger::open(&place.store).await.unwrap(), callers(&seller));
    let is_at_rest = |all: &Vec<Entry>| all.iter().all(|it| ![Stage::Held, Stage::Paid].contains(&it.stage));
    let entries = eventually("every task to end", async || {
        // A task that is taken over after the last crash may pause at any time.
        for caller in &callers {
            let paused = json!({"status": "TASK_STATE_INPUT_REQUIRED", "pageSize": 100});
            let paused = caller.call("ListTasks", paused).await.ok()?;
            join_all(paused["tasks"].as_array().unwrap().iter().map(|task| caller.cancel(task))).await;
        }
        ledger.page_after(None).await.ok().filter(is_at_rest)
    })
    .await;
    for entry in entries.iter().filter(|it| it.stage == Stage::Review).step_by(2) {
        Books::new(ledger.clone()).credit_refund(&entry.id).await.unwrap();
    }
    let entries = ledger.page_after(None).await.unwrap();
    assert!([Stage::Earned, Stage::Refunded].iter().all(|stage| entries.iter().any(|it| it.stage == *stage)));
    for ((owner, caller), granted) in ["ann", "bob"].into_iter().zip(&callers).zip(granted) {
        let theirs = || entries.iter().filter(|it| it.owner == owner && it.stage != Stage::Credited);
        let kept: u128 = theirs().filter(|it| it.stage != Stage::Refunded).map(Entry::amount).sum();
        assert_eq!(balance(caller).await + kept, granted);
        let listed = caller.call("ListTasks", json!({"pageSize": 100})).await.unwrap();
        let (mut tasks, mut page) = (Vec::new(), listed);
        loop {
            tasks.extend(page["tasks"].as_array().unwrap().clone());
            let Some(token) = page["nextPageToken"].as_str().filter(|it| !it.is_empty()) else { break };
            page = caller.call("ListTasks", json!({"pageSize": 100, "pageToken": token})).await.unwrap();
        }
        let mut receipts =
            Vec::from_iter(tasks.iter().map(|it| receipted(it, "transaction")).filter(|it| !it.is_empty()));
        let mut debits = Vec::from_iter(theirs().map(|it| it.id.as_str()));
        receipts.sort();
        debits.sort();
        assert_eq!(receipts, debits);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn workers_report_usage_and_a_store_moves_with_its_balances() {
    let mut market = Market::new(Place::sqlite()).await;
    market.keys = no_chain();
    let agent = |id, program, file| {
        let (file, package) = (in_repository(file), in_repository("packages/python"));
        format!(
            "[agents.{id}]\nworker = ['{program}', {file:?}]\nenv.PYTHONPATH = {package:?}\n\
             skills.talk = {{ price = '$1', rates.words = '$0.01' }}\n"
        )
    };
    let agents = agent("py", "python3", "tests/workers/agent.py") + &agent("js", "node", "tests/workers/agent.mjs");
    market.configure(&format!("auth.callers = 'trusted'\n{agents}"), "");
    assert_eq!(market.fondaco(&["ledger", "grant", "*", "$2"]).0, 0);
    let seller = Process::serve(market.place.command("fondaco").arg("serve"));
    for agent in ["/agents/py", "/agents/js"] {
        assert_eq!(receipted(&seller.client.at(agent).send(message("@talk use")).await, "amount"), "30000");
    }
    let other = Place::postgres();
    let imported = market.fondaco(&["store", "copy", &market.place.store, &other.store]);
    let balances = market.fondaco(&["ledger", "balances", "--store", &other.store]).1;
    assert_eq!(balances.trim(), "1.94 USDC  base-sepolia  *", "{imported:?}");
}

#[test]
fn the_readme_makes_a_paid_call_with_no_chain() {
    let mut run = std::process::Command::new(in_repository("examples/prepaid/run"));
    let ran = run.env("FONDACO", binary("fondaco")).output().unwrap();
    let output = String::from_utf8_lossy(&ran.stdout);
    assert!(output.contains("HELLO") && !output.contains("AGAIN") && output.contains("0.03 USDC"), "{ran:?}");
}
