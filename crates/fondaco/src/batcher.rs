//! Group commit for small writes that belong to no task's log.

use std::sync::Arc;

use fondaco_store::{Result, StoreError};
use parking_lot::Mutex;
use tokio::sync::oneshot;

type Waiting<T> = Vec<(T, oneshot::Sender<Result<bool, String>>)>;

/// `None` while nothing is being written. Each asker has at most one item waiting, and askers are bounded.
pub(crate) struct Batcher<T>(Arc<Mutex<Option<Waiting<T>>>>);

impl<T: Send + 'static> Batcher<T> {
    pub(crate) fn new() -> Self {
        Self(Arc::default())
    }

    /// Has `item` written along with all others that come meanwhile, and says whether it was applied.
    pub(crate) async fn submit<Writing>(
        &self,
        item: T,
        write: impl Fn(Vec<T>) -> Writing + Send + 'static,
    ) -> Result<bool>
    where
        Writing: Future<Output = Result<Vec<bool>>> + Send + 'static,
    {
        let (tell, told) = oneshot::channel();
        {
            let mut waiting = self.0.lock();
            if waiting.is_none() {
                // A task of its own, so that no asker who leaves takes the others' write along.
                tokio::spawn(keep_writing(self.0.clone(), write));
            }
            waiting.get_or_insert_default().push((item, tell));
        }
        told.await.map_err(|_| StoreError::Closed)?.map_err(StoreError::Unsure)
    }
}

async fn keep_writing<T, Writing>(shared: Arc<Mutex<Option<Waiting<T>>>>, write: impl Fn(Vec<T>) -> Writing)
where
    Writing: Future<Output = Result<Vec<bool>>>,
{
    loop {
        // Whatever is ready to run goes first, and shares the commit.
        tokio::task::yield_now().await;
        let (items, askers): (Vec<_>, Vec<_>) = {
            let mut waiting = shared.lock();
            waiting.take_if(|waiting| waiting.is_empty());
            let Some(waiting) = waiting.as_mut() else { return };
            std::mem::take(waiting).into_iter().unzip()
        };
        let outcomes = write(items).await.map_err(|error| error.to_string());
        for (place, asker) in askers.into_iter().enumerate() {
            let _ = asker.send(outcomes.as_ref().map(|applied| applied[place]).map_err(Clone::clone));
        }
    }
}
