use serde_json::{Value, json};

use super::{consumer, producer};
use crate::contracts::{Application, Code, Finish, Kind, check};

fn order(amount: &str) -> Value {
    let line = json!({ "type": "object", "properties": { "amount": { "type": amount } } });
    json!({ "title": "Order", "type": "object", "properties": { "lines": { "type": "array", "items": line } } })
}

fn codes(current: &[Application]) -> Vec<Code> {
    check(current, &[], false).problems.iter().map(|it| it.code).collect()
}

#[test]
fn a_problem_names_the_path_and_the_callers() {
    let (whole, any) = (order("integer"), order("number"));
    let current = [
        producer(Some(&whole), Some(&whole)),
        consumer("shop", Some(&any), Some(&any)),
        consumer("kiosk", Some(&whole), Some(&any)),
    ];
    let report = check(&current, &[], false);
    assert!(report.has_errors());
    let message = "shop calls billing/invoice: input at `lines[].amount`: \
                   the sender may send number, and the receiver takes \"integer\"";
    let problem = json!({
        "code": "federation.incompatible-schema", "producer": "billing", "consumer": "shop", "message": message,
        "path": "lines[].amount", "file": "shop.json", "isWarning": false,
        "blastRadius": [{ "application": "shop", "workflow": "checkout", "tool": "bills" }],
    });
    assert_eq!(json!(report), json!({ "applications": 3, "contracts": 2, "problems": [problem] }));
}

#[test]
fn stated_hashes_are_not_believed() {
    let (billing, mut shop) = (producer(None, Some(&order("number"))), consumer("shop", None, Some(&order("integer"))));
    let hash = &billing.schemas["Order"].schema_hash;
    shop.schemas.get_mut("Order").unwrap().schema_hash.clone_from(hash);
    shop.imports[0].output.as_mut().unwrap().schema_hash.clone_from(hash);
    assert_eq!(codes(&[billing, shop]), [Code::IncompatibleSchema]);
}

#[test]
fn a_missing_schema_matters_on_the_sending_side() {
    let (schema, anything) = (order("number"), json!({ "title": "Any" }));
    let shape = Some(&schema);
    assert_eq!(codes(&[producer(None, shape), consumer("shop", shape, None)]), []);
    assert_eq!(codes(&[producer(None, None), consumer("shop", None, Some(&anything))]), []);
    assert_eq!(codes(&[producer(None, None), consumer("shop", None, shape)]), [Code::Unjudged]);
    assert_eq!(codes(&[producer(shape, None), consumer("shop", None, None)]), [Code::Unjudged]);
    let mut lost = consumer("shop", shape, None);
    lost.schemas.clear();
    assert_eq!(codes(&[producer(shape, None), lost]), [Code::IncompatibleSchema]);
}

#[test]
fn no_import_is_skipped_in_silence() {
    let changed = |change: fn(&mut crate::contracts::Import)| {
        let mut shop = consumer("shop", None, None);
        change(&mut shop.imports[0]);
        let report = check(&[producer(None, None), shop], &[], true);
        (report.problems[0].code, report.has_errors())
    };
    assert_eq!(changed(|it| it.target.application = "other".into()), (Code::MissingSnapshot, true));
    assert_eq!(changed(|it| it.target.skill = "other".into()), (Code::MissingTarget, true));
    assert_eq!(changed(|it| it.kind = Kind::Mcp), (Code::MissingTarget, true));
    assert_eq!(changed(|it| it.target.finishes = vec!["other".into()]), (Code::UnknownFinish, true));
    assert_eq!(changed(|it| it.foreign = true), (Code::ForeignImport, false));
}

#[test]
fn listed_finishes_narrow_the_output_check() {
    let schema = order("number");
    let (mut billing, mut shop) = (producer(None, Some(&schema)), consumer("shop", None, Some(&schema)));
    billing.exports[0].outputs.push(Finish { finish: "refused".into(), dto: None, schema_hash: None });
    assert_eq!(codes(&[billing.clone(), shop.clone()]), [Code::Unjudged]);
    shop.imports[0].target.finishes = vec!["output".into()];
    assert_eq!(codes(&[billing, shop]), []);
}

#[test]
fn namesakes_are_one_problem() {
    let report = check(&[producer(None, None), producer(None, None), consumer("shop", None, None)], &[], false);
    let [problem] = &report.problems[..] else { panic!("{report:?}") };
    assert_eq!((problem.code, problem.blast_radius.len()), (Code::DuplicateApplication, 1));
}

#[test]
fn a_changed_schema_needs_a_new_version() {
    let mut current = [producer(None, Some(&order("integer"))), consumer("shop", None, None)];
    assert_eq!(check(&current, &current, true).problems, []);
    for previous in [producer(None, Some(&order("number"))), producer(Some(&json!({})), Some(&order("integer")))] {
        let previous = [previous];
        let report = check(&current, &previous, false);
        assert_eq!((report.problems[0].code, report.has_errors()), (Code::VersionNotBumped, false));
        assert_eq!(report.problems[0].blast_radius[0].application, "shop");
        assert!(check(&current, &previous, true).has_errors());
    }
    current[0].exports[0].version = "2".into();
    assert_eq!(check(&current, &[producer(None, None)], true).problems, []);
}
