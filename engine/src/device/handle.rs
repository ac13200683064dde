//! Names for what a device holds. Each carries its shape, and is valid only on the device that made it.

use super::Bytes;
use crate::Format;

/// Weights as GGUF stores them: `rows` outputs, each a row of `columns` inputs.
#[derive(Clone)]
pub struct HostMatrix {
    pub format: Format,
    pub rows: usize,
    pub columns: usize,
    pub bytes: Bytes,
}

impl HostMatrix {
    pub(super) fn dequantize(&self, picks: &[u32]) -> Vec<f32> {
        let mut values = vec![0.0; picks.len() * self.columns];
        for (values, &pick) in values.chunks_mut(self.columns).zip(picks) {
            super::cpu::dequantize(self.format, self.row(pick as usize), values);
        }
        values
    }

    pub fn row(&self, row: usize) -> &[u8] {
        let size = self.format.row_bytes(self.columns);
        &self.bytes[row * size..][..size]
    }
}

/// Weights, in whatever layout the device reads fastest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Matrix {
    pub(super) id: usize,
    pub format: Format,
    pub rows: usize,
    pub columns: usize,
}

/// Constant f32 values: a gain, a bias or a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Vector {
    pub(super) id: usize,
    pub len: usize,
}

/// Up to `rows` rows of f32 activations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Floats {
    pub(super) id: usize,
    pub rows: usize,
    pub width: usize,
}

/// Up to `rows` rows of activations on their way into a matmul. Their precision and layout are the device's choice and
/// may depend on the number of rows, so an op must read as many rows as were last written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Operand {
    pub(super) id: usize,
    pub rows: usize,
    pub width: usize,
}

/// One layer's keys and values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cache {
    pub(super) id: usize,
    pub shape: CacheShape,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CacheShape {
    /// Sequences, each with its own `positions`.
    pub slots: usize,
    pub positions: usize,
    pub kv_heads: usize,
    /// 64, 128 or 256.
    pub head_size: usize,
    pub keys: CacheFormat,
    pub values: CacheFormat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CacheFormat {
    /// Only on the CPU.
    F32,
    F16,
    /// Eight bits a value, and an f16 scale for each 32 values of a head.
    Q8_0,
}

impl Floats {
    /// Checks that a write or read of `len` values stays inside the buffer.
    pub(super) fn check_transfer(self, op: &'static str, len: usize) -> crate::Result<()> {
        let Self { rows, width, .. } = self;
        if len <= rows * width {
            return Ok(());
        }
        Err(crate::Error::Shape { op, problem: format!("{len} values do not fit a buffer of {rows}×{width}") })
    }
}
