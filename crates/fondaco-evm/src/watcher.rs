//! Finding out what became of authorizations, whoever submitted them. All are looked for with the same two calls.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use alloy_primitives::{B256, U64, U256};
use alloy_sol_types::SolEvent;
use fondaco_pay::{Code, Fault, Outcome};
use serde_json::json;
use tokio::{
    sync::{mpsc::UnboundedReceiver, oneshot},
    time::timeout_at,
};

use crate::{
    Outage, Sought, pause_after,
    rpc::{Block, Log, Rpc},
    token::{AuthorizationCanceled, AuthorizationUsed, Transfer, authorizationStateCall},
};

/// Within what public nodes allow for one `eth_getLogs`.
const MOST_BLOCKS: u64 = 500;
const MOST_TOPICS: usize = 500;
/// How long to wait before looking again for an authorization that was used and is in no log that we have seen.
const RESCAN_PAUSE: Duration = Duration::from_mins(1);

pub(crate) struct Watch {
    sought: Sought,
    /// The last block that it has been looked for in.
    scanned: u64,
    rescanned: Option<Instant>,
    tell: Option<oneshot::Sender<Outcome>>,
}

impl Watch {
    pub(crate) fn new(sought: Sought, since: u64, tell: oneshot::Sender<Outcome>) -> Self {
        Self { sought: Sought { unused_at: Some(since), ..sought }, scanned: since, rescanned: None, tell: Some(tell) }
    }

    fn end(&mut self, outcome: Outcome) {
        self.tell.take().map(|tell| tell.send(outcome));
    }
}

pub(crate) async fn keep_watching(rpc: Arc<Rpc>, confirmations: u64, mut arrivals: UnboundedReceiver<Watch>) {
    let (mut watches, mut newest, mut is_failing) = (Vec::<Watch>::new(), Instant::now(), false);
    loop {
        watches.retain(|watch| watch.tell.as_ref().is_some_and(|tell| !tell.is_closed()));
        if watches.is_empty() {
            let Some(first) = arrivals.recv().await else { return };
            watches.push(first);
            newest = Instant::now();
        }
        let mut next_look = tokio::time::Instant::now() + pause_after(newest.elapsed());
        while let Ok(Some(watch)) = timeout_at(next_look, arrivals.recv()).await {
            watches.push(watch);
            (newest, next_look) =
                (Instant::now(), next_look.min(tokio::time::Instant::now() + pause_after(Duration::ZERO)));
        }
        let looked = look(&rpc, confirmations, &mut watches).await;
        if let (false, Err(error)) = (std::mem::replace(&mut is_failing, looked.is_err()), looked) {
            tracing::warn!(%error, "the chain cannot be read, so payments stay pending");
        }
    }
}

/// The newest block that has enough confirmations.
pub(crate) async fn confirmed(rpc: &Rpc, confirmations: u64) -> Result<Block, Outage> {
    let head = rpc.head().await?;
    match confirmations {
        ..=1 => Ok(head),
        _ => rpc.block(json!(head.number.saturating_sub(U64::from(confirmations - 1)))).await,
    }
}

pub(crate) async fn is_used(rpc: &Rpc, sought: &Sought, block: Block) -> Result<bool, Outage> {
    let call = authorizationStateCall { authorizer: sought.from, nonce: sought.nonce };
    rpc.view(sought.token, call, block.number).await?.ok_or(Outage("the token has no authorizationState".into()))
}

pub(crate) async fn look(rpc: &Rpc, confirmations: u64, watches: &mut [Watch]) -> Result<(), Outage> {
    let head = confirmed(rpc, confirmations).await?;
    for watch in watches.iter_mut().filter(|watch| watch.sought.valid_before <= head.timestamp.to()) {
        if watch.rescanned.is_some_and(|then| then.elapsed() < RESCAN_PAUSE) {
            continue;
        }
        // A node that lags gives no logs and no error. But it cannot give the state of a block that it lacks.
        if is_used(rpc, &watch.sought, head).await? {
            (watch.scanned, watch.rescanned) = (watch.sought.unused_at.unwrap_or(0), Some(Instant::now()));
        } else {
            let detail = "the authorization expired unused";
            watch.end(Outcome::Dead(Fault { detail: detail.into(), ..Fault::ours() }));
        }
    }
    let is_open = |watch: &Watch| watch.tell.is_some();
    while let Some(after) = watches.iter().filter(|it| is_open(it)).map(|it| it.scanned).min()
        && after < head.number.to()
    {
        let through = (after + MOST_BLOCKS).min(head.number.to());
        let mut behind = Vec::from_iter(watches.iter_mut().filter(|it| is_open(it) && it.scanned < through));
        for some in behind.chunks_mut(MOST_TOPICS) {
            scan(rpc, some, after, through).await?;
        }
    }
    Ok(())
}

async fn scan(rpc: &Rpc, watches: &mut [&mut Watch], after: u64, through: u64) -> Result<(), Outage> {
    let words = |field: fn(&Sought) -> B256| BTreeSet::from_iter(watches.iter().map(|watch| field(&watch.sought)));
    let tokens = BTreeSet::from_iter(watches.iter().map(|watch| watch.sought.token));
    let logs = async |topics, first: U64, last: U64| {
        let filter = json!([{"address": tokens, "fromBlock": first, "toBlock": last, "topics": topics}]);
        rpc.ask::<Vec<Log>>("eth_getLogs", filter).await
    };
    let kinds = [AuthorizationUsed::SIGNATURE_HASH, AuthorizationCanceled::SIGNATURE_HASH];
    let uses = logs(json!([kinds, null, words(|it| it.nonce)]), U64::from(after + 1), U64::from(through)).await?;
    let blocks = || uses.iter().map(|log| log.block_number);
    let transfers = match blocks().min().zip(blocks().max()) {
        Some((first, last)) => {
            logs(json!([Transfer::SIGNATURE_HASH, null, words(|it| it.to.into_word())]), first, last).await?
        }
        None => Vec::new(),
    };
    let transfers: HashMap<_, _> = transfers.iter().map(|log| ((log.transaction_hash, log.log_index), log)).collect();
    let uses: HashMap<_, _> = uses.iter().filter_map(|log| Some(((log.address, log.topics.get(1..)?), log))).collect();
    for watch in watches {
        let sought = &watch.sought;
        let topics = [sought.from.into_word(), sought.nonce];
        // One that is older than the claim was not made for it.
        let Some(used) =
            uses.get(&(sought.token, &topics[..])).filter(|log| Some(log.block_number.to()) > sought.unused_at)
        else {
            watch.scanned = through;
            continue;
        };
        let next = transfers.get(&(used.transaction_hash, used.log_index.saturating_add(U64::ONE)));
        let outcome = match next.filter(|log| used.topics[0] == kinds[0] && is_transfer(log, sought)) {
            Some(log) => paid(log),
            None => outcome_by_receipt(rpc, used, sought).await?,
        };
        watch.end(outcome);
    }
    Ok(())
}

/// A payer can sign two transfers with one nonce, so the use alone proves nothing. Its transfer is the log after it,
/// or for a few tokens the log before it, if that does not follow another use.
async fn outcome_by_receipt(rpc: &Rpc, used: &Log, sought: &Sought) -> Result<Outcome, Outage> {
    let logs = receipt_logs(rpc, used.transaction_hash).await?.ok_or(Outage("the node lacks a receipt".into()))?;
    let at = |offset| {
        logs.iter().find(|log| Some(log.log_index.to()) == used.log_index.to::<u64>().checked_add_signed(offset))
    };
    let is_use = |log: &Log| log.topics.first() == Some(&AuthorizationUsed::SIGNATURE_HASH);
    let mut beside = [at(1), at(-1).filter(|_| !at(-2).is_some_and(is_use))].into_iter().flatten();
    let detail = "the authorization was canceled, or was used for another transfer";
    let misused = Fault::new(Code::DuplicateNonce, "invalid_exact_evm_transfer_event_mismatch", detail);
    Ok(beside.find(|log| is_use(used) && is_transfer(log, sought)).map_or(Outcome::Dead(misused), paid))
}

fn paid(transfer: &Log) -> Outcome {
    let transaction = transfer.transaction_hash.to_string();
    Outcome::Paid { transfer: Some(format!("{transaction} {}", transfer.log_index)), transaction, payer: None }
}

/// The logs of a transaction, if it has been mined. One that reverted has none.
pub(crate) async fn receipt_logs(rpc: &Rpc, transaction: B256) -> Result<Option<Vec<Log>>, Outage> {
    #[derive(serde::Deserialize)]
    struct Receipt {
        logs: Vec<Log>,
    }

    Ok(rpc.ask::<Option<Receipt>>("eth_getTransactionReceipt", json!([transaction])).await?.map(|receipt| receipt.logs))
}

pub(crate) fn is_transfer(log: &Log, sought: &Sought) -> bool {
    log.address == sought.token
        && matches!(log.topics[..], [Transfer::SIGNATURE_HASH, from, to]
            if (sought.from.is_zero() || from == sought.from.into_word()) && to == sought.to.into_word())
        && U256::try_from_be_slice(&log.data) == Some(sought.value)
}
