//! Why a store failed.

/// Why a store failed. The text is for operators, never for callers.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// The text does not name a store.
    #[error("{0}")]
    Location(String),
    /// An operator asked for a store that is not there.
    #[error("there is no store here yet")]
    Missing,
    /// Another server has the store, and it cannot be shared.
    #[error("another server is using this store; stop it, or give this one a store of its own")]
    InUse,
    /// The database is some other program's.
    #[error("this database is not a Fondaco store")]
    Foreign,
    /// A later release wrote the store.
    #[error("the store has format {found}, and this release reads up to {known}; upgrade Fondaco")]
    NewerFormat {
        /// The store's format.
        found: u32,
        /// The newest format that this release knows.
        known: u32,
    },
    /// What was read cannot be what was written.
    #[error("the store is damaged: {0}")]
    Damaged(String),
    /// The store has been closed.
    #[error("the store is closed")]
    Closed,
    /// The file could not be used.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// The database failed, and nothing was written.
    #[error(transparent)]
    Database(Box<dyn std::error::Error + Send + Sync>),
    /// The database's answer was lost, so a write may have been applied.
    #[error("{0}")]
    Unsure(String),
    /// A copy would mix with what is there.
    #[error("the destination already holds tasks or payments")]
    NotEmpty,
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Database(error.into())
    }
}
