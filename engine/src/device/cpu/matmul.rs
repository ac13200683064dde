//! The three matmul ops, as tasks: a strip of a matrix's rows, times a block of tokens.

use std::mem::take;
use std::ops::Range;

use rayon::prelude::*;

use super::grid::Grid;
use super::panel::{GROUP, Layout, PANEL_ROWS};
use super::product::{self, Group, STRIP_ROWS, Sums, TILE_TOKENS, Tile};
use super::{Memory, math};
use crate::device::{Floats, Matrix, Operand, Projection};

/// The tokens that meet a strip while it is in the cache.
const BLOCK_TOKENS: usize = 16 * TILE_TOKENS;

/// An operand's values, and their rounded form once a quantized matrix has needed it.
#[derive(Default)]
pub struct Activations {
    pub floats: Vec<f32>,
    pub groups: Vec<Group>,
    /// How many rows `groups` holds.
    pub rounded: usize,
}

/// A strip's rows, and a tile's tokens.
struct Place {
    rows: Range<usize>,
    tokens: Range<usize>,
}

impl Memory {
    pub(super) fn project(&mut self, input: Operand, projections: &[Projection], rows: usize) {
        self.round(input, rows, projections.iter().map(|it| it.matrix));
        let taken = |it: &Projection| take(&mut self.floats[it.output.id]);
        let mut outputs: Vec<_> = projections.iter().map(taken).collect();
        let grids = outputs.iter_mut().zip(projections);
        let grids: Vec<_> = (grids.map(|(values, it)| Grid::new(values, it.output.width))).collect();
        let matrices: Vec<_> = projections.iter().map(|it| it.matrix).collect();
        for_each_place(&matrices, rows, |index, place| {
            let sums = self.multiply(matrices[index], input, &place);
            let bias = projections[index].bias;
            for (token, sums) in place.tokens.zip(&sums) {
                // SAFETY: places do not overlap.
                let output = unsafe { grids[index].part(token, place.rows.clone()) };
                output.copy_from_slice(&sums[..output.len()]);
                if let Some(bias) = bias {
                    add(output, &self.vectors[bias.id][place.rows.clone()]);
                }
            }
        });
        for (projection, values) in projections.iter().zip(outputs) {
            self.floats[projection.output.id] = values;
        }
    }

    pub(super) fn gate(&mut self, input: Operand, both: [Matrix; 2], output: Operand, rows: usize) {
        self.round(input, rows, both.into_iter());
        self.write_operand(output, |memory, values| {
            let grid = Grid::new(values, output.width);
            for_each_place(&both[..1], rows, |_, place| {
                let gates = memory.multiply(both[0], input, &place);
                let ups = memory.multiply(both[1], input, &place);
                memory.isa.vectorize(
                    #[inline(always)]
                    || {
                        for (token, (gates, ups)) in place.tokens.zip(gates.iter().zip(&ups)) {
                            // SAFETY: places do not overlap.
                            let output = unsafe { grid.part(token, place.rows.clone()) };
                            for (value, (gate, up)) in output.iter_mut().zip(gates.iter().zip(ups)) {
                                *value = math::silu(*gate) * up;
                            }
                        }
                    },
                );
            });
        });
    }

    pub(super) fn accumulate(&mut self, input: Operand, matrix: Matrix, output: Floats, rows: usize) {
        self.round(input, rows, [matrix].into_iter());
        let mut values = take(&mut self.floats[output.id]);
        let grid = Grid::new(&mut values, output.width);
        for_each_place(&[matrix], rows, |_, place| {
            let sums = self.multiply(matrix, input, &place);
            for (token, sums) in place.tokens.zip(&sums) {
                // SAFETY: places do not overlap.
                add(unsafe { grid.part(token, place.rows.clone()) }, sums);
            }
        });
        self.floats[output.id] = values;
    }

    /// Makes the rounded form of `input`, if one of `matrices` needs it.
    fn round(&mut self, input: Operand, rows: usize, mut matrices: impl Iterator<Item = Matrix>) {
        let (isa, operand) = (self.isa, &mut self.operands[input.id]);
        if operand.rounded == rows || matrices.all(|matrix| matrix.format.is_float()) {
            return;
        }
        operand.rounded = rows;
        let per_row = input.width / GROUP;
        let floats = operand.floats.as_chunks::<GROUP>().0[..rows * per_row].par_chunks(TILE_TOKENS * per_row);
        let tiles = floats.zip(operand.groups.par_chunks_mut(TILE_TOKENS * per_row));
        tiles.for_each(|(floats, groups)| {
            let tokens = floats.len() / per_row;
            isa.vectorize(
                #[inline(always)]
                || {
                    for (token, row) in floats.chunks(per_row).enumerate() {
                        for (index, values) in row.iter().enumerate() {
                            groups[index * tokens + token] = Group::new(values);
                        }
                    }
                },
            );
        });
    }

    #[inline(always)]
    fn multiply(&self, matrix: Matrix, input: Operand, place: &Place) -> Sums {
        let size = Layout::of(matrix.format).panel_bytes(matrix.columns);
        let panels = place.rows.start / PANEL_ROWS * size..place.rows.end.div_ceil(PANEL_ROWS) * size;
        let (operand, first) = (&self.operands[input.id], place.tokens.start * input.width);
        let tile = Tile {
            tokens: place.tokens.len(),
            columns: input.width,
            floats: &operand.floats[first..],
            groups: &operand.groups[first / GROUP..],
        };
        let mut sums = [[0.0; STRIP_ROWS]; TILE_TOKENS];
        let panels = &self.matrices[matrix.id][panels];
        product::multiply(self.isa, matrix.format, panels, tile, &mut sums);
        sums
    }
}

/// Covers the outputs of `matrices` with places, and gives each to `work` with its matrix's index.
fn for_each_place(matrices: &[Matrix], tokens: usize, work: impl Fn(usize, Place) + Sync) {
    let strips_of = |matrix: &Matrix| matrix.rows.div_ceil(STRIP_ROWS);
    let strips: usize = matrices.iter().map(strips_of).sum();
    let tasks = strips * tokens.div_ceil(BLOCK_TOKENS);
    (0..tasks).into_par_iter().for_each(|task| {
        let (mut index, mut strip) = (0, task % strips);
        while strip >= strips_of(&matrices[index]) {
            strip -= strips_of(&matrices[index]);
            index += 1;
        }
        let rows = strip * STRIP_ROWS..matrices[index].rows.min((strip + 1) * STRIP_ROWS);
        let block = task / strips * BLOCK_TOKENS;
        for first in (block..tokens.min(block + BLOCK_TOKENS)).step_by(TILE_TOKENS) {
            let (rows, tokens) = (rows.clone(), first..tokens.min(first + TILE_TOKENS));
            work(index, Place { rows, tokens });
        }
    });
}

fn add(sums: &mut [f32], terms: &[f32]) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum += term;
    }
}
