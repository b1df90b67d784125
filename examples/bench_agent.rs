//! The agent that `bench/compare` measures, with default settings. Usage: `bench_agent PORT STORE`.
use fondaco::{Agent, Server, Skill, Turn};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

async fn work(text: String, turn: Turn) -> fondaco::Result<Option<String>> {
    if text == "wait" {
        std::future::pending::<()>().await;
    }
    let Ok(chunks) = text.parse::<usize>() else { return Ok(Some(text)) };
    for _ in 0..chunks {
        turn.write("token-chunk-0123").await?;
        tokio::task::yield_now().await;
    }
    Ok(None)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, port, store] = std::env::args().collect::<Vec<_>>().try_into().or(Err("usage: bench_agent PORT STORE"))?;
    let agent = Agent::new("bench").skill(Skill::new("work", work));
    Ok(Server::new().agent(agent).store(store).serve(format!("127.0.0.1:{port}")).await?)
}
