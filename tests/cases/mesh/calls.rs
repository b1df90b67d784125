//! What a turn's calls do.

use std::{sync::Arc, time::Duration};

use fondaco::{Schema, mesh::Protocol};
use serde_json::json;

use super::*;

on_each_store!(a_repeated_turn_finds_its_calls_and_one_that_cannot_repeat_cancels_them);

fn dollars(text: &str) -> fondaco::pay::Money {
    text.parse().unwrap()
}

#[tokio::test]
async fn calls_at_once_share_the_budget_and_what_is_left_goes_to_the_next() {
    let (place, pair) = (Place::sqlite(), Pair::new());
    let (_callee, far) = serve(pair.callee(&place)).await;
    for protocol in [Protocol::A2a, Protocol::Execute] {
        let url = if protocol == Protocol::A2a { far.url.clone() } else { format!("{}/a2a", far.url) };
        let (caller, client) = serve(pair.caller(remote(&url).protocol(protocol).price(dollars("$0.01")))).await;
        let task = client.send(message("@dime left|left|left|left\nleft; step 0.045\nleft|left\nleft")).await;
        assert_eq!(text(&task), "0.025|0.025|0.025|0.025\n0.06\n0.01|limit.budget\nlimit.budget");
        let record = records(&caller).await.remove(0);
        let costs =
            Vec::from_iter(record["calls"].as_array().unwrap().iter().map(|call| call["cost"].as_str().unwrap()));
        assert_eq!(
            (costs, &record["spend"]["total"]),
            (vec!["0.01", "0.01", "0.01", "0.01", "0.045", "0.01"], &json!("0.095"))
        );

        // A step that passes the budget ends its task there, and is booked all the same.
        assert_eq!(
            text(&client.send(message("@dime step 0.11; say never\nsay a")).await),
            "limit.budget\nlimit.budget"
        );
        assert_eq!(records(&caller).await[1]["spend"]["total"], "0.11");
    }
}

#[tokio::test]
async fn a_peer_that_gives_no_report_keeps_what_it_was_given() {
    let (place, pair) = (Place::sqlite(), Pair::new());
    let (_callee, far) = serve(pair.callee(&place).mesh(Mesh::new())).await;
    let declared = remote(&far.url).budget(dollars("$0.06")).price(dollars("$0.05"));
    let (_caller, client) = serve(pair.caller(declared.clone().price(dollars("$0.045")))).await;
    assert_eq!(text(&client.send(message("@dime say a\nsay b")).await), "a\nlimit.budget");
    let (_caller, client) = serve(pair.caller(declared).mesh(Mesh::new())).await;
    assert_eq!(text(&client.send(message("@dime say a\nsay b")).await), "a\nb");
}

#[tokio::test]
async fn every_ending_has_a_code_and_no_task_is_left_waiting() {
    let (place, pair) = (Place::sqlite(), Pair::new());
    let (callee, far) = serve(pair.callee(&place)).await;
    let (_caller, client) = serve(pair.caller(remote(&far.url).timeout(Duration::from_secs(2)))).await;
    let task = client.send(message("ask Well?\nfail No.\nreject No.\nreply Hello\nwait")).await;
    assert_eq!(text(&task), "run.paused\nrun.failed\nrun.rejected\nnull\nlimit.deadline");
    until_statuses(&callee, &["cancelled", "failed", "failed", "finished", "limited"]).await;
    assert_eq!(limit_of(&client.send(message("@pass wait")).await)["code"], "limit.deadline");
    assert_eq!(status_text(&client.send(message("@pass fail The password is hunter2")).await), "The agent failed.");

    let misaddressed = Remote::new("other", &far.url, "billing", "run");
    for (remote, code) in [(remote(&closed_url()), "a2a.unreachable"), (misaddressed, "mesh.audience-mismatch")] {
        let (caller, client) = serve(pair.caller(remote.price(dollars("$0.05")))).await;
        assert_eq!(text(&client.send(message("@dime say a")).await), code);
        assert_eq!(records(&caller).await[0]["spend"]["total"], "0.00");
    }
}

#[tokio::test]
async fn a_cancel_reaches_the_callee_on_either_protocol() {
    for (protocol, path) in [(Protocol::A2a, ""), (Protocol::Execute, "/a2a")] {
        let (place, pair) = (Place::sqlite(), Pair::new());
        let (callee, far) = serve(pair.callee(&place)).await;
        let (_caller, client) = serve(pair.caller(remote(&(far.url + path)).protocol(protocol))).await;
        let task = client.start(message("wait|wait")).await;
        until_statuses(&callee, &["running"; 2]).await;
        client.cancel(&task).await.unwrap();
        until_statuses(&callee, &["cancelled"; 2]).await;
    }
}

#[tokio::test]
async fn what_a_call_that_was_given_up_has_cost_or_may_cost_reaches_the_root() {
    // Over A2A the cancel brings a report. After a hang-up there is none, so all that the call was given counts.
    for (protocol, path, cost) in [(Protocol::A2a, "", "0.09"), (Protocol::Execute, "/a2a", "0.10")] {
        let (place, pair, root) = (Place::sqlite(), Pair::new(), Identity::generate(Algorithm::Ed25519));
        let (_leaf, far) = serve(pair.callee(&place)).await;
        let middle = pair.caller(remote(&(far.url + path)).protocol(protocol));
        let (_middle, near) = serve(middle.mesh(pair.mesh().peer("root", root.did()))).await;
        let call = async |script: String, turn: Turn| turn.call::<Value>("other", &script).await.map(drop);
        let agent = Agent::new("root").identity(root).remote(Remote::new("other", &near.url, "caller", "impatient"));
        let agent = agent.skill(Skill::new("run", call).budget(dollars("$1")));
        let (root, client) = serve(Server::new().agent(agent).mesh(pair.mesh()).store("memory")).await;
        let marked = place.path("marked");
        client.send(message(format!("step 0.09; mark {marked}; wait {marked}"))).await;
        assert_eq!(records(&root).await[0]["spend"]["total"], cost);
    }
}

#[tokio::test]
async fn what_a_call_has_reserved_is_not_for_a_step_and_the_wait_for_it_has_a_deadline() {
    let (place, pair) = (Place::sqlite(), Pair::new());
    let (_callee, far) = serve(pair.callee(&place)).await;
    let hasty = Remote::new("hasty", &far.url, "scripted", "run").timeout(Duration::from_millis(100));
    let (_caller, client) = serve(pair.caller(remote(&far.url))).await;
    assert_eq!(limit_of(&client.send(message("@greedy wait")).await)["code"], "limit.budget");

    let both = async |turn: Turn| {
        let second = async {
            until(|| turn.budget_left() == Some(Default::default())).await;
            turn.call::<String>("hasty", "say a").await
        };
        tokio::select! { first = turn.call("other", "wait") => first, second = second => second }
    };
    let agent =
        Agent::new("two").remote(remote(&far.url)).remote(hasty).skill(Skill::new("run", both).budget(dollars("$1")));
    let (_caller, client) = serve(Server::new().agent(agent).store("memory")).await;
    assert_eq!(limit_of(&client.send(message("a")).await)["code"], "limit.deadline");
}

#[tokio::test]
async fn a_repeated_turn_has_its_finished_calls_and_makes_anew_one_that_the_crash_hung_up_on() {
    let (place, pair) = (Place::sqlite(), Pair::new());
    let (callee, far) = serve(pair.callee(&Place::at("memory".into()))).await;
    let declared = remote(&format!("{}/a2a", far.url)).protocol(Protocol::Execute).budget(dollars("$0.03"));
    let start = async || serve(pair.caller(declared.clone().price(dollars("$0.03"))).store(&place.store)).await;
    let (caller, client) = start().await;
    let task = client.start(message(format!("@dime say a\nuntil {}; say b", place.path("go")))).await;
    until_statuses(&callee, &["finished", "running"]).await;
    drop(caller);
    until_statuses(&callee, &["finished", "cancelled"]).await;
    tokio::time::sleep(Duration::from_millis(300)).await;
    place.write("go", "");
    let (caller, client) = start().await;
    assert_eq!(text(&client.settled(&task).await), "a\nb");
    until_statuses(&callee, &["finished", "cancelled", "finished"]).await;
    assert_eq!(records(&caller).await[0]["spend"]["total"], "0.09");
}

#[tokio::test]
async fn both_directions_are_checked_and_a_fake_takes_the_remotes_place() {
    let schema = |source| Schema::new(source).unwrap();
    let declared =
        remote(&closed_url()).price(dollars("$0.04")).input_schema(schema(json!({"type": "string", "maxLength": 3})));
    let fake = declared.output_schema(schema(json!({"maximum": 2}))).fake(async |text: String| Ok(text.len()));
    let (caller, client) = serve(Pair::new().caller(fake)).await;
    assert_eq!(
        text(&client.send(message("@dime long\nabc\nab\na")).await),
        "dto.invalid\ndto.invalid\n2\nlimit.budget"
    );
    assert_eq!(records(&caller).await[0]["spend"]["total"], "0.08");

    let (_caller, client) = serve(Pair::new().caller(remote(&closed_url()).used_by(["pass"]))).await;
    assert_eq!(text(&client.send(message("a")).await), "mesh.unknown-remote");
}

#[tokio::test]
async fn a_call_carries_its_headers_and_the_trace() {
    let (pair, seen) = (Pair::new(), Arc::new(std::sync::Mutex::new(Vec::new())));
    let heads = seen.clone();
    let resolver = async move |request: fondaco::CallerRequest| {
        heads.lock().unwrap().push(request.headers);
        Ok(fondaco::Principal::new("a"))
    };
    let callee =
        pair.callee(&Place::at("memory".into())).resolve_callers(fondaco::protocol::SecurityScheme::bearer(), resolver);
    let (callee, far) = serve(callee).await;
    let declared = remote(&far.url).header("x-fixed", "1").header_from("x-turn", |turn| Some(turn.text()));
    let (caller, client) = serve(pair.caller(declared)).await;
    let trace = "4bf92f3577b34da6a3ce929d0e0e4736";
    let request = client.request("SendMessage", json!({"message": message("say a")}));
    Client::answer(request.header("traceparent", format!("00-{trace}-00f067aa0ba902b7-01"))).await.unwrap();
    let head = seen.lock().unwrap().pop().unwrap();
    assert_eq!([&head["x-fixed"], &head["x-turn"], &head["a2a-extensions"]], ["1", "say a", fondaco::mesh::EXTENSION]);
    assert!(head["traceparent"].to_str().unwrap().starts_with(&format!("00-{trace}-")));
    let (near, far) = (records(&caller).await.remove(0), records(&callee).await.remove(0));
    assert_eq!(
        [&far["origin"]["executionId"], &far["executionId"]],
        [&near["executionId"], &near["calls"][0]["executionId"]]
    );
    assert_eq!(far["origin"]["step"]["idempotencyKey"], near["calls"][0]["idempotencyKey"]);
}

async fn a_repeated_turn_finds_its_calls_and_one_that_cannot_repeat_cancels_them(place: Place) {
    let pair = Pair::new();
    // With no memory of message ids, only the caller's own notes can find the tasks.
    let callee = pair.callee(&Place::at("memory".into())).retention(|it| it.message_ids = Duration::ZERO);
    let (callee, far) = serve(callee).await;
    let start = async || {
        let server = pair.caller(remote(&far.url)).store(&place.store).limits(|it| it.lease = Duration::from_secs(1));
        serve(server).await
    };
    let (caller, client) = start().await;
    let (runs, go) = (place.path("runs"), place.path("go"));
    let repeated = client
        .start(message(format!("@dime mark {runs}; step 0.03; say a\nmark {runs}; until {go}; step 0.02; say b")))
        .await;
    until_statuses(&callee, &["finished", "running"]).await;
    let lost = client.start(message("wait")).await;
    until_statuses(&callee, &["finished", "running", "running"]).await;
    tokio::time::sleep(Duration::from_millis(600)).await;
    drop(caller);
    tokio::time::sleep(Duration::from_millis(300)).await;

    let (caller, client) = start().await;
    assert_eq!(state(&client.settled(&lost).await), "FAILED");
    until_statuses(&callee, &["finished", "running", "cancelled"]).await;
    place.write("go", "");
    assert_eq!((text(&client.settled(&repeated).await), place.read("runs")), ("a\nb".into(), "..".into()));
    assert_eq!(records(&caller).await[0]["spend"]["total"], "0.05");
}

#[test]
fn the_example_stops_a_loop_holds_a_budget_and_passes_down_a_deadline_and_a_cancel() {
    let place = Place::sqlite();
    let mut run = std::process::Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/mesh/run"));
    let output = run
        .arg(place.path(""))
        .env("FONDACO", binary("fondaco"))
        .env("DESK", binary("examples/desk"))
        .output()
        .unwrap();
    let (shown, notes) = (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
    assert!(output.status.success() && shown.contains("Contracts: 3. Problems: 0."), "{shown}{notes}");
    assert_eq!((shown.matches("All about").count(), shown.matches("(no budget left)").count()), (3, 2));
    let runs = shown
        .rsplit_once("has spent:\n")
        .unwrap()
        .1
        .lines()
        .map(|line| Vec::from_iter(line.split_whitespace()).join(" "));
    assert_eq!(
        Vec::from_iter(runs),
        [
            "desk/research finished $0.085",
            "planner/plan finished $0.085",
            "library/look finished $0.025",
            "library/look finished $0.025",
            "library/look finished $0.025",
            "desk/research limit.mesh-loop $0.03",
            "planner/plan limit.mesh-loop $0.03",
            "library/look limit.mesh-loop $0.00",
            "desk/research limit.mesh-loop $0.00",
            "desk/hurry limit.deadline $0.03",
            "planner/plan limit.deadline $0.03",
            "library/look limit.deadline $0.00",
            "desk/research cancelled $0.00",
            "planner/plan cancelled $0.03",
            "library/look cancelled $0.00",
        ]
    );
}
