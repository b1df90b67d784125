//! `fondaco key`.

mod api;
mod mandate;
mod signing;
mod wallet;

use anyhow::Result;

use crate::config::Sources;

#[derive(clap::Subcommand)]
pub(crate) enum Action {
    /// Make the signing key of an agent, or of a caller
    Create(signing::NewKey),
    /// Show DIDs and public keys
    Show(signing::Show),
    /// Replace a signing key. A running server takes the new one up on SIGHUP
    Rotate(signing::Rotation),
    /// Show the address of a wallet file, which is made with a new key if it is missing
    Wallet { file: std::path::PathBuf },
    /// Print an AP2 mandate that lets an agent pay for you, within limits
    Mandate(Box<mandate::Arguments>),
    /// Issue an API key, which works at once
    Issue(api::Issue),
    /// List the issued API keys
    List {
        #[command(flatten)]
        sources: Sources,
        /// Print JSON, one key on each line
        #[arg(long)]
        json: bool,
    },
    /// Revoke an issued API key, on every server
    Revoke {
        /// Its id, as `fondaco key list` shows it
        id: String,
        #[command(flatten)]
        sources: Sources,
    },
}

pub(crate) async fn run(action: Action) -> Result<()> {
    match action {
        Action::Create(new) => signing::create(&new),
        Action::Show(show) => signing::show(&show),
        Action::Rotate(rotation) => signing::rotate(&rotation),
        Action::Wallet { file } => wallet::show_or_create(&file),
        Action::Mandate(arguments) => mandate::issue(*arguments).await,
        Action::Issue(issue) => api::issue(issue).await,
        Action::List { sources, json } => api::list(&sources, json).await,
        Action::Revoke { id, sources } => api::revoke(&sources, &id).await,
    }
}
