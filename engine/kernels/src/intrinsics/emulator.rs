//! Runs kernels on the host, with a coroutine for each thread.
//!
//! It is stricter than hardware. Shared memory starts as NaNs, asynchronous copies land only when waited for, each warp
//! runs alone up to the next barrier, and threads that disagree about where they meet cause a panic.

use std::cell::{Cell, RefCell};
use std::panic::Location;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use half::f16;
use half::slice::HalfFloatSliceExt;

use crate::Entry;
use crate::tile::{Fragment, Layout, Sums, TILE};
use crate::warp::WARP;

const STACK_BYTES: usize = 256 << 10;

/// Why a thread stopped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Meeting {
    Barrier,
    Shuffle(usize),
    Vote,
    Multiply,
}

type Stop = (Meeting, &'static Location<'static>);

/// What a thread brings to a meeting of its warp, and takes away.
#[derive(Clone, Copy, Default)]
pub(super) struct Registers {
    pub x: Fragment,
    pub y: Fragment,
    pub sums: Sums,
}

#[derive(Default)]
pub(super) struct Thread {
    registers: Registers,
    yielder: Option<*const Yielder<(), Stop>>,
    pub copies: Vec<Transfer>,
}

/// A thread's part of a copy in flight.
pub(super) struct Transfer {
    pub to: *mut u8,
    pub from: *const u8,
    pub bytes: usize,
    pub signal: *mut u64,
}

pub(super) struct Block {
    pub layout: Layout,
    pub id: [usize; 3],
    pub running: usize,
    pub shared: Vec<u128>,
    threads: Vec<Thread>,
}

impl Block {
    pub(super) fn thread(&mut self) -> &mut Thread {
        &mut self.threads[self.running]
    }
}

thread_local! {
    static BLOCK: Cell<*mut Block> = const { Cell::new(std::ptr::null_mut()) };
    static STACKS: RefCell<Vec<DefaultStack>> = const { RefCell::new(Vec::new()) };
}

/// The block that this host thread is running. The borrow must end before the next switch of coroutines.
pub(super) fn current() -> &'static mut Block {
    unsafe { BLOCK.get().as_mut() }.expect("an intrinsic was called outside a kernel")
}

/// Stops the calling thread until the others are here too.
#[track_caller]
pub(super) fn meet(meeting: Meeting, registers: Registers) -> Registers {
    let thread = current().thread();
    thread.registers = registers;
    let yielder = thread.yielder.expect("set when the thread starts");
    unsafe { &*yielder }.suspend((meeting, Location::caller()));
    current().thread().registers
}

/// Runs one block of a launch.
///
/// # Safety
/// `args` must be the kernel's parameter, with host addresses, and must meet the kernel's contract.
pub unsafe fn run_block(
    layout: Layout,
    kernel: Entry,
    args: *const u8,
    id: [usize; 3],
    threads: usize,
    shared_bytes: usize,
) {
    assert!(threads <= kernel.max_threads && threads.is_multiple_of(WARP), "{}: {threads} threads", kernel.symbol);
    let shared_words = shared_bytes.div_ceil(size_of::<u128>());
    let mut block = Block {
        layout,
        id,
        running: 0,
        shared: vec![u128::MAX; 2 * shared_words],
        threads: (0..threads).map(|_| Thread::default()).collect(),
    };
    BLOCK.set(&raw mut block);
    let start = move |yielder: &Yielder<(), Stop>, ()| {
        current().thread().yielder = Some(yielder);
        (kernel.emulated)(args);
    };
    let stack = || STACKS.with_borrow_mut(Vec::pop).unwrap_or_else(|| DefaultStack::new(STACK_BYTES).expect("a stack"));
    let mut coroutines: Vec<_> = (0..threads).map(|_| Coroutine::with_stack(stack(), start)).collect();
    loop {
        let warps = coroutines.chunks_mut(WARP).enumerate();
        let stops: Vec<_> = warps.map(|(warp, lanes)| run_warp(warp, lanes)).collect();
        assert!(stops.iter().all(|stop| *stop == stops[0]), "{}: warps diverged: {stops:?}", kernel.symbol);
        if stops[0].is_none() {
            break;
        }
    }
    let margin = &current().shared[shared_words..];
    assert!(margin.iter().all(|&word| word == u128::MAX), "{}: wrote past its shared memory", kernel.symbol);
    BLOCK.set(std::ptr::null_mut());
    STACKS.with_borrow_mut(|stacks| stacks.extend(coroutines.into_iter().map(Coroutine::into_stack)));
}

/// Runs a warp up to a barrier, or to its end.
fn run_warp(warp: usize, lanes: &mut [Coroutine<(), Stop, ()>]) -> Option<Stop> {
    loop {
        let stops: [Option<Stop>; WARP] = std::array::from_fn(|lane| {
            current().running = warp * WARP + lane;
            match lanes[lane].resume(()) {
                CoroutineResult::Yield(stop) => Some(stop),
                CoroutineResult::Return(()) => None,
            }
        });
        assert!(stops.iter().all(|stop| *stop == stops[0]), "lanes diverged: {stops:?}");
        let block = current();
        let threads = &mut block.threads[warp * WARP..][..WARP];
        let words: [u32; WARP] = std::array::from_fn(|lane| threads[lane].registers.x[0]);
        match stops[0]?.0 {
            Meeting::Barrier => return stops[0],
            Meeting::Shuffle(mask) => (0..WARP).for_each(|lane| threads[lane].registers.x[0] = words[lane ^ mask]),
            Meeting::Vote => {
                let votes = (0..WARP).fold(0, |votes, lane| votes | words[lane] << lane);
                threads.iter_mut().for_each(|thread| thread.registers.x[0] = votes);
            }
            Meeting::Multiply => multiply(block.layout, threads),
        }
    }
}

/// The matrix instruction. Its layouts are written out from the vendors' manuals, apart from `tile`, which they check.
fn multiply(layout: Layout, threads: &mut [Thread]) {
    let gather = |fragment: fn(&Registers) -> Fragment| {
        let mut halves = [[f16::ZERO; TILE]; TILE];
        for (row, halves) in halves.iter_mut().enumerate() {
            for (k, half) in halves.iter_mut().enumerate() {
                let (lane, word) = match layout {
                    Layout::Nvidia => (row % 8 * 4 + k % 8 / 2, row / 8 + k / 8 * 2),
                    Layout::Rdna4 | Layout::Rdna3 => (row + k / 8 * 16, k % 8 / 2),
                };
                *half = f16::from_bits((fragment(&threads[lane].registers)[word] >> (k % 2 * 16)) as u16);
            }
        }
        let mut values = [[0.0; TILE]; TILE];
        halves.as_flattened().convert_to_f32_slice(values.as_flattened_mut());
        values
    };
    let (x, y) = (gather(|registers| registers.x), gather(|registers| registers.y));
    let y_by_k: [[f32; TILE]; TILE] = std::array::from_fn(|k| std::array::from_fn(|j| y[j][k]));
    for i in 0..TILE {
        let products = (0..TILE).fold([0.0; TILE], |sums, k| std::array::from_fn(|j| sums[j] + x[i][k] * y_by_k[k][j]));
        for j in 0..TILE {
            let (lane, sum) = match layout {
                Layout::Nvidia => (i % 8 * 4 + j % 8 / 2, j / 8 * 4 + i / 8 * 2 + j % 2),
                Layout::Rdna4 => (j / 8 * 16 + i, j % 8),
                Layout::Rdna3 => (j % 2 * 16 + i, j / 2),
            };
            threads[lane].registers.sums[sum] += products[j];
        }
    }
}
