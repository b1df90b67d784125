//! Reading the snapshots and records that are named. What is broken is told of, and the rest is kept.

use std::{fs, path::Path};

use fondaco::{mesh::Record, operator::Federation};
use serde_json::Value;

use crate::contracts::{files_in, has_extension, is_url, read_all, snapshots_in};

/// How many broken lines of one file are named.
const MOST_FAULTS: usize = 20;

/// What could be read, and a notice for each thing that could not.
pub(super) async fn read(places: &[String]) -> (Federation, Vec<String>) {
    let (urls, paths): (Vec<_>, Vec<_>) = places.iter().cloned().partition(|place| is_url(place));
    let (mut federation, mut notices, mut files) = (Federation::default(), Vec::new(), Vec::new());
    for path in paths {
        match files_in(Path::new(&path)) {
            Ok(found) => files.extend(found),
            Err(error) => notices.push(format!("{path}: {error}")),
        }
    }
    // Of several snapshots of one application, the last counts.
    files.sort_by_cached_key(|file| (file.metadata().and_then(|it| it.modified()).ok(), file.clone()));
    files.dedup();
    for file in files {
        let name = file.to_string_lossy();
        match fs::read(&file) {
            Ok(bytes) if holds_records(&file, &bytes) => read_records(&name, &bytes, &mut federation, &mut notices),
            Ok(bytes) => match snapshots_in(&name, &bytes) {
                Ok(applications) => federation.applications.extend(applications),
                Err(problem) => notices.push(format!("{name}: {}", problem.message)),
            },
            Err(error) => notices.push(format!("{name}: {error}")),
        }
    }
    let mut problems = Vec::new();
    federation.applications.extend(read_all(&urls, &mut problems).await);
    notices.extend(problems.iter().map(|problem| format!("{}: {}", problem.file, problem.message)));
    (federation, notices)
}

fn lines(bytes: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    // Joining files leaves their byte order marks at the starts of lines.
    let lines = bytes.split(|byte| *byte == b'\n').map(|line| line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line));
    (1..).zip(lines.map(<[u8]>::trim_ascii)).filter(|(_, line)| !line.is_empty())
}

/// The first line that is whole says what a file is. If none is, its name does.
pub(crate) fn holds_records(file: &Path, bytes: &[u8]) -> bool {
    let known = lines(bytes).take(1000).find_map(|(_, line)| {
        let value: Value = serde_json::from_slice(line).ok()?;
        (value["kind"] == Record::KIND || value["command"] == "describe").then(|| value["kind"] == Record::KIND)
    });
    known.unwrap_or_else(|| !has_extension(file, "json"))
}

fn read_records(file: &str, bytes: &[u8], federation: &mut Federation, notices: &mut Vec<String>) {
    if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") {
        return notices.push(format!("{file}: the file is UTF-16; save it as UTF-8"));
    }
    let mut faults = 0;
    for (number, line) in lines(bytes) {
        match record_in(line) {
            Ok(record) => federation.records.push(record),
            Err(fault) => {
                faults += 1;
                notices.extend((faults <= MOST_FAULTS).then(|| format!("{file}:{number}: {fault}")));
            }
        }
    }
    notices.extend((faults > MOST_FAULTS).then(|| format!("{file}: {} more lines are broken", faults - MOST_FAULTS)));
}

fn record_in(line: &[u8]) -> Result<Record, String> {
    let record: Record = serde_json::from_slice(line).map_err(|error| {
        let reason = error.to_string();
        let reason = reason.rsplit_once(" at line ").map_or(&*reason, |(reason, _)| reason);
        format!("not an execution record: {reason:.200} (column {})", error.column())
    })?;
    match (record.kind == Record::KIND, record.schema) {
        (true, 1) if record.spend.currency != "USD" => Err("its spend is not in USD".into()),
        (true, 1) => Ok(record),
        (true, other) => Err(format!("format {other} is unknown, expected 1")),
        (false, _) => Err(format!("not an execution record: its kind is not {}", Record::KIND)),
    }
}
