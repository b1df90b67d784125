//! The card, and servers that must not start.

use fondaco::{Agent, Callers, Server, Skill, testing::TestServer};
use fondaco_tests::*;
use serde_json::json;

fn shouter(id: &str) -> Agent {
    Agent::new(id).skill(Skill::new("shout", async |text: String| text.to_uppercase()))
}

#[tokio::test]
async fn the_card_is_derived_and_can_be_cached() {
    let server = TestServer::start(shouter("shouter")).await;
    let client = Client::new(server.url());
    let (modes, rpc, rest) = (json!(["text/plain"]), server.url() + "/a2a", server.url() + "/rest");
    let interface =
        |url: &str, binding, version| json!({"url": url, "protocolBinding": binding, "protocolVersion": version});
    let expected = json!({
        "name": "shouter", "description": "shouter", "version": "1.0.0",
        "supportedInterfaces": [
            interface(&rpc, "JSONRPC", "1.0"), interface(&rest, "HTTP+JSON", "1.0"), interface(&server.url()[7..], "GRPC", "1.0"),
            interface(&rpc, "JSONRPC", "0.3"), interface(&rest, "HTTP+JSON", "0.3")
        ],
        "url": rpc, "protocolVersion": "0.3.0", "preferredTransport": "JSONRPC",
        "additionalInterfaces": [{"url": rpc, "transport": "JSONRPC"}, {"url": rest, "transport": "HTTP+JSON"}],
        "capabilities": {"streaming": true, "pushNotifications": true,
            "extensions": [{"uri": "urn:fondaco:retries:v1", "params": {"seconds": 900}}, {
                "uri": "https://agboss.dev/a2a/mesh/v1",
                "params": {"application": "shouter", "idempotencyRetention": "PT900S", "messageIdempotencyRetention": "PT900S"}
            }]
        },
        "entrypoints": {"shout": {"description": "shout", "streaming": true}},
        "defaultInputModes": modes, "defaultOutputModes": modes,
        "skills": [{
            "id": "shout", "name": "shout", "description": "shout", "tags": ["shout"],
            "inputModes": modes, "outputModes": modes
        }]
    });
    let card = client.card().await;
    assert_eq!(card, with(expected, "signatures", card["signatures"].clone()));

    let get = async |path: &str, known: &str| {
        client.http.get(server.url() + path).header("If-None-Match", known).send().await.unwrap()
    };
    let fresh = get("/agentcard.json", "\"other\"").await;
    let etag = fresh.headers()["etag"].to_str().unwrap();
    assert_eq!((fresh.status().as_u16(), fresh.headers()["cache-control"].to_str().unwrap()), (200, "max-age=300"));
    assert_eq!(get("/.well-known/agent.json", &format!("\"other\", W/{etag}")).await.status(), 304);
    assert_eq!(get("/agents/shouter/agentcard.json", etag).await.status(), 200);
}

#[tokio::test]
async fn each_agent_has_its_own_address_and_tasks() {
    let server = Server::new().agent(shouter("one")).agent(shouter("two")).store("memory");
    let server =
        TestServer::with(server.public_url("https://agents.example.com/team/").callers(Callers::Anonymous)).await;
    let [root, one, two] = ["", "/agents/one", "/agents/two"].map(|path| Client::new(server.url() + path));
    assert_eq!(root.card().await["supportedInterfaces"][0]["url"], "https://agents.example.com/team/a2a");
    assert_eq!(two.card().await["supportedInterfaces"][0]["url"], "https://agents.example.com/team/agents/two/a2a");
    let task = root.send(message("hi")).await;
    assert_eq!(one.get(&task).await, task);
    assert_eq!(two.try_get(&task).await.unwrap_err().code, -32001);
}

#[tokio::test]
async fn a_server_that_is_set_up_wrongly_does_not_start() {
    let with = |agent| Server::new().store("memory").agent(agent);
    let skill = |id| Skill::new(id, async |text: String| text);
    for (server, cause) in [
        (Server::new(), "no agent"),
        (with(Agent::new("idle")), "it has no skill"),
        (with(shouter("a/b")), "an id starts with"),
        (with(shouter("a").skill(skill("shout"))), "another skill has this id"),
        (with(shouter("a").skill(skill("b").concurrency(0))), "concurrency is zero"),
        (with(shouter("a")).agent(shouter("a")), "two agents"),
        (with(shouter("a")).limits(|limits| limits.streams = 0), "limits.streams"),
        (with(shouter("a")).public_url("agents.example.com"), "public_url"),
        (with(shouter("a")).public_url("https://agents.example.com"), "auth.callers"),
        (with(shouter("a")).allow_host("agents.internal"), "auth.callers"),
        (with(shouter("a")).store("mysql://user:hunter2@localhost/db"), "is no mysql:// store"),
    ] {
        let error = server.start().await.err().expect(cause).to_string();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
    }
    let error = with(shouter("a")).bind("0.0.0.0:0").await.err().unwrap();
    assert!(error.to_string().contains("auth.callers"));
}
