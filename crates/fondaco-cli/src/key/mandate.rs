//! `fondaco key mandate`.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use fondaco::{
    identity::PublicKey,
    pay::{Money, ap2, evm, unix_time},
};
use serde_json::{Value, json};

use crate::remote::{identity_in, say_json};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The key of the agent that may pay: a did:key, or hex
    to: PublicKey,
    /// The file with your own key
    #[arg(long, value_name = "FILE")]
    sign: PathBuf,
    /// Which of the file's keys [default: the only one]
    #[arg(long = "as", value_name = "NAME")]
    signer: Option<String>,
    /// The most for all payments together, such as '$20'
    #[arg(long)]
    budget: Money,
    /// The most for one payment [default: the budget]
    #[arg(long)]
    per_payment: Option<Money>,
    /// How many payments at most
    #[arg(long)]
    times: Option<std::num::NonZeroU32>,
    /// Allow only the seller with this address
    #[arg(long, value_name = "ID")]
    payee: Vec<String>,
    /// How long it is valid
    #[arg(long = "for", default_value = "1day", value_parser = humantime_serde::re::humantime::parse_duration)]
    lifetime: Duration,
}

fn cents(amount: Money) -> Result<u32> {
    amount
        .to_atomic(2)
        .and_then(|cents| cents.try_into().ok())
        .context("a mandate counts whole cents, up to $40 million")
}

pub(super) async fn issue(
    Arguments { to, sign, signer, budget, per_payment, times, payee, lifetime }: Arguments,
) -> Result<()> {
    ensure!(
        !lifetime.is_zero() && per_payment <= Some(budget),
        "--for must be above zero, and --per-payment within --budget"
    );
    if let Some(fault) = payee.iter().filter(|id| id.starts_with("0x")).find_map(|id| evm::parse_address(id).err()) {
        bail!("--payee: {fault}");
    }
    let mut recurrence = json!({"type": "payment.agent_recurrence", "frequency": "ON_DEMAND"});
    times.into_iter().for_each(|times| recurrence["max_occurrences"] = times.get().into());
    let mut constraints = vec![
        // Unlike the range, this is in whole dollars.
        json!({"type": "payment.budget", "currency": "USD", "max": f64::from(cents(budget)?) / 100.0}),
        json!({"type": "payment.amount_range", "currency": "USD", "max": cents(per_payment.unwrap_or(budget))?}),
        recurrence,
    ];
    if !payee.is_empty() {
        let allowed = Value::from_iter(payee.iter().map(|id| json!({"id": id, "name": id})));
        constraints.push(json!({"type": "payment.allowed_payees", "allowed": allowed}));
    }
    let (user, now) = (identity_in(&sign, signer.as_deref())?, unix_time());
    say_json(
        &ap2::issue_open(&*user.key().signer, &to, constraints, now, now.saturating_add(lifetime.as_secs())).await?,
    )
}
