//! `kill -9` at each step of a payment.

use std::time::Duration;

use fondaco::pay::Stage;
use fondaco_tests::*;
use futures_util::future::join_all;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::Value;

use super::{market::*, relay::Fault};

on_each_store!(
    a_payment_goes_on_from_each_step,
    work_that_is_cut_short_runs_again_or_is_owed_back,
    kills_at_random_keep_the_books
);

async fn a_payment_goes_on_from_each_step(place: Place) {
    let market = Market::new(place).await;
    let mut server = market.spawn();
    let steps = [
        ("eth_estimateGas", Fault::HangAfter),
        ("eth_sendRawTransaction", Fault::Hang),
        ("eth_sendRawTransaction", Fault::HangAfter),
        ("eth_getLogs", Fault::HangAfter),
    ];
    for (number, (call, fault)) in (1..).zip(steps) {
        let offer = server.client.send(market.counted("run", "say x")).await;
        let (order, seen) = (paying_for(&offer, market.payment().await), market.node.seen(call).len());
        market.node.spoil_all(call, fault);
        tokio::select! {
            task = server.client.send(order.clone()) => panic!("{call}: {task}"),
            () = market.node.has_seen(call, seen + 1) => drop(server),
        }
        market.node.heal();
        server = market.spawn();
        // Only a payment that was never claimed needs its buyer again.
        let task =
            if number == 1 { server.client.send(order.clone()).await } else { server.client.settled(&offer).await };
        assert_eq!((standing(&task).as_str(), text(&task).as_str()), (SERVED, "x"), "{call}");
        assert_eq!(
            (&server.client.send(order).await, market.runs(), market.takings().await),
            (&task, number, number as u128 * PRICE)
        );
    }
    assert_eq!(market.stages().await, [Stage::Earned; 4]);
}

async fn work_that_is_cut_short_runs_again_or_is_owed_back(place: Place) {
    let market = Market::new(place).await;
    let (server, go) = (market.spawn(), format!("until {}; say x", market.place.path("go")));
    let mut tasks = Vec::new();
    for skill in ["run", "repeat", "single", "after"] {
        tasks.push(server.client.start(market.order(skill, &go).await).await);
        market.has_run(tasks.len()).await;
    }
    // Settled and not begun; and done, with its output in memory and its money on the way.
    tasks.push(server.client.start(market.order("single", &go).await).await);
    server.client.until(&tasks[4], |task| standing(task) == "WORKING payment-completed").await;
    market.node.spoil_all("eth_getLogs", Fault::Hang);
    let seen = market.node.seen("eth_getLogs").len();
    tasks.push(server.client.start(market.order("after", "say x").await).await);
    market.node.has_seen("eth_getLogs", seen + 1).await;
    drop(server);

    market.node.heal();
    market.place.write("go", "");
    let server = market.spawn();
    let tasks = join_all(tasks.iter().map(|task| server.client.settled(task))).await;
    let endings = Vec::from_iter(
        tasks.iter().map(|task| (standing(task), refund(task).as_str().map_or(text(task), String::from))),
    );
    let expected = [
        (SERVED, "owed"),
        (SERVED, "x"),
        (SERVED, "owed"),
        ("FAILED payment-failed", ""),
        (SERVED, "x"),
        (SERVED, "owed"),
    ];
    assert_eq!(endings, expected.map(|(standing, rest)| (standing.into(), rest.into())));
    let (owed, earned) = (Stage::RefundOwed, Stage::Earned);
    assert_eq!(
        (market.stages().await, market.takings().await),
        (vec![owed, earned, owed, Stage::Failed, earned, owed], 5 * PRICE)
    );
}

async fn kills_at_random_keep_the_books(place: Place) {
    let market = Market::new(place).await;
    let (mut random, mut orders) = (StdRng::seed_from_u64(7), Vec::new());
    for _ in 0..6 {
        let server = market.spawn();
        let done = server.client.send(market.order("toll", "").await).await;
        assert_eq!(standing(&done), SERVED);
        let mut sends = tokio::task::JoinSet::new();
        for _ in 0..12 {
            let (skill, name) =
                (["run", "after", "single"][random.random_range(0..3)], format!("run-{}", orders.len()));
            let script =
                format!("@{skill} mark {}; sleep {}; say x", market.place.path(&name), random.random_range(0..40));
            let order = paying(message(script), market.payment().await);
            let (client, sent, delay) =
                (server.client.clone(), order.clone(), Duration::from_millis(random.random_range(0..300)));
            sends.spawn(async move {
                tokio::time::sleep(delay).await;
                client.try_send(sent).await
            });
            orders.push((name, order));
        }
        tokio::time::sleep(Duration::from_millis(random.random_range(50..400))).await;
    }
    let server = market.spawn();
    let tasks: Vec<Value> = join_all(orders.iter().map(|(_, order)| server.client.send(order.clone()))).await;
    let entries = market.entries().await;
    for ((name, _), task) in orders.iter().zip(&tasks) {
        let name_in_logs = fondaco_store::short_hash(task["id"].as_str().unwrap());
        let (stage, runs) =
            (entries.iter().find(|entry| entry.task == name_in_logs).unwrap().stage, market.place.read(name).len());
        match stage {
            Stage::Earned => assert_eq!((standing(task).as_str(), text(task).as_str(), runs), (SERVED, "x", 1)),
            Stage::RefundOwed | Stage::Review => {
                assert!(standing(task) == SERVED && !refund(task).is_null() && runs <= 1)
            }
            _ => assert_eq!((stage, state(task), text(task).as_str()), (Stage::Failed, "FAILED", "")),
        }
    }
    let moved = entries.iter().filter(|entry| entry.stage.has_moved()).count() as u128;
    assert_eq!((entries.len(), market.takings().await), (orders.len() + 6, moved * PRICE));
}
