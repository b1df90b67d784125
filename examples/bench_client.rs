//! Calls the benchmark agent through the client library, for `bench/bindings`.
//!
//! Usage: `bench_client URL BINDING VERSION send|get|stream BYTES CALLS CALLERS`. It checks every answer.
use fondaco::{
    client::{Binding, Client, Error, RemoteAgent, Sent, message},
    protocol::Version,
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

async fn call(agent: &RemoteAgent, operation: &str, text: &str, task_id: &str) -> Result<String, Error> {
    match operation {
        "send" => Ok(agent.send(message(text)).await?.text()),
        "get" => Ok(agent.get(task_id).await?.text()),
        _ => {
            let mut stream = agent.stream(message(text)).await?;
            while stream.next().await?.is_some() {}
            Ok(stream.task().text())
        }
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [url, binding, version, operation, bytes, calls, callers] = arguments.try_into().or(Err("seven arguments"))?;
    let bindings = [Binding::JsonRpc, Binding::Rest, Binding::Grpc].into_iter().filter(|it| it.name() == binding);
    let client =
        Client::builder().bindings(bindings).version(Version::parse(&version).ok_or("no such version")?).build();
    let (agent, text) = (client.discover(&url).await?, "some words ".repeat(bytes.parse::<usize>()? / 11));
    let Sent::Task(first) = agent.send(message(text.as_str())).await? else { return Err("no task".into()) };

    let (mut running, each) = (tokio::task::JoinSet::new(), calls.parse::<usize>()? / callers.parse::<usize>()?);
    for _ in 0..callers.parse()? {
        let (agent, operation, text, task_id) = (agent.clone(), operation.clone(), text.clone(), first.id.clone());
        running.spawn(async move {
            for _ in 0..each {
                assert!(call(&agent, &operation, &text, &task_id).await? == text);
            }
            Ok::<_, Error>(())
        });
    }
    Ok(running.join_all().await.into_iter().collect::<Result<(), _>>()?)
}
