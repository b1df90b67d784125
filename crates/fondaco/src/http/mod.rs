//! HTTP: routes, and the checks that come before any binding.

mod body;
mod card;
mod guard;
mod jsonrpc;
mod listen;
mod socket;
mod sse;

use std::{net::SocketAddr, sync::Arc};

use axum::{
    Router,
    body::Body,
    extract::{ConnectInfo, OriginalUri},
    http::{HeaderValue, Method, Request, Response, StatusCode, header, request::Parts},
    routing::any,
};
use fondaco_protocol::{Error, ErrorKind};

use self::body::Incoming;
pub(crate) use self::{
    guard::{Guard, is_local},
    listen::Listener,
};
use crate::engine::Engine;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Route {
    JsonRpc,
    Card,
    Health,
}

/// Served at the root for the first agent, and under `/agents/<id>` for each.
const ROUTES: [(&str, Route); 6] = [
    ("/", Route::JsonRpc),
    ("/a2a", Route::JsonRpc),
    ("/.well-known/agent-card.json", Route::Card),
    ("/.well-known/agent.json", Route::Card),
    ("/agentcard.json", Route::Card),
    ("/health", Route::Health),
];

/// Answers HTTP requests, from our own listener or from an axum router.
pub(crate) struct Front {
    pub(crate) engine: Arc<Engine>,
    pub(crate) guard: Guard,
}

/// Where a request came in.
#[derive(Clone, Copy)]
struct Arrival<'a> {
    peer: Option<SocketAddr>,
    /// The path that an outer router has taken off the request's.
    mount: &'a str,
}

impl Front {
    pub(crate) fn router<S: Clone + Send + Sync + 'static>(self: &Arc<Self>) -> Router<S> {
        let front = self.clone();
        let handler = any(async move |OriginalUri(whole): OriginalUri, request: Request<Body>| {
            let peer = request.extensions().get::<ConnectInfo<SocketAddr>>().map(|info| info.0);
            let mount = whole.path().strip_suffix(request.uri().path()).unwrap_or(whole.path());
            front.answer(request, Arrival { peer, mount }).await
        });
        let paths = ROUTES.iter().flat_map(|(path, _)| [path.to_string(), format!("/agents/{{agent}}{path}")]);
        paths.chain(["/agents/{agent}".into()]).fold(Router::new(), |router, path| router.route(&path, handler.clone()))
    }

    async fn answer(&self, request: Request<impl Incoming>, arrival: Arrival<'_>) -> Response<Body> {
        let (head, body) = request.into_parts();
        let mut body = body::Unread::new(body, &head.headers, &self.engine.limits);
        let (agent, path) = match head.uri.path().strip_prefix("/agents/") {
            Some(rest) => rest.find('/').map_or((Some(rest), "/"), |slash| (Some(&rest[..slash]), &rest[slash..])),
            None => (None, head.uri.path()),
        };
        let route = ROUTES.iter().find(|(known, _)| *known == path).map(|(_, route)| *route);
        let caller = self.engine.caller(agent, self.guard.client_address(&head.headers, arrival.peer));
        let (Some(route), Some(caller)) = (route, caller) else {
            return plain(StatusCode::NOT_FOUND, "Not found. The agent's card is at /.well-known/agent-card.json\n");
        };
        let allowed = if route == Route::JsonRpc { "POST" } else { "GET, HEAD" };
        if !matches!(
            (route, &head.method),
            (Route::JsonRpc, &Method::POST) | (Route::Card | Route::Health, &Method::GET | &Method::HEAD)
        ) {
            let mut response = plain(StatusCode::METHOD_NOT_ALLOWED, format!("This path takes {allowed}\n"));
            response.headers_mut().insert(header::ALLOW, HeaderValue::from_static(allowed));
            return response;
        }
        // Balancers probe by address, and the answer gives nothing away.
        if route == Route::Health {
            return self.health();
        }
        if let Err(error) = self.guard.check(&head, arrival.peer) {
            return jsonrpc::refusal(None, &error, status_of(&error));
        }
        if route == Route::Card {
            let base = self.guard.base_url(&head, arrival.mount);
            return card::answer(caller.agent, &head.headers, &base, agent);
        }
        match body.read_json(&head.headers, &self.engine).await {
            Ok(json) => jsonrpc::answer(&self.engine, &caller, &head, json).await,
            Err(error) if error.kind == ErrorKind::ContentTypeNotSupported => {
                jsonrpc::refusal(None, &error, StatusCode::UNSUPPORTED_MEDIA_TYPE)
            }
            Err(error) => jsonrpc::refusal(None, &error, status_of(&error)),
        }
    }

    fn health(&self) -> Response<Body> {
        match self.engine.readiness() {
            Ok(()) => json(StatusCode::OK, r#"{"ok":true}"#),
            Err(error) => json(status_of(&error), serde_json::json!({"ok": false, "cause": error.message}).to_string()),
        }
    }
}

/// JSON-RPC errors come with 200, except those that proxies and plain HTTP clients need to understand.
fn status_of(error: &Error) -> StatusCode {
    match error.kind {
        ErrorKind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        ErrorKind::RequestTimeout => StatusCode::REQUEST_TIMEOUT,
        ErrorKind::Forbidden => StatusCode::FORBIDDEN,
        ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::OK,
    }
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
