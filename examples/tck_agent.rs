//! The agent for the A2A conformance kit, which says what it wants in each message's id. Usage: `tck_agent PORT [URI]`.
//!
//! With a URI, it also requires that extension, which two of the kit's tests look for and no other can pass with.
use std::time::Duration;

use fondaco::{Agent, Callers, Extension, Part, Reply, Server, Skill, Stop, Turn};
use serde_json::json;

async fn act(turn: Turn) -> fondaco::Result<Option<Reply>> {
    let asks_for = |what: &str| turn.message().message_id.trim_start_matches("tck-").starts_with(what);
    let chunks = match () {
        () if asks_for("message-response") => return Ok(Some(Reply::new("Direct message response"))),
        () if asks_for("input-required") => return Err(Stop::ask("What next?")),
        () if asks_for("reject-task") => return Err(Stop::reject("rejected")),
        () if asks_for("artifact-text") => vec![Part::text("Generated text content")],
        () if asks_for("artifact-file-url") => {
            vec![Part::url("https://example.com/output.txt", "text/plain").named("output.txt")]
        }
        () if asks_for("artifact-file") || asks_for("stream-artifact-file") => {
            vec![Part::file("tck", "text/plain").named("output.txt")]
        }
        () if asks_for("artifact-data") => vec![Part::data(json!({"key": "value", "count": 42}))],
        () if asks_for("stream-artifact-chunked") => vec![Part::text("chunk-1 "), Part::text("chunk-2")],
        () if asks_for("stream-") => vec![Part::text("Streamed text content")],
        () => Vec::new(),
    };
    // From here on the caller has a task, so the reply is its last status message.
    turn.progress("Working").await?;
    if asks_for("test-resubscribe") {
        tokio::time::sleep(Duration::from_secs(4)).await;
    }
    for chunk in chunks {
        turn.write(chunk).await?;
    }
    Ok(Some(Reply::new("Hello from TCK")))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let port = std::env::args().nth(1).ok_or("usage: tck_agent PORT [URI]")?;
    let agent = Agent::new("tck")
        .skill(Skill::new("act", act).input_modes(["text/plain", "application/json"]))
        .skill(Skill::new("echo", async |text: String| text).extended_only());
    let agent =
        std::env::args().nth(2).map(|uri| Extension::new(uri).required()).into_iter().fold(agent, Agent::extension);
    // The kit reuses message ids, names its own contexts, and takes webhooks on this machine.
    let server = Server::new()
        .agent(agent)
        .store("memory")
        .callers(Callers::Trusted)
        .retention(|retention| retention.message_ids = Duration::ZERO)
        .allow_private_destination("127.0.0.0/8".parse()?);
    Ok(server.serve(format!("127.0.0.1:{port}")).await?)
}
