//! `fondaco ledger reconcile`.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, ensure};
use fondaco::{
    pay::{Books, Entry, Finding, Ledger, Network},
    protocol::Micros,
};

use super::Source;
use crate::{
    config::{Config, web_url},
    remote::say,
};

pub(super) async fn run(source: &Source, nodes: &[String], restored: Option<Duration>) -> Result<()> {
    let (mut books, ledger, config) = source.books().await?;
    for node in nodes {
        let (network, url) = node
            .split_once('=')
            .filter(|(network, _)| !network.contains('/'))
            .context("a node is written as NETWORK=URL")?;
        let url = fondaco::identity::secret::resolve(url, "".as_ref()).map_err(anyhow::Error::msg)?;
        let network = network.parse::<Network>().map_err(anyhow::Error::msg)?;
        let confirmations = config.nodes()?.into_iter().find(|node| node.0 == network).map_or(1, |node| node.2);
        books = books.node(network, web_url(&url).map_err(anyhow::Error::msg).context("--rpc")?, confirmations);
    }
    let copied_at = ledger.copied_at().await?;
    if let Some(since) = restored.map(|age| Micros::now().minus(age)).into_iter().chain(copied_at).min() {
        recover(&books, &ledger, &config, since).await?;
    }
    let mut counts = BTreeMap::<_, u64>::new();
    let tell = |entry: &Entry, finding| {
        *counts.entry(finding).or_default() += 1;
        let _ = match finding {
            Finding::Updated => say(&format!("{} is now {}", entry.id, entry.stage)),
            Finding::Disagrees => say(&format!("{} is {}, and the chain lacks its transfer", entry.id, entry.stage)),
            _ => Ok(()),
        };
    };
    books.reconcile(tell).await?;
    let [agree, updated, open, unchecked, disagree] =
        [Finding::Agrees, Finding::Updated, Finding::Open, Finding::Unchecked, Finding::Disagrees]
            .map(|it| counts.get(&it).unwrap_or(&0));
    say(&format!("{agree} agree, {updated} updated, {open} still open, {unchecked} not checked, {disagree} disagree"))?;
    ensure!(*disagree == 0, "the ledger and the chain disagree");
    ensure!(*unchecked == 0 || agree + updated + open > 0, "nothing was checked; name a node with --rpc NETWORK=URL");
    Ok(())
}

async fn recover(books: &Books, ledger: &Ledger, config: &Config, since: Micros) -> Result<()> {
    let payees = config.payees()?;
    ensure!(!payees.is_empty() || ledger.copied_at().await?.is_some(), "--restored needs [payments] with a pay_to");
    for rail in &payees {
        let lacking = || format!("the store may lack payments; name a node with --rpc {}=URL", rail.network);
        for entry in books.recover(rail, since).await?.with_context(lacking)? {
            say(&format!(
                "{} was missing: {} {} from {} waits for review",
                entry.id,
                entry.money(),
                entry.symbol,
                entry.payer
            ))?;
        }
    }
    if payees.is_empty() { Ok(()) } else { Ok(ledger.forget_copying().await?) }
}
