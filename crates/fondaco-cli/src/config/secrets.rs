//! Values that may be written as `env:NAME` or `file:PATH`.

use std::path::Path;

/// Remembers which variables held secrets, so that child processes do not inherit them.
#[derive(Default)]
pub(crate) struct Secrets {
    variables: Vec<String>,
}

impl Secrets {
    pub(crate) fn resolve(&mut self, written: &str, folder: &Path) -> Result<String, String> {
        let value = match written.split_once(':') {
            Some(("env", name)) => {
                self.variables.push(name.into());
                std::env::var(name).map_err(|_| format!("the variable {name} is not set to text"))?
            }
            Some(("file", path)) => {
                std::fs::read_to_string(folder.join(path)).map_err(|error| format!("{path}: {error}"))?
            }
            _ => return Ok(written.into()),
        };
        Ok(value.trim_start_matches('\u{feff}').trim().into())
    }

    pub(crate) fn variables(&self) -> &[String] {
        &self.variables
    }
}
