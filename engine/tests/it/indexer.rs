//! The Lightning Indexer against `transformers`' `deepseek_v32`, and what it refuses.

use lf_engine::device::gpu::{self, Layout};
use lf_engine::device::indexer::{HEAD_SIZE, HEADS, Index, MOST_PICKS, MOST_POSITIONS, Scoring, TopK, WIDTH};
use lf_engine::device::{Bytes, Device, Floats, Op, Span, cpu};
use lf_engine::gguf::Gguf;

use crate::shapes::refused;

/// The scores have a deviation near 0.7. The CPU computes in f32; GPUs round the queries to f16.
const CPU_TOLERANCE: f32 = 1e-5;
const GPU_TOLERANCE: f32 = 1e-3;

/// The rows of a stored tensor. The file is built in, so that the tests can be taken to a machine with a GPU.
fn stored(name: &str) -> Vec<Vec<f32>> {
    let file = Gguf::parse("indexer.gguf".as_ref(), Bytes::new(include_bytes!("../data/indexer.gguf"))).unwrap();
    let tensor = &file.tensors[name];
    let row = |row| (0..tensor.columns).map(|column| tensor.format.weight(tensor.row(row), column)).collect();
    (0..tensor.rows).map(row).collect()
}

fn upload(device: &mut dyn Device, rows: &[Vec<f32>]) -> Floats {
    let buffer = device.floats(rows.len(), rows[0].len()).unwrap();
    device.write(buffer, &rows.concat()).unwrap();
    buffer
}

/// Runs the first 1 to 16 of the sequence's last 16 tokens.
fn matches_transformers(mut device: Box<dyn Device>, tolerance: f32) {
    let [keys, queries, weights, scores, picks] = ["keys", "queries", "weights", "scores", "picks"].map(stored);
    let (device, position) = (&mut *device, keys.len() - queries.len());
    let cache = device.index_cache(1, keys.len()).unwrap();
    let past = Index { keys: upload(device, &keys[..position]), cache, scoring: None };
    device.run(&[Span { slot: 0, position: 0, rows: position }], &[Op::Index(past)]).unwrap();
    let [new_keys, queries, weights] = [&keys[position..], &queries, &weights].map(|rows| upload(device, rows));
    let mut largest = 0.0_f32;
    for rows in 1..=16 {
        let [found, chosen] = [keys.len(), picks[0].len()].map(|width| device.floats(rows, width).unwrap());
        let index = Index { keys: new_keys, cache, scoring: Some(Scoring { queries, weights, scores: found }) };
        let ops = [Op::Index(index), Op::TopK(TopK { scores: found, picks: chosen })];
        device.run(&[Span { slot: 0, position, rows }], &ops).unwrap();
        for (row, found) in device.read(found, rows).unwrap().chunks(keys.len()).enumerate() {
            for (found, expected) in found.iter().zip(&scores[row][..=position + row]) {
                assert!((found - expected).abs() < tolerance, "row {row} of {rows}: {found}, not {expected}");
                largest = largest.max((found - expected).abs());
            }
        }
        assert_eq!(device.read(chosen, rows).unwrap(), picks[..rows].concat(), "in a batch of {rows}");
    }
    println!("{}: {largest:.1e}", device.name());
}

#[test]
fn the_cpu_matches_transformers() {
    for isa in cpu::Isa::available() {
        matches_transformers(cpu::open_with(isa, Some(2)).unwrap(), CPU_TOLERANCE);
    }
}

#[test]
fn the_emulator_matches_transformers() {
    for layout in [Layout::Nvidia, Layout::Rdna4, Layout::Rdna3] {
        matches_transformers(gpu::emulated(layout).unwrap(), GPU_TOLERANCE);
    }
}

#[test]
#[ignore = "needs a GPU, and a build for it"]
fn the_gpu_matches_transformers() {
    matches_transformers(gpu::open().unwrap(), GPU_TOLERANCE);
}

#[test]
fn shapes_are_checked() {
    let mut device = crate::common::cpu().unwrap();
    let [keys, queries, weights, scores, picks, many] =
        [HEAD_SIZE, WIDTH, HEADS, 10, 3, MOST_PICKS + 1].map(|width| device.floats(4, width).unwrap());
    let (cache, scoring) = (device.index_cache(2, 10).unwrap(), Scoring { queries, weights, scores });
    let index = |scoring| Op::Index(Index { keys, cache, scoring: Some(scoring) });
    let (both, span) = ([index(scoring), Op::TopK(TopK { scores, picks })], Span { slot: 1, position: 6, rows: 4 });
    device.run(&[span], &both).unwrap();
    for op in both.chunks(1) {
        refused(&[Span { position: 7, ..span }], op, "is outside");
        refused(&[Span { position: usize::MAX, ..span }], op, "is outside");
        refused(&[Span { position: 0, rows: 5, ..span }], op, "where 5×");
        refused(&[], op, "is empty");
    }
    refused(&[Span { slot: 2, ..span }], &both, "outside a cache of 2 slots × 10 positions");
    let narrow = device.index_cache(2, HEADS).unwrap();
    for (op, cause) in [
        (Op::Index(Index { keys: weights, cache, scoring: None }), "the key buffer is 4×64, where 4×128"),
        (index(Scoring { queries: keys, ..scoring }), "the query buffer is 4×128, where 4×8192"),
        (index(Scoring { weights: keys, ..scoring }), "the weight buffer is 4×128, where 4×64"),
        (index(Scoring { scores: picks, ..scoring }), "the score buffer is 4×3, where 4×10"),
        (Op::Index(Index { keys, cache: narrow, scoring: Some(Scoring { scores: weights, ..scoring }) }), "two roles"),
        (Op::TopK(TopK { scores, picks: scores }), "two roles"),
        (Op::TopK(TopK { scores, picks: many }), "4097 picks, where at most 4096"),
    ] {
        refused(&[span], &[op], cause);
    }
    for (slots, positions) in [(0, 1), (1, 0), (1, MOST_POSITIONS + 1), (usize::MAX, 1)] {
        assert!(device.index_cache(slots, positions).is_err());
    }
}
