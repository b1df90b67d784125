//! What an operator's metrics, console and purge make of money.

use fondaco_tests::*;
use serde_json::json;

use super::market::*;
use crate::watching::figures;

on_each_store!(what_is_owed_pending_and_left_for_gas_is_in_the_metrics, a_purge_leaves_a_task_that_holds_money);

async fn what_is_owed_pending_and_left_for_gas_is_in_the_metrics(place: Place) {
    let market = Market::new(place).await;
    let server = market.server().bind("127.0.0.1:0").await.unwrap();
    let (client, operator) = (Client::new(server.url()), server.operator());
    let read = async || figures(&operator.metrics().await.unwrap());
    let gas = r#"relayer_gas{network="base-sepolia"}"#;
    let before = read().await[gas];
    for script in ["say x", "fail No", "fail No", "say x; fail No"] {
        client.send(market.order("run", script).await).await;
    }
    market.chain.ask("evm_setAutomine", json!([false])).await;
    let pending = client.start(market.order("run", "say x").await).await;
    let seen =
        eventually("a pending payment", async || Some(read().await).filter(|it| it["payments_pending"] == 1.0)).await;
    assert_eq!([seen["refunds_owed"], seen["payments_in_review"]], [2.0, 1.0]);
    assert_eq!(seen[r#"refunds_owed_amount{network="base-sepolia",asset="USDC"}"#], 0.1);
    assert_eq!(seen[r#"turns_total{agent="priced",skill="run",status="failed"}"#], 3.0);
    assert!(seen["oldest_pending_payment_seconds"] > 0.0 && 0.0 < seen[gas] && seen[gas] < before, "{seen:?}");
    for (total, count) in [("pending", 1), ("refundsOwed", 2), ("earned", 1)] {
        let view = operator.ledger(serde_json::from_value(json!({"state": total})).unwrap()).await.unwrap();
        assert_eq!(view["payments"].as_array().unwrap().len(), count, "{view}");
    }

    market.chain.ask("evm_setAutomine", json!([true])).await;
    market.chain.ask("evm_mine", json!([])).await;
    assert_eq!(standing(&client.settled(&pending).await), SERVED);
    let seen = read().await;
    assert_eq!([seen["payments_pending"], seen["oldest_pending_payment_seconds"]], [0.0; 2]);
}

async fn a_purge_leaves_a_task_that_holds_money(place: Place) {
    let market = Market::with_balances(place).await;
    let (_server, client) = market.serve().await;
    market.configure("", "");
    assert_eq!(market.fondaco(&["ledger", "grant", "ann", "$1"]).0, 0);
    let ann = client.with_token(&key_of("ann"));
    let paused = ann.send(message("@metered use 10; ask More?")).await;
    ann.send(message("@free ask More?")).await;
    let purge = || market.fondaco(&["task", "purge", "--owner", "ann", "--yes"]);
    let (code, said, notes) = purge();
    assert!(code == 1 && said.starts_with("Deleted: 1.") && notes.contains("1 more"), "{said}{notes}");
    ann.cancel(&paused).await.unwrap();
    assert_eq!(purge().0, 0);
}
