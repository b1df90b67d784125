//! Each constraint, and the counters.

use super::*;
use crate::ap2::purchase::minor_units;

/// The verifier's answer, which must be the buyer's too.
async fn answer(constraint: &Value, purchase: &Purchase) -> &'static str {
    let grant = grant(std::slice::from_ref(constraint)).await;
    let chain = close(&grant, &agent(), purchase, "seller", "n", NOW).await.unwrap();
    let answer = reason(check(&chain, &grant));
    assert_eq!(reason(permits(&grant, purchase, NOW)), answer);
    answer
}

#[tokio::test]
async fn each_constraint_passes_and_fails() {
    let pisp = |domain| json!({"legal_name": "Pay Ltd", "brand_name": "Pay", "domain_name": domain});
    let full = Purchase { payee_website: Some("shop.test".into()), pisp: Some(pisp("pay.test")), ..purchase() };
    let allow = |what, entry| json!({"type": format!("payment.allowed_{what}"), "allowed": [{}, entry]});
    let window = |from, to| json!({"type": "payment.execution_date", "not_before": from, "not_after": to});
    let recur = |how, most| json!({"type": "payment.agent_recurrence", "frequency": how, "max_occurrences": most});
    let unknown = "mandate_unknown_constraint";
    for (constraint, expected) in [
        (allow("payees", json!({"id": "shop", "name": "Other"})), "ok"),
        (allow("payees", json!({"id": "other", "name": "Shop", "website": "shop.test"})), VIOLATED),
        (allow("payees", json!({"name": "Shop", "website": "shop.test"})), "ok"),
        (allow("payees", json!({"name": "Shop"})), VIOLATED),
        (allow("payment_instruments", json!({"id": "purse", "type": "x402"})), "ok"),
        (allow("payment_instruments", json!({"id": "purse", "type": "card"})), VIOLATED),
        (allow("payment_instruments", json!({"id": "other", "type": "x402"})), VIOLATED),
        (allow("pisps", pisp("pay.test")), "ok"),
        (allow("pisps", pisp("other.test")), VIOLATED),
        (range(250), "ok"),
        (range(249), VIOLATED),
        (json!({"type": "payment.amount_range", "currency": "USD", "min": 250, "max": 300}), "ok"),
        (json!({"type": "payment.amount_range", "currency": "USD", "min": 251, "max": 300}), VIOLATED),
        (json!({"type": "payment.amount_range", "currency": "EUR", "max": 300}), VIOLATED),
        (json!({"type": "payment.budget", "currency": "USD", "max": 3}), "ok"),
        (budget(2.5), "ok"),
        (budget(2.499), "mandate_overspent"),
        (json!({"type": "payment.budget", "currency": "EUR", "max": 3}), VIOLATED),
        (recur("DAILY", 1), "ok"),
        (recur("DAILY", 0), "mandate_exhausted"),
        (recur("HOURLY", 1), unknown),
        (window("2027-01-04", "2027-01-04"), "ok"),
        (window("2027-01-04T13:00:00+01:00", "2027-01-04T12:00:00"), "ok"),
        (window("2027-01-04T12:00:01Z", "2028-01-01"), VIOLATED),
        (window("2026-01-01", "2027-01-04T11:59:59Z"), VIOLATED),
        (window("soon", "later"), MALFORMED),
        (json!({"type": "payment.reference", "conditional_transaction_id": "other"}), VIOLATED),
        (json!({"type": "payment.weather"}), unknown),
        (json!({"type": "payment.amount_range", "currency": "USD", "max": 300, "per": "day"}), unknown),
        (json!(["payment.budget", "USD", 3]), unknown),
    ] {
        assert_eq!(answer(&constraint, &full).await, expected, "{constraint}");
    }
    assert_eq!(answer(&allow("pisps", pisp("pay.test")), &purchase()).await, VIOLATED);

    let on = |date: &str| Purchase { execution_date: Some(date.into()), ..purchase() };
    assert_eq!(answer(&window("2027-01-01", "2027-02-01"), &on("2027-01-04")).await, "ok");
    assert_eq!(answer(&window("2027-01-01", "2027-02-01"), &on("2026-12-31")).await, VIOLATED);
    assert_eq!(answer(&window("2027-01-01", "2027-02-01"), &on("2027-01-05")).await, "mandate_not_yet_valid");
    assert_eq!(answer(&window("2026-01-01", "2026-02-01"), &on("2026-01-15")).await, VIOLATED);
}

#[test]
fn a_budget_is_counted_in_minor_units() {
    let cases = [(19.99, "USD", 1999), (500.0, "JPY", 500), (1.5, "KWD", 1500), (1e-9, "USD", 0), (-1.0, "USD", 0)];
    for (major, currency, minor) in cases {
        assert_eq!(minor_units(major, currency), minor);
    }
    assert_eq!(minor_units(1e300, "USD"), u64::MAX);
}

#[tokio::test]
async fn payments_under_one_grant_share_its_counters() {
    let recurrence = json!({"type": "payment.agent_recurrence", "frequency": "DAILY", "max_occurrences": 3});
    let (grant, other) = (grant(&[budget(20.0), budget(10.0), recurrence]).await, grant(&[range(300)]).await);
    let [one, two] = [pay(&grant).await, pay(&grant).await].map(|it| check(&it, &grant).unwrap().limits);
    let shown: Vec<_> = one.iter().map(|it| (it.refusal().reason, it.add, it.most)).collect();
    let expected = [
        ("mandate_used", 1, 1),
        ("mandate_exhausted", 1, 3),
        ("mandate_overspent", 250, 1000),
        ("mandate_too_frequent", 1, 1),
    ];
    assert_eq!(shown, expected);
    assert_ne!(one[0], two[0]);
    assert_eq!(one[1..], two[1..]);

    // With no word on reuse, the open mandate is good for one payment.
    let [one, two] = [pay(&other).await, pay(&other).await].map(|it| check(&it, &other).unwrap().limits);
    assert_eq!((&one[1], one[1].reason, one[1].most), (&two[1], "mandate_used", 1));
}

#[tokio::test]
async fn a_frequency_has_one_counter_for_each_calendar_period() {
    // The days from `NOW` to the next period.
    let periods = [("DAILY", 1), ("WEEKLY", 7), ("BIWEEKLY", 7), ("MONTHLY", 28), ("QUARTERLY", 87), ("ANNUALLY", 362)];
    for (frequency, days) in periods {
        let grant = grant(&[json!({"type": "payment.agent_recurrence", "frequency": frequency})]).await;
        let (at, midnight) = (|now| permits(&grant, &purchase(), now).unwrap(), NOW - DAY / 2 + days * DAY);
        assert_eq!(at(NOW), at(midnight - 1), "{frequency}");
        assert_ne!(at(NOW), at(midnight), "{frequency}");
    }
    let grant = grant(&[json!({"type": "payment.agent_recurrence", "frequency": "ON_DEMAND"})]).await;
    assert_eq!(permits(&grant, &purchase(), NOW), Ok(Vec::new()));
}

#[tokio::test]
async fn preset_claims_must_reappear() {
    let mut grant = grant(&[]).await;
    for (name, preset, expected) in [
        ("payment_amount", json!({"amount": 250, "currency": "USD"}), "ok"),
        ("payment_amount", json!({"amount": 251, "currency": "USD"}), VIOLATED),
        ("pisp", json!({"brand_name": "Pay"}), VIOLATED),
        ("constraints", json!([]), MALFORMED),
    ] {
        let mut mandate = open(&grant, &agent(), &[]);
        mandate[name] = preset;
        grant.payment = token(&user(), FIRST, json!({}), mandate).await.unwrap();
        assert_eq!(reason(check(&pay(&grant).await, &grant)), expected, "{name}");
    }
}

#[tokio::test]
async fn the_reference_needs_its_checkout_mandate() {
    let (mut grant, other) = (grant(&[]).await, grant(&[]).await);
    let chain = pay(&grant).await;
    assert_eq!(reason(check_at(&chain, None, NOW)), "mandate_checkout_missing");
    assert_eq!(reason(check(&chain, &other)), VIOLATED);
    for (hash, expected) in [("order", "ok"), ("other", "mandate_mismatch")] {
        let closed = json!({"vct": CLOSED_CHECKOUT, "checkout_hash": hash});
        let checkout = extend(&grant.checkout, &agent(), LAST, closed).await;
        assert_eq!(reason(check_at(&chain, Some(&checkout), NOW)), expected);
    }
    for (constraint, expected) in [
        (json!({"type": "checkout.allowed_merchants", "allowed": [{"id": "shop"}]}), "ok"),
        (json!({"type": "checkout.allowed_merchants", "allowed": [{"id": "other"}]}), VIOLATED),
        (json!({"type": "checkout.weather"}), "mandate_unknown_constraint"),
    ] {
        let checkout = json!({"vct": OPEN_CHECKOUT, "constraints": [constraint]});
        grant.checkout = token(&user(), FIRST, json!({}), checkout).await.unwrap();
        grant.payment = token(&user(), FIRST, json!({}), open(&grant, &agent(), &[])).await.unwrap();
        assert_eq!(reason(check(&pay(&grant).await, &grant)), expected);
    }
}

#[tokio::test]
async fn only_alternatives_may_be_withheld() {
    let mut grant = grant(&[]).await;
    let hidden = [
        hide(json!(["a", range(300)])),
        hide(json!(["b", "max_occurrences", 2])),
        hide(json!(["c", "exp", NOW + 1])),
        hide(json!(["d", {"id": "shop"}])),
        hide(json!(["e", {"id": "other"}])),
    ];
    let constraints = [
        json!({"...": hidden[0].0}),
        json!({"type": "payment.agent_recurrence", "frequency": "DAILY", "_sd": [hidden[1].0]}),
        json!({"type": "payment.allowed_payees", "allowed": [{"...": hidden[3].0}, {"...": hidden[4].0}]}),
    ];
    let mut mandate = open(&grant, &agent(), &constraints);
    mandate["_sd"] = json!([hidden[2].0]);
    let root = token(&user(), FIRST, json!({}), mandate).await.unwrap();
    let (withheld, mut counted) = ("mandate_withheld_constraint", Vec::new());
    for (left_out, expected) in [withheld, withheld, withheld, VIOLATED, "ok", "ok"].into_iter().enumerate() {
        let shown = hidden.iter().enumerate().filter(|(at, _)| *at != left_out);
        grant.payment = shown.fold(root.clone(), |text, (_, (_, disclosure))| text + disclosure);
        let result = check(&pay(&grant).await, &grant);
        counted.extend(result.iter().map(|it| it.limits[1..].to_vec()));
        assert_eq!(reason(result), expected, "{left_out}");
    }
    assert_eq!(counted[0], counted[1]);
}
