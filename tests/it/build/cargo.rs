use std::path::Path;

use super::{add_optional_patch, append, set_over};
use crate::common::{Output, Sandbox};

const MANIFEST: &str = r#"
[package]
name = "hello"
version = "0.1.0"
edition = "2021"
[workspace]
[features]
loud = []
[dependencies]
mark = { version = "1", registry = "ours" }
"#;
const LOCK: &str = r#"version = 4
[[package]]
name = "hello"
version = "0.1.0"
dependencies = ["mark"]
[[package]]
name = "mark"
version = "1.0.0"
source = "registry+https://example.org/index"
"#;
const MAIN: &str = r#"const WORD: &str = "plain";
fn main() { println!("{WORD}{}", mark::mark(cfg!(feature = "loud"))); }
#[test]
fn has_no_space() { println!("tested {WORD}"); assert!(!WORD.contains(' ')); }
"#;

/// A crate with one third-party dependency, from a registry that the user's cargo settings name.
fn cargo_set() -> Sandbox {
    let sandbox = set_over(
        &[
            ("src/main.rs", MAIN),
            ("Cargo.toml", MANIFEST),
            ("Cargo.lock", LOCK),
        ],
        "kind = \"cargo\"\noutputs = [\"hello\"]\ndefault = true\n",
    );
    sandbox.write(
        "../home/vendor/mark/Cargo.toml",
        "[package]\nname = \"mark\"\nversion = \"1.0.0\"\nlicense = \"MIT/Apache-2.0\"\n",
    );
    sandbox.write(
        "../home/vendor/mark/src/lib.rs",
        "pub fn mark(loud: bool) -> char { assert!(std::hint::black_box(true)); if loud { '!' } else { '.' } }",
    );
    sandbox.write("../home/vendor/mark/LICENSE-MIT", "Terms.");
    sandbox.write(
        "../home/vendor/mark/.cargo-checksum.json",
        r#"{"files":{}}"#,
    );
    let settings = "registries.ours.index = \"https://example.org/index\"\nnet.offline = true\n\
         source.ours = { registry = \"https://example.org/index\", replace-with = \"vendor\" }\n\
         source.vendor.directory = \"vendor\"\nbuild.rustc-wrapper = \"no-such-program\"\n";
    sandbox.write("../home/.cargo/config.toml", settings);
    sandbox
}

/// Runs `lfpatch` with the cargo that built this test, which needs no rustup settings.
fn run(sandbox: &Sandbox, arguments: &[&str]) -> Output {
    let path = format!(
        "{}:{}",
        Path::new(env!("CARGO")).parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    sandbox.output(sandbox.command(arguments).env("PATH", path))
}

#[test]
fn dependencies_compile_once_and_no_tree_gets_anothers_binary() {
    let sandbox = cargo_set();
    sandbox.write(
        "recipes/loud.toml",
        "extends = \"cpu.toml\"\ncargo.features = [\"loud\"]",
    );
    assert_eq!(
        run(&sandbox, &["run", "-v"])
            .exits(0)
            .says("Compiling mark")
            .stdout,
        "patched.\n"
    );
    let steps: [(&[&str], &str); 4] = [
        (&["run", "-v", "--unpatched"], "plain.\n"),
        (&["run", "-v", "--target", "loud"], "patched!\n"),
        (
            &["test", "--unpatched", "--", "--", "--nocapture"],
            "tested plain\n",
        ),
        (&["test", "--", "--", "--nocapture"], "tested patched\n"),
    ];
    for (arguments, expected) in steps {
        let output = run(&sandbox, arguments)
            .exits(0)
            .says(expected)
            .says("Compiling hello");
        assert!(!output.stderr.contains("Compiling mark"), "{output}");
    }
    assert_eq!(
        run(&sandbox, &["run", "-v", "--unpatched"]).to_string(),
        "plain.\n"
    );

    let manifest = sandbox.read("base/Cargo.toml");
    add_optional_patch(
        &sandbox,
        "0002",
        &[(
            "Cargo.toml",
            &manifest,
            &format!("{manifest}[[bin]]\nname = \"other\"\npath = \"src/main.rs\"\n"),
        )],
    );
    run(&sandbox, &["build", "--with", "0002"])
        .exits(1)
        .says("the build made no `hello`");
}

#[cfg(unix)]
#[test]
fn what_cargo_cannot_see_compiles_the_trees_own_packages_again() {
    let script = r#"fn main() {
        let out = std::env::var("OUT_DIR").unwrap();
        for file in std::fs::read_dir("kernels").unwrap().flatten() {
            std::fs::copy(file.path(), format!("{out}/{}", file.file_name().to_str().unwrap())).unwrap();
        }
        let (count, size) = (std::fs::read_dir(out).unwrap().count(), std::fs::read("size").unwrap()[0]);
        println!("cargo:rerun-if-changed=build.rs\ncargo:rustc-env=SEEN={count} {}", size as char);
    }"#;
    let sandbox = cargo_set();
    let main = "mod link;\nfn main() { println!(\"{} {}\", env!(\"SEEN\"), link::NAME); }\n";
    sandbox.write("base/src/bin/seen/main.rs", main);
    sandbox.write("base/src/bin/seen/a.rs", "pub const NAME: char = 'a';");
    sandbox.write("base/src/bin/seen/b.rs", "pub const NAME: char = 'b';");
    sandbox.write("base/build.rs", script);
    sandbox.write("base/kernels/one.rs", "\n");
    sandbox.write("base/size", "s\n");
    sandbox.replace(
        "recipes/cpu.toml",
        "\"hello\"]",
        "\"seen\"]\ncargo.args = [\"--bin=seen\"]",
    );
    super::add_relinking_patch(&sandbox, "link", "src/bin/seen/link.rs", "a.rs", "b.rs");
    add_optional_patch(&sandbox, "more", &[("kernels/two.rs", "", "\n")]);
    add_optional_patch(&sandbox, "data", &[("size", "s\n", "l\n")]);
    assert_eq!(run(&sandbox, &["run", "--with=more"]).stdout, "2 s a\n");
    for (selection, printed, runs_script) in [
        ("--unpatched", "1 s a\n", true),
        ("--release=r1", "1 s a\n", false),
        ("--with=link", "1 s b\n", true),
        ("--with=data", "1 l a\n", true),
    ] {
        let output = run(&sandbox, &["run", "-v", selection]).exits(0);
        assert_eq!(output.stdout, printed, "{output}");
        assert_eq!(output.stderr.contains("Compiling hello"), runs_script);
        assert!(!output.stderr.contains("Compiling mark"), "{output}");
    }
}

#[test]
fn a_patch_to_a_vendored_crate_is_compiled() {
    let sandbox = cargo_set();
    fs_err::rename(sandbox.path("../home/vendor"), sandbox.path("base/vendor")).unwrap();
    fs_err::rename(sandbox.path("../home/.cargo"), sandbox.path("base/.cargo")).unwrap();
    sandbox.replace("base/.cargo/config.toml", "build.rustc-wrapper", "#");
    let path = "vendor/mark/src/lib.rs";
    let old = sandbox.read(&format!("base/{path}"));
    add_optional_patch(&sandbox, "ask", &[(path, &old, &old.replace("'.'", "'?'"))]);
    assert_eq!(run(&sandbox, &["run"]).exits(0).stdout, "patched.\n");
    assert_eq!(run(&sandbox, &["run", "--with=ask"]).stdout, "patched?\n");
}

#[test]
fn a_package_is_the_same_from_any_folder_and_credits_its_crates() {
    let package = |sandbox: Sandbox| {
        run(&sandbox, &["package"]).exits(0);
        let listing = sandbox.output(
            sandbox
                .program("tar")
                .args(["-tf", "dist/demo-1.2.0-cpu.tar.gz"]),
        );
        listing.says("demo-1.2.0-cpu/licenses/mark-1.0.0/LICENSE-MIT");
        let sbom: serde_json::Value =
            serde_json::from_str(&sandbox.read("dist/demo-1.2.0-cpu.cdx.json")).unwrap();
        assert_eq!(sbom["components"][0]["purl"], "pkg:cargo/mark@1.0.0");
        assert_eq!(
            sbom["components"][0]["licenses"][0]["expression"],
            "MIT OR Apache-2.0"
        );
        sandbox.read("dist/SHA256SUMS")
    };
    let second = cargo_set();
    // cargo itself would obey settings in any folder above the sources.
    second.write(".cargo/config.toml", "profile.release.opt-level = 0");
    assert_eq!(package(cargo_set()), package(second));
}

#[test]
fn a_compiler_error_is_shown() {
    let sandbox = cargo_set();
    sandbox.replace("patches/0001.patch", "\"patched\"", "patched");
    run(&sandbox, &["build", "--unlocked"])
        .exits(1)
        .says("cannot find value `patched`")
        .says("build/cpu/build.log");
}

#[test]
fn an_edit_to_the_file_that_the_compiler_names_outlives_clean() {
    let sandbox = cargo_set();
    run(&sandbox, &["build"]).exits(0);
    let mut files = sandbox.files("build/.work").into_keys();
    let main = files.find(|path| path.ends_with("src/main.rs")).unwrap();
    let main = format!("build/.work/{}", main.display());
    sandbox.write(&format!("{main}.generated"), "");
    let original = sandbox.read(&main);
    sandbox.write(&main, "mine");
    sandbox.run(&["clean"]).exits(2).says("src/main.rs");
    sandbox.write(&main, original);
    sandbox.ok(&["clean"]);
}

#[test]
fn the_trees_flags_and_the_recipes_all_reach_rustc() {
    let sandbox = cargo_set();
    sandbox.write(
        "base/.cargo/config.toml",
        "build.rustflags = [\"--cfg=tree\"]",
    );
    append(
        &sandbox,
        "recipes/cpu.toml",
        "env.RUSTFLAGS = \"--cfg=env\"\ncargo.rustflags = [\"--cfg=recipe\"]",
    );
    append(
        &sandbox,
        "base/src/main.rs",
        "const _: () = assert!(cfg!(all(tree, env, recipe)));\n",
    );
    run(&sandbox, &["build", "--unlocked", "--unpatched"]).exits(0);
}
