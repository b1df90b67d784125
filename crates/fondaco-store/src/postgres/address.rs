//! A `postgres://` URL.

use std::{fmt, net::IpAddr, path::PathBuf, str::FromStr, time::Duration};

use percent_encoding::percent_decode_str;
use tokio_postgres::{
    Config,
    config::{Host, LoadBalanceHosts, SslMode, TargetSessionAttrs},
};

use super::tls::{Check, Tls};
use crate::StoreError;

/// A PostgreSQL database and how to reach it. It never shows its password.
#[derive(Clone, PartialEq, Eq)]
pub struct Address {
    pub(super) config: Config,
    pub(super) tls: Tls,
}

impl FromStr for Address {
    type Err = StoreError;

    fn from_str(url: &str) -> Result<Self, StoreError> {
        // The driver knows nothing of certificates, so those parameters are taken out for us.
        let (start, query) = url.split_once('?').unwrap_or((url, ""));
        let (mut tls, mut mode, mut passed_on) = (Tls::default(), None, Vec::new());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (key, value) = pair.split_once('=').unwrap_or_default();
            let path = || Some(PathBuf::from(&*percent_decode_str(value).decode_utf8_lossy()));
            match key {
                "sslmode" => mode = Some(value),
                "sslrootcert" => tls.roots = path().filter(|_| value != "system"),
                "sslcert" => tls.certificate = path(),
                "sslkey" => tls.key = path(),
                _ => passed_on.push(pair),
            }
        }
        // The driver's own words could quote a piece of a password that was not escaped.
        let malformed = |_| {
            let form = "expected postgres://USER:PASSWORD@HOST:PORT/DATABASE?OPTION=VALUE, with options that are known, \
                        and with any @, /, ? or % in the password percent-encoded";
            StoreError::Location(form.into())
        };
        let mut config: Config = format!("{start}?{}", passed_on.join("&")).parse().map_err(malformed)?;
        // Either way, a piece of the password could be taken for a host or an option.
        if start.matches('@').count() > 1 || query.contains('@') {
            return Err(StoreError::Location("in a password or an option, write @ as %40 and ? as %3F".into()));
        }
        let is_local =
            config.get_hosts().iter().all(is_local) && config.get_hostaddrs().iter().all(IpAddr::is_loopback);
        let has_roots = query.split('&').any(|pair| pair.starts_with("sslrootcert="));
        let chain_if_named = if has_roots { Check::Chain } else { Check::Nothing };
        let (ssl_mode, check) = match mode {
            None if is_local && !has_roots => (SslMode::Disable, Check::Nothing),
            None | Some("verify-full") => (SslMode::Require, Check::Name),
            Some("verify-ca") => (SslMode::Require, Check::Chain),
            Some("require") => (SslMode::Require, chain_if_named),
            Some("prefer") => (SslMode::Prefer, chain_if_named),
            Some("disable") => (SslMode::Disable, Check::Nothing),
            Some(_) => {
                let modes = "sslmode is one of verify-full, verify-ca, require, prefer and disable";
                return Err(StoreError::Location(modes.into()));
            }
        };
        // Anybody can get a certificate that the system's roots vouch for.
        let check = if check == Check::Chain && tls.roots.is_none() { Check::Name } else { check };
        config.ssl_mode(ssl_mode);
        if config.get_application_name().is_none() {
            config.application_name("fondaco");
        }
        // Otherwise one silent host takes all the time that there is, on every try.
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(Duration::from_secs(2));
        }
        if config.get_target_session_attrs() == TargetSessionAttrs::ReadWrite {
            config.load_balance_hosts(LoadBalanceHosts::Random);
        }
        // The connection that listens is otherwise silent, and would not notice for hours that its peer is gone.
        config.keepalives_idle(config.get_keepalives_idle().min(Duration::from_secs(30)));
        Ok(Self { config, tls: Tls { check, ..tls } })
    }
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => name == "localhost" || name.parse().is_ok_and(|address: IpAddr| address.is_loopback()),
        Host::Unix(_) => true,
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = match self.config.get_hosts().first() {
            Some(Host::Tcp(name)) => name.as_str(),
            _ => "",
        };
        let port = self.config.get_ports().first().unwrap_or(&5432);
        write!(f, "postgres://{host}:{port}/{}", self.config.get_dbname().unwrap_or_default())
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_database_on_another_machine_must_prove_its_name_unless_the_url_says_otherwise() {
        for (rest, mode, check) in [
            ("db.example.com/a", SslMode::Require, Check::Name),
            ("localhost,db.example.com/a", SslMode::Require, Check::Name),
            ("localhost/a?hostaddr=192.0.2.1", SslMode::Require, Check::Name),
            ("127.0.0.1/a", SslMode::Disable, Check::Nothing),
            ("%2Frun%2Fpostgresql/a", SslMode::Disable, Check::Nothing),
            ("db.example.com/a?sslmode=require", SslMode::Require, Check::Nothing),
            ("db.example.com/a?sslmode=require&sslrootcert=ca.pem", SslMode::Require, Check::Chain),
            ("db.example.com/a?sslmode=verify-ca", SslMode::Require, Check::Name),
            ("db.example.com/a?sslmode=require&sslrootcert=system", SslMode::Require, Check::Name),
            ("db.example.com/a?connect_timeout=1&sslmode=disable", SslMode::Disable, Check::Nothing),
        ] {
            let address: Address = format!("postgres://user:hunter2@{rest}").parse().unwrap();
            assert_eq!((address.config.get_ssl_mode(), address.tls.check), (mode, check), "{rest}");
            assert!(!format!("{address} {address:?}").contains("hunter2"));
        }
        for password in ["a?hunter2=b", "a@hunter2", "a@b/hunter2"] {
            let error = format!("postgres://user:{password}@localhost/a").parse::<Address>().unwrap_err();
            assert!(!error.to_string().contains("hunter2"));
        }
    }
}
