//! Finding out what became of authorizations, whoever submitted them. All are looked for with the same two calls.

use std::{
    collections::{BTreeSet, HashMap, hash_map::Entry},
    sync::Arc,
    time::{Duration, Instant},
};

use alloy_primitives::{Address, B256, Bytes, U64, U256};
use alloy_sol_types::SolEvent;
use fondaco_pay::{Code, Fault, Outcome};
use serde_json::{Value, json};
use tokio::{
    sync::{mpsc::UnboundedReceiver, oneshot},
    time::timeout_at,
};

use crate::{
    Outage, Sought, pause_after,
    permit::{PERMIT2, nonceBitmapCall},
    proof::Transaction,
    rpc::{Block, Log, Rpc},
    token::{AuthorizationCanceled, AuthorizationUsed, Transfer, authorizationStateCall},
};

/// How many blocks one `eth_getLogs` covers at first. It is halved, for a minute, for a node that objects.
const MOST_BLOCKS: u64 = 500;
const MOST_TOPICS: usize = 500;
/// So that one who is far behind keeps no new payment waiting.
const SCANS_PER_LOOK: usize = 10;
/// A node that lags gives no logs and no error, so a search that finds nothing is repeated, ever less often.
const FIRST_REPEAT: Duration = Duration::from_secs(8);

pub(crate) struct Watch {
    sought: Sought,
    /// The last block that it has been looked for in.
    scanned: u64,
    began: Instant,
    repeat_at: Instant,
    /// Whether it is known to have been used before it lapsed.
    is_used: bool,
    /// Whether a whole search since then has not found it.
    was_missed: bool,
    /// Whether the node has failed it in this look.
    is_put_off: bool,
    tell: Option<oneshot::Sender<Outcome>>,
}

impl Watch {
    pub(crate) fn new(sought: Sought, since: u64, tell: oneshot::Sender<Outcome>) -> Self {
        let (sought, began) = (Sought { unused_at: Some(since), ..sought }, Instant::now());
        Self {
            sought,
            scanned: since,
            began,
            repeat_at: began + FIRST_REPEAT,
            is_used: false,
            was_missed: false,
            is_put_off: false,
            tell: Some(tell),
        }
    }

    fn end(&mut self, outcome: Outcome) {
        self.tell.take().map(|tell| tell.send(outcome));
    }

    fn is_behind(&self, head: Block) -> bool {
        self.tell.is_some() && !self.is_put_off && self.scanned < head.number.to()
    }
}

/// Looks for authorizations in a chain's logs.
pub(crate) struct Search<'a> {
    rpc: &'a Rpc,
    confirmations: u64,
    pub(crate) blocks: u64,
    narrowed: Instant,
    /// What has put a watch off in this look. The others go on.
    failure: Option<Outage>,
}

pub(crate) async fn keep_watching(rpc: Arc<Rpc>, confirmations: u64, mut arrivals: UnboundedReceiver<Watch>) {
    let (mut watches, mut newest, mut is_failing) = (Vec::<Watch>::new(), Instant::now(), false);
    let mut search = Search::new(&rpc, confirmations);
    loop {
        watches.retain(|watch| watch.tell.as_ref().is_some_and(|tell| !tell.is_closed()));
        if watches.is_empty() {
            let Some(first) = arrivals.recv().await else { return };
            watches.push(first);
            (newest, search) = (Instant::now(), Search::new(&rpc, confirmations));
        }
        let mut next_look = tokio::time::Instant::now() + pause_after(newest.elapsed());
        while let Ok(Some(watch)) = timeout_at(next_look, arrivals.recv()).await {
            watches.push(watch);
            (newest, next_look) =
                (Instant::now(), next_look.min(tokio::time::Instant::now() + pause_after(Duration::ZERO)));
        }
        let looked = search.look(&mut watches).await;
        if matches!(looked, Ok(false)) {
            newest = Instant::now();
        }
        if let (false, Err(error)) = (std::mem::replace(&mut is_failing, looked.is_err()), looked) {
            tracing::warn!(%error, "the chain cannot be read, so payments stay pending");
        }
    }
}

pub(crate) async fn is_used(rpc: &Rpc, sought: &Sought, block: Block) -> Result<bool, Outage> {
    if sought.permit.is_some() {
        let nonce = U256::from_be_bytes(sought.nonce.0);
        let bits = rpc.view(PERMIT2, nonceBitmapCall { owner: sought.from, word: nonce >> 8 }, block.number).await?;
        return bits.map(|bits| bits.bit(nonce.byte(0).into())).ok_or(Outage("Permit2 is not on this chain".into()));
    }
    let call = authorizationStateCall { authorizer: sought.from, nonce: sought.nonce };
    rpc.view(sought.token, call, block.number).await?.ok_or(Outage("the token has no authorizationState".into()))
}

impl<'a> Search<'a> {
    pub(crate) fn new(rpc: &'a Rpc, confirmations: u64) -> Self {
        Self { rpc, confirmations, blocks: MOST_BLOCKS, narrowed: Instant::now(), failure: None }
    }

    /// Says whether all have been looked for up to the newest block that has enough confirmations.
    pub(crate) async fn look(&mut self, watches: &mut [Watch]) -> Result<bool, Outage> {
        if self.narrowed.elapsed() > Duration::from_mins(1) {
            self.blocks = MOST_BLOCKS;
        }
        let mut head = self.rpc.head().await?;
        if self.confirmations > 1 {
            head = self.rpc.block(json!(head.number.saturating_sub(U64::from(self.confirmations - 1)))).await?;
        }
        for watch in watches.iter_mut() {
            watch.is_put_off = false;
            // Unlike logs, the state of a block cannot be given by a node that lacks it.
            if !watch.is_used && watch.sought.valid_before <= head.timestamp.to() {
                match is_used(self.rpc, &watch.sought, head).await {
                    Ok(true) => (watch.is_used, watch.scanned) = (true, watch.sought.unused_at.unwrap_or(0)),
                    Ok(false) => watch.end(Outcome::Dead(Fault {
                        reason: "authorization_lapsed".into(),
                        detail: "the authorization expired unused".into(),
                        ..Fault::ours()
                    })),
                    Err(outage) => self.failure = Some(outage),
                }
            }
        }
        for _ in 0..SCANS_PER_LOOK {
            let scanned = || watches.iter().filter(|it| it.is_behind(head)).map(|it| it.scanned);
            let Some(newest) = scanned().max() else { break };
            let after = scanned().filter(|scanned| scanned + self.blocks > newest).min().unwrap_or(newest);
            let near = watches.iter_mut().filter(|it| it.is_behind(head) && it.scanned >= after);
            let through = (after + self.blocks).min(head.number.to());
            for some in Vec::from_iter(near).chunks_mut(MOST_TOPICS) {
                if let Err(outage) = self.scan(some, after, through).await {
                    some.iter_mut().for_each(|watch| watch.is_put_off = true);
                    self.failure = Some(outage);
                }
            }
        }
        let (is_done, now) = (!watches.iter().any(|watch| watch.is_behind(head)), Instant::now());
        for watch in watches.iter_mut().filter(|watch| watch.scanned >= head.number.to() && watch.repeat_at <= now) {
            // A payer can void a permit, and that leaves no log in the token.
            if watch.sought.permit.is_some() && watch.is_used && std::mem::replace(&mut watch.was_missed, true) {
                watch.end(Outcome::Dead(Fault::named("permit2_invalid_nonce")));
            }
            (watch.scanned, watch.repeat_at) = (watch.sought.unused_at.unwrap_or(0), now + watch.began.elapsed());
        }
        self.failure.take().map_or(Ok(is_done), Err)
    }

    /// `None` if the node wants fewer blocks at a time, which it then gets.
    pub(crate) async fn logs(
        &mut self,
        tokens: BTreeSet<Address>,
        topics: Value,
        first: U64,
        last: U64,
    ) -> Result<Option<Vec<Log>>, Outage> {
        let filter = json!([{"address": tokens, "fromBlock": first, "toBlock": last, "topics": topics}]);
        match self.rpc.try_ask("eth_getLogs", filter).await? {
            Err(objection) if last > first && !objection.is_busy() => {
                self.narrowed = Instant::now();
                self.blocks = self.blocks.min((last - first).to::<u64>().div_ceil(2));
                Ok(None)
            }
            logs => Ok(Some(logs?)),
        }
    }

    async fn scan(&mut self, watches: &mut [&mut Watch], after: u64, through: u64) -> Result<(), Outage> {
        let words = |field: fn(&Sought) -> B256| BTreeSet::from_iter(watches.iter().map(|watch| field(&watch.sought)));
        let tokens = BTreeSet::from_iter(watches.iter().map(|watch| watch.sought.token));
        let kinds = [AuthorizationUsed::SIGNATURE_HASH, AuthorizationCanceled::SIGNATURE_HASH];
        let (of_uses, of_transfers) = (
            json!([kinds, null, words(|it| it.nonce)]),
            json!([Transfer::SIGNATURE_HASH, null, words(|it| it.to.into_word())]),
        );
        let (first, last) = (U64::from(after + 1), U64::from(through));
        let Some(uses) = self.logs(tokens.clone(), of_uses, first, last).await? else { return Ok(()) };
        let blocks = || uses.iter().map(|log| log.block_number);
        let all = match blocks().min().zip(blocks().max()) {
            _ if watches.iter().any(|watch| watch.sought.permit.is_some()) => {
                let Some(all) = self.logs(tokens.clone(), of_transfers, first, last).await? else { return Ok(()) };
                all
            }
            // These only spare a call for each receipt.
            Some((first, last)) => {
                self.logs(tokens.clone(), of_transfers, first, last).await.ok().flatten().unwrap_or_default()
            }
            None => Vec::new(),
        };
        let (transfers, mut inputs): (HashMap<_, _>, _) =
            (all.iter().map(|log| ((log.transaction_hash, log.log_index), log)).collect(), HashMap::new());
        let uses: HashMap<_, _> =
            uses.iter().filter_map(|log| Some(((log.address, log.topics.get(1..)?), log))).collect();
        for watch in watches {
            if watch.sought.permit.is_some() {
                match spent_permit(self.rpc, &all, &watch.sought, &mut inputs).await {
                    Ok(Some(outcome)) => watch.end(outcome),
                    Ok(None) => watch.scanned = through,
                    Err(outage) => (watch.is_put_off, self.failure) = (true, Some(outage)),
                }
                continue;
            }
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
            match next.filter(|log| used.topics[0] == kinds[0] && is_transfer(log, sought)) {
                Some(log) => watch.end(paid(log)),
                None => match outcome_by_receipt(self.rpc, used, sought).await {
                    Ok(outcome) => watch.end(outcome),
                    Err(outage) => (watch.is_put_off, self.failure) = (true, Some(outage)),
                },
            }
        }
        Ok(())
    }
}

/// The transfer from the payer to us whose transaction has the permit in its input.
async fn spent_permit(
    rpc: &Rpc,
    transfers: &[Log],
    sought: &Sought,
    inputs: &mut HashMap<B256, Bytes>,
) -> Result<Option<Outcome>, Outage> {
    let permit = sought.permit.as_deref().unwrap_or_default();
    for log in transfers.iter().filter(|log| Some(log.block_number.to()) > sought.unused_at && is_transfer(log, sought))
    {
        if let Entry::Vacant(unread) = inputs.entry(log.transaction_hash) {
            unread
                .insert(rpc.ask::<Transaction>("eth_getTransactionByHash", json!([log.transaction_hash])).await?.input);
        }
        let has_it = inputs[&log.transaction_hash].windows(permit.len()).any(|window| window == permit);
        if has_it {
            return Ok(Some(paid(log)));
        }
    }
    Ok(None)
}

/// What tells a transfer from all others on its chain.
pub(crate) fn name_of(transfer: &Log) -> String {
    format!("{} {}", transfer.transaction_hash, transfer.log_index)
}

pub(crate) fn amount_of(transfer: &Log) -> Option<U256> {
    U256::try_from_be_slice(&transfer.data)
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
    let amount = amount_of(transfer).map(|amount| amount.saturating_to());
    Outcome::Paid { transfer: Some(name_of(transfer)), transaction, payer: None, amount }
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
        && amount_of(log).is_some_and(|amount| amount == sought.value || (sought.is_ceiling && amount < sought.value))
}
