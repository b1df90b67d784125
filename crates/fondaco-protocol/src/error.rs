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
    /// The caller has no credentials, or wrong ones.
    Unauthenticated,
    /// The caller is known, and may not do this.
    CallerForbidden,
    /// The request needs a signature, and has none or a wrong one.
    EnvelopeRefused,
    /// The caller has passed one of its own limits. The same request may be sent again later.
    RateLimited,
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

const INVALID_ARGUMENT: (i32, &str) = (3, "INVALID_ARGUMENT");
const PERMISSION_DENIED: (i32, &str) = (7, "PERMISSION_DENIED");
const RESOURCE_EXHAUSTED: (i32, &str) = (8, "RESOURCE_EXHAUSTED");
const FAILED_PRECONDITION: (i32, &str) = (9, "FAILED_PRECONDITION");
const UNAUTHENTICATED: (i32, &str) = (16, "UNAUTHENTICATED");

/// A kind, with its reason, its JSON-RPC code, its HTTP status and its gRPC status.
type Names = (ErrorKind, &'static str, i32, u16, (i32, &'static str));

/// Of those that share a code, the specification's own comes first.
const KINDS: &[Names] = {
    use ErrorKind::*;
    &[
        (Parse, "JSON_PARSE", -32700, 400, INVALID_ARGUMENT),
        (InvalidRequest, "INVALID_REQUEST", -32600, 400, INVALID_ARGUMENT),
        (MethodNotFound, "METHOD_NOT_FOUND", -32601, 404, (12, "UNIMPLEMENTED")),
        (InvalidParams, "INVALID_PARAMS", -32602, 400, INVALID_ARGUMENT),
        (Internal, "INTERNAL", -32603, 500, (13, "INTERNAL")),
        (TaskNotFound, "TASK_NOT_FOUND", -32001, 404, (5, "NOT_FOUND")),
        (TaskNotCancelable, "TASK_NOT_CANCELABLE", -32002, 400, FAILED_PRECONDITION),
        (PushNotificationNotSupported, "PUSH_NOTIFICATION_NOT_SUPPORTED", -32003, 400, FAILED_PRECONDITION),
        (UnsupportedOperation, "UNSUPPORTED_OPERATION", -32004, 400, FAILED_PRECONDITION),
        (ContentTypeNotSupported, "CONTENT_TYPE_NOT_SUPPORTED", -32005, 400, INVALID_ARGUMENT),
        (ExtensionSupportRequired, "EXTENSION_SUPPORT_REQUIRED", -32008, 400, FAILED_PRECONDITION),
        (VersionNotSupported, "VERSION_NOT_SUPPORTED", -32009, 400, FAILED_PRECONDITION),
        (TooLarge, "TOO_LARGE", -32600, 413, RESOURCE_EXHAUSTED),
        (RequestTimeout, "REQUEST_TIMEOUT", -32600, 408, (4, "DEADLINE_EXCEEDED")),
        (Forbidden, "FORBIDDEN", -32600, 403, PERMISSION_DENIED),
        (Unauthenticated, "CALLER_UNAUTHENTICATED", -32600, 401, UNAUTHENTICATED),
        (CallerForbidden, "CALLER_FORBIDDEN", -32600, 403, PERMISSION_DENIED),
        (EnvelopeRefused, "ENVELOPE_REFUSED", -32050, 401, UNAUTHENTICATED),
        (RateLimited, "RATE_LIMITED", -32603, 429, RESOURCE_EXHAUSTED),
        (Unavailable, "UNAVAILABLE", -32603, 503, (14, "UNAVAILABLE")),
    ]
};

impl ErrorKind {
    /// The `reason` of the error's `google.rpc.ErrorInfo`.
    pub fn reason(self) -> &'static str {
        self.names().1
    }

    /// The JSON-RPC error code.
    pub fn code(self) -> i32 {
        self.names().2
    }

    /// The status in HTTP+JSON.
    pub fn http_status(self) -> u16 {
        self.names().3
    }

    /// The number and the name of the gRPC status.
    pub fn grpc_status(self) -> (i32, &'static str) {
        self.names().4
    }

    fn wire_code(self) -> Option<&'static str> {
        match self {
            Self::Unauthenticated => Some("a2a.caller-unauthenticated"),
            Self::CallerForbidden => Some("a2a.caller-forbidden"),
            _ => None,
        }
    }

    /// The kind that another server means by an `ErrorInfo` reason, or else by a JSON-RPC code.
    pub fn identify(reason: Option<&str>, code: Option<i64>) -> Option<Self> {
        let by_code = KINDS.iter().find(|names| Some(names.2.into()) == code);
        KINDS.iter().find(|names| Some(names.1) == reason).or(by_code).map(|names| names.0)
    }

    fn names(self) -> &'static Names {
        KINDS.iter().find(|names| names.0 == self).expect("every kind has a row")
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
    /// A header to send with it, such as a challenge.
    pub header: Option<Box<(&'static str, String)>>,
    /// For a refusal of the caller or its envelope, the dotted code that the `ErrorInfo` has as `metadata.code`.
    pub wire_code: Option<&'static str>,
}

impl Error {
    /// A refusal of this kind.
    pub fn new(kind: ErrorKind, message: impl Into<Cow<'static, str>>) -> Self {
        Self { kind, message: message.into(), violations: Vec::new(), header: None, wire_code: kind.wire_code() }
    }

    /// The same, with a dotted code.
    #[must_use]
    pub fn with_code(self, code: &'static str) -> Self {
        Self { wire_code: Some(code), ..self }
    }

    /// The same, with a header.
    #[must_use]
    pub fn with_header(self, name: &'static str, value: impl Into<String>) -> Self {
        Self { header: Some(Box::new((name, value.into()))), ..self }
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
        if let Some(code) = self.wire_code {
            details[0]["metadata"] = json!({"code": code});
        }
        if !self.violations.is_empty() {
            details.push(
                json!({"@type": "type.googleapis.com/google.rpc.BadRequest", "fieldViolations": self.violations}),
            );
        }
        details
    }
}
