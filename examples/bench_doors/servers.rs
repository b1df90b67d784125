//! Fondaco, and what each transport costs with nothing behind it.

use std::sync::Arc;

use fondaco::{
    Agent, Identity, Iroh, Server, Skill, Turn,
    client::{
        Client,
        iroh::{ALPN, Address},
        message,
    },
    identity::Algorithm,
    mesh::{Mesh, Remote},
};
use iroh::{Endpoint, endpoint::presets::Minimal};
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock},
    service::RequestContext,
    transport::streamable_http_server::{
        StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
    },
};
use tokio::sync::OnceCell;

use crate::{LISTEN, Result, URL};

/// `front` calls `echo`, so one process has both sides of a hop.
pub(crate) async fn fondaco(store: &str) -> Result<()> {
    let [of_echo, of_front] = [(); 2].map(|()| Identity::generate(Algorithm::Ed25519));
    let mesh = Mesh::new().peer("echo", of_echo.did()).peer("front", of_front.did());
    let echo = Agent::new("echo").identity(of_echo).skill(Skill::new("echo", async |text: String| text));
    let signed = async |text: String, turn: Turn| turn.call::<String>("echo", &text).await;
    let unsigned = async |text: String| -> fondaco::Result<String> {
        static REMOTE: OnceCell<fondaco::client::RemoteAgent> = OnceCell::const_new();
        let remote = REMOTE.get_or_try_init(async || Client::new().discover(URL).await).await?;
        Ok(remote.send(message(text)).await?.text())
    };
    let front = Agent::new("front").identity(of_front).remote(Remote::new("echo", URL, "echo", "echo"));
    let front = front.skill(Skill::new("signed", signed)).skill(Skill::new("unsigned", unsigned));
    let server = Server::new().agent(echo).agent(front).mesh(mesh).iroh(Iroh::default());
    let listening = server.store(store).key_file(format!("{store}.keys")).bind(LISTEN).await?;
    println!("{}", listening.iroh_address().ok_or("no iroh")?);
    std::future::pending().await
}

pub(crate) async fn on_loopback() -> Result<Endpoint> {
    Ok(Endpoint::builder(Minimal)
        .alpns(vec![ALPN.into()])
        .clear_ip_transports()
        .bind_addr("127.0.0.1:0")?
        .bind()
        .await?)
}

pub(crate) async fn bare_iroh() -> Result<()> {
    let endpoint = on_loopback().await?;
    println!("{}", Address { endpoint: endpoint.addr(), discovery: None });
    let connection = endpoint.accept().await.ok_or("closed")?.await?;
    while let Ok((mut sending, mut receiving)) = connection.accept_bi().await {
        tokio::spawn(async move {
            sending.write_chunk(receiving.read_to_end(usize::MAX).await?.into()).await?;
            Result::Ok(sending.finish()?)
        });
    }
    std::future::pending().await
}

struct Echo;

impl ServerHandler for Echo {
    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> std::result::Result<CallToolResponse, ErrorData> {
        let text = request
            .arguments
            .and_then(|mut arguments| serde_json::from_value::<String>(arguments.remove("text")?).ok());
        Ok(CallToolResult::success(vec![ContentBlock::text(text.unwrap_or_default())]).into())
    }
}

pub(crate) async fn bare_mcp() -> Result<()> {
    let settings = StreamableHttpServerConfig::default()
        .with_max_request_body_bytes(usize::MAX)
        .with_legacy_session_mode(false)
        .with_json_response(true);
    let service = StreamableHttpService::new(|| Ok(Echo), Arc::new(NeverSessionManager::default()), settings);
    let listener = tokio::net::TcpListener::bind(LISTEN).await?;
    println!("{URL}");
    Ok(axum::serve(listener, axum::Router::new().route_service("/mcp", service)).await?)
}
