//! The smallest agent. Usage: `hello [ADDRESS]`.
use fondaco::{Agent, Skill};

#[tokio::main]
async fn main() -> Result<(), fondaco::StartError> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:3002".into());
    let shout = Skill::new("shout", async |text: String| text.to_uppercase());
    Agent::new("shouter").skill(shout).serve(address).await
}
