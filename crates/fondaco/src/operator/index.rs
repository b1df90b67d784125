//! A few bytes in memory for each task or payment, so that no view has to wait for a scan of the store.
//!
//! Time is cut into blocks of about a thousand rows. A block is read again only when its census differs, which is how
//! new rows, changes, late commits and purges are all noticed, whichever process made them.

use std::{
    collections::BTreeMap,
    hash::Hash,
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use foldhash::HashMap;
use fondaco_protocol::{Error, Micros};
use fondaco_store::{Census, Kept, Period, Store};
use parking_lot::Mutex;

use crate::engine::store_failed;

const BLOCK_ROWS: usize = 1024;
/// The least time between two checks of a block.
const TRUSTED_FOR: Duration = Duration::from_secs(1);
/// The time for each block of the index, so that checking costs the same at any size: if the block has open rows, and
/// if only a purge or an operator would change it.
const TRUSTED_PER_BLOCK: (Duration, Duration) = (Duration::from_millis(10), Duration::from_millis(100));
/// How long after its time a row is still expected to be committed.
const LATENESS: Duration = Duration::from_secs(10);

/// Makes rows of what a store keeps.
#[async_trait]
pub(super) trait Source: Send + Sync {
    type Row: Copy + Send + Sync;
    const KEPT: Kept;

    /// The newest `limit` rows of `period`, the newest first, each with its number of changes. Rows that are `known` and
    /// not open need not be made again.
    async fn read(&self, period: Period, limit: usize, known: &[Self::Row]) -> Result<Vec<(Self::Row, u64)>, Error>;

    /// When it was made, and what orders it among rows of that time.
    fn place(row: &Self::Row) -> (Micros, u64);

    /// Whether it is likely to change.
    fn is_open(row: &Self::Row) -> bool;
}

pub(super) struct Index<S: Source> {
    pub(super) source: S,
    store: Arc<dyn Store>,
    /// By the start of their periods, which together are all time.
    blocks: Mutex<BTreeMap<Micros, Block<S::Row>>>,
    refreshing: tokio::sync::Mutex<()>,
}

#[derive(Clone)]
struct Block<Row> {
    period: Period,
    /// The newest first.
    rows: Arc<[Row]>,
    /// `None` if the period may have any number of rows that have not been read.
    census: Option<Census>,
    due: Instant,
}

/// The rows at one moment.
pub(super) struct Rows<Row> {
    /// The newest first.
    pub(super) blocks: Vec<Arc<[Row]>>,
    pub(super) is_partial: bool,
}

impl<Row> Rows<Row> {
    pub(super) fn iter(&self) -> impl Iterator<Item = &Row> {
        self.blocks.iter().flat_map(|rows| rows.iter())
    }
}

impl<S: Source> Index<S> {
    pub(super) fn new(store: Arc<dyn Store>, source: S) -> Self {
        let index = Self { source, store, blocks: Mutex::default(), refreshing: Default::default() };
        index.forget();
        index
    }

    pub(super) fn forget(&self) {
        let all = Block { period: Period::ALWAYS, rows: Arc::default(), census: None, due: Instant::now() };
        *self.blocks.lock() = BTreeMap::from([(all.period.from, all)]);
    }

    pub(super) fn rows(&self) -> Rows<S::Row> {
        let blocks = self.blocks.lock();
        let is_partial = blocks.values().any(|block| block.census.is_none());
        Rows { blocks: blocks.values().rev().map(|block| block.rows.clone()).collect(), is_partial }
    }

    /// Reads the newest block that is unread, and checks the one that is most overdue. Says whether there was either.
    pub(super) async fn advance(&self) -> Result<bool, Error> {
        let chosen = {
            let (blocks, now) = (self.blocks.lock(), Instant::now());
            let unread = blocks.values().rfind(|block| block.census.is_none());
            let overdue = blocks.values().filter(|block| block.census.is_some() && block.due <= now);
            let newest = overdue.clone().next_back().filter(|block| block.period.until == Period::ALWAYS.until);
            [unread, newest.or_else(|| overdue.min_by_key(|block| block.due))].map(|it| Some(it?.period.from))
        };
        for moment in chosen.into_iter().flatten() {
            self.refresh(moment).await?;
        }
        Ok(chosen != [None; 2])
    }

    /// Brings the newest rows up to date.
    pub(super) async fn catch_up(&self) -> Result<(), Error> {
        self.refresh(Period::ALWAYS.until).await
    }

    /// Brings the block that has this moment up to date.
    pub(super) async fn refresh(&self, moment: Micros) -> Result<(), Error> {
        let _alone = self.refreshing.lock().await;
        let Some(old) = self.blocks.lock().range(..=moment).next_back().map(|(_, block)| block.clone()) else {
            return Ok(());
        };
        // A census of the newest period would count a backlog of any size, where a read stops at a block's worth.
        let newest_row = old.rows.first().map_or(old.period.from, |row| S::place(row).0.plus(Duration::from_micros(1)));
        let later = Period { from: newest_row, ..old.period };
        let is_same = old.census.is_some()
            && (later.until != Period::ALWAYS.until || self.source.read(later, 1, &[]).await?.is_empty())
            && old.census == Some(self.store.census(S::KEPT, old.period).await.map_err(store_failed)?);
        let made = if is_same { vec![Block { due: self.next_check(&old), ..old }] } else { self.read(old).await? };
        self.blocks.lock().extend(made.into_iter().map(|block| (block.period.from, block)));
        Ok(())
    }

    /// The blocks that take the place of `old`.
    async fn read(&self, old: Block<S::Row>) -> Result<Vec<Block<S::Row>>, Error> {
        let after = |row: &S::Row| S::place(row).0.plus(Duration::from_micros(1));
        let (mut period, mut limit, mut made) = (old.period, old.rows.len() + BLOCK_ROWS, Vec::new());
        let mut found = self.source.read(period, limit, &old.rows).await?;
        while found.len() == limit && after(&found[0].0) == after(&found[limit - 1].0) {
            limit *= 2;
            found = self.source.read(period, limit, &old.rows).await?;
        }
        if found.len() == limit {
            // The oldest moment may have more rows, so it is left for the next read.
            period.from = after(&found[limit - 1].0);
            found.retain(|(row, _)| S::place(row).0 >= period.from);
            let rows = old.rows.iter().filter(|row| S::place(row).0 < period.from).copied().collect();
            made.push(Block { period: Period { until: period.from, ..old.period }, rows, census: None, ..old });
        }
        if period.until == Period::ALWAYS.until && found.len() >= BLOCK_ROWS / 2 {
            period.until = after(&found[0].0);
            let (period, census) = (Period { from: period.until, ..old.period }, Some(Census::default()));
            made.push(Block { period, rows: Arc::default(), census, due: Instant::now() + TRUSTED_FOR });
        }
        found.sort_unstable_by_key(|(row, _)| std::cmp::Reverse(S::place(row)));
        let census = Some(Census { count: found.len() as u64, changes: found.iter().map(|it| it.1).sum() });
        let block = Block { period, rows: found.into_iter().map(|it| it.0).collect(), census, due: old.due };
        made.push(Block { due: self.next_check(&block), ..block });
        Ok(made)
    }

    fn next_check(&self, block: &Block<S::Row>) -> Instant {
        let each = match block.period.until > Micros::now().minus(LATENESS) {
            true => Duration::ZERO,
            false if block.rows.iter().any(S::is_open) => TRUSTED_PER_BLOCK.0,
            false => TRUSTED_PER_BLOCK.1,
        };
        Instant::now() + TRUSTED_FOR.max(each * self.blocks.lock().len() as u32)
    }
}

/// What many rows have in common, kept once and known by its number.
pub(super) struct Groups<G>(Mutex<Numbered<G>>);

struct Numbered<G> {
    in_order: Vec<Arc<G>>,
    numbers: HashMap<Arc<G>, u32>,
}

impl<G: Eq + Hash> Groups<G> {
    pub(super) fn new() -> Self {
        Self(Mutex::new(Numbered { in_order: Vec::new(), numbers: HashMap::default() }))
    }

    pub(super) fn number_of(&self, group: G) -> u32 {
        let Numbered { in_order, numbers } = &mut *self.0.lock();
        numbers.get(&group).copied().unwrap_or_else(|| {
            let (group, number) = (Arc::new(group), in_order.len() as u32);
            in_order.push(group.clone());
            numbers.insert(group, number);
            number
        })
    }

    /// By number. They cover the rows that were taken before this call.
    pub(super) fn all(&self) -> Vec<Arc<G>> {
        self.0.lock().in_order.clone()
    }
}

/// A short stand-in for a text that is only ever compared. A match is to be confirmed.
pub(super) fn fingerprint(text: &str) -> u32 {
    std::hash::BuildHasher::hash_one(&foldhash::fast::FixedState::default(), text) as u32
}

/// An execution id as a number, if it is one of ours.
pub(super) fn execution_number(id: &str) -> Option<u64> {
    (id.len() == 16 && id.bytes().all(|it| it.is_ascii_hexdigit())).then(|| u64::from_str_radix(id, 16).ok())?
}
