//! What payments do to balances and counters. An entry's effect follows from its stage alone, and each step is stored
//! with the difference that it makes. So the books balance, in whatever order things happen.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Entry, Fault, Network, Stage, digits, scheme};

const BALANCE: &str = "balance";

/// A count that payments add to, and may not take past a bound.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bound {
    /// Names the count.
    pub counter: String,
    /// What this payment adds.
    #[serde(with = "digits")]
    pub add: u128,
    /// The bound.
    #[serde(with = "digits")]
    pub most: u128,
    /// The refusal of a payment that would pass it.
    pub fault: Fault,
    /// Whether a payment counts only until it is settled.
    pub is_passing: bool,
}

/// An amount in an account, which may not go below `floor`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holding {
    /// The account.
    pub account: Arc<str>,
    /// What the payment adds to it.
    pub amount: i128,
    /// The least that a payment may leave in it.
    pub floor: i128,
}

/// Whose a prepaid balance is, and in what.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct BalanceKey {
    /// The owner's tenant.
    pub tenant: String,
    /// The owner.
    pub owner: String,
    /// The chain.
    pub network: Network,
    /// The token's address.
    pub asset: String,
}

impl BalanceKey {
    /// What the accounts of all balances start with, or those of this tenant and owner. Neither name has a tab in it.
    pub fn start(whose: Option<(&str, &str)>) -> String {
        whose.map_or(format!("{BALANCE}\t"), |(tenant, owner)| [BALANCE, tenant, owner, ""].join("\t"))
    }

    /// Reads the name of an account.
    pub fn read(account: &str) -> Option<Self> {
        let [BALANCE, tenant, owner, network, asset] = Vec::from_iter(account.split('\t'))[..] else { return None };
        Some(Self { tenant: tenant.into(), owner: owner.into(), network: network.parse().ok()?, asset: asset.into() })
    }
}

fn signed(amount: u128) -> i128 {
    amount.try_into().unwrap_or(i128::MAX)
}

impl Bound {
    /// It counts down from zero.
    pub fn holding(&self) -> Holding {
        Holding {
            account: format!("count\t{}", self.counter).into(),
            amount: -signed(self.add),
            floor: -signed(self.most),
        }
    }
}

impl Entry {
    /// What it does to its owner's prepaid balance, if anything.
    pub fn balance_holding(&self) -> Option<Holding> {
        let amount = match self.stage {
            Stage::Credited => signed(self.amount()),
            _ if self.terms.scheme != scheme::PREPAID => return None,
            Stage::Held | Stage::Paid | Stage::Earned | Stage::Review => -signed(self.amount()),
            _ => return None,
        };
        let terms = &self.terms;
        let mut account = [BALANCE, &self.tenant, &self.owner, terms.network.id(), &terms.asset].join("\t");
        let start = account.len() - terms.asset.len();
        if terms.asset.starts_with("0x") {
            account[start..].make_ascii_lowercase();
        }
        Some(Holding { account: account.into(), amount, floor: 0 })
    }

    fn holdings(&self) -> Vec<Holding> {
        let counts = |bound: &&Bound| match self.stage {
            Stage::Failed | Stage::Void | Stage::Refunded => false,
            stage => !bound.is_passing || stage == Stage::Held || stage.is_in_flight(),
        };
        self.balance_holding().into_iter().chain(self.bounds.iter().filter(counts).map(Bound::holding)).collect()
    }

    /// What storing it now would change.
    pub fn moves(&self) -> Vec<Holding> {
        let mut moves = self.holdings();
        for stored in &self.stored_holdings {
            match moves.iter_mut().find(|held| held.account == stored.account) {
                Some(held) => held.amount -= stored.amount,
                None => moves.push(Holding { amount: -stored.amount, ..stored.clone() }),
            }
        }
        moves.retain(|held| held.amount != 0);
        // Money that has come late is counted, whatever the bounds now say.
        if self.step > 0 && !self.transaction.is_empty() {
            moves.iter_mut().for_each(|held| held.floor = i128::MIN / 2);
        }
        moves
    }

    /// Notes that the store has it as it is, at this step.
    pub fn stored_at(&mut self, step: u32) {
        (self.step, self.stored_holdings) = (step, self.holdings());
    }
}
