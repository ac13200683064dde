//! Just enough of a POSIX shell's syntax to put text into a line for `sh -c`.

use std::borrow::Cow;

use Open::*;

const SHELLS: [&str; 6] = ["sh", "ash", "bash", "dash", "ksh", "zsh"];

/// Which of a command's words a shell reads as its line.
pub(super) fn line_among(words: &[String]) -> Option<usize> {
    let is_shell = |word: &String| {
        let name = word.rsplit(['/', '\\']).next().unwrap_or_default();
        SHELLS.contains(&name.trim_end_matches(".exe"))
    };
    let shell = words.iter().position(is_shell)?;
    let is_option = |at: usize| words[at].starts_with(['-', '+']);
    let has = |at: usize, letter| {
        is_option(at) && !words[at].starts_with("--") && words[at].contains(letter)
    };
    // `-o` takes a word, as in `-eo pipefail`.
    let line = (shell + 1..words.len()).find(|&at| !is_option(at) && !has(at - 1, 'o'))?;
    (shell + 1..line).any(|at| has(at, 'c')).then_some(line)
}

/// What a place in a line is inside of.
#[derive(Clone, Copy, PartialEq)]
enum Open {
    Single,
    Double,
    /// `$'…'`, which shells read in different ways.
    Escapes,
    Backticks,
    Parenthesis,
    Arithmetic,
    /// From `case` to `esac`, where a `)` may close nothing.
    Case,
    /// `${…}`
    Parameter,
    /// The same in double quotes or a here-document.
    QuotedParameter,
    Document,
    /// A comment, or a here-document whose delimiter has quotes.
    Verbatim,
}

/// How to write `text` after `before`, so that it stands for itself there. `Err` has a sign of it
/// that cannot be written there for every shell.
pub(super) fn quote<'a>(before: &str, text: &'a str) -> Result<Cow<'a, str>, char> {
    let open = open_after(before);
    let unsure = |it: &Open| match it {
        Backticks => "\\\"'$`",
        Parameter | QuotedParameter | Escapes => "\\\"'$`}*?[",
        Document | Verbatim => "\n",
        _ => "",
    };
    let is_unsure = |sign: &char| open.iter().any(|it| unsure(it).contains(*sign));
    if let Some(sign) = text.chars().find(is_unsure) {
        return Err(sign);
    }
    let escape = |text: String, sign: char| text.replace(sign, &format!("\\{sign}"));
    Ok(match open.last() {
        Some(Single) => text.replace('\'', r"'\''").into(),
        Some(Double) => "\\\"$`".chars().fold(text.into(), escape).into(),
        Some(Document) => "\\$`".chars().fold(text.into(), escape).into(),
        Some(Verbatim | QuotedParameter | Escapes | Arithmetic) => text.into(),
        _ => shlex::try_quote(text).unwrap_or(text.into()),
    })
}

/// What `line` leaves open, from the outermost.
fn open_after(line: &str) -> Vec<Open> {
    let (mut open, mut documents) = (Vec::new(), Vec::new());
    let (mut signs, mut previous) = (line.chars(), ' ');
    while let Some(sign) = signs.next() {
        let rest = signs.as_str();
        let before = &line[..line.len() - rest.len() - sign.len_utf8()];
        let is_keyword = |word: &str| {
            let after = line[before.len()..].strip_prefix(word);
            after.is_some_and(|it| it.starts_with(ends_word)) && starts_command(before)
        };
        let is_quoted = matches!(open.last(), Some(Double | Document | QuotedParameter));
        match (open.last(), sign) {
            (Some(Single | Escapes), '\'')
            | (Some(Double), '"')
            | (Some(Backticks), '`')
            | (Some(Parenthesis | Arithmetic), ')')
            | (Some(Parameter | QuotedParameter), '}') => drop(open.pop()),
            (Some(Single), _) => {}
            (_, '\\') => drop(signs.next()),
            (Some(Escapes), _) => {}
            (_, '(') if previous == '$' => open.push(Parenthesis),
            (_, '{') if previous == '$' && is_quoted => open.push(QuotedParameter),
            (_, '{') if previous == '$' => open.push(Parameter),
            (_, '`') => open.push(Backticks),
            (Some(Double | Document), _) => {}
            (_, '"') => open.push(Double),
            (Some(QuotedParameter), _) => {}
            (_, '\'') if previous == '$' => open.push(Escapes),
            (_, '\'') => open.push(Single),
            (Some(Parameter), _) => {}
            (Some(Arithmetic), '(') => open.push(Arithmetic),
            (Some(Arithmetic), _) => {}
            (_, '(') if previous == '(' => open.push(Arithmetic),
            (_, '(') => open.push(Parenthesis),
            (_, '#') if ends_word(previous) && previous != ')' => match rest.find('\n') {
                Some(end) => signs = rest[end..].chars(),
                None => return [open, vec![Verbatim]].concat(),
            },
            (_, '<') if previous == '<' && !before.ends_with("<<") => documents.push(rest),
            (_, '\n') => {
                for header in documents.drain(..).filter(|it| !it.starts_with('<')) {
                    match after_document(header, signs.as_str()) {
                        Ok(after) => signs = after.chars(),
                        Err(Verbatim) => return [open, vec![Verbatim]].concat(),
                        Err(inside) => {
                            open.push(inside);
                            break;
                        }
                    }
                }
            }
            (Some(Case), _) if is_keyword("esac") => drop(open.pop()),
            _ if is_keyword("case") => open.push(Case),
            _ => {}
        }
        previous = sign;
    }
    open
}

fn ends_word(sign: char) -> bool {
    sign.is_whitespace() || ";&|<>()`".contains(sign)
}

fn starts_command(before: &str) -> bool {
    let last = before
        .trim_end_matches([' ', '\t'])
        .rsplit(ends_word)
        .next();
    let words = [
        "", "!", "{", "do", "elif", "else", "if", "then", "until", "while",
    ];
    last.is_some_and(|last| words.contains(&last))
}

/// What follows the here-document that `body` starts with, or its kind if it does not end there.
/// `header` starts after its `<<`.
fn after_document<'a>(header: &str, mut body: &'a str) -> Result<&'a str, Open> {
    let word = header.strip_prefix('-').unwrap_or(header).trim_start();
    let word = match word.chars().next() {
        Some(quote @ ('\'' | '"')) => &word[..word[1..].find(quote).map_or(0, |end| end + 2)],
        _ => word.split(ends_word).next().unwrap_or_default(),
    };
    let delimiter = word.replace(['\'', '"', '\\'], "");
    let is_indent = |sign| sign == '\t' && header.starts_with('-');
    while let Some((line, rest)) = body.split_once('\n') {
        if line.trim_start_matches(is_indent) == delimiter {
            return Ok(rest);
        }
        body = rest;
    }
    Err(if word == delimiter {
        Document
    } else {
        Verbatim
    })
}
