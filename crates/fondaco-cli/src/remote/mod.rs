//! `fondaco card`, `call` and `task`: other agents, from the command line.

pub(crate) mod call;
pub(crate) mod card;
mod files;
mod paying;
mod screen;
mod shown;
pub(crate) mod task;

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Error, Result, bail};
use fondaco::{
    TaskState,
    client::{self, Binding, Client, RemoteAgent},
    identity::{Identity, Keyring, secret::resolve},
    protocol::ErrorKind,
};

pub(crate) use self::screen::{harmless, say, say_json};

/// How a command ended. 2 is for a wrong command line.
#[derive(Clone, Copy)]
pub(crate) enum Exit {
    Done = 0,
    Error = 1,
    Failed = 3,
    Refused = 4,
    Unreachable = 5,
    Paused = 6,
    Canceled = 7,
    Replaced = 8,
    Untrusted = 9,
    Unpaid = 10,
    Interrupted = 130,
}

impl Exit {
    fn of_state(state: TaskState) -> Self {
        match state {
            TaskState::Failed => Self::Failed,
            TaskState::Rejected => Self::Refused,
            TaskState::Canceled => Self::Canceled,
            TaskState::InputRequired | TaskState::AuthRequired => Self::Paused,
            _ => Self::Done,
        }
    }

    pub(crate) fn of_error(error: &Error) -> Self {
        match error.downcast_ref() {
            Some(client::Error::Refused(refusal)) => match (refusal.kind, refusal.status) {
                (Some(ErrorKind::Unavailable), _) | (_, 429 | 502..=504) | (None, 500..) => Self::Unreachable,
                _ => Self::Refused,
            },
            Some(client::Error::Unusable(_)) | None => Self::Error,
            Some(client::Error::Untrusted(_)) => Self::Untrusted,
            Some(client::Error::Unpaid(_)) => Self::Unpaid,
            Some(_) => Self::Unreachable,
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        (exit as u8).into()
    }
}

/// Which agent, and how to reach it.
#[derive(clap::Args)]
pub(crate) struct Target {
    /// The agent's URL, its card's, or its iroh address
    url: String,
    /// Print JSON, one value on each line
    #[arg(long)]
    json: bool,
    /// Send a header, as 'Name: value'. The value may be env:NAME or file:PATH
    #[arg(long, short = 'H')]
    header: Vec<String>,
    /// Send a bearer token. Write env:NAME or file:PATH to keep it out of the process list
    #[arg(long)]
    token: Option<String>,
    /// Go on only if a key of this DID has signed the card
    #[arg(long, value_name = "DID")]
    issuer: Option<String>,
    /// Take this as a key of the issuer, which need then not be resolvable: a did:key, or hex
    #[arg(long, value_name = "KEY", requires = "issuer")]
    pin: Vec<fondaco::identity::PublicKey>,
    /// Sign requests, where the card asks for that, with the key in this file. `fondaco key create --keys FILE` makes one
    #[arg(long, value_name = "FILE")]
    sign: Option<PathBuf>,
    /// Which of the file's keys [default: the only one]
    #[arg(long = "as", value_name = "NAME", requires = "sign")]
    signer: Option<String>,
    /// Sign as this DID, and not as the key's did:key
    #[arg(long, requires = "sign")]
    did: Option<String>,
    /// Use only this binding
    #[arg(long, value_parser = ["jsonrpc", "rest", "grpc", "entrypoints"])]
    binding: Option<String>,
    /// Trust the authorities in this PEM file too
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Follow the card to this private address, network or host
    #[arg(long, value_name = "DESTINATION")]
    allow: Vec<client::Destination>,
    /// Give up after this long. The task goes on
    #[arg(long, default_value = "1h", value_parser = humantime_serde::re::humantime::parse_duration)]
    timeout: Duration,
}

impl Target {
    async fn discover(&self) -> Result<RemoteAgent> {
        self.discover_with(&self.client()?).await
    }

    async fn discover_with(&self, client: &Client) -> Result<RemoteAgent> {
        Ok(match &self.issuer {
            Some(issuer) => client.discover_signed_by(&self.url, issuer).await,
            None => client.discover(&self.url).await,
        }?)
    }

    fn client(&self) -> Result<Client> {
        let mut builder = Client::builder().timeout(self.timeout).silence(self.timeout.min(Duration::from_mins(1)));
        builder =
            self.allow.iter().cloned().fold(builder, |builder, allowed| builder.allow_private_destination(allowed));
        builder = match self.binding.as_deref() {
            Some("jsonrpc") => builder.bindings([Binding::JsonRpc]),
            Some("rest") => builder.bindings([Binding::Rest]),
            Some("entrypoints") => builder.bindings([Binding::Entrypoints]),
            Some(_) => builder.bindings([Binding::Grpc]),
            None => builder,
        };
        if let Some(path) = &self.ca {
            builder = builder.trust(&std::fs::read(path).with_context(|| path.display().to_string())?)?;
        }
        let secret = |written: &str| resolve(written.trim(), Path::new("")).map_err(Error::msg);
        let issuer = self.issuer.as_deref();
        builder = self.pin.iter().fold(builder, |builder, key| builder.pin(issuer.unwrap_or_default(), key.clone()));
        let mut client = builder.build();
        if let Some(path) = &self.sign {
            client = client.with_identity(self.identity(path)?);
        }
        for header in &self.header {
            let (name, value) = header.split_once(':').context("a header is written as 'Name: value'")?;
            client = client.with_header(name.trim(), &secret(value)?)?;
        }
        if let Some(token) = &self.token {
            client = client.with_bearer(&secret(token)?)?;
        }
        Ok(client)
    }

    fn identity(&self, path: &Path) -> Result<Identity> {
        let identity = identity_in(path, self.signer.as_deref())?;
        Ok(self.did.as_ref().map_or(Ok(identity.clone()), |did| identity.named(did))?)
    }
}

/// The key of this name in a key file, or else its only one.
pub(crate) fn identity_in(path: &Path, name: Option<&str>) -> Result<Identity> {
    let keyring = Keyring::read(path)?;
    match (name, &Vec::from_iter(keyring.names())[..]) {
        (Some(name), _) | (None, &[name]) => Ok(keyring.identity(name)?),
        (None, []) => bail!("{} has no key; make one with: fondaco key create --keys FILE", path.display()),
        (None, several) => bail!("choose a key with --as: {}", several.join(", ")),
    }
}
