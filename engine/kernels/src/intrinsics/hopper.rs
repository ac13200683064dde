//! Hopper's warpgroup products, which four warps issue together and which run in the background.

use core::arch::asm;

use super::nvidia::shared_offset;
use crate::tile::{Fragment, Sums};

/// Runs an instruction whose first operand is the list of all the sums of the listed tiles.
macro_rules! with_sums {
    ($sums:ident[$first:literal $($tile:literal)*], $before:expr, $after:expr, $($rest:tt)*) => {
        asm!(
            concat!($before, with_sums!(@eight $first), $(",", with_sums!(@eight $tile),)* $after),
            inout(reg32) $sums[$first][0], inout(reg32) $sums[$first][1],
            inout(reg32) $sums[$first][2], inout(reg32) $sums[$first][3],
            inout(reg32) $sums[$first][4], inout(reg32) $sums[$first][5],
            inout(reg32) $sums[$first][6], inout(reg32) $sums[$first][7],
            $(
                inout(reg32) $sums[$tile][0], inout(reg32) $sums[$tile][1],
                inout(reg32) $sums[$tile][2], inout(reg32) $sums[$tile][3],
                inout(reg32) $sums[$tile][4], inout(reg32) $sums[$tile][5],
                inout(reg32) $sums[$tile][6], inout(reg32) $sums[$tile][7],
            )*
            $($rest)*
        )
    };
    (@eight $tile:literal) => { "{},{},{},{},{},{},{},{}" };
}

/// Starts `sums += x × y`, where `y` is 64 columns of `16·TILES` rows, 128 bytes a row and swizzled. Only the previous
/// call's product is complete on return.
pub unsafe fn multiply_stage<const TILES: usize>(sums: &mut [Sums; TILES], x: [Fragment; 4], y: *const u8) {
    const GROUP_OF_EIGHT_ROWS: u64 = (1024 >> 4) << 32;
    const SWIZZLE_128: u64 = 1 << 62;
    let descriptor = u64::from(shared_offset(y) >> 4) | 1 << 16 | GROUP_OF_EIGHT_ROWS | SWIZZLE_128;
    let sums = sums.as_mut_slice();
    let mut x = x;
    for word in x.as_flattened_mut() {
        // Keeps the word's computation ahead of the fence.
        asm!("/* {} */", inout(reg32) * word);
    }
    asm!("wgmma.fence.sync.aligned;");
    for step in 0..4 {
        let (x, y) = (x[step], descriptor + 2 * step as u64);
        macro_rules! issue {
            ($rows:literal, $($tile:literal)*) => {
                with_sums!(
                    sums[$($tile)*],
                    concat!("wgmma.mma_async.sync.aligned.m64n", $rows, "k16.f32.f16.f16 {{"),
                    "}}, {{{}, {}, {}, {}}}, {}, 1, 1, 1, 0;",
                    in(reg32) x[0], in(reg32) x[1], in(reg32) x[2], in(reg32) x[3], in(reg64) y,
                )
            };
        }
        match TILES {
            4 => issue!(64, 0 1 2 3),
            8 => issue!(128, 0 1 2 3 4 5 6 7),
            16 => issue!(256, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15),
            _ => unreachable!(),
        }
    }
    asm!("wgmma.commit_group.sync.aligned;", "wgmma.wait_group.sync.aligned 1;");
}

/// Waits for all products.
pub unsafe fn finish_stages<const TILES: usize>(sums: &mut [Sums; TILES]) {
    asm!("wgmma.wait_group.sync.aligned 0;");
    for sum in sums.as_flattened_mut() {
        // Keeps the sum's uses behind the wait.
        asm!("/* {} */", inout(reg32) * sum);
    }
}
