//! Workers, in Python and JavaScript and with no package.

use fondaco_tests::*;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::command::wait_for_end_of;

macro_rules! in_each_language {
    ($($case:ident),* $(,)?) => {
        in_each_language!(python "python3" "agent.py": $($case),*);
        in_each_language!(javascript "node" "agent.mjs": $($case),*);
    };
    ($language:ident $program:literal $file:literal: $($case:ident),*) => {
        mod $language {$(
            #[tokio::test]
            async fn $case() {
                super::$case(fondaco_tests::Place::sqlite(), &super::worker($program, $file)).await;
            }
        )*}
    };
}

in_each_language!(
    a_worker_declares_its_skills_and_streams_every_kind_of_part,
    a_worker_pauses_ends_and_reads_its_conversation,
    what_a_worker_prints_goes_to_the_log_with_its_task,
    a_blocking_skill_stalls_no_other_and_both_kinds_see_a_cancel,
    a_crash_a_hang_or_a_flood_fails_only_the_tasks_that_it_held,
    a_worker_that_is_stuck_in_a_canceled_turn_is_replaced_after_its_others,
    a_worker_gets_its_own_surroundings_and_does_not_outlive_the_server,
    a_reload_rolls_workers_onto_new_code_and_drops_no_task,
);

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

fn worker(program: &str, file: &str) -> String {
    format!("worker = [{program:?}, \"{ROOT}/tests/workers/{file}\"]")
}

/// `table` is the rest of `[agents.a]`.
fn serve(place: &Place, table: &str) -> Process {
    place.write("fondaco.toml", format!("listen = \"127.0.0.1:0\"\nlimits.task_size = \"30MB\"\n[agents.a]\n{table}"));
    let mut command = place.command("fondaco");
    command.arg("serve").env("PYTHONPATH", format!("{ROOT}/packages/python")).env("SECRET", "s").env("OTHER", "o");
    Process::serve(&mut command)
}

/// Starts a task and waits for its first output.
async fn begun(client: &Client, sent: &str) -> Value {
    client.until(&client.start(message(sent)).await, |task| !text(task).is_empty()).await
}

fn pid_in(task: &Value) -> String {
    text(task).rsplit(':').next().unwrap().into()
}

fn data(task: &Value) -> &Value {
    &task["artifacts"].as_array().unwrap().last().unwrap()["parts"][0]["data"]
}

async fn a_worker_declares_its_skills_and_streams_every_kind_of_part(place: Place, worker: &str) {
    let server =
        serve(&place, &format!("{worker}\nskills.double.description = \"Twice\"\nskills.cat.command = [\"cat\"]"));
    let (client, card) = (&server.client, server.client.card().await);
    let ids: Vec<_> = card["skills"].as_array().unwrap().iter().map(|skill| skill["id"].as_str().unwrap()).collect();
    assert_eq!(ids.join(" "), "echo mirror kinds talk chat noisy block nap misbehave double cat");
    let (first, typed) = (&card["skills"][0], &card["skills"][9]);
    assert_eq!(json!([first["description"], first["inputModes"]]), json!(["Says it back.", ["text/plain"]]));
    assert_eq!(json!([typed["description"], typed["tags"]]), json!(["Twice", ["sums"]]));
    assert_eq!(card["capabilities"]["extensions"][0]["params"]["skills"]["double"]["input"]["required"], json!(["n"]));

    let long = "aé\u{2028}😀\r\n\"\0".repeat(300_000);
    assert!(text(&client.send(message(&long)).await) == long);
    let parts =
        json!([{"text": "a"}, {"raw": "/wA=", "mediaType": "a/b", "filename": "c"}, {"data": {"n": [1, null]}}]);
    assert_eq!(client.send(with(message("@mirror x"), "parts", parts.clone())).await["artifacts"][0]["parts"], parts);

    let events = client.stream(message("@kinds x")).await.unwrap().rest().await;
    assert_eq!(status_text(&events[2].1["statusUpdate"]), "starting");
    let expected = json!([
        {"artifactId": "output", "parts": [
            {"text": "a"}, {"raw": "/wA=", "filename": "x.png", "mediaType": "image/png"},
            {"url": "https://example.com/y", "mediaType": "text/html"}, {"text": "newer"}, {"data": {"n": 1}}
        ]},
        {"artifactId": "side", "name": "Side", "parts": [{"text": "new"}, {"text": "er"}]}
    ]);
    assert_eq!(rebuild(&events)["artifacts"], expected);

    assert_eq!(*data(&client.send(message(r#"@double {"n": 4}"#)).await), json!({"n": 8}));
    assert!(client.try_send(message("@double {}")).await.unwrap_err().message.starts_with("input.n: "));
    assert!(status_text(&client.send(message(r#"@double {"n": 6}"#)).await).contains("output.n"));
}

async fn a_worker_pauses_ends_and_reads_its_conversation(place: Place, worker: &str) {
    let server = serve(&place, worker);
    let mut tasks = Vec::new();
    for (sent, ended) in
        [("ask", "INPUT_REQUIRED"), ("auth", "AUTH_REQUIRED"), ("reject", "REJECTED"), ("fail", "FAILED")]
    {
        tasks.push(server.client.send(message(format!("@talk {sent}"))).await);
        let task = tasks.last().unwrap();
        assert_eq!((state(task), status_text(task)), (ended, format!("because {sent}").as_str()));
    }
    let reply = server.client.call("SendMessage", json!({"message": message("@chat hi")})).await.unwrap();
    assert_eq!(reply["message"]["parts"], json!([{"text": "re: hi"}]));

    drop(server);
    let server = serve(&place, worker);
    let answered = server.client.send(reply_to(&tasks[0], "show")).await;
    let conversation = &data(&answered)[5];
    assert_eq!(*data(&answered), json!([2, {"was": "ask"}, ["ask", "because ask"], [], "", conversation]));
    let next = server.client.send(with(message("@talk show"), "contextId", answered["contextId"].clone())).await;
    assert_eq!(*data(&next), json!([1, null, [], ["ask", "because ask", "show", ""], "", conversation]));
    assert_ne!(data(&server.client.send(message("@talk show")).await)[5], *conversation);
}

async fn what_a_worker_prints_goes_to_the_log_with_its_task(place: Place, worker: &str) {
    let server = serve(&place, worker);
    let forged = r#"{"type": "fail", "turn": 1, "parts": [{"text": "printed"}]}"#;
    let noisy = server.client.send(message(format!("@noisy {forged}\x1b[2J"))).await;
    assert_eq!((state(&noisy), text(&noisy).as_str()), ("COMPLETED", "quiet"));
    let raised = server.client.send(message("@talk raise")).await;
    assert_eq!((state(&raised), status_text(&raised)), ("FAILED", "The agent failed."));
    for (task, words) in [(&noisy, "printed"), (&raised, "hunter2"), (&raised, "workers/agent.")] {
        server.logged(task, words).await;
    }
    assert!(!server.log().contains('\x1b') && !server.log().contains(raised["id"].as_str().unwrap()));
}

async fn a_blocking_skill_stalls_no_other_and_both_kinds_see_a_cancel(place: Place, worker: &str) {
    let server = serve(&place, worker);
    let client = &server.client;
    let held =
        [begun(client, "@block go").await, begun(client, "@block mind").await, begun(client, "@nap never").await];
    // Quick turns that arrive right behind a blocking one must not wait for it.
    for _ in 0..3 {
        let quick = futures_util::future::join_all((0..20).map(|_| client.send(message("here"))));
        assert!(tokio::join!(begun(client, "@block go"), quick).1.iter().all(|task| text(task) == "here"));
    }
    for (task, sign) in [(&held[1], "minded"), (&held[2], "woken")] {
        client.cancel(task).await.unwrap();
        eventually(sign, async || std::fs::exists(place.path(sign)).unwrap().then_some(())).await;
    }
    place.write("go", "");
    assert_eq!(state(&client.settled(&held[0]).await), "COMPLETED");
    assert_eq!(pid_in(&begun(client, "@nap go").await), pid_in(&held[0]));
}

async fn a_crash_a_hang_or_a_flood_fails_only_the_tasks_that_it_held(place: Place, worker: &str) {
    let server = serve(&place, &format!("{worker}\nprocesses = 2\nmax_silence = \"5s\""));
    let client = &server.client;
    // Each turn goes to the worker that holds the fewest, which leaves this one alone on the first.
    let bystander = begun(client, "@nap go").await;
    for (fault, cause) in [("crash", "exit status: 3"), ("freeze", "answered no ping")] {
        let task = eventually("the second worker", async || {
            let probe = client.send(message("@nap fondaco.toml")).await;
            if pid_in(&probe) == pid_in(&bystander) {
                return None;
            }
            Some(client.send(message(format!("@misbehave {fault}"))).await)
        })
        .await;
        assert_eq!((state(&task), status_text(&task)), ("FAILED", "The agent failed."));
        server.logged(&task, cause).await;
        if fault == "crash" {
            server.logged(&task, "out of memory").await;
        }
    }
    assert!(status_text(&client.send(message("@misbehave flood")).await).contains("passed the limit"));
    place.write("go", "");
    assert_eq!(state(&client.settled(&bystander).await), "COMPLETED");
}

async fn a_worker_that_is_stuck_in_a_canceled_turn_is_replaced_after_its_others(place: Place, worker: &str) {
    let server = serve(&place, &format!("{worker}\nmax_silence = \"4s\""));
    let client = &server.client;
    let bystander = begun(client, "@nap go").await;
    // Python cannot end a thread, and JavaScript cannot end an async function.
    let stuck = begun(client, if worker.contains(".py") { "@block never" } else { "@nap deaf" }).await;
    client.cancel(&stuck).await.unwrap();
    let is_new = async || Some(pid_in(&begun(client, "@nap fondaco.toml").await)).filter(|pid| *pid != pid_in(&stuck));
    eventually("a new worker", is_new).await;
    place.write("go", "");
    assert_eq!(state(&client.settled(&bystander).await), "COMPLETED");
    wait_for_end_of(&pid_in(&stuck)).await;
}

async fn a_worker_gets_its_own_surroundings_and_does_not_outlive_the_server(place: Place, worker: &str) {
    place.write("inner/keep", "");
    // The secret is named after the worker, by another agent.
    let other = "[agents.b.skills.s]\nhttp = \"http://unused.invalid\"\nheaders.authorization = \"env:SECRET\"";
    for ending in [Signal::KILL, Signal::TERM] {
        let mut server = serve(&place, &format!("{worker}\ncwd = \"inner\"\nenv.GIVEN = \"g\"\n{other}"));
        let seen: Value = text(&server.client.send(message("@misbehave env")).await).parse().unwrap();
        assert_eq!(seen, json!([null, "g", "o", "inner"]));
        let pids = text(&server.client.send(message("@misbehave spawn")).await);
        server.signal(ending);
        server.exit().await;
        for pid in pids.split(' ') {
            wait_for_end_of(pid).await;
        }
    }
}

async fn a_reload_rolls_workers_onto_new_code_and_drops_no_task(place: Place, worker: &str) {
    place.write("version", "old");
    let server = serve(&place, &format!("{worker}\nskills.nap.concurrency = 1"));
    let client = &server.client;
    let (running, queued) = (begun(client, "@nap go").await, client.start(message("@nap go")).await);
    let paused = client.send(message("@talk ask")).await;
    let steady = async {
        while !std::fs::exists(place.path("go")).unwrap() {
            assert_eq!(state(&client.send(message("@talk show")).await), "COMPLETED");
        }
    };
    let rolling = async {
        place.write("version", "broken");
        assert!(server.reload().await.unwrap_err().contains("before it was ready"));
        assert!(server.log().contains("this version cannot start"));
        place.write("version", "new");
        server.reload().await.unwrap();
        let later = client.start(message("@nap go")).await;
        assert_eq!(data(&client.send(reply_to(&paused, "show")).await)[1], json!({"was": "ask"}));
        assert_eq!(state(&client.get(&later).await), "SUBMITTED");
        place.write("go", "");
        later
    };
    let ((), later) = tokio::join!(steady, rolling);
    for (task, version) in [(&running, "old"), (&queued, "old"), (&later, "new")] {
        let task = client.settled(task).await;
        assert!(state(&task) == "COMPLETED" && text(&task).starts_with(version), "{task}");
    }
    wait_for_end_of(&pid_in(&running)).await;
}

#[tokio::test]
async fn nonsense_fails_its_own_turn_and_an_endless_line_its_worker() {
    let place = Place::sqlite();
    let server =
        serve(&place, &format!("[agents.a.skills.any]\n{}\nmax_silence = \"3s\"", worker("python3", "raw.py")));
    let (client, done) =
        (&server.client, r#"{"turn": TURN, "type": "complete", "parts": [{"data": 9007199254740993000001}]}"#);
    let bystander = begun(client, r#"{"turn": TURN, "type": "write", "parts": [{"text": "a"}]}"#).await;
    let sound = client.post().body(
        json!({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message(format!("hello\n{{\"level\": 30}}\n{done}"))}})
            .to_string(),
    );
    assert!(sound.send().await.unwrap().text().await.unwrap().contains(r#"[{"data":9007199254740993000001}]"#));
    for (line, cause) in [
        (r#"{"turn": TURN, "type": "write", "parts": [{"te"#, "cannot be read"),
        (r#"{"turn": TURN, "type": "dance"}"#, "unknown variant"),
        (r#"{"turn": TURN, "type": "write", "parts": [{}]}"#, "exactly one of"),
        (r#"{"turn": TURN, "type": "write"}"#, "at least one part"),
        (r#"{"turn": TURN, "type": "put"}"#, "lacks its artifact"),
    ] {
        let task = client.send(message(format!("{line}\n{done}"))).await;
        assert_eq!(
            (state(&task), status_text(&task), &task["artifacts"]),
            ("FAILED", "The agent failed.", &Value::Null)
        );
        server.logged(&task, cause).await;
    }
    assert_eq!(state(&client.get(&bystander).await), "WORKING");
    for (flood, cause) in [("forever x", "longer than any task"), ("forever x\n", "answered no ping")] {
        server.logged(&client.send(message(flood)).await, cause).await;
    }
    assert_eq!(state(&client.get(&bystander).await), "FAILED");
    assert_eq!(state(&client.send(message(done)).await), "COMPLETED");
    assert!(server.log().lines().count() < 3000);
}

#[tokio::test]
async fn turns_fail_at_once_while_no_worker_will_start_and_run_again_when_one_does() {
    let place = Place::sqlite();
    let server = serve(&place, &worker("python3", "agent.py"));
    place.write("version", "broken");
    server.client.send(message("@misbehave crash")).await;
    server.logged(&server.client.send(message("hi")).await, "none would start").await;
    place.write("version", "mended");
    eventually("a worker", async || (text(&server.client.send(message("hi")).await) == "hi").then_some(())).await;
}
