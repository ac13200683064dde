//! Intrinsics for sm_90. What spans a warp is an LLVM intrinsic, which is convergent; `asm!` is not.

use core::arch::asm;

use crate::tile::{Fragment, Layout, Sums};

unsafe extern "unadjusted" {
    #[link_name = "llvm.nvvm.read.ptx.sreg.tid.x"]
    safe fn thread_x() -> u32;
    #[link_name = "llvm.nvvm.read.ptx.sreg.ctaid.x"]
    safe fn block_x() -> u32;
    #[link_name = "llvm.nvvm.read.ptx.sreg.ctaid.y"]
    safe fn block_y() -> u32;
    #[link_name = "llvm.nvvm.read.ptx.sreg.ctaid.z"]
    safe fn block_z() -> u32;
    #[link_name = "llvm.nvvm.barrier.cta.sync.aligned.all"]
    safe fn sync_block(id: u32);
    #[link_name = "llvm.nvvm.shfl.sync.bfly.f32"]
    safe fn butterfly(members: u32, value: f32, mask: u32, clamp: u32) -> f32;
    #[link_name = "llvm.nvvm.shfl.sync.idx.i32"]
    safe fn broadcast(members: u32, value: u32, lane: u32, clamp: u32) -> u32;
    #[link_name = "llvm.nvvm.vote.any.sync"]
    safe fn vote_any(members: u32, vote: bool) -> bool;
    #[link_name = "llvm.nvvm.vote.ballot.sync"]
    safe fn vote_ballot(members: u32, vote: bool) -> u32;
    #[link_name = "llvm.nvvm.ex2.approx.ftz.f32"]
    pub safe fn exp2(value: f32) -> f32;
    #[link_name = "llvm.nvvm.rsqrt.approx.f"]
    pub safe fn rsqrt(value: f32) -> f32;
    #[link_name = "llvm.nvvm.rcp.approx.ftz.f"]
    pub safe fn reciprocal(value: f32) -> f32;
    #[link_name = "llvm.nvvm.sin.approx.f"]
    safe fn sin(angle: f32) -> f32;
    #[link_name = "llvm.nvvm.cos.approx.f"]
    safe fn cos(angle: f32) -> f32;
    #[link_name = "llvm.nvvm.prmt"]
    safe fn permute(low: u32, high: u32, picks: u32) -> u32;
}

// nvidia.ll defines these.
unsafe extern "C" {
    #[link_name = "lf_shared_offset"]
    pub(super) safe fn shared_offset(pointer: *const u8) -> u32;
    fn lf_mma(sums: *mut f32, x0: u32, x1: u32, x2: u32, x3: u32, y0: u32, y1: u32, c0: f32, c1: f32, c2: f32, c3: f32);
}

pub type Parameter<A> = A;

pub fn arguments<A>(parameter: &A) -> &A {
    parameter
}

pub fn pin(_sums: &mut [Sums]) {}

pub fn keep_order() {}

pub fn layout() -> Layout {
    Layout::Nvidia
}

pub fn thread() -> usize {
    thread_x() as usize
}

pub fn block() -> [usize; 3] {
    [block_x() as usize, block_y() as usize, block_z() as usize]
}

pub fn barrier() {
    sync_block(0);
}

pub fn shuffle_xor(value: f32, mask: usize) -> f32 {
    butterfly(!0, value, mask as u32, 31)
}

pub fn uniform(value: u32) -> u32 {
    broadcast(!0, value, 0, 31)
}

pub fn any(vote: bool) -> bool {
    vote_any(!0, vote)
}

pub fn ballot(vote: bool) -> u32 {
    vote_ballot(!0, vote)
}

/// Starts the code for one weight format, which the host cuts off where a launch does not need it.
pub fn mark_format<const FORMAT: u32>() {
    unsafe { asm!("// format {};", const FORMAT, options(nomem, nostack)) }
}

pub fn start_next() {
    unsafe { asm!("griddepcontrol.launch_dependents;") }
}

pub fn wait_for_inputs() {
    unsafe { asm!("griddepcontrol.wait;") }
}

/// `from` and `bytes` are multiples of 16.
#[allow(clippy::pointers_in_nomem_asm_block, reason = "a hint reads nothing")]
pub unsafe fn prefetch(from: *const u8, bytes: usize) {
    asm!("cp.async.bulk.prefetch.L2.global [{}], {};", in(reg64) from, in(reg32) bytes as u32, options(nomem));
}

/// It is not `pure`, so that it stays where it was written, well ahead of its use.
#[allow(clippy::pointers_in_nomem_asm_block, reason = "nothing writes this memory")]
pub unsafe fn load_once(from: *const u8) -> [u32; 4] {
    let (a, b, c, d);
    asm!(
        "ld.global.nc.L1::no_allocate.v4.u32 {{{}, {}, {}, {}}}, [{}];",
        out(reg32) a, out(reg32) b, out(reg32) c, out(reg32) d, in(reg64) from,
        options(nomem),
    );
    [a, b, c, d]
}

/// A reduction, unlike a load, need not be waited for.
pub unsafe fn add_to(to: *mut f32, value: f32) {
    asm!("red.global.add.f32 [{}], {};", in(reg64) to, in(reg32) value);
}

pub unsafe fn init_signal(signal: *mut u64) {
    asm!("mbarrier.init.shared.b64 [{}], 1;", "fence.mbarrier_init.release.cluster;", in(reg32) shared_offset(signal.cast()));
}

pub unsafe fn copy_async(to: *mut u8, from: *const u8, bytes: usize, threads: usize, signal: *mut u64) {
    if thread().is_multiple_of(threads) {
        asm!(
            "mbarrier.arrive.expect_tx.shared.b64 _, [{signal}], {bytes};",
            "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [{to}], [{from}], {bytes}, [{signal}];",
            to = in(reg32) shared_offset(to), from = in(reg64) from, bytes = in(reg32) bytes as u32,
            signal = in(reg32) shared_offset(signal.cast()),
        );
    }
}

pub unsafe fn wait_for_copy(signal: *mut u64, earlier_copies: usize) {
    loop {
        let done: u32;
        asm!(
            "{{ .reg .pred done; mbarrier.try_wait.parity.shared.b64 done, [{1}], {2}; selp.b32 {0}, 1, 0, done; }}",
            out(reg32) done, in(reg32) shared_offset(signal.cast()), in(reg32) earlier_copies as u32 % 2,
        );
        if done != 0 {
            return;
        }
    }
}

pub fn multiply<const COLUMNS: usize>(x: Fragment, y: Fragment, mut sums: Sums) -> Sums {
    for half in 0..COLUMNS / 8 {
        let c = &mut sums[4 * half..];
        unsafe { lf_mma(c.as_mut_ptr(), x[0], x[1], x[2], x[3], y[half], y[half + 2], c[0], c[1], c[2], c[3]) }
    }
    sums
}

pub fn pack_halves(low: f32, high: f32) -> u32 {
    let word;
    unsafe {
        asm!(
            "cvt.rn.satfinite.f16x2.f32 {}, {}, {};",
            out(reg32) word, in(reg32) high, in(reg32) low,
            options(pure, nomem),
        );
    }
    word
}

/// In this form the assembler folds the copy into the instruction that uses it.
pub fn splat_half<const HALF: usize>(word: u32) -> u32 {
    let both;
    unsafe {
        asm!(
            "{{ .reg .f16 h0, h1; mov.b32 {{h0, h1}}, {word}; mov.b32 {both}, {{h{half}, h{half}}}; }}",
            both = out(reg32) both, word = in(reg32) word, half = const HALF,
            options(pure, nomem),
        );
    }
    both
}

pub fn sin_cos(angle: f32) -> (f32, f32) {
    (sin(angle), cos(angle))
}

pub fn pick_bytes([low, high]: [u32; 2], [a, b, c, d]: [usize; 4]) -> u32 {
    permute(low, high, (a | b << 4 | c << 8 | d << 12) as u32)
}
