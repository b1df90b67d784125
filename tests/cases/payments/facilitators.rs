//! Settling through a facilitator: the reference one, and mocks for what it cannot be made to do.

use std::sync::atomic::Ordering::SeqCst;

use base64::{Engine, engine::general_purpose::STANDARD};
use fondaco::{
    identity::{Algorithm, SecretKey, Signer},
    pay::{Facilitator, Stage},
};
use fondaco_tests::*;
use serde_json::{Value, json};

use super::{
    chain::{ADMIN, BUYER},
    market::*,
    relay::{Fault, Relay},
};

on_each_store!(
    the_reference_facilitator_settles_and_its_outages_are_not_the_buyers_fault,
    with_a_node_an_unknown_outcome_is_found_on_the_chain,
    without_a_node_an_unknown_outcome_waits_for_the_facilitator_or_the_operator,
    a_payload_that_we_cannot_read_is_settled_first_and_its_transaction_counts_once,
);

async fn the_reference_facilitator_settles_and_its_outages_are_not_the_buyers_fault(place: Place) {
    let mut market = Market::new(place).await;
    let (_facilitator, relay) = market.facilitate(false).await;
    let secret = json!({"error": "connect to 10.1.2.3 failed"});
    let answer = secret.clone();
    relay.spoil(move |_| Some(Fault::Answer(502, answer.clone())));
    let (_server, client) = market.serve().await;
    assert_eq!(text(&client.send(message("@free say x")).await), "x");
    let offer = client.send(market.counted("run", "say x")).await;
    let mut payment = identified(market.payment().await, "a-secret-of-the-buyer");
    payment["payload"]["permit2Authorization"] = json!({"from": "a secret second payment"});
    let order = paying_for(&offer, payment);
    let broken = json!({"isValid": false, "invalidReason": "unexpected_verify_error: 10.1.2.3"});
    for fault in [None, Some(Fault::Answer(429, secret)), Some(Fault::Answer(500, broken)), Some(Fault::CutAfter)] {
        fault.into_iter().for_each(|fault| relay.spoil_all("/verify", fault));
        let refusal = client.try_send(order.clone()).await.unwrap_err();
        assert!(refusal.status == 503 && !refusal.message.contains(['1', '/']), "{refusal:?}");
    }
    assert_eq!((client.get(&offer).await, market.runs()), (offer, 0));
    relay.heal();
    assert_eq!((standing(&client.send(order).await).as_str(), market.takings().await), (SERVED, PRICE));
    let settled = &relay.seen("/settle")[0].body;
    assert!(settled["paymentRequirements"] == market.terms() && !settled.to_string().contains("secret"));

    let forged = market.chain.pay(&market.terms(), json!({"from": ADMIN})).await;
    assert!(standing(&client.send(paying(message("say x"), forged)).await).ends_with("INVALID_SIGNATURE"));
    assert_eq!(text(&client.send(market.order("after", "say x").await).await), "x");
    let refusal = |reason| Fault::Answer(400, json!({"success": false, "transaction": "", "errorReason": reason}));
    relay.spoil_all("/settle", Fault::Answer(402, json!({"errorMessage": "at 10.1.2.3"})));
    let failed = client.send(market.order("run", "say x").await).await;
    assert!(standing(&failed) == FAILED && !failed.to_string().contains("10.1.2.3"));
    relay.spoil_all("/settle", refusal("insufficient_funds"));
    assert_eq!(
        standing(&client.send(market.order("run", "say x").await).await),
        "INPUT_REQUIRED payment-failed INSUFFICIENT_FUNDS"
    );
    // It says so too when its own call to the node has timed out.
    for (reason, times) in [("invalid_exact_evm_transaction_failed", 5), ("invalid_exact_evm_failed_to_check_nonce", 1)]
    {
        let (mut tries, doubtful) = (0..times, refusal(reason));
        relay.spoil(move |seen| (seen.name == "/settle" && tries.next().is_some()).then(|| doubtful.clone()));
        assert_eq!(standing(&client.send(market.order("run", "say x").await).await), SERVED);
    }
    market.reaches(&[Stage::Earned, Stage::Earned, Stage::Void, Stage::Void, Stage::Earned, Stage::Earned]).await;
    assert_eq!((market.runs(), market.takings().await), (4, 4 * PRICE));
}

async fn with_a_node_an_unknown_outcome_is_found_on_the_chain(place: Place) {
    let mut market = Market::new(place).await;
    let (_facilitator, relay) = market.facilitate(true).await;
    let server = market.spawn();
    relay.spoil_all("/settle", Fault::Answer(504, Value::Null));
    let orders = [market.order("run", "say x").await, market.order("run", "say x").await];
    let tasks = [server.client.start(orders[0].clone()).await, server.client.start(orders[1].clone()).await];
    relay.has_seen("/settle", 4).await;
    drop(server);

    // After a call that may have worked, a refusal proves nothing.
    relay.spoil_all(
        "/settle",
        Fault::Answer(200, json!({"success": false, "transaction": "", "errorReason": "insufficient_funds"})),
    );
    let (seen, server) = (relay.seen("/settle").len(), market.spawn());
    relay.has_seen("/settle", seen + 4).await;
    let pending = server.client.get(&tasks[0]).await;
    assert_eq!(
        (standing(&pending).as_str(), said(&pending, "required"), market.stages().await),
        (PENDING, &Value::Null, vec![Stage::Settling; 2])
    );
    let hash = market.chain.submit(&orders[0]["metadata"]["x402.payment.payload"]).await;
    assert_eq!(said(&server.client.settled(&tasks[0]).await, "receipts")[0]["transaction"], hash);
    assert_eq!(standing(&server.client.get(&tasks[1]).await), PENDING);
    market.chain.pass_an_hour().await;
    assert_eq!(standing(&server.client.settled(&tasks[1]).await), FAILED);
    assert_eq!(
        (market.runs(), market.takings().await, market.stages().await),
        (1, PRICE, vec![Stage::Earned, Stage::Void])
    );
}

async fn without_a_node_an_unknown_outcome_waits_for_the_facilitator_or_the_operator(place: Place) {
    let mut market = Market::new(place).await;
    let (_facilitator, relay) = market.facilitate(false).await;
    let (_server, client) = market.serve().await;
    let mut reasons = ["settle_exact_evm_transaction_confirmation_timed_out"].into_iter();
    relay.spoil(move |seen| {
        let reason = (seen.name == "/settle").then(|| reasons.next().unwrap_or("settlement_pending"))?;
        Some(Fault::Answer(200, json!({"success": false, "transaction": "0xABC", "errorReason": reason})))
    });
    let task = client.start(market.order("run", "say x").await).await;
    relay.has_seen("/settle", 2).await;
    assert_eq!(
        (standing(&client.get(&task).await).as_str(), market.entries().await[0].transaction.as_str()),
        (PENDING, "0xabc")
    );
    relay.heal();
    assert_eq!(standing(&client.settled(&task).await), SERVED);

    // The money moves, the answer is lost, and from then on the facilitator only refuses.
    let mut tasks = Vec::new();
    for fault in [Fault::CutAfter, Fault::CutAfter, Fault::Answer(504, Value::Null)] {
        let seen = relay.seen("/settle").len();
        relay.spoil_all("/settle", fault);
        tasks.push(client.start(market.order("run", "say x").await).await);
        relay.has_seen("/settle", seen + 1).await;
    }
    market.reaches(&[Stage::Earned, Stage::Settling, Stage::Settling, Stage::Settling]).await;
    eventually("the money", async || (market.takings().await == 3 * PRICE).then_some(())).await;
    market.configure("", "");
    let entries = market.entries().await;
    assert!(market.fondaco(&["ledger", "totals"]).1.contains("pending                 0.15  (3)"));
    assert!(market.fondaco(&["ledger", "confirm", &entries[1].id, "banana"]).2.contains("64 hex digits"));
    let mistaken = format!("0x{}", "1".repeat(64));
    assert_eq!(market.fondaco(&["ledger", "confirm", &entries[1].id, &mistaken]).0, 0);
    assert_eq!(said(&client.settled(&tasks[0]).await, "receipts")[0]["transaction"], mistaken);
    assert!(market.fondaco(&["ledger", "reconcile"]).2.contains("--rpc NETWORK=URL"));
    let reconciled = market.fondaco(&["ledger", "reconcile", "--rpc", &format!("base-sepolia={}", market.chain.url)]);
    assert!(reconciled.1.ends_with("1 agree, 2 updated, 1 still open, 0 not checked, 0 disagree\n"), "{reconciled:?}");
    assert_eq!(standing(&client.settled(&tasks[1]).await), SERVED);
    assert_eq!(market.fondaco(&["ledger", "void", &entries[3].id]).0, 0);
    assert_eq!((standing(&client.settled(&tasks[2]).await).as_str(), market.runs()), (FAILED, 3));
    // Only a job that has stopped asking can get it this far.
    market.reaches(&[Stage::Earned, Stage::Earned, Stage::Earned, Stage::Void]).await;
}

async fn a_payload_that_we_cannot_read_is_settled_first_and_its_transaction_counts_once(place: Place) {
    let (mut market, mock) = (Market::new(place).await, Relay::to("").await);
    let (seed, runs) = ([7; 32], market.place.path("runs"));
    mock.spoil(move |seen| {
        let sent = &seen.body["paymentPayload"]["payload"]["transaction"];
        Some(Fault::Answer(200, match seen.name.as_str() {
            "/x402/supported" => json!({"kinds": [{"x402Version": 1, "scheme": "exact", "network": "solana-devnet", "extra": {"feePayer": "Fee"}}]}),
            "/x402/verify" if sent == "bad" => json!({"isValid": false, "invalidReason": "invalid_exact_svm_payload_transaction"}),
            "/x402/verify" => json!({"isValid": true}),
            _ if sent == "first" && std::path::Path::new(&runs).exists() => panic!("the work came first"),
            _ => json!({"success": true, "transaction": "5igna7ure", "payer": "Payer"}),
        }))
    });
    market.keys = json!({"network": "solana-devnet", "pay_to": "Se11er", "facilitator": mock.url});
    let mut rail = rail(&market.keys);
    let facilitator =
        Facilitator::new(format!("{}/x402/", mock.url).parse().unwrap()).header("X-Api-Key", "ours").unwrap();
    rail.facilitator = facilitator.cdp_key("key-id", &STANDARD.encode([seed; 2].concat())).ok();
    let (_server, client) = market.serve_with(|server| server.payments(rail)).await;
    let terms = said(&client.send(message("say x")).await, "required")["accepts"][0].clone();
    assert_eq!(
        (&terms["extra"], &terms["asset"]),
        (&json!({"feePayer": "Fee"}), &json!("4zMMC9srt5Ri5X14GAgXhaHii3GnPAEERYPJgZJDncDU"))
    );
    let buy = async |sent| {
        let payment = json!({"x402Version": 2, "accepted": terms, "payload": {"transaction": sent}});
        client.send(paying(market.counted("after", "say x"), payment)).await
    };
    let done = buy("first").await;
    assert_eq!((standing(&done).as_str(), &said(&done, "receipts")[0]["payer"]), (SERVED, &json!("Payer")));
    assert_eq!([standing(&buy("first").await), standing(&buy("the first in other words").await)], [REPLAYED; 2]);
    assert_eq!(standing(&buy("bad").await), "INPUT_REQUIRED payment-failed SETTLEMENT_FAILED");
    assert_eq!((market.runs(), market.stages().await), (1, vec![Stage::Earned, Stage::Void]));

    let settled = mock.seen("/x402/settle").remove(0);
    assert_eq!(
        (&settled.body["x402Version"], &settled.body["paymentRequirements"]["maxAmountRequired"]),
        (&json!(1), &json!("50000"))
    );
    assert!(settled.headers["x-api-key"] == "ours" && !settled.body.to_string().contains(BUYER));
    let public = SecretKey::new(Algorithm::Ed25519, &seed).unwrap().public_key().to_jwk();
    let key = jsonwebtoken::DecodingKey::from_ed_components(json!(public)["x"].as_str().unwrap()).unwrap();
    let token = &settled.headers["authorization"].to_str().unwrap()["Bearer ".len()..];
    let token =
        jsonwebtoken::decode::<Value>(token, &key, &jsonwebtoken::Validation::new(jsonwebtoken::Algorithm::EdDSA))
            .unwrap();
    assert_eq!(
        (token.header.kid.as_deref(), &token.claims["uris"][0]),
        (Some("key-id"), &json!(format!("POST {}/x402/settle", &mock.url[7..])))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn an_answer_that_comes_while_the_database_is_away_is_kept() {
    let database = Place::postgres();
    let (proxy, url) = Proxy::start(&database.store).await;
    let mut market = Market::new(Place::at(url)).await;
    let (_facilitator, relay) = market.facilitate(false).await;
    let server = market.spawn();
    market.chain.ask("evm_setAutomine", json!([false])).await;
    let task = server.client.start(market.order("run", "say x").await).await;
    eventually("a transaction", async || {
        (market.chain.sent_by(market.relayer.address(), "pending").await == 1).then_some(())
    })
    .await;
    proxy.silent.store(true, SeqCst);
    eventually("the outage to show", async || (server.client.health().await == 503).then_some(())).await;
    tokio::time::sleep(std::time::Duration::from_millis(300)).await;
    market.chain.ask("evm_mine", json!([])).await;
    relay.has_seen("/settle", 1).await;
    proxy.silent.store(false, SeqCst);
    assert_eq!((standing(&server.client.settled(&task).await).as_str(), relay.seen("/settle").len()), (SERVED, 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_success_that_the_chain_lacks_buys_nothing() {
    let mut market = Market::new(Place::sqlite()).await;
    let (_facilitator, relay) = market.facilitate(true).await;
    let claim = json!({"success": true, "transaction": format!("0x{}", "ab".repeat(32)), "network": "eip155:84532"});
    relay.spoil_all("/settle", Fault::Answer(200, claim));
    let (_server, client) = market.serve().await;
    let task = client.start(market.order("run", "say x").await).await;
    relay.has_seen("/settle", 1).await;
    market.chain.pass_an_hour().await;
    market.reaches(&[Stage::Void]).await;
    assert_eq!((text(&client.settled(&task).await).as_str(), market.runs()), ("", 0));
}
