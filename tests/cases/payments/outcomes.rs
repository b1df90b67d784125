//! Each way that a paid task can go, and what that means for the money.

use std::time::Duration;

use fondaco::pay::{Stage, unix_time};
use fondaco_tests::*;
use serde_json::{Value, json};

use super::{
    chain::{ADMIN, BUYER, USDC},
    market::*,
    relay::Fault,
};

on_each_store!(
    an_offer_is_paid_and_the_agent_gets_the_original_request_and_the_receipt,
    a_wrong_payment_is_refused_with_its_cause_and_the_task_can_try_again,
    a_buyer_can_decline_and_bad_input_gets_no_offer,
    each_ending_has_its_place_in_the_ledger,
    one_payment_covers_so_many_turns,
    when_settling_fails_nothing_runs_or_nothing_leaves,
    held_payments_are_settled_before_they_lapse_or_fill_memory,
    unpaid_offers_are_limited_and_expire,
);

async fn an_offer_is_paid_and_the_agent_gets_the_original_request_and_the_receipt(place: Place) {
    let market = Market::new(place).await;
    let (_server, client) = market.serve().await;
    let mut task = client.start(market.counted("run", "receipt; history; keys")).await;
    assert_eq!(said(&task, "required")["accepts"], json!([market.terms()]));
    assert_eq!(said(&task, "required")["x402Version"], 2);
    for garbage in [json!(null), json!({}), json!("pay"), json!([1]), json!({"x402Version": 2, "payload": {}})] {
        task = client.send(paying_for(&task, garbage)).await;
        assert_eq!((standing(&task).as_str(), said(&task, "receipts")), (OFFERED, &Value::Null));
        assert!(said(&task, "required")["error"].is_null());
    }
    assert_eq!((standing(&client.send(reply_to(&task, "say free")).await).as_str(), market.runs()), (OFFERED, 0));

    let watcher = client.subscribe(&task, None).await.unwrap();
    let done = client.send(paying_for(&task, market.payment().await)).await;
    let receipt = &said(&done, "receipts")[0];
    assert_eq!((standing(&done).as_str(), market.runs(), market.takings().await), (SERVED, 1, PRICE));
    assert_eq!(
        (&receipt["success"], &receipt["payer"], &receipt["network"]),
        (&json!(true), &json!(BUYER), &json!("eip155:84532"))
    );
    assert_eq!(text(&done), format!("{}skill", receipt["transaction"].as_str().unwrap()));
    assert_eq!(market.chain.ask("eth_getTransactionReceipt", json!([receipt["transaction"]])).await["status"], "0x1");
    let updates = watcher.rest().await.split_off(1);
    assert!(updates.len() > 3 && !json!(updates).to_string().contains("payment-submitted"));

    // The conversation has what was bought, and nothing of the haggling or of what was not paid for.
    let in_context = |message| with(message, "contextId", done["contextId"].clone());
    client.send(in_context(message("say unpaid"))).await;
    let later = text(&client.send(in_context(paying(message("context; keys"), market.payment().await))).await);
    assert_eq!(later, format!(">{}|<{}", done["history"][0]["parts"][0]["text"].as_str().unwrap(), text(&done)));

    // Version 1, as A2A 0.3 has it: first, with no task, no parts and no id.
    let payment = json!({"x402Version": 1.0, "scheme": "exact", "network": "base-sepolia", "payload": market.payment().await["payload"]});
    let toll = json!({"role": "user", "metadata": {"skill": "toll", "x402.payment.payload": payment}});
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": {"message": toll}});
    let toll = Client::answer(client.http.post(&client.url).json(&call)).await.unwrap();
    assert_eq!((standing(&toll).as_str(), market.takings().await), ("completed payment-completed", 3 * PRICE));
    assert_eq!(market.stages().await, [Stage::Earned; 3]);
}

async fn a_wrong_payment_is_refused_with_its_cause_and_the_task_can_try_again(place: Place) {
    let market = Market::new(place).await;
    let (_server, client) = market.serve().await;
    let (chain, terms, now) = (&market.chain, market.terms(), unix_time());
    let used = market.payment().await;
    chain.submit(&used).await;
    let signed = async |changes| chain.pay(&terms, changes).await;
    let claimed = async |key, value: &str| chain.pay(&with(terms.clone(), key, value), Value::Null).await;
    let mut cases = vec![
        (signed(json!({"validBefore": (now - 1).to_string()})).await, "EXPIRED_PAYMENT", "valid_before"),
        (signed(json!({"validBefore": (now + 5).to_string()})).await, "EXPIRED_PAYMENT", "valid_before"),
        (signed(json!({"validBefore": (now + 86_400).to_string()})).await, "EXPIRED_PAYMENT", "far longer"),
        (signed(json!({"validAfter": (now + 100).to_string()})).await, "EXPIRED_PAYMENT", "valid_after"),
        (signed(json!({"value": "49999"})).await, "INVALID_AMOUNT", "value_mismatch"),
        (signed(json!({"value": "50001"})).await, "INVALID_AMOUNT", "value_mismatch"),
        (signed(json!({"to": BUYER})).await, "SETTLEMENT_FAILED", "recipient_mismatch"),
        (claimed("amount", "1").await, "INVALID_AMOUNT", "another amount"),
        (claimed("payTo", BUYER).await, "SETTLEMENT_FAILED", "another recipient"),
        (claimed("asset", ADMIN).await, "SETTLEMENT_FAILED", "this asset"),
        (claimed("network", "eip155:8453").await, "NETWORK_MISMATCH", "invalid_network"),
        (claimed("scheme", "upto").await, "SETTLEMENT_FAILED", "unsupported_scheme"),
        (with(market.payment().await, "payload", json!({"signature": "0x"})), "SETTLEMENT_FAILED", "invalid_payload"),
        // Those from here on need the chain.
        (signed(json!({"from": ADMIN})).await, "INVALID_SIGNATURE", "did not sign"),
        (with(claimed("asset", ADMIN).await, "accepted", terms.clone()), "INVALID_SIGNATURE", "did not sign"),
        (used, "DUPLICATE_NONCE", "used before"),
    ];
    let (task, calls) = (client.send(market.counted("run", "say ok")).await, market.node.seen("").len());
    for (number, (payment, code, cause)) in cases.iter().enumerate() {
        let refused = client.send(paying_for(&task, payment.clone())).await;
        assert_eq!(standing(&refused), format!("INPUT_REQUIRED payment-failed {code}"), "{cause}");
        assert!(said(&refused, "required")["error"].as_str().unwrap().contains(cause), "{refused}");
        let receipts = said(&refused, "receipts").as_array().unwrap();
        assert_eq!(
            (receipts.len(), &receipts[number]["success"], &receipts[number]["transaction"]),
            (number + 1, &json!(false), &json!(""))
        );
        assert_eq!(market.node.seen("").len() == calls, number < 13, "{cause}");
    }
    // An offer for another price is another task's.
    let dear = client.send(market.counted("dear", "say ok")).await;
    assert!(standing(&client.send(paying_for(&dear, market.payment().await)).await).ends_with("INVALID_AMOUNT"));
    chain.send(BUYER, ADMIN, chain.balance_in(USDC, BUYER).await).await;
    let payment = market.payment().await;
    eventually("the balance to be seen", async || {
        let unfunded = client.send(paying(message("say x"), market.payment().await)).await;
        standing(&unfunded).ends_with("INSUFFICIENT_FUNDS").then_some(())
    })
    .await;
    for _ in 0..60 {
        client.send(paying_for(&task, cases[0].0.clone())).await;
    }
    assert_eq!((market.runs(), market.takings().await), (0, PRICE));
    chain.mint(BUYER, PRICE).await;
    let done = client.send(paying_for(&task, payment)).await;
    let receipts = said(&done, "receipts").as_array().unwrap();
    assert_eq!((standing(&done).as_str(), text(&done).as_str(), market.takings().await), (SERVED, "ok", 2 * PRICE));
    assert_eq!((receipts.len(), &receipts[63]["success"]), (64, &json!(true)));
    assert!(receipts[0]["errorMessage"].as_str().unwrap().contains(cases.remove(13).2));
}

async fn a_buyer_can_decline_and_bad_input_gets_no_offer(place: Place) {
    let market = Market::new(place).await;
    let (_server, client) = market.serve().await;
    let task = client.send(message("say x")).await;
    let declined =
        client.send(with(reply_to(&task, "No"), "metadata", json!({"x402.payment.status": "payment-rejected"}))).await;
    assert_eq!(standing(&declined), "CANCELED");
    assert_eq!(standing(&client.cancel(&client.send(message("say x")).await).await.unwrap()), "CANCELED");
    assert_eq!(client.try_send(paying_for(&task, market.payment().await)).await.unwrap_err().code, -32004);

    let large = message("x".repeat(200_000));
    assert_eq!(client.try_send(large.clone()).await.unwrap_err().status, 413);
    assert_eq!(client.try_send(paying(large, market.payment().await)).await.unwrap_err().status, 413);
    assert_eq!(client.try_send(market.order("unknown", "say x").await).await.unwrap_err().code, -32602);
    let bare = paying(
        json!({"messageId": new_id(), "role": "ROLE_USER", "metadata": {"skill": "free"}}),
        market.payment().await,
    );
    assert!(client.try_send(bare).await.unwrap_err().message.contains("at least one part"));
    assert_eq!((market.takings().await, market.stages().await, market.runs()), (0, vec![], 0));
}

async fn each_ending_has_its_place_in_the_ledger(place: Place) {
    let market = Market::new(place).await;
    let (_server, client) = market.serve().await;
    let mut stages = Vec::new();
    for (skill, script, owed, stage) in [
        ("run", "fail No stock", "owed", Stage::RefundOwed),
        ("run", "panic", "owed", Stage::RefundOwed),
        ("hurried", "wait", "owed", Stage::RefundOwed),
        ("run", "say half; fail No stock", "review", Stage::Review),
        ("run", "close fulfillment-error mine; fail No stock", "review", Stage::Review),
    ] {
        let task = client.send(market.order(skill, script).await).await;
        let artifact = task["artifacts"].as_array().unwrap().last().unwrap();
        assert_eq!(
            (standing(&task).as_str(), refund(&task), &artifact["name"]),
            (SERVED, &json!(owed), &json!("fulfillment-error"))
        );
        assert_eq!(artifact["metadata"]["x402.fulfillment.settled"], true);
        assert!(
            !task.to_string().contains("hunter2")
                && artifact["metadata"]["x402.fulfillment.error"] == status_text(&task)
        );
        assert_eq!(market.entries().await.last().unwrap().transaction, said(&task, "receipts")[0]["transaction"]);
        stages.push(stage);
    }
    let rejected = client.send(market.order("run", "say some; reject Not for me").await).await;
    assert_eq!(
        (standing(&rejected).as_str(), status_text(&rejected), refund(&rejected)),
        ("REJECTED payment-completed", "Not for me", &json!("owed"))
    );
    let replied = client.send(market.order("run", "reply hello").await).await;
    assert_eq!((standing(&replied).as_str(), status_text(&replied)), (SERVED, "hello"));

    let begun = client.start(market.order("single", "wait").await).await;
    market.has_run(8).await;
    let queued = client.start(market.order("single", "wait").await).await;
    client.until(&queued, |task| standing(task) == "WORKING payment-completed").await;
    let [queued, begun] = [client.cancel(&queued).await.unwrap(), client.cancel(&begun).await.unwrap()];
    assert_eq!(
        (standing(&queued).as_str(), refund(&queued), refund(&begun)),
        ("CANCELED payment-completed", &json!("owed"), &Value::Null)
    );
    stages.extend([Stage::RefundOwed, Stage::Earned, Stage::Earned, Stage::RefundOwed]);
    assert_eq!((market.takings().await, market.runs()), (9 * PRICE, 8));

    // Work that is settled after costs nothing if it fails, and shows nothing either.
    for (script, ending) in [("say MARKER; fail No", "FAILED"), ("say MARKER; reject No", "REJECTED")] {
        let task = client.send(market.order("after", script).await).await;
        assert_eq!(
            (standing(&task), status_text(&task), text(&task)),
            (format!("{ending} payment-failed"), "No", String::new())
        );
    }
    let held = client.start(market.order("after", "say MARKER; wait").await).await;
    market.has_run(11).await;
    assert_eq!(text(&client.cancel(&held).await.unwrap()), "");
    stages.extend([Stage::Failed; 3]);
    assert_eq!((market.stages().await, market.takings().await), (stages, 9 * PRICE));
}

async fn one_payment_covers_so_many_turns(place: Place) {
    let market = Market::new(place).await;
    let (_server, client) = market.serve().await;
    let (offer, payment) = (client.send(message("@short save blue; ask Size?")).await, market.payment().await);
    let asked = client.send(paying_for(&offer, payment.clone())).await;
    assert_eq!(
        (standing(&asked).as_str(), status_text(&asked), said(&asked, "required")),
        ("INPUT_REQUIRED payment-completed", "Size?", &Value::Null)
    );
    // Neither a retry nor another payment is an answer.
    assert_eq!(client.send(paying_for(&offer, payment)).await, asked);
    assert!(
        client
            .try_send(paying_for(&offer, market.payment().await))
            .await
            .unwrap_err()
            .message
            .contains("takes no other")
    );
    let again = client.send(reply_to(&offer, "saved; history; ask More?")).await;
    assert_eq!(
        (text(&again).as_str(), &again["artifacts"][0]["artifactId"]),
        ("blue>save blue; ask Size?|<Size?", &json!("output-2"))
    );
    assert!(client.try_send(reply_to(&offer, "say x")).await.unwrap_err().message.contains("2 turns"));

    let asked = client.send(market.order("after", "say one; ask Size?").await).await;
    assert_eq!((text(&asked).as_str(), market.takings().await), ("one", 2 * PRICE));
    let failed = client.send(reply_to(&asked, "fail No")).await;
    assert_eq!((refund(&failed), market.stages().await), (&json!("review"), vec![Stage::Earned, Stage::Review]));
    let asked = client.send(market.order("run", "ask Here is your answer. More?").await).await;
    assert_eq!(refund(&client.send(reply_to(&asked, "fail No")).await), "review");
}

async fn when_settling_fails_nothing_runs_or_nothing_leaves(place: Place) {
    let (market, receiver) = (Market::new(place).await, Receiver::start(|_| 200, "").await);
    let (_server, client) = market.serve_with(|it| it.allow_private_destination("127.0.0.1".parse().unwrap())).await;
    market.chain.give_gas(market.relayer.address(), 1).await;
    let first = market.order("run", "say x").await;
    // The marker is not in the script, which the history has.
    let params = json!({
        "message": market.order("after", "progress 1; count 2000; artifacts; ask 2").await,
        "configuration": {"taskPushNotificationConfig": {"url": receiver.url}},
    });
    let stream = Stream::open(client.request("SendStreamingMessage", params)).await.unwrap();
    let (failed, events) = tokio::join!(client.send(first.clone()), stream.rest());
    let after = client.get(&rebuild(&events)).await;
    for task in [&failed, &after] {
        assert_eq!((standing(task).as_str(), &said(task, "receipts")[0]["transaction"]), (FAILED, &json!("")));
        assert!(!task.to_string().to_lowercase().contains("gas"));
    }
    let all = json!([events, after, receiver.events_until("FAILED").await]).to_string();
    assert!(!["1999,", r#""text":"1""#, r#""text":"2""#, "artifactId"].iter().any(|leak| all.contains(leak)), "{all}");
    assert_eq!((market.runs(), market.takings().await, market.stages().await), (1, 0, vec![Stage::Failed; 2]));

    // Money that comes all the same is owed back, and the rest is void once it can no longer come.
    market.chain.submit(&first["metadata"]["x402.payment.payload"]).await;
    market.chain.give_gas(market.relayer.address(), 10_u128.pow(20)).await;
    let done = client.send(market.order("after", "say a; put b c; artifacts").await).await;
    assert_eq!((standing(&done).as_str(), text(&done).as_str()), (SERVED, "a2c"));
    market.chain.pass_an_hour().await;
    market.reaches(&[Stage::Void, Stage::RefundOwed, Stage::Earned]).await;
}

async fn held_payments_are_settled_before_they_lapse_or_fill_memory(place: Place) {
    let market = Market::new(place).await;
    let (_server, client) = market.serve().await;
    let (go, terms) = (market.place.path("go"), market.terms());
    let mut tasks = Vec::new();
    for seconds in [10, 19] {
        let payment = market.chain.pay(&terms, json!({"validBefore": (unix_time() + seconds).to_string()})).await;
        tasks.push(client.start(paying(message(format!("@after say a; until {go}; say b")), payment)).await);
    }
    tasks.push(client.start(market.order("after", &format!("flood 3 600000; until {go}; say b")).await).await);
    for task in &tasks {
        client.until(task, |task| !text(task).is_empty() && standing(task) == "WORKING payment-completed").await;
    }
    assert_eq!(market.takings().await, 3 * PRICE);

    // While the money may be moving, a task can neither be canceled nor show anything.
    market.node.spoil_all("eth_sendRawTransaction", Fault::Answer(503, Value::Null));
    let sent = market.node.seen("eth_sendRawTransaction").len();
    let unknown = client.start(market.order("after", "say c").await).await;
    market.node.has_seen("eth_sendRawTransaction", sent + 1).await;
    assert!(client.cancel(&unknown).await.unwrap_err().message.contains("being settled"));
    let shown = client.get(&unknown).await;
    assert_eq!((standing(&shown).as_str(), text(&shown).as_str()), (PENDING, ""));
    market.node.heal();
    market.place.write("go", "");
    assert_eq!(text(&client.settled(&unknown).await), "c");
    assert_eq!(
        (text(&client.settled(&tasks[1]).await).as_str(), text(&client.settled(&tasks[2]).await).len()),
        ("ab", 1_800_001)
    );
}

async fn unpaid_offers_are_limited_and_expire(place: Place) {
    let market = Market::new(place).await;
    let limits = |server: fondaco::Server| {
        server.callers(fondaco::Callers::Anonymous).limits(|limits| {
            (limits.address.offers, limits.address.offer_bytes) = (3.try_into().ok(), Some(fondaco::ByteSize::kib(64)));
        })
    };
    let (server, client) = market.serve_with(limits).await;
    assert_eq!(client.try_send(message("x".repeat(70_000))).await.unwrap_err().status, 429);
    let (first, mut tasks) = (message("say x"), Vec::new());
    for message in [first.clone(), message("say x"), message("say x")] {
        tasks.push(client.send(message).await);
    }
    assert!(client.try_send(message("say x")).await.unwrap_err().message.contains("unpaid offers"));
    assert_eq!(client.send(first).await["id"], tasks[0]["id"]);
    assert_eq!(
        standing(&Client::from_address(&client.url, "127.0.0.2".parse().ok()).send(message("say x")).await),
        OFFERED
    );
    let upfront = market.order("run", "say x").await;
    assert_eq!([standing(&client.send(upfront.clone()).await), standing(&client.send(upfront).await)], [SERVED; 2]);
    client.send(paying_for(&tasks[0], market.payment().await)).await;
    client.cancel(&tasks[1]).await.unwrap();
    for _ in 0..2 {
        eventually("room for an offer", async || client.try_send(message("say x")).await.ok()).await;
    }
    let question = client.send(market.order("run", "ask Size?").await).await;
    server.shutdown().await;

    let (_server, client) =
        market.serve_with(|it| limits(it).retention(|it| it.offers = Duration::from_millis(200))).await;
    eventually("the offer to expire", async || client.try_get(&tasks[2]).await.err().filter(|it| it.code == -32001))
        .await;
    assert_eq!((client.get(&question).await, state(&client.get(&tasks[0]).await)), (question, "COMPLETED"));
}
