//! Rows of floats that threads write side by side.

use std::marker::PhantomData;
use std::ops::Range;

pub struct Grid<'a> {
    start: *mut f32,
    rows: usize,
    width: usize,
    values: PhantomData<&'a mut [f32]>,
}

// SAFETY: the only access is `part`, whose callers keep their parts apart.
unsafe impl Sync for Grid<'_> {}

impl<'a> Grid<'a> {
    pub fn new(values: &'a mut [f32], width: usize) -> Self {
        Self { start: values.as_mut_ptr(), rows: values.len() / width, width, values: PhantomData }
    }

    /// # Safety
    /// No other live part may overlap this one.
    #[inline(always)]
    #[allow(clippy::mut_from_ref)]
    pub unsafe fn part(&self, row: usize, columns: Range<usize>) -> &mut [f32] {
        assert!(row < self.rows && columns.start <= columns.end && columns.end <= self.width);
        // SAFETY: the part is inside `values`, and the caller has it alone.
        unsafe {
            let start = self.start.add(row * self.width + columns.start);
            std::slice::from_raw_parts_mut(start, columns.len())
        }
    }
}
