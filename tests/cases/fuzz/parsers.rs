//! The readers that are functions. None may panic, and what one takes must survive being written and read again.

use fondaco::{
    Destination, Identity, Rate, Right,
    client::iroh,
    identity::{PublicKey, card::SignedCard, did, envelope},
    mesh::{self, Remote, contracts},
    pay::{self, Money, Network, Offer, Payment, Price, Terms, ap2, evm::Transfer},
    protocol::{AgentCard, Call, Operation, Response, Task, Timestamp, legacy, proto},
};
use fondaco_store::{Location, TaskId};
use fondaco_tests::*;
use serde_json::json;

use super::{samples::*, *};

const FORMS: [legacy::Form; 2] = [legacy::Form::JsonRpc, legacy::Form::Rest];

#[test]
fn calls_and_answers() {
    let (calls, answers) = (calls(&json!(new_id())), answers());
    let mut fuzzer = Fuzzer::new(calls.iter().map(|it| it.1.clone()).chain(answers.clone()).collect());
    let (mut taken, mut task) = (0, Task::default());
    for _ in Fuzzer::rounds(2000) {
        let (method, params) = fuzzer.pick(&calls[..8]);
        let (operation, json) = (Operation::of_method(method).unwrap().0, fuzzer.json(params));
        let _trying = Trying(&(operation, &json));
        let read = FORMS.map(|form| legacy::read_call(form, operation, &json));
        for call in read.into_iter().chain([Call::from_json(operation, &json)]).flatten() {
            let written = serde_json::to_string(&call).unwrap();
            assert_eq!(serde_json::to_string(&Call::from_json(operation, &written).unwrap()).unwrap(), written);
            let bytes = fuzzer.bytes(&proto::write::call("", &call)[5..]);
            let _trying = Trying(&bytes);
            let _ = (proto::read::call(operation, &bytes), proto::read::response(operation, &bytes));
            taken += 1;
        }
        let answer = fuzzer.pick(&answers);
        let json = fuzzer.json(answer);
        let _trying = Trying(&json);
        for operation in [Operation::Stream, Operation::Get, Operation::List] {
            let read = FORMS.map(|form| legacy::read_response(form, operation, &json));
            for response in read.into_iter().chain([Response::from_json(operation, &json)]) {
                if let Ok(Response::Update(update)) = response {
                    task = if task.artifacts.len() > 3 { Task::default() } else { task };
                    task.follow(&update);
                    let _ = (task.value(), mesh::Outcome::of_task(&task));
                }
            }
        }
    }
    assert!(taken > 500, "{taken}");
}

#[test]
fn names_and_amounts() {
    let key = identity().did().to_owned();
    let endpoint =
        format!("iroh://{}?addr=127.0.0.1:1&relay=https://a.example", key.parse::<PublicKey>().unwrap().to_hex());
    let samples = [
        "$0.05",
        "1,5 EURC",
        "0.000000000000000001",
        "eip155:8453",
        "100/min",
        "10.0.0.0/8",
        "did:web:a.example%3A8443:b",
        "2027-01-01T00:00:00.5-01:00",
        "postgres://u:p@h:1,[::1]/d?sslmode=require",
        "read",
        &key,
        &endpoint,
        &new_id(),
    ];
    let mut fuzzer = Fuzzer::new(Vec::new());
    for _ in Fuzzer::rounds(10_000) {
        let sample = fuzzer.pick(&samples);
        let text = fuzzer.text(sample);
        let _trying = Trying(&text);
        if let Ok(money) = text.parse::<Money>() {
            assert_eq!(money.to_string().parse(), Ok(money));
            let _ = (money.times(u64::MAX).plus(money).to_atomic_or_above(6), money.to_atomic(18));
        }
        if let Ok(time) = serde_json::from_value::<Timestamp>(json!(text)) {
            let _ = (time.to_string(), time.earliest_moment());
        }
        let _ = (
            text.parse::<Price>(),
            text.parse::<Network>().map(|it| it.chain_id()),
            text.parse::<Rate>(),
            text.parse::<Right>(),
        );
        let _ = (
            text.parse::<Destination>(),
            text.parse::<PublicKey>(),
            text.parse::<Location>(),
            text.parse::<iroh::Address>(),
        );
        let _ = (
            did::check(&text),
            TaskId::parse(&text),
            pay::evm::parse_address(&text),
            pay::from_header(text.as_bytes()),
        );
    }
}

#[tokio::test]
async fn payments_and_offers() {
    let samples = payments().await;
    let ours = Offer::new(Default::default(), samples.iter().filter_map(|it| Terms::read(&it["accepted"])).collect());
    let (mut fuzzer, mut taken) = (Fuzzer::new(samples.clone()), 0);
    for _ in Fuzzer::rounds(1500) {
        let sample = fuzzer.pick(&samples);
        let json = fuzzer.json(sample);
        let _trying = Trying(&json);
        let Some(payment) = Payment::read(json.as_bytes()) else { continue };
        let theirs = Terms::read(&serde_json::from_str::<Value>(&json).unwrap()["accepted"]);
        for terms in payment.terms_in(&ours).into_iter().flatten().chain(&theirs) {
            if let Some(transfer) = Transfer::read(terms, &payment.payload) {
                let _ = (transfer.check(terms), transfer.is_signed_by_key(terms), transfer.authorization());
                taken += 1;
            }
        }
        if let Some((terms, key)) =
            theirs.map(|it| (it, pay::evm::Key::generate())).filter(|(terms, key)| pay::Signer::can_pay(key, terms))
        {
            let _ = pay::Signer::sign(&key, &terms, &pay::Signer::draft(&key, &terms).1).await;
        }
    }
    assert!(taken > 300, "{taken}");
}

#[tokio::test]
async fn mandates() {
    let ([user, agent], now) =
        ([(); 2].map(|()| Identity::generate(fondaco::identity::Algorithm::P256)), pay::unix_time());
    let (user, agent, mut taken) = (&*user.key().signer, &*agent.key().signer, 0);
    let mut purchase = ap2::Purchase {
        amount: 250,
        currency: "USD".into(),
        payee_id: "shop".into(),
        payee_name: "Shop".into(),
        ..Default::default()
    };
    (purchase.transaction_id, purchase.instrument_id, purchase.instrument_type) =
        ("order".into(), "purse".into(), "x402".into());
    let expect = ap2::Expect { trusted: &[user.public_key().clone()], audience: "seller", nonce: "n", now };
    let mut fuzzer = Fuzzer::new(vec![constraints()]);
    for _ in Fuzzer::rounds(150) {
        let json = fuzzer.json(&constraints());
        let _trying = Trying(&json);
        let Ok(constraints) = serde_json::from_str(&json) else { continue };
        let Ok(grant) = ap2::issue_open(user, agent.public_key(), constraints, now, now + 60).await else { continue };
        let Ok(chain) = ap2::close(&grant, agent, &purchase, "seller", "n", now).await else { continue };
        taken += usize::from(ap2::verify(&chain, Some(&grant.checkout), &expect).is_ok());
        for spoiled in [(); 4].map(|()| fuzzer.text(&chain)) {
            let _trying = Trying(&spoiled);
            let _ =
                (ap2::verify(&spoiled, Some(&grant.checkout), &expect), ap2::read_receipt(&spoiled, expect.trusted));
        }
    }
    assert!(taken > 3, "{taken}");
}

#[tokio::test]
async fn cards_and_envelopes() {
    let ((_server, client), sender) = (Place::sqlite().serve(|server| server.store("memory")).await, identity());
    let mut params = json!({"message": message_of_all_parts()});
    envelope::seal("SendMessage", &mut params, &sender, None).await.unwrap();
    let token = crate::mesh::envelopes::signed(&crate::mesh::envelopes::claims(&params), &sender).await;
    let cards = [client.card().await, client.fetch("/.well-known/agent-card.json?signed=1").await.1];
    let (mut fuzzer, mut taken) = (Fuzzer::new([&cards[..], &[params.clone()]].concat()), 0);
    for _ in Fuzzer::rounds(500) {
        let card = fuzzer.pick(&cards);
        let inputs = [fuzzer.json(card), fuzzer.json(&params), fuzzer.text(&token)];
        let ([card, params, token], _trying) = (&inputs, Trying(&inputs));
        let _ = AgentCard::from_json(card).map(|card| (card.interfaces().len(), card.takes_payment()));
        if let Ok(signed) = SignedCard::read(&card.parse().unwrap_or_default()) {
            signed.signatures.iter().for_each(|it| _ = signed.check(it, sender.key().signer.public_key()));
        }
        let _ = (envelope::Envelope::read("SendMessage", params), contracts::read_snapshots("card.json", card));
        taken +=
            usize::from(mesh::Shown::read(token).map(|it| it.check_use("", fondaco::protocol::Micros::now())).is_ok());
    }
    assert!(taken > 30, "{taken}");
}

#[test]
fn schemas_and_snapshots() {
    let snapshot = |offered: Value, used: Value| {
        let [offered, used] = [offered, used].map(|it| fondaco::Schema::new(it).ok());
        let seller = fondaco::Agent::new("seller")
            .skill(fondaco::Skill::new("sell", async |_: fondaco::Turn| ()).input_schema(offered?));
        let buyer = scripted().remote(Remote::new("seller", "", "seller", "sell").input_schema(used?));
        Some([seller.describe().ok()?, buyer.describe().ok()?])
    };
    let sound = snapshot(schema(), schema()).unwrap();
    let (mut fuzzer, mut problems) = (Fuzzer::new(vec![schema()]), 0);
    for _ in Fuzzer::rounds(300) {
        let application = fuzzer.pick(&sound).snapshot();
        let inputs = [fuzzer.json(&schema()), fuzzer.json(&schema()), fuzzer.json(&application)];
        let _trying = Trying(&inputs);
        let [offered, used] = [0, 1].map(|place| inputs[place].parse().unwrap_or_else(|_| schema()));
        let read = contracts::read_snapshots("a.json", &inputs[2]).ok();
        for applications in snapshot(offered, used).map(Vec::from).into_iter().chain(read) {
            problems += contracts::check(&applications, &sound, true).problems.len();
        }
    }
    assert!(problems > 30, "{problems}");
}

#[tokio::test]
async fn terms_may_allow_any_length_of_time() {
    let payment = payments().await.remove(0);
    let terms = Terms::read(&with(payment["accepted"].clone(), "maxTimeoutSeconds", 1e38)).unwrap();
    assert_eq!(Transfer::read(&terms, &payment["payload"]).unwrap().check(&terms), Ok(()));
}
