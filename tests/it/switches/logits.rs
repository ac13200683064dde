//! Logit files, against the KLD of the logits that they were made from.

use lfpatch::gate::logits::compare;

use super::Noise;
use crate::common::Sandbox;

const CONTEXT: usize = 16;
const CHUNKS: usize = 8;
/// Odd, so that rows are padded.
const VOCABULARY: usize = 101;
const POSITIONS: usize = CHUNKS * (CONTEXT / 2 - 1);

/// One fixed model's log-probabilities, with noise of this size on the logits.
pub fn rows(noise: f64) -> Vec<Vec<f64>> {
    let (mut model, mut error) = (Noise(1), Noise(2));
    let row = |position: usize| {
        let logit = |token| {
            3.0 * model.normal()
                + noise * error.normal()
                + if token == position { 8.0 } else { 0.0 }
        };
        let logits: Vec<f64> = (0..VOCABULARY).map(logit).collect();
        let total = logits.iter().map(|logit| logit.exp()).sum::<f64>().ln();
        logits.iter().map(|logit| logit - total).collect()
    };
    (0..POSITIONS).map(row).collect()
}

pub fn file(rows: &[Vec<f64>]) -> Vec<u8> {
    let mut bytes = b"_logits_".to_vec();
    let header = [CONTEXT, VOCABULARY, CHUNKS]
        .into_iter()
        .chain([5; CHUNKS * CONTEXT]);
    bytes.extend(header.flat_map(|number| (number as u32).to_le_bytes()));
    for row in rows {
        let top = row.iter().copied().fold(f64::MIN, f64::max);
        let minimum = row.iter().copied().fold(top, f64::min).max(top - 16.0);
        let scale = (top - minimum) / 65535.0;
        bytes.extend(
            [scale, minimum]
                .into_iter()
                .flat_map(|number| (number as f32).to_le_bytes()),
        );
        bytes.extend(
            row.iter()
                .map(|log| ((log - minimum) / scale).round() as u16)
                .chain([0])
                .flat_map(u16::to_le_bytes),
        );
    }
    bytes
}

#[test]
fn the_kld_is_that_of_the_logits_even_far_below_the_rounding() {
    let (sandbox, base) = (Sandbox::new(), rows(0.0));
    sandbox.write("base", file(&base));
    let top = |row: &[f64]| (0..VOCABULARY).max_by(|&a, &b| row[a].total_cmp(&row[b]));
    for noise in [0.0, 0.003, 0.1, 3.0] {
        let other = rows(noise);
        sandbox.write("other", file(&other));
        let found = compare(&sandbox.path("base"), &sandbox.path("other")).unwrap();
        let terms = base
            .concat()
            .into_iter()
            .zip(other.concat())
            .map(|(p, q)| p.exp() * (p - q));
        let expected = terms.sum::<f64>() / POSITIONS as f64;
        assert!(
            (found.kld - expected).abs() <= 0.02 * expected,
            "{} for {expected}",
            found.kld
        );
        let agreed = base
            .iter()
            .zip(&other)
            .filter(|(p, q)| top(p) == top(q))
            .count();
        assert_eq!(found.top_agreement, agreed as f64 / POSITIONS as f64);
    }
}

#[test]
fn damaged_files_are_refused() {
    let (sandbox, good) = (Sandbox::new(), file(&rows(0.0)));
    sandbox.write("base", &good);
    let with = |at: usize, bytes: &[u8]| [&good[..at], bytes, &good[at + bytes.len()..]].concat();
    for (bytes, message) in [
        (Vec::new(), "not a logit file"),
        (good[..good.len() - 1].to_vec(), "its header promises"),
        (with(8, &[0xff; 12]), "its header promises"),
        (with(16, &[0; 4]), "holds no logits"),
        (with(20, &[9]), "other tokens"),
        (
            with(24 + 4 * CHUNKS * CONTEXT, &f32::NAN.to_le_bytes()),
            "position 0 are not finite",
        ),
    ] {
        sandbox.write("other", bytes);
        let error = compare(&sandbox.path("base"), &sandbox.path("other"))
            .unwrap_err()
            .to_string();
        assert!(error.contains(message), "{error}");
    }
}
