//! Checking a server's settings, and putting them together.

use std::{
    mem,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use foldhash::HashMap;
use fondaco_client::Outbound;
use fondaco_identity::{Identity, did};
use url::Url;

use super::{Server, StartError, StartError::Settings};
use crate::{
    Agent, Senders,
    agent::Served,
    api_key_fault,
    auth::{Auth, Verifier, hash_of},
    default_key_file,
    http::{Guard, Signatures, host_of, is_local, tls},
    keys,
    setup::Setup,
};

#[derive(Clone, Copy)]
pub(crate) enum Purpose<'a> {
    /// Nothing is written.
    Check,
    Serve,
    /// To take the place of this one.
    Follow(&'a Setup),
}

impl Server {
    /// `address` is where it listens, if that is up to us.
    pub(crate) fn into_setup(mut self, address: Option<SocketAddr>, purpose: Purpose) -> Result<Setup, StartError> {
        if let Some((name, rule)) = self.limits.fault() {
            return Err(Settings(format!("limits.{name} {rule}")));
        }
        if let Some(fault) = self.payments.fault() {
            return Err(Settings(format!("payments: {fault}")));
        }
        self.agents.iter_mut().try_for_each(Agent::keep_only_exports)?;
        // An application may want only paywalls.
        if self.agents.is_empty() && (address.is_some() || self.payments.rails.is_empty()) {
            return Err(Settings("there is no agent to serve".into()));
        }
        let mesh =
            mem::take(&mut self.mesh).link(&self.allowed_destinations).map_err(|it| Settings(format!("mesh: {it}")))?;
        let outbound = Arc::new(Outbound::guarded(mem::take(&mut self.allowed_destinations)));
        let mut auth = self.take_auth(&outbound)?;
        #[cfg(feature = "iroh")]
        let iroh = self.take_iroh(&mut auth, address, purpose)?;
        if self.payments.rails.iter().any(|rail| rail.prepaid) && !auth.knows_some_callers() {
            let fault =
                "payments: `prepaid` is for known callers, so it needs credentials or auth.callers = \"trusted\"";
            return Err(Settings(fault.into()));
        }
        let was_closed = matches!(purpose, Purpose::Follow(earlier) if earlier.auth.is_more_than_anonymous());
        // Strangers can make no skill run for free, so nobody need say that they may call.
        let is_paid_first = !self.agents.iter().any(Agent::may_work_unpaid);
        if !auth.is_chosen() && !was_closed && self.public_place(address)?.is_some() && is_paid_first {
            auth.callers = Some(crate::Callers::Anonymous);
        }
        if matches!(purpose, Purpose::Follow(earlier) if earlier.auth.is_chosen() && !auth.is_chosen()) {
            return Err(Settings("it no longer says who may call, and only a restart can open the server".into()));
        }
        let guard = self.take_guard(address, !auth.is_chosen())?;
        let tls = self.tls.as_ref().map(|(certificate, key)| tls::acceptor(certificate, key));
        let tls = tls.transpose().map_err(StartError::Tls)?;
        let location = self.store_name().parse().map_err(|fault| Settings(format!("{fault}")))?;

        let identities = self.identities(purpose, guard.public_url.as_ref())?;
        let Self { agents, limits, retention, payments, tracer, .. } = self;
        let agents = agents
            .into_iter()
            .zip(identities)
            .map(|(agent, identity)| agent.prepare(identity, &limits, &retention, &auth, &payments));
        let agents = agents.collect::<Result<Vec<_>, _>>()?;
        let places_by_name = places_by_name(&agents)?;
        let (signatures, made) = (Signatures::new(), SystemTime::now());
        let setup = Setup {
            agents,
            places_by_name,
            auth,
            payments,
            mesh,
            tracer,
            signatures,
            limits,
            retention,
            outbound,
            guard,
            tls,
            #[cfg(feature = "iroh")]
            iroh,
            location,
            made,
        };
        let (Auth { api_keys, issuers, .. }, agents) = (&setup.auth, setup.agents.iter());
        if let Some(peer) = api_keys.values().filter_map(|it| it.signs_as.as_ref()).find(|it| !setup.mesh.may_know(it))
        {
            return Err(Settings(format!("an API key signs as {peer:?}, and the mesh has no such peer")));
        }
        let skills =
            Vec::from_iter(agents.map(|it| (it.id.as_str(), Vec::from_iter(it.skills.iter().map(|it| &*it.id)))));
        let mut rights = api_keys.values().map(|it| &it.rights).chain(issuers.iter().map(|it| &it.settings.rights));
        rights.find_map(|rights| rights.fault_among(&skills)).map(Settings).map_or(Ok(setup), Err)
    }

    fn store_name(&self) -> &str {
        self.store.as_deref().unwrap_or("fondaco.db")
    }

    fn take_auth(&mut self, outbound: &Arc<Outbound>) -> Result<Auth, StartError> {
        let mut auth = mem::take(&mut self.auth);
        for (key, principal) in self.api_keys.drain(..) {
            let refuse = |fault, owner: &str| Err(Settings(format!("the API key of {owner:?}: {fault}")));
            if let Some(fault) = api_key_fault(&key).or(principal.fault()) {
                return refuse(fault, &principal.owner);
            }
            if let Some(earlier) = auth.api_keys.insert(hash_of(&key), Arc::new(principal)) {
                return refuse("another caller has the same key", &earlier.owner);
            }
        }
        if let Some((name, rule)) = auth.issuers.iter().find_map(|issuer| issuer.settings.fault()) {
            return Err(Settings(format!("a JWT provider's {name}: {rule}")));
        }
        if auth.resolver.is_some() && auth.callers.is_some() {
            return Err(Settings(
                "a resolver decides for callers without credentials too, so leave `callers` unset".into(),
            ));
        }
        if let Some(mut settings) = self.signed_requests.take() {
            // Callers who are known must not reach each other's tasks by id.
            settings.reads |= auth.takes_credentials();
            if auth.callers == Some(crate::Callers::Trusted) {
                return Err(Settings(
                    "signed requests give each sender its own tasks, so callers cannot be \"trusted\"".into(),
                ));
            }
            let listed = if let Senders::Listed(dids) = &settings.senders { Some(dids) } else { None };
            let mut named = listed.into_iter().flatten().chain(settings.pins.keys());
            named.try_for_each(|name| did::check(name).map_err(|fault| Settings(format!("{name:?}: {fault}"))))?;
            drop(named);
            auth.signed = Some(Verifier::new(settings, outbound.clone()));
        }
        Ok(auth)
    }

    #[cfg(feature = "iroh")]
    fn take_iroh(
        &mut self,
        auth: &mut Auth,
        address: Option<SocketAddr>,
        purpose: Purpose,
    ) -> Result<Option<(crate::Iroh, [u8; 32])>, StartError> {
        let Some(mut settings) = self.iroh.take() else { return Ok(None) };
        if let Some((name, rule)) = settings.fault() {
            return Err(Settings(format!("iroh.{name}: {rule}")));
        }
        let is_relayed = !settings.relays.is_empty();
        let is_public =
            is_relayed || settings.listen.or(address).is_some_and(|it| !it.ip().to_canonical().is_loopback());
        // A relay leads past the network that trusted callers are meant to be in.
        let is_open = !auth.is_chosen() || (is_relayed && auth.callers == Some(crate::Callers::Trusted));
        if is_public && is_open && settings.allow.is_none() {
            return Err(Settings(
                "iroh can be reached from other machines, so say whose keys may call in iroh.allow".into(),
            ));
        }
        auth.endpoints = settings.allow.take();
        let (file, holder) = (self.key_path(), [Agent::new(settings.key_name())]);
        let identities = keys::identities(&holder, file.as_deref(), !matches!(purpose, Purpose::Check), None)
            .map_err(StartError::Keys)?;
        let secret = identities[0].key().signer.ed25519_secret();
        Ok(Some((settings, secret.ok_or(Settings("iroh.key: it must be an Ed25519 key that is in the file".into()))?)))
    }

    fn key_path(&self) -> Option<PathBuf> {
        self.key_file.clone().or_else(|| default_key_file(self.store_name(), Path::new("")))
    }

    fn checked_public_url(&self) -> Result<Option<Url>, StartError> {
        let public_url = self.public_url.as_deref().map(Self::parse_public_url).transpose();
        public_url.map_err(|fault| Settings(format!("public_url: {fault}")))
    }

    /// An address or a name at which other machines can reach the server, if it has one.
    fn public_place(&self, address: Option<SocketAddr>) -> Result<Option<String>, StartError> {
        let public_url = self.checked_public_url()?;
        let names = public_url.iter().filter_map(Url::host_str).chain(self.public_grpc.as_deref().map(host_of));
        let public_name = names.chain(self.allowed_hosts.iter().map(String::as_str)).find(|name| !is_local(name));
        let public_address = address.filter(|address| !address.ip().to_canonical().is_loopback());
        Ok(public_address.map(|it| it.to_string()).or(public_name.map(String::from)))
    }

    fn take_guard(&mut self, address: Option<SocketAddr>, local_only: bool) -> Result<Guard, StartError> {
        if let Some(fault) = self.cors_origins.iter().find_map(|origin| Self::origin_fault(origin)) {
            return Err(Settings(fault));
        }
        if let Some(public) = self.public_place(address)?.filter(|_| local_only) {
            return Err(StartError::CallersUnset(public));
        }
        Ok(Guard {
            public_url: self.checked_public_url()?,
            public_grpc: self.public_grpc.take(),
            cors_origins: mem::take(&mut self.cors_origins),
            allowed_hosts: mem::take(&mut self.allowed_hosts),
            trusted_proxies: mem::take(&mut self.trusted_proxies),
            local_only,
        })
    }

    fn identities(&mut self, purpose: Purpose, public_url: Option<&Url>) -> Result<Vec<Identity>, StartError> {
        let file = self.key_path();
        // Keys that are kept nowhere last as long as the process.
        if let (None, Purpose::Follow(earlier)) = (&file, purpose) {
            for agent in self.agents.iter_mut().filter(|agent| agent.identity.is_none()) {
                agent.identity = earlier.agent(&agent.id).map(|it| Identity::new(it.identity.key().signer.clone()));
            }
        }
        keys::identities(&self.agents, file.as_deref(), !matches!(purpose, Purpose::Check), public_url)
            .map_err(StartError::Keys)
    }
}

fn places_by_name(agents: &[Served]) -> Result<HashMap<String, usize>, StartError> {
    let mut places = HashMap::default();
    for (place, agent) in agents.iter().enumerate() {
        for (kind, name) in [("id", agent.id.as_str())].into_iter().chain(agent.identity.dids().map(|did| ("DID", did)))
        {
            if places.insert(name.to_owned(), place).is_some() {
                return Err(Settings(format!("two agents have the {kind} {name:?}")));
            }
        }
    }
    Ok(places)
}
