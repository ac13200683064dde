//! Remembers what rustup's `rustc` says of its version. Asking takes longer than all the rest of a
//! build with nothing to do.

use std::path::Path;

use super::environment::Environment;
use super::identity::looks;
use crate::cache::Cache;
use crate::digest::Sha256;
use crate::files;

/// The answer of `ask`, which runs `program` in the root folder. It is asked again once anything
/// that rustup goes by has changed, and every time if `program` is not rustup's.
pub(super) fn remembered(
    cache: &Cache,
    program: &Path,
    environment: &Environment,
    ask: impl FnOnce() -> Option<String>,
) -> Option<String> {
    let Some(before) = state(program, environment) else {
        return ask();
    };
    let path = cache.root().join(format!("toolchains/{before}.json"));
    files::load(&path).ok().flatten().or_else(|| {
        let answer = ask()?;
        if state(program, environment) == Some(before) {
            // A failure only costs the next run its time.
            let _ = files::replace(&path, &serde_json::to_vec(&answer).ok()?);
        }
        Some(answer)
    })
}

/// `None` if a toolchain may lie where rustup does not manage it, as a linked one does.
fn state(program: &Path, environment: &Environment) -> Option<Sha256> {
    let executable = |name| format!("{name}{}", std::env::consts::EXE_SUFFIX);
    // Its stand-ins are links to rustup itself, hard or symbolic. A version manager's shims lead elsewhere.
    let rustup = fs_err::canonicalize(program.with_file_name(executable("rustup"))).ok()?;
    (rustup.file_stem()? == "rustup").then_some(())?;
    let [own, rustup] = [program, &rustup].map(|path| {
        let metadata = path.metadata().ok()?;
        Some((metadata.len(), metadata.modified().ok()?))
    });
    let chosen = environment.get("RUSTUP_TOOLCHAIN");
    let overrides = ["/rust-toolchain", "/rust-toolchain.toml", "/etc/rustup"];
    if own? != rustup?
        || chosen.is_some_and(|name| Path::new(name).components().count() > 1)
        || overrides.iter().any(|path| Path::new(path).exists())
    {
        return None;
    }
    let home = Path::new(environment.get("RUSTUP_HOME")?);
    let settings = fs_err::read_to_string(home.join("settings.toml")).ok()?;
    let toolchains = fs_err::canonicalize(home.join("toolchains")).ok()?;
    let mut compilers = Vec::new();
    for entry in fs_err::read_dir(&toolchains).ok()? {
        let named = entry.ok()?.path();
        let real = fs_err::canonicalize(&named).ok()?;
        real.starts_with(&toolchains).then_some(())?;
        compilers.push((named, looks(&real.join("bin").join(executable("rustc")))));
    }
    compilers.sort();
    let state = (program, own, environment, settings, compilers);
    Some(Sha256::of(format!("{state:?}")))
}
