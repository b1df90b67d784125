//! The worker backend: long-lived processes that each run many turns at once.

mod held;
mod lines;
mod pool;
mod process;
mod requests;

use std::sync::Arc;

use fondaco::{Artifact, Reply, Result, Schema, Skill, Stop, Turn, mesh::CallError};

pub(super) use self::lines::Caller;
use self::lines::{Declared, FromWorker, Kind};
pub(crate) use self::{pool::Pool, process::Launch};
use super::{DEFAULT_CONCURRENCY, Schemas, process::Log};

impl Pool {
    /// Every skill that the worker declares.
    pub(crate) fn skills(self: &Arc<Self>) -> Result<Vec<Skill>, String> {
        self.declared.iter().map(|declared| self.skill_as(&declared.id, declared)).collect()
    }

    /// The worker's skill of this id, or its only one, under this id. One that declares none is taken at our word.
    pub(crate) fn skill(self: &Arc<Self>, id: &str) -> Result<Skill, String> {
        match (self.declared.iter().find(|declared| declared.id == id), &self.declared[..]) {
            (Some(declared), _) | (None, [declared]) => self.skill_as(id, declared),
            (None, []) => self.skill_as(id, &Declared { id: id.into(), ..Declared::default() }),
            (None, several) => {
                let ids: Vec<_> = several.iter().map(|declared| declared.id.as_str()).collect();
                Err(format!("the worker has no skill {id:?}; it has: {}", ids.join(", ")))
            }
        }
    }

    fn skill_as(self: &Arc<Self>, id: &str, declared: &Declared) -> Result<Skill, String> {
        let (pool, theirs) = (self.clone(), Arc::<str>::from(declared.id.as_str()));
        let run = async move |turn: Turn| {
            // A worker can do anything, so it gets no message that a crash could still make us forget.
            turn.committed().await?;
            conclude(&turn, pool.run(&theirs, &turn).await?).await
        };
        let mut skill = Skill::new(id, run).concurrency(DEFAULT_CONCURRENCY);
        set!(skill from declared: name, description, tags, examples, input_modes, output_modes);
        if !declared.replies {
            skill = skill.never_replies();
        }
        if declared.safe_to_repeat {
            skill = skill.safe_to_repeat();
        }
        let schema = |source: &Option<_>| {
            source.clone().map(Schema::new).transpose().map_err(|fault| format!("its skill {id:?}: {fault}"))
        };
        Ok(Schemas { input: schema(&declared.input_schema)?, output: schema(&declared.output_schema)? }.apply(skill))
    }
}

async fn conclude(turn: &Turn, mut last: FromWorker) -> Result<Option<Reply>> {
    if let Some(state) = last.saved.take() {
        turn.save(&state)?;
    }
    let stop: fn(fondaco::Message) -> Stop = match last.kind {
        Kind::Complete if last.parts.is_empty() => return Ok(None),
        Kind::Complete => return turn.append_last(Artifact::new(turn.output_id(), last.parts)).await.map(|()| None),
        Kind::Reply => return Ok(Some(Reply(last.into_message()))),
        Kind::Ask => Stop::ask,
        Kind::AskForAuth => Stop::ask_for_auth,
        Kind::Reject => Stop::reject,
        Kind::Fail => Stop::fail,
        _ if let Some(limit) = last.limit.take() => return Err(CallError::Limit(*limit).into()),
        _ => {
            Log::new("traceback").text(last.text.as_bytes(), || turn.execution_id());
            return Err("the skill raised an error".into());
        }
    };
    Err(stop(last.into_message()))
}
