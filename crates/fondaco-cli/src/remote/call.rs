//! `fondaco call`.

use std::{
    io::{self, IsTerminal, Read},
    path::PathBuf,
};

use anyhow::{Context, Result, bail, ensure};
use fondaco::{
    Content, Json, Message, Part, Task, TaskState,
    client::{self, Client, EventStream, RemoteAgent, http::Method, offer_of},
    protocol::StreamResponse,
};
use serde_json::Value;
use tokio::signal::unix::{SignalKind, signal};

use super::{Exit, Target, files, paying, screen::Screen};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    target: Target,
    /// What to say. Standard input is read if this is -, or if there is nothing else to send
    text: Option<String>,
    /// Attach a file
    #[arg(long, value_name = "PATH")]
    file: Vec<PathBuf>,
    /// Send a JSON value as a data part
    #[arg(long, value_name = "JSON")]
    data: Option<Json>,
    /// The skill to use
    #[arg(long, value_name = "ID")]
    skill: Option<String>,
    /// Answer this paused task
    #[arg(long, value_name = "ID")]
    task: Option<String>,
    /// Go on with this conversation
    #[arg(long, value_name = "ID")]
    context: Option<String>,
    /// Save the files that come back in this folder
    #[arg(long, value_name = "FOLDER")]
    save: Option<PathBuf>,
    /// Pay, if there is a price, with the key and within the budget in this file
    #[arg(long, value_name = "FILE")]
    wallet: Option<PathBuf>,
    /// Make a plain HTTP request to the URL, with the text, the --data or the --file as its body
    #[arg(long, value_name = "METHOD", conflicts_with_all = ["skill", "task", "context", "save", "json", "issuer", "sign", "binding"])]
    http: Option<Method>,
}

pub(crate) async fn run(arguments: Arguments) -> Result<Exit> {
    let (client, mut task_id) = (arguments.target.client()?, arguments.task.clone());
    let Some(path) = &arguments.wallet else { return call(&client, arguments, &mut task_id).await };
    let wallet = paying::wallet(path, !arguments.target.json).await?;
    let ended = call(&client.with_wallet(wallet.clone()), arguments, &mut task_id).await;
    if !matches!(ended, Ok(Exit::Done | Exit::Paused)) {
        paying::warn_if_out(&wallet, task_id.as_deref().filter(|_| ended.is_err())).await;
    }
    ended
}

async fn call(client: &Client, arguments: Arguments, task_id: &mut Option<String>) -> Result<Exit> {
    let has_wallet = arguments.wallet.is_some();
    if let Some(method) = arguments.http.clone() {
        return paying::fetch(client, method, &arguments.target.url, body(&arguments)?, has_wallet).await;
    }
    let agent = arguments.target.discover_with(client).await?;
    let mut screen = Screen::new(arguments.target.json, arguments.save.clone());
    screen.has_wallet = has_wallet;
    let waiting = match &arguments.task {
        Some(id) => Some(agent.get(id).await?),
        None => None,
    };
    waiting.iter().for_each(|task| screen.pass_over(task));
    // A message would bring a new offer, at whatever the price is now.
    let opening = match waiting.filter(|task| has_wallet && offer_of(task).is_some()) {
        Some(task) => Opening::Payment(task),
        None => Opening::Message(first_message(&arguments)?),
    };
    let mut interrupt = signal(SignalKind::interrupt())?;
    tokio::select! {
        ended = converse(&agent, opening, &mut screen, task_id, !arguments.target.json) => return ended,
        _ = interrupt.recv() => {}
    }
    let Some(id) = task_id else { return Ok(Exit::Interrupted) };
    screen.note("Canceling the task. Press Ctrl-C again to leave it running.")?;
    tokio::select! { canceled = agent.cancel(id) => drop(canceled?), _ = interrupt.recv() => {} }
    Ok(Exit::Interrupted)
}

enum Opening {
    Message(Message),
    /// For the offer that this task waits on.
    Payment(Task),
}

/// The bytes and the media type of a plain request's body.
fn body(arguments: &Arguments) -> Result<Option<(Vec<u8>, String)>> {
    if arguments.text.is_none() && arguments.data.is_none() && arguments.file.is_empty() {
        return Ok(None);
    }
    let [part] = &first_message(arguments)?.parts[..] else {
        bail!("a plain request has one body: a text, --data or a --file")
    };
    Ok(Some((part.content.as_bytes().into(), part.essential_media_type().into())))
}

fn first_message(arguments: &Arguments) -> Result<Message> {
    let mut parts = Vec::new();
    match arguments.text.as_deref() {
        Some(text) if text != "-" => parts.push(Part::text(text)),
        None if !arguments.file.is_empty() || arguments.data.is_some() => {}
        text => {
            ensure!(text.is_some() || !io::stdin().is_terminal(), "give a text, a --file or --data, or pipe one in");
            let mut bytes = Vec::new();
            io::stdin().read_to_end(&mut bytes).context("standard input")?;
            parts.push(match String::from_utf8(bytes) {
                Ok(text) => Part::text(text.strip_prefix('\u{feff}').map(String::from).unwrap_or(text)),
                Err(error) => {
                    eprintln!("Standard input is not UTF-8, so it goes as a file.");
                    Part::file(error.into_bytes(), "application/octet-stream")
                }
            });
        }
    }
    parts.extend(arguments.data.clone().map(Part::data));
    for path in &arguments.file {
        parts.push(files::attach(path)?);
    }
    let mut message = client::message("");
    (message.parts, message.task_id, message.context_id) = (parts, arguments.task.clone(), arguments.context.clone());
    message.metadata.extend(arguments.skill.as_deref().map(|skill| ("skill".into(), Value::from(skill).into())));
    Ok(message)
}

/// Sends the message, and on a terminal, the answers to the agent's questions.
async fn converse(
    agent: &RemoteAgent,
    mut opening: Opening,
    screen: &mut Screen,
    task_id: &mut Option<String>,
    may_prompt: bool,
) -> Result<Exit> {
    loop {
        let mut stream = match opening {
            Opening::Message(message) => agent.stream(message).await?,
            Opening::Payment(task) => agent.pay(task).await?,
        };
        let exit = follow(&mut stream, screen, task_id).await?;
        let task = stream.task();
        if !task.status.state.is_paused() || offer_of(task).is_some() {
            return Ok(exit);
        }
        let Some(answer) = (if may_prompt && io::stdin().is_terminal() { prompt().await? } else { None }) else {
            screen.note(&format!("The task waits for you. Answer it with --task {}", task.id))?;
            return Ok(exit);
        };
        let mut message = client::message(answer);
        (message.task_id, message.context_id) = (Some(task.id.clone()), Some(task.context_id.clone()));
        opening = Opening::Message(message);
    }
}

/// Shows a stream to its end, and then how the turn ended.
pub(super) async fn follow(
    stream: &mut EventStream,
    screen: &mut Screen,
    task_id: &mut Option<String>,
) -> Result<Exit> {
    loop {
        let update = match (stream.next().await, &task_id) {
            (Err(error), Some(id)) => return Err(error).context(format!("task {id}")),
            (next, _) => next?,
        };
        let Some(update) = update else { return conclude(stream.task(), screen) };
        if task_id.is_none() && !stream.task().id.is_empty() {
            *task_id = Some(stream.task().id.clone());
        }
        screen.update(&update)?;
        if !matches!(update, StreamResponse::ArtifactUpdate(_)) {
            screen.progress(stream.task())?;
        }
    }
}

pub(super) fn conclude(task: &Task, screen: &mut Screen) -> Result<Exit> {
    let (state, message) = (task.status.state, task.status.message.as_deref());
    let words = message.map(Message::text).unwrap_or_default();
    if let Some(offer) = offer_of(task) {
        screen.note(&paying::unpaid(&offer, screen.has_wallet))?;
        return Ok(Exit::Unpaid);
    }
    match (state, message) {
        // Some agents give their whole answer as the last status.
        (TaskState::Completed, Some(message)) if !screen.has_output => screen.message(message)?,
        (TaskState::Completed | TaskState::Unspecified, _) => {}
        (_, Some(question)) if state.is_paused() => {
            let others = question.parts.iter().filter(|part| !matches!(part.content, Content::Text(_)));
            screen.parts("question", &others.cloned().collect::<Vec<_>>())?;
            screen.note(&words)?;
        }
        _ => screen.note(format!("The task is {}. {words}", state.short_name()).trim_end())?,
    }
    if let Some(note) = paying::paid_for(task).filter(|_| !state.is_paused()) {
        screen.note(&note)?;
    }
    screen.finish()?;
    screen.has_output = false;
    if screen.is_stale && state == TaskState::Completed {
        screen.note(&format!("Standard output has the old output too. `task get` gives the new alone: {}", task.id))?;
        return Ok(Exit::Replaced);
    }
    Ok(Exit::of_state(state))
}

/// `None` at the end of input.
pub(super) async fn prompt() -> Result<Option<String>> {
    eprint!("> ");
    let (answer, answered) = tokio::sync::oneshot::channel();
    // A thread of its own, which unlike the runtime's does not keep the program from ending on Ctrl-C.
    std::thread::spawn(|| answer.send(io::stdin().lines().next()));
    Ok(answered.await?.transpose()?)
}
