//! Macros such as `LLAMA_API` that decorate a declaration. No grammar can read past them, so they
//! are learnt from the tree's own `#define`s and hidden from the parser.

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::lex::{self, Definition};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Annotation {
    /// A lone word.
    Word,
    /// A word and its arguments.
    Call,
    /// Its first argument is the declaration, as in `DEPRECATED(int f(void), "use g")`.
    Wrapper,
}

const WORDS: &[&str] = &[
    "__global__",
    "__device__",
    "__host__",
    "__shared__",
    "__constant__",
    "__forceinline__",
    "__noinline__",
    "__restrict__",
    "__restrict",
    "__inline__",
    "__inline",
    "__forceinline",
    "__cdecl",
    "__stdcall",
    "__extension__",
    "_Noreturn",
];
const CALLS: &[&str] = &[
    "__attribute__",
    "__declspec",
    "__launch_bounds__",
    "__align__",
    "alignas",
    "_Alignas",
    "_Pragma",
];
const SPECIFIERS: &[&str] = &[
    "extern",
    "static",
    "inline",
    "constexpr",
    "restrict",
    "noexcept",
    "\"C\"",
];

pub struct Annotations(FxHashMap<String, Annotation>);

impl Default for Annotations {
    fn default() -> Self {
        let words = WORDS
            .iter()
            .map(|&word| (word.to_owned(), Annotation::Word));
        Self(
            words
                .chain(
                    CALLS
                        .iter()
                        .map(|&call| (call.to_owned(), Annotation::Call)),
                )
                .collect(),
        )
    }
}

impl Annotations {
    /// The `#define` lines of a file, which is all that [`Self::learn`] needs of it.
    pub fn defines(file: &[u8]) -> String {
        let mut lines = Vec::new();
        for at in memchr::memmem::find_iter(file, "define") {
            let before = &file[..at];
            let indent = before
                .iter()
                .rev()
                .take_while(|byte| matches!(byte, b' ' | b'\t'))
                .count();
            if before[..at - indent].ends_with(b"#") {
                let end =
                    memchr::memchr(b'\n', &file[at..]).map_or(file.len(), |length| at + length);
                let line = file[at..end].trim_ascii_end();
                if !line.ends_with(b"\\") {
                    for part in [b"#", line, b"\n"] {
                        lines.extend_from_slice(part);
                    }
                }
            }
        }
        String::from_utf8_lossy(&lines).into_owned()
    }

    /// A macro counts if every definition of it is empty or only decorates.
    pub fn learn(files: &[String]) -> Self {
        /// How far one annotation may be defined through others.
        const PASSES: usize = 3;
        let defines = without_constants(files);
        let tokens = lex::tokens(&defines);
        let mut known = Self::default();
        for _ in 0..PASSES {
            let mut verdicts = FxHashMap::<&str, Option<Annotation>>::default();
            for definition in lex::definitions(&tokens) {
                let found = known.classify(&definition);
                let verdict = verdicts.entry(definition.name.text).or_insert(found);
                *verdict = verdict
                    .zip(found)
                    .map(|(old, new)| if new == Annotation::Wrapper { new } else { old });
            }
            // Shims such as `#define const` must not hide keywords.
            verdicts.retain(|name, _| {
                name.starts_with('_') || name.bytes().any(|byte| byte.is_ascii_uppercase())
            });
            known.0.extend(
                verdicts
                    .into_iter()
                    .filter_map(|(name, verdict)| Some((name.to_owned(), verdict?))),
            );
        }
        known
    }

    fn classify(&self, definition: &Definition) -> Option<Annotation> {
        let first = definition
            .parameters
            .get(1)
            .filter(|token| token.is_word())
            .map(|token| token.text);
        let (mut depth, mut wraps, mut previous) = (0_usize, false, "");
        for token in definition.body {
            match token.text {
                "(" if depth == 0 && self.get(previous) != Some(Annotation::Call) => return None,
                "(" | "[" => depth += 1,
                ")" | "]" => depth = depth.checked_sub(1)?,
                _ if depth > 0 => {}
                word if Some(word) == first => wraps = true,
                word if SPECIFIERS.contains(&word) || self.get(word).is_some() => {}
                _ => return None,
            }
            previous = token.text;
        }
        Some(match (wraps, definition.parameters.is_empty()) {
            (true, _) => Annotation::Wrapper,
            (false, true) => Annotation::Word,
            (false, false) => Annotation::Call,
        })
    }

    pub fn get(&self, word: &str) -> Option<Annotation> {
        self.0.get(word).copied()
    }
}

/// Leaves out the macros that only ever stand for a number. Headers of registers have millions.
fn without_constants(files: &[String]) -> String {
    fn name_and_rest(line: &str) -> (&str, &str) {
        let rest = line.trim_start_matches("#define").trim_ascii_start();
        let length = rest.bytes().take_while(|byte| lex::is_word_byte(*byte));
        rest.split_at(length.count())
    }
    let is_number = |rest: &str| {
        rest.trim_ascii_start()
            .starts_with(|first: char| first.is_ascii_digit())
    };
    let lines = || {
        files
            .par_iter()
            .flat_map_iter(|file| file.split_inclusive('\n'))
    };
    let others: FxHashSet<&str> = lines()
        .map(name_and_rest)
        .filter_map(|(name, rest)| (!is_number(rest)).then_some(name))
        .collect();
    lines()
        .filter(|line| others.contains(name_and_rest(line).0))
        .collect()
}
