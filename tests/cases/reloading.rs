//! SIGHUP, and `fondaco check`.

use fondaco_tests::*;

use crate::{calling::run, config::refusal_of};

fn config(top: &str, word: &str) -> String {
    let script = format!("printf {word}; until [ -e go ]; do sleep 0.01; done");
    format!("listen = \"127.0.0.1:0\"\n{top}\n[agents.a.skills.{word}]\ncommand = [\"sh\", \"-c\", {script:?}]\n")
}

#[tokio::test]
async fn a_reload_changes_skills_and_limits_under_an_open_stream_and_a_bad_file_changes_nothing() {
    let place = Place::sqlite();
    place.write("fondaco.toml", config("", "old"));
    let server = Process::serve(place.command("fondaco").arg("serve"));
    let (client, stream) = (&server.client, server.client.stream(message("x")).await.unwrap());
    for (bad, cause) in [
        ("[agents".into(), "fondaco.toml:1"),
        (config("lisen = 1", "new"), "did you mean `listen`"),
        (config("", "new").replace("\"sh\"", "\"no-such-program\""), "not on the PATH"),
        (config("allowed_hosts = [\"a.example\"]", "new"), "who may call"),
        (config("", "new").replace(":0", ":1"), "only a restart can change listen"),
        (config("store = \"memory\"", "new"), "only a restart can change store"),
        (config("limits.lease = \"1m\"", "new"), "only a restart can change limits.lease"),
    ] {
        place.write("fondaco.toml", bad);
        let said = server.reload().await.unwrap_err();
        assert!(said.contains(cause), "{said}");
        assert_eq!(client.card().await["skills"][0]["id"], "old");
    }
    place.write("fondaco.toml", config("limits.running_tasks = 1", "new"));
    server.reload().await.unwrap();
    assert_eq!(client.try_start(message("x")).await.unwrap_err().status, 503);
    place.write("go", "");
    let task = rebuild(&stream.rest().await);
    assert_eq!((state(&task), text(&task).as_str()), ("COMPLETED", "old"));
    assert_eq!(text(&client.send(message("x")).await), "new");
}

#[tokio::test]
async fn a_lower_concurrency_counts_the_turns_that_are_running() {
    let place = Place::sqlite();
    let with_places = |count| {
        let script = "read name; printf in; until [ -e $name ]; do sleep 0.01; done";
        format!(
            "listen = \"127.0.0.1:0\"\n[agents.a.skills.s]\nconcurrency = {count}\ncommand = [\"sh\", \"-c\", {script:?}]"
        )
    };
    place.write("fondaco.toml", with_places(2));
    let server = Process::serve(place.command("fondaco").arg("serve"));
    let client = &server.client;
    let running = [client.start(message("a")).await, client.start(message("b")).await];
    place.write("fondaco.toml", with_places(1));
    server.reload().await.unwrap();
    place.write("a", "");
    client.settled(&running[0]).await;
    let third = client.start(message("a")).await;
    assert_eq!(state(&client.get(&third).await), "SUBMITTED");
    place.write("b", "");
    assert_eq!(state(&client.settled(&third).await), "COMPLETED");
}

#[tokio::test]
async fn a_reload_takes_up_a_renewed_certificate() {
    let place = Place::sqlite();
    let renew = |name: &str| {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        for (file, pem) in
            [(name, made.cert.pem()), ("cert.pem", made.cert.pem()), ("key.pem", made.signing_key.serialize_pem())]
        {
            place.write(file, pem);
        }
    };
    renew("old.pem");
    place.write("fondaco.toml", config("tls = { certificate = \"cert.pem\", key = \"key.pem\" }", "s"));
    let server = Process::serve(place.command("fondaco").arg("serve"));
    let trusts = |name| run(&place, &["card", &server.client.url, "--ca", name], b"").0 == 0;
    place.write("key.pem", "half written");
    assert!(server.reload().await.unwrap_err().contains("key.pem") && trusts("old.pem"));
    renew("new.pem");
    server.reload().await.unwrap();
    assert!(trusts("new.pem") && !trusts("old.pem"));
}

#[test]
fn check_finds_what_a_start_would_without_serving() {
    let place = Place::sqlite();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    place.write("fondaco.toml", config("", "s").replace("127.0.0.1:0", &taken.local_addr().unwrap().to_string()));
    assert_eq!(run(&place, &["check"], b""), (0, b"a: s\nThe configuration is sound.\n".into(), String::new()));
    assert!(!std::fs::exists(&place.store).unwrap());

    let skill = |keys: &str| format!("[agents.a.skills.s]\n{keys}");
    let says = |line: &str| format!("worker = [\"sh\", \"-c\", '''echo '{line}'; while read _; do :; done''']");
    for (file, start, mention) in [
        (config("tls = { certificate = \"no.pem\", key = \"no.pem\" }", "s"), "2: tls", "no.pem"),
        (config("", "s").replace("127.0.0.1", "0.0.0.0"), "1: auth.callers", "who may call"),
        (skill("command = [\"cat\"]\nhttp = \"http://localhost\""), "3: agents.a.skills.s.http", "keep one"),
        (skill("command = [\"cat\"]\nprocesses = 2"), "3: agents.a.skills.s.processes", "goes with `worker`"),
        (skill("command = [\"cat\"]\ncwd = \"nowhere\""), "3: agents.a.skills.s.cwd", "not a folder"),
        (skill("command = [\"cat\"]\nenv.A = \"env:NOT_SET_AT_ALL\""), "3: agents.a.skills.s.env.A", "is not set"),
        (skill("http = \"localhost:8000\""), "2: agents.a.skills.s.http", "expected an http"),
        (skill("http = \"http://localhost\"\nselect = \"a.b\""), "3: agents.a.skills.s.select", "JSON Pointer"),
        (skill("http = \"http://localhost\"\nheaders.a = \"b\\nc\""), "3: agents.a.skills.s.headers", "not allowed"),
        (skill("worker = [\"false\"]"), "2: agents.a.skills.s.worker", "exit status: 1 before it was ready"),
        (skill("worker = [\"cat\"]\nmax_silence = \"100ms\""), "2: agents.a.skills.s.worker", "did not say within"),
        (skill(&says(r#"{"type":"ready","version":2}"#)), "2: agents.a.skills.s.worker", "version 2"),
        (
            skill(&says(r#"{"type":"ready","version":1,"skills":[{"id":"x"},{"id":"y"}]}"#)),
            "2: agents.a.skills.s.worker",
            "it has: x, y",
        ),
        (
            skill(&says(r#"{"type":"ready","version":1,"skills":[{"inputSchema":{"type":1}}]}"#)),
            "2: agents.a.skills.s.worker",
            "schema.type",
        ),
        ("[agents.a]\ncommand = [\"cat\"]".into(), "2: agents.a.command", "belongs to a skill"),
        (
            format!("[agents.a]\na2a = {:?}\nmax_silence = \"100ms\"", closed_url()),
            "2: agents.a.a2a",
            "cannot be reached",
        ),
    ] {
        place.write("fondaco.toml", &file);
        let said = refusal_of(place.command("fondaco").arg("check"));
        assert!(
            said.starts_with(&format!("fondaco: fondaco.toml:{start}: ")) && said.contains(mention),
            "{file}\n{said}"
        );
    }
}

#[tokio::test]
async fn a_reload_never_opens_a_server_that_asked_for_credentials() {
    let place = Place::sqlite();
    place.write("fondaco.toml", config("auth.issued_keys = true", "s"));
    let server = Process::serve(place.command("fondaco").arg("serve"));
    place.write("fondaco.toml", config("", "s"));
    assert!(server.reload().await.unwrap_err().contains("who may call"));
    assert_eq!(server.client.try_start(message("x")).await.unwrap_err().status, 401);
}

#[tokio::test]
async fn a_hangup_during_the_start_does_not_end_it_and_a_worker_that_keeps_ending_is_started_ever_more_slowly() {
    let place = Place::sqlite();
    let script = r#"[ -e starts ] || kill -HUP $PPID; echo "$URL" >> starts; echo '{"type":"ready","version":1}'"#;
    let skill = format!("worker = ['sh', '-c', {script:?}]\nenv.URL = 'text:file:x'");
    place.write("fondaco.toml", format!("listen = '127.0.0.1:0'\n[agents.a.skills.s]\n{skill}"));
    let started = std::time::Instant::now();
    let server = Process::serve(place.command("fondaco").arg("serve"));
    eventually("five starts", async || place.read("starts").starts_with(&"file:x\n".repeat(5)).then_some(())).await;
    // One of them may be for the hangup, if that is seen only once the server runs.
    assert!(started.elapsed().as_millis() >= 200 + 400 + 800);
    assert_eq!(server.client.health().await, 200);
}
