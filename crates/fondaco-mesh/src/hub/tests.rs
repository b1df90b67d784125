use serde_json::{Value, json};

use super::*;
use crate::{
    Record,
    contracts::{Application, Exported, Imported, check},
};

/// A finished run of `application`'s skill `work`, at this second of a day.
fn run(application: &str, id: &str, second: u32, more: Value) -> Record {
    let mut record = json!({
        "kind": Record::KIND, "schema": 1, "executionId": id, "application": application, "workflow": "work",
        "status": "finished", "startedAt": format!("2026-03-01T00:00:{second:02}Z"), "durationMs": 10,
        "spend": {"total": "0.01", "currency": "USD"},
    });
    record.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    serde_json::from_value(record).unwrap()
}

fn origin(application: &str, id: &str, key: &str, verified: bool) -> Value {
    json!({
        "application": application, "hops": 1, "verified": verified, "rootExecutionId": id, "executionId": id,
        "workflow": {"name": "work"}, "step": {"component": "tool", "idempotencyKey": key},
    })
}

fn call(application: &str, key: &str) -> Value {
    json!({"client": "tool", "application": application, "start": "work", "idempotencyKey": key})
}

/// It exports `work` and `rest`. Each import is a skill of its own, an application and the skill there.
fn application(name: &str, imports: &[[&str; 3]]) -> Application {
    let mut made = Application::new(name, "1");
    ["work", "rest"].into_iter().for_each(|skill| made.add_export(Exported { skill, ..Exported::default() }));
    for [user, application, skill] in imports {
        let used_by = vec![user.to_string()];
        made.add_import(Imported { client: "tool", application, skill, used_by, ..Imported::default() });
    }
    made
}

fn outline(records: &[Record]) -> Vec<String> {
    let span = |it: &Span| {
        let marks = [(it.is_stub, "?"), (it.is_unverified, "!")].map(|(is, mark)| if is { mark } else { "" });
        format!("{}{}{}", it.depth, it.application, marks.concat())
    };
    let forest = Forest::new(&Vec::from_iter(records));
    forest.trees.iter().map(|tree| Vec::from_iter(tree.spans.iter().map(span)).join(" ")).collect()
}

#[test]
fn a_call_that_both_ends_record_counts_once_and_a_strangers_is_marked() {
    let applications = [application("a", &[["work", "b", "work"], ["work", "gone", "work"]]), application("b", &[])];
    let records = [
        run("a", "a1", 0, json!({"calls": [call("b", "k1"), call("b", "k2")]})),
        run("b", "b1", 1, json!({"origin": origin("a", "a1", "k1", true)})),
        run("b", "b2", 2, json!({"origin": origin("a", "a1", "k2", false)})),
        run("b", "b3", 3, json!({"origin": origin("x", "x1", "k3", false)})),
    ];
    let graph = Graph::new(&applications, &Vec::from_iter(&records), ["idle"].into_iter());
    let nodes = graph.nodes.iter().map(|it| (it.name, it.version.is_some(), it.is_stranger));
    assert_eq!(
        Vec::from_iter(nodes),
        [("a", true, false), ("b", true, false), ("gone", false, false), ("idle", false, false), ("x", false, true)]
    );
    let edges = graph.edges.iter().map(|it| (it.from, it.to, it.is_declared, it.is_dangling, it.calls, it.unverified));
    assert_eq!(
        Vec::from_iter(edges),
        [("a", "b", true, false, 2, 0), ("a", "gone", true, true, 0, 0), ("x", "b", false, false, 1, 1)]
    );
}

#[test]
fn strangers_cannot_flood_the_graph() {
    let from = |number| json!({"origin": origin(&format!("x{number}"), "x", "k", false)});
    let records = Vec::from_iter((0..100).map(|number| run("a", &format!("a{number}"), 0, from(number))));
    let graph = Graph::new(&[], &Vec::from_iter(&records), [].into_iter());
    assert_eq!((graph.nodes.len(), graph.edges.len(), graph.omitted), (21, 20, 80));
}

#[test]
fn runs_hang_at_their_calls_and_what_has_no_record_is_a_stub() {
    let records = [
        run("c", "c1", 6, json!({"origin": origin("a", "a1", "k2", true)})),
        run("b", "b1", 7, json!({"origin": origin("a", "a1", "k1", true), "calls": [call("d", "k3")]})),
        run("a", "a1", 5, json!({"calls": [call("b", "k1"), call("c", "k2")]})),
        run("e", "e1", 8, json!({"origin": origin("a", "a1", "guess", false)})),
        run("b", "b2", 1, json!({"origin": origin("z", "z1", "k4", true)})),
        run("c", "c2", 2, json!({"origin": origin("z", "z1", "k5", true)})),
        run("a", "alone", 0, json!({})),
    ];
    assert_eq!(outline(&records), ["0z? 1b 1c", "0a 1b 2d? 1c 1e!"]);
}

#[test]
fn cycles_and_long_chains_end() {
    let link = |at: usize, from: usize| {
        run(["a", "b"][at % 2], &at.to_string(), 0, json!({"origin": origin("a", &from.to_string(), "k", true)}))
    };
    assert_eq!(outline(&[link(0, 1), link(1, 0), link(2, 2)]), ["0a 1b"]);
    let ring = Vec::from_iter((0..20_000).map(|at| link(at, (at + 19_999) % 20_000)));
    assert_eq!(Forest::new(&Vec::from_iter(&ring)).trees[0].spans.last().unwrap().depth, 19_999);
}

#[test]
fn a_blast_follows_callers_skill_by_skill_and_around_a_loop() {
    let applications = [
        application("a", &[["work", "b", "work"]]),
        application("b", &[["work", "c", "missing"], ["work", "a", "work"]]),
        application("c", &[]),
        application("spared", &[["work", "b", "rest"]]),
    ];
    let records = [
        run("a", "a1", 0, json!({"origin": origin("seen", "s1", "k1", true)})),
        run("a", "a2", 0, json!({"origin": origin("stranger", "s2", "k2", false)})),
    ];
    let report = check(&applications, &[], false);
    let graph = Graph::new(&applications, &Vec::from_iter(&records), [].into_iter());
    let [problem] = &report.problems[..] else { panic!("{report:?}") };
    let reached = blast_radius(problem, &graph).reached;
    assert_eq!(
        Vec::from_iter(reached.iter().map(|it| (it.application, it.distance))),
        [("b", 1), ("a", 2), ("seen", 3)]
    );
}

#[test]
fn the_radar_ranks_steady_steps_by_what_they_cost() {
    let step = |component: &str, input: u32, decision: u32, cost: &str| json!({"component": component, "inputHash": input.to_string(), "decision": decision.to_string(), "cost": cost});
    let steady = (0..100).map(|at| step("steady", at % 2, u32::from(at < 5), "0.01"));
    let fickle = (0..100).map(|at| step("fickle", 0, at % 2, "1"));
    let rare = (0..49).map(|_| step("rare", 0, 0, "0.1"));
    let fresh = (0..60).map(|at| step("fresh", at, 0, "9"));
    let record = run("a", "a1", 0, json!({"steps": Vec::from_iter(steady.chain(fickle).chain(rare).chain(fresh))}));
    let blips = radar(&[&record]).into_iter().map(|it| (it.component, it.is_candidate, it.stability, it.score));
    let dollars = |text: &str| text.parse().unwrap();
    assert_eq!(
        Vec::from_iter(blips),
        [
            ("steady", true, Some(0.95), dollars("0.95")),
            ("fickle", false, Some(0.5), dollars("50")),
            ("rare", false, Some(1.0), dollars("4.9")),
            ("fresh", false, None, dollars("0")),
        ]
    );
}

#[test]
fn health_rates_only_runs_that_have_ended() {
    let mut health = Health::default();
    for more in [
        json!({}),
        json!({"status": "cancelled", "startedAt": "2026-03-02T23:59:59Z"}),
        json!({"status": "failed", "code": "run.failed"}),
        json!({"status": "limited", "code": "limit.hops", "durationMs": 40}),
        json!({"status": "paused", "durationMs": 9000}),
    ] {
        health.add(Run::from(&run("a", "a1", 0, more)));
    }
    let expected = json!({
        "executions": 5, "paused": 1, "failureRate": 0.5, "p95Ms": 40, "spend": "0.05",
        "spendByDay": {"2026-03-01": "0.04", "2026-03-02": "0.01"}, "codes": {"limit.hops": 1},
    });
    assert_eq!(json!(health), expected);
}

#[test]
fn percentiles_are_within_two_percent() {
    assert_eq!(Durations::default().percentile(50), None);
    for millis in (0..5000).chain([u64::from(u32::MAX), u64::MAX]) {
        let mut durations = Durations::default();
        [0, millis, u64::MAX].into_iter().for_each(|it| durations.add(it));
        assert!(durations.percentile(50).unwrap().abs_diff(millis) <= millis / 50, "{millis}");
    }
}
