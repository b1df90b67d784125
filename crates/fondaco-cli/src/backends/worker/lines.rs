//! The JSON lines between the server and a worker. `docs/workers.md` describes them.

use fondaco::{
    Artifact, Json, Message, Part, Result, Turn,
    mesh::Limit,
    pay::{Money, Receipt},
    protocol::Metadata,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(super) const VERSION: u32 = 1;

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(super) enum ToWorker<'a> {
    Turn {
        turn: u64,
        skill: &'a str,
        message: &'a Message,
        #[serde(skip_serializing_if = "Option::is_none")]
        input: Option<Json>,
        number: u32,
        history: &'a [Message],
        #[serde(skip_serializing_if = "Option::is_none")]
        saved: Option<Json>,
        caller: Caller<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        receipt: Option<Box<Receipt>>,
        conversation: String,
        key: String,
        metadata: &'a Metadata,
        accepted_output_modes: &'a [String],
        extensions: &'a [String],
    },
    Cancel {
        turn: u64,
    },
    Answer {
        turn: u64,
        request: u64,
        value: Json,
    },
    Ping,
}

/// Who a turn is for, as backends are told.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::backends) struct Caller<'a> {
    tenant: &'a str,
    owner: &'a str,
    values: &'a Metadata,
    trusted_peer: bool,
}

impl<'a> Caller<'a> {
    pub(in crate::backends) fn of(turn: &'a Turn) -> Self {
        Self {
            tenant: turn.tenant(),
            owner: turn.owner(),
            values: turn.caller_values(),
            trusted_peer: turn.is_from_trusted_peer(),
        }
    }
}

impl<'a> ToWorker<'a> {
    pub(super) fn turn(id: u64, skill: &'a str, turn: &'a Turn) -> Result<Self> {
        Ok(Self::Turn {
            turn: id,
            skill,
            message: turn.message(),
            input: turn.input()?.map(|json| json.parse()).transpose()?,
            number: turn.number(),
            history: turn.history(),
            saved: turn.saved()?,
            caller: Caller::of(turn),
            receipt: turn.receipt().map(Box::new),
            conversation: turn.conversation_key(),
            key: turn.key(),
            metadata: turn.request_metadata(),
            accepted_output_modes: turn.accepted_output_modes(),
            extensions: turn.extensions(),
        })
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut line = Vec::with_capacity(1024);
        serde_json::to_writer(&mut line, self).expect("the model is JSON, and a Vec takes any write");
        line.push(b'\n');
        line
    }
}

/// A worker's first line.
#[derive(Deserialize)]
pub(super) struct Ready {
    pub(super) version: u32,
    #[serde(default)]
    pub(super) skills: Vec<Declared>,
}

/// A skill as its worker describes it.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Declared {
    pub(super) id: String,
    pub(super) name: Option<String>,
    pub(super) description: Option<String>,
    pub(super) tags: Option<Vec<String>>,
    pub(super) examples: Option<Vec<String>>,
    pub(super) input_modes: Option<Vec<String>>,
    pub(super) output_modes: Option<Vec<String>>,
    pub(super) input_schema: Option<Value>,
    pub(super) output_schema: Option<Value>,
    pub(super) replies: bool,
    pub(super) safe_to_repeat: bool,
}

/// Any later line. It is flat, since serde reads a tagged enum through a buffer that would round numbers.
#[derive(Deserialize)]
pub(super) struct FromWorker {
    #[serde(rename = "type")]
    pub(super) kind: Kind,
    #[serde(default)]
    pub(super) turn: u64,
    #[serde(default)]
    pub(super) parts: Vec<Part>,
    pub(super) artifact: Option<Box<Artifact>>,
    #[serde(default)]
    pub(super) last: bool,
    #[serde(default)]
    pub(super) metadata: Metadata,
    pub(super) saved: Option<Json>,
    #[serde(default)]
    pub(super) text: String,
    #[serde(default)]
    pub(super) request: u64,
    #[serde(default)]
    pub(super) unit: String,
    #[serde(default)]
    pub(super) count: u64,
    /// Of a remote, or of a step.
    #[serde(default)]
    pub(super) name: String,
    pub(super) input: Option<Json>,
    #[serde(default)]
    pub(super) decision: String,
    #[serde(default)]
    pub(super) cost: Money,
    /// The limit that stopped a call, if that is the skill's error.
    pub(super) limit: Option<Box<Limit>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Kind {
    Pong,
    Log,
    Write,
    Append,
    Put,
    Progress,
    Usage,
    ContextHistory,
    Artifacts,
    Call,
    DropCall,
    Step,
    Allowance,
    // Those from here on end the turn.
    Complete,
    Reply,
    Ask,
    AskForAuth,
    Reject,
    Fail,
    Error,
}

impl FromWorker {
    pub(super) fn ends_turn(&self) -> bool {
        self.kind as u8 >= Kind::Complete as u8
    }

    pub(super) fn into_message(self) -> Message {
        let mut message = Message::agent(self.parts);
        message.metadata = self.metadata;
        message
    }
}

/// The numbers in a line that cannot be read, among which may be that of the turn that it was meant for.
pub(super) fn numbers_in(line: &[u8]) -> impl Iterator<Item = u64> {
    line.split(|byte| !byte.is_ascii_digit()).filter_map(|digits| str::from_utf8(digits).ok()?.parse().ok())
}
