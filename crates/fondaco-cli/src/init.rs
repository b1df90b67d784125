//! `fondaco init`.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    language: Language,
    /// Where to write it
    #[arg(default_value = ".")]
    folder: PathBuf,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Language {
    Python,
    #[value(name = "typescript")]
    TypeScript,
    Shell,
}

/// Each file's name in the project and its text, from a folder that `templates` links to, so that the packaged crate has it.
macro_rules! files {
    ($($from:literal => $to:literal: [$($name:literal),*]),*) => {
        &[$($((concat!($to, $name), include_str!(concat!("../templates/", $from, $name))),)*)*]
    };
}

impl Language {
    /// A project is one of the examples, with its own copy of the package, so that it needs no checkout.
    fn files(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Python => files!(
                "python/" => "": ["fondaco.toml", "agent.py"],
                "python-package/" => "fondaco/":
                    ["__init__.py", "content.py", "py.typed", "runtime.py", "skills.py", "turn.py", "wire.py"]
            ),
            Self::TypeScript => files!(
                "typescript/" => "": ["fondaco.toml", "agent.ts", "package.json", "tsconfig.json"],
                "typescript-package/" => "fondaco/":
                    ["package.json", "index.d.ts", "index.js", "content.js", "runtime.js", "threads.js", "turn.js"]
            ),
            Self::Shell => files!("shell/" => "": ["fondaco.toml", "agent.sh"]),
        }
    }
}

pub(crate) fn run(Arguments { language, folder }: Arguments) -> Result<()> {
    let files = language.files();
    if let Some(taken) = files.iter().map(|(name, _)| folder.join(name)).find(|path| path.symlink_metadata().is_ok()) {
        bail!("{} is already there, so nothing was written", taken.display());
    }
    for (name, text) in files {
        write_new(&folder.join(name), &text.replace("file:../../packages/typescript", "file:fondaco"))?;
    }
    // The store holds callers' messages, and the key file private keys.
    if !folder.join(".gitignore").exists() {
        write_new(&folder.join(".gitignore"), "*.keys\nfondaco.db*\n__pycache__\nnode_modules\n")?;
    }
    let install = if matches!(language, Language::TypeScript) { "  npm install\n" } else { "" };
    let next = "  fondaco serve\n  fondaco call http://127.0.0.1:3002 espresso    # in another terminal";
    Ok(writeln!(std::io::stdout(), "The project is in {}. There, run:\n\n{install}{next}", folder.display())?)
}

fn write_new(path: &Path, text: &str) -> Result<()> {
    let write = || {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        fs::File::create_new(path)?.write_all(text.as_bytes())
    };
    write().with_context(|| path.display().to_string())
}
