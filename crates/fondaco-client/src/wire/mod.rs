//! One request and its answer, on whichever binding the card offers.

mod entrypoints;
#[cfg(feature = "grpc")]
mod grpc;
mod json;
mod simple_task;

use std::time::Duration;

use bytes::Bytes;
use fondaco_identity::envelope;
use fondaco_protocol::{AgentInterface, Call, Response, StreamResponse, Version};
use http::{HeaderMap, HeaderName, HeaderValue};
use sse_core::{SseDecoder, SseEvent};
use url::Url;

pub(crate) use self::json::refusal;
use self::{
    entrypoints::{Entrypoints, Opened},
    json::{JsonWire, Seal},
    simple_task::Reader,
};
use crate::{
    Client, Error,
    agent::within,
    client::Route,
    discovery::Found,
    outbound::{Answer, Head},
};

static VERSION: HeaderName = HeaderName::from_static("a2a-version");

/// A way to carry A2A.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Binding {
    /// JSON-RPC over HTTP.
    JsonRpc,
    /// HTTP+JSON.
    Rest,
    /// gRPC, in A2A 1.0.
    #[cfg(feature = "grpc")]
    Grpc,
    /// Entrypoints and simple tasks, which are not A2A. They are used where a card offers nothing else.
    Entrypoints,
}

impl Binding {
    pub(crate) const ALL: &[Self] = &[
        Self::JsonRpc,
        Self::Rest,
        #[cfg(feature = "grpc")]
        Self::Grpc,
        Self::Entrypoints,
    ];

    /// Its name in cards.
    pub fn name(self) -> &'static str {
        match self {
            Self::JsonRpc => "JSONRPC",
            Self::Rest => "HTTP+JSON",
            #[cfg(feature = "grpc")]
            Self::Grpc => "GRPC",
            Self::Entrypoints => "entrypoints",
        }
    }
}

pub(crate) struct Endpoint {
    pub(crate) interface: AgentInterface,
    route: Route,
    binding: Binding,
    version: Version,
    /// If the agent takes signed requests, the DID that they must name, if any.
    audience: Option<Option<String>>,
    /// The URI under which it takes x402 payments, if it does.
    x402: Option<&'static str>,
    entrypoints: Option<Box<Entrypoints>>,
}

impl Endpoint {
    /// The card's first interface that we can use, in the newest version that it has one in.
    pub(crate) fn choose(client: &Client, home: &Url, found: &Found) -> Result<Self, Error> {
        let (interfaces, mut obstacle) = (found.card.interfaces(), None);
        let audience =
            found.card.extension(envelope::EXTENSION).filter(|_| client.identity.is_some()).map(|_| found.audience());
        let x402 = fondaco_pay::keys::EXTENSIONS.into_iter().find(|uri| found.card.extension(uri).is_some());
        let (card, bindings) = (&found.card, &client.shared.settings.bindings);
        if let Some(url) =
            card.url.as_ref().filter(|_| card.entrypoints.is_some() && bindings.contains(&Binding::Entrypoints))
            && (card.has_only_entrypoints() || bindings.len() == 1)
        {
            let (binding, version) = (Binding::Entrypoints, Version::Current);
            let named =
                found.url.join(url).map_err(|error| Error::Unusable(format!("the card names {url:?}: {error}")))?;
            let (interface, route) =
                (AgentInterface::new(url, binding.name(), version), client.route(home, client.meant_by(home, named))?);
            return Ok(Self {
                interface,
                route,
                binding,
                version,
                audience,
                x402,
                entrypoints: Some(Box::new(Entrypoints::of(card))),
            });
        }
        for &version in &client.shared.settings.versions {
            for interface in interfaces.iter().filter(|it| Version::parse(&it.protocol_version) == Some(version)) {
                let mut usable = bindings.iter().copied().filter(|it| *it != Binding::Entrypoints);
                let Some(binding) = usable.find(|it| it.name().eq_ignore_ascii_case(&interface.protocol_binding))
                else {
                    continue;
                };
                let is_grpc = !matches!(binding, Binding::JsonRpc | Binding::Rest);
                if (is_grpc && version == Version::Legacy) || (audience.is_some() && binding != Binding::JsonRpc) {
                    continue;
                }
                // A gRPC address may be a bare host and port.
                let bare = (is_grpc && !interface.url.contains("://")).then(|| format!("//{}", interface.url));
                let url = found.url.join(bare.as_deref().unwrap_or(&interface.url));
                let url = url.map_err(|error| Error::Unusable(format!("the card names {:?}: {error}", interface.url)));
                match url.and_then(|url| client.route(home, if is_grpc { url } else { client.meant_by(home, url) })) {
                    Ok(route) => {
                        return Ok(Self {
                            interface: interface.clone(),
                            route,
                            binding,
                            version,
                            audience,
                            x402,
                            entrypoints: None,
                        });
                    }
                    Err(error) => obstacle = obstacle.or(Some(error)),
                }
            }
        }
        Err(obstacle.unwrap_or(Error::Unusable("the card offers no binding and version that this client uses".into())))
    }

    pub(crate) async fn call(&self, client: &Client, call: &Call) -> Result<Response, Error> {
        if let Some(entrypoints) = &self.entrypoints {
            return Box::pin(entrypoints.call(client, &self.route, call)).await;
        }
        let escorted = client.escorted(call).await?;
        let call = escorted.as_ref().unwrap_or(call);
        let (headers, most) = (self.headers(client, None), client.shared.settings.most_bytes);
        let Some(wire) = self.json_wire() else {
            #[cfg(feature = "grpc")]
            return Box::pin(async {
                grpc::Messages::request(&self.route, self.tenant(), call, headers, most)
                    .await?
                    .only(call.operation())
                    .await
            })
            .await;
            #[cfg(not(feature = "grpc"))]
            unreachable!("every binding of this build is JSON");
        };
        let mut answer = wire.request(&self.route, self.tenant(), call, headers, self.seal(client)).await?;
        let body = answer.rest(most).await?;
        wire.read(call.operation(), &answer.head, text_of(&answer.head, &body)?)
    }

    pub(crate) async fn open(&self, client: &Client, call: &Call, last_id: Option<&str>) -> Result<Events, Error> {
        if let Some(entrypoints) = &self.entrypoints {
            return Ok(match Box::pin(entrypoints.open(client, &self.route, call)).await? {
                Opened::Events(answer, reader) => {
                    Events::sse(*answer, Framed::Simple(reader), client.shared.settings.most_bytes)
                }
                Opened::Whole(response) => Events::One(Some(Box::new(Event::new(None, 0, response)))),
            });
        }
        let escorted = client.escorted(call).await?;
        let call = escorted.as_ref().unwrap_or(call);
        let (headers, most) = (self.headers(client, last_id), client.shared.settings.most_bytes);
        let Some(wire) = self.json_wire() else {
            #[cfg(feature = "grpc")]
            return Ok(Events::Grpc(Box::new(
                grpc::Messages::request(&self.route, self.tenant(), call, headers, most).await?,
            )));
            #[cfg(not(feature = "grpc"))]
            unreachable!("every binding of this build is JSON");
        };
        let mut answer = wire.request(&self.route, self.tenant(), call, headers, self.seal(client)).await?;
        if answer.head.is_event_stream() && answer.head.status.is_success() {
            return Ok(Events::sse(answer, Framed::A2a(wire), most));
        }
        let body = answer.rest(most).await?;
        let response = wire.read(call.operation(), &answer.head, text_of(&answer.head, &body)?)?;
        Ok(Events::One(Some(Box::new(Event::new(None, body.len(), response)))))
    }

    pub(crate) fn url(&self) -> &Url {
        &self.route.url
    }

    fn json_wire(&self) -> Option<JsonWire> {
        let is_json = matches!(self.binding, Binding::JsonRpc | Binding::Rest);
        is_json.then_some(JsonWire { is_rest: self.binding == Binding::Rest, version: self.version })
    }

    fn seal<'a>(&'a self, client: &'a Client) -> Option<Seal<'a>> {
        Some(Seal { audience: self.audience.as_ref()?.as_deref(), identity: client.identity.as_ref()? })
    }

    fn tenant(&self) -> Option<&str> {
        self.interface.tenant.as_deref().filter(|tenant| !tenant.is_empty())
    }

    fn headers(&self, client: &Client, last_id: Option<&str>) -> HeaderMap {
        let mut headers = client.headers_for(&self.route);
        if let Some(uri) = self.x402 {
            let others = headers.get("a2a-extensions").and_then(|named| named.to_str().ok());
            let all = others.map_or(uri.into(), |others| format!("{others}, {uri}"));
            headers
                .extend(all.try_into().ok().map(|all: HeaderValue| (HeaderName::from_static("a2a-extensions"), all)));
        }
        if self.version == Version::Legacy
            && let Some(extensions) = headers.get("a2a-extensions").cloned()
        {
            headers.insert("x-a2a-extensions", extensions);
        }
        headers.insert(VERSION.clone(), HeaderValue::from_static(self.version.name()));
        if let Some(id) = last_id.and_then(|id| id.try_into().ok()) {
            headers.insert("last-event-id", id);
        }
        headers
    }
}

pub(crate) fn text_of<'a>(head: &Head, body: &'a [u8]) -> Result<&'a str, Error> {
    match str::from_utf8(body) {
        Ok(text) => Ok(text),
        Err(_) if head.status.is_success() => Err(Error::BadAnswer("it is not UTF-8".into())),
        // The status says enough.
        Err(_) => Ok(""),
    }
}

pub(crate) struct Event {
    pub(crate) id: Option<String>,
    pub(crate) bytes: usize,
    pub(crate) update: StreamResponse<'static>,
}

impl Event {
    fn new(id: Option<String>, bytes: usize, response: Response) -> Self {
        let Response::Update(update) = response else { unreachable!("a result is read by its operation") };
        Self { id, bytes, update }
    }
}

/// The events of one connection.
pub(crate) enum Events {
    Sse(Box<Sse>),
    #[cfg(feature = "grpc")]
    Grpc(Box<grpc::Messages>),
    /// The agent answered without a stream.
    One(Option<Box<Event>>),
}

pub(crate) struct Sse {
    answer: Answer,
    unread: Bytes,
    decoder: SseDecoder,
    wire: Framed,
    /// The rest of the updates that one event made.
    ready: std::vec::IntoIter<StreamResponse<'static>>,
    most: usize,
    /// The decoder passes over comments and unknown fields without counting them.
    since_event: usize,
}

enum Framed {
    A2a(JsonWire),
    Simple(Reader),
}

impl Events {
    fn sse(answer: Answer, wire: Framed, most: usize) -> Self {
        let decoder = SseDecoder::with_limit(most.try_into().unwrap_or(std::num::NonZeroUsize::MIN));
        Self::Sse(Box::new(Sse {
            answer,
            unread: Bytes::new(),
            decoder,
            wire,
            ready: Default::default(),
            most,
            since_event: 0,
        }))
    }

    /// `silence` limits each wait for bytes, so a keep-alive starts it afresh.
    pub(crate) async fn next(&mut self, silence: Option<Duration>) -> Result<Option<Event>, Error> {
        let too_large = || Error::BadAnswer("an event is too large".into());
        match self {
            Self::One(event) => Ok(event.take().map(|event| *event)),
            #[cfg(feature = "grpc")]
            Self::Grpc(messages) => messages.next_event(silence).await,
            Self::Sse(sse) => loop {
                let Sse { answer, unread, decoder, wire, ready, most, since_event } = &mut **sse;
                if let Some(update) = ready.next() {
                    return Ok(Some(Event { id: None, bytes: std::mem::take(since_event), update }));
                }
                // QUIC notices a dead peer by itself, and an entrypoint's stream has no keep-alive and no second try.
                let silence = silence.filter(|_| answer.is_over_http() && matches!(wire, Framed::A2a(_)));
                let previous = decoder.last_event_id().cloned();
                match decoder.next(unread).transpose().map_err(|_| too_large())? {
                    Some(SseEvent::Message(event)) if !event.data.trim().is_empty() => {
                        let wire = match wire {
                            Framed::A2a(wire) => wire,
                            Framed::Simple(reader) => {
                                (*ready, *since_event) =
                                    (reader.updates_in(&event.event, &event.data)?.into_iter(), event.data.len());
                                continue;
                            }
                        };
                        *since_event = 0;
                        // An event with no id of its own inherits the last, which would then be a wrong place to resume.
                        let id =
                            event.last_event_id.filter(|id| previous.as_ref() != Some(id)).map(|id| id.to_string());
                        // Over iroh, where there are no lines, the number is a member.
                        let id = if answer.is_over_http() { id } else { number_in(&event.data) };
                        return Ok(Some(Event::new(
                            id,
                            event.data.len(),
                            wire.read_event(&answer.head, &event.event, &event.data)?,
                        )));
                    }
                    Some(_) => {}
                    None => match unless_silent(silence, answer.chunk()).await? {
                        Some(_) if since_event > most => return Err(too_large()),
                        Some(chunk) => (*since_event, *unread) = (*since_event + chunk.len(), chunk),
                        None => return Ok(None),
                    },
                }
            },
        }
    }
}

async fn unless_silent<T>(silence: Option<Duration>, read: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    within(silence.unwrap_or(Duration::MAX), read).await
}

fn number_in(frame: &str) -> Option<String> {
    let (rest, digits) = frame.strip_suffix('}')?.rsplit_once(':')?;
    (rest.ends_with(r#","seq""#) && digits.parse::<u64>().is_ok()).then(|| digits.into())
}
