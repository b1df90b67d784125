//! Why a receiver may refuse what a sender sends.

use std::fmt::Display;

use serde_json::Value;

/// The most that one pair of schemas reports.
const MAX_FLAWS: usize = 16;
/// The most characters that are quoted of a value.
const MAX_QUOTE: usize = 60;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::contracts) struct Flaw {
    /// From the value being compared, such as `.lines[].amount`, so that it holds wherever that value occurs.
    steps: String,
    pub(in crate::contracts) reason: String,
    pub(in crate::contracts) is_unjudged: bool,
}

impl Flaw {
    /// It is empty for the whole value.
    pub(in crate::contracts) fn path(&self) -> &str {
        self.steps.strip_prefix('.').unwrap_or(&self.steps)
    }
}

#[derive(Clone, Debug, Default)]
#[must_use]
pub(super) struct Flaws(pub(super) Vec<Flaw>);

impl Flaws {
    pub(super) const NONE: Self = Self(Vec::new());

    pub(super) fn incompatible(reason: impl Into<String>) -> Self {
        Self(vec![Flaw { steps: String::new(), reason: reason.into(), is_unjudged: false }])
    }

    pub(super) fn unjudged(keyword: &str, why: impl Display) -> Self {
        Self(vec![Flaw { steps: String::new(), reason: format!("cannot judge `{keyword}`: {why}"), is_unjudged: true }])
    }

    pub(super) fn malformed(keyword: &str) -> Self {
        Self::unjudged(keyword, "its value is not what JSON Schema allows")
    }

    /// For a sender that does not promise what a keyword of the receiver asks.
    pub(super) fn unless(promised: bool, keyword: &str, asked: &Value) -> Self {
        if promised {
            return Self::NONE;
        }
        Self::incompatible(format!("the receiver has `{keyword}` {}, and the sender does not keep to it", quote(asked)))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn add(&mut self, more: Self) {
        for flaw in more.0 {
            if self.0.len() < MAX_FLAWS && !self.0.contains(&flaw) {
                self.0.push(flaw);
            }
        }
    }

    pub(super) fn in_field(self, name: &str) -> Self {
        self.under(format_args!(".{name}"))
    }

    pub(super) fn under(mut self, step: impl Display) -> Self {
        for flaw in &mut self.0 {
            flaw.steps = format!("{step}{}", flaw.steps);
        }
        self
    }

    /// For flaws that are real only if a pattern matches a name, or fails to.
    pub(super) fn if_pattern_applies(self) -> Self {
        if self.is_empty() { self } else { Self::unjudged("patternProperties", "patterns are compared, never run") }
    }
}

pub(super) fn quote(value: &Value) -> String {
    let mut text = value.to_string();
    if let Some((end, _)) = text.char_indices().nth(MAX_QUOTE) {
        text.replace_range(end.., "…");
    }
    text
}
