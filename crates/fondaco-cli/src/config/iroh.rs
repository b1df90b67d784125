//! The `[iroh]` table.

use std::net::SocketAddr;

use anyhow::Result;
use fondaco::{Iroh, Senders};
use serde::Deserialize;

use super::{auth::Allow, document::Document};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(super) struct IrohKeys {
    listen: Option<SocketAddr>,
    relays: Vec<String>,
    discovery: Option<String>,
    allow: Option<Allow>,
    key: Option<String>,
}

impl IrohKeys {
    pub(super) fn build(&self, document: &Document) -> Result<Iroh> {
        let mut settings = Iroh::default();
        (settings.listen, settings.relays, settings.key) = (self.listen, self.relays.clone(), self.key.clone());
        settings.discovery.clone_from(&self.discovery);
        settings.allow = self.allow.as_ref().map(|allow| match allow {
            Allow::Any(_) => Senders::Any,
            Allow::Listed(dids) => Senders::Listed(dids.iter().cloned().collect()),
        });
        settings.fault().map_or(Ok(settings), |(key, rule)| Err(document.mistake(&["iroh", key], rule)))
    }
}
