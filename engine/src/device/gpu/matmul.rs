//! Chooses the matmul kernel for a batch, and the size of its blocks.

use lf_kernels::matmul::{Finish, MatmulArgs, PARTS, Packed, Part, narrow, wide};
use lf_kernels::operand::{NARROW_ROWS, Operand};
use lf_kernels::{Kernel, Layout, Ptr, TILE, WARP};

use super::plan::Plan;
use super::runtime::Launch;
use crate::device::{Matrix, Projection, Vector};

/// Warps of the narrow kernel that fit on a multiprocessor.
const RESIDENT_WARPS: usize = 16;

/// A size of the wide kernel.
#[derive(Clone, Copy)]
struct Wide {
    kernel: Kernel<MatmulArgs>,
    warps: usize,
    tokens: usize,
    /// The relative time of a lone block on a multiprocessor, and of each block among many, as measured on an H100.
    alone: usize,
    each: usize,
}

const WIDE: [Wide; 3] = [
    Wide { kernel: wide::WIDE_64, warps: 4, tokens: 64, alone: 48, each: 23 },
    Wide { kernel: wide::WIDE_128, warps: 8, tokens: 128, alone: 56, each: 58 },
    Wide { kernel: wide::WIDE_256, warps: 8, tokens: 256, alone: 90, each: 100 },
];

fn part(matrix: Matrix, bias: Ptr<f32>, output: Ptr<f32>) -> Part {
    let weights = Packed::new(matrix.id as u64, matrix.format, matrix.rows, matrix.columns);
    Part { weights, bias, output, first_block: u64::MAX }
}

fn arguments(input: Operand, parts: &[Part], finish: Finish, gated: Operand) -> MatmulArgs {
    let parts = std::array::from_fn(|index| parts[index.min(parts.len() - 1)]);
    MatmulArgs { input, parts, gated, finish, warps: 0 }
}

/// Gives each of the first `count` parts its blocks, of `row_tiles` each, and returns how many that makes.
pub fn number_blocks(args: &mut MatmulArgs, count: usize, row_tiles: usize) -> usize {
    args.parts[..count].iter_mut().fold(0, |blocks, part| {
        part.first_block = blocks as u64;
        blocks + part.weights.row_tiles().div_ceil(row_tiles)
    })
}

impl Plan<'_> {
    pub fn project(&mut self, input: Operand, projections: &[Projection], finish: Finish) {
        let parts: Vec<_> = projections
            .iter()
            .map(|each| part(each.matrix, each.bias.map_or(Ptr::NULL, Vector::on_gpu), each.output.on_gpu()))
            .collect();
        for group in parts.chunks(PARTS) {
            let args = arguments(input, group, finish, input);
            if input.rows() <= NARROW_ROWS { self.narrow(args, group.len()) } else { self.wide(args, group.len()) }
        }
    }

    pub fn gate(&mut self, input: Operand, gate: Matrix, up: Matrix, output: Operand) {
        let [gate, up] = [gate, up].map(|matrix| part(matrix, Ptr::NULL, Ptr::NULL));
        if input.rows() <= NARROW_ROWS {
            self.narrow(arguments(input, &[gate, up], Finish::Gate, output), 1);
        } else {
            self.wide(arguments(input, &[gate], Finish::Gate, output), 1);
            self.wide(arguments(input, &[up], Finish::Up, output), 1);
        }
    }

    fn narrow(&mut self, mut args: MatmulArgs, count: usize) {
        let (blocks, tiles) = (number_blocks(&mut args, count, 1), args.input.tiles());
        let matrices = if args.finish == Finish::Gate { 2 } else { 1 };
        // As many warps as run at once, since a second wave starts with nothing loaded. Their number must not depend
        // on the batch, because it orders the additions.
        let room = RESIDENT_WARPS * self.gpu.multiprocessors / (blocks * matrices);
        let sharers = room.checked_ilog2().map_or(4, |power| 1 << power).min(narrow::MAX_WARPS / matrices);
        let warps = matrices * tiles.div_ceil(tiles.div_ceil(sharers));
        args.warps = warps as u32;
        let kernel = if args.input.rows() <= 8 { narrow::NARROW_8 } else { narrow::NARROW_16 };
        let grid = [args.input.rows().div_ceil(TILE), blocks, 1];
        let launch = Launch::new(kernel, args, grid, warps * WARP, narrow::shared_bytes(warps));
        self.launches.push(launch.only(args.formats()));
    }

    fn wide(&mut self, mut args: MatmulArgs, count: usize) {
        let rows = args.input.rows();
        let mut grid = |size: &Wide| [rows.div_ceil(size.tokens), number_blocks(&mut args, count, size.warps), 1];
        let sizes = if self.gpu.layout == Layout::Nvidia { &WIDE[..] } else { &WIDE[..2] };
        let time = |size: &&Wide| {
            let blocks_each = grid(size).iter().product::<usize>().div_ceil(self.gpu.multiprocessors);
            size.alone.max(blocks_each * size.each)
        };
        let size = sizes.iter().min_by_key(time).expect("there are sizes");
        let grid = grid(size);
        let shared_bytes = wide::shared_bytes(self.gpu.layout, size.tokens);
        self.launches.push(Launch::new(size.kernel, args, grid, size.warps * WARP, shared_bytes).only(args.formats()));
    }
}
