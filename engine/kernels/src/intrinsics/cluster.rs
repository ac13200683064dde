//! Hopper's clusters: blocks that run at the same time, and write to each other's shared memory.
//!
//! Values are sent with the signal that their receiver waits for, which takes no fence.

use core::arch::asm;

use super::nvidia::{shared_offset, wait_for_copy};
use crate::warp::lane;

unsafe extern "unadjusted" {
    #[link_name = "llvm.nvvm.barrier.cluster.arrive.relaxed.aligned"]
    safe fn arrive();
    #[link_name = "llvm.nvvm.barrier.cluster.wait.aligned"]
    safe fn wait();
}

pub fn meet() {
    arrive();
    wait();
}

pub unsafe fn send(block: usize, to: *mut f32, values: [f32; 2], signal: *mut u64) {
    asm!(
        "{{ .reg .b32 to, signal;",
        "mapa.shared::cluster.u32 to, {to}, {block};",
        "mapa.shared::cluster.u32 signal, {signal}, {block};",
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [to], {{{a}, {b}}}, [signal]; }}",
        to = in(reg32) shared_offset(to.cast()), signal = in(reg32) shared_offset(signal.cast()),
        block = in(reg32) block as u32, a = in(reg32) values[0], b = in(reg32) values[1],
    );
}

pub unsafe fn receive(bytes: usize, signal: *mut u64, earlier_uses: usize) {
    if bytes == 0 {
        return;
    }
    if lane() == 0 {
        asm!(
            "mbarrier.arrive.expect_tx.shared.b64 _, [{}], {};",
            in(reg32) shared_offset(signal.cast()), in(reg32) bytes as u32,
        );
    }
    wait_for_copy(signal, earlier_uses);
}
