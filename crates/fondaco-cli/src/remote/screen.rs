//! Showing what an agent sends. It stays text: none of it can drive the terminal.

use std::{
    borrow::Cow,
    collections::HashMap,
    io::{self, IsTerminal, Write},
    path::PathBuf,
};

use anyhow::Result;
use fondaco::{Artifact, Content, Message, Part, Task, protocol::StreamResponse};
use serde::Serialize;

use super::{files::Folder, shown::Shown};

/// `text` with its control characters spelled out, but for line breaks and tabs.
pub(crate) fn harmless(text: &str) -> Cow<'_, str> {
    let is_harmful = |c: char| {
        (c.is_control() && !matches!(c, '\n' | '\t')) || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(is_harmful) {
        return text.into();
    }
    let text = text.replace("\r\n", "\n");
    // As JSON spells them, so that JSON stays JSON.
    text.chars().map(|c| if is_harmful(c) { format!("\\u{:04x}", c as u32) } else { c.into() }).collect()
}

/// Prints a line for people on standard output.
pub(crate) fn say(line: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{}", harmless(line))
}

pub(crate) fn say_json(value: &impl Serialize) -> Result<()> {
    Ok(say(&serde_json::to_string(value)?)?)
}

/// Output goes to standard output, and all else to standard error.
pub(super) struct Screen {
    json: bool,
    folder: Option<Folder>,
    shown: HashMap<String, Shown>,
    /// Whether any output has come in this turn.
    pub(super) has_output: bool,
    /// Whether a pipe has been given output that the agent then replaced.
    pub(super) is_stale: bool,
    pub(super) has_wallet: bool,
    is_terminal: bool,
    is_mid_line: bool,
    has_progress: bool,
}

impl Screen {
    pub(super) fn new(json: bool, folder: Option<PathBuf>) -> Self {
        let (folder, is_terminal) = (folder.map(Folder::new), io::stdout().is_terminal());
        let (shown, has_output, is_stale, has_wallet, is_mid_line, has_progress) = Default::default();
        Self { json, folder, shown, has_output, is_stale, has_wallet, is_terminal, is_mid_line, has_progress }
    }

    pub(super) fn update(&mut self, update: &StreamResponse) -> Result<()> {
        if self.json {
            say_json(update)?;
        }
        match update {
            StreamResponse::Task(task) => self.artifacts(task),
            StreamResponse::Message(message) => self.message(message),
            StreamResponse::ArtifactUpdate(update) if update.append => {
                self.shown.entry(update.artifact.artifact_id.clone()).or_default().is_chunked = true;
                self.parts(&update.artifact.artifact_id, &update.artifact.parts)
            }
            StreamResponse::ArtifactUpdate(update) => self.whole(&update.artifact),
            StreamResponse::StatusUpdate(_) => Ok(()),
        }
    }

    pub(super) fn artifacts(&mut self, task: &Task) -> Result<()> {
        task.artifacts.iter().try_for_each(|artifact| self.whole(artifact))
    }

    pub(super) fn message(&mut self, message: &Message) -> Result<()> {
        self.parts(&format!("message {}", message.message_id), &message.parts)
    }

    /// Counts a task's artifacts as shown.
    pub(super) fn pass_over(&mut self, task: &Task) {
        for artifact in &task.artifacts {
            let shown = self.shown.entry(artifact.artifact_id.clone()).or_default();
            artifact.parts.iter().for_each(|part| shown.add(part));
        }
    }

    /// Shows what is new in an artifact that has come whole, as it does after a lost connection.
    fn whole(&mut self, artifact: &Artifact) -> Result<()> {
        // It is no output, and the status tells of it.
        if artifact.metadata.contains_key(fondaco::pay::keys::FULFILLMENT_ERROR) {
            return Ok(());
        }
        let (key, parts) = (&artifact.artifact_id, &artifact.parts);
        let mut shown = self.shown.remove(key).unwrap_or_default();
        if let Some(rest) = shown.rest_of_file(parts) {
            if self.is_terminal || self.json || self.folder.is_some() {
                return self.parts(key, parts);
            }
            let shown = self.shown.entry(key.clone()).or_default();
            shown.add(&parts[0]);
            (shown.is_printed, self.has_output) = (true, true);
            return Ok(self.write(rest)?);
        }
        if let Some(rest) = shown.rest_of(parts) {
            self.shown.insert(key.clone(), shown);
            return self.parts(key, &rest);
        }
        self.note("The agent has replaced its output.")?;
        self.is_stale |= shown.is_printed && !self.is_terminal;
        self.folder.as_mut().map(|folder| folder.discard(key)).transpose()?;
        self.parts(key, parts)
    }

    pub(super) fn parts(&mut self, key: &str, parts: &[Part]) -> Result<()> {
        for part in parts {
            let shown = self.shown.entry(key.into()).or_default();
            shown.add(part);
            self.has_output = true;
            if let (Content::Raw(bytes), Some(folder)) = (&part.content, &mut self.folder) {
                let path = folder.save(key, part.filename.as_deref().unwrap_or_default(), bytes, shown.is_chunked)?;
                self.note(&format!("Saved {}", path.display()))?;
                continue;
            }
            shown.is_printed = !self.json;
            match &part.content {
                _ if self.json => {}
                Content::Raw(bytes) if !self.is_terminal => self.write(bytes)?,
                Content::Raw(bytes) => {
                    self.note(&format!("A file of {} bytes came. Keep it with --save FOLDER.", bytes.len()))?
                }
                Content::Text(text) => self.write_text(text)?,
                Content::Url(line) => self.write_text(&format!("{line}\n"))?,
                Content::Data(data) => self.write_text(&format!("{}\n", data.as_str()))?,
            }
        }
        Ok(())
    }

    /// A pipe or a file gets the text byte for byte.
    fn write_text(&mut self, text: &str) -> io::Result<()> {
        self.write(if self.is_terminal { harmless(text) } else { text.into() }.as_bytes())
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let Some(last) = bytes.last() else { return Ok(()) };
        self.clear_progress()?;
        self.is_mid_line = self.is_terminal && *last != b'\n';
        io::stdout().write_all(bytes).and_then(|()| io::stdout().flush())
    }

    /// One line on a terminal, which the next replaces.
    pub(super) fn progress(&mut self, task: &Task) -> io::Result<()> {
        if self.json || self.is_mid_line || !io::stderr().is_terminal() || !task.status.state.is_active() {
            return Ok(());
        }
        let note = task.status.message.as_deref().map(Message::text).unwrap_or_default();
        let line = format!("{}… {}", task.status.state.short_name(), harmless(note.lines().next().unwrap_or_default()));
        self.has_progress = true;
        // Wrapping is off meanwhile, so that the line can be erased whatever the terminal's width.
        write!(io::stderr(), "\r\x1b[K\x1b[?7l{}\x1b[?7h", &line[..line.floor_char_boundary(200)])
    }

    pub(super) fn note(&mut self, line: &str) -> io::Result<()> {
        self.finish()?;
        writeln!(io::stderr(), "{}", harmless(line))
    }

    /// Leaves the terminal at the start of a clean line.
    pub(super) fn finish(&mut self) -> io::Result<()> {
        if self.is_mid_line { self.write(b"\n") } else { self.clear_progress() }
    }

    fn clear_progress(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.has_progress) { write!(io::stderr(), "\r\x1b[K") } else { Ok(()) }
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}
