//! Products whose second operand lies in shared memory, in a *stage*: a line of 64 f16 for each of its rows.
//!
//! On Hopper they are `wgmma`, which four warps start together and which runs in the background. Elsewhere, and in the
//! emulator, each warp loads the fragments and is done at once. A stage starts at a multiple of 1,024 bytes.

#[cfg(gpu = "sm_90")]
pub use crate::intrinsics::hopper::{finish, publish, start_product};
use crate::tile::{Fragment, TILE, side_row, word_pair};
#[cfg(not(gpu = "sm_90"))]
pub use portable::*;

/// Values in a line.
pub const LINE: usize = 64;
pub const LINE_BYTES: usize = LINE * size_of::<u16>();
/// Fragments along a line.
pub const STEPS: usize = LINE / TILE;

/// Where a value lies among the lines. The swizzle is Hopper's, and spreads anyone's reads over all banks.
pub fn swizzled(line: usize, column: usize) -> usize {
    line * LINE + (column ^ (line % 8 * 8))
}

/// This lane's `word` of the fragment that starts at `column` of `lines`.
unsafe fn word_at(lines: *const u8, column: usize, word: usize) -> *mut u32 {
    lines.cast::<u16>().add(swizzled(side_row(word % 2), column + 2 * word_pair(word))).cast_mut().cast()
}

/// Stores a fragment at `column` of 16 `lines`. Products see it after [`publish`] and a barrier.
pub unsafe fn store(lines: *mut u8, column: usize, fragment: Fragment) {
    (0..4).for_each(|word| *word_at(lines, column, word) = fragment[word]);
}

#[cfg(not(gpu = "sm_90"))]
mod portable {
    use super::{LINE_BYTES, STEPS, word_at};
    use crate::intrinsics::{layout, load_vector, multiply, pin};
    use crate::registers::registers;
    use crate::tile::{Fragment, Layout, Sums, TILE};

    /// Starts `sums += x × y`, where `y` is `STAGES` stages of `16·TILES` lines, one after the other.
    pub unsafe fn start_product<const TILES: usize, const STAGES: usize>(
        sums: &mut [Sums; TILES],
        x: [[Fragment; STEPS]; STAGES],
        y: *const u8,
    ) {
        for step in 0..STAGES * STEPS {
            for burst in 0..TILES / 4 {
                let mut four: [Sums; 4] = registers(|i| {
                    let lines = y.add((step / STEPS * TILES + 4 * burst + i) * TILE * LINE_BYTES);
                    let word = |word: usize| word_at(lines, step % STEPS * TILE, word);
                    let fragment = match layout() {
                        Layout::Nvidia => registers(|i| *word(i)),
                        Layout::Rdna4 | Layout::Rdna3 => load_vector(word(0).cast()),
                    };
                    multiply::<TILE>(x[step / STEPS][step % STEPS], fragment, sums[4 * burst + i])
                });
                pin(&mut four);
                (0..4).for_each(|i| sums[4 * burst + i] = four[i]);
            }
        }
    }

    /// Waits for all but the last `PENDING` products, and so for `sums`.
    pub fn finish<const PENDING: usize>(_sums: &mut [Sums]) {}

    pub fn publish() {}
}
