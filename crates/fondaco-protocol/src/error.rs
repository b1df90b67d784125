//! Why a request was refused.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Value, json};

/// The kinds of refusal. Each binding maps them to its own codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The body is not JSON.
    Parse,
    /// The body is JSON, but not a request.
    InvalidRequest,
    /// There is no such operation.
    MethodNotFound,
    /// A parameter is missing or wrong.
    InvalidParams,
    /// The request is over a size limit.
    TooLarge,
    /// The request took too long to arrive.
    RequestTimeout,
    /// The request may not be made from where it came.
    Forbidden,
    /// The server cannot take the request now. The same request may be sent again.
    Unavailable,
    /// A fault in the server. The cause is in its log.
    Internal,
    /// The task does not exist, or is not the caller's.
    TaskNotFound,
    /// The task has already ended.
    TaskNotCancelable,
    /// The agent calls no webhooks.
    PushNotificationNotSupported,
    /// The operation cannot be done, or not on a task in this state.
    UnsupportedOperation,
    /// The body or a part has a media type that is not taken.
    ContentTypeNotSupported,
    /// The caller has not activated an extension that the agent needs.
    ExtensionSupportRequired,
    /// The server does not speak this version of A2A.
    VersionNotSupported,
}

impl ErrorKind {
    /// The JSON-RPC error code.
    pub fn code(self) -> i32 {
        self.names().0
    }

    /// The `reason` of the error's `google.rpc.ErrorInfo`.
    pub fn reason(self) -> &'static str {
        self.names().1
    }

    /// The kind that another server means by an `ErrorInfo` reason, or else by a JSON-RPC code.
    pub fn identify(reason: Option<&str>, code: Option<i64>) -> Option<Self> {
        use ErrorKind::*;
        // Of those that share a code, the specification's own comes first.
        let kinds = [
            Parse,
            InvalidRequest,
            MethodNotFound,
            InvalidParams,
            Internal,
            TaskNotFound,
            TaskNotCancelable,
            PushNotificationNotSupported,
            UnsupportedOperation,
            ContentTypeNotSupported,
            ExtensionSupportRequired,
            VersionNotSupported,
            TooLarge,
            RequestTimeout,
            Forbidden,
            Unavailable,
        ];
        let by_code = kinds.into_iter().find(|kind| Some(kind.code().into()) == code);
        kinds.into_iter().find(|kind| Some(kind.reason()) == reason).or(by_code)
    }

    /// The status in HTTP+JSON.
    pub fn http_status(self) -> u16 {
        match self {
            Self::Forbidden => 403,
            Self::MethodNotFound | Self::TaskNotFound => 404,
            Self::RequestTimeout => 408,
            Self::TooLarge => 413,
            Self::Internal => 500,
            Self::Unavailable => 503,
            _ => 400,
        }
    }

    /// The number and the name of the gRPC status.
    pub fn grpc_status(self) -> (i32, &'static str) {
        match self {
            Self::Parse | Self::InvalidRequest | Self::InvalidParams | Self::ContentTypeNotSupported => {
                (3, "INVALID_ARGUMENT")
            }
            Self::RequestTimeout => (4, "DEADLINE_EXCEEDED"),
            Self::TaskNotFound => (5, "NOT_FOUND"),
            Self::Forbidden => (7, "PERMISSION_DENIED"),
            Self::TooLarge => (8, "RESOURCE_EXHAUSTED"),
            Self::TaskNotCancelable
            | Self::PushNotificationNotSupported
            | Self::UnsupportedOperation
            | Self::ExtensionSupportRequired
            | Self::VersionNotSupported => (9, "FAILED_PRECONDITION"),
            Self::MethodNotFound => (12, "UNIMPLEMENTED"),
            Self::Internal => (13, "INTERNAL"),
            Self::Unavailable => (14, "UNAVAILABLE"),
        }
    }

    fn names(self) -> (i32, &'static str) {
        match self {
            Self::Parse => (-32700, "JSON_PARSE"),
            Self::InvalidRequest => (-32600, "INVALID_REQUEST"),
            Self::MethodNotFound => (-32601, "METHOD_NOT_FOUND"),
            Self::InvalidParams => (-32602, "INVALID_PARAMS"),
            Self::TooLarge => (-32600, "TOO_LARGE"),
            Self::RequestTimeout => (-32600, "REQUEST_TIMEOUT"),
            Self::Forbidden => (-32600, "FORBIDDEN"),
            Self::Unavailable => (-32603, "UNAVAILABLE"),
            Self::Internal => (-32603, "INTERNAL"),
            Self::TaskNotFound => (-32001, "TASK_NOT_FOUND"),
            Self::TaskNotCancelable => (-32002, "TASK_NOT_CANCELABLE"),
            Self::PushNotificationNotSupported => (-32003, "PUSH_NOTIFICATION_NOT_SUPPORTED"),
            Self::UnsupportedOperation => (-32004, "UNSUPPORTED_OPERATION"),
            Self::ContentTypeNotSupported => (-32005, "CONTENT_TYPE_NOT_SUPPORTED"),
            Self::ExtensionSupportRequired => (-32008, "EXTENSION_SUPPORT_REQUIRED"),
            Self::VersionNotSupported => (-32009, "VERSION_NOT_SUPPORTED"),
        }
    }
}

/// A wrong field of a request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct FieldViolation {
    /// The path, such as `message.parts[0].raw`.
    pub field: String,
    /// What is wrong with it.
    pub description: String,
}

/// A refusal. All of it may be shown to the caller.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct Error {
    /// The kind.
    pub kind: ErrorKind,
    /// The cause, for people.
    pub message: Cow<'static, str>,
    /// The wrong fields, if any.
    pub violations: Vec<FieldViolation>,
}

impl Error {
    /// A refusal of this kind.
    pub fn new(kind: ErrorKind, message: impl Into<Cow<'static, str>>) -> Self {
        Self { kind, message: message.into(), violations: Vec::new() }
    }

    /// One wrong parameter.
    pub fn invalid(field: impl Into<String>, description: impl Into<String>) -> Self {
        Self::violating(vec![FieldViolation { field: field.into(), description: description.into() }])
    }

    /// Several wrong parameters.
    pub fn violating(mut violations: Vec<FieldViolation>) -> Self {
        // Parsers quote what they could not read, and that can be megabytes.
        for text in violations.iter_mut().flat_map(|violation| [&mut violation.field, &mut violation.description]) {
            text.truncate(text.floor_char_boundary(1000));
        }
        let causes: Vec<_> = violations.iter().map(|v| format!("{}: {}", v.field, v.description)).collect();
        Self { violations, ..Self::new(ErrorKind::InvalidParams, causes.join("; ")) }
    }

    /// The answer for a task that does not exist and for one that is somebody else's.
    pub fn task_not_found() -> Self {
        Self::new(ErrorKind::TaskNotFound, "Task not found")
    }

    /// The specification's error details: `google.rpc` objects in their JSON form.
    pub fn details(&self) -> Vec<Value> {
        let mut details = vec![json!({
            "@type": "type.googleapis.com/google.rpc.ErrorInfo",
            "reason": self.kind.reason(),
            "domain": "a2a-protocol.org",
        })];
        if !self.violations.is_empty() {
            details.push(
                json!({"@type": "type.googleapis.com/google.rpc.BadRequest", "fieldViolations": self.violations}),
            );
        }
        details
    }
}
