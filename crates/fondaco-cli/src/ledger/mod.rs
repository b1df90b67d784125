//! `fondaco ledger`.

mod balances;
mod reconcile;
mod report;

use anyhow::{Context, Result};
use fondaco::pay::{Books, Entry, Ledger, Stage, Terms, scheme};

use self::report::Format;
use crate::{
    config::{Config, Sources, open_spending},
    remote::say,
};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    action: Action,
}

/// Which ledger.
#[derive(clap::Args)]
struct Source {
    #[command(flatten)]
    sources: Sources,
    /// Use what you have spent with `fondaco call`, and not a server's store
    #[arg(long, conflicts_with = "store")]
    mine: bool,
}

/// Which of its payments.
#[derive(clap::Args)]
struct Selection {
    #[command(flatten)]
    source: Source,
    /// Only those at these stages, such as refund-owed,review
    #[arg(long, value_delimiter = ',')]
    stage: Vec<Stage>,
    /// Only those of the last so long, such as 30d
    #[arg(long, value_parser = humantime_serde::re::humantime::parse_duration)]
    last: Option<std::time::Duration>,
}

/// One of its payments.
#[derive(clap::Args)]
struct One {
    /// The payment's id
    id: String,
    #[command(flatten)]
    source: Source,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List payments, the oldest first
    List {
        #[command(flatten)]
        selection: Selection,
        /// Print JSON, one payment on each line
        #[arg(long)]
        json: bool,
        /// Print CSV
        #[arg(long, conflicts_with = "json")]
        csv: bool,
    },
    /// Add up earnings, spending, pending payments and refunds, for each asset
    Totals {
        #[command(flatten)]
        selection: Selection,
        /// Print JSON, one asset on each line
        #[arg(long)]
        json: bool,
    },
    /// List prepaid balances
    Balances {
        #[command(flatten)]
        sources: Sources,
        /// Print JSON, one balance on each line
        #[arg(long)]
        json: bool,
    },
    /// Add to a known caller's prepaid balance
    Grant(balances::Grant),
    /// Check each payment against its chain, and take in the outcomes that the ledger lacks
    Reconcile {
        #[command(flatten)]
        source: Source,
        /// A node beside or in place of those of fondaco.toml. The URL may be env:NAME or file:PATH
        #[arg(long, value_name = "NETWORK=URL")]
        rpc: Vec<String>,
        /// The store is from a backup of this age, such as 2d: add the payments that it lacks
        #[arg(long, value_name = "AGE", value_parser = humantime_serde::re::humantime::parse_duration, conflicts_with = "mine")]
        restored: Option<std::time::Duration>,
    },
    /// Say that a payment whose outcome is unknown was made
    Confirm {
        #[command(flatten)]
        payment: One,
        /// The transaction that made it
        transaction: String,
    },
    /// Say that a payment whose outcome is unknown was not made
    Void(One),
    /// Keep a payment that waits for review
    Keep(One),
    /// Pay a refund to the payer with the file's refund_key, or record one that you have paid
    Refund {
        #[command(flatten)]
        payment: One,
        /// Pay nothing, and record this transaction as the refund
        #[arg(long, value_name = "HASH")]
        transaction: Option<String>,
    },
}

impl Source {
    async fn open(&self) -> Result<(Ledger, Config)> {
        let config = self.sources.read_config_if_any()?;
        let ledger =
            if self.mine { open_spending().await? } else { Ledger::open(&self.sources.store(&config)?).await? };
        Ok((ledger, config))
    }

    async fn books(&self) -> Result<(Books, Ledger, Config)> {
        let (ledger, config) = self.open().await?;
        let add = |books: Books, (network, url, confirmations)| books.node(network, url, confirmations);
        Ok((config.nodes()?.into_iter().fold(Books::new(ledger.clone()), add), ledger, config))
    }
}

impl Selection {
    async fn each(&self, mut visit: impl FnMut(&Entry) -> Result<()>) -> Result<()> {
        let ledger = self.source.open().await?.0;
        let since = self.last.map_or(0, |last| fondaco::protocol::Micros::now().minus(last).0);
        let mut page = ledger.page_from(fondaco::protocol::Micros(since)).await?;
        while !page.is_empty() {
            let is_wanted = |it: &&Entry| self.stage.is_empty() || self.stage.contains(&it.stage);
            page.iter().filter(is_wanted).try_for_each(&mut visit)?;
            page = ledger.page_after(page.last()).await?;
        }
        Ok(())
    }
}

pub(crate) async fn run(Arguments { action }: Arguments) -> Result<()> {
    let entry = match action {
        Action::List { selection, json, csv } => {
            return report::list(
                &selection,
                if json {
                    Format::Json
                } else if csv {
                    Format::Csv
                } else {
                    Format::Table
                },
            )
            .await;
        }
        Action::Totals { selection, json } => return report::totals(&selection, json).await,
        Action::Balances { sources, json } => return balances::list(&sources, json).await,
        Action::Grant(grant) => return balances::grant(grant).await,
        Action::Reconcile { source, rpc, restored } => return reconcile::run(&source, &rpc, restored).await,
        Action::Confirm { payment, transaction } => {
            payment.source.books().await?.0.confirm(&payment.id, &transaction).await?
        }
        Action::Void(payment) => payment.source.books().await?.0.void(&payment.id).await?,
        Action::Keep(payment) => payment.source.books().await?.0.keep(&payment.id).await?,
        Action::Refund { payment, transaction: Some(hash) } => {
            payment.source.books().await?.0.record_refund(&payment.id, &hash).await?
        }
        Action::Refund { payment: One { id, source }, transaction: None } => {
            let (books, ledger, config) = source.books().await?;
            let Terms { network, scheme, .. } =
                ledger.get(&id).await?.with_context(|| format!("there is no payment {id}"))?.terms;
            let lacking =
                format!("there is no refund_key for {network}; add one, or record a refund with --transaction");
            match scheme.as_str() {
                scheme::PREPAID => books.credit_refund(&id).await?,
                _ => books.pay_refund(&id, &config.refund_key(&network)?.context(lacking)?).await?,
            }
        }
    };
    let refund = if entry.refund.is_empty() { String::new() } else { format!(", in {}", entry.refund) };
    let payer = if entry.payer.is_empty() { &entry.owner } else { &entry.payer };
    Ok(say(&format!("{} {} from {payer} is {}{refund}.", entry.money(), entry.symbol, entry.stage))?)
}
