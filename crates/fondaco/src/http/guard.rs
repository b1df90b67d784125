//! Where a request may come from, and what we are called there.

use std::net::{IpAddr, SocketAddr};

use axum::http::{HeaderMap, header, request::Parts};
use fondaco_protocol::{Error, ErrorKind};
use ipnet::IpNet;
use url::Url;

use super::header_text;

pub(crate) struct Guard {
    pub(crate) public_url: Option<Url>,
    pub(crate) allowed_hosts: Vec<String>,
    pub(crate) trusted_proxies: Vec<IpNet>,
    /// Nobody has said who strangers are, so only this machine may call.
    pub(crate) local_only: bool,
}

/// Whether a host name or address can only mean this machine.
pub(crate) fn is_local(host: &str) -> bool {
    address_in(host).map_or_else(|| host.eq_ignore_ascii_case("localhost"), |address| address.is_loopback())
}

fn address_in(host: &str) -> Option<IpAddr> {
    host.trim_start_matches('[').trim_end_matches(']').parse().ok().map(|address: IpAddr| address.to_canonical())
}

fn authority(head: &Parts) -> &str {
    header_text(head, header::HOST).or(head.uri.authority().map(|authority| authority.as_str())).unwrap_or_default()
}

impl Guard {
    /// Keeps a web page from driving the agent, whether from its own origin or by pointing its name at our address.
    pub(super) fn check(&self, head: &Parts, peer: Option<SocketAddr>) -> Result<(), Error> {
        let forbid = |cause| Err(Error::new(ErrorKind::Forbidden, cause));
        let authority = authority(head);
        let host = authority
            .rsplit_once(':')
            .filter(|(_, port)| port.parse::<u16>().is_ok())
            .map_or(authority, |split| split.0);
        if self.local_only && peer.is_none() {
            return forbid(
                "The caller's address is unknown; serve the router with ConnectInfo, or set Server::callers",
            );
        }
        if self.local_only && peer.is_some_and(|peer| !peer.ip().to_canonical().is_loopback()) {
            return forbid("This agent serves only its own machine until its operator sets auth.callers");
        }
        let public_host = self.public_url.as_ref().and_then(Url::host_str);
        let mut names = public_host.into_iter().chain(self.allowed_hosts.iter().map(String::as_str));
        let is_ours = is_local(host)
            || (!self.local_only && address_in(host).is_some())
            || names.any(|name| name.eq_ignore_ascii_case(host));
        if !is_ours {
            return forbid("This agent does not go by that Host; its operator can set public_url or allowed_hosts");
        }
        let is_own_origin = |origin: &str| {
            origin.split_once("://").is_some_and(|(_, named)| named.eq_ignore_ascii_case(authority))
                || self.public_url.as_ref().is_some_and(|url| url.origin().ascii_serialization() == origin)
        };
        if header_text(head, header::ORIGIN).is_some_and(|origin| !is_own_origin(origin)) {
            return forbid("This agent takes no requests from the pages of other origins");
        }
        Ok(())
    }

    /// The peer, or whoever it forwards for if it is one of our proxies.
    pub(super) fn client_address(&self, headers: &HeaderMap, peer: Option<SocketAddr>) -> Option<IpAddr> {
        let is_proxy = |address: &IpAddr| self.trusted_proxies.iter().any(|proxies| proxies.contains(address));
        let mut client = peer?.ip().to_canonical();
        if is_proxy(&client) {
            // Each proxy adds its own peer at the end, so only the end of the list can be believed.
            let lists = headers.get_all("x-forwarded-for").into_iter().rev();
            for hop in lists.flat_map(|list| list.to_str().unwrap_or_default().rsplit(',')).map(str::trim) {
                let Some(address) = address_in(hop).or(hop.parse().ok().map(|peer: SocketAddr| peer.ip())) else {
                    break;
                };
                client = address;
                if !is_proxy(&client) {
                    break;
                }
            }
        }
        Some(client)
    }

    /// Our address as callers should use it, with no slash at the end. The request must have passed [`Self::check`].
    pub(super) fn base_url(&self, head: &Parts, mount: &str) -> String {
        match &self.public_url {
            Some(url) => url.as_str().trim_end_matches('/').into(),
            None => format!("http://{}{mount}", authority(head)),
        }
    }
}
