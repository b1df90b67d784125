//! Streams its answer a word at a time. Usage: `streaming [ADDRESS]`.
use std::time::Duration;

use fondaco::{Agent, Skill, Turn};

async fn reverse(text: String, turn: Turn) -> fondaco::Result {
    turn.progress("Reading from the end").await?;
    for word in text.split_whitespace().rev() {
        turn.write(format!("{word} ")).await?;
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), fondaco::StartError> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:3002".into());
    let skill = Skill::new("reverse", reverse).description("Says the words backwards").safe_to_repeat();
    Agent::new("reverser").skill(skill).serve(address).await
}
