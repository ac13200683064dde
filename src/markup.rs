//! Users' text inside Markdown and XML, where it must stay text.

/// For Markdown, on one line. An underscore inside a word means nothing there, and is left alone.
pub fn escape(text: &str) -> String {
    let letters: Vec<char> = text.chars().collect();
    let in_word = |at: usize| {
        at > 0
            && letters[at - 1].is_alphanumeric()
            && letters
                .get(at + 1)
                .is_some_and(|next| next.is_alphanumeric())
    };
    let mut escaped = String::with_capacity(text.len());
    for (at, &letter) in letters.iter().enumerate() {
        if "\\`*[]<>|&~$#@".contains(letter) || (letter == '_' && !in_word(at)) {
            escaped.push('\\');
        }
        escaped.push(if letter.is_control() { ' ' } else { letter });
    }
    escaped
}

/// A Markdown code span, fit for a table's cell.
pub fn code(text: &str) -> String {
    if text.is_empty() {
        return String::new();
    }
    let longest = text
        .split(|letter| letter != '`')
        .map(str::len)
        .max()
        .unwrap_or(0);
    let (fence, gap) = ("`".repeat(longest + 1), if longest > 0 { " " } else { "" });
    format!(
        "{fence}{gap}{}{gap}{fence}",
        text.replace(char::is_control, " ").replace('|', "\\|")
    )
}

/// The cells must be Markdown already.
pub fn markdown_table<R: AsRef<[String]>>(
    heading: &[&str],
    rows: impl IntoIterator<Item = R>,
) -> String {
    let line = |cells: String| format!("| {cells} |\n");
    let body: String = rows
        .into_iter()
        .map(|row| line(row.as_ref().join(" | ")))
        .collect();
    line(heading.join(" | ")) + &line(vec!["---"; heading.len()].join(" | ")) + &body
}

/// For XML text and attributes. Characters that XML 1.0 cannot hold are dropped.
pub fn xml(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for letter in text.chars() {
        match letter {
            '&' | '<' | '>' | '"' | '\n' | '\t' => escaped += &format!("&#{};", u32::from(letter)),
            '\0'..' ' | '\u{fffe}' | '\u{ffff}' => {}
            _ => escaped.push(letter),
        }
    }
    escaped
}
