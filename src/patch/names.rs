//! The file names in a diff's header lines.

use bstr::{BString, ByteSlice};

use crate::Result;
use crate::tree::path;

/// One side of a diff, from its `---` or `+++` line.
pub struct Side {
    /// `None` for `/dev/null`.
    pub name: Option<BString>,
    /// Marked as a file that does not exist: by `diff -N` with a date in 1970, or by Subversion.
    pub absent: bool,
}

impl Side {
    pub fn parse(field: &[u8], git: bool) -> Self {
        let field = field.trim_ascii_start();
        let (name, date) = path::unquote(field).unwrap_or_else(|| {
            let (name, date) = match field.find_byte(b'\t') {
                // Git ends a name that holds spaces with a tab, so one at its end belongs to it.
                Some(tab) if git => return (field[..tab].into(), &field[tab..]),
                None if git => (field, &b""[..]),
                tab => field.split_at(
                    tab.or_else(|| date_after_spaces(field))
                        .unwrap_or(field.len()),
                ),
            };
            (name.trim_ascii_end().into(), date)
        });
        let date = date.trim_ascii();
        let absent = date == b"(nonexistent)"
            || date.starts_with(b"1970-01-01")
            || date.starts_with(b"1969-12-31")
            || date.ends_with(b" 1970")
            || date.ends_with(b" 1969");
        Self {
            name: (name != "/dev/null").then_some(name),
            absent,
        }
    }
}

/// Where a date or a `(revision 5)` starts, in a header whose tab became spaces.
fn date_after_spaces(field: &[u8]) -> Option<usize> {
    const STARTS: [&str; 10] = [
        "Mon ",
        "Tue ",
        "Wed ",
        "Thu ",
        "Fri ",
        "Sat ",
        "Sun ",
        "(revision",
        "(working",
        "(nonexistent",
    ];
    memchr::memchr_iter(b' ', field).find(|space| match &field[space + 1..] {
        [
            b'1' | b'2',
            _,
            _,
            _,
            b'-' | b'/',
            _,
            _,
            b'-' | b'/',
            _,
            _,
            b' ',
            ..,
        ] => true,
        rest => STARTS
            .iter()
            .any(|start| rest.starts_with(start.as_bytes())),
    })
}

/// A whole field that may be quoted, as after `rename from`.
pub fn whole(field: &[u8]) -> BString {
    path::unquote(field).map_or_else(|| field.into(), |(name, _)| name)
}

/// The second name of a `diff --git` line, where both name the same file.
pub fn of_git_line(names: &[u8], strip: usize) -> Option<BString> {
    if let Some((_, second)) = path::unquote(names) {
        return Some(whole(second.trim_ascii_start()));
    }
    let same = |space: &usize| {
        let first = without_prefix(&names[..*space], strip.max(1));
        names[..*space] == names[space + 1..]
            || first.is_some() && first == without_prefix(&names[space + 1..], strip.max(1))
    };
    memchr::memchr_iter(b' ', names)
        .find(same)
        .map(|space| names[space + 1..].into())
}

/// The two names of a `diff --git` line, given how each of them ends.
pub fn with_prefixes(names: &[u8], source: &[u8], target: &[u8]) -> Option<(BString, BString)> {
    let splits = memchr::memchr_iter(b' ', names);
    let mut pairs = splits.map(|space| (whole(&names[..space]), whole(&names[space + 1..])));
    pairs.find(|(first, second)| first.ends_with(source) && second.ends_with(target))
}

fn without_prefix(mut name: &[u8], strip: usize) -> Option<&[u8]> {
    for _ in 0..strip {
        name = name
            .split_once_str("/")?
            .1
            .trim_start_with(|character| character == '/');
    }
    Some(name)
}

/// `name` as a path in the tree, or `None` if `strip` leaves nothing of it.
pub fn in_tree(name: &[u8], strip: usize) -> Result<Option<BString>> {
    let path = without_prefix(name, strip)
        .map(path::normalize)
        .transpose()?;
    Ok(path.filter(|path| !path.is_empty()))
}

/// Whether `patch` is Subversion's, or git's with `--no-prefix`.
pub fn are_unprefixed(patch: &[u8]) -> bool {
    let mut git_names: &[u8] = b"";
    patch.lines().any(|line| {
        let field = |key: &str| line.strip_prefix(key.as_bytes());
        if let Some(names) = field("diff --git ") {
            git_names = names;
            let (first, second) = names.split_at(names.len() / 2);
            second.strip_prefix(b" ") == Some(first)
        } else if let Some(source) = field("rename from ").or(field("copy from ")) {
            git_names
                .strip_prefix(source)
                .is_some_and(|rest| rest.starts_with(b" "))
        } else {
            let by_svn = [&b"(working copy)"[..], b"(nonexistent)"]
                .iter()
                .any(|end| line.ends_with(end));
            git_names.is_empty()
                && field("+++ ").is_some()
                && (by_svn || line.contains_str("\t(revision "))
        }
    })
}
