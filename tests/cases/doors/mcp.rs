//! MCP, on the wire and as a remote. The official client is in `tests/sdk`.

use fondaco::{
    Turn,
    mesh::{Protocol, Remote, contracts},
};

use super::*;
use crate::mesh::{Pair, records, serve, until_statuses};

#[tokio::test]
async fn each_skill_is_a_tool_and_bad_input_has_the_protocols_errors() {
    let (_server, client) = serve(Server::new().agent(cafe()).store("memory")).await;
    let tools = posted(&client, "/mcp", rpc("tools/list", json!({}))).await.1["result"]["tools"].take();
    assert_eq!(
        [&tools[0]["inputSchema"]["required"], &tools[0]["outputSchema"]["required"]],
        [&json!(["cups"]), &json!(["cents"])]
    );
    assert_eq!(
        [&tools[1]["inputSchema"]["required"], &tools[1]["outputSchema"]["required"]],
        [&json!(["input"]), &json!(["result"])]
    );
    let call = async |name, arguments: Value| {
        posted(&client, "/mcp", rpc("tools/call", json!({"name": name, "arguments": arguments}))).await.1
    };
    assert_eq!(call("double", json!({"input": 2})).await["result"]["structuredContent"], json!({"result": [2, 2]}));
    let result = call("price", json!({"cups": [2]})).await["result"].take();
    assert_eq!(result["content"], json!([{"type": "text", "text": r#"{"cents":2}"#}]));
    assert_eq!(state(&client.get(&json!({"id": result["_meta"]["fondaco/task"]})).await), "COMPLETED");
    for (name, arguments, words) in [("price", json!({"cups": 2}), "input.cups"), ("double", json!({}), "must match")] {
        let result = call(name, arguments).await["result"].take();
        assert!(
            result["isError"] == true && result["content"][0]["text"].as_str().unwrap().contains(words),
            "{result}"
        );
    }
    assert_eq!(call("nothing", json!({})).await["error"]["code"], -32602);
    for (body, code) in [("{\"jsonrpc\":", -32700), ("[]", -32600), ("{}", -32600)] {
        let (status, refusal) = answer(post(&client, "/mcp", &Value::Null).body(body)).await;
        assert_eq!(
            (status, &refusal.parse::<Value>().unwrap_or_default()["error"]["code"]),
            (400, &json!(code)),
            "{refusal}"
        );
    }
    assert_eq!(
        answer(post(&client, "/mcp", &rpc("ping", json!({}))).header("origin", "https://elsewhere.example")).await.0,
        403
    );
}

#[tokio::test]
async fn a_result_keeps_artifacts_apart_honours_a_key_and_counts_as_memory() {
    let place = Place::at("memory".into());
    let (_server, client) = place.serve(|it| it.limits(|it| it.output_memory = fondaco::ByteSize::kib(4096))).await;
    let request = |script| post(&client, "/mcp", &Door::Mcp.request("run", script).1);
    let keyed = async || answer(request("put a A; put b B; sign").header("idempotency-key", "1")).await.1;
    let first = keyed().await;
    assert!(first.contains(r#""text":"A"},{"type":"text","text":"B"}"#) && first == keyed().await, "{first}");
    let unread = request("flood 20 1000000").send().await.unwrap();
    assert_eq!(unread.status(), 200);
    let (status, refusal) = answer(request("flood 20 1000000")).await;
    assert!(refusal.len() < 1000, "{status}");
}

pub(crate) fn tool_user(pair: &Pair, url: &str, application: &str) -> Agent {
    let call = async |script: String, turn: Turn| turn.call::<String>("tool", &json!({"text": script})).await;
    let remote = Remote::new("tool", format!("{url}/mcp"), application, "run").protocol(Protocol::Mcp);
    Agent::new("caller")
        .identity(pair.caller.clone())
        .remote(remote)
        .skill(Skill::new("use", call).safe_to_repeat().budget("$0.10".parse().unwrap()))
}

#[tokio::test]
async fn a_remote_tool_gets_the_envelope_gives_its_report_and_sees_a_cancel() {
    let (place, pair) = (Place::sqlite(), Pair::new());
    let (callee, far) = serve(pair.callee(&place)).await;
    let (caller, client) =
        serve(Server::new().agent(tool_user(&pair, &far.url, "scripted")).mesh(pair.mesh()).store("memory")).await;
    assert_eq!(text(&client.send(message("step 0.04; left")).await), "0.06");
    assert_eq!(records(&caller).await[0]["spend"]["total"], "0.04");
    assert_eq!(status_text(&client.send(message("step 0.2")).await), "The budget is spent.");
    let task = client.start(message("wait")).await;
    until_statuses(&callee, &["finished", "limited", "running"]).await;
    client.cancel(&task).await.unwrap();
    until_statuses(&callee, &["finished", "limited", "cancelled"]).await;
}

#[test]
fn a_remote_tool_is_in_the_contracts() {
    let check = |member: &str| {
        let schema =
            fondaco::Schema::new(json!({"type": "object", "properties": {member: {"const": 1}}, "required": [member]}));
        let remote = Remote::new("tool", "", "cafe", "double").protocol(Protocol::Mcp).input_schema(schema.unwrap());
        let user = scripted().remote(remote).describe().unwrap();
        assert_eq!(user.snapshot()["result"]["application"]["contracts"]["imports"][0]["kind"], "mcp");
        contracts::check(&[user, cafe().describe().unwrap()], &[], false)
    };
    assert_eq!((check("input").contracts, check("input").problems.len()), (1, 0));
    assert_eq!(check("number").problems[0].path.as_deref(), Some("input"));
}

#[tokio::test]
async fn arguments_that_a_tool_wants_as_headers_are_sent_and_checked_and_several_results_are_kept() {
    let schema = |schema| fondaco::Schema::new(schema).unwrap();
    let input = json!({"type": "object", "properties": {"text": {"type": "string", "x-mcp-header": "Text"}}});
    let several = async |_: Turn| vec![fondaco::Part::data(json!({"n": 1})), fondaco::Part::data(json!({"n": 2}))];
    let agent = Agent::new("tools")
        .skill(Skill::new("run", async |_: Turn| "heard").input_schema(schema(input)))
        .skill(Skill::new("several", several).output_schema(schema(json!({"type": "object"}))));
    let (_callee, far) = serve(Server::new().agent(agent).store("memory")).await;
    let (_caller, client) =
        serve(Server::new().agent(tool_user(&Pair::new(), &far.url, "tools")).store("memory")).await;
    assert_eq!(text(&client.send(message("x")).await), "heard");
    let call = |name| rpc("tools/call", json!({"name": name, "arguments": {"text": "x"}}));
    let mut latest = call("run");
    latest["params"]["_meta"] = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}});
    let headers = [
        ("mcp-protocol-version", "2026-07-28"),
        ("mcp-method", "tools/call"),
        ("mcp-name", "run"),
        ("mcp-param-text", "y"),
    ];
    let request =
        headers.into_iter().fold(post(&far, "/mcp", &latest), |request, (name, value)| request.header(name, value));
    let refusal = answer(request).await.1;
    assert!(refusal.contains("-32020") && refusal.contains("Text"), "{refusal}");
    let result = posted(&far, "/mcp", call("several")).await.1["result"].take();
    assert_eq!([&result["isError"], &result["content"][2]["text"]], [&json!(true), &json!(r#"{"n":2}"#)]);
}
