//! Runs kernels on the host, with a coroutine for each thread.
//!
//! It is stricter than hardware. Shared memory starts as NaNs, asynchronous copies land only when waited for, each warp
//! runs alone up to the next barrier, and threads that disagree about where they meet cause a panic. A block can
//! [start early](Early), so that whatever it touches before it waits for its inputs is touched too soon.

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
    /// The block's first wait for its inputs. Only one thread stops there.
    Inputs,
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
    pub has_waited: bool,
    threads: Vec<Thread>,
}

impl Block {
    pub(super) fn thread(&mut self) -> &mut Thread {
        &mut self.threads[self.running]
    }

    /// Which of `count` warps or lanes has this `turn`. Every other block goes backwards, so that a missing barrier
    /// shows whichever of two threads is the writer.
    fn whose(&self, turn: usize, count: usize) -> usize {
        let parity = self.id.iter().sum::<usize>() + usize::from(self.layout == Layout::Rdna3);
        if parity.is_multiple_of(2) { turn } else { count - 1 - turn }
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

/// One block of a launch.
#[derive(Clone, Copy)]
pub struct Task {
    pub layout: Layout,
    pub kernel: Entry,
    /// The kernel's parameter, with host addresses.
    pub args: *const u8,
    pub id: [usize; 3],
    pub threads: usize,
    pub shared_bytes: usize,
}

/// A block that has run up to its first wait for its inputs, or to its end.
pub struct Early(Coroutine<(), (), bool>);

impl Early {
    /// Runs the rest. Says whether the block waited at all.
    pub fn finish(mut self) -> bool {
        !self.0.done() && self.0.resume(()) == CoroutineResult::Return(true)
    }
}

impl Task {
    /// Runs the block, and says whether it waited for its inputs.
    ///
    /// # Safety
    /// The task must meet its kernel's contract.
    pub unsafe fn run(self) -> bool {
        run_block(self, &|| {})
    }

    /// # Safety
    /// As for [`Self::run`], until the block has finished.
    pub unsafe fn start(self) -> Early {
        let mut block = Coroutine::new(move |yielder: &Yielder<(), ()>, ()| run_block(self, &|| yielder.suspend(())));
        block.resume(());
        Early(block)
    }
}

/// Other blocks may run on this host thread during `wait`.
unsafe fn run_block(Task { layout, kernel, args, id, threads, shared_bytes }: Task, wait: &dyn Fn()) -> bool {
    assert!(threads <= kernel.max_threads && threads.is_multiple_of(WARP), "{}: {threads} threads", kernel.symbol);
    let shared_words = shared_bytes.div_ceil(size_of::<u128>());
    let mut block = Block {
        layout,
        id,
        running: 0,
        shared: vec![u128::MAX; 2 * shared_words],
        has_waited: false,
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
        let warps = (0..threads / WARP).map(|turn| current().whose(turn, threads / WARP));
        let stops: Vec<_> = warps.map(|warp| run_warp(warp, &mut coroutines[warp * WARP..][..WARP], wait)).collect();
        assert!(stops.iter().all(|stop| *stop == stops[0]), "{}: warps diverged: {stops:?}", kernel.symbol);
        if stops[0].is_none() {
            break;
        }
    }
    let margin = &current().shared[shared_words..];
    assert!(margin.iter().all(|&word| word == u128::MAX), "{}: wrote past its shared memory", kernel.symbol);
    BLOCK.set(std::ptr::null_mut());
    STACKS.with_borrow_mut(|stacks| stacks.extend(coroutines.into_iter().map(Coroutine::into_stack)));
    block.has_waited
}

/// Runs a warp up to a barrier, or to its end.
fn run_warp(warp: usize, lanes: &mut [Coroutine<(), Stop, ()>], wait: &dyn Fn()) -> Option<Stop> {
    loop {
        let stops: [Option<Stop>; WARP] = std::array::from_fn(|turn| {
            let lane = current().whose(turn, WARP);
            current().running = warp * WARP + lane;
            let stop = lanes[lane].resume(()).as_yield();
            let Some((Meeting::Inputs, _)) = stop else { return stop };
            let block = BLOCK.get();
            wait();
            BLOCK.set(block);
            lanes[lane].resume(()).as_yield()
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
            Meeting::Inputs => unreachable!("it comes once"),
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
