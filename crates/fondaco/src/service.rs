//! A server that has started.

use std::{net::SocketAddr, sync::Arc};

use axum::Router;
use fondaco_store::Access;

use crate::{
    Server, StartError,
    engine::{Engine, Upkeep},
    http::{Front, Listener},
    mesh::Records,
    pay::{Ledger, Paywall},
    server::Purpose,
    setup::Setup,
};

/// A started engine. Dropping it stops the engine as a crash would.
#[must_use]
pub struct Service {
    pub(crate) upkeep: Upkeep,
    pub(crate) front: Arc<Front>,
    #[cfg(feature = "iroh")]
    iroh: Option<crate::iroh::Listener>,
}

impl Service {
    /// `address` is where iroh listens unless its settings say.
    #[cfg_attr(not(feature = "iroh"), expect(unused_variables))]
    pub(crate) async fn start(setup: Setup, address: SocketAddr) -> Result<Self, StartError> {
        let tills = setup.open_tills().await?;
        let store = setup.location.open(Access::Server { lease: setup.limits.lease }).await;
        let store = store.map_err(|cause| StartError::Store { location: setup.location.to_string(), cause })?;
        let engine = Arc::new(Engine::new(store, setup, tills));
        let (upkeep, front) = (Upkeep::start(engine.clone()).await, Arc::new(Front { engine }));
        #[cfg(feature = "iroh")]
        let iroh = match &front.engine.hold_setup().iroh {
            Some((settings, secret)) => {
                Some(crate::iroh::Listener::start(settings, secret, address, front.clone()).await?)
            }
            None => None,
        };
        Ok(Self {
            upkeep,
            front,
            #[cfg(feature = "iroh")]
            iroh,
        })
    }

    /// The address at which it takes calls over iroh, if it does.
    #[cfg(feature = "iroh")]
    pub fn iroh_address(&self) -> Option<&str> {
        self.iroh.as_ref().map(|listener| &*listener.address)
    }

    async fn close(self) {
        #[cfg(feature = "iroh")]
        if let Some(listener) = self.iroh {
            listener.close().await;
        }
        self.upkeep.close().await;
    }

    /// Puts the agents and settings of `server` in place of the present ones, or changes nothing and says why.
    ///
    /// Turns that are queued or running go on with the functions that they began with. The store, the lease,
    /// payments and whether there is TLS cannot change.
    pub fn reload(&self, server: Server) -> Result<(), StartError> {
        self.reload_at(server, None)
    }

    fn reload_at(&self, server: Server, address: Option<SocketAddr>) -> Result<(), StartError> {
        let engine = &self.front.engine;
        engine.reload(server.into_setup(address, Purpose::Follow(&engine.hold_setup()))?)
    }

    /// The routes, to nest or merge. Serve them with `ConnectInfo<SocketAddr>`, so that callers' addresses are known.
    pub fn router<S: Clone + Send + Sync + 'static>(&self) -> Router<S> {
        self.front.router()
    }

    /// A layer that charges one of these prices for each request to a route. It shares the skills' gate and ledger.
    pub fn paywall(&self, prices: impl IntoIterator<Item = impl Into<String>>) -> Result<Paywall, StartError> {
        Paywall::new(self.front.engine.clone(), crate::skill::strings(prices))
    }

    /// The ledger in the server's store.
    pub fn ledger(&self) -> Ledger {
        self.front.engine.gate.ledger.clone()
    }

    /// The execution records in the server's store.
    pub fn records(&self) -> Records {
        Records::new(self.front.engine.store.clone())
    }

    /// Takes no new work, waits for running turns up to the grace period, ends every stream, and closes the store.
    pub async fn shutdown(mut self) {
        self.upkeep.drain().await;
        self.close().await;
    }
}

/// A server that is listening. Dropping it stops the server as a crash would.
#[must_use]
pub struct Listening {
    pub(crate) listener: Listener,
    pub(crate) service: Service,
    pub(crate) address: SocketAddr,
}

impl Listening {
    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Its URL from this machine, with no slash at the end.
    pub fn url(&self) -> String {
        let scheme = if self.service.front.engine.setup().tls.is_some() { "https" } else { "http" };
        match self.address.ip().is_unspecified() {
            true => format!("{scheme}://localhost:{}", self.address.port()),
            false => format!("{scheme}://{}", self.address),
        }
    }

    /// The address at which it takes calls over iroh, if it does.
    #[cfg(feature = "iroh")]
    pub fn iroh_address(&self) -> Option<&str> {
        self.service.iroh_address()
    }

    /// Reloads as [`Service::reload`] does. New connections get the certificate as its files now have it.
    pub fn reload(&self, server: Server) -> Result<(), StartError> {
        self.service.reload_at(server, Some(self.address))
    }

    /// Shuts down as [`Service::shutdown`] does. Reads are answered until running turns have ended.
    pub async fn shutdown(mut self) {
        self.service.upkeep.drain().await;
        self.listener.close().await;
        self.service.close().await;
    }
}
