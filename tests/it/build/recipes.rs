use lfpatch::recipe::{Recipe, Variables};

use crate::common::Sandbox;

fn load(files: &[(&str, &str)], target: Option<&str>) -> lfpatch::Result<Recipe> {
    let sandbox = Sandbox::new();
    for (name, text) in files {
        sandbox.write(&format!("recipes/{name}.toml"), text);
    }
    Recipe::find(&sandbox.path(""), target)
}

const CARGO: &str = "kind = \"cargo\"\noutputs = [\"a\"]\n";

#[test]
fn tables_merge_and_lists_replace() {
    let shared = format!("{CARGO}default = true\n[cargo]\npackage = \"p\"\nfeatures = [\"x\"]");
    let recipe = load(
        &[
            ("cpu", &shared),
            ("gpu", "extends = \"cpu.toml\"\ncargo.features = [\"y\"]"),
        ],
        Some("gpu"),
    )
    .unwrap();
    assert_eq!(
        (
            recipe.cargo.package.unwrap(),
            recipe.cargo.features,
            recipe.default
        ),
        ("p".into(), vec!["y".into()], false)
    );
}

#[test]
fn a_recipe_saved_on_windows_reads_the_same() {
    let text = format!("\u{feff}{}", CARGO.replace('\n', "\r\n"));
    assert_eq!(load(&[("cpu", &text)], None).unwrap().outputs, ["a"]);
}

#[test]
fn mistakes_are_named() {
    let refusals: [(&[(&str, &str)], &str); 9] = [
        (&[], "no recipe"),
        (&[("a", CARGO), ("b", CARGO)], "name a target"),
        (
            &[("a", "extends = \"s/b.toml\""), ("s/b", "\n\noutptus = []")],
            "recipes/s/b.toml:3: unknown field `outptus`",
        ),
        (&[("a", "extends = \"a.toml\"")], "goes in a circle"),
        (
            &[("a", "extends = \"b.toml\"")],
            "recipes/b.toml does not exist",
        ),
        (
            &[("a", "outputs = [\"a\"]\ncmake.targets = [\"a\"]")],
            "[cmake] needs `kind = \"cmake\"`",
        ),
        (
            &[("a", "outputs = [\"a\"]\ncommands.build = [[]]")],
            "a command is an empty list",
        ),
        (
            &[("a", "triple = \"arm\"")],
            "recipes/a.toml:1: `arm` is not a",
        ),
        (&[("tree", CARGO)], "cannot be called `tree`"),
    ];
    for (files, expected) in refusals {
        let error = load(files, None).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn placeholders_expand_once_and_leave_other_braces_alone() {
    let variables = Variables::default()
        .with("source", "/{build}")
        .with("build", "out");
    assert_eq!(
        variables
            .expand("{source} {{source}} ${source} {A} {} {a,b} é{")
            .unwrap(),
        "/{build} {source} ${source} {A} {} {a,b} é{"
    );
    assert!(
        variables
            .expand("{sorce}")
            .unwrap_err()
            .message()
            .contains("unknown placeholder {sorce}")
    );
}

#[test]
fn the_bundled_recipes_load() {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    assert_eq!(Recipe::find(root, None).unwrap().target, "cpu");
    for recipe in Recipe::all(root).unwrap() {
        assert_eq!(
            recipe.cargo.features,
            Vec::from_iter(recipe.gpu),
            "{}",
            recipe.target
        );
    }
}

#[test]
fn a_value_stays_text_in_a_line_for_a_shell() {
    let (sandbox, value) = (
        crate::common::Sandbox::new(),
        r#"a  'b' "c" $HOME `d` \ *;"#,
    );
    let variables = lfpatch::recipe::Variables::default().with("x", value);
    for words in [
        &["sh", "-c", "printf %s {x}"][..],
        &["/bin/sh", "-ec", "printf %s '{x}'"],
        &["env", "sh", "-o", "errexit", "-c", r#"printf %s "{x}""#],
        &["sh", "-c", r#": \' "it's"; printf %s "$(printf %s {x})""#],
        &["sh", "-c", "# it's\nprintf %s {x}"],
        &["sh", "-c", r#"printf %s "$0""#, "{x}"],
        &["printf", "%s", "{x}"],
        &["sh", "-c", "tr -d '\\n' <<E\n{x}\nE"],
        &["sh", "-c", ": <<A; tr -d '\\n' <<-'B'\nit's\nA\n\t{x}\n\tB"],
        &["sh", "-c", ": <<\\E\n\"\nE\n: $((1 << 2))\nprintf %s {x}"],
        &["sh", "-c", "tr -d '\\n' <<E\n$(printf %s {x})\nE"],
        &[
            "sh",
            "-c",
            r#"printf %s "$(case a in a) printf %s "{x}";; esac)""#,
        ],
        &[
            "sh",
            "-c",
            r#"printf %s "$(case a in (b) ;; a) ;; esac; : case a){x}""#,
        ],
    ] {
        let words = Vec::from_iter(words.iter().map(ToString::to_string));
        let words = variables.expand_command(&words).unwrap();
        let output = sandbox.output(sandbox.program(&words[0]).args(&words[1..]));
        assert_eq!(output.stdout, value, "{words:?}");
    }
}

#[test]
fn a_value_that_shells_may_read_differently_is_refused() {
    let sandbox = crate::common::Sandbox::new();
    for line in [
        r#"printf %s "${X:-"{x}"}""#,
        r#"printf %s "${X:-{x}}""#,
        r#"printf %s "`printf %s {x}`""#,
    ] {
        let expand = |value| {
            let variables = lfpatch::recipe::Variables::default().with("x", value);
            variables.expand_command(&["sh", "-c", line].map(String::from))
        };
        let words = expand("a  0.1~rc1").unwrap();
        let output = sandbox.output(sandbox.program("sh").args(&words[1..]));
        assert_eq!(output.stdout, "a  0.1~rc1", "{line}");
        let error = expand("$a").unwrap_err();
        assert!(error.message().contains("{x} holds '$'"));
    }
}
