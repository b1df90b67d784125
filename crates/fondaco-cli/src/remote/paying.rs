//! What `fondaco call` does about a price.

use std::{
    io::{self, IsTerminal, Write},
    path::Path,
};

use anyhow::{Context, Result};
use fondaco::{
    Task,
    client::{
        Client, Wallet,
        http::{Method, Request, header::CONTENT_TYPE},
        receipt_of,
    },
    pay::{self, Budget, Money, Receipt, Terms, keys, scheme},
};
use serde_json::Value;

use super::{Exit, call::prompt, harmless};
use crate::config::{open_spending, read_wallet};

pub(super) async fn wallet(path: &Path, may_ask: bool) -> Result<Wallet> {
    let wallet = read_wallet(path)?.into_wallet(open_spending().await?);
    if !(may_ask && io::stdin().is_terminal()) {
        return Ok(wallet);
    }
    Ok(wallet.asking(|quote| async move {
        eprintln!("Pay {}? Type yes to pay.", harmless(&quote.to_string()));
        prompt()
            .await
            .ok()
            .flatten()
            .is_some_and(|answer| ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
    }))
}

/// Tells of a payment that has left, and has no receipt.
pub(super) async fn warn_if_out(wallet: &Wallet, task: Option<&str>) {
    let Some(entry) = wallet.unreceipted().await else { return };
    let standing = match entry.terms.scheme.as_str() {
        scheme::PROOF => format!("has been sent in {}", entry.transaction),
        _ => "has been signed, and may still be taken".into(),
    };
    let next = task.map(|id| format!(" The same command with --task {id} sends that one again.")).unwrap_or_default();
    eprintln!(
        "{}",
        harmless(&format!("There is no receipt: a payment of {} {} {standing}.{next}", entry.money(), entry.symbol))
    );
}

/// Says what an offer that has not been paid asks for.
pub(super) fn unpaid(offer: &Value, has_wallet: bool) -> String {
    let describe = |terms: Terms| match Budget::default().quote(terms.clone(), "") {
        Ok(quote) if terms.scheme == scheme::PREPAID => {
            format!(
                "{}{} {} of your balance",
                if terms.is_metered() { "up to " } else { "" },
                quote.amount,
                quote.asset.symbol
            )
        }
        Ok(quote) if terms.scheme == scheme::PROOF => format!("{quote} by a plain transfer"),
        Ok(quote) => quote.to_string(),
        Err(_) => format!("{} units of {} on {}", terms.amount, terms.asset, terms.network),
    };
    let ways =
        Vec::from_iter(offer["accepts"].as_array().into_iter().flatten().filter_map(Terms::read).take(8).map(describe));
    let is_only_prepaid =
        offer["accepts"].as_array().is_some_and(|all| all.iter().all(|it| it["scheme"] == scheme::PREPAID));
    match has_wallet {
        _ if is_only_prepaid => {
            format!("It costs {}: {}", ways.join(", or "), offer["error"].as_str().unwrap_or("it needs a mandate"))
        }
        true => {
            format!("The payment was not taken: {}", offer["error"].as_str().unwrap_or("the seller gives no cause"))
        }
        false => {
            let needs = if pay::ap2::Demand::of(offer).is_some() { ", which needs a [mandate]" } else { "" };
            let cause =
                offer["error"].as_str().filter(|it| it.contains("prepaid")).map(|_| " Your balance is too low.");
            format!("It costs {}.{} Pay with --wallet FILE{needs}.", ways.join(", or "), cause.unwrap_or_default())
        }
    }
}

/// Says what has been paid for a task, and whether that may come back.
pub(super) fn paid_for(task: &Task) -> Option<String> {
    let refund =
        task.status.message.as_ref()?.metadata.get(keys::REFUND).and_then(|refund| refund.parse::<String>().ok());
    paid(&receipt_of(task)?, refund.as_deref())
}

fn paid(receipt: &Receipt, refund: Option<&str>) -> Option<String> {
    let usdc = receipt.network.parse().ok().and_then(|network: pay::Network| network.usdc());
    let usdc = usdc.filter(|usdc| receipt.asset.as_ref().is_some_and(|asset| pay::is_same(asset, &usdc.address)));
    let amount = usdc.and_then(|usdc| Money::of_atomic(receipt.amount.as_ref()?.parse().ok()?, usdc.decimals));
    let amount = amount.map(|amount| format!(" {amount} USDC")).unwrap_or_default();
    let refund = match refund {
        Some("owed") => " The seller owes a refund.",
        Some("credited") => " It is back in your balance.",
        Some(_) => " The seller will review the payment.",
        None => "",
    };
    receipt.success.then(|| match receipt.transaction.as_str() {
        "" => format!("Paid{amount}."),
        transaction => format!("Paid{amount} in {transaction}.{refund}"),
    })
}

/// A plain HTTP request, whose answer goes to standard output.
pub(super) async fn fetch(
    client: &Client,
    method: Method,
    url: &str,
    body: Option<(Vec<u8>, String)>,
    has_wallet: bool,
) -> Result<Exit> {
    let mut request = Request::builder().method(method).uri(url);
    if let Some((_, media_type)) = &body {
        request = request.header(CONTENT_TYPE, media_type);
    }
    let response = client.fetch(request.body(body.unwrap_or_default().0.into()).context("the URL is wrong")?).await?;
    let (status, headers) = (response.status(), response.headers());
    let refund = headers.get("fondaco-refund").and_then(|refund| refund.to_str().ok());
    if let Some(note) = response.extensions().get().and_then(|receipt| paid(receipt, refund)) {
        eprintln!("{}", harmless(&note));
    }
    if status.as_u16() == 402 {
        let offer = headers.get(keys::REQUIRED_HEADER).and_then(|it| pay::from_header(it.as_bytes()));
        eprintln!(
            "{}",
            harmless(&unpaid(&offer.or(serde_json::from_slice(response.body()).ok()).unwrap_or_default(), has_wallet))
        );
        return Ok(Exit::Unpaid);
    }
    match io::stdout().is_terminal() {
        true => super::say(&String::from_utf8_lossy(response.body()))?,
        false => io::stdout().write_all(response.body())?,
    }
    if status.is_success() {
        return Ok(Exit::Done);
    }
    eprintln!("The answer is {status}.");
    Ok(if status.is_server_error() { Exit::Failed } else { Exit::Refused })
}
