//! A skeleton cut into top-level statements, so that those which two versions share need no parsing.

use std::ops::Range;

use super::lex::Token;
use super::skeleton::Skeleton;
use crate::impact::symbol::digest;

pub struct Statement {
    /// In the skeleton's text.
    pub bytes: Range<usize>,
    /// A digest of its tokens, bodies included, and of the namespaces around it. `None` for what
    /// is always parsed, such as the head and the end of a namespace.
    pub key: Option<u64>,
}

/// To join two statements is always safe, so a file that is not plain stays whole.
pub fn statements(tokens: &[Token], skeleton: &Skeleton) -> Vec<Statement> {
    cut(tokens, skeleton).unwrap_or_else(|| {
        let bytes = 0..skeleton.text.len();
        vec![Statement { bytes, key: None }]
    })
}

fn cut(tokens: &[Token], skeleton: &Skeleton) -> Option<Vec<Statement>> {
    let places = &skeleton.places;
    let text = |at: usize| places.get(at).map_or("", |place| tokens[place.1].text);
    let offset = |at: usize| places.get(at).map_or(skeleton.text.len(), |place| place.0);
    let (mut statements, mut scopes) = (Vec::new(), Vec::new());
    let (mut start, mut first_token, mut depth, mut is_type) = (0, 0, 0_usize, false);
    for (at, &(_, token)) in places.iter().enumerate() {
        let opens_scope = || {
            let head = [text(start), text(start + 1)];
            head.contains(&"namespace")
                || (head[0] == "extern" && at == start + 2 && head[1].starts_with('"'))
        };
        let bytes = offset(start)..offset(at + 1);
        let mut key = None;
        match text(at) {
            // The body of a function in K&R's style, whose parameters read as statements.
            "{" if at == start => return None,
            "{" if depth == 0 && opens_scope() => scopes.push(digest((start..at).map(text))),
            "}" if depth == 0 => drop(scopes.pop()?),
            word => {
                depth += usize::from(matches!(word, "{" | "("));
                depth = depth.checked_sub(usize::from(matches!(word, "}" | ")")))?;
                is_type |= depth == 0 && matches!(word, "struct" | "class" | "union" | "enum");
                // A type's braces may be followed by a name, and a function's by the next statement.
                let ends_function = || {
                    let follows = places
                        .get(at + 1)
                        .is_none_or(|next| tokens[next.1].is_word());
                    (!is_type || (at >= 2 && [text(at - 2), text(at - 1)] == [")", "{"]))
                        && (follows || text(at + 1) == "}")
                        && text(at + 1) != "catch"
                };
                if depth > 0 || !(word == ";" || (word == "}" && ends_function())) {
                    continue;
                }
                let content = tokens[first_token..=token].iter().map(|token| token.text);
                key = Some(digest([
                    digest(&scopes),
                    digest(content),
                    digest((start..=at).map(text)),
                ]));
            }
        }
        statements.push(Statement { bytes, key });
        (start, first_token, is_type) = (at + 1, token + 1, false);
    }
    (start == places.len()).then_some(statements)
}
