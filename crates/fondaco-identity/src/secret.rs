//! Values that may be written as `env:NAME` or `file:PATH`. After `text:`, a value stands for itself.

use std::path::Path;

/// The variable that `written` is read from, if it is.
pub fn variable_of(written: &str) -> Option<&str> {
    written.strip_prefix("env:")
}

/// The value, without the space around it if it is read from elsewhere. A path starts at `folder`.
pub fn resolve(written: &str, folder: &Path) -> Result<String, String> {
    let value = match (variable_of(written), written.strip_prefix("file:")) {
        (Some(name), _) => {
            std::env::var(name).map_err(|_| format!("the variable {} is not set to text", shown(name)))?
        }
        (_, Some(path)) => {
            std::fs::read_to_string(folder.join(path)).map_err(|error| format!("{}: {error}", shown(path)))?
        }
        _ => return Ok(written.strip_prefix("text:").unwrap_or(written).into()),
    };
    Ok(value.trim_start_matches('\u{feff}').trim().into())
}

/// The name of a variable or a file for a message, unless it looks like a key that was written in its place.
pub fn shown(name: &str) -> &str {
    let is_key = name.split(|it: char| !it.is_ascii_alphanumeric()).any(|word| word.len() >= 32);
    if is_key { "(a name that looks like a secret)" } else { name }
}
