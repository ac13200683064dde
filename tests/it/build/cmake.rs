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

#[cfg(unix)]
#[test]
#[ignore = "needs cmake and ninja"]
fn what_ninja_cannot_see_reaches_the_binary_and_spares_other_objects() {
    let project = "cmake_minimum_required(VERSION 3.20)\nproject(hello C)\ninclude(extra.cmake OPTIONAL)\n\
        configure_file(same.in same.h)\n\
        add_custom_command(OUTPUT count.c COMMAND sh ${CMAKE_SOURCE_DIR}/count.sh ${CMAKE_SOURCE_DIR}/kernels)\n\
        add_executable(hello src/main.c src/other.c count.c ${made})\n\
        target_include_directories(hello PRIVATE ${CMAKE_BINARY_DIR} include)\n\
        target_compile_options(hello PRIVATE -g -gsplit-dwarf)\n\
        add_custom_command(TARGET hello POST_BUILD COMMAND mkdir -p sdk COMMAND cp same.h CMakeFiles/hello.dir/src/other.c.dwo sdk)\n";
    let main = "#include <stdio.h>\n#include \"word.h\"\n#if __has_include(\"extra.h\")\n#define WORD \"probed\"\n#endif\n\
        extern int count;\nint main(void) { printf(\"%s %d\\n\", WORD, count); }\n";
    let files = [
        ("include/a.h", "#define WORD \"plain\"\n"),
        ("include/b.h", "#define WORD \"linked\"\n"),
        ("word.in", "#define WORD \"generated\"\n"),
        ("old/word.h", "#define WORD \"copied\"\n"),
        ("same.in", "int other;\n"),
        ("src/main.c", main),
        ("src/other.c", "#include \"same.h\"\n"),
        (
            "count.sh",
            "echo \"int count = $(ls $1 | wc -l);\" > count.c\n",
        ),
        ("kernels/one", "\n"),
        ("CMakeLists.txt", project),
    ];
    let sandbox = set_over(&files, "kind = \"cmake\"\noutputs = [\"hello\"]\n");
    super::add_relinking_patch(&sandbox, "link", "include/word.h", "a.h", "b.h");
    let custom = "set(made ${CMAKE_BINARY_DIR}/word.h)\n\
        add_custom_command(OUTPUT ${made} COMMAND cp ${CMAKE_SOURCE_DIR}/word.in ${made})\n";
    for (id, path, text) in [
        (
            "configure",
            "extra.cmake",
            "configure_file(word.in word.h)\n",
        ),
        ("custom", "extra.cmake", custom),
        (
            "copy",
            "extra.cmake",
            "file(COPY old/word.h DESTINATION .)\n",
        ),
        ("broken", "extra.cmake", "message(FATAL_ERROR no)\n"),
        ("shadow", "src/word.h", "#define WORD \"shadow\"\n"),
        ("probe", "include/extra.h", "\n"),
        ("list", "kernels/two", "\n"),
    ] {
        add_optional_patch(&sandbox, id, &[(path, "", text)]);
    }
    sandbox.ok(&["build"]);
    sandbox.run(&["build", "--with=broken"]).exits(1);
    for (selection, printed) in [
        ("--with=configure", "generated 1\n"),
        ("--with=list", "patched 2\n"),
        ("--with=custom", "generated 1\n"),
        ("--unpatched", "plain 1\n"),
        ("--with=copy", "copied 1\n"),
        ("--with=probe", "probed 1\n"),
        ("--with=shadow", "shadow 1\n"),
    ] {
        let output = sandbox.ok(&["run", "-v", selection]);
        assert_eq!(output.stdout, printed, "{output}");
        assert!(!output.stderr.contains("other.c.o"), "{output}");
    }
    assert_eq!(sandbox.ok(&["run", "--with=link"]).stdout, "linked 1\n");
}
