//! The embedded PTX. Registers are assigned by the driver, so its spills cannot be seen here.

use std::sync::LazyLock;

use lf_engine::Format;
use lf_engine::device::gpu::{IMAGES, Image, Layout};

use super::compiled::{Kernel, check};

static KERNELS: LazyLock<Vec<Kernel>> =
    LazyLock::new(|| IMAGES.iter().filter(|image| image.layout == Layout::Nvidia).flat_map(read).collect());

fn read(image: &Image) -> Vec<Kernel> {
    let kernel = |text: &str| {
        let (symbol, text) = text.split_once('(').unwrap();
        let (parameters, text) = text.split_once(')').unwrap();
        let (directives, text) = text.split_once('{').unwrap();
        let body = text.split("\n.visible ").next().unwrap();
        let mut kernel = Kernel::new(image.target, symbol);
        let directives = directives.lines().filter_map(|line| line.split_once(' ')).chain([("parameters", parameters)]);
        kernel.properties = directives.map(|(key, value)| (key.to_owned(), value.trim().to_owned())).collect();
        kernel.instructions = body.split(['\n', ';']).map(without_guard).map(str::to_owned).collect();
        kernel
    };
    str::from_utf8(image.code).unwrap().split(".visible .entry ").skip(1).map(kernel).collect()
}

fn without_guard(statement: &str) -> &str {
    let statement = statement.trim_start_matches([' ', '\t', '{']);
    let guarded = statement.strip_prefix('@').and_then(|rest| rest.split_once([' ', '\t']));
    guarded.map_or(statement, |(_, rest)| rest.trim_start())
}

#[test]
fn products_use_the_matrix_units() {
    check(KERNELS.iter().filter(|kernel| kernel.multiplies() || kernel.is_under("scan")), |kernel| {
        [kernel.has_one_of(&["mma.sync", "wgmma.mma_async"])]
    });
}

#[test]
fn nothing_is_in_local_memory() {
    check(&*KERNELS, |kernel| {
        [kernel.instructions.iter().find(|line| line.contains(".local")).map(|line| format!("has `{line}`"))]
    });
}

/// The host loads each kernel as a module of its own, so a callee would not even be there.
#[test]
fn nothing_is_called() {
    check(&*KERNELS, |kernel| [kernel.has_exactly(0, "call"), kernel.has_one_of(&["ret"])]);
}

#[test]
fn the_indexer_uses_the_matrix_units() {
    let products = KERNELS.iter().filter(|kernel| kernel.is_under("indexer") && kernel.is_under("matrix"));
    check(products, |kernel| [kernel.has_one_of(&["wgmma.mma_async"])]);
}

#[test]
fn a_barrier_is_never_copied() {
    check(KERNELS.iter().filter(|kernel| kernel.is_barrier_probe()), |kernel| [kernel.has_exactly(1, "bar")]);
}

#[test]
fn the_code_of_each_weight_format_is_marked() {
    check(KERNELS.iter().filter(|kernel| kernel.is_under("narrow") || kernel.is_under("wide")), |kernel| {
        let marks = [Format::F16, Format::Q4K, Format::Mxfp4].map(|format| format!("// format {}", format as u32));
        marks.map(|mark| (!kernel.instructions.contains(&mark)).then(|| format!("has no `{mark}`")))
    });
}

#[test]
fn the_only_parameter_has_the_size_and_alignment_of_the_hosts() {
    check(&*KERNELS, |kernel| {
        let (symbol, layout) = (kernel.entry.symbol, kernel.entry.parameter);
        let wanted = format!(".param .align {} .b8 {symbol}_param_0[{}]", layout.align(), layout.size());
        [kernel.states("parameters", wanted)]
    });
}

#[test]
fn launch_bounds_are_those_in_the_symbol() {
    check(&*KERNELS, |kernel| {
        let (_, blocks) = kernel.entry.symbol.rsplit_once('x').unwrap();
        [kernel.states(".maxntid", kernel.entry.max_threads), kernel.states(".minnctapersm", blocks)]
    });
}
