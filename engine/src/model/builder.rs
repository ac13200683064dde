//! Uploads a model's weights and writes its ops. Their numbers of rows are set later, for each batch.

use std::collections::HashMap;

use super::Options;
use super::config::{Architecture, Config, Keys};
use super::program::Program;
use super::tensors::{Tensors, deal};
use crate::device::{
    Attention, CacheShape, Delta, Device, Floats, HeadNorm, HostMatrix, Matrix, Op, Operand, Projection, Rope,
    StateShape, TAPS, Vector,
};
use crate::gguf::Gguf;
use crate::{Error, Result};

pub struct Builder<'a> {
    device: &'a mut dyn Device,
    keys: Keys<'a>,
    config: &'a Config,
    options: &'a Options,
    tensors: Tensors<'a>,
    /// Buffers that all layers share, by their place in an op and their width.
    outputs: HashMap<(usize, usize), Floats>,
    operands: HashMap<(Role, usize), Operand>,
}

/// Only one operand of each role is live at a time.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Role {
    /// What a norm, attention or Gated DeltaNet wrote.
    Input,
    Hidden,
}

/// A layer's second half.
struct FeedForward {
    gain: Vector,
    gate: Matrix,
    up: Matrix,
    down: Matrix,
}

impl<'a> Builder<'a> {
    pub fn new(device: &'a mut dyn Device, gguf: &'a Gguf, config: &'a Config, options: &'a Options) -> Result<Self> {
        let (keys, tensors) = (Keys::of(gguf)?, Tensors::new(gguf));
        Ok(Self { device, keys, config, options, tensors, outputs: HashMap::new(), operands: HashMap::new() })
    }

    /// The model's ops, and its token embeddings.
    pub fn build(mut self) -> Result<(Program, HostMatrix)> {
        let gguf = self.keys.gguf;
        let embeddings = self.tensors.matrix("token_embd.weight", self.config.vocabulary, self.config.width)?;
        let (leaves_file, mapped) = (self.options.leaves_file, &embeddings.bytes);
        let (program, copy) = std::thread::scope(|scope| {
            let copy = leaves_file.then(|| scope.spawn(|| mapped.copy()));
            let program = self.program(&embeddings);
            (program, copy.map_or_else(|| Ok(mapped.clone()), |copy| copy.join().expect("a copy does not panic")))
        });
        mapped.check_unchanged()?;
        let program = program.map_err(|it| if let Error::Unsupported(_) = it { gguf.error(it) } else { it })?;
        let bytes = copy.map_err(|error| gguf.error(format_args!("cannot copy its embeddings: {error}")))?;
        Ok((program, HostMatrix { bytes, ..embeddings }))
    }

    fn program(mut self, embeddings: &HostMatrix) -> Result<Program> {
        let Config { width, vocabulary, ref recurrent, .. } = *self.config;
        let stream = self.device.floats(self.options.micro_batch, width)?;
        let rope = self.rope()?;
        let (mut body, mut pending) = (Vec::new(), None);
        for (layer, &recurrent) in recurrent.iter().enumerate() {
            if let Some(block) = &pending {
                body.extend(self.feed_forward(block, stream)?);
            }
            let name = |tensor: &str| format!("blk.{layer}.{tensor}");
            let gain = self.vector(&name("attn_norm.weight"), width)?;
            let (norm, input) = self.norm(stream, gain)?;
            body.push(norm);
            body.extend(if recurrent {
                self.delta(&name, input, stream)?
            } else {
                self.attention(&name, input, rope, stream)?
            });
            pending = Some(self.feed_forward_weights(&name)?);
        }
        let last = pending.expect("a model has a layer");
        let gain = self.vector("output_norm.weight", width)?;
        let matrix = match self.tensors.has("output.weight") {
            true => self.matrix("output.weight", vocabulary, width)?,
            false => self.device.matrix(embeddings)?,
        };
        let logits = self.device.floats(self.options.logit_rows, vocabulary)?;
        let picked = self.device.floats(self.options.logit_rows, width)?;
        let mut tail = |stream| -> Result<Vec<Op>> {
            let (norm, input) = self.norm(stream, gain)?;
            let projections = vec![Projection { matrix, bias: None, output: logits }];
            let head = [norm, Op::Project { input, projections, rows: 0 }];
            Ok(self.feed_forward(&last, stream)?.into_iter().chain(head).collect())
        };
        let gather = Op::Gather { input: stream, picks: Vec::new(), output: picked };
        let program = Program::new(body, tail(stream)?, [vec![gather], tail(picked)?].concat(), stream, logits);
        self.tensors.finish(recurrent.len())?;
        Ok(program)
    }

    fn vector(&mut self, name: &str, len: usize) -> Result<Vector> {
        self.device.vector(&self.tensors.floats(name, 1, len)?)
    }

    fn matrix(&mut self, name: &str, rows: usize, columns: usize) -> Result<Matrix> {
        self.device.matrix(&self.tensors.matrix(name, rows, columns)?)
    }

    fn operand(&mut self, role: Role, width: usize) -> Result<Operand> {
        if !self.operands.contains_key(&(role, width)) {
            self.operands.insert((role, width), self.device.operand(self.options.micro_batch, width)?);
        }
        Ok(self.operands[&(role, width)])
    }

    /// The `place`-th projection of an op.
    fn projection(&mut self, place: usize, weights: &HostMatrix, bias: &str) -> Result<Projection> {
        let key = (place, weights.rows);
        if !self.outputs.contains_key(&key) {
            self.outputs.insert(key, self.device.floats(self.options.micro_batch, weights.rows)?);
        }
        let bias = self.tensors.has(bias).then(|| self.vector(bias, weights.rows)).transpose()?;
        Ok(Projection { matrix: self.device.matrix(weights)?, bias, output: self.outputs[&key] })
    }

    fn named_projection(&mut self, place: usize, name: &str, rows: usize) -> Result<Projection> {
        let weights = self.tensors.take(&format!("{name}.weight"), rows, self.config.width)?;
        self.projection(place, &weights, &format!("{name}.bias"))
    }

    fn norm(&mut self, input: Floats, gain: Vector) -> Result<(Op, Operand)> {
        let output = self.operand(Role::Input, input.width)?;
        Ok((Op::Norm { input, gain, epsilon: self.config.epsilon, output, rows: 0 }, output))
    }

    fn accumulate(&mut self, name: &str, input: Operand, output: Floats) -> Result<Op> {
        Ok(Op::Accumulate { input, matrix: self.matrix(name, output.width, input.width)?, output, rows: 0 })
    }

    /// With text alone, `qwen35`'s multimodal rotation is the plain one.
    fn rope(&mut self) -> Result<Rope> {
        let keys = self.keys;
        let rotated = keys.positive("rope.dimension_count", Some(self.config.head_size))?;
        keys.refuse_if(
            rotated > self.config.head_size.min(256) || rotated % 2 != 0,
            format_args!("rotating {rotated} values of a head"),
        )?;
        let base = keys.positive("rope.freq_base", Some(10_000_f32))?;
        let factor = keys.get("rope.scaling.factor")?.or(keys.get("rope.scale_linear")?).filter(|&factor| factor > 0.0);
        let stretch = match keys.get("rope.scaling.type")?.unwrap_or("linear") {
            "none" => 1.0,
            "linear" => factor.unwrap_or(1_f32),
            other => return Err(keys.gguf.error(format_args!("{other:?} rope scaling is not supported"))),
        };
        let divisors = match self.tensors.has("rope_freqs.weight") {
            true => self.tensors.floats("rope_freqs.weight", 1, rotated / 2)?,
            false => vec![1.0; rotated / 2],
        };
        let frequency =
            |(i, divisor)| f64::from(base).powf(-2.0 * i as f64 / rotated as f64) as f32 / divisor / stretch;
        let frequencies: Vec<f32> = divisors.into_iter().enumerate().map(frequency).collect();
        Ok(Rope { frequencies: self.device.vector(&frequencies)?, style: self.config.rope_style() })
    }

    fn attention(
        &mut self,
        name: &dyn Fn(&str) -> String,
        input: Operand,
        rope: Rope,
        stream: Floats,
    ) -> Result<[Op; 3]> {
        let Config { architecture, heads, kv_heads, head_size, epsilon, .. } = *self.config;
        let gated = architecture == Architecture::Qwen35;
        let (width, kv_width) = (heads * head_size, kv_heads * head_size);
        let query_rows = if gated { 2 * width } else { width };
        let parts = [("attn_q.weight", query_rows), ("attn_k.weight", kv_width), ("attn_v.weight", kv_width)];
        self.tensors.split(&name("attn_qkv.weight"), &parts.map(|(part, rows)| (name(part), rows)), input.width)?;
        let mut projections = if gated {
            // Each head's queries are followed by its gates.
            let [queries, gates] =
                deal(&self.tensors.take(&name("attn_q.weight"), query_rows, input.width)?, head_size);
            vec![self.projection(0, &queries, "")?, self.projection(1, &gates, "")?]
        } else {
            vec![self.named_projection(0, &name("attn_q"), width)?]
        };
        let keys = self.named_projection(2, &name("attn_k"), kv_width)?;
        let values = self.named_projection(3, &name("attn_v"), kv_width)?;
        let norm = match architecture {
            Architecture::Llama | Architecture::Qwen2 => None,
            Architecture::Qwen3 | Architecture::Qwen35 => Some(HeadNorm {
                query_gain: self.vector(&name("attn_q_norm.weight"), head_size)?,
                key_gain: self.vector(&name("attn_k_norm.weight"), head_size)?,
                epsilon,
            }),
        };
        let Options { slots, positions, cache: [key_format, value_format], .. } = *self.options;
        let shape = CacheShape { slots, positions, kv_heads, head_size, keys: key_format, values: value_format };
        let attention = Attention {
            queries: projections[0].output,
            keys: keys.output,
            values: values.output,
            norm,
            rope,
            cache: self.device.cache(shape)?,
            output_gate: projections.get(1).map(|gates| gates.output),
            output: self.operand(Role::Input, width)?,
        };
        projections.extend([keys, values]);
        let accumulate = self.accumulate(&name("attn_output.weight"), attention.output, stream)?;
        Ok([Op::Project { input, projections, rows: 0 }, Op::Attention(attention), accumulate])
    }

    fn delta(&mut self, name: &dyn Fn(&str) -> String, input: Operand, stream: Floats) -> Result<[Op; 3]> {
        let shape = StateShape {
            slots: self.options.slots,
            planes: 1 + self.options.rollback,
            key_heads: self.keys.size("ssm.group_count")?,
            value_heads: self.keys.size("ssm.time_step_rank")?,
            head_size: self.keys.size("ssm.state_size")?,
        };
        let taps = self.keys.size("ssm.conv_kernel")?;
        self.keys.refuse_if(taps != TAPS, format_args!("a convolution over {taps} positions"))?;
        let (heads, channels, width) = (shape.value_heads, shape.channels(), shape.value_width());
        let parts = [("attn_qkv", channels), ("attn_gate", width), ("ssm_beta", heads), ("ssm_alpha", heads)];
        let weights = parts.map(|(part, rows)| (name(part) + ".weight", rows));
        self.tensors.split(&name("attn_qkv_gate.weight"), &weights[..2], input.width)?;
        self.tensors.split(&name("ssm_beta_alpha.weight"), &weights[2..], input.width)?;
        let projection = |(place, (part, rows))| self.named_projection(place, &name(part), rows);
        let projections: Vec<_> = parts.into_iter().enumerate().map(projection).collect::<Result<_>>()?;
        let delta = Delta {
            mixed: projections[0].output,
            gate: projections[1].output,
            strength: projections[2].output,
            decay: projections[3].output,
            taps: self.device.vector(&self.tensors.floats(&name("ssm_conv1d.weight"), channels, TAPS)?)?,
            decay_bias: self.vector(&name("ssm_dt.bias"), heads)?,
            decay_rate: self.vector(&name("ssm_a"), heads)?,
            gain: self.vector(&name("ssm_norm.weight"), shape.head_size)?,
            epsilon: self.config.epsilon,
            state: self.device.state(shape)?,
            output: self.operand(Role::Input, width)?,
        };
        let accumulate = self.accumulate(&name("ssm_out.weight"), delta.output, stream)?;
        Ok([Op::Project { input, projections, rows: 0 }, Op::Delta(delta), accumulate])
    }

    fn feed_forward_weights(&mut self, name: &dyn Fn(&str) -> String) -> Result<FeedForward> {
        let Config { architecture, width, hidden, .. } = *self.config;
        let norm = if architecture == Architecture::Qwen35 { "post_attention_norm.weight" } else { "ffn_norm.weight" };
        Ok(FeedForward {
            gain: self.vector(&name(norm), width)?,
            gate: self.matrix(&name("ffn_gate.weight"), hidden, width)?,
            up: self.matrix(&name("ffn_up.weight"), hidden, width)?,
            down: self.matrix(&name("ffn_down.weight"), width, hidden)?,
        })
    }

    fn feed_forward(&mut self, &FeedForward { gain, gate, up, down }: &FeedForward, stream: Floats) -> Result<[Op; 3]> {
        let (norm, input) = self.norm(stream, gain)?;
        let hidden = self.operand(Role::Hidden, gate.rows)?;
        Ok([
            norm,
            Op::Gate { input, gate, up, output: hidden, rows: 0 },
            Op::Accumulate { input: hidden, matrix: down, output: stream, rows: 0 },
        ])
    }
}
