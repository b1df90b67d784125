//! HTTP: routes, and the checks that come before any binding.

mod body;
mod card;
mod challenge;
mod cork;
mod cors;
mod dialect;
mod entrypoints;
mod exchange;
mod execute;
#[cfg(feature = "grpc")]
mod grpc;
mod guard;
pub(crate) mod jsonrpc;
mod listen;
#[cfg(feature = "mcp")]
mod mcp;
mod paywall;
mod plain;
mod rest;
mod simple_tasks;
mod socket;
mod streaming;
pub(crate) mod tls;

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use axum::{
    Router,
    body::Body,
    extract::{ConnectInfo, OriginalUri},
    http::{HeaderValue, Request, Response, StatusCode, header, request::Parts},
    routing::any,
};
use fondaco_protocol::{Error, Version};
use percent_encoding::percent_decode_str;

pub use self::paywall::{Paid, Paywall, Usage};
use self::{
    body::{Incoming, Unread},
    exchange::Visit,
    execute::Verb,
};
pub(crate) use self::{
    card::Signatures,
    guard::{Guard, host_of, is_local},
    listen::Listener,
};
use crate::{agent::Served, engine::Engine};

/// A reader that takes nothing for this long is dropped. It can resume with `Last-Event-ID`.
pub(crate) const LONGEST_STALL: std::time::Duration = std::time::Duration::from_mins(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route {
    JsonRpc,
    /// The same, but any send is streamed, and nothing else is taken.
    JsonRpcStream,
    Entrypoints,
    SimpleTasks,
    #[cfg(feature = "mcp")]
    Mcp,
    Rest,
    Typed(Verb),
    #[cfg(feature = "grpc")]
    Grpc,
    Card,
    KeySet,
    DidDocument,
    Directory,
    Health,
}

/// Served at the root for the first agent, and under `/agents/<id or DID>` for each. A `*` stands for the rest of the path.
pub(crate) const ROUTES: &[(&str, Route)] = &[
    ("/", Route::JsonRpc),
    ("/a2a", Route::JsonRpc),
    // Some HTTP clients add the slash to a base URL.
    ("/a2a/", Route::JsonRpc),
    ("/a2a/stream", Route::JsonRpcStream),
    ("/a2a/execute", Route::Typed(Verb::Execute)),
    ("/a2a/resume", Route::Typed(Verb::Resume)),
    ("/a2a/cancel", Route::Typed(Verb::Cancel)),
    ("/rest/*", Route::Rest),
    #[cfg(feature = "grpc")]
    ("/lf.a2a.v1.A2AService/*", Route::Grpc),
    ("/entrypoints", Route::Entrypoints),
    ("/entrypoints/*", Route::Entrypoints),
    ("/tasks", Route::SimpleTasks),
    ("/tasks/*", Route::SimpleTasks),
    #[cfg(feature = "mcp")]
    ("/mcp", Route::Mcp),
    ("/.well-known/agent-card.json", Route::Card),
    ("/.well-known/agent.json", Route::Card),
    ("/agentcard.json", Route::Card),
    ("/.well-known/jwks.json", Route::KeySet),
    ("/.well-known/did.json", Route::DidDocument),
    ("/did.json", Route::DidDocument),
    ("/agents", Route::Directory),
    ("/health", Route::Health),
];

/// The media type of an answer that is already in iroh's frames.
pub(crate) const FRAMES: &str = "application/x-frames";

/// 1.0 and 0.3 name the header differently. The answer uses whichever the request did.
const EXTENSION_HEADERS: [&str; 2] = ["a2a-extensions", "x-a2a-extensions"];

/// Answers HTTP requests, from our own listener or from an axum router.
pub(crate) struct Front {
    pub(crate) engine: Arc<Engine>,
}

/// Where a request came in.
#[derive(Clone, Copy)]
pub(crate) struct Arrival<'a> {
    /// If it came over iroh, the `did:key` of the other end, and our own address there.
    iroh: Option<(&'a str, &'a str)>,
    peer: Option<SocketAddr>,
    /// Our own end of the connection.
    local: Option<IpAddr>,
    /// The path that an outer router has taken off the request's. There is none on our own listener.
    mount: Option<&'a str>,
    is_tls: bool,
}

#[cfg(feature = "iroh")]
impl<'a> Arrival<'a> {
    pub(crate) fn over_iroh(peer: Option<SocketAddr>, key: &'a str, own_address: &'a str) -> Self {
        Self { iroh: Some((key, own_address)), peer, local: None, mount: None, is_tls: true }
    }
}

impl Front {
    pub(crate) fn router<S: Clone + Send + Sync + 'static>(self: &Arc<Self>) -> Router<S> {
        let front = self.clone();
        let handler = any(async move |OriginalUri(whole): OriginalUri, request: Request<Body>| {
            let peer = request.extensions().get::<ConnectInfo<SocketAddr>>().map(|info| info.0);
            let mount = whole.path().strip_suffix(request.uri().path()).or(Some(whole.path()));
            front
                .answer(
                    request,
                    Arrival { iroh: None, peer, local: None, mount, is_tls: whole.scheme_str() == Some("https") },
                )
                .await
        });
        let paths = ROUTES.iter().map(|(path, _)| path.replace('*', "{*rest}"));
        let paths = paths.flat_map(|path| [format!("/agents/{{agent}}{path}"), path]).chain(["/agents/{agent}".into()]);
        paths.fold(Router::new(), |router, path| router.route(&path, handler.clone()))
    }

    pub(crate) async fn answer(&self, request: Request<impl Incoming>, arrival: Arrival<'_>) -> Response<Body> {
        let (head, body) = request.into_parts();
        let setup = &*self.engine.hold_setup();
        let mut body = Unread::new(body, &head.headers, &setup.limits);
        let (agent, path) = match head.uri.path().strip_prefix("/agents/") {
            Some(rest) => rest.find('/').map_or((Some(rest), "/"), |slash| (Some(&rest[..slash]), &rest[slash..])),
            None => (None, head.uri.path()),
        };
        let route = ROUTES.iter().find_map(|(known, route)| match known.strip_suffix('*') {
            Some(start) => Some((*route, path.strip_prefix(start)?)),
            None => (*known == path).then_some((*route, "")),
        });
        // A DID can have a percent sign of its own, and clients may or may not escape it and the colons.
        let named = |name| setup.agent(name).or_else(|| setup.agent(&percent_decode_str(name).decode_utf8_lossy()));
        let (Some((route, rest)), Some(served)) = (route, agent.map_or(setup.agents.first(), named)) else {
            return plain(StatusCode::NOT_FOUND, "Not found. The agent's card is at /.well-known/agent-card.json\n");
        };
        let (engine, address) = (&self.engine, setup.guard.client_address(&head.headers, arrival.peer));
        let visit =
            Visit { engine, setup, head: &head, arrival, address, agent: served, is_agent_named: agent.is_some() };
        let mut response = match (route, setup.guard.check(&head, arrival)) {
            // Balancers probe by address, and the answer gives away no more than a version.
            (Route::Health, _) => wrong_method(&head, "GET, HEAD").unwrap_or_else(|| self.health(served)),
            (_, Err(error)) => refusal(route, &error),
            _ if cors::is_preflight(&head) => plain(StatusCode::NO_CONTENT, ()),
            (Route::Card | Route::KeySet | Route::DidDocument | Route::Directory, _) => {
                match wrong_method(&head, "GET, HEAD") {
                    Some(response) => response,
                    None => Box::pin(document(&visit, route)).await.unwrap_or_else(|error| refusal(route, &error)),
                }
            }
            (Route::Rest, _) => Box::pin(rest::answer(&visit, rest, &mut body)).await,
            (Route::Entrypoints, _) => Box::pin(entrypoints::answer(&visit, rest, &mut body)).await,
            (Route::SimpleTasks, _) => Box::pin(simple_tasks::answer(&visit, rest, &mut body)).await,
            _ if let Some(response) = wrong_method(&head, "POST") => response,
            (Route::JsonRpc | Route::JsonRpcStream, _) => {
                jsonrpc::answer(&visit, route == Route::JsonRpcStream, &mut body).await
            }
            #[cfg(feature = "mcp")]
            (Route::Mcp, _) => Box::pin(mcp::answer(&visit, &mut body)).await,
            (Route::Typed(verb), _) => Box::pin(execute::answer(&visit, verb, &mut body)).await,
            #[cfg(feature = "grpc")]
            (Route::Grpc, _) => Box::pin(grpc::answer(&visit, rest, &mut body)).await,
        };
        if !setup.guard.cors_origins.is_empty() {
            cors::allow(&setup.guard.cors_origins, &head, &mut response);
        }
        response
    }

    fn health(&self, agent: &Served) -> Response<Body> {
        match self.engine.readiness() {
            Ok(()) => json(StatusCode::OK, serde_json::json!({"ok": true, "version": agent.card.version}).to_string()),
            Err(error) => json(
                StatusCode::SERVICE_UNAVAILABLE,
                serde_json::json!({"ok": false, "cause": error.message}).to_string(),
            ),
        }
    }
}

async fn document(visit: &Visit<'_>, route: Route) -> Result<Response<Body>, Error> {
    match route {
        Route::KeySet => Ok(visit.key_set()),
        Route::DidDocument => Ok(visit.did_document()),
        Route::Directory => {
            let visitor = visit.identify(None).await?;
            visitor.meter.count_request().map(|()| visit.directory(&visitor))
        }
        _ if visit.agent.tenants.is_some() => visit.admit().await?.visit.card().await,
        _ => visit.card().await,
    }
}

/// Adds the header that goes with a refusal.
fn explained(mut response: Response<Body>, error: &Error) -> Response<Body> {
    if let Some((name, Ok(value))) = error.header.as_ref().map(|header| (header.0, HeaderValue::try_from(&header.1))) {
        response.headers_mut().insert(name, value);
    }
    response
}

fn refusal(route: Route, error: &Error) -> Response<Body> {
    match route {
        Route::JsonRpc | Route::JsonRpcStream => jsonrpc::refusal("null", error, None),
        #[cfg(feature = "mcp")]
        Route::Mcp => jsonrpc::refusal("null", error, None),
        Route::Entrypoints | Route::SimpleTasks => entrypoints::refusal(error, None),
        Route::Typed(_) => execute::refusal(error, None),
        #[cfg(feature = "grpc")]
        Route::Grpc => grpc::refusal(error),
        _ => rest::refusal(Version::Current, error, None, "application/json"),
    }
}

fn status_of(error: &Error) -> StatusCode {
    StatusCode::from_u16(error.kind.http_status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
}

fn wrong_method(head: &Parts, allowed: &'static str) -> Option<Response<Body>> {
    if head.method == allowed || allowed.split(", ").any(|method| head.method == method) {
        return None;
    }
    let mut response = plain(StatusCode::METHOD_NOT_ALLOWED, format!("This path takes {allowed}\n"));
    response.headers_mut().insert(header::ALLOW, HeaderValue::from_static(allowed));
    Some(response)
}

fn respond(status: StatusCode, media_type: &'static str, body: impl Into<Body>) -> Response<Body> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(media_type));
    if status == StatusCode::SERVICE_UNAVAILABLE {
        response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
    }
    response
}

fn json(status: StatusCode, body: impl Into<Body>) -> Response<Body> {
    respond(status, "application/json", body)
}

fn plain(status: StatusCode, body: impl Into<Body>) -> Response<Body> {
    respond(status, "text/plain; charset=utf-8", body)
}

fn header_text(head: &Parts, name: impl header::AsHeaderName) -> Option<&str> {
    head.headers.get(name).map(|value| value.to_str().unwrap_or("?"))
}
