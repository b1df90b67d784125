//! The benchmark agent on a2a-rust. Usage: `a2a_rust PORT [sqlite:FILE?mode=rwc | postgres://...]`.
use std::sync::Arc;

use a2a_protocol_server::store::{PostgresTaskStore, SqliteTaskStore};
use a2a_protocol_server::{EventEmitter, JsonRpcDispatcher, RequestHandlerBuilder, agent_executor, serve};
use a2a_protocol_types::{Part, TaskState};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

struct Agent;

agent_executor!(Agent, |context, queue| async {
    let emit = EventEmitter::new(context, queue);
    let text = context.message.text().unwrap_or("");
    emit.status(TaskState::Working).await?;
    match text.parse::<usize>() {
        _ if text == "wait" => std::future::pending().await,
        Ok(n) => {
            for i in 0..n {
                let parts = vec![Part::text("token-chunk-0123")];
                emit.artifact("r", parts, Some(i > 0), Some(i + 1 == n)).await?;
                tokio::task::yield_now().await;
            }
        }
        Err(_) => emit.artifact("r", vec![Part::text(text)], None, Some(true)).await?,
    }
    emit.status(TaskState::Completed).await
});

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut args = std::env::args().skip(1);
    let port = args.next().expect("a port");
    let builder = RequestHandlerBuilder::new(Agent).without_agent_card().with_max_concurrent_streams(100_000);
    let builder = match args.next() {
        Some(url) if url.starts_with("sqlite") => {
            builder.with_task_store(SqliteTaskStore::with_migrations(&url).await?)
        }
        Some(url) => builder.with_task_store(PostgresTaskStore::with_migrations(&url).await?),
        None => builder,
    };
    serve(format!("127.0.0.1:{port}"), JsonRpcDispatcher::new(Arc::new(builder.build()?))).await?;
    Ok(())
}
