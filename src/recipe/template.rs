//! `{name}` placeholders in a recipe's text.

use std::collections::BTreeMap;
use std::fmt::Display;

use super::shell;
use crate::{Error, Result};

/// The values of placeholders.
#[derive(Clone, Debug, Default)]
pub struct Variables(BTreeMap<&'static str, Result<String, &'static str>>);

impl Variables {
    #[must_use]
    pub fn with(mut self, name: &'static str, value: impl Display) -> Self {
        self.0.insert(name, Ok(value.to_string()));
        self
    }

    /// Adds a placeholder that may have no value. Using it then fails with `hint`.
    #[must_use]
    pub fn with_optional(
        mut self,
        name: &'static str,
        value: Option<impl Display>,
        hint: &'static str,
    ) -> Self {
        self.0
            .insert(name, value.map(|value| value.to_string()).ok_or(hint));
        self
    }

    /// Replaces each `{name}` once, so a value is never read as a placeholder. `{{name}}` gives
    /// `{name}`. Other braces, and a shell's or CMake's `${name}`, stay as they are.
    pub fn expand(&self, text: &str) -> Result<String> {
        self.fill(text, false)
    }

    /// Expands a command's words. In a line for `sh -c`, values are quoted so that they stay text.
    pub fn expand_command(&self, words: &[String]) -> Result<Vec<String>> {
        let (line, words) = (shell::line_among(words), words.iter().enumerate());
        words
            .map(|(at, word)| self.fill(word, line == Some(at)))
            .collect()
    }

    fn fill(&self, mut text: &str, for_shell: bool) -> Result<String> {
        let mut expanded = String::new();
        while let Some(start) = text.find('{') {
            let (before, rest) = text.split_at(start);
            expanded += before;
            text = if let Some((name, after)) = enclosed_name(rest, "{{", "}}") {
                expanded += &format!("{{{name}}}");
                after
            } else if let Some((name, after)) =
                enclosed_name(rest, "{", "}").filter(|_| !before.ends_with('$'))
            {
                expanded += &match for_shell {
                    true => shell::quote(&expanded, self.value(name)?).map_err(|sign| {
                        let cause = format!("the value of {{{name}}} holds {sign:?}");
                        Error::invalid(format!(
                            "{cause}, which cannot be quoted at its place in the shell's line"
                        ))
                        .hint(format!(
                            "start the line with `value={{{name}}};`, and use the variable there"
                        ))
                    })?,
                    false => self.value(name)?.into(),
                };
                after
            } else {
                expanded.push('{');
                &rest[1..]
            };
        }
        Ok(expanded + text)
    }

    pub fn expand_all(&self, texts: &[String]) -> Result<Vec<String>> {
        texts.iter().map(|text| self.expand(text)).collect()
    }

    fn value(&self, name: &str) -> Result<&str> {
        match self.0.get(name) {
            Some(Ok(value)) => Ok(value),
            Some(Err(hint)) => Err(Error::invalid(format!(
                "the placeholder {{{name}}} has no value here"
            ))
            .hint(hint)),
            None => {
                let known: Vec<_> = self.0.keys().copied().collect();
                Err(
                    Error::invalid(format!("unknown placeholder {{{name}}}")).hint(format!(
                        "the placeholders are {}; write {{{{{name}}}}} for the text itself",
                        known.join(", ")
                    )),
                )
            }
        }
    }
}

/// The lower-case word between `open` and `close` at the start of `text`, and what follows.
fn enclosed_name<'a>(text: &'a str, open: &str, close: &str) -> Option<(&'a str, &'a str)> {
    let text = text.strip_prefix(open)?;
    let (name, after) = text.split_at(text.find(|letter: char| !letter.is_ascii_lowercase())?);
    Some((name, after.strip_prefix(close)?)).filter(|_| !name.is_empty())
}

/// The parts of a command's word, as a shell or an option may take them.
pub(crate) fn parts(word: &str) -> impl Iterator<Item = &str> {
    word.split(|sign| is_gap(sign) || sign == ',')
}

/// Whether a shell or an option ends a word at `sign`. A list's `,` and a path's `\` are left to the caller.
pub(crate) fn is_gap(sign: char) -> bool {
    sign.is_whitespace() || "=;|&<>()`'\"".contains(sign)
}
