//! `fondaco hub`.

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use fondaco::mesh::Records;

use crate::config::Sources;

#[derive(clap::Subcommand)]
pub(crate) enum Action {
    /// Print the execution record of each task in a store, as JSON Lines
    Records(Sources),
}

pub(crate) async fn run(Action::Records(sources): Action) -> Result<()> {
    let mut records = Records::open(&sources.store(&sources.read_config_if_any()?)?).await?;
    let mut out = BufWriter::new(io::stdout());
    while let Some(page) = records.next_page().await? {
        for record in page {
            writeln!(out, "{}", serde_json::to_string(&record)?)?;
        }
    }
    Ok(out.flush()?)
}
