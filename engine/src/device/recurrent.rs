//! The Gated DeltaNet op, and the state that it carries from token to token.
//!
//! State is addressed by position, as a cache is, so a rollback is only a [`Span`](super::Span) that starts earlier.

use std::ops::Range;

use super::{Floats, Operand, Vector};
use crate::{Error, Result};

/// The positions that the convolution spans.
pub const TAPS: usize = 4;

/// One layer's recurrent state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct State {
    pub(super) id: usize,
    pub shape: StateShape,
}

/// Each slot has a ring of `planes` states, and a ring of [`StateShape::history`] rows of the convolution's input.
///
/// The state after `n` tokens is in plane `n % planes`, and the input of position `p` in row `p % history`. A span reads
/// what precedes its position, or zeros before position 0 whatever the rings hold. It writes the states after its last
/// `planes` rows, and its last `history` inputs. So a later span may start up to `planes − 1` positions before the
/// furthest end so far; the caller keeps to that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StateShape {
    pub slots: usize,
    pub planes: usize,
    pub key_heads: usize,
    /// A multiple of `key_heads`. Value head `h` reads query and key head `h % key_heads`.
    pub value_heads: usize,
    /// Of queries, keys and values: 16, 32, 64 or 128. A plane has `head_size²` floats for each value head.
    pub head_size: usize,
}

impl StateShape {
    /// The width of the convolution: all query heads, then all key heads, then all value heads.
    pub fn channels(self) -> usize {
        (2 * self.key_heads + self.value_heads) * self.head_size
    }

    pub fn value_width(self) -> usize {
        self.value_heads * self.head_size
    }

    pub fn history(self) -> usize {
        self.planes + TAPS - 2
    }

    /// The floats of a value head's planes.
    pub fn head_floats(self) -> usize {
        self.planes * self.head_size * self.head_size
    }

    /// What a span at `position` reads of a head's ring of `floats`: one plane, and whatever follows the planes.
    pub(super) fn needed(self, position: usize, floats: usize) -> [Range<usize>; 2] {
        let (plane, area) = (position % self.planes, self.head_size * self.head_size);
        [plane * area..(plane + 1) * area, self.planes * area..floats]
    }

    /// The floats that a checkpoint has for such a head.
    pub(super) fn needed_floats(self, floats: usize) -> usize {
        self.needed(0, floats).iter().map(Range::len).sum()
    }
}

/// Room for one more state of each slot, outside the rings.
#[derive(Clone, Copy, Debug)]
pub struct Checkpoint {
    pub(super) id: usize,
    pub(super) state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transfer {
    Save,
    /// The slot can then go on from the checkpoint's position, and from no earlier one.
    Restore,
}

impl Checkpoint {
    pub(super) fn check_slot(self, slot: usize) -> Result<()> {
        match self.state.shape.slots {
            slots if slot < slots => Ok(()),
            slots => Err(Error::Shape { op: "checkpoint", problem: format!("slot {slot} of {slots}") }),
        }
    }
}

impl Transfer {
    /// The source and the target.
    pub(super) fn order<T>(self, ring: T, saved: T) -> [T; 2] {
        if self == Self::Save { [ring, saved] } else { [saved, ring] }
    }
}

/// Gated DeltaNet over all the batch's spans. For each row, at position `p`:
///
/// ```text
/// x[c]    = silu(Σₜ taps[4c + t] · mixed[p − 3 + t][c])     split into heads of q, k and v
/// q, k    = q / sqrt(Σq² + ε) / sqrt(head_size), k / sqrt(Σk² + ε)
/// S[i][j] ← S[i][j] · exp(decay_rate[h] · softplus(decay[d] + decay_bias[d]))
/// S[i][j] ← S[i][j] + k[i] · sigmoid(strength[h]) · (v[j] − Σᵢ S[i][j] · k[i])
/// o[j]    = Σᵢ S[i][j] · q[i]
/// output  = gain · o / sqrt(mean(o²) + ε) · silu(gate)
/// ```
///
/// `S` belongs to value head `h`. `d` is `h` if `decay` has one value for each value head, and `h · head_size + i` if it
/// has one for each key channel of each value head (KDA). The op may overwrite `mixed`, `decay` and `strength`.
/// No other op of its batch may have its state.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Delta {
    pub mixed: Floats,
    pub taps: Vector,
    pub decay: Floats,
    pub decay_bias: Vector,
    /// Negative, one for each value head.
    pub decay_rate: Vector,
    pub strength: Floats,
    pub gate: Floats,
    /// `head_size` values, for every head.
    pub gain: Vector,
    pub epsilon: f32,
    pub state: State,
    pub output: Operand,
}

impl Delta {
    pub fn decays_per_channel(&self) -> bool {
        self.decay.width != self.state.shape.value_heads
    }
}
