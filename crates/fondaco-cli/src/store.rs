//! `fondaco store`.

use std::io::Write;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use fondaco_store::{Access, Location, Summary};
use serde_json::{Map, json};

use crate::config::{Secrets, Sources};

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
}

pub(crate) async fn run(action: Action) -> Result<()> {
    let Action::Info { sources, json } = action;
    let location: Location = sources.store(&sources.read_config_if_any()?, &mut Secrets::default())?.parse()?;
    let store = location.open(Access::Operator).await.with_context(|| format!("cannot open the store {location}"))?;
    let summary = store.summary().await;
    store.close().await;
    Ok(std::io::stdout().write_all(describe(&location, &summary?, json).as_bytes())?)
}

fn describe(location: &Location, summary: &Summary, as_json: bool) -> String {
    let Summary { format, bytes, tasks } = summary;
    let short = |name: &str| name.trim_start_matches("TASK_STATE_").to_lowercase().replace('_', "-");
    let by_state = tasks.iter().map(|(state, count)| (short(state.name()), *count));
    if as_json {
        let tasks: Map<_, _> = by_state.map(|(state, count)| (state, count.into())).collect();
        return format!(
            "{}\n",
            json!({"store": location.to_string(), "format": format, "bytes": bytes, "tasks": tasks})
        );
    }
    let (size, total) = (ByteSize(*bytes), tasks.values().sum::<u64>());
    let rows: String = by_state.map(|(state, count)| format!("  {state:<16}{count}\n")).collect();
    format!("Store   {location}\nFormat  {format}\nSize    {size}\nTasks   {total}\n{rows}")
}
