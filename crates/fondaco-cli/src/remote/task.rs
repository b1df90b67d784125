//! `fondaco task`.

use std::path::PathBuf;

use anyhow::Result;
use fondaco::{Message, TaskState, protocol::ListTasksRequest};

use super::{
    Exit, Target,
    call::{conclude, follow},
    screen::{Screen, say, say_json},
};

#[derive(clap::Subcommand)]
pub(crate) enum Action {
    /// Show a task's output and state
    Get(One),
    /// Follow a task until it ends or pauses. Ctrl-C leaves it running
    Watch(One),
    /// Cancel a task
    Cancel(One),
    /// List tasks, the most recently updated first
    List {
        #[command(flatten)]
        target: Target,
        /// Only those of this conversation
        #[arg(long, value_name = "ID")]
        context: Option<String>,
        /// Only those in this state, such as working or input-required
        #[arg(long, value_parser = state_named)]
        state: Option<TaskState>,
        /// How many at most
        #[arg(long, default_value_t = 50)]
        limit: usize,
    },
    /// Delete one owner's tasks from a store, with their messages, output and webhooks
    Purge(crate::purge::Arguments),
}

#[derive(clap::Args)]
pub(crate) struct One {
    #[command(flatten)]
    target: Target,
    /// The task's id
    id: String,
    /// Save the task's files in this folder
    #[arg(long, value_name = "FOLDER")]
    save: Option<PathBuf>,
}

fn state_named(name: &str) -> Result<TaskState, String> {
    let states = &TaskState::ALL[1..];
    let found = states.iter().copied().find(|state| state.short_name() == name);
    found.ok_or_else(|| {
        format!("expected one of {}", states.iter().map(|state| state.short_name()).collect::<Vec<_>>().join(", "))
    })
}

pub(crate) async fn run(action: Action) -> Result<Exit> {
    match action {
        Action::Purge(arguments) => crate::purge::run(arguments).await.map(|()| Exit::Done),
        Action::Get(One { target, id, save }) => {
            let (task, mut screen) = (target.discover().await?.get(&id).await?, Screen::new(target.json, save));
            if target.json {
                say_json(&task)?;
            }
            screen.artifacts(&task)?;
            conclude(&task, &mut screen)
        }
        Action::Watch(One { target, id, save }) => {
            let mut stream = target.discover().await?.subscribe(&id).await?;
            let mut screen = Screen::new(target.json, save);
            stream.next().await?.map(|first| screen.update(&first)).transpose()?;
            if stream.task().status.state.is_paused() {
                return conclude(stream.task(), &mut screen);
            }
            follow(&mut stream, &mut screen, &mut None).await
        }
        Action::Cancel(One { target, id, .. }) => {
            let task = target.discover().await?.cancel(&id).await?;
            if target.json {
                say_json(&task)?
            } else {
                say(task.status.state.short_name())?
            }
            Ok(Exit::Done)
        }
        Action::List { target, context, state, limit } => {
            let mut request = ListTasksRequest::default();
            (request.context_id, request.status) = (context, state.unwrap_or_default());
            list(&target, request, limit).await.map(|()| Exit::Done)
        }
    }
}

async fn list(target: &Target, mut request: ListTasksRequest, mut left: usize) -> Result<()> {
    let agent = target.discover().await?;
    request.page_size = Some(left.clamp(1, 100) as i32);
    loop {
        let page = agent.list(request.clone()).await?;
        for task in page.tasks.iter().take(left) {
            let asked = task.history.first().map(Message::text).unwrap_or_default();
            let asked: String = asked.lines().next().unwrap_or_default().chars().take(50).collect();
            let time = task.status.timestamp.map(|time| time.to_string()).unwrap_or_default();
            let line = format!("{}  {:<14}  {time}  {asked}", task.id, task.status.state.short_name());
            if target.json { say_json(task)? } else { say(&line)? }
        }
        left = left.saturating_sub(page.tasks.len().max(1));
        if left == 0 || page.next_page_token.is_empty() {
            return Ok(());
        }
        request.page_token = Some(page.next_page_token);
    }
}
