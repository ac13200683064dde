//! The options that choose a device.

use std::num::NonZero;

use lf_engine::Result;
use lf_engine::device::gpu::{self, Layout};
use lf_engine::device::{CacheFormat, Device, cpu};

#[derive(clap::Args)]
pub struct DeviceArgs {
    /// Where to compute [default: the GPU in a GPU build, else the CPU]
    #[arg(long)]
    device: Option<Choice>,
    /// CPU threads [default: one for each processor]
    #[arg(short, long)]
    threads: Option<NonZero<u16>>,
    /// The CPU's instruction set: avx512, avx2, neon or portable [default: the best that it has]
    #[arg(long, value_parser = instruction_set)]
    isa: Option<cpu::Isa>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Choice {
    Cpu,
    Gpu,
    /// The GPU kernels, emulated with NVIDIA's matrix layout: for tiny models only
    EmuNvidia,
    /// The same with RDNA4's
    EmuRdna4,
    /// The same with RDNA3's
    EmuRdna3,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CacheType {
    F32,
    #[default]
    F16,
    #[value(name = "q8_0")]
    Q8_0,
}

impl From<CacheType> for CacheFormat {
    fn from(format: CacheType) -> Self {
        match format {
            CacheType::F32 => Self::F32,
            CacheType::F16 => Self::F16,
            CacheType::Q8_0 => Self::Q8_0,
        }
    }
}

fn instruction_set(name: &str) -> Result<cpu::Isa, &'static str> {
    cpu::Isa::available().into_iter().find(|isa| isa.name() == name).ok_or("this processor has no such instruction set")
}

impl DeviceArgs {
    /// The most tokens in one pass, where the user does not say.
    pub fn micro_batch(&self) -> usize {
        if self.choice() == Choice::Gpu { 2048 } else { 512 }
    }

    pub fn choice(&self) -> Choice {
        self.device.unwrap_or(match gpu::TARGETS.len() {
            0 => Choice::Cpu,
            _ => Choice::Gpu,
        })
    }

    /// The kind of GPU that is used or emulated.
    pub fn gpu(&self) -> Option<&'static str> {
        match self.choice() {
            Choice::Cpu => None,
            Choice::Gpu => gpu::TARGETS.first().copied(),
            Choice::EmuNvidia => Some(gpu::emulated_target(Layout::Nvidia)),
            Choice::EmuRdna4 => Some(gpu::emulated_target(Layout::Rdna4)),
            Choice::EmuRdna3 => Some(gpu::emulated_target(Layout::Rdna3)),
        }
    }

    pub fn open(&self) -> Result<Box<dyn Device>> {
        match self.choice() {
            Choice::Cpu => {
                cpu::open_with(self.isa.unwrap_or_default(), self.threads.map(|threads| threads.get().into()))
            }
            Choice::Gpu => gpu::open(),
            Choice::EmuNvidia => gpu::emulated(Layout::Nvidia),
            Choice::EmuRdna4 => gpu::emulated(Layout::Rdna4),
            Choice::EmuRdna3 => gpu::emulated(Layout::Rdna3),
        }
    }
}
