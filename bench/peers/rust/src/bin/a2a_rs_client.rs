//! Sends to the benchmark agent with the official Rust client. Usage: `a2a_rs_client URL BYTES CALLS CALLERS`.
use std::sync::Arc;

use a2a::{Message, Part, Role, SendMessageRequest, SendMessageResponse};
use a2a_client::{A2AClient, jsonrpc::JsonRpcTransport};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() {
    let url = std::env::args().nth(1).expect("a URL");
    let [bytes, calls, callers] = [2, 3, 4].map(|at| std::env::args().nth(at).unwrap().parse::<usize>().unwrap());
    let client = Arc::new(A2AClient::new(JsonRpcTransport::new(reqwest::Client::new(), url)));
    let mut running = tokio::task::JoinSet::new();
    for _ in 0..callers {
        let (client, text) = (client.clone(), "some words ".repeat(bytes / 11));
        running.spawn(async move {
            for _ in 0..calls / callers {
                let message = Message::new(Role::User, vec![Part::text(&text)]);
                let request = SendMessageRequest { message, configuration: None, metadata: None, tenant: None };
                let Ok(SendMessageResponse::Task(task)) = client.send_message(&request).await else {
                    panic!("no task")
                };
                assert_eq!(task.artifacts.unwrap()[0].parts[0].as_text(), Some(text.as_str()));
            }
        });
    }
    running.join_all().await;
}
