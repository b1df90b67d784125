//! The one way out to addresses that strangers choose. It reaches no private address unless that is allowed.

use std::{
    net::{IpAddr, Ipv4Addr},
    str::FromStr,
    sync::{Arc, LazyLock, OnceLock},
    time::Duration,
};

use ipnet::IpNet;
use reqwest::{
    Client, ClientBuilder, RequestBuilder,
    dns::{Addrs, Name, Resolve, Resolving},
    redirect::Policy,
};
use url::{Host, Url};

/// What is not the public internet, from the IANA registries of special addresses.
static PRIVATE: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    let networks = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.0.2.0/24 \
                    192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 \
                    ::/3 2001::/23 2001:db8::/32 2002::/16 3fff::/20 4000::/2 8000::/1";
    networks.split(' ').map(|network| network.parse().expect("these are networks")).collect()
});

/// A private destination that callers may name: an address, a network or a host name.
#[derive(Clone, Debug)]
pub struct Destination(Allowed);

#[derive(Clone, Debug)]
enum Allowed {
    Network(IpNet),
    Name(String),
}

impl FromStr for Destination {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match (text.parse().or(text.parse::<IpAddr>().map(IpNet::from)), Host::parse(text)) {
            (Ok(network), _) => Ok(Self(Allowed::Network(network))),
            (_, Ok(Host::Domain(name))) if !name.contains('*') => Ok(Self(Allowed::Name(name))),
            _ => Err(format!("{text:?} is not an address, a network or a bare host name")),
        }
    }
}

#[derive(Clone)]
struct Guard(Arc<[Destination]>);

impl Guard {
    fn allows(&self, name: Option<&str>, address: IpAddr) -> bool {
        let address = match address.to_canonical() {
            // A NAT64 gateway would pass this on to the IPv4 address inside it.
            IpAddr::V6(v6) if v6.segments().starts_with(&[0x64, 0xff9b, 0, 0, 0, 0]) => {
                Ipv4Addr::from(v6.to_bits() as u32).into()
            }
            other => other,
        };
        let is_allowed = |Destination(allowed): &Destination| match allowed {
            Allowed::Network(network) => network.contains(&address),
            Allowed::Name(allowed) => name == Some(allowed),
        };
        !PRIVATE.iter().any(|network| network.contains(&address)) || self.0.iter().any(is_allowed)
    }
}

/// Checks the very addresses that are connected to, so a name cannot answer one way for a check and another for use.
struct GuardedResolver(Guard, Arc<dyn Resolve>);

impl Resolve for GuardedResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let (guard, host) = (self.0.clone(), name.as_str().to_owned());
        let found = self.1.resolve(name);
        Box::pin(async move {
            let allowed: Vec<_> = found.await?.filter(|address| guard.allows(Some(&host), address.ip())).collect();
            if allowed.is_empty() {
                Err("its address is private".into())
            } else {
                Ok(Box::new(allowed.into_iter()) as Addrs)
            }
        })
    }
}

struct SystemResolver;

impl Resolve for SystemResolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move { Ok(Box::new(tokio::net::lookup_host((name.as_str().to_owned(), 0)).await?) as Addrs) })
    }
}

/// Makes requests to URLs that strangers choose.
pub struct Outbound {
    guard: Guard,
    resolver: Arc<dyn Resolve>,
    /// Made when it is first needed, since it loads the system's certificates.
    client: OnceLock<Result<Client, String>>,
}

impl Outbound {
    /// One that also reaches these private destinations.
    pub fn new(allowed: Vec<Destination>) -> Self {
        Self { guard: Guard(allowed.into()), resolver: Arc::new(SystemResolver), client: OnceLock::new() }
    }

    /// Reads a URL, and refuses it if that can be done without a lookup.
    pub fn check(&self, url: &str) -> Result<Url, &'static str> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("expected an http:// or https:// URL")?;
        let is_allowed = match url.host() {
            Some(Host::Ipv4(address)) => self.guard.allows(None, address.into()),
            Some(Host::Ipv6(address)) => self.guard.allows(None, address.into()),
            Some(Host::Domain(name @ "localhost")) => self.guard.allows(Some(name), Ipv4Addr::LOCALHOST.into()),
            _ => true,
        };
        is_allowed.then_some(url).ok_or("the address is private, and has not been allowed")
    }

    /// For a client that follows no redirect and uses no proxy, either of which could lead past the guard.
    /// An address that is written in a URL is never looked up, so [`check`](Self::check) each URL too.
    pub(crate) fn builder(&self) -> ClientBuilder {
        let resolver = GuardedResolver(self.guard.clone(), self.resolver.clone());
        Client::builder().dns_resolver(resolver).redirect(Policy::none()).no_proxy()
    }

    /// A guarded POST.
    pub fn post(&self, url: &str, timeout: Duration) -> Result<RequestBuilder, String> {
        let build =
            || self.builder().pool_idle_timeout(Duration::from_secs(4)).build().map_err(|error| format!("{error:?}"));
        Ok(self.client.get_or_init(build).as_ref()?.post(self.check(url)?).timeout(timeout))
    }
}

#[cfg(test)]
mod tests {
    use std::{net::SocketAddr, sync::Mutex};

    use super::*;

    #[test]
    fn every_spelling_of_a_private_address_is_refused() {
        let outbound = Outbound::new(vec!["10.1.0.0/16".parse().unwrap()]);
        let private = "127.1 0x7f000001 2130706433 0 localhost LOCALHOST 10.2.0.1 172.31.0.1 192.168.0.1 169.254.1.1 100.64.0.1 \
                       [::1] [::] [::ffff:127.0.0.1] [64:ff9b::7f00:1] [2002:7f00:1::] [fd00::1] [fe80::1]";
        for host in private.split(' ') {
            assert!(outbound.check(&format!("http://{host}/")).is_err(), "{host}");
        }
        for host in ["10.1.2.3", "[::ffff:10.1.2.3]", "11.0.0.1", "[2a00::1]", "[64:ff9b::b00:1]", "hooks.example"] {
            assert!(outbound.check(&format!("https://{host}/")).is_ok(), "{host}");
        }
        assert!(outbound.check("file:///etc/hosts").is_err());
    }

    /// Gives each of its answers once.
    struct Fickle(Mutex<Vec<[u8; 4]>>);

    impl Resolve for Fickle {
        fn resolve(&self, _: Name) -> Resolving {
            let address = SocketAddr::from((self.0.lock().unwrap().remove(0), 0));
            Box::pin(async move { Ok(Box::new([address].into_iter()) as Addrs) })
        }
    }

    #[tokio::test]
    async fn a_name_that_changes_its_answer_gets_no_connection() {
        let allowed = std::net::TcpListener::bind("127.0.0.2:0").unwrap();
        let port = allowed.local_addr().unwrap().port();
        let private = std::net::TcpListener::bind(("127.0.0.3", port)).unwrap();
        let resolver = Arc::new(Fickle(Mutex::new(vec![[127, 0, 0, 2], [127, 0, 0, 3]])));
        let outbound = Outbound { resolver, ..Outbound::new(vec!["127.0.0.2".parse().unwrap()]) };
        for (listener, is_reached) in [(allowed, true), (private, false)] {
            let request = outbound.post(&format!("http://hooks.test:{port}/"), Duration::from_millis(300)).unwrap();
            request.send().await.unwrap_err();
            listener.set_nonblocking(true).unwrap();
            assert_eq!(listener.accept().is_ok(), is_reached);
        }
    }
}
