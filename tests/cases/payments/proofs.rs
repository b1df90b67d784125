//! Paying first, and showing the hash.

use std::collections::HashSet;

use axum::{Router, routing::get};
use fondaco::{
    client::{self, http::Request},
    pay::{Signer, Stage, Terms, evm::Payer, to_header},
};
use fondaco_tests::*;
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{chain::BUYER, market::*, paywalls::listen, relay::Fault};

on_each_store!(only_a_new_transfer_of_the_offers_own_amount_pays_it_once, no_two_offers_have_one_amount);

async fn market(place: Place) -> Market {
    let mut market = Market::new(place).await;
    market.keys["proofs"] = true.into();
    market
}

fn amount(terms: &Value) -> u128 {
    terms["amount"].as_str().unwrap().parse().unwrap()
}

fn proof(terms: &Value, hash: &Value) -> Value {
    json!({"x402Version": 2, "accepted": terms, "payload": {"nonce": terms["extra"]["nonce"], "txHash": hash}})
}

async fn only_a_new_transfer_of_the_offers_own_amount_pays_it_once(place: Place) {
    let mut market = market(place).await;
    market.keys["proof_markup"] = 1.into();
    let older = market.chain.send(BUYER, &market.seller, PRICE + 1).await;
    let (server, client) = market.serve().await;
    let task = client.send(market.counted("run", "say x")).await;
    let terms = offered(&task, "onchain-proof");
    let show = async |proof| {
        let answer = client.send(paying_for(&task, proof)).await;
        assert!(state(&answer) == "COMPLETED" || offered(&answer, "onchain-proof") == terms);
        format!("{} {}", said(&answer, "error").as_str().unwrap_or_default(), receipted(&answer, "errorReason"))
    };
    assert_eq!(show(proof(&terms, &older)).await, "EXPIRED_PAYMENT payment_expired");
    let others = market.chain.send(BUYER, &market.seller, PRICE + 2).await;
    assert_eq!(show(proof(&terms, &others)).await, "INVALID_AMOUNT amount_mismatch");
    let elsewhere = market.chain.send(BUYER, super::chain::ADMIN, PRICE + 1).await;
    assert_eq!(show(proof(&terms, &elsewhere)).await, "SETTLEMENT_FAILED transfer_not_found");
    let signed = market.chain.pay(&with(market.terms(), "amount", "50001"), Value::Null).await;
    assert_eq!(show(proof(&terms, &market.chain.submit(&signed).await)).await, "DUPLICATE_NONCE tx_is_settlement");
    assert_eq!(show(proof(&terms, &json!(format!("0x{}", "1".repeat(64))))).await, "EXPIRED_PAYMENT tx_not_found");
    let hash = market.chain.send(BUYER, &market.seller, amount(&terms)).await;
    let mut guessed = proof(&terms, &hash);
    guessed["payload"]["nonce"] = "a guess".into();
    assert_eq!((show(guessed).await.as_str(), market.runs()), ("SETTLEMENT_FAILED unknown_nonce", 0));
    server.shutdown().await;

    market.keys["confirmations"] = 2.into();
    let (_server, client) = market.serve().await;
    let early = client.send(paying_for(&task, proof(&terms, &hash))).await;
    assert!(receipted(&early, "errorMessage").contains("send the same proof again"), "{early}");
    market.chain.ask("evm_mine", json!([])).await;
    let is_served = |task: &Value| standing(task) == SERVED;
    let served = eventually("the proof", async || {
        Some(client.send(paying_for(&task, proof(&terms, &hash))).await).filter(is_served)
    })
    .await;
    assert_eq!((json!(receipted(&served, "transaction")), receipted(&served, "payer")), (hash.clone(), BUYER));
    let again = client.send(paying(market.counted("run", "say y"), proof(&terms, &hash))).await;
    assert_eq!((state(&again), market.runs(), market.stages().await), ("INPUT_REQUIRED", 1, vec![Stage::Earned]));
}

async fn no_two_offers_have_one_amount(place: Place) {
    let mut market = market(place).await;
    market.keys["proof_markup"] = 3.into();
    let mut amounts = Vec::new();
    for _ in 0..2 {
        let seller = market.spawn();
        for task in join_all((0..6).map(|_| seller.client.send(message("say x")))).await {
            let accepts = said(&task, "required")["accepts"].as_array().unwrap().iter();
            amounts.extend(accepts.filter(|it| it["scheme"] == "onchain-proof").map(amount));
        }
    }
    assert_eq!((amounts.len(), HashSet::from_iter(amounts)), (3, HashSet::from([50_001, 50_002, 50_003])));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_route_takes_a_proof_of_its_own_offer_alone() {
    let mut market = market(Place::sqlite()).await;
    market.keys.as_object_mut().unwrap().remove("relayer_key");
    let service = market.server().start().await.unwrap();
    let route = |price| get(async || "served").layer(service.paywall([price]).unwrap());
    let url = listen(Router::new().route("/cheap", route("$0.05")).route("/dear", route("$5"))).await;
    let http = Client::new(&url).http;
    let offer: Value = http.get(format!("{url}/cheap")).send().await.unwrap().json().await.unwrap();
    let terms = &offer["accepts"][0];
    let header = to_header(&proof(terms, &market.chain.send(BUYER, &market.seller, amount(terms)).await));
    for (path, status) in [("dear", 402), ("cheap", 200), ("cheap", 402)] {
        let answer = http.get(format!("{url}/{path}")).header("Payment-Signature", &header).send().await.unwrap();
        assert_eq!(answer.status(), status, "{path}");
    }
    let buyer = client::Client::default().with_wallet(market.buyer(2 * PRICE, "$1").await.1);
    let bought = buyer.fetch(Request::get(format!("{url}/cheap")).body(Default::default()).unwrap()).await.unwrap();
    assert_eq!(bought.body(), "served");
}

#[tokio::test(flavor = "multi_thread")]
async fn fondaco_call_pays_in_the_chains_coin_and_shows_the_same_proof_until_it_is_seen() {
    let mut market = market(Place::sqlite()).await;
    market.keys.as_object_mut().unwrap().remove("relayer_key");
    let coin = "symbol = 'ETH', address = 'native', decimals = 18";
    market.configure(
        "[agents.a.skills.cat]\ncommand = ['cat']\nprice = '0.001 ETH'",
        &format!("assets = [{{ {coin} }}]"),
    );
    let seller = Process::serve(market.place.command("fondaco").arg("serve"));
    let key = market.chain.account(0).await;
    let budget = format!("budget = {{ total = '0.01', assets = [{{ network = 'base-sepolia', {coin} }}] }}");
    market
        .place
        .write("wallet.toml", format!("key = '{}'\nrpc.base-sepolia = '{}'\n{budget}", key.reveal(), market.chain.url));
    let mut lags = 0..2;
    let unseen = json!({"jsonrpc": "2.0", "id": 0, "result": null});
    market.node.spoil(move |seen| {
        (seen.name == "eth_getTransactionReceipt" && lags.next().is_some()).then(|| Fault::Answer(200, unseen.clone()))
    });
    let (code, output, notes) = market.fondaco(&["call", &seller.client.url, "hello", "--wallet", "wallet.toml"]);
    assert_eq!((code, output.trim()), (0, "hello"), "{notes}");
    assert_eq!((market.chain.sent_by(key.address(), "pending").await, market.stages().await), (1, vec![Stage::Earned]));
}

#[tokio::test]
async fn a_buyer_sends_nothing_to_a_recipient_that_burns_gas() {
    let chain = super::chain::Chain::start().await;
    let (key, burner) = (chain.account(0).await, format!("0x{}", "11".repeat(20)));
    // It writes at the far end of a megabyte of memory.
    chain.ask("anvil_setCode", json!([burner, "0x6000621000005200"])).await;
    let payer = Payer::new(key.clone(), [("base-sepolia".parse().unwrap(), chain.url.parse().unwrap())]);
    let terms = json!({
        "scheme": "onchain-proof", "network": "base-sepolia", "amount": "1", "asset": "native", "payTo": burner,
        "extra": {"nonce": "n"},
    });
    let terms = Terms::read(&terms).unwrap();
    assert!(payer.sign(&terms, &payer.draft(&terms).1).await.unwrap_err().contains("may take at most"));
    assert_eq!(chain.sent_by(key.address(), "pending").await, 0);
}
