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
            let agents = lacking(keyring);
            agents.iter().try_for_each(|agent| keyring.create(&agent.id, Source::Software(Algorithm::default())))?;
            tracing::info!(
                agents = agents.len(),
                "new keys are in {}; keep it, and give it to every replica",
                file.display()
            );
            Ok(())
        };
        keyring = Some(Keyring::edit(file, add)?);
    }
    let identity = |agent: &Agent| {
        let identity = match (&agent.identity, keyring.as_ref().filter(|keyring| keyring.has(&agent.id))) {
            (Some(own), _) => own.clone(),
            (None, Some(keyring)) => keyring.identity(&agent.id)?,
            (None, None) => Identity::generate(Algorithm::default()),
        };
        match agent.did.as_deref() {
            Some("web") => identity.named(&web_did(public_url.map(Url::as_str), &agent.id)?),
            Some(did) => identity.named(did),
            None => Ok(identity),
        }
    };
    agents.iter().map(identity).collect()
}

/// The `did:web` that an agent has at a public URL.
pub fn web_did(public_url: Option<&str>, agent: &str) -> Result<String> {
    let url = public_url.and_then(|url| Url::parse(url).ok()).filter(|url| url.scheme() == "https");
    let url = url.ok_or(r#"did = "web" needs a public_url that starts with https://"#)?;
    Ok(did::of_web(url.authority(), &format!("{}/agents/{agent}", url.path().trim_end_matches('/'))))
}
