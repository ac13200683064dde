//! Kernels that treat each row by itself. A block takes a row; buffers hold `width` values for each block.

use crate::Ptr;
use crate::format::{Format, for_any_format};
use crate::intrinsics::{barrier, block, rsqrt, shared, start_next, thread, wait_for_inputs};
use crate::operand::Operand;
use crate::registers::registers;
use crate::warp::{WARP, lane, warp, warp_sum};

pub const THREADS: usize = 512;
pub const NORM_SHARED_BYTES: usize = THREADS / WARP * size_of::<f32>();
/// Loads that a thread has in flight.
const BURST: usize = 8;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct NormArgs {
    pub input: Ptr<f32>,
    pub gain: Ptr<f32>,
    pub output: Operand,
    pub width: u32,
    pub epsilon: f32,
}

kernel!(NORM: NormArgs, 512 x 2 = norm);

unsafe fn norm(args: &NormArgs) {
    start_next();
    let (row, width) = (block()[0], args.width as usize);
    let column = |pass: usize, i: usize| (pass * BURST + i) * THREADS + thread();
    let burst = |from: Ptr<f32>, pass: usize| -> [f32; BURST] {
        registers(|i| if column(pass, i) < width { *from.at(column(pass, i)) } else { 0.0 })
    };
    let squares = |values: [f32; BURST]| values.iter().map(|value| value * value).sum::<f32>();
    let (input, passes) = (args.input.skip(row * width), width.div_ceil(BURST * THREADS));

    // The first pass is the whole row in most models, and stays in registers.
    let mut gains = burst(args.gain, 0);
    wait_for_inputs();
    let mut values = burst(input, 0);
    let own = (1..passes).fold(squares(values), |sum, pass| sum + squares(burst(input, pass)));

    let (warp_sums, warp) = (shared().cast::<f32>(), warp());
    let sum = warp_sum(own);
    if lane() == 0 {
        *warp_sums.add(warp) = sum;
    }
    barrier();
    let total: f32 = (0..THREADS / WARP).map(|warp| *warp_sums.add(warp)).sum();
    let scale = rsqrt(total / width as f32 + args.epsilon);

    for pass in 0..passes {
        if pass > 0 {
            (values, gains) = (burst(input, pass), burst(args.gain, pass));
        }
        for i in 0..BURST {
            if column(pass, i) < width {
                args.output.store(row, column(pass, i), values[i] * scale * gains[i]);
            }
        }
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct CopyArgs {
    pub input: Ptr<f32>,
    pub output: Ptr<f32>,
    pub width: u64,
    /// From one row to the next, in the input and in the output.
    pub strides: [u64; 2],
}

kernel!(COPY: CopyArgs, 512 x 2 = copy);

unsafe fn copy(args: &CopyArgs) {
    start_next();
    wait_for_inputs();
    let [from, to] = args.strides.map(|stride| block()[0] * stride as usize);
    for column in (thread()..args.width as usize).step_by(THREADS) {
        *args.output.at(to + column) = *args.input.at(from + column);
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct DequantizeArgs {
    /// Rows as GGUF stores them.
    pub input: Ptr<u8>,
    pub output: Ptr<f32>,
    pub format: Format,
    pub width: u32,
}

kernel!(DEQUANTIZE: DequantizeArgs, 512 x 2 = dequantize);

unsafe fn dequantize(args: &DequantizeArgs) {
    let width = args.width as usize;
    for_any_format!(args.format, |format| {
        let size = format.row_bytes(width);
        let row = core::slice::from_raw_parts(args.input.at(block()[0] * size), size);
        for column in (thread()..width).step_by(THREADS) {
            *args.output.at(block()[0] * width + column) = format.weight(row, column);
        }
    })
}
