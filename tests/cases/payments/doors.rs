//! The price of a skill on every door.

use fondaco::{
    Server,
    client::{self, Binding, Wallet},
    mesh::Mesh,
    pay::{evm::Payer, from_header, to_header},
};
use fondaco_tests::*;
use serde_json::{Value, json};

use super::market::*;
use crate::{
    doors::{DOORS, Door, answer, post, tool_user, with_iroh},
    mesh::{Pair, records, serve},
};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_door_runs_a_priced_skill_for_nothing_and_each_takes_a_payment() {
    let mut market = Market::new(Place::sqlite()).await;
    market.keys["proofs"] = true.into();
    let (server, client) = market.serve_with(with_iroh).await;
    let script = format!("mark {}; say paid", market.place.path("runs"));
    let card = client.card().await;
    assert_eq!(
        [&card["entrypoints"]["run"]["pricing"]["invoke"], &card["payments"][0]["payee"]],
        ["0.05", &market.seller]
    );
    for door in DOORS {
        let (path, body) = door.request("run", &script);
        let (status, offer) = door.send(&server, None, (path.clone(), body.clone())).await;
        let is_plain = matches!(door, Door::Invoke | Door::Stream | Door::Tasks | Door::Execute);
        assert!(status == if is_plain { 402 } else { 200 } && offer.contains("50000"), "{door:?}: {offer}");
        // Its nonce would be that of a task which these callers cannot name.
        assert_eq!(offer.contains("onchain-proof"), !is_plain && door != Door::Mcp, "{door:?}");
        let paths =
            ["run", "r%75n", "r%2575n", "RUN", "free/../run", "free/%2e%2e/run", "run/", "/run", "run%", "run\\"]
                .map(|key| path.replace("run", key));
        for path in paths.into_iter().chain([
            format!("{path}/"),
            format!("/{path}"),
            format!("{path}?skill=free"),
            format!("/agents/priced{path}"),
        ]) {
            for body in [
                body.to_string(),
                body.to_string()[1..].into(),
                body.to_string().replace("\"run\"", "\"r\\u0075n\""),
                String::new(),
            ] {
                for payment in ["", "e30=", "!"] {
                    let request = post(&client, &path, &Value::Null).header("x-payment", payment).body(body.clone());
                    assert!(!answer(request).await.1.contains("\"paid\""), "{path}");
                }
            }
        }
    }
    assert_eq!(client.fetch("/entrypoints/run/invoke").await.0, 402);
    let garbled = post(&client, "/entrypoints/run/invoke", &json!({"input": script})).header("x-payment", "e30=");
    assert_eq!((answer(garbled).await.0, market.runs()), (400, 0));

    let mut bought = 0;
    for door in [Door::Invoke, Door::Stream, Door::Tasks, Door::Execute] {
        for (header, receipt) in [("payment-signature", "payment-response"), ("x-payment", "x-payment-response")] {
            let mut payment = market.payment().await;
            if header == "x-payment" {
                payment = json!({"x402Version": 1, "scheme": "exact", "network": "base-sepolia", "payload": payment["payload"]});
            }
            let (path, body) = door.request("run", &script);
            let pay = || post(&client, &path, &body).header(header, to_header(&payment));
            let response = pay().send().await.unwrap();
            assert_eq!(from_header(response.headers()[receipt].as_bytes()).unwrap()["success"], true, "{door:?}");
            assert!(response.text().await.unwrap().contains(if door == Door::Tasks { "running" } else { "paid" }));
            assert_eq!(answer(pay()).await.0, 402);
            bought += 1;
        }
    }
    let (path, mut body) = Door::Mcp.request("run", &script);
    body["params"]["_meta"] = json!({"x402/payment": market.payment().await});
    let result = async || answer(post(&client, &path, &body)).await.1.parse::<Value>().unwrap()["result"].take();
    let (paid, again) = (result().await, result().await);
    assert_eq!(
        [&paid["content"][0]["text"], &paid["_meta"]["x402/payment-response"]["success"]],
        [&json!("paid"), &json!(true)]
    );
    assert_eq!(
        [&again["isError"], &again["structuredContent"]["resource"]["url"]],
        [&json!(true), &json!("mcp://tool/run")]
    );
    assert_eq!(again["content"][0]["text"].as_str().unwrap().parse::<Value>().unwrap(), again["structuredContent"]);
    market.has_run(bought + 1).await;
    assert_eq!((market.runs(), market.takings().await), (bought + 1, (bought as u128 + 1) * PRICE));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn our_client_pays_entrypoints_and_a_turn_pays_a_tool() {
    let market = Market::new(Place::sqlite()).await;
    let (_seller, far) = market.serve().await;
    let (key, wallet) = market.buyer(10 * PRICE, "$1").await;
    let client = client::Client::builder().bindings([Binding::Entrypoints]).build();
    let unpaid = client.call(&far.url, client::message("say a")).await.unwrap_err();
    assert!(matches!(unpaid, client::Error::Unpaid(_)), "{unpaid}");
    let mut stream =
        client.with_wallet(wallet).discover(&far.url).await.unwrap().stream(client::message("say a")).await.unwrap();
    while stream.next().await.unwrap().is_some() {}
    assert_eq!((stream.task().text(), client::receipt_of(stream.task()).unwrap().success), ("a".into(), true));

    let wallet = move |ledger| {
        Wallet::new(Payer::new(key.clone(), []), serde_json::from_value(json!({"total": "$1"})).unwrap(), ledger)
    };
    let (pair, near) = (Pair::new(), Place::sqlite());
    let server = || {
        Server::new()
            .agent(tool_user(&pair, &far.url, "priced"))
            .mesh(Mesh::new().wallet(wallet.clone()))
            .store(&near.store)
    };
    // The turn is cut off in the call, and finds that again.
    let (caller, client) = serve(server()).await;
    let task =
        client.start(message(format!("mark {}; until {}; say b", market.place.path("runs"), near.path("go")))).await;
    market.has_run(1).await;
    drop(caller);
    tokio::time::sleep(std::time::Duration::from_millis(300)).await;
    let (caller, client) = serve(server()).await;
    near.write("go", "");
    assert_eq!((text(&client.settled(&task).await), market.runs()), ("b".into(), 1));
    assert_eq!((&records(&caller).await[0]["spend"]["total"], market.takings().await), (&json!("0.05"), 2 * PRICE));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_paid_task_streams_over_iroh_between_two_processes() {
    let market = Market::new(Place::sqlite()).await;
    let go = market.place.path("go");
    let skill = format!(
        "command = ['sh', '-c', 'echo one; until [ -e {go} ]; do sleep 0.05; done; echo two']\nprice = '$0.05'"
    );
    market.configure(&format!("[iroh]\n[agents.a.skills.count]\n{skill}"), "");
    let server = Process::serve(market.place.command("fondaco").arg("serve"));
    let address = server.banner.lines().find_map(|line| line.strip_prefix("iroh:  ")).unwrap().trim_matches('\'');
    assert_eq!(market.fondaco(&["call", address, "a"]).0, 10);
    market
        .place
        .write("wallet.toml", format!("key = '{}'\nbudget.total = '$1'", market.chain.account(PRICE).await.reveal()));
    let output = std::fs::File::create(market.place.path("output")).unwrap();
    let mut buyer = market
        .place
        .command("fondaco")
        .args(["call", address, "a", "--wallet", "wallet.toml"])
        .stdout(output)
        .spawn()
        .unwrap();
    eventually("the first line", async || (market.place.read("output") == "one\n").then_some(())).await;
    market.place.write("go", "");
    assert!(buyer.wait().unwrap().success());
    assert_eq!((market.place.read("output"), market.takings().await), ("one\ntwo\n".into(), PRICE));
}
