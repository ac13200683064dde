//! Compiles `kernels/` for each GPU whose feature is on, with the LLVM tools that come with rustc.
//!
//! The result is `$OUT_DIR/<target>.image`: PTX for NVIDIA, and a code object for AMD.

use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};

struct Target {
    /// The feature, and the value of `cfg(gpu)`.
    name: &'static str,
    cpu: &'static str,
    amd: bool,
}

const TARGETS: [Target; 3] = [
    Target { name: "sm_90", cpu: "sm_90a", amd: false },
    Target { name: "gfx1201", cpu: "gfx1201", amd: true },
    Target { name: "gfx1151", cpu: "gfx1151", amd: true },
];

/// Registers are arrays, and stay registers only if every counted loop unrolls. Other loops are left as written.
const UNROLLING: [&str; 3] = ["-unroll-threshold=100000", "-unroll-runtime=false", "-unroll-allow-partial=false"];

fn main() {
    println!("cargo::rerun-if-changed=kernels/src");
    thread::scope(|scope| {
        for target in &TARGETS {
            if env::var_os(format!("CARGO_FEATURE_{}", target.name.to_uppercase())).is_some() {
                scope.spawn(|| Build::new(target).run());
            }
        }
    });
}

/// Runs a tool to its end, and returns what it printed.
fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?} failed:\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

/// Gives each AMD kernel one by-value parameter of `PARAMETER_BYTES`, which Rust has no way to declare.
fn declare_parameters(code: &str) -> String {
    let declare = |line: &str| match line.starts_with("define") && line.contains(" amdgpu_kernel ") {
        true => line.replacen("()", "(ptr addrspace(4) byref([256 x i8]) align 16 %lf_parameter)", 1),
        false => line.to_owned(),
    };
    code.lines().map(declare).collect::<Vec<_>>().join("\n")
}

struct Build<'a> {
    target: &'a Target,
    rustc: PathBuf,
    library: PathBuf,
    tools: PathBuf,
    out: PathBuf,
    scratch: PathBuf,
    /// Has `core`, once that is compiled.
    crates: PathBuf,
}

impl<'a> Build<'a> {
    fn new(target: &'a Target) -> Self {
        let path = |name| PathBuf::from(env::var_os(name).expect("cargo sets it"));
        let (rustc, out) = (path("RUSTC"), path("OUT_DIR"));
        let sysroot = PathBuf::from(run(Command::new(&rustc).arg("--print=sysroot")));
        let library = sysroot.join("lib/rustlib/src/rust/library");
        let tools = sysroot.join("lib/rustlib").join(path("HOST")).join("bin");
        assert!(
            library.exists() && tools.join("llc").with_extension(env::consts::EXE_EXTENSION).exists(),
            "GPU kernels need Rust 1.96 with rust-src and llvm-tools, which {} lacks",
            sysroot.display()
        );
        let scratch = out.join(target.name);
        fs::create_dir_all(&scratch).expect("OUT_DIR is writable");
        // `core` is slow to compile, so it is kept where tests and lints share it, and it outlasts `OUT_DIR`.
        let mut key = DefaultHasher::new();
        (include_str!("build.rs"), run(Command::new(&rustc).arg("-vV")), &library, target.name).hash(&mut key);
        let shared = env::var_os("CARGO_TARGET_DIR").map(PathBuf::from).filter(|folder| out.starts_with(folder));
        let crates = shared.as_ref().unwrap_or(&out).join(format!("core-{:x}", key.finish()));
        Self { target, rustc, library, tools, out, scratch, crates }
    }

    fn run(&self) {
        self.compile_core();
        match env::var_os("RUSTC_WORKSPACE_WRAPPER").filter(|_| cfg!(clippy)) {
            Some(clippy) => self.lint(&clippy),
            None => self.generate(&self.optimize(&self.compile_kernels())),
        }
    }

    /// `cargo clippy` never sees the code that only GPUs get, and has no use for an image.
    fn lint(&self, clippy: &OsStr) {
        let mut rustc = self.rustc_for_kernels();
        rustc.args(["--emit=metadata", "--out-dir"]).arg(&self.scratch);
        run(Command::new(clippy).arg(rustc.get_program()).args(rustc.get_args()).env("RUSTC_BOOTSTRAP", "1"));
        fs::write(self.image(), "").expect("OUT_DIR is writable");
    }

    fn image(&self) -> PathBuf {
        self.out.join(format!("{}.image", self.target.name))
    }

    fn rustc_for_kernels(&self) -> Command {
        let mut rustc = self.rustc();
        rustc.args(["--crate-type=cdylib", "--crate-name=kernels", "kernels/src/lib.rs", "-Dwarnings"]);
        rustc.arg("-L").arg(&self.crates);
        rustc.args(["--cfg=on_gpu", &format!("--cfg=gpu=\"{}\"", self.target.name)]);
        rustc
    }

    fn tool(&self, name: &str) -> Command {
        Command::new(self.tools.join(name))
    }

    fn rustc(&self) -> Command {
        let triple = if self.target.amd { "amdgcn-amd-amdhsa" } else { "nvptx64-nvidia-cuda" };
        let mut command = Command::new(&self.rustc);
        command.env("RUSTC_BOOTSTRAP", "1");
        command.args(["--edition=2024", "--target", triple, &format!("-Ctarget-cpu={}", self.target.cpu)]);
        command.args(["-Copt-level=3", "-Ccodegen-units=1", "-Zunstable-options", "-Cpanic=immediate-abort"]);
        // Jump threading copies a barrier into both arms of a branch; merging makes equal kernels aliases.
        command.args(["-Zmir-enable-passes=-JumpThreading", "-Zmerge-functions=disabled"]);
        command.arg(format!("--remap-path-prefix={}=/rust", self.library.display()));
        command
    }

    /// No `core` ships for these targets. Kernels call no library routine, so `compiler_builtins` is empty.
    fn compile_core(&self) {
        if self.crates.exists() {
            return;
        }
        let (builtins, unfinished) = (self.scratch.join("builtins.rs"), self.scratch.join("crates"));
        fs::write(&builtins, "#![feature(compiler_builtins)] #![compiler_builtins] #![no_std]")
            .expect("OUT_DIR is writable");
        for (name, source) in [("core", self.library.join("core/src/lib.rs")), ("compiler_builtins", builtins)] {
            let mut rustc = self.rustc();
            rustc.args(["--crate-type=rlib", "--cap-lints=allow", "-Clinker-plugin-lto", "--crate-name", name]);
            // With everything left to be inlined, little of `core` is compiled here and none is linked.
            rustc.args(["-Zforce-unstable-if-unmarked", "-Zcross-crate-inline-threshold=always"]);
            run(rustc.arg("-L").arg(&unfinished).arg("--out-dir").arg(&unfinished).arg(source));
        }
        // A build with another profile may have been quicker.
        let moved = fs::rename(unfinished, &self.crates);
        assert!(self.crates.exists(), "cannot write {}: {moved:?}", self.crates.display());
    }

    /// Unoptimized bitcode for all the kernels, with the vendor's shim linked in.
    fn compile_kernels(&self) -> PathBuf {
        let (rust, linked) = (self.scratch.join("rust.ll"), self.scratch.join("linked.bc"));
        let mut rustc = self.rustc_for_kernels();
        rustc.args(["-Cno-prepopulate-passes", "--emit=llvm-ir"]);
        // The tests compare these with the host's.
        let layouts = run(rustc.args(["-Zprint-type-sizes", "-o"]).arg(&rust));
        fs::write(self.scratch.join("layouts.txt"), layouts).expect("OUT_DIR is writable");
        if self.target.amd {
            let code = fs::read_to_string(&rust).expect("rustc wrote it");
            // LLVM cannot tell that a stack address is not null there, and its doubt keeps the variable out of registers.
            fs::write(&rust, declare_parameters(&code).replace("!nonnull", "!was.nonnull"))
                .expect("OUT_DIR is writable");
        }
        let shim = format!("kernels/src/intrinsics/{}.ll", if self.target.amd { "amd" } else { "nvidia" });
        run(self
            .tool("llvm-link")
            .args(["--internalize", "--suppress-warnings"])
            .arg(&rust)
            .arg(shim)
            .arg("-o")
            .arg(&linked));
        linked
    }

    /// The launch bounds that `kernel!` wrote into each symbol, as attributes.
    fn bounds(&self, bitcode: &Path) -> String {
        let symbols =
            run(self.tool("llvm-nm").args(["--extern-only", "--defined-only", "--format=just-symbols"]).arg(bitcode));
        let attributes = symbols.lines().filter_map(|symbol| {
            let (threads, blocks) = symbol.rsplit_once("__")?.1.split_once('x')?;
            Some(if self.target.amd {
                format!("{symbol},amdgpu-flat-work-group-size=32,{threads}\n")
            } else {
                format!("{symbol},nvvm.maxntid={threads}\n{symbol},nvvm.minctasm={blocks}\n")
            })
        });
        attributes.collect()
    }

    fn optimize(&self, bitcode: &Path) -> PathBuf {
        let (bounds, optimized) = (self.scratch.join("bounds.csv"), self.scratch.join("optimized.bc"));
        fs::write(&bounds, self.bounds(bitcode)).expect("OUT_DIR is writable");
        let mut opt = self.tool("opt");
        // Inlining everything first spares each function an optimization of its own, before its arguments are constants.
        // The last two passes break up the arrays whose loops unrolled late.
        opt.args([
            "-force-attribute=alwaysinline",
            "-passes=forceattrs,always-inline,globaldce,default<O3>,function(sroa,instcombine<no-verify-fixpoint>)",
        ]);
        opt.arg(format!("-mcpu={}", self.target.cpu)).args(UNROLLING);
        opt.arg(format!("-forceattrs-csv-path={}", bounds.display()));
        run(opt.arg(bitcode).arg("-o").arg(&optimized));
        optimized
    }

    fn generate(&self, bitcode: &Path) {
        let image = self.image();
        let mut llc = self.tool("llc");
        llc.args(["-O3", &format!("-mcpu={}", self.target.cpu)]).arg(bitcode);
        if self.target.amd {
            let object = self.scratch.join("kernels.o");
            run(llc.arg("-filetype=obj").arg("-o").arg(&object));
            run(self
                .tool("rust-lld")
                .args(["-flavor", "gnu", "-shared", "--no-undefined"])
                .arg(object)
                .arg("-o")
                .arg(image));
        } else {
            run(llc.arg("-mattr=+ptx84").arg("-asm-verbose=false").arg("-o").arg(image));
        }
    }
}
