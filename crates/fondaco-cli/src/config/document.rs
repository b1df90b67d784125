//! A TOML file, and mistakes in it that name their line and key.

use std::{
    collections::BTreeMap,
    fmt::Display,
    io,
    path::{Path, PathBuf},
};

use anyhow::{Error, Result, anyhow};
use fondaco::Schema;
use serde::de::DeserializeOwned;
use toml::de::{DeTable, Deserializer};

#[derive(Default)]
pub(super) struct Document {
    path: PathBuf,
    text: String,
    /// Where each key is first written, by its path.
    offsets: BTreeMap<Vec<String>, usize>,
}

impl Document {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path).map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData => anyhow!("{}: the file is not UTF-8; save it as UTF-8", path.display()),
            _ => anyhow!("{}: {error}", fondaco::identity::secret::shown(&path.to_string_lossy())),
        })?;
        // The parser would keep a CR inside a string of several lines, where it breaks a script.
        let text = text.replace("\r\n", "\n");
        let mut offsets = BTreeMap::new();
        index(DeTable::parse_recoverable(&text).0.get_ref(), &mut Vec::new(), &mut offsets);
        Ok(Self { path: path.into(), text, offsets })
    }

    /// What paths in the file are relative to.
    pub(super) fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    /// Where a path in the file leads.
    pub(super) fn path_to(&self, written: impl AsRef<Path>) -> PathBuf {
        fondaco::identity::secret::locate(self.folder(), written)
    }

    pub(super) fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        let offset = |error: &toml::de::Error| error.span().map_or(0, |span| span.start);
        let deserializer = Deserializer::parse(&self.text).map_err(|error| {
            let line = self.line_at(offset(&error));
            let on_line = self.offsets.iter().filter(|(_, at)| self.line_at(**at) == line).max_by_key(|(_, at)| **at);
            let repeated =
                error.span().filter(|_| error.message().contains("duplicate")).and_then(|at| self.text.get(at));
            let key = repeated.map(String::from).or(on_line.map(|(key, _)| key.join("."))).unwrap_or_default();
            let pasted = self.text.lines().nth(line - 1).and_then(look_alike_in).unwrap_or_default();
            self.report(offset(&error), &key, in_our_words(error.message()) + pasted)
        })?;
        serde_path_to_error::deserialize(deserializer).map_err(|error| {
            self.report(offset(error.inner()), &error.path().to_string(), in_our_words(error.inner().message()))
        })
    }

    /// The schema in the file that a key of this table names, if it is set.
    pub(super) fn schema(&self, table: &[&str], key: &str, path: &Option<PathBuf>) -> Result<Option<Schema>> {
        let Some(path) = path.as_ref().map(|path| self.path_to(path)) else { return Ok(None) };
        Schema::read(&path)
            .map(Some)
            .map_err(|fault| self.mistake(&[table, &[key]].concat(), format!("{}: {fault}", path.display())))
    }

    /// Every string that is a value, at any depth.
    pub(super) fn strings(&self) -> Vec<String> {
        let (mut found, mut waiting) = (Vec::new(), Vec::from_iter(toml::from_str::<toml::Value>(&self.text)));
        while let Some(value) = waiting.pop() {
            match value {
                toml::Value::String(text) => found.push(text),
                toml::Value::Array(items) => waiting.extend(items),
                toml::Value::Table(table) => waiting.extend(table.into_iter().map(|entry| entry.1)),
                _ => {}
            }
        }
        found
    }

    /// A mistake at this key, or in the nearest table around it if the key is missing.
    pub(super) fn mistake(&self, key: &[&str], fault: impl Display) -> Error {
        let offset = (1..=key.len()).rev().find_map(|length| self.offset_of(&key[..length]));
        self.report(offset.unwrap_or(0), &key.join(".").replace(".[", "["), fault)
    }

    pub(super) fn in_file_order<'a, T>(
        &self,
        table: &[&str],
        entries: &'a BTreeMap<String, T>,
    ) -> Vec<(&'a str, &'a T)> {
        let mut entries: Vec<_> = entries.iter().map(|(key, entry)| (key.as_str(), entry)).collect();
        entries.sort_by_cached_key(|(key, _)| self.offset_of(&[table, &[key]].concat()));
        entries
    }

    fn offset_of(&self, key: &[&str]) -> Option<usize> {
        self.offsets.get(&key.iter().map(ToString::to_string).collect::<Vec<_>>()).copied()
    }

    fn line_at(&self, offset: usize) -> usize {
        1 + self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
    }

    fn report(&self, offset: usize, key: &str, fault: impl Display) -> Error {
        let key = if ["", "."].contains(&key) { String::new() } else { format!("{}: ", key.escape_debug()) };
        anyhow!("{}:{}: {key}{fault}", self.path.display(), self.line_at(offset))
    }
}

fn index(table: &DeTable, path: &mut Vec<String>, offsets: &mut BTreeMap<Vec<String>, usize>) -> usize {
    let mut first = usize::MAX;
    for (key, value) in table {
        path.push(key.get_ref().to_string());
        // A table's own header may come after those of the tables inside it.
        let inner = value.get_ref().as_table().map_or(usize::MAX, |table| index(table, path, offsets));
        for (place, item) in value.get_ref().as_array().into_iter().flat_map(|items| items.iter()).enumerate() {
            path.push(format!("[{place}]"));
            item.get_ref()
                .as_table()
                .map(|table| index(table, path, offsets))
                .and_then(|at| offsets.insert(path.clone(), at));
            path.pop();
        }
        let offset = key.span().start.min(inner);
        offsets.insert(path.clone(), offset);
        first = first.min(offset);
        path.pop();
    }
    first
}

/// What a web page or a word processor leaves in a line, and looks right.
fn look_alike_in(line: &str) -> Option<&'static str> {
    line.chars().find_map(|it| match it {
        '‘' | '’' | '“' | '”' => Some("; the line has curly quotes, where TOML needs straight ones"),
        '\u{a0}' | '\u{200b}' | '\u{202f}' | '\u{3000}' => Some("; the line has a special space, so type it again"),
        _ => None,
    })
}

/// Serde says "unknown field `a`, expected one of `b`, `c`". This names the near one, if there is one.
fn in_our_words(message: &str) -> String {
    let kind = match message.split(" `").next() {
        Some("unknown field") => "key",
        Some("unknown variant") => "value",
        _ => return with_examples(message),
    };
    let mut quoted = message.split('`').skip(1).step_by(2);
    let (written, known) = (quoted.next().unwrap_or_default().to_lowercase(), quoted.collect::<Vec<_>>());
    if written.strip_prefix("per_").is_some_and(|unit| ["hour", "day", "week", "month"].contains(&unit)) {
        return format!("unknown {kind}; did you mean `per_period`, with a `period`?");
    }
    let likeness = |name: &&str| (strsim::jaro_winkler(name, &written) * 100.0) as u8;
    match known.iter().copied().max_by_key(likeness).filter(|name| likeness(name) >= 80) {
        Some(near) => format!("unknown {kind}; did you mean `{near}`?"),
        None => format!("unknown {kind}; expected one of: {}", known.join(", ")),
    }
}

fn with_examples(message: &str) -> String {
    // Text where a table belongs is often a credential, so it is not quoted.
    let unquoted = message.strip_prefix("invalid type: string ").and_then(|rest| rest.rsplit_once(", expected "));
    let message = unquoted.map_or(message.into(), |(_, expected)| format!("this is text; expected {expected}"));
    message
        .replace("expected a sequence", "expected a list, such as [\"first\", \"second\"]")
        .replace("expected a duration", "expected a duration in quotes, such as \"90s\"")
        .replace("integer number overflowed", "the number is too large; a key or an address goes in quotes")
}
