//! The `[mesh]` table, and an agent's `remotes` and `exports`.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use anyhow::Result;
use fondaco::{
    Agent, Turn,
    identity::secret::resolve,
    mesh::{LONGEST_CHAIN, Mesh, Protocol, Remote},
    pay::Money,
};
use serde::Deserialize;

use super::{document::Document, read_wallet};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(super) struct MeshKeys {
    peers: BTreeMap<String, PeerKeys>,
    max_hops: Option<usize>,
    must_sign: bool,
    pub(super) wallet: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a DID or a public key, or a list of them")]
enum PeerKeys {
    One(String),
    Several(Vec<String>),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, as in [agents.NAME.remotes.NAME]")]
pub(super) struct RemoteKeys {
    url: String,
    application: String,
    skill: String,
    protocol: Option<Protocol>,
    input_schema: Option<PathBuf>,
    output_schema: Option<PathBuf>,
    price: Option<Money>,
    budget: Option<Money>,
    #[serde(default, with = "humantime_serde")]
    timeout: Option<Duration>,
    used_by: Option<Vec<String>>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    #[serde(default)]
    turn_headers: BTreeMap<String, TurnValue>,
}

/// Something of the calling turn, for a header.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
enum TurnValue {
    Tenant,
    Owner,
    Conversation,
    OfCaller(String),
}

impl TryFrom<String> for TurnValue {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Ok(match &*text {
            "tenant" => Self::Tenant,
            "owner" => Self::Owner,
            "conversation" => Self::Conversation,
            other => Self::OfCaller(
                other.strip_prefix("values.").ok_or("expected tenant, owner, conversation or values.NAME")?.into(),
            ),
        })
    }
}

impl TurnValue {
    fn of(&self, turn: &Turn) -> Option<String> {
        let value = match self {
            Self::Tenant => turn.tenant().into(),
            Self::Owner => turn.owner().into(),
            Self::Conversation => turn.conversation_key(),
            Self::OfCaller(name) => {
                turn.caller_values().get(name).map(|it| it.parse().unwrap_or_else(|_| it.as_str().to_owned()))?
            }
        };
        Some(value).filter(|value: &String| !value.is_empty())
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with version and skills")]
pub(super) struct ExportKeys {
    pub(super) version: String,
    pub(super) skills: Vec<String>,
}

impl MeshKeys {
    pub(super) fn build(&self, document: &Document) -> Result<Mesh> {
        let mut mesh = Mesh::new();
        for (name, keys) in &self.peers {
            let keys = match keys {
                PeerKeys::One(key) => std::slice::from_ref(key),
                PeerKeys::Several(keys) => keys,
            };
            for written in keys {
                let key =
                    resolve(written, document.folder()).and_then(|key| Mesh::key_fault(&key).map_or(Ok(key), Err));
                mesh = mesh.peer(name, key.map_err(|fault| document.mistake(&["mesh", "peers", name], fault))?);
            }
        }
        if self.max_hops.is_some_and(|hops| !(1..=LONGEST_CHAIN).contains(&hops)) {
            return Err(document.mistake(&["mesh", "max_hops"], format!("must be from 1 to {LONGEST_CHAIN}")));
        }
        set!(mesh from self: max_hops);
        if let Some(path) = &self.wallet {
            let file =
                read_wallet(&document.path_to(path)).map_err(|fault| document.mistake(&["mesh", "wallet"], fault))?;
            if !file.budget.is_set() {
                return Err(document.mistake(
                    &["mesh", "wallet"],
                    "it has no budget, and so would pay nothing; set `total` or `per_period`",
                ));
            }
            mesh = mesh.wallet(move |ledger| file.clone().into_wallet(ledger));
        }
        Ok(if self.must_sign { mesh.must_sign() } else { mesh })
    }
}

impl RemoteKeys {
    /// A remote that is only to be described needs neither its address nor its secrets.
    pub(super) fn build(&self, table: [&str; 4], document: &Document, will_be_called: bool) -> Result<Remote> {
        let mistake =
            |key: &str, fault: &dyn std::fmt::Display| document.mistake(&[&table[..], &[key]].concat(), fault);
        let secret = |key, written: &String| resolve(written, document.folder()).map_err(|fault| mistake(key, &fault));
        if let Some(fault) = Agent::id_fault(table[3]) {
            return Err(document.mistake(&table, fault));
        }
        let url = if will_be_called { secret("url", &self.url)? } else { String::new() };
        if let Some(fault) = Remote::url_fault(&url).filter(|_| will_be_called) {
            return Err(mistake("url", &fault));
        }
        let mut remote = Remote::new(table[3], url, &self.application, &self.skill);
        set!(remote from self: protocol, price, budget, timeout, used_by);
        remote =
            document.schema(&table, "input_schema", &self.input_schema)?.into_iter().fold(remote, Remote::input_schema);
        remote = document
            .schema(&table, "output_schema", &self.output_schema)?
            .into_iter()
            .fold(remote, Remote::output_schema);
        for (name, written) in self.headers.iter().filter(|_| will_be_called) {
            remote = remote.header(name, secret("headers", written)?);
        }
        for (name, value) in self.turn_headers.clone() {
            remote = remote.header_from(name, move |turn| value.of(turn));
        }
        Ok(remote)
    }
}
