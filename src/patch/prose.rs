//! Tells a patch's description from lines that belong to some diff.

use bstr::ByteSlice;

use super::{header, is_conflict_marker};

/// Whether the parser passes over `line`, whatever follows it.
pub fn is_prose(line: &[u8]) -> bool {
    const STARTS: [&str; 8] = [
        "---",
        "+++ ",
        "diff -",
        "@@ -",
        "index: ",
        "binary files ",
        "***************",
        "content-transfer-encoding: ",
    ];
    let line = line.trim_ascii_end();
    let opens = |start: &&str| {
        line.get(..start.len())
            .is_some_and(|head| head.eq_ignore_ascii_case(start.as_bytes()))
    };
    !(STARTS.iter().any(opens)
        || is_command(line)
        || is_conflict_marker(line)
        || header::starts_mail(line))
}

/// Like `5,7c5` in a normal diff or an ed script.
fn is_command(line: &[u8]) -> bool {
    line.first().is_some_and(u8::is_ascii_digit)
        && line.iter().all(|byte| b"0123456789,acd".contains(byte))
        && line
            .iter()
            .filter(|byte| byte.is_ascii_alphabetic())
            .count()
            == 1
}

/// Like ` 2 files changed, 3 insertions(+)`.
pub fn is_diffstat_total(line: &[u8]) -> bool {
    let rest = line.strip_prefix(b" ").unwrap_or_default();
    let rest = rest.trim_start_with(|character| character.is_ascii_digit());
    rest.starts_with(b" file changed") || rest.starts_with(b" files changed")
}

pub fn is_binary_note(line: &[u8]) -> bool {
    line.starts_with(b"Binary files ") && line.trim_ascii_end().ends_with(b" differ")
}

/// Whether `line` ends a part of the MIME mail `text`, as after an attached patch.
pub fn is_boundary(line: &[u8], text: &[u8]) -> bool {
    line.strip_prefix(b"--").is_some_and(|name| {
        let name = name.strip_suffix(b"--").unwrap_or(name);
        text.contains_str([b"boundary=\"", name, b"\""].concat())
    })
}

/// Whether `line` is how `diff -r` names a difference that it does not write out.
pub fn is_omission(line: &[u8]) -> bool {
    (line.starts_with(b"Only in ") && line.contains_str(": "))
        || (line.starts_with(b"File ") && line.contains_str(" while file "))
        || (line.starts_with(b"Symbolic links ") && line.ends_with(b" differ"))
}

/// Names the kind of diff that `line` belongs to, if it is one that cannot be read.
pub fn foreign_format(line: &[u8], rest: &[u8]) -> Option<&'static str> {
    match line.first()? {
        b'*' if line.starts_with(b"***************")
            && rest.starts_with(b"*** ")
            && rest.get(4)?.is_ascii_digit() =>
        {
            Some("a context diff")
        }
        _ if is_command(line) && (rest.starts_with(b"< ") || rest.starts_with(b"> ")) => {
            Some("a normal diff")
        }
        _ if is_command(line)
            && matches!(line.last()?, b'a' | b'c')
            && rest.contains_str("\n.\n") =>
        {
            Some("an ed script")
        }
        b'd' if line.starts_with(b"diff --cc ") || line.starts_with(b"diff --combined ") => {
            Some("a combined diff of a merge")
        }
        0x1b if line.contains_str("m@@ -") => Some("a diff with colour codes"),
        b'C' | b'c' => {
            let encoding = line.to_ascii_lowercase();
            match encoding.strip_prefix(b"content-transfer-encoding: ")? {
                b"base64" if !rest.contains_str("\n@@ -") => Some("a base64 mail"),
                b"quoted-printable"
                    if ["=3D", "=20\n", "=09", "=\n", "=C2", "=C3", "=E2"]
                        .iter()
                        .any(|mark| rest.contains_str(mark)) =>
                {
                    Some("a quoted-printable mail")
                }
                _ => None,
            }
        }
        _ => None,
    }
}
