//! Takes and gives data. The types become the JSON Schemas in the card. Usage: `typed [ADDRESS]`.
use fondaco::{Agent, Data, Skill};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Deserialize, JsonSchema)]
struct Order {
    lines: Vec<Line>,
}

#[derive(Deserialize, JsonSchema)]
struct Line {
    quantity: u16,
    cents: u32,
}

#[derive(Serialize, JsonSchema)]
struct Bill {
    cents: u128,
}

async fn total(Data(order): Data<Order>) -> Data<Bill> {
    Data(Bill { cents: order.lines.iter().map(|line| u128::from(line.quantity) * u128::from(line.cents)).sum() })
}

#[tokio::main]
async fn main() -> Result<(), fondaco::StartError> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:3002".into());
    let skill = Skill::new("total", total).examples([r#"{"lines": [{"quantity": 2, "cents": 350}]}"#]);
    Agent::new("till").skill(skill).serve(address).await
}
