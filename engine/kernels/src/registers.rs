//! Arrays that are meant to live in registers.

use core::mem::MaybeUninit;

/// `core::array::from_fn` without its guards against a panic, which take most of the time that kernels take to compile.
pub fn registers<T: Copy, const N: usize>(mut value: impl FnMut(usize) -> T) -> [T; N] {
    let mut values = MaybeUninit::<[T; N]>::uninit();
    let mut i = 0;
    while i < N {
        unsafe { values.as_mut_ptr().cast::<T>().add(i).write(value(i)) };
        i += 1;
    }
    unsafe { values.assume_init() }
}
