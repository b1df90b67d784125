//! The `payments/*` methods.

use fondaco::pay::{Stage, unix_time};
use fondaco_tests::*;
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{
    market::*,
    prepaid::{balance, grant, no_chain},
};

on_each_store!(an_order_reserves_a_balance_and_moves_it_once, an_order_is_paid_by_one_payload_and_a_payload_pays_once);

pub(super) async fn order(client: &Client) -> Value {
    let created = client.call("payments/create", json!({"amount": 50_000, "recipient": "priced", "memo": "a tip"}));
    json!({"paymentId": created.await.unwrap()["paymentId"], "spendingLimit": "50000"})
}

/// The status that the method gives, or else its error.
pub(super) async fn step(client: &Client, method: &str, params: &Value) -> String {
    let answer = client.call(&format!("payments/{method}"), params.clone()).await;
    answer.map_or_else(|refusal| refusal.message, |answer| answer["status"].as_str().unwrap().into())
}

fn out_of_order(status: &str) -> String {
    format!("That cannot be done to a payment whose status is {status}")
}

async fn an_order_reserves_a_balance_and_moves_it_once(place: Place) {
    let seller = place.spawn(&json!({"payments": no_chain()}));
    let [ann, bob] = ["ann", "bob"].map(|owner| seller.client.with_token(&key_of(owner)));
    grant(&place, "ann", 2 * PRICE).await;
    for (key, wrong) in
        [("amount", json!(-1)), ("amount", json!(1.5)), ("recipient", json!("x")), ("currency", json!("TNZO"))]
    {
        let params = with(json!({"amount": 1, "recipient": "priced"}), key, wrong);
        assert!(step(&ann, "create", &params).await.contains(key));
    }
    let [first, second, third] = [order(&ann).await, order(&ann).await, order(&ann).await];
    assert_eq!(bob.call("payments/status", first.clone()).await.unwrap_err().code, -32001);
    assert_eq!(step(&ann, "execute", &first).await, out_of_order("created"));
    assert!(step(&ann, "authorize", &with(first.clone(), "spendingLimit", 49_999)).await.contains("limit_exceeded"));
    assert!(step(&ann, "authorize", &with(first.clone(), "expiry", 1)).await.contains("expiry"));
    assert_eq!([step(&ann, "authorize", &first).await, step(&ann, "authorize", &second).await], ["authorized"; 2]);
    assert!(step(&ann, "authorize", &third).await.contains("insufficient_prepaid_balance"));
    assert_eq!((step(&ann, "cancel", &second).await.as_str(), balance(&ann).await), ("cancelled", PRICE));
    assert_eq!(step(&ann, "execute", &second).await, out_of_order("cancelled"));

    let executed = join_all((0..6).map(|_| ann.call("payments/execute", first.clone()))).await;
    assert!(executed.iter().all(|it| it.as_ref().unwrap()["transactionHash"] == first["paymentId"]));
    assert_eq!((step(&ann, "cancel", &first).await.as_str(), balance(&ann).await), (&*out_of_order("executed"), PRICE));
    assert_eq!(step(&ann, "authorize", &with(third.clone(), "expiry", unix_time() + 2)).await, "authorized");
    eventually("it to expire", async || (step(&ann, "status", &third).await == "expired").then_some(())).await;
    eventually("its funds", async || (balance(&ann).await == PRICE).then_some(())).await;
}

async fn an_order_is_paid_by_one_payload_and_a_payload_pays_once(place: Place) {
    let market = Market::with_balances(place).await;
    let (_server, stranger) = market.serve().await;
    let ann = stranger.with_token(&key_of("ann"));
    let [first, second] = [order(&ann).await, order(&ann).await];
    let authorized = ann.call("payments/authorize", first.clone()).await.unwrap();
    assert_eq!((&authorized["reserved"], &authorized["required"]["accepts"][0]), (&json!(false), &market.terms()));
    assert!(step(&ann, "execute", &first).await.contains("needs an x402 payment"));
    let payments = join_all((0..4).map(|_| market.payment())).await;
    let execute = |payment: &Value| ann.call("payments/execute", with(first.clone(), "payload", payment.clone()));
    let hashes = Vec::from_iter(
        join_all(payments.iter().map(execute)).await.into_iter().map(|it| it.unwrap()["transactionHash"].clone()),
    );
    let paid = market.sales().await.into_iter().find(|entry| entry.stage == Stage::Earned).unwrap();
    assert_eq!((hashes, market.takings().await), (vec![json!(paid.transaction); 4], PRICE));
    assert_eq!(step(&ann, "status", &first).await, "executed");

    let nonce = paid.authorization.unwrap().nonce;
    let used = payments.into_iter().find(|it| it["payload"]["authorization"]["nonce"] == nonce).unwrap();
    assert_eq!(step(&ann, "authorize", &second).await, "authorized");
    assert!(step(&ann, "execute", &with(second, "payload", used.clone())).await.contains("already_used"));
    assert_eq!(standing(&ann.send(paying(message("say x"), used)).await), REPLAYED);
}

#[tokio::test(flavor = "multi_thread")]
async fn orders_that_are_not_executed_count_as_offers() {
    let place = Place::sqlite();
    let seller = place.spawn(&json!({"payments": no_chain(), "limits": {"running_tasks": 8}}));
    let ann = seller.client.with_token(&key_of("ann"));
    grant(&place, "ann", PRICE).await;
    let [first, _] = [order(&ann).await, order(&ann).await];
    let another = async || step(&ann, "create", &json!({"amount": 1, "recipient": "priced"})).await;
    assert!(another().await.contains("too many unpaid"));
    assert_eq!(
        [step(&ann, "authorize", &first).await, step(&ann, "execute", &first).await],
        ["authorized", "executed"]
    );
    assert_eq!(another().await, "created");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_page_may_read_an_offer() {
    let market = Market::new(Place::sqlite()).await;
    let (_server, client) = market.serve_with(|server| server.allow_origin("https://app.example")).await;
    let request = client.http.post(format!("{}/entrypoints/run/invoke", client.url)).json(&json!({"input": "say x"}));
    let answer = request.header("origin", "https://app.example").send().await.unwrap();
    let exposed = format!("{:?}", Vec::from_iter(answer.headers().get_all("access-control-expose-headers")));
    assert!(
        answer.status() == 402 && exposed.contains("PAYMENT-REQUIRED") && exposed.contains("Retry-After"),
        "{exposed}"
    );
}
