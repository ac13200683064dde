//! How keys and values lie in GPU memory: as fragments, so that a warp loads them straight into a product.
//!
//! Each slot and head has a run of tiles, each of 16 positions. A key fragment has a row for each position; a value
//! fragment has a row for each of 16 dimensions, and positions along k. An f16 tile is a vector for each fragment and
//! lane. A q8_0 tile has a vector for each two fragments, with 128 added to every byte, and then the f16 scales: for
//! keys `[position][group]`, for values `[pair of positions][group][2]`, where a group is 32 dimensions.

use crate::Ptr;
use crate::intrinsics::{f32_to_f16, load_vector, mul_halves, reciprocal, round, splat_half};
use crate::matmul::signed_bytes;
use crate::memory::{VECTOR_BYTES, load_words};
use crate::registers::registers;
use crate::tile::{Fragment, TILE, column_as_k, holder, side_row, word_pair};
use crate::warp::{WARP, lane, reduce};

/// Dimensions that share a q8_0 scale.
pub const GROUP: usize = 32;

/// One layer's keys, or its values.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Cache {
    tiles: Ptr<u8>,
    tiles_per_head: u32,
    heads: u32,
    head_size: u32,
    quantized: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Keys,
    Values,
}

impl Role {
    /// The row and the `k` of a fragment's value, for a position and a dimension that both lie within 16.
    fn row_and_k(self, position: usize, dimension: usize) -> (usize, usize) {
        if self == Self::Keys { (position, dimension) } else { (dimension, column_as_k(position)) }
    }

    /// Where that value lies among a warp's vectors.
    pub fn offset(self, position: usize, dimension: usize) -> usize {
        let (row, k) = self.row_and_k(position, dimension);
        let (holder, word) = holder(row, k / 2);
        holder * VECTOR_BYTES + 4 * word + k % 2 * 2
    }

    /// Where a scale lies among those of a q8_0 tile.
    pub fn scale_index(self, position: usize, group: usize, groups: usize) -> usize {
        let (row, k) = self.row_and_k(position, 0);
        if self == Self::Keys { row * groups + group } else { (k / 2 * groups + group) * 2 + k % 2 }
    }
}

pub fn data_bytes(head_size: usize, quantized: bool) -> usize {
    TILE * head_size * if quantized { 1 } else { 2 }
}

pub fn tile_bytes(head_size: usize, quantized: bool) -> usize {
    data_bytes(head_size, quantized) + if quantized { TILE * head_size / GROUP * size_of::<u16>() } else { 0 }
}

impl Cache {
    /// The memory for one slot.
    pub fn slot_bytes(positions: usize, heads: usize, head_size: usize, quantized: bool) -> usize {
        positions.div_ceil(TILE) * heads * tile_bytes(head_size, quantized)
    }

    pub fn new(address: u64, positions: usize, heads: usize, head_size: usize, quantized: bool) -> Self {
        Self {
            tiles: Ptr::new(address),
            tiles_per_head: positions.div_ceil(TILE) as u32,
            heads: heads as u32,
            head_size: head_size as u32,
            quantized: quantized.into(),
        }
    }

    pub(super) fn heads(self) -> usize {
        self.heads as usize
    }

    pub(super) fn head_size(self) -> usize {
        self.head_size as usize
    }

    /// The first tile of a head.
    pub(super) unsafe fn head(self, slot: usize, head: usize) -> *mut u8 {
        let size = tile_bytes(self.head_size(), self.quantized != 0);
        self.tiles.at((slot * self.heads() + head) * self.tiles_per_head as usize * size)
    }

    /// Stores a head at `position`. The whole warp calls this, each lane with its own dimension of every group.
    pub(super) unsafe fn store<const GROUPS: usize>(
        self,
        role: Role,
        head: *mut u8,
        position: usize,
        values: [f32; GROUPS],
    ) {
        let (size, quantized) = (GROUPS * GROUP, self.quantized != 0);
        let tile = head.add(position / TILE * tile_bytes(size, quantized));
        let (half, offset) = (lane() / TILE, role.offset(position % TILE, lane() % TILE));
        let slot = |vector: usize| tile.add(vector * WARP * VECTOR_BYTES + offset);
        if !quantized {
            return (0..GROUPS).for_each(|group| *slot(2 * group + half).cast() = f32_to_f16(values[group]));
        }
        for group in 0..GROUPS {
            let scale = reduce::<WARP>(values[group].abs(), f32::max) * (1.0 / 127.0);
            let code = if scale >= f32::MIN_POSITIVE { round(values[group] * reciprocal(scale)) } else { 0.0 };
            *slot(group).add(half) = (code + 128.0) as u8;
            if lane() == 0 {
                let index = role.scale_index(position % TILE, group, GROUPS);
                *tile.add(data_bytes(size, true)).cast::<u16>().add(index) = f32_to_f16(scale);
            }
        }
    }
}

/// A lane's share of `GROUPS` groups of a tile, as it was loaded.
pub struct Loaded<const GROUPS: usize, const QUANTIZED: bool> {
    vectors: [[Fragment; 2]; GROUPS],
    /// For each word of a fragment, the scales that it needs.
    scales: [[u32; GROUPS]; 4],
    role: Role,
}

impl<const GROUPS: usize, const QUANTIZED: bool> Loaded<GROUPS, QUANTIZED> {
    /// Loads from `first_group` on, which is a multiple of `GROUPS`.
    pub unsafe fn new(role: Role, tile: *const u8, head_size: usize, first_group: usize) -> Self {
        let vector = |index: usize| load_vector(tile.add((index * WARP + lane()) * VECTOR_BYTES));
        let vectors = registers(|group| {
            let group = first_group + group;
            if QUANTIZED { [vector(group); 2] } else { [vector(2 * group), vector(2 * group + 1)] }
        });
        let (all_scales, groups) = (tile.add(data_bytes(head_size, QUANTIZED)), head_size / GROUP);
        let scales = registers(|word| match role {
            _ if !QUANTIZED => [0; GROUPS],
            Role::Keys if GROUPS == 1 => {
                [all_scales.cast::<u16>().add(side_row(word % 2) * groups + first_group).read().into(); GROUPS]
            }
            Role::Keys => {
                load_words(all_scales.add((side_row(word % 2) * groups + first_group) * 2), GROUPS / 2, |at| {
                    load_vector(at)
                })
            }
            Role::Values => {
                load_words(all_scales.add((word_pair(word) * groups + first_group) * 4), GROUPS, |at| load_vector(at))
            }
        });
        Self { vectors, scales, role }
    }

    pub fn fragment(&self, group: usize, half: usize) -> Fragment {
        let words = self.vectors[group][half];
        if !QUANTIZED {
            return words;
        }
        registers(|word| {
            let scales = match self.role {
                Role::Keys if group.is_multiple_of(2) => splat_half::<0>(self.scales[word][group / 2]),
                Role::Keys => splat_half::<1>(self.scales[word][group / 2]),
                Role::Values => self.scales[word][group],
            };
            mul_halves(signed_bytes(words[word], half), scales)
        })
    }
}
