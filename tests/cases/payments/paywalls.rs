//! Payment over plain HTTP.

use std::{
    collections::HashMap,
    io::{Read, Write},
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use axum::{
    Extension, Router,
    http::{HeaderMap, StatusCode, Uri},
    routing::{any, get},
};
use fondaco::{
    Service,
    pay::{Receipt, Stage, from_header, to_header},
};
use fondaco_tests::*;
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{chain::BUYER, market::*, relay::Fault};

on_each_store!(
    the_reference_buyers_pay_and_each_kind_of_refusal_is_told_apart,
    a_payment_is_dead_on_every_route_and_only_its_id_gets_the_reply_again,
    a_route_that_fails_or_is_not_paid_for_is_owed_back_or_shows_nothing,
    a_reply_that_cannot_reach_its_buyer_is_not_counted_as_served,
    no_path_binding_or_cache_gets_around_the_price,
);

pub(super) struct Shop {
    pub(super) client: Client,
    pub(super) calls: Arc<AtomicUsize>,
    service: Service,
    router: Router,
}

impl Shop {
    pub(super) async fn open(market: &Market) -> Self {
        let (service, calls) = (market.server().start().await.unwrap(), Arc::new(AtomicUsize::new(0)));
        let (paywall, counter) = (service.paywall(["$0.05"]).unwrap().description("A <b>report</b>"), calls.clone());
        let report = async move |receipt: Option<Extension<Receipt>>, body: String| {
            let number = counter.fetch_add(1, SeqCst);
            while body.starts_with('/') && !std::path::Path::new(&body).exists() {
                tokio::time::sleep(std::time::Duration::from_millis(5)).await;
            }
            let status = if body == "break" { StatusCode::INTERNAL_SERVER_ERROR } else { StatusCode::OK };
            let payer = receipt.and_then(|receipt| receipt.0.payer).unwrap_or_default();
            (
                status,
                [("cache-control", "public, max-age=600"), ("cdn-cache-control", "max-age=600")],
                format!("report {number} {payer}{body}"),
            )
        };
        let router = Router::new()
            .route("/paid/report", any(report.clone()).layer(paywall.clone()))
            .route("/paid/after", any(report).layer(paywall.settle_after()))
            .merge(service.router());
        Self { client: Client::new(listen(router.clone()).await), calls, service, router }
    }

    /// The status, the JSON of the body or else its text, and the headers.
    async fn post(&self, path: &str, payment: Option<&str>, body: &str) -> (u16, Value, HeaderMap) {
        let request = self.client.http.post(format!("{}/paid/{path}", self.client.url)).body(body.to_owned());
        let response =
            payment.iter().fold(request, |request, it| request.header("Payment-Signature", *it)).send().await.unwrap();
        let (status, headers, text) =
            (response.status().as_u16(), response.headers().clone(), response.text().await.unwrap());
        assert_eq!(headers["cache-control"], "private, no-store");
        (status, serde_json::from_str(&text).unwrap_or(text.into()), headers)
    }

    async fn buy(&self, path: &str, payment: &Value, body: &str) -> (u16, Value, HeaderMap) {
        self.post(path, Some(&to_header(payment)), body).await
    }
}

pub(super) async fn listen(router: Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(
        axum::serve(listener, router.into_make_service_with_connect_info::<std::net::SocketAddr>()).into_future(),
    );
    url
}

fn decoded(headers: &HeaderMap, name: &str) -> Value {
    headers.get(name).and_then(|value| from_header(value.as_bytes())).unwrap_or_default()
}

async fn the_reference_buyers_pay_and_each_kind_of_refusal_is_told_apart(place: Place) {
    let market = Market::new(place).await;
    let (shop, buyer) = (Shop::open(&market).await, market.chain.account(2 * PRICE).await);
    let url = format!("{}/paid/report", shop.client.url);
    for (number, (version, network)) in [("2", "eip155:84532"), ("1", "base-sepolia")].into_iter().enumerate() {
        let bought = tokio::process::Command::from(reference("buyer"))
            .args([version, &url, &buyer.reveal()])
            .output()
            .await
            .unwrap();
        let bought: Value = serde_json::from_slice(&bought.stdout).unwrap_or_else(|_| panic!("{bought:?}"));
        assert_eq!(
            (&bought["status"], &bought["body"]),
            (&json!(200), &json!(format!("report {number} {}", buyer.address())))
        );
        assert_eq!((&bought["receipt"]["success"], &bought["receipt"]["network"]), (&json!(true), &json!(network)));
    }
    assert_eq!(market.takings().await, 2 * PRICE);

    let wrong = to_header(&market.chain.pay(&market.terms(), json!({"value": "1"})).await);
    for (payment, expected, code) in [
        (None, 402, "PAYMENT_REQUIRED"),
        (Some("not base64"), 400, "INVALID_PAYLOAD"),
        (Some(&to_header(&json!({"x402Version": 3}))), 400, "INVALID_PAYLOAD"),
        (Some(&wrong), 402, "INVALID_AMOUNT"),
    ] {
        let (status, body, headers) = shop.post("report?secret=1", payment, "").await;
        let (offer, older) = (decoded(&headers, "payment-required"), &body["accepts"][0]);
        assert_eq!(
            (status, &body["code"], &offer["accepts"], &offer["resource"]["url"]),
            (expected, &json!(code), &json!([market.terms()]), &json!(url))
        );
        assert_eq!(fondaco::pay::Terms::read(older), fondaco::pay::Terms::read(&market.terms()));
        assert_eq!(decoded(&headers, "payment-response")["success"] == false, code == "INVALID_AMOUNT");
    }
    let page = shop.client.http.get(&url).header("Accept", "text/html,*/*").send().await.unwrap().text().await.unwrap();
    assert!(page.contains("$0.05") && page.contains(&market.seller) && page.contains("A &lt;b&gt;report"));

    let (paywall, payment) = (shop.service.paywall(["$0.05"]).unwrap(), market.payment().await.to_string());
    assert_eq!(
        (&paywall.describe()["price"], &json!(paywall.challenge(&url).await.unwrap())["accepts"][0]),
        (&json!("$0.05"), &market.terms())
    );
    assert_eq!(paywall.verify(payment.as_bytes()).await.unwrap().as_deref(), Ok(BUYER));
    assert_eq!(paywall.verify(b"{}").await.unwrap().unwrap_err().reason, "invalid_payload");
    assert_eq!((shop.calls.load(SeqCst), market.stages().await), (2, vec![Stage::Earned; 2]));
}

async fn a_payment_is_dead_on_every_route_and_only_its_id_gets_the_reply_again(place: Place) {
    let market = Market::new(place).await;
    let (shop, payment) = (Shop::open(&market).await, market.payment().await);
    let copies = join_all((0..30).map(|number| shop.buy(["report", "after"][number % 2], &payment, ""))).await;
    assert_eq!(copies.iter().filter(|copy| copy.0 == 402 && copy.1["code"] == "DUPLICATE_NONCE").count(), 29);
    assert_eq!(standing(&shop.client.send(paying(message("say x"), payment)).await), REPLAYED);
    let order = market.order("run", "say x").await;
    shop.client.send(order.clone()).await;
    assert_eq!(shop.buy("report", &order["metadata"]["x402.payment.payload"], "").await.1["code"], "DUPLICATE_NONCE");

    let (id, bare) = ("a-secret-of-the-buyer", market.payment().await);
    let payment = identified(bare.clone(), id);
    for (status, body, headers) in join_all((0..5).map(|_| shop.buy("report", &payment, "!"))).await {
        assert_eq!(
            (status, body, &decoded(&headers, "payment-response")["success"]),
            (200, json!(format!("report 1 {BUYER}!")), &json!(true))
        );
    }
    assert_eq!(shop.buy("report", &bare, "!").await.0, 402);
    for (path, payment, body) in
        [("report", &payment, "?"), ("after", &payment, "!"), ("report", &identified(market.payment().await, id), "!")]
    {
        assert_eq!(shop.buy(path, payment, body).await.0, 409);
    }
    assert_eq!((shop.calls.load(SeqCst), market.takings().await), (2, 3 * PRICE));
}

async fn a_route_that_fails_or_is_not_paid_for_is_owed_back_or_shows_nothing(place: Place) {
    let market = Market::new(place).await;
    let shop = Shop::open(&market).await;
    let (status, _, headers) = shop.buy("report", &market.payment().await, "break").await;
    assert_eq!(
        (status, &decoded(&headers, "payment-response")["success"], headers["fondaco-refund"].to_str().unwrap()),
        (500, &json!(true), "owed")
    );
    let (status, body, headers) = shop.buy("after", &market.payment().await, "break").await;
    assert_eq!(
        (status, body, &decoded(&headers, "payment-response")["success"]),
        (500, json!("report 1 break"), &json!(false))
    );

    market.chain.give_gas(market.relayer.address(), 1).await;
    let payment = identified(market.payment().await, "a-secret-of-the-buyer");
    for _ in 0..2 {
        let (status, body, _) = shop.buy("after", &payment, "").await;
        assert!(status == 502 && body["code"] == "SETTLEMENT_FAILED" && !body.to_string().contains("report"));
    }
    market.chain.give_gas(market.relayer.address(), 10_u128.pow(20)).await;

    // The server is lost with the money on its way, and the request with it.
    market.node.spoil_all("eth_getLogs", Fault::Answer(503, Value::Null));
    let payment = identified(market.payment().await, "another-secret-of-the-buyer");
    tokio::select! {
        answer = shop.buy("report", &payment, "") => panic!("{answer:?}"),
        () = eventually("the money", async || (market.takings().await == 2 * PRICE).then_some(())) => {}
    }
    shop.service.reload(market.server().limits(|it| it.shutdown_grace = Default::default())).unwrap();
    shop.service.shutdown().await;
    market.node.heal();
    let shop = Shop::open(&market).await;
    let (status, body, headers) = shop.buy("report", &payment, "").await;
    assert_eq!(
        (status, &body["code"], headers["fondaco-refund"].to_str().unwrap()),
        (500, &json!("FULFILLMENT_FAILED"), "owed")
    );
    assert_eq!(
        (shop.calls.load(SeqCst), market.stages().await),
        (0, vec![Stage::RefundOwed, Stage::Failed, Stage::Failed, Stage::RefundOwed])
    );
}

async fn a_reply_that_cannot_reach_its_buyer_is_not_counted_as_served(place: Place) {
    let market = Market::new(place).await;
    let (shop, go) = (Shop::open(&market).await, market.place.path("go"));
    let mut router = shop.router.clone();
    for (number, path) in (1..).zip(["report", "after"]) {
        let request =
            axum::http::Request::post(format!("/paid/{path}")).header("X-Payment", to_header(&market.payment().await));
        tokio::select! {
            _ = tower_service::Service::call(&mut router, request.body(axum::body::Body::from(go.clone())).unwrap()) => panic!(),
            () = eventually("the route", async || (shop.calls.load(SeqCst) == number).then_some(())) => {}
        }
    }
    market.place.write("go", "");
    market.reaches(&[Stage::Review, Stage::Failed]).await;
    assert_eq!(market.takings().await, PRICE);
}

async fn no_path_binding_or_cache_gets_around_the_price(place: Place) {
    let market = Market::new(place).await;
    let shop = Shop::open(&market).await;
    let (address, script) =
        (shop.client.url["http://".len()..].to_owned(), format!("mark {}", market.place.path("runs")));
    let old = json!({"messageId": "1", "role": "user", "parts": [{"kind": "text", "text": script}], "content": [{"text": script}]});
    let mut requests = Vec::new();
    for (method, version, message) in
        [("SendMessage", "1.0", message(&script)), ("message/send", "0.3", old.clone()), ("message/stream", "0.3", old)]
    {
        let body = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": {"message": message}}).to_string();
        requests.extend([
            (version, body.replace("\"params\"", "\"params\":{},\"params\"")),
            (version, body[..body.len() - 1].into()),
            (version, body),
        ]);
        requests.push((version, json!({"message": message}).to_string()));
    }
    let paths = ["/paid/report", "/a2a", "/agents/priced/a2a", "/rest/message:send", "/rest/v1/message:stream"]
        .into_iter()
        .flat_map(|path| {
            let (head, last) = path.rsplit_once('/').unwrap();
            let (first, rest) = (last.as_bytes()[0], &last[1..]);
            let odd = ["//", "/./", "/x/../", "\\", "%2f", "/%zz"].map(|between| format!("{head}{between}{last}"));
            let ends = ["", "/", "//", "%2f", ";a", "?a#b", "%00", "."].map(|end| format!("{path}{end}"));
            odd.into_iter().chain(ends).chain([
                format!("{head}/%{first:x}{rest}"),
                format!("{head}/%25{first:x}{rest}"),
                path.to_uppercase(),
            ])
        });
    let answers = tokio::task::block_in_place(|| {
        let mut answers = String::new();
        for path in paths {
            for (verb, (version, body)) in requests
                .iter()
                .map(|it| ("POST", it))
                .chain(["GET", "HEAD", "OPTIONS", "PUT"].map(|verb| (verb, &requests[2])))
            {
                let mut stream = std::net::TcpStream::connect(&address).unwrap();
                let head = format!(
                    "Host: {address}\r\nConnection: close\r\nA2A-Version: {version}\r\nContent-Type: application/json"
                );
                let request =
                    format!("{verb} {path} HTTP/1.1\r\n{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
                let _ = stream.write_all(request.as_bytes()).and_then(|()| stream.read_to_string(&mut answers));
            }
        }
        answers
    });
    assert!(
        answers.contains("HTTP/1.1 402") && answers.contains("payment-required\"") && !answers.contains("HTTP/1.1 5")
    );
    assert_eq!((shop.calls.load(SeqCst), market.runs()), (0, 0));

    // A shared cache that keeps whatever it is not told not to.
    let (kept, origin) = (Arc::new(Mutex::new(HashMap::<Uri, (StatusCode, String)>::new())), shop.client.clone());
    let cache = async move |uri: Uri, headers: HeaderMap| {
        if let Some(answer) = kept.lock().unwrap().get(&uri) {
            return answer.clone();
        }
        let response = origin.http.get(format!("{}{uri}", origin.url)).headers(headers).send().await.unwrap();
        let rules = response.headers().get("cdn-cache-control").or(response.headers().get("cache-control"));
        let may_keep = !rules.is_some_and(|rules| rules.to_str().unwrap().contains("no-store"));
        let answer = (response.status(), response.text().await.unwrap());
        kept.lock().unwrap().extend(may_keep.then(|| (uri, answer.clone())));
        answer
    };
    let url = format!("{}/paid/report", listen(Router::new().fallback(get(cache))).await);
    let (unpaid, paid) = (|| shop.client.http.get(&url), to_header(&market.payment().await));
    for (request, status) in [(unpaid(), 402), (unpaid().header("X-Payment", paid), 200), (unpaid(), 402)] {
        assert_eq!(request.send().await.unwrap().status(), status);
    }
}
