//! An agent that has been discovered.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use fondaco_protocol::{
    AgentCard, AgentInterface, Call, ErrorKind, GetTaskRequest, ListTasksRequest, ListTasksResponse, Message, Part,
    PushConfig, PushConfigRequest, RETRIES_EXTENSION, Response, SendMessageRequest, StreamResponse, Task, TaskRequest,
    TaskState,
};
use url::Url;

use crate::{
    Client, Error, EventStream, Provenance,
    discovery::Found,
    paying::unmask,
    paying::{MOST_SHOWINGS, receipt_of, wants_it_again},
    wire::Endpoint,
};

const MOST_PAGES: usize = 100;

/// A caller's message of one part, with a fresh random id.
pub fn message(part: impl Into<Part>) -> Message {
    Message::user(uuid::Builder::from_random_bytes(rand::random()).into_uuid(), vec![part.into()])
}

/// What a message led to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sent {
    /// A task.
    Task(Task),
    /// A direct reply.
    Message(Message),
}

impl Sent {
    /// The text of the task's artifacts, or of the reply.
    pub fn text(&self) -> String {
        match self {
            Self::Task(task) => task.text(),
            Self::Message(message) => message.text(),
        }
    }
}

/// An agent, and the way to call it that was chosen from its card. Clones are cheap.
#[derive(Clone)]
pub struct RemoteAgent {
    pub(crate) client: Client,
    /// The URL that it was asked for by.
    home: Arc<Url>,
    found: Arc<Found>,
    /// A card can be read even if it offers no way to call that we can use.
    endpoint: Result<Arc<Endpoint>, Arc<str>>,
}

pub(crate) async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    tokio::time::timeout(limit, work).await.unwrap_or(Err(Error::TimedOut(limit)))
}

/// Makes a call and takes the one kind of result that it can have.
macro_rules! result_of {
    ($agent:expr, $call:expr, $kind:ident) => {
        match $agent.call(&$call).await? {
            Response::$kind(result) => Ok::<_, Error>(result),
            _ => unreachable!("a result is read by its operation"),
        }
    };
}

impl RemoteAgent {
    pub(crate) fn new(client: Client, home: Url, found: Arc<Found>) -> Self {
        let choose =
            || Endpoint::choose(&client, &home, &found).map(Arc::new).map_err(|error| error.to_string().into());
        let endpoint = found.endpoint.get().cloned().map_or_else(choose, Ok);
        if home.scheme() != "iroh" && found.card.extension(fondaco_identity::envelope::EXTENSION).is_none() {
            let _ = endpoint.as_ref().map(|chosen| found.endpoint.get_or_init(|| chosen.clone()));
        }
        Self { client, home: Arc::new(home), found, endpoint }
    }

    /// Its card.
    pub fn card(&self) -> &AgentCard {
        &self.found.card
    }

    /// Its card as it was sent, with the fields that the model lacks.
    pub fn card_json(&self) -> &str {
        &self.found.json
    }

    /// What is known of who wrote its card. It fails if a signature is wrong.
    pub async fn provenance(&self) -> Result<Provenance, Error> {
        self.client.provenance(&self.home, &self.found).await
    }

    /// The interface that calls go to.
    pub fn interface(&self) -> Result<&AgentInterface, Error> {
        Ok(&self.endpoint()?.interface)
    }

    /// The same agent with one more header: a user's credentials, say, or `A2A-Extensions`.
    pub fn with_header(&self, name: &str, value: &str) -> Result<Self, Error> {
        Ok(Self { client: self.client.with_header(name, value)?, ..self.clone() })
    }

    /// The same, activating one more extension.
    pub fn with_extension(&self, uri: &str) -> Result<Self, Error> {
        let others = self.client.headers.get("a2a-extensions").and_then(|named| named.to_str().ok());
        self.with_header("a2a-extensions", &others.map_or(uri.into(), |others| format!("{others}, {uri}")))
    }

    /// The same with `Authorization: Bearer`.
    pub fn with_bearer(&self, token: &str) -> Result<Self, Error> {
        Ok(Self { client: self.client.with_bearer(token)?, ..self.clone() })
    }

    /// The same with a key or a token, in whichever header the card asks for it.
    pub fn with_credential(&self, secret: &str) -> Result<Self, Error> {
        let no_header = || Error::Unusable("the card asks for no credential that goes in a header".into());
        let (name, scheme) = self.card().credential_header().ok_or_else(no_header)?;
        self.with_header(name, format!("{scheme} {secret}").trim_start())
    }

    /// Sends a message, and unless its configuration says otherwise, waits until the task ends or pauses.
    pub async fn send(&self, request: impl Into<SendMessageRequest>) -> Result<Sent, Error> {
        let request = request.into();
        let Some(configuration) = self.client.wallet.as_ref().map(|_| request.configuration.clone()) else {
            return self.send_unpaid(request).await;
        };
        Box::pin(async {
            let mut sent = self.send_unpaid(request).await?;
            for _ in 0..MOST_SHOWINGS {
                let Sent::Task(offered) = &sent else { break };
                let Some((paying, signed)) = self.payment_for(offered, &configuration).await? else { break };
                sent = match self.send_unpaid(paying).await {
                    Err(refusal) => Sent::Task(self.moved_on(&offered.id, refusal).await?),
                    Ok(paid) => paid,
                };
                let Sent::Task(task) = &sent else { break };
                let may_show_again = signed.is_proof();
                self.note_receipt(signed, task).await;
                if !(may_show_again && wants_it_again(receipt_of(task).as_ref()).await) {
                    break;
                }
            }
            Ok(sent)
        })
        .await
    }

    pub(crate) async fn send_unpaid(&self, request: SendMessageRequest) -> Result<Sent, Error> {
        match result_of!(self, Call::Send(request), Update)? {
            StreamResponse::Task(task) => Ok(Sent::Task(identified(task.into_owned())?)),
            StreamResponse::Message(message) => Ok(Sent::Message(message.into_owned())),
            _ => Err(Error::BadAnswer("it is an update, and not a task or a message".into())),
        }
    }

    /// Sends a message and follows its task. An agent that does not stream is polled instead.
    pub async fn stream(&self, request: impl Into<SendMessageRequest>) -> Result<EventStream, Error> {
        EventStream::of_message(self.clone(), request.into()).await
    }

    /// Pays the offer that `task` waits on, as it stands there, and follows the task.
    pub async fn pay(&self, task: Task) -> Result<EventStream, Error> {
        EventStream::of_offer(self.clone(), task).await
    }

    /// Follows a task until it ends or pauses anew. One that has ended gives a stream of itself alone.
    pub async fn subscribe(&self, task_id: &str) -> Result<EventStream, Error> {
        EventStream::of_task(self.clone(), task_id).await
    }

    /// Reads a task.
    pub async fn get(&self, task_id: &str) -> Result<Task, Error> {
        identified(result_of!(self, Call::Get(GetTaskRequest { id: task_id.into(), history_length: None }), Task)?)
    }

    /// Reads a page of tasks. A2A 0.3 has no list.
    pub async fn list(&self, request: ListTasksRequest) -> Result<ListTasksResponse, Error> {
        let mut page = result_of!(self, Call::List(request), Tasks)?;
        page.tasks.iter_mut().for_each(|task| _ = unmask(task));
        Ok(page)
    }

    /// Cancels a task. One that is already canceled is returned as it is.
    pub async fn cancel(&self, task_id: &str) -> Result<Task, Error> {
        let canceled = async { result_of!(self, Call::Cancel(TaskRequest { id: task_id.into() }), Task) };
        match canceled.await {
            // Our own first try may be what ended it.
            Err(error) if error.kind() == Some(ErrorKind::TaskNotCancelable) => {
                self.get(task_id).await.ok().filter(|task| task.status.state == TaskState::Canceled).ok_or(error)
            }
            other => identified(other?),
        }
    }

    /// Waits until a task has ended or paused. When the time is up the task goes on.
    pub async fn wait(&self, task_id: &str, timeout: Duration) -> Result<Task, Error> {
        let settled = async {
            let mut stream = self.subscribe(task_id).await?;
            while stream.next().await?.is_some() && !is_at_rest(stream.task()) {}
            Ok(stream.task().clone())
        };
        within(timeout, settled).await
    }

    /// Adds a webhook to the task that `config` names, or replaces the one with its id.
    pub async fn set_push_config(&self, config: PushConfig) -> Result<PushConfig, Error> {
        result_of!(self, Call::CreatePushConfig(config), PushConfig)
    }

    /// Reads a webhook.
    pub async fn push_config(&self, task_id: &str, id: &str) -> Result<PushConfig, Error> {
        result_of!(self, Call::GetPushConfig(PushConfigRequest::new(task_id, Some(id.into()))), PushConfig)
    }

    /// Lists a task's webhooks.
    pub async fn push_configs(&self, task_id: &str) -> Result<Vec<PushConfig>, Error> {
        let (mut all, mut request) = (Vec::new(), PushConfigRequest::new(task_id, None));
        for _ in 0..MOST_PAGES {
            let Response::PushConfigs(page, next) = self.call(&Call::ListPushConfigs(request.clone())).await? else {
                break;
            };
            all.extend(page);
            request.page_token = next;
            if request.page_token.is_none() {
                return Ok(all);
            }
        }
        Err(Error::BadAnswer("its list of webhooks does not end".into()))
    }

    /// Removes a webhook.
    pub async fn delete_push_config(&self, task_id: &str, id: &str) -> Result<(), Error> {
        self.call(&Call::DeletePushConfig(PushConfigRequest::new(task_id, Some(id.into())))).await.map(drop)
    }

    /// Reads the card for known callers.
    pub async fn extended_card(&self) -> Result<AgentCard, Error> {
        Ok(*result_of!(self, Call::GetExtendedCard, Card)?)
    }

    pub(crate) fn endpoint(&self) -> Result<&Endpoint, Error> {
        self.endpoint.as_deref().map_err(|cause| Error::Unusable(cause.to_string()))
    }

    async fn call(&self, call: &Call) -> Result<Response, Error> {
        let (endpoint, settings) = (self.endpoint()?, &self.client.shared.settings);
        let limit =
            if matches!(call, Call::Send(_)) { settings.timeout } else { settings.silence.min(settings.timeout) };
        within(limit, self.retrying(call, || endpoint.call(&self.client, call))).await
    }

    /// Tries again after a passing fault, but never where that could start the work a second time.
    pub(crate) async fn retrying<T, Try>(&self, call: &Call, attempt: impl Fn() -> Try) -> Result<T, Error>
    where
        Try: Future<Output = Result<T, Error>>,
    {
        let (started, mut may_have_arrived) = (SystemTime::now(), false);
        for tries in 0..self.client.shared.settings.retries {
            let error = match attempt().await {
                Err(error) if error.is_passing() => error,
                other => return other,
            };
            may_have_arrived |= !matches!(error, Error::Unreachable(_));
            let pause = error.pause(tries);
            // By the wall clock, which goes on while this machine sleeps.
            if may_have_arrived && !started.elapsed().is_ok_and(|elapsed| elapsed + 2 * pause < self.memory_of(call)) {
                return Err(error.after_a_try(true));
            }
            tokio::time::sleep(pause).await;
        }
        attempt().await.map_err(|error| error.after_a_try(may_have_arrived))
    }

    /// For how long after it was first made a call can be made again without doing anything twice.
    fn memory_of(&self, call: &Call) -> Duration {
        let (Call::Send(request) | Call::Stream(request)) = call else { return Duration::MAX };
        // A payment buys one run, whatever the agent remembers of messages.
        if request.message.task_id.is_some() && request.message.metadata.contains_key(fondaco_pay::keys::PAYLOAD) {
            return Duration::MAX;
        }
        let is_random =
            uuid::Uuid::try_parse(&request.message.message_id).is_ok_and(|id| matches!(id.get_version_num(), 4 | 7));
        let promise = self.card().extension(RETRIES_EXTENSION).filter(|_| is_random).and_then(|it| it.params.as_ref());
        let seconds = promise.and_then(|params| params.parse::<serde_json::Value>().ok()?["seconds"].as_u64());
        Duration::from_secs(seconds.unwrap_or(0))
    }
}

pub(crate) fn is_at_rest(task: &Task) -> bool {
    task.status.state.is_final() || task.status.state.is_paused()
}

/// Every field of a task has a default, so any JSON object would read as one.
fn identified(mut task: Task) -> Result<Task, Error> {
    unmask(&mut task);
    if task.id.is_empty() { Err(Error::BadAnswer("it is a task with no id".into())) } else { Ok(task) }
}
