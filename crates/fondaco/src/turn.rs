//! What a skill's function can see and do while it runs.

use std::sync::{Arc, OnceLock};

use fondaco_protocol::{Artifact, Event, Fold, Json, Message, Metadata, Micros, Part, TaskState, TurnRequest};
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Result, Skill, Stop,
    engine::{Cause, Engine, Place, Refusal, Run, key_of, status_saying},
    mesh::Purse,
};

/// One run of a skill: from a caller's message until the task ends or pauses. Clones are the same turn.
///
/// A cancel, a time-out or a shutdown drops the function's future. Writes from anywhere else then fail.
/// The turn counts towards its skill's concurrency until the last clone is dropped.
#[derive(Clone)]
pub struct Turn(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub(crate) engine: Arc<Engine>,
    pub(crate) run: Arc<Run>,
    pub(crate) skill: Arc<Skill>,
    /// Its place among the skill's concurrent turns.
    pub(crate) place: Mutex<Option<Place>>,
    /// The newest messages of the task, ending with this turn's.
    messages: Vec<Message>,
    /// The task's first message, if that is not among them.
    opening: Option<Box<Message>>,
    number: u32,
    /// Whether it goes on from a checkpoint that it made on a server that is gone.
    pub(crate) is_resumed: bool,
    /// Without its message.
    request: TurnRequest,
    saved: Mutex<Option<Json>>,
    /// The log's notes when it began.
    pub(crate) notes: Vec<Json>,
    pub(crate) purse: OnceLock<Box<Purse>>,
    /// When the skill's own time-out ends it.
    pub(crate) times_out: OnceLock<Micros>,
}

impl Turn {
    /// The turn that the last message of `fold` opens.
    pub(crate) fn new(engine: Arc<Engine>, run: Arc<Run>, skill: Arc<Skill>, fold: &Fold) -> Self {
        let history = fold.agents_history();
        let hidden = (history.len() - 1).saturating_sub(skill.max_history);
        Self(Arc::new(Inner {
            engine,
            run,
            place: Mutex::new(None),
            messages: history[hidden..].to_vec(),
            opening: (hidden > 0 && skill.traits.input_schema.is_some()).then(|| Box::new(history[0].clone())),
            skill,
            number: fold.lifecycle().turn(),
            is_resumed: fold.lifecycle().has_checkpoint(),
            request: fold.request().cloned().unwrap_or_default(),
            saved: Mutex::new(fold.saved().cloned()),
            notes: fold.notes().to_vec(),
            purse: OnceLock::new(),
            times_out: OnceLock::new(),
        }))
    }

    /// The message that opened this turn.
    pub fn message(&self) -> &Message {
        &self.0.messages[self.history().len()]
    }

    /// That message's text.
    pub fn text(&self) -> String {
        self.message().text()
    }

    /// If the skill has an input schema, the JSON text of the task's input: the value that was checked against it.
    pub fn input(&self) -> Result<Option<String>> {
        let opening = self.0.opening.as_deref().unwrap_or(&self.0.messages[0]);
        Ok(self.0.skill.traits.input_schema.as_ref().map(|schema| schema.input_of(opening)).transpose()?)
    }

    /// This task's earlier messages, oldest first, up to the skill's `max_history`.
    pub fn history(&self) -> &[Message] {
        &self.0.messages[..self.0.messages.len() - 1]
    }

    /// The messages of the other tasks in this context, oldest first, up to the skill's `max_history`.
    /// Their artifacts are there too, as the agent's messages.
    pub async fn context_history(&self) -> Result<Vec<Message>> {
        Ok(self.0.engine.conversation(&self.0.run.task, self.0.skill.max_history).await?)
    }

    /// Which turn of the task this is, from 1.
    pub fn number(&self) -> u32 {
        self.0.number
    }

    /// The task's id. It opens the task to whoever has it, so keep it out of logs.
    pub fn task_id(&self) -> &str {
        self.message().task_id.as_deref().unwrap_or_default()
    }

    /// A one-way hash of the task's id, which is how logs, envelopes and records name it.
    pub fn execution_id(&self) -> String {
        self.0.run.task.id.execution_id()
    }

    /// The conversation's id.
    pub fn context_id(&self) -> &str {
        &self.0.run.task.context
    }

    /// The key to keep this conversation's memory under, and to show to other services.
    ///
    /// Two callers who choose the same context id get different keys, and the key does not give the id away.
    pub fn conversation_key(&self) -> String {
        key_of(&self.0.run.task.scope, &["conversation", self.context_id()])
    }

    /// An idempotency key: the same each time that this turn runs, and no other turn's. It gives no id away.
    pub fn key(&self) -> String {
        key_of(&self.0.run.task.scope, &["turn", self.task_id(), &self.0.number.to_string()])
    }

    /// The caller's tenant. Empty if it has none.
    pub fn tenant(&self) -> &str {
        &self.0.run.task.scope.tenant
    }

    /// Who the task belongs to, within its tenant. Empty for an anonymous caller, and `*` where all are trusted.
    pub fn owner(&self) -> &str {
        &self.0.run.task.scope.owner
    }

    /// What the server knows of the caller of this turn: its key's values, its token's claims, or a resolver's word.
    pub fn caller_values(&self) -> &Metadata {
        &self.0.request.caller_values
    }

    /// Whether the caller of this turn is an agent that the operator trusts: by its credentials, or by its envelope.
    pub fn is_from_trusted_peer(&self) -> bool {
        self.0.request.from_trusted_peer
    }

    /// The receipt of the task's payment, once that is settled.
    pub fn receipt(&self) -> Option<fondaco_pay::Receipt> {
        self.0.run.receipt()
    }

    /// Adds to what the task has used of `unit`, such as `output_tokens`. It is charged at the skill's rate for that, if
    /// there is one, however the task ends.
    pub fn report_usage(&self, unit: &str, count: u64) {
        self.0.run.count(&self.0.engine.committer, unit, count);
    }

    /// The metadata of the request, beside that of its message.
    pub fn request_metadata(&self) -> &Metadata {
        &self.0.request.metadata
    }

    /// The `traceparent` that came with its message.
    pub(crate) fn inherited_trace(&self) -> Option<String> {
        [self.request_metadata(), &self.message().metadata]
            .into_iter()
            .find_map(|it| it.get("traceparent")?.parse().ok())
    }

    /// The media types that the caller can use. Empty if it did not say.
    pub fn accepted_output_modes(&self) -> &[String] {
        &self.0.request.accepted_output_modes
    }

    /// Whether the caller activated the agent's [`Extension`](crate::Extension) with this URI.
    pub fn has_extension(&self, uri: &str) -> bool {
        self.0.request.extensions.iter().any(|active| active == uri)
    }

    /// The URIs of all the extensions that the caller activated.
    pub fn extensions(&self) -> &[String] {
        &self.0.request.extensions
    }

    /// What was last given to [`save`](Self::save).
    pub fn saved<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        Ok(self.0.saved.lock().as_ref().map(Json::parse).transpose()?)
    }

    /// Keeps `state` for the next turn. It is stored along with the pause, and callers never see it.
    pub fn save(&self, state: &impl Serialize) -> Result {
        *self.0.saved.lock() = Some(Json::of(state)?);
        Ok(())
    }

    /// Stores `state` now. If this server is lost, the function is called again with it, and the output so far is kept.
    pub(crate) async fn checkpoint(&self, state: &impl Serialize) -> Result {
        let saved = Some(Json::of(state)?);
        self.emit(Event::Status { at: Micros::now(), state: TaskState::Working, message: None, saved }).await
    }

    /// Waits until the turn is over, and says whether its task is too.
    pub(crate) async fn ends_its_task(&self) -> bool {
        let Inner { engine, run, .. } = &*self.0;
        run.ended().await;
        engine.load(&run.task.scope, run.task.id).await.is_ok_and(|record| record.head.state.is_final())
    }

    pub(crate) fn has_artifacts(&self) -> bool {
        self.0.run.inspect(|rules, _| rules.has_artifacts())
    }

    pub(crate) fn take_saved(&self) -> Option<Json> {
        self.0.saved.lock().take()
    }

    /// The id of the artifact that [`write`](Self::write) and the function's result go to:
    /// `output`, then `output-2` on the second turn, and so on.
    pub fn output_id(&self) -> String {
        match self.0.number {
            1 => "output".into(),
            number => format!("output-{number}"),
        }
    }

    /// Streams the next chunk of this turn's output. It waits only if the store has fallen behind.
    pub async fn write(&self, chunk: impl Into<Part>) -> Result {
        self.append(Artifact::new(self.output_id(), vec![chunk.into()])).await
    }

    /// Adds parts to the artifact with this id, which is created if it is new.
    pub async fn append(&self, chunk: Artifact) -> Result {
        self.output(chunk, true, false).await
    }

    /// Adds the last parts to the artifact with this id. It then takes no more.
    pub async fn append_last(&self, chunk: Artifact) -> Result {
        self.output(chunk, true, true).await
    }

    /// Creates an artifact, or replaces the one with this id.
    pub async fn put(&self, artifact: Artifact) -> Result {
        self.output(artifact, false, false).await
    }

    /// Tells the caller how the work is going. The note stays in the status until the next, and not in the history.
    pub async fn progress(&self, note: impl Into<Message>) -> Result {
        self.emit(status_saying(TaskState::Working, note.into(), None)).await
    }

    /// The task's artifacts, once all that was written is committed.
    pub async fn artifacts(&self) -> Result<Vec<Artifact>> {
        let (Inner { engine, run, .. }, withheld) = (&*self.0, self.0.run.withheld());
        self.committed().await?;
        let Some((logged, events)) = withheld else {
            return Ok(engine.replay_latest(&run.task.scope, run.task.id).await?.fold.into_task().artifacts);
        };
        let mut fold = engine.replay_through(&run.task, logged).await?.fold;
        events.into_iter().try_for_each(|event| fold.apply(event))?;
        Ok(fold.into_task().artifacts)
    }

    /// Waits until the task and all that it has written are durable.
    ///
    /// A new task starts while its first commit is under way. If that commit fails, or the server dies first, the
    /// caller's retry runs the skill again. Wait for this before doing something that must never happen twice.
    pub async fn committed(&self) -> Result {
        self.0.run.flushed().await.map_err(|_| Stop::over())
    }

    /// Whether the turn has ended. For work on other threads, which a cancel cannot drop.
    pub fn is_over(&self) -> bool {
        self.0.run.is_over()
    }

    async fn output(&self, artifact: Artifact, append: bool, last: bool) -> Result {
        self.check_output(&artifact.parts)?;
        self.emit(Event::Output { artifact, append, last }).await
    }

    pub(crate) fn check_output(&self, parts: &[Part]) -> Result {
        let Some(schema) = &self.0.skill.traits.output_schema else { return Ok(()) };
        let limit = self.0.engine.setup().limits.task_size;
        let check = |part: &Part| match part.content.as_bytes().len() as u64 > limit.0 {
            true => Err(Cause::TooMuchOutput(limit)),
            false => schema.check_output(part).map_err(|error| Cause::InvalidOutput(error.message.into())),
        };
        parts.iter().try_for_each(check).map_err(|cause| {
            self.fail(&cause);
            Stop::over()
        })
    }

    async fn emit(&self, event: Event) -> Result {
        if self.record([event])? {
            self.0.run.has_room().await.map_err(|_| Stop::over())?;
            self.committed().await?;
        }
        Ok(())
    }

    /// Adds the agent's events to the log, and says whether so much is uncommitted that it should wait.
    pub(crate) fn record(&self, events: impl IntoIterator<Item = Event>) -> Result<bool> {
        let limit = self.0.engine.setup().limits.task_size;
        self.0.run.append(&self.0.engine.committer, events, limit.0).map_err(|refusal| match refusal {
            Refusal::Over => Stop::over(),
            Refusal::Illegal(cause) => cause.into(),
            // The task fails here, so that an agent that ignores the error cannot pass cut output as whole.
            Refusal::TooLarge => {
                self.fail(&Cause::TooMuchOutput(limit));
                Stop::over()
            }
        })
    }

    pub(crate) fn fail(&self, cause: &Cause) {
        self.0.run.fail(&self.0.engine.committer, cause);
    }
}
