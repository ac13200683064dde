//! Two vectors as one, so that each value that is loaded and spread over the lanes serves both.

use super::Simd;

#[derive(Clone, Copy)]
pub struct Twice<S>(pub S);

/// Methods that do the same in both halves. `whole` arguments go to both, and `halved` ones are pairs.
macro_rules! each_half {
    ($(fn $name:ident($($whole:ident: $type:ty),* ; $($halved:ident: $pair:ident),*) -> $output:ident;)*) => {$(
        #[inline(always)]
        fn $name(self, $($whole: $type,)* $($halved: Self::$pair),*) -> Self::$output {
            [self.0.$name($($whole,)* $($halved[0]),*), self.0.$name($($whole,)* $($halved[1]),*)]
        }
    )*};
}

/// Loads that take `$size` items for each lane.
macro_rules! loads {
    ($(fn $name:ident([$item:ty; $size:literal]) -> $output:ident;)*) => {$(
        #[inline(always)]
        fn $name(self, items: &[$item]) -> Self::$output {
            [self.0.$name(items), self.0.$name(&items[$size * S::LANES..])]
        }
    )*};
}

impl<S: Simd> Simd for Twice<S> {
    const LANES: usize = 2 * S::LANES;
    const TOKENS: usize = S::TOKENS;
    const BYTE_BIAS: u8 = S::BYTE_BIAS;
    const DOT_ROOM: usize = S::DOT_ROOM;
    const PREFETCH_BYTES: usize = S::PREFETCH_BYTES;

    type Floats = [S::Floats; 2];
    type Ints = [S::Ints; 2];

    each_half! {
        fn splat(value: f32;) -> Floats;
        fn add(; a: Floats, b: Floats) -> Floats;
        fn mul(; a: Floats, b: Floats) -> Floats;
        fn mul_add(; a: Floats, b: Floats, c: Floats) -> Floats;
        fn convert(; ints: Ints) -> Floats;
        fn reinterpret(; ints: Ints) -> Floats;
        fn splat_int(value: u32;) -> Ints;
        fn or(; a: Ints, b: Ints) -> Ints;
        fn look_up(table: &[u8; 16]; codes: Ints) -> Ints;
        fn dot(; partial: Ints, codes: Ints, values: Ints) -> Ints;
        fn dot_bytes(; partial: Ints, codes: Ints, values: Ints) -> Ints;
        fn widen(; sums: Ints, partial: Ints) -> Ints;
    }

    loads! {
        fn load([f32; 1]) -> Floats;
        fn load_f16([u8; 2]) -> Floats;
        fn load_bf16([u8; 2]) -> Floats;
        fn load_i8([u8; 1]) -> Floats;
        fn load_ints([u8; 4]) -> Ints;
    }

    #[inline(always)]
    fn store(self, [first, second]: Self::Floats, values: &mut [f32]) {
        self.0.store(first, values);
        self.0.store(second, &mut values[S::LANES..]);
    }

    #[inline(always)]
    fn bits(self, [first, second]: Self::Ints, shift: i32, mask: u8) -> Self::Ints {
        [self.0.bits(first, shift, mask), self.0.bits(second, shift, mask)]
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        self.0.prefetch(address);
    }
}
