//! A server that has started.

use std::{net::SocketAddr, sync::Arc};

use axum::Router;
use fondaco_store::Location;

use crate::{
    engine::Upkeep,
    http::{Front, Listener},
};

/// A started engine. Dropping it stops the engine as a crash would.
#[must_use]
pub struct Service {
    pub(crate) upkeep: Upkeep,
    pub(crate) front: Arc<Front>,
    pub(crate) location: Location,
}

impl Service {
    /// The routes, to nest or merge. Serve them with `ConnectInfo<SocketAddr>`, so that callers' addresses are known.
    pub fn router<S: Clone + Send + Sync + 'static>(&self) -> Router<S> {
        self.front.router()
    }

    /// Takes no new work, waits for running turns up to the grace period, ends every stream, and closes the store.
    pub async fn shutdown(mut self) {
        self.upkeep.drain().await;
        self.upkeep.close().await;
    }
}

/// A server that is listening. Dropping it stops the server as a crash would.
#[must_use]
pub struct Listening {
    pub(crate) listener: Listener,
    pub(crate) service: Service,
    pub(crate) address: SocketAddr,
    pub(crate) is_tls: bool,
}

impl Listening {
    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Its URL from this machine, with no slash at the end.
    pub fn url(&self) -> String {
        let scheme = if self.is_tls { "https" } else { "http" };
        match self.address.ip().is_unspecified() {
            true => format!("{scheme}://localhost:{}", self.address.port()),
            false => format!("{scheme}://{}", self.address),
        }
    }

    /// Shuts down as [`Service::shutdown`] does. Reads are answered until running turns have ended.
    pub async fn shutdown(self) {
        let mut upkeep = self.service.upkeep;
        upkeep.drain().await;
        self.listener.close().await;
        upkeep.close().await;
    }
}
