//! The switch model, as `explain` and `SWITCHES.md` show it.

use lfpatch::set::Set;
use lfpatch::switch::Condition;

use super::{set_with, typical_set};
use crate::common::{Output, Sandbox};

fn explain(sandbox: &Sandbox, arguments: &[&str], env: &[(&str, &str)]) -> Output {
    sandbox.output(
        sandbox
            .command(&[&["explain"], arguments].concat())
            .envs(env.iter().copied()),
    )
}

#[test]
fn each_value_comes_with_its_reason() {
    let sandbox = typical_set();
    let linux = |arguments: &[&str], env| {
        explain(&sandbox, &[&["--os", "linux"], arguments].concat(), env)
            .exits(0)
            .to_string()
    };
    insta::assert_snapshot!(
        [
            linux(&["-t", "gfx1201"], &[]),
            linux(
                &["-t", "cpu", "--", "-m", "x"],
                &[("LF_MMVK", "1"), ("LF_BLAS", "")]
            ),
            linux(
                &["--gpu", "gfx1201,gfx1151", "--", "--spec-type=draft"],
                &[]
            ),
            linux(&["-t", "sm_90"], &[("LF_ALL", "0"), ("LF_BLAS", "fp8")]),
        ]
        .join("\n")
    );
    let windows = explain(
        &sandbox,
        &["--json", "-t", "gfx1151", "--os", "windows"],
        &[],
    )
    .json();
    assert_eq!(windows["switches"]["LF_MMVK"]["value"], "1");
    assert_eq!(
        windows["switches"]["LF_MMVK"]["why"],
        "default, since the OS is windows"
    );
}

#[test]
fn bad_values_are_errors() {
    let sandbox = typical_set();
    for (name, value, message) in [
        ("LF_BLAS", "FP8", "it takes fp8, f16, 0"),
        ("LF_BLAS", "f16\r", r#"LF_BLAS="f16\r""#),
        ("LF_KEEP", "257", "a whole number from 0 to 256"),
        ("LF_KEEP", "1.5", "a whole number"),
        ("LF_ALL", "off", "it takes 0, 1"),
        (
            "LF_BLAS",
            "f16",
            "LF_ALIGN=1 is not supported when LF_BLAS is f16",
        ),
    ] {
        explain(&sandbox, &["-t", "sm_90"], &[(name, value)])
            .exits(2)
            .says(message);
    }
}

#[test]
fn old_absent_and_misspelt_names_are_warnings() {
    let env = [
        "LF_GEMM",
        "LF_TURBO",
        "LF_BALS",
        "lf_blas",
        "LF_ALIGN",
        "LC_MESSAGES",
        "LC_ALL",
    ]
    .map(|name| (name, "1"));
    let output = explain(&typical_set(), &["-t", "cpu", "--without", "al"], &env).exits(0);
    insta::assert_snapshot!(output.stderr, @r"
    warning: LF_ALIGN does not exist in this release and selection of patches
    warning: LF_BALS is not a switch; did you mean LF_BLAS?
    warning: LF_GEMM is now called LF_BLAS
    warning: LF_TURBO was removed: it is always on
    warning: lf_blas is not a switch; did you mean LF_BLAS?
    ");
}

#[test]
fn numbers_compare_by_value() {
    let sandbox = set_with(
        "",
        "[[switch]]\nname = \"L\"\nkind = \"float\"\nmin = 0.1\nmax = 1\noff = [0, 1]\n",
    );
    for (value, active) in [("0.0", false), ("1.00", false), ("0.5", true)] {
        assert_eq!(
            explain(&sandbox, &["--json"], &[("L", value)])
                .exits(0)
                .json()["switches"]["L"]["active"],
            active
        );
    }
    for value in ["0.05", "nan"] {
        explain(&sandbox, &[], &[("L", value)]).exits(2);
    }
}

#[test]
fn a_wrong_declaration_is_refused_with_its_line() {
    let sandbox = set_with(
        "master-switch = \"ALL\"",
        "[[switch]]\nname = \"B\"\noff = 0\nmatters-when = { switch = { A = \"on\" } }\n",
    );
    for (keys, message) in [
        ("off = 0\npatch = \"zz\"", "no patch has the id `zz`"),
        ("off = 2", "`2` is not a value of A"),
        ("", "needs `off` or `default`"),
        ("off = 0\nmin = 1", "need a `kind`"),
        (
            "off = 0\nrenamed-from = [\"ALL\"]",
            "ALL is the master switch",
        ),
        (
            "off = 0\nrenamed-from = [\"A B\"]",
            "not the name of an environment variable",
        ),
        (
            "off = 0\ndefault = [{ when = { gpu = \"*\" }, value = 1 }]",
            "must have no `when`",
        ),
        (
            "off = 0\ndefault = [{ when = { gpus = \"*\" }, value = 1 }]",
            "unknown field `gpus`",
        ),
        (
            "off = 0\nmatters-when = { switch = { C = 1 } }",
            "there is no switch C",
        ),
        (
            "off = 0\nmatters-when = { switch = { B = 7 } }",
            "`7` is not a value of B",
        ),
        (
            "off = 0\nmatters-when = { switch = { B = 1 } }",
            "depends on itself",
        ),
        (
            "off = 0\n[[switch]]\nname = \"A\"\noff = 0",
            "declared twice",
        ),
    ] {
        let text = format!("{}\n[[switch]]\nname = \"A\"\n{keys}\n", sandbox.manifest());
        let error = Set::with_manifest(&sandbox.path(""), &sandbox.context(), text)
            .err()
            .expect(keys)
            .to_string();
        assert!(
            error.starts_with("patches/manifest.toml:") && error.contains(message),
            "{error}"
        );
    }
}

#[test]
fn the_reference_keeps_text_as_text() {
    let sandbox = typical_set();
    let set = Set::open(&sandbox.path(""), &sandbox.context()).unwrap();
    insta::assert_snapshot!(lfpatch::switch::reference::markdown(&set).unwrap());
}

#[test]
fn an_argument_is_found_through_a_shells_signs_but_not_within_a_list() {
    for (wanted, word, is_given) in [
        ("--type a", "--type=a", true),
        ("--type a", "x '--type' \"a\";y", true),
        ("--type a", "x --type \\\n a", true),
        ("--type a", "--type ab", false),
        ("--type a", "--type a,b", false),
        ("--type a,b", "--type=a,b", true),
        ("--type a,b", "--type a b", false),
    ] {
        let condition: Condition = toml::from_str(&format!("argument = {wanted:?}")).unwrap();
        assert_eq!(condition.is_given(&[word.into()]), is_given, "{word}");
    }
}
