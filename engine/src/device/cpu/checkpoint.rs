//! Copies a slot's recurrent state to its checkpoint and back.

use super::Memory;
use super::delta::Rings;
use crate::device::{Checkpoint, StateShape, Transfer};

impl Rings {
    /// The history of `slot`, and its heads' planes.
    fn of_slot(&mut self, shape: StateShape, slot: usize) -> (&mut [f32], impl Iterator<Item = &mut [f32]>) {
        let (inputs, floats) = (shape.history() * shape.channels(), self.planes.len() / shape.slots);
        let heads = self.planes[slot * floats..][..floats].chunks_mut(floats / shape.value_heads);
        (&mut self.history[slot * inputs..][..inputs], heads)
    }
}

impl Memory {
    pub(super) fn copy_state(&mut self, checkpoint: Checkpoint, slot: usize, position: usize, transfer: Transfer) {
        let copy = |ring: &mut [f32], saved: &mut [f32]| {
            let [source, target] = transfer.order(ring, saved);
            target.copy_from_slice(source);
        };
        let both = self.states.get_disjoint_mut([checkpoint.state.id, checkpoint.id]).expect("both are this device's");
        let shape = checkpoint.state.shape;
        let [(history, rings), (saved_history, saved_heads)] = both.map(|rings| rings.of_slot(shape, slot));
        copy(history, saved_history);
        for (ring, saved) in rings.zip(saved_heads) {
            let [plane, rest] = shape.needed(position, ring.len());
            let (saved_plane, saved_rest) = saved.split_at_mut(plane.len());
            copy(&mut ring[plane], saved_plane);
            copy(&mut ring[rest], saved_rest);
        }
    }
}
