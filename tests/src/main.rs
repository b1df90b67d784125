//! The scripted agent as a process. Usage: `scripted_agent ADDRESS STORE SETTINGS`, the last in JSON.

use fondaco::{Senders, Server, SignedRequests};
use serde_json::{Value, from_value};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, address, store, settings] = std::env::args().collect::<Vec<_>>().try_into().or(Err("three arguments"))?;
    let settings: serde_json::Map<String, Value> = serde_json::from_str(&settings)?;
    let mut server = Server::new().store(store);
    if !settings.contains_key("payments") {
        server = server.agent(fondaco_tests::scripted());
    }
    for (key, value) in settings {
        server = match key.as_str() {
            "callers" => server.callers(from_value(value)?),
            "allow" => server.allow_private_destination(from_value::<String>(value)?.parse()?),
            "signed_by_anyone" => server.signed_requests(SignedRequests::new(Senders::Any)),
            "issued_keys" => server.issued_keys(),
            "payments" => fondaco_tests::selling(server, &value),
            "limits" => from_value(value).map(|set| server.limits(|limits| *limits = set))?,
            "retention" => from_value(value).map(|set| server.retention(|retention| *retention = set))?,
            _ => return Err(format!("unknown setting {key}").into()),
        };
    }
    Ok(server.serve(address).await?)
}
