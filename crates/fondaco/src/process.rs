//! Serving as the whole program: logs, signals and the banner.

use std::{fmt::Display, io, pin::pin};

use futures_util::{StreamExt, stream};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing_subscriber::{
    filter::{LevelFilter, Targets},
    prelude::*,
};

use crate::{Listening, Server, StartError, banner};

pub(crate) type Companion = Box<dyn FnOnce(&Listening) + Send + Sync>;

fn listen_for(kind: SignalKind) -> Result<Signal, StartError> {
    signal(kind).map_err(|cause| StartError::Listen { address: "signals".into(), cause })
}

/// Logs to standard error, unless the program has set a `tracing` subscriber. [`Server::serve`] does this by itself.
pub fn log_to_stderr() {
    let _ = tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_ansi(false)
        .with_target(false)
        .finish()
        .with(quiet_libraries())
        .try_init();
}

/// The same, with a JSON object on each line.
pub fn log_json_to_stderr() {
    let format = tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).json().flatten_event(true);
    let _ = format.finish().with(quiet_libraries()).try_init();
}

/// These write a line for each request, or quote what was in one.
fn quiet_libraries() -> Targets {
    let libraries =
        ["rmcp", "iroh", "noq", "netwatch", "netdev", "hickory", "tokio_postgres"].map(|name| (name, LevelFilter::OFF));
    Targets::new().with_default(LevelFilter::INFO).with_targets(libraries)
}

impl Server {
    /// Serves as the whole program, until SIGINT or SIGTERM, and then shuts down gracefully. A second signal cuts that short.
    ///
    /// It prints the URL and a call to try, raises the limit on open files, and logs to standard error unless the
    /// program has set a `tracing` subscriber.
    pub async fn serve(self, address: impl AsRef<str>) -> Result<(), StartError> {
        self.serve_beside(address.as_ref(), async |_| std::future::pending().await).await
    }

    /// The same, and on each SIGHUP it [reloads](Listening::reload) with the server that `next` gives.
    /// If that fails, the cause is logged and nothing changes.
    pub async fn serve_reloading<Fault: Display>(
        self,
        address: impl AsRef<str>,
        mut next: impl AsyncFnMut() -> Result<Self, Fault>,
    ) -> Result<(), StartError> {
        let mut hangups = listen_for(SignalKind::hangup())?;
        let keep_reloading = async |listening: &Listening| {
            while hangups.recv().await.is_some() {
                let server = next().await.map_err(|fault| format!("{fault:#}"));
                match server.and_then(|server| listening.reload(server).map_err(|fault| fault.to_string())) {
                    Ok(()) => tracing::info!("reloaded"),
                    Err(fault) => tracing::error!("not reloaded, so the old settings stay: {fault:?}"),
                }
            }
        };
        self.serve_beside(address.as_ref(), keep_reloading).await
    }

    /// Has [`Server::serve`] call `start` once it listens, for what is to run beside it.
    pub fn once_listening(mut self, start: impl FnOnce(&Listening) + Send + Sync + 'static) -> Self {
        self.once_listening = Some(Box::new(start));
        self
    }

    async fn serve_beside(mut self, address: &str, work: impl AsyncFnOnce(&Listening)) -> Result<(), StartError> {
        log_to_stderr();
        let files = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
        let each = |kind| listen_for(kind).map(|mut signal| stream::poll_fn(move |context| signal.poll_recv(context)));
        let mut stops = pin!(stream::select(each(SignalKind::interrupt())?, each(SignalKind::terminate())?));

        let companion = self.once_listening.take();
        let listening = self.bind(address).await?;
        let _ = io::Write::write_all(&mut io::stdout(), banner::text(&listening).as_bytes());
        companion.into_iter().for_each(|start| start(&listening));
        tokio::select! { _ = stops.next() => {}, () = work(&listening) => {} }
        tracing::info!("shutting down once running tasks end; signal again to stop now");
        tokio::select! { () = listening.shutdown() => {}, _ = stops.next() => {} }
        Ok(())
    }
}
