//! A buyer's wallet file, and the file of what its user has spent.

use std::{
    fs::DirBuilder,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use fondaco::{
    identity::secret::resolve,
    pay::{Budget, Ledger, evm::Key},
};
use serde::Deserialize;

use super::document::Document;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WalletKeys {
    key: String,
    #[serde(default)]
    budget: Budget,
}

pub(crate) fn read_wallet(path: &Path) -> Result<(Key, Budget)> {
    let document = Document::read(path)?;
    let WalletKeys { key, budget } = document.parse()?;
    if budget.period.is_some_and(|period| period.is_zero() || budget.per_period.is_none()) {
        return Err(document.mistake(&["budget", "period"], "it must be above zero, and goes with `per_period`"));
    }
    let key = resolve(&key, document.folder()).and_then(|key| Ok(key.parse()?));
    Ok((key.map_err(|fault| document.mistake(&["key"], fault))?, budget))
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
