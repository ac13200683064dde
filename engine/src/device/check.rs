//! Shape and bounds validation, shared by all devices. Kernels trust whatever passes here, so their memory safety rests
//! on it. It runs for every token and formats nothing unless it fails.

use std::collections::HashSet;

use super::indexer::{self, Index, MOST_PICKS, MOST_POSITIONS, Scoring, TopK};
use super::{
    Attention, CacheShape, Delta, Floats, HostMatrix, Matrix, Op, Operand, Projection, Span, StateShape, TAPS, Vector,
};
use crate::{Error, Result};

/// The most projections in one [`Op::Project`].
pub const MAX_PROJECTIONS: usize = 4;

/// What an operand's width and a matrix's columns are multiples of.
pub const COLUMN_STEP: usize = 32;

/// A check's result, before the op's name is attached.
type Verdict = Result<(), String>;

macro_rules! require {
    ($condition:expr, $($problem:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($problem)+));
        }
    }};
}

/// Checks that every op's buffers fit each other, and that `spans` fit every cache.
pub fn check(spans: &[Span], ops: &[Op]) -> Result<()> {
    let mut batch = Batch { spans, written: Vec::new(), states: HashSet::new() };
    named("batch", distinct_slots(spans))?;
    ops.iter().try_for_each(|op| batch.op(op))
}

/// Checks that `weights` holds exactly its rows, in whole blocks.
pub fn check_matrix(weights: &HostMatrix) -> Result<()> {
    let HostMatrix { format, rows, columns, ref bytes } = *weights;
    let step = format.block_weights().max(COLUMN_STEP);
    let verdict = || {
        require!(
            rows > 0 && columns > 0 && columns.is_multiple_of(step),
            "{rows}×{columns} in {}: the columns must be a multiple of {step}, and neither side zero",
            format.name()
        );
        require!(
            format.row_bytes(columns).checked_mul(rows) == Some(bytes.len()),
            "{rows}×{columns} in {} does not take {} bytes",
            format.name(),
            bytes.len()
        );
        Ok(())
    };
    named("matrix", verdict())
}

/// Checks that a cache of this shape can be made.
pub fn check_cache(shape: CacheShape) -> Result<()> {
    if !matches!(shape.head_size, 64 | 128 | 256) {
        let head_size = shape.head_size;
        return Err(Error::Unsupported(format!("a head size of {head_size}")));
    }
    fits("cache", [shape.slots, shape.positions, shape.kv_heads])
}

/// Checks that a state of this shape can be made.
pub fn check_state(shape: StateShape) -> Result<()> {
    let StateShape { slots, planes, key_heads, value_heads, head_size } = shape;
    if !matches!(head_size, 16 | 32 | 64 | 128) || !value_heads.is_multiple_of(key_heads) {
        let heads = format!("{key_heads} key heads and {value_heads} value heads of size {head_size}");
        return Err(Error::Unsupported(format!("Gated DeltaNet with {heads}")));
    }
    fits("state", [slots, planes, value_heads])
}

/// Checks that an indexer's cache of this size can be made.
pub fn check_index_cache(slots: usize, positions: usize) -> Result<()> {
    named("index cache", exact_positions(positions))?;
    fits("index cache", [slots, positions, 1])
}

fn exact_positions(positions: usize) -> Verdict {
    require!(positions <= MOST_POSITIONS, "{positions} positions, where at most {MOST_POSITIONS} are possible");
    Ok(())
}

fn fits(op: &'static str, sides: [usize; 3]) -> Result<()> {
    // Room for padding, and for the bytes of each head.
    let size = sides.into_iter().try_fold(1_usize << 20, usize::checked_mul);
    match size {
        Some(1..) => Ok(()),
        _ => named(op, Err(format!("a size of {sides:?} is empty or too large"))),
    }
}

fn named(op: &'static str, verdict: Verdict) -> Result<()> {
    verdict.map_err(|problem| Error::Shape { op, problem })
}

fn distinct_slots(spans: &[Span]) -> Verdict {
    for (i, span) in spans.iter().enumerate() {
        require!(span.rows > 0, "{span:?} is empty");
        let repeated = spans[..i].iter().any(|other| other.slot == span.slot);
        require!(!repeated, "slot {} has two spans", span.slot);
    }
    Ok(())
}

struct Batch<'a> {
    spans: &'a [Span],
    /// The operands that earlier ops wrote, and how many rows of each.
    written: Vec<(Operand, usize)>,
    /// The ids of the states that earlier ops took.
    states: HashSet<usize>,
}

impl Batch<'_> {
    fn op(&mut self, op: &Op) -> Result<()> {
        match *op {
            Op::Norm { input, gain, output, rows, .. } => named("norm", self.norm(input, gain, output, rows)),
            Op::Project { input, ref projections, rows } => named("project", self.project(input, projections, rows)),
            Op::Gate { input, gate, up, output, rows } => named("gate", self.gate(input, [gate, up], output, rows)),
            Op::Accumulate { input, matrix, output, rows } => {
                named("accumulate", self.product(input, matrix, output, rows))
            }
            Op::Attention(ref attention) => named("attention", self.attention(attention)),
            Op::Delta(ref delta) => named("delta", self.delta(delta)),
            Op::Index(ref index) => named("index", self.index(index)),
            Op::TopK(top_k) => named("top-k", self.top_k(top_k)),
            Op::Gather { input, ref picks, output } => named("gather", gather(input, picks, output)),
        }
    }

    fn norm(&mut self, input: Floats, gain: Vector, output: Operand, rows: usize) -> Verdict {
        floats("input", input, rows, gain.len)?;
        self.write(output, rows, gain.len)
    }

    fn project(&self, input: Operand, projections: &[Projection], rows: usize) -> Verdict {
        let count = projections.len();
        require!(
            (1..=MAX_PROJECTIONS).contains(&count),
            "{count} projections, where 1 to {MAX_PROJECTIONS} are needed"
        );
        for projection in projections {
            self.product(input, projection.matrix, projection.output, rows)?;
            if let Some(bias) = projection.bias {
                vector("bias", bias, projection.matrix.rows)?;
            }
        }
        distinct(projections.iter().map(|projection| projection.output))
    }

    fn gate(&mut self, input: Operand, both: [Matrix; 2], output: Operand, rows: usize) -> Verdict {
        require!(input.id != output.id, "the input is also the output");
        for matrix in both {
            self.read(input, rows, matrix.columns)?;
            self.write(output, rows, matrix.rows)?;
        }
        Ok(())
    }

    fn product(&self, input: Operand, matrix: Matrix, output: Floats, rows: usize) -> Verdict {
        self.read(input, rows, matrix.columns)?;
        floats("output", output, rows, matrix.rows)
    }

    fn attention(&mut self, op: &Attention) -> Verdict {
        let shape = op.cache.shape;
        self.inside_cache(shape.slots, shape.positions)?;
        let (rows, width) = (self.rows(), op.queries.width);
        let kv_width = shape.kv_heads * shape.head_size;
        require!(
            width > 0 && width.is_multiple_of(kv_width),
            "queries of width {width} are not whole groups for {} key heads of size {}",
            shape.kv_heads,
            shape.head_size
        );
        floats("query buffer", op.queries, rows, width)?;
        floats("key buffer", op.keys, rows, kv_width)?;
        floats("value buffer", op.values, rows, kv_width)?;
        if let Some(gate) = op.output_gate {
            floats("output gate", gate, rows, width)?;
        }
        if let Some(norm) = op.norm {
            vector("query gain", norm.query_gain, shape.head_size)?;
            vector("key gain", norm.key_gain, shape.head_size)?;
        }
        let pairs = op.rope.frequencies.len;
        require!(
            (1..=shape.head_size / 2).contains(&pairs),
            "{pairs} rotated pairs in a head of size {}",
            shape.head_size
        );
        let inputs = [op.queries, op.keys, op.values];
        distinct(inputs.into_iter().chain(op.output_gate))?;
        self.write(op.output, rows, width)
    }

    fn delta(&mut self, op: &Delta) -> Verdict {
        let (shape, rows) = (op.state.shape, self.rows());
        for span in self.spans {
            let inside = span.slot < shape.slots && span.position.saturating_add(span.rows) <= i32::MAX as usize;
            require!(inside, "{span:?} is outside a state of {} slots", shape.slots);
        }
        require!(self.states.insert(op.state.id), "two ops have one state");
        let decays = if op.decays_per_channel() { shape.value_width() } else { shape.value_heads };
        floats("mixed input", op.mixed, rows, shape.channels())?;
        floats("decay", op.decay, rows, decays)?;
        floats("strength", op.strength, rows, shape.value_heads)?;
        floats("gate", op.gate, rows, shape.value_width())?;
        vector("convolution", op.taps, TAPS * shape.channels())?;
        vector("decay bias", op.decay_bias, decays)?;
        vector("decay rate", op.decay_rate, shape.value_heads)?;
        vector("gain", op.gain, shape.head_size)?;
        distinct([op.mixed, op.decay, op.strength, op.gate].into_iter())?;
        self.write(op.output, rows, shape.value_width())
    }

    fn index(&self, op: &Index) -> Verdict {
        self.inside_cache(op.cache.slots, op.cache.positions)?;
        floats("key buffer", op.keys, self.rows(), indexer::HEAD_SIZE)?;
        let Some(Scoring { queries, weights, scores }) = op.scoring else { return Ok(()) };
        floats("query buffer", queries, self.rows(), indexer::WIDTH)?;
        floats("weight buffer", weights, self.rows(), indexer::HEADS)?;
        floats("score buffer", scores, self.rows(), op.cache.positions)?;
        distinct([op.keys, queries, weights, scores].into_iter())
    }

    fn top_k(&self, TopK { scores, picks }: TopK) -> Verdict {
        exact_positions(scores.width)?;
        for span in self.spans {
            let inside = span.position.saturating_add(span.rows) <= scores.width;
            require!(inside, "{span:?} is outside scores for {} positions", scores.width);
        }
        require!(picks.width <= MOST_PICKS, "{} picks, where at most {MOST_PICKS} are possible", picks.width);
        floats("score buffer", scores, self.rows(), scores.width)?;
        floats("pick buffer", picks, self.rows(), picks.width)?;
        distinct([scores, picks].into_iter())
    }

    fn inside_cache(&self, slots: usize, positions: usize) -> Verdict {
        for span in self.spans {
            let inside = span.slot < slots && span.position.saturating_add(span.rows) <= positions;
            require!(inside, "{span:?} is outside a cache of {slots} slots × {positions} positions");
        }
        Ok(())
    }

    fn rows(&self) -> usize {
        let rows = self.spans.iter().map(|span| span.rows);
        rows.fold(0, usize::saturating_add)
    }

    fn read(&self, input: Operand, rows: usize, width: usize) -> Verdict {
        holds("input", [input.rows, input.width], [rows, width])?;
        if let Some(&(_, written)) = self.written.iter().find(|(other, _)| other.id == input.id) {
            require!(written == rows, "{rows}×{width} is read from an input written as {written}×{width}");
        }
        Ok(())
    }

    fn write(&mut self, output: Operand, rows: usize, width: usize) -> Verdict {
        holds("output", [output.rows, output.width], [rows, width])?;
        require!(width.is_multiple_of(COLUMN_STEP), "the output's width, {width}, is not a multiple of {COLUMN_STEP}");
        self.written.retain(|(other, _)| other.id != output.id);
        self.written.push((output, rows));
        Ok(())
    }
}

fn gather(input: Floats, picks: &[usize], output: Floats) -> Verdict {
    floats("output", output, picks.len(), input.width)?;
    for &pick in picks {
        require!(pick < input.rows, "row {pick} is outside an input of {}×{}", input.rows, input.width);
    }
    distinct([input, output].into_iter())
}

fn floats(role: &str, buffer: Floats, rows: usize, width: usize) -> Verdict {
    holds(role, [buffer.rows, buffer.width], [rows, width])
}

fn holds(role: &str, [room, has]: [usize; 2], [rows, width]: [usize; 2]) -> Verdict {
    require!(rows > 0 && width > 0, "{rows}×{width} is empty");
    require!(rows <= room && has == width, "the {role} is {room}×{has}, where {rows}×{width} is needed");
    Ok(())
}

fn vector(role: &str, vector: Vector, len: usize) -> Verdict {
    require!(vector.len == len, "the {role} has {} values, where {len} are needed", vector.len);
    Ok(())
}

fn distinct(mut buffers: impl Iterator<Item = Floats> + Clone) -> Verdict {
    while let Some(buffer) = buffers.next() {
        let repeated = buffers.clone().any(|other| other.id == buffer.id);
        require!(!repeated, "one buffer is used in two roles");
    }
    Ok(())
}
