//! The `payments/*` methods: payments of a known caller's that buy no task.
//!
//! Each is an entry of the ledger. One that is executed by an x402 payload is handed on to that payload's own entry, so
//! that the payload is used once here too, and that entry's alias keeps the order from being paid twice.

use fondaco_pay::{
    Code, Entry, Fault, Offer, Outcome, Payment, Resource, Stage, ap2::Presented, fingerprint, is_same, scheme,
    unix_time,
};
use fondaco_protocol::{Error, ErrorKind, Micros, Timestamp, read_params};
use fondaco_store::Lookup;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use super::{Caller, Engine, Signature, checkout::MOST_RACES, mandates::attest, store_failed, store_unavailable};
use crate::{Denial, pay::Verdict};

/// In seconds: how long an order waits by default, and at most.
const WAIT: [u64; 2] = [3600, 30 * 24 * 3600];
const LONGEST_MEMO: usize = 512;
/// The reasons of an order that its owner has ended, and of one that a payload is to pay.
const CANCELLED: &str = "cancelled";
const HANDED_ON: &str = "handed_on";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Method {
    Create,
    Authorize,
    Execute,
    Status,
    Cancel,
    Balance,
}

impl Method {
    pub(crate) fn named(name: &str) -> Option<Self> {
        Some(match name.strip_prefix("payments/")? {
            "create" => Self::Create,
            "authorize" => Self::Authorize,
            "execute" => Self::Execute,
            "status" => Self::Status,
            "cancel" => Self::Cancel,
            "balance" => Self::Balance,
            _ => return None,
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Params {
    payment_id: String,
    amount: Option<Box<RawValue>>,
    recipient: String,
    currency: Option<String>,
    network: Option<fondaco_pay::Network>,
    memo: Option<String>,
    spending_limit: Option<Box<RawValue>>,
    session_id: Option<String>,
    expiry: Option<u64>,
    mandate: Option<String>,
    checkout_mandate: Option<String>,
    payload: Option<Box<RawValue>>,
}

/// Atomic units, as a number or as text.
fn amount_in(field: &str, written: &Option<Box<RawValue>>) -> Result<u128, Error> {
    let amount = written.as_ref().and_then(|it| it.get().trim_matches('"').parse().ok());
    let is_sound = |amount: &u128| (1..crate::pay::MOST_UNITS).contains(amount);
    amount
        .filter(is_sound)
        .ok_or_else(|| Error::invalid(field.to_owned(), "expected a whole number of atomic units, above zero"))
}

/// The name under which an order counts among its caller's unpaid offers.
fn as_offer(order: &str) -> fondaco_store::TaskId {
    fondaco_store::TaskId::from_bytes(u128::from_str_radix(order, 16).unwrap_or_default().to_be_bytes())
}

fn time(at: Micros) -> String {
    Timestamp::from(at).to_string()
}

fn refused(field: &str, fault: &Fault) -> Error {
    Error::invalid(field.to_owned(), fault.to_string())
}

fn has_ended_as(order: &Entry, reason: &str) -> bool {
    order.fault.as_ref().is_some_and(|fault| fault.reason == reason)
}

fn alias_of(order: &Entry) -> String {
    fingerprint(&["order", &order.id])
}

fn status_of(entry: &Entry) -> &'static str {
    let is_open = matches!(entry.stage, Stage::Created | Stage::Held) || has_ended_as(entry, HANDED_ON);
    match entry.stage {
        _ if is_open && entry.lapses.is_some_and(|expiry| expiry <= unix_time()) => "expired",
        Stage::Created => "created",
        Stage::Held => "authorized",
        Stage::Pending | Stage::Settling => "pending",
        Stage::Earned => "executed",
        _ if has_ended_as(entry, HANDED_ON) => "authorized",
        _ if has_ended_as(entry, CANCELLED) => CANCELLED,
        _ if has_ended_as(entry, "expired") => "expired",
        _ => "failed",
    }
}

fn not_now(entry: &Entry) -> Error {
    Error::new(
        ErrorKind::UnsupportedOperation,
        format!("That cannot be done to a payment whose status is {}", status_of(entry)),
    )
}

impl Engine {
    pub(crate) async fn call_payments(
        &self,
        caller: &mut Caller<'_>,
        method: Method,
        params: &str,
        signature: Signature,
    ) -> Result<Value, Error> {
        self.permit_payments(caller, matches!(method, Method::Status | Method::Balance), signature).await?;
        if caller.scope.is_anonymous() {
            return Err(Denial::unauthenticated("Payments and balances are for known callers", "Bearer").0);
        }
        let (caller, params) = (&*caller, read_params::<Params>(params)?);
        match method {
            Method::Balance => return self.balances_of(caller).await,
            Method::Create => return self.create_order(caller, params).await,
            _ => {}
        }
        for _ in 0..MOST_RACES {
            let (order, latest) = self.order(caller, &params.payment_id).await?;
            let answer = match method {
                Method::Authorize => self.authorize(caller, order, &params).await?,
                Method::Execute => self.execute(caller, order, latest, &params).await?,
                Method::Cancel => self.cancel_order(order, &latest).await?,
                _ => Some(json!({
                    "status": status_of(&latest), "historyLength": order.step,
                    "details": {
                        "amount": order.amount().to_string(), "currency": order.symbol, "memo": order.note,
                        "createdAt": time(Micros(order.created)), "error": latest.fault.as_ref().filter(|_| status_of(&latest) == "failed").map(Fault::to_string),
                        "transactionHash": (latest.stage == Stage::Earned).then(|| fondaco_pay::Receipt::paid(&latest).transaction),
                    },
                })),
            };
            if let Some(mut answer) = answer {
                if matches!(method, Method::Execute) {
                    caller.meter().offers.note(as_offer(&params.payment_id), None);
                }
                answer["paymentId"] = params.payment_id.into();
                return Ok(answer);
            }
        }
        Err(store_unavailable())
    }

    async fn balances_of(&self, caller: &Caller<'_>) -> Result<Value, Error> {
        let held =
            self.gate.ledger.balances(Some((&caller.scope.tenant, &caller.scope.owner))).await.map_err(store_failed)?;
        let balances = caller.setup.payments.assets().filter(|(rail, _)| rail.prepaid).map(|(rail, asset)| {
            let found = held.iter().find(|(key, _)| key.network == rail.network && is_same(&key.asset, &asset.address));
            let amount = found.map_or(0, |it| it.1).to_string();
            json!({"network": rail.network, "asset": asset.address, "symbol": asset.symbol, "decimals": asset.decimals, "amount": amount})
        });
        Ok(json!({"balances": Vec::from_iter(balances)}))
    }

    async fn create_order(&self, caller: &Caller<'_>, params: Params) -> Result<Value, Error> {
        let (amount, agent, payments) = (amount_in("amount", &params.amount)?, caller.agent, &caller.setup.payments);
        let found = payments.assets().find_map(|(rail, asset)| {
            let is_meant = params.network.as_ref().is_none_or(|network| *network == rail.network)
                && params.currency.as_ref().is_none_or(|symbol| symbol.eq_ignore_ascii_case(&asset.symbol));
            let scheme = if rail.prepaid { scheme::PREPAID } else { scheme::EXACT };
            let terms = rail.terms(scheme, asset, amount, payments.timeout);
            (is_meant && (rail.prepaid || rail.takes(&terms))).then_some((rail, asset, terms))
        });
        let (rail, asset, terms) =
            found.ok_or_else(|| Error::invalid("currency", "it is not taken here, or not on this network"))?;
        let recipient = params.recipient.as_str();
        if recipient != agent.id
            && !agent.identity.dids().any(|did| did == recipient)
            && (recipient.is_empty() || !is_same(&rail.pay_to, recipient))
        {
            return Err(Error::invalid("recipient", "expected this agent's id, its DID or its address"));
        }
        if params.memo.as_ref().is_some_and(|memo| memo.len() > LONGEST_MEMO) {
            return Err(Error::invalid("memo", format!("it may have at most {LONGEST_MEMO} bytes")));
        }
        self.check_storage(caller).await?;
        let mut order = Entry::fresh(Stage::Created, terms, asset);
        (order.tenant, order.owner) = (caller.scope.tenant.clone(), caller.scope.owner.clone());
        (order.resource, order.note) = (format!("a2a:{}", agent.id), params.memo.clone().unwrap_or_default());
        (order.is_unattended, order.lapses) = (true, Some(unix_time() + WAIT[0]));
        // The ledger keeps it for ever, so one that is never paid must not come free.
        self.count_offer(caller, as_offer(&order.id), 0).await?;
        self.gate.ledger.post(&mut order).await.map_err(store_failed)?;
        Ok(json!({
            "paymentId": order.id, "status": "created", "amount": amount.to_string(), "currency": asset.symbol,
            "network": rail.network, "recipient": recipient, "memo": params.memo, "createdAt": time(Micros(order.created)),
        }))
    }

    /// The caller's order, and the entry that tells how it stands: that of its payload, or else itself.
    async fn order(&self, caller: &Caller<'_>, id: &str) -> Result<(Entry, Entry), Error> {
        let (ledger, scope) = (&self.gate.ledger, &caller.scope);
        let is_theirs = |it: &Entry| {
            (&it.tenant, &it.owner) == (&scope.tenant, &scope.owner)
                && it.resource.strip_prefix("a2a:") == Some(&scope.agent)
                && it.alias.is_none()
        };
        let is_an_id = id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        let order = if is_an_id { ledger.get(id).await.map_err(store_failed)? } else { None };
        let order = order.filter(is_theirs).ok_or(Error::new(ErrorKind::TaskNotFound, "Payment not found"))?;
        let payload = ledger.find(Lookup::Alias(alias_of(&order))).await.map_err(store_failed)?;
        Ok((order.clone(), payload.map_or(order, |found| found.0)))
    }

    /// Like the other steps, it gives `None` if another call has changed the order first.
    async fn authorize(&self, caller: &Caller<'_>, mut order: Entry, params: &Params) -> Result<Option<Value>, Error> {
        let (limit, now, ledger) =
            (amount_in("spendingLimit", &params.spending_limit)?, unix_time(), &self.gate.ledger);
        let expiry = params.expiry.unwrap_or(now + WAIT[0]);
        if status_of(&order) != "created" {
            return Err(not_now(&order));
        }
        if order.amount() > limit {
            return Err(Error::invalid("spendingLimit", "spending_limit_exceeded: the amount is above it"));
        }
        if !(now + 1..=now + WAIT[1]).contains(&expiry) {
            return Err(Error::invalid(
                "expiry",
                "expected a time within the next 30 days, in seconds since the Unix epoch",
            ));
        }
        let payments = &caller.setup.payments;
        let found =
            payments.assets().find(|it| it.0.network == order.terms.network && it.1.address == order.terms.asset);
        let (rail, asset) = found.ok_or(Error::new(ErrorKind::UnsupportedOperation, "Its asset is no longer taken"))?;
        (order.stage, order.lapses) = (Stage::Held, Some(expiry));
        if let Some(fault) = ledger.shortfall(&order).await.map_err(store_failed)? {
            order.terms = rail.terms(scheme::EXACT, asset, order.amount(), payments.timeout);
            if !rail.takes(&order.terms) {
                return Err(refused("paymentId", &fault));
            }
        }
        if let Some(payment) = params.mandate.clone() {
            if !asset.dollar {
                return Err(Error::invalid(
                    "mandate",
                    "mandate_mismatch: mandates are taken only for payments in dollars",
                ));
            }
            let (demand, shown) =
                (caller.demand(order.id.clone()), Presented { payment, checkout: params.checkout_mandate.clone() });
            order.payload = Some(json!(shown));
            let checked = self.check_mandate(caller, &demand, Some(shown), &mut order).await?;
            checked.map_err(|(fault, _)| refused("mandate", &fault))?;
        }
        let is_reserved = order.terms.scheme == scheme::PREPAID;
        Ok(ledger.post(&mut order).await.map_err(store_failed)?.then(|| {
            json!({
                "status": "authorized", "spendingLimit": limit.to_string(), "sessionId": params.session_id, "expiry": expiry,
                "authorizedAt": time(Micros::now()), "reserved": is_reserved, "required": (!is_reserved).then(|| offer_for(&order)),
            })
        }))
    }

    async fn execute(
        &self,
        caller: &Caller<'_>,
        mut order: Entry,
        mut latest: Entry,
        params: &Params,
    ) -> Result<Option<Value>, Error> {
        if status_of(&latest) == "authorized" {
            // It may have expired since. What it counts was counted then.
            if let Some(Ok(shown)) = order.payload.as_ref().map(Presented::deserialize) {
                let (demand, keys) = (caller.demand(order.id.clone()), &caller.setup.payments.mandate_keys);
                let checked = demand.check(&shown, keys, &mut order.clone(), unix_time());
                checked.map_err(|refusal| refused("mandate", &Fault::from(&refusal)))?;
            }
            latest = match order.terms.scheme.as_str() {
                scheme::PREPAID => Entry::clone(&order),
                _ => {
                    let paying = self.payload_for(caller, &order, params).await?;
                    order.stage = Stage::Void;
                    order.fault = Some(Fault::new(Code::SettlementFailed, HANDED_ON, "a payload pays it"));
                    if !self.gate.ledger.post(&mut order).await.map_err(store_failed)? {
                        return Ok(None);
                    }
                    if let Some(fault) = self.gate.ledger.shortfall(&paying).await.map_err(store_failed)? {
                        return Err(refused("paymentId", &fault));
                    }
                    paying
                }
            };
            if latest.stage == Stage::Held {
                latest.advance(Stage::Earned);
            }
            if !self.gate.ledger.post(&mut latest).await.map_err(store_failed)? {
                return Ok(None);
            }
        }
        let patience = caller.setup.payments.timeout;
        let latest = tokio::time::timeout(patience, self.gate.outcome(latest.clone())).await.unwrap_or(latest);
        match (status_of(&latest), &latest.fault) {
            ("executed", _) => Ok(Some(json!({
                "status": "executed", "amount": latest.amount().to_string(), "executedAt": time(Micros::now()),
                "transactionHash": fondaco_pay::Receipt::paid(&latest).transaction, "receipt": attest(caller.agent, &latest).await,
            }))),
            ("pending", _) => Ok(Some(json!({"status": "pending"}))),
            ("failed", Some(fault)) => Err(refused("payload", fault)),
            _ => Err(not_now(&latest)),
        }
    }

    /// The entry of the x402 payload that is to pay `order`.
    async fn payload_for(&self, caller: &Caller<'_>, order: &Entry, params: &Params) -> Result<Entry, Error> {
        let payment = params.payload.as_ref().and_then(|it| Payment::read(it.get().as_bytes()));
        let mut payment =
            payment.ok_or_else(|| Error::invalid("payload", "no funds are reserved, so it needs an x402 payment"))?;
        payment.identifier = None;
        let mut entry = match self.gate.judge(&offer_for(order), &payment, &caller.scope).await? {
            Verdict::Good(entry) => *entry,
            Verdict::Refused(fault) => return Err(refused("payload", &fault)),
            Verdict::Used { .. } | Verdict::Conflict => return Err(refused("payload", &Fault::duplicate())),
        };
        (entry.alias, entry.is_unattended, entry.note) = (Some(alias_of(order)), true, order.note.clone());
        (entry.bounds, entry.mandate) = (order.bounds.clone(), order.mandate.clone());
        Ok(entry)
    }

    async fn cancel_order(&self, mut order: Entry, latest: &Entry) -> Result<Option<Value>, Error> {
        let is_cancelled = match order.stage {
            Stage::Created | Stage::Held => {
                order.conclude(Outcome::Dead(Fault::new(Code::SettlementFailed, CANCELLED, "its payer cancelled it")));
                self.gate.ledger.post(&mut order).await.map_err(store_failed)?
            }
            _ if has_ended_as(&order, CANCELLED) => true,
            _ => return Err(not_now(latest)),
        };
        Ok(is_cancelled.then(|| json!({"status": CANCELLED})))
    }
}

fn offer_for(order: &Entry) -> Offer {
    Offer::new(Resource { url: order.resource.clone(), description: String::new() }, vec![order.terms.clone()])
}
