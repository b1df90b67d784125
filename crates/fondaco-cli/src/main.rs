//! The `fondaco` command.

/// Calls the builder's method of the same name for each key that is set.
macro_rules! set {
    ($builder:ident from $keys:ident: $($key:ident),*) => {$(
        if let Some(value) = $keys.$key.clone() {
            $builder = $builder.$key(value);
        }
    )*};
}

mod backends;
mod config;
mod contracts;
mod hub;
mod init;
mod key;
mod ledger;
mod purge;
mod remote;
mod serve;
mod store;
mod traces;

use std::{io, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};

use self::{backends::process, remote::Exit};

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
    /// Write a small project that works
    Init(init::Arguments),
    /// Check fondaco.toml and what it names, without serving
    Check {
        #[command(flatten)]
        settings: serve::Settings,
        #[command(flatten)]
        contracts: contracts::Federation,
    },
    /// Show the skills that fondaco.toml exports and imports
    Describe(contracts::Describe),
    /// Show an agent's card
    Card(remote::Target),
    /// Send an agent a message, and show its answer as it comes
    Call(remote::call::Arguments),
    /// Read, list, follow or cancel an agent's tasks
    #[command(subcommand)]
    Task(remote::task::Action),
    /// Print the completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Manage signing keys, API keys and wallets
    #[command(subcommand)]
    Key(key::Action),
    /// See earnings and spending, check them against the chain, and refund
    Ledger(ledger::Arguments),
    /// See tasks, money and the mesh
    #[command(subcommand)]
    Hub(hub::Action),
    /// Work on a store, whether or not a server is running
    #[command(subcommand)]
    Store(store::Action),
    #[command(name = process::WARDEN, hide = true)]
    Warden,
}

fn main() -> ExitCode {
    let done = |()| Exit::Done;
    let outcome = match Cli::parse().action {
        Action::Serve(arguments) => block_on(serve::run(arguments)).map(done),
        Action::Init(arguments) => init::run(arguments).map(done),
        Action::Check { settings, contracts } if contracts.federation.is_empty() => {
            block_on(serve::check(settings)).map(done)
        }
        Action::Check { settings, contracts } => block_on(contracts::check_federation(contracts, &settings.sources)),
        Action::Describe(arguments) => block_on(contracts::describe(arguments)).map(done),
        Action::Card(target) => block_on(remote::card::run(target)),
        Action::Call(arguments) => block_on(remote::call::run(arguments)),
        Action::Task(action) => block_on(remote::task::run(action)),
        Action::Key(action) => block_on(key::run(action)).map(done),
        Action::Ledger(arguments) => block_on(ledger::run(arguments)).map(done),
        Action::Store(action) => block_on(store::run(action)).map(done),
        Action::Hub(action) => block_on(hub::run(action)).map(done),
        Action::Warden => process::keep_watch().map(done),
        Action::Completions { shell } => {
            clap_complete::generate(shell, &mut Cli::command(), "fondaco", &mut io::stdout());
            Ok(Exit::Done)
        }
    };
    let exit = outcome.unwrap_or_else(|error| {
        // A reader such as `head` has all that it wants.
        if error.downcast_ref::<io::Error>().is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe) {
            eprintln!("fondaco: {}", remote::harmless(&format!("{error:#}")));
        }
        Exit::of_error(&error)
    });
    exit.into()
}

fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::runtime::Runtime::new()?.block_on(work)
}
