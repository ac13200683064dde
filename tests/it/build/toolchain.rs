//! Toolchains from a conda channel on the loopback interface.

use std::collections::BTreeMap;
use std::io::Cursor;
use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex};

use lfpatch::digest::Sha256;
use lfpatch::toolchain::CHANNEL_VARIABLE;
use rattler_conda_types::Subdir;
use rattler_conda_types::compression_level::CompressionLevel;
use rattler_package_streaming::write::write_conda_package;
use serde_json::{Value, json};

use super::{after, script_set, was_cached};
use crate::common::{Output, Reply, Sandbox, serve};

#[derive(Clone, Copy, Default)]
enum Fault {
    #[default]
    None,
    Offline,
    Interrupted,
    Altered,
}

#[derive(Default)]
struct Channel {
    packages: BTreeMap<String, (Value, Vec<u8>)>,
    fault: Fault,
}

impl Channel {
    fn reply(&self, target: &str) -> Reply {
        let (subdir, file) = target.rsplit_once('/').unwrap();
        match (self.fault, self.packages.get(file)) {
            (Fault::Offline, _) => Reply::NotFound,
            (_, None) if file == "repodata.json" => {
                let listed = self.packages.iter().filter(|_| subdir.ends_with("noarch"));
                let records: BTreeMap<_, _> =
                    listed.map(|(file, (record, _))| (file, record)).collect();
                Reply::Body(
                    json!({ "packages": {}, "packages.conda": records })
                        .to_string()
                        .into(),
                )
            }
            (_, None) => Reply::NotFound,
            (Fault::None, Some((_, bytes))) => Reply::Body(bytes.clone()),
            (Fault::Interrupted, Some((_, bytes))) => Reply::Interrupted(bytes.clone()),
            (Fault::Altered, Some((_, bytes))) => Reply::Body([bytes, &b"!"[..]].concat()),
        }
    }
}

struct Fixture {
    sandbox: Sandbox,
    channel: Arc<Mutex<Channel>>,
    url: String,
}

impl Fixture {
    /// A set whose recipe runs the program `greet` from the package of that name.
    fn new() -> Self {
        let sandbox = script_set();
        let host = Subdir::current().unwrap();
        let recipe = format!(
            "outputs = [\"out\"]\ncommands.build = [[\"sh\", \"-c\", \"greet > out\"]]\n[toolchain]\npackages = [\"greet\"]\nhosts = [\"{host}\"]\n"
        );
        sandbox.write("recipes/cpu.toml", recipe);
        let channel = Arc::new(Mutex::new(Channel::default()));
        let served = channel.clone();
        let url = serve(move |target, _| served.lock().unwrap().reply(target)) + "/channel";
        let fixture = Self {
            sandbox,
            channel,
            url,
        };
        fixture.publish(
            "greeting",
            "1",
            &[],
            "etc/conda/activate.d/greeting.sh",
            "export GREETING=hello\n",
        );
        fixture.publish_greet("1");
        fixture
    }

    fn publish_greet(&self, version: &str) {
        let padding = "#\n".repeat(100_000);
        self.publish(
            "greet",
            version,
            &["greeting"],
            "bin/greet",
            &format!("#!/bin/sh\necho $GREETING from {version}\n{padding}"),
        );
    }

    /// Adds a package of one file, which its list of files calls `path`.
    fn publish(&self, name: &str, version: &str, depends: &[&str], path: &str, text: &str) {
        let mut record = json!({ "name": name, "version": version, "build": "0", "build_number": 0, "depends": depends, "subdir": "noarch" });
        let listed =
            json!({ "paths_version": 1, "paths": [{ "_path": path, "path_type": "hardlink" }] });
        let folder = Sandbox::new();
        let files = [
            ("info/index.json", record.to_string()),
            ("info/paths.json", listed.to_string()),
            (path.trim_start_matches("../"), text.into()),
        ];
        let paths = files.map(|(path, text)| {
            folder.write(path, text);
            fs_err::set_permissions(folder.path(path), PermissionsExt::from_mode(0o755)).unwrap();
            folder.path(path)
        });
        let (stem, mut bytes) = (format!("{name}-{version}-0"), Cursor::new(Vec::new()));
        write_conda_package(
            &mut bytes,
            &folder.path(""),
            &paths,
            CompressionLevel::Lowest,
            None,
            &stem,
            None,
            None,
        )
        .unwrap();
        record["sha256"] = json!(Sha256::of(bytes.get_ref()));
        self.channel
            .lock()
            .unwrap()
            .packages
            .insert(format!("{stem}.conda"), (record, bytes.into_inner()));
    }

    fn set_fault(&self, fault: Fault) {
        self.channel.lock().unwrap().fault = fault;
    }

    fn run(&self, arguments: &[&str]) -> Output {
        self.run_after("true", arguments)
    }

    fn run_after(&self, setup: &str, arguments: &[&str]) -> Output {
        self.sandbox
            .output(after(&self.sandbox, setup, arguments).env(CHANNEL_VARIABLE, &self.url))
    }

    #[track_caller]
    fn builds(&self, arguments: &[&str], expected: &str) {
        self.run(&[&["build"], arguments].concat()).exits(0);
        assert_eq!(self.sandbox.read("build/cpu/bin/out"), expected);
    }
}

#[test]
fn the_lock_pins_packages_until_it_is_told_to_update() {
    let fixture = Fixture::new();
    fixture
        .run(&["build"])
        .exits(2)
        .says("the lock pins no toolchain");
    fixture.run(&["lock"]).exits(0);
    let lock = fixture.sandbox.read("patches/manifest.lock");
    assert!(
        lock.contains("noarch/greeting-1-0.conda") && !lock.contains("127.0.0.1"),
        "{lock}"
    );

    fixture.publish_greet("2");
    fixture.run(&["lock"]).exits(0);
    fixture.builds(&[], "hello from 1\n");
    fixture.run(&["lock", "--update-toolchain"]).exits(0);
    fixture.builds(&[], "hello from 2\n");

    fixture.set_fault(Fault::Offline);
    fixture.run(&["clean"]).exits(0);
    fixture.run(&["lock"]).exits(0);
    assert!(!was_cached(&fixture.run(&["build", "--json"]).exits(0)));
    fixture.run(&["doctor"]).says(", installed)");
    fixture.run(&["clean", "--cache"]).exits(0);
    fixture.run(&["doctor"]).says("not installed)");
}

#[test]
fn unlocked_solves_once_and_leaves_the_lock_alone() {
    let fixture = Fixture::new();
    let lock = fixture.sandbox.read("patches/manifest.lock");
    fixture.builds(&["--unlocked"], "hello from 1\n");
    fixture.set_fault(Fault::Offline);
    fixture.builds(&["--unlocked"], "hello from 1\n");
    assert_eq!(fixture.sandbox.read("patches/manifest.lock"), lock);
}

#[test]
fn a_package_that_does_not_exist_is_named() {
    let fixture = Fixture::new();
    fixture
        .sandbox
        .replace("recipes/cpu.toml", "[\"greet\"]", "[\"greet=9\"]");
    fixture
        .run(&["lock"])
        .exits(2)
        .says("cannot pin the toolchain greet=9");
}

#[test]
fn bad_downloads_and_failed_writes_leave_the_cache_usable() {
    let fixture = Fixture::new();
    fixture.run(&["lock"]).exits(0);
    fixture.set_fault(Fault::Altered);
    fixture.run(&["build"]).exits(2).says("its SHA-256 is");
    fixture.set_fault(Fault::Interrupted);
    fixture.run(&["build"]).exits(2).says("cannot download");
    fixture.set_fault(Fault::None);
    // A limit on the size of files fails a write half way, as a full disk does.
    fixture
        .run_after("trap '' XFSZ; ulimit -f 64", &["build"])
        .exits(2)
        .says("cannot unpack greet-1-0.conda")
        .says("File too large");
    fixture.builds(&[], "hello from 1\n");
}

#[test]
fn a_package_cannot_write_outside_its_folder() {
    let fixture = Fixture::new();
    fixture.publish("greet", "2", &[], "../escaped", "text");
    fixture.run(&["lock"]).exits(0);
    fixture
        .run(&["build"])
        .exits(2)
        .says("its entry ../escaped points outside its folder");
    assert!(
        !fixture
            .sandbox
            .top
            .join("cache/toolchains/escaped")
            .exists()
    );
    fixture
        .sandbox
        .replace("recipes/cpu.toml", "[\"greet\"]", "[\"greet=1\"]");
    fixture.run(&["lock"]).exits(0);
    fixture.builds(&[], "hello from 1\n");
}
