//! Why a mandate is not accepted.

use std::fmt;

const CREDENTIAL: &str = "invalid_credential";
const MANDATE: &str = "invalid_mandate";
const UNRESOLVED: &str = "unresolved_constraint";

/// A detail may quote the token, which is a stranger's text.
const MAX_DETAIL: usize = 200;

/// Why a mandate is not accepted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// One of the errors that AP2 has for receipts.
    pub error: &'static str,
    /// Our own code, which is finer.
    pub reason: &'static str,
    /// For people. It may be shown to the buyer.
    pub detail: String,
}

impl Refusal {
    fn new(error: &'static str, reason: &'static str, detail: &str) -> Self {
        Self { error, reason, detail: detail.chars().filter(|it| !it.is_control()).take(MAX_DETAIL).collect() }
    }

    /// `mandate_mismatch`: it was made for another verifier, challenge or purchase.
    pub fn mismatch(detail: &str) -> Self {
        Self::new(MANDATE, "mandate_mismatch", detail)
    }

    pub(super) fn malformed(detail: &str) -> Self {
        Self::new(CREDENTIAL, "mandate_malformed", detail)
    }

    pub(super) fn altered(detail: &str) -> Self {
        Self::new(CREDENTIAL, "mandate_altered", detail)
    }

    pub(super) fn untrusted(detail: &str) -> Self {
        Self::new(CREDENTIAL, "mandate_untrusted", detail)
    }

    pub(super) fn expired(detail: &str) -> Self {
        Self::new(CREDENTIAL, "mandate_expired", detail)
    }

    pub(super) fn early(detail: &str) -> Self {
        Self::new(CREDENTIAL, "mandate_not_yet_valid", detail)
    }

    pub(super) fn unknown(detail: &str) -> Self {
        Self::new(UNRESOLVED, "mandate_unknown_constraint", detail)
    }

    pub(super) fn withheld(detail: &str) -> Self {
        Self::new(UNRESOLVED, "mandate_withheld_constraint", detail)
    }

    pub(super) fn no_checkout(detail: &str) -> Self {
        Self::new(UNRESOLVED, "mandate_checkout_missing", detail)
    }

    pub(super) fn violated(detail: &str) -> Self {
        Self::new(MANDATE, "mandate_constraint_violated", detail)
    }

    pub(super) fn over_limit(reason: &'static str, detail: &str) -> Self {
        Self::new(MANDATE, reason, detail)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.detail)
    }
}

impl std::error::Error for Refusal {}
