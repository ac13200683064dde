//! The blocks around a line, going by indentation, which holds for nearly any language.

use super::place::{is_heading, is_label};

/// Blocks that lie deeper than this are not told apart.
const MAX_DEPTH: usize = 32;

/// One pass down a file.
pub(crate) struct Blocks<'a> {
    lines: &'a [&'a [u8]],
    passed: usize,
    /// The depth and the first line of each.
    open: Vec<(usize, &'a [u8])>,
}

impl<'a> Blocks<'a> {
    pub fn new(lines: &'a [&'a [u8]]) -> Self {
        Self {
            lines,
            passed: 0,
            open: Vec::new(),
        }
    }

    /// The first lines of the blocks that would be around `line` at `place`, outermost first.
    /// `place` must not go back.
    pub fn around(&mut self, place: usize, line: &[u8]) -> Vec<&'a [u8]> {
        for line in &self.lines[self.passed..place] {
            let outer = self.outside(line);
            if is_heading(line.trim_ascii()) && outer < MAX_DEPTH {
                self.open.truncate(outer);
                self.open.push((depth(line), line.trim_ascii()));
            }
        }
        self.passed = place;
        let outer = &self.open[..self.outside(line)];
        outer.iter().map(|(_, first)| *first).collect()
    }

    fn outside(&self, line: &[u8]) -> usize {
        let depth = depth(line);
        self.open.partition_point(|(outer, _)| *outer < depth)
    }
}

/// A label is indented like the block that it is in, and so counts as half a step deeper.
fn depth(line: &[u8]) -> usize {
    let words = line.trim_ascii_start();
    2 * (line.len() - words.len()) + usize::from(is_label(words))
}
