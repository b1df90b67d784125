//! Readers that wait on a task which no run of this server is writing.

use std::sync::Arc;

use foldhash::HashMap;
use fondaco_store::TaskId;
use parking_lot::Mutex;
use tokio::sync::watch;

/// For each task, the length that its log had when it was last looked at.
#[derive(Default)]
pub(super) struct Watchers(Mutex<HashMap<TaskId, watch::Sender<Option<u64>>>>);

/// Sees every wake of one task from its creation on.
pub(super) struct Watch {
    watchers: Arc<Watchers>,
    id: TaskId,
    /// Taken on drop, under the lock, so that the last one out is sure to know it.
    wakes: Option<watch::Receiver<Option<u64>>>,
}

impl Watchers {
    pub(super) fn watch(self: &Arc<Self>, id: TaskId) -> Watch {
        let wakes = self.0.lock().entry(id).or_default().subscribe();
        Watch { watchers: self.clone(), id, wakes: Some(wakes) }
    }

    pub(super) fn wake(&self, id: TaskId) {
        self.0.lock().get(&id).inspect(|sender| sender.send_modify(|_| {}));
    }

    pub(super) fn wake_if_changed(&self, id: TaskId, length: u64) {
        if let Some(sender) = self.0.lock().get(&id) {
            sender.send_if_modified(|seen| seen.replace(length) != Some(length));
        }
    }

    pub(super) fn watched(&self) -> Vec<TaskId> {
        self.0.lock().keys().copied().collect()
    }

    pub(super) fn wake_all(&self) {
        self.0.lock().values().for_each(|sender| sender.send_modify(|_| {}));
    }
}

impl Watch {
    pub(super) async fn woken(&mut self) {
        if let Some(wakes) = &mut self.wakes {
            let _ = wakes.changed().await;
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut watched = self.watchers.0.lock();
        self.wakes = None;
        if watched.get(&self.id).is_some_and(watch::Sender::is_closed) {
            watched.remove(&self.id);
        }
    }
}
