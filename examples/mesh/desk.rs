//! The first of three servers. It gives each request ten cents, and passes it to the planner. See `run`.

use std::{env::var, error::Error, time::Duration};

use fondaco::{
    Agent, Server, Skill, Turn,
    mesh::{Mesh, Remote},
};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let research = async |topics: String, turn: Turn| turn.call::<String>("planner", &topics).await;
    let desk = Agent::new("desk")
        .remote(Remote::new("planner", var("PLANNER_URL")?, "planner", "plan"))
        .skill(Skill::new("research", research).budget("$0.10".parse()?))
        .skill(Skill::new("hurry", research).timeout(Duration::from_secs(2)));
    if std::env::args().any(|argument| argument == "describe") {
        println!("{}", desk.describe()?.snapshot());
        return Ok(());
    }
    let mesh = Mesh::new().peer("planner", var("PLANNER_DID")?).peer("library", var("LIBRARY_DID")?);
    Ok(Server::new().agent(desk).mesh(mesh).store("desk.db").serve(var("DESK_ADDRESS")?).await?)
}
