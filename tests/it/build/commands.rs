//! What every kind of recipe does, shown with plain commands.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use super::{SCRIPT_RECIPE, add_optional_patch, append, script_set, set_over, was_cached};

#[test]
fn build_applies_first_and_leaves_the_binary_in_bin() {
    let sandbox = script_set();
    let built = sandbox.ok(&["build", "--target", "cpu", "--json"]).json();
    assert_eq!(sandbox.read("build/tree/word"), "patched\n");
    assert_eq!(
        built["artifacts"][0]["path"],
        "$TOP/work/build/cpu/bin/hello"
    );
    let digest = lfpatch::digest::Sha256::of(sandbox.read("build/cpu/bin/hello"));
    assert_eq!(built["artifacts"][0]["sha256"], digest.to_string());
    assert_eq!(
        sandbox.ok(&["run", "--", "-n", "a b"]).stdout,
        "patched -n a b\n"
    );
}

#[test]
fn each_selection_has_its_own_binary_and_is_built_once() {
    let sandbox = script_set();
    assert!(!was_cached(&sandbox.ok(&["build", "--json"])));
    assert!(!was_cached(&sandbox.ok(&[
        "build",
        "--json",
        "--unpatched"
    ])));
    assert!(sandbox.read("build/cpu/bin/hello").contains("patched"));
    assert!(was_cached(&sandbox.ok(&["build", "--json"])));
    assert!(was_cached(&sandbox.ok(&[
        "build",
        "--json",
        "--without",
        "0001"
    ])));
    assert_eq!(sandbox.ok(&["run", "--unpatched"]).stdout, "plain\n");
}

#[test]
fn a_damaged_binary_is_replaced() {
    let sandbox = script_set();
    sandbox.ok(&["build"]);
    sandbox.write("build/cpu/bin/hello", "damaged");
    assert_eq!(sandbox.ok(&["run"]).stdout, "patched\n");
    let cached = sandbox
        .files("build/.cache")
        .into_keys()
        .find(|path| path.ends_with("hello"))
        .unwrap();
    sandbox.write(&format!("build/.cache/{}", cached.display()), "damaged");
    assert!(!was_cached(&sandbox.ok(&["build", "--json"])));
    assert_eq!(sandbox.ok(&["run"]).stdout, "patched\n");
}

#[test]
fn only_what_can_change_a_binary_rebuilds_it() {
    let sandbox = script_set();
    sandbox.ok(&["build"]);
    append(
        &sandbox,
        "recipes/cpu.toml",
        "[tasks]\ntest = [[\"true\"]]\n",
    );
    sandbox.replace("patches/manifest.toml", "1.2.0", "1.3.0");
    assert!(was_cached(&sandbox.ok(&["build", "--json", "--unlocked"])));
    append(
        &sandbox,
        "recipes/cpu.toml",
        "[env]\nVERSION = \"{version}\"\n",
    );
    assert!(!was_cached(&sandbox.ok(&["build", "--json", "--unlocked"])));
    sandbox.replace("patches/manifest.toml", "1.3.0", "1.4.0");
    assert!(!was_cached(&sandbox.ok(&["build", "--json", "--unlocked"])));
}

#[test]
fn a_stale_lock_needs_unlocked() {
    let sandbox = script_set();
    sandbox.replace("patches/0001.patch", "+patched", "+edited");
    sandbox.run(&["build"]).exits(2);
    assert_eq!(sandbox.ok(&["run", "--unlocked"]).stdout, "edited\n");
    sandbox
        .run(&["package", "--unlocked"])
        .exits(2)
        .says("only made from what the lock records");
}

#[test]
fn the_environment_is_scrubbed_and_what_passes_is_in_the_key() {
    let recipe = r#"
        outputs = ["seen"]
        pass-env = ["WANTED_*"]
        env = { BUILD = "b{number}-{commit}" }
        commands.build = [["sh", "-c", "env > seen; git rev-parse HEAD >> seen 2>&1; true"]]
    "#;
    let sandbox = set_over(&[("word", "plain\n")], recipe);
    sandbox.git(".", &["init", "-q"]);
    sandbox.git(".", &["commit", "-q", "--allow-empty", "-m", "outer"]);
    sandbox
        .run(&["build"])
        .exits(2)
        .says("give the release a `number`");
    sandbox.replace(
        "patches/manifest.toml",
        "name = \"r1\"",
        "name = \"r1\"\nnumber = 77\ncommit = \"abc1234\"",
    );
    sandbox.ok(&["lock"]);
    let seen = |wanted| {
        let variables = [
            ("WANTED_A", wanted),
            ("CFLAGS", "-Oleak"),
            ("TZ", "Asia/Tokyo"),
            ("no_proxy", "example.org"),
        ];
        sandbox
            .output(sandbox.command(&["build"]).envs(variables))
            .exits(0);
        sandbox.read("build/cpu/bin/seen")
    };
    let first = seen("1");
    for expected in [
        "WANTED_A=1",
        "TZ=UTC",
        "SOURCE_DATE_EPOCH=315532800",
        "BUILD=b77-abc1234",
        "no_proxy=example.org",
        "not a git repository",
    ] {
        assert!(
            first.contains(expected),
            "{expected} is missing from {first}"
        );
    }
    assert!(
        !first.contains("-Oleak") && !first.contains("GIT_AUTHOR"),
        "{first}"
    );
    assert!(seen("2").contains("WANTED_A=2"));
}

#[test]
fn files_that_a_build_left_among_the_sources_are_not_reused() {
    let recipe =
        "outputs = [\"out\"]\ncommands.build = [[\"sh\", \"-c\", \"test -f out || cp word out\"]]";
    let sandbox = set_over(&[("word", "plain\n")], recipe);
    sandbox.ok(&["build", "--unpatched"]);
    sandbox.ok(&["build"]);
    assert_eq!(sandbox.read("build/cpu/bin/out"), "patched\n");
}

#[test]
fn folders_and_repositories_that_a_build_left_are_not_reused() {
    let recipe = r#"
        outputs = ["out"]
        commands.build = [["sh", "-ec", "mkdir obj .git obj/.git; ! test -d new || touch new/x.o; ls > out"]]
    "#;
    let sandbox = set_over(&[("word", "plain\n")], recipe);
    add_optional_patch(&sandbox, "new", &[("new/x", "", "\n")]);
    sandbox.ok(&["build", "--with=new"]);
    sandbox.ok(&["build"]);
    assert_eq!(sandbox.read("build/cpu/bin/out"), "obj\nout\nword\n");
}

#[test]
fn an_incremental_build_keeps_its_files_until_a_path_changes() {
    let recipe = r#"
        outputs = ["out"]
        commands.incremental = true
        commands.build = [["sh", "-c", "cat word >> seen; cat word >> {build}/seen; cat seen {build}/seen > out"]]
    "#;
    let sandbox = set_over(&[("word", "plain\n")], recipe);
    add_optional_patch(&sandbox, "new", &[("new", "", "\n")]);
    let seen = |selection| {
        let built = sandbox.ok(&["build", "--json", selection]).json();
        let path = built["artifacts"][0]["path"].as_str().unwrap();
        sandbox.read(&path.replace("$TOP/work/", ""))
    };
    assert_eq!(seen("--unpatched"), "plain\n".repeat(2));
    assert_eq!(seen("--release=r1"), "plain\npatched\n".repeat(2));
    assert_eq!(seen("--with=new"), "patched\n".repeat(2));
}

#[cfg(unix)]
#[test]
fn rustup_is_asked_for_a_version_only_after_what_it_goes_by_has_changed() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let recipe = "outputs = [\"out\"]\ncommands.build = [[\"sh\", \"-c\", \"rustc > out\"]]";
    let sandbox = set_over(&[("word", "plain\n")], recipe);
    let install = |file: &str, line: &str| {
        sandbox.write(file, format!("#!/bin/sh\n{line}\n"));
        fs_err::set_permissions(sandbox.path(file), PermissionsExt::from_mode(0o755)).unwrap();
    };
    let proxy = "cd $RUSTUP_HOME; echo $1 >> asked
        toolchains/${RUSTUP_TOOLCHAIN:-$(cat settings.toml)}/bin/rustc";
    install("tools/rustup", proxy);
    symlink("rustup", sandbox.path("tools/rustc")).unwrap();
    let build = |toolchain: &str, version: &str, is_asked: bool| {
        sandbox.write("rustup/asked", "");
        let mut command = sandbox.command(&["build"]);
        command
            .env("PATH", sandbox.path("tools:/usr/bin:/bin"))
            .env("RUSTUP_HOME", sandbox.path("rustup"))
            .env("RUSTUP_TOOLCHAIN", toolchain);
        sandbox.output(&mut command).exits(0);
        assert_eq!(sandbox.read("build/cpu/bin/out").trim(), version);
        assert_eq!(sandbox.read("rustup/asked").contains("--version"), is_asked);
    };
    install("rustup/toolchains/a/bin/rustc", "echo 1");
    install("rustup/toolchains/b/bin/rustc", "echo 2");
    sandbox.write("rustup/settings.toml", "a");
    build("", "1", true);
    build("", "1", false);
    build("b", "2", true);
    sandbox.write("rustup/settings.toml", "b");
    build("", "2", true);
    install("rustup/toolchains/b/bin/rustc", "echo 33");
    build("", "33", true);

    install("own/bin/rustc", "cat version");
    symlink("../../own", sandbox.path("rustup/toolchains/linked")).unwrap();
    for version in ["4", "5"] {
        sandbox.write("rustup/version", version);
        build("linked", version, true);
    }
}

#[cfg(unix)]
#[test]
fn another_version_of_a_program_that_the_build_runs_builds_again() {
    use std::os::unix::fs::PermissionsExt;
    let sandbox = set_over(
        &[("word", "plain\n"), ("make.sh", "rustc\n")],
        SCRIPT_RECIPE,
    );
    let tools = sandbox.path("tools");
    let path = format!("{}:/usr/bin:/bin", tools.display());
    // Like rustup's stand-ins, the program stays the same while its version changes.
    let stand_in = format!("#!/bin/sh\ncat {}/version\n", tools.display());
    for (program, command, keys) in [
        ("odd", "$CC", "env.CC = \"odd -std=c11\""),
        ("arm-gcc-12", "$CC", "env.CC = \"env arm-gcc-12\""),
        ("rustc", "sh make.sh", ""),
        ("cmake", "cmake", &format!("env.PATH = {path:?}")),
        ("generator", "generator", ""),
    ] {
        let build = format!("commands.build = [[\"sh\", \"-c\", \"{command} > out\"]]");
        sandbox.write(
            "recipes/cpu.toml",
            format!("outputs = [\"out\"]\n{build}\n{keys}"),
        );
        let file = format!("tools/{program}");
        sandbox.write(&file, &stand_in);
        fs_err::set_permissions(sandbox.path(&file), PermissionsExt::from_mode(0o755)).unwrap();
        for version in ["1", "22"] {
            match program {
                "generator" => sandbox.write(&file, format!("#!/bin/sh\nprintf {version}\n")),
                _ => sandbox.write("tools/version", version),
            }
            let mut command = sandbox.command(&["build"]);
            command.envs((program != "cmake").then_some(("PATH", &path)));
            sandbox.output(&mut command).exits(0);
            assert_eq!(sandbox.read("build/cpu/bin/out"), version, "{program}");
        }
        fs_err::remove_file(sandbox.path(&file)).unwrap();
    }
}

#[test]
fn the_configure_log_must_show_what_the_recipe_expects() {
    let recipe = "outputs = [\"word\"]\nconfigure-must-show = [\"patched\"]\n[commands]\nconfigure = [[\"cat\", \"word\"]]\nbuild = [[\"true\"]]";
    let sandbox = set_over(&[("word", "plain\n")], recipe);
    sandbox.ok(&["build"]);
    sandbox
        .run(&["build", "--unpatched"])
        .exits(1)
        .says("the configure log does not show `patched`");
}

#[test]
fn build_all_goes_on_past_a_failure() {
    let sandbox = script_set();
    sandbox.write(
        "recipes/broken.toml",
        "outputs = [\"x\"]\ncommands.build = [[\"sh\", \"-c\", \"echo no such luck; exit 4\"]]",
    );
    sandbox.write(
        "recipes/empty.toml",
        "outputs = [\"x\"]\ncommands.build = [[\"true\"]]",
    );
    let output = sandbox
        .run(&["build", "--all", "--json"])
        .exits(1)
        .says("2 of 3 targets failed: broken, empty")
        .says("the build made no `x`");
    assert_eq!(
        output.json()["targets"][0]["error"]["detail"],
        "no such luck"
    );
    assert_eq!(
        output.json()["artifacts"][0]["path"],
        "$TOP/work/build/cpu/bin/hello"
    );
    assert!(
        sandbox
            .read("build/broken/build.log")
            .contains("no such luck\n")
    );
}

#[test]
fn builds_of_several_selections_at_once_do_not_mix() {
    let sandbox = script_set();
    add_optional_patch(&sandbox, "0002", &[("word", "patched\n", "twice\n")]);
    let runs = [
        (&["run"][..], "patched\n"),
        (&["run", "--unpatched"], "plain\n"),
        (&["run", "--with", "0002"], "twice\n"),
        (&["run"], "patched\n"),
    ];
    std::thread::scope(|scope| {
        for (arguments, word) in runs {
            let sandbox = &sandbox;
            scope.spawn(move || assert_eq!(sandbox.ok(arguments).stdout, word));
        }
    });
}

#[test]
fn tasks_run_on_the_selected_tree() {
    let sandbox = script_set();
    sandbox.run(&["test"]).exits(2).says("has no task `test`");
    sandbox.write("recipes/cpu.toml", format!("{SCRIPT_RECIPE}[tasks]\ntest = [[\"grep\", \"patched\", \"word\"]]\nshow = [[\"{{build}}/hello\"]]\n"));
    sandbox.ok(&["test", "--json"]).json();
    sandbox
        .run(&["test", "--unpatched"])
        .exits(1)
        .says("task `test` failed");
    sandbox
        .ok(&["test", "--task", "show", "--", "{as-is}"])
        .says("patched {as-is}\n");
}

#[test]
fn run_ends_as_the_binary_does() {
    let sandbox = set_over(
        &[("word", "plain\n"), ("x", "#!/bin/sh\nexit $CODE\n")],
        "outputs = [\"y\"]\ncommands.build = [[\"install\", \"x\", \"y\"]]",
    );
    sandbox
        .output(sandbox.command(&["run"]).env("CODE", "7"))
        .exits(7);
    assert_eq!(
        sandbox
            .output(sandbox.command(&["run", "--json"]).env("CODE", "7"))
            .exits(1)
            .json()["code"],
        7
    );
    sandbox
        .run(&["run", "--bin", "z"])
        .exits(2)
        .says("its outputs are y");
}

#[test]
fn hand_edits_and_the_users_files_outlive_build_and_clean() {
    let sandbox = script_set();
    sandbox.ok(&["build", "--unpatched"]);
    sandbox.ok(&["build"]);
    sandbox.write("build/tree/word", "my work\n");
    sandbox.write("build/cpu/bin/model.gguf", "weights");
    assert_ne!(sandbox.run(&["build"]).code, Some(0));
    sandbox.run(&["clean"]).exits(2).says("has hand edits");
    assert_eq!(sandbox.read("build/tree/word"), "my work\n");
    sandbox.ok(&["clean", "--force"]);
    assert_eq!(
        Vec::from_iter(sandbox.files("build").into_keys()),
        [std::path::Path::new("cpu/bin/model.gguf")]
    );
    assert!(!was_cached(&sandbox.ok(&["build", "--json"])));
}

#[test]
fn clean_spares_a_repository_in_the_tree_and_other_builds_logs() {
    let sandbox = script_set();
    sandbox.ok(&["build"]);
    sandbox.write("build/mine/build.log", "my results\n");
    sandbox.commit("build/tree", "My work");
    sandbox.run(&["clean"]).exits(2).says(".git");
    sandbox.ok(&["clean", "--force"]);
    assert_eq!(
        Vec::from_iter(sandbox.files("build").into_keys()),
        [std::path::Path::new("mine/build.log")]
    );
}

#[test]
fn doctor_reports_with_or_without_a_set() {
    let sandbox = script_set();
    sandbox
        .ok(&["doctor"])
        .says("not built; the host's tools")
        .says("up to date");
    let tree = sandbox.ok(&["build", "--json"]).json()["targets"][0]["tree"].clone();
    sandbox.replace("patches/0001.patch", "+patched", "+edited");
    let report = sandbox.ok(&["doctor", "--json"]).json();
    assert_eq!(report["set"]["targets"][0]["built_from"], tree);
    assert!(report["set"]["lock_problem"].is_string(), "{report}");
    sandbox.write("base/word", "moved\n");
    sandbox
        .ok(&["doctor"])
        .says("does not apply")
        .says("target cpu");
    fs_err::remove_dir_all(sandbox.path("base")).unwrap();
    let mut at_home = sandbox.command(&["doctor", "--json"]);
    let report = sandbox.output(at_home.env("HOME", &sandbox.top));
    assert!(!report.says("~/work/base").stdout.contains("$TOP"));
    assert!(sandbox.ok(&["-C", "../home", "doctor", "--json"]).json()["set_problem"].is_object());
}

#[test]
fn completions_and_manual_pages_cover_the_commands_options() {
    let sandbox = crate::common::Sandbox::new();
    sandbox.ok(&["completions", "bash"]).says("--patches-only");
    sandbox.ok(&["man"]).says("lfpatch\\-build");
    sandbox.ok(&["man", "--out", "man"]);
    assert!(sandbox.read("man/lfpatch-verify.1").contains("rebuild"));
}

#[test]
fn a_compiler_that_outlives_a_killed_run_keeps_the_next_one_out() {
    let recipe = r#"
        outputs = ["out"]
        pass-env = ["GO"]
        commands.build = [["sh", "-c", "w=$(cat word); echo started; until [ -e $GO -o ! -e word ]; do sleep 0.02; done; echo $w > out"]]
    "#;
    let sandbox = set_over(&[("word", "plain\n")], recipe);
    let start_until = |arguments: &[&str], expected: &str| {
        let mut command = sandbox.command(arguments);
        let mut child = command
            .env("GO", sandbox.path("go"))
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap())
            .lines()
            .map(Result::unwrap);
        let line = lines.find(|line| line.starts_with("started") || line.starts_with("waiting"));
        assert!(line.unwrap().starts_with(expected));
        child
    };
    let mut killed = start_until(&["build", "-v", "--unpatched"], "started");
    killed.kill().unwrap();
    killed.wait().unwrap();
    let mut next = start_until(&["build", "-v"], "waiting");
    sandbox.write("go", "");
    assert!(next.wait().unwrap().success());
    assert_eq!(sandbox.read("build/cpu/bin/out"), "patched\n");
}

#[test]
fn sccache_is_used_where_configured_and_no_other_wrapper_is() {
    let recipe = "outputs = [\"seen\"]\ncommands.build = [[\"sh\", \"-c\", \"env > seen\"]]";
    let sandbox = set_over(&[("word", "plain\n")], recipe);
    let seen = |wrapper: &str| {
        sandbox.write(wrapper, "");
        sandbox.ok(&["clean"]);
        sandbox
            .output(
                sandbox
                    .command(&["build"])
                    .env("RUSTC_WRAPPER", sandbox.path(wrapper))
                    .env("SCCACHE_DIR", "there"),
            )
            .exits(0);
        sandbox.read("build/cpu/bin/seen")
    };
    let used = seen("sccache");
    assert!(
        used.contains("CMAKE_C_COMPILER_LAUNCHER=/") && used.contains("SCCACHE_DIR=there"),
        "{used}"
    );
    assert!(!seen("other").contains("RUSTC_WRAPPER"));
}
