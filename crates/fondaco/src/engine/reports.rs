//! Telling a peer what its call has cost. A report is signed when it is read, so every way of ending has one.

use fondaco_mesh::{EXTENSION, Journal, Report, Reported, Spend};
use fondaco_pay::keys;
use fondaco_protocol::{Fold, Json, Metadata, Task};
use fondaco_store::short_hash;

use super::{Account, Engine};

impl Engine {
    /// The task, with its report if it has one.
    pub(super) async fn reported(&self, agent: &str, fold: Fold) -> Task {
        let report = if fold.notes().is_empty() { None } else { Box::pin(self.report(agent, &fold)).await };
        let mut task = fold.into_task();
        task.metadata.extend(report.into_iter().flatten());
        task
    }

    /// The metadata that holds the report, if a peer opened the turn and that has ended.
    pub(super) async fn report(&self, agent: &str, fold: &Fold) -> Option<Metadata> {
        fold.request().filter(|_| !fold.lifecycle().state().is_active())?.note.as_ref()?;
        let mut journal = Journal::of(fold.notes()).ok()?;
        let body_hash = journal.peers_request.take()?;
        let (setup, task) = (self.hold_setup(), fold.task());
        let refund = task.status.message.as_ref().and_then(|message| message.metadata.get(keys::REFUND));
        let account = Account::of(fold).ok()?.filter(|_| refund.is_none_or(|it| it.as_str() != r#""credited""#));
        let charged = account.and_then(|account| setup.payments.dollars_of(account.receipt()?)).unwrap_or_default();
        // The caller frees all the rest, so a call whose cost is not known counts in full.
        let spend = Spend::from(journal.committed().plus(charged));
        let report = Report::new(agent.into(), short_hash(&task.id), spend, body_hash);
        let signed = report.sign(&*setup.agent(agent)?.identity.key().signer).await;
        let signed =
            signed.inspect_err(|cause| tracing::error!(agent, "a run report could not be signed: {cause}")).ok()?;
        Some([(EXTENSION.into(), Json::of(&Reported { report: Some(signed), spend: Some(report.spend) }).ok()?)].into())
    }
}
