//! Macros such as `LLAMA_API` that decorate a declaration. No grammar can read past them, so they
//! are learnt from the tree's own `#define`s and hidden from the parser.

use std::hash::BuildHasher;
use std::sync::LazyLock;

use bstr::ByteSlice;
use memchr::memmem::Finder;
use rayon::prelude::*;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::lex::{self, Definition};
use crate::Result;
use crate::tree::File;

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

type Name = Box<[u8]>;

fn digest(name: &[u8]) -> u64 {
    FxBuildHasher.hash_one(name)
}

/// What one file's `#define`s say.
struct Defines<T> {
    candidates: Vec<Candidate>,
    /// What was kept of the macros that stand for more than decoration.
    others: Vec<T>,
}

/// A definition that only decorates, if the words in it do.
struct Candidate {
    name: Name,
    kind: Annotation,
    /// Each with whether it is given arguments.
    words: Vec<(Name, bool)>,
}

impl<T> Defines<T> {
    /// Definitions of several lines are passed over.
    fn of(file: &File, keep: impl Fn(&[u8]) -> T) -> Result<Self> {
        static DEFINE: LazyLock<Finder> = LazyLock::new(|| Finder::new("define"));
        let file = &*file.blob.bytes()?;
        let mut defines = Self {
            candidates: Vec::new(),
            others: Vec::new(),
        };
        for at in DEFINE.find_iter(file) {
            let before = file[..at].iter().rfind(|byte| !b" \t".contains(byte));
            if before == Some(&b'#') {
                let end = memchr::memchr(b'\n', &file[at..]).map_or(file.len(), |end| at + end);
                defines.add(file[at + "define".len()..end].trim_ascii(), &keep);
            }
        }
        Ok(defines)
    }

    /// `line` starts with the macro's name.
    fn add(&mut self, line: &[u8], keep: impl Fn(&[u8]) -> T) {
        let length = line.iter().take_while(|byte| lex::is_word_byte(**byte));
        let (word, rest) = line.split_at(length.count());
        // Shims such as `#define const` must not hide keywords.
        let may_hide = word.starts_with(b"_") || word.iter().any(u8::is_ascii_uppercase);
        if !may_hide || line.ends_with(b"\\") {
            return;
        }
        let is_value = match rest.trim_ascii_start() {
            [b'(', ..] => !rest.starts_with(b"("),
            body => body.first().is_some_and(u8::is_ascii_digit),
        };
        let read = || Candidate::of(&Definition::of(&lex::tokens(&line.to_str_lossy()))?);
        match if is_value { None } else { read() } {
            Some(candidate) => self.candidates.push(candidate),
            None => self.others.push(keep(word)),
        }
    }
}

impl Candidate {
    fn of(definition: &Definition) -> Option<Self> {
        let first = definition.parameters.get(1).filter(|token| token.is_word());
        let (mut depth, mut wraps, mut words) = (0_usize, false, Vec::new());
        for (at, token) in definition.body.iter().enumerate() {
            let is_called = (definition.body.get(at + 1)).is_some_and(|next| next.text == "(");
            match token.text {
                "(" if depth == 0 && (at == 0 || !definition.body[at - 1].is_word()) => {
                    return None;
                }
                "(" | "[" => depth += 1,
                ")" | "]" => depth = depth.checked_sub(1)?,
                _ if depth > 0 => {}
                word if !is_called && first.is_some_and(|first| first.text == word) => wraps = true,
                word if !is_called && SPECIFIERS.contains(&word) => {}
                word if token.is_word() => words.push((word.as_bytes().into(), is_called)),
                _ => return None,
            }
        }
        let kind = match (wraps, definition.parameters.is_empty()) {
            (true, _) => Annotation::Wrapper,
            (false, true) => Annotation::Word,
            (false, false) => Annotation::Call,
        };
        let name = definition.name.text.as_bytes().into();
        Some(Self { name, kind, words })
    }
}

pub struct Annotations(FxHashMap<Name, Annotation>);

impl Annotations {
    /// A macro counts if every definition of it is empty or only decorates.
    pub fn learn(files: &[&File]) -> Result<Self> {
        /// How far one annotation may be defined through others.
        const PASSES: usize = 3;
        let defines = (files.par_iter().with_max_len(16)).map(|file| Defines::of(file, digest));
        let defines: Vec<_> = defines.collect::<Result<_>>()?;
        let candidates = || defines.iter().flat_map(|file| &file.candidates);
        // Headers of registers define millions of names, too many to keep as text. So digests
        // only pick the files in which to look for a candidate's other definitions.
        let digests: FxHashSet<_> = candidates()
            .map(|candidate| digest(&candidate.name))
            .collect();
        let suspects = (files.par_iter().zip(&defines))
            .filter(|(_, defines)| defines.others.iter().any(|other| digests.contains(other)))
            .map(|(file, _)| {
                Defines::of(file, |name| {
                    digests.contains(&digest(name)).then(|| Name::from(name))
                })
            });
        let suspects: Vec<_> = suspects.collect::<Result<_>>()?;
        let mixed: FxHashSet<&Name> = suspects
            .iter()
            .flat_map(|file| &file.others)
            .flatten()
            .collect();
        let built_in = [(WORDS, Annotation::Word), (CALLS, Annotation::Call)]
            .into_iter()
            .flat_map(|(words, kind)| words.iter().map(move |word| (word.as_bytes().into(), kind)));
        let mut known = Self(built_in.collect());
        for _ in 0..PASSES {
            let mut verdicts = FxHashMap::<&Name, Option<Annotation>>::default();
            for candidate in candidates().filter(|candidate| !mixed.contains(&candidate.name)) {
                let found = known.cover(&candidate.words).then_some(candidate.kind);
                let verdict = verdicts.entry(&candidate.name).or_insert(found);
                *verdict = verdict
                    .zip(found)
                    .map(|(old, new)| if new == Annotation::Wrapper { new } else { old });
            }
            known.0.extend(
                verdicts
                    .into_iter()
                    .filter_map(|(name, verdict)| Some((name.clone(), verdict?))),
            );
        }
        Ok(known)
    }

    fn cover(&self, words: &[(Name, bool)]) -> bool {
        words.iter().all(|(word, is_called)| {
            (self.0.get(word)).is_some_and(|kind| !is_called || *kind == Annotation::Call)
        })
    }

    pub fn get(&self, word: &str) -> Option<Annotation> {
        self.0.get(word.as_bytes()).copied()
    }
}
