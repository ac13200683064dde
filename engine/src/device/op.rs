//! What a device can be asked to do. Ops are coarse, so that each back end can fuse inside them.

use super::indexer::{Index, TopK};
use super::{Cache, Delta, Floats, Matrix, Operand, Vector};

/// Consecutive rows of a batch that are consecutive positions of one sequence. A batch has one span for each slot at most.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub slot: usize,
    /// The position of the first row. The cache holds all earlier ones; later ones are overwritten or ignored.
    pub position: usize,
    pub rows: usize,
}

/// One step of a model, over the first `rows` rows of its buffers.
#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    /// `output = gain · input / sqrt(mean(input²) + epsilon)`, row by row.
    Norm {
        input: Floats,
        gain: Vector,
        epsilon: f32,
        output: Operand,
        rows: usize,
    },
    /// `output = matrix × input + bias` for each projection.
    Project {
        input: Operand,
        projections: Vec<Projection>,
        rows: usize,
    },
    /// `output = silu(gate × input) · (up × input)`.
    Gate {
        input: Operand,
        gate: Matrix,
        up: Matrix,
        output: Operand,
        rows: usize,
    },
    /// `output += matrix × input`.
    Accumulate {
        input: Operand,
        matrix: Matrix,
        output: Floats,
        rows: usize,
    },
    Attention(Attention),
    Delta(Delta),
    Index(Index),
    TopK(TopK),
    /// Copies the rows `picks` of `input` to the first rows of `output`, which is another buffer.
    Gather {
        input: Floats,
        picks: Vec<usize>,
        output: Floats,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Projection {
    pub matrix: Matrix,
    pub bias: Option<Vector>,
    pub output: Floats,
}

/// Causal attention over all the batch's spans. It normalizes and rotates the queries and keys, stores the keys and
/// values, and lets each row attend to its slot's cache up to its own position, scaled by `1 / sqrt(head_size)`.
///
/// Query head `h` reads key head `h / (heads / kv_heads)`. The op may overwrite `queries`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attention {
    pub queries: Floats,
    pub keys: Floats,
    pub values: Floats,
    pub norm: Option<HeadNorm>,
    pub rope: Rope,
    pub cache: Cache,
    /// The result is multiplied by the sigmoid of this.
    pub output_gate: Option<Floats>,
    pub output: Operand,
}

/// An RMS norm over each query and key head, before the rotation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HeadNorm {
    pub query_gain: Vector,
    pub key_gain: Vector,
    pub epsilon: f32,
}

/// Rotates pair `i` of each head by `position · frequencies[i]` radians. Values past the last pair stay as they are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rope {
    pub frequencies: Vector,
    pub style: RopeStyle,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RopeStyle {
    /// Pair `i` is values `2i` and `2i + 1`.
    Adjacent,
    /// Pair `i` is values `i` and `i + frequencies.len`.
    Halves,
}
