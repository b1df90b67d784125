//! A payment buys one run, and is never a credential.

use fondaco::{Principal, pay::Stage};
use fondaco_tests::*;
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::market::*;

on_each_store!(a_hundred_copies_buy_one_run, a_repeat_gets_the_task_only_as_its_owner_or_with_a_secret);

/// The same authorization in other words.
fn reworded(mut payment: Value, number: usize) -> Value {
    let authorization = &mut payment["payload"]["authorization"];
    let (nonce, from) =
        (authorization["nonce"].as_str().unwrap().to_owned(), authorization["from"].as_str().unwrap().to_owned());
    match number % 5 {
        0 => authorization["nonce"] = format!("0x{}", nonce[2..].to_uppercase()).into(),
        1 => authorization["from"] = from.to_lowercase().into(),
        2 => authorization["value"] = "0050000".into(),
        3 => {
            payment =
                json!({"x402Version": 1, "scheme": "exact", "network": "base-sepolia", "payload": payment["payload"]})
        }
        _ => payment["payload"]["more"] = number.into(),
    }
    payment
}

async fn a_hundred_copies_buy_one_run(place: Place) {
    let market = Market::new(place).await;
    let replicas = if market.place.store.starts_with("postgres") { 2 } else { 1 };
    let servers = Vec::from_iter((0..replicas).map(|_| market.spawn()));
    let payment = market.payment().await;
    let copy = |number| paying(market.counted("run", "say x"), reworded(payment.clone(), number));
    let tasks = join_all((0..100).map(|number| servers[number % replicas].client.send(copy(number)))).await;
    let (served, refused): (Vec<_>, Vec<_>) = tasks.iter().partition(|task| standing(task) == SERVED);
    assert_eq!(served.len(), 1);
    assert!(
        refused
            .iter()
            .all(|task| standing(task) == REPLAYED && !task.to_string().contains(served[0]["id"].as_str().unwrap()))
    );

    // Many payments for one offer.
    let offer = servers[0].client.send(market.counted("run", "say x")).await;
    let payments = join_all((0..10).map(|_| market.payment())).await;
    let sends = payments
        .into_iter()
        .enumerate()
        .map(|(number, it)| servers[number % replicas].client.try_send(paying_for(&offer, it)));
    assert_eq!(join_all(sends).await.iter().flatten().count(), 1);
    drop(servers);

    let server = market.spawn();
    assert_eq!(standing(&server.client.send(copy(0)).await), REPLAYED);
    assert_eq!((market.runs(), market.takings().await, market.stages().await), (2, 2 * PRICE, vec![Stage::Earned; 2]));
    assert_eq!(market.chain.sent_by(market.relayer.address(), "pending").await, 2);
}

async fn a_repeat_gets_the_task_only_as_its_owner_or_with_a_secret(place: Place) {
    let market = Market::new(place).await;
    let keys = ["the-key-of-the-first-owner", "the-key-of-the-second-owner"];
    let known = |it: fondaco::Server| {
        keys.iter().fold(it, |it, key| it.api_key(*key, Principal::new(*key))).callers(fondaco::Callers::Anonymous)
    };
    let (_server, stranger) = market.serve_with(known).await;
    let [owner, other] = keys.map(|key| stranger.with_token(key));
    let anew = |message: &Value| with(message.clone(), "messageId", new_id());
    let is_turned_away = async |client: &Client, message| assert_eq!(standing(&client.send(message).await), REPLAYED);

    let order = market.order("run", "say owned").await;
    let (task, payment) = (owner.send(order.clone()).await, &order["metadata"]["x402.payment.payload"]);
    assert_eq!(owner.send(anew(&order)).await, task);
    is_turned_away(&owner, paying(market.counted("run", "say more"), payment.clone())).await;
    is_turned_away(&owner, paying_for(&owner.send(market.counted("run", "say owned")).await, payment.clone())).await;
    is_turned_away(&other, order.clone()).await;
    is_turned_away(&stranger, order).await;

    let (id, payment) = ("a-secret-of-the-buyer", market.payment().await);
    let order = |payment| paying(market.counted("run", "say anonymous"), payment);
    let first = order(identified(payment.clone(), id));
    let task = stranger.send(first.clone()).await;
    assert_eq!(stranger.send(paying(first.clone(), payment.clone())).await, task);
    assert_eq!(stranger.send(anew(&first)).await, task);
    assert_eq!(stranger.send(paying_for(&task, payment.clone())).await, task);
    is_turned_away(&stranger, order(payment.clone())).await;
    is_turned_away(&stranger, order(identified(payment.clone(), "a-guess-of-a-stranger"))).await;
    is_turned_away(&other, anew(&first)).await;
    for conflict in
        [order(identified(market.payment().await, id)), paying(message("say more"), identified(payment, id))]
    {
        assert!(stranger.try_send(conflict).await.unwrap_err().message.contains("payment id was already used"));
    }

    // Some buyers send the very same message again with the payment added.
    let unpaid = market.counted("run", "say x");
    let offer = stranger.send(unpaid.clone()).await;
    let wrong = paying(unpaid.clone(), market.chain.pay(&market.terms(), json!({"value": "1"})).await);
    let refused = stranger.send(wrong.clone()).await;
    assert_eq!((&refused["id"], &stranger.send(wrong).await), (&offer["id"], &refused));
    let done = stranger.send(paying(unpaid, market.payment().await)).await;
    assert_eq!(
        (standing(&done).as_str(), &done["id"], market.runs(), market.takings().await),
        (SERVED, &offer["id"], 3, 3 * PRICE)
    );
}
