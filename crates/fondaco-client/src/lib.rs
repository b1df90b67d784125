//! Discover and call any A2A agent, in 1.0 or 0.3, over JSON-RPC, HTTP+JSON or gRPC.
//!
//! ```no_run
//! # async fn example() -> Result<(), fondaco_client::Error> {
//! let agent = fondaco_client::Client::new().discover("http://127.0.0.1:3002").await?;
//! println!("{}", agent.send(fondaco_client::message("hello")).await?.text());
//! # Ok(()) }
//! ```

mod agent;
mod client;
mod dids;
mod discovery;
mod error;
mod escort;
mod execute;
#[cfg(feature = "iroh")]
pub mod iroh;
pub mod outbound;
mod paying;
mod provenance;
mod spent;
mod stream;
mod wallet;
mod wire;

pub use agent::{RemoteAgent, Sent, message};
pub use client::{Client, ClientBuilder};
pub use dids::Dids;
pub use error::{Error, Refusal};
pub use escort::Escort;
pub use execute::Execute;
pub use http;
pub use outbound::{Destination, Outbound};
pub use paying::{Paying, offer_of, receipt_of};
pub use provenance::Provenance;
pub use stream::EventStream;
pub use wallet::Wallet;
pub use wire::Binding;
