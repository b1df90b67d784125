//! The HTTP backend: each turn is one POST to an endpoint that knows nothing of A2A.

use std::{io, sync::Arc, time::Duration};

use bytes::Bytes;
use bytesize::ByteSize;
use fondaco::{
    Json, Part, Result, Skill, Stop, Turn,
    client::{
        Outbound,
        http::{HeaderMap, HeaderValue, Method, header},
        outbound::{Answer, Head},
    },
    protocol::{Metadata, without_credentials},
};
use futures_util::stream;
use serde::Serialize;
use sse_core::{SseDecoder, SseEvent};
use tokio::{
    io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt},
    time::timeout,
};
use tokio_util::io::StreamReader;
use url::Url;

use super::{DEFAULT_CONCURRENCY, Schemas, output, worker::Caller};

pub(crate) struct Endpoint {
    pub(crate) url: Url,
    pub(crate) headers: HeaderMap,
    /// A JSON Pointer to what is wanted of each JSON value in the answer.
    pub(crate) select: Option<String>,
    pub(crate) max_silence: Duration,
    pub(crate) schemas: Schemas,
    pub(crate) output_limit: ByteSize,
    pub(crate) outbound: Arc<Outbound>,
}

/// It has no id that would open the task.
#[derive(Serialize)]
struct Posted<'a> {
    skill: &'a str,
    text: String,
    /// Those that are not text.
    parts: Vec<&'a Part>,
    metadata: Metadata,
    conversation: String,
    caller: Caller<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    receipt: Option<fondaco::pay::Receipt>,
}

impl Endpoint {
    pub(crate) fn into_skill(self, id: &str) -> Skill {
        let shared = Arc::new((self, id.to_owned()));
        Skill::new(id, async move |turn: Turn| shared.0.run(&shared.1, &turn).await).concurrency(DEFAULT_CONCURRENCY)
    }

    async fn run(&self, skill: &str, turn: &Turn) -> Result<Option<Part>> {
        let answer = self.post(skill, turn).await?;
        let (head, mut body) = (answer.head.clone(), reader_of(answer, self.max_silence));
        if !head.status.is_success() {
            return Err(refusal(&head, body, turn).await);
        }
        if head.headers.get(header::CONTENT_ENCODING).is_some_and(|coding| coding != "identity") {
            return Err("the endpoint's answer is compressed, though we asked that it not be".into());
        }
        let pieces = Pieces { turn, limit: self.output_limit, fruitless: 0, lacks_selection: self.select.is_some() };
        let media_type = head.media_type().to_ascii_lowercase();
        match (media_type.as_str(), &self.schemas.output) {
            _ if body.fill_buf().await?.is_empty() => Ok(None),
            ("text/event-stream", _) => self.relay_events(body, pieces).await.map(|()| None),
            ("application/x-ndjson" | "application/jsonl", _) => self.relay_lines(body, pieces).await.map(|()| None),
            _ if media_type.ends_with("/json") || media_type.ends_with("+json") || self.select.is_some() => {
                let whole = output::read_rest(body, Vec::new(), turn, self.output_limit).await?;
                Ok(Some(self.part_of(&whole)?.ok_or("the endpoint's answer has nothing at `select`")?))
            }
            (_, Some(schema)) => output::value(body, schema, turn, self.output_limit).await.map(Some),
            _ if media_type.is_empty() || media_type.starts_with("text/") => {
                output::relay(body, turn, self.output_limit).await
            }
            _ => {
                let bytes = output::read_rest(body, Vec::new(), turn, self.output_limit).await?;
                Ok(Some(Part::file(bytes, media_type).named("output")))
            }
        }
    }

    async fn post(&self, skill: &str, turn: &Turn) -> Result<Answer> {
        let message = turn.message();
        let body = match turn.input()? {
            Some(checked) => checked.into_bytes(),
            None => serde_json::to_vec(&Posted {
                skill,
                text: turn.text(),
                parts: message.parts.iter().filter(|part| part.as_text().is_none()).collect(),
                metadata: without_credentials(&message.metadata),
                conversation: turn.conversation_key(),
                caller: Caller::of(turn),
                receipt: turn.receipt(),
            })?,
        };
        let mut headers = HeaderMap::new();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        headers.insert("idempotency-key", turn.key().try_into()?);
        headers.extend(self.headers.clone());
        // An endpoint can do anything, so it gets no message that a crash could still make us forget.
        turn.committed().await?;
        let sent = timeout(self.max_silence, self.outbound.send(Method::POST, &self.url, &headers, body.into())).await;
        Ok(sent.map_err(|_| silent_for(self.max_silence))??)
    }

    async fn relay_events(&self, mut body: impl AsyncBufRead + Unpin, mut pieces: Pieces<'_>) -> Result {
        let mut decoder = SseDecoder::with_limit((self.output_limit.0 as usize).try_into()?);
        loop {
            let mut unread = body.fill_buf().await?;
            let length = unread.len();
            if length == 0 {
                // An event that lacks its end is not passed on, and the output would then lack a piece.
                let mut end = &b"\n\n"[..];
                return match decoder.next(&mut end) {
                    Some(Ok(SseEvent::Message(event))) if event.data != "[DONE]" => {
                        Err("the endpoint's stream ended inside an event".into())
                    }
                    _ => pieces.finish(),
                };
            }
            pieces.count(length)?;
            while let Some(event) = decoder.next(&mut unread) {
                let SseEvent::Message(event) = event.or(Err("an event of the endpoint is too large"))? else {
                    continue;
                };
                let part = match (&*event.event, &*event.data) {
                    ("error", data) => return Err(format!("the endpoint sent an error: {}", start_of(data)).into()),
                    // Many model servers end so.
                    (_, "[DONE]") => return pieces.finish(),
                    ("ping", _) | (_, "") => None,
                    (name, data) if self.select.is_some() && name != "message" && data.parse::<Json>().is_err() => None,
                    (_, data) if self.select.is_some() => self.part_of(data.as_bytes())?,
                    (_, data)
                        if data.starts_with('{')
                            && data != "{}"
                            && let Ok(json) = data.parse::<Json>() =>
                    {
                        Some(Part::data(json))
                    }
                    (_, data) => Some(Part::text(data)),
                };
                pieces.write(part).await?;
            }
            body.consume(length);
        }
    }

    async fn relay_lines(&self, mut body: impl AsyncBufRead + Unpin, mut pieces: Pieces<'_>) -> Result {
        let mut line = Vec::new();
        while (&mut body).take(self.output_limit.0 + 1).read_until(b'\n', &mut line).await? > 0 {
            pieces.count(line.len())?;
            if !line.trim_ascii().is_empty() {
                pieces.write(self.part_of(&line)?).await?;
            }
            line.clear();
        }
        pieces.finish()
    }

    /// What is wanted of one JSON value: a string as text, and anything else as data.
    fn part_of(&self, bytes: &[u8]) -> Result<Option<Part>> {
        let text = str::from_utf8(bytes)?.trim_start_matches('\u{feff}');
        let mut json: Json = text.parse().map_err(|error| format!("the endpoint's answer is not JSON: {error}"))?;
        if let Some(pointer) = &self.select {
            let is_error = || at(&json, "/error").is_some_and(|error| error.as_str() != "false");
            json = match at(&json, pointer) {
                Some(selected) => selected,
                None if is_error() => return Err(format!("the endpoint sent an error: {}", start_of(text)).into()),
                None => return Ok(None),
            };
        }
        Ok(Some(if json.as_str().starts_with('"') { Part::text(json.parse::<String>()?) } else { Part::data(json) }))
    }
}

/// What a JSON Pointer names, unless that is null. It stays text, so that no number is rounded.
fn at(whole: &Json, pointer: &str) -> Option<Json> {
    let step = |json: Json, token: &str| match json.parse::<Vec<Json>>() {
        Ok(items) => items.into_iter().nth(token.parse().ok()?),
        Err(_) => json.parse::<Metadata>().ok()?.remove(&token.replace("~1", "/").replace("~0", "~")),
    };
    pointer.split('/').skip(1).try_fold(whole.clone(), step).filter(|found| found.as_str() != "null")
}

/// The output of an answer that is a stream of values.
struct Pieces<'a> {
    turn: &'a Turn,
    limit: ByteSize,
    /// What has been read since the last output, which the engine's limit does not see.
    fruitless: u64,
    lacks_selection: bool,
}

impl Pieces<'_> {
    fn count(&mut self, bytes: usize) -> Result {
        self.fruitless += bytes as u64;
        if self.fruitless > self.limit.0 {
            return Err(format!("the endpoint sent {} with no output in it", self.limit).into());
        }
        Ok(())
    }

    async fn write(&mut self, part: Option<Part>) -> Result {
        self.lacks_selection &= part.is_none();
        let Some(part) = part.filter(|part| !part.content.as_bytes().is_empty()) else { return Ok(()) };
        self.fruitless = 0;
        self.turn.write(part).await
    }

    fn finish(self) -> Result {
        if self.lacks_selection { Err("the endpoint's stream has nothing at `select`".into()) } else { Ok(()) }
    }
}

fn reader_of(answer: Answer, max_silence: Duration) -> impl AsyncBufRead + Unpin {
    let chunks = stream::try_unfold(answer, move |mut answer| async move {
        let chunk = timeout(max_silence, answer.chunk()).await.map_err(|_| silent_for(max_silence))?;
        Ok::<Option<(Bytes, _)>, io::Error>(chunk.map_err(io::Error::other)?.map(|chunk| (chunk, answer)))
    });
    StreamReader::new(Box::pin(chunks))
}

/// The endpoint's own words are for the log alone.
async fn refusal(head: &Head, body: impl AsyncBufRead + Unpin, turn: &Turn) -> Stop {
    let mut start = Vec::new();
    let _ = timeout(Duration::from_secs(1), body.take(1000).read_to_end(&mut start)).await;
    let cause = format!("the endpoint answered {}: {}", head.status, String::from_utf8_lossy(&start));
    if !matches!(head.status.as_u16(), 400 | 413 | 415 | 422) {
        return cause.into();
    }
    tracing::warn!(task = %turn.execution_id(), "{cause:?}");
    Stop::reject(format!("The agent did not accept the input (HTTP {}).", head.status.as_u16()))
}

fn silent_for(limit: Duration) -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, format!("the endpoint was silent for {limit:?}"))
}

fn start_of(text: &str) -> &str {
    &text[..text.floor_char_boundary(1000)]
}
