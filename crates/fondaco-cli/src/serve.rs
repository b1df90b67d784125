//! `fondaco serve` and `fondaco check`.

use std::{ffi::OsString, io::Write, path::Path};

use anyhow::{Result, anyhow, ensure};
use clap::ValueEnum;
use fondaco::{Agent, Callers, Limits, Server};
use fondaco_store::Location;
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    backends::{
        Schemas,
        command::Command,
        process::{Host, Program, Surroundings},
    },
    config::{Config, Sources},
    hub,
    remote::harmless,
    traces::{self, Traces},
};

/// A configuration, and the flags that override it.
#[derive(clap::Args)]
pub(crate) struct Settings {
    #[command(flatten)]
    pub(crate) sources: Sources,
    /// The address to listen on [default: 127.0.0.1:3002]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Who callers are. Needed to listen on an address that other machines can reach
    #[arg(long)]
    callers: Option<Who>,
}

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    settings: Settings,
    /// Serve the console too, on a loopback port of its own, and print its link
    #[arg(long)]
    console: bool,
    /// How log lines are written to standard error
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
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

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    /// An object on each line
    Json,
}

pub(crate) async fn run(Arguments { settings, console, log_format, command }: Arguments) -> Result<()> {
    let (host, mut hidden) = (start_host(log_format)?, settings.secret_variables());
    let traces = Traces::start().await?;
    let traced = |server: Server| if traces.is_some() { server.traced() } else { server };
    let config = if command.is_empty() { settings.sources.read_config()? } else { Config::default() };
    let listen = settings.listen(&config);
    let operator = config.operator()?;
    let port = operator.clone().or(console.then(Default::default)).map(hub::Port::bind).transpose()?;
    let watched = |server| match port {
        Some(port) => port.beside(traced(server), config.secure_url()),
        None => traced(server),
    };
    let served = if command.is_empty() {
        // Workers can take long to start, and until the server listens for SIGHUP, one would end it.
        let _hangups = signal(SignalKind::hangup())?;
        let server = settings.server(&config, &host, &mut hidden).await?;
        let reload = async || {
            let next = settings.sources.read_config()?;
            ensure!(settings.listen(&next) == listen, "only a restart can change listen");
            ensure!(next.operator()? == operator, "only a restart can change [operator]");
            settings.server(&next, &host, &mut hidden).await.map(traced)
        };
        watched(server).serve_reloading(listen, reload).await
    } else {
        let store = settings.sources.store(&config)?;
        hidden.extend(config.variables(&store));
        let server = Server::new().store(store).agent(agent_of(command, &host, hidden)?);
        watched(settings.with_callers(server)).serve(listen).await
    };
    host.close().await;
    served.map_err(|error| settings.locate(&config, error))
}

/// Workers are started and upstream cards read, since they say what the skills are.
pub(crate) async fn check(settings: Settings) -> Result<()> {
    let (host, config) = (start_host(LogFormat::Text)?, settings.sources.read_config()?);
    config.operator()?;
    let server = settings.server(&config, &host, &mut settings.secret_variables()).await?;
    let store = settings.sources.store(&config)?;
    let file = store.parse().ok().and_then(|it| if let Location::File(path) = it { Some(path) } else { None });
    for file in file.into_iter().chain(config.key_file(&store)) {
        let has_folder = std::path::absolute(&file)?.parent().is_some_and(Path::is_dir);
        ensure!(has_folder, "{}: its folder does not exist", file.display());
    }
    let cards = server.check(settings.listen(&config)).await.map_err(|error| settings.locate(&config, error))?;
    host.close().await;
    for card in cards {
        let skills: Vec<_> = card.skills.iter().map(|skill| skill.id.as_str()).collect();
        writeln!(std::io::stdout(), "{}: {}", harmless(&card.name), skills.join(", "))?;
    }
    Ok(writeln!(std::io::stdout(), "The configuration is sound.")?)
}

fn start_host(log_format: LogFormat) -> Result<Host> {
    // Before any worker, whose first words may be why it does not start.
    match log_format {
        LogFormat::Text => fondaco::log_to_stderr(),
        LogFormat::Json => fondaco::log_json_to_stderr(),
    }
    Ok(Host::start()?)
}

impl Settings {
    /// Those that are hidden from children whatever the file says.
    fn secret_variables(&self) -> Vec<String> {
        self.sources.variable().into_iter().chain(traces::SECRETS.map(String::from)).collect()
    }

    fn listen<'a>(&'a self, config: &'a Config) -> &'a str {
        self.listen.as_deref().unwrap_or(config.listen())
    }

    /// `hidden` only grows, since a variable that an earlier file read still holds its secret.
    async fn server(&self, config: &Config, host: &Host, hidden: &mut Vec<String>) -> Result<Server> {
        let store = self.sources.store(config)?;
        hidden.extend(config.variables(&store));
        hidden.sort();
        hidden.dedup();
        let server = config.key_file(&store).into_iter().fold(config.server(host, hidden).await?, Server::key_file);
        Ok(self.with_callers(server.store(store)))
    }

    fn with_callers(&self, server: Server) -> Server {
        match self.callers {
            Some(Who::Anonymous) => server.callers(Callers::Anonymous),
            Some(Who::Trusted) => server.callers(Callers::Trusted),
            None => server,
        }
    }

    fn locate(&self, config: &Config, error: fondaco::StartError) -> anyhow::Error {
        config.locate(error, self.listen.is_some(), self.sources.names_store())
    }
}

/// The ids are fixed, so that tasks outlast a change of command. The card names the program but not its arguments.
fn agent_of(words: Vec<OsString>, host: &Host, hidden: Vec<String>) -> Result<Agent> {
    let name = Path::new(&words[0]).file_name().unwrap_or_default().to_string_lossy().into_owned();
    let description = format!("Runs {name} on each message");
    let program =
        Program::find(words, Surroundings { hidden, ..Surroundings::default() }).map_err(|fault| anyhow!(fault))?;
    let (schemas, output_limit) = (Schemas::default(), Limits::default().task_size);
    let skill = Command { program, host: host.clone(), schemas, output_limit }.into_skill("run");
    Ok(Agent::new("command").name(name).description(&description).skill(skill.description(description)))
}
