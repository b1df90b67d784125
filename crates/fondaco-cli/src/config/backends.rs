//! The keys that say what does a skill's work.

use std::{collections::BTreeMap, num::NonZeroU8, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Error, Result};
use bytesize::ByteSize;
use fondaco::{
    Agent, Destination, Skill, Upstream,
    client::{
        Client, Outbound,
        http::{HeaderMap, HeaderName, HeaderValue},
    },
    identity::secret::resolve,
};
use tokio::time::{Instant, sleep};

use super::document::Document;
use crate::backends::{
    Schemas,
    command::Command,
    http::Endpoint,
    process::{Host, Program, Surroundings},
    worker::{Launch, Pool},
};

const WORKER_SILENCE: Duration = Duration::from_secs(30);
/// Many endpoints and agents say nothing until they are done.
const REMOTE_SILENCE: Duration = Duration::from_mins(5);
/// How long a start waits for an agent whose skills it imports, which may be starting too.
const IMPORT_PATIENCE: Duration = Duration::from_secs(15);

/// Declares a table that has the keys of a backend beside its own. Serde cannot flatten and still refuse unknown keys.
macro_rules! with_backend_keys {
    ($(#[$attribute:meta])* $visibility:vis struct $name:ident { $($field:tt)* }) => {
        $(#[$attribute])*
        $visibility struct $name {
            $($field)*
            command: Option<Vec<String>>,
            worker: Option<Vec<String>>,
            http: Option<String>,
            a2a: Option<String>,
            env: Option<BTreeMap<String, String>>,
            cwd: Option<PathBuf>,
            processes: Option<std::num::NonZeroU8>,
            headers: Option<BTreeMap<String, String>>,
            select: Option<String>,
            #[serde(with = "humantime_serde")]
            max_silence: Option<Duration>,
        }

        impl $name {
            fn backend<'a>(&'a self, table: &'a [&'a str], document: &'a Document) -> Result<Backend<'a>> {
                let Self { command, worker, http, a2a, env, cwd, processes, headers, select, max_silence, .. } = self;
                Backend { table, document, command, worker, http, a2a, env, cwd, processes, headers, select, max_silence }
                    .checked()
            }
        }
    };
}
pub(super) use with_backend_keys;

/// The backend keys of one table.
pub(super) struct Backend<'a> {
    pub(super) table: &'a [&'a str],
    pub(super) document: &'a Document,
    pub(super) command: &'a Option<Vec<String>>,
    pub(super) worker: &'a Option<Vec<String>>,
    pub(super) http: &'a Option<String>,
    pub(super) a2a: &'a Option<String>,
    pub(super) env: &'a Option<BTreeMap<String, String>>,
    pub(super) cwd: &'a Option<PathBuf>,
    pub(super) processes: &'a Option<NonZeroU8>,
    pub(super) headers: &'a Option<BTreeMap<String, String>>,
    pub(super) select: &'a Option<String>,
    pub(super) max_silence: &'a Option<Duration>,
}

/// What the backends of one reading of the file share.
pub(super) struct Shared {
    pub(super) payments: fondaco::pay::Payments,
    /// Otherwise the agents are only to be described.
    pub(super) will_serve: bool,
    pub(super) host: Host,
    /// Variables that hold the server's own secrets.
    pub(super) hidden: Vec<String>,
    pub(super) output_limit: ByteSize,
    pub(super) destinations: Vec<Destination>,
    pub(super) outbound: Arc<Outbound>,
    pub(super) pools: Vec<((Program, NonZeroU8, Duration), Arc<Pool>)>,
}

impl Backend<'_> {
    pub(super) fn checked(self) -> Result<Self> {
        let [command, worker, http, a2a] =
            [self.command.is_some(), self.worker.is_some(), self.http.is_some(), self.a2a.is_some()];
        let mut named =
            [("command", command), ("worker", worker), ("http", http), ("a2a", a2a)].into_iter().filter(|it| it.1);
        if let (Some((first, _)), Some((second, _))) = (named.next(), named.next()) {
            return Err(self.mistake(second, format!("there is a `{first}` too; keep one")));
        }
        for (key, is_set, applies, with) in [
            ("env", self.env.is_some(), command || worker, "`command` or `worker`"),
            ("cwd", self.cwd.is_some(), command || worker, "`command` or `worker`"),
            ("processes", self.processes.is_some(), worker, "`worker`"),
            ("headers", self.headers.is_some(), http || a2a, "`http` or `a2a`"),
            ("select", self.select.is_some(), http, "`http`"),
            ("max_silence", self.max_silence.is_some(), worker || http || a2a, "`worker`, `http` or `a2a`"),
        ] {
            if is_set && !applies {
                return Err(self.mistake(key, format!("it goes with {with}, in the same table")));
            }
        }
        let sane = Duration::from_millis(100)..=Duration::from_hours(24);
        if self.max_silence.is_some_and(|silence| !sane.contains(&silence)) {
            return Err(self.mistake("max_silence", "must be from 100 ms to a day"));
        }
        Ok(self)
    }

    pub(super) fn mistake(&self, key: &str, fault: impl std::fmt::Display) -> Error {
        self.document.mistake(&[self.table, &[key]].concat(), fault)
    }

    /// The skill of a skill's table, if that names a backend.
    pub(super) async fn skill(&self, id: &str, schemas: &Schemas, shared: &mut Shared) -> Result<Option<Skill>> {
        let (schemas, output_limit) = (schemas.clone(), shared.output_limit);
        Ok(Some(if let Some(words) = self.command {
            let program = self.program("command", words, shared)?;
            Command { program, host: shared.host.clone(), schemas, output_limit }.into_skill(id)
        } else if let Some(words) = self.worker {
            self.pool(words, shared).await?.skill(id).map_err(|fault| self.mistake("worker", fault))?
        } else if let Some(url) = self.http {
            if self.select.as_ref().is_some_and(|pointer| !pointer.starts_with('/')) {
                return Err(self.mistake("select", "expected a JSON Pointer, such as /choices/0/delta/content"));
            }
            let (url, headers, select) = (self.url("http", url, shared)?, self.headers()?, self.select.clone());
            let (max_silence, outbound) = (self.max_silence.unwrap_or(REMOTE_SILENCE), shared.outbound.clone());
            Endpoint { url, headers, select, max_silence, schemas, output_limit, outbound }.into_skill(id)
        } else if let Some(url) = self.a2a {
            self.upstream(url, shared)?.skill(id)
        } else {
            return Ok(None);
        }))
    }

    /// The agent of an agent's table, and the skills that its backend brings.
    pub(super) async fn import(&self, id: &str, shared: &mut Shared) -> Result<(Agent, Vec<Skill>)> {
        if self.command.is_some() || self.http.is_some() {
            let key = if self.http.is_some() { "http" } else { "command" };
            return Err(self.mistake(key, format!("it belongs to a skill; put it under [agents.{id}.skills.NAME]")));
        }
        if let Some(words) = self.worker {
            let skills = self.pool(words, shared).await?.skills().map_err(|fault| self.mistake("worker", fault))?;
            return Ok((Agent::new(id), skills));
        }
        let Some(url) = self.a2a else { return Ok((Agent::new(id), Vec::new())) };
        let upstream = self.upstream(url, shared)?;
        let deadline = Instant::now() + self.max_silence.unwrap_or(REMOTE_SILENCE).min(IMPORT_PATIENCE);
        loop {
            match upstream.import(id).await {
                Err(error) if error.is_passing() && Instant::now() < deadline => {
                    sleep(Duration::from_millis(200)).await
                }
                other => return other.map_err(|error| self.mistake("a2a", error)),
            }
        }
    }

    fn program(&self, key: &str, words: &[String], shared: &Shared) -> Result<Program> {
        let folder = self.document.path_to(self.cwd.as_deref().unwrap_or(".".as_ref()));
        if !folder.is_dir() {
            return Err(self.mistake("cwd", format!("{} is not a folder", folder.display())));
        }
        let added = self.resolved("env", self.env)?;
        if let Some((name, _)) =
            added.iter().find(|it| it.0.is_empty() || it.0.contains(['=', '\0']) || it.1.contains('\0'))
        {
            return Err(self.mistake("env", format!("{name:?} cannot be set")));
        }
        let surroundings = Surroundings { folder, hidden: shared.hidden.clone(), added };
        Program::find(words.iter().map(Into::into).collect(), surroundings).map_err(|fault| self.mistake(key, fault))
    }

    /// Tables that name the same worker in the same way share its processes.
    async fn pool(&self, words: &[String], shared: &mut Shared) -> Result<Arc<Pool>> {
        let (processes, max_silence) =
            (self.processes.unwrap_or(NonZeroU8::MIN), self.max_silence.unwrap_or(WORKER_SILENCE));
        let key = (self.program("worker", words, shared)?, processes, max_silence);
        if let Some((_, pool)) = shared.pools.iter().find(|(other, _)| *other == key) {
            return Ok(pool.clone());
        }
        let launch = Launch {
            program: key.0.clone(),
            host: shared.host.clone(),
            max_silence,
            output_limit: shared.output_limit,
        };
        let pool = Pool::start(launch, processes.get().into()).await.map_err(|fault| self.mistake("worker", fault))?;
        shared.pools.push((key, pool.clone()));
        Ok(pool)
    }

    fn upstream(&self, url: &str, shared: &Shared) -> Result<Upstream> {
        let url = self.url("a2a", url, shared)?;
        if url.authority().contains('@') {
            return Err(self.mistake("a2a", "put credentials in `headers`, and not in the URL"));
        }
        // With room for base64 and for the caller's own messages.
        let client = Client::builder().most_bytes(shared.output_limit.0 as usize * 3);
        let client =
            shared.destinations.iter().cloned().fold(client, |client, it| client.allow_private_destination(it));
        let mut upstream = Upstream::new(url.as_str(), client, self.max_silence.unwrap_or(REMOTE_SILENCE));
        for (name, value) in self.resolved("headers", self.headers)? {
            upstream = upstream.with_header(&name, &value).map_err(|fault| self.mistake("headers", fault))?;
        }
        Ok(upstream)
    }

    fn url(&self, key: &str, written: &str, shared: &Shared) -> Result<url::Url> {
        let url = resolve(written, self.document.folder()).map_err(|fault| self.mistake(key, fault))?;
        shared.outbound.check(&url).map_err(|fault| self.mistake(key, fault))
    }

    fn headers(&self) -> Result<HeaderMap> {
        let read = |(name, value): (String, String)| match (HeaderName::try_from(&name), HeaderValue::try_from(value)) {
            (Ok(name), Ok(value)) => Ok((name, value)),
            _ => Err(self.mistake("headers", format!("{name:?} or its value has a character that is not allowed"))),
        };
        self.resolved("headers", self.headers)?.into_iter().map(read).collect()
    }

    fn resolved(&self, key: &str, table: &Option<BTreeMap<String, String>>) -> Result<BTreeMap<String, String>> {
        let read = |(name, written): (&String, &String)| match resolve(written, self.document.folder()) {
            Ok(value) => Ok((name.clone(), value)),
            Err(fault) => Err(self.document.mistake(&[self.table, &[key, name]].concat(), fault)),
        };
        table.iter().flatten().map(read).collect()
    }
}
