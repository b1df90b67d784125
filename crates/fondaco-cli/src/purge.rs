//! `fondaco task purge`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fondaco::Limits;
use fondaco_store::{Access, Location, Owner, StoreError};
use tokio::time::{Instant, sleep};

use crate::{config::Sources, remote::say};

/// How long a server may go without deleting anything that it was asked to.
const PATIENCE: Duration = Duration::from_secs(30);
/// For which servers go on giving out a task that they have just read.
const SERVERS_MEMORY: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    sources: Sources,
    /// The owner, as its key or token names it
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    owner: String,
    /// Its tenant [default: none]
    #[arg(long)]
    tenant: Option<String>,
    /// Delete. Without this, the tasks are only counted
    #[arg(long)]
    yes: bool,
}

pub(crate) async fn run(Arguments { sources, owner, tenant, yes }: Arguments) -> Result<()> {
    let location: Location = sources.store(&sources.read_config_if_any()?)?.parse()?;
    let failed = || format!("cannot open the store {location}");
    let (store, owner) = (
        location.open(Access::Operator).await.with_context(failed)?,
        Owner { tenant: tenant.unwrap_or_default(), name: owner },
    );
    let [mut running, found] = store.count_owned(owner.clone()).await?;
    if !yes {
        return Ok(say(&format!("Tasks: {}. Add --yes to delete them.", running + found))?);
    }
    // A file's tasks are deleted by whoever is its server.
    let as_server = match location {
        Location::File(_) => match location.open(Access::Server { lease: Limits::default().lease }).await {
            Err(StoreError::InUse) => None,
            opened => Some(opened.with_context(failed)?),
        },
        _ => None,
    };
    let (mut left, mut progress) = (found, Instant::now());
    while left > 0 {
        store.erase(owner.clone()).await?;
        match &as_server {
            Some(server) => while !server.erase_as_asked().await?.is_empty() {},
            None => sleep(SERVERS_MEMORY).await,
        }
        let before = left;
        [running, left] = store.count_owned(owner.clone()).await?;
        progress = if left < before { Instant::now() } else { progress };
        ensure!(
            progress.elapsed() < PATIENCE,
            "{left} tasks are still there; is the owner making more, or is the server stuck?"
        );
    }
    match as_server {
        Some(server) => server.close().await,
        None => sleep(SERVERS_MEMORY).await,
    }
    store.close().await;
    say(&format!("Deleted: {found}. The ledger is kept."))?;
    ensure!(running == 0, "{running} more are queued, running or hold money; cancel them or wait, and purge again");
    Ok(())
}
