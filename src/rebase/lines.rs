//! The lines that a change adds and removes, counted without their indentation.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use bstr::{BStr, BString, ByteSlice};

use crate::Result;
use crate::patch::blocks::Blocks;
use crate::patch::frame;
use crate::patch::write::is_binary;
use crate::tree::{Change, File};

/// The places of a line as common as `}` are not compared, since that takes this many steps.
const MAX_PAIRS: usize = 10_000;

/// Where a line stands: its file, and the first lines of the blocks around it.
#[derive(Clone)]
pub struct Place {
    pub path: BString,
    pub blocks: Vec<BString>,
}

/// Lines that were added and removed, each with every occurrence.
#[derive(Clone, Default)]
pub struct Lines {
    pub added: BTreeMap<BString, Vec<Place>>,
    pub removed: BTreeMap<BString, Vec<Place>>,
}

/// A file's bytes; none if it is missing, and `None` if it is binary.
pub fn text(file: Option<&File>) -> Result<Option<Cow<'_, [u8]>>> {
    let bytes = file.map_or(Ok(Default::default()), |file| file.blob.bytes())?;
    Ok((!is_binary(&bytes)).then_some(bytes))
}

impl Lines {
    pub fn count(&mut self, path: &BString, old: Option<&File>, new: Option<&File>) -> Result<()> {
        let (Some(old), Some(new)) = (text(old)?, text(new)?) else {
            return Ok(());
        };
        let [old, new] = [&old, &new].map(|text| text.lines().collect::<Vec<_>>());
        let (mut old_blocks, mut new_blocks) = (Blocks::new(&old), Blocks::new(&new));
        for change in frame::changes(&old, &new) {
            for (numbers, lines, blocks, side) in [
                (change.old, &old, &mut old_blocks, &mut self.removed),
                (change.new, &new, &mut new_blocks, &mut self.added),
            ] {
                for number in numbers.filter(|it| !lines[*it].trim_ascii().is_empty()) {
                    let blocks = blocks.around(number, lines[number]);
                    let place = Place {
                        path: path.clone(),
                        blocks: blocks.into_iter().map(Into::into).collect(),
                    };
                    let line = lines[number].trim_ascii();
                    side.entry(line.into()).or_default().push(place);
                }
            }
        }
        Ok(())
    }

    pub fn of(changes: &[Change]) -> Result<Self> {
        let mut lines = Self::default();
        changes.iter().try_for_each(|change| {
            lines.count(&change.path, change.old.as_ref(), change.new.as_ref())
        })?;
        Ok(lines)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.added.keys().any(|it| other.added.contains_key(it))
            || self.removed.keys().any(|it| other.removed.contains_key(it))
    }

    /// Whether it adds `line` anywhere, and whether it removes it.
    pub fn changes(&self, line: &BStr) -> [bool; 2] {
        [&self.added, &self.removed].map(|side| side.get(line).is_some_and(|it| !it.is_empty()))
    }

    /// How many more of `line` there are afterwards.
    pub fn gain(&self, line: &BString) -> isize {
        let count =
            |side: &BTreeMap<BString, Vec<Place>>| side.get(line).map_or(0, Vec::len) as isize;
        count(&self.added) - count(&self.removed)
    }
}

/// What upstream did to a patch's files.
pub struct Upstream {
    pub all: Lines,
    /// Its changes to lines that the patch changes too, in the same place.
    pub near: Lines,
    /// Each file with the lines that it has fewer of.
    fewer: BTreeMap<BString, BTreeSet<BString>>,
}

impl Upstream {
    pub fn new(all: Lines, patch: &Lines) -> Self {
        let mut fewer = BTreeMap::<_, BTreeSet<_>>::new();
        for (line, places) in &all.removed {
            for places in places.chunk_by(|a, b| a.path == b.path) {
                let path = &places[0].path;
                let added = all.added.get(line).into_iter().flatten();
                if added.filter(|it| it.path == *path).count() < places.len() {
                    fewer.entry(path.clone()).or_default().insert(line.clone());
                }
            }
        }
        let mut near = all.clone();
        let this = Self {
            all,
            near: Lines::default(),
            fewer,
        };
        for (line, places) in near.added.iter_mut().chain(&mut near.removed) {
            let sides = [&patch.added, &patch.removed].map(|side| side.get(line));
            let own = sides.into_iter().flatten().flatten();
            if own.clone().count() * places.len() <= MAX_PAIRS {
                places.retain(|place| own.clone().any(|own| this.is_near(own, place, patch)));
            }
        }
        Self { near, ..this }
    }

    /// Whether a block around `place` was removed or renamed.
    pub fn has_left(&self, place: &Place) -> bool {
        let fewer = self.fewer.get(&place.path);
        fewer.is_some_and(|fewer| place.blocks.iter().any(|block| fewer.contains(block)))
    }

    /// Whether `other`, a place of upstream's, can be `own`, one of the `patch`'s.
    fn is_near(&self, own: &Place, other: &Place, patch: &Lines) -> bool {
        // A block that the patch adds is owed as a line of its own.
        let is_shared = |block| other.blocks.contains(block) || patch.added.contains_key(block);
        self.has_left(own) || (own.path == other.path && own.blocks.iter().all(is_shared))
    }

    /// The lines that it adds around a place of the `patch`'s, and those that it removes there.
    pub fn around<'a>(&'a self, own: &Place, patch: &Lines) -> [Vec<&'a BString>; 2] {
        [&self.all.added, &self.all.removed].map(|side| {
            let lines = side.iter().flat_map(|(line, places)| {
                let near = places.iter().filter(|it| self.is_near(own, it, patch));
                near.map(move |_| line)
            });
            lines.collect()
        })
    }
}
