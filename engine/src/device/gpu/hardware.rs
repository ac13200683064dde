//! A runtime on a real GPU, through its vendor's driver.
//!
//! Every `unsafe` call here passes handles that this module made and has not yet destroyed, after `enter`.

use std::collections::HashMap;
use std::ffi::{CStr, CString, OsStr, c_int, c_uint};
use std::ptr::null_mut;
use std::sync::Arc;

use super::driver::{CAPTURE_THREAD_LOCAL, Driver, Handle, OUT_OF_MEMORY, STREAM_NON_BLOCKING, Vendor, cuda};
use super::runtime::{Launch, Properties, Runtime};
use super::{Image, ptx};
use crate::{Error, Result};

/// Hopper's shared memory, for a multiprocessor and at most for a block. The driver keeps the difference in each block.
const SHARED_BYTES: usize = 228 << 10;
const BLOCK_SHARED_BYTES: usize = 227 << 10;

pub struct Hardware {
    driver: Arc<Driver>,
    image: Image,
    properties: Properties,
    device: c_int,
    context: Handle,
    stream: Handle,
    modules: Vec<Handle>,
    /// By symbol and formats.
    functions: HashMap<(&'static str, u64), Handle>,
    allocations: Vec<u64>,
    /// Where downloads land, and how many floats fit.
    pinned: (*mut f32, usize),
}

pub struct Graph {
    driver: Arc<Driver>,
    executable: Handle,
}

// SAFETY: the drivers' handles belong to no thread, and each method first makes the device current.
unsafe impl Send for Hardware {}
unsafe impl Send for Graph {}

/// What a call writes to its first argument.
macro_rules! output {
    ($driver:expr, $call:ident($($arg:expr),*)) => {
        unsafe {
            let mut value = std::mem::zeroed();
            $driver.$call(&mut value, $($arg),*).map(|()| value)
        }
    };
}

impl Hardware {
    pub fn open(image: Image, libraries: &[impl AsRef<OsStr>]) -> Result<Self> {
        let driver = Arc::new(Driver::load(Vendor::of(image.layout), libraries)?);
        unsafe { driver.init(0) }?;
        let mut refusals = Vec::new();
        for ordinal in 0..output!(driver, device_count())? {
            let mut hardware = Self::describe(driver.clone(), image, output!(driver, device(ordinal))?)?;
            match hardware.start() {
                Ok(()) => return Ok(hardware),
                Err(error) => refusals.push(format!("{} cannot run its kernels: {error}", hardware.properties.name)),
            }
        }
        Err(Error::Device(if refusals.is_empty() { "the driver lists no GPU".into() } else { refusals.join("; ") }))
    }

    fn describe(driver: Arc<Driver>, image: Image, device: c_int) -> Result<Self> {
        let mut name = [0; 256];
        unsafe { driver.device_name(name.as_mut_ptr(), name.len() as c_int - 1, device) }?;
        let properties = Properties {
            name: unsafe { CStr::from_ptr(name.as_ptr()) }.to_string_lossy().into_owned(),
            target: image.target,
            layout: image.layout,
            multiprocessors: output!(driver, device_attribute(driver.vendor.multiprocessor_count(), device))? as usize,
        };
        Ok(Self {
            driver,
            image,
            properties,
            device,
            context: null_mut(),
            stream: null_mut(),
            modules: Vec::new(),
            functions: HashMap::new(),
            allocations: Vec::new(),
            pinned: (null_mut(), 0),
        })
    }

    /// Fails if the device is not the image's kind.
    fn start(&mut self) -> Result<()> {
        if self.driver.vendor == Vendor::Nvidia {
            let major = output!(self.driver, device_attribute(cuda::CAPABILITY_MAJOR, self.device))?;
            let minor = output!(self.driver, device_attribute(cuda::CAPABILITY_MINOR, self.device))?;
            if format!("sm_{major}{minor}") != self.properties.target {
                return Err(Error::Device(format!("it is sm_{major}{minor}")));
            }
            self.context = output!(self.driver, retain_context(self.device))?;
        }
        self.enter()?;
        if self.driver.vendor == Vendor::Amd {
            // HIP reads the image as ELF structures, and refuses one for another architecture.
            let aligned: Vec<u64> = bytemuck::pod_collect_to_vec(self.image.code);
            self.modules.push(output!(self.driver, load_module(aligned.leak().as_ptr().cast()))?);
        }
        self.stream = output!(self.driver, create_stream(STREAM_NON_BLOCKING))?;
        Ok(())
    }

    /// Makes the device the calling thread's.
    fn enter(&self) -> Result<()> {
        Ok(match self.driver.vendor {
            Vendor::Nvidia => unsafe { self.driver.set_context(self.context) },
            Vendor::Amd => unsafe { self.driver.set_device(self.device) },
        }?)
    }

    fn function(&mut self, launch: &Launch) -> Result<Handle> {
        let key @ (symbol, formats) = (launch.kernel.symbol, launch.formats);
        if let Some(&function) = self.functions.get(&key) {
            return Ok(function);
        }
        if self.driver.vendor == Vendor::Nvidia {
            let source = ptx::module(self.image.code, symbol, formats);
            self.modules.push(output!(self.driver, load_module(source.as_ptr().cast()))?);
        }
        let (name, module) = (CString::new(symbol).expect("symbols are plain"), self.modules[self.modules.len() - 1]);
        let function = output!(self.driver, function(module, name.as_ptr()))?;
        if self.driver.vendor == Vendor::Nvidia {
            let most = BLOCK_SHARED_BYTES as c_int;
            unsafe { self.driver.set_function_attribute(function, cuda::MAX_DYNAMIC_SHARED_BYTES, most) }?;
        }
        self.functions.insert(key, function);
        Ok(function)
    }

    fn enqueue(&mut self, launch: &Launch, overlaps: bool, shared_percent: usize) -> Result<()> {
        let (function, parameters) = (self.function(launch)?, [launch.parameter()]);
        let [x, y, z] = launch.grid.map(|size| size as c_uint);
        let (threads, shared_bytes, stream) = (launch.threads as c_uint, launch.shared_bytes as c_uint, self.stream);
        Ok(match self.driver.vendor {
            Vendor::Nvidia => {
                let attributes = [
                    cuda::LaunchAttribute::new(cuda::PREFERRED_SHARED_PERCENT, shared_percent as u64),
                    cuda::LaunchAttribute::new(cuda::PROGRAMMATIC_STREAM_SERIALIZATION, overlaps.into()),
                ];
                let config = cuda::LaunchConfig {
                    grid: [x, y, z],
                    block: [threads, 1, 1],
                    shared_bytes,
                    stream,
                    attributes: attributes.as_ptr(),
                    attribute_count: attributes.len() as c_uint,
                };
                unsafe { self.driver.launch_configured(&config, function, parameters.as_ptr(), null_mut()) }
            }
            Vendor::Amd => unsafe {
                self.driver.launch(
                    function,
                    x,
                    y,
                    z,
                    threads,
                    1,
                    1,
                    shared_bytes,
                    stream,
                    parameters.as_ptr(),
                    null_mut(),
                )
            },
        }?)
    }
}

/// The share of a multiprocessor's memory that is to be shared memory, and not cache. Kernels overlap only if they agree
/// on it, so it has room for two blocks of the largest, and for many small ones.
fn shared_percent(launches: &[Launch]) -> usize {
    let largest = launches.iter().map(|launch| launch.shared_bytes).max().unwrap_or(0);
    (2 * (largest + SHARED_BYTES - BLOCK_SHARED_BYTES) * 100).div_ceil(SHARED_BYTES).clamp(28, 100)
}

impl Runtime for Hardware {
    type Graph = Graph;

    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn allocate(&mut self, bytes: usize) -> Result<Option<u64>> {
        self.enter()?;
        let allocated = match self.driver.vendor {
            // A plain allocation is rounded up to 2 MiB, which adds 6% to an 8B model.
            Vendor::Nvidia => output!(self.driver, allocate_pooled(bytes.max(1), self.stream)),
            Vendor::Amd => output!(self.driver, allocate(bytes.max(1))),
        };
        let address = match allocated {
            Err(failure) if failure.status == OUT_OF_MEMORY => return Ok(None),
            result => result?,
        };
        self.allocations.push(address);
        unsafe { self.driver.fill(address, 0, bytes, self.stream) }?;
        Ok(Some(address))
    }

    fn free_memory(&mut self) -> Result<usize> {
        self.enter()?;
        let mut total = 0;
        Ok(output!(self.driver, memory_info(&mut total))?)
    }

    /// Both drivers are done with pageable memory when the call returns.
    fn upload(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        self.enter()?;
        Ok(unsafe { self.driver.upload(address, bytes.as_ptr(), bytes.len(), self.stream) }?)
    }

    fn download(&mut self, address: u64, floats: usize) -> Result<&[f32]> {
        self.enter()?;
        if self.pinned.1 < floats.max(1) {
            let room = floats.next_power_of_two();
            let larger = output!(self.driver, allocate_pinned(room * size_of::<f32>(), 0))?;
            let (old, _) = std::mem::replace(&mut self.pinned, (larger, room));
            if !old.is_null() {
                unsafe { self.driver.free_pinned(old) }?;
            }
        }
        unsafe { self.driver.download(self.pinned.0, address, floats * size_of::<f32>(), self.stream) }?;
        self.finish()?;
        Ok(unsafe { std::slice::from_raw_parts(self.pinned.0, floats) })
    }

    fn launch(&mut self, launches: &[Launch]) -> Result<()> {
        self.enter()?;
        let percent = shared_percent(launches);
        launches.iter().enumerate().try_for_each(|(index, launch)| self.enqueue(launch, index > 0, percent))
    }

    fn record(&mut self, launches: Vec<Launch>) -> Result<Graph> {
        self.enter()?;
        for launch in &launches {
            // No module can be loaded during a capture.
            self.function(launch)?;
        }
        unsafe { self.driver.begin_capture(self.stream, CAPTURE_THREAD_LOCAL) }?;
        let (launched, mut graph) = (self.launch(&launches), null_mut());
        let ended = unsafe { self.driver.end_capture(self.stream, &mut graph) };
        let executable = launched.and_then(|()| Ok(ended.and_then(|()| output!(self.driver, instantiate(graph, 0)))?));
        if !graph.is_null() {
            unsafe { self.driver.destroy_graph(graph) }?;
        }
        Ok(Graph { driver: self.driver.clone(), executable: executable? })
    }

    fn replay(&mut self, graph: &Graph) -> Result<()> {
        self.enter()?;
        Ok(unsafe { self.driver.replay(graph.executable, self.stream) }?)
    }

    fn finish(&mut self) -> Result<()> {
        self.enter()?;
        Ok(unsafe { self.driver.synchronize(self.stream) }?)
    }
}

// Nothing can be done about a failure to clean up.
impl Drop for Graph {
    fn drop(&mut self) {
        let _ = unsafe { self.driver.destroy_executable(self.executable) };
    }
}

impl Drop for Hardware {
    fn drop(&mut self) {
        let started = !self.stream.is_null();
        if started && self.finish().is_err() {
            return;
        }
        unsafe {
            for &address in &self.allocations {
                let _ = match self.driver.vendor {
                    Vendor::Nvidia => self.driver.free_pooled(address, self.stream),
                    Vendor::Amd => self.driver.free(address),
                };
            }
            self.modules.iter().for_each(|&module| drop(self.driver.unload_module(module)));
            if !self.pinned.0.is_null() {
                let _ = self.driver.free_pinned(self.pinned.0);
            }
            if started {
                // The pool gives its memory back at a wait.
                let _ = self.driver.synchronize(self.stream);
                let _ = self.driver.destroy_stream(self.stream);
            }
        }
    }
}
