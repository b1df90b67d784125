//! Balances. The file has them, and memory has what is promised out of them, so that a task can start before its debit
//! is committed. That holds because only this server ever lowers a balance.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, params};

use crate::{Move, Result, StoreError, TaskId};

const MOST_KNOWN: usize = 100_000;

#[derive(Default)]
pub(super) struct Funds(Mutex<Promises>);

#[derive(Default)]
struct Promises {
    known: HashMap<Arc<str>, Known>,
    by_task: HashMap<TaskId, (Arc<str>, i128)>,
}

#[derive(Default)]
struct Known {
    /// As it was last read or committed.
    balance: i128,
    promised: i128,
}

impl Known {
    fn promise(&mut self, debit: &Move) -> bool {
        let is_covered =
            (self.balance - self.promised).checked_add(debit.amount).is_some_and(|left| left >= debit.floor);
        self.promised -= if is_covered { debit.amount } else { 0 };
        is_covered
    }
}

impl Funds {
    /// Sets a debit aside for the write that creates `task`, if it is certain to be covered.
    pub(super) fn promise(&self, task: TaskId, debit: &Move) -> bool {
        let Promises { known, by_task } = &mut *self.0.lock();
        let is_covered = known.get_mut(&debit.account).is_some_and(|known| known.promise(debit));
        by_task.extend(is_covered.then(|| (task, (debit.account.clone(), -debit.amount))));
        is_covered
    }
}

/// The balances within one transaction. Dropping it ends its promises.
pub(super) struct Balances<'a> {
    funds: &'a Funds,
    touched: HashMap<Arc<str>, i128>,
    /// What was promised to its writes before it began.
    inherited: HashMap<TaskId, (Arc<str>, i128)>,
    promised: Vec<(Arc<str>, i128)>,
    pub(super) is_committed: bool,
}

impl<'a> Balances<'a> {
    pub(super) fn new(funds: &'a Funds, tasks: impl Iterator<Item = TaskId>) -> Self {
        let inherited = {
            let by_task = &mut funds.0.lock().by_task;
            if by_task.is_empty() {
                HashMap::default()
            } else {
                tasks.filter_map(|task| by_task.remove_entry(&task)).collect()
            }
        };
        Self { funds, touched: HashMap::default(), inherited, promised: Vec::new(), is_committed: false }
    }

    /// Whether all the moves can be made.
    pub(super) fn cover(&mut self, connection: &Connection, task: Option<TaskId>, moves: &[Move]) -> Result<bool> {
        for one in moves {
            let touched = self.touched.get(&one.account).copied();
            let balance = if let Some(balance) = touched {
                balance
            } else {
                let mut select = connection.prepare_cached("SELECT amount FROM balances WHERE account = ?")?;
                let balance = select.query_one([&one.account], |row| row.get(0)).optional()?.map_or(Ok(0), amount)?;
                self.funds.0.lock().known.entry(one.account.clone()).or_default().balance = balance;
                *self.touched.entry(one.account.clone()).or_insert(balance)
            };
            let Some(left) = balance.checked_add(one.amount) else { return Ok(false) };
            let is_promised = task.and_then(|task| self.inherited.get(&task)).is_some_and(|it| it.0 == one.account);
            if one.amount < 0 && !is_promised {
                if !self.funds.0.lock().known.entry(one.account.clone()).or_default().promise(one) {
                    return Ok(false);
                }
                self.promised.push((one.account.clone(), -one.amount));
            }
            if one.amount < 0 && left < one.floor {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub(super) fn apply(&mut self, moves: &[Move]) {
        moves.iter().for_each(|one| *self.touched.entry(one.account.clone()).or_default() += one.amount);
    }

    pub(super) fn write(&self, connection: &Connection) -> Result<()> {
        self.touched.iter().try_for_each(|(account, balance)| put(connection, account, *balance))
    }
}

impl Drop for Balances<'_> {
    fn drop(&mut self) {
        let known = &mut self.funds.0.lock().known;
        for (account, amount) in self.inherited.values().chain(&self.promised) {
            known.entry(account.clone()).and_modify(|known| known.promised -= amount);
        }
        for (account, balance) in self.touched.iter().filter(|_| self.is_committed) {
            known.entry(account.clone()).or_default().balance = *balance;
        }
        if known.len() > MOST_KNOWN {
            known.retain(|_, known| known.promised > 0);
        }
    }
}

pub(super) fn put(connection: &Connection, account: &str, balance: i128) -> Result<()> {
    let mut upsert = connection.prepare_cached("INSERT OR REPLACE INTO balances VALUES (?, ?)")?;
    Ok(upsert.execute(params![account, balance.to_string()]).map(drop)?)
}

pub(super) fn starting_with(connection: &Connection, start: &str) -> Result<Vec<(String, i128)>> {
    let sql =
        "SELECT account, amount FROM balances WHERE account >= ?1 AND account < ?1 || char(1114111) ORDER BY account";
    let mut statement = connection.prepare_cached(sql)?;
    let rows = statement.query_map([start], |row| <(String, String)>::try_from(row))?;
    rows.map(|row| row.map_err(Into::into).and_then(|(account, digits)| Ok((account, amount(digits)?)))).collect()
}

fn amount(digits: String) -> Result<i128> {
    digits.parse().map_err(|_| StoreError::Damaged("a balance is not a number".into()))
}
