//! Programs as agents.

use base64::{Engine, engine::general_purpose::STANDARD};
use fondaco_tests::*;
use serde_json::{Value, json};

fn serve(place: &Place, command: &[&str]) -> Process {
    Process::serve(place.command("fondaco").args(["serve", "--listen", "127.0.0.1:0", "--"]).args(command))
}

fn serve_script(place: &Place, script: &str) -> Process {
    serve(place, &["sh", "-c", script])
}

pub(crate) async fn wait_for_end_of(pid: &str) {
    let is_running = || std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z"));
    eventually("a process to end", async || (!is_running()).then_some(())).await;
}

#[tokio::test]
async fn the_message_goes_to_standard_input_as_it_is() {
    let place = Place::sqlite();
    let server = serve(&place, &["cat", "-"]);
    let hostile = "$(touch pwned); `touch pwned` --help \u{0} é";
    assert_eq!(text(&server.client.send(message(hostile)).await), hostile);
    assert!(!std::fs::exists(place.path("pwned")).unwrap());

    let parts = json!([{"text": "a"}, {"raw": "Yg=="}, {"data": {"n": 1}}, {"url": "https://example.com/c"}]);
    assert_eq!(
        text(&server.client.send(with(message(""), "parts", parts)).await),
        "a\nb\n{\"n\":1}\nhttps://example.com/c"
    );
    let long = "aé€😀".repeat(800_000);
    assert!(text(&server.client.send(message(&long)).await) == long);
    assert_eq!(server.client.card().await["name"], "cat");
}

#[tokio::test]
async fn the_printed_call_works_as_pasted() {
    let place = Place::sqlite();
    let server = serve(&place, &["tr", "a-z", "A-Z"]);
    let call = server.banner.lines().find(|line| line.starts_with("curl ")).unwrap();
    let output = std::process::Command::new("sh").args(["-c", call]).env("no_proxy", "*").output().unwrap();
    assert_eq!(text(&serde_json::from_slice::<Value>(&output.stdout).unwrap()["result"]["task"]), "HELLO");
}

#[tokio::test]
async fn output_streams_as_it_comes_in_whole_characters() {
    let place = Place::sqlite();
    let server = serve_script(&place, r"printf 'a\342\202'; until [ -e go ]; do sleep 0.01; done; printf '\254b'");
    let mut stream = server.client.stream(message("x".repeat(1 << 20))).await.unwrap();
    let mut events = vec![stream.next().await, stream.next().await, stream.next().await];
    assert_eq!(text(&rebuild(&events)), "a");
    place.write("go", "");
    events.extend(stream.rest().await);
    let task = rebuild(&events);
    assert_eq!((state(&task), &task["artifacts"][0]["parts"]), ("COMPLETED", &json!([{"text": "a"}, {"text": "€b"}])));
}

#[tokio::test]
async fn output_that_is_not_text_is_one_file() {
    let place = Place::sqlite();
    let server = serve(&place, &["cat"]);
    let text_first = [&vec![b'a'; 300_000][..], b"\xff\x00rest"].concat();
    for bytes in [&b"\x89PNG\r\n"[..], b"cut \xe2\x82", &text_first] {
        let sent = with(message(""), "parts", json!([{"raw": STANDARD.encode(bytes)}]));
        let task = rebuild(&server.client.stream(sent).await.unwrap().rest().await);
        let file =
            json!({"raw": STANDARD.encode(bytes), "filename": "output", "mediaType": "application/octet-stream"});
        assert!(task["artifacts"] == json!([{"artifactId": "output", "parts": [file]}]));
        assert!(state(&task) == "COMPLETED" && server.client.get(&task).await == task);
    }
}

#[tokio::test]
async fn a_failure_keeps_standard_error_for_the_log() {
    let place = Place::sqlite();
    let server = serve_script(
        &place,
        r#"echo partial; printf 'hunter2\033[2J\n' >&2; [ "$(cat)" = exit ] && exit 3; kill -9 $$"#,
    );
    for (sent, reason) in [("exit", "The command exited with status 3."), ("die", "The command was ended by signal 9.")]
    {
        let task = server.client.send(message(sent)).await;
        assert_eq!((state(&task), status_text(&task), text(&task).as_str()), ("FAILED", reason, "partial\n"));
        assert!(!task.to_string().contains("hunter2"));
    }
    eventually("the log", async || server.log().contains("hunter2").then_some(())).await;
    assert!(!server.log().contains('\x1b'));
}

#[tokio::test]
async fn no_process_outlives_its_task_or_its_server() {
    let place = Place::sqlite();
    let script = r#"trap '' TERM; sleep 600 >/dev/null 2>&1 & echo $$ $!; [ "$(cat)" = leave ] || wait"#;
    let mut server = Some(serve_script(&place, script));
    for ending in ["leave", "cancel", "kill"] {
        let client = server.as_ref().unwrap().client.clone();
        let task = client.until(&client.start(message(ending)).await, |task| text(task).ends_with('\n')).await;
        match ending {
            "cancel" => assert_eq!(state(&client.cancel(&task).await.unwrap()), "CANCELED"),
            "kill" => server = None,
            _ => assert_eq!(state(&client.settled(&task).await), "COMPLETED"),
        }
        for pid in text(&task).split_whitespace() {
            wait_for_end_of(pid).await;
        }
    }
}

#[tokio::test]
async fn a_program_that_is_ended_may_clean_up_and_keeps_its_place_until_it_has() {
    let place = Place::sqlite();
    let config = r#"
        listen = "127.0.0.1:0"
        limits.shutdown_grace = "0s"
        [agents.a.skills.s]
        command = ["sh", "-c", "trap 'sleep 0.3; echo out >>log; exit' TERM; echo in >>log; sleep 600 & echo ready; wait"]
        concurrency = 1
    "#;
    place.write("fondaco.toml", config);
    let mut server = Process::serve(place.command("fondaco").arg("serve"));
    let client = server.client.clone();
    let start = async || client.until(&client.start(message("go")).await, |task| !text(task).is_empty()).await;
    client.cancel(&start().await).await.unwrap();
    start().await;
    server.signal(rustix::process::Signal::TERM);
    assert!(server.exit().await.success());
    assert_eq!(place.read("log"), "in\nout\nin\nout\n");
}

#[tokio::test]
async fn limits_schemas_and_secrets_hold_for_programs() {
    let place = Place::sqlite();
    place.write("app/in.json", "\u{feff}{\"properties\": {\"n\": {\"type\": \"integer\"}},\r\n\"required\": [\"n\"]}");
    place.write("app/out.json", r#"{"type": "object", "properties": {"n": {"maximum": 5}}}"#);
    let config = r#"
        store = "env:WHERE"
        limits.task_size = "1MB"
        [agents.a.skills]
        typed = { command = ["cat"], input_schema = "in.json", output_schema = "out.json" }
        env = { command = ["sh", "-c", "echo $WHERE,$OTHER,${PWD##*/}"] }
        text = { command = ["yes"] }
        bytes = { command = ["cat", "/dev/urandom"] }
        value = { command = ["yes"], output_schema = "out.json" }
        slow = { command = ["sleep", "600"], timeout = "100ms" }
    "#;
    place.write("app/agent.toml", config);
    let mut command = place.command("fondaco");
    command
        .args(["serve", "--config", "app/agent.toml", "--listen", "127.0.0.1:0"])
        .env("WHERE", "tasks.db")
        .env("OTHER", "o");
    let server = Process::serve(&mut command);
    let client = &server.client;
    assert!(std::fs::exists(place.path("app/tasks.db")).unwrap());
    assert!(server.banner.contains("give the skill an example"));
    assert_eq!(text(&client.send(message("@env x")).await), ",o,app\n");

    let sent = with(message(""), "parts", json!([{"text": "unchecked"}, {"data": {"n": 5}}]));
    assert_eq!(client.send(sent).await["artifacts"][0]["parts"], json!([{"data": {"n": 5}}]));
    assert!(client.try_send(message("{}")).await.unwrap_err().message.starts_with("input.n: "));
    for (sent, cause) in [
        (r#"{"n": 6}"#, "output.n"),
        ("@text x", "output-limit"),
        ("@bytes x", "output-limit"),
        ("@value x", "output-limit"),
        ("@slow x", "100ms"),
    ] {
        let task = client.send(message(sent)).await;
        assert!(state(&task) == "FAILED" && task["status"].to_string().contains(cause), "{sent}: {}", task["status"]);
    }
}
