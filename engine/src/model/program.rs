//! A model's ops, kept from batch to batch. Only their numbers of rows change.

use crate::device::{Cache, Floats, Op, State};

pub struct Program {
    /// The embeddings go here, and every layer adds to it.
    pub stream: Floats,
    pub logits: Floats,
    /// For a batch in which every row has logits.
    whole: Vec<Op>,
    /// For any other. After the body, it gathers the rows that have logits and goes on with those alone.
    picking: Vec<Op>,
    /// The ops up to the last layer's feed-forward block, which is all that a row without logits needs.
    body: usize,
}

impl Program {
    pub fn new(body: Vec<Op>, whole_tail: Vec<Op>, picking_tail: Vec<Op>, stream: Floats, logits: Floats) -> Self {
        let whole = [&body[..], &whole_tail].concat();
        Self { stream, logits, whole, picking: [&body[..], &picking_tail].concat(), body: body.len() }
    }

    pub fn caches(&self) -> impl Iterator<Item = Cache> {
        self.whole.iter().filter_map(|op| if let Op::Attention(attention) = op { Some(attention.cache) } else { None })
    }

    pub fn states(&self) -> impl Iterator<Item = State> {
        self.whole.iter().filter_map(|op| if let Op::Delta(delta) = op { Some(delta.state) } else { None })
    }

    /// The ops for a batch of `rows` rows, with logits for the rows `picks`.
    pub fn ops(&mut self, rows: usize, picks: &[usize]) -> &[Op] {
        let ops = if picks.len() == rows { &mut self.whole } else { &mut self.picking };
        for (index, op) in ops.iter_mut().enumerate() {
            match op {
                Op::Norm { rows: count, .. }
                | Op::Project { rows: count, .. }
                | Op::Gate { rows: count, .. }
                | Op::Accumulate { rows: count, .. } => *count = if index < self.body { rows } else { picks.len() },
                Op::Gather { picks: listed, .. } => picks.clone_into(listed),
                _ => {}
            }
        }
        if picks.is_empty() { &ops[..self.body] } else { ops }
    }
}
