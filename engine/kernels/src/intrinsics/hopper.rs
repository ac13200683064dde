//! The products of `stage`, as Hopper's `wgmma`.

use core::arch::asm;

use super::nvidia::shared_offset;
use crate::stage::{LINE_BYTES, STEPS};
use crate::tile::{Fragment, Sums, TILE};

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

pub unsafe fn start_product<const TILES: usize, const STAGES: usize>(
    sums: &mut [Sums; TILES],
    mut x: [[Fragment; STEPS]; STAGES],
    y: *const u8,
) {
    const GROUP_OF_EIGHT_ROWS: u64 = (1024 >> 4) << 32;
    const SWIZZLE_128: u64 = 1 << 62;
    let descriptor = u64::from(shared_offset(y) >> 4) | 1 << 16 | GROUP_OF_EIGHT_ROWS | SWIZZLE_128;
    let sums = sums.as_mut_slice();
    // Keeps the words' computation ahead of the fence.
    x.as_flattened_mut().as_flattened_mut().iter_mut().for_each(|word| asm!("/* {} */", inout(reg32) * word));
    asm!("wgmma.fence.sync.aligned;");
    for step in 0..STAGES * STEPS {
        let offset = step / STEPS * TILES * TILE * LINE_BYTES + step % STEPS * TILE * size_of::<u16>();
        let (x, y) = (x[step / STEPS][step % STEPS], descriptor + (offset >> 4) as u64);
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
    asm!("wgmma.commit_group.sync.aligned;");
}

pub unsafe fn finish<const PENDING: usize>(sums: &mut [Sums]) {
    asm!("wgmma.wait_group.sync.aligned {};", const PENDING);
    // Keeps the sums' uses behind the wait, which the compiler knows nothing of.
    sums.as_flattened_mut().iter_mut().for_each(|sum| asm!("/* {} */", inout(reg32) * sum));
}

/// `wgmma` reads shared memory through another proxy than stores write it.
pub unsafe fn publish() {
    asm!("fence.proxy.async.shared::cta;");
}
