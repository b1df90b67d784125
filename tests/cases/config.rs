//! `fondaco.toml`.

use std::process::Command;

use fondaco_tests::*;
use serde_json::json;

/// What a command that must fail says.
pub(crate) fn refusal_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(1), &b""[..]));
    String::from_utf8(output.stderr).unwrap()
}

const DESCRIBED: &str = r#"listen = "127.0.0.1:0"
store = "memory"

[agents.weather.skills.forecast]
name = "Forecast"
description = """
Three days
ahead"""
tags = ["rain"]
examples = ["Venice"]
input_modes = ["text/*"]
command = ["cat"]

[agents.almanac.skills.moon]
command = ["true"]

[agents.weather.skills.alerts]
command = ["true"]
output_modes = ["text/csv"]

[agents.weather]
name = "Météo"
description = "Forecasts"
version = "2.1.0"
icon_url = "https://example.com/icon.png"
documentation_url = "https://example.com/docs"
provider = { organization = "Example", url = "https://example.com" }
input_modes = ["text/plain"]
output_modes = ["text/markdown"]
"#;

#[tokio::test]
async fn every_descriptive_field_reaches_the_card_however_the_file_is_saved() {
    let place = Place::sqlite();
    for saved in [DESCRIBED.into(), format!("\u{feff}{}", DESCRIBED.replace('\n', "\r\n"))] {
        place.write("fondaco.toml", saved);
        let server = Process::serve(place.command("fondaco").arg("serve"));
        let mut card = server.client.card().await;
        let derived =
            "signatures supportedInterfaces capabilities url protocolVersion preferredTransport additionalInterfaces";
        card.as_object_mut().unwrap().retain(|key, _| !derived.split(' ').any(|derived| derived == key));
        let expected = json!({
            "name": "Météo", "description": "Forecasts", "version": "2.1.0",
            "iconUrl": "https://example.com/icon.png", "documentationUrl": "https://example.com/docs",
            "provider": {"organization": "Example", "url": "https://example.com"},
            "defaultInputModes": ["text/plain"], "defaultOutputModes": ["text/markdown"],
            "skills": [
                {
                    "id": "forecast", "name": "Forecast", "description": "Three days\nahead", "tags": ["rain"],
                    "examples": ["Venice"], "inputModes": ["text/*"], "outputModes": ["text/markdown"]
                },
                {
                    "id": "alerts", "name": "alerts", "description": "alerts", "tags": ["alerts"],
                    "inputModes": ["text/plain"], "outputModes": ["text/csv"]
                }
            ]
        });
        assert_eq!(card, with(expected, "entrypoints", card["entrypoints"].clone()));
        assert_eq!(text(&server.client.send(message("first skill")).await), "first skill");
    }
}

#[test]
fn a_mistake_names_its_file_line_and_key() {
    let place = Place::sqlite();
    place.write("broken.json", "{\n\"type\": }");
    place.write("remote.json", r#"{"$ref": "https://example.com/schema.json"}"#);
    place.write("wrong.json", r#"{"properties": {"a": {"type": "text"}}}"#);
    for (name, script) in [("crlf.sh", "#!/bin/sh\r\ncat\r\n"), ("marked.sh", "\u{feff}#!/bin/sh\ncat\n")] {
        place.write(name, script);
        std::fs::set_permissions(place.path(name), std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    }
    let (skill, key) = ("[agents.a.skills.s]\ncommand = [\"cat\"]\n", "agents.a.skills.s");
    let top = |line: &str| format!("# A comment\n{line}\n{skill}");
    let in_skill = |line: &str| format!("{skill}{line}\n");
    for (file, start, mention) in [
        (top("lisen = \"127.0.0.1:0\""), "2: lisen".to_owned(), "did you mean `listen`?"),
        (top("zzz = 1"), "2: zzz".into(), "expected one of: listen, public_url"),
        (top("listen = 3002"), "2: listen".into(), "expected a string"),
        (top("listen = \"3002\""), "2: listen".into(), "such as 127.0.0.1:3002"),
        (top("listen = localhost:80"), "2: listen".into(), "quoted"),
        (top("public_url = \"example.com\""), "2: public_url".into(), "https://"),
        (top("store = \"env:NOT_SET_AT_ALL\""), "2: store".into(), "NOT_SET_AT_ALL is not set"),
        (top("store = \"ENV:STORE\""), "2: store".into(), "in lower case"),
        (top("store = \"${STORE}\""), "2: store".into(), "env:NAME"),
        (top("store = \"$STORE\""), "2: store".into(), "env:NAME"),
        (top("store = \"sqlite:a.db\""), "2: store".into(), "path alone"),
        (top("store = “a.db”"), "2: store".into(), "curly quotes"),
        (top("store =\u{a0}\"a.db\""), "2: store".into(), "special space"),
        (skill.replace("cat", "./crlf.sh"), format!("2: {key}.command"), "CRLF"),
        (skill.replace("cat", "./marked.sh"), format!("2: {key}.command"), "byte order mark"),
        (top("trusted_proxies = [\"lb\"]"), "2: trusted_proxies".into(), "not an address"),
        (top("auth.callers = \"trustd\""), "2: auth.callers".into(), "did you mean `trusted`?"),
        (top("[limits]\nstreams = 0"), "3: limits.streams".into(), "above zero"),
        (top("[limits]\nrequest_size = \"big\""), "3: limits.request_size".into(), "big"),
        (top("[retention]\nfinished = 30"), "3: retention.finished".into(), "duration"),
        (top("cors_origins = [\"https://a.example/\"]"), "2: cors_origins".into(), "not an origin"),
        (top("outbound.allow = [\"*\"]"), "2: outbound.allow".into(), "bare host name"),
        (top("public_grpc = \"https://a.example\""), "2: public_grpc".into(), "a port"),
        (top("[agents.b]"), "2: agents.b".into(), "no skill"),
        (top("[agents.\"b c\".skills.s]"), "2: agents.b c".into(), "an id starts with"),
        (String::new(), "1: agents".into(), "there is none"),
        (in_skill("timout = \"5s\""), format!("3: {key}.timout"), "did you mean `timeout`?"),
        (in_skill("concurrency = 0"), format!("3: {key}.concurrency"), "nonzero"),
        (in_skill("command = []"), "3: command".into(), "duplicate key"),
        (in_skill("max_input = 0"), format!("3: {key}.max_input"), "above zero"),
        (in_skill("input_modes = [\"json\"]"), format!("3: {key}.input_modes[0]"), "not a media type"),
        (top("store = \":memory:\""), "2: store".into(), "write memory"),
        (top("store = \"no/such.db\"\nlisten = \"127.0.0.1:0\""), "2: store".into(), "No such file"),
        (top("allowed_hosts = [\"a.example\"]\nlisten = \"127.0.0.1:0\""), "1: auth.callers".into(), "who may call"),
        (top("limits.read_timeout = \"500000000000years\""), "2: limits.read_timeout".into(), "at most a day"),
        (in_skill("input_schema = \"missing.json\""), format!("3: {key}.input_schema"), "missing.json: No such file"),
        (in_skill("input_schema = \"broken.json\""), format!("3: {key}.input_schema"), "line 2"),
        (in_skill("output_schema = \"remote.json\""), format!("3: {key}.output_schema"), "may only point into"),
        (in_skill("output_schema = \"wrong.json\""), format!("3: {key}.output_schema"), "schema.properties.a.type"),
        (skill.replace("[\"cat\"]", "\"cat -n\""), format!("2: {key}.command"), "expected a list"),
        (skill.replace("cat", "cat -n"), format!("2: {key}.command"), "each argument by itself"),
        (skill.replace("cat", "no-such-program"), format!("2: {key}.command"), "not on the PATH"),
        (skill.replace("cat", "./wrong.json"), format!("2: {key}.command"), "not executable"),
        (skill.replace("command", "#"), format!("1: {key}"), "needs a `command`"),
    ] {
        place.write("fondaco.toml", &file);
        let said = refusal_of(place.command("fondaco").arg("serve"));
        assert!(
            said.starts_with(&format!("fondaco: fondaco.toml:{start}: ")) && said.contains(mention),
            "{file}\n{said}"
        );
    }
    place.write("fondaco.toml", b"\xff\xfe#\0");
    assert!(refusal_of(place.command("fondaco").arg("serve")).contains("save it as UTF-8"));
    assert!(!std::fs::exists(&place.store).unwrap());
}
