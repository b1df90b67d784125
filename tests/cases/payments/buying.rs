//! The client and `fondaco call` as buyers.

use std::{io::Write, sync::atomic::Ordering::SeqCst, time::Duration};

use fondaco::{
    TaskState,
    client::{self, Error, Sent, Wallet, http::Request, offer_of, receipt_of},
    pay::{Budget, Ledger, Stage, evm::Key},
};
use fondaco_tests::*;
use futures_util::future::join_all;
use serde_json::{Value, from_value, json};

use super::{
    chain::{ADMIN, USDC},
    market::*,
    paywalls::Shop,
    relay::{Fault, Relay},
};
use crate::{
    calling::Terminal,
    client::{INTERFACES, drain},
};

on_each_store!(
    the_client_pays_on_every_binding_and_sees_a_paid_failure_as_one,
    a_budget_holds_in_parallel_and_across_restarts,
    a_lost_reply_is_asked_for_again_with_the_same_payment,
);

/// With its book in the seller's own store.
async fn wallet(market: &Market, key: &Key, budget: Value) -> Wallet {
    Wallet::new(key.clone(), from_value::<Budget>(budget).unwrap(), Ledger::open(&market.place.store).await.unwrap())
}

async fn spending(market: &Market) -> Vec<Stage> {
    market.entries().await.iter().filter(|entry| entry.number.is_some()).map(|entry| entry.stage).collect()
}

async fn the_client_pays_on_every_binding_and_sees_a_paid_failure_as_one(place: Place) {
    let market = Market::new(place).await;
    let mut payments = fondaco::pay::Payments::from(rail(&market.keys));
    payments.required = true;
    let (server, plain) = market.serve_with(|server| server.payments(payments)).await;
    assert_eq!(plain.try_send(message("say x")).await.unwrap_err().code, -32008);
    let card = plain.card().await;
    let declared = Vec::from_iter(
        card["capabilities"]["extensions"].as_array().unwrap().iter().filter(|it| it["required"] == true),
    );
    assert_eq!(Vec::from_iter(declared.iter().map(|it| it["uri"].as_str().unwrap())), fondaco::pay::keys::EXTENSIONS);
    let prices = &declared[1]["params"]["skills"];
    assert_eq!(
        (&prices["dear"]["price"], &prices["dear"]["accepts"][0]["amount"], &prices["free"]),
        (&json!("$4.02"), &json!("4020000"), &Value::Null)
    );
    let request = plain
        .request("SendMessage", json!({"message": message("say x")}))
        .header("X-A2A-Extensions", fondaco::pay::keys::EXTENSIONS[1]);
    assert_eq!(request.send().await.unwrap().headers()["x-a2a-extensions"], fondaco::pay::keys::EXTENSIONS[1]);

    let wallet = wallet(&market, &market.chain.account(100 * PRICE).await, json!({"total": "$1"})).await;
    for (binding, version) in INTERFACES {
        let client = client::Client::builder().bindings([binding]).version(version).build();
        let Sent::Task(unpaid) = client.call(&server.url(), client::message("say x")).await.unwrap() else { panic!() };
        assert!(offer_of(&unpaid).is_some() && unpaid.text().is_empty());
        let agent = client.with_wallet(wallet.clone()).discover(&server.url()).await.unwrap();
        let Sent::Task(task) = agent.send(client::message("say x")).await.unwrap() else { panic!() };
        assert!(task.text() == "x" && receipt_of(&task).unwrap().success, "{binding:?}");
        let mut stream = agent.stream(client::message("fail No stock")).await.unwrap();
        let last = json!(drain(&mut stream).await.unwrap().pop());
        let states = [stream.task().status.state, agent.get(&stream.task().id).await.unwrap().status.state];
        assert_eq!((states, state(&last["statusUpdate"])), ([TaskState::Failed; 2], "FAILED"), "{binding:?}");
    }
    assert_eq!((market.takings().await, spending(&market).await), (10 * PRICE, vec![Stage::Spent; 10]));
}

async fn a_budget_holds_in_parallel_and_across_restarts(place: Place) {
    let market = Market::new(place).await;
    let ((server, _), key) = (market.serve().await, market.chain.account(5 * PRICE).await);
    let agent = async |budget| {
        client::Client::new().with_wallet(wallet(&market, &key, budget).await).discover(&server.url()).await.unwrap()
    };
    let refusal = async |budget| match agent(budget).await.send(client::message("say x")).await {
        Err(Error::Unpaid(cause)) => cause,
        other => panic!("{other:?}"),
    };
    let other_token = json!([{"network": "base-sepolia", "address": ADMIN, "symbol": "X", "decimals": 6}]);
    for (budget, cause) in [
        (json!({}), "0.05 USDC on base-sepolia"),
        (json!({"per_payment": "$1"}), "no budget"),
        (json!({"total": "$1", "per_payment": "$0.049"}), "for one payment"),
        (json!({"total": "$1", "networks": ["base"]}), "network base-sepolia is not allowed"),
        (json!({"total": "$1", "assets": other_token}), USDC),
        (json!({"total": "$1", "hosts": ["*.0.0.2", "example.com"]}), "host 127.0.0.1"),
        (json!({"total": "$1", "recipients": [ADMIN]}), "recipient"),
    ] {
        assert!(refusal(budget).await.contains(cause), "{cause}");
    }
    assert_eq!(market.stages().await, []);

    // The key can afford five, so five stay unresolved, and count all the same.
    let budget = json!({"total": "$0.52", "hosts": ["127.0.0.1"], "recipients": [market.seller.to_lowercase()]});
    let agents = [agent(budget.clone()).await, agent(budget.clone()).await, agent(budget.clone()).await];
    let sent = join_all((0..100).map(|number| agents[number % 3].send(client::message("say x")))).await;
    assert_eq!(sent.iter().filter(|sent| matches!(sent, Err(Error::Unpaid(_)))).count(), 90);
    let mut stages = spending(&market).await;
    stages.sort();
    assert_eq!((stages, market.takings().await), ([[Stage::Signed; 5], [Stage::Spent; 5]].concat(), 5 * PRICE));
    assert!(refusal(budget).await.contains("0.50 is spent"));
    assert!(refusal(json!({"per_period": "$0.52"})).await.contains("for the period"));
    market.chain.mint(key.address(), PRICE).await;
    let hourly = agent(json!({"per_period": "$0.05", "period": "200ms"})).await;
    tokio::time::sleep(Duration::from_millis(250)).await;
    assert!(hourly.send(client::message("say x")).await.is_ok());

    // What has lapsed unused is free again.
    market.chain.pass_an_hour().await;
    market.configure("", "");
    assert_eq!(market.fondaco(&["ledger", "reconcile"]).0, 0);
    assert!(refusal(json!({"total": "$0.3"})).await.contains("0.30 is spent"));
}

async fn a_lost_reply_is_asked_for_again_with_the_same_payment(place: Place) {
    let market = Market::new(place).await;
    let shop = Shop::open(&market).await;
    let (relay, key) = (Relay::to(&shop.client.url).await, market.chain.account(9 * PRICE).await);
    let client = client::Client::new().with_wallet(wallet(&market, &key, json!({"total": "$1"})).await);
    let mut paid = 0;
    relay.spoil(move |seen| {
        let is_paid =
            seen.headers.contains_key("payment-signature") || seen.body.to_string().contains("x402.payment.payload");
        paid += usize::from(is_paid);
        (is_paid && paid % 2 == 1).then_some(Fault::CutAfter)
    });
    let agent = client.discover(&relay.url).await.unwrap();
    let script = format!("mark {}; say x", market.place.path("runs"));
    assert_eq!(agent.send(client::message(script.as_str())).await.unwrap().text(), "x");
    let mut stream = agent.stream(client::message(script)).await.unwrap();
    drain(&mut stream).await.unwrap();
    assert!(stream.task().text() == "x" && receipt_of(stream.task()).unwrap().success);
    let response =
        client.fetch(Request::post(format!("{}/paid/report", relay.url)).body("!".into()).unwrap()).await.unwrap();
    assert_eq!(response.body(), &format!("report 0 {}!", key.address()));
    assert_eq!(
        [relay.seen("SendMessage").len(), relay.seen("SendStreamingMessage").len(), relay.seen("/paid").len()],
        [3; 3]
    );
    assert_eq!((market.runs(), shop.calls.load(SeqCst), market.takings().await), (2, 1, 3 * PRICE));
    assert_eq!(spending(&market).await, [Stage::Spent; 3]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_command_line_asks_keeps_its_budget_and_pays_the_reference_seller() {
    let mut market = Market::new(Place::sqlite()).await;
    let (facilitator, _) = market.facilitate(false).await;
    let theirs = Process::serve(reference("seller").args([&facilitator.client.url, &market.seller]));
    let (ours, place) = (market.spawn(), &market.place);
    let (url, shout) = (ours.client.url.as_str(), format!("{}/shout", theirs.client.url));
    let address = market.fondaco(&["key", "wallet", "wallet.toml"]).1;
    assert_eq!(market.fondaco(&["key", "wallet", "wallet.toml"]), (0, address.clone(), String::new()));
    market.chain.mint(address.trim(), 100 * PRICE).await;
    let check = |arguments: &[&str], code, output: &str, note: &str| {
        let ran = market.fondaco(&[&["call"], arguments].concat());
        assert!((ran.0, ran.1.as_str()) == (code, output) && ran.2.contains(note), "{arguments:?}: {ran:?}");
    };
    check(&[url, "say x"], 10, "", "It costs 0.05 USDC on base-sepolia");
    check(&[&shout, "x", "--http", "POST"], 10, "", "It costs 0.05 USDC on base-sepolia");
    check(&[url, "say x", "--wallet", "wallet.toml"], 10, "", "there is no budget");
    for (answer, outcome) in [("\n", "was declined"), ("yes\n", "Paid 0.05 USDC in 0x")] {
        tokio::task::block_in_place(|| {
            let mut terminal = Terminal::run(place, &["call", url, "say x", "--wallet", "wallet.toml"]);
            terminal.expect(&format!("Pay 0.05 USDC on base-sepolia to {}?", market.seller));
            terminal.master.write_all(answer.as_bytes()).unwrap();
            terminal.expect(outcome);
        });
    }
    place.write("wallet.toml", place.read("wallet.toml") + "total = '$0.30'");
    check(&[&shout, "héllo", "--http", "POST", "--wallet", "wallet.toml"], 0, "HÉLLO", "Paid 0.05 USDC in 0x");
    check(&[url, "fail No stock", "--wallet", "wallet.toml"], 3, "", "The seller owes a refund");
    let codes = tokio::task::block_in_place(|| {
        let start = |_| {
            place
                .command("fondaco")
                .args(["call", url, "sleep 1", "--wallet", "wallet.toml"])
                .stderr(std::process::Stdio::null())
                .spawn()
        };
        Vec::from_iter(Vec::from_iter((0..8).flat_map(start)).iter_mut().map(|child| child.wait().unwrap().code()))
    });
    assert_eq!([0, 10].map(|code| codes.iter().filter(|it| **it == Some(code)).count()), [3, 5]);
    assert_eq!(
        market.fondaco(&["ledger", "totals", "--mine"]).1,
        "USDC on base-sepolia\n  spent                   0.30  (6)\n"
    );
    assert_eq!(market.takings().await, 6 * PRICE);
}

#[test]
fn the_guide_makes_a_paid_call_with_one_command() {
    let mut run = std::process::Command::new(super::chain::in_repository("examples/paid/run"));
    let ran = run.env("FONDACO", binary("fondaco")).output().unwrap();
    let output = String::from_utf8_lossy(&ran.stdout);
    assert!(
        ran.status.success() && output.contains("HELLO") && !output.contains("AGAIN") && output.contains("1 agree"),
        "{ran:?}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_is_paid_at_the_price_that_it_shows_and_with_the_payment_that_is_out() {
    let market = Market::new(Place::sqlite()).await;
    let configure =
        |price| market.configure(&format!("[agents.a.skills.cat]\ncommand = ['cat']\nprice = '{price}'"), "");
    configure("$0.05");
    let seller = Process::serve(market.place.command("fondaco").arg("serve"));
    let (url, task) = (&seller.client.url, seller.client.send(message("x")).await);
    configure("$0.50");
    seller.reload().await.unwrap();
    assert!(market.fondaco(&["card", url]).1.contains("cat ($0.50)"));
    let key = market.chain.account(99 * PRICE).await.reveal();
    let pay = || market.fondaco(&["call", url, "--task", task["id"].as_str().unwrap(), "--wallet", "wallet.toml"]);
    for (list, cause) in [("hosts = ['127.0.0.1:80']", "no scheme or port"), ("recipients = ['0x12']", "40 hex digits")]
    {
        market.place.write("wallet.toml", format!("key = '{key}'\nbudget.{list}"));
        assert!(pay().2.contains(cause));
    }
    market.place.write("wallet.toml", format!("key = '{key}'\nbudget.total = '$1'"));
    market.node.spoil(|_| Some(Fault::Answer(500, Value::Null)));
    assert!(pay().2.contains("0.05 USDC has been signed, and may still be taken"));
    market.node.heal();
    assert_eq!((pay().0, market.takings().await), (0, PRICE));
    assert_eq!(market.fondaco(&["ledger", "list", "--mine"]).1.lines().count(), 1);
}
