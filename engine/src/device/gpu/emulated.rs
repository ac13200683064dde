//! A runtime over the kernel crate's emulator.

use lf_kernels::Layout;
use lf_kernels::emulator::run_block;
use rayon::prelude::*;

use super::runtime::{Launch, Properties, Runtime};
use crate::Result;

/// Bytes after each allocation. They read as NaNs, and must stay so.
const MARGIN: usize = 4096;
/// Few, so that small tests reach the paths that large models take.
const MULTIPROCESSORS: usize = 2;

pub struct Emulator {
    properties: Properties,
    allocations: Vec<Vec<u128>>,
}

impl Emulator {
    pub fn new(layout: Layout) -> Self {
        let name = format!("emulated {layout:?}");
        let target = super::emulated_target(layout);
        Self {
            properties: Properties { name, target, layout, multiprocessors: MULTIPROCESSORS },
            allocations: Vec::new(),
        }
    }
}

fn pointer<T>(address: u64) -> *mut T {
    std::ptr::with_exposed_provenance_mut(address as usize)
}

impl Runtime for Emulator {
    type Graph = Vec<Launch>;

    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn allocate(&mut self, bytes: usize) -> Result<Option<u64>> {
        let (mut words, count) = (Vec::new(), bytes.div_ceil(size_of::<u128>()));
        if words.try_reserve_exact(count + MARGIN / size_of::<u128>()).is_err() {
            return Ok(None);
        }
        words.resize(count, 0);
        words.extend([u128::MAX; MARGIN / size_of::<u128>()]);
        let address = words.as_mut_ptr().expose_provenance() as u64;
        self.allocations.push(words);
        Ok(Some(address))
    }

    fn free_memory(&mut self) -> Result<usize> {
        Ok(0)
    }

    fn upload(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: the device keeps its transfers inside its allocations.
        unsafe { pointer::<u8>(address).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    fn download(&mut self, address: u64, floats: usize) -> Result<&[f32]> {
        self.finish()?;
        // SAFETY: as for `upload`; nothing runs while the borrow lasts.
        Ok(unsafe { std::slice::from_raw_parts(pointer(address), floats) })
    }

    fn launch(&mut self, launches: &[Launch]) -> Result<()> {
        let layout = self.properties.layout;
        for launch in launches {
            let [x, y, z] = launch.grid;
            (0..x * y * z).into_par_iter().for_each(|block| {
                let id = [block % x, block / x % y, block / x / y];
                // SAFETY: a launch holds its kernel's own parameter, made from checked ops.
                unsafe {
                    run_block(layout, launch.kernel, launch.parameter(), id, launch.threads, launch.shared_bytes)
                };
            });
        }
        Ok(())
    }

    fn record(&mut self, launches: Vec<Launch>) -> Result<Self::Graph> {
        Ok(launches)
    }

    fn replay(&mut self, graph: &Self::Graph) -> Result<()> {
        self.launch(graph)
    }

    fn finish(&mut self) -> Result<()> {
        for words in &self.allocations {
            let margin = &words[words.len() - MARGIN / size_of::<u128>()..];
            assert!(margin.iter().all(|&word| word == u128::MAX), "a kernel wrote past an allocation");
        }
        Ok(())
    }
}
