//! Memory for weights: one after another, on huge pages where the system has them. Decoding streams through all of them
//! for every token, and small pages would slow that down.

use std::ops::{Index, IndexMut, Range};

use memmap2::MmapMut;
use rayon::prelude::*;

/// Pages that are never touched take no memory.
const REGION_BYTES: usize = 256 << 20;
const HUGE_PAGE: usize = 2 << 20;
const CACHE_LINE: usize = 64;

#[derive(Default)]
pub struct Arena {
    regions: Vec<MmapMut>,
    /// Each allocation's region, and its bytes there.
    places: Vec<(usize, Range<usize>)>,
    /// How much of the last region has pages.
    touched: usize,
}

impl Arena {
    /// Reserves `len` zeros, and returns their id.
    pub fn allocate(&mut self, len: usize) -> std::io::Result<usize> {
        let mut start = self.places.last().map_or(0, |(_, bytes)| bytes.end.next_multiple_of(CACHE_LINE));
        if self.regions.last().is_none_or(|region| start + len > region.len()) {
            let region = MmapMut::map_anon(len.max(REGION_BYTES))?;
            #[cfg(target_os = "linux")]
            region.advise(memmap2::Advice::HugePage).ok();
            self.regions.push(region);
            (start, self.touched) = (0, 0);
        }
        self.touch(start + len);
        Ok(super::push(&mut self.places, (self.regions.len() - 1, start..start + len)))
    }

    /// Has the pool's threads take a fresh page each, up to `end` or a little past it. Threads that write one small matrix
    /// would all meet its page at once, and the system would clear a copy for each.
    fn touch(&mut self, end: usize) {
        let Some(region) = self.regions.last_mut().filter(|_| end > self.touched) else { return };
        let end = end.next_multiple_of(rayon::current_num_threads() * HUGE_PAGE).min(region.len());
        region[self.touched..end].par_chunks_mut(HUGE_PAGE).for_each(|page| page[0] = 0);
        self.touched = end;
    }
}

impl Index<usize> for Arena {
    type Output = [u8];

    fn index(&self, id: usize) -> &[u8] {
        let (region, bytes) = self.places[id].clone();
        &self.regions[region][bytes]
    }
}

impl IndexMut<usize> for Arena {
    fn index_mut(&mut self, id: usize) -> &mut [u8] {
        let (region, bytes) = self.places[id].clone();
        &mut self.regions[region][bytes]
    }
}
