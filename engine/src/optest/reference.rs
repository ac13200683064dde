//! The ops as their definitions state them, one f64 at a time. Nothing here is shared with a device.

use rayon::prelude::*;

use crate::device::{HostMatrix, RopeStyle};

pub fn widen(values: &[f32]) -> Vec<f64> {
    values.iter().copied().map(f64::from).collect()
}

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

pub fn rms(values: &[f64]) -> f64 {
    (dot(values, values) / values.len() as f64).sqrt()
}

pub fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

pub fn norm(input: &[f64], gain: &[f32], epsilon: f32) -> Vec<f64> {
    let size = (rms(input).powi(2) + f64::from(epsilon)).sqrt();
    let scaled = input.iter().zip(gain);
    scaled.map(|(x, &g)| x * f64::from(g) / size).collect()
}

/// `matrix × input` for each of `inputs`.
pub fn products(matrix: &HostMatrix, inputs: &[Vec<f64>]) -> Vec<Vec<f64>> {
    let outputs_of = |row| -> Vec<f64> {
        let bytes = matrix.row(row);
        let weight = |column| f64::from(matrix.format.weight(bytes, column));
        let weights: Vec<f64> = (0..matrix.columns).map(weight).collect();
        inputs.iter().map(|input| dot(&weights, input)).collect()
    };
    let by_row: Vec<_> = (0..matrix.rows).into_par_iter().map(outputs_of).collect();
    let column = |i: usize| by_row.iter().map(|outputs| outputs[i]).collect();
    (0..inputs.len()).map(column).collect()
}

pub fn rotate(head: &mut [f64], position: usize, frequencies: &[f32], style: RopeStyle) {
    for (i, &frequency) in frequencies.iter().enumerate() {
        let (a, b) = match style {
            RopeStyle::Adjacent => (2 * i, 2 * i + 1),
            RopeStyle::Halves => (i, i + frequencies.len()),
        };
        let (sin, cos) = (position as f64 * f64::from(frequency)).sin_cos();
        (head[a], head[b]) = (head[a] * cos - head[b] * sin, head[a] * sin + head[b] * cos);
    }
}

/// One query head's attention over keys and values that lie one after another.
pub fn attend(query: &[f64], keys: &[f64], values: &[f64]) -> Vec<f64> {
    let size = query.len();
    let score = |key| dot(query, key) / (size as f64).sqrt();
    let weights: Vec<f64> = keys.chunks(size).map(score).map(f64::exp).collect();
    let total: f64 = weights.iter().sum();
    let mut output = vec![0.0; size];
    for (weight, value) in weights.iter().zip(values.chunks(size)) {
        for (sum, value) in output.iter_mut().zip(value) {
            *sum += weight / total * value;
        }
    }
    output
}

/// The Lightning Indexer's score for one key. The query heads lie one after another.
pub fn index_score(queries: &[f64], weights: &[f64], key: &[f64]) -> f64 {
    queries.chunks(key.len()).zip(weights).map(|(query, weight)| weight * dot(query, key).max(0.0)).sum()
}

/// The positions of the highest scores in ascending order, then −1. The sort is stable, so the earlier of equals wins.
pub fn top_k(scores: &[f32], picks: usize) -> Vec<f32> {
    let number = |position: usize| Some(scores[position]).filter(|score| !score.is_nan());
    let mut positions: Vec<usize> = (0..scores.len()).collect();
    positions.sort_by(|&a, &b| number(b).partial_cmp(&number(a)).expect("neither is a NaN"));
    positions.truncate(picks);
    positions.sort_unstable();
    positions.into_iter().map(|position| position as f32).chain(std::iter::repeat(-1.0)).take(picks).collect()
}
