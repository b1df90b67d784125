//! The scripted agent, with prices.

use fondaco::{
    Agent, Callers, Principal, Server, Skill, Turn,
    pay::{Facilitator, Payments, Rail},
};
use serde_json::Value;

use crate::scripted::play;

/// Its skills run scripts for five cents, but for `dear`, `free`, and `toll`, which has no work.
pub fn priced() -> Agent {
    let script = async |turn: Turn| play(&turn).await;
    let paid = |id| Skill::new(id, script).price("$0.05");
    Agent::new("priced")
        .skill(paid("run").max_input(fondaco::ByteSize::kib(100)))
        .skill(paid("after").settle_after())
        .skill(paid("repeat").safe_to_repeat())
        .skill(paid("single").concurrency(1))
        .skill(paid("short").max_turns(2))
        .skill(paid("hurried").timeout(std::time::Duration::from_millis(200)))
        .skill(Skill::new("dear", script).price("$4.02"))
        .skill(Skill::without_work("toll").price("$0.05"))
        .skill(Skill::new("free", script))
}

/// The rail that these keys of `fondaco.toml` describe.
pub fn rail(keys: &Value) -> Rail {
    let text = |key| keys[key].as_str();
    let mut rail = Rail::new(text("network").unwrap().parse().unwrap(), text("pay_to").unwrap_or_default());
    rail.rpc = text("rpc").map(|url| url.parse().unwrap());
    rail.relayer_key = text("relayer_key").map(|key| key.parse().unwrap());
    rail.facilitator = text("facilitator").map(|url| Facilitator::new(url.parse().unwrap()));
    (rail.prepaid, rail.proofs) = (keys["prepaid"] == true, keys["proofs"] == true);
    rail.proof_markup = keys["proof_markup"].as_u64().map_or(rail.proof_markup, |most| most as u32);
    rail.confirmations = keys["confirmations"].as_u64().unwrap_or(1);
    rail
}

/// The API key of a caller of [`selling`].
pub fn key_of(owner: &str) -> String {
    format!("the-long-api-key-of-{owner}")
}

/// `server` with the priced agent. With `prepaid` among the keys it also knows ann and bob, and has more skills.
pub fn selling(mut server: Server, keys: &Value) -> Server {
    let (mut agent, mut payments) = (priced(), Payments::from(rail(keys)));
    let skill = |id| Skill::new(id, async |turn: Turn| play(&turn).await).price("$0.05");
    if keys["prepaid"] == true {
        let metered = |id| skill(id).rate("input", "$0.0000005").rate("output", "$0.00001");
        agent = agent.skill(metered("metered")).skill(metered("remetered").safe_to_repeat());
        if payments.rails[0].is_on_chain() {
            agent = agent.skill(Skill::top_up("top-up").price("$5"));
        }
        server = ["ann", "bob"].into_iter().fold(server, |it, owner| it.api_key(key_of(owner), Principal::new(owner)));
        server = server.callers(Callers::Anonymous);
    }
    if let Some(key) = keys["mandate_keys"][0].as_str() {
        payments.mandate_keys.push(key.parse().unwrap());
        agent = agent.skill(skill("mandated").needs_mandate());
    }
    server.agent(agent).payments(payments)
}
