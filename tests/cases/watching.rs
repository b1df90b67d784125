//! Metrics, traces, logs and the purge of an owner.

use std::collections::HashMap;

use fondaco::Principal;
use fondaco_tests::*;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::calling::run;

on_each_store!(a_purge_deletes_one_owners_tasks_whether_or_not_a_server_runs);

const TOKEN: &str = "the-token-of-the-operator";

/// For a server whose address has to be known before it starts.
fn free_url() -> String {
    format!("http://{}", std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap())
}

/// By name and labels.
pub(crate) fn figures(metrics: &str) -> HashMap<String, f64> {
    let lines = metrics.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap());
    lines.map(|(name, value)| (name.strip_prefix("fondaco_").unwrap().into(), value.parse().unwrap())).collect()
}

#[tokio::test]
async fn metrics_are_on_the_operators_port_alone_and_need_its_token() {
    let (place, operator) = (Place::sqlite(), free_url());
    let skills = "[agents.a.skills]\necho.command = ['cat']\nfail.command = ['false']\nwait.command = ['sleep', '60']";
    place.write(
        "fondaco.toml",
        format!("listen = '127.0.0.1:0'\n[operator]\nlisten = '{}'\ntoken = '{TOKEN}'\n{skills}", &operator[7..]),
    );
    let server = Process::serve(place.command("fondaco").arg("serve"));
    for skill in ["echo", "echo", "fail"] {
        server.client.send(message(format!("@{skill} hello"))).await;
    }
    let waiting = [server.client.start(message("@wait a")).await, server.client.start(message("@wait b")).await];
    server.client.cancel(&waiting[0]).await.unwrap();
    let scrape = |url: &str, token| server.client.http.get(format!("{url}/metrics")).bearer_auth(token).send();
    assert_eq!(scrape(&server.client.url, TOKEN).await.unwrap().status(), 404);
    assert_eq!(scrape(&operator, "another").await.unwrap().status(), 401);
    let read = async || figures(&scrape(&operator, TOKEN).await.unwrap().text().await.unwrap());
    let seen = eventually("the cancel", async || Some(read().await).filter(|it| it["running_tasks"] == 1.0)).await;
    let turns = |skill, status| seen[&format!(r#"turns_total{{agent="a",skill="{skill}",status="{status}"}}"#)];
    assert_eq!([turns("echo", "finished"), turns("fail", "failed"), turns("wait", "cancelled")], [2.0, 1.0, 1.0]);
    assert_eq!(seen[r#"turn_seconds_count{agent="a",skill="echo",status="finished"}"#], 2.0);
    assert!(seen["ready"] == 1.0 && seen["store_bytes"] > 4096.0 && seen["refunds_owed"] == 0.0, "{seen:?}");
}

const FRONT: &str = "listen = 'LISTEN'
[agents.front]
worker = ['python3', 'front.py']
env = { PYTHONPATH = 'PACKAGE' }
remotes.back = { url = 'http://LISTEN/agents/back', application = 'back', skill = 'echo' }
[agents.back.skills]
echo.command = ['sh', '-c', 'cat; printf \"$OTEL_EXPORTER_OTLP_HEADERS\"']
fail.command = ['false']";

const WORKER: &str = "from fondaco import serve
def work(text, turn):
    for _ in range(200):
        turn.write('.')
    turn.write(turn.call('back', text))
serve(work)";

#[tokio::test(flavor = "multi_thread")]
async fn each_turn_is_one_span_and_neither_spans_nor_logs_have_what_was_said() {
    let (place, collector, url) = (Place::sqlite(), Receiver::start(|_| 401, "").await, free_url());
    let package = concat!(env!("CARGO_MANIFEST_DIR"), "/../packages/python");
    place.write("fondaco.toml", FRONT.replace("LISTEN", &url[7..]).replace("PACKAGE", package));
    place.write("front.py", WORKER);
    let mut command = place.command("fondaco");
    command.args(["serve", "--log-format", "json"]).envs([
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector.url),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "authorization=hunter2"),
    ]);
    let mut server = Process::serve(&mut command);
    server.reload().await.unwrap();
    let (trace, parent) = ("0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331");
    let request = server.client.at("/agents/front").request("SendMessage", json!({"message": message("my secret")}));
    let task =
        Client::answer(request.header("traceparent", format!("00-{trace}-{parent}-01"))).await.unwrap()["task"].take();
    assert_eq!(text(&task), ".".repeat(200) + "my secret");
    let failed = server.client.at("/agents/back").send(message("@fail my secret")).await;
    server.signal(Signal::TERM);
    server.exit().await;

    let posts = collector.posts();
    assert_eq!(posts[0].0["authorization"], "hunter2");
    let batches = Vec::from_iter(posts.iter().map(|(_, body)| &body["resourceSpans"][0]));
    let spans = Vec::from_iter(batches.iter().flat_map(|it| it["scopeSpans"][0]["spans"].as_array().unwrap()));
    let named = |start: &str| spans.iter().find(|span| span["name"].as_str().unwrap().starts_with(start)).unwrap();
    let (front, back, fail) = (named("front/"), named("back/echo"), named("back/fail"));
    assert_eq!(spans.len(), 3);
    assert_eq!([&front["traceId"], &back["traceId"], &front["parentSpanId"]], [trace, trace, parent]);
    assert_eq!((&back["parentSpanId"], &fail["status"]["code"]), (&front["spanId"], &json!(2)));
    let execution = |task: &Value| fondaco_store::short_hash(task["id"].as_str().unwrap());
    assert!(front.to_string().contains(&execution(&task)));

    let lines = Vec::from_iter(server.log().lines().map(|line| line.parse::<Value>().unwrap()));
    assert!(lines.iter().any(|line| line["task"] == execution(&failed) && line["level"] != "INFO"), "{lines:?}");
    assert!(server.log().contains("spans are being lost"), "the collector has refused them");
    for secret in ["my secret", "hunter2", task["id"].as_str().unwrap(), failed["id"].as_str().unwrap()] {
        assert!(!json!([lines, spans]).to_string().contains(secret), "{secret}");
    }
}

async fn a_purge_deletes_one_owners_tasks_whether_or_not_a_server_runs(place: Place) {
    let callers = [("acme", "ann"), ("acme", "bob"), ("other", "ann")];
    let key = |(tenant, owner)| format!("the-key-of-{owner}-at-{tenant}");
    let start = async || {
        let add = |server: fondaco::Server, it: (&'static str, &'static str)| {
            server.api_key(key(it), Principal::new(it.1).tenant(it.0))
        };
        let (server, client) = place.serve(|server| callers.into_iter().fold(server, add)).await;
        (server, callers.map(|it| client.with_token(&key(it))))
    };
    let purge = |owner, more: &[&str]| {
        let arguments =
            [&["task", "purge", "--store", &place.store, "--tenant", "acme", "--owner", owner], more].concat();
        let (code, output, notes) = tokio::task::block_in_place(|| run(&place, &arguments, b""));
        (code, String::from_utf8(output).unwrap() + &notes)
    };
    let count =
        async |client: &Client| client.call("ListTasks", json!({})).await.unwrap()["totalSize"].as_u64().unwrap_or(0);
    let (server, [ann, bob, other]) = start().await;
    let first = message("sign");
    for client in [&ann, &bob, &other] {
        client.send(message("ask Well?")).await;
        futures_util::future::join_all((0..30).map(|_| client.send(message("say x")))).await;
    }
    let (done, running) = (ann.send(first.clone()).await, ann.start(message("wait")).await);
    ann.get(&done).await;
    assert_eq!(purge("ann", &[]), (0, "Tasks: 33. Add --yes to delete them.\n".into()));
    let (code, said) = purge("ann", &["--yes"]);
    assert!(code == 1 && said.contains("Deleted: 32") && said.contains("1 more"), "{said}");
    assert_eq!(ann.try_get(&done).await.unwrap_err().code, -32001);
    assert_eq!([count(&ann).await, count(&bob).await, count(&other).await], [1, 31, 31]);
    ann.cancel(&running).await.unwrap();
    assert_eq!(ann.try_send(first).await.unwrap_err().code, -32001, "a retry neither shows it nor runs it again");

    server.shutdown().await;
    assert_eq!(purge("bob", &["--yes"]), (0, "Deleted: 31. The ledger is kept.\n".into()));
    let (_server, [ann, bob, other]) = start().await;
    assert_eq!([count(&ann).await, count(&bob).await, count(&other).await], [1, 0, 31]);
}
