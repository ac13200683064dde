//! The few vector operations that the CPU kernels need, so that each kernel is written once.

/// Methods of [`Simd`] whose bodies are intrinsics.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! intrinsics {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty $body:block)*) => {$(
        #[inline(always)]
        fn $name(self, $($argument: $type),*) -> $output {
            // SAFETY: `self` proves the features, and each pointer comes from a slice cut to the access's size.
            unsafe { $body }
        }
    )*};
}

#[cfg(target_arch = "aarch64")]
mod arm;
mod portable;
mod twice;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use twice::Twice;

/// A value of this type proves that the processor has its instructions. Loads and stores take the first lanes of a
/// slice, and panic if it is too short.
pub trait Simd: Copy {
    /// 32-bit lanes in a vector: 4, 8 or 16.
    const LANES: usize;
    /// How many tokens' sums for a whole panel fit in registers.
    const TOKENS: usize;
    /// What [`Simd::dot_bytes`] subtracts from each code.
    const BYTE_BIAS: u8;
    /// What the largest codes of the [`Simd::dot`]s between two [`Simd::widen`]s may add up to.
    const DOT_ROOM: usize = usize::MAX;
    /// How far ahead of the weights being read the next ones are asked for.
    const PREFETCH_BYTES: usize = 4096;

    type Floats: Copy;
    type Ints: Copy;

    fn splat(self, value: f32) -> Self::Floats;
    fn load(self, values: &[f32]) -> Self::Floats;
    fn store(self, vector: Self::Floats, values: &mut [f32]);
    fn load_f16(self, bytes: &[u8]) -> Self::Floats;
    fn load_bf16(self, bytes: &[u8]) -> Self::Floats;
    fn load_i8(self, bytes: &[u8]) -> Self::Floats;
    fn add(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn mul(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `a · b + c`.
    fn mul_add(self, a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats;
    fn convert(self, ints: Self::Ints) -> Self::Floats;
    fn reinterpret(self, ints: Self::Ints) -> Self::Floats;

    fn splat_int(self, value: u32) -> Self::Ints;
    fn load_ints(self, bytes: &[u8]) -> Self::Ints;
    fn or(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    /// Shifts each lane right, or left if `shift` is negative, and keeps the bits `mask` of each byte.
    fn bits(self, ints: Self::Ints, shift: i32, mask: u8) -> Self::Ints;
    /// Replaces each byte, which is under 16, with its entry in `table`.
    fn look_up(self, table: &[u8; 16], codes: Self::Ints) -> Self::Ints;
    /// Adds to each lane the dot product of its four codes, each under 128, and its four signed values, of which none is
    /// −128. The `partial` sums start as zeros, and have a form of their own.
    fn dot(self, partial: Self::Ints, codes: Self::Ints, values: Self::Ints) -> Self::Ints;
    /// [`Simd::dot`] for codes of eight bits, less [`Simd::BYTE_BIAS`]. They count as 128.
    fn dot_bytes(self, partial: Self::Ints, codes: Self::Ints, values: Self::Ints) -> Self::Ints;
    /// Adds `partial` sums to whole ones.
    fn widen(self, sums: Self::Ints, partial: Self::Ints) -> Self::Ints;

    /// Asks for the cache line at `address`, which need not be valid.
    fn prefetch(self, _address: *const u8) {}
}

/// Code that is compiled once for each instruction set. `run`, and all that it calls, must be `#[inline(always)]`.
pub trait Kernel {
    fn run<S: Simd>(self, simd: S);
}

/// An instruction set that this processor has.
#[derive(Clone, Copy, Debug)]
pub struct Isa(Level);

#[derive(Clone, Copy, Debug)]
enum Level {
    #[cfg(target_arch = "x86_64")]
    Avx512(x86::Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(x86::Avx2),
    #[cfg(target_arch = "aarch64")]
    Neon(arm::Neon),
    Portable,
}

impl Default for Isa {
    fn default() -> Self {
        Self::available()[0]
    }
}

impl Isa {
    /// All that this processor has, the fastest first.
    pub fn available() -> Vec<Self> {
        let levels = [
            #[cfg(target_arch = "x86_64")]
            x86::Avx512::detect().map(Level::Avx512),
            #[cfg(target_arch = "x86_64")]
            x86::Avx2::detect().map(Level::Avx2),
            #[cfg(target_arch = "aarch64")]
            arm::Neon::detect().map(Level::Neon),
            Some(Level::Portable),
        ];
        levels.into_iter().flatten().map(Self).collect()
    }

    pub fn name(self) -> &'static str {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512(_) => "avx512",
            #[cfg(target_arch = "x86_64")]
            Level::Avx2(_) => "avx2",
            #[cfg(target_arch = "aarch64")]
            Level::Neon(_) => "neon",
            Level::Portable => "portable",
        }
    }

    #[inline(always)]
    pub(super) fn run(self, kernel: impl Kernel) {
        match self.0 {
            // SAFETY: the tokens exist only where their features were detected.
            #[cfg(target_arch = "x86_64")]
            Level::Avx512(simd) => unsafe { simd.enable(kernel) },
            #[cfg(target_arch = "x86_64")]
            Level::Avx2(simd) => unsafe { simd.enable(kernel) },
            #[cfg(target_arch = "aarch64")]
            Level::Neon(simd) => unsafe { simd.enable(kernel) },
            Level::Portable => kernel.run(portable::Portable),
        }
    }

    /// Runs plain loops, vectorized by the compiler for this instruction set. `work` must be `#[inline(always)]`.
    #[inline(always)]
    pub(super) fn vectorize(self, work: impl FnOnce()) {
        struct Plain<F>(F);
        impl<F: FnOnce()> Kernel for Plain<F> {
            #[inline(always)]
            fn run<S: Simd>(self, _: S) {
                self.0();
            }
        }
        self.run(Plain(work));
    }
}
