//! Values that may be written as `env:NAME` or `file:PATH`. After `text:`, a value stands for itself.

use std::{
    env::VarError,
    path::{Path, PathBuf},
};

/// The variable that `written` is read from, if it is.
pub fn variable_of(written: &str) -> Option<&str> {
    written.strip_prefix("env:")
}

/// The value, without the space around it if it is read from elsewhere. A path starts at `folder`.
pub fn resolve(written: &str, folder: &Path) -> Result<String, String> {
    let value = match (variable_of(written), written.strip_prefix("file:")) {
        (Some(name), _) => std::env::var(name).map_err(|error| match error {
            VarError::NotPresent => format!("the variable {} is not set", shown(name)),
            VarError::NotUnicode(_) => format!("the variable {} is not UTF-8", shown(name)),
        })?,
        (_, Some(path)) => {
            std::fs::read_to_string(locate(folder, path)).map_err(|error| format!("{}: {error}", shown(path)))?
        }
        _ if looks_like_a_reference(written) => {
            return Err("to read the value from elsewhere, write env:NAME or file:PATH, in lower case; to use it as it is, write text: before it".into());
        }
        _ => return Ok(written.strip_prefix("text:").unwrap_or(written).into()),
    };
    Ok(value.trim_start_matches('\u{feff}').trim().into())
}

/// Such as `ENV:KEY` or `${KEY}`, which would make a secret that anyone can guess.
fn looks_like_a_reference(written: &str) -> bool {
    let written = written.trim();
    let is_name = |name: &str| {
        name.starts_with(|it: char| !it.is_ascii_digit())
            && name.chars().all(|it| it.is_ascii_uppercase() || it.is_ascii_digit() || it == '_')
    };
    let is_prefix = |(prefix, _): (&str, &str)| ["env", "file"].contains(&&*prefix.trim_end().to_lowercase());
    written.split_once(':').is_some_and(is_prefix)
        || written.strip_prefix('$').is_some_and(|rest| is_name(rest) || rest.starts_with('{') && rest.ends_with('}'))
}

/// Where a path that someone wrote leads: from their home if it starts with `~`, and otherwise from `folder`.
pub fn locate(folder: &Path, written: impl AsRef<Path>) -> PathBuf {
    let at_home = written.as_ref().strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    at_home.unwrap_or_else(|| folder.join(written))
}

/// The name of a variable or a file for a message, unless it looks like a key that was written in its place.
pub fn shown(name: &str) -> &str {
    let is_key = name.split(|it: char| !it.is_ascii_alphanumeric()).any(|word| word.len() >= 32);
    if is_key { "(a name that looks like a secret)" } else { name }
}
