//! Why a call to a remote agent gave no output.

use fondaco_mesh::{Limit, Outcome, Status};

/// Why a call gave no output. Returned from a skill, a limit is passed on to the caller, and any other goes to the log.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CallError {
    /// A loop, too many hops, the budget or the deadline stopped it, here or further down.
    #[error("{}", .0.words().unwrap_or_default())]
    Limit(Limit),
    /// Anything else.
    #[error("{code}: {message}")]
    Failed {
        /// Such as `dto.invalid`, `run.failed` or `a2a.unreachable`.
        code: String,
        /// The cause. It can hold the remote's own words.
        message: String,
    },
}

impl CallError {
    /// A failure with this code.
    pub fn new(code: &str, message: impl ToString) -> Self {
        Self::Failed { code: code.into(), message: message.to_string() }
    }

    /// Its dotted code.
    pub fn code(&self) -> &str {
        let (Self::Limit(Limit { code, .. }) | Self::Failed { code, .. }) = self;
        code
    }

    pub(super) fn limit(code: &str) -> Self {
        Self::Limit(Limit::new(code))
    }

    pub(super) fn cancelled() -> Self {
        Self::new("run.cancelled", "the call was canceled")
    }

    pub(super) fn status(&self) -> Status {
        match self {
            Self::Limit(_) => Status::Limited,
            _ if self.code() == "run.cancelled" => Status::Cancelled,
            _ => Status::Failed,
        }
    }

    /// For a run that has not finished.
    pub(super) fn of_outcome(outcome: Outcome) -> Self {
        let limit = Limit { code: outcome.code.unwrap_or("run.failed".into()), details: outcome.details };
        match outcome.status {
            _ if limit.words().is_some() => Self::Limit(limit),
            Status::Cancelled => Self::cancelled(),
            Status::Paused | Status::Running => {
                Self::new("run.paused", "the remote wants an answer, which a typed call cannot give")
            }
            _ => Self::new(&limit.code[..limit.code.floor_char_boundary(100)], outcome.error.unwrap_or_default()),
        }
    }
}

impl From<&fondaco_client::Error> for CallError {
    fn from(error: &fondaco_client::Error) -> Self {
        use fondaco_client::Error;
        let code = match error {
            Error::Refused(refusal) => {
                let of_mesh =
                    refusal.wire_code.as_deref().filter(|code| code.starts_with("mesh.") && code.len() <= 100);
                of_mesh.or(refusal.rejection()).unwrap_or("a2a.refused")
            }
            Error::Unreachable(_) => "a2a.unreachable",
            Error::Lost(_) | Error::TimedOut(_) => "a2a.lost",
            Error::Unpaid(_) => "payment.unpaid",
            _ => "a2a.unusable",
        };
        Self::new(code, error)
    }
}
