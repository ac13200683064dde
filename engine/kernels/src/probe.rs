//! A kernel that exists to be inspected.
//!
//! A compiler that does not treat barriers as convergent copies this one into both arms of the branches around it,
//! which hangs or races on hardware, and which no emulator can see. The tests count the barriers in the compiled code.

use crate::Ptr;
use crate::intrinsics::{barrier, thread};

#[derive(Clone, Copy)]
#[repr(C)]
pub struct ProbeArgs {
    /// Two words.
    pub marks: Ptr<u32>,
}

kernel!(BARRIER_PROBE: ProbeArgs, 128 x 1 = probe);

unsafe fn probe(args: &ProbeArgs) {
    let first = thread() == 0;
    if first {
        *args.marks.at(0) = 1;
    }
    barrier();
    if first {
        *args.marks.at(1) = 2;
    }
}
