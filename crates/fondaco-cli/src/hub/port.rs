//! The operator's listener: loopback only, and with a token for all but the console's own code.

use std::{
    io::{self, Write},
    net::{IpAddr, SocketAddr, TcpListener},
    sync::Arc,
};

use anyhow::{Context, Result};
use axum::{
    Router,
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, StatusCode, header, uri::Authority},
    middleware::{Next, from_fn, from_fn_with_state},
    response::Response,
    routing::{get, post},
};
use fondaco::{Server, mesh::hash_of_bytes};

use super::{
    api::{self, Console, refusal},
    assets,
    relay::Relay,
};
use crate::config::OperatorSettings;

const HEADERS: [(&str, &str); 4] = [
    ("cache-control", "no-store"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
];

/// Every route that needs the token.
fn protected() -> Router<Arc<Console>> {
    Router::new()
        .route("/api/{view}", get(api::view))
        .route("/api/cancel", post(api::cancel))
        .route("/api/relay", post(api::relay))
        .route("/metrics", get(api::metrics))
}

/// A port that is bound, and not yet served.
pub(crate) struct Port {
    listener: TcpListener,
    address: SocketAddr,
    token: String,
    is_token_chosen: bool,
}

impl Port {
    pub(crate) fn bind(OperatorSettings { listen, token }: OperatorSettings) -> Result<Self> {
        let listener = TcpListener::bind(listen).with_context(|| format!("the console cannot listen on {listen}"))?;
        listener.set_nonblocking(true)?;
        Ok(Self {
            address: listener.local_addr()?,
            listener,
            is_token_chosen: token.is_some(),
            token: token.unwrap_or_else(|| format!("{:032x}", rand::random::<u128>())),
        })
    }

    /// Has `server` serve its console here. The console calls it at `url`, or else where it listens.
    pub(crate) fn beside(self, server: Server, url: Option<String>) -> Server {
        server.once_listening(move |listening| {
            let (operator, relay) = (listening.operator(), Relay::new(&url.unwrap_or_else(|| listening.url())));
            self.announce();
            let console = Console { operator, has_store: true, federation: Arc::default(), notices: Vec::new(), relay };
            tokio::spawn(async {
                self.serve(console).await.inspect_err(|error| tracing::error!(%error, "no console"))
            });
        })
    }

    /// A token that the operator chose outlasts the process, so it is kept out of the output.
    pub(super) fn announce(&self) {
        let end =
            if self.is_token_chosen { " (it asks for operator.token)" } else { &format!("#token={}", self.token) };
        let _ = writeln!(io::stdout(), "Console: http://{}/{end}", self.address);
    }

    pub(super) async fn serve(self, console: Console) -> io::Result<()> {
        let routes = protected()
            .route_layer(from_fn_with_state(Arc::new(hash_of_bytes(self.token.as_bytes())), demand_token))
            .route("/", get(assets::index))
            .route("/page/{name}", get(assets::file))
            .layer(from_fn(keep_out_other_sites))
            .with_state(Arc::new(console));
        axum::serve(tokio::net::TcpListener::from_std(self.listener)?, routes).await
    }
}

fn text_of<'a>(headers: &'a HeaderMap, name: &header::HeaderName) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// Hashes are compared, so the time that it takes tells nothing of the token.
async fn demand_token(State(hash): State<Arc<String>>, request: Request, next: Next) -> Response {
    let given = text_of(request.headers(), &header::AUTHORIZATION).and_then(|value| value.split_once(' '));
    match given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) {
        Some((_, token)) if hash_of_bytes(token.as_bytes()) == *hash => next.run(request).await,
        _ => {
            let mut response = refusal(StatusCode::UNAUTHORIZED, "The operator's token is missing or wrong");
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
            response
        }
    }
}

/// Any port will do in `Host`, since an SSH tunnel can have another.
async fn keep_out_other_sites(request: Request, next: Next) -> Response {
    let host = text_of(request.headers(), &header::HOST).unwrap_or_default();
    let is_local = host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok_and(|it| it.is_loopback())
    });
    let is_ours = text_of(request.headers(), &header::ORIGIN).is_none_or(|it| it.strip_prefix("http://") == Some(host));
    let mut response = match (is_local, is_ours) {
        (false, _) => refusal(StatusCode::FORBIDDEN, "The console answers only to localhost and loopback addresses"),
        (_, false) => refusal(StatusCode::FORBIDDEN, "The console takes no requests from pages of another origin"),
        _ => next.run(request).await,
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
