//! The speed of single ops, on data that no cache can hold.

use std::time::Instant;

use serde::Serialize;

use super::attention::spans;
use super::{Open, Rig, Tolerance, random_matrix};
use crate::Format::{self, F16, Q4K, Q6K};
use crate::Result;
use crate::device::{
    Attention, CacheFormat, CacheShape, Floats, HeadNorm, Matrix, Op, Operand, Projection, Rope, RopeStyle, Span,
    indexer,
};

const HEAD_SIZE: usize = 128;
const KV_HEADS: usize = 8;

/// One `run` call holds at most this many ops.
const MOST_OPS: usize = 1024;

#[derive(Serialize)]
pub struct Timing {
    pub name: String,
    pub rows: usize,
    pub microseconds: f64,
    /// Of weights or cache, in 10⁹ bytes.
    pub gigabytes_per_second: f64,
    pub teraflops: f64,
}

pub struct Plan<'a> {
    pub open: Open<'a>,
    /// Only ops whose names contain one of these are timed.
    pub filters: &'a [String],
    pub batches: &'a [usize],
    /// The indexer's cached positions, and the numbers of them that it keeps.
    pub index_depths: &'a [usize],
    pub index_picks: &'a [usize],
    /// How many bytes of distinct weights or cache one `run` call reads.
    pub bytes: usize,
    /// The multiply-adds past which it reads less.
    pub work: usize,
    pub repeats: usize,
}

#[derive(Clone, Copy)]
enum Subject {
    Norm(usize),
    Project(&'static [(Format, usize)], usize),
    Gate(Format, usize, usize),
    Accumulate(Format, usize, usize),
    /// Query heads, the cache's format and its depth.
    Attention(usize, CacheFormat, usize),
    /// Value heads, over 16 key heads, and planes.
    Delta(usize, usize),
    /// The indexer's scores at a depth.
    Index(usize),
    /// The depth, and the k.
    TopK(usize, usize),
}

fn subjects() -> Vec<(String, Subject)> {
    use Subject::{Accumulate, Gate, Norm, Project};
    let fixed = [
        ("Q4_K 14336x4096", Project(&[(Q4K, 14336)], 4096)),
        ("8b norm", Norm(4096)),
        ("8b qkv", Project(&[(Q4K, 4096), (Q4K, 1024), (Q6K, 1024)], 4096)),
        ("8b out", Accumulate(Q4K, 4096, 4096)),
        ("8b gate", Gate(Q4K, 12288, 4096)),
        ("8b down Q4_K", Accumulate(Q4K, 4096, 12288)),
        ("8b down Q6_K", Accumulate(Q6K, 4096, 12288)),
        ("8b logits", Project(&[(Q6K, 151_936)], 4096)),
        ("0.6b qkv", Project(&[(Q4K, 2048), (Q4K, 1024), (Q6K, 1024)], 1024)),
        ("0.6b out", Accumulate(Q4K, 1024, 2048)),
        ("0.6b gate", Gate(Q4K, 3072, 1024)),
        ("0.6b down Q6_K", Accumulate(Q6K, 1024, 3072)),
    ];
    let mut subjects: Vec<_> = fixed.map(|(name, it)| (name.to_owned(), it)).into();
    for &format in Format::ALL {
        let name = format!("format {} 4096x4096", format.name());
        subjects.push((name, Accumulate(format, 4096, 4096)));
    }
    for (model, heads, depth) in
        [("8b", 32, 0), ("8b", 32, 512), ("8b", 32, 4096), ("8b", 32, 32768), ("0.6b", 16, 0), ("0.6b", 16, 32768)]
    {
        for format in [CacheFormat::F16, CacheFormat::Q8_0] {
            let name = format!("{model} attention {format:?} depth={depth}");
            subjects.push((name, Subject::Attention(heads, format, depth)));
        }
    }
    for (heads, planes) in [(16, 1), (32, 1), (48, 1), (48, 8)] {
        subjects.push((format!("delta heads=16/{heads} planes={planes}"), Subject::Delta(heads, planes)));
    }
    subjects
}

/// An op for any number of rows.
type SizedOp = Box<dyn Fn(usize) -> Op>;

/// The buffers and weights of one subject.
struct Stage {
    /// Ops that differ only in which copy of the weights or cache they read.
    copies: Vec<SizedOp>,
    /// The op that fills the ops' input for a number of rows.
    prepare: SizedOp,
}

impl Plan<'_> {
    pub fn run(&self, mut report: impl FnMut(Timing) -> Result<()>) -> Result<()> {
        for (name, subject) in subjects().into_iter().chain(self.index_subjects()) {
            if !super::selected(&name, self.filters) {
                continue;
            }
            let mut rig = Rig::new((self.open)()?, Tolerance::GPU);
            let most = self.batches.iter().copied().max().unwrap_or(1);
            let copies = self.bytes.div_ceil(subject.cost(1).0).min(MOST_OPS);
            let stage = subject.stage(&mut rig, most, copies)?;
            for &rows in self.batches {
                let (bytes, work) = subject.cost(rows);
                let count = self.work.div_ceil(work.max(1)).min(stage.copies.len());
                let ops: Vec<Op> = stage.copies[..count].iter().map(|op| op(rows)).collect();
                let spans = |run| spans(&[(0, subject.position(run, rows), rows)]);
                rig.device.run(&spans(0), &[(stage.prepare)(rows)])?;
                let seconds = self.median(&mut rig, spans, &ops)? / count as f64;
                report(Timing {
                    name: name.clone(),
                    rows,
                    microseconds: seconds * 1e6,
                    gigabytes_per_second: bytes as f64 / seconds / 1e9,
                    teraflops: 2.0 * work as f64 / seconds / 1e12,
                })?;
            }
        }
        Ok(())
    }

    fn index_subjects(&self) -> Vec<(String, Subject)> {
        let mut subjects = Vec::new();
        for &depth in self.index_depths {
            subjects.push((format!("indexer scores depth={depth}"), Subject::Index(depth)));
            let top_k = |&picks| (format!("indexer top-{picks} depth={depth}"), Subject::TopK(depth, picks));
            subjects.extend(self.index_picks.iter().map(top_k));
        }
        subjects
    }

    fn median(&self, rig: &mut Rig, spans: impl Fn(usize) -> Vec<Span>, ops: &[Op]) -> Result<f64> {
        // A GPU may record a graph when it sees the ops again.
        const WARM_UPS: usize = 2;
        let mut times = Vec::new();
        for run in 0..WARM_UPS + self.repeats {
            let (spans, start) = (spans(run), Instant::now());
            rig.device.run(&spans, ops)?;
            rig.device.finish()?;
            times.push(start.elapsed().as_secs_f64());
        }
        times[WARM_UPS..].sort_by(f64::total_cmp);
        Ok(times[WARM_UPS + self.repeats / 2])
    }
}

impl Subject {
    fn position(self, run: usize, rows: usize) -> usize {
        match self {
            Self::Attention(.., depth) | Self::Index(depth) | Self::TopK(depth, _) => depth,
            // At position 0 the state would not be read. Half of each draft is taken back.
            Self::Delta(_, planes) => 1 + run * (rows - rows.min(planes) / 2),
            _ => 0,
        }
    }

    /// The format and rows of each matrix, and the width of the op's input.
    fn matrices(self) -> (Vec<(Format, usize)>, usize) {
        match self {
            Self::Norm(width) => (Vec::new(), width),
            Self::Project(matrices, columns) => (matrices.to_vec(), columns),
            Self::Gate(format, rows, columns) => (vec![(format, rows); 2], columns),
            Self::Accumulate(format, rows, columns) => (vec![(format, rows)], columns),
            Self::Attention(heads, ..) | Self::Delta(heads, _) => (Vec::new(), heads * HEAD_SIZE),
            Self::Index(_) | Self::TopK(..) => (Vec::new(), indexer::WIDTH),
        }
    }

    /// The bytes that the op must read, and its multiply-adds.
    fn cost(self, rows: usize) -> (usize, usize) {
        let (matrices, width) = self.matrices();
        match self {
            Self::Norm(_) => (4 * rows * width, rows * width),
            Self::Attention(_, format, depth) => {
                let format = match format {
                    CacheFormat::F32 => Format::F32,
                    CacheFormat::F16 => F16,
                    CacheFormat::Q8_0 => Format::Q8_0,
                };
                let bytes = 2 * (depth + rows) * format.row_bytes(KV_HEADS * HEAD_SIZE);
                (bytes, rows * (2 * depth + rows + 1) * width)
            }
            Self::Delta(_, planes) => (4 * (1 + rows.min(planes)) * width * HEAD_SIZE, 3 * rows * width * HEAD_SIZE),
            Self::Index(depth) => {
                ((depth + rows) * F16.row_bytes(indexer::HEAD_SIZE), rows * (2 * depth + rows + 1) * width / 2)
            }
            Self::TopK(depth, _) => (2 * rows * (2 * depth + rows + 1), 0),
            _ => matrices.iter().fold((0, 0), |(bytes, work), (format, n)| {
                (bytes + n * format.row_bytes(width), work + rows * n * width)
            }),
        }
    }

    fn stage(self, rig: &mut Rig, most: usize, copies: usize) -> Result<Stage> {
        if let Self::Index(_) | Self::TopK(..) = self {
            return self.index_stage(rig, most, copies);
        }
        let (shapes, width) = self.matrices();
        let input = random_floats(rig, most, width)?;
        let gain = rig.device.vector(&vec![1.0; width])?;
        let output = rig.device.operand(most, width)?;
        let norm = move |rows| Op::Norm { input, gain, epsilon: 1e-6, output, rows };
        let copies = match self {
            Self::Norm(_) => (0..copies).map(|_| Box::new(norm) as _).collect(),
            Self::Attention(_, format, depth) => attention_copies(rig, input, output, format, depth, copies)?,
            Self::Delta(heads, planes) => delta_copies(rig, heads, planes, most, copies)?,
            _ => self.matmul_copies(rig, output, &shapes, copies)?,
        };
        let prepare = Box::new(norm);
        Ok(Stage { copies, prepare })
    }

    /// The top k reads scores that were just written, as it does in a model, so all its copies share them.
    fn index_stage(self, rig: &mut Rig, most: usize, copies: usize) -> Result<Stage> {
        const LAYERS: usize = 64;
        let (caches, picks) = if let Self::TopK(_, picks) = self { (1, picks) } else { (copies.min(LAYERS), 1) };
        let (scoring, top_k) = super::indexer::timed_ops(rig, self.position(0, most), most, caches, picks)?;
        let sized = |op: Op| Box::new(move |_| op.clone()) as SizedOp;
        let prepare = sized(scoring[0].clone());
        let ops = if let Self::TopK(..) = self { vec![top_k; LAYERS / 2] } else { scoring };
        Ok(Stage { copies: ops.into_iter().map(sized).collect(), prepare })
    }

    fn matmul_copies(
        self,
        rig: &mut Rig,
        input: Operand,
        shapes: &[(Format, usize)],
        copies: usize,
    ) -> Result<Vec<SizedOp>> {
        let make = |&(format, rows)| random_matrix(&mut rig.random, format, rows, input.width);
        let weights: Vec<_> = shapes.iter().map(make).collect();
        let floats = |&(_, width)| rig.device.floats(input.rows, width);
        let outputs: Vec<Floats> = shapes.iter().map(floats).collect::<Result<_>>()?;
        let hidden = rig.device.operand(input.rows, shapes[0].1)?;
        let copy = |_| {
            let upload = weights.iter().map(|weights| rig.device.matrix(weights));
            let matrices: Vec<Matrix> = upload.collect::<Result<_>>()?;
            let projection = |(&matrix, &output)| Projection { matrix, bias: None, output };
            let parts: Vec<_> = matrices.iter().zip(&outputs).map(projection).collect();
            Ok(Box::new(move |rows| match self {
                Self::Gate(..) => Op::Gate { input, gate: matrices[0], up: matrices[1], output: hidden, rows },
                Self::Accumulate(..) => Op::Accumulate { input, matrix: matrices[0], output: parts[0].output, rows },
                _ => Op::Project { input, projections: parts.clone(), rows },
            }) as _)
        };
        (0..copies).map(copy).collect()
    }
}

pub(super) fn random_floats(rig: &mut Rig, rows: usize, width: usize) -> Result<Floats> {
    let rows = rig.rows(rows, width, 1.0);
    rig.floats(&rows)
}

fn delta_copies(rig: &mut Rig, heads: usize, planes: usize, rows: usize, copies: usize) -> Result<Vec<SizedOp>> {
    let mut shape = super::delta::shape(HEAD_SIZE, [16, heads], planes, false);
    shape.state.slots = 1;
    let layer = super::delta::Layer::new(rig, shape)?;
    let tokens = layer.tokens(rig, rows);
    let op = layer.op(rig, &tokens)?;
    let copy = |_| {
        let state = rig.device.state(shape.state)?;
        Ok(Box::new(move |_| Op::Delta(crate::device::Delta { state, ..op })) as _)
    };
    (0..copies).map(copy).collect()
}

fn attention_copies(
    rig: &mut Rig,
    queries: Floats,
    output: Operand,
    format: CacheFormat,
    depth: usize,
    copies: usize,
) -> Result<Vec<SizedOp>> {
    const LAYERS: usize = 64;
    let keys = random_floats(rig, output.rows, KV_HEADS * HEAD_SIZE)?;
    let values = random_floats(rig, output.rows, KV_HEADS * HEAD_SIZE)?;
    let gain = rig.device.vector(&[1.0; HEAD_SIZE])?;
    let frequencies = rig.device.vector(&[0.01; HEAD_SIZE / 2])?;
    let shape = CacheShape {
        slots: 1,
        positions: depth + output.rows,
        kv_heads: KV_HEADS,
        head_size: HEAD_SIZE,
        keys: format,
        values: format,
    };
    // Shallow caches have room for the largest batch, so as many as `copies` would not fit in memory.
    let caches = (0..copies.min(LAYERS)).map(|_| rig.device.cache(shape));
    let caches: Vec<_> = caches.collect::<Result<_>>()?;
    let op = |&cache| {
        let attention = Attention {
            queries,
            keys,
            values,
            norm: Some(HeadNorm { query_gain: gain, key_gain: gain, epsilon: 1e-6 }),
            rope: Rope { frequencies, style: RopeStyle::Halves },
            cache,
            output_gate: None,
            output,
        };
        Box::new(move |_| Op::Attention(attention)) as _
    };
    Ok(caches.iter().cycle().take(copies).map(op).collect())
}
