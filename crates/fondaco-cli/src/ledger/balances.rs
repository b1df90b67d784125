//! Prepaid balances.

use anyhow::{Error, Result, bail, ensure};
use fondaco::pay::{Books, Ledger, Money, Network, Price, is_same};
use serde_json::json;

use crate::{
    config::Sources,
    remote::{say, say_json},
};

#[derive(clap::Args)]
pub(super) struct Grant {
    /// Whose balance
    owner: String,
    /// How much, such as '$5' or '0.01 ETH'
    amount: Price,
    /// The owner's tenant
    #[arg(long, default_value = "", hide_default_value = true)]
    tenant: String,
    /// Which network, if several have the asset
    #[arg(long)]
    network: Option<Network>,
    /// What to write in the ledger
    #[arg(long, default_value = "granted by the operator")]
    note: String,
    #[command(flatten)]
    sources: Sources,
}

pub(super) async fn grant(Grant { owner, amount, tenant, network, note, sources }: Grant) -> Result<()> {
    let config = sources.read_config_if_any()?;
    let mut payments = config.prepaid()?;
    payments.rails.retain(|rail| network.as_ref().is_none_or(|network| *network == rail.network));
    ensure!(!payments.rails.is_empty(), "no such network has `prepaid = true` in [payments]");
    let [(rail, asset, atomic)] = payments.amounts_of(std::slice::from_ref(&amount)).map_err(Error::msg)?[..] else {
        bail!("{amount} could be in several assets; name one, as in '5 USDC', and its --network")
    };
    let books = Books::new(Ledger::open_or_create(&sources.store(&config)?).await?);
    let entry = books.grant((&tenant, &owner), rail, asset, atomic, &note).await?;
    let owner = named_as(&tenant, &owner);
    Ok(say(&format!(
        "{} {} on {} is credited to {owner}, as {}.",
        entry.money(),
        entry.symbol,
        rail.network,
        entry.id
    ))?)
}

pub(super) async fn list(sources: &Sources, as_json: bool) -> Result<()> {
    let config = sources.read_config_if_any()?;
    let (payments, balances) = (config.prepaid()?, Ledger::open(&sources.store(&config)?).await?.balances(None).await?);
    if balances.is_empty() && !as_json {
        eprintln!("There are no balances.");
    }
    for (key, amount) in balances {
        if as_json {
            let mut line = json!(key);
            line["amount"] = amount.to_string().into();
            say_json(&line)?;
            continue;
        }
        let asset =
            payments.assets().find(|(rail, asset)| rail.network == key.network && is_same(&asset.address, &key.asset));
        let named = asset
            .and_then(|(_, asset)| Some(format!("{} {}", Money::of_atomic(amount, asset.decimals)?, asset.symbol)));
        let amount = named.unwrap_or_else(|| format!("{amount} units of {}", key.asset));
        say(&format!("{amount:>16}  {}  {}", key.network, named_as(&key.tenant, &key.owner)))?;
    }
    Ok(())
}

fn named_as(tenant: &str, owner: &str) -> String {
    if tenant.is_empty() { owner.into() } else { format!("{owner} of {tenant}") }
}
