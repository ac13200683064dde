//! The causal top k, as a tournament.
//!
//! Block (x, y, z) takes the y-th chunk of the candidates of row x of span z, and passes on its k best, in their order.
//! The first round's candidates are the scores up to the row's position, and the last round has one chunk. Only a
//! round's last chunk can give fewer than k, so its winners lie side by side.
//!
//! A block holds its chunk in registers, a warp's share being 32 stripes of 32 neighbours. Three histograms find the
//! rank of the k-th best, eleven bits at a time. Of candidates with that rank, the earliest win.

use core::sync::atomic::{AtomicU32, Ordering};

use crate::Ptr;
use crate::attention::Span;
use crate::intrinsics::{ballot, barrier, block, keep_order, shared, shuffle_xor, start_next, thread, wait_for_inputs};
use crate::registers::registers;
use crate::warp::{WARP, lane, warp, warp_sum};

pub const THREADS: usize = 1024;
pub const CHUNK: usize = THREADS * STRIPES;
/// The largest k.
pub const MOST_PICKS: usize = 4096;
pub const SHARED_BYTES: usize = size_of::<Shared>();

const STRIPES: usize = 32;
const DIGIT_BITS: usize = 11;
const DIGITS: usize = 3;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct SelectArgs {
    pub spans: Ptr<Span>,
    pub input: Candidates,
    pub output: Candidates,
    pub picks: u32,
    pub round: u32,
}

/// A row of `width` for each token. The first round's input has no positions, and the last one's output no scores.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Candidates {
    pub scores: Ptr<f32>,
    pub positions: Ptr<f32>,
    pub width: u64,
}

#[repr(C, align(16))]
struct Shared {
    /// Each thread looks after two counts of each.
    histograms: [[u32; 2 * THREADS]; DIGITS],
    /// Places in the chunk.
    winners: [u32; MOST_PICKS],
    /// Each warp's part of a sum over the block. Floats count exactly this far, and can be shuffled.
    totals: [[f32; THREADS / WARP]; 2],
    cut: Cut,
}

/// The winners are all candidates of a better rank, and the first `ties` of this one.
#[derive(Clone, Copy)]
#[repr(C)]
struct Cut {
    rank: u32,
    ties: u32,
}

kernel!(INDEX_SELECT: SelectArgs, 1024 x 1 = select);

/// A number that is smaller for a higher score. The two zeros are equal, and a NaN is the worst.
pub fn rank(score: f32) -> u32 {
    let bits = (score + 0.0).to_bits();
    if score.is_nan() { u32::MAX } else { bits ^ (!(bits as i32 >> 31) as u32 >> 1) }
}

/// How many of `count` candidates survive a round.
fn survivors(count: u32, picks: u32) -> u32 {
    count / CHUNK as u32 * picks + (count % CHUNK as u32).min(picks)
}

unsafe fn select(args: &SelectArgs) {
    start_next();
    let ([x, y, z], warp) = (block(), warp());
    let (span, memory) = (*args.spans.at(z), shared().cast::<Shared>());
    let candidates = (0..args.round).fold(span.position + x as u32 + 1, |count, _| survivors(count, args.picks));
    let count = candidates.saturating_sub((y * CHUNK) as u32).min(CHUNK as u32);
    if x as u32 >= span.rows || count == 0 {
        return wait_for_inputs();
    }
    for digit in 0..DIGITS {
        (0..2).for_each(|i| *histogram(memory, digit).add(2 * thread() + i) = 0);
    }
    barrier();

    wait_for_inputs();
    let row = span.first_row as usize + x;
    let first = row * args.input.width as usize + y * CHUNK;
    if count > args.picks {
        let share = Share::load(args.input.scores.at(first), count, warp);
        share.list_winners(memory, share.find_cut(memory, args.picks));
    }
    barrier();

    let mut pick = thread() as u32;
    while pick < args.picks {
        let to = row * args.output.width as usize + y * args.picks as usize + pick as usize;
        let place = if count > args.picks { *winners(memory).add(pick as usize) } else { pick } as usize;
        let mut position = -1.0;
        if pick < count {
            let known = args.input.positions;
            position = if known.is_null() { (y * CHUNK + place) as u32 as f32 } else { *known.at(first + place) };
            if !args.output.scores.is_null() {
                *args.output.scores.at(to) = *args.input.scores.at(first + place);
            }
        }
        *args.output.positions.at(to) = position;
        pick += THREADS as u32;
    }
}

unsafe fn histogram(memory: *mut Shared, digit: usize) -> *mut u32 {
    (&raw mut (*memory).histograms[digit]).cast()
}

unsafe fn winners(memory: *mut Shared) -> *mut u32 {
    (&raw mut (*memory).winners).cast()
}

/// A lane's candidates. Those past the end have the worst rank and come last, so they never win.
struct Share {
    ranks: [u32; STRIPES],
    warp: usize,
    /// Whether the warp has any. A short chunk leaves the others idle.
    busy: bool,
}

impl Share {
    fn place(warp: usize, stripe: usize) -> u32 {
        ((warp * STRIPES + stripe) * WARP + lane()) as u32
    }

    unsafe fn load(scores: *const f32, count: u32, warp: usize) -> Self {
        let (mut ranks, busy) = ([u32::MAX; STRIPES], ((warp * STRIPES * WARP) as u32) < count);
        let own = scores.wrapping_add(Self::place(warp, 0) as usize);
        if ((warp + 1) * STRIPES * WARP) as u32 <= count {
            ranks = registers(|stripe| rank(*own.add(stripe * WARP)));
        } else if busy {
            ranks = registers(|stripe| {
                let place = Self::place(warp, stripe);
                rank(*scores.add(place.min(count - 1) as usize)) | if place < count { 0 } else { u32::MAX }
            });
        }
        Self { ranks, warp, busy }
    }

    /// The cut that leaves `picks` winners.
    unsafe fn find_cut(&self, memory: *mut Shared, picks: u32) -> Cut {
        let mut cut = Cut { rank: 0, ties: picks };
        for digit in 0..DIGITS {
            // The bits that are still unknown, before and after this digit.
            let (open, shift) = (32 - digit * DIGIT_BITS, 32_usize.saturating_sub((digit + 1) * DIGIT_BITS));
            let counts = histogram(memory, digit);
            if self.busy {
                for stripe in 0..STRIPES {
                    let rest = self.ranks[stripe] ^ cut.rank;
                    if u64::from(rest) >> open == 0 {
                        AtomicU32::from_ptr(counts.add((rest >> shift) as usize)).fetch_add(1, Ordering::Relaxed);
                    }
                }
            }
            barrier();
            let own: [u32; 2] = registers(|i| *counts.add(2 * thread() + i));
            let (in_lanes, total) = scan((own[0] + own[1]) as f32);
            let [in_warps] = self.in_earlier_warps(memory, [total]);
            let mut better = in_warps + in_lanes as u32;
            for i in 0..2 {
                if better < cut.ties && cut.ties <= better + own[i] {
                    (*memory).cut =
                        Cut { rank: cut.rank | ((2 * thread() + i) as u32) << shift, ties: cut.ties - better };
                }
                better += own[i];
            }
            barrier();
            cut = (*memory).cut;
        }
        cut
    }

    unsafe fn list_winners(&self, memory: *mut Shared, cut: Cut) {
        let mut totals = [0.0; 2];
        if self.busy {
            let count = |test: fn(u32, u32) -> bool| {
                warp_sum(self.ranks.iter().map(|&rank| u32::from(test(rank, cut.rank))).sum::<u32>() as f32)
            };
            totals = [count(|rank, cut| rank < cut), count(|rank, cut| rank == cut)];
        }
        let [better, tied] = self.in_earlier_warps(memory, totals);
        // Ties are rare, so most warps only have to compare with a bound.
        let (mut next, mut ties) = (better + tied.min(cut.ties), cut.ties.saturating_sub(tied));
        let (earlier_lanes, has_ties) = ((1 << lane()) - 1, totals[1] > 0.0);
        if totals[0] > 0.0 || has_ties && ties > 0 {
            for stripe in 0..STRIPES {
                let mut wins = self.ranks[stripe] < cut.rank;
                if has_ties {
                    let tied = ballot(self.ranks[stripe] == cut.rank);
                    wins |= self.ranks[stripe] == cut.rank && (tied & earlier_lanes).count_ones() < ties;
                    ties = ties.saturating_sub(tied.count_ones());
                }
                let all = ballot(wins);
                if wins {
                    let index = next + (all & earlier_lanes).count_ones();
                    *winners(memory).add(index as usize) = Self::place(self.warp, stripe);
                }
                next += all.count_ones();
                keep_order();
            }
        }
    }

    /// The sums of the earlier warps' `totals`. The block must meet again before the next call.
    unsafe fn in_earlier_warps<const N: usize>(&self, memory: *mut Shared, totals: [f32; N]) -> [u32; N] {
        let of_warp = |i: usize, warp: usize| (&raw mut (*memory).totals[i]).cast::<f32>().add(warp);
        if lane() == 0 {
            (0..N).for_each(|i| *of_warp(i, self.warp) = totals[i]);
        }
        barrier();
        registers(|i| warp_sum(if lane() < self.warp { *of_warp(i, lane()) } else { 0.0 }) as u32)
    }
}

/// The sum of `value` over the earlier lanes, and over all.
fn scan(value: f32) -> (f32, f32) {
    let (mut earlier, mut total) = (0.0, value);
    for bit in 0..WARP.ilog2() {
        let other = shuffle_xor(total, 1 << bit);
        earlier += if lane() >> bit & 1 == 1 { other } else { 0.0 };
        total += other;
    }
    (earlier, total)
}
