//! A buyer's wallet file, and the file of what its user has spent.

use std::{
    collections::BTreeMap,
    fs::DirBuilder,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use fondaco::{
    client::Wallet,
    identity::{
        Identity,
        secret::{locate, resolve},
    },
    pay::{
        Budget, Ledger, Network,
        ap2::Grant,
        evm::{Key, Payer, parse_address},
    },
};
use serde::Deserialize;
use url::Url;

use super::document::Document;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WalletKeys {
    key: String,
    #[serde(default)]
    budget: Budget,
    /// Nodes, by network.
    #[serde(default)]
    rpc: BTreeMap<Network, String>,
    mandate: Option<MandateKeys>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with grant and keys")]
struct MandateKeys {
    grant: PathBuf,
    keys: PathBuf,
    name: Option<String>,
}

#[derive(Clone)]
pub(crate) struct WalletFile {
    pub(crate) key: Key,
    pub(crate) budget: Budget,
    pub(crate) nodes: Vec<(Network, Url)>,
    pub(crate) mandate: Option<(Grant, Identity)>,
}

impl WalletFile {
    pub(crate) fn into_wallet(self, book: Ledger) -> Wallet {
        let wallet = Wallet::new(Payer::new(self.key, self.nodes), self.budget, book);
        self.mandate.into_iter().fold(wallet, |wallet, (grant, agent)| wallet.bound_by(grant, agent))
    }
}

pub(crate) fn read_wallet(path: &Path) -> Result<WalletFile> {
    let document = Document::read(path)?;
    let WalletKeys { key, mut budget, rpc, mandate } = document.parse()?;
    if budget.period.is_some_and(|period| period.is_zero() || budget.per_period.is_none()) {
        return Err(document.mistake(&["budget", "period"], "it must be above zero, and goes with `per_period`"));
    }
    // As a URL has it, since that is what it is compared with.
    for host in budget.hosts.iter_mut().flatten() {
        let (wildcard, name) = host.trim().strip_prefix("*.").map_or(("", host.trim()), |name| ("*.", name));
        let expected = "expected names such as \"api.example.com\", with no scheme or port";
        let name = url::Host::parse(name).map_err(|_| document.mistake(&["budget", "hosts"], expected))?;
        *host = format!("{wildcard}{name}");
    }
    budget.recipients.iter_mut().flatten().for_each(|it| *it = it.trim().into());
    let mut addresses = budget.recipients.iter().flatten().filter(|it| it.starts_with("0x"));
    if let Some(fault) = addresses.find_map(|it| parse_address(it).err()) {
        return Err(document.mistake(&["budget", "recipients"], fault));
    }
    let key = resolve(&key, document.folder()).and_then(|key| Ok(key.parse()?));
    let node = |(network, url): (Network, String)| {
        let url = resolve(&url, document.folder()).and_then(|url| web_url(&url));
        Ok((network, url.map_err(|fault| document.mistake(&["rpc"], fault))?))
    };
    let mandate = mandate
        .map(|keys| keys.read(document.folder()).map_err(|fault| document.mistake(&["mandate"], format!("{fault:#}"))));
    Ok(WalletFile {
        key: key.map_err(|fault| document.mistake(&["key"], fault))?,
        budget,
        nodes: rpc.into_iter().map(node).collect::<Result<_>>()?,
        mandate: mandate.transpose()?,
    })
}

/// The text may be a secret, so a mistake does not quote it.
pub(crate) fn web_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or("expected an http:// or https:// URL".into())
}

impl MandateKeys {
    fn read(&self, folder: &Path) -> Result<(Grant, Identity)> {
        let text = resolve(&format!("file:{}", self.grant.display()), folder).map_err(anyhow::Error::msg)?;
        let grant = serde_json::from_str(&text).context("the grant is not what `fondaco key mandate` prints")?;
        Ok((grant, crate::remote::identity_in(&locate(folder, &self.keys), self.name.as_deref())?))
    }
}

/// One for each user, whatever the wallet and the folder, so that no new file starts a budget afresh.
pub(crate) async fn open_spending() -> Result<Ledger> {
    let state = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let state =
        state.or_else(|| Some(std::env::home_dir()?.join(".local/state"))).context("there is no home folder")?;
    let folder = state.join("fondaco");
    DirBuilder::new().recursive(true).mode(0o700).create(&folder).with_context(|| folder.display().to_string())?;
    Ok(Ledger::open_or_create(folder.join("spending.db").to_str().context("the home folder's path is not UTF-8")?)
        .await?)
}
