//! A tiny engine with room for planted faults. It is a shell script that a recipe joins from parts,
//! and each patch adds a part.

use super::logits;
use crate::common::{Sandbox, diff};

const HEAD: &str = r#"#!/bin/sh
on() { eval "value=\${$1:-\${T_ALL:-1}}"; [ "$value" != 0 ]; }
text=hello logits=exact
"#;

const TAIL: &str = r#"case $1 in
text) echo "$text" ;;
check) [ "$text" = hello ] ;;
decode) cp "data/$logits" "$2" ;;
prefill) cp data/floor "$2" ;;
switches) for name in T_A T_B T_C T_D T_DIFF T_LOSSY; do on $name; echo "$name=$value"; done ;;
esac
"#;

const RECIPE: &str = r#"outputs = ["{build}/engine"]

[commands]
build = [["sh", "-c", "cat *.sh > {build}/engine && chmod +x {build}/engine && sh -n {build}/engine"]]

[[gate]]
name = "text"
command = ["{binary}", "text"]

[[gate]]
name = "logits"
compare = "logits"
command = ["{binary}", "decode", "{out}"]
floor = ["{binary}", "prefill", "{out}"]
inputs = ["data"]
"#;

/// The id, type and switch of each patch, and its code when it is sound.
const PATCHES: [(&str, &str, Option<&str>, &str); 7] = [
    ("1", "speed", Some("T_A"), "on T_A && :"),
    ("2", "fix", None, "text=$text"),
    (
        "3",
        "speed/diff",
        Some("T_DIFF"),
        "on T_DIFF && logits=near",
    ),
    ("4", "speed", Some("T_B"), "on T_B && :"),
    (
        "5",
        "speed/lossy",
        Some("T_LOSSY"),
        "on T_LOSSY && logits=lossy text=hullo",
    ),
    ("6", "speed", Some("T_C"), "on T_C && :"),
    ("7", "guard", Some("T_D"), "on T_D && :"),
];

/// The set, in which each of `faults` adds a line to the patch with that id.
pub fn set(faults: &[(&str, &str)]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("base/0.sh", HEAD);
    sandbox.write("base/9.sh", TAIL);
    sandbox.ok(&["init", "--base", "base", "--name", "planted"]);
    sandbox.edit_manifest("format = 1\n", "format = 1\nmaster-switch = \"T_ALL\"\n");
    for (id, kind, switch, sound) in PATCHES {
        let planted: String = faults
            .iter()
            .filter(|fault| fault.0 == id)
            .map(|fault| format!("{}\n", fault.1))
            .collect();
        sandbox.add_patch(
            id,
            diff(&format!("{id}.sh"), "", &format!("{sound}\n{planted}")),
            &format!("type = \"{kind}\"\n"),
        );
        if let Some(name) = switch {
            sandbox.extend_manifest(&format!(
                "[[switch]]\nname = \"{name}\"\npatch = \"{id}\"\noff = 0\ndefault = 1\n"
            ));
        }
    }
    for (name, noise) in [
        ("exact", 0.0),
        ("near", 0.03),
        ("floor", 0.04),
        ("lossy", 0.08),
        ("far", 0.5),
    ] {
        sandbox.write(&format!("data/{name}"), logits::file(&logits::rows(noise)));
    }
    sandbox.write(RECIPE_PATH, RECIPE);
    sandbox.ok(&["lock"]);
    sandbox
}

pub const RECIPE_PATH: &str = "recipes/cpu.toml";

/// Garbage when two switches are on and a third is off, so that the defaults, all off and each
/// switch alone are fine.
pub const TWO_SWITCHES: (&str, &str) = (
    "6",
    "on T_A && on T_C && ! on T_LOSSY && text=garbage logits=far",
);
