//! A file cut down to its declarations, for the parser. Bodies are most of a file, and hold most
//! of what a grammar cannot read, so leaving them out makes parsing both fast and dependable.

use std::ops::Range;

use super::annotations::{Annotation, Annotations};
use super::lex::{self, Role, Token};

pub struct Skeleton {
    pub text: String,
    /// For each token of `text`, its offset there and its index among the file's tokens.
    pub places: Vec<(usize, usize)>,
    /// Each token of an annotation that was cut, after the index of the kept token that follows it.
    marks: Vec<(usize, usize)>,
}

impl Skeleton {
    pub fn new(tokens: &[Token], annotations: &Annotations) -> Self {
        let code = live_code(tokens);
        let mut cutter = Cutter {
            tokens,
            code: &code,
            kept: Vec::new(),
            statement: 0,
            parentheses: 0,
            marks: Vec::new(),
        };
        cutter.cut(annotations);
        let mut skeleton = Self {
            text: String::new(),
            places: Vec::with_capacity(cutter.kept.len()),
            marks: cutter
                .marks
                .iter()
                .filter_map(|&(next, mark)| Some((*cutter.kept.get(next)?, mark)))
                .collect(),
        };
        let (mut parentheses, mut previous) = (0, "");
        for index in cutter.kept {
            let text = tokens[index].text;
            parentheses += i32::from(text == "(") - i32::from(text == ")");
            if tokens[index].spaced
                || skeleton
                    .places
                    .last()
                    .is_some_and(|last| last.1 + 1 != index)
            {
                skeleton.text.push(' ');
            }
            skeleton.places.push((skeleton.text.len(), index));
            // The grammar knows `= T{}` as a default argument, but not `= {}`.
            let needs_type = parentheses > 0 && (previous, text) == ("=", "{");
            skeleton.text.push_str(if needs_type { "T{" } else { text });
            previous = text;
        }
        skeleton
    }

    /// The file's tokens from the first to the last that lie in `bytes`, with all that was cut between them.
    pub fn span(&self, bytes: Range<usize>) -> Range<usize> {
        let places = self.places_in(bytes);
        places
            .first()
            .zip(places.last())
            .map_or(0..0, |(first, last)| first.1..last.1 + 1)
    }

    /// Only the tokens in `bytes` that the parser saw.
    pub fn kept(&self, bytes: Range<usize>) -> impl Iterator<Item = usize> {
        self.places_in(bytes).iter().map(|place| place.1)
    }

    /// The same, with the annotations among them.
    pub fn annotated(&self, bytes: Range<usize>) -> impl Iterator<Item = usize> {
        self.kept(bytes).flat_map(|index| {
            let marks = self.marks[self.marks.partition_point(|mark| mark.0 < index)..].iter();
            marks
                .take_while(move |mark| mark.0 == index)
                .map(|mark| mark.1)
                .chain([index])
        })
    }

    fn places_in(&self, bytes: Range<usize>) -> &[(usize, usize)] {
        let position = |offset| self.places.partition_point(|place| place.0 < offset);
        &self.places[position(bytes.start)..position(bytes.end.max(bytes.start))]
    }
}

/// An `#if` that is open.
struct Conditional {
    /// The depth of brackets where it began.
    depth: isize,
    live: bool,
    /// An earlier branch left a bracket open or closed, so the later ones are its alternatives.
    settled: bool,
}

/// The indices of the tokens to parse: every branch of each `#if`, but for `#if 0` and for
/// branches that would open the same bracket twice.
fn live_code(tokens: &[Token]) -> Vec<usize> {
    let (mut code, mut open) = (Vec::with_capacity(tokens.len()), Vec::<Conditional>::new());
    let mut depth = 0;
    for (index, token) in tokens.iter().enumerate() {
        let live = open.last().is_none_or(|inner| inner.live);
        match token.role {
            Role::Code if live => {
                depth += isize::from(matches!(token.text, "{" | "("))
                    - isize::from(matches!(token.text, "}" | ")"));
                code.push(index);
            }
            Role::Hash => {
                let line = lex::directive(&tokens[index..]);
                match (line.first().map_or("", |word| word.text), open.last_mut()) {
                    ("if" | "ifdef" | "ifndef", _) => {
                        let never = matches!(line, [_, zero] if zero.text == "0");
                        open.push(Conditional {
                            depth,
                            live: live && !never,
                            settled: !live,
                        });
                    }
                    ("else" | "elif" | "elifdef" | "elifndef", Some(inner)) => {
                        inner.settled |= inner.depth != depth;
                        inner.live = !inner.settled;
                    }
                    ("endif", _) => drop(open.pop()),
                    _ => {}
                }
            }
            _ => {}
        }
    }
    code
}

struct Cutter<'t> {
    tokens: &'t [Token<'t>],
    code: &'t [usize],
    kept: Vec<usize>,
    /// Where in `kept` the present statement began.
    statement: usize,
    /// How many are open in it.
    parentheses: usize,
    /// Each token of an annotation, after the length that `kept` had there.
    marks: Vec<(usize, usize)>,
}

impl<'t> Cutter<'t> {
    fn text(&self, at: usize) -> &'t str {
        self.code
            .get(at)
            .map_or("", |&index| self.tokens[index].text)
    }

    fn cut(&mut self, annotations: &Annotations) {
        // The ends of the wrappers that are open: where the first argument stops, and the `)`.
        let mut wrappers: Vec<(usize, usize)> = Vec::new();
        let mut at = 0;
        while at < self.code.len() {
            if let Some((_, close)) = wrappers.pop_if(|wrapper| wrapper.0 <= at) {
                at = at.max(close + 1);
                continue;
            }
            let called = self.text(at + 1) == "(";
            let before = self.kept.len();
            let annotation = annotations.get(self.text(at));
            let next = match annotation {
                Some(Annotation::Word) if !self.is_operand(at) => at + 1,
                Some(Annotation::Call) if called => self.closing(at + 1) + 1,
                Some(Annotation::Wrapper) if called && wrappers.is_empty() => {
                    wrappers.push((self.argument_end(at + 2), self.closing(at + 1)));
                    at + 2
                }
                _ => self.statement_to_skip(at).unwrap_or_else(|| self.keep(at)),
            };
            if annotation.is_some() && self.kept.len() == before {
                let end = match annotation {
                    Some(Annotation::Call) => next.min(self.code.len()),
                    _ => at + 1,
                };
                let marks = self.code[at..end].iter().map(|&mark| (before, mark));
                self.marks.extend(marks);
            }
            at = next;
        }
    }

    /// A word that one file defines as nothing can be a name or a value in another.
    fn is_operand(&self, at: usize) -> bool {
        let before = self
            .kept
            .last()
            .map_or("", |&index| self.tokens[index].text);
        matches!(self.text(at + 1), "=" | "," | "}") && matches!(before, "{" | "," | "=")
    }

    /// The end of a statement that declares nothing new and that the grammar cannot read:
    /// `INSTANTIATE(f16, 64)`, `template struct cache<int>`, or the rows of an included table.
    fn statement_to_skip(&self, at: usize) -> Option<usize> {
        if self.kept.len() != self.statement {
            return None;
        }
        let is_data = self
            .text(at)
            .starts_with(|first: char| first.is_ascii_digit() || first == '"');
        let at = at + usize::from(self.text(at) == "extern");
        let (name, next) = (self.text(at), self.text(at + 1));
        if is_data || (name == "template" && next != "<") {
            return (at..).find(|&end| matches!(self.text(end), ";" | "}" | ""));
        }
        let is_macro = next == "("
            && name.contains('_')
            && !name.bytes().any(|byte| byte.is_ascii_lowercase());
        let end = is_macro.then(|| self.closing(at + 1) + 1)?;
        (!matches!(self.text(end), "{" | ":" | "=" | "," | "*")).then_some(end)
    }

    /// Keeps a token, or the two braces of a body, and returns the next position.
    fn keep(&mut self, at: usize) -> usize {
        let text = self.text(at);
        let is_body = text == "{" && !self.opens_scope();
        self.kept.push(self.code[at]);
        let last = if is_body { self.closing(at) } else { at };
        self.kept.extend(self.code.get(last).filter(|_| is_body));
        self.parentheses = match text {
            "(" => self.parentheses + 1,
            ")" => self.parentheses.saturating_sub(1),
            ";" => 0,
            _ => self.parentheses,
        };
        if matches!(text, "{" | "}" | ";") && self.parentheses == 0 {
            self.statement = self.kept.len();
        }
        last + 1
    }

    /// Whether the statement so far is the head of a namespace, a type or an `extern "C"` block.
    fn opens_scope(&self) -> bool {
        let (mut angles, mut scope) = (0_usize, false);
        for &index in &self.kept[self.statement..] {
            match self.tokens[index].text {
                "operator" => return false,
                "<" => angles += 1,
                ">" => angles = angles.saturating_sub(1),
                _ if angles > 0 => {}
                "(" | "=" => return false,
                "namespace" | "struct" | "class" | "union" | "enum" | "extern" => scope = true,
                _ => {}
            }
        }
        scope
    }

    /// The position of the bracket that closes the one at `open`, or else the end.
    fn closing(&self, open: usize) -> usize {
        let (opener, mut depth) = (self.text(open), 0);
        let closer = if opener == "{" { "}" } else { ")" };
        let closes = |&at: &usize| {
            depth += isize::from(self.text(at) == opener) - isize::from(self.text(at) == closer);
            depth == 0
        };
        (open..self.code.len())
            .find(closes)
            .unwrap_or(self.code.len())
    }

    fn argument_end(&self, mut at: usize) -> usize {
        while !matches!(self.text(at), "," | ")" | "") {
            at = 1 + if self.text(at) == "(" {
                self.closing(at)
            } else {
                at
            };
        }
        at
    }
}
