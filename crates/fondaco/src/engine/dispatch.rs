//! The one door that every binding comes through.

use std::sync::Arc;

use fondaco_protocol::{AgentCard, Call, Error, ErrorKind, ListTasksResponse, PushConfig, StreamResponse};

use super::{Caller, Engine, Signature, Updates, get::Snapshot, store_failed};
use crate::{Denial, agent::showing};

/// What a [`Call`] gives.
pub(crate) enum Answer {
    Sent(StreamResponse<'static>),
    Stream(Updates),
    Task(Arc<Snapshot>),
    Tasks(ListTasksResponse),
    PushConfig(PushConfig),
    PushConfigs(Vec<PushConfig>),
    Nothing,
    /// The extended card. Only the binding knows the addresses to put in it.
    Card(Box<AgentCard>),
}

impl Engine {
    /// `last_seen` is the id of the last event that a subscriber has.
    pub(crate) async fn call(
        self: &Arc<Self>,
        caller: &mut Caller<'_>,
        mut call: Call,
        signature: Signature,
        last_seen: Option<&str>,
    ) -> Result<Answer, Error> {
        self.permit(caller, &mut call, signature).await?;
        let answer = match call {
            Call::Send(request) => self.send(caller, request).await.map(Answer::Sent),
            Call::Stream(request) => Box::pin(self.stream(caller, request)).await.map(Answer::Stream),
            Call::Get(request) => self.get(caller, request).await.map(Answer::Task),
            rare => Box::pin(self.call_rare(caller, rare, last_seen)).await,
        };
        if let Some(number) = caller.unflushed_nonce {
            self.store.flush_claims(number).await.map_err(store_failed)?;
        }
        answer
    }

    /// Apart, so that the common calls and every open connection do not carry the room that these need.
    async fn call_rare(
        self: &Arc<Self>,
        caller: &Caller<'_>,
        call: Call,
        last_seen: Option<&str>,
    ) -> Result<Answer, Error> {
        match call {
            Call::List(request) => self.list(caller, request).await.map(Answer::Tasks),
            Call::Cancel(request) => self.cancel(caller, request).await.map(Snapshot::new).map(Answer::Task),
            Call::Subscribe(request) => self.subscribe(caller, request, last_seen).await.map(Answer::Stream),
            Call::CreatePushConfig(config) => self.create_webhook(caller, config).await.map(Answer::PushConfig),
            Call::GetPushConfig(request) => self.get_webhook(caller, request).await.map(Answer::PushConfig),
            Call::ListPushConfigs(request) => {
                self.list_webhooks(caller, &request.task_id).await.map(Answer::PushConfigs)
            }
            Call::DeletePushConfig(request) => self.delete_webhook(caller, request).await.map(|()| Answer::Nothing),
            Call::GetExtendedCard if caller.agent.card.has_extended_card() && caller.scope.is_anonymous() => {
                Err(Denial::unauthenticated("The extended card is for known callers", "Bearer").0)
            }
            Call::GetExtendedCard if caller.agent.card.has_extended_card() => {
                let shown = caller.agent.skills.iter().filter(|skill| caller.sees(skill));
                Ok(Answer::Card(Box::new(showing(caller.agent.card.clone(), shown))))
            }
            Call::GetExtendedCard => {
                Err(Error::new(ErrorKind::UnsupportedOperation, "This agent has no extended card"))
            }
            Call::Send(_) | Call::Stream(_) | Call::Get(_) => unreachable!("these are not rare"),
        }
    }
}
