//! `fondaco key wallet`.

use std::{fs::OpenOptions, io::Write, os::unix::fs::OpenOptionsExt, path::Path};

use anyhow::{Context, Result};
use fondaco::pay::evm::Key;

use crate::{config::read_wallet, remote::say};

const BUDGET: &str = r#"
# Until it has `per_period` or `total`, each payment needs your yes on a terminal.
[budget]
per_payment = "$0.10"
# per_period = "$1"
# period = "1day"
# total = "$20"
"#;

pub(super) fn show_or_create(path: &Path) -> Result<()> {
    if !path.exists() {
        let create = || {
            let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?;
            write!(file, "key = \"{}\"\n{BUDGET}", Key::generate().reveal()).and_then(|()| file.sync_all())
        };
        create().with_context(|| path.display().to_string())?;
        eprintln!("{} has the only copy of the key. Its address is:", path.display());
    }
    Ok(say(&read_wallet(path)?.key.address().to_string())?)
}
