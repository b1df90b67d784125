//! Asks a question before it answers. The server can restart in between. Usage: `ask [ADDRESS]`.
use fondaco::{Agent, Skill, Stop, Turn};

async fn order(text: String, turn: Turn) -> fondaco::Result<String> {
    let Some(drink) = turn.saved::<String>()? else {
        turn.save(&text)?;
        return Err(Stop::ask("Small or large?"));
    };
    match text.trim().to_lowercase().as_str() {
        size @ ("small" | "large") => Ok(format!("One {size} {drink}, coming up.")),
        "nothing" => Err(Stop::reject("Another time, then.")),
        _ => Err(Stop::ask("Please say small, large or nothing.")),
    }
}

#[tokio::main]
async fn main() -> Result<(), fondaco::StartError> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:3002".into());
    Agent::new("barista").skill(Skill::new("order", order).examples(["espresso"])).serve(address).await
}
