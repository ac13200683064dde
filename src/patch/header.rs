//! A patch's description: mail headers, DEP-3 fields or plain prose.

use bstr::ByteSlice;

use super::prose::is_prose;

/// What a description says about its patch.
#[derive(Debug, Default)]
pub struct Header {
    pub subject: Option<String>,
    /// `Name <address>`.
    pub author: Option<String>,
    /// As a mail writes it.
    pub date: Option<String>,
    /// All the rest, down to the `---` line.
    pub body: String,
}

/// Whether the first line of `text` opens a mail in a mailbox: `From`, a sender and a date.
pub fn starts_mail(text: &[u8]) -> bool {
    let line = text.lines().next().unwrap_or_default();
    let Some(rest) = line.strip_prefix(b"From ") else {
        return false;
    };
    let mut words = rest.split_str(" ").filter(|word| !word.is_empty()).skip(1);
    words.next().is_some_and(|day| day.len() == 3)
        && words.any(|time| matches!(time, [_, _, b':', _, _, b':', _, _]))
}

impl Header {
    pub fn parse(preamble: &[u8]) -> Self {
        let text = readable(preamble);
        let mut header = Self::default();
        let mut lines = text
            .lines()
            .take_while(|line| line.trim_end() != "---")
            .peekable();
        lines.next_if(|line| starts_mail(line.as_bytes()));
        // `git show` and `hg export` open with lines about the commit.
        lines.next_if(|line| {
            line.strip_prefix("commit ")
                .is_some_and(|id| id.bytes().take_while(u8::is_ascii_hexdigit).count() >= 7)
        });
        if lines.next_if_eq(&"# HG changeset patch").is_some() {
            while lines.next_if(|line| line.starts_with("# ")).is_some() {}
        }
        let mut body = Vec::new();
        while let Some(line) = lines.next() {
            let (key, value) = line.split_once(':').unwrap_or_default();
            let (slot, folded) = match &*key.to_ascii_lowercase() {
                "subject" => (&mut header.subject, true),
                "description" => (&mut header.subject, false),
                "from" | "author" => (&mut header.author, true),
                "date" => (&mut header.date, false),
                "mime-version" | "content-type" | "content-transfer-encoding" => continue,
                _ => (&mut Some(String::new()), false),
            };
            if slot.is_some() {
                body.push(line);
                continue;
            }
            let mut value = value.trim().to_owned();
            while let Some(more) = lines.next_if(|line| folded && line.starts_with([' ', '\t'])) {
                value = format!("{value} {}", more.trim());
            }
            *slot = Some(decode_words(&value)).filter(|value| !value.is_empty());
        }
        if header.subject.is_none() {
            let prose = body
                .iter()
                .position(|line| !line.trim().is_empty() && !is_field(line));
            header.subject =
                prose.map(|index| body.remove(index).trim_start_matches('#').trim().to_owned());
        }
        header.subject = header
            .subject
            .map(|subject| without_tag(&subject).to_owned());
        header.body = body.join("\n").trim_matches('\n').to_owned();
        header
    }

    /// The header in the form that `git format-patch` writes and `git am` reads.
    pub fn to_mail(&self) -> String {
        let fields = [
            ("From: ", &self.author),
            ("Date: ", &self.date),
            ("Subject: [PATCH] ", &self.subject),
        ];
        let mut mail: String = fields
            .iter()
            .filter_map(|(key, value)| {
                Some(format!("{key}{}\n", value.as_ref()?.replace('\n', " ")))
            })
            .collect();
        mail.push('\n');
        for line in self.body.lines() {
            // A diff that the message quotes must not be read as a part of the patch.
            let indent = if is_prose(line.as_bytes()) { "" } else { " " };
            mail += &format!("{indent}{line}\n");
        }
        mail + "---\n"
    }
}

fn is_field(line: &str) -> bool {
    const FIELDS: [&str; 10] = [
        "origin",
        "bug",
        "forwarded",
        "last-update",
        "reviewed-by",
        "acked-by",
        "applied-upstream",
        "author",
        "signed-off-by",
        "index",
    ];
    line.split_once(':').is_some_and(|(key, _)| {
        FIELDS
            .iter()
            .any(|field| key.to_ascii_lowercase().starts_with(field) && !key.contains(' '))
    })
}

fn without_tag(subject: &str) -> &str {
    match subject
        .strip_prefix('[')
        .and_then(|rest| rest.split_once(']'))
    {
        Some((tag, rest)) if tag.contains("PATCH") => rest.trim_start(),
        _ => subject,
    }
}

/// Decodes the `=?UTF-8?q?…?=` words that git writes for text outside ASCII.
fn decode_words(value: &str) -> String {
    let value = value
        .replace("?= =?", "?==?")
        .replace("=?utf-8?q?", "=?UTF-8?q?");
    let mut parts = value.split("=?UTF-8?q?");
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for part in parts {
        let (word, rest) = part.split_once("?=").unwrap_or(("", part));
        let word = word.replace('_', " ");
        let mut pieces = word.split('=');
        bytes.extend(pieces.next().unwrap_or_default().bytes());
        for piece in pieces {
            let (code, plain) = piece.split_at_checked(2).unwrap_or(("", piece));
            bytes.extend(u8::from_str_radix(code, 16));
            bytes.extend(plain.bytes());
        }
        bytes.extend(rest.bytes());
    }
    readable(&bytes)
}

/// Git ends a commit's message at a NUL, and would drop the rest.
fn readable(bytes: &[u8]) -> String {
    bytes.to_str_lossy().replace('\0', "\u{fffd}")
}
