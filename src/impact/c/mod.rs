//! The symbols of C and C++ files.

mod annotations;
pub mod lex;
mod reader;
mod skeleton;
mod statements;

use rustc_hash::{FxHashMap, FxHashSet};
use tree_sitter::Language;

use super::compare::compare;
use super::symbol::{Kind, Outline, Symbol, digest, spell};
use super::syntax::parse_parts;
pub use annotations::Annotations;
use lex::Token;
use skeleton::Skeleton;
use statements::{Statement, statements};

/// Outlines of two versions of a file, which compare as the whole ones would. Parsing takes most
/// of the time, so a statement that both have is read only if it may declare a name that changed.
pub fn outlines(texts: [&str; 2], grammar: &Language, annotations: &Annotations) -> [Outline; 2] {
    let files = both(texts, |text| File::new(text, annotations));
    let [old, new] = files.each_ref().map(File::keys);
    let differs = |statement: &Statement| {
        statement
            .key
            .is_none_or(|key| old.get(&key) != new.get(&key))
    };
    let mut outlines = both(files.each_ref(), |file| file.outline(grammar, differs));
    let changes = compare("", &outlines[0], &outlines[1]);
    let last_word = |name| lex::tokens(name).into_iter().rfind(Token::is_word);
    let names: FxHashSet<&str> = changes
        .iter()
        .filter_map(|change| Some(last_word(&change.symbol)?.text))
        .collect();
    let wider = both(files.each_ref(), |file| {
        let mentions = |statement: &Statement| {
            let mut kept = file.skeleton.kept(statement.bytes.clone());
            kept.any(|index| names.contains(file.tokens[index].text))
        };
        let is_missing = |statement| !differs(statement) && mentions(statement);
        let wanted = |statement: &Statement| differs(statement) || mentions(statement);
        (file.statements.iter().any(is_missing)).then(|| file.outline(grammar, wanted))
    });
    for (outline, wider) in outlines.iter_mut().zip(wider) {
        if let Some(wider) = wider {
            *outline = wider;
        }
    }
    // A statement that was cut in the wrong place does not parse.
    if outlines.iter().any(|outline| outline.unread.is_some()) {
        outlines = both(files.each_ref(), |file| file.outline(grammar, |_| true));
    }
    for (file, outline) in files.iter().zip(&mut outlines) {
        outline.code = digest(file.tokens.iter().map(|token| token.text));
        outline.symbols.extend(file.macros());
    }
    outlines
}

/// In parallel, since one large file is often most of a report.
fn both<T: Send, R: Send>([old, new]: [T; 2], work: impl Fn(T) -> R + Sync) -> [R; 2] {
    rayon::join(|| work(old), || work(new)).into()
}

struct File<'a> {
    tokens: Vec<Token<'a>>,
    skeleton: Skeleton,
    statements: Vec<Statement>,
}

impl<'a> File<'a> {
    fn new(text: &'a str, annotations: &Annotations) -> Self {
        let tokens = lex::tokens(text);
        let skeleton = Skeleton::new(&tokens, annotations);
        Self {
            statements: statements(&tokens, &skeleton),
            tokens,
            skeleton,
        }
    }

    /// How often each statement stands, since two branches of an `#if` may have the same.
    fn keys(&self) -> FxHashMap<u64, usize> {
        let mut counts = FxHashMap::default();
        for key in self.statements.iter().filter_map(|statement| statement.key) {
            *counts.entry(key).or_default() += 1;
        }
        counts
    }

    fn outline(&self, grammar: &Language, wanted: impl Fn(&Statement) -> bool) -> Outline {
        let parts = self.statements.iter().filter(|statement| wanted(statement));
        let tree = parse_parts(
            &self.skeleton.text,
            grammar,
            parts.map(|statement| statement.bytes.clone()),
        );
        reader::read(&tree, &self.tokens, &self.skeleton)
    }

    fn macros(&self) -> impl Iterator<Item = Symbol> {
        lex::definitions(&self.tokens).map(|definition| {
            let words = |tokens: &[Token]| spell(tokens.iter().map(|token| token.text));
            let (name, parameters, body) = (
                definition.name.text,
                words(definition.parameters),
                words(definition.body),
            );
            Symbol {
                kind: Kind::Macro,
                name: name.to_owned(),
                line: definition.name.line,
                declaration: format!("{name}{parameters} {body}").trim_end().to_owned(),
                body: None,
            }
        })
    }
}
