//! C and C++ text as tokens, without comments.

use memchr::memmem;

#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    pub text: &'a str,
    pub line: usize,
    pub role: Role,
    /// Whether space or a comment comes before it, which tells `#define F(x)` from `#define F (x)`.
    pub spaced: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Code,
    /// The `#` that opens a preprocessor line.
    Hash,
    /// The rest of such a line.
    Directive,
}

impl Token<'_> {
    pub fn is_word(&self) -> bool {
        self.text
            .bytes()
            .next()
            .is_some_and(|first| is_word_byte(first) && !first.is_ascii_digit())
    }
}

pub fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$' || !byte.is_ascii()
}

pub fn tokens(text: &str) -> Vec<Token<'_>> {
    let bytes = text.as_bytes();
    let mut tokens = Vec::with_capacity(bytes.len() / 5);
    let (mut at, mut line, mut role) = (0, 1, Role::Code);
    let (mut line_start, mut spaced) = (true, false);
    while at < bytes.len() {
        let rest = &bytes[at..];
        let gap = gap_length(rest);
        let length = if gap > 0 { gap } else { token_length(rest) };
        if rest[0] == b'\n' {
            (line_start, role) = (true, Role::Code);
        } else if gap == 0 {
            let opens = line_start && rest[0] == b'#';
            tokens.push(Token {
                text: &text[at..at + length],
                line,
                role: if opens { Role::Hash } else { role },
                spaced,
            });
            role = if opens { Role::Directive } else { role };
            line_start = false;
        }
        spaced = gap > 0;
        line += rest[..length].iter().filter(|&&byte| byte == b'\n').count();
        at += length;
    }
    tokens
}

/// The length of the space, comment or line continuation that `rest` starts with.
fn gap_length(rest: &[u8]) -> usize {
    match rest {
        [b'\n', ..] => 1,
        [b' ' | b'\t' | b'\r' | 0x0b | 0x0c, tail @ ..] => {
            1 + tail.iter().take_while(|&&byte| byte == b' ').count()
        }
        [b'\\', b'\n', ..] => 2,
        [b'/', b'/', ..] => memchr::memchr_iter(b'\n', rest)
            .find(|&end| rest[end - 1] != b'\\')
            .unwrap_or(rest.len()),
        [b'/', b'*', tail @ ..] => memmem::find(tail, b"*/").map_or(rest.len(), |end| end + 4),
        _ => 0,
    }
}

fn token_length(rest: &[u8]) -> usize {
    match rest {
        [b'"' | b'\'', ..] => quoted_length(rest),
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => {
            let continues = |pair: &&[u8]| {
                is_word_byte(pair[1])
                    || matches!(
                        pair,
                        [_, b'.' | b'\''] | [b'e' | b'E' | b'p' | b'P', b'+' | b'-']
                    )
            };
            1 + rest.windows(2).take_while(continues).count()
        }
        [first, ..] if is_word_byte(*first) => {
            let (word, tail) =
                rest.split_at(rest.iter().take_while(|&&byte| is_word_byte(byte)).count());
            match (word, tail) {
                (b"R" | b"LR" | b"uR" | b"UR" | b"u8R", [b'"', ..]) => {
                    word.len() + raw_length(tail)
                }
                (b"L" | b"u" | b"U" | b"u8", [b'"' | b'\'', ..]) => {
                    word.len() + quoted_length(tail)
                }
                _ => word.len(),
            }
        }
        [b'.', b'.', b'.', ..]
        | [b'<', b'=', b'>', ..]
        | [b'<', b'<', b'=', ..]
        | [b'>', b'>', b'=', ..] => 3,
        // `>>` stays two tokens, as it may close two templates.
        [b':', b':', ..]
        | [b'-', b'>' | b'-', ..]
        | [b'+', b'+', ..]
        | [b'&', b'&', ..]
        | [b'|', b'|', ..] => 2,
        [b'<', b'<', ..] | [b'#', b'#', ..] => 2,
        [
            b'=' | b'!' | b'<' | b'>' | b'+' | b'-' | b'*' | b'/' | b'%' | b'&' | b'|' | b'^',
            b'=',
            ..,
        ] => 2,
        _ => 1,
    }
}

/// A quote that is never closed, as in `#error don't`, ends with its line.
fn quoted_length(rest: &[u8]) -> usize {
    let mut at = 1;
    while at < rest.len() && rest[at] != b'\n' {
        if rest[at] == rest[0] {
            return at + 1;
        }
        at += if rest[at] == b'\\' { 2 } else { 1 };
    }
    at.min(rest.len())
}

fn raw_length(rest: &[u8]) -> usize {
    const LONGEST_DELIMITER: usize = 16;
    let Some(open) = rest
        .iter()
        .take(LONGEST_DELIMITER + 2)
        .position(|&byte| byte == b'(')
    else {
        return quoted_length(rest);
    };
    let close = [b")", &rest[1..open], b"\""].concat();
    memmem::find(rest, &close).map_or(rest.len(), |end| end + close.len())
}

/// The preprocessor line that starts at `tokens[0]`, without its `#`.
pub fn directive<'t, 'a>(tokens: &'t [Token<'a>]) -> &'t [Token<'a>] {
    let length = tokens[1..]
        .iter()
        .take_while(|token| token.role == Role::Directive)
        .count();
    &tokens[1..=length]
}

/// A `#define`.
pub struct Definition<'t, 'a> {
    pub name: Token<'a>,
    /// With their parentheses; empty for a macro that takes none.
    pub parameters: &'t [Token<'a>],
    pub body: &'t [Token<'a>],
}

impl<'t, 'a> Definition<'t, 'a> {
    /// `tokens` are those after `define`.
    pub fn of(tokens: &'t [Token<'a>]) -> Option<Self> {
        let (name, rest) = tokens.split_first()?;
        let takes_arguments = rest
            .first()
            .is_some_and(|open| open.text == "(" && !open.spaced);
        let close = rest
            .iter()
            .position(|token| token.text == ")")
            .filter(|_| takes_arguments);
        let (parameters, body) = rest.split_at(close.map_or(0, |close| close + 1));
        Some(Self {
            name: *name,
            parameters,
            body,
        })
    }
}

pub fn definitions<'t, 'a>(tokens: &'t [Token<'a>]) -> impl Iterator<Item = Definition<'t, 'a>> {
    let starts = (0..tokens.len()).filter(|&index| tokens[index].role == Role::Hash);
    starts.filter_map(|start| match directive(&tokens[start..]) {
        [keyword, rest @ ..] if keyword.text == "define" => Definition::of(rest),
        _ => None,
    })
}
