//! The benchmark agent on the official Rust SDK, which stores in memory only. Usage: `a2a_rs PORT`.
use std::sync::Arc;

use a2a::{
    A2AError, AgentCapabilities, Artifact, Part, StreamResponse, TaskArtifactUpdateEvent, TaskState, TaskStatus,
    TaskStatusUpdateEvent,
};
use a2a_server::{AgentExecutor, DefaultRequestHandler, ExecutorContext, InMemoryTaskStore, jsonrpc::jsonrpc_router};
use axum::serve::ListenerExt;
use futures::stream::{self, BoxStream, StreamExt};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Events = BoxStream<'static, Result<StreamResponse, A2AError>>;

fn status(context: &ExecutorContext, state: TaskState) -> StreamResponse {
    let (task_id, context_id) = context.task_info();
    let status = TaskStatus { state, message: None, timestamp: None };
    StreamResponse::StatusUpdate(TaskStatusUpdateEvent { task_id, context_id, status, metadata: None })
}

fn chunk(context: &ExecutorContext, text: &str, append: bool, last: bool) -> StreamResponse {
    let (task_id, context_id) = context.task_info();
    let artifact = Artifact {
        artifact_id: "r".into(),
        name: None,
        description: None,
        parts: vec![Part::text(text)],
        metadata: None,
        extensions: None,
    };
    StreamResponse::ArtifactUpdate(TaskArtifactUpdateEvent {
        task_id,
        context_id,
        artifact,
        append: Some(append),
        last_chunk: Some(last),
        metadata: None,
    })
}

struct Agent;

impl AgentExecutor for Agent {
    fn execute(&self, context: ExecutorContext) -> Events {
        let text = context.message.as_ref().and_then(|message| message.text()).unwrap_or("");
        let mut events = vec![status(&context, TaskState::Working)];
        match text.parse::<usize>() {
            _ if text == "wait" => {
                return stream::iter(events).map(Ok).chain(stream::pending()).boxed();
            }
            Ok(n) => events.extend((0..n).map(|i| chunk(&context, "token-chunk-0123", i > 0, i + 1 == n))),
            Err(_) => events.push(chunk(&context, text, false, true)),
        }
        events.push(status(&context, TaskState::Completed));
        stream::iter(events)
            .then(async |event| {
                if matches!(&event, StreamResponse::ArtifactUpdate(update) if update.append == Some(true)) {
                    tokio::task::yield_now().await;
                }
                Ok(event)
            })
            .boxed()
    }

    fn cancel(&self, context: ExecutorContext) -> Events {
        stream::iter([Ok(status(&context, TaskState::Canceled))]).boxed()
    }
}

#[tokio::main]
async fn main() -> std::io::Result<()> {
    let port = std::env::args().nth(1).expect("a port");
    let capabilities = AgentCapabilities { streaming: Some(true), ..Default::default() };
    let handler = DefaultRequestHandler::new(Agent, InMemoryTaskStore::new()).with_capabilities(capabilities);
    let listener = tokio::net::TcpListener::bind(format!("127.0.0.1:{port}")).await?;
    let listener = listener.tap_io(|socket| socket.set_nodelay(true).expect("TCP_NODELAY"));
    axum::serve(listener, jsonrpc_router(Arc::new(handler))).await
}
