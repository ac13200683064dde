use std::collections::BTreeSet;

use lfpatch::package::ci::WORKFLOW_PATH;

use super::{append, script_set};
use crate::common::Sandbox;

const ODD: &str = "it's \"${{ github.token }}\" $(id)";

fn add_releases(sandbox: &Sandbox, numbers: std::ops::Range<usize>) {
    let releases: String = numbers
        .map(|number| format!("[[release]]\nname = \"r{number}\"\nbase = {{ path = \"base\" }}\n"))
        .collect();
    append(sandbox, "patches/manifest.toml", &releases);
}

fn jobs(sandbox: &Sandbox, arguments: &[&str]) -> Vec<String> {
    let matrix = sandbox.ok(&[&["ci"], arguments].concat()).json();
    let name = |job: &serde_json::Value| {
        ["release", "target", "shard"]
            .map(|key| job[key].as_str().unwrap())
            .join(" ")
    };
    matrix["include"]
        .as_array()
        .unwrap()
        .iter()
        .map(name)
        .collect()
}

#[test]
fn shards_shrink_to_keep_the_matrix_within_its_limit() {
    let sandbox = script_set();
    append(
        &sandbox,
        "recipes/cpu.toml",
        "[ci]\nshards = 3\n[[gate]]\nname = \"output\"\ncommand = [\"{binary}\"]\n",
    );
    sandbox.write(
        "recipes/gpu.toml",
        "extends = \"cpu.toml\"\ngpu = \"sm_90\"",
    );
    assert_eq!(
        jobs(&sandbox, &[]),
        ["r1 cpu 1/3", "r1 cpu 2/3", "r1 cpu 3/3", "r1 gpu 1/1"]
    );
    add_releases(&sandbox, 2..81);
    let all = jobs(&sandbox, &[]);
    assert_eq!(
        (BTreeSet::from_iter(&all).len(), all[1].as_str()),
        (240, "r1 cpu 2/2")
    );
    add_releases(&sandbox, 81..130);
    sandbox
        .run(&["ci"])
        .exits(2)
        .says("need 258 jobs, and a matrix holds 256");
    assert_eq!(
        jobs(&sandbox, &["--release", "r9", "--target", "gpu"]),
        ["r9 gpu 1/1"]
    );
}

fn oddly_named_set() -> Sandbox {
    let sandbox = script_set();
    for name in ["\"demo\"", "\"r1\""] {
        sandbox.replace("patches/manifest.toml", name, &format!("{ODD:?}"));
    }
    fs_err::rename(
        sandbox.path("recipes/cpu.toml"),
        sandbox.path(format!("recipes/{ODD}.toml")),
    )
    .unwrap();
    sandbox.ok(&["lock"]);
    sandbox
}

#[test]
fn names_stay_text() {
    let sandbox = oddly_named_set();
    assert_eq!(jobs(&sandbox, &[]), [format!("{ODD} {ODD} 1/1")]);
    sandbox.run(&["ci", "--check"]).exits(1);
    sandbox.ok(&["ci", "--write"]);
    sandbox.ok(&["ci", "--check"]);
    assert!(!sandbox.read(WORKFLOW_PATH).contains("$(id)"));
    sandbox.ok(&[
        "package",
        &format!("--release={ODD}"),
        &format!("--target={ODD}"),
    ]);
    sandbox
        .output(
            sandbox
                .program("sh")
                .args(["-c", "cd dist && sha256sum -c --strict SHA256SUMS"]),
        )
        .exits(0)
        .says(".cdx.json: OK");
}

#[test]
#[ignore = "needs actionlint"]
fn actionlint_accepts_the_workflows() {
    let sandbox = oddly_named_set();
    sandbox.ok(&["ci", "--write"]);
    let ours = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(WORKFLOW_PATH);
    sandbox
        .output(sandbox.program("actionlint").arg(WORKFLOW_PATH).arg(ours))
        .exits(0);
}

#[test]
fn the_workflow_goes_where_github_reads_it_and_replaces_no_other() {
    let sandbox = script_set();
    sandbox.write(WORKFLOW_PATH, "name: mine\n");
    sandbox.run(&["ci", "--write"]).exits(2);
    assert_eq!(sandbox.read(WORKFLOW_PATH), "name: mine\n");

    sandbox.git("..", &["init", "-q"]);
    sandbox.ok(&["ci", "--write"]);
    sandbox.ok(&["ci", "--check"]);
    let workflow = sandbox.read("../.github/workflows/lfpatch-work.yml");
    for line in [
        "    working-directory: ./work\n",
        "path: work/dist\n",
        " work/dist/*\n",
    ] {
        assert!(workflow.contains(line), "{line}");
    }
}

#[test]
fn sets_in_folders_of_like_names_have_a_workflow_each() {
    let sandbox = script_set();
    let copy = "mkdir -p x/y x-y; for set in x/y x-y; do cp -r base patches recipes $set; done";
    sandbox
        .output(sandbox.program("sh").args(["-ec", copy]))
        .exits(0);
    sandbox.git(".", &["init", "-q"]);
    sandbox.ok(&["-C", "x/y", "ci", "--write"]);
    sandbox.ok(&["-C", "x-y", "ci", "--write"]);
    sandbox.ok(&["-C", "x/y", "ci", "--check"]);
}

#[test]
fn a_set_that_git_ignores_is_no_part_of_the_repository_around_it() {
    let sandbox = script_set();
    sandbox.write("../.gitignore", "work/\n");
    sandbox.git("..", &["init", "-q"]);
    sandbox.git("..", &["commit", "-q", "--allow-empty", "-m", "Other"]);
    sandbox.git("..", &["tag", "v99"]);
    sandbox.ok(&["ci", "--write"]);
    assert!(sandbox.path(WORKFLOW_PATH).is_file());
    assert!(!sandbox.path("../.github").exists());
    sandbox.ok(&["package"]);

    sandbox.git(".", &["add", "-f", "patches"]);
    sandbox.ok(&["ci", "--write"]);
    assert!(sandbox.path("../.github").exists());
    sandbox.run(&["package"]).exits(2).says("the tag v99");
}
