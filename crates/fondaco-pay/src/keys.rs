//! The names that x402 uses in A2A metadata and in HTTP.

/// The extension's URIs, of versions 0.1 and 0.2. Either activates it.
pub const EXTENSIONS: [&str; 2] = [
    "https://github.com/google-a2a/a2a-x402/v0.1",
    "https://github.com/google-agentic-commerce/a2a-x402/blob/main/spec/v0.2",
];

/// What all of its metadata keys start with.
pub const PREFIX: &str = "x402.";
/// Holds one of [`status`].
pub const STATUS: &str = "x402.payment.status";
/// Holds the seller's [`Offer`](crate::Offer).
pub const REQUIRED: &str = "x402.payment.required";
/// Holds the buyer's [`Payment`](crate::Payment).
pub const PAYLOAD: &str = "x402.payment.payload";
/// Holds the task's [`Receipt`](crate::Receipt)s.
pub const RECEIPTS: &str = "x402.payment.receipts";
/// Holds a [`Code`](crate::Code).
pub const ERROR: &str = "x402.payment.error";

/// The name of the artifact of a task that was paid for and then failed.
pub const FULFILLMENT_ARTIFACT: &str = "fulfillment-error";
/// Holds the cause, in that artifact's metadata.
pub const FULFILLMENT_ERROR: &str = "x402.fulfillment.error";
/// Holds `true`, in that artifact's metadata.
pub const FULFILLMENT_SETTLED: &str = "x402.fulfillment.settled";
/// Holds `owed`, `credited` or `review`, in the last status of a task whose payment may go back.
pub const REFUND: &str = "fondaco.refund";

/// The x402 extension under which a buyer gives a payment a secret id.
pub const IDENTIFIER: &str = "payment-identifier";

/// The key of a payment in an MCP call's `_meta`.
pub const MCP_PAYMENT: &str = "x402/payment";
/// The key of a receipt in an MCP result's `_meta`.
pub const MCP_RECEIPT: &str = "x402/payment-response";
/// The header of an offer.
pub const REQUIRED_HEADER: &str = "payment-required";
/// The headers of a payment, in version 2 and in version 1.
pub const PAYMENT_HEADERS: [&str; 2] = ["payment-signature", "x-payment"];
/// The headers of a receipt, in version 2 and in version 1.
pub const RECEIPT_HEADERS: [&str; 2] = ["payment-response", "x-payment-response"];

/// The values of [`STATUS`].
pub mod status {
    /// The seller makes an offer.
    pub const REQUIRED: &str = "payment-required";
    /// The buyer pays.
    pub const SUBMITTED: &str = "payment-submitted";
    /// The buyer declines.
    pub const REJECTED: &str = "payment-rejected";
    /// The payment is sound, and the money has not been seen to move.
    pub const VERIFIED: &str = "payment-verified";
    /// The money has moved.
    pub const COMPLETED: &str = "payment-completed";
    /// The payment was refused, or was not settled.
    pub const FAILED: &str = "payment-failed";
}
