//! Which addresses strangers may have us connect to: no private one, unless that is allowed.

use std::{
    net::{IpAddr, Ipv4Addr},
    str::FromStr,
    sync::LazyLock,
};

use ipnet::IpNet;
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

pub(super) struct Guard(pub(super) Vec<Destination>);

impl Guard {
    /// As far as can be told without a lookup.
    pub(super) fn may_allow(&self, url: &Url) -> bool {
        match url.host() {
            Some(Host::Ipv4(address)) => self.allows(None, address.into()),
            Some(Host::Ipv6(address)) => self.allows(None, address.into()),
            Some(Host::Domain(name @ "localhost")) => self.allows(Some(name), Ipv4Addr::LOCALHOST.into()),
            _ => true,
        }
    }

    pub(super) fn allows(&self, name: Option<&str>, address: IpAddr) -> bool {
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

#[cfg(test)]
mod tests {
    use std::{net::SocketAddr, sync::Mutex, time::Duration};

    use http::{HeaderMap, Method};

    use crate::Outbound;

    #[test]
    fn every_spelling_of_a_private_address_is_refused() {
        let outbound = Outbound::guarded(vec!["10.1.0.0/16".parse().unwrap()]);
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

    #[tokio::test]
    async fn a_name_that_changes_its_answer_gets_no_connection() {
        let allowed = std::net::TcpListener::bind("127.0.0.2:0").unwrap();
        let port = allowed.local_addr().unwrap().port();
        let private = std::net::TcpListener::bind(("127.0.0.3", port)).unwrap();
        let answers = Mutex::new(vec![[127, 0, 0, 2], [127, 0, 0, 3]]);
        let mut outbound = Outbound::guarded(vec!["127.0.0.2".parse().unwrap()]);
        outbound.dialer.resolver = Box::new(move |_, port| {
            let address = SocketAddr::from((answers.lock().unwrap().remove(0), port));
            Box::pin(async move { Ok(vec![address]) })
        });
        let (url, headers) = (format!("http://hooks.test:{port}/").parse().unwrap(), HeaderMap::new());
        for (listener, is_reached) in [(allowed, true), (private, false)] {
            let request = outbound.send(Method::POST, &url, &headers, "".into());
            assert_eq!(tokio::time::timeout(Duration::from_millis(300), request).await.is_err(), is_reached);
            listener.set_nonblocking(true).unwrap();
            assert_eq!(listener.accept().is_ok(), is_reached);
        }
    }
}
