//! Hands one of a crate's fuzz targets to libFuzzer. `fuzz/run` builds and starts it.
#![no_main]

use std::sync::LazyLock;

use targets::{TARGETS, Target};

mod targets {
    include!(env!("FUZZ_TARGETS"));
}

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").unwrap();
    TARGETS.iter().find(|target| target.name == name).unwrap()
});

/// Writes the seeds into the corpus.
#[unsafe(no_mangle)]
extern "C" fn LLVMFuzzerInitialize() -> i32 {
    let corpus = std::env::var("FUZZ_CORPUS").unwrap();
    for (index, seed) in (TARGET.seeds)().iter().enumerate() {
        std::fs::write(format!("{corpus}/seed-{index}"), seed).unwrap();
    }
    0
}

/// A panic cannot leave an `extern "C"` function: it aborts, and libFuzzer saves the input.
#[unsafe(no_mangle)]
unsafe extern "C" fn LLVMFuzzerTestOneInput(data: *const u8, size: usize) -> i32 {
    // SAFETY: libFuzzer passes an allocation of `size` bytes.
    (TARGET.check)(unsafe { std::slice::from_raw_parts(data, size) });
    0
}
