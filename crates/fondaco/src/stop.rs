//! The ways in which a turn ends other than with a result.

use std::{error::Error, fmt};

use fondaco_protocol::{Message, TaskState};

use crate::mesh::{CallError, Limit};

/// What a skill returns when it may [`Stop`].
pub type Result<T = (), E = Stop> = std::result::Result<T, E>;

/// Ends a turn early: with a question, a rejection or a failure.
///
/// Any error converts into one with `?`. That fails the task; the error goes to the log and never to the caller.
pub struct Stop(pub(crate) Box<Reason>);

pub(crate) enum Reason {
    Said(TaskState, Message),
    Error(Box<dyn Error + Send + Sync>),
    /// The turn had already ended.
    Over,
}

impl Stop {
    /// Pauses the task until the caller answers. The answer starts a new turn.
    pub fn ask(question: impl Into<Message>) -> Self {
        Self::said(TaskState::InputRequired, question)
    }

    /// Pauses the task until the caller has authorised something and sends another message.
    pub fn ask_for_auth(request: impl Into<Message>) -> Self {
        Self::said(TaskState::AuthRequired, request)
    }

    /// Turns the task down, with a reason that the caller reads.
    pub fn reject(reason: impl Into<Message>) -> Self {
        Self::said(TaskState::Rejected, reason)
    }

    /// Fails the task, with a reason that the caller reads.
    pub fn fail(reason: impl Into<Message>) -> Self {
        Self::said(TaskState::Failed, reason)
    }

    pub(crate) fn over() -> Self {
        Self(Box::new(Reason::Over))
    }

    /// The limit that stopped a call, if that is the error.
    pub(crate) fn limit(&self) -> Option<&Limit> {
        let Reason::Error(error) = &*self.0 else { return None };
        match error.downcast_ref()? {
            CallError::Limit(limit) if limit.words().is_some() => Some(limit),
            _ => None,
        }
    }

    /// The same, with `secret` kept out of the log.
    pub(crate) fn redacting(self, secret: &str) -> Self {
        match *self.0 {
            Reason::Error(_) if !secret.is_empty() => format!("{self:?}").replace(secret, "its task").into(),
            _ => self,
        }
    }

    pub(crate) fn said(state: TaskState, message: impl Into<Message>) -> Self {
        Self(Box::new(Reason::Said(state, message.into())))
    }
}

impl<E: Into<Box<dyn Error + Send + Sync>>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self(Box::new(Reason::Error(error.into())))
    }
}

impl fmt::Debug for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.0 {
            Reason::Said(state, message) => write!(f, "{}: {}", state.name(), message.text()),
            Reason::Over => f.write_str("the turn is over"),
            Reason::Error(error) => {
                write!(f, "{error}")?;
                std::iter::successors(error.source(), |cause| (*cause).source())
                    .try_for_each(|cause| write!(f, ": {cause}"))
            }
        }
    }
}
