//! Just enough of a POSIX shell's syntax to put text into a line for `sh -c`.

use std::borrow::Cow;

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

/// How to write `text` after `before`, so that it stands for itself in whatever quotes are open.
pub(super) fn quote<'a>(before: &str, text: &'a str) -> Cow<'a, str> {
    match innermost(before) {
        Some('\'') => text.replace('\'', r"'\''").into(),
        Some('"') => {
            let escape = |text: String, sign: &str| text.replace(sign, &format!("\\{sign}"));
            let signs = ["\\", "\"", "$", "`"];
            signs.into_iter().fold(text.into(), escape).into()
        }
        _ => shlex::try_quote(text).unwrap_or(text.into()),
    }
}

/// The last quote or parenthesis that `line` leaves open.
fn innermost(line: &str) -> Option<char> {
    let (mut open, mut signs, mut previous) = (Vec::new(), line.chars(), ' ');
    while let Some(sign) = signs.next() {
        match (open.last(), sign) {
            (Some('\''), '\'') | (Some('"'), '"') | (Some('`'), '`') | (Some('('), ')') => {
                open.pop();
            }
            (Some('\''), _) => {}
            (_, '\\') => drop(signs.next()),
            (_, '(') if previous == '$' => open.push(sign),
            (_, '`') => open.push(sign),
            (Some('"'), _) => {}
            (_, '#') if previous.is_whitespace() => drop(signs.find(|next| *next == '\n')),
            (_, '\'' | '"' | '(') => open.push(sign),
            _ => {}
        }
        previous = sign;
    }
    open.pop()
}
