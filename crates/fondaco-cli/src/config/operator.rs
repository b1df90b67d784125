//! `[operator]`: the port of the console.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Result;
use fondaco::identity::secret::resolve;
use serde::Deserialize;

use super::Config;

const SHORTEST_TOKEN: usize = 16;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct OperatorKeys {
    listen: Option<String>,
    token: Option<String>,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct OperatorSettings {
    pub(crate) listen: SocketAddr,
    /// Without one, each start makes its own.
    pub(crate) token: Option<String>,
}

impl Default for OperatorSettings {
    fn default() -> Self {
        Self { listen: (Ipv4Addr::LOCALHOST, 0).into(), token: None }
    }
}

impl OperatorSettings {
    pub(crate) fn parse_listen(text: &str) -> Result<SocketAddr, &'static str> {
        let address = text.replacen("localhost:", "127.0.0.1:", 1).parse::<SocketAddr>().ok();
        address
            .filter(|it| it.ip().is_loopback())
            .ok_or("expected a loopback address and a port, such as 127.0.0.1:3012")
    }
}

impl Config {
    pub(crate) fn operator(&self) -> Result<Option<OperatorSettings>> {
        let Some(OperatorKeys { listen, token }) = &self.keys.operator else { return Ok(None) };
        let mistake = |key, fault: &str| self.document.mistake(&["operator", key], fault);
        let listen = listen.as_deref().map(OperatorSettings::parse_listen).transpose();
        let listen = listen.map_err(|fault| mistake("listen", fault))?.unwrap_or(OperatorSettings::default().listen);
        let token = token.as_deref().map(|token| resolve(token, self.document.folder())).transpose();
        let token = token.map_err(|fault| mistake("token", &fault))?;
        if token.as_ref().is_some_and(|it| it.len() < SHORTEST_TOKEN || !it.bytes().all(|byte| byte.is_ascii_graphic()))
        {
            return Err(mistake(
                "token",
                &format!("expected at least {SHORTEST_TOKEN} ASCII characters, and no space"),
            ));
        }
        Ok(Some(OperatorSettings { listen, token }))
    }

    /// With TLS, the server has to be called by the name in its certificate.
    pub(crate) fn secure_url(&self) -> Option<String> {
        self.keys.tls.as_ref().and(self.keys.public_url.clone())
    }

    /// Where the file's server is, from its own machine.
    pub(crate) fn own_url(&self) -> String {
        let scheme = if self.keys.tls.is_some() { "https" } else { "http" };
        let listen = self.listen().replacen("0.0.0.0:", "localhost:", 1).replacen("[::]:", "localhost:", 1);
        self.secure_url().unwrap_or(format!("{scheme}://{listen}"))
    }
}
