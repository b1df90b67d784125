//! Adding, reading and removing a task's webhooks.

use axum::http::{HeaderMap, HeaderName, HeaderValue, header};
use fondaco_protocol::{Authentication, Error, ErrorKind, Micros, PushConfig, PushConfigRequest, Version};
use fondaco_store::{Record, TaskId, Webhook, short_hash};
use serde::{Deserialize, Serialize};

use super::{Caller, Engine, store_failed, task_id, validation::check_id};

const LONGEST_SETTINGS: usize = 16 << 10;

/// A webhook as it is stored, in JSON.
#[derive(Serialize, Deserialize)]
pub(crate) struct Settings {
    pub(crate) config: PushConfig,
    /// Whether it was added in A2A 0.3, whose receivers expect whole tasks.
    pub(super) legacy: bool,
}

impl Settings {
    pub(crate) fn of(webhook: &Webhook) -> Result<Self, Error> {
        serde_json::from_slice(&webhook.settings).map_err(|_| Error::new(ErrorKind::Internal, "Internal error"))
    }

    pub(super) fn headers(&self) -> Result<HeaderMap, Error> {
        let authorization = self.config.authentication.as_ref().and_then(|Authentication { scheme, credentials }| {
            Some(format!("{} {}", if scheme.is_empty() { "Bearer" } else { scheme }, credentials.as_ref()?))
        });
        let token = HeaderName::from_static("x-a2a-notification-token");
        let mut headers = HeaderMap::new();
        for (field, name, value) in
            [("authentication", header::AUTHORIZATION, &authorization), ("token", token, &self.config.token)]
        {
            let Some(value) = value else { continue };
            let mut value =
                HeaderValue::try_from(value).map_err(|_| Error::invalid(field, "has a control character"))?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        Ok(headers)
    }

    /// What its owner is shown. Credentials go only to the receiver.
    fn shown(self, task: TaskId) -> PushConfig {
        let authentication = self.config.authentication.map(|it| Authentication { credentials: None, ..it });
        PushConfig { task_id: task.reveal(), authentication, ..self.config }
    }
}

impl Engine {
    /// The same for a webhook that comes with a message and for one that comes by itself.
    pub(super) fn check_webhook(&self, caller: &Caller, mut config: PushConfig) -> Result<Settings, Error> {
        self.check_webhooks_are_on()?;
        self.setup().outbound.check(&config.url).map_err(|fault| Error::invalid("url", fault))?;
        // So that a retry, or the same webhook with each turn, does not add a second.
        if config.id.is_empty() {
            config.id = short_hash(&config.url);
        }
        check_id("id", &config.id)?;
        config.task_id.clear();
        let settings = Settings { config, legacy: caller.version == Version::Legacy };
        if settings.headers()?.values().map(HeaderValue::len).sum::<usize>() + settings.config.url.len()
            > LONGEST_SETTINGS
        {
            return Err(Error::invalid("url", "together with the credentials, must be under 16 KiB"));
        }
        Ok(settings)
    }

    /// Has the events after `delivered` sent to a webhook.
    pub(super) async fn add_webhook(&self, task: TaskId, settings: &Settings, delivered: u64) -> Result<(), Error> {
        let webhook = Webhook {
            task,
            id: settings.config.id.clone(),
            settings: serde_json::to_vec(settings).expect("settings are JSON"),
            revision: rand::random(),
            delivered,
            failures: 0,
            due: Some(Micros(0)),
        };
        if !self.store.put_webhook(webhook, self.setup().limits.webhooks_per_task).await.map_err(store_failed)? {
            return Err(self.too_many_webhooks());
        }
        self.webhooks_due.notify_one();
        Ok(())
    }

    /// Refuses a message before its turn starts, if its webhook would be one too many.
    pub(super) async fn check_room(&self, caller: &Caller<'_>, task: &str, settings: &Settings) -> Result<(), Error> {
        let others = self.list_webhooks(caller, task).await?.into_iter().filter(|other| other.id != settings.config.id);
        if others.count() < self.setup().limits.webhooks_per_task { Ok(()) } else { Err(self.too_many_webhooks()) }
    }

    pub(super) async fn create_webhook(&self, caller: &Caller<'_>, config: PushConfig) -> Result<PushConfig, Error> {
        let record = self.task_for_webhooks(caller, &config.task_id).await?;
        let settings = self.check_webhook(caller, config)?;
        self.add_webhook(record.identity.id, &settings, record.seq).await?;
        Ok(settings.shown(record.identity.id))
    }

    pub(super) async fn list_webhooks(&self, caller: &Caller<'_>, task: &str) -> Result<Vec<PushConfig>, Error> {
        let task = self.task_for_webhooks(caller, task).await?.identity.id;
        let webhooks = self.store.webhooks(task).await.map_err(store_failed)?;
        webhooks.iter().map(|webhook| Ok(Settings::of(webhook)?.shown(task))).collect()
    }

    pub(super) async fn get_webhook(
        &self,
        caller: &Caller<'_>,
        request: PushConfigRequest,
    ) -> Result<PushConfig, Error> {
        let mut all = self.list_webhooks(caller, &request.task_id).await?.into_iter();
        let found = all.find(|config| request.id.as_ref().is_none_or(|id| *id == config.id));
        found.ok_or(Error::new(ErrorKind::TaskNotFound, "The task has no such push notification configuration"))
    }

    pub(super) async fn delete_webhook(&self, caller: &Caller<'_>, request: PushConfigRequest) -> Result<(), Error> {
        let task = self.task_for_webhooks(caller, &request.task_id).await?.identity.id;
        let id = request.id.unwrap_or_default();
        check_id("id", &id)?;
        self.store.delete_webhook(task, id).await.map_err(store_failed)
    }

    async fn task_for_webhooks(&self, caller: &Caller<'_>, task: &str) -> Result<Record, Error> {
        self.check_webhooks_are_on()?;
        self.load_for(caller, task_id(task)?).await
    }

    fn check_webhooks_are_on(&self) -> Result<(), Error> {
        let refusal = Error::new(ErrorKind::PushNotificationNotSupported, "This agent sends no push notifications");
        if self.setup().limits.webhooks_per_task == 0 { Err(refusal) } else { Ok(()) }
    }

    fn too_many_webhooks(&self) -> Error {
        Error::invalid(
            "id",
            format!("a task has at most {} push notification configurations", self.setup().limits.webhooks_per_task),
        )
    }
}
