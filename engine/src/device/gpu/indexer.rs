//! The launches of the Lightning Indexer's ops.

use lf_kernels::Ptr;
use lf_kernels::indexer::select::{self, CHUNK, Candidates, SelectArgs};
use lf_kernels::indexer::{HEAD_SIZE, Keys, ScoreArgs, matrix, prepare, scalar};

use super::plan::Plan;
use super::runtime::Launch;
use crate::device::indexer::{Index, Scoring, TopK};

/// The smallest batch that is a prompt.
const PREFILL_ROWS: usize = 16;

impl Plan<'_> {
    pub fn index(&mut self, op: &Index) {
        let on_matrix_units = self.batch_rows() >= PREFILL_ROWS;
        let staged = op.scoring.filter(|_| on_matrix_units);
        if staged.is_some() {
            self.scratch_bytes = self.scratch_bytes.max(self.batch_rows() * matrix::TOKEN_BYTES);
        }
        let keys = Keys::new(op.cache.id as u64, op.cache.positions);
        let args = prepare::PrepareArgs {
            spans: self.workspace.spans,
            new_keys: op.keys.on_gpu(),
            keys,
            queries: staged.map_or(Ptr::NULL, |scoring| scoring.queries.on_gpu()),
            stages: self.workspace.scratch.cast(),
        };
        let grid = [self.longest_span(), 1, self.spans.len()];
        self.launches.push(Launch::new(prepare::INDEX_PREPARE, args, grid, prepare::THREADS, 0));
        self.launches.extend(op.scoring.map(|scoring| self.score(keys, scoring, on_matrix_units)));
    }

    fn batch_rows(&self) -> usize {
        self.spans.iter().map(|span| span.rows).sum()
    }

    fn score(&self, keys: Keys, scoring: Scoring, on_matrix_units: bool) -> Launch {
        let groups =
            self.longest_span().div_ceil(if on_matrix_units { matrix::most_tokens(self.gpu.layout) } else { 1 });
        let tokens = self.longest_span().div_ceil(groups);
        let (kernel, threads, shared_bytes, resident) = match on_matrix_units {
            true => (matrix::INDEX_MATRIX, matrix::THREADS, matrix::shared_bytes(tokens), 1),
            false => (scalar::INDEX_SCALAR, scalar::THREADS, scalar::SHARED_BYTES, scalar::RESIDENT),
        };
        let busy_groups = self.spans.iter().map(|span| span.rows.div_ceil(tokens)).sum();
        let splits = splits(busy_groups, resident * self.gpu.multiprocessors);
        let args = ScoreArgs {
            spans: self.workspace.spans,
            keys,
            queries: scoring.queries.on_gpu(),
            stages: self.workspace.scratch.cast(),
            weights: scoring.weights.on_gpu(),
            scores: scoring.scores.on_gpu(),
            width: scoring.scores.width as u32,
            tokens: tokens as u32,
            splits: splits as u32,
            head_size: HEAD_SIZE as u32,
        };
        Launch::new(kernel, args, [groups, splits, self.spans.len()], threads, shared_bytes)
    }

    /// As many rounds as the widest row could need, since a graph serves every position.
    pub fn top_k(&mut self, op: &TopK) {
        let (picks, mut floats_taken) = (op.picks.width, 0);
        let mut input = Candidates { scores: op.scores.on_gpu(), positions: Ptr::NULL, width: op.scores.width as u64 };
        for round in 0.. {
            let chunks = (input.width as usize).div_ceil(CHUNK);
            let mut output =
                Candidates { scores: Ptr::NULL, positions: op.picks.on_gpu(), width: (chunks * picks) as u64 };
            if chunks > 1 {
                let floats = self.batch_rows() * chunks * picks;
                output.scores = self.workspace.scratch.skip(floats_taken);
                output.positions = output.scores.skip(floats);
                floats_taken += 2 * floats;
            }
            let args = SelectArgs { spans: self.workspace.spans, input, output, picks: picks as u32, round };
            let grid = [self.longest_span(), chunks, self.spans.len()];
            self.launches.push(Launch::new(select::INDEX_SELECT, args, grid, select::THREADS, select::SHARED_BYTES));
            if chunks == 1 {
                break;
            }
            input = output;
        }
        self.scratch_bytes = self.scratch_bytes.max(floats_taken * size_of::<f32>());
    }
}

/// How many blocks share the keys of each of `groups` of tokens, so that the last wave of `resident` blocks is nearly full.
/// Each block has to load its queries, so fewer waves are better.
fn splits(groups: usize, resident: usize) -> usize {
    const MOST_WAVES: usize = 6;
    let percent_busy = |splits: usize| 100 * groups * splits / (groups * splits).next_multiple_of(resident);
    let choices = (1..=MOST_WAVES).rev().map(|waves| (waves * resident / groups).max(1));
    choices.max_by_key(|&splits| percent_busy(splits).min(95)).unwrap_or(1)
}
