//! The `fondaco` command.

mod command;
mod config;
mod serve;
mod store;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Put an agent on the network over A2A, and keep every task through a crash.
#[derive(Parser)]
#[command(name = "fondaco", version)]
struct Cli {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Serve the agents of fondaco.toml, or one command
    Serve(serve::Arguments),
    /// Work on a store, whether or not a server is running
    #[command(subcommand)]
    Store(store::Action),
    #[command(name = command::WARDEN, hide = true)]
    Warden,
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().action {
        Action::Serve(arguments) => block_on(serve::run(arguments)),
        Action::Store(action) => block_on(store::run(action)),
        Action::Warden => command::keep_watch(),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("fondaco: {error:#}");
    ExitCode::FAILURE
}

fn block_on(work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    tokio::runtime::Runtime::new()?.block_on(work)
}
