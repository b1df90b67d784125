//! The card, with the addresses that its reader should use.

use axum::{
    body::Body,
    http::{HeaderValue, Response, StatusCode, header},
};
use fondaco_protocol::{AgentCard, AgentInterface, LegacyInterface, Version};

use super::{exchange::Exchange, json};

/// One card that clients of both versions read: each passes over the other's fields.
pub(super) fn addressed(card: &AgentCard, exchange: &Exchange) -> AgentCard {
    let Exchange { setup, head, arrival, agent, .. } = exchange;
    let base = setup.guard.base_url(head, *arrival) + &agent.map(|id| format!("/agents/{id}")).unwrap_or_default();
    let over_http = [("JSONRPC", format!("{base}/a2a")), ("HTTP+JSON", format!("{base}/rest"))];
    let interfaces = |version| over_http.iter().map(move |(binding, url)| AgentInterface::new(url, binding, version));
    let grpc = setup.guard.grpc_address(head, *arrival).map(|address| {
        let mut interface = AgentInterface::new(address, "GRPC", Version::Current);
        // gRPC has no room for a path.
        interface.tenant = agent.map(String::from);
        interface
    });
    let mut card = card.clone();
    card.supported_interfaces = interfaces(Version::Current).chain(grpc).chain(interfaces(Version::Legacy)).collect();
    card.url = Some(over_http[0].1.clone());
    (card.protocol_version, card.preferred_transport) = (Some("0.3.0".into()), Some(over_http[0].0.into()));
    card.additional_interfaces =
        over_http.map(|(transport, url)| LegacyInterface { url, transport: transport.into() }).into();
    card.supports_authenticated_extended_card = card.capabilities.extended_agent_card;
    card
}

pub(super) fn answer(exchange: &Exchange) -> Response<Body> {
    let body = serde_json::to_vec(&addressed(&exchange.caller.agent.card, exchange)).expect("a card is JSON");
    let etag = format!("\"{}\"", fondaco_store::short_hash(&body));

    let known = exchange.head.headers.get_all(header::IF_NONE_MATCH).into_iter().filter_map(|list| list.to_str().ok());
    let mut known = known.flat_map(|list| list.split(',')).map(|tag| tag.trim().trim_start_matches("W/"));
    let mut response = match known.any(|tag| tag == etag || tag == "*") {
        true => json(StatusCode::NOT_MODIFIED, ()),
        false => json(StatusCode::OK, body),
    };
    let headers = response.headers_mut();
    headers.insert(header::ETAG, etag.try_into().expect("hex is a header value"));
    headers
        .insert(header::LAST_MODIFIED, httpdate::fmt_http_date(exchange.setup.made).try_into().expect("a date is too"));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("max-age=300"));
    headers.insert(header::VARY, HeaderValue::from_static("X-Forwarded-Host, X-Forwarded-Proto, X-Forwarded-Prefix"));
    response
}
