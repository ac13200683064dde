//! Reading TOML with errors that point at the line.

use std::fmt::Display;
use std::ops::Range;
use std::path::Path;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use serde::de::DeserializeOwned;

use crate::{Error, Result};

/// A TOML file's text, kept so that later checks can point into it.
#[derive(Clone, Debug)]
pub struct TomlFile {
    /// What messages call the file.
    pub name: String,
    pub text: String,
}

impl TomlFile {
    pub fn read(path: &Path, name: impl Display) -> Result<Self> {
        Ok(Self {
            name: name.to_string(),
            text: fs_err::read_to_string(path)?,
        })
    }

    /// The text that spans count in. TOML keeps a CRLF inside a string of several lines, so a
    /// checkout with `core.autocrlf` would otherwise hold other values.
    pub fn with_lf(&self) -> String {
        self.text.replace("\r\n", "\n")
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.with_lf())
            .map_err(|error| self.error_at(error.span(), error.message()))
    }

    /// An error that shows the bytes `span` of the file.
    pub fn error_at(&self, span: Option<Range<usize>>, message: impl Display) -> Error {
        let Some(span) = span else {
            return Error::invalid(format!("{}: {message}", self.name));
        };
        let text = self.with_lf();
        let line = 1 + memchr::memchr_iter(b'\n', &text.as_bytes()[..span.start]).count();
        let snippet = Snippet::source(&text).annotation(AnnotationKind::Primary.span(span));
        let excerpt = Renderer::plain().render(&[Group::with_level(Level::ERROR).element(snippet)]);
        Error::invalid(format!("{}:{line}: {message}", self.name)).with_detail(excerpt)
    }
}
