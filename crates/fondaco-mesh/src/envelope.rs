//! What a caller says of where a call comes from, and of what it may use up.

use std::time::Duration;

use fondaco_identity::{PublicKey, Signer};
use fondaco_pay::Money;
use fondaco_protocol::{Micros, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    Fault, Limit,
    token::{self, Token},
    units::{CURRENCY, read_amount, read_duration, write_budget, write_duration},
};

const KIND: &str = "agboss-mesh";
/// The most hops that an envelope can list.
pub const LONGEST_CHAIN: usize = 64;
const LONGEST_TEXT: usize = 500;
const LIFETIME: Duration = Duration::from_mins(1);
const LONGEST_LIFETIME: Duration = Duration::from_mins(5);
/// How far two clocks may differ.
const SKEW: Duration = Duration::from_secs(30);

/// An envelope's claims.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Envelope {
    /// The calling application.
    pub issuer: String,
    /// The application that is called.
    pub audience: Option<String>,
    /// The run and the step that make the call.
    pub origin: Origin,
    /// The first caller first, and the issuer last.
    pub chain: Vec<Hop>,
    /// The dollars that the call may cost, with all that it leads to.
    pub budget: Option<Money>,
    /// The time that it may take.
    pub deadline: Option<Duration>,
}

/// The run that makes a call.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Origin {
    /// The outermost run within the calling application.
    pub root_execution_id: String,
    /// The run itself.
    pub execution_id: String,
    /// Its skill.
    pub workflow: Workflow,
    /// The call within it.
    pub step: CallingStep,
}

/// A skill.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Workflow {
    /// Its id.
    pub name: String,
    /// Its agent's version. Some senders write a number.
    #[serde(default)]
    pub version: Value,
}

/// One call of a run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CallingStep {
    /// The name under which the remote agent is declared.
    pub component: String,
    /// The same each time that the call is made.
    pub idempotency_key: String,
}

/// One run in a chain of calls.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hop {
    /// The agent.
    pub application: String,
    /// The skill.
    #[serde(alias = "skill")]
    pub start: String,
    /// The run.
    pub execution_id: String,
}

impl Hop {
    /// The limit that a call to this skill would pass at the end of `chain`, if it would pass one.
    pub fn limit_after(chain: &[Self], application: &str, start: &str, max_hops: usize) -> Option<Limit> {
        let details = || json!({"entry": {"application": application, "start": start}, "chain": chain});
        if chain.iter().any(|hop| hop.application == application && hop.start == start) {
            return Some(Limit { code: Limit::LOOP.into(), details: details() });
        }
        (chain.len() >= max_hops).then(|| {
            let mut details = details();
            (details["maxMeshHops"], details["hops"]) = (max_hops.into(), (chain.len() + 1).into());
            Limit { code: Limit::HOPS.into(), details }
        })
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Claims {
    schema: u32,
    issuer: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    audience: Option<String>,
    origin: Origin,
    call_chain: Vec<Hop>,
    issued_at: Option<Timestamp>,
    expires_in: Option<String>,
    body_hash: Option<String>,
    /// These two are read loosely, so that a wrong one gets its own code.
    #[serde(skip_serializing_if = "Option::is_none")]
    budget: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    deadline: Option<Value>,
}

impl Envelope {
    /// Signs it for one request, and for the next minute.
    pub async fn seal(self, body_hash: String, signer: &dyn Signer) -> fondaco_identity::Result<String> {
        let claims = Claims {
            schema: 1,
            issuer: self.issuer,
            audience: self.audience,
            origin: self.origin,
            call_chain: self.chain,
            issued_at: Some(Micros::now().into()),
            expires_in: Some(write_duration(LIFETIME)),
            body_hash: Some(body_hash),
            budget: self.budget.map(|budget| json!({"remaining": write_budget(budget), "currency": CURRENCY})),
            deadline: self.deadline.map(|time| json!({"remaining": write_duration(time)})),
        };
        token::sign(KIND, &claims, signer).await
    }
}

/// An envelope that is well formed. Nothing in it has been verified.
pub struct Shown {
    /// What it says.
    pub envelope: Envelope,
    token: Token,
    issued: Option<Micros>,
    lifetime: Option<Duration>,
    body_hash: Option<String>,
}

impl Shown {
    /// Reads a compact JWS.
    pub fn read(text: &str) -> Result<Self, Fault> {
        let (token, claims): (_, Claims) = Token::read(text, KIND)?;
        let Claims { schema, issuer, audience, origin, call_chain: chain, issued_at, expires_in, body_hash, .. } =
            claims;
        if schema != 1 {
            return Err(Fault::Malformed("its schema is not 1".into()));
        }
        if chain.len() > LONGEST_CHAIN {
            return Err(Fault::ChainTooLong);
        }
        let Origin { root_execution_id, execution_id, workflow, step } = &origin;
        let own = [&issuer, root_execution_id, execution_id, &workflow.name, &step.component, &step.idempotency_key];
        let is_wrong = |text: &String| text.is_empty() || text.chars().count() > LONGEST_TEXT;
        if chain.iter().flat_map(|hop| [&hop.application, &hop.start, &hop.execution_id]).chain(own).any(is_wrong) {
            return Err(Fault::Malformed(format!("a name has 1 to {LONGEST_TEXT} characters")));
        }
        let dollars = |it: Value| read_amount(it["remaining"].as_str().filter(|_| it["currency"] == CURRENCY)?);
        let budget = claims.budget.map(|it| dollars(it).ok_or(Fault::BadBudget)).transpose()?;
        let time = |it: Value| read_duration(it["remaining"].as_str()?);
        let deadline = claims.deadline.map(|it| time(it).ok_or(Fault::BadDeadline)).transpose()?;
        Ok(Self {
            envelope: Envelope { issuer, audience, origin, chain, budget, deadline },
            token,
            issued: issued_at.map(|time| time.earliest_moment()),
            lifetime: expires_in.as_deref().and_then(read_duration),
            body_hash,
        })
    }

    /// Whether it claims a signature.
    pub fn is_signed(&self) -> bool {
        self.token.is_signed()
    }

    /// Whether that signature is this key's.
    pub fn is_signed_by(&self, key: &PublicKey) -> bool {
        self.token.is_signed_by(key)
    }

    /// What makes it the one that it is, whatever the spelling of its signature.
    pub fn identity(&self) -> &str {
        &self.token.signed
    }

    /// Checks that it is for this request and for now. Gives the time from which no server can take it.
    pub fn check_use(&self, body_hash: &str, now: Micros) -> Result<Micros, Fault> {
        let (issued, lifetime) = self.issued.zip(self.lifetime).ok_or(Fault::Expired)?;
        if lifetime > LONGEST_LIFETIME {
            return Err(Fault::LivesTooLong);
        }
        let last = issued.plus(lifetime + SKEW);
        if !(issued.minus(SKEW)..=last).contains(&now) {
            return Err(Fault::Expired);
        }
        if self.body_hash.as_deref() == Some(body_hash) { Ok(last.plus(SKEW)) } else { Err(Fault::OtherBody) }
    }
}
