//! Prices from `fondaco.toml`.

use std::process::{Command, Stdio};

use fondaco::pay::{Network, Terms, evm::domain_separator};
use fondaco_tests::*;
use serde_json::{Value, json};

use super::{
    chain::{ADMIN, USDC, in_repository},
    market::*,
};

on_each_store!(
    an_untouched_agent_becomes_paid_through_configuration_alone,
    a_skill_takes_several_assets_and_keeps_every_digit,
    wrong_prices_and_settings_stop_the_start_and_name_their_key,
);

const CAT: &str = "[agents.a.skills.cat]\ncommand = ['cat']\n";

fn serve(market: &Market) -> Process {
    tokio::task::block_in_place(|| Process::serve(market.place.command("fondaco").arg("serve")))
}

async fn an_untouched_agent_becomes_paid_through_configuration_alone(place: Place) {
    struct Upstream(std::process::Child);

    impl Drop for Upstream {
        fn drop(&mut self) {
            let _ = self.0.kill().and_then(|()| self.0.wait());
        }
    }

    let market = Market::new(place).await;
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
    let mut python = Command::new(in_repository("target/venv/bin/python"));
    let _upstream = Upstream(
        python
            .arg(in_repository("tests/sdk/agents/current.py"))
            .args([&port, "streaming"])
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    let theirs = Client::new(format!("http://127.0.0.1:{port}"));
    eventually("the agent", async || theirs.http.get(&theirs.url).send().await.ok()).await;
    let kept = async || {
        let request = theirs.http.get(format!("{}/rest/tasks", theirs.url)).header("A2A-Version", "1.0");
        request.send().await.unwrap().json::<Value>().await.unwrap()["tasks"].take()
    };
    let calls = async || kept().await.as_array().map_or(0, Vec::len);
    let (agent, dear) = (
        format!("[agents.a]\na2a = '{}'\n", theirs.url),
        format!("[agents.a.skills.dear]\na2a = '{}'\nprice = '$4.02'", theirs.url),
    );
    market.configure(&format!("{agent}{dear}"), "");
    assert!(market.fondaco(&["check"]).2.contains("callers could get any of the agent's work"));
    market.configure(&format!("{agent}price = '$0.05'\n{dear}\nsettle = 'after'"), "");
    assert!(market.fondaco(&["check"]).2.contains("it must settle first"));
    market.configure(&format!("{agent}price = '$0.05'\n{dear}"), "");

    let server = serve(&market);
    let [offer, dear] = [server.client.send(message("ask")).await, server.client.send(message("@dear x")).await];
    assert_eq!([&offer, &dear].map(|task| &said(task, "required")["accepts"][0]["amount"]), ["50000", "4020000"]);
    assert_eq!((server.client.try_send(message("@unknown x")).await.unwrap_err().code, calls().await), (-32602, 0));
    drop(server);
    let server = serve(&market);
    assert_eq!(server.client.get(&offer).await, offer);
    let question = server.client.send(paying_for(&offer, market.payment().await)).await;
    assert_eq!((status_text(&question), said(&question, "required"), calls().await), ("Size?", &Value::Null, 1));
    let done = server.client.send(reply_to(&offer, "large")).await;
    assert_eq!(
        (standing(&done).as_str(), text(&done).as_str(), market.takings().await),
        (SERVED, "large, twice", PRICE)
    );
    let kept = kept().await.to_string();
    assert!(kept.contains("large") && !kept.contains("x402"));
}

async fn a_skill_takes_several_assets_and_keeps_every_digit(place: Place) {
    let (market, fine) = (Market::new(place).await, "0x00000000000000000000000000000000000f19e0");
    tokio::task::block_in_place(|| market.chain.add_token(&[fine, "Fine Coin", "18"]));
    let worker = |language, file| format!("worker = ['{language}', '{}']", in_repository(file).display());
    let skills = format!(
        "{CAT}price = ['$0.05', '1.000000000000000001 FINE']\n[agents.a.skills.tip]\nwork = false\nprice = '$0.05'\n\
         [agents.py]\n{}\nenv.PYTHONPATH = '{}'\nprice = '$0.05'\n[agents.js]\n{}\nprice = '$0.05'",
        worker("python3", "tests/workers/agent.py"),
        in_repository("packages/python").display(),
        worker("node", "tests/workers/agent.mjs"),
    );
    let assets = format!(
        "assets = [{{symbol = 'USDC'}}, {{symbol = 'FINE', address = '{fine}', decimals = 18, name = 'Fine Coin', version = '2'}}]\n\
         [[payments.also]]\nnetwork = 'base'\npay_to = '{ADMIN}'\nfacilitator = '{}'",
        closed_url()
    );
    market.configure(&format!("public_url = 'https://shop.example'\n{skills}"), &assets);
    let server = serve(&market);
    let offer = server.client.send(message("x")).await;
    let accepts = &said(&offer, "required")["accepts"];
    let amounts = Vec::from_iter(
        accepts.as_array().unwrap().iter().map(|it| format!("{} {}", it["network"], it["amount"]).replace('"', "")),
    );
    assert_eq!(amounts, ["eip155:84532 50000", "eip155:84532 1000000000000000001", "eip155:8453 50000"]);

    // A new price is for new offers. And version 1 names no asset.
    market.configure(&format!("public_url = 'https://shop.example'\n{}", skills.replace("1.0000", "2.0000")), &assets);
    server.reload().await.unwrap();
    let payload = market.chain.pay(&accepts[1], Value::Null).await["payload"].take();
    let payment = json!({"x402Version": 1, "scheme": "exact", "network": "base-sepolia", "payload": payload});
    assert_eq!(text(&server.client.send(paying_for(&offer, payment)).await), "x");
    assert_eq!(market.chain.balance_in(fine, &market.seller).await, 1_000_000_000_000_000_001);
    assert!(market.fondaco(&["ledger", "totals"]).1.contains("1.000000000000000001  (1)"));
    assert_eq!(standing(&server.client.send(market.order("tip", "").await).await), SERVED);
    for agent in ["/agents/py", "/agents/js"] {
        let told = server.client.at(agent).send(paying(message("@talk receipt"), market.payment().await)).await;
        assert_eq!(text(&told), said(&told, "receipts")[0]["transaction"]);
    }

    // Strangers may call as long as nothing is free.
    market.configure(&format!("public_url = 'https://shop.example'\n{CAT}"), &assets);
    assert!(server.reload().await.unwrap_err().contains("who may call"));
    market.configure(&format!("public_url = 'https://shop.example'\n{skills}"), &format!("timeout = '1m'\n{assets}"));
    assert!(server.reload().await.unwrap_err().contains("only a restart can change payments"));
}

async fn wrong_prices_and_settings_stop_the_start_and_name_their_key(place: Place) {
    let mut market = Market::new(place).await;
    let refused = |market: &Market, skill: &str, more: &str, cause: &str| {
        market.configure(&format!("{CAT}{skill}"), more);
        let ran = market.fondaco(&["serve"]);
        assert!(
            ran.0 == 1 && ran.2.contains(cause) && !ran.2.contains(&market.relayer.reveal()[2..]),
            "{cause}: {ran:?}"
        );
    };
    for (skill, cause) in [
        ("price = '$-1'", "fondaco.toml:6: agents.a.skills.cat.price: \"$-1\" is not an amount"),
        ("price = '$0.0000001'", "finer than the 6 decimals"),
        ("price = '$1000000000000000000000'", "too large"),
        ("price = 0.05", "in quotes"),
        ("price = '0.05'", "not a price such as"),
        ("price = '1 ETH'", "none of the assets, which are: USDC"),
        ("price = ['$1', '2 usdc']", "two prices"),
        ("settle = 'after'", "settle: it goes with a `price`"),
        ("price = '$1'\nwork = false", "has a backend"),
        ("price = '$1'\nrates.words = '$0.01'", "only a `worker` can report usage"),
        ("price = '$1'\nmandate = true", "needs `mandate_keys`"),
        ("price = '$1'\n[agents.a.skills.credit]\nprice = '$1'\ntop_up = true", "a top-up needs `prepaid`"),
    ] {
        refused(&market, skill, "", cause);
    }
    let asset = |fields: &str| format!("assets = [{{symbol = 'USDC', {fields}}}]");
    let custom = |address, decimals| {
        asset(&format!("address = '{address}', decimals = {decimals}, name = 'USDC', version = '2', dollar = true"))
    };
    for (more, cause) in [
        (asset("name = 'USD Coin'"), "asset.name: the token's is \"USDC\", not \"USD Coin\""),
        (asset("version = '1'"), "asset.version"),
        (custom(USDC, 18), "asset.decimals"),
        (custom(ADMIN, 6), "asset.address: there is no token"),
        (asset(&format!("address = '{USDC}'")), "needs an address and decimals"),
        ("facilitator = 'https://x.example'".into(), "keep one"),
        ("prepaid = true".into(), "`prepaid` is for known callers"),
        (format!("facilitator_headers = 'Authorization: {}'", market.relayer.reveal()), "this is text"),
        ("[[payments.also]]\nnetwork = 'base'".into(), "payments.also[0].pay_to: it is missing"),
    ] {
        refused(&market, "price = '$1'", &more, cause);
    }
    let sound = market.keys.clone();
    for (key, value, cause) in [
        ("network", "base", "the node's is 84532"),
        ("network", "bsae", "or one of: ethereum"),
        ("pay_to", &ADMIN.replace("f39F", "f38F"), "pay_to: the address does not match its checksum"),
        ("pay_to", USDC, "the token's own address"),
        ("rpc", "localhost", "expected an http:// or https:// URL"),
        ("relayer_key", &format!("env:{}", market.relayer.reveal()), "looks like a secret"),
        ("relayer_key", &market.relayer.reveal()[..65], "relayer_key: expected a private key"),
    ] {
        market.keys = with(sound.clone(), key, value);
        refused(&market, "price = '$1'", "", cause);
    }
    market.place.write("fondaco.toml", format!("{CAT}price = '$1'"));
    assert!(market.fondaco(&["check"]).2.contains("a price needs [payments]"));

    // A store in memory is for a local chain alone.
    market.keys = sound;
    market.configure(&format!("{CAT}price = '$1'"), "");
    assert_eq!(market.fondaco(&["check", "--store", "memory"]).0, 0);
    let quoting = json!({"id": 0, "error": {"code": 1, "message": "no quota for /a-secret-path"}});
    market.node.spoil_all("eth_chainId", super::relay::Fault::Answer(200, quoting));
    market.keys["rpc"] = format!("{}/a-secret-path", market.node.url).into();
    market.configure(&format!("{CAT}price = '$1'"), "");
    let warned = market.fondaco(&["check"]).2;
    assert!(warned.contains("no quota for") && !warned.contains("a-secret-path"), "{warned}");
    market.keys["rpc"] = market.node.url.clone().into();
    market.configure(&format!("{CAT}price = '$1'"), "");
    let real = json!({"id": 0, "result": "Geth/v1.16.0"});
    market.node.spoil_all("web3_clientVersion", super::relay::Fault::Answer(200, real));
    assert!(market.fondaco(&["serve", "--store", "memory"]).2.contains("only for a local chain"));
}

/// The values are those that public projects have recorded from each token's `DOMAIN_SEPARATOR()`.
#[test]
fn each_built_in_asset_has_the_domain_of_its_chain_in_both_versions() {
    let recorded = json!({
        "ethereum": "0x06c37168a7db5138defc7866392bb87a741f9b3d104deb5094588ce041cae335",
        "base": "0x02fa7265e7c5d81118673727957699e4d68f74cd74b7db77da710fe8a2c7834f",
        "base-sepolia": "0x71f17a3b2ff373b803d70a5a07c046c1a2bc8e89c09ef722fcb047abe94c9818",
        "arbitrum": "0x08d11903f8419e68b1b8721bcbe2e9fc68569122a77ef18c216f10b3b5112c78",
        "arbitrum-sepolia": "0x85944e1292d007732838d6eadfa67589b78ffcededbd4df60488d0af251308bb",
        "polygon": "0xcaa2ce1a5703ccbe253a34eb3166df60a705c561b44b192061e28f2a985be2ca",
        "avalanche": "0xbbea200329a938bc3438984a49cb0732e66d66d7bd59c127abacc1710e77f7b3",
        "celo": "0xb2ce31d2838445fa765a491f550e7c78ac7280ab0f3bc9d6063a86df9c3fb578",
        "sei": "0x0a19136106ae98d2c245cbbd451f3cb2bbbb1670e1ee191abacb5a5e255c0255",
        "monad": "0xfe22123edc0dd4aeb912eb7948c5f0e531592c2053b3067612f427db342c93c6",
    });
    let mut computed = json!({});
    for network in Network::known().filter(|network| network.chain_id().is_some() && network.usdc().is_some()) {
        let rail = fondaco::pay::Rail::new(network.clone(), ADMIN);
        let terms = rail.terms("exact", &rail.assets[0], 1, Default::default());
        let [current, older] =
            [json!(terms), terms.to_v1(&Default::default())].map(|it| domain_separator(&Terms::read(&it).unwrap()));
        assert_eq!(current, older);
        computed[network.name()] = json!(current);
    }
    assert_eq!(computed, recorded);
}

#[tokio::test(flavor = "multi_thread")]
async fn prices_open_a_public_server_only_if_no_work_is_unpaid_and_no_reload_drops_credentials() {
    let market = Market::new(Place::sqlite()).await;
    let configure = |auth: &str, skill: &str| {
        let agent = format!("[agents.a.skills.s]\ncommand = ['cat']\nprice = '$0.05'\n{skill}");
        market.configure(&format!("public_url = 'https://agents.example.com'\n{auth}\n{agent}"), "");
    };
    configure("", "settle = 'after'");
    assert!(market.fondaco(&["check"]).2.contains("say who may call"));
    configure("auth.issued_keys = true", "");
    let server = Process::serve(market.place.command("fondaco").arg("serve"));
    configure("", "");
    assert_eq!(market.fondaco(&["check"]).0, 0);
    assert!(server.reload().await.unwrap_err().contains("who may call"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_or_a_facilitator_at_an_address_that_is_not_private_needs_tls() {
    let place = Place::sqlite();
    for (key, other) in [("rpc", "facilitator"), ("facilitator", "rpc")] {
        let rail = format!("network = 'base'\npay_to = '0x{}'\n{other} = '{}'", "11".repeat(20), closed_url());
        let payments = format!("[payments]\n{rail}\n{key} = '{}'", closed_url().replace("127.0.0.1", "0.0.0.0"));
        place.write("fondaco.toml", format!("agents.a.skills.s.command = ['cat']\n{payments}"));
        let said = crate::config::refusal_of(place.command("fondaco").arg("check"));
        assert!(said.contains(&format!("payments.{key}: expected an https:// URL")), "{said}");
    }
}
