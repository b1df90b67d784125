//! Payments that a turn's calls make.

use std::time::Duration;

use fondaco::{
    client::Wallet,
    mesh::{Protocol, Remote},
    pay::evm::Payer,
};
use fondaco_tests::*;
use serde_json::json;

use super::market::*;
use crate::mesh::{Pair, records, serve};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn payments_count_against_the_budget_and_a_repeated_turn_makes_none_again() {
    let (market, pair, near) = (Market::new(Place::sqlite()).await, Pair::new(), Place::sqlite());
    let (_seller, far) = market.serve().await;
    let card = far.card().await;
    let extensions = card["capabilities"]["extensions"].as_array().unwrap();
    let application = extensions.iter().find_map(|it| it["params"]["application"].as_str()).unwrap();
    let key = market.chain.account(100 * PRICE).await;
    let start = async |protocol, path: &str| {
        let (key, budget) = (key.clone(), json!({"total": "$5"}));
        let wallet = move |ledger| {
            Wallet::new(Payer::new(key.clone(), []), serde_json::from_value(budget.clone()).unwrap(), ledger)
        };
        let remote = Remote::new("other", format!("{}{path}", far.url), application, "run").protocol(protocol);
        serve(pair.caller(remote).mesh(fondaco::mesh::Mesh::new().wallet(wallet)).store(&near.store)).await
    };
    for (round, (protocol, path)) in [(Protocol::Execute, "/a2a"), (Protocol::A2a, "")].into_iter().enumerate() {
        let (caller, client) = start(protocol, path).await;
        assert_eq!(text(&client.send(message("@dime say a\nsay b\nsay c")).await), "a\nb\nlimit.budget");
        assert_eq!(records(&caller).await[round]["spend"]["total"], "0.10");
        assert_eq!(market.takings().await, 2 * PRICE * (round as u128 + 1));
        caller.shutdown().await;
    }

    let (runs, go) = (market.place.path("runs"), market.place.path("go"));
    for (round, (protocol, path)) in [(1, (Protocol::A2a, "")), (2, (Protocol::Execute, "/a2a"))] {
        let (caller, client) = start(protocol, path).await;
        let script = format!("@dime mark {runs}; say a\nmark {runs}; until {go}{round}; say b");
        let task = client.start(message(script)).await;
        market.has_run(2 * round).await;
        drop(caller);
        tokio::time::sleep(Duration::from_millis(300)).await;
        let (caller, client) = start(protocol, path).await;
        market.place.write(&format!("go{round}"), "");
        assert_eq!(text(&client.settled(&task).await), "a\nb");
        assert_eq!((market.runs(), market.takings().await), (2 * round, (4 + 2 * round as u128) * PRICE));
        assert_eq!(records(&caller).await[1 + round]["spend"]["total"], "0.10");
        caller.shutdown().await;
    }
}
