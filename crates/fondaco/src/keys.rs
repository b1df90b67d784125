//! Giving each agent its identity.

use std::path::{Path, PathBuf};

use fondaco_identity::{Algorithm, Identity, Keyring, Result, Source, did};
use fondaco_store::Location;
use url::Url;

use crate::Agent;

/// The key file of a server that names none: beside its store's file, or else in `folder`. A store in memory has none.
pub fn default_key_file(store: &str, folder: &Path) -> Option<PathBuf> {
    match store.parse().ok()? {
        Location::Memory => None,
        Location::File(path) if path.extension().is_some_and(|it| it == "keys") => {
            Some(path.with_added_extension("keys"))
        }
        Location::File(path) => Some(path.with_extension("keys")),
        _ => Some(folder.join("fondaco.keys")),
    }
}

/// The identity of each agent. A key that the file lacks is made, and is added to it if `may_write`.
pub(crate) fn identities(
    agents: &[Agent],
    file: Option<&Path>,
    may_write: bool,
    public_url: Option<&Url>,
) -> Result<Vec<Identity>> {
    let lacking =
        |keyring: &Keyring| Vec::from_iter(agents.iter().filter(|it| it.identity.is_none() && !keyring.has(&it.id)));
    let mut keyring = file.map(Keyring::read).transpose()?;
    if let Some(file) =
        file.filter(|_| may_write && keyring.as_ref().is_some_and(|keyring| !lacking(keyring).is_empty()))
    {
        let add = |keyring: &mut Keyring| {
            lacking(keyring)
                .iter()
                .try_for_each(|agent| keyring.create(&agent.id, Source::Software(Algorithm::default())))
        };
        keyring = Some(Keyring::edit(file, add)?);
    }
    let identity = |(place, agent): (usize, &Agent)| {
        let identity = match (&agent.identity, keyring.as_ref().filter(|keyring| keyring.has(&agent.id))) {
            (Some(own), _) => own.clone(),
            (None, Some(keyring)) => keyring.identity(&agent.id)?,
            (None, None) => Identity::generate(Algorithm::default()),
        };
        match agent.did_among(place, public_url)? {
            Some(did) => identity.named(&did),
            None => Ok(identity),
        }
    };
    agents.iter().enumerate().map(identity).collect()
}

impl Agent {
    /// The DID that it was given, if any, when it is at this place among a server's agents.
    fn did_among(&self, place: usize, public_url: Option<&Url>) -> Result<Option<String>> {
        match self.did.as_deref() {
            Some("web") => web_did(public_url.map(Url::as_str), &self.id, place == 0).map(Some),
            other => Ok(other.map(String::from)),
        }
    }
}

/// The `did:web` that an agent has at a public URL. The first is at the root.
pub fn web_did(public_url: Option<&str>, agent: &str, is_first: bool) -> Result<String> {
    let url = public_url.and_then(|url| Url::parse(url).ok()).filter(|url| url.scheme() == "https");
    let url = url.ok_or(r#"did = "web" needs a public_url that starts with https://"#)?;
    let own = if is_first { String::new() } else { format!("/agents/{agent}") };
    Ok(did::of_web(url.authority(), &format!("{}{own}", url.path().trim_end_matches('/'))))
}
