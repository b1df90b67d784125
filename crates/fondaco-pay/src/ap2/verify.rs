//! Decides whether a mandate allows a payment.

use fondaco_identity::PublicKey;

use super::{
    CLOSED_CHECKOUT, CLOSED_PAYMENT, Grant, Limit, OPEN_CHECKOUT, OPEN_PAYMENT, Purchase, Refusal,
    chain::{self, Hop, Root},
    constraint::{Case, REFERENCE},
    reference,
    time::{SKEW, check_lifetime, span},
};

/// What a verifier demands.
#[derive(Clone, Copy, Debug)]
pub struct Expect<'a> {
    /// The keys that may sign the first token of a chain.
    pub trusted: &'a [PublicKey],
    /// The verifier's own name.
    pub audience: &'a str,
    /// Its challenge.
    pub nonce: &'a str,
    /// The time.
    pub now: u64,
}

/// A mandate that holds, provided that its limits do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mandate {
    /// What it approves. The caller must compare that with what it sells.
    pub purchase: Purchase,
    /// What a receipt names. The holder can vary it, so it is no guard against a replay.
    pub reference: String,
    /// What the caller must count. The first is the closed mandate's single use.
    pub limits: Vec<Limit>,
}

/// Checks a chain that ends in a closed payment mandate, for a payment that is made now.
///
/// One that starts open needs `checkout_chain`: the open checkout mandate that it names, alone or closed.
pub fn verify(payment_chain: &str, checkout_chain: Option<&str>, expect: &Expect) -> Result<Mandate, Refusal> {
    let root = Root::Trusted(expect.trusted);
    let hops = read_current(payment_chain, root, expect.now)?;
    let (last, open) = hops.split_last().ok_or_else(|| Refusal::malformed("the chain is empty"))?;
    last.check_kind(CLOSED_PAYMENT)?;
    last.check_whole()?;
    if last.mandate.get("cnf").is_some() || last.mandate.get("constraints").is_some() {
        return Err(Refusal::malformed("a closed mandate has no key or constraints"));
    }
    let purchase = Purchase::from_mandate(&last.mandate)?;
    // AP2's SDK puts neither claim on a mandate that the user signs. Its transaction can stand for the challenge.
    let is_bare = open.is_empty() && last.claims["aud"].is_null() && last.claims["nonce"].is_null();
    if !(is_bare && purchase.transaction_id == expect.nonce) {
        check_addressee(last, expect)?;
    }
    let checkouts = match checkout_chain.filter(|_| !open.is_empty()) {
        Some(chain) => open_checkouts(chain, root, &purchase, expect.now)?,
        None => Vec::new(),
    };
    let case = Case { purchase: &purchase, closed: &last.mandate, checkouts: &checkouts, now: expect.now };
    let limits = [vec![Limit::once(&last.id)], judge(open, &case)?].concat();
    Ok(Mandate { purchase, reference: reference(payment_chain), limits })
}

/// Checks a purchase against the buyer's own grant, whose first signature is taken on trust.
///
/// The counters are the buyer's. Their names differ from a verifier's, so one store can keep both.
pub fn permits(grant: &Grant, purchase: &Purchase, now: u64) -> Result<Vec<Limit>, Refusal> {
    let open = read_current(&grant.payment, Root::Own, now)?;
    let checkouts = open_checkouts(&grant.checkout, Root::Own, purchase, now)?;
    judge(&open, &Case { purchase, closed: &purchase.to_mandate(), checkouts: &checkouts, now })
}

fn read_current<'a>(chain: &'a str, root: Root, now: u64) -> Result<Vec<Hop<'a>>, Refusal> {
    let hops = chain::read(chain, root)?;
    hops.iter().flat_map(|hop| [&hop.claims, &hop.mandate]).try_for_each(|claims| check_lifetime(claims, now))?;
    Ok(hops)
}

fn check_addressee(last: &Hop, expect: &Expect) -> Result<(), Refusal> {
    let audience = &last.claims["aud"];
    let audiences = audience.as_array().map_or(std::slice::from_ref(audience), Vec::as_slice);
    if !audiences.iter().any(|it| it == expect.audience) {
        return Err(Refusal::mismatch("the mandate is for another audience"));
    }
    if last.claims["nonce"] != expect.nonce {
        return Err(Refusal::mismatch("the mandate has another nonce"));
    }
    Ok(())
}

/// The open mandates of a checkout chain. A closed one is addressed to the merchant, with a nonce that we do not know.
fn open_checkouts<'a>(chain: &'a str, root: Root, purchase: &Purchase, now: u64) -> Result<Vec<Hop<'a>>, Refusal> {
    let mut hops = read_current(chain, root, now)?;
    if let Some(closed) = hops.pop_if(|it| it.mandate["vct"] == CLOSED_CHECKOUT) {
        let (named, checkout) = (&closed.mandate["checkout_hash"], closed.mandate["checkout_jwt"].as_str());
        if *named != purchase.transaction_id || checkout.is_some_and(|it| *named != closed.hash.of(it)) {
            return Err(Refusal::mismatch("the payment is for another checkout"));
        }
    }
    hops.iter().try_for_each(|hop| hop.check_kind(OPEN_CHECKOUT).and_then(|()| hop.check_whole()))?;
    Ok(hops)
}

/// Every open mandate binds, so a later hop can only narrow what the user allowed.
fn judge(open: &[Hop], case: &Case) -> Result<Vec<Limit>, Refusal> {
    let date = case.purchase.execution_date.as_deref().map(span).transpose()?;
    if date.is_some_and(|(first, _)| first > case.now.saturating_add(SKEW)) {
        return Err(Refusal::early("the payment is for a later date"));
    }
    let mut limits = Vec::new();
    for hop in open {
        hop.check_kind(OPEN_PAYMENT)?;
        hop.check_whole()?;
        if !hop.constraints()?.iter().any(|it| it["type"] == REFERENCE) {
            return Err(Refusal::malformed("an open mandate has no payment.reference"));
        }
        limits.extend(case.check(hop)?);
    }
    case.checkouts.iter().try_for_each(|hop| case.check_checkout(hop))?;
    Ok(limits)
}
