//! The options and targets of CMake files, by the grammar in cmake-language(7).

use super::symbol::{Kind, Outline, Symbol, digest};

pub fn outline(text: &str) -> Outline {
    let calls = calls(text);
    Outline {
        code: digest(calls.iter().map(|call| match call.symbol() {
            Some(symbol) => digest([(symbol.declaration, symbol.body)]),
            None => digest([(&call.command, &call.arguments)]),
        })),
        symbols: calls.iter().filter_map(Call::symbol).collect(),
        unread: None,
    }
}

struct Call<'a> {
    /// In lower case.
    command: String,
    arguments: Vec<&'a str>,
    line: usize,
}

impl Call<'_> {
    /// Help strings are comments, and are left out.
    fn symbol(&self) -> Option<Symbol> {
        let (name, rest) = self.arguments.split_first()?;
        let (kind, shown, body) = match self.command.as_str() {
            "option" => (Kind::Option, vec![*rest.get(1).unwrap_or(&"OFF")], None),
            "cmake_dependent_option" => (Kind::Option, rest.get(1..)?.to_vec(), None),
            "set" => {
                let cache = rest.iter().position(|&word| word == "CACHE")?;
                (Kind::Option, rest.get(..cache + 2)?.to_vec(), None)
            }
            "add_library" | "add_executable" | "add_custom_target" => {
                let is_keyword = |word: &&str| {
                    word.bytes()
                        .all(|byte| byte.is_ascii_uppercase() || byte == b'_')
                };
                (
                    Kind::Target,
                    rest.iter().copied().take_while(is_keyword).collect(),
                    Some(digest(rest)),
                )
            }
            _ => return None,
        };
        let declaration = format!(
            "{}({})",
            self.command,
            [&[*name], &shown[..]].concat().join(" ")
        );
        Some(Symbol {
            kind,
            name: name.trim_matches('"').to_owned(),
            line: self.line,
            declaration,
            body,
        })
    }
}

fn calls(text: &str) -> Vec<Call<'_>> {
    let mut calls: Vec<Call> = Vec::new();
    let (mut rest, mut line, mut depth) = (text, 1, 0_usize);
    while !rest.is_empty() {
        let (token, tail) = rest.split_at(token_length(rest));
        let nested = depth > usize::from(token == ")");
        match (token.as_bytes()[0], calls.last_mut()) {
            (first, _) if first == b'#' || first.is_ascii_whitespace() => {}
            (_, Some(call)) if nested => call.arguments.push(token),
            (b'(' | b')', _) => {}
            _ => calls.push(Call {
                command: token.to_lowercase(),
                arguments: Vec::new(),
                line,
            }),
        }
        depth = (depth + usize::from(token == "(")).saturating_sub(usize::from(token == ")"));
        line += token.matches('\n').count();
        rest = tail;
    }
    calls
}

fn token_length(text: &str) -> usize {
    if let Some(comment) = text.strip_prefix('#') {
        return 1 + bracket_length(comment)
            .or(comment.find('\n'))
            .unwrap_or(comment.len());
    }
    bracket_length(text).unwrap_or_else(|| {
        let (mut quoted, mut escaped) = (false, false);
        let ends = |letter: char| {
            let plain = !std::mem::replace(&mut escaped, false);
            escaped = plain && letter == '\\';
            quoted ^= plain && letter == '"';
            plain && !quoted && (letter.is_ascii_whitespace() || "()#".contains(letter))
        };
        text.find(ends).unwrap_or(text.len()).max(1)
    })
}

/// The length of a leading `[==[…]==]`.
fn bracket_length(text: &str) -> Option<usize> {
    let inside = text.strip_prefix('[')?;
    let level = inside.bytes().take_while(|&byte| byte == b'=').count();
    inside[level..].strip_prefix('[')?;
    let close = format!("]{}]", &inside[..level]);
    Some(
        text.find(&close)
            .map_or(text.len(), |end| end + close.len()),
    )
}
