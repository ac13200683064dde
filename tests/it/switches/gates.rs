//! `matrix --run` on the engine with planted faults.

use serde_json::Value;

use super::planted::{self, RECIPE_PATH, TWO_SWITCHES};
use crate::common::Sandbox;

fn run(sandbox: &Sandbox, arguments: &[&str], code: i32) -> Value {
    sandbox
        .run(&[&["matrix", "--run", "--json"], arguments].concat())
        .exits(code)
        .json()
}

fn rows(report: &Value) -> &[Value] {
    report["rows"].as_array().unwrap()
}

fn failed(report: &Value) -> Vec<&str> {
    rows(report)
        .iter()
        .filter(|row| row["status"] == "fail")
        .map(|row| row["name"].as_str().unwrap())
        .collect()
}

fn cached(report: &Value) -> Vec<bool> {
    let verdicts = rows(report)
        .iter()
        .flat_map(|row| row["gates"].as_array().unwrap());
    verdicts.map(|verdict| verdict["cached"] == true).collect()
}

#[test]
fn a_sound_set_passes_each_row_at_its_own_tolerance() {
    let sandbox = planted::set(&[]);
    let report = run(&sandbox, &[], 0);
    assert!(rows(&report).len() > 14 && rows(&report).iter().all(|row| row["status"] == "pass"));
    assert_ne!(report["engine"]["tree"], report["base"]["tree"]);
    let some = [
        "matrix",
        "--run",
        "--row=all-off",
        "--row=alone:T_A=1",
        "--row=alone:T_DIFF=1",
        "--row=defaults",
    ];
    insta::assert_snapshot!(sandbox.ok(&some).stdout);
}

#[test]
fn a_fault_that_needs_two_switches_is_caught() {
    let report = run(&planted::set(&[TWO_SWITCHES]), &[], 1);
    let failed = failed(&report);
    assert!(
        !failed.is_empty()
            && failed.iter().all(|name| ["flip:", "pairs:", "exact:"]
                .iter()
                .any(|part| name.starts_with(part))),
        "{failed:?}"
    );
}

#[test]
fn a_fault_that_only_the_pairwise_rows_reach_is_caught() {
    let sandbox = planted::set(&[("6", "on T_A && on T_C && logits=far")]);
    let manifest = sandbox.manifest().replace("default = 1", "default = 0");
    sandbox.write("patches/manifest.toml", manifest);
    sandbox.replace("base/0.sh", "T_ALL:-1", "T_ALL:-0");
    sandbox.ok(&["lock"]);
    let report = run(&sandbox, &[], 1);
    assert!(
        !failed(&report).is_empty()
            && failed(&report)
                .iter()
                .all(|name| name.starts_with("pairs:") || name.starts_with("exact:"))
    );
}

#[test]
fn a_lossy_switch_does_not_excuse_what_two_speed_switches_do_together() {
    let report = run(
        &planted::set(&[("7", "on T_A && on T_D && text=hullo")]),
        &[],
        1,
    );
    assert!(
        failed(&report)
            .iter()
            .any(|name| name.starts_with("exact:")),
        "{report}"
    );
}

#[test]
fn an_engines_listing_must_agree_with_explain() {
    let sandbox = planted::set(&[]);
    sandbox.replace(
        RECIPE_PATH,
        "\"text\"]",
        "\"switches\"]\ncompare = \"switches\"",
    );
    let arguments = ["matrix", "--run", "--gate=text"];
    sandbox.ok(&arguments);
    sandbox.edit_manifest("default = 1", "default = 0");
    sandbox.edit_manifest("name = \"T_B\"", "name = \"T_E\"");
    sandbox.run(&arguments).exits(1).says(
        "the engine has T_A=1, and `explain` 0; the engine lacks T_E; the manifest lacks T_B",
    );
}

#[test]
fn a_speed_patch_may_not_change_the_output_at_all() {
    for (fault, message) in [
        (
            "on T_B && text=hellO",
            r#"must be identical, but line 1 has "hellO" for the base's "hello""#,
        ),
        ("on T_B && logits=near", "must be identical, but KLD is"),
        (
            "on T_B && { echo out of memory >&2; exit 3; }",
            "exit status: 3: out of memory",
        ),
    ] {
        planted::set(&[("4", fault)])
            .run(&["matrix", "--run"])
            .exits(1)
            .says(message)
            .says("alone:T_B=1 is T_ALL=0 T_B=1");
    }
}

#[test]
fn a_lossy_patch_is_held_to_the_manifests_budget() {
    let sandbox = planted::set(&[("5", "on T_LOSSY && logits=far")]);
    let report = run(&sandbox, &[], 1);
    assert!(
        failed(&report).contains(&"alone:T_LOSSY=1")
            && !failed(&report).contains(&"flip:T_LOSSY=0")
    );
    sandbox.extend_manifest("[tolerance.default]\nkld = 0.5\ntop-agreement = 1.0\n");
    sandbox
        .run(&["matrix", "--run"])
        .exits(1)
        .says("≤ budget")
        .says("< 100.0%");
    sandbox.edit_manifest("top-agreement = 1.0", "top-agreement = 0.5");
    run(&sandbox, &[], 0);
}

#[test]
fn a_sloppy_base_cannot_widen_the_noise_floor() {
    let sandbox = planted::set(&[("3", "on T_DIFF && logits=lossy")]);
    fs_err::copy(sandbox.path("data/far"), sandbox.path("data/floor")).unwrap();
    sandbox
        .run(&["matrix", "--run", "--row=alone:T_DIFF=1"])
        .exits(1)
        .says("> noise floor 1.00e-3");
}

#[test]
fn all_off_must_equal_the_build_with_only_switchless_patches() {
    assert!(failed(&run(&planted::set(&[("4", "logits=near")]), &[], 1)).contains(&"all-off"));
    run(&planted::set(&[("2", "text=fixed")]), &["--row=all-off"], 0);
}

#[test]
fn the_base_keeps_what_a_switchless_patch_depends_on() {
    let sandbox = planted::set(&[("1", "on T_A && text=wrong")]);
    sandbox.edit_manifest("type = \"fix\"", "type = \"fix\"\ncontext = [\"1\"]");
    sandbox
        .ok(&["matrix", "--run", "--row=all-off"])
        .says("the base keeps patch 1");
    run(&sandbox, &["--row=alone:T_A=1"], 1);
}

#[test]
fn results_are_cached_until_a_binary_library_input_or_gate_changes() {
    let sandbox = planted::set(&[]);
    let built = run(&sandbox, &["--row=all-off"], 0);
    for role in ["engine", "base"] {
        let path = built[role]["binary"]
            .as_str()
            .unwrap()
            .replace("$TOP", sandbox.top.to_str().unwrap());
        fs_err::create_dir(sandbox.path(role.to_uppercase())).unwrap();
        fs_err::copy(path, sandbox.path(role.to_uppercase()).join("engine")).unwrap();
    }
    sandbox.replace(RECIPE_PATH, "cat *.sh", "exit 1; ");
    let arguments = [
        "--row=defaults",
        "--binary=ENGINE/engine",
        "--base-binary=BASE/engine",
    ];
    let again = || cached(&run(&sandbox, &arguments, 0));
    assert_eq!([again(), again()], [[false; 2], [true; 2]]);
    sandbox.write("data/new", "");
    assert_eq!(again(), [true, false]);
    sandbox.replace(RECIPE_PATH, "\"text\"]", "\"text\", \"more\"]");
    assert_eq!(again(), [false, true]);
    for path in ["ENGINE/engine", "BASE/engine", "ENGINE/libggml.so.0"] {
        let old = fs_err::read_to_string(sandbox.path(path)).unwrap_or_default();
        sandbox.write(path, old + "\n");
        assert_eq!(again(), [false; 2], "{path}");
    }
    sandbox.write("elsewhere", "");
    std::os::unix::fs::symlink("../elsewhere", sandbox.path("ENGINE/libcuda.so")).unwrap();
    again();
    sandbox.write("elsewhere", "changed");
    assert_eq!(again(), [false; 2]);
    // Files that only a shell would find in the command.
    for (word, path) in [
        ("cat <prompt.txt|wc", "prompt.txt"),
        ("{bin}/other -v", "ENGINE/other"),
        ("cd '{bin}'", "ENGINE/third"),
    ] {
        sandbox.replace(RECIPE_PATH, "\"more\"", &format!("\"more\", {word:?}"));
        sandbox.write(path, "");
        again();
        sandbox.write(path, "changed");
        assert_eq!(again(), [false, true], "{path}");
    }
    assert_eq!(
        cached(&run(
            &sandbox,
            &[&arguments[..], &["--no-cache"]].concat(),
            0
        )),
        [false; 2]
    );
}

#[test]
fn no_cached_pass_outlives_a_change_to_what_a_gate_reads() {
    let sandbox = planted::set(&[]);
    let recipe = sandbox.read(RECIPE_PATH);
    sandbox.write("gate.sh", "\"$1\" text; cat d/m");
    let is_cached = || cached(&run(&sandbox, &["--row=all-off", "--gate=text"], 0))[0];
    let declare =
        |keys: &str| sandbox.write(RECIPE_PATH, recipe.replace(r#"["{binary}", "text"]"#, keys));
    for (keys, path, is_known) in [
        (
            r#"["sh", "-c", "{binary} text 'my m' 2>&1 | sort"]"#,
            "my m",
            true,
        ),
        ("[\"{binary}\", \"text\"]\nenv.MODEL = \"d/m\"", "d/m", true),
        (r#"["{binary}", "text", "-fd/m"]"#, "d/m", true),
        (
            r#"["{binary}", "text", "m-00001-of-00002.gguf"]"#,
            "m-00002-of-00002.gguf",
            true,
        ),
        (r#"["{binary}", "text", "d"]"#, "d/m", false),
        (r#"["sh", "-c", "{binary} text d/*"]"#, "d/m", false),
        (r#"["sh", "-c", "cd d && {binary} text m"]"#, "d/m", false),
        (r#"["sh", "gate.sh", "{binary}"]"#, "d/m", false),
    ] {
        declare(keys);
        sandbox.write(path, "");
        assert_eq!([is_cached(), is_cached()], [false, is_known], "{keys}");
        if is_known {
            sandbox.write(path, "changed");
            assert!(!is_cached(), "{keys}");
        }
    }
    declare("[\"{binary}\", \"text\", \"d\"]\ninputs = [\"d\"]");
    assert_eq!([is_cached(), is_cached()], [false, true]);
    fs_err::rename(sandbox.path("d/m"), sandbox.path("d/n")).unwrap();
    assert!(!is_cached());
}

#[test]
fn a_switch_stays_when_upstream_takes_its_patch() {
    let sandbox = planted::set(&[]);
    sandbox.write("base/1.sh", "on T_A && :\n");
    sandbox.edit_manifest(
        "file = \"1.patch\"",
        "file = \"1.patch\"\nupstream = \"r1..\"",
    );
    sandbox.ok(&["lock"]);
    let explained = sandbox.ok(&["explain", "--json"]).json();
    assert_eq!(explained["switches"]["T_A"]["value"], "1");
    let report = run(&sandbox, &["--row=alone:T_A=1"], 0);
    assert_eq!(report["warnings"], serde_json::json!([]));
}

#[test]
fn rows_share_a_pass_where_they_differ_only_in_switches_that_need_another_argument() {
    let sandbox = planted::set(&[]);
    let condition = "patch = \"1\"\nmatters-when = { argument = \"text\" }\n";
    sandbox.edit_manifest("patch = \"1\"\n", condition);
    let rows = ["--row=defaults", "--row=flip:T_A=0", "--row=flip:T_B=0"];
    // Each row has the gates `text` and `logits`.
    assert_eq!(
        cached(&run(&sandbox, &rows, 0)),
        [false, false, false, true, false, false]
    );
    let anew = run(&sandbox, &[&rows[..], &["--no-cache"]].concat(), 0);
    assert_eq!(cached(&anew), [false; 6]);
}

#[test]
fn a_switch_that_a_gate_ignores_neither_runs_it_again_nor_excuses_a_change() {
    let sandbox = planted::set(&[]);
    let recipe = sandbox.read(RECIPE_PATH);
    let ignore = |names: &str| {
        let keys = format!("name = \"logits\"\nignores = [{names}]\n");
        sandbox.write(RECIPE_PATH, recipe.replace("name = \"logits\"\n", &keys));
    };
    let rows = ["--row=all-off", "--row=alone:T_A=1", "--gate=logits"];
    ignore("\"T_A*\"");
    let report = run(&sandbox, &rows, 0);
    assert_eq!(cached(&report), [false, true]);
    assert_eq!(report["warnings"][0], "every gate ignores T_A");

    ignore("\"T_DIFF\"");
    run(&sandbox, &["--row=alone:T_DIFF=1"], 1);

    ignore("\"T_X*\"");
    let refusal = sandbox.run(&["matrix", "--run"]).stderr;
    assert!(refusal.contains("it ignores T_X*, and there is no such switch"));
}

#[test]
fn the_callers_variables_do_not_reach_a_gate() {
    let sandbox = planted::set(&[("4", "text=${TEXT:-$text}")]);
    let mut command = sandbox.command(&["matrix", "--run", "--row=all-off"]);
    sandbox
        .output(command.env("T_LOSSY", "1").env("TEXT", "other"))
        .exits(0);
    sandbox.replace(
        RECIPE_PATH,
        "name = \"text\"",
        "name = \"text\"\npass-env = [\"T*\"]",
    );
    sandbox.output(&mut command).exits(1).says(r#"has "other""#);
}

#[test]
fn a_row_that_cannot_run_is_named_and_fails_unless_allowed() {
    let sandbox = planted::set(&[(
        "4",
        "[ \"$T_ALL$T_B\" = 01 ] && { echo needs fp8 >&2; exit 77; }",
    )]);
    sandbox
        .run(&["matrix", "--run"])
        .exits(1)
        .says("needs fp8")
        .says("these rows were skipped: alone:T_B=1\n");
    run(&sandbox, &["--allow-skip=defaults"], 1);
    run(&sandbox, &["--allow-skip=alone:T_B=1"], 0);

    let lossy = ["matrix", "--run", "--row=alone:T_LOSSY=1"];
    sandbox
        .run(&[&lossy[..], &["--gate=text"]].concat())
        .exits(1)
        .says("no `logits` gate");
    sandbox.replace(RECIPE_PATH, "[\"data\"]", "[\"data\", \"model.gguf\"]");
    sandbox
        .run(&lossy)
        .exits(1)
        .says("the input model.gguf is missing");
    sandbox.ok(&[&lossy[..], &["--allow-skip"]].concat());
    sandbox.replace(
        RECIPE_PATH,
        "inputs =",
        "prepare = [\"touch\", \"model.gguf\"]\ninputs =",
    );
    sandbox.ok(&lossy);
}

#[test]
fn a_gate_that_could_not_fail_or_not_pass_says_so() {
    let sandbox = planted::set(&[]);
    let recipe = sandbox.read(RECIPE_PATH);
    for (command, code, message) in [
        (r#"["{binary}", "nothing"]"#, 1, "its output is empty"),
        (
            r#"["sh", "-c", "echo $$", "{binary}"]"#,
            1,
            "the base's own output changes",
        ),
        (
            r#"["{binary}", "text", "{out}"]"#,
            1,
            "it did not write {out}",
        ),
        (r#"["echo", "text"]"#, 2, "must run {binary}"),
        (
            r#"["{binary}", "{model}"]"#,
            2,
            "unknown placeholder {model}",
        ),
        (
            "[\"{binary}\", \"text\"]\nenv = { T_A = \"1\" }",
            2,
            "sets the switch T_A",
        ),
        (
            "[\"{binary}\", \"text\"]\ntolerance = \"big\"",
            2,
            "no [tolerance.big]",
        ),
        (
            "[\"sh\", \"-c\", \"exec sleep 60\", \"{binary}\"]\ncompare = \"exit\"\ntimeout = 0",
            1,
            "no result after",
        ),
    ] {
        sandbox.write(
            RECIPE_PATH,
            recipe.replace(r#"["{binary}", "text"]"#, command),
        );
        sandbox
            .run(&["matrix", "--run", "--row=all-off"])
            .exits(code)
            .says(message);
    }
}

#[test]
fn a_timeout_ends_all_that_the_command_started() {
    let sandbox = planted::set(&[]);
    sandbox
        .output(sandbox.program("mkfifo").arg("pipe"))
        .exits(0);
    let path = sandbox.path("pipe");
    // The pipe ends when its last writer does.
    let reader = std::thread::spawn(|| fs_err::read_to_string(path).unwrap());
    let command = r#"["sh", "-c", "(sleep 20; echo survived) >pipe & wait", "{binary}"]"#;
    let gate = format!("{command}\ncompare = \"exit\"\ntimeout = 1");
    sandbox.replace(RECIPE_PATH, r#"["{binary}", "text"]"#, &gate);
    sandbox
        .run(&["matrix", "--run", "--row=all-off", "--gate=text"])
        .exits(1)
        .says("no result after");
    assert_eq!(reader.join().unwrap(), "");
}

#[test]
fn markdown_and_junit_keep_an_engines_words_as_text() {
    let sandbox = planted::set(&[("4", "on T_B && { echo '<a> | \"b\" & c' >&2; exit 1; }")]);
    sandbox.write("out/junit.xml", "");
    std::os::unix::fs::symlink("out/junit.xml", sandbox.path("link.xml")).unwrap();
    let arguments = [
        "matrix",
        "--run",
        "--row=all-off",
        "--row=alone:T_B=1",
        "--gate=text",
        "--junit",
        "link.xml",
        "--markdown",
    ];
    sandbox
        .run(&arguments)
        .exits(1)
        .says(r#"| `alone:T_B=1` | text | FAIL | exit status: 1: \<a\> \| "b" \& c |"#);
    let junit = sandbox.read("out/junit.xml");
    assert!(
        junit.contains(r#"<testsuite name="alone:T_B=1" tests="1" failures="1""#),
        "{junit}"
    );
    assert!(junit.contains(r#"<failure message="exit status: 1: &#60;a&#62; | &#34;b&#34; &#38; c">T_ALL=0 T_B=1</failure>"#), "{junit}");
}

#[test]
fn only_a_logits_gate_that_a_switch_affects_can_pass_its_changed_output() {
    let sandbox = planted::set(&[]);
    let recipe = sandbox.read(RECIPE_PATH);
    for keys in ["", "compare = \"logits\"\nignores = [\"T_LOSSY\"]"] {
        let gate = format!(
            "[[gate]]\nname = 'other'\ncommand = ['sh', '-c', 'cat data/exact', '{{binary}}']\n{keys}"
        );
        sandbox.write(RECIPE_PATH, recipe.clone() + &gate);
        let arguments = ["--row=alone:T_LOSSY=1", "--gate=text", "--gate=other"];
        assert_eq!(rows(&run(&sandbox, &arguments, 1))[0]["status"], "skip");
    }
}

#[test]
fn a_gate_reaches_the_engine_through_any_shell_line_script_or_variable() {
    let sandbox = planted::set(&[("1", "on T_A && text=wrong")]);
    let condition = "patch = \"1\"\nmatters-when = { argument = \"text\" }\n";
    sandbox.edit_manifest("patch = \"1\"\n", condition);
    sandbox.write("gate.sh", "\"$ENGINE\" text");
    let recipe = sandbox.read(RECIPE_PATH);
    fs_err::rename(sandbox.path(""), sandbox.top.join("my set")).unwrap();
    std::os::unix::fs::symlink("my set", sandbox.top.join("work")).unwrap();
    for command in [
        r#"["sh", "-c", "{binary} 'text' | sha256sum"]"#,
        r#"["sh", "-c", "{binary} text>{out}"]"#,
        "['sh', 'gate.sh', '{binary}']\nenv.ENGINE = '{binary}'",
    ] {
        sandbox.write(
            RECIPE_PATH,
            recipe.replace(r#"["{binary}", "text"]"#, command),
        );
        let arguments = ["--row=all-off", "--row=alone:T_A=1", "--gate=text"];
        assert_eq!(failed(&run(&sandbox, &arguments, 1)), ["alone:T_A=1"]);
    }
}

#[test]
fn a_script_measures_a_switch_that_needs_an_argument_if_its_logits_differ() {
    let sandbox = planted::set(&[]);
    let condition = "patch = \"5\"\nmatters-when = { argument = \"text\" }\n";
    sandbox.edit_manifest("patch = \"5\"\n", condition);
    let (direct, script) = (r#""{binary}", "decode""#, r#""sh", "gate.sh", "{binary}""#);
    sandbox.replace(RECIPE_PATH, direct, script);
    let row = "--row=alone:T_LOSSY=1";
    sandbox.write("gate.sh", "\"$1\" decode \"$2\" text");
    run(&sandbox, &[row], 0);
    assert_eq!(
        run(&sandbox, &[row, "--gate=logits"], 0)["warnings"],
        serde_json::json!([])
    );
    sandbox.write("gate.sh", "cp data/exact \"$2\"");
    assert_eq!(rows(&run(&sandbox, &[row], 1))[0]["status"], "skip");
}
