//! What stands in for `on_chain` without the feature `evm`, where only balances can pay.

use std::time::Duration;

use fondaco_pay::{Fault, Network, Offer, Payment, Terms};
use fondaco_protocol::Error;
use fondaco_store::Scope;

use super::{Gate, Rail, Tariff, Tills, Verdict};

pub(super) struct Till {
    pub(super) rail: Rail,
}

impl Till {
    pub(super) fn new(rail: Rail) -> Self {
        Self { rail }
    }

    pub(super) async fn complete(&self, _: &mut Terms) -> Result<(), Error> {
        Ok(())
    }
}

impl Rail {
    pub(super) fn settles(&self) -> bool {
        false
    }

    pub(super) fn relayer_address(&self) -> Option<String> {
        None
    }

    pub(super) fn chain_fault(&self) -> Option<(&'static str, String)> {
        let needs_a_chain = !self.prepaid || self.proofs || self.rpc.is_some();
        needs_a_chain.then(|| ("network", "payments on a chain need the feature `evm` of the crate fondaco".into()))
    }
}

impl Tills {
    pub(crate) async fn check(&self, _is_durable: bool) -> Result<(), String> {
        Ok(())
    }
}

impl Gate {
    pub(crate) async fn judge(&self, offer: &Offer, payment: &Payment, _: &Scope) -> Result<Verdict, Error> {
        Ok(Verdict::Refused(payment.terms_in(offer).err().unwrap_or_else(|| Fault::named("unsupported_scheme"))))
    }

    pub(crate) async fn add_proofs(&self, _: &mut Offer, _: &Tariff, _: &Offer, _: &str) -> Result<(), Error> {
        Ok(())
    }

    pub(crate) async fn relayer_gas(&self, _: Duration) -> Vec<(Network, u128)> {
        Vec::new()
    }
}
