//! Prices by the unit, under a ceiling that is signed for Permit2.

use axum::{Extension, Router, routing::get};
use fondaco::{
    client::{self, Sent, receipt_of},
    pay::{Books, Ledger, Signer, Stage, Terms, Usage, evm::Key, unix_time},
};
use fondaco_tests::*;
use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{market::*, paywalls::listen, prepaid, relay::Fault};

on_each_store!(
    the_charge_is_the_usage_within_the_ceiling_however_the_task_ends,
    parallel_tasks_reserve_their_ceilings,
    usage_and_a_finished_task_outlast_a_crash,
    a_task_is_stopped_and_settled_before_its_authorization_lapses,
);

async fn permit(key: &Key, terms: &Value, seconds: u64) -> Value {
    let read = Terms::read(terms).unwrap();
    let mut draft = key.draft(&read).1;
    draft.valid_before = unix_time() + seconds;
    json!({"x402Version": 2, "accepted": terms, "payload": key.sign(&read, &draft).await.unwrap()})
}

async fn terms(client: &Client) -> Value {
    offered(&client.send(message("@metered x")).await, "upto")
}

async fn has_taken(market: &Market, amount: u128) {
    let is_done =
        async || market.takings().await == amount && !market.stages().await.iter().any(|it| it.is_in_flight());
    eventually("the settlement", async || is_done().await.then_some(())).await;
}

async fn has_saved(market: &Market, count: u64) {
    let is_saved = |entry: fondaco::pay::Entry| entry.usage.get("output") == Some(&count);
    eventually("the usage", async || market.sales().await.pop().is_some_and(is_saved).then_some(())).await;
}

async fn the_charge_is_the_usage_within_the_ceiling_however_the_task_ends(place: Place) {
    let market = Market::with_balances(place).await;
    let seller = market.spawn();
    let (client, key) = (&seller.client, market.buyer(100 * PRICE, "$1").await.0);
    let terms = terms(client).await;
    assert_eq!(terms["extra"]["rates"], json!({"input": "0.0000005", "output": "0.00001"}));
    let order = async |script| paying(market.counted("metered", script), permit(&key, &terms, 300).await);

    let task = client.send(order("use 100; use 3 input; use 9 other; say x").await).await;
    assert_eq!((standing(&task).as_str(), receipted(&task, "amount"), market.takings().await), (SERVED, "1002", 1002));
    let task = client.send(order("use 999999").await).await;
    assert_eq!((receipted(&task, "amount"), market.takings().await), ("50000", 51_002));
    seller.logged(&task, "above the ceiling").await;

    let unused = order("say x").await;
    for task in [client.send(unused.clone()).await, client.send(order("use 5; reject No").await).await] {
        assert_eq!((receipted(&task, "amount"), receipted(&task, "transaction")), ("0", ""));
    }
    assert_eq!(standing(&client.send(with(unused, "messageId", new_id())).await), REPLAYED);
    assert_eq!(market.chain.sent_by(market.relayer.address(), "pending").await, 2);

    let running = client.start(order("use 7; say so far; wait").await).await;
    client.until(&running, |task| text(task) == "so far").await;
    has_saved(&market, 7).await;
    assert_eq!(state(&client.cancel(&running).await.unwrap()), "CANCELED");
    has_taken(&market, 51_072).await;
    assert_eq!(standing(&client.send(order("use 1; fail Broken").await).await), "FAILED payment-verified");
    has_taken(&market, 51_082).await;

    let asked = client.send(order("use 2; ask More?").await).await;
    let answered = client.send(reply_to(&asked, "use 3")).await;
    assert_eq!((standing(&answered).as_str(), receipted(&answered, "amount")), (SERVED, "50"));
    assert_eq!((market.stages().await, market.runs()), (vec![Stage::Earned; 7], 7));
}

async fn parallel_tasks_reserve_their_ceilings(place: Place) {
    let market = Market::with_balances(place).await;
    let (_server, stranger) = market.serve().await;
    let (ann, terms) = (stranger.with_token(&key_of("ann")), terms(&stranger).await);
    let key = market.buyer(3 * PRICE + 1, "$1").await.0;
    prepaid::grant(&market.place, "ann", 3 * PRICE + 1).await;
    let script = || message(format!("@metered use 10; until {}", market.place.path("go")));
    let permits = join_all((0..8).map(|_| permit(&key, &terms, 300))).await;
    let signed = join_all(permits.into_iter().map(|permit| stranger.start(paying(script(), permit)))).await;
    let drawn = join_all((0..8).map(|_| ann.start(script()))).await;
    assert_eq!(
        signed.iter().filter(|it| standing(it) == "INPUT_REQUIRED payment-failed INSUFFICIENT_FUNDS").count(),
        5
    );
    assert_eq!((drawn.iter().filter(|it| standing(it) != OFFERED).count(), prepaid::balance(&ann).await), (3, 1));
    market.place.write("go", "");
    has_taken(&market, 300).await;
    eventually("the rest to come back", async || (prepaid::balance(&ann).await == 3 * PRICE - 299).then_some(())).await;
    assert_eq!(standing(&stranger.send(paying(script(), permit(&key, &terms, 300).await)).await), SERVED);
}

async fn usage_and_a_finished_task_outlast_a_crash(place: Place) {
    let market = Market::with_balances(place).await;
    let spawn = || market.place.spawn(&json!({"payments": market.keys, "limits": {"lease": "1s"}}));
    let mut seller = spawn();
    let (key, terms) = (market.buyer(100 * PRICE, "$1").await.0, terms(&seller.client).await);
    let order = async |skill, script| paying(market.counted(skill, script), permit(&key, &terms, 300).await);
    let cut = seller.client.start(order("metered", "use 40; wait").await).await;
    has_saved(&market, 40).await;
    market.node.spoil_all("eth_sendRawTransaction", Fault::Hang);
    let done = seller.client.start(order("remetered", "use 2; say x").await).await;
    market.node.has_seen("eth_sendRawTransaction", 1).await;
    seller.signal(Signal::KILL);
    seller.exit().await;
    market.node.heal();
    let seller = spawn();
    assert_eq!(state(&seller.client.settled(&cut).await), "FAILED");
    let done = seller.client.settled(&done).await;
    assert_eq!((standing(&done).as_str(), receipted(&done, "amount"), text(&done).as_str()), (SERVED, "20", "x"));
    has_taken(&market, 420).await;
    assert_eq!(market.runs(), 2);
}

async fn a_task_is_stopped_and_settled_before_its_authorization_lapses(place: Place) {
    let market = Market::with_balances(place).await;
    let (_server, client) = market.serve().await;
    let (key, terms) = (market.buyer(100 * PRICE, "$1").await.0, terms(&client).await);
    let order = async |script, seconds| paying(market.counted("metered", script), permit(&key, &terms, seconds).await);
    let refused = client.send(order("sleep 20000", 5).await).await;
    assert_eq!((standing(&refused).as_str(), market.runs()), ("INPUT_REQUIRED payment-failed EXPIRED_PAYMENT", 0));
    let paused = client.send(order("use 1; ask More?", 23).await).await;
    let stopped = client.send(order("use 30; wait", 23).await).await;
    assert!(state(&stopped) == "CANCELED" && status_text(&stopped).contains("about to lapse"), "{stopped}");
    has_taken(&market, 310).await;
    assert_eq!(state(&client.get(&paused).await), "CANCELED");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_reference_buyer_pays_a_metered_route_through_either_settler() {
    for through_facilitator in [false, true] {
        let mut market = Market::with_balances(Place::sqlite()).await;
        let _facilitator = if through_facilitator { Some(market.facilitate(true).await) } else { None };
        let service = market.server().start().await.unwrap();
        let paywall = service.paywall(["$0.05"]).unwrap().rate("rows", "$0.001").unwrap();
        let rows = async |Extension(usage): Extension<Usage>| usage.report("rows", 12);
        let url = listen(Router::new().route("/rows", get(rows).layer(paywall))).await;
        let key = market.buyer(PRICE, "$1").await.0;
        let mut buyer = reference("buyer");
        let ran =
            tokio::task::block_in_place(|| buyer.args(["2", &format!("{url}/rows"), &key.reveal()]).output().unwrap());
        let bought: Value = serde_json::from_slice(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"));
        assert_eq!((&bought["status"], &bought["receipt"]["amount"]), (&json!(200), &json!("12000")), "{bought}");
        assert_eq!(market.takings().await, 12_000);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wallet_counts_the_ceiling_until_the_chain_says_what_was_taken() {
    let market = Market::with_balances(Place::sqlite()).await;
    let (server, _) = market.serve().await;
    let wallet = market.buyer(100 * PRICE, "$0.06").await.1;
    let agent = client::Client::default().with_wallet(wallet).discover(&server.url()).await.unwrap();
    let order = || {
        let mut message = client::message("use 100");
        message.metadata.insert("skill".into(), json!("metered").into());
        agent.send(message)
    };
    let Sent::Task(task) = order().await.unwrap() else { panic!() };
    assert_eq!(receipt_of(&task).unwrap().amount.unwrap(), "1000");
    assert!(order().await.unwrap_err().to_string().contains("would pass the cap"));
    let books = Books::new(Ledger::open(&market.place.store).await.unwrap());
    let mut findings = Vec::new();
    let books = books.node("base-sepolia".parse().unwrap(), market.chain.url.parse().unwrap(), 1);
    books
        .reconcile(|entry, finding| findings.push(format!("{} {} {finding:?}", entry.stage, entry.amount())))
        .await
        .unwrap();
    assert_eq!(findings, ["spent 1000 Updated", "earned 1000 Agrees"]);
    eventually("the budget to be free", async || order().await.ok()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn work_that_was_delivered_is_charged_once_its_settler_is_back() {
    let settle = async |through_facilitator: bool| {
        let mut market = Market::with_balances(Place::sqlite()).await;
        let facilitator = if through_facilitator { Some(market.facilitate(true).await) } else { None };
        let (relay, call, fault) = match &facilitator {
            Some((_, relay)) => (relay, "/settle", Fault::Answer(429, Value::Null)),
            None => (&market.node, "eth_sendRawTransaction", Fault::objection(-32000, "insufficient funds for gas")),
        };
        let ((_server, client), key) = (market.serve().await, market.buyer(PRICE, "$1").await.0);
        relay.spoil_all(call, fault);
        let task = client
            .start(paying(message("@metered use 1; say x"), permit(&key, &terms(&client).await, 300).await))
            .await;
        relay.has_seen(call, 5).await;
        relay.heal();
        assert_eq!((standing(&client.settled(&task).await).as_str(), market.takings().await), (SERVED, 10));
    };
    tokio::join!(settle(true), settle(false));
}
