//! The file: who may have it, and which format it is in.

use std::{
    fs::{File, OpenOptions, TryLockError},
    io,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::Path,
};

use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior};

use crate::{Result, StoreError};

/// Format N is what the first N of these leave. A released one is never edited.
pub(super) const MIGRATIONS: &[&str] = &[include_str!("1.sql")];

const APPLICATION_ID: i32 = i32::from_be_bytes(*b"Fndc");

/// Creates the file for this user alone. SQLite gives its side files the same mode.
pub(super) fn create_private(path: &Path) -> io::Result<()> {
    // An existing file must not be opened here: closing it would drop every SQLite lock that this process has on it.
    match OpenOptions::new().write(true).create_new(true).mode(0o600).open(path) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}

/// Held by the one server of a file, and let go by the kernel however that server ends.
pub(super) fn lock(path: &Path) -> Result<File> {
    if path.metadata()?.nlink() > 1 {
        return Err(StoreError::Location(
            "the file has a second hard link, which would get a log and a lock of its own".into(),
        ));
    }
    let path = path.canonicalize()?.with_added_extension("lock");
    let file = OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(StoreError::InUse),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

/// The format of a file that this release can use, found without changing it. An empty file has format 0.
pub(super) fn inspect(path: &Path) -> Result<u32> {
    let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    let marks = connection.query_one(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
         FROM pragma_application_id, pragma_user_version",
        [],
        |row| <(i32, u32, u32)>::try_from(row),
    );
    let known = MIGRATIONS.len() as u32;
    match marks {
        Ok((0, 0, 0)) => Ok(0),
        Ok((APPLICATION_ID, found, _)) if found > known => Err(StoreError::NewerFormat { found, known }),
        Ok((APPLICATION_ID, found, _)) => Ok(found),
        Err(error) if error.sqlite_error_code() != Some(ErrorCode::NotADatabase) => Err(error.into()),
        _ => Err(StoreError::Foreign),
    }
}

/// Applies the migrations that the store lacks: all of them or none.
pub(super) fn migrate(connection: &mut Connection, migrations: &[&str]) -> Result<()> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let applied: usize = transaction.pragma_query_value(None, "user_version", |row| row.get(0))?;
    for (index, migration) in migrations.iter().enumerate().skip(applied) {
        transaction.execute_batch(migration)?;
        transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
        transaction.pragma_update(None, "user_version", index + 1)?;
    }
    Ok(transaction.commit()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn migrations_keep_the_data_and_apply_all_or_none() {
        let (first, second) = ("CREATE TABLE t (a); INSERT INTO t VALUES (7)", "ALTER TABLE t ADD b DEFAULT 8");
        let mut connection = Connection::open_in_memory().unwrap();
        migrate(&mut connection, &[first]).unwrap();

        migrate(&mut connection, &[first, second, "broken"]).unwrap_err();
        assert!(connection.prepare("SELECT b FROM t").is_err());

        migrate(&mut connection, &[first, second]).unwrap();
        let row =
            connection.query_one("SELECT a, b, user_version FROM t, pragma_user_version", [], |row| row.try_into());
        assert_eq!(row, Ok((7, 8, 2)));
    }
}
