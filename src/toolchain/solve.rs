//! From a recipe's package specs to exact files.

use std::collections::BTreeSet;

use rattler_conda_types::{
    GenericVirtualPackage, MatchSpec, ParseStrictness, RepoDataRecord, Subdir,
};
use rattler_repodata_gateway::Gateway;
use rattler_solve::resolvo::Solver;
use rattler_solve::{SolverImpl, SolverTask};

use super::{Package, Pin, block_on, channel};
use crate::digest::Digest;
use crate::{Context, Error, Result, ResultExt, http};

pub(super) fn solve(host: &str, specs: BTreeSet<String>, context: &Context) -> Result<Pin> {
    let listed = specs.iter().cloned().collect::<Vec<_>>().join(", ");
    context
        .progress
        .note(&format!("solving the toolchain {listed} for {host}"));
    let records = block_on(records(host, &specs, context))
        .context(|| format!("cannot pin the toolchain {listed} for {host}"))?;
    let mut packages = records.iter().map(package).collect::<Result<Vec<_>>>()?;
    packages.sort();
    Ok(Pin {
        host: host.to_owned(),
        specs,
        packages,
    })
}

async fn records(
    host: &str,
    specs: &BTreeSet<String>,
    context: &Context,
) -> Result<Vec<RepoDataRecord>> {
    let subdir: Subdir = host
        .parse()
        .context(|| "`hosts` takes conda platforms, such as linux-64")?;
    let parse = |spec: &String| {
        MatchSpec::from_str(spec, ParseStrictness::Lenient)
            .context(|| format!("`{spec}` is not a package spec"))
    };
    let specs = specs.iter().map(parse).collect::<Result<Vec<_>>>()?;
    let gateway = Gateway::builder()
        .with_client(http::async_client()?)
        .with_cache_dir(context.cache.folder("toolchains/index")?)
        .finish();
    let query = gateway
        .query([channel()?], [subdir, Subdir::NoArch], specs.clone())
        .recursive(true);
    let found = query.await.context(|| "cannot read the channel's index")?;
    let task = SolverTask {
        specs,
        virtual_packages: virtual_packages(host),
        ..SolverTask::from_iter(&found.repodata)
    };
    Ok(Solver.solve(task).map_err(Error::invalid)?.records)
}

/// What the build machine is taken to offer: fixed and old, not detected, so that the lock does
/// not depend on who solved it and the binaries run on old systems.
fn virtual_packages(host: &str) -> Vec<GenericVirtualPackage> {
    let offered: &[(&str, &str)] = match host.split('-').next() {
        Some("linux") => &[("__unix", "0"), ("__linux", "4.18"), ("__glibc", "2.17")],
        Some("osx") => &[("__unix", "0"), ("__osx", "11.0")],
        _ => &[("__win", "10")],
    };
    let package = |(name, version): &(&str, &str)| GenericVirtualPackage {
        name: name.parse().expect("a valid name"),
        version: version.parse().expect("a valid version"),
        build_string: "0".parse().expect("a valid build string"),
    };
    offered.iter().map(package).collect()
}

fn package(record: &RepoDataRecord) -> Result<Package> {
    let file = record.identifier.to_string();
    let sha256 = record
        .package_record
        .sha256
        .ok_or_else(|| Error::invalid(format!("the channel gives no SHA-256 for {file}")))?;
    Ok(Package {
        subdir: record.package_record.subdir.clone(),
        file,
        sha256: Digest(sha256.into()),
    })
}
