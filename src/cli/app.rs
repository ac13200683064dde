//! What a command runs in: its context, and the one way to print.

use std::cell::RefCell;
use std::fmt::Display;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anstyle::{AnsiColor, Style};
use lfpatch::cache::Cache;
use lfpatch::set::Set;
use lfpatch::{Context, Error, Result, ResultExt};
use serde::Serialize;
use serde_json::{Value, json};

use super::progress::Terminal;

const ERROR: Style = AnsiColor::Red.on_default().bold();
const WARNING: Style = AnsiColor::Yellow.on_default().bold();
const HINT: Style = AnsiColor::Cyan.on_default().bold();

pub struct App {
    pub context: Context,
    /// Whether `--json` was given. If so, nothing but the report may reach stdout.
    pub json: bool,
    document: RefCell<Option<Value>>,
}

impl App {
    /// Enters `directory`, so that every relative path on the command line starts there.
    pub(super) fn new(directory: Option<&Path>, json: bool) -> Result<Self> {
        if let Some(directory) = directory {
            std::env::set_current_dir(directory)
                .context(|| format!("cannot enter {}", directory.display()))?;
        }
        super::workers::start()?;
        let context = Context {
            cache: Cache::from_env()?,
            progress: Arc::new(Terminal::default()),
        };
        Ok(Self {
            context,
            json,
            document: RefCell::default(),
        })
    }

    /// The set that the current folder is in.
    pub fn set(&self) -> Result<Set> {
        Set::find(&std::env::current_dir()?, &self.context).inspect(Set::never_free_sources)
    }

    /// Gives the command's result: `value`, a JSON object, with `--json`, and `text` without.
    /// If the command then returns an error, the document gains an `error` key.
    pub fn report(&self, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        if self.json {
            self.document.replace(Some(serde_json::to_value(value)?));
            return Ok(());
        }
        print(text())
    }

    pub fn warn(&self, message: impl Display) {
        let _ = writeln!(anstream::stderr(), "{WARNING}warning:{WARNING:#} {message}");
    }

    pub(super) fn finish(self, outcome: Result<()>) -> ExitCode {
        conclude(self.json, self.document.into_inner(), outcome)
    }
}

/// Writes `text` to stdout, ending it with a newline. A closed pipe is no error.
fn print(mut text: String) -> Result<()> {
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Prints what is left to print, and picks the exit code.
pub(super) fn conclude(json: bool, document: Option<Value>, mut outcome: Result<()>) -> ExitCode {
    if json {
        let mut document = document.unwrap_or_else(|| json!({}));
        if let (Err(error), Some(fields)) = (&outcome, document.as_object_mut()) {
            fields.insert("error".into(), json!(error));
        }
        outcome = outcome.and(print(format!("{document:#}")));
    }
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = anstream::stderr().write_all(describe(&error).as_bytes());
            ExitCode::from(error.category().exit_code())
        }
    }
}

fn describe(error: &Error) -> String {
    let mut lines = vec![format!("{ERROR}error:{ERROR:#} {}", error.message())];
    lines.extend(
        error
            .causes()
            .iter()
            .map(|cause| format!("  because: {cause}")),
    );
    let detail = error.detail().unwrap_or_default().lines();
    lines.extend(detail.map(|line| format!("  {line}").trim_end().to_owned()));
    lines.extend(
        error
            .hints()
            .iter()
            .map(|hint| format!("{HINT}hint:{HINT:#} {hint}")),
    );
    lines.join("\n") + "\n"
}
