//! `fondaco.toml`, and the flags that stand in for its keys.

mod agents;
mod auth;
mod backends;
mod document;
mod iroh;
mod mesh;
mod operator;
mod payments;
mod prices;
mod wallet;

use std::{
    collections::BTreeMap,
    net::IpAddr,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Result, anyhow, bail};
use fondaco::{
    Agent, Destination, Limits, Retention, Rights, Server, StartError,
    client::Outbound,
    default_key_file,
    identity::{
        Keyring,
        secret::{resolve, variable_of},
    },
    pay::{Network, Payments, evm::Key},
    web_did,
};
use fondaco_store::Location;
use ipnet::IpNet;
use serde::Deserialize;

use self::{
    agents::AgentKeys, auth::AuthKeys, backends::Shared, document::Document, mesh::MeshKeys, payments::PaymentKeys,
};
pub(crate) use self::{
    operator::OperatorSettings,
    wallet::{open_spending, read_wallet, web_url},
};
use crate::backends::process::Host;

const DEFAULT_FILE: &str = "fondaco.toml";

/// Where settings come from.
#[derive(clap::Args)]
pub(crate) struct Sources {
    /// The configuration file [default: fondaco.toml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where tasks are kept: a file, a postgres:// URL, or "memory" [default: fondaco.db]
    #[arg(long, value_name = "PATH|URL")]
    store: Option<String>,
}

#[derive(Default)]
pub(crate) struct Config {
    keys: Keys,
    document: Document,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Keys {
    listen: Option<String>,
    public_url: Option<String>,
    public_grpc: Option<String>,
    tls: Option<TlsKeys>,
    cors_origins: Vec<String>,
    outbound: OutboundKeys,
    store: Option<String>,
    keys: Option<PathBuf>,
    allowed_hosts: Vec<String>,
    trusted_proxies: Vec<String>,
    auth: AuthKeys,
    payments: Option<PaymentKeys>,
    mesh: MeshKeys,
    iroh: Option<iroh::IrohKeys>,
    operator: Option<operator::OperatorKeys>,
    limits: Limits,
    retention: Retention,
    agents: BTreeMap<String, AgentKeys>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with certificate and key")]
struct TlsKeys {
    certificate: PathBuf,
    key: PathBuf,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
struct OutboundKeys {
    allow: Vec<String>,
}

impl Sources {
    pub(crate) fn read_config(&self) -> Result<Config> {
        if !self.has_config() {
            bail!(
                "there is no {DEFAULT_FILE} here; write one, name one with --config, or run: fondaco serve -- COMMAND"
            );
        }
        self.read_config_if_any()
    }

    pub(crate) fn read_config_if_any(&self) -> Result<Config> {
        if !self.has_config() {
            return Ok(Config::default());
        }
        let document = Document::read(self.config.as_deref().unwrap_or(Path::new(DEFAULT_FILE)))?;
        Ok(Config { keys: document.parse()?, document })
    }

    pub(crate) fn names_store(&self) -> bool {
        self.store.is_some()
    }

    pub(crate) fn has_config(&self) -> bool {
        self.config.is_some() || Path::new(DEFAULT_FILE).exists()
    }

    /// The variable that a flag reads a secret from.
    pub(crate) fn variable(&self) -> Option<String> {
        self.store.as_deref().and_then(variable_of).map(String::from)
    }

    /// The store that the flag names, or else the file.
    pub(crate) fn store(&self, Config { keys, document }: &Config) -> Result<String> {
        match &self.store {
            Some(flag) => locate_store(flag, Path::new("")).map_err(|fault| anyhow!("--store: {fault}")),
            None => locate_store(keys.store.as_deref().unwrap_or("fondaco.db"), document.folder())
                .map_err(|fault| document.mistake(&["store"], fault)),
        }
    }
}

pub(crate) fn locate_store(named: &str, folder: &Path) -> Result<String, String> {
    let named = resolve(named, folder)?;
    match named.parse().map_err(|fault| format!("{fault}"))? {
        Location::File(path) => {
            Ok(fondaco::identity::secret::locate(folder, path).to_str().ok_or("the path is not UTF-8")?.into())
        }
        _ => Ok(named.trim().into()),
    }
}

impl Config {
    pub(crate) fn listen(&self) -> &str {
        self.keys.listen.as_deref().unwrap_or("127.0.0.1:3002")
    }

    /// The variables that any key of the file, or the key file, reads a secret from.
    pub(crate) fn variables(&self, store: &str) -> Vec<String> {
        // One that cannot be read stops the server soon after.
        let keyring = self.key_file(store).and_then(|path| Keyring::read(path).ok());
        let wallet = self.keys.mesh.wallet.as_ref().and_then(|path| Document::read(&self.document.path_to(path)).ok());
        let strings = Vec::from_iter(wallet.iter().chain([&self.document]).flat_map(Document::strings));
        let of_keys = keyring.iter().flat_map(Keyring::variables);
        strings.iter().filter_map(|text| variable_of(text)).chain(of_keys).map(String::from).collect()
    }

    pub(crate) fn key_file(&self, store: &str) -> Option<PathBuf> {
        let folder = self.document.folder();
        self.keys.keys.as_ref().map(|path| self.document.path_to(path)).or_else(|| default_key_file(store, folder))
    }

    /// Each network that has an `rpc`, with that and its confirmations.
    pub(crate) fn nodes(&self) -> Result<Vec<(Network, url::Url, u64)>> {
        let mut nodes = Vec::new();
        for table in self.keys.payments.iter().flat_map(|keys| keys.tables(&self.document)) {
            let network = table.network()?;
            nodes.extend(table.node()?.map(|(url, confirmations)| (network, url, confirmations)));
        }
        Ok(nodes)
    }

    /// The EVM networks that have a `pay_to`, with no more than that and their assets.
    pub(crate) fn payees(&self) -> Result<Vec<fondaco::pay::Rail>> {
        let tables = self.keys.payments.iter().flat_map(|keys| keys.tables(&self.document));
        let rails: Vec<_> = tables.map(|table| table.paid_rail()).collect::<Result<_>>()?;
        Ok(rails.into_iter().filter(|rail| !rail.pay_to.is_empty() && rail.network.chain_id().is_some()).collect())
    }

    /// The networks that have prepaid balances, with no more than their assets.
    pub(crate) fn prepaid(&self) -> Result<Payments> {
        let mut payments = Payments::default();
        for table in self.keys.payments.iter().flat_map(|keys| keys.tables(&self.document)) {
            payments.rails.extend(Some(table.bare_rail()?).filter(|rail| rail.prepaid));
        }
        Ok(payments)
    }

    pub(crate) fn refund_key(&self, network: &Network) -> Result<Option<Key>> {
        let mut tables = self.keys.payments.iter().flat_map(|keys| keys.tables(&self.document));
        tables.find(|table| table.network().is_ok_and(|it| it == *network)).map_or(Ok(None), |table| table.refund_key())
    }

    pub(crate) fn takes_issued_keys(&self) -> bool {
        self.keys.auth.issued_keys
    }

    /// Why the rights do not fit the file's agents, if they do not.
    pub(crate) fn fault_in(&self, rights: &Rights) -> Option<String> {
        let named = || Vec::from_iter(rights.skills.iter().flatten().filter_map(|it| it.rsplit('/').next()));
        let agents = self.keys.agents.iter().map(|(id, it)| (id.as_str(), it.skill_ids().unwrap_or_else(named)));
        rights.fault_among(&Vec::from_iter(agents))
    }

    pub(crate) fn agent_ids(&self) -> Vec<&str> {
        self.document.in_file_order(&["agents"], &self.keys.agents).into_iter().map(|(id, _)| id).collect()
    }

    /// The DID that the file gives an agent, if it gives one.
    pub(crate) fn did_of(&self, id: &str) -> Result<Option<String>> {
        let Some(written) = self.keys.agents.get(id).and_then(|agent| agent.did.as_deref()) else { return Ok(None) };
        let did = match written {
            "web" => web_did(self.keys.public_url.as_deref(), id),
            other => fondaco::identity::did::check(other).map(|()| other.into()),
        };
        did.map(Some).map_err(|fault| self.document.mistake(&["agents", id, "did"], fault))
    }

    /// Names the key that a failure to start comes from, unless a flag stood in for it.
    pub(crate) fn locate(&self, error: StartError, listen_flag: bool, store_flag: bool) -> anyhow::Error {
        let key: &[&str] = match &error {
            StartError::Store { .. } if self.keys.store.is_some() && !store_flag => &["store"],
            StartError::Listen { .. } if self.keys.listen.is_some() && !listen_flag => &["listen"],
            StartError::CallersUnset(_) if !self.keys.agents.is_empty() => &["auth", "callers"],
            StartError::Payments(_) => &["payments"],
            StartError::Tls(_) => &["tls"],
            StartError::Keys(_) if self.keys.keys.is_some() => &["keys"],
            // The key file is beside the store.
            StartError::Keys(_) if self.keys.store.is_some() && !store_flag => &["store"],
            _ => return error.into(),
        };
        self.document.mistake(key, error)
    }

    /// The server that the file describes, but for its store.
    pub(crate) async fn server(&self, host: &Host, hidden: &[String]) -> Result<Server> {
        let Self { keys, document } = self;
        for (key, address) in [("listen", &keys.listen), ("public_grpc", &keys.public_grpc)] {
            let has_port =
                |(host, port): (&str, &str)| !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok();
            if address.as_ref().is_some_and(|address| !address.rsplit_once(':').is_some_and(has_port)) {
                return Err(document.mistake(&[key], "expected an address and a port, such as 127.0.0.1:3002"));
            }
        }
        if let Some((name, rule)) = keys.limits.fault() {
            return Err(document.mistake(&["limits", name], rule));
        }
        let mut server = Server::new()
            .limits(|limits| limits.clone_from(&keys.limits))
            .retention(|retention| retention.clone_from(&keys.retention));
        if let Some(url) = &keys.public_url {
            Server::parse_public_url(url).map_err(|fault| document.mistake(&["public_url"], fault))?;
            server = server.public_url(url);
        }
        server = keys.public_grpc.iter().fold(server, Server::public_grpc);
        if let Some(TlsKeys { certificate, key }) = &keys.tls {
            server = server.tls(document.path_to(certificate), document.path_to(key));
        }
        if let Some(fault) = keys.cors_origins.iter().find_map(|origin| Server::origin_fault(origin)) {
            return Err(document.mistake(&["cors_origins"], fault));
        }
        server = keys.cors_origins.iter().fold(server, Server::allow_origin);
        server = self.destinations()?.into_iter().fold(server, Server::allow_private_destination);
        server = keys.auth.apply(server, document)?;
        server = keys.iroh.iter().try_fold(server, |server, keys| keys.build(document).map(|it| server.iroh(it)))?;
        for name in &keys.allowed_hosts {
            if name.is_empty() || name.contains([':', '/', '*', ' ']) {
                let fault = format!("{name:?} is not a bare host name, such as agents.example.com");
                return Err(document.mistake(&["allowed_hosts"], fault));
            }
            server = server.allow_host(name);
        }
        for proxy in &keys.trusted_proxies {
            let network = proxy.parse::<IpNet>().or(proxy.parse::<IpAddr>().map(IpNet::from));
            let fault = |_| document.mistake(&["trusted_proxies"], format!("{proxy:?} is not an address or a network"));
            server = server.trust_proxy(network.map_err(fault)?);
        }
        let payments = keys.payments.as_ref().map(|keys| keys.build(document)).transpose()?.unwrap_or_default();
        server = server.payments(payments.clone()).mesh(keys.mesh.build(document)?);
        Ok(self.agents(host, hidden, Some(payments)).await?.into_iter().fold(server, Server::agent))
    }

    fn destinations(&self) -> Result<Vec<Destination>> {
        let destinations = self.keys.outbound.allow.iter().map(|allowed| allowed.parse()).collect::<Result<_, _>>();
        destinations.map_err(|fault| self.document.mistake(&["outbound", "allow"], fault))
    }

    /// The file's agents. With no `payments` they are only to be described.
    pub(crate) async fn agents(
        &self,
        host: &Host,
        hidden: &[String],
        payments: Option<Payments>,
    ) -> Result<Vec<Agent>> {
        let Self { keys, document } = self;
        if keys.agents.is_empty() {
            return Err(document.mistake(&["agents"], "there is none; add [agents.NAME.skills.NAME] with a command"));
        }
        let mut shared = Shared {
            will_serve: payments.is_some(),
            payments: payments.unwrap_or_default(),
            host: host.clone(),
            hidden: hidden.to_vec(),
            output_limit: keys.limits.task_size,
            destinations: self.destinations()?,
            outbound: Arc::new(Outbound::unguarded()),
            pools: Vec::new(),
        };
        let mut agents = Vec::new();
        for (id, agent) in document.in_file_order(&["agents"], &keys.agents) {
            let did = self.did_of(id)?;
            agents.push(did.into_iter().fold(agent.build(id, document, &mut shared).await?, Agent::did));
        }
        Ok(agents)
    }
}
