//! What a callee signs of what a call has cost.

use fondaco_identity::{PublicKey, Signer};
use fondaco_protocol::{Micros, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{
    Spend,
    token::{self, Token},
    units::CURRENCY,
};

const KIND: &str = "agboss-mesh-report";

/// A run report's claims.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    schema: u32,
    /// The application that was called.
    pub issuer: String,
    /// Its run.
    pub execution_id: String,
    /// What it has charged and spent.
    pub spend: Spend,
    /// That of the request.
    pub body_hash: String,
    issued_at: Option<Timestamp>,
}

impl Report {
    /// A report made now.
    pub fn new(issuer: String, execution_id: String, spend: Spend, body_hash: String) -> Self {
        Self { schema: 1, issuer, execution_id, spend, body_hash, issued_at: Some(Micros::now().into()) }
    }

    /// As a compact JWS.
    pub async fn sign(&self, signer: &dyn Signer) -> fondaco_identity::Result<String> {
        token::sign(KIND, self, signer).await
    }

    /// Reads one that is well formed, and gives the test of whether a key has signed it.
    pub fn read(text: &str) -> Option<(Self, impl Fn(&PublicKey) -> bool + Sync + use<>)> {
        let (token, report): (_, Self) = Token::read(text, KIND).ok()?;
        (report.schema == 1 && report.spend.currency == CURRENCY)
            .then_some((report, move |key: &PublicKey| token.is_signed_by(key)))
    }
}

/// What a task's metadata has under the extension.
#[derive(Default, Serialize, Deserialize)]
pub struct Reported {
    /// The signed report.
    pub report: Option<String>,
    /// What that says, for those who do not verify it.
    pub spend: Option<Spend>,
}
