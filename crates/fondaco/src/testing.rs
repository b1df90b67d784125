//! For testing your own agents.
//!
//! ```
//! use fondaco::{Agent, Skill, testing::TestServer};
//!
//! # #[tokio::main] async fn main() {
//! let agent = Agent::new("shouter").skill(Skill::new("shout", async |text: String| text.to_uppercase()));
//! let server = TestServer::start(agent).await;
//! assert_eq!(server.send("hello").await.text(), "HELLO");
//! # }
//! ```

use std::sync::Arc;

use fondaco_protocol::{Error, Message, Micros, Part, StreamResponse, Task};
use fondaco_store::time_ordered_id;

use crate::{Agent, Listening, Principal, Server, engine::Caller, mesh::Record};

/// The paths that each agent is served at. A `*` stands for the rest of a path.
pub fn routes() -> impl Iterator<Item = &'static str> {
    crate::http::ROUTES.iter().map(|route| route.0)
}

/// An agent on a free port of this machine, with a store in memory. It stops when it is dropped.
///
/// Its methods panic when something goes wrong, as a test wants.
pub struct TestServer(Listening, Option<Arc<Principal>>);

impl TestServer {
    /// Serves `agent` with default settings.
    pub async fn start(agent: Agent) -> Self {
        Self::with(Server::new().agent(agent).store("memory")).await
    }

    /// Serves with these settings, the store among them.
    pub async fn with(server: Server) -> Self {
        Self(server.bind("127.0.0.1:0").await.expect("the server did not start"), None)
    }

    /// Has this value's own methods send as `principal`.
    #[must_use]
    pub fn calling_as(self, principal: Principal) -> Self {
        Self(self.0, Some(Arc::new(principal)))
    }

    /// The URL to give an A2A client.
    pub fn url(&self) -> String {
        self.0.url()
    }

    /// Its address over iroh.
    #[cfg(feature = "iroh")]
    pub fn iroh_address(&self) -> &str {
        self.0.iroh_address().expect("iroh is off")
    }

    /// Starts a task with one part, and waits until it ends or pauses.
    pub async fn send(&self, part: impl Into<Part>) -> Task {
        self.send_to(None, part.into()).await
    }

    /// Answers a paused task, and waits until it ends or pauses again.
    pub async fn answer(&self, task: &Task, part: impl Into<Part>) -> Task {
        self.send_to(Some(task.id.clone()), part.into()).await
    }

    /// Sends any message, and returns the task, the direct reply or the refusal.
    pub async fn call(&self, message: Message) -> Result<StreamResponse<'static>, Error> {
        let engine = &self.0.service.front.engine;
        let setup = engine.hold_setup();
        let visitor = engine.visitor(&setup, self.1.clone(), None);
        engine.send(&Caller::new(&setup, &setup.agents[0], visitor)?, message.into()).await
    }

    /// The execution record of each task so far, the oldest first.
    pub async fn records(&self) -> Vec<Record> {
        let (mut pages, mut records) = (self.0.service.records(), Vec::new());
        while let Some(page) = pages.next_page().await.expect("the store cannot be read") {
            records.extend(page);
        }
        records
    }

    /// Shuts down gracefully.
    pub async fn shutdown(self) {
        self.0.shutdown().await;
    }

    async fn send_to(&self, task_id: Option<String>, part: Part) -> Task {
        let mut message = Message::user(time_ordered_id(Micros::now()), vec![part]);
        message.task_id = task_id;
        match self.call(message).await {
            Ok(StreamResponse::Task(task)) => task.into_owned(),
            other => panic!("expected a task, and got {other:?}"),
        }
    }
}
