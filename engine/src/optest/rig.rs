//! A device with the means to put random data in, and to get results out.

use std::collections::HashMap;

use fastrand::Rng;
use half::{bf16, f16};
use rayon::prelude::*;

use super::{Judge, Tolerance};
use crate::device::{Bytes, Device, Floats, HostMatrix, Matrix, Op, Operand, Projection, Span};
use crate::{Format, Result};

/// Rows past the batch in every buffer. They hold NaN, which must neither spread nor be overwritten.
const SPARE_ROWS: usize = 3;

pub type Rows = Vec<Vec<f32>>;

pub struct Rig {
    pub device: Box<dyn Device>,
    pub random: Rng,
    pub tolerance: Tolerance,
    identities: HashMap<usize, Matrix>,
}

/// The spans of a batch with one new sequence.
pub fn one_span(rows: usize) -> [Span; 1] {
    [Span { slot: 0, position: 0, rows }]
}

impl Rig {
    pub fn new(device: Box<dyn Device>, tolerance: Tolerance) -> Self {
        Self { device, random: Rng::with_seed(0), tolerance, identities: HashMap::new() }
    }

    /// Values spread evenly within `reach` of `centre`.
    pub fn values(&mut self, len: usize, centre: f32, reach: f32) -> Vec<f32> {
        let value = |_| centre + reach * (2.0 * self.random.f32() - 1.0);
        (0..len).map(value).collect()
    }

    pub fn rows(&mut self, rows: usize, width: usize, reach: f32) -> Rows {
        (0..rows).map(|_| self.values(width, 0.0, reach)).collect()
    }

    pub fn poisoned(&mut self, rows: usize, width: usize) -> Result<Floats> {
        let buffer = self.device.floats(rows + SPARE_ROWS, width)?;
        self.device.write(buffer, &vec![f32::NAN; buffer.rows * width])?;
        Ok(buffer)
    }

    pub fn floats(&mut self, rows: &[Vec<f32>]) -> Result<Floats> {
        let buffer = self.poisoned(rows.len(), rows[0].len())?;
        self.device.write(buffer, &rows.concat())?;
        Ok(buffer)
    }

    pub fn poisoned_operand(&mut self, rows: usize, width: usize) -> Result<Operand> {
        let input = self.poisoned(rows, width)?;
        let output = self.device.operand(input.rows, width)?;
        let norm =
            Op::Norm { input, gain: self.device.vector(&vec![1.0; width])?, epsilon: 1.0, output, rows: input.rows };
        self.device.run(&one_span(input.rows), &[norm])?;
        Ok(output)
    }

    /// The rows of a buffer from [`Rig::poisoned`]. A write to its spare rows fails the case.
    pub(super) fn read(&mut self, buffer: Floats, judge: &mut Judge) -> Result<Rows> {
        let values = self.device.read(buffer, buffer.rows)?;
        let mut rows: Rows = values.chunks(buffer.width).map(<[f32]>::to_vec).collect();
        let used = buffer.rows - SPARE_ROWS;
        for (row, spare) in (used..).zip(rows.split_off(used)) {
            judge.all(row, spare.iter().map(|value| value.is_nan()));
        }
        Ok(rows)
    }

    /// The rows of an operand from [`Rig::poisoned_operand`], through an identity matrix.
    pub(super) fn read_operand(&mut self, input: Operand, judge: &mut Judge) -> Result<Rows> {
        let rows = input.rows - SPARE_ROWS;
        let output = self.poisoned(rows, input.width)?;
        let projections = vec![Projection { matrix: self.identity(input.width)?, bias: None, output }];
        let copy = Op::Project { input, projections, rows };
        self.device.run(&one_span(rows), &[copy])?;
        self.read(output, judge)
    }

    fn identity(&mut self, size: usize) -> Result<Matrix> {
        if let Some(&matrix) = self.identities.get(&size) {
            return Ok(matrix);
        }
        let mut bytes = vec![0; 2 * size * size];
        for diagonal in bytes.chunks_mut(2 * (size + 1)) {
            diagonal[..2].copy_from_slice(&f16::ONE.to_le_bytes());
        }
        let matrix = self.device.matrix(&HostMatrix {
            format: Format::F16,
            rows: size,
            columns: size,
            bytes: Bytes::new(bytes),
        })?;
        self.identities.insert(size, matrix);
        Ok(matrix)
    }
}

/// Weights with random codes and factors, and a deviation near `1 / sqrt(columns)`.
pub fn random_matrix(random: &mut Rng, format: Format, rows: usize, columns: usize) -> HostMatrix {
    let deviation = (columns as f32).sqrt().recip();
    let mut bytes = vec![0; rows * format.row_bytes(columns)];
    let seeds: Vec<u64> = (0..rows).map(|_| random.u64(..)).collect();
    let each_row = bytes.par_chunks_mut(format.row_bytes(columns));
    each_row.zip(seeds).for_each(|(row, seed)| {
        let mut random = Rng::with_seed(seed);
        random.fill(row);
        for block in row.chunks_mut(format.block_bytes()) {
            let size = (0.5 + random.f32()) * if random.bool() { 1.0 } else { -1.0 };
            scale_block(format, block, size * deviation);
        }
    });
    HostMatrix { format, rows, columns, bytes: Bytes::new(bytes) }
}

/// A row for each of `bytes`, with that in all its codes. Some of them make every code the largest, or the smallest.
pub fn uniform_matrix(format: Format, bytes: &[u8], columns: usize) -> HostMatrix {
    let mut all: Vec<u8> = bytes.iter().flat_map(|&byte| vec![byte; format.row_bytes(columns)]).collect();
    all.chunks_mut(format.block_bytes()).for_each(|block| scale_block(format, block, 0.1));
    HostMatrix { format, rows: bytes.len(), columns, bytes: Bytes::new(all) }
}

/// Sets the float fields of a block of random bytes, so that its weights have about this `size`.
fn scale_block(format: Format, block: &mut [u8], size: f32) {
    let mut halves = |at: usize, factors: &[f32]| {
        for (field, factor) in block[at..].chunks_mut(2).zip(factors) {
            field.copy_from_slice(&f16::from_f32(size * factor).to_le_bytes());
        }
    };
    match format {
        Format::F16 => halves(0, &[1.0]),
        Format::Q8_0 => halves(0, &[1.0 / 74.0]),
        Format::Q4_0 => halves(0, &[1.0 / 4.6]),
        Format::Q5_0 => halves(0, &[1.0 / 9.2]),
        Format::Q5_1 => halves(0, &[1.0 / 9.2, -1.6]),
        Format::Q4K => halves(0, &[1.0 / 250.0, 7.5 / 250.0]),
        Format::Q5K => halves(0, &[1.0 / 520.0, 15.5 / 520.0]),
        Format::Q6K => halves(208, &[1.0 / 1370.0]),
        Format::Mxfp4 => block[0] = (128.0 + (size.abs() / 5.8).log2()).round() as u8,
        Format::Bf16 => block.copy_from_slice(&bf16::from_f32(size).to_le_bytes()),
        Format::F32 => block.copy_from_slice(&size.to_le_bytes()),
    }
}
