//! Serving a backup, which lacks what the chain has had since.

use fondaco::pay::Stage;
use fondaco_tests::*;
use serde_json::json;

use super::{
    chain::{BUYER, USDC},
    market::*,
    relay::Fault,
};

on_each_store!(a_backup_is_compared_with_the_chain_before_it_takes_a_payment);

async fn a_backup_is_compared_with_the_chain_before_it_takes_a_payment(backup: Place) {
    let mut market = Market::new(Place::sqlite()).await;
    let server = market.spawn();
    server.client.send(market.order("run", "say before").await).await;
    market.node.spoil_all("eth_sendRawTransaction", Fault::Hang);
    let pending = server.client.start(market.order("run", "say pending").await).await;
    market.node.has_seen("eth_sendRawTransaction", 2).await;
    assert_eq!(market.fondaco(&["store", "copy", &market.place.store, &backup.store]).0, 0);
    drop(server);
    market.node.heal();
    let (server, later) = (market.spawn(), market.order("run", "say later").await);
    assert_eq!(standing(&server.client.settled(&pending).await), SERVED);
    let hash = receipted(&server.client.send(later.clone()).await, "transaction").to_owned();
    drop(server);

    market.place.store.clone_from(&backup.store);
    market.node.spoil_all("eth_getLogs", Fault::objection(-32000, "not now"));
    let (server, fresh) = (market.spawn(), market.order("run", "say fresh").await);
    assert_eq!(server.client.try_send(fresh.clone()).await.unwrap_err().status, 503);
    assert_eq!(text(&server.client.send(message("@free say x")).await), "x");
    market.node.heal();
    assert_eq!(standing(&server.client.send(fresh).await), SERVED);
    assert_eq!(
        (standing(&server.client.send(later).await).as_str(), text(&server.client.settled(&pending).await).as_str()),
        (REPLAYED, "pending")
    );
    market.reaches(&[Stage::Earned, Stage::Earned, Stage::Review, Stage::Earned]).await;
    let found = market.entries().await.remove(2);
    assert_eq!((found.transaction, found.payer.as_str(), market.takings().await), (hash, BUYER, 4 * PRICE));

    // A backup by other means has no time of its own.
    market.chain.send(BUYER, &market.seller, 7).await;
    market.configure("", "");
    assert_eq!(
        market.fondaco(&["ledger", "reconcile"]).1,
        "4 agree, 0 updated, 0 still open, 0 not checked, 0 disagree\n"
    );
    for missing in [1, 0] {
        let said = market.fondaco(&["ledger", "reconcile", "--restored", "1h"]).1;
        assert!(said.matches("was missing").count() == missing && said.contains("5 agree"), "{said}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_refund_is_paid_again_from_a_backup() {
    let (mut market, backup) = (Market::new(Place::sqlite()).await, Place::sqlite());
    let (server, refunder) = (market.spawn(), market.chain.account(9 * PRICE).await);
    let balance = market.chain.balance_in(USDC, BUYER).await;
    server.client.send(market.order("run", "reject Before").await).await;
    assert_eq!(market.fondaco(&["store", "copy", &market.place.store, &backup.store]).0, 0);
    server.client.send(market.order("run", "reject After").await).await;
    drop(server);
    for store in [market.place.store.clone(), backup.store.clone()] {
        market.place.store = store;
        market.configure("", &format!("refund_key = '{}'", refunder.reveal()));
        assert_eq!(market.fondaco(&["ledger", "reconcile"]).0, 0);
        for entry in market.entries().await {
            let (code, _, notes) = market.fondaco(&["ledger", "refund", &entry.id]);
            assert_eq!(code, 0, "{notes}");
        }
        assert_eq!(market.stages().await, [Stage::Refunded; 2]);
        assert_eq!(market.chain.balance_in(USDC, BUYER).await, balance);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_is_syncing_ends_no_catching_up_and_an_unconfirmed_payment_is_not_taken_for_a_lost_one() {
    let (mut market, backup) = (Market::new(Place::sqlite()).await, Place::sqlite());
    market.keys["confirmations"] = 3.into();
    let server = market.spawn();
    let pending = server.client.start(market.order("run", "say pending").await).await;
    eventually("a transfer", async || (market.takings().await == PRICE).then_some(())).await;
    assert_eq!(market.fondaco(&["store", "copy", &market.place.store, &backup.store]).0, 0);
    drop(server);

    market.place.store.clone_from(&backup.store);
    market.configure("", "");
    let syncing = json!({"jsonrpc": "2.0", "id": 0, "result": {"currentBlock": "0x1"}});
    market.node.spoil_all("eth_syncing", Fault::Answer(200, syncing));
    assert!(market.fondaco(&["ledger", "reconcile"]).2.contains("still syncing"));
    market.node.heal();
    let said = market.fondaco(&["ledger", "reconcile", "--rpc", &format!("base-sepolia={}", market.chain.url)]).1;
    assert_eq!(said, "0 agree, 0 updated, 1 still open, 0 not checked, 0 disagree\n");
    market.chain.ask("anvil_mine", json!([3])).await;
    assert_eq!(standing(&market.spawn().client.settled(&pending).await), SERVED);
    assert_eq!(market.stages().await, [Stage::Earned]);
}
