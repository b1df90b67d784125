//! An agent inside an existing axum application. Usage: `mounted [ADDRESS]`.
use std::net::SocketAddr;

use axum::{Router, routing::get};
use fondaco::{Agent, Server, Skill};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let agent = Agent::new("shouter").skill(Skill::new("shout", async |text: String| text.to_uppercase()));
    let service = Server::new().agent(agent).start().await?;
    let app = Router::new().route("/", get(async || "The rest of the application\n")).nest("/agent", service.router());

    let listener = tokio::net::TcpListener::bind(std::env::args().nth(1).unwrap_or("127.0.0.1:3002".into())).await?;
    println!("Serving shouter at http://{}/agent", listener.local_addr()?);
    axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>())
        .with_graceful_shutdown(async {
            let _ = tokio::signal::ctrl_c().await;
            // Before axum waits for its connections, since this is what ends the open streams.
            service.shutdown().await;
        })
        .await?;
    Ok(())
}
