//! The server that `bench/callers` measures. Usage: `bench_callers STORE AGENTS TENANTS WAY`, where the way that
//! callers are known is `local`, `keys`, `issued`, `signed` or the URL of a provider's keys. `prepaid` is a key, and a price.
//! With no arguments, it prints how many µs one signature check takes.
use std::time::Instant;

use fondaco::{
    Agent, Identity, Jwt, Principal, Senders, Server, SignedRequests, Skill, identity::Algorithm, pay::Rail,
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let Ok([_, store, agents, tenants, way]) = <[String; 5]>::try_from(Vec::from_iter(std::env::args())) else {
        let (identity, text) = (Identity::generate(Algorithm::Ed25519), [b'x'; 256]);
        let signer = &identity.key().signer;
        let (signature, start) = (signer.sign(&text).await?, Instant::now());
        assert!((0..20_000).all(|_| signer.public_key().verifies(&text, &signature)));
        println!("{}", start.elapsed().as_secs_f64() * 1e6 / 20_000.0);
        return Ok(());
    };
    let free = || Skill::new("echo", async |text: String| text);
    let echo = || if way == "prepaid" { free().price("$0.001") } else { free() };
    let agent = |number| Agent::new(format!("a{number}")).skill(echo());
    let server = (0..agents.parse()?).map(|number: u32| agent(number)).fold(Server::new().store(store), Server::agent);
    let add_key = |server: Server, number: u32| {
        server.api_key(format!("key-of-the-tenant-{number}"), Principal::new("owner").tenant(format!("t{number}")))
    };
    let server = match way.as_str() {
        "local" => server,
        "keys" => (0..tenants.parse()?).fold(server, add_key),
        "prepaid" => add_key(server, 0).payments(Rail::prepaid("base".parse()?)),
        "issued" => server.issued_keys(),
        "signed" => server.signed_requests(SignedRequests::new(Senders::Listed([std::env::var("SENDER")?].into()))),
        _ => {
            let mut provider = Jwt::new("bench", "bench");
            provider.jwks_url = Some(way);
            server.jwt(provider)
        }
    };
    Ok(server.serve("127.0.0.1:19010").await?)
}
