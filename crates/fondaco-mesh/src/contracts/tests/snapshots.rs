use serde_json::json;
use sha2::{Digest, Sha256};

use super::{consumer, producer};
use crate::contracts::{Application, Code, Exported, read_snapshots, schema_hash};

#[test]
fn the_hash_is_of_the_canonical_form_without_the_dialect() {
    let schema = json!({ "type": "number", "$schema": "any", "maximum": 1.0 });
    assert_eq!(schema_hash(&schema), hex::encode(Sha256::digest(r#"{"maximum":1,"type":"number"}"#)));
}

#[test]
fn snapshots_come_back_as_they_were_written() {
    let (input, output) = (json!({ "title": "In", "type": "string" }), json!({ "type": "null" }));
    let written = [producer(Some(&input), Some(&output)), consumer("shop", Some(&input), None)];
    let export = json!({
        "kind": "a2a", "expose": "public", "version": "1",
        "start": "invoice", "skill": "invoice", "workflow": "invoice",
        "input": { "dto": "In", "schemaHash": schema_hash(&input) },
        "outputs": [{ "finish": "output", "dto": "invoice.output", "schemaHash": schema_hash(&output) }],
    });
    assert_eq!(written[0].snapshot()["result"]["application"]["contracts"]["exports"], json!([export]));
    let text =
        format!("\u{feff}{:#}\n\u{feff}{}\n", written[0].snapshot(), written[1].snapshot()).replace('\n', "\r\n");
    let expected = written.map(|it| Application { file: "all.json".into(), ..it });
    assert_eq!(read_snapshots("all.json", &text).unwrap(), expected);
}

#[test]
fn different_schemas_never_share_a_name() {
    let mut application = Application::new("a", "1");
    for of_type in ["string", "null", "number", "string"] {
        let input = json!({ "title": "In", "type": of_type });
        application.add_export(Exported { skill: "s", input: Some(&input), ..Exported::default() });
    }
    let names: Vec<_> = application.exports.iter().map(|it| &it.input.as_ref().unwrap().dto).collect();
    assert_eq!(names, ["In", "s.input", "s.input.2", "In"]);
}

fn snapshot(exports: &str, imports: &str) -> String {
    let contracts = format!(r#"{{"exports":[{exports}],"imports":[{imports}],"schemas":{{}}}}"#);
    format!(
        r#"{{"schema":1,"ok":true,"result":{{"application":{{"name":"a","version":"1","contracts":{contracts}}}}}}}"#
    )
}

#[test]
fn both_spellings_are_read() {
    let exports = r#"{"kind":"a2a","start":"old","version":1,"outputs":[]},{"kind":"mcp","skill":"new","outputs":[]}"#;
    let imports = r#"{"kind":"a2a","target":{"application":"b","skill":"s","finishes":["done"]}},
                     {"kind":"a2a","client":"far","foreign":true}"#;
    let [read] = &read_snapshots("a.json", &snapshot(exports, imports)).unwrap()[..] else { panic!() };
    assert_eq!([&read.exports[0].skill, &read.exports[0].version, &read.exports[1].skill], ["old", "1", "new"]);
    assert!(read.imports[0].target.finishes == ["done"] && read.imports[1].foreign);
}

#[test]
fn a_broken_snapshot_says_where() {
    let good = snapshot("", "");
    for (text, expected) in [
        (" \n".into(), "empty"),
        ("hello".into(), "line 1"),
        ("[]".into(), "describe --json"),
        (format!("{good}\n\n{}", &good[..40]), "line 3"),
        (format!("{good}\n}}"), "line 2"),
        (good.replace(r#""schema":1"#, r#""schema":2"#), "at `schema`"),
        (good.replace("true", "false"), "failed"),
        (good.replace("contracts", "other"), "missing field `contracts`"),
        (snapshot(r#"{"kind":"a2a","skill":7}"#, ""), "at `result.application.contracts.exports[0].skill`"),
        (snapshot(r#"{"kind":"a2a","outputs":[]}"#, ""), "`skill` or `start`"),
        (snapshot(r#"{"kind":"a2a","skill":"a","start":"b","outputs":[]}"#, ""), "differ"),
        (snapshot("", r#"{"kind":"a2a"}"#), "imports[0].target"),
        (good.replace("{}", &format!(r#"{{"a":{{"jsonSchema":{}"#, "[".repeat(10_000))), "recursion limit"),
    ] {
        let problem = read_snapshots("a.json", &text).unwrap_err();
        assert_eq!((problem.code, &*problem.file), (Code::SnapshotSchema, "a.json"));
        assert!(problem.message.contains(expected), "{problem}");
    }
}
