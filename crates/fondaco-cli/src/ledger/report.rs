//! The ledger, for people and for other programs. Programs get amounts as whole numbers of atomic units.

use std::{collections::BTreeMap, io};

use anyhow::{Context, Result};
use fondaco::{
    pay::{Entry, Money, Stage},
    protocol::{Micros, Timestamp},
};
use serde_json::{Map, Value, json};

use super::Selection;
use crate::remote::{harmless, say, say_json};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Table,
    Json,
    Csv,
}

type Column = (&'static str, fn(&Entry) -> String);

const COLUMNS: [Column; 20] = [
    ("id", |it| it.id.clone()),
    ("time", |it| Timestamp::from(Micros(it.created)).to_string()),
    ("stage", |it| it.stage.to_string()),
    ("amount", |it| it.amount().to_string()),
    ("decimals", |it| it.decimals.to_string()),
    ("symbol", |it| it.symbol.clone()),
    ("network", |it| it.terms.network.id().into()),
    ("asset", |it| it.terms.asset.clone()),
    ("payer", |it| it.payer.clone()),
    ("payTo", |it| it.terms.pay_to.clone()),
    ("transaction", |it| it.transaction.clone()),
    ("refund", |it| it.refund.clone()),
    ("resource", |it| it.resource.clone()),
    ("tenant", |it| it.tenant.clone()),
    ("owner", |it| it.owner.clone()),
    ("task", |it| it.task.clone()),
    ("note", note),
    ("scheme", |it| it.terms.scheme.clone()),
    ("usage", |it| Vec::from_iter(it.usage.iter().map(|(unit, count)| format!("{unit}={count}"))).join(" ")),
    ("mandate", |it| it.mandate.clone()),
];

const TOTALS: [(&str, &str, &[Stage]); 8] = Stage::TOTALS;

fn note(entry: &Entry) -> String {
    entry.fault.as_ref().filter(|_| entry.note.is_empty()).map_or(entry.note.clone(), ToString::to_string)
}

/// A spreadsheet runs a cell that starts like a formula, and some split cells at a semicolon or a tab as well.
fn as_text(cell: &str) -> String {
    let (mut text, mut is_start) = (String::new(), true);
    for character in harmless(cell).chars() {
        if is_start && "=+-@".contains(character) {
            text.push('\'');
        }
        is_start = ";\t\n".contains(character) || (is_start && (character.is_whitespace() || character == '"'));
        text.push(character);
    }
    text
}

pub(super) async fn list(selection: &Selection, format: Format) -> Result<()> {
    let (mut csv, mut is_empty) = (csv::Writer::from_writer(io::stdout()), true);
    if format == Format::Csv {
        csv.write_record(COLUMNS.map(|column| column.0))?;
    }
    let show = |entry: &Entry| {
        is_empty = false;
        match format {
            Format::Json => say_json(&Map::from_iter(COLUMNS.map(|(name, cell)| (name.into(), cell(entry).into())))),
            Format::Csv => Ok(csv.write_record(COLUMNS.map(|(_, cell)| as_text(&cell(entry))))?),
            Format::Table => {
                let Entry { id, stage, symbol, terms, resource, .. } = entry;
                let (time, stage, amount) = (COLUMNS[1].1(entry), stage.to_string(), entry.money());
                let line = format!(
                    "{id}  {time:.19}  {stage:<11} {amount:>10} {symbol}  {}  {resource}  {}",
                    terms.network,
                    note(entry)
                );
                Ok(say(line.trim_end())?)
            }
        }
    };
    selection.each(show).await?;
    if is_empty && format == Format::Table {
        eprintln!("There are no such payments.");
    }
    Ok(csv.flush()?)
}

pub(super) async fn totals(selection: &Selection, as_json: bool) -> Result<()> {
    let mut assets = BTreeMap::<_, (Entry, [(u64, u128); TOTALS.len()])>::new();
    let add = |entry: &Entry| {
        let Some(place) = TOTALS.iter().position(|total| total.2.contains(&entry.stage)) else { return Ok(()) };
        let key = (entry.terms.network.clone(), entry.terms.asset.to_lowercase());
        let (count, sum) = &mut assets.entry(key).or_insert_with(|| (entry.clone(), Default::default())).1[place];
        (*count, *sum) = (*count + 1, sum.checked_add(entry.amount()).context("a total is too large")?);
        Ok(())
    };
    selection.each(add).await?;
    if assets.is_empty() && !as_json {
        eprintln!("There are no such payments.");
    }
    for (Entry { terms, symbol, decimals, .. }, sums) in assets.into_values() {
        if as_json {
            let mut totals =
                json!({"network": terms.network, "asset": terms.asset, "symbol": symbol, "decimals": decimals});
            TOTALS.iter().zip(sums).for_each(|(total, (_, sum))| totals[total.0] = Value::from(sum.to_string()));
            say_json(&totals)?;
            continue;
        }
        say(&format!("{symbol} on {}", terms.network))?;
        for (total, (count, sum)) in TOTALS.iter().zip(sums).filter(|(_, (count, _))| *count > 0) {
            let amount = Money::of_atomic(sum, decimals).context("a total is too large")?;
            say(&format!("  {:<14}{amount:>14}  ({count})", total.1))?;
        }
    }
    Ok(())
}
