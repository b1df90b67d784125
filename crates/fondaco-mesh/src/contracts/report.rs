//! What the check found.

use std::fmt;

use serde::{Serialize, Serializer};

/// The outcome of a check.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Report {
    /// How many applications were given, without the older snapshots.
    pub applications: usize,
    /// How many imports were compared with an export.
    pub contracts: usize,
    /// Errors and warnings. The same input gives the same order.
    pub problems: Vec<Problem>,
}

impl Report {
    /// Whether any problem is more than a warning.
    pub fn has_errors(&self) -> bool {
        self.problems.iter().any(|it| !it.is_warning)
    }
}

/// Something that is wrong, or that could not be shown to be right.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Problem {
    /// The rule.
    pub code: Code,
    /// The application that serves the skill.
    pub producer: Option<Box<str>>,
    /// The application that calls it, if the problem is about one.
    pub consumer: Option<Box<str>>,
    /// One line for people, which includes the path.
    pub message: String,
    /// The field, such as `lines[].amount`, or the place in a broken file. `None` stands for the whole.
    pub path: Option<Box<str>>,
    /// The consumer's snapshot, or else the producer's.
    pub file: Box<str>,
    /// The callers that are affected.
    pub blast_radius: Vec<Affected>,
    /// A warning does not fail the check.
    pub is_warning: bool,
}

/// A caller that a problem affects.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Affected {
    /// The consumer.
    pub application: String,
    /// The calling skill. It is empty if the import does not say who uses it.
    pub workflow: String,
    /// What makes the call in that skill.
    pub tool: String,
}

/// The rule that a problem is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Code {
    /// The producer does not export the skill.
    MissingTarget,
    /// One end may send what the other refuses.
    IncompatibleSchema,
    /// A snapshot or card cannot be read.
    SnapshotSchema,
    /// Several snapshots have one name.
    DuplicateApplication,
    /// An export's schema changed and its version did not.
    VersionNotBumped,
    /// An import names a finish that the export lacks.
    UnknownFinish,
    /// There is no snapshot of the producer.
    MissingSnapshot,
    /// The import is marked `foreign`, so it was not compared.
    ForeignImport,
    /// The schemas could be shown neither to agree nor to differ.
    Unjudged,
}

impl Code {
    /// The code as it is in a report, such as `federation.missing-target`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::MissingTarget => "federation.missing-target",
            Self::IncompatibleSchema => "federation.incompatible-schema",
            Self::SnapshotSchema => "federation.snapshot-schema",
            Self::DuplicateApplication => "federation.duplicate-application",
            Self::VersionNotBumped => "federation.version-not-bumped",
            Self::UnknownFinish => "federation.unknown-finish",
            Self::MissingSnapshot => "federation.missing-snapshot",
            Self::ForeignImport => "federation.foreign-import",
            Self::Unjudged => "federation.unjudged",
        }
    }
}

impl Problem {
    /// A `federation.snapshot-schema` error: `file` is missing, or does not hold what it should.
    pub fn unreadable(file: &str, reason: impl AsRef<str>) -> Self {
        Self::new(Code::SnapshotSchema, file, reason.as_ref())
    }

    pub(super) fn new(code: Code, file: &str, message: &str) -> Self {
        // A message quotes a stranger's text, and ends up on a terminal.
        let message = message.replace(char::is_control, " ");
        let (file, blast_radius) = (file.into(), Vec::new());
        Self { code, producer: None, consumer: None, message, path: None, file, blast_radius, is_warning: false }
    }

    pub(super) fn at(self, path: &str) -> Self {
        Self { path: (!path.is_empty()).then(|| path.into()), ..self }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.file.is_empty() {
            write!(f, "{}: ", self.file)?;
        }
        write!(f, "{} [{}]", self.message, self.code)
    }
}

impl std::error::Error for Problem {}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl Serialize for Code {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.serialize_str(self.as_str())
    }
}
