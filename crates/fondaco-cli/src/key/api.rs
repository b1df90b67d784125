//! Issuing, listing and revoking API keys.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use fondaco::{
    ApiKeys, IssuedKey, Principal, Right, Rights,
    protocol::{Micros, Timestamp},
};
use humantime_serde::re::humantime::parse_duration;

use crate::{
    config::Sources,
    remote::{say, say_json},
};

#[derive(clap::Args)]
pub(crate) struct Issue {
    /// Who calls with it, and so owns its tasks
    #[arg(long)]
    owner: String,
    /// The customer that the owner belongs to
    #[arg(long, default_value = "")]
    tenant: String,
    /// Allow only these agents
    #[arg(long, value_delimiter = ',')]
    agents: Option<Vec<String>>,
    /// Allow only these skills, each as SKILL or AGENT/SKILL
    #[arg(long, value_delimiter = ',')]
    skills: Option<Vec<String>>,
    /// Allow only these of: send, answer, read, cancel, webhooks
    #[arg(long, value_delimiter = ',')]
    operations: Option<Vec<Right>>,
    /// Give the agent this text about the caller
    #[arg(long, value_name = "NAME=TEXT")]
    value: Vec<String>,
    /// Mark the caller as an agent that you trust
    #[arg(long)]
    trusted_peer: bool,
    /// Have it stop working after this long, such as 90d
    #[arg(long, value_parser = parse_duration)]
    expires: Option<Duration>,
    #[command(flatten)]
    sources: Sources,
}

async fn open(sources: &Sources) -> Result<ApiKeys> {
    Ok(ApiKeys::open(&sources.store(&sources.read_config_if_any()?)?).await?)
}

pub(super) async fn issue(issue: Issue) -> Result<()> {
    let Issue { owner, tenant, agents, skills, operations, value, trusted_peer, expires, sources } = issue;
    let rights = Rights { agents, skills, operations };
    if sources.has_config() {
        let config = sources.read_config()?;
        ensure!(
            config.takes_issued_keys(),
            "the server would not take the key; set auth.issued_keys = true in its file, and reload it"
        );
        if let Some(fault) = config.fault_in(&rights) {
            bail!(fault);
        }
    }
    let mut principal = Principal::new(owner).tenant(tenant).rights(rights);
    principal.trusted_peer = trusted_peer;
    for written in value {
        let Some((name, text)) = written.split_once('=') else { bail!("a value is written as NAME=TEXT") };
        principal = principal.value(name, serde_json::Value::from(text));
    }
    if let Some(fault) = principal.fault() {
        bail!(fault);
    }
    let keys = open(&sources).await?;
    let (key, issued) = keys.issue(principal, expires).await?;
    keys.close().await;
    eprintln!("This key has the id {}. It is not kept, and cannot be shown again.", issued.id);
    Ok(say(&key)?)
}

pub(super) async fn list(sources: &Sources, json: bool) -> Result<()> {
    let keys = open(sources).await?;
    let listed = keys.list().await?;
    keys.close().await;
    listed.iter().try_for_each(|key| if json { say_json(key) } else { Ok(say(&describe(key))?) })
}

pub(super) async fn revoke(sources: &Sources, id: &str) -> Result<()> {
    let keys = open(sources).await?;
    let was_there = keys.revoke(id).await?;
    keys.close().await;
    ensure!(was_there, "no issued key has this id; `fondaco key list` shows them");
    eprintln!("Streams that it has open, and webhooks that it has set, go on until their tasks end.");
    Ok(say("revoked")?)
}

fn describe(IssuedKey { id, principal, issued, expires, .. }: &IssuedKey) -> String {
    let time = |millis: i64| Timestamp::from(Micros(millis.saturating_mul(1000)));
    let Rights { agents, skills, operations } = &principal.rights;
    let operations = operations.as_ref().map(|rights| rights.iter().map(|right| right.name().to_owned()).collect());
    let lists = [("agents", agents), ("skills", skills), ("operations", &operations)];
    let rights: String =
        lists.iter().filter_map(|(name, list)| Some(format!("  {name} {}", list.as_ref()?.join(",")))).collect();
    let end = expires.map(|end| format!("  expires {}", time(end))).unwrap_or_default();
    format!("{id}  {}/{}  issued {}{end}{rights}", principal.tenant, principal.owner, time(*issued))
}
