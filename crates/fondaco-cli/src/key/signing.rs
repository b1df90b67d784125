//! Creating, showing and rotating signing keys.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use fondaco::{
    Agent,
    identity::{Algorithm, Keyring, Source, Token},
    protocol::Timestamp,
};
use humantime_serde::re::humantime::parse_duration;
use serde_json::json;

use crate::{
    config::{Config, Sources},
    remote::{say, say_json},
};

#[derive(clap::Args)]
struct Which {
    /// The agent's id, or any name for a caller's key [default: the only one]
    name: Option<String>,
    /// The key file [default: the server's]
    #[arg(long, value_name = "FILE")]
    keys: Option<PathBuf>,
    #[command(flatten)]
    sources: Sources,
}

#[derive(clap::Args)]
pub(crate) struct Show {
    #[command(flatten)]
    which: Which,
    /// Print JSON, one name on each line
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub(crate) struct NewKey {
    #[command(flatten)]
    which: Which,
    /// ed25519, p256 or secp256k1 [default: that of the old key, or ed25519]
    #[arg(long)]
    algorithm: Option<Algorithm>,
    /// Keep the key in hardware, which this PKCS#11 library reaches
    #[arg(long, value_name = "LIBRARY", requires_all = ["token", "pin"])]
    pkcs11: Option<PathBuf>,
    /// The token's label
    #[arg(long, requires = "pkcs11")]
    token: Option<String>,
    /// Where the token's PIN is: env:NAME or file:PATH
    #[arg(long, requires = "pkcs11")]
    pin: Option<String>,
    /// Use the token's key of this label, which is made if it is not there [default: a new one]
    #[arg(long)]
    label: Option<String>,
}

#[derive(clap::Args)]
pub(crate) struct Rotation {
    #[command(flatten)]
    new: NewKey,
    /// How long old keys stay valid. Give 0s for one that has leaked
    #[arg(long, default_value = "7d", value_parser = parse_duration)]
    grace: Duration,
}

impl Which {
    /// The key file, and the configuration that names its DIDs.
    fn locate(&self) -> Result<(PathBuf, Config)> {
        if let Some(path) = &self.keys {
            return Ok((path.clone(), Config::default()));
        }
        let config = self.sources.read_config_if_any()?;
        let path = config.key_file(&self.sources.store(&config)?);
        Ok((path.context("a server whose store is in memory keeps no keys, unless its file sets `keys`")?, config))
    }

    fn name_among(&self, names: &[&str]) -> Result<String> {
        match (&self.name, names) {
            (Some(name), _) if let Some(fault) = Agent::id_fault(name) => bail!(fault),
            (Some(name), _) => Ok(name.clone()),
            (None, []) => Ok("caller".into()),
            (None, [only]) => Ok((*only).into()),
            (None, several) => bail!("name one of: {}", several.join(", ")),
        }
    }
}

impl NewKey {
    /// A key in hardware is followed by another there.
    fn source(&self, name: &str, old: Option<Source>) -> Result<Source> {
        let label = self.label.clone().unwrap_or_else(|| format!("fondaco-{name}-{:08x}", rand::random::<u32>()));
        let (old_algorithm, old_token) = match old {
            Some(Source::Hardware(algorithm, token)) => (algorithm, Some(token)),
            Some(Source::Software(algorithm)) => (algorithm, None),
            None => (Algorithm::default(), None),
        };
        let algorithm = self.algorithm.unwrap_or(old_algorithm);
        Ok(match (self.pkcs11.clone().zip(self.token.clone().zip(self.pin.clone())), old_token) {
            (Some((module, (token, pin))), _) => Source::Hardware(algorithm, Token { module, token, label, pin }),
            (None, Some(token)) => Source::Hardware(algorithm, Token { label, ..token }),
            (None, None) if self.label.is_some() => bail!("--label goes with --pkcs11"),
            (None, None) => Source::Software(algorithm),
        })
    }
}

pub(super) fn create(new: &NewKey) -> Result<()> {
    let (path, config) = new.which.locate()?;
    let name = new.which.name_among(&config.agent_ids())?;
    let source = new.source(&name, None)?;
    describe(&Keyring::edit(&path, |keyring| keyring.create(&name, source))?, &name, &config, false)
}

pub(super) fn rotate(Rotation { new, grace }: &Rotation) -> Result<()> {
    let (path, config) = new.which.locate()?;
    let keyring = Keyring::read(&path)?;
    let name = new.which.name_among(&Vec::from_iter(keyring.names()))?;
    let source = new.source(&name, keyring.source_of(&name))?;
    describe(&Keyring::edit(&path, |keyring| keyring.rotate(&name, source, *grace))?, &name, &config, false)
}

pub(super) fn show(Show { which, json }: &Show) -> Result<()> {
    let (path, config) = which.locate()?;
    let keyring = Keyring::read(&path)?;
    let names = which.name.as_deref().map_or_else(|| Vec::from_iter(keyring.names()), |name| vec![name]);
    ensure!(!names.is_empty(), "{} has no key yet; `fondaco serve` or `fondaco key create` makes one", path.display());
    names.into_iter().try_for_each(|name| describe(&keyring, name, &config, *json))
}

fn describe(keyring: &Keyring, name: &str, config: &Config, as_json: bool) -> Result<()> {
    let identity = keyring.identity(name)?;
    let identity = config.did_of(name)?.map_or(Ok(identity.clone()), |did| identity.named(&did))?;
    let keys = identity.keys().map(|key| (key.signer.public_key(), key.until.map(Timestamp::from)));
    if as_json {
        let keys = keys.map(|(key, until)| json!({"key": key.to_string(), "jwk": key.to_jwk(), "until": until}));
        return say_json(&json!({"name": name, "did": identity.did(), "keys": Vec::from_iter(keys)}));
    }
    say(&format!("{name}: {}", identity.did()))?;
    for (key, until) in keys {
        say(&format!(
            "  {:<9} {key}{}",
            key.algorithm().curve(),
            until.map(|end| format!(" until {end}")).unwrap_or_default()
        ))?;
    }
    Ok(())
}
