//! Seeing to a task's payment while the task runs.

use std::{sync::Arc, time::Duration};

use fondaco_protocol::{Error, ErrorKind, Fold};
use fondaco_store::Lookup;
use tokio::time::{sleep, timeout};

use super::{Account, Engine, Run, Sale, mandates::attest, store_failed};
use crate::pay::time_to_hold;

impl Engine {
    /// The sale of a task that has claimed a payment.
    pub(super) async fn sale_of(&self, fold: &Fold) -> Result<Option<Box<Sale>>, Error> {
        let Some((id, account)) = Account::of(fold)?.and_then(|it| Some((it.payment.clone()?, it))) else {
            return Ok(None);
        };
        let found = self.gate.ledger.find(Lookup::Payment(id)).await.map_err(store_failed)?;
        let (entry, _) = found.ok_or(Error::new(ErrorKind::Internal, "Internal error"))?;
        Ok(Some(Box::new(Sale { account, entry, is_changed: false })))
    }

    /// If the run's payment has yet to be settled, sees to that beside the agent's work, for as long as the run lasts.
    pub(super) fn collect(self: &Arc<Self>, run: &Arc<Run>) {
        if run.sale(Sale::is_paid) == Some(false) {
            let (engine, run) = (self.clone(), run.clone());
            tokio::spawn(async move {
                tokio::select! { () = run.ended() => {}, _ = engine.see_paid(&run) => {} }
            });
        }
    }

    async fn see_paid(&self, run: &Arc<Run>) -> Option<()> {
        run.flushed().await.ok()?;
        let mut saved = Default::default();
        while let Some(entry) = run.usage_beyond(&saved).await {
            // Until then its step may be that of a write which loses to a cancel, whose step this would overwrite.
            run.flushed().await.ok()?;
            match self.gate.ledger.save_usage(&entry).await {
                Ok(true) => saved = entry.usage,
                // The task's own write may have the entry in hand.
                _ => sleep(Duration::from_millis(10)).await,
            }
        }
        if let Some(time) = run.sale(|sale| sale.is_held().then(|| time_to_hold(&sale.entry)))? {
            let _ = timeout(time.unwrap_or_default(), run.wants_settling()).await;
            run.ask_to_settle(&self.committer);
        }
        run.flushed().await.ok()?;
        let entry = self.gate.outcome(run.sale(|sale| sale.entry.clone())?).await;
        let setup = self.hold_setup();
        let attestation = match setup.agent(&run.task.scope.agent) {
            Some(agent) => attest(agent, &entry).await,
            None => None,
        };
        run.take_outcome(&self.committer, entry, attestation);
        Some(())
    }
}
