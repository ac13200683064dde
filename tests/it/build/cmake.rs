use super::{add_optional_patch, set_over};

const PROJECT: &str = r#"cmake_minimum_required(VERSION 3.20)
project(hello C)
option(LOUD "" OFF)
message(STATUS "build number ${NUMBER}")
file(GLOB parts parts/*.c)
add_library(parts SHARED ${parts})
add_executable(hello main.c)
target_link_libraries(hello parts)
target_compile_definitions(hello PRIVATE LOUD=$<BOOL:${LOUD}>)
file(STRINGS WORD word)
target_compile_definitions(parts PRIVATE ${word})
enable_testing()
add_test(NAME runs COMMAND hello)
"#;
const MAIN: &str = "#include <stdio.h>\nconst char *word(void);\nint main(void) { printf(\"%s%s %s\\n\", word(), LOUD ? \"!\" : \".\", __FILE__); }\n";
const EXTRA: &str = "#include <stdio.h>\n__attribute__((constructor)) static void extra(void) { puts(\"extra\"); }\n";
const RECIPE: &str = r#"
kind = "cmake"
outputs = ["hello", "libparts.so*"]
configure-must-show = ["build number 7"]
cmake.options = { NUMBER = 7, CMAKE_C_FLAGS = "-Wall" }
package.smoke = [["hello"]]
"#;

#[test]
#[ignore = "needs cmake and ninja"]
fn cmake_follows_every_change_and_compiles_only_what_it_affects() {
    let files = [
        (
            "parts/word.c",
            "const char *word(void) { return \"plain\"; }\n",
        ),
        ("main.c", MAIN),
        ("WORD", "UNUSED\n"),
        ("CMakeLists.txt", PROJECT),
    ];
    let sandbox = set_over(&files, RECIPE);
    add_optional_patch(&sandbox, "glob", &[("parts/extra.c", "", EXTRA)]);
    add_optional_patch(
        &sandbox,
        "loud",
        &[("CMakeLists.txt", PROJECT, &PROJECT.replace("OFF", "ON"))],
    );
    add_optional_patch(&sandbox, "read", &[("WORD", "UNUSED\n", "OTHER\n")]);
    let steps: [(&[&str], &str, &[&str]); 6] = [
        (&[], "patched.", &["main.c", "word.c"]),
        (&["--with", "read"], "patched.", &["word.c"]),
        (&["--unpatched"], "plain.", &["word.c"]),
        (
            &["--with", "glob"],
            "extra\npatched.",
            &["extra.c", "word.c"],
        ),
        (&["--with", "loud"], "patched!", &["main.c"]),
        (&[], "patched.", &[]),
    ];
    for (selection, printed, expected) in steps {
        let output = sandbox.ok(&[&["run", "-v"], selection].concat());
        assert_eq!(
            output.stdout,
            format!("{printed} /lfpatch-work/src/main.c\n")
        );
        let objects = output
            .stderr
            .lines()
            .filter(|line| line.contains("Building C object"));
        let mut compiled: Vec<_> = objects
            .map(|line| line.rsplit('/').next().unwrap().trim_end_matches(".o"))
            .collect();
        compiled.sort();
        assert_eq!(compiled, expected, "{output}");
    }
    sandbox.ok(&["test"]).says("100% tests passed");
    sandbox.ok(&["package"]);
    sandbox.ok(&["verify", "--rebuild", "dist/demo-1.2.0-cpu.tar.gz"]);

    sandbox.replace("recipes/cpu.toml", ", \"libparts.so*\"", "");
    sandbox
        .run(&["package"])
        .exits(1)
        .says("hello needs libparts.so, which is not in the archive");
    sandbox.replace("recipes/cpu.toml", "NUMBER = 7, ", "");
    sandbox
        .run(&["build"])
        .exits(1)
        .says("does not show `build number 7`");
}
