//! Normalizes and rotates queries and keys, and stores keys and values in the cache.
//!
//! Block (x, y, z) works on row x of span z. Each of its warps takes `HEADS` heads, out of the query heads, then the key
//! heads, then the value heads, whose numbers it divides; a lane takes every 32nd dimension. Queries are rewritten in place. Every span lies
//! inside the caches, and heads have at most 256 dimensions.

use core::f32::consts::TAU;

use super::Span;
use super::cache::{Cache, GROUP, Role};
use crate::Ptr;
use crate::intrinsics::{block, fma, round, rsqrt, sin_cos, start_next, wait_for_inputs};
use crate::registers::registers;
use crate::warp::{lane, warp, warp_sum};

pub const WARPS: usize = 4;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct PrepareArgs {
    pub spans: Ptr<Span>,
    pub queries: Ptr<f32>,
    pub keys: Ptr<f32>,
    pub values: Ptr<f32>,
    /// Both null where heads are not normalized.
    pub query_gain: Ptr<f32>,
    pub key_gain: Ptr<f32>,
    pub frequencies: Ptr<f32>,
    pub key_cache: Cache,
    pub value_cache: Cache,
    pub heads: u32,
    pub pairs: u32,
    /// 1 where a pair is two neighbours, 0 where it is `pairs` apart.
    pub adjacent: u32,
    pub epsilon: f32,
}

kernel!(PREPARE_64: PrepareArgs, 128 x 1 = prepare::<2, 1>);
kernel!(PREPARE_128: PrepareArgs, 128 x 1 = prepare::<4, 1>);
kernel!(PREPARE_256: PrepareArgs, 128 x 1 = prepare::<8, 1>);
kernel!(PREPARE_64_BY_4: PrepareArgs, 128 x 1 = prepare::<2, 4>);
kernel!(PREPARE_128_BY_4: PrepareArgs, 128 x 1 = prepare::<4, 4>);

/// A dimension's new value is `own · its value + other · its partner's`.
#[derive(Clone, Copy)]
struct Mix {
    partner: usize,
    own: f32,
    other: f32,
}

unsafe fn prepare<const GROUPS: usize, const HEADS: usize>(args: &PrepareArgs) {
    start_next();
    let span = *args.spans.at(block()[2]);
    let (heads, kv_heads, size) = (args.heads as usize, args.key_cache.heads(), GROUPS * GROUP);
    let job = (block()[1] * WARPS + warp()) * HEADS;
    if block()[0] >= span.rows as usize || job >= heads + 2 * kv_heads {
        return;
    }
    let (row, position) = (span.first_row as usize + block()[0], span.position as usize + block()[0]);
    let (role, head, source, gain) = if job < heads {
        (None, job, args.queries.skip(row * heads * size), args.query_gain)
    } else if job < heads + kv_heads {
        (Some(Role::Keys), job - heads, args.keys.skip(row * kv_heads * size), args.key_gain)
    } else {
        (Some(Role::Values), job - heads - kv_heads, args.values.skip(row * kv_heads * size), Ptr::NULL)
    };
    let value = |i: usize, dimension: usize| source.at((head + i) * size + dimension);
    let pairs = if role == Some(Role::Values) { 0 } else { args.pairs as usize };
    let mixes: [Mix; GROUPS] = registers(|group| mix(args, pairs, gain, position, group * GROUP + lane()));

    wait_for_inputs();
    let loaded: [[[f32; 2]; GROUPS]; HEADS] =
        registers(|i| registers(|group| [*value(i, group * GROUP + lane()), *value(i, mixes[group].partner)]));
    let cache = if role == Some(Role::Keys) { args.key_cache } else { args.value_cache };
    for i in 0..HEADS {
        // The warp meets here in any case, so that all have read before any writes.
        let squares = warp_sum(loaded[i].iter().map(|[own, _]| own * own).sum());
        let scale = if gain.is_null() { 1.0 } else { rsqrt(squares / size as f32 + args.epsilon) };
        let mixed: [f32; GROUPS] = registers(|group| {
            fma(mixes[group].own, loaded[i][group][0], mixes[group].other * loaded[i][group][1]) * scale
        });
        match role {
            None => (0..GROUPS).for_each(|group| *value(i, group * GROUP + lane()) = mixed[group]),
            Some(role) => cache.store(role, cache.head(span.slot as usize, head + i), position, mixed),
        }
    }
}

/// The gain and the rotation of one dimension, in one.
unsafe fn mix(args: &PrepareArgs, pairs: usize, gain: Ptr<f32>, position: usize, dimension: usize) -> Mix {
    let gain = |dimension: usize| if gain.is_null() { 1.0 } else { *gain.at(dimension) };
    if dimension >= 2 * pairs {
        return Mix { partner: dimension, own: gain(dimension), other: 0.0 };
    }
    let (pair, partner) = match (args.adjacent != 0, dimension < pairs) {
        (true, _) => (dimension / 2, dimension ^ 1),
        (false, true) => (dimension, dimension + pairs),
        (false, false) => (dimension - pairs, dimension - pairs),
    };
    // Whole turns come off in two steps, since an f32 holds too little of 2π for angles this large.
    const TAU_REST: f32 = (core::f64::consts::TAU - TAU as f64) as f32;
    let angle = position as f32 * *args.frequencies.at(pair);
    let turns = round(angle * (1.0 / TAU));
    let (sin, cos) = sin_cos(fma(-turns, TAU_REST, fma(-turns, TAU, angle)));
    Mix { partner, own: cos * gain(dimension), other: if partner > dimension { -sin } else { sin } * gain(partner) }
}
