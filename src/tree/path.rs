//! Paths inside a tree: bytes, with `/` between names.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};

use crate::{Error, Result};

/// The deepest path that is accepted, which bounds every recursion over a tree.
pub const MAX_DEPTH: usize = 256;

pub fn join(folder: &[u8], name: &[u8]) -> BString {
    match folder {
        b"" => name.into(),
        _ => [folder, b"/", name].concat().into(),
    }
}

/// The folders above `path`, outermost first.
pub fn parents(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    memchr::memchr_iter(b'/', path).map(|end| &path[..end])
}

/// Where `path` is on disk, for a tree at `root`.
pub fn on_disk(root: &Path, path: &[u8]) -> PathBuf {
    root.join(path.to_path_lossy())
}

/// Whether some file system would take `name` for git's own folder.
pub fn is_git_folder(name: &[u8]) -> bool {
    let name = name.trim_end_with(|character| matches!(character, '.' | ' '));
    name.eq_ignore_ascii_case(b".git") || name.eq_ignore_ascii_case(b"git~1")
}

/// Drops `.` and doubled slashes, and refuses a path that leaves the tree or enters `.git`.
pub fn normalize(path: &[u8]) -> Result<BString> {
    let refuse = |why: &str| Err(Error::invalid(format!("the path {} {why}", quote(path))));
    let names: Vec<&[u8]> = path
        .split_str("/")
        .filter(|name| !matches!(*name, b"" | b"."))
        .collect();
    let windows_syntax = cfg!(windows) && path.find_byteset(b"\\:").is_some();
    if path.starts_with(b"/") || names.contains(&&b".."[..]) || windows_syntax {
        refuse("leaves the tree")
    } else if names.iter().any(|name| is_git_folder(name)) {
        refuse("enters .git")
    } else if path.contains(&0) {
        refuse("holds a NUL byte")
    } else if names.len() > MAX_DEPTH {
        refuse(&format!("is more than {MAX_DEPTH} folders deep"))
    } else {
        Ok(names.join(&b'/').into())
    }
}

const ESCAPES: [(u8, u8); 9] = [
    (b'a', 7),
    (b'b', 8),
    (b't', b'\t'),
    (b'n', b'\n'),
    (b'v', 11),
    (b'f', 12),
    (b'r', b'\r'),
    (b'"', b'"'),
    (b'\\', b'\\'),
];

/// `path` as git prints it: in C quotes, if it holds anything unusual.
pub fn quote(path: &[u8]) -> Cow<'_, str> {
    let plain = |byte: &u8| matches!(byte, b' '..=b'~') && !matches!(byte, b'"' | b'\\');
    if path.iter().all(plain) && !path.ends_with(b" ") {
        return path.to_str_lossy();
    }
    let escape = |byte: &u8| match ESCAPES.iter().find(|(_, meaning)| meaning == byte) {
        Some((letter, _)) => format!("\\{}", char::from(*letter)),
        None if plain(byte) => char::from(*byte).to_string(),
        None => format!("\\{byte:03o}"),
    };
    format!("\"{}\"", path.iter().map(escape).collect::<String>()).into()
}

/// Reads a C-quoted path from the start of `text`, and returns it with the rest.
pub fn unquote(text: &[u8]) -> Option<(BString, &[u8])> {
    let (mut rest, mut path) = (text.strip_prefix(b"\"")?, BString::default());
    loop {
        let (byte, length) = match *rest {
            [] => return None,
            [b'"', ..] => return Some((path, &rest[1..])),
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), 4)
            }
            [b'\\', letter, ..] => (ESCAPES.iter().find(|escape| escape.0 == letter)?.1, 2),
            [byte, ..] => (byte, 1),
        };
        path.push(byte);
        rest = &rest[length..];
    }
}
