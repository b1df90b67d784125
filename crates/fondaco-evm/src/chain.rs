//! One chain, through one node.

use std::{
    collections::HashMap,
    future::pending,
    sync::Arc,
    time::{Duration, Instant},
};

use alloy_primitives::{Address, Bytes, U64, U256};
use fondaco_pay::{Fault, NATIVE, Outcome, Terms};
use quick_cache::sync::Cache;
use serde_json::json;
use tokio::{
    sync::{Mutex, mpsc, oneshot},
    task::JoinSet,
    time::sleep,
};
use url::Url;

use crate::{
    Key, Outage, Sought, Transfer, domain_separator,
    relayer::{Job, Sent, keep_relaying},
    rpc::{Log, Rpc},
    token,
    watcher::{self, Search, Watch},
};

/// How often a transfer that would work is sent, if it keeps not landing.
const MOST_SENDS: u32 = 4;
/// The watcher's head start, which spares a call for each payment that has landed.
const HEAD_START: Duration = Duration::from_millis(1500);

/// A chain, and the account that pays for our transactions on it, if there is one.
pub struct Chain {
    pub(crate) rpc: Arc<Rpc>,
    id: u64,
    pub(crate) confirmations: u64,
    pub(crate) relayer: Option<Relayer>,
    watches: mpsc::UnboundedSender<Watch>,
    /// What a plain transfer of each token takes, and since when that is known.
    pub(crate) usual_gas: Mutex<HashMap<Address, (u64, Instant)>>,
    pub(crate) codeless: Cache<Address, Instant>,
    _background: JoinSet<()>,
}

pub(crate) struct Relayer {
    pub(crate) address: Address,
    jobs: mpsc::UnboundedSender<Job>,
}

impl Chain {
    /// The chain with this id, whose node is at `url`. A transfer counts once its block has `confirmations`.
    pub fn new(id: u64, url: Url, confirmations: u64, relayer: Option<Key>) -> Self {
        let (rpc, mut background) = (Arc::new(Rpc::new(url)), JoinSet::new());
        // Each sender waits for its answer, and those are bounded.
        let (watches, arrivals) = mpsc::unbounded_channel();
        background.spawn(watcher::keep_watching(rpc.clone(), confirmations, arrivals));
        let relayer = relayer.map(|key| {
            let (address, (jobs, arrivals)) = (key.address(), mpsc::unbounded_channel());
            background.spawn(keep_relaying(rpc.clone(), key, id, arrivals));
            Relayer { address, jobs }
        });
        let (usual_gas, codeless) = (Mutex::default(), Cache::new(4096));
        Self { rpc, id, confirmations, relayer, watches, usual_gas, codeless, _background: background }
    }

    /// The node's chain id, if that is not ours.
    pub async fn other_id(&self) -> Result<Option<u64>, Outage> {
        Ok(Some(self.rpc.ask::<U64>("eth_chainId", json!([])).await?.to()).filter(|found| *found != self.id))
    }

    /// The number of the latest block.
    pub async fn height(&self) -> Result<u64, Outage> {
        Ok(self.rpc.head().await?.number.to())
    }

    /// The setting that the chain contradicts, and how, if there is one.
    pub async fn mismatch(&self, terms: &Terms, decimals: u8) -> Result<Option<(&'static str, String)>, Outage> {
        if let Some(found) = self.other_id().await? {
            return Ok(Some(("network", format!("it has the chain id {}, and the node's is {found}", self.id))));
        }
        if terms.asset == NATIVE {
            return Ok(None);
        }
        let (rpc, address, block) = (&self.rpc, terms.asset.parse().unwrap_or_default(), self.rpc.head().await?.number);
        let Some(actual) = rpc.view(address, token::decimalsCall {}, block).await? else {
            return Ok(Some(("asset.address", format!("there is no token at {address}"))));
        };
        if actual != decimals {
            return Ok(Some(("asset.decimals", format!("the token has {actual}, not {decimals}"))));
        }
        if terms.extra_text("name").is_none() {
            return Ok(None);
        }
        if rpc
            .view(address, token::authorizationStateCall { authorizer: address, nonce: Default::default() }, block)
            .await?
            .is_none()
        {
            return Ok(Some(("asset.address", "the token takes no EIP-3009 authorizations".into())));
        }
        let separator = rpc.view(address, token::DOMAIN_SEPARATORCall {}, block).await?;
        if separator.is_some() && separator == domain_separator(terms) {
            return Ok(None);
        }
        for (field, key, actual) in [
            ("asset.name", "name", rpc.view(address, token::nameCall {}, block).await?),
            ("asset.version", "version", rpc.view(address, token::versionCall {}, block).await?),
        ] {
            let ours = terms.extra_text(key).unwrap_or_default();
            if let Some(actual) = actual.filter(|actual| actual != ours) {
                return Ok(Some((field, format!("the token's is {actual:?}, not {ours:?}"))));
            }
        }
        Ok(separator.map(|_| ("asset", "the token's EIP-712 domain does not have this name and version".into())))
    }

    /// What the relayer has to pay gas with, in wei, if there is a relayer.
    pub async fn gas(&self) -> Result<Option<u128>, Outage> {
        let Some(relayer) = &self.relayer else { return Ok(None) };
        Ok(Some(self.rpc.ask::<U256>("eth_getBalance", json!([relayer.address, "latest"])).await?.saturating_to()))
    }

    /// Whether the node says that it is one for development.
    pub async fn is_local(&self) -> bool {
        let version = self.rpc.ask::<String>("web3_clientVersion", json!([])).await.unwrap_or_default().to_lowercase();
        ["anvil", "hardhat", "ganache"].iter().any(|name| version.starts_with(name))
    }

    /// The latest block's number, if the authorization has not been used by then.
    pub async fn unused_at(&self, sought: &Sought) -> Result<Option<u64>, Outage> {
        let head = self.rpc.head().await?;
        Ok((!watcher::is_used(&self.rpc, sought, head).await?).then_some(head.number.to()))
    }

    /// Waits until the transfer has landed, or never can.
    pub async fn watch(&self, sought: &Sought) -> Outcome {
        let (tell, told) = oneshot::channel();
        let since = persistently(|| self.start_of(sought)).await;
        let _ = self.watches.send(Watch::new(sought.clone(), since, tell));
        let Ok(outcome) = told.await else { return pending().await };
        outcome
    }

    /// What has become of the transfer so far. `None` if it could still land.
    pub async fn look_up(&self, sought: &Sought) -> Result<Option<Outcome>, Outage> {
        self.look_up_with(sought, self.confirmations).await
    }

    /// The same, for a transfer that counts once its block has this many `confirmations`.
    pub async fn look_up_with(&self, sought: &Sought, confirmations: u64) -> Result<Option<Outcome>, Outage> {
        let (tell, mut told) = oneshot::channel();
        let watch = Watch::new(sought.clone(), self.start_of(sought).await?, tell);
        let (mut search, mut watches) = (Search::new(&self.rpc, confirmations), [watch]);
        while !search.look(&mut watches).await? {}
        Ok(told.try_recv().ok())
    }

    /// How many transfers like this one `transaction` has, if it is newer than the authorization's claim.
    /// `None` if the node does not know the transaction.
    pub async fn transfers_in(&self, transaction: &str, sought: &Sought) -> Result<Option<usize>, Outage> {
        let Ok(hash) = transaction.parse() else { return Ok(Some(0)) };
        let is_like = |log: &&Log| Some(log.block_number.to()) > sought.unused_at && watcher::is_transfer(log, sought);
        Ok(watcher::receipt_logs(&self.rpc, hash).await?.map(|logs| logs.iter().filter(is_like).count()))
    }

    /// Sends the transfer, and waits for its outcome. `is_fresh` says that it has just been verified, and never sent.
    pub async fn settle(
        &self,
        transfer: &Transfer,
        terms: &Terms,
        sought: &Sought,
        gas: [u64; 2],
        is_fresh: bool,
    ) -> Outcome {
        let sending = async {
            if let Some((factory, data)) = transfer.deployment.clone().filter(|_| gas[1] > 0)
                && !persistently(|| self.has_code_now(sought.from)).await
                && let Sent::Rejected = self.send(factory, data, gas[1], None).await
            {
                return Fault::ours();
            }
            let (mut sends, mut is_fresh) = (0, is_fresh);
            while sends < MOST_SENDS {
                let mut gas = gas[0];
                if !std::mem::take(&mut is_fresh) {
                    match persistently(|| self.try_again(transfer, terms, sought)).await {
                        Some(Ok(needed)) => gas = needed,
                        Some(Err(fault)) => return fault,
                        None => return pending().await,
                    }
                }
                let (contract, data) = transfer.call(terms);
                match self.send(contract, data, gas, Some(((sought.token, sought.from), sought.value))).await {
                    Sent::Over => sends += 1,
                    // A permit is for work that has been delivered. The watcher ends this when it lapses.
                    Sent::Rejected if sought.permit.is_some() => {}
                    Sent::Rejected => break,
                }
                sleep(HEAD_START).await;
            }
            Fault::ours()
        };
        tokio::select! { biased; outcome = self.watch(sought) => outcome, fault = sending => Outcome::Refused(fault) }
    }

    /// The gas for another try, or why that would fail. `None` if the authorization has been used.
    async fn try_again(
        &self,
        transfer: &Transfer,
        terms: &Terms,
        sought: &Sought,
    ) -> Result<Option<Result<u64, Fault>>, Outage> {
        let verdict = self.estimate(transfer, terms).await?.map(|cleared| cleared.gas[0]);
        let is_used =
            verdict.is_err() && watcher::is_used(&self.rpc, sought, self.rpc.block("latest".into()).await?).await?;
        Ok((!is_used).then_some(verdict))
    }

    async fn send(&self, to: Address, data: Bytes, gas: u64, spends: Option<((Address, Address), U256)>) -> Sent {
        let (tell, told) = oneshot::channel();
        let Some(relayer) = &self.relayer else { return Sent::Rejected };
        let _ = relayer.jobs.send(Job { to, data, gas, spends, tell });
        told.await.unwrap_or(Sent::Rejected)
    }

    /// A block from before the authorization was made.
    pub async fn start_of(&self, sought: &Sought) -> Result<u64, Outage> {
        match sought.unused_at {
            Some(block) => Ok(block),
            None => self.a_block_before(sought.made).await,
        }
    }

    pub(crate) async fn a_block_before(&self, time: u64) -> Result<u64, Outage> {
        // Backwards in ever longer steps, since many nodes keep only the newer blocks.
        let (mut block, mut step) = (self.rpc.head().await?, U64::from(16));
        while !block.number.is_zero() && !block.is_before(time) {
            block = self.rpc.block(json!(block.number.saturating_sub(step))).await?;
            step <<= 1;
        }
        Ok(block.number.to())
    }
}

async fn persistently<T, Try: Future<Output = Result<T, Outage>>>(attempt: impl Fn() -> Try) -> T {
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(_) => sleep(Duration::from_secs(1)).await,
        }
    }
}
