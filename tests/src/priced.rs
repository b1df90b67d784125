//! The scripted agent, with prices.

use fondaco::{
    Agent, Skill, Turn,
    pay::{Facilitator, Rail},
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
    let mut rail = Rail::new(text("network").unwrap().parse().unwrap(), text("pay_to").unwrap());
    rail.rpc = text("rpc").map(|url| url.parse().unwrap());
    rail.relayer_key = text("relayer_key").map(|key| key.parse().unwrap());
    rail.facilitator = text("facilitator").map(|url| Facilitator::new(url.parse().unwrap()));
    rail
}
