//! What a driver, or the emulator, has to do.

use lf_kernels::{Entry, Kernel, Layout, PARAMETER_BYTES, WARP};

use crate::{Format, Result};

/// What launches are sized by.
#[derive(Clone, Debug)]
pub struct Properties {
    pub name: String,
    /// What the kernels were compiled for, or what is emulated.
    pub target: &'static str,
    pub layout: Layout,
    pub multiprocessors: usize,
}

/// Room for the largest parameter of any kernel.
#[repr(C, align(16))]
pub struct Parameter(std::mem::MaybeUninit<[u8; PARAMETER_BYTES]>);

pub struct Launch {
    pub kernel: Entry,
    pub grid: [usize; 3],
    pub threads: usize,
    pub shared_bytes: usize,
    /// A bit for each weight format that it may meet.
    pub formats: u64,
    parameter: Parameter,
}

impl Launch {
    pub fn new<A: Copy>(kernel: Kernel<A>, args: A, grid: [usize; 3], threads: usize, shared_bytes: usize) -> Self {
        const { assert!(size_of::<A>() <= size_of::<Parameter>()) };
        assert!(threads <= kernel.entry.max_threads && threads.is_multiple_of(WARP));
        let mut parameter = Parameter(std::mem::MaybeUninit::zeroed());
        // SAFETY: it fits, and no argument needs more than 16 bytes of alignment.
        unsafe { parameter.0.as_mut_ptr().cast::<A>().write(args) };
        Self { kernel: kernel.entry, grid, threads, shared_bytes, formats: u64::MAX, parameter }
    }

    pub fn parameter(&self) -> *const u8 {
        self.parameter.0.as_ptr().cast()
    }

    /// Promises that it meets no other weight formats, which spares a driver compiling for them.
    pub fn only(self, formats: impl IntoIterator<Item = Format>) -> Self {
        Self { formats: formats.into_iter().fold(0, |bits, format| bits | 1 << format as u32), ..self }
    }
}

/// Memory and one queue of work. Addresses are the device's own.
pub trait Runtime: Send + 'static {
    /// Launches that can be replayed as one.
    type Graph: Send;

    fn properties(&self) -> &Properties;

    /// Zeroed memory, or `None` where there is too little.
    fn allocate(&mut self, bytes: usize) -> Result<Option<u64>>;

    fn free_memory(&mut self) -> Result<usize>;

    /// `bytes` may be reused as soon as this returns.
    fn upload(&mut self, address: u64, bytes: &[u8]) -> Result<()>;

    /// Waits for the queue.
    fn download(&mut self, address: u64, floats: usize) -> Result<&[f32]>;

    /// Each launch but the first may start before the one before it ends.
    fn launch(&mut self, launches: &[Launch]) -> Result<()>;

    fn record(&mut self, launches: Vec<Launch>) -> Result<Self::Graph>;

    fn replay(&mut self, graph: &Self::Graph) -> Result<()>;

    fn finish(&mut self) -> Result<()>;
}
