//! An agent whose message is its script: steps with `;` between them.

use std::{fs::OpenOptions, io::Write, path::Path, time::Duration};

use fondaco::{Agent, Artifact, Message, Part, Reply, Result, Role, Skill, Stop, Turn};
use tokio::time::sleep;

/// Its skills all run scripts, under different settings, except `mirror`, which returns the parts that it gets.
pub fn scripted() -> Agent {
    let script = async |turn: Turn| play(&turn).await.map(drop);
    Agent::new("scripted")
        .skill(Skill::new("run", script))
        .skill(Skill::new("repeat", script).safe_to_repeat())
        .skill(Skill::new("single", script).concurrency(1))
        .skill(Skill::new("hurried", script).timeout(Duration::from_millis(200)))
        .skill(Skill::new("narrow", script).max_history(2).max_input(fondaco::ByteSize(200)))
        .skill(Skill::new("chat", async |turn: Turn| play(&turn).await))
        .skill(Skill::new("mirror", async |message: Message| message.parts))
}

/// What `count` writes in `chunks` chunks.
pub fn counted(chunks: usize) -> String {
    (0..chunks).map(|number| format!("{number},")).collect()
}

pub(crate) async fn play(turn: &Turn) -> Result<Option<Reply>> {
    for step in turn.text().split(';') {
        let (verb, rest) = step.trim().split_once(' ').unwrap_or((step.trim(), ""));
        let numbers: Vec<u64> = rest.split(' ').map_while(|word| word.parse().ok()).collect();
        match verb {
            "say" => turn.write(rest).await?,
            // `count CHUNKS [EVERY [MILLISECONDS]]` waits for the commit, and then sleeps, after every so many chunks.
            "count" => {
                for number in 0..numbers[0] {
                    turn.write(format!("{number},")).await?;
                    if numbers.get(1).is_some_and(|every| (number + 1) % every == 0) {
                        turn.committed().await?;
                        if let Some(pause) = numbers.get(2) {
                            sleep(Duration::from_millis(*pause)).await;
                        }
                    }
                }
            }
            // `tagged CHUNKS MILLISECONDS` writes chunks that show which run of the function they are from.
            "tagged" => {
                let run: u32 = rand::random();
                for number in 0..numbers[0] {
                    turn.write(format!("{run} {number}/{},", numbers[0])).await?;
                    sleep(Duration::from_millis(numbers[1])).await;
                }
            }
            "flood" => {
                for _ in 0..numbers[0] {
                    turn.write("x".repeat(numbers[1] as usize)).await?;
                }
            }
            "append" | "put" | "close" => {
                let (id, text) = rest.split_once(' ').ok_or("needs an id and a text")?;
                let artifact = Artifact::new(id, vec![Part::text(text)]);
                let written = match verb {
                    "append" => turn.append(artifact).await,
                    "put" => turn.put(artifact).await,
                    _ => turn.append_last(artifact).await,
                };
                if written.is_err() {
                    turn.write(format!("refused {text}")).await?;
                }
            }
            "progress" => turn.progress(rest).await?,
            "use" => turn.report_usage(rest.split(' ').nth(1).unwrap_or("output"), numbers[0]),
            "step" => turn.mark_step("think", &rest, "go", rest.parse()?)?,
            "left" => turn.write(turn.budget_left().ok_or("there is no budget")?.to_string()).await?,
            "sleep" => sleep(Duration::from_millis(numbers[0])).await,
            "wait" => std::future::pending().await,
            "until" => {
                while !Path::new(rest).exists() {
                    sleep(Duration::from_millis(5)).await;
                }
            }
            "mark" => OpenOptions::new().append(true).create(true).open(rest)?.write_all(b".")?,
            // Marks the file when the function is dropped.
            "linger" => {
                let _guard = MarkOnDrop(rest.into());
                std::future::pending::<()>().await;
            }
            "sign" => turn.write(format!("[{}]", crate::new_id())).await?,
            "save" => turn.save(&rest)?,
            "saved" => turn.write(turn.saved::<String>()?.unwrap_or("nothing".into())).await?,
            "history" => turn.write(transcript(turn.history())).await?,
            "context" => turn.write(transcript(&turn.context_history().await?)).await?,
            "who" => {
                let (values, peer) = (serde_json::to_string(turn.caller_values())?, turn.is_from_trusted_peer());
                turn.write(format!("{}/{} {values} {peer}", turn.tenant(), turn.owner())).await?;
            }
            "receipt" => turn.write(turn.receipt().ok_or("there is no receipt")?.transaction).await?,
            "keys" => turn.write(turn.message().metadata.keys().cloned().collect::<String>()).await?,
            "artifacts" => turn.write(turn.artifacts().await?.len().to_string()).await?,
            "conversation" => turn.write(turn.conversation_key()).await?,
            "reply" => return Ok(Some(Reply::new(rest))),
            "ask" => return Err(Stop::ask(rest)),
            "auth" => return Err(Stop::ask_for_auth(rest)),
            "reject" => return Err(Stop::reject(rest)),
            "fail" => return Err(Stop::fail(rest)),
            "panic" => panic!("the password is hunter2"),
            _ => return Err("the password is hunter2".into()),
        }
    }
    Ok(None)
}

fn transcript(messages: &[Message]) -> String {
    let line = |message: &Message| format!("{}{}", if message.role == Role::User { '>' } else { '<' }, message.text());
    messages.iter().map(line).collect::<Vec<_>>().join("|")
}

struct MarkOnDrop(String);

impl Drop for MarkOnDrop {
    fn drop(&mut self) {
        let _ = std::fs::write(&self.0, ".");
    }
}
