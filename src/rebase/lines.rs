//! The lines that a change adds and removes, counted without their indentation.

use std::borrow::Cow;
use std::collections::BTreeMap;

use bstr::{BStr, BString, ByteSlice};

use crate::Result;
use crate::patch::blocks::Blocks;
use crate::patch::frame;
use crate::patch::write::is_binary;
use crate::tree::{Change, File};

/// The places of a line as common as `}` are not compared, since that takes this many steps.
const MAX_PAIRS: usize = 10_000;

/// Where a line stands: its file, and the first lines of the blocks around it.
pub struct Place {
    pub path: BString,
    blocks: Vec<BString>,
}

/// Lines that were added and removed, each with every occurrence.
#[derive(Default)]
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

    /// Of upstream's changes to the lines that the `patch` changes, forgets those that are elsewhere.
    /// A place in a block that upstream removed or renamed could be anywhere now.
    pub fn keep_near(&mut self, patch: &Self) {
        let mut gains = BTreeMap::<_, isize>::new();
        for (side, step) in [(&self.added, 1), (&self.removed, -1)] {
            for (line, places) in side {
                for place in places {
                    *gains.entry((place.path.clone(), line.clone())).or_default() += step;
                }
            }
        }
        let is_near = |own: &Place, other: &Place| {
            let is_gone = |block: &BString| {
                let gain = gains.get(&(own.path.clone(), block.clone()));
                gain.is_some_and(|gain| *gain < 0)
            };
            // A block that the patch adds is owed as a line of its own.
            let is_shared = |block| other.blocks.contains(block) || patch.added.contains_key(block);
            own.blocks.iter().any(is_gone)
                || (own.path == other.path && own.blocks.iter().all(is_shared))
        };
        for (line, places) in self.added.iter_mut().chain(&mut self.removed) {
            let sides = [&patch.added, &patch.removed].map(|side| side.get(line));
            let own = sides.into_iter().flatten().flatten();
            if own.clone().count() * places.len() <= MAX_PAIRS {
                places.retain(|place| own.clone().any(|own| is_near(own, place)));
            }
        }
    }

    pub fn of(changes: &[Change]) -> Result<Self> {
        let mut lines = Self::default();
        changes.iter().try_for_each(|change| {
            lines.count(&change.path, change.old.as_ref(), change.new.as_ref())
        })?;
        Ok(lines)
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
