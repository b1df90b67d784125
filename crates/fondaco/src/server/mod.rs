//! Agents, a store and settings, put together and started.

mod assemble;

use std::{fmt, io, net::SocketAddr, path::PathBuf};

use fondaco_protocol::{AgentCard, SecurityScheme};
use fondaco_store::StoreError;
use ipnet::IpNet;
use tokio::net::{TcpListener, TcpSocket};
use url::Url;

pub(crate) use self::assemble::Purpose;
use crate::{
    Agent, CallerRequest, Callers, Denial, Destination, Jwt, Limits, Listening, Principal, Retention, Service,
    SignedRequests,
    agent::showing,
    auth::{Auth, IssuedKeys, Issuer, Resolver},
    http::Listener,
    mesh::Mesh,
    pay::Payments,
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
        "{0} can be reached from other machines, so say who may call: add API keys, JWTs or DIDs, or set auth.callers (--callers, Server::callers) \
         to \"anonymous\" for anyone, or to \"trusted\" for a private network where all callers share all tasks"
    )]
    CallersUnset(String),
    /// The certificate or its key cannot be used.
    #[error("{0}")]
    Tls(String),
    /// The agents' keys cannot be read or made.
    #[error("{0}")]
    Keys(fondaco_identity::Error),
    /// The chain or the facilitator contradicts the settings.
    #[error("{0}")]
    Payments(String),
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
    auth: Auth,
    api_keys: Vec<(String, Principal)>,
    signed_requests: Option<SignedRequests>,
    key_file: Option<PathBuf>,
    payments: Payments,
    mesh: Mesh,
    #[cfg(feature = "iroh")]
    iroh: Option<crate::Iroh>,
    limits: Limits,
    retention: Retention,
    tracer: Option<opentelemetry::global::BoxedTracer>,
    pub(crate) once_listening: Option<crate::process::Companion>,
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

    /// Lets callers without credentials in, and says who they are. With neither this nor any credentials, they are
    /// anonymous, and only this machine can call.
    pub fn callers(mut self, callers: Callers) -> Self {
        self.auth.callers = Some(callers);
        self
    }

    /// Takes `Authorization: Bearer` with this key as coming from `principal`.
    pub fn api_key(mut self, key: impl Into<String>, principal: Principal) -> Self {
        self.api_keys.push((key.into(), principal));
        self
    }

    /// Takes the keys that [`ApiKeys`](crate::ApiKeys) issues in the store.
    pub fn issued_keys(mut self) -> Self {
        self.auth.issued_keys = Some(IssuedKeys::default());
        self
    }

    /// Takes the tokens of an identity provider.
    pub fn jwt(mut self, provider: Jwt) -> Self {
        self.auth.issuers.push(Issuer::new(provider));
        self
    }

    /// Has `resolver` say who is calling, before the body is read. Cards declare `scheme`.
    ///
    /// It gets every request but those with an API key or a JWT that this server was told to take.
    pub fn resolve_callers<Resolving>(
        mut self,
        scheme: SecurityScheme,
        resolver: impl FnOnce(CallerRequest) -> Resolving + Clone + Send + Sync + 'static,
    ) -> Self
    where
        Resolving: Future<Output = Result<Principal, Denial>> + Send + 'static,
    {
        self.auth.resolver =
            Some(Resolver { scheme, function: Box::new(move |request| Box::pin(resolver.clone()(request))) });
        self
    }

    /// Demands that writes be signed by a DID, beside any credentials.
    pub fn signed_requests(mut self, settings: SignedRequests) -> Self {
        self.signed_requests = Some(settings);
        self
    }

    /// The file of the agents' private keys, to which any that it lacks are added. Give every replica the same.
    /// See [`default_key_file`](crate::default_key_file) for where it is otherwise.
    pub fn key_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.key_file = Some(path.into());
        self
    }

    /// Says where the money for paid skills goes, and who settles it: one [`Rail`](crate::pay::Rail), or several.
    pub fn payments(mut self, payments: impl Into<Payments>) -> Self {
        self.payments = payments.into();
        self
    }

    /// Says which agents are peers, how far calls may go, and what pays for them.
    pub fn mesh(mut self, mesh: Mesh) -> Self {
        self.mesh = mesh;
        self
    }

    /// Takes calls over iroh too.
    #[cfg(feature = "iroh")]
    pub fn iroh(mut self, settings: crate::Iroh) -> Self {
        self.iroh = Some(settings);
        self
    }

    /// Changes limits.
    pub fn limits(mut self, change: impl FnOnce(&mut Limits)) -> Self {
        change(&mut self.limits);
        self
    }

    /// Makes a span of each turn, with the tracer provider that the program has set as OpenTelemetry's global one.
    pub fn traced(mut self) -> Self {
        self.tracer = Some(opentelemetry::global::tracer("fondaco"));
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
        let asked = resolve(address.as_ref()).await.map_err(failed)?;
        let listener = listen(asked).map_err(failed)?;
        let address = listener.local_addr().map_err(failed)?;
        let service = Service::start(self.into_setup(Some(address), Purpose::Serve)?, asked).await?;
        Ok(Listening { listener: Listener::start(listener, service.front.clone()), service, address })
    }

    /// Opens the store and starts the engine, for mounting in an axum application.
    pub async fn start(self) -> Result<Service, StartError> {
        Service::start(self.into_setup(None, Purpose::Serve)?, ([127, 0, 0, 1], 0).into()).await
    }

    /// Checks all that can be checked without listening on `address` or opening the store, and gives the agents' cards.
    pub async fn check(self, address: impl AsRef<str>) -> Result<Vec<AgentCard>, StartError> {
        let failed = |cause| StartError::Listen { address: address.as_ref().into(), cause };
        let setup = self.into_setup(Some(resolve(address.as_ref()).await.map_err(failed)?), Purpose::Check)?;
        setup.open_tills().await?;
        Ok(setup.agents.into_iter().map(|agent| showing(agent.card, agent.skills.iter())).collect())
    }
}

async fn resolve(address: &str) -> io::Result<SocketAddr> {
    let addresses = tokio::net::lookup_host(address).await?;
    addresses.min_by_key(SocketAddr::is_ipv6).ok_or(io::ErrorKind::AddrNotAvailable.into())
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    // The usual backlog of 128 would make a burst of callers wait a second for a retransmission.
    socket.listen(4096)
}
