//! Naming a store, and opening it.

use std::{fmt, path::PathBuf, str::FromStr, sync::Arc, time::Duration};

#[cfg(feature = "postgres")]
use crate::postgres;
use crate::{Result, Store, StoreError, sqlite};

/// Where a store is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Location {
    /// SQLite in memory. Nothing outlives the process.
    Memory,
    /// An SQLite file.
    File(PathBuf),
    /// A PostgreSQL database, which several servers can share.
    #[cfg(feature = "postgres")]
    Postgres(Box<postgres::Address>),
}

/// Who opens a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// A server, which runs tasks. The store is created if it is missing.
    Server {
        /// How long it may go unheard before other servers take over its tasks.
        lease: Duration,
    },
    /// An operator's command, which works beside a server or without one.
    Operator,
}

impl Location {
    /// Opens the store and brings its format up to date.
    pub async fn open(&self, access: Access) -> Result<Arc<dyn Store>> {
        match self {
            Self::Memory => Ok(Arc::new(sqlite::Sqlite::in_memory()?)),
            #[cfg(feature = "postgres")]
            Self::Postgres(address) => Ok(Arc::new(postgres::Postgres::open(address, access).await?)),
            Self::File(path) => {
                // SQLite reads some relative names as something other than a file.
                let path = std::path::absolute(path)?;
                let opened = tokio::task::spawn_blocking(move || sqlite::Sqlite::open(&path, access)).await;
                Ok(Arc::new(opened.map_err(|_| StoreError::Closed)??))
            }
        }
    }
}

impl FromStr for Location {
    type Err = StoreError;

    fn from_str(text: &str) -> Result<Self> {
        let (text, is_sqlite_url) = (text.trim(), text.trim().to_lowercase().starts_with("sqlite:"));
        match text.split_once("://") {
            _ if is_sqlite_url => Err(StoreError::Location("for SQLite, write the file's path alone".into())),
            #[cfg(feature = "postgres")]
            Some(("postgres" | "postgresql", _)) => Ok(Self::Postgres(Box::new(text.parse()?))),
            #[cfg(not(feature = "postgres"))]
            Some(("postgres" | "postgresql", _)) => {
                Err(StoreError::Location("this needs the feature `postgres`".into()))
            }
            Some((scheme, _)) => Err(StoreError::Location(format!("there is no {scheme}:// store"))),
            None if text.is_empty() => Err(StoreError::Location("the store's path is empty".into())),
            None if text.starts_with("host=") || text.contains("password=") => {
                Err(StoreError::Location("name a database with a postgres:// URL".into()))
            }
            None if text == ":memory:" => Err(StoreError::Location("for a store in memory, write memory".into())),
            None if text.eq_ignore_ascii_case("memory") => Ok(Self::Memory),
            None => Ok(Self::File(text.into())),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Memory => f.write_str("memory"),
            Self::File(path) => path.display().fmt(f),
            #[cfg(feature = "postgres")]
            Self::Postgres(address) => address.fmt(f),
        }
    }
}
