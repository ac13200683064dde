//! Addresses in device memory, and wide loads and stores.

use core::marker::PhantomData;

use crate::intrinsics::{global, load_vector, store_vector};

/// The address of some `T`s on the device, as a kernel argument.
#[derive(Debug)]
#[repr(transparent)]
pub struct Ptr<T>(u64, PhantomData<T>);

impl<T> Clone for Ptr<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Ptr<T> {}

impl<T> Ptr<T> {
    pub const NULL: Self = Self::new(0);

    pub const fn new(address: u64) -> Self {
        Self(address, PhantomData)
    }

    pub fn cast<U>(self) -> Ptr<U> {
        Ptr::new(self.0)
    }

    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    /// The address `count` elements further on.
    pub fn skip(self, count: usize) -> Self {
        Self::new(self.0 + (count * size_of::<T>()) as u64)
    }

    pub(crate) unsafe fn at(self, index: usize) -> *mut T {
        global(self.0).cast::<T>().add(index)
    }
}

/// The widest access: four words.
pub const VECTOR_BYTES: usize = 16;

/// One of the ways to load a vector.
pub trait Load: Copy + Fn(*const u8) -> [u32; 4] {}

impl<F: Copy + Fn(*const u8) -> [u32; 4]> Load for F {}

/// The first `count` of `N` words at `from`, which is aligned to their size or to 16 bytes.
pub unsafe fn load_words<const N: usize>(from: *const u8, count: usize, vector: impl Load) -> [u32; N] {
    let mut words = [0; N];
    for i in 0..N {
        match count {
            _ if i >= count => {}
            1 => words[i] = from.cast::<u32>().read(),
            2 => words[i] = (from.cast::<u64>().read() >> (32 * i)) as u32,
            _ if i.is_multiple_of(4) => words[i..i + 4].copy_from_slice(&vector(from.add(i / 4 * VECTOR_BYTES))),
            _ => {}
        }
    }
    words
}

pub unsafe fn load_floats(from: *const f32) -> [f32; 4] {
    load_vector(from.cast()).map(f32::from_bits)
}

pub unsafe fn store_floats(to: *mut f32, values: [f32; 4]) {
    store_vector(to.cast(), values.map(f32::to_bits));
}
