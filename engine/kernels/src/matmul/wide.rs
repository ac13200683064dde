//! The matmul for many tokens, whose speed is that of the matrix units.
//!
//! Block (x, y) takes token group x and row group y. Each warp holds the sums of one row tile for all the group's
//! tokens, and unpacks its own weights in registers. The tokens pass through shared memory, a chunk to a stage. While
//! one chunk is multiplied, the next is unpacked and later ones are on their way.
//!
//! The input has as many tiles in a row as every part, and each output has room for all the input's tokens. Warps past
//! the end repeat the last one, and the input's memory reaches to the end of the last group; neither is stored.

use super::MatmulArgs;
use super::output::write_sums;
use super::packed::{CHUNKS, for_packed_format, tile_bytes};
use super::ring::Ring;
pub use super::ring::shared_bytes;
use super::unpack::{Codes, Header, unpack};
use crate::format::Format;
use crate::intrinsics::{block, load_once, prefetch, start_next};
use crate::stage::{self, STEPS};
use crate::tile::{Fragment, TILE};
use crate::warp::{lane, warp};

kernel!(
    /// 64 rows by 64 tokens.
    WIDE_64: MatmulArgs, 128 x 3 = wide::<4, 4>
);
kernel!(
    /// 128 rows by 128 tokens.
    WIDE_128: MatmulArgs, 256 x 1 = wide::<8, 8>
);
#[cfg(any(not(on_gpu), gpu = "sm_90"))]
kernel!(
    /// 128 rows by 256 tokens, on NVIDIA only: RDNA has too little shared memory.
    WIDE_256: MatmulArgs, 256 x 1 = wide::<8, 16>
);

unsafe fn wide<const WARPS: usize, const TILES: usize>(args: &MatmulArgs) {
    start_next();
    let (part, tiles) = (args.part_of(block()[1]), args.input.tiles());
    let first_tile = (block()[1] - part.first_block as usize) * WARPS;
    let row_tile = (first_tile + warp()).min(part.weights.row_tiles() - 1);
    let ring = Ring::<WARPS, TILES> { input: args.input, chunks: (tiles * CHUNKS) as u32 };
    ring.start();
    let sums = for_packed_format!(part.weights.format, |format| {
        let mut sums = [[0.0; 8]; TILES];
        for_each_chunk(format, part.weights.tile(format, row_tile * tiles), tiles as u32, |tile, chunk, weights| {
            stage::start_product(&mut sums, [weights], ring.take(tile * CHUNKS as u32 + chunk as u32));
            stage::finish::<1>(&mut []);
        });
        stage::finish::<0>(&mut sums);
        sums
    });
    write_sums::<WARPS, TILES>(args, &part, first_tile * TILE, &sums);
}

/// Calls `take` with each tile's number, and each of its chunks' number and fragments.
///
/// The next tile is loaded in one burst. On NVIDIA a warp can only wait for all its loads at once, and with several bursts
/// the assembler may put that wait just after one of them.
pub(super) unsafe fn for_each_chunk(
    format: Format,
    mut tile: *const u8,
    tiles: u32,
    mut take: impl FnMut(u32, usize, [Fragment; STEPS]),
) {
    // Two tiles of f16 would not fit in the registers, so those come a chunk at a time.
    let (burst, once) = (if format == Format::F16 { 1 } else { CHUNKS }, |from| load_once(from));
    let mut header = Header::load(format, tile, once);
    let mut codes = Codes::first(format, tile, burst);
    for index in 0..tiles {
        let next = if index + 1 < tiles { tile.add(tile_bytes(format)) } else { tile };
        if lane() == 0 && index + 2 < tiles {
            prefetch(tile.add(2 * tile_bytes(format)), tile_bytes(format));
        }
        let (own, own_codes) = (header, codes);
        for chunk in 0..CHUNKS {
            let own_codes = if burst == 1 { codes[0] } else { own_codes[chunk] };
            if burst == 1 {
                codes[0] =
                    Codes::load(format, if chunk + 1 < CHUNKS { tile } else { next }, (chunk + 1) % CHUNKS, once);
            } else if chunk == CHUNKS / 2 {
                (header, codes) = (Header::load(format, next, once), Codes::first(format, next, CHUNKS));
            }
            take(index, chunk, unpack(format, &own, &own_codes, chunk));
        }
        tile = next;
    }
}
