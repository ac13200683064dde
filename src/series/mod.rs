//! Other people's patch series, in the forms that they come in.

mod folder;
mod name;
mod packed;
mod shelf;

use std::path::Path;

use bstr::ByteSlice;
use indexmap::IndexMap;
use serde::Deserialize;

use crate::digest::{Sha256, TreeId};
use crate::manifest::{Manifest, Os, Patch};
use crate::patch::PatchText;
use crate::patch::header::{Header, starts_mail};
use crate::selection::{Request, Selection, slug};
use crate::source::Source;
use crate::toml_file::TomlFile;
use crate::tree::Tree;
use crate::{Error, Result, ResultExt};
pub use name::{FileName, is_patch_name};
pub use shelf::Shelf;

/// The files that order a folder's patches, in the order in which they are looked for.
const LISTS: [&str; 8] = [
    "release.json",
    "manifest.toml",
    "patches/manifest.toml",
    "series",
    ".patches",
    "patches/series",
    "patches/.patches",
    "debian/patches/series",
];

#[derive(Debug, Default)]
pub struct Series {
    pub items: Vec<Item>,
    /// The trees before and after, if the series states them.
    pub base_tree: Option<TreeId>,
    pub tree: Option<TreeId>,
    /// Every id that it has given out, if it is an lfpatch set.
    pub spent_ids: Vec<String>,
    /// Files among numbered patches that may be patches too, and are not among the items.
    strays: Vec<String>,
}

#[derive(Debug)]
pub struct Item {
    /// From the folder of the patches.
    pub file: String,
    pub bytes: Vec<u8>,
    pub strip: usize,
    /// Whether a list says or implies `strip`. A folder or a mailbox does not.
    pub listed: bool,
    pub as_quilt: Vec<String>,
    /// Its entry and version, if the series is an lfpatch set.
    pub declared: Option<(Patch, Option<String>)>,
}

fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() {
        name.into()
    } else {
        format!("{}/{name}", folder.trim_end_matches('/'))
    }
}

impl Item {
    fn new(file: String, bytes: Vec<u8>, strip: Option<usize>) -> Self {
        // At -p1, a new file of an unprefixed patch would land one folder too high, with no error.
        let by_content = || usize::from(!PatchText::new(bytes.clone()).is_unprefixed());
        Self {
            file,
            strip: strip.unwrap_or_else(by_content),
            listed: strip.is_some(),
            bytes,
            as_quilt: Vec::new(),
            declared: None,
        }
    }

    pub fn text(&self) -> PatchText {
        PatchText::new(self.bytes.clone())
    }
}

impl Series {
    /// Reads the series that `source` names on `shelf`, telling its kind by name and content.
    pub fn read(shelf: &Shelf, source: &Source) -> Result<Self> {
        let entry = source.series.as_deref().unwrap_or_default();
        if entry.contains('*') {
            let series = folder::read(shelf, entry)?;
            return match series.items.is_empty() {
                true => Err(Error::invalid(format!("no file matches `{entry}`"))),
                false => Ok(series),
            };
        }
        for path in
            std::iter::once(entry.to_owned()).chain(LISTS.iter().map(|list| join(entry, list)))
        {
            if let Some(bytes) = shelf.read(&path)? {
                return packed::unpack(&path, bytes)
                    .and_then(|(path, bytes)| Self::from_file(shelf, source, path, &bytes))
                    .context(|| format!("cannot read the series {path}"));
            }
        }
        for folder in [entry.to_owned(), join(entry, "patches")] {
            let series = folder::read(shelf, &folder)?;
            if !series.items.is_empty() {
                return Ok(series);
            }
        }
        Err(Error::invalid(format!(
            "found no series file and no patches in {}",
            join(&source.to_string(), entry)
        )))
    }

    /// Reads the series at `path`, which is a folder, or the file that orders the patches.
    pub fn on_disk(path: &Path, source: &Source) -> Result<Self> {
        match path
            .parent()
            .zip(path.file_name())
            .filter(|_| path.is_file())
        {
            Some((folder, name)) => {
                let series = Some(name.to_string_lossy().into_owned());
                Self::read(
                    &Shelf::Disk(folder.into()),
                    &Source {
                        series,
                        ..source.clone()
                    },
                )
            }
            None => Self::read(&Shelf::Disk(fs_err::canonicalize(path)?), source),
        }
    }

    fn from_file(shelf: &Shelf, source: &Source, path: &str, bytes: &[u8]) -> Result<Self> {
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
        let bytes = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes);
        let items = if name.ends_with(".json") {
            return release_json(shelf, folder, bytes);
        } else if name.ends_with(".toml") {
            return of_manifest(
                shelf,
                source,
                folder,
                &TomlFile {
                    name: path.into(),
                    text: utf8(bytes)?.into(),
                },
            );
        } else if starts_mail(bytes.trim_ascii_start()) {
            mailbox(bytes.trim_ascii_start())
        } else if is_patch_name(name) || bytes.contains_str("\n@@ -") {
            vec![Item::new(name.into(), bytes.into(), None)]
        } else {
            list(shelf, folder, utf8(bytes)?)?
        };
        Ok(Self {
            items,
            ..Self::default()
        })
    }

    pub fn refuse_strays(&self) -> Result<()> {
        if self.strays.is_empty() {
            return Ok(());
        }
        Err(Error::invalid(
            "beside the numbered patches are files that may belong to the series",
        )
        .with_detail(crate::disk::excerpt(&self.strays))
        .hint("list the patches in a file named `series`; to take only some of a layer's files, give it a pattern, as in `series = \"patches/*.patch\"`"))
    }

    /// Identifies the patches, their order and their options.
    pub fn digest(&self) -> Sha256 {
        let line = |item: &Item| {
            format!(
                "{} {} {}\n",
                item.text().digest(),
                item.strip,
                item.as_quilt.join("\0")
            )
        };
        Sha256::of(self.items.iter().map(line).collect::<String>())
    }

    /// Compares the tree before or after a series with the one that it states.
    pub fn verify(which: &str, stated: Option<TreeId>, found: &Tree) -> Result<()> {
        match stated {
            Some(stated) if stated != found.id()? => Err(Error::invalid(format!(
                "its `{which}` is {stated}, and here that tree is {}",
                found.id()?
            ))
            .hint("pin the base to the commit that this release of the series was made for; `lfpatch rebase --layer N --onto LAYER --base BASE` moves a layer and its base together")),
            _ => Ok(()),
        }
    }
}

fn utf8(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).context(|| "it is not UTF-8 text")
}

/// A quilt `series`, or a plain list of names.
fn list(shelf: &Shelf, folder: &str, text: &str) -> Result<Vec<Item>> {
    let mut items = Vec::new();
    // If a lone carriage return did not end a comment, it would hide the patches after it.
    let lines = text.lines().flat_map(|line| line.split('\r'));
    for (number, line) in (1..).zip(lines) {
        let mut words = line
            .split_whitespace()
            .take_while(|word| !word.starts_with('#'));
        let Some(file) = words.next() else { continue };
        let (file, bytes) = shelf
            .require(&join(folder, file))
            .and_then(|bytes| packed::unpack(file, bytes))
            .context(|| format!("line {number}"))?;
        let mut item = Item::new(file.into(), bytes, Some(1));
        while let Some(option) = words.next() {
            let level = option.strip_prefix("-p").and_then(|level| {
                if level.is_empty() {
                    words.next()
                } else {
                    Some(level)
                }
            });
            let level = level.and_then(|level| {
                if level == "ab" {
                    Some(1)
                } else {
                    level.parse().ok()
                }
            });
            item.strip = level.ok_or_else(|| {
                Error::invalid(format!(
                    "line {number}: `{option}` is not supported; the only option is -pN"
                ))
            })?;
        }
        items.push(item);
    }
    Ok(items)
}

fn mailbox(bytes: &[u8]) -> Vec<Item> {
    let mut mails: Vec<Vec<u8>> = Vec::new();
    for line in bytes.lines_with_terminator() {
        match mails.last_mut() {
            Some(mail) if !starts_mail(line) => mail.extend_from_slice(line),
            _ => mails.push(line.into()),
        }
    }
    mails.retain(|mail| !is_cover_letter(mail));
    let item = |(number, mail): (usize, Vec<u8>)| {
        let subject = Header::parse(&mail).subject.unwrap_or_default();
        Item::new(format!("{number:04}-{}.patch", slug(&subject)), mail, None)
    };
    (1..).zip(mails).map(item).collect()
}

/// Mail 0 of N, unless it has a change of its own. One after git's list of the series' commits or
/// its `Interdiff` line only compares two versions of the series.
fn is_cover_letter(mail: &[u8]) -> bool {
    let is_zero = |line: &[u8]| {
        let tag = line.split_str("]").next().unwrap_or_default();
        let mut marks = [" 0/", " 00/", " 000/"].iter();
        line.starts_with(b"Subject:") && marks.any(|mark| tag.contains_str(mark))
    };
    let opens_summary = |line: &[u8]| {
        let name = line.strip_suffix(b"):").unwrap_or_default();
        let name = name.trim_end_with(|character| character.is_ascii_digit());
        line.starts_with(b"Interdiff") || name.ends_with(b" (")
    };
    let mut lines = mail.lines();
    mail.lines().any(is_zero)
        && lines
            .find(|line| opens_summary(line) || opens_diff(line))
            .is_none_or(opens_summary)
}

fn opens_diff(line: &[u8]) -> bool {
    line.starts_with(b"+++ ") || line.starts_with(b"diff --git ")
}

/// What llama-cpp-rdna-boosts publishes with each release.
fn release_json(shelf: &Shelf, folder: &str, bytes: &[u8]) -> Result<Series> {
    #[derive(Deserialize)]
    struct Published {
        base_tree: TreeId,
        tree: TreeId,
        patches: IndexMap<String, Sha256>,
    }
    let published: Published = serde_json::from_slice(bytes)?;
    let item = |(file, stated): (String, Sha256)| {
        let bytes = shelf.require(&join(folder, &join("patches", &file)))?;
        let found = Sha256::of(&bytes);
        if found != stated && PatchText::new(bytes.clone()).digest() != stated {
            return Err(Error::invalid(format!(
                "the SHA-256 of {file} is {found}, and it states {stated}"
            )));
        }
        Ok(Item::new(file, bytes, None))
    };
    let items = published
        .patches
        .into_iter()
        .map(item)
        .collect::<Result<_>>()?;
    Ok(Series {
        items,
        base_tree: Some(published.base_tree),
        tree: Some(published.tree),
        ..Series::default()
    })
}

/// The default selection of another lfpatch set.
fn of_manifest(shelf: &Shelf, source: &Source, folder: &str, file: &TomlFile) -> Result<Series> {
    let manifest = Manifest::parse(file)?;
    let select = |os| {
        Selection::new(
            &manifest,
            &Request {
                release: source.release.clone(),
                os: Some(os),
                ..Request::default()
            },
        )
    };
    let selection = select(source.os.unwrap_or(Os::Linux))?;
    if source.os.is_none()
        && Os::ALL
            .into_iter()
            .any(|os| !select(os).is_ok_and(|other| other.digest() == selection.digest()))
    {
        return Err(
            Error::invalid("its patches differ from one system to another")
                .hint("choose a system with the layer's `os`, or with `import --os`"),
        );
    }
    let item = |selected: &crate::selection::Selected<'_>| {
        let variant = selected.variant;
        let mut patch = selected.patch.clone();
        let is_selected = |id: &&str| selection.patches.iter().any(|other| other.patch.id == *id);
        patch.requires = selected
            .requires()
            .filter(is_selected)
            .map(Into::into)
            .collect();
        patch.context = selected
            .context()
            .filter(is_selected)
            .map(Into::into)
            .collect();
        let bytes = shelf.require(&join(folder, &variant.file))?;
        Ok(Item {
            as_quilt: variant.as_quilt.clone(),
            declared: Some((patch, variant.version.clone())),
            ..Item::new(variant.file.clone(), bytes, Some(variant.strip))
        })
    };
    Ok(Series {
        items: selection.patches.iter().map(item).collect::<Result<_>>()?,
        spent_ids: manifest.spent_ids().map(Into::into).collect(),
        ..Series::default()
    })
}
