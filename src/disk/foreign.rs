//! Says why files cannot be patched in place, and what to do about it.

use std::path::Path;

use bstr::ByteSlice;

use super::journal::{Journal, Touch};
use super::originals::{Found, read};
use super::would_overwrite;
use crate::Result;
use crate::digest::ObjectId;
use crate::tree::path;

const WRONG_BASE: &str = "check out the locked base there, or move the pin with `lfpatch rebase`; --force overwrites these files";
const OLD_BASE: &str = "the folder is still on another base: give all of it the locked base's files, in a checkout with `git stash` and `git checkout`";
const ENDINGS: &str = "git converts line endings by `.gitattributes` or `core.autocrlf`: put the line `* -text` in .git/info/attributes there, delete these files and check them out again; or use --out";

/// Refuses `files`, if there are any. They are neither the base's nor ours.
pub fn refuse<'a>(
    folder: &Path,
    journal: &Journal,
    files: impl Iterator<Item = &'a (&'a Touch, Found)>,
) -> Result<()> {
    let (mut lines, mut hints) = (Vec::new(), Vec::new());
    for (touch, found) in files {
        let (why, hint) = cause(folder, journal, touch, found)?;
        lines.push(format!("{} {why}", touch.path));
        hints.extend((!hints.contains(&hint)).then_some(hint));
    }
    if lines.is_empty() {
        return Ok(());
    }
    let why = "holds files that are neither the locked base's nor made from it by lfpatch";
    let error = would_overwrite(folder, why, &lines);
    Err(hints.iter().fold(error, |error, hint| error.hint(hint)))
}

fn cause(
    folder: &Path,
    journal: &Journal,
    touch: &Touch,
    found: &Found,
) -> Result<(String, &'static str)> {
    if journal.wrote(&touch.path, found.id).next().is_some() {
        return Ok(("was patched on another base".into(), OLD_BASE));
    }
    let why = match (found.id, touch.before) {
        (None, _) => "is missing".into(),
        (Some(_), None) => "is not in the base".into(),
        (Some(found), Some(base)) if found.blob == base.blob => format!(
            "has mode {}, and in the base {}",
            found.mode.octal(),
            base.mode.octal()
        ),
        (Some(found), Some(base)) => {
            let file = read(&path::on_disk(folder, &touch.path), Some(base))?.1;
            if let Some(file) = file
                && let Some(ending) = ending_that_gives(&file.blob.bytes()?, base.blob)
            {
                let why = format!("differs only in line endings: the base has {ending}");
                return Ok((why, ENDINGS));
            }
            format!(
                "is blob {}, and in the base {}",
                found.blob.short(),
                base.blob.short()
            )
        }
    };
    Ok((why, WRONG_BASE))
}

fn ending_that_gives(text: &[u8], wanted: ObjectId) -> Option<&'static str> {
    let with_lf = text.replace("\r\n", "\n");
    [("CRLF", with_lf.replace("\n", "\r\n")), ("LF", with_lf)]
        .into_iter()
        .find_map(|(name, text)| (ObjectId::of_blob(&text) == wanted).then_some(name))
}
