//! What a paywall itself answers.

use axum::{
    body::Body,
    http::{HeaderValue, Response, StatusCode, header, request::Parts},
};
use fondaco_pay::{Fault, Network, Offer, Receipt, keys, to_header};
use fondaco_protocol::Error;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use serde_json::json;

use super::{explained, header_text, json, respond};
use crate::pay::Tariff;

const STYLE: &str = "
    :root { color-scheme: light dark; font: 17px/1.5 system-ui, sans-serif }
    body { max-width: 38rem; margin: 12vh auto; padding: 0 1.25rem }
    h1 { font-size: 1rem; font-weight: 500; opacity: .7; margin: 0 }
    .price { font-size: 2.6rem; font-weight: 650; margin: 0 }
    dl { display: grid; grid-template-columns: auto 1fr; gap: .3rem 1.25rem; padding: 1rem 1.25rem;
         border: 1px solid #8886; border-radius: .6rem }
    dt { opacity: .7 } dd { margin: 0 }
    code { font-size: .85rem; overflow-wrap: anywhere }";

/// Why a request that came with a payment gets no reply from the route.
pub(super) enum Refused {
    Unreadable,
    Fault(Option<Network>, Fault),
    /// The payment's secret id was used for another payment or request.
    Conflict,
    Pending,
    /// The route's reply went to an earlier request, and was not kept.
    Served,
    /// The route did not get to answer.
    Unfulfilled,
}

/// For a request with no payment.
pub(super) fn ask(head: &Parts, offer: Offer, tariff: &Tariff) -> Response<Body> {
    let mut response = offering(StatusCode::PAYMENT_REQUIRED, &offer, "PAYMENT_REQUIRED");
    if header_text(head, header::ACCEPT).is_some_and(|accepted| accepted.starts_with("text/html")) {
        *response.body_mut() = page(&offer, tariff).into_string().into();
        let policy = "default-src 'none'; style-src 'unsafe-inline'";
        response.headers_mut().insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(policy));
        response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/html; charset=utf-8"));
    }
    response
}

pub(super) fn refuse(mut offer: Offer, refused: Refused) -> Response<Body> {
    match refused {
        Refused::Unreadable => {
            offer.error = Some("invalid_payload: the header is not an x402 payment in base64".into());
            offering(StatusCode::BAD_REQUEST, &offer, "INVALID_PAYLOAD")
        }
        Refused::Fault(network, fault) => {
            let (code, network) = (json!(fault.code), network.or(offer.accepts.first().map(|it| it.network.clone())));
            let code = code.as_str().unwrap_or_default();
            offer.error = Some(fault.to_string());
            let response = match fault.is_ours {
                true => saying(StatusCode::BAD_GATEWAY, code, &fault.to_string()),
                false => offering(StatusCode::PAYMENT_REQUIRED, &offer, code),
            };
            with_receipt(response, &Receipt::failed(&network.unwrap_or_default(), &fault))
        }
        Refused::Conflict => saying(
            StatusCode::CONFLICT,
            "PAYMENT_ID_CONFLICT",
            "This payment id was used for a different payment or request",
        ),
        Refused::Pending => saying(
            StatusCode::SERVICE_UNAVAILABLE,
            "SETTLEMENT_PENDING",
            "The outcome is not known yet; do not pay again",
        ),
        Refused::Served => {
            saying(StatusCode::CONFLICT, "ALREADY_SERVED", "The reply has been sent once, and was not kept")
        }
        Refused::Unfulfilled => {
            saying(StatusCode::INTERNAL_SERVER_ERROR, "FULFILLMENT_FAILED", "The request was not served")
        }
    }
}

pub(super) fn fail(error: &Error) -> Response<Body> {
    explained(saying(super::status_of(error), error.kind.reason(), &error.message), error)
}

pub(super) fn with_receipt(mut response: Response<Body>, receipt: &Receipt) -> Response<Body> {
    let mut older = receipt.clone();
    older.network = receipt.network.parse().map_or(older.network, |network: Network| network.name().into());
    for (name, receipt) in keys::RECEIPT_HEADERS.into_iter().zip([receipt, &older]) {
        response.headers_mut().insert(name, encoded(receipt));
    }
    response
}

/// Whatever the route has said. Some caches heed headers of their own over `Cache-Control`.
pub(super) fn uncached(mut response: Response<Body>) -> Response<Body> {
    let headers = response.headers_mut();
    let is_for_caches = |name: &&header::HeaderName| {
        name.as_str().ends_with("cache-control")
            || matches!(name.as_str(), "expires" | "surrogate-control" | "x-accel-expires")
    };
    Vec::from_iter(headers.keys().filter(is_for_caches).cloned()).iter().for_each(|name| drop(headers.remove(name)));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("private, no-store"));
    let exposed = "PAYMENT-REQUIRED, PAYMENT-RESPONSE, X-PAYMENT-RESPONSE, Fondaco-Refund";
    headers.append(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static(exposed));
    response
}

/// Version 2 buyers read the header, and version 1 buyers the body.
pub(super) fn offering(status: StatusCode, offer: &Offer, code: &str) -> Response<Body> {
    let mut body = offer.to_v1().unwrap_or_else(|| json!(offer));
    body["code"] = code.into();
    let mut response = json(status, body.to_string());
    response.headers_mut().insert(keys::REQUIRED_HEADER, encoded(offer));
    response
}

fn saying(status: StatusCode, code: &str, words: &str) -> Response<Body> {
    respond(status, "application/json", json!({"code": code, "error": words}).to_string())
}

fn encoded(value: &impl serde::Serialize) -> HeaderValue {
    to_header(value).try_into().expect("base64 fits in a header")
}

fn page(offer: &Offer, tariff: &Tariff) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width, initial-scale=1";
            title { "Payment required" }
            style { (PreEscaped(STYLE)) }
            main {
                h1 { "Payment required" }
                p.price { (tariff.price()) }
                p { (offer.resource.description) }
                @for terms in offer.accepts.iter().filter(|it| it.scheme != fondaco_pay::scheme::PROOF) {
                    dl {
                        dt { "Network" } dd { (terms.network) }
                        dt { "Token" } dd { code { (terms.asset) } }
                        dt { "Paid to" } dd { code { (terms.pay_to) } }
                    }
                }
                p { "Open " code { (offer.resource.url) } " with a program that pays through x402, such as "
                    code { "fondaco call --http GET" } ". Do not send tokens to the address yourself: that buys nothing." }
            }
        }
    }
}
