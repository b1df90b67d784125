//! Moves the write-ahead log into the database without holding up commits.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use rusqlite::Connection;

use super::{BUSY_TIMEOUT, PAGE_BYTES, threads::Threads};

/// Small enough that the log is soon reused. Syncing a file that grows costs half as much again.
const LOG_BYTES: usize = 8 << 20;

/// Has `background` do the bulk of each checkpoint, in place of SQLite's own, which the committing thread would do.
pub(super) fn schedule(writer: &Threads, background: Threads) {
    let (finisher, underway) = (writer.clone(), Arc::new(AtomicBool::new(false)));
    writer.post(move |connection| {
        let hooked = connection.wal_hook(Some(move |_: &mut rusqlite::hooks::Wal, pages| {
            if pages as usize * PAGE_BYTES >= LOG_BYTES && !underway.swap(true, Ordering::AcqRel) {
                let (finisher, underway) = (finisher.clone(), underway.clone());
                background.post(move |connection| {
                    report(connection.execute_batch("PRAGMA wal_checkpoint(PASSIVE)"));
                    finisher.post(move |connection| {
                        report(finish(connection));
                        underway.store(false, Ordering::Release);
                    });
                });
            }
            Ok(())
        }));
        report(hooked);
    });
}

/// The log starts over only once all of it is copied, so the writer copies the little that it has added meanwhile.
fn finish(connection: &Connection) -> rusqlite::Result<()> {
    let (pages, copied): (i64, i64) =
        connection.query_one("PRAGMA wal_checkpoint(PASSIVE)", [], |row| Ok((row.get(1)?, row.get(2)?)))?;
    // A reader that is far behind, such as a backup, is not worth waiting for. Our own are done in a moment.
    if (pages - copied) as usize * PAGE_BYTES < LOG_BYTES {
        connection.busy_timeout(Duration::from_millis(10))?;
        let restarted = connection.execute_batch("PRAGMA wal_checkpoint(RESTART)");
        connection.busy_timeout(BUSY_TIMEOUT)?;
        restarted?;
    }
    Ok(())
}

fn report(result: rusqlite::Result<()>) {
    if let Err(error) = result {
        tracing::debug!(%error, "a checkpoint failed, and will be tried again");
    }
}
