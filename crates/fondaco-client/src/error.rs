//! Why a call failed.

use std::time::Duration;

use fondaco_protocol::ErrorKind;
use http::header::{HeaderMap, RETRY_AFTER};

/// Why a call failed. A task that fails is not an error: it comes back with its state.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The agent, or something in front of it, answered with an error.
    #[error("{0}")]
    Refused(Box<Refusal>),
    /// No connection was made, so nothing was sent.
    #[error("the agent cannot be reached: {0}")]
    Unreachable(String),
    /// The connection broke or fell silent. The agent may have got the request.
    #[error("the connection to the agent was lost: {0}")]
    Lost(String),
    /// The time that was allowed has passed. The agent may still be working.
    #[error("the agent did not answer within {0:?}")]
    TimedOut(Duration),
    /// What came back is not A2A, or is too large.
    #[error("the agent's answer cannot be used: {0}")]
    BadAnswer(String),
    /// A card or a key is not who it must be.
    #[error("{0}")]
    Untrusted(String),
    /// There is a price, and the wallet has signed nothing.
    #[error("not paid: {0}")]
    Unpaid(String),
    /// The call was not made: a URL or a header is wrong, or the agent offers no way to make it that is allowed.
    #[error("{0}")]
    Unusable(String),
}

/// An error as the agent gave it.
#[derive(Clone, Debug, Default, thiserror::Error)]
#[error("the agent refused ({}): {message}", self.label())]
#[non_exhaustive]
pub struct Refusal {
    /// The kind, if it is one that we know, on whatever binding.
    pub kind: Option<ErrorKind>,
    /// The binding's own code: of JSON-RPC, HTTP or gRPC.
    pub code: Option<i64>,
    /// The agent's words.
    pub message: String,
    /// The dotted code that some agents give too, such as `a2a.caller-forbidden`.
    pub wire_code: Option<String>,
    /// The HTTP status. Over gRPC and iroh, a refusal of the caller has the one that it would have had on the other bindings.
    pub status: u16,
    /// The HTTP headers.
    pub headers: HeaderMap,
}

impl Refusal {
    /// `a2a.caller-rejected`, if the agent does not know the caller or does not let them in.
    pub fn rejection(&self) -> Option<&'static str> {
        let is_of_caller = matches!(self.status, 401 | 403) && self.kind != Some(ErrorKind::Forbidden);
        (is_of_caller || self.kind == Some(ErrorKind::EnvelopeRefused)).then_some("a2a.caller-rejected")
    }

    pub(crate) fn status_of(kind: Option<ErrorKind>, given: u16) -> u16 {
        let usual = kind.filter(|kind| given == 200 && *kind != ErrorKind::EnvelopeRefused).map(ErrorKind::http_status);
        usual.filter(|status| matches!(status, 401 | 403 | 429)).unwrap_or(given)
    }

    fn label(&self) -> String {
        if let Some(rejection) = self.rejection() {
            let detail = self.wire_code.as_deref().or(self.kind.map(ErrorKind::reason)).map(|code| format!(", {code}"));
            return format!("{rejection}, HTTP {}{}", self.status, detail.unwrap_or_default());
        }
        match (self.kind, self.code) {
            (Some(kind), _) => kind.reason().into(),
            (None, Some(code)) if self.status == 200 => format!("code {code}"),
            _ => format!("HTTP {}", self.status),
        }
    }
}

impl Error {
    /// The kind of a refusal.
    pub fn kind(&self) -> Option<ErrorKind> {
        if let Self::Refused(refusal) = self { refusal.kind } else { None }
    }

    /// Whether the same request might work in a moment.
    pub fn is_passing(&self) -> bool {
        match self {
            Self::Refused(refusal) => {
                matches!(refusal.status, 502..=504) || refusal.kind == Some(ErrorKind::Unavailable)
            }
            other => matches!(other, Self::Unreachable(_) | Self::Lost(_)),
        }
    }

    /// The last error of several tries, of which an earlier one may have reached the agent.
    pub(crate) fn after_a_try(self, may_have_arrived: bool) -> Self {
        match self {
            Self::Unreachable(cause) if may_have_arrived => Self::Lost(cause),
            other => other,
        }
    }

    /// The pause before another try: as the agent asks, within reason, or else longer each time.
    pub(crate) fn pause(&self, tries: u32) -> Duration {
        let asked = if let Self::Refused(refusal) = self { refusal.headers.get(RETRY_AFTER) } else { None };
        let asked = asked.and_then(|seconds| seconds.to_str().ok()?.parse().ok()).map(Duration::from_secs);
        let pause =
            asked.unwrap_or(Duration::from_millis(100) * 2_u32.saturating_pow(tries)).min(Duration::from_secs(5));
        pause.mul_f64(rand::random_range(1.0..1.25))
    }
}

impl From<fondaco_protocol::Error> for Error {
    fn from(error: fondaco_protocol::Error) -> Self {
        Self::BadAnswer(error.to_string())
    }
}
