//! The kernels' types, field by field, as rustc lays them out for the host and for each GPU.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use lf_engine::device::gpu::IMAGES;
use lf_kernels::Entry;

use super::compiled::{run, rustc, scratch};

/// Each type's size and alignment, then its fields and padding in the order of their offsets.
type Layouts = BTreeMap<String, String>;

/// Reads what `-Zprint-type-sizes` printed.
fn parse(listing: &str) -> Layouts {
    let listing = listing.replace("print-type-size ", "");
    let types = listing.split("type: `").filter_map(|text| text.split_once("`: "));
    types.map(|(name, layout)| (name.to_owned(), layout.trim().to_owned())).collect()
}

/// The newest library of each crate that cargo has built beside this test with the same compiler.
fn libraries(folder: &Path) -> BTreeMap<String, PathBuf> {
    let version = run(rustc().arg("--version"));
    let version = version.trim().as_bytes();
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "rlib"));
    paths.sort_by_cached_key(|path| fs::metadata(path).unwrap().modified().unwrap());
    let named = |path: PathBuf| {
        let metadata = fs::read(path.with_extension("rmeta")).ok()?;
        metadata.windows(version.len()).take(256).find(|window| *window == version)?;
        let (name, _hash) = path.file_stem()?.to_str()?.strip_prefix("lib")?.rsplit_once('-')?;
        Some((name.to_owned(), path))
    };
    paths.into_iter().filter_map(named).collect()
}

fn host_layouts() -> Layouts {
    let folder = std::env::current_exe().unwrap().with_file_name("");
    let mut rustc = rustc();
    rustc.env("RUSTC_BOOTSTRAP", "1").args(["--edition=2024", "--crate-type=lib", "--emit=metadata"]);
    rustc.args(["-Zprint-type-sizes", "--cap-lints=allow", concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/src/lib.rs")]);
    rustc.arg(format!("-Ldependency={}", folder.display())).arg("-o").arg(scratch("kernels.rmeta"));
    for (name, path) in libraries(&folder) {
        rustc.arg(format!("--extern={name}={}", path.display()));
    }
    parse(&run(&mut rustc))
}

/// The listing does not name a field's type, so every type of the crate that both sides lay out is compared.
#[test]
fn parameters_and_the_types_in_them_are_laid_out_as_on_the_host() {
    let host = host_layouts();
    for image in IMAGES {
        let gpu =
            parse(&fs::read_to_string(Path::new(env!("OUT_DIR")).join(image.target).join("layouts.txt")).unwrap());
        let holds = |symbol: &str| image.code.windows(symbol.len()).any(|window| window == symbol.as_bytes());
        for entry in Entry::all() {
            let (_crate, name) = (entry.parameter_type)().split_once("::").unwrap();
            let size = format!("{} bytes, alignment: {} bytes", entry.parameter.size(), entry.parameter.align());
            assert!(host[name].starts_with(&size), "{name} has {size} in this program, but {}", host[name]);
            assert!(gpu.contains_key(name) || !holds(entry.symbol), "{} has no layout for {name}", image.target);
        }
        for (name, layout) in gpu.iter().filter(|(name, _)| is_plain(name)) {
            if let Some(expected) = host.get(name) {
                assert!(layout == expected, "{name} on {}: {layout}\non the host: {expected}", image.target);
            }
        }
    }
}

/// One of the crate's own types, and no closure.
fn is_plain(name: &str) -> bool {
    !name.contains('{') && !name.starts_with("core::") && !name.starts_with("std::")
}
