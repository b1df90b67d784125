//! Agents, a store and settings, put together and started.

use std::{fmt, io, net::SocketAddr, path::PathBuf, time::SystemTime};

use fondaco_client::Outbound;
use fondaco_protocol::AgentCard;
use fondaco_store::{Location, StoreError};
use ipnet::IpNet;
use tokio::net::{TcpListener, TcpSocket};
use url::Url;

use crate::{
    Agent, Callers, Destination, Limits, Listening, Retention, Service,
    http::{Guard, Listener, host_of, is_local, tls},
    setup::Setup,
};

/// Why a server did not start.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// A setting, an agent or a skill is wrong.
    #[error("{0}")]
    Settings(String),
    /// Strangers could reach the server, and nobody has said who they are.
    #[error(
        "{0} can be reached from other machines, so say who may call: set auth.callers (--callers, Server::callers) \
         to \"anonymous\" for anyone, or to \"trusted\" for a private network where all callers share all tasks"
    )]
    CallersUnset(String),
    /// The certificate or its key cannot be used.
    #[error("{0}")]
    Tls(String),
    /// The store cannot be used.
    #[error("cannot open the store {location}: {cause}")]
    Store {
        /// Where it is.
        location: String,
        /// What is wrong.
        cause: StoreError,
    },
    /// The address cannot be used.
    #[error("cannot listen on {address}: {cause}")]
    Listen {
        /// The address.
        address: String,
        /// What is wrong.
        cause: io::Error,
    },
}

/// The same as `Display`, since this is what `main` prints.
impl fmt::Debug for StartError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Agents, and the settings to serve them with.
#[must_use]
#[derive(Default)]
pub struct Server {
    agents: Vec<Agent>,
    store: Option<String>,
    public_url: Option<String>,
    public_grpc: Option<String>,
    tls: Option<(PathBuf, PathBuf)>,
    cors_origins: Vec<String>,
    allowed_destinations: Vec<Destination>,
    allowed_hosts: Vec<String>,
    trusted_proxies: Vec<IpNet>,
    callers: Option<Callers>,
    limits: Limits,
    retention: Retention,
}

impl Server {
    /// A server with no agents yet, and default settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an agent. The first is also served at the root.
    pub fn agent(mut self, agent: Agent) -> Self {
        self.agents.push(agent);
        self
    }

    /// Where tasks are kept: a file's path, a `postgres://` URL, or `memory`. By default `fondaco.db`.
    pub fn store(mut self, location: impl Into<String>) -> Self {
        self.store = Some(location.into());
        self
    }

    /// The address that cards advertise, for a server behind a proxy.
    pub fn public_url(mut self, url: impl Into<String>) -> Self {
        self.public_url = Some(url.into());
        self
    }

    /// The `host:port` at which gRPC gets through a proxy. Behind one, cards advertise gRPC only if this is set.
    pub fn public_grpc(mut self, address: impl Into<String>) -> Self {
        self.public_grpc = Some(address.into());
        self
    }

    /// Listens with TLS, given PEM files of the certificate chain and its key.
    pub fn tls(mut self, certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        self.tls = Some((certificate.into(), key.into()));
        self
    }

    /// Lets web pages of this origin, such as `https://app.example.com`, call from a browser.
    pub fn allow_origin(mut self, origin: impl Into<String>) -> Self {
        self.cors_origins.push(origin.into());
        self
    }

    /// Lets callers send webhooks to this private destination. They can then make the server post to anything there.
    pub fn allow_private_destination(mut self, destination: Destination) -> Self {
        self.allowed_destinations.push(destination);
        self
    }

    /// Answers to this host name too, beside addresses, `localhost` and that of the public URL.
    pub fn allow_host(mut self, name: impl Into<String>) -> Self {
        self.allowed_hosts.push(name.into());
        self
    }

    /// Believes what peers in this network say in `X-Forwarded-For`.
    pub fn trust_proxy(mut self, network: impl Into<IpNet>) -> Self {
        self.trusted_proxies.push(network.into());
        self
    }

    /// Says who callers are. Until this is set they are anonymous, and only this machine can call.
    pub fn callers(mut self, callers: Callers) -> Self {
        self.callers = Some(callers);
        self
    }

    /// Changes limits.
    pub fn limits(mut self, change: impl FnOnce(&mut Limits)) -> Self {
        change(&mut self.limits);
        self
    }

    /// Changes how long things are kept.
    pub fn retention(mut self, change: impl FnOnce(&mut Retention)) -> Self {
        change(&mut self.retention);
        self
    }

    /// Reads a public URL, or says why it cannot be one.
    pub fn parse_public_url(text: &str) -> Result<Url, &'static str> {
        let is_plain = |url: &Url| url.query().is_none() && url.fragment().is_none() && !url.authority().contains('@');
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https") && is_plain(url));
        url.ok_or("expected an http:// or https:// URL with no credentials, query or fragment")
    }

    /// Why `origin` is not as a browser would send it, if it is not.
    pub fn origin_fault(origin: &str) -> Option<String> {
        let is_exact = Url::parse(origin).is_ok_and(|url| url.origin().ascii_serialization() == origin);
        (!is_exact).then(|| format!("{origin:?} is not an origin, such as https://app.example.com, with no path"))
    }

    /// Listens on `address`, such as `127.0.0.1:0`, and serves in the background.
    pub async fn bind(self, address: impl AsRef<str>) -> Result<Listening, StartError> {
        let failed = |cause| StartError::Listen { address: address.as_ref().into(), cause };
        let listener = listen(address.as_ref()).await.map_err(failed)?;
        let address = listener.local_addr().map_err(failed)?;
        let service = Service::start(self.into_setup(Some(address))?).await?;
        Ok(Listening { listener: Listener::start(listener, service.front.clone()), service, address })
    }

    /// Opens the store and starts the engine, for mounting in an axum application.
    pub async fn start(self) -> Result<Service, StartError> {
        Service::start(self.into_setup(None)?).await
    }

    /// Checks all that can be checked without listening on `address` or opening the store, and gives the agents' cards.
    pub async fn check(self, address: impl AsRef<str>) -> Result<Vec<AgentCard>, StartError> {
        let failed = |cause| StartError::Listen { address: address.as_ref().into(), cause };
        let setup = self.into_setup(Some(resolve(address.as_ref()).await.map_err(failed)?))?;
        Ok(setup.agents.into_iter().map(|agent| agent.extended_card.unwrap_or(agent.card)).collect())
    }

    /// `address` is where it listens, if that is up to us.
    pub(crate) fn into_setup(self, address: Option<SocketAddr>) -> Result<Setup, StartError> {
        let Self {
            agents,
            store,
            public_url,
            public_grpc,
            cors_origins,
            allowed_hosts,
            trusted_proxies,
            callers,
            limits,
            retention,
            allowed_destinations,
            tls,
        } = self;
        if let Some(public) = address.filter(|it| callers.is_none() && !it.ip().to_canonical().is_loopback()) {
            return Err(StartError::CallersUnset(public.to_string()));
        }
        let tls =
            tls.map(|(certificate, key)| tls::acceptor(&certificate, &key)).transpose().map_err(StartError::Tls)?;
        let wrong = StartError::Settings;
        if let Some((name, rule)) = limits.fault() {
            return Err(wrong(format!("limits.{name} {rule}")));
        }
        if let Some(fault) = cors_origins.iter().find_map(|origin| Self::origin_fault(origin)) {
            return Err(wrong(fault));
        }
        let public_url = public_url.as_deref().map(Self::parse_public_url).transpose();
        let public_url = public_url.map_err(|fault| wrong(format!("public_url: {fault}")))?;
        let mut names = public_url
            .iter()
            .filter_map(Url::host_str)
            .chain(public_grpc.as_deref().map(host_of))
            .chain(allowed_hosts.iter().map(String::as_str));
        if let Some(name) = names.find(|name| callers.is_none() && !is_local(name)) {
            return Err(StartError::CallersUnset(name.into()));
        }
        drop(names);
        let prepare = |agent: Agent| agent.prepare(&limits, &retention, callers.unwrap_or(Callers::Anonymous));
        let agents = agents.into_iter().map(prepare).collect::<Result<Vec<_>, _>>()?;
        let mut places_by_id = foldhash::HashMap::default();
        for (place, agent) in agents.iter().enumerate() {
            if places_by_id.insert(agent.id.clone(), place).is_some() {
                return Err(wrong(format!("two agents have the id {:?}", agent.id)));
            }
        }
        if callers != Some(Callers::Trusted) && agents.iter().any(|agent| agent.extended_card.is_some()) {
            return Err(wrong(
                "an extended_only skill is for known callers, so auth.callers must be \"trusted\"".into(),
            ));
        }
        if agents.is_empty() {
            return Err(wrong("there is no agent to serve".into()));
        }
        let location: Location = store.as_deref().unwrap_or("fondaco.db").parse().map_err(|e| wrong(format!("{e}")))?;
        let guard = Guard {
            public_url,
            public_grpc,
            cors_origins,
            allowed_hosts,
            trusted_proxies,
            local_only: callers.is_none(),
        };
        let (outbound, made) = (Outbound::guarded(allowed_destinations), SystemTime::now());
        Ok(Setup { agents, places_by_id, limits, retention, outbound, guard, tls, location, made })
    }
}

async fn resolve(address: &str) -> io::Result<SocketAddr> {
    let addresses = tokio::net::lookup_host(address).await?;
    addresses.min_by_key(SocketAddr::is_ipv6).ok_or(io::ErrorKind::AddrNotAvailable.into())
}

async fn listen(address: &str) -> io::Result<TcpListener> {
    let address = resolve(address).await?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    // The usual backlog of 128 would make a burst of callers wait a second for a retransmission.
    socket.listen(4096)
}
