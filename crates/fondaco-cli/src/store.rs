//! `fondaco store`.

use std::{io::Write, path::Path, sync::Arc};

use anyhow::{Context, Error, Result, ensure};
use bytesize::ByteSize;
use fondaco::Limits;
use fondaco_store::{Access, Location, Store, Summary};
use serde_json::{Map, json};

use crate::config::{Sources, locate_store};

#[derive(clap::Subcommand)]
pub(crate) enum Action {
    /// Show a store's format, size and tasks by state
    Info {
        #[command(flatten)]
        sources: Sources,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Copy a store, as it is at one moment, into an empty one: to take a backup, or to move to PostgreSQL
    Copy {
        /// A file or a postgres:// URL, or env:NAME for a variable that holds one
        from: String,
        /// The same, for a store that is new or empty
        to: String,
    },
}

pub(crate) async fn run(action: Action) -> Result<()> {
    let (location, json) = match action {
        Action::Info { sources, json } => (sources.store(&sources.read_config_if_any()?)?.parse()?, json),
        Action::Copy { from, to } => {
            let to = locate(&to)?;
            copy(&locate(&from)?, &to).await?;
            (to, false)
        }
    };
    let store = open(&location, Access::Operator).await?;
    let summary = store.summary().await;
    store.close().await;
    Ok(std::io::stdout().write_all(describe(&location, &summary?, json).as_bytes())?)
}

fn locate(named: &str) -> Result<Location> {
    let location = locate_store(named, Path::new("")).map_err(Error::msg)?.parse()?;
    ensure!(location != Location::Memory, "a store in memory cannot be copied from or to");
    Ok(location)
}

async fn open(location: &Location, access: Access) -> Result<Arc<dyn Store>> {
    location.open(access).await.with_context(|| format!("cannot open the store {location}"))
}

async fn copy(from: &Location, to: &Location) -> Result<()> {
    let source = open(from, Access::Operator).await?;
    // As a server, so that it is created, and so that no other can be using it.
    let destination = open(to, Access::Server { lease: Limits::default().lease }).await?;
    let copied = fondaco_store::copy(&*source, &*destination).await;
    tokio::join!(source.close(), destination.close());
    copied.with_context(|| format!("nothing was copied from {from} to {to}"))
}

fn describe(location: &Location, summary: &Summary, as_json: bool) -> String {
    let Summary { format, bytes, tasks } = summary;
    let by_state = tasks.iter().map(|(state, count)| (state.short_name(), *count));
    if as_json {
        let tasks: Map<_, _> = by_state.map(|(state, count)| (state.into(), count.into())).collect();
        return format!(
            "{}\n",
            json!({"store": location.to_string(), "format": format, "bytes": bytes, "tasks": tasks})
        );
    }
    let (size, total) = (ByteSize(*bytes), tasks.values().sum::<u64>());
    let rows: String = by_state.map(|(state, count)| format!("  {state:<16}{count}\n")).collect();
    format!("Store   {location}\nFormat  {format}\nSize    {size}\nTasks   {total}\n{rows}")
}
