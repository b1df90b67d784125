//! `fondaco hub`, and the console that `fondaco serve` has too.

mod api;
mod assets;
mod export;
mod files;
mod port;
mod relay;

use std::{
    io::{self, BufWriter, Write},
    net::SocketAddr,
    sync::Arc,
};

use anyhow::Result;
use fondaco::{StartError, mesh::Records, operator::Operator};
use fondaco_store::StoreError;

use self::{api::Console, relay::Relay};
pub(crate) use self::{files::holds_records, port::Port};
use crate::{
    config::{Config, OperatorSettings, Sources, web_url},
    contracts::own_applications,
    remote::harmless,
};

#[derive(clap::Subcommand)]
pub(crate) enum Action {
    /// Serve the console on a loopback port, and print its link
    Ui {
        #[command(flatten)]
        subject: Subject,
        /// The loopback address to listen on [default: any free port]
        #[arg(long, value_name = "ADDR", value_parser = OperatorSettings::parse_listen)]
        listen: Option<SocketAddr>,
        /// The server that tries skills and cancels tasks [default: the one in fondaco.toml]
        #[arg(long, value_name = "URL")]
        server: Option<String>,
    },
    /// Print the console's read-only views
    Show {
        #[command(flatten)]
        subject: Subject,
        /// As one page that loads nothing
        #[arg(long, required = true)]
        html: bool,
    },
    /// Print the execution record of each task in a store, as JSON Lines
    Records(Sources),
}

/// What the console is about.
#[derive(clap::Args)]
pub(crate) struct Subject {
    #[command(flatten)]
    sources: Sources,
    /// Snapshots, files of execution records, folders of both, and card URLs
    #[arg(value_name = "PATH|URL")]
    places: Vec<String>,
}

pub(crate) async fn run(action: Action) -> Result<()> {
    match action {
        Action::Ui { subject, listen, server } => {
            let config = subject.sources.read_config_if_any()?;
            let server = server.map(|url| web_url(&url).map(String::from)).transpose();
            let server = server.map_err(|fault| anyhow::anyhow!("--server: {fault}"))?;
            let defaults = OperatorSettings::default();
            let port = Port::bind(OperatorSettings { listen: listen.unwrap_or(defaults.listen), ..defaults })?;
            let console = subject.open(&config, server).await?;
            port.announce();
            Ok(port.serve(console).await?)
        }
        Action::Show { subject, .. } => {
            let console = subject.open(&subject.sources.read_config_if_any()?, None).await?;
            Ok(io::stdout().write_all(export::page(&console).await?.as_bytes())?)
        }
        Action::Records(sources) => print_records(&sources).await,
    }
}

impl Subject {
    async fn open(&self, config: &Config, server: Option<String>) -> Result<Console> {
        let (mut federation, mut notices) = files::read(&self.places).await;
        let store = self.sources.store(config)?;
        let (operator, has_store) = match Operator::open(&store).await {
            // Files alone make a mesh.
            Err(StartError::Store { cause: StoreError::Missing, location })
                if !self.places.is_empty() && !self.sources.names_store() =>
            {
                notices.extend(self.sources.has_config().then(|| format!("{location}: there is no store yet")));
                (Operator::open("memory").await?, false)
            }
            opened => (opened?, true),
        };
        if store == "memory" {
            notices.push("the store is in its server's memory, where only `fondaco serve --console` can see it".into());
        }
        if !config.agent_ids().is_empty() {
            match own_applications(&self.sources).await {
                Ok(own) => federation.applications.extend(own),
                Err(error) => notices.push(format!("this project's contracts are left out: {error:#}")),
            }
        }
        notices.iter().for_each(|notice| eprintln!("fondaco: {}", harmless(notice)));
        let relay = Relay::new(&server.unwrap_or_else(|| config.own_url()));
        Ok(Console { operator, has_store, federation: Arc::new(federation), notices, relay })
    }
}

async fn print_records(sources: &Sources) -> Result<()> {
    let mut records = Records::open(&sources.store(&sources.read_config_if_any()?)?).await?;
    let mut out = BufWriter::new(io::stdout());
    while let Some(page) = records.next_page().await? {
        for record in page {
            writeln!(out, "{}", serde_json::to_string(&record)?)?;
        }
    }
    Ok(out.flush()?)
}
