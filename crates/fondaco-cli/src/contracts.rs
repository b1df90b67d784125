//! `fondaco describe` and `fondaco check --federation`.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use fondaco::{
    client::Client,
    mesh::contracts::{Application, Problem, check, read_snapshots},
};

use crate::{
    backends::process::Host,
    config::Sources,
    remote::{Exit, say, say_json},
};

#[derive(clap::Args)]
pub(crate) struct Describe {
    #[command(flatten)]
    sources: Sources,
    /// Print a snapshot of each agent, one on each line
    #[arg(long)]
    json: bool,
    /// Only this agent
    #[arg(long, value_name = "ID")]
    agent: Option<String>,
}

#[derive(clap::Args)]
pub(crate) struct Federation {
    /// Compare contracts instead: those of fondaco.toml, if there is one, and of these snapshots, folders and card URLs
    #[arg(long, value_name = "PATH|URL", num_args = 1..)]
    pub(crate) federation: Vec<String>,
    /// Older snapshots, to find schemas that changed while their version did not
    #[arg(long, value_name = "PATH", num_args = 1.., requires = "federation")]
    previous: Vec<String>,
    /// Fail on those too
    #[arg(long, requires = "federation")]
    strict: bool,
    /// Print the report as JSON
    #[arg(long, requires = "federation")]
    json: bool,
}

/// Workers are started and upstream cards read, since they say what the skills are.
pub(crate) async fn own_applications(sources: &Sources) -> Result<Vec<Application>> {
    fondaco::log_to_stderr();
    let (host, config) = (Host::start()?, sources.read_config()?);
    let agents = config.agents(&host, &config.variables("memory"), None).await?;
    let described = agents.into_iter().map(|agent| Ok(agent.describe()?)).collect();
    host.close().await;
    described
}

pub(crate) async fn describe(Describe { sources, json, agent }: Describe) -> Result<()> {
    let mut applications = own_applications(&sources).await?;
    applications.retain(|it| agent.as_ref().is_none_or(|id| *id == it.name));
    ensure!(!applications.is_empty(), "there is no agent {:?}", agent.unwrap_or_default());
    for application in applications {
        if json { say_json(&application.snapshot())? } else { say(&in_words(&application))? }
    }
    Ok(())
}

fn in_words(application: &Application) -> String {
    let exports =
        application.exports.iter().map(|it| format!("\n  exports {} in {} {}", it.skill, it.expose, it.version));
    let imports = application
        .imports
        .iter()
        .map(|it| format!("\n  imports {}/{} as {}", it.target.application, it.target.skill, it.client));
    format!("{} {}{}", application.name, application.version, String::from_iter(exports.chain(imports)))
}

pub(crate) async fn check_federation(
    Federation { federation, previous, strict, json }: Federation,
    sources: &Sources,
) -> Result<Exit> {
    let mut current = if sources.has_config() { own_applications(sources).await? } else { Vec::new() };
    let (own, mut unreadable) = (current.len(), Vec::new());
    let mut earlier = read_all(&previous, &mut unreadable).await;
    for application in read_all(&federation, &mut unreadable).await {
        // A folder of all snapshots has the last one of this project's too.
        if current[..own].iter().all(|it| it.name != application.name) {
            current.push(application);
        } else if earlier.iter().all(|it| it.name != application.name) {
            earlier.push(application);
        }
    }
    let mut report = check(&current, &earlier, strict);
    report.problems.splice(..0, unreadable);
    if json {
        say_json(&report)?;
    } else {
        for problem in &report.problems {
            let affected = problem.blast_radius.iter().map(|it| format!("{}/{}", it.application, it.workflow));
            let affected = Some(Vec::from_iter(affected).join(", "))
                .filter(|it| !it.is_empty())
                .map(|it| format!("\n  affects {it}"));
            say(&format!(
                "{}: {problem}{}",
                if problem.is_warning { "warning" } else { "error" },
                affected.unwrap_or_default()
            ))?;
        }
        say(&format!(
            "Applications: {}. Contracts: {}. Problems: {}.",
            report.applications,
            report.contracts,
            report.problems.len()
        ))?;
    }
    Ok(if report.has_errors() { Exit::Failed } else { Exit::Done })
}

/// The applications of files, folders and live cards. What cannot be read goes to `problems`.
pub(crate) async fn read_all(places: &[String], problems: &mut Vec<Problem>) -> Vec<Application> {
    let mut applications = Vec::new();
    for place in places {
        let found = match is_url(place) {
            true => vec![read_card(place).await.map(|application| vec![application])],
            false => match files_in(Path::new(place)) {
                Ok(files) => files.iter().map(|file| read_file(file, file == Path::new(place))).collect(),
                Err(error) => vec![Err(Problem::unreadable(place, error.to_string()))],
            },
        };
        found
            .into_iter()
            .for_each(|read| read.map_or_else(|problem| problems.push(problem), |some| applications.extend(some)));
    }
    applications
}

pub(crate) fn is_url(place: &str) -> bool {
    crate::config::web_url(place).is_ok()
}

/// The file, or the folder's JSON files that are not hidden.
pub(crate) fn files_in(place: &Path) -> Result<Vec<PathBuf>> {
    if !place.is_dir() {
        return Ok(vec![place.into()]);
    }
    let mut files = place.read_dir()?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    let is_hidden = |file: &Path| file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    files.retain(|file| !is_hidden(file) && ["json", "jsonl", "ndjson"].iter().any(|it| has_extension(file, it)));
    files.sort();
    if files.is_empty() { Err(anyhow!("the folder has no *.json or *.jsonl file")) } else { Ok(files) }
}

pub(crate) fn has_extension(file: &Path, extension: &str) -> bool {
    file.extension().is_some_and(|it| it.eq_ignore_ascii_case(extension))
}

pub(crate) fn snapshots_in(name: &str, bytes: &[u8]) -> Result<Vec<Application>, Problem> {
    let text =
        str::from_utf8(bytes).map_err(|_| Problem::unreadable(name, "the file is not UTF-8; save it as UTF-8"))?;
    read_snapshots(name, text)
}

fn read_file(file: &Path, is_named: bool) -> Result<Vec<Application>, Problem> {
    let name = file.to_string_lossy();
    let bytes = std::fs::read(file).map_err(|error| Problem::unreadable(&name, error.to_string()))?;
    // The console reads the same folders, which then have records too.
    if !is_named && crate::hub::holds_records(file, &bytes) { Ok(Vec::new()) } else { snapshots_in(&name, &bytes) }
}

async fn read_card(url: &str) -> Result<Application, Problem> {
    // Reports are passed around, and a URL's user and query can be secrets.
    let shown = url::Url::parse(url).map_or("a URL".into(), |it| it.origin().ascii_serialization() + it.path());
    let unreadable = |error: fondaco::client::Error| {
        let query = url.split_once('?').map_or("\0", |(_, query)| query);
        Problem::unreadable(&shown, error.to_string().replace(query, ""))
    };
    Application::of_card(&shown, &serde_json::json!(Client::new().discover(url).await.map_err(unreadable)?.card()))
}
