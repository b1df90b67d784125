//! Serving a backup, which lacks what the chain has had since.

use fondaco::pay::Stage;
use fondaco_tests::*;

use super::{chain::BUYER, market::*, relay::Fault};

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
