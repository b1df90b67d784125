//! Where a request may come from, and what we are called there.

use std::net::{IpAddr, SocketAddr};

use axum::http::{HeaderMap, header, request::Parts};
use fondaco_protocol::{Error, ErrorKind};
use ipnet::IpNet;
use url::Url;

use super::{Arrival, header_text};

pub(crate) struct Guard {
    pub(crate) public_url: Option<Url>,
    pub(crate) public_grpc: Option<String>,
    pub(crate) cors_origins: Vec<String>,
    pub(crate) allowed_hosts: Vec<String>,
    pub(crate) trusted_proxies: Vec<IpNet>,
    /// Nobody has said who strangers are, so only this machine may call.
    pub(crate) local_only: bool,
}

/// What proxies and tunnels add, by which a stranger can be told from a caller on this machine.
static FORWARDING: [header::HeaderName; 3] = [
    header::FORWARDED,
    header::HeaderName::from_static("x-forwarded-for"),
    header::HeaderName::from_static("x-real-ip"),
];

/// Whether a host name or address can only mean this machine.
pub(crate) fn is_local(host: &str) -> bool {
    address_in(host).map_or_else(|| host.eq_ignore_ascii_case("localhost"), |address| address.is_loopback())
}

fn address_in(host: &str) -> Option<IpAddr> {
    host.trim_start_matches('[').trim_end_matches(']').parse().ok().map(|address: IpAddr| address.to_canonical())
}

pub(crate) fn host_of(authority: &str) -> &str {
    authority.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(authority, |(host, _)| host)
}

fn authority(head: &Parts) -> &str {
    header_text(head, header::HOST).or(head.uri.authority().map(|authority| authority.as_str())).unwrap_or_default()
}

impl Guard {
    /// Keeps a web page from driving the agent, whether from its own origin or by pointing its name at our address.
    pub(super) fn check(&self, head: &Parts, Arrival { peer, iroh, .. }: Arrival) -> Result<(), Error> {
        // No page speaks it, and who may is settled at the start.
        if iroh.is_some() {
            return Ok(());
        }
        let forbid = |cause| Err(Error::new(ErrorKind::Forbidden, cause));
        if self.local_only && peer.is_none() {
            return forbid(
                "The caller's address is unknown; serve the router with ConnectInfo, or set Server::callers",
            );
        }
        if self.local_only && peer.is_some_and(|peer| !peer.ip().to_canonical().is_loopback()) {
            return forbid("This agent serves only its own machine until its operator sets auth.callers");
        }
        if self.local_only && FORWARDING.iter().any(|name| head.headers.contains_key(name)) {
            return forbid("This agent serves nobody through a proxy until its operator sets auth.callers");
        }
        let authority = self.forwarded(head, peer, "x-forwarded-host").unwrap_or(authority(head));
        if !self.goes_by(authority) {
            return forbid("This agent does not go by that Host; its operator can set public_url or allowed_hosts");
        }
        let may_call = |origin: &str| {
            origin.split_once("://").is_some_and(|(_, named)| named.eq_ignore_ascii_case(authority))
                || self.public_url.as_ref().is_some_and(|url| url.origin().ascii_serialization() == origin)
                || self.cors_origins.iter().any(|allowed| allowed == origin)
        };
        if header_text(head, header::ORIGIN).is_some_and(|origin| !may_call(origin)) {
            return forbid("This agent takes no requests from pages of that origin; its operator can set cors_origins");
        }
        Ok(())
    }

    /// Whether our address for this request is one that the operator or the connection vouches for, and not just any.
    pub(super) fn is_own_name(&self, head: &Parts, arrival: Arrival) -> bool {
        let host = host_of(self.forwarded(head, arrival.peer, "x-forwarded-host").unwrap_or(authority(head)));
        let is_allowed = self.allowed_hosts.iter().any(|allowed| allowed == host);
        self.public_url.is_some()
            || arrival.iroh.is_some()
            || is_allowed
            || address_in(host).is_none_or(|it| it.is_loopback() || Some(it) == arrival.local)
    }

    fn goes_by(&self, authority: &str) -> bool {
        let host = host_of(authority);
        let public = self
            .public_url
            .as_ref()
            .and_then(Url::host_str)
            .into_iter()
            .chain(self.public_grpc.as_deref().map(host_of));
        is_local(host)
            || (!self.local_only && address_in(host).is_some())
            || public.chain(self.allowed_hosts.iter().map(String::as_str)).any(|name| name.eq_ignore_ascii_case(host))
    }

    fn is_proxy(&self, address: IpAddr) -> bool {
        self.trusted_proxies.iter().any(|proxies| proxies.contains(&address.to_canonical()))
    }

    /// What the nearest proxy says in a forwarding header, if it is one of ours.
    fn forwarded<'a>(&self, head: &'a Parts, peer: Option<SocketAddr>, name: &str) -> Option<&'a str> {
        peer.filter(|peer| self.is_proxy(peer.ip()))?;
        head.headers.get_all(name).into_iter().next_back()?.to_str().ok()?.rsplit(',').next().map(str::trim)
    }

    /// The peer, or whoever it forwards for if it is one of our proxies.
    pub(super) fn client_address(&self, headers: &HeaderMap, peer: Option<SocketAddr>) -> Option<IpAddr> {
        let mut client = peer?.ip().to_canonical();
        if self.is_proxy(client) {
            // Each proxy adds its own peer at the end, so only the end of the list can be believed.
            let lists = headers.get_all("x-forwarded-for").into_iter().rev();
            for hop in lists.flat_map(|list| list.to_str().unwrap_or_default().rsplit(',')).map(str::trim) {
                let Some(address) = address_in(hop).or(hop.parse().ok().map(|peer: SocketAddr| peer.ip())) else {
                    break;
                };
                client = address;
                if !self.is_proxy(client) {
                    break;
                }
            }
        }
        Some(client)
    }

    /// Our address as callers should use it, with no slash at the end. The request must have passed [`Self::check`].
    pub(super) fn base_url(&self, head: &Parts, arrival: Arrival) -> String {
        if let Some((_, address)) = arrival.iroh.filter(|_| self.public_url.is_none()) {
            return address.split('?').next().unwrap_or_default().into();
        }
        if let Some(url) = &self.public_url {
            return url.as_str().trim_end_matches('/').into();
        }
        let forwarded = |name| self.forwarded(head, arrival.peer, name);
        let is_tls = forwarded("x-forwarded-proto").map_or(arrival.is_tls, |scheme| scheme == "https");
        let authority = forwarded("x-forwarded-host").unwrap_or(authority(head));
        let prefix = forwarded("x-forwarded-prefix").filter(|prefix| prefix.starts_with('/')).unwrap_or_default();
        let (scheme, mount) = (if is_tls { "https" } else { "http" }, arrival.mount.unwrap_or_default());
        format!("{scheme}://{authority}{}{mount}", prefix.trim_end_matches('/'))
    }

    /// Many proxies and applications do not pass gRPC on, so behind one it is advertised only on the operator's word.
    pub(super) fn grpc_address(&self, head: &Parts, arrival: Arrival) -> Option<String> {
        let is_direct = self.public_url.is_none()
            && arrival.mount.is_none()
            && !arrival.peer.is_some_and(|peer| self.is_proxy(peer.ip()));
        let own = match authority(head) {
            bare if host_of(bare) == bare => format!("{bare}:{}", if arrival.is_tls { 443 } else { 80 }),
            with_port => with_port.into(),
        };
        self.public_grpc.clone().or(is_direct.then_some(own)).filter(|_| cfg!(feature = "grpc"))
    }
}
