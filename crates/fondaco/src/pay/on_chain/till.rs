//! A rail at work: reading and verifying the payments on one network.

use std::time::Duration;

use fondaco_evm::{Chain, Outage, Sought, Transfer};
use fondaco_pay::{Asset, Bound, Code, Entry, Fault, Payment, Stage, Terms, fingerprint, scheme};
use fondaco_protocol::Error;
use tokio::sync::OnceCell;

use super::{BRIEF_PATIENCE, facilitator::Service, proofs, unavailable, within};
use crate::pay::Rail;

pub(in crate::pay) struct Till {
    pub(in crate::pay) rail: Rail,
    pub(super) facilitator: Option<Service>,
    pub(super) chain: Option<Chain>,
    mismatch: OnceCell<Option<String>>,
}

/// A payment that has been read, and not checked.
pub(super) struct Tendered {
    pub(super) entry: Entry,
    transfer: Option<Transfer>,
}

impl Tendered {
    pub(super) fn read(terms: &Terms, asset: &Asset, payment: &Payment) -> Result<Self, Fault> {
        let unreadable = || Fault::named("invalid_payload");
        if terms.scheme == scheme::PROOF {
            return Ok(Self { entry: proofs::read(terms, asset, payment).ok_or_else(unreadable)?, transfer: None });
        }
        let transfer = terms.is_readable().then(|| Transfer::read(terms, &payment.payload).ok_or_else(unreadable));
        let transfer = transfer.transpose()?;
        let payer = transfer.as_ref().map(|it| it.payer().to_string()).unwrap_or_default();
        let mut entry =
            Entry::new(Stage::Pending, terms.clone(), asset, payer, transfer.as_ref().map(Transfer::authorization));
        if transfer.is_none() {
            entry.id = fingerprint(&[&entry.id, &payment.payload.to_string()]);
        }
        // A facilitator must settle what we have read, and not something else that came along with it.
        let read = |key| (key, payment.payload[key].clone());
        entry.payload = Some(if transfer.is_some() {
            ["signature", Transfer::signed_key(terms)].map(read).into_iter().collect()
        } else {
            payment.payload.clone()
        });
        Ok(Self { entry, transfer })
    }

    /// How well it fits its terms, to choose among several.
    pub(super) fn fit(&self) -> (bool, bool) {
        let terms = &self.entry.terms;
        self.transfer.as_ref().map_or((false, false), |it| (it.is_signed_by_key(terms), it.check(terms).is_ok()))
    }
}

impl Till {
    pub(in crate::pay) fn new(rail: Rail) -> Self {
        let chain = rail.network.chain_id().zip(rail.rpc.clone());
        let chain = chain.map(|(id, url)| Chain::new(id, url, rail.confirmations, rail.relayer_key.clone()));
        Self { facilitator: rail.facilitator.clone().map(Service::new), chain, rail, mismatch: OnceCell::new() }
    }

    /// Adds to `terms` what the facilitator wants in them.
    pub(in crate::pay) async fn complete(&self, terms: &mut Terms) -> Result<(), Error> {
        let needs_nothing = terms.scheme == scheme::EXACT && terms.network.chain_id().is_some();
        let Some(facilitator) = self.facilitator.as_ref().filter(|_| !needs_nothing) else { return Ok(()) };
        let unlisted = || Outage(format!("the facilitator does not list {} on {}", terms.scheme, terms.network));
        let kind = within(BRIEF_PATIENCE, async { facilitator.kind(terms).await?.ok_or_else(unlisted) }).await;
        let extra = kind.map_err(|cause| unavailable(&cause))?.extra;
        terms.extra = extra.into_iter().chain(std::mem::take(&mut terms.extra)).collect();
        Ok(())
    }

    /// The setting that the chain or the facilitator contradicts, if there is one. They are asked until they answer.
    pub(super) async fn mismatch(&self) -> Result<Option<&str>, Outage> {
        let ask = async || {
            for asset in &self.rail.assets {
                let best = self.rail.schemes(asset, false).next().unwrap_or_default();
                let terms = self.rail.terms(best, asset, 0, Duration::ZERO);
                if let Some(chain) = &self.chain
                    && let Some((key, fault)) = chain.mismatch(&terms, asset.decimals).await?
                {
                    return Ok(Some(format!("{}: {key}: {fault}", self.rail.network)));
                }
                if let Some(facilitator) = self.facilitator.as_ref().filter(|_| best == scheme::EXACT)
                    && facilitator.kind(&terms).await?.is_none()
                {
                    return Ok(Some(format!(
                        "{}: facilitator: it does not list this network as supported",
                        self.rail.network
                    )));
                }
            }
            Ok::<_, Outage>(None)
        };
        Ok(self.mismatch.get_or_try_init(ask).await?.as_deref())
    }

    /// Whether no real money can come through it.
    pub(super) async fn is_local(&self) -> bool {
        match &self.chain {
            _ if !self.rail.is_on_chain() || matches!(self.rail.network.chain_id(), Some(1337 | 31337)) => true,
            Some(chain) => chain.is_local().await,
            None => false,
        }
    }

    /// Checks a payment, with outside calls only for what cannot be told here.
    pub(super) async fn verify(
        &self,
        Tendered { mut entry, transfer }: Tendered,
    ) -> Result<Result<Entry, Fault>, Outage> {
        if entry.terms.scheme == scheme::PROOF {
            return self.prove(entry).await;
        }
        let forgery =
            if entry.terms.is_eip3009() { "invalid_exact_evm_signature" } else { "invalid_permit2_signature" };
        if let Some(Err(fault)) = transfer.as_ref().map(|it| it.check(&entry.terms)) {
            return Ok(Err(fault));
        }
        let is_plain = transfer.as_ref().is_none_or(|it| it.is_signed_by_key(&entry.terms));
        if !is_plain && !self.rail.contract_wallets {
            let detail = "the payer's key did not sign this, and contract wallets are not taken here";
            return Ok(Err(Fault::new(Code::InvalidSignature, forgery, detail)));
        }
        // A wallet's signature can look like anything, so it is a forgery only if the payer is no wallet.
        if let (false, Some(transfer), Some(chain)) = (is_plain, &transfer, &self.chain)
            && !transfer.names_a_factory()
            && !chain.has_code(transfer.payer()).await?
        {
            return Ok(Err(Fault::named(forgery)));
        }
        if let Some(mismatch) = self.mismatch().await? {
            return Err(Outage(mismatch.into()));
        }
        if let Some((chain, sought)) = self.chain.as_ref().zip(Sought::of(&entry)).filter(|_| entry.terms.is_metered())
        {
            // Each permit alone may be covered, and not all of them together.
            let terms = &entry.terms;
            let counter = fingerprint(&[scheme::UPTO, terms.network.id(), &terms.asset.to_lowercase(), &entry.payer]);
            let detail = "the payer's balance, or its allowance for Permit2, does not cover this and its open tasks";
            let fault = Fault::new(Code::InsufficientFunds, "permit2_allowance_required", detail);
            let most = chain.funds(&sought).await?;
            entry.bounds.push(Bound { counter, add: terms.amount, most, fault, is_passing: true });
        }
        let block = match (&self.facilitator, self.chain.as_ref().zip(transfer)) {
            (Some(facilitator), on_chain) => {
                match facilitator.verify(&entry).await? {
                    Ok(payer) if entry.payer.is_empty() => entry.payer = payer.unwrap_or_default(),
                    Ok(_) => {}
                    Err(fault) => return Ok(Err(fault)),
                }
                let Some(((chain, _), sought)) = on_chain.zip(Sought::of(&entry)) else { return Ok(Ok(entry)) };
                chain.unused_at(&sought).await?.ok_or_else(Fault::duplicate)
            }
            (None, Some((chain, transfer))) => {
                let verdict = chain.verify(&transfer, &entry.terms, is_plain, &self.rail.wallet_factories).await?;
                verdict.inspect(|cleared| entry.gas = cleared.gas).map(|cleared| cleared.block)
            }
            (None, None) => return Err(Outage("nobody can settle these terms".into())),
        };
        Ok(block.map(|block| {
            entry.authorization.iter_mut().for_each(|authorization| authorization.unused_at = Some(block));
            entry
        }))
    }
}
