//! AP2 mandates, demanded by a seller and binding a buyer.

use fondaco::{
    Identity,
    identity::Algorithm,
    pay::{
        ap2::{self, Demand, Grant, Presented, Purchase},
        unix_time,
    },
};
use fondaco_tests::*;
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{
    market::*,
    orders::{order, step},
    prepaid::{balance, grant},
};

on_each_store!(a_mandate_is_checked_and_counted_and_gets_a_signed_receipt);

struct Parties {
    user: Identity,
    agent: Identity,
}

impl Parties {
    async fn grant(&self, constraints: Value, expires: u64) -> Grant {
        let (holder, constraints) = (self.agent.key().signer.public_key(), constraints.as_array().unwrap().clone());
        ap2::issue_open(&*self.user.key().signer, holder, constraints, unix_time() - 9, expires).await.unwrap()
    }

    async fn close(&self, grant: &Grant, demand: &Demand, payee: &str, cents: u64) -> Presented {
        let purchase = Purchase {
            transaction_id: demand.nonce.clone(),
            payee_id: payee.into(),
            payee_name: demand.payee_name.clone(),
            amount: cents,
            currency: "USD".into(),
            instrument_id: "a wallet".into(),
            instrument_type: "x402".into(),
            ..Purchase::default()
        };
        let closed =
            ap2::close(grant, &*self.agent.key().signer, &purchase, &demand.audience, &demand.nonce, unix_time());
        Presented { payment: closed.await.unwrap(), checkout: Some(grant.checkout.clone()) }
    }
}

fn receipt_in(task: &Value, seller: &str) -> Value {
    let parts = task["status"]["message"]["parts"].as_array().unwrap();
    let signed = parts.iter().find_map(|part| part["data"][ap2::RECEIPT].as_str()).unwrap();
    ap2::read_receipt(signed, &[seller.parse().unwrap()]).unwrap()
}

async fn a_mandate_is_checked_and_counted_and_gets_a_signed_receipt(place: Place) {
    let [user, agent, stranger] = [(); 3].map(|()| Identity::generate(Algorithm::P256));
    let mut market = Market::with_balances(place).await;
    market.keys["mandate_keys"] = json!([user.did()]);
    let (parties, impostor) = (Parties { user, agent: agent.clone() }, Parties { user: stranger, agent });
    let (_server, client) = market.serve().await;
    let (budget, later) = (json!([{"type": "payment.budget", "currency": "USD", "max": 0.2}]), unix_time() + 600);
    let good = parties.grant(budget.clone(), later).await;
    let buy = async |grant: &Grant, payee: &str, cents, spoil: fn(&mut String)| {
        let task = client.send(market.counted("mandated", "say x")).await;
        let demand = Demand::of(said(&task, "required")).unwrap();
        let mut shown = parties.close(grant, &demand, payee, cents).await;
        spoil(&mut shown.payment);
        let answer = with(paying_for(&task, market.payment().await), "parts", json!([shown.to_part()]));
        (client.send(answer).await, demand)
    };
    let altered: fn(&mut String) = |chain| {
        let at = chain.find('~').unwrap() - 9;
        chain.replace_range(at..=at, if &chain[at..=at] == "A" { "B" } else { "A" });
    };
    let unknown = parties.grant(json!([{"type": "payment.weather"}]), later).await;
    let (expired, untrusted) =
        (parties.grant(budget.clone(), unix_time() - 1).await, impostor.grant(budget, later).await);
    let (seller, intact): (_, fn(&mut String)) = (market.seller.as_str(), |_| ());
    for (grant, payee, cents, spoil, reason) in [
        (&expired, seller, 5, intact, "mandate_expired"),
        (&untrusted, seller, 5, intact, "mandate_untrusted"),
        (&unknown, seller, 5, intact, "mandate_unknown_constraint"),
        (&good, seller, 5, altered, "mandate_"),
        (&good, seller, 4, intact, "mandate_mismatch"),
        (&good, "another", 5, intact, "mandate_mismatch"),
    ] {
        let (task, demand) = buy(grant, payee, cents, spoil).await;
        assert!(receipted(&task, "errorReason").starts_with(reason), "{reason}: {task}");
        assert_eq!(receipt_in(&task, &demand.audience)["status"], "Error");
    }
    let bare = client.send(market.order("mandated", "say x").await).await;
    assert_eq!((receipted(&bare, "errorReason"), market.runs(), market.takings().await), ("mandate_required", 0, 0));

    // A balance and an order count towards the same budget.
    let ann = client.with_token(&key_of("ann"));
    grant(&market.place, "ann", 9 * PRICE).await;
    let task = ann.send(market.counted("mandated", "say x")).await;
    let demand = Demand::of(said(&task, "required")).unwrap();
    let shown = parties.close(&good, &demand, &demand.audience, 5).await;
    let served = ann.send(with(reply_to(&task, ""), "parts", json!([shown.to_part()]))).await;
    assert_eq!(receipt_in(&served, &demand.audience)["reference"], ap2::reference(&shown.payment));
    let (brief, late) = (parties.grant(json!([]), unix_time() + 3).await, order(&ann).await);
    let nonce = late["paymentId"].as_str().unwrap().into();
    let shown = parties.close(&brief, &Demand { nonce, ..demand.clone() }, &demand.audience, 5).await;
    let late = with(with(late, "mandate", shown.payment), "checkoutMandate", shown.checkout);
    assert_eq!(step(&ann, "authorize", &late).await, "authorized");
    tokio::time::sleep(std::time::Duration::from_secs(3)).await;
    assert!(step(&ann, "execute", &late).await.contains("mandate_expired"));
    assert_eq!(step(&ann, "cancel", &late).await, "cancelled");
    let order = order(&ann).await;
    let nonce = order["paymentId"].as_str().unwrap().into();
    let shown = parties.close(&good, &Demand { nonce, ..demand.clone() }, &demand.audience, 5).await;
    let mandated = with(with(order, "mandate", shown.payment), "checkoutMandate", shown.checkout);
    assert_eq!(
        [step(&ann, "authorize", &mandated).await, step(&ann, "execute", &mandated).await],
        ["authorized", "executed"]
    );

    let tasks = join_all((0..6).map(|_| buy(&good, seller, 5, intact))).await;
    let (served, refused): (Vec<_>, Vec<_>) = tasks.iter().map(|it| &it.0).partition(|task| standing(task) == SERVED);
    assert!(served.len() == 2 && refused.iter().all(|task| receipted(task, "errorReason") == "mandate_overspent"));
    assert_eq!(receipt_in(served[0], &demand.audience)["network_confirmation_id"], receipted(served[0], "transaction"));
    assert_eq!((market.runs(), market.takings().await, balance(&ann).await), (3, 2 * PRICE, 7 * PRICE));
}

#[tokio::test(flavor = "multi_thread")]
async fn fondaco_call_keeps_to_its_mandate_whether_or_not_the_seller_asks_for_it() {
    let mut market = Market::new(Place::sqlite()).await;
    let create = |file| market.fondaco(&["key", "create", "--keys", file, "--algorithm", "p256"]).1;
    let [user, agent] =
        ["user.keys", "agent.keys"].map(|file| create(file).split_whitespace().nth(1).unwrap().to_owned());
    market.keys["mandate_keys"] = json!([user]);
    let (server, _) = market.serve().await;
    let grant = |payee: &str| {
        let arguments = ["key", "mandate", &agent, "--sign", "user.keys", "--budget", "$0.10", "--payee", payee];
        market.place.write("grant.json", market.fondaco(&arguments).1);
    };
    let wallet = format!("key = '{}'\nbudget.total = '$1'\n", market.chain.account(9 * PRICE).await.reveal());
    let call = |skill| market.fondaco(&["call", &server.url(), "say x", "--skill", skill, "--wallet", "wallet.toml"]);
    market.place.write("wallet.toml", &wallet);
    assert!(call("mandated").2.contains("needs an AP2 mandate"));
    market.place.write("wallet.toml", format!("{wallet}mandate = {{ grant = 'grant.json', keys = 'agent.keys' }}"));
    grant(super::chain::ADMIN);
    assert!(call("run").2.contains("mandate_constraint_violated"));
    grant(&market.seller);
    let calls = [call("mandated"), call("run"), call("run")];
    assert_eq!((calls.each_ref().map(|it| it.0), market.takings().await), ([0, 0, 10], 2 * PRICE), "{calls:?}");
}
