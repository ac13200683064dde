//! Ops whose buffers do not fit together never reach a kernel.

use lf_engine::Format;
use lf_engine::device::{
    Attention, Bytes, CacheFormat, CacheShape, Delta, HostMatrix, Op, Projection, Rope, RopeStyle, Span, StateShape,
    check,
};
use lf_engine::optest::random_matrix;

use crate::common::cpu;

const SPAN: Span = Span { slot: 1, position: 6, rows: 4 };

#[track_caller]
pub fn refused(spans: &[Span], ops: &[Op], cause: &str) {
    let message = check(spans, ops).unwrap_err().to_string();
    assert!(message.contains(cause), "{message:?} does not say {cause:?}");
}

#[test]
fn row_ops_are_checked() {
    let mut device = cpu().unwrap();
    let [wide, narrow] = [64, 32].map(|width| device.floats(4, width).unwrap());
    let [input, hidden] = [64, 32].map(|width| device.operand(4, width).unwrap());
    let weights = random_matrix(&mut fastrand::Rng::with_seed(0), Format::Q8_0, 32, 64);
    let (matrix, gain) = (device.matrix(&weights).unwrap(), device.vector(&[1.0; 64]).unwrap());
    let norm = |input, output, rows| Op::Norm { input, gain, epsilon: 1.0, output, rows };
    let project = |projections: &[Projection]| Op::Project { input, projections: projections.to_vec(), rows: 4 };
    let gate = |input, output| Op::Gate { input, gate: matrix, up: matrix, output, rows: 4 };
    let plain = Projection { matrix, bias: None, output: narrow };
    check(&[SPAN], &[norm(wide, input, 4), project(&[plain]), gate(input, hidden)]).unwrap();
    refused(&[SPAN], &[norm(wide, input, 3), project(&[plain])], "project: 4×64 is read from an input written as 3×64");
    for (op, cause) in [
        (norm(wide, input, 5), "norm: the input is 4×64, where 5×64 is needed"),
        (norm(wide, input, 0), "0×64 is empty"),
        (norm(wide, hidden, 4), "the output is 4×32, where 4×64"),
        (project(&[]), "0 projections"),
        (project(&[plain; 5]), "5 projections"),
        (project(&[plain; 2]), "two roles"),
        (project(&[Projection { bias: Some(gain), ..plain }]), "the bias has 64 values, where 32"),
        (gate(hidden, input), "gate: the input is 4×32, where 4×64"),
        (gate(input, input), "the input is also the output"),
        (Op::Accumulate { input, matrix, output: wide, rows: 4 }, "accumulate: the output is 4×64, where 4×32"),
        (Op::Gather { input: wide, picks: vec![4], output: device.floats(1, 64).unwrap() }, "row 4 is outside"),
        (Op::Gather { input: wide, picks: vec![0; 5], output: wide }, "where 5×64"),
        (Op::Gather { input: wide, picks: vec![0], output: wide }, "two roles"),
    ] {
        refused(&[SPAN], &[op], cause);
    }
    assert!(device.matrix(&HostMatrix { bytes: Bytes::new([0; 34]), ..weights }).is_err());
}

#[test]
fn attention_and_delta_are_checked() {
    let mut device = cpu().unwrap();
    let [queries, keys, values, mixed, decay, strength] =
        [128, 64, 64, 256, 2, 2].map(|width| device.floats(4, width).unwrap());
    let [taps, gain, pair] = [1024, 64, 2].map(|len| device.vector(&vec![1.0; len]).unwrap());
    let output = device.operand(4, 128).unwrap();
    let shape = CacheShape {
        slots: 2,
        positions: 10,
        kv_heads: 1,
        head_size: 64,
        keys: CacheFormat::F16,
        values: CacheFormat::F16,
    };
    let (cache, rope) = (device.cache(shape).unwrap(), Rope { frequencies: pair, style: RopeStyle::Halves });
    let attention = Attention { queries, keys, values, norm: None, rope, cache, output_gate: None, output };
    let state = device.state(StateShape { slots: 2, planes: 1, key_heads: 1, value_heads: 2, head_size: 64 }).unwrap();
    let delta = Delta {
        mixed,
        taps,
        decay,
        decay_bias: pair,
        decay_rate: pair,
        strength,
        gate: queries,
        gain,
        epsilon: 1.0,
        state,
        output,
    };
    let both = [Op::Attention(attention), Op::Delta(delta)];
    check(&[SPAN], &both).unwrap();
    for op in both.chunks(1) {
        refused(&[Span { slot: 2, ..SPAN }], op, "is outside");
        refused(&[Span { position: usize::MAX, ..SPAN }], op, "is outside");
        refused(&[SPAN, Span { slot: 0, position: 0, rows: 1 }], op, "where 5×");
        refused(&[], op, "is empty");
    }
    refused(&[Span { position: 7, ..SPAN }], &both, "outside a cache of 2 slots × 10 positions");
    refused(&[SPAN], &[Op::Delta(delta), Op::Delta(delta)], "two ops have one state");
    for (op, cause) in [
        (Op::Attention(Attention { keys: mixed, ..attention }), "the key buffer is 4×256, where 4×64"),
        (Op::Attention(Attention { values: keys, ..attention }), "two roles"),
        (Op::Attention(Attention { queries: decay, ..attention }), "not whole groups"),
        (Op::Attention(Attention { output_gate: Some(mixed), ..attention }), "the output gate is 4×256"),
        (Op::Attention(Attention { rope: Rope { frequencies: gain, ..rope }, ..attention }), "64 rotated pairs"),
        (Op::Delta(Delta { decay: keys, ..delta }), "the decay is 4×64"),
        (Op::Delta(Delta { taps: gain, ..delta }), "the convolution has 64 values, where 1024"),
    ] {
        refused(&[SPAN], &[op], cause);
    }
    assert!(device.cache(CacheShape { head_size: 96, ..shape }).is_err());
    assert!(device.cache(CacheShape { positions: usize::MAX / 2, ..shape }).is_err());
}
