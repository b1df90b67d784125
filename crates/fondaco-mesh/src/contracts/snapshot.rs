//! The document that `describe --json` prints, in the spellings of 0.1.0 and 0.1.1.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, de::Error};
use serde_json::{Value, json};

use super::{Application, Dto, Export, Finish, Import, Kind, Problem, Schema, Target};

const FORMAT: u64 = 1;

impl Application {
    /// The whole document that `describe --json` prints.
    pub fn snapshot(&self) -> Value {
        json!({ "schema": FORMAT, "ok": true, "command": "describe", "result": { "application": self } })
    }
}

/// Reads the snapshots that follow one another in `text`. There must be at least one. `file` only names the text.
pub fn read_snapshots(file: &str, text: &str) -> Result<Vec<Application>, Problem> {
    // Joining files leaves their byte order marks between the snapshots.
    let is_gap = |it: char| it == '\u{feff}' || it.is_ascii_whitespace();
    let mut applications = Vec::new();
    let mut rest = text.trim_start_matches(is_gap);
    while !rest.is_empty() {
        let mut stream = serde_json::Deserializer::from_str(rest).into_iter::<Snapshot>();
        let Some(read) = stream.next() else { break };
        let snapshot = read.map_err(|error| broken(file, &text[..text.len() - rest.len()], rest, &error))?;
        applications.push(Application { file: file.into(), ..snapshot.result.application });
        rest = rest[stream.byte_offset()..].trim_start_matches(is_gap);
    }
    if applications.is_empty() {
        return Err(Problem::unreadable(file, "it is empty, where the output of `describe --json` was expected"));
    }
    Ok(applications)
}

/// Reads the snapshot again to find the path, as tracking it would slow down every good one.
fn broken(file: &str, before: &str, snapshot: &str, error: &serde_json::Error) -> Problem {
    let again = serde_path_to_error::deserialize::<_, Snapshot>(&mut serde_json::Deserializer::from_str(snapshot));
    let path = again.err().map(|it| it.path().to_string()).unwrap_or_default();
    let path = path.trim_end_matches(['.', '?']);
    let line = before.matches('\n').count() + error.line().max(1);
    let reason = error.to_string();
    let reason = reason.rsplit_once(" at line ").map_or(&*reason, |(reason, _)| reason);
    let at = if path.is_empty() { String::new() } else { format!(", at `{path}`") };
    Problem::unreadable(file, format!("not a snapshot with contracts: {reason} (line {line}{at})")).at(path)
}

#[derive(Deserialize)]
#[serde(expecting = "the output of `describe --json`")]
struct Snapshot {
    #[serde(rename = "schema", deserialize_with = "known_format")]
    _format: (),
    #[serde(rename = "ok", default, deserialize_with = "succeeded")]
    _ok: (),
    result: Described,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with `application`")]
struct Described {
    application: Application,
}

fn known_format<'de, D: Deserializer<'de>>(input: D) -> Result<(), D::Error> {
    match u64::deserialize(input)? {
        FORMAT => Ok(()),
        other => Err(D::Error::custom(format!("format {other} is unknown, expected {FORMAT}"))),
    }
}

fn succeeded<'de, D: Deserializer<'de>>(input: D) -> Result<(), D::Error> {
    bool::deserialize(input)?.then_some(()).ok_or_else(|| D::Error::custom("the command that wrote it failed"))
}

fn version<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    match Value::deserialize(input)? {
        Value::String(text) => Ok(text),
        Value::Number(number) => Ok(number.to_string()),
        Value::Null => Ok(String::new()),
        _ => Err(D::Error::custom("a version is a string or a number")),
    }
}

/// 0.1.0 says `start` and 0.1.1 says `skill`. We write both.
fn skill_of(start: Option<String>, skill: Option<String>) -> Result<Option<String>, &'static str> {
    match (start, skill) {
        (Some(start), Some(skill)) if start != skill => Err("`start` and `skill` differ"),
        (start, skill) => Ok(skill.or(start)),
    }
}

#[derive(Serialize, Deserialize)]
#[serde(expecting = "an application")]
pub(super) struct WireApplication {
    name: String,
    #[serde(default, deserialize_with = "version")]
    version: String,
    contracts: Contracts,
}

#[derive(Serialize, Deserialize)]
#[serde(expecting = "an object with `exports`, `imports` and `schemas`")]
struct Contracts {
    exports: Vec<Export>,
    imports: Vec<Import>,
    schemas: BTreeMap<String, Schema>,
}

impl TryFrom<WireApplication> for Application {
    type Error = String;

    fn try_from(WireApplication { name, version, contracts }: WireApplication) -> Result<Self, String> {
        let Contracts { exports, imports, schemas } = contracts;
        if name.is_empty() {
            return Err("`name` is empty".into());
        }
        let aimless = |it: &Import| !it.foreign && (it.target.application.is_empty() || it.target.skill.is_empty());
        if let Some(index) = imports.iter().position(aimless) {
            return Err(format!("`contracts.imports[{index}].target` needs an application and a skill"));
        }
        Ok(Self { name, version, exports, imports, schemas, file: String::new() })
    }
}

impl From<Application> for WireApplication {
    fn from(Application { name, version, exports, imports, schemas, .. }: Application) -> Self {
        Self { name, version, contracts: Contracts { exports, imports, schemas } }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(expecting = "an export")]
pub(super) struct WireExport {
    kind: Kind,
    #[serde(default)]
    expose: String,
    #[serde(default, deserialize_with = "version")]
    version: String,
    start: Option<String>,
    skill: Option<String>,
    workflow: Option<String>,
    input: Option<Dto>,
    outputs: Vec<Finish>,
}

impl TryFrom<WireExport> for Export {
    type Error = &'static str;

    fn try_from(wire: WireExport) -> Result<Self, Self::Error> {
        let WireExport { kind, expose, version, start, skill, workflow, input, outputs } = wire;
        let skill = skill_of(start, skill)?.ok_or("missing field `skill` or `start`")?;
        Ok(Self { kind, expose, version, workflow: workflow.unwrap_or_else(|| skill.clone()), skill, input, outputs })
    }
}

impl From<Export> for WireExport {
    fn from(Export { kind, expose, version, skill, workflow, input, outputs }: Export) -> Self {
        let (start, skill) = (Some(skill.clone()), Some(skill));
        Self { kind, expose, version, start, skill, workflow: Some(workflow), input, outputs }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(expecting = "a target")]
pub(super) struct WireTarget {
    application: Option<String>,
    start: Option<String>,
    skill: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    finishes: Option<Vec<String>>,
}

impl TryFrom<WireTarget> for Target {
    type Error = &'static str;

    fn try_from(WireTarget { application, start, skill, finishes }: WireTarget) -> Result<Self, Self::Error> {
        let skill = skill_of(start, skill)?.unwrap_or_default();
        Ok(Self { application: application.unwrap_or_default(), skill, finishes: finishes.unwrap_or_default() })
    }
}

impl From<Target> for WireTarget {
    fn from(Target { application, skill, finishes }: Target) -> Self {
        let finishes = Some(finishes).filter(|it| !it.is_empty());
        Self { application: Some(application), start: Some(skill.clone()), skill: Some(skill), finishes }
    }
}
