//! A runtime over the kernel crate's emulator.

use std::collections::VecDeque;

use lf_kernels::Layout;
use lf_kernels::emulator::Task;
use rayon::prelude::*;

use super::runtime::{Launch, Properties, Runtime};
use crate::Result;

/// Bytes after each allocation. They read as NaNs, and must stay so.
const MARGIN: usize = 4096;
/// Few, so that small tests reach the paths that large models take.
const MULTIPROCESSORS: usize = 2;
/// On NVIDIA, how many launches before its turn a launch's first block starts. A whole layer has fewer.
const OVERLAP: usize = 12;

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
        let task = |launch: &Launch, block: usize| {
            let &Launch { kernel, grid: [x, y, _], threads, shared_bytes, .. } = launch;
            let id = [block % x, block / x % y, block / x / y];
            Task { layout, kernel, args: launch.parameter(), id, threads, shared_bytes }
        };
        let overlap = if layout == Layout::Nvidia { OVERLAP } else { 0 };
        // SAFETY, here and below: a launch holds its kernel's own parameter, made from checked ops.
        let mut firsts = launches.iter().map(|launch| unsafe { task(launch, 0).start() });
        let mut started: VecDeque<_> = firsts.by_ref().take(overlap).collect();
        for (index, launch) in launches.iter().enumerate() {
            started.extend(firsts.next());
            let first_waited = started.pop_front().expect("one was started for each launch").finish();
            let others = (1..launch.grid.iter().product()).into_par_iter();
            let waited = others.map(|block| unsafe { task(launch, block).run() }).reduce(|| false, |a, b| a || b);
            // A launch waits only for the one before it, and so relies on that one's wait for all the earlier ones.
            assert!(index == 0 || first_waited || waited, "{}: no block waited for its inputs", launch.kernel.symbol);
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

#[cfg(test)]
mod tests {
    use lf_kernels::operand::Operand;
    use lf_kernels::{Ptr, rows};

    use super::*;
    use crate::Format;

    const WIDTH: usize = 32;

    /// An emulator, the address of a row of ones, and that of a row of zeros.
    fn with_rows(layout: Layout) -> (Emulator, u64, u64) {
        let mut emulator = Emulator::new(layout);
        let [ones, zeros] = [(); 2].map(|()| emulator.allocate(WIDTH * size_of::<f32>()).unwrap().unwrap());
        emulator.upload(ones, bytemuck::cast_slice(&[1.0_f32; WIDTH])).unwrap();
        (emulator, ones, zeros)
    }

    fn copy(from: u64, to: u64) -> Launch {
        let args = rows::CopyArgs { input: Ptr::new(from), output: Ptr::new(to), width: WIDTH as u64, strides: [0; 2] };
        Launch::new(rows::COPY, args, [1; 3], rows::THREADS, 0)
    }

    #[test]
    fn a_read_before_the_wait_comes_too_soon_where_launches_overlap() {
        let zeros_in_output = |layout| {
            let (mut emulator, ones, gain) = with_rows(layout);
            let bytes = Operand::bytes(1, WIDTH);
            let address = emulator.allocate(bytes).unwrap().unwrap();
            let (input, output) = (Ptr::new(ones), Operand::new(Ptr::new(address), 1, 1, WIDTH));
            // The norm takes its gain for a weight, which no launch writes.
            let args = rows::NormArgs { input, gain: Ptr::new(gain), output, width: WIDTH as u32, epsilon: 0.0 };
            let norm = Launch::new(rows::NORM, args, [1; 3], rows::THREADS, rows::NORM_SHARED_BYTES);
            emulator.launch(&[copy(ones, gain), norm]).unwrap();
            let halves: &[u16] = bytemuck::cast_slice(emulator.download(address, bytes / size_of::<f32>()).unwrap());
            halves.iter().filter(|&&half| half == 0).count()
        };
        assert_eq!(zeros_in_output(Layout::Nvidia), zeros_in_output(Layout::Rdna4) + 1);
    }

    #[test]
    #[should_panic(expected = "no block waited")]
    fn a_later_launch_must_wait() {
        let (mut emulator, ones, zeros) = with_rows(Layout::Rdna4);
        let (input, output) = (Ptr::new(zeros), Ptr::new(ones));
        let args = rows::DequantizeArgs { input, output, format: Format::F32, width: WIDTH as u32 };
        emulator.launch(&[copy(ones, zeros), Launch::new(rows::DEQUANTIZE, args, [1; 3], rows::THREADS, 0)]).unwrap();
    }
}
