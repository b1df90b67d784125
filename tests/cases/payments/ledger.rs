//! `fondaco ledger`.

use fondaco::{Principal, pay::Stage};
use fondaco_tests::*;
use serde_json::{Value, json};

use super::{
    chain::{ADMIN, BUYER, USDC},
    market::*,
    relay::Fault,
};

on_each_store!(the_ledger_adds_up_exports_and_survives_a_copy, a_refund_is_paid_once_and_to_the_payer);

async fn the_ledger_adds_up_exports_and_survives_a_copy(place: Place) {
    let market = Market::new(place).await;
    let (key, owner) = ("the-key-of-the-only-owner", "=HYPERLINK(\"x\");+1, @a");
    let (server, client) = market.serve_with(|server| server.api_key(key, Principal::new(owner))).await;
    let (client, before) = (client.with_token(key), market.chain.ask("evm_snapshot", json!([])).await);
    let first = market.order("run", "say x").await;
    for order in [first.clone(), market.order("run", "fail No").await, market.order("run", "say x; fail No").await] {
        client.send(order).await;
    }
    client
        .send(paying(
            message("@dear say x"),
            market.chain.pay(&with(market.terms(), "amount", "4020000"), Value::Null).await,
        ))
        .await;
    market.configure("", "");
    let totals: Value = serde_json::from_str(&market.fondaco(&["ledger", "totals", "--json"]).1).unwrap();
    assert_eq!(
        [&totals["earned"], &totals["refundsOwed"], &totals["review"], &totals["pending"]],
        ["4070000", "50000", "50000", "0"]
    );
    assert_eq!(market.takings().await, 4_170_000);
    let owed: Value =
        serde_json::from_str(&market.fondaco(&["ledger", "list", "--json", "--stage", "refund-owed"]).1).unwrap();
    assert_eq!(
        [&owed["owner"], &owed["payer"], &owed["resource"], &owed["note"]],
        [owner, BUYER, "a2a:priced/run", "the work failed"]
    );
    let csv = market.fondaco(&["ledger", "list", "--csv"]).1;
    assert!(
        csv.starts_with("id,time,stage,amount,") && csv.matches(r#","'=HYPERLINK(""x"");'+1, @a","#).count() == 4,
        "{csv}"
    );
    assert!(
        market
            .fondaco(&["ledger", "list", "--last", "1h"])
            .1
            .lines()
            .last()
            .unwrap()
            .contains("earned            4.02 USDC")
    );
    assert_eq!(
        market.fondaco(&["ledger", "reconcile"]).1,
        "4 agree, 0 updated, 0 still open, 0 not checked, 0 disagree\n"
    );
    server.shutdown().await;

    // The chain forgets, and the copy does not.
    market.chain.ask("evm_revert", json!([before])).await;
    let reconciled = market.fondaco(&["ledger", "reconcile"]);
    assert!(reconciled.0 == 1 && reconciled.1.ends_with("4 disagree\n"), "{reconciled:?}");
    let other = if market.place.store.starts_with("postgres") { Place::sqlite() } else { Place::postgres() };
    assert_eq!(market.fondaco(&["store", "copy", &market.place.store, &other.store]).0, 0);
    assert_eq!(market.fondaco(&["ledger", "list", "--csv", "--store", &other.store]).1, csv);
    let (_server, client) = market.serve_with(|server| server.store(&other.store)).await;
    assert_eq!(standing(&client.send(first).await), REPLAYED);
}

async fn a_refund_is_paid_once_and_to_the_payer(place: Place) {
    let market = Market::new(place).await;
    let (_server, client) = market.serve().await;
    for script in ["fail No", "fail No", "say x; fail No", "say x"] {
        client.send(market.order("run", script).await).await;
    }
    let ids = Vec::from_iter(market.entries().await.into_iter().map(|entry| entry.id));
    let (balance, refunder) = (market.chain.balance_in(USDC, BUYER).await, market.chain.account(0).await);
    let refused = |arguments: &[&str], cause: &str| {
        let ran = market.fondaco(&[&["ledger"], arguments].concat());
        assert!(ran.0 == 1 && ran.2.contains(cause), "{arguments:?}: {ran:?}");
    };
    market.configure("", "");
    refused(&["refund", &ids[0]], "no refund_key");
    let configure = |key: &fondaco::pay::evm::Key| market.configure("", &format!("refund_key = '{}'", key.reveal()));
    configure(&fondaco::pay::evm::Key::generate());
    refused(&["refund", &ids[0]], "has USDC");
    configure(&refunder);
    refused(&["refund", &ids[3]], "the payment is earned");
    refused(&["refund", &ids[0]], "has USDC");
    market.chain.mint(refunder.address(), 9 * PRICE).await;

    // The command is killed once its transaction is out, and then run twice at once.
    let seen = market.node.seen("eth_sendRawTransaction").len();
    market.node.spoil(|seen| match seen.name.as_str() {
        "eth_sendRawTransaction" => Some(Fault::HangAfter),
        name => (name == "eth_getLogs").then_some(Fault::Hang),
    });
    let refund = || {
        tokio::process::Command::from(market.place.command("fondaco"))
            .args(["ledger", "refund", &ids[0]])
            .kill_on_drop(true)
            .output()
    };
    tokio::select! { ran = refund() => panic!("{ran:?}"), () = market.node.has_seen("eth_sendRawTransaction", seen + 1) => {} }
    market.node.heal();
    configure(&market.relayer);
    refused(&["refund", &ids[0]], "could be paid twice");
    configure(&refunder);
    let (one, other) = tokio::join!(refund(), refund());
    assert!(one.unwrap().status.success() || other.unwrap().status.success());
    refused(&["refund", &ids[0]], "the payment is refunded");
    assert_eq!(market.chain.balance_in(USDC, BUYER).await, balance + PRICE);

    market.chain.mint(ADMIN, 2 * PRICE).await;
    let (astray, right) =
        (market.chain.send(ADMIN, &market.seller, PRICE).await, market.chain.send(ADMIN, BUYER, PRICE).await);
    refused(&["refund", &ids[1], "--transaction", astray.as_str().unwrap()], "does not send 0.05 USDC");
    assert_eq!(market.fondaco(&["ledger", "refund", &ids[1], "--transaction", right.as_str().unwrap()]).0, 0);
    refused(&["refund", &ids[2], "--transaction", right.as_str().unwrap()], "not for this payment");
    assert_eq!(market.fondaco(&["ledger", "keep", &ids[2]]).0, 0);
    assert_eq!(market.stages().await, [Stage::Refunded, Stage::Refunded, Stage::Earned, Stage::Earned]);
    assert!(market.fondaco(&["ledger", "reconcile"]).1.starts_with("4 agree"));
}
