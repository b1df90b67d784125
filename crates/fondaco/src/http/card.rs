//! Serving the card.

use axum::{
    body::Body,
    http::{HeaderMap, HeaderValue, Response, StatusCode, header},
};
use fondaco_protocol::AgentInterface;

use super::json;
use crate::agent::Served;

/// The card as it is at the root, or under `/agents/<id>`.
pub(super) fn answer(agent: &Served, headers: &HeaderMap, base_url: &str, id: Option<&str>) -> Response<Body> {
    let url = id.map_or_else(|| format!("{base_url}/a2a"), |id| format!("{base_url}/agents/{id}/a2a"));
    let mut card = agent.card.clone();
    card.supported_interfaces = vec![AgentInterface::json_rpc(url)];
    let body = serde_json::to_vec(&card).expect("a card is JSON");
    let etag = format!("\"{}\"", fondaco_store::short_hash(&body));

    let known = headers.get_all(header::IF_NONE_MATCH).into_iter().filter_map(|list| list.to_str().ok());
    let mut known = known.flat_map(|list| list.split(',')).map(|tag| tag.trim().trim_start_matches("W/"));
    let mut response = match known.any(|tag| tag == etag || tag == "*") {
        true => json(StatusCode::NOT_MODIFIED, ()),
        false => json(StatusCode::OK, body),
    };
    response.headers_mut().insert(header::ETAG, etag.try_into().expect("hex is a header value"));
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("max-age=300"));
    response
}
