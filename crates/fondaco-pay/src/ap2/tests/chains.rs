//! Signatures, links, disclosures and bad input.

use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;

#[tokio::test]
async fn a_user_signs_a_closed_mandate_with_any_kind_of_key() {
    for algorithm in [Algorithm::P256, Algorithm::Ed25519, Algorithm::Secp256k1] {
        let user = SecretKey::generate(algorithm);
        let chain = issue_closed(&user, &purchase(), "seller", "n", NOW).await.unwrap();
        let expect = Expect { trusted: &[user.public_key().clone()], audience: "seller", nonce: "n", now: NOW };
        let mandate = verify(&chain, None, &expect).unwrap();
        assert_eq!((mandate.purchase, mandate.limits.len()), (purchase(), 1));
        assert_eq!(mandate.reference, Hash::Sha256.of(chain.split('~').next().unwrap()));
        assert_eq!(reason(verify(&chain, None, &Expect { audience: "other", ..expect })), "mandate_mismatch");
        assert_eq!(reason(verify(&chain, None, &Expect { nonce: "order", ..expect })), "mandate_mismatch");
        assert_eq!(reason(check_at(&chain, None, NOW)), "mandate_untrusted");
    }
}

#[tokio::test]
async fn a_mandate_without_a_nonce_must_name_it_as_its_transaction() {
    for (id, expected) in [("n", "ok"), ("order", "mandate_mismatch")] {
        let mandate = Purchase { transaction_id: id.into(), ..purchase() }.to_mandate();
        assert_eq!(reason(check_at(&token(&user(), FIRST, json!({}), mandate).await.unwrap(), None, NOW)), expected);
    }
}

#[tokio::test]
async fn times_are_checked_on_each_hop() {
    let short = issue_open(&user(), agent().public_key(), Vec::new(), NOW, NOW + 10).await.unwrap();
    let (long, late) = (grant(&[]).await, "mandate_expired");
    for (grant, now, expected) in [
        (&short, NOW - 301, "mandate_not_yet_valid"),
        (&short, NOW - 300, "ok"),
        (&short, NOW + 9, "ok"),
        (&short, NOW + 10, late),
        (&long, NOW + DAY, late),
        (&long, u64::MAX, late),
    ] {
        assert_eq!(reason(check_at(&pay(grant).await, Some(&grant.checkout), now)), expected);
    }
    assert_eq!(reason(permits(&short, &purchase(), NOW + 10)), late);
}

#[tokio::test]
async fn a_middle_hop_narrows_and_cannot_widen() {
    for (first, second, expected) in [(300, 250, "ok"), (300, 249, VIOLATED), (249, 300, VIOLATED)] {
        let mut grant = grant(&[range(first), budget(9.0)]).await;
        let narrower = open(&grant, &key(3), &[range(second), budget(5.0)]);
        grant.payment = extend(&grant.payment, &agent(), MIDDLE, narrower).await;
        let result = check(&close(&grant, &key(3), &purchase(), "seller", "n", NOW).await.unwrap(), &grant);
        if let Ok(mandate) = &result {
            assert_eq!(mandate.limits.iter().map(|it| it.most).collect::<Vec<_>>(), [1, 900, 500]);
        }
        assert_eq!(reason(result), expected);
        assert!(close(&grant, &agent(), &purchase(), "seller", "n", NOW).await.is_err());
    }
}

#[tokio::test]
async fn each_link_is_checked() {
    let (grant, other, closed) = (grant(&[]).await, grant(&[]).await, purchase().to_mandate());
    let (root, jwt_hash) = (&grant.payment, Hash::Sha256.of(grant.payment.split('~').next().unwrap()));
    let with = async |mut claims: Value| {
        (claims["aud"], claims["nonce"]) = ("seller".into(), "n".into());
        format!("{root}~{}", token(&agent(), LAST, claims, closed.clone()).await.unwrap())
    };
    let mut too_long = root.clone();
    for _ in 0..7 {
        too_long = extend(&too_long, &agent(), MIDDLE, open(&grant, &agent(), &[])).await;
    }
    let cases = [
        (with(json!({"iat": NOW, "issuer_jwt_hash": jwt_hash})).await, "ok"),
        (with(json!({"issuer_jwt_hash": jwt_hash})).await, MALFORMED),
        (with(json!({"iat": NOW, "sd_hash": jwt_hash})).await, ALTERED),
        (with(json!({"iat": NOW, "sd_hash": Hash::Sha256.of(root), "issuer_jwt_hash": jwt_hash})).await, MALFORMED),
        (with(json!({"iat": NOW})).await, MALFORMED),
        (pay(&other).await.replace(&other.payment, root), ALTERED),
        (extend(root, &key(3), LAST, closed.clone()).await, ALTERED),
        (extend(root, &agent(), MIDDLE, closed.clone()).await, MALFORMED),
        (extend(&grant.checkout, &agent(), LAST, closed.clone()).await, MALFORMED),
        (extend(&pay(&grant).await, &agent(), LAST, closed.clone()).await, MALFORMED),
        (extend(&too_long, &agent(), LAST, closed.clone()).await, MALFORMED),
        (root.clone(), MALFORMED),
        ("~".repeat(100_000), MALFORMED),
        (String::new(), MALFORMED),
    ];
    for (at, (chain, expected)) in cases.iter().enumerate() {
        assert_eq!(reason(check(chain, &grant)), *expected, "case {at}");
    }
}

#[tokio::test]
async fn the_header_must_name_the_keys_algorithm() {
    let payload = json!({"aud": "seller", "nonce": "n", "delegate_payload": [purchase().to_mandate()]});
    for (header, expected) in [
        (json!({"alg": "ES256"}), "ok"),
        (json!({"alg": "none"}), "mandate_untrusted"),
        (json!({"alg": "ES256K"}), "mandate_untrusted"),
        (json!({"alg": "ES256", "crit": ["b64"]}), MALFORMED),
        (json!({"alg": "ES256", "typ": LAST}), MALFORMED),
    ] {
        let signed = format!("{}.{}", jwt::encode(&header), jwt::encode(&payload));
        let signature = URL_SAFE_NO_PAD.encode(user().sign(signed.as_bytes()).await.unwrap());
        assert_eq!(reason(check_at(&format!("{signed}.{signature}~"), None, NOW)), expected, "{header}");
    }
}

#[test]
fn disclosures_are_read_strictly() {
    let ((element, e), (claim, c)) = (hide(json!(["s", 1])), hide(json!(["s", "a", 1])));
    let (reserved, r) = hide(json!(["s", "_sd", []]));
    let deep = (0..40).fold(json!(1), |inner, _| json!([inner]));
    for (payload, shown, expected) in [
        (json!({"_sd": [claim], "b": [{"...": element}]}), format!("{e}{c}"), "ok"),
        (json!({"_sd": [claim]}), format!("{c}{c}"), MALFORMED),
        (json!({"_sd": [claim]}), format!("{c}{e}"), ALTERED),
        (json!({"_sd": [claim], "a": 2}), c.clone(), MALFORMED),
        (json!({"_sd": [claim], "b": {"_sd": [claim]}}), String::new(), MALFORMED),
        (json!({"_sd": [element]}), e, MALFORMED),
        (json!({"b": [{"...": claim}]}), c, MALFORMED),
        (json!({"_sd": [reserved]}), r, MALFORMED),
        (json!({"b": deep}), String::new(), MALFORMED),
        (json!({}), (0..257).map(|it| hide(json!(["s", it])).1).collect(), MALFORMED),
    ] {
        let shown: Vec<_> = shown.split_terminator('~').collect();
        assert_eq!(reason(disclosure::disclose(payload.clone(), &shown, Hash::Sha256)), expected, "{payload}");
    }
}

/// The same token with the other valid ECDSA signature, which has the group's order minus `s`.
fn malleate(token: &str) -> String {
    let order = hex::decode("ffffffff00000000ffffffffffffffffbce6faada7179e84f3b9cac2fc632551").unwrap();
    let old = token.split(['.', '~']).nth(2).unwrap();
    let (mut signature, mut borrow) = (URL_SAFE_NO_PAD.decode(old).unwrap(), false);
    for (byte, order) in signature[32..].iter_mut().zip(order).rev() {
        (*byte, borrow) = order.borrowing_sub(*byte, borrow);
    }
    token.replace(old, &URL_SAFE_NO_PAD.encode(signature))
}

#[tokio::test]
async fn another_signature_names_the_same_counters() {
    let mut grant = grant(&[budget(5.0)]).await;
    let chain = pay(&grant).await;
    let (first, (root, last)) = (check(&chain, &grant).unwrap(), chain.split_once("~~").unwrap());
    let twin = check(&format!("{root}~~{}", malleate(last)), &grant).unwrap();
    assert_ne!(twin.reference, first.reference);
    assert_eq!(twin.limits, first.limits);
    grant.payment = malleate(&grant.payment);
    assert_eq!(check(&pay(&grant).await, &grant).unwrap().limits[1], first.limits[1]);
}

#[tokio::test]
async fn no_mutation_verifies_or_panics() {
    let grant = grant(&[range(300), budget(5.0)]).await;
    let (genuine, mut random) = ([pay(&grant).await, grant.checkout], StdRng::seed_from_u64(8));
    for _ in 0..3000 {
        let mut texts = genuine.clone();
        let text = &mut texts[random.random_range(0..2)];
        let at = random.random_range(0..text.len());
        let (end, other) = (random.random_range(at..text.len()), char::from(random.random_range(32..127u8)));
        match random.random_range(0..6) {
            0 => text.replace_range(at..=at, &other.to_string()),
            1 => text.insert(at, ['~', '.', '=', 'é'][end % 4]),
            2 => text.replace_range(at..=end, ""),
            3 => text.truncate(at),
            4 => text.extend_from_within(at..=end),
            // Inside a part, so that its base64 stays good.
            _ => {
                let parts: Vec<_> = text.split(['.', '~']).filter(|it| !it.is_empty()).collect();
                let part = parts[end % parts.len()];
                let mut bytes = URL_SAFE_NO_PAD.decode(part).unwrap();
                let at = at % bytes.len();
                bytes[at] = other as u8;
                *text = text.replacen(part, &URL_SAFE_NO_PAD.encode(bytes), 1);
            }
        }
        assert_eq!(check_at(&texts[0], Some(&texts[1]), NOW).is_ok(), texts == genuine, "{texts:?}");
        let [payment, checkout] = texts;
        let _ = permits(&Grant { payment, checkout }, &purchase(), NOW);
    }
}
