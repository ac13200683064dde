//! Cases for the ops that treat each row alone: norm, gather, writing rows and the three matmuls.

use super::rig::{Rows, one_span, uniform_matrix};
use super::{Case, Judge, Outcome, Rig, Tier, random_matrix, reference};
use crate::Format::{self, Bf16, F16, F32, Mxfp4, Q4_0, Q4K, Q5_0, Q5_1, Q5K, Q6K, Q8_0};
use crate::Result;
use crate::device::{Floats, HostMatrix, Matrix, Op, Operand, Projection, Vector};

const BATCHES: [usize; 17] = [1, 2, 3, 4, 7, 8, 9, 13, 16, 17, 33, 48, 49, 64, 65, 100, 257];

/// Large enough to show when it is left out.
const EPSILON: f32 = 0.05;

/// Past this many multiply-adds a batch repeats [`PERIOD`] rows, so that all of it is checked for the price of those.
const REFERENCE_BUDGET: usize = 1 << 27;
const PERIOD: usize = 7;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Project,
    Gate,
    Accumulate,
}

/// One matmul op.
#[derive(Clone)]
struct Shape {
    kind: Kind,
    /// Each matrix's format and rows.
    matrices: Vec<(Format, usize)>,
    columns: usize,
}

pub(super) fn cases(tier: Tier) -> Vec<Case> {
    let mut cases = Vec::new();
    let widths: &[usize] = match tier {
        Tier::Small => &[96],
        Tier::Full => &[32, 96, 576, 4128],
    };
    for (&width, rows) in widths.iter().flat_map(|w| BATCHES.map(|rows| (w, rows))) {
        let name = format!("norm width={width} rows={rows}");
        cases.push(Case::new(name, move |rig| norm(rig, width, rows)));
    }
    cases.push(Case::new("norm width=1056 rows=3".into(), |rig| norm(rig, 1056, 3)));
    for (width, rows, picks) in [(32, 1, 1), (96, 9, 4), (1056, 5, 17), (64, 300, 257)] {
        let name = format!("gather width={width} rows={rows} picks={picks}");
        cases.push(Case::new(name, move |rig| gather(rig, width, rows, picks)));
    }
    for (&format, picks) in Format::ALL.iter().flat_map(|format| [1, 5, 70].map(|picks| (format, picks))) {
        let name = format!("write-rows {} picks={picks}", format.name());
        cases.push(Case::new(name, move |rig| write_rows(rig, format, picks)));
    }
    for &format in Format::ALL.iter().filter(|format| !format.is_float()) {
        cases.push(Case::new(format!("largest sums {}", format.name()), move |rig| largest_sums(rig, format)));
    }
    for (i, shape) in awkward_shapes(tier).into_iter().enumerate() {
        // The small tier gives each shape a quarter of the batches, and each format all of them.
        let batches = match tier {
            Tier::Small => BATCHES.iter().skip(i % 4).step_by(4).copied().collect(),
            Tier::Full => BATCHES.to_vec(),
        };
        cases.extend(batches.into_iter().map(|rows| shape.case(vec![rows])));
        if tier == Tier::Full || i % 3 == 0 {
            cases.push(shape.invariance_case());
        }
    }
    if tier == Tier::Full {
        for shape in model_shapes() {
            cases.push(shape.case(vec![1, 4, 8, 16, 49, 515]));
            cases.push(shape.invariance_case());
        }
    }
    cases
}

fn shape(kind: Kind, matrices: &[(Format, usize)], columns: usize) -> Shape {
    Shape { kind, matrices: matrices.to_vec(), columns }
}

fn awkward_shapes(tier: Tier) -> Vec<Shape> {
    use Kind::{Accumulate, Gate, Project};
    let mut shapes = Vec::new();
    for &format in Format::ALL {
        let step = format.block_weights().max(32);
        let [short, long] = if step == 32 { [96, 288] } else { [256, 768] };
        shapes.extend([
            shape(Project, &[(format, 37)], long),
            shape(Gate, &[(format, 32); 2], short),
            shape(Accumulate, &[(format, 70)], short),
            shape(Project, &[(format, 18), (format, 1)], step),
        ]);
        if tier == Tier::Full {
            shapes.extend([shape(Accumulate, &[(format, 291)], 2048 + step), shape(Gate, &[(format, 288); 2], long)]);
        }
    }
    shapes.extend([
        shape(Project, &[(Q4K, 48), (Q4K, 16), (Q6K, 21)], 256),
        shape(Project, &[(Q5K, 5), (F16, 33), (Q6K, 16), (Q8_0, 19)], 256),
        shape(Project, &[(Q5_0, 131), (F32, 3), (Mxfp4, 20)], 160),
        shape(Gate, &[(Q4K, 32), (Q6K, 32)], 512),
        shape(Gate, &[(Q5_1, 160), (Mxfp4, 160)], 96),
        shape(Gate, &[(Bf16, 96), (Q4_0, 96)], 32),
    ]);
    shapes
}

fn model_shapes() -> Vec<Shape> {
    use Kind::{Accumulate, Gate, Project};
    vec![
        shape(Project, &[(Q4K, 4096), (Q4K, 1024), (Q6K, 1024)], 4096),
        shape(Gate, &[(Q4K, 6144); 2], 4096),
        shape(Accumulate, &[(Q4K, 4096)], 12288),
        shape(Accumulate, &[(Q6K, 1024)], 14336),
        shape(Gate, &[(Q5K, 3072); 2], 1024),
        shape(Project, &[(Q6K, 50257)], 1024),
        shape(Project, &[(Q8_0, 576), (Q8_0, 192), (Q8_0, 192)], 576),
        shape(Accumulate, &[(F16, 960)], 2560),
        shape(Gate, &[(Mxfp4, 2880), (Q4_0, 2880)], 2880),
    ]
}

/// Uploads `rows`, and returns the op that normalizes them into a new operand.
fn normalize(rig: &mut Rig, rows: &[Vec<f32>], gain: &[f32]) -> Result<(Op, Operand)> {
    let output = rig.poisoned_operand(rows.len(), gain.len())?;
    let op = Op::Norm {
        input: rig.floats(rows)?,
        gain: rig.device.vector(gain)?,
        epsilon: EPSILON,
        output,
        rows: rows.len(),
    };
    Ok((op, output))
}

fn norm(rig: &mut Rig, width: usize, rows: usize) -> Result<Outcome> {
    // Residual streams reach values far outside the range of f16.
    let reaches = [1.0, 1e6, 0.1].into_iter().cycle().take(rows);
    let inputs: Rows = reaches.map(|r| rig.values(width, 0.0, r)).collect();
    let gain = rig.values(width, 1.0, 0.5);
    let (op, output) = normalize(rig, &inputs, &gain)?;
    rig.device.run(&one_span(rows), &[op])?;
    let mut judge = Judge::new(rig.tolerance.float);
    for (row, found) in rig.read_operand(output, &mut judge)?.iter().enumerate() {
        let expected = reference::norm(&reference::widen(&inputs[row]), &gain, EPSILON);
        judge.close(row, found, &expected);
    }
    Ok(judge.0)
}

fn gather(rig: &mut Rig, width: usize, rows: usize, count: usize) -> Result<Outcome> {
    let inputs = rig.rows(rows, width, 1.0);
    let picks: Vec<usize> = (0..count).map(|_| rig.random.usize(..rows)).collect();
    let output = rig.poisoned(count, width)?;
    let op = Op::Gather { input: rig.floats(&inputs)?, picks: picks.clone(), output };
    rig.device.run(&one_span(rows), &[op])?;
    let mut judge = Judge::new(0.0);
    for (row, found) in rig.read(output, &mut judge)?.iter().enumerate() {
        judge.identical(row, found, &inputs[picks[row]]);
    }
    Ok(judge.0)
}

fn write_rows(rig: &mut Rig, format: Format, count: usize) -> Result<Outcome> {
    let table = random_matrix(&mut rig.random, format, 9, 3 * format.block_weights().max(32));
    let picks: Vec<u32> = (0..count).map(|_| rig.random.u32(..9)).collect();
    let output = rig.poisoned(count, table.columns)?;
    rig.device.write_rows(output, &table, &picks)?;
    let mut judge = Judge::new(0.0);
    for (row, found) in rig.read(output, &mut judge)?.iter().enumerate() {
        let weight = |column| format.weight(table.row(picks[row] as usize), column);
        judge.identical(row, found, &(0..table.columns).map(weight).collect::<Vec<_>>());
    }
    Ok(judge.0)
}

/// Where products all have one sign and their largest size, a sum with too few bits overflows.
fn largest_sums(rig: &mut Rig, format: Format) -> Result<Outcome> {
    let weights = uniform_matrix(format, &[0x00, 0x77, 0x7f, 0x80, 0xff], 256);
    let (gain, matrices) = (vec![1.0; weights.columns], vec![rig.device.matrix(&weights)?]);
    let inputs = [1.0, -1.0].map(|value| vec![value; weights.columns]);
    let layer = Layer { kind: Kind::Project, gain, weights: vec![weights], matrices, biases: vec![None] };
    let mut judge = Judge::new(layer.limit(rig));
    for (row, (found, expected)) in
        layer.apply(rig, &inputs, &mut judge)?.iter().zip(layer.expected(&inputs)).enumerate()
    {
        judge.close(row, found, &expected);
    }
    Ok(judge.0)
}

impl Shape {
    fn name(&self) -> String {
        let describe = |&(format, rows): &(Format, usize)| format!("{}:{rows}", format.name());
        let matrices: Vec<_> = self.matrices.iter().map(describe).collect();
        let kind = format!("{:?}", self.kind).to_lowercase();
        format!("{kind} {} columns={}", matrices.join("+"), self.columns)
    }

    fn case(&self, batches: Vec<usize>) -> Case {
        let sizes: Vec<_> = batches.iter().map(usize::to_string).collect();
        let name = format!("{} rows={}", self.name(), sizes.join(","));
        let shape = self.clone();
        Case::new(name, move |rig| Layer::new(rig, &shape)?.test(rig, &batches))
    }

    fn invariance_case(&self) -> Case {
        let shape = self.clone();
        Case::new(format!("{} invariance", self.name()), move |rig| Layer::new(rig, &shape)?.test_invariance(rig))
    }
}

/// A matmul with the norm that feeds it, on the host and on the device.
struct Layer {
    kind: Kind,
    gain: Vec<f32>,
    weights: Vec<HostMatrix>,
    matrices: Vec<Matrix>,
    /// Every other projection has a bias.
    biases: Vec<Option<(Vec<f32>, Vector)>>,
}

impl Layer {
    fn new(rig: &mut Rig, shape: &Shape) -> Result<Self> {
        let mut layer = Self {
            kind: shape.kind,
            gain: rig.values(shape.columns, 1.0, 0.5),
            weights: Vec::new(),
            matrices: Vec::new(),
            biases: Vec::new(),
        };
        for (i, &(format, rows)) in shape.matrices.iter().enumerate() {
            let weights = random_matrix(&mut rig.random, format, rows, shape.columns);
            layer.matrices.push(rig.device.matrix(&weights)?);
            layer.weights.push(weights);
            let bias = rig.values(rows, 0.0, 1.0);
            let uploaded = rig.device.vector(&bias)?;
            let biased = shape.kind == Kind::Project && i % 2 == 0;
            layer.biases.push(biased.then_some((bias, uploaded)));
        }
        Ok(layer)
    }

    /// What `Accumulate` adds to: it differs from row to row, and follows from the row's input.
    fn residual(&self, input: &[f32]) -> Vec<f32> {
        let repeated = input.iter().copied().cycle();
        repeated.take(self.matrices[0].rows).collect()
    }

    /// The device's result for each input, with the outputs of several projections side by side.
    fn apply(&self, rig: &mut Rig, inputs: &[Vec<f32>], judge: &mut Judge) -> Result<Rows> {
        let (norm, input) = normalize(rig, inputs, &self.gain)?;
        let rows = inputs.len();
        let run = |rig: &mut Rig, op| rig.device.run(&one_span(rows), &[norm, op]);
        match self.kind {
            Kind::Project => {
                let poisoned = |matrix: &Matrix| rig.poisoned(rows, matrix.rows);
                let outputs: Vec<_> = self.matrices.iter().map(poisoned).collect::<Result<_>>()?;
                run(rig, self.project(input, &outputs, rows))?;
                let parts = outputs.iter().map(|&output| rig.read(output, judge));
                Ok(side_by_side(parts.collect::<Result<_>>()?))
            }
            Kind::Gate => {
                let output = rig.poisoned_operand(rows, self.matrices[0].rows)?;
                let op = Op::Gate { input, gate: self.matrices[0], up: self.matrices[1], output, rows };
                run(rig, op)?;
                rig.read_operand(output, judge)
            }
            Kind::Accumulate => {
                let residuals: Rows = inputs.iter().map(|input| self.residual(input)).collect();
                let output = rig.floats(&residuals)?;
                let op = Op::Accumulate { input, matrix: self.matrices[0], output, rows };
                run(rig, op)?;
                rig.read(output, judge)
            }
        }
    }

    fn project(&self, input: Operand, outputs: &[Floats], rows: usize) -> Op {
        let projection = |i: usize| Projection {
            matrix: self.matrices[i],
            bias: self.biases[i].as_ref().map(|&(_, bias)| bias),
            output: outputs[i],
        };
        Op::Project { input, projections: (0..outputs.len()).map(projection).collect(), rows }
    }

    fn expected(&self, inputs: &[Vec<f32>]) -> Vec<Vec<f64>> {
        let norm = |input: &Vec<f32>| reference::norm(&reference::widen(input), &self.gain, EPSILON);
        let normed: Vec<_> = inputs.iter().map(norm).collect();
        let product = |weights| reference::products(weights, &normed);
        let mut parts: Vec<_> = self.weights.iter().map(product).collect();
        let add = |sums: &mut Vec<f64>, terms: &[f32]| {
            let pairs = sums.iter_mut().zip(terms);
            pairs.for_each(|(sum, &term)| *sum += f64::from(term));
        };
        match self.kind {
            Kind::Project => {
                for (part, bias) in parts.iter_mut().zip(&self.biases) {
                    if let Some((bias, _)) = bias {
                        part.iter_mut().for_each(|row| add(row, bias));
                    }
                }
            }
            Kind::Gate => {
                let up = parts.remove(1);
                for (gate, up) in parts[0].iter_mut().flatten().zip(up.iter().flatten()) {
                    *gate *= reference::sigmoid(*gate) * up;
                }
            }
            Kind::Accumulate => {
                for (row, input) in parts[0].iter_mut().zip(inputs) {
                    add(row, &self.residual(input));
                }
            }
        }
        side_by_side(parts)
    }

    fn test(&self, rig: &mut Rig, batches: &[usize]) -> Result<Outcome> {
        let most = batches.iter().copied().max().unwrap_or(0);
        let weights: usize = self.matrices.iter().map(|m| m.rows * m.columns).sum();
        let affordable = weights * most <= REFERENCE_BUDGET;
        let distinct = rig.rows(if affordable { most } else { PERIOD }, self.gain.len(), 1.0);
        let expected = self.expected(&distinct);
        let mut judge = Judge::new(self.limit(rig));
        for &rows in batches {
            let inputs: Rows = distinct.iter().cycle().take(rows).cloned().collect();
            for (row, found) in self.apply(rig, &inputs, &mut judge)?.iter().enumerate() {
                judge.close(row, found, &expected[row % expected.len()]);
            }
        }
        Ok(judge.0)
    }

    fn limit(&self, rig: &Rig) -> f64 {
        let floats = self.matrices.iter().all(|matrix| matrix.format.is_float());
        let tolerance = rig.tolerance;
        let limit = if floats { tolerance.float } else { tolerance.quantized };
        // In a gate, one factor's error is magnified by the other factor.
        limit * if self.kind == Kind::Gate { 4.0 } else { 1.0 }
    }

    fn test_invariance(&self, rig: &mut Rig) -> Result<Outcome> {
        let inputs = rig.rows(8, self.gain.len(), 1.0);
        let mut judge = Judge::new(0.0);
        let together = self.apply(rig, &inputs, &mut judge)?;
        for part in [5..6, 1..3, 5..8, 2..6, 3..8, 1..8] {
            let apart = self.apply(rig, &inputs[part.clone()], &mut judge)?;
            for (row, found) in part.zip(apart) {
                judge.identical(row, &found, &together[row]);
            }
        }
        Ok(judge.0)
    }
}

pub(super) fn side_by_side<T: Copy>(parts: Vec<Vec<Vec<T>>>) -> Vec<Vec<T>> {
    let row = |i: usize| parts.iter().flat_map(|part| &part[i]).copied().collect();
    (0..parts[0].len()).map(row).collect()
}
