//! What a source file declares, free of comments and layout.

use std::hash::{Hash, Hasher};

use rustc_hash::FxHasher;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Function,
    Type,
    Field,
    EnumValue,
    Macro,
    Variable,
    Option,
    Target,
}

impl Kind {
    pub fn label(self) -> &'static str {
        match self {
            Self::Function => "function",
            Self::Type => "type",
            Self::Field => "field",
            Self::EnumValue => "enum value",
            Self::Macro => "macro",
            Self::Variable => "variable",
            Self::Option => "option",
            Self::Target => "target",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Symbol {
    pub kind: Kind,
    /// With its scopes, as in `llama_kv_cache::clear`.
    pub name: String,
    pub line: usize,
    /// What its users see: the signature, the type or the value.
    pub declaration: String,
    /// A digest of the rest: a function's body, a type's order of fields, an initialiser.
    pub body: Option<u64>,
}

/// All that is known of one version of a file.
#[derive(Debug, Default)]
pub struct Outline {
    pub symbols: Vec<Symbol>,
    /// A digest of the whole file, less comments and layout.
    pub code: u64,
    /// The first line that the grammar could not read.
    pub unread: Option<usize>,
}

/// Scopes nested deeper than this are not entered, and count as unread.
pub const MAX_DEPTH: usize = 64;

pub fn digest<T: Hash>(items: impl IntoIterator<Item = T>) -> u64 {
    let mut hasher = FxHasher::default();
    items.into_iter().for_each(|item| item.hash(&mut hasher));
    hasher.finish()
}

pub fn qualified(scope: &str, name: &str) -> String {
    if scope.is_empty() {
        name.to_owned()
    } else {
        format!("{scope}::{name}")
    }
}

/// Joins tokens with spaces in the usual places, whatever the file's own layout was.
pub fn spell<'a>(tokens: impl IntoIterator<Item = &'a str>) -> String {
    let (mut text, mut previous) = (String::new(), "(");
    for token in tokens {
        let tight = matches!(
            previous,
            "(" | "[" | "<" | "::" | "." | "~" | "#" | "!" | "'"
        ) || matches!(
            token,
            "(" | ")" | "[" | "]" | "<" | ">" | "," | ";" | "::" | "." | ":"
        );
        if !tight {
            text.push(' ');
        }
        text.push_str(token);
        previous = token;
    }
    text
}

/// Numbers an enum's values, so that one inserted in the middle shows as a change to the later ones.
#[derive(Default)]
pub struct Numbering {
    /// The last stated value, if it was not a plain number.
    origin: Option<String>,
    next: i128,
}

impl Numbering {
    pub fn value(&mut self, stated: Option<String>) -> String {
        if let Some(stated) = stated {
            let number = stated.replace(' ', "").parse().ok();
            *self = Self {
                next: number.unwrap_or(0),
                origin: number.is_none().then_some(stated),
            };
        }
        let offset = self.next;
        self.next = offset.saturating_add(1);
        match (&self.origin, offset) {
            (None, _) => offset.to_string(),
            (Some(origin), 0) => origin.clone(),
            (Some(origin), _) => format!("{origin} + {offset}"),
        }
    }
}
