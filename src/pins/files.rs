//! Files that repeat the default release's pin, or are generated from it.

use std::collections::BTreeMap;

use bstr::ByteSlice;
use regex::bytes::{NoExpand, Regex};

use crate::disk::excerpt;
use crate::lock::{Lock, LockedRelease};
use crate::manifest::PinFile;
use crate::progress::{Progress, Silent};
use crate::set::Set;
use crate::{Error, Result, ResultExt, http};

/// What each placeholder stands for; `None` where this release has no such thing.
type Values = BTreeMap<String, Option<String>>;

/// The pin files that are out of step with `lock`, each with the content that it should have.
/// The lock of `before` has the pin that they held until now.
pub fn updates(set: &Set, lock: &Lock, before: &Set) -> Result<Vec<(String, Vec<u8>)>> {
    out_of_step(set, lock, before, &*set.context.progress)
}

fn out_of_step(
    set: &Set,
    lock: &Lock,
    before: &Set,
    progress: &dyn Progress,
) -> Result<Vec<(String, Vec<u8>)>> {
    let name = &set.manifest.release(None)?.name;
    let former = before.lock_if_any()?.and_then(|lock| lock.releases.last());
    let values = [
        former.map_or_else(Values::new, |it| values(before, &it.name, Some(it))),
        values(set, name, lock.release(name)),
    ];
    let mut wanted = BTreeMap::<&str, Vec<u8>>::new();
    for file in &set.manifest.pin_files {
        // Several entries may be about one file.
        let current = wanted
            .remove(&*file.path)
            .map_or_else(|| set.read(&file.path), |current| Ok(Some(current)))?;
        wanted.insert(
            &file.path,
            in_step(set, file, current, &values, progress)
                .context(|| format!("cannot keep the pin in {}", file.path))?,
        );
    }
    let mut updates = Vec::new();
    for (path, content) in wanted {
        if set.read(path)?.as_ref() != Some(&content) {
            updates.push((path.to_owned(), content));
        }
    }
    Ok(updates)
}

pub fn drift(set: &Set) -> Vec<String> {
    let stale = |(path, _): (String, Vec<u8>)| {
        format!("{path} does not have the locked pin; `lfpatch lock` updates it")
    };
    let updates = set.lock().and_then(|it| out_of_step(set, it, set, &Silent));
    updates.map_or_else(
        |error| vec![error.to_string()],
        |updates| updates.into_iter().map(stale).collect(),
    )
}

fn values(set: &Set, name: &str, locked: Option<&LockedRelease>) -> Values {
    let release = set.manifest.release(Some(name)).ok();
    let number = release.and_then(|release| release.number);
    let mut values = Values::from([
        ("release".into(), Some(name.into())),
        ("number".into(), number.map(|number| number.to_string())),
    ]);
    for (index, pin) in locked
        .into_iter()
        .flat_map(|locked| locked.pins())
        .enumerate()
    {
        let commit = pin.commit.map(|commit| commit.to_string()).or(release
            .and_then(|it| it.commit.clone())
            .filter(|_| index == 0));
        let own = [
            (
                "short",
                commit.as_ref().map(|commit| format!("{commit:.9}")),
            ),
            ("commit", commit),
            ("rev", pin.source.rev.clone()),
            (
                "url",
                pin.source
                    .git
                    .as_deref()
                    .or(pin.source.archive.as_deref())
                    .map(http::redacted),
            ),
            ("sha256", pin.sha256.map(|sha256| sha256.to_string())),
            ("tree", Some(pin.tree.to_string())),
        ];
        values.extend(own.map(|(name, value)| {
            (
                if index == 0 {
                    name.into()
                } else {
                    format!("layer{index}.{name}")
                },
                value,
            )
        }));
    }
    values
}

/// A piece of a text: literal, or a placeholder's name and value.
enum Piece<'a> {
    Literal(&'a [u8]),
    Value(&'a str, &'a str),
}

/// Braces around anything but a known name are literal, as CMake and JSON need.
fn pieces<'a>(text: &'a [u8], values: &'a Values) -> Result<Vec<Piece<'a>>> {
    let (mut pieces, mut start) = (Vec::new(), 0);
    for open in memchr::memchr_iter(b'{', text).filter(|open| !text[..*open].ends_with(b"$")) {
        let is_here = |name: &&String| {
            text[open + 1..]
                .strip_prefix(name.as_bytes())
                .is_some_and(|rest| rest.starts_with(b"}"))
        };
        if let Some(name) = values.keys().find(is_here) {
            let value = values[name]
                .as_deref()
                .ok_or_else(|| Error::invalid(format!("the release has nothing for {{{name}}}")))?;
            pieces.extend([
                Piece::Literal(&text[start..open]),
                Piece::Value(name, value),
            ]);
            start = open + name.len() + 2;
        }
    }
    pieces.push(Piece::Literal(&text[start..]));
    Ok(pieces)
}

fn filled(pieces: &[Piece<'_>]) -> Vec<u8> {
    let bytes = pieces.iter().flat_map(|piece| match piece {
        Piece::Literal(bytes) => *bytes,
        Piece::Value(_, value) => value.as_bytes(),
    });
    bytes.copied().collect()
}

fn in_step(
    set: &Set,
    file: &PinFile,
    current: Option<Vec<u8>>,
    [former, values]: &[Values; 2],
    progress: &dyn Progress,
) -> Result<Vec<u8>> {
    if let Some(template) = &file.template {
        let text = set
            .read(template)?
            .ok_or_else(|| Error::invalid(format!("its template {template} does not exist")))?;
        return Ok(filled(&pieces(&text, values)?));
    }
    let (text, current) = (
        file.text.as_deref().unwrap_or_default(),
        current.ok_or_else(|| Error::invalid("it does not exist"))?,
    );
    let old = pieces(text.as_bytes(), former).ok().map(|it| filled(&it));
    let pieces = pieces(text.as_bytes(), values)?;
    if pieces.len() == 1 {
        return Err(Error::invalid(format!(
            "`{text}` has no placeholder, such as {{commit}}"
        )));
    }
    let pattern = pieces.iter().map(|piece| match piece {
        Piece::Literal(bytes) => regex::escape(&String::from_utf8_lossy(bytes)),
        Piece::Value(name, _) => shape(name).into(),
    });
    let pattern = Regex::new(&pattern.collect::<String>())
        .context(|| format!("cannot search for `{text}`"))?;
    let (new, places) = (
        filled(&pieces),
        pattern.find_iter(&current).collect::<Vec<_>>(),
    );
    let first = places.first().map(|place| place.as_bytes());
    let first = first.ok_or_else(|| Error::invalid(format!("it holds nothing like `{text}`")))?;
    let is_known = |found: &[u8]| found == new || Some(found) == old.as_deref();
    let unknown = places.iter().filter(|place| !is_known(place.as_bytes()));
    let unknown: Vec<_> = unknown
        .map(|place| {
            let line = 1 + current[..place.start()].find_iter("\n").count();
            format!("`{}` on line {line}", place.as_bytes().as_bstr())
        })
        .collect();
    if !unknown.is_empty() {
        let (unknown, new) = (excerpt(&unknown).replace('\n', ", "), new.as_bstr());
        // Where the places agree, there is nothing else that the entry could mean.
        if places.iter().any(|place| place.as_bytes() != first) {
            return Err(Error::invalid(format!(
                "`{text}` also matches what may not be the pin: {unknown}"
            ))
            .hint(format!(
                "give `text` more of the words around the pin; where it is the pin, write `{new}`"
            )));
        }
        progress.note(&format!("in {}, `{new}` replaces {unknown}", file.path));
    }
    Ok(pattern.replace_all(&current, NoExpand(&new)).into_owned())
}

/// What an older value of a placeholder may look like.
fn shape(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("commit" | "short" | "sha256" | "tree") => r"[0-9a-fA-F]{7,64}\b",
        Some("number") => "[0-9]+",
        Some("url") => r#"[^\s"'()<>]+"#,
        _ => r"\w(?:[\w.+/-]*\w)?",
    }
}
