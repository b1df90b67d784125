//! The file of private keys.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{MetadataExt, chown},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use fondaco_protocol::Micros;
use serde::{Deserialize, Serialize};

use crate::{Algorithm, Error, Identity, Result, SecretKey, Signer, secret::variable_of};

const FORMAT: u32 = 1;

/// The keys of agents and callers, by name.
pub struct Keyring {
    path: PathBuf,
    contents: Contents,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Contents {
    format: u32,
    /// The present key of each comes first.
    identities: BTreeMap<String, Vec<Entry>>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    algorithm: Algorithm,
    /// In hex.
    #[serde(skip_serializing_if = "Option::is_none")]
    secret: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pkcs11: Option<Token>,
    /// In Unix milliseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    until: Option<i64>,
}

/// A key in hardware.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Token {
    /// The PKCS#11 library.
    pub module: PathBuf,
    /// The token's label.
    pub token: String,
    /// The key's label.
    pub label: String,
    /// `env:NAME` or `file:PATH`.
    pub pin: String,
}

/// Where a new key is made.
#[derive(Clone, Debug)]
pub enum Source {
    /// In the file.
    Software(Algorithm),
    /// In a token, unless that already has a key of this label.
    Hardware(Algorithm, Token),
}

impl Keyring {
    /// Reads the file. One that is not there has no keys.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let fault = |cause: &dyn std::fmt::Display| Error(format!("{}: {cause}", path.display()));
        let contents = match fs::read_to_string(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Contents { format: FORMAT, identities: BTreeMap::new() }
            }
            Err(error) => return Err(fault(&error)),
            Ok(_) if path.metadata().is_ok_and(|it| it.mode() & 0o027 != 0) => {
                return Err(fault(&"other users can read or change it; run chmod 600 on it"));
            }
            // The parser's own words could quote a key.
            Ok(text) => serde_json::from_str(text.trim_start_matches('\u{feff}'))
                .map_err(|error| fault(&format_args!("it is not a key file, at line {}", error.line())))?,
        };
        if contents.format != FORMAT {
            return Err(fault(&format_args!("it has format {}, and this release knows {FORMAT}", contents.format)));
        }
        Ok(Self { path: path.into(), contents })
    }

    /// Reads the file, and writes it anew if `change` changes it. Nobody else does so meanwhile.
    pub fn edit(path: impl AsRef<Path>, change: impl FnOnce(&mut Self) -> Result<()>) -> Result<Self> {
        let fault = |error: io::Error| Error(format!("{}: {error}", path.as_ref().display()));
        // Through any link, which must not be replaced by a file.
        let path = fs::canonicalize(&path).or_else(|_| std::path::absolute(&path)).map_err(fault)?;
        let folder = File::open(path.parent().unwrap_or(&path)).map_err(fault)?;
        folder.lock().map_err(fault)?;
        let mut keyring = Self::read(&path)?;
        let before = keyring.contents.clone();
        change(&mut keyring)?;
        if keyring.contents != before {
            keyring.write().and_then(|()| folder.sync_all()).map_err(fault)?;
        }
        Ok(keyring)
    }

    fn write(&self) -> io::Result<()> {
        // It is made for this user alone.
        let mut file = tempfile::NamedTempFile::new_in(self.folder())?;
        if let Ok(old) = self.path.metadata() {
            // So that a rotation under sudo does not lock the server out.
            let _ = chown(file.path(), Some(old.uid()), Some(old.gid()));
            file.as_file().set_permissions(old.permissions())?;
        }
        writeln!(file, "{}", serde_json::to_string_pretty(&self.contents)?)?;
        file.as_file().sync_all()?;
        Ok(file.persist(&self.path).map(drop)?)
    }

    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    /// The names that it has keys for.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.contents.identities.keys().map(String::as_str)
    }

    /// Whether it has a key for this name.
    pub fn has(&self, name: &str) -> bool {
        self.contents.identities.contains_key(name)
    }

    /// The variables that it reads PINs from.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.contents.identities.values().flatten().filter_map(|entry| variable_of(&entry.pkcs11.as_ref()?.pin))
    }

    /// Makes the first key of a name.
    pub fn create(&mut self, name: &str, source: Source) -> Result<()> {
        if self.has(name) {
            return Err(Error(format!("{name} already has a key; rotate it instead")));
        }
        let entry = self.make(source)?;
        self.contents.identities.insert(name.into(), vec![entry]);
        Ok(())
    }

    /// Makes a new key for a name. No old one stays valid for longer than `grace`, and those past theirs are deleted.
    pub fn rotate(&mut self, name: &str, source: Source, grace: Duration) -> Result<()> {
        let old = self.contents.identities.get(name).ok_or_else(|| Error(format!("{name} has no key yet")))?;
        if matches!(&source, Source::Hardware(_, token) if old.iter().any(|it| it.pkcs11.as_ref() == Some(token))) {
            return Err("the new key needs a label of its own".into());
        }
        let now = Micros::now().0 / 1000;
        let end = now.saturating_add(grace.as_millis().try_into().unwrap_or(i64::MAX));
        let retired =
            old.iter().map(|entry| Entry { until: Some(entry.until.unwrap_or(end).min(end)), ..entry.clone() });
        let entries = [self.make(source)?].into_iter().chain(retired.filter(|entry| entry.until > Some(now))).collect();
        self.contents.identities.insert(name.into(), entries);
        Ok(())
    }

    /// How a name's present key was made.
    pub fn source_of(&self, name: &str) -> Option<Source> {
        let Entry { algorithm, pkcs11, .. } = self.contents.identities.get(name)?.first()?.clone();
        Some(pkcs11.map_or(Source::Software(algorithm), |token| Source::Hardware(algorithm, token)))
    }

    /// The identity of a name, under its `did:key`.
    pub fn identity(&self, name: &str) -> Result<Identity> {
        let fault = |cause| Error(format!("{}: {name}: {cause}", self.path.display()));
        let entries = self.contents.identities.get(name).and_then(|entries| entries.split_first());
        let (present, old) = entries.ok_or_else(|| fault(Error::from("it has no key")))?;
        let mut identity = Identity::new(self.signer(present).map_err(fault)?);
        for entry in old {
            let until = Micros(entry.until.unwrap_or(0).saturating_mul(1000));
            if Micros::now() < until {
                identity = identity.with_old_key(self.signer(entry).map_err(fault)?, until);
            }
        }
        Ok(identity)
    }

    fn make(&self, source: Source) -> Result<Entry> {
        Ok(match source {
            Source::Software(algorithm) => {
                let secret = Some(hex::encode(SecretKey::generate(algorithm).reveal()));
                Entry { algorithm, secret, pkcs11: None, until: None }
            }
            Source::Hardware(algorithm, token) => {
                if !["env:", "file:"].iter().any(|start| token.pin.starts_with(start)) {
                    return Err(
                        "give the PIN as env:NAME or file:PATH, so that it is not written in the key file".into()
                    );
                }
                self.hardware(algorithm, &token, true)?;
                Entry { algorithm, secret: None, pkcs11: Some(token), until: None }
            }
        })
    }

    fn signer(&self, entry: &Entry) -> Result<Arc<dyn Signer>> {
        match (&entry.pkcs11, entry.secret.as_ref().and_then(|secret| hex::FromHex::from_hex(secret).ok())) {
            (Some(token), _) => self.hardware(entry.algorithm, token, false),
            (None, Some(bytes)) => Ok(Arc::new(SecretKey::new(entry.algorithm, &bytes)?)),
            (None, None) => Err("its secret is not 32 bytes in hex".into()),
        }
    }

    #[cfg(feature = "pkcs11")]
    fn hardware(&self, algorithm: Algorithm, token: &Token, may_generate: bool) -> Result<Arc<dyn Signer>> {
        let pin = crate::secret::resolve(&token.pin, self.folder()).map_err(Error)?;
        Ok(Arc::new(crate::pkcs11::HardwareKey::open(algorithm, token, pin, may_generate)?))
    }

    #[cfg(not(feature = "pkcs11"))]
    fn hardware(&self, _: Algorithm, _: &Token, _: bool) -> Result<Arc<dyn Signer>> {
        Err("this build has no PKCS#11; turn on the feature pkcs11".into())
    }
}
