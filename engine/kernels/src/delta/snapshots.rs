//! Where the stepwise kernel finds a state, and leaves those that a later span may start from.

use super::head::Head;
use super::share::Share;

pub struct Snapshots {
    /// The plane of the latest state.
    plane: u32,
}

impl Snapshots {
    /// The state after `start` rows.
    pub unsafe fn restore<const SIZE: usize, const SLICES: usize>(
        head: Head<SIZE>,
        start: u32,
    ) -> (Self, Share<SIZE, SLICES>) {
        let plane = head.plane_after(start);
        (Self { plane }, if head.position + start > 0 { Share::load(head.plane(plane)) } else { Share::default() })
    }

    /// Takes the state after each row in turn.
    pub unsafe fn keep<const SIZE: usize, const SLICES: usize>(
        &mut self,
        head: Head<SIZE>,
        row: u32,
        state: Share<SIZE, SLICES>,
    ) {
        self.plane = if self.plane + 1 == head.planes() { 0 } else { self.plane + 1 };
        if row + head.planes() >= head.rows {
            state.store(head.plane(self.plane));
        }
    }
}
