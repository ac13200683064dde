//! The embedded AMD code objects, through LLVM's disassembler.

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use lf_engine::device::gpu::{IMAGES, Image, Layout};
use lf_kernels::{PARAMETER_BYTES, WARP};

use super::compiled::{Kernel, check, run, rustc, scratch};

static KERNELS: LazyLock<Vec<Kernel>> = LazyLock::new(|| images().flat_map(read).collect());

pub fn images() -> impl Iterator<Item = &'static Image> {
    IMAGES.iter().filter(|image| image.layout != Layout::Nvidia)
}

fn llvm(tool: &str) -> Command {
    let libraries = run(rustc().arg("--print=target-libdir"));
    Command::new(Path::new(libraries.trim()).with_file_name("bin").join(tool))
}

fn read(image: &Image) -> Vec<Kernel> {
    let path = scratch(&format!("{}.image", image.target));
    std::fs::write(&path, image.code).unwrap();
    let notes = run(llvm("llvm-readobj").arg("--notes").arg(&path));
    let code = run(llvm("llvm-objdump").args(["-d", "--no-leading-addr", "--no-show-raw-insn"]).arg(&path));
    assert!(notes.contains(&format!("amdgcn-amd-amdhsa--{}\n", image.target)), "not compiled for {}", image.target);

    let (_, records) = notes.split_once("amdhsa.kernels:").unwrap();
    let (records, _) = records.split_once("\namdhsa.").unwrap();
    let kernel = |record: &str| {
        let symbol = fields(record).find_map(|(key, value)| value.strip_suffix(".kd").filter(|_| key == ".symbol"));
        let mut kernel = Kernel::new(image.target, symbol.unwrap());
        // Each argument has the same keys, so a second one shows in their values.
        for (key, value) in fields(record) {
            let values = kernel.properties.entry(key.to_owned());
            values.and_modify(|values| *values += &format!(", {value}")).or_insert_with(|| value.to_owned());
        }
        kernel.instructions = instructions(&code, kernel.entry.symbol);
        kernel
    };
    records.split("\n  - ").skip(1).map(kernel).collect()
}

fn fields(record: &str) -> impl Iterator<Item = (&str, &str)> {
    let pairs = record.lines().filter_map(|line| line.trim_start_matches([' ', '-']).split_once(':'));
    pairs.map(|(key, value)| (key, value.trim()))
}

fn instructions(code: &str, symbol: &str) -> Vec<String> {
    let (_, rest) = code.split_once(&format!("\n<{symbol}>:\n")).unwrap_or_else(|| panic!("{symbol} has no code"));
    let lines = rest.lines().take_while(|line| !line.starts_with('<'));
    lines.filter_map(|line| line.split_once("//")).map(|(instruction, _)| instruction.trim().to_owned()).collect()
}

#[test]
fn products_use_the_matrix_units() {
    check(KERNELS.iter().filter(|kernel| kernel.multiplies() || kernel.is_under("scan")), |kernel| {
        [kernel.has_one_of(&["v_wmma_"])]
    });
}

/// Attention over f16 keys and values has nothing to decode.
#[test]
fn codes_are_decoded_in_packed_halves() {
    let decoders = KERNELS.iter().filter(|kernel| kernel.multiplies() && !kernel.entry.symbol.contains("_F16_F16"));
    check(decoders, |kernel| [kernel.has_one_of(&["v_pk_fma_f16", "v_pk_mul_f16", "v_pk_add_f16"])]);
}

#[test]
fn weights_are_read_with_wide_non_temporal_loads() {
    check(KERNELS.iter().filter(|kernel| kernel.multiplies() && kernel.is_under("matmul")), |kernel| {
        let hint = if kernel.target.starts_with("gfx11") { " slc dlc" } else { " th:TH_LOAD_NT" };
        let found = kernel.instructions.iter().any(|line| line.starts_with("global_load_b128") && line.ends_with(hint));
        [(!found).then(|| format!("has no global_load_b128 with{hint}"))]
    });
}

/// A flat access is one whose memory the compiler could not tell, and it makes the wave wait for both kinds.
#[test]
fn no_access_is_flat() {
    check(&*KERNELS, |kernel| [kernel.has_exactly(0, "flat_")]);
}

#[test]
fn nothing_spills() {
    check(&*KERNELS, |kernel| {
        [
            kernel.states(".vgpr_spill_count", 0),
            kernel.states(".sgpr_spill_count", 0),
            kernel.states(".private_segment_fixed_size", 0),
            kernel.states(".uses_dynamic_stack", false),
            kernel.has_exactly(0, "scratch_"),
        ]
    });
}

/// `s_setpc` is allowed: it is how a long kernel branches.
#[test]
fn nothing_is_called() {
    check(&*KERNELS, |kernel| {
        [kernel.has_exactly(0, "s_swappc"), kernel.has_exactly(0, "s_call"), kernel.has_one_of(&["s_endpgm"])]
    });
}

#[test]
fn the_indexer_uses_the_matrix_units() {
    let products = KERNELS.iter().filter(|kernel| kernel.is_under("indexer") && kernel.is_under("matrix"));
    check(products, |kernel| [kernel.has_one_of(&["v_wmma_f32_16x16x16_f16"])]);
}

#[test]
fn a_barrier_is_never_copied() {
    check(KERNELS.iter().filter(|kernel| kernel.is_barrier_probe()), |kernel| {
        // RDNA 4 splits a barrier in two.
        let parts: &[_] =
            if kernel.target.starts_with("gfx11") { &["s_barrier"] } else { &["s_barrier_signal", "s_barrier_wait"] };
        parts.iter().map(|part| kernel.has_exactly(1, part)).collect::<Vec<_>>()
    });
}

#[test]
fn the_only_argument_is_the_parameter_by_value() {
    check(&*KERNELS, |kernel| {
        let size = kernel.entry.parameter.size();
        [
            kernel.states(".value_kind", "by_value"),
            kernel.states(".offset", 0),
            kernel.states(".size", PARAMETER_BYTES),
            kernel.states(".kernarg_segment_size", PARAMETER_BYTES),
            (size > PARAMETER_BYTES).then(|| format!("the host's parameter has {size} bytes")),
        ]
    });
}

#[test]
fn blocks_are_as_the_host_launches_them() {
    check(&*KERNELS, |kernel| {
        [
            kernel.states(".wavefront_size", WARP),
            kernel.states(".max_flat_workgroup_size", kernel.entry.max_threads),
            // The host sizes all the shared memory.
            kernel.states(".group_segment_fixed_size", 0),
        ]
    });
}
