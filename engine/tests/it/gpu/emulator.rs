//! The op suite's small tier, with the kernels run in each family's matrix layout.

use lf_engine::device::gpu::{self, Layout};
use lf_engine::optest::{Tier, Tolerance};

fn passes(layout: Layout) {
    crate::ops::passes(&|| gpu::emulated(layout), Tier::Small, Tolerance::GPU);
}

#[test]
fn nvidia_matches_the_reference() {
    passes(Layout::Nvidia);
}

#[test]
fn rdna4_matches_the_reference() {
    passes(Layout::Rdna4);
}

#[test]
fn rdna3_matches_the_reference() {
    passes(Layout::Rdna3);
}
