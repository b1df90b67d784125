//! `fondaco card`, `call` and `task`.

use std::{
    fs::File,
    io::{Read, Write},
    process::{Child, Stdio},
};

use fondaco::{Agent, Message, Part, Reply, Skill, Stop, Turn, testing::TestServer};
use fondaco_tests::*;
use rustix::{
    process::{Pid, Signal, kill_process},
    pty,
};
use serde_json::{Value, json};

/// The exit code, standard output and standard error.
pub(crate) fn run(place: &Place, arguments: &[&str], input: &[u8]) -> (i32, Vec<u8>, String) {
    let mut command = place.command("fondaco");
    let mut child =
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let _ = child.stdin.take().unwrap().write_all(input);
    let output = child.wait_with_output().unwrap();
    (output.status.code().unwrap(), output.stdout, String::from_utf8(output.stderr).unwrap())
}

/// A command on a real terminal.
pub(crate) struct Terminal {
    child: Child,
    pub(crate) master: File,
    shown: String,
}

impl Terminal {
    pub(crate) fn run(place: &Place, arguments: &[&str]) -> Self {
        let master =
            pty::openpt(pty::OpenptFlags::RDWR | pty::OpenptFlags::NOCTTY | pty::OpenptFlags::CLOEXEC).unwrap();
        pty::unlockpt(&master).unwrap();
        let path = pty::ptsname(&master, Vec::new()).unwrap().into_string().unwrap();
        let side = || File::options().read(true).write(true).open(&path).unwrap();
        let child =
            place.command("fondaco").args(arguments).stdin(side()).stdout(side()).stderr(side()).spawn().unwrap();
        Self { child, master: master.into(), shown: String::new() }
    }

    pub(crate) fn expect(&mut self, text: &str) {
        while !self.shown.contains(text) {
            let mut bytes = [0; 4096];
            let length = self.master.read(&mut bytes).unwrap_or_else(|_| panic!("{text:?} is not in {:?}", self.shown));
            self.shown += &String::from_utf8_lossy(&bytes[..length]);
        }
    }
}

#[test]
fn exit_codes_tell_how_it_ended_and_only_output_goes_to_standard_output() {
    let place = Place::sqlite();
    let server = place.spawn(&json!({"callers": "trusted"}));
    let url = server.client.url.as_str();
    for (arguments, input, code, output, note) in [
        (&["call", url, "count 3"][..], "", 0, "0,1,2,", ""),
        (&["call", url, "--binding", "grpc"], "say a\x1b[2Jb", 0, "a\x1b[2Jb", ""),
        (&["call", url, "reply hi", "--skill", "chat", "--binding", "rest"], "", 0, "hi", ""),
        (&["call", url, "--skill", "mirror", "--data", "[1, 2]"], "", 0, "[1, 2]\n", ""),
        (&["call", url, "say part; fail \x1b[2JNo stock"], "", 3, "part", "failed. \\u001b[2JNo stock"),
        (&["call", url, "reject No"], "", 4, "", "rejected. No"),
        (&["call", url, "x", "--skill", "fly"], "", 4, "", "no such skill"),
        (&["task", "get", url, "nothing"], "", 4, "", "not found"),
        (&["call", url, "x", "--file", "missing.txt"], "", 1, "", "missing.txt"),
        (&["card", "ftp://localhost"], "", 1, "", "expected an http"),
        (&["call", url, "wait", "--timeout", "1s"], "", 5, "", "did not answer within"),
    ] {
        let ran = run(&place, arguments, input.as_bytes());
        assert!((ran.0, &ran.1[..]) == (code, output.as_bytes()) && ran.2.contains(note), "{arguments:?}: {ran:?}");
    }

    let (code, _, note) = run(&place, &["call", url, "say old; ask Size?"], b"");
    let id = note.split_whitespace().next_back().unwrap();
    assert!(code == 6 && note.starts_with("Size?\n"));
    let listed = String::from_utf8(run(&place, &["task", "list", url, "--state", "input-required"], b"").1).unwrap();
    assert!(listed.starts_with(id) && listed.ends_with("say old; ask Size?\n") && listed.lines().count() == 1);
    assert_eq!(run(&place, &["task", "watch", url, id], b""), (6, b"old".into(), "Size?\n".into()));
    assert_eq!(run(&place, &["call", url, "say new; ask More?", "--task", id], b"").1, b"new");
    assert_eq!(run(&place, &["task", "cancel", url, id], b""), (0, b"canceled\n".into(), String::new()));
    for verb in ["get", "watch"] {
        assert_eq!(run(&place, &["task", verb, url, id], b""), (7, b"oldnew".into(), "The task is canceled.\n".into()));
    }
    let lines = String::from_utf8(run(&place, &["call", url, "count 2", "--json"], b"").1).unwrap();
    let events: Vec<_> = (1..).zip(lines.lines().map(|line| serde_json::from_str(line).unwrap())).collect();
    assert_eq!(text(&rebuild(&events)), "0,1,");

    assert!(String::from_utf8(run(&place, &["card", url], b"").1).unwrap().contains("  mirror: mirror\n"));
    assert_eq!(
        serde_json::from_slice::<Value>(&run(&place, &["card", url, "--json"], b"").1).unwrap()["name"],
        "scripted"
    );
    assert!(String::from_utf8(run(&place, &["completions", "bash"], b"").1).unwrap().contains("--skill"));
    let url = url.to_owned();
    drop(server);
    assert_eq!(run(&place, &["call", &url, "x"], b"").0, 5);
}

#[test]
fn bytes_pass_through_a_pipe_unchanged() {
    let place = Place::sqlite();
    let server = Process::serve(place.command("fondaco").args(["serve", "--listen", "127.0.0.1:0", "--", "cat"]));
    let bytes = [&vec![b'a'; 200_000][..], b"\xff\x00"].concat();
    place.write("in.pdf", &bytes);
    assert!(run(&place, &["call", &server.client.url], &bytes).1 == bytes);
    assert_eq!(run(&place, &["call", &server.client.url, "--file", "in.pdf", "--save", "out"], b"").0, 0);
    assert!(std::fs::read(place.path("out/output")).unwrap() == bytes);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_agents_file_never_leaves_the_folder_or_replaces_another() {
    let place = Place::sqlite();
    place.write("out/kept.txt", "mine");
    std::os::unix::fs::symlink(place.path("target"), place.path("out/link")).unwrap();
    let names = [
        "../up".into(),
        place.path("absolute"),
        "..\\.profile".into(),
        "kept.txt".into(),
        "link".into(),
        "..".into(),
        "-a\n$b".into(),
    ];
    let files =
        async move |_: Turn| names.iter().map(|name| Part::file("theirs", "a/b").named(name)).collect::<Vec<_>>();
    let server = TestServer::start(Agent::new("a").skill(Skill::new("s", files))).await;
    assert_eq!(tokio::task::block_in_place(|| run(&place, &["call", &server.url(), "x", "--save", "out"], b"")).0, 0);
    let listing = |folder| {
        let names = std::fs::read_dir(place.path(folder))
            .unwrap()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap());
        Vec::from_iter(names.collect::<std::collections::BTreeSet<_>>()).join(" ")
    };
    assert_eq!(
        [listing(""), listing("out")],
        ["out", "2-kept.txt 2-link a__b absolute kept.txt link output profile up"]
    );
    assert_eq!(place.read("out/kept.txt"), "mine");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_terminal_gets_progress_a_prompt_and_no_escapes_and_ctrl_c_cancels() {
    let place = Place::sqlite();
    let server = place.spawn(&json!({"callers": "trusted"}));
    let script = format!("progress \x1b]0Reading; until {}; say a\x1b[2J\u{9b}b; ask \x1b[1mSize?", place.path("go"));
    let mut terminal = Terminal::run(&place, &["call", &server.client.url, &script]);
    terminal.expect("\\u001b]0Reading");
    place.write("go", "");
    terminal.expect("a\\u001b[2J\\u009bb\r\n\\u001b[1mSize?\r\n> ");
    terminal.master.write_all(b"count 2; wait\n").unwrap();
    terminal.expect("0,1,");

    kill_process(Pid::from_child(&terminal.child), Signal::INT).unwrap();
    assert_eq!(terminal.child.wait().unwrap().code(), Some(130));
    assert_eq!(state(&server.client.call("ListTasks", json!({})).await.unwrap()["tasks"][0]), "CANCELED");
    assert!(
        !["\x1b[K", "\x1b[?7l", "\x1b[?7h"]
            .iter()
            .fold(terminal.shown, |shown, ours| shown.replace(ours, ""))
            .contains('\x1b')
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_question_and_a_later_answer_are_shown_whole_when_they_are_messages() {
    let place = Place::sqlite();
    let chat = async |turn: Turn| match turn.number() {
        1 => {
            turn.write("draft").await?;
            Err(Stop::ask(Message::agent(vec!["Which?".into(), Part::data(json!(["a", "b"]))])))
        }
        _ => Ok(Reply::new("Done.")),
    };
    let server = TestServer::start(Agent::new("a").skill(Skill::new("s", chat))).await;
    let call = |more: &[&str]| {
        tokio::task::block_in_place(|| run(&place, &[&["call", &server.url(), "x"], more].concat(), b""))
    };
    let (code, output, note) = call(&[]);
    assert!(
        code == 6 && note.contains("Which?") && (String::from_utf8(output).unwrap() + &note).contains(r#"["a","b"]"#)
    );
    assert_eq!(call(&["--task", note.split_whitespace().next_back().unwrap()]), (0, b"Done.".into(), String::new()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_busy_server_counts_as_unreachable_on_every_binding() {
    let place = Place::sqlite();
    let (server, client) = place.serve(|server| server.limits(|limits| limits.running_tasks = 1)).await;
    client.start(message("wait")).await;
    let call = |binding| run(&place, &["call", &server.url(), "say a", "--binding", binding], b"");
    std::thread::scope(|scope| {
        for running in ["jsonrpc", "rest", "grpc"].map(|binding| scope.spawn(move || call(binding))) {
            let (code, _, note) = running.join().unwrap();
            assert!(code == 5 && note.contains("too many tasks"), "{note}");
        }
    });
}
