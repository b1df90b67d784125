//! Certificates and keys as people save them.

/// The text with each block on a line of its own. A reader passes over a block that follows a byte order mark, or a
/// file that was joined to it with no line break.
pub fn tidy_pem(saved: &[u8]) -> Vec<u8> {
    String::from_utf8_lossy(saved).replace("-----BEGIN", "\n-----BEGIN").into_bytes()
}
