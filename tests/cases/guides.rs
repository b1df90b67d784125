//! The Rust of the guides, word for word. `tests/sdk/test_docs.py` fails if a guide's block is not here.

use std::net::SocketAddr;

use axum::{
    Router,
    http::HeaderValue,
    routing::{get, post},
};
use fondaco::{
    Agent, Extension, Principal, Server, Skill, Stop, Turn,
    client::{self, Client, Sent, Wallet, message},
    pay::{self, Budget, Facilitator, Rail},
    testing::TestServer,
};
use serde_json::json;

type Outcome = Result<(), Box<dyn std::error::Error>>;

fn shout() -> Skill {
    Skill::new("shout", async |text: String| text.to_uppercase())
}

async fn listen(app: Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).into_future());
    url
}

/// A rail whose facilitator takes every payment.
async fn trusting_rail() -> Rail {
    let network = "eip155:84532";
    let kinds = json!({"kinds": [{"x402Version": 2, "scheme": "exact", "network": network}]});
    let receipt = json!({"success": true, "transaction": format!("0x{}", "ab".repeat(32)), "network": network});
    let facilitator = Router::new()
        .route("/supported", get(kinds.to_string()))
        .route("/verify", post(r#"{"isValid": true}"#))
        .route("/settle", post(receipt.to_string()));
    let mut rail = Rail::new(network.parse().unwrap(), format!("0x{}", "11".repeat(20)));
    rail.facilitator = Some(Facilitator::new(listen(facilitator).await.parse().unwrap()));
    rail
}

#[tokio::test]
#[rustfmt::skip]
async fn a_required_extension_is_declared_and_demanded() {
    let agent = Agent::new("mapper").extension(Extension::new("https://example.com/ext/places/v1").required());

    let server = TestServer::start(agent.skill(shout())).await;
    let client = fondaco_tests::Client::new(server.url());
    assert!(client.card().await.to_string().contains("https://example.com/ext/places/v1"));
    assert_eq!(client.try_send(fondaco_tests::message("hi")).await.unwrap_err().code, -32008);
}

#[tokio::test]
#[rustfmt::skip]
async fn a_wallet_pays_for_a_call() -> Outcome {
    let folder = tempfile::tempdir()?;
    let store = folder.path().join("seller.db").display().to_string();
    let seller = Server::new().agent(Agent::new("guide").skill(shout().price("$0.05"))).store(&store);
    let seller = TestServer::with(seller.payments(trusting_rail().await)).await;
    let service = Server::new().agent(Agent::new("buyer").skill(shout())).store("memory").start().await?;
    let (key, url) = (pay::evm::Key::generate().reveal(), &seller.url());

    let budget = Budget { total: Some("$20".parse()?), ..Budget::default() };
    let wallet = Wallet::new(key.parse::<pay::evm::Key>()?, budget, service.ledger());
    let task = Client::new().with_wallet(wallet).call(url, message("Three days in Venice")).await?;

    let Sent::Task(task) = task else { panic!("{task:?}") };
    assert_eq!(task.text(), "THREE DAYS IN VENICE");
    assert!(client::receipt_of(&task).unwrap().success);
    Ok(())
}

#[tokio::test]
#[rustfmt::skip]
async fn a_resolver_says_who_is_calling() -> Outcome {
    struct User {
        id: &'static str,
        company: &'static str,
    }
    async fn find_user(key: Option<&HeaderValue>) -> Option<User> {
        (key? == "the-key-of-ann").then_some(User { id: "ann", company: "acme" })
    }
    let whose = Skill::new("whose", async |turn: Turn| format!("{} of {}", turn.owner(), turn.tenant()));
    let agent = Agent::new("porter").skill(whose);

    use fondaco::{CallerRequest, Denial, Principal, Server, protocol::SecurityScheme};

    async fn who(request: CallerRequest) -> Result<Principal, Denial> {
        let user = find_user(request.headers.get("x-api-key")).await;
        let user = user.ok_or_else(|| Denial::unauthenticated("Unknown key", "ApiKey"))?;
        Ok(Principal::new(user.id).tenant(user.company))
    }

    let server = Server::new().agent(agent).resolve_callers(SecurityScheme::header("X-Api-Key"), who);

    let server = TestServer::with(server.store("memory")).await;
    let porter = Client::new().discover(&server.url()).await?;
    assert_eq!(porter.with_credential("the-key-of-ann")?.send(message("hi")).await?.text(), "ann of acme");
    let stranger = fondaco_tests::Client::new(server.url());
    assert_eq!(stranger.try_send(fondaco_tests::message("hi")).await.unwrap_err().status, 401);
    Ok(())
}

#[tokio::test]
#[rustfmt::skip]
async fn the_client_streams_with_a_token() -> Outcome {
    let token = fondaco_tests::key_of("ann");
    let server = Server::new().agent(Agent::new("guide").skill(shout())).api_key(&token, Principal::new("ann"));
    let server = TestServer::with(server.store("memory")).await;
    let url = &server.url();

    let agent = Client::new().discover(url).await?;
    let mut stream = agent.with_bearer(&token)?.stream(message("Three days in Venice")).await?;
    while let Some(update) = stream.next().await? {
        println!("{update:?}");
    }
    println!("{}", stream.task().text());

    assert_eq!(stream.task().text(), "THREE DAYS IN VENICE");
    Ok(())
}

#[tokio::test]
#[rustfmt::skip]
async fn a_test_server_answers_a_question() {
    async fn order(text: String, turn: Turn) -> fondaco::Result<String> {
        let Some(drink) = turn.saved::<String>()? else {
            turn.save(&text)?;
            return Err(Stop::ask("Small or large?"));
        };
        Ok(format!("One {text} {drink}, coming up."))
    }
    let agent = Agent::new("barista").skill(Skill::new("order", order));

    let server = fondaco::testing::TestServer::start(agent).await;
    let task = server.send("espresso").await;
    assert_eq!(server.answer(&task, "large").await.text(), "One large espresso, coming up.");
}

#[tokio::test]
#[rustfmt::skip]
async fn a_paywall_charges_for_a_route() -> Outcome {
    let (rail, report) = (trusting_rail().await, async || "The report");
    let folder = tempfile::tempdir()?;
    let store = folder.path().join("seller.db").display().to_string();

    let service = Server::new().payments(rail).store(&store).start().await?;
    let app = Router::new().route("/report", get(report).layer(service.paywall(["$0.01"])?));

    let (status, offer) = fondaco_tests::Client::new(listen(app).await).fetch("/report").await;
    assert_eq!((status, &offer["accepts"][0]["maxAmountRequired"]), (402, &json!("10000")));
    Ok(())
}
