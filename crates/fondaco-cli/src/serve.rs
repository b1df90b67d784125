//! `fondaco serve`.

use std::{ffi::OsString, path::Path};

use anyhow::{Result, anyhow};
use clap::ValueEnum;
use fondaco::{Agent, Callers, Server};

use crate::{
    command::{Host, Program},
    config::{Config, Secrets, Sources},
};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    sources: Sources,
    /// The address to listen on [default: 127.0.0.1:3002]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Who callers are. Needed to listen on an address that other machines can reach
    #[arg(long)]
    callers: Option<Who>,
    /// Serve this program, with no file: it gets each message on standard input, and its output is the answer
    #[arg(last = true, conflicts_with = "config")]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Who {
    /// Anyone. A task's id is the secret that opens it
    Anonymous,
    /// A private network, where all callers share all tasks
    Trusted,
}

pub(crate) async fn run(arguments: Arguments) -> Result<()> {
    let Arguments { sources, listen, callers, command } = arguments;
    let config = if command.is_empty() { sources.read_config()? } else { Config::default() };
    let mut secrets = Secrets::default();
    let store = sources.store(&config, &mut secrets)?;
    let host = Host::start(secrets, config.limits().task_size)?;
    let mut server = match command.is_empty() {
        true => config.server(&host)?,
        false => Server::new().agent(agent_of(command, &host)?),
    };
    match callers {
        Some(Who::Anonymous) => server = server.callers(Callers::Anonymous),
        Some(Who::Trusted) => server = server.callers(Callers::Trusted),
        None => {}
    }
    let served = server.store(store).serve(listen.as_deref().unwrap_or(config.listen())).await;
    host.wait_for_commands().await;
    served.map_err(|error| config.locate(error, listen.is_some(), sources.names_store()))
}

/// The ids are fixed, so that tasks outlast a change of command. The card names the program but not its arguments.
fn agent_of(command: Vec<OsString>, host: &std::sync::Arc<Host>) -> Result<Agent> {
    let name = Path::new(&command[0]).file_name().unwrap_or_default().to_string_lossy().into_owned();
    let description = format!("Runs {name} on each message");
    let program = Program::find(command, Path::new(".")).map_err(|fault| anyhow!(fault))?;
    let skill = program.into_skill("run", host, None, None).description(&description);
    Ok(Agent::new("command").name(name).description(description).skill(skill))
}
