//! All that happened to one task. It leaves out ids that open anything, credentials and what the agent saved.

use fondaco_pay::keys;
use fondaco_protocol::{Content, Error, Event, Message, Metadata, Part, Timestamp, without_credentials};
use fondaco_store::{Entry, Record, Span, Store, Webhook};
use serde_json::{Value, json};

use super::{Operator, tasks::summary};
use crate::engine::{WebhookSettings, read_log, store_failed};

/// How much of one part is shown. The chunks of one page, joined, are less.
const MOST_BYTES: usize = 1 << 20;

impl Operator {
    /// A task, with some of its events after the one numbered `after`. Ask again from `through` until that is `length`.
    pub async fn task(&self, execution: &str, after: u64) -> Result<Value, Error> {
        let (task, store) = (self.find(execution).await?, &*self.0.store);
        let (mut shown, record) = summary(store, &task).await?;
        let entries = entries_after(store, &task, after).await?;
        let webhooks = store.webhooks(task.identity.id).await.map_err(store_failed)?;
        shown["through"] = entries.last().map_or(after, |entry| entry.seq).into();
        shown["length"] = task.seq.into();
        shown["events"] = events(entries).into();
        shown["webhooks"] = webhooks.iter().map(|webhook| delivery(webhook, task.seq)).collect();
        shown["payments"] = self.payments_of(task.identity.id).await?.into();
        shown["origin"] = json!(record.origin.map(|it| {
            json!({"application": it.application, "workflow": it.origin.workflow.name, "verified": it.verified})
        }));
        shown["calls"] = json!(record.calls);
        Ok(shown)
    }
}

/// About half a megabyte of a log.
pub(super) async fn entries_after(store: &dyn Store, task: &Record, after: u64) -> Result<Vec<Entry>, Error> {
    let span = |after| Span { id: task.identity.id, after, through: task.seq, with_outputs: true };
    let mut entries = read_log(store, task, span(after.min(task.seq))).await?;
    if let Some(last) = entries.last().filter(|last| last.seq == task.opening.count() && last.seq < task.seq) {
        entries.extend(read_log(store, task, span(last.seq)).await?);
    }
    Ok(entries)
}

/// Each chunk joins its turn's artifact, whatever came between. A word, or an id that an export must hide, can be split.
pub(super) fn with_chunks_joined(entries: Vec<Entry>) -> Vec<Event> {
    let (mut events, mut places) = (Vec::new(), foldhash::HashMap::default());
    for Entry { mut event, .. } in entries {
        match &mut event {
            Event::Output { artifact, append, .. } => {
                let place = places.get(&artifact.artifact_id).filter(|_| *append);
                if let Some(Event::Output { artifact: whole, .. }) =
                    place.and_then(|place: &usize| events.get_mut(*place))
                {
                    whole.parts.append(&mut artifact.parts);
                    continue;
                }
                places.insert(artifact.artifact_id.clone(), events.len());
            }
            Event::Received(_) | Event::Restarted { .. } => places.clear(),
            _ => {}
        }
        events.push(event);
    }
    events
}

fn events(entries: Vec<Entry>) -> Vec<Value> {
    let mut shown = Vec::new();
    for event in with_chunks_joined(entries) {
        let transition = event.transition();
        let mut item = match event {
            Event::Received(request) => said("caller", Some(&request.message)),
            Event::Status { message, .. } => said("agent", message.as_deref()),
            Event::Replied { message, .. } => said("agent", Some(&message)),
            Event::Payment { message, .. } => said("payment", Some(&message)),
            Event::Restarted { .. } => said("restart", None),
            Event::Output { artifact, append, .. } => {
                let (id, parts) = (artifact.artifact_id, parts(&artifact.parts));
                json!({"kind": "artifact", "id": id, "name": artifact.name, "append": append, "parts": parts})
            }
            Event::Noted(_) => continue,
        };
        if let Some((state, at)) = transition {
            (item["state"], item["at"]) = (state.short_name().into(), json!(Timestamp::from(at)));
        }
        shown.push(item);
    }
    shown
}

fn said(kind: &str, message: Option<&Message>) -> Value {
    let Some(Message { parts: content, metadata, .. }) = message else { return json!({"kind": kind, "parts": []}) };
    // Only the server's own messages are believed about money.
    let receipts = metadata.get(keys::RECEIPTS).filter(|_| kind == "payment");
    let metadata: Metadata = without_credentials(metadata);
    let metadata =
        (!metadata.is_empty()).then(|| clipped("data", &serde_json::to_string(&metadata).unwrap_or_default()));
    json!({"kind": kind, "parts": parts(content), "metadata": metadata, "receipts": receipts})
}

/// Runs of plain text are joined, since each chunk of a stream is a part.
fn parts(parts: &[Part]) -> Vec<Value> {
    let is_plain = |part: &Part| matches!(part.content, Content::Text(_)) && part.filename.is_none();
    let shown = parts.chunk_by(|one, next| is_plain(one) && is_plain(next)).map(|run| {
        let mut shown = match &run[0].content {
            Content::Text(_) => clipped("text", &String::from_iter(run.iter().filter_map(Part::as_text))),
            Content::Data(data) if is_mandate(data.as_str()) => json!({"text": "(an AP2 mandate or receipt)"}),
            Content::Data(data) => clipped("data", data.as_str()),
            Content::Url(url) => clipped("url", url),
            Content::Raw(bytes) => json!({"bytes": bytes.len()}),
        };
        (shown["filename"], shown["mediaType"]) = (json!(run[0].filename), json!(run[0].media_type));
        shown
    });
    shown.collect()
}

/// A mandate is a credential, and travels as data.
fn is_mandate(data: &str) -> bool {
    data.contains("\"ap2.")
        && serde_json::from_str::<Metadata>(data).is_ok_and(|keys| keys.keys().any(|key| key.starts_with("ap2.")))
}

fn clipped(key: &str, text: &str) -> Value {
    let kept = text.floor_char_boundary(MOST_BYTES);
    json!({key: text[..kept], "omitted": text.len() - kept})
}

/// Only the receiver's origin is shown, since the rest of such a URL is often a secret.
fn delivery(webhook: &Webhook, length: u64) -> Value {
    let url = WebhookSettings::of(webhook).ok().and_then(|it| url::Url::parse(&it.config.url).ok());
    json!({
        "receiver": url.map(|url| url.origin().ascii_serialization()), "delivered": webhook.delivered.min(length),
        "failures": webhook.failures, "nextAt": webhook.due.filter(|_| webhook.failures > 0).map(Timestamp::from),
    })
}
