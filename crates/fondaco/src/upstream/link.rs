//! What ties a task of ours to one upstream, and the message that goes there.

use fondaco_protocol::{Json, SendMessageRequest, TaskStatus, without_credentials};
use fondaco_store::TaskId;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Upstream;
use crate::{Result, Turn};

/// How many of a context's newest tasks are asked for its upstream id, and how many references are translated.
const MOST_LOOKUPS: usize = 8;

/// It is the task's saved state.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Link {
    upstream: String,
    /// Empty until the upstream has shown its task, and if it only replied.
    pub(super) task: String,
    pub(super) context: String,
    /// The status in which it last paused. While that lasts, it has not taken up the answer.
    pub(super) pause: Option<TaskStatus>,
}

impl Link {
    pub(super) fn read(saved: &Json, upstream: &Upstream) -> Option<Self> {
        saved.parse::<Self>().ok().filter(|link| link.upstream == *upstream.key)
    }

    /// For a new task. Its context is one that we name, unless the upstream has named another for this conversation.
    pub(super) async fn new(turn: &Turn, upstream: &Upstream) -> Result<Self> {
        let earlier = match turn.0.run.task.joined_its_context() {
            true => turn.0.engine.saved_in_context(&turn.0.run.task, MOST_LOOKUPS).await?,
            false => Vec::new(),
        };
        let earlier = earlier.iter().find_map(|saved| Self::read(saved, upstream));
        let context = earlier.map_or_else(|| turn.conversation_key(), |link| link.context);
        Ok(Self { upstream: upstream.key.as_ref().into(), context, ..Self::default() })
    }

    /// The turn's message, with the upstream's ids in place of ours and without the caller's credentials.
    pub(super) async fn request(
        &self,
        turn: &Turn,
        upstream: &Upstream,
        skill: Option<&str>,
    ) -> Result<SendMessageRequest> {
        let mut message = turn.message().clone();
        let unless_empty = |id: &String| Some(id.clone()).filter(|id| !id.is_empty());
        (message.task_id, message.context_id) = (unless_empty(&self.task), unless_empty(&self.context));
        // Callers' own ids could collide there, where all callers are one.
        message.message_id = turn.key();
        for ours in
            std::mem::take(&mut message.reference_task_ids).iter().filter_map(|id| TaskId::parse(id)).take(MOST_LOOKUPS)
        {
            let saved = turn.0.engine.saved_by(&turn.0.run.task.scope, ours).await?;
            let link = saved.and_then(|saved| Self::read(&saved, upstream));
            message.reference_task_ids.extend(link.and_then(|link| unless_empty(&link.task)));
        }
        message.metadata = without_credentials(&message.metadata);
        message.metadata.retain(|key, _| key != "skill" && key != fondaco_mesh::SKILLS_EXTENSION);
        message.metadata.extend(skill.map(|id| ("skill".into(), Value::from(id).into())));

        let mut request = SendMessageRequest::from(message);
        request.metadata = without_credentials(turn.request_metadata());
        request.configuration.accepted_output_modes = turn.accepted_output_modes().into();
        Ok(request)
    }
}
