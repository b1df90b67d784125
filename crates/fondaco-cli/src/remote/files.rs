//! Files that go with a message, and files that come back.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use fondaco::Part;

pub(super) fn attach(path: &Path) -> Result<Part> {
    let bytes = fs::read(path).with_context(|| path.display().to_string())?;
    let media_type = mime_guess::from_path(path).first_or_octet_stream();
    Ok(Part::file(bytes, media_type.essence_str()).named(path.file_name().unwrap_or_default().to_string_lossy()))
}

/// Where an agent's files are saved. Nothing is written outside it, and nothing in it is overwritten.
pub(super) struct Folder {
    path: PathBuf,
    /// Each artifact's files, with the names that the agent gave them.
    saved: HashMap<String, Vec<(String, PathBuf)>>,
}

impl Folder {
    pub(super) fn new(path: PathBuf) -> Self {
        // A shell leaves the `~` of `--save=~/out` as it is.
        Self { path: fondaco::identity::secret::locate(Path::new(""), path), saved: HashMap::new() }
    }

    /// A chunk is added to the artifact's last file of that name.
    pub(super) fn save(&mut self, artifact: &str, name: &str, bytes: &[u8], is_chunk: bool) -> Result<PathBuf> {
        let earlier = self.saved.get(artifact).filter(|_| is_chunk);
        if let Some((_, path)) = earlier.and_then(|files| files.iter().rfind(|(given, _)| given == name)) {
            File::options().append(true).open(path)?.write_all(bytes)?;
            return Ok(path.clone());
        }
        let (path, mut file) = self.create(&plain_name(name)).with_context(|| self.path.display().to_string())?;
        file.write_all(bytes)?;
        self.saved.entry(artifact.into()).or_default().push((name.into(), path.clone()));
        Ok(path)
    }

    /// Removes the files that we made for an artifact that has been replaced.
    pub(super) fn discard(&mut self, artifact: &str) -> io::Result<()> {
        self.saved.remove(artifact).into_iter().flatten().try_for_each(|(_, path)| fs::remove_file(path))
    }

    fn create(&self, name: &str) -> io::Result<(PathBuf, File)> {
        fs::create_dir_all(&self.path)?;
        let names = std::iter::once(name.into()).chain((2..).map(|number| format!("{number}-{name}")));
        let mut tries =
            names.map(|name| self.path.join(name)).map(|path| File::create_new(&path).map(|file| (path, file)));
        tries
            .find(|tried| !tried.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::AlreadyExists))
            .expect("there is no end of names")
    }
}

/// The last part of a name, which is not hidden, is not taken for an option, and has nothing that needs quoting.
fn plain_name(given: &str) -> String {
    let last = given.rsplit(['/', '\\']).next().unwrap_or_default().trim_start_matches(['.', '-']);
    let name: String = last.chars().map(|c| if c.is_alphanumeric() || ".-_".contains(c) { c } else { '_' }).collect();
    if name.is_empty() { "output".into() } else { name[..name.floor_char_boundary(200)].into() }
}
