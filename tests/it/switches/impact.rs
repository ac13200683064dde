//! What `impact` finds in each language, and the command.

use lfpatch::impact::Impact;
use proptest::prelude::*;

use crate::common::{Sandbox, diff, tree};

const HEADER: &str = r#"#ifndef API_H
#define API_H
#ifdef SHARED
#  define API __attribute__((visibility("default")))
#  define DEPRECATED(func, hint) func __attribute__((deprecated(hint)))
#else
#  define API
#  define DEPRECATED(func, hint) func
#endif
#define LIMIT 16
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#ifdef __cplusplus
extern "C" {
#endif
struct context;
typedef int32_t token;
typedef bool (*callback)(float progress);
enum mode { MODE_A, MODE_B, MODE_LAST = 9 };
typedef struct { int count; float * data; void (*done)(void); } batch;
struct cpu_params { int threads; };
API struct context * open(const char * path);
DEPRECATED(API void close(struct context * c, int how), "use free, not close");
#ifdef __cplusplus
}
#endif
#endif
"#;

const SOURCE: &str = r#"namespace kv {
template <typename T = int> class cache : public base<decltype(T())> {
public:
    cache(int size) : size_{size} { text = R"(a } brace)"; }
    int get(int index) const;
    bool operator<(const cache & other) const { return size_ < other.size_; }
    enum class state { empty, full };
private:
    int size_ = 1'000;
    std::map<int, std::vector<T>> cells;
};
}
INSTANTIATE_CACHE(float)
extern INSTANTIATE_CACHE(half);
template struct kv::cache<long>;
void fill(std::array<int, 2> shape = {1, 2}, struct cell * to = nullptr) { int local; }
#if defined(WIDE)
static int sum(long a) {
#else
static int sum(int a) {
#endif
    return a + '}';
}
#if 0
void dead( {
#endif
static __global__ void __launch_bounds__(32, 1) kernel(float * __restrict__ x) { run<<<1, 2>>>(x); }
static const int table[] = { 1, 2 };
"#;

const RUST: &str = r#"pub const LIMIT: usize = 16;
#[derive(Clone)]
pub struct Cache<T> { pub size: usize, cells: Vec<T> }
pub enum Mode { A, B(u8) }
impl<T> Cache<T> {
    pub fn get(&self, index: usize) -> &str { "// text" }
}
pub trait Device { fn run(&self); }
mod inner { macro_rules! twice { ($x:expr) => { $x * 2 }; } }
"#;

const CMAKE: &str = r#"option(USE_GPU "use the (GPU) # too" OFF)
set(ARCH "native" CACHE STRING "which")
set(LOCAL 1)
if ((A AND B) OR C)
  ADD_LIBRARY(ggml-base STATIC a.c)
endif()
#[[ add_executable(hidden b.c)
]]
"#;

const FILES: [(&str, &str); 5] = [
    ("api.h", HEADER),
    ("api.c", HEADER),
    ("kv.cu", SOURCE),
    ("lib.rs", RUST),
    ("CMakeLists.txt", CMAKE),
];

fn between(path: &str, old: &str, new: &str) -> Vec<String> {
    let impact = Impact::between(&tree(&[(path, old)]), &tree(&[(path, new)]), &[], &[]).unwrap();
    let changes = impact.changes.iter().map(|change| {
        format!(
            "{} {} {}: {}",
            change.change.label(),
            change.kind.label(),
            change.symbol,
            change.detail()
        )
    });
    changes
        .chain(impact.notes.iter().map(|note| note.note.clone()))
        .collect()
}

#[test]
fn every_declaration_is_found() {
    assert_eq!(between("api.c", "", HEADER), between("api.h", "", HEADER));
    insta::assert_snapshot!(
        FILES[1..]
            .iter()
            .map(|(path, text)| between(path, "", text).join("\n") + "\n\n")
            .collect::<String>()
    );
}

#[test]
fn an_edit_shows_as_just_what_it_changed() {
    let edits = [
        (0, "LIMIT 16", "LIMIT 32"),
        (0, "#else", "#define LIMIT 16\n#else"),
        (
            0,
            "API struct context * open(const char * path)",
            "DEPRECATED(API struct context * open(const char * path), \"no\")",
        ),
        (2, "= {1, 2}, struct", "= {1, 3}, struct"),
        (0, "MAX(a, b)", "MAX (a, b)"),
        (0, "MODE_A, ", "MODE_A, MODE_NEW, "),
        (0, "float * data", "double * data"),
        (0, "int count; float * data;", "float * data; int count;"),
        (0, "struct cpu_params", "struct common_cpu_params"),
        (0, "const char * path", "const char * path, int flags"),
        (0, "#define LIMIT", "#include <new.h>\n#define LIMIT"),
        (
            2,
            "int get(int index) const;",
            "int get(int index) const; int get(long index);",
        ),
        (2, "size_{size}", "size_{size + 1}"),
        (2, "a + '}'", "a - '}'"),
        (2, "{ 1, 2 }", "{ 1, 3 }"),
        (2, "static const", "int int int) static const"),
        (3, "// text", "// other"),
        (3, "#[derive(Clone)]", ""),
        (3, "B(u8)", "B(u16)"),
        (4, "\" OFF", "\" ON"),
        (4, "a.c", "a.c b.c"),
    ];
    let show = |(file, old, new): (usize, &str, &str)| {
        let (path, text) = FILES[file];
        assert!(text.contains(old), "{old}");
        format!(
            "{old} => {new:?}\n    {}\n",
            between(path, text, &text.replacen(old, new, 1)).join("\n    ")
        )
    };
    insta::assert_snapshot!(edits.map(show).concat());
}

#[test]
fn comments_layout_and_editors_marks_change_nothing() {
    for (path, text) in FILES {
        let comment = if path.ends_with(".txt") {
            " # add_library(x) it's"
        } else {
            " /* int f(); { */ // it's"
        };
        let commented = text.replace('\n', &format!("{comment}\n\n  "));
        for new in [
            commented,
            format!("\u{feff}{}", text.replace('\n', "\r\n")),
            text.replace("(int ", "(\n\tint "),
        ] {
            assert_eq!(between(path, text, &new), [""; 0], "{new}");
        }
    }
    assert_eq!(
        between(
            "lib.rs",
            RUST,
            &RUST
                .replace("usize)", "usize,\n)")
                .replace("pub enum", "/// Doc.\npub enum")
        ),
        [""; 0]
    );
    assert_eq!(
        between("a.cmake", CMAKE, &CMAKE.replace("which", "what")),
        [""; 0]
    );
}

#[test]
fn unchanged_declarations_count_for_a_name_that_changed() {
    let overload = "namespace n { struct s { int f(int); }; int g(int); }\n";
    for (path, old, new, found) in [
        (
            "a.cpp",
            overload,
            &*format!("{overload}int n::g(long);"),
            "changed function n::g",
        ),
        (
            "a.cpp",
            overload,
            &format!("{overload}int n::s::f(int) {{ }}"),
            "changed function n::s::f",
        ),
        (
            "a.cpp",
            "namespace a { int x; } namespace b { }",
            "namespace a { } namespace b { int x; }",
            "added variable b::x",
        ),
        (
            "a.c",
            "int f(a, b) int a; int b; { one; }",
            "int f(a, b) int a; int b; { two; }",
            "changed function f",
        ),
        (
            "a.c",
            "struct { int x; } a; int b;",
            "struct { int x; } c; int b;",
            "added variable c",
        ),
    ] {
        let changes = between(path, old, new);
        assert!(
            changes.iter().any(|change| change.contains(found)),
            "{changes:?}"
        );
    }
}

#[test]
fn a_change_to_one_branch_an_annotations_arguments_or_access_is_found() {
    let branches = |line: &str| {
        let [a, b, c] = ["32", "@", "64"].map(|value| line.replace('@', value));
        format!("#if A\n{a}\n#elif B\n{b}\n#else\n{c}\n#endif\n")
    };
    for (text, values, found) in [
        (&*branches("#define T @"), ["32", "64"], "macro T"),
        (
            &branches("constexpr int T = @;"),
            ["32", "64"],
            "variable T",
        ),
        (
            "__launch_bounds__(@, 1) void k() {}",
            ["32", "64"],
            "function k",
        ),
        ("struct alignas(@) s { };", ["32", "64"], "type s"),
        ("class c { @ int f(); };", ["public:", ""], "function c::f"),
        ("struct c { @ int x; };", ["", "protected:"], "field c::x"),
    ] {
        let [old, new] = values.map(|value| text.replace('@', value));
        let changes = between("a.cuh", &old, &new);
        assert!(
            changes.len() == 1 && changes[0].starts_with(&format!("changed {found}:")),
            "{changes:?}"
        );
    }
}

#[test]
fn a_use_after_an_edited_start_of_a_comment_counts() {
    let (sandbox, text) = (Sandbox::new(), "/* old\n */\nint x = 0;\n");
    sandbox.write("base/m.c", text);
    sandbox.write("base/l.h", "int size(void);\n");
    sandbox.write("new/m.c", text);
    sandbox.write(
        "in/1.patch",
        diff("m.c", text, "/* new\n */\nint x = size();\n"),
    );
    sandbox.ok(&["import", "in", "--base=base"]);
    sandbox
        .ok(&["impact", "--onto=new"])
        .says("used by patch 1");
}

#[test]
fn a_macro_of_any_header_decorates_unless_one_gives_it_a_value() {
    let found = |other: &str| {
        let headers = "#define LIMIT 1 /* goes\n on */\n#define EXPORT\n#define API EXPORT\n";
        let side = |text| tree(&[("far/x.h", headers), ("y.h", other), ("a.h", text)]);
        let (old, new) = (side("struct s { };"), side("struct API s { int x; };"));
        let impact = Impact::between(&old, &new, &["a.h".into()], &[]).unwrap();
        impact.changes.iter().any(|change| change.symbol == "s::x")
    };
    assert!(found(""));
    assert!(!found("#define EXPORT 2\n"));
}

#[test]
fn a_file_of_data_is_not_parsed() {
    assert_eq!(
        between("table.inl", "", &"0x01, 0x2f,\n".repeat(1000)),
        ["changed, in code that declares nothing"]
    );
}

#[test]
fn deep_nesting_is_reported_and_does_not_overflow() {
    for (path, open) in [("a.cpp", "namespace a {"), ("a.rs", "mod a {")] {
        let found = between(path, "", &(open.repeat(5000) + &"}".repeat(5000)));
        assert_eq!(found, ["the declaration at line 1 could not be read"]);
    }
}

proptest! {
    #![proptest_config(crate::common::seeded(150))]

    /// No cut can crash a reader, and none that removes a name can pass in silence.
    #[test]
    fn a_damaged_file_is_never_silent(file in 0..4_usize, start in 0..1000_usize, length in 1..60_usize, filler in "[é\"'\\\\{(#<]?") {
        let (path, text) = FILES[file];
        let start = start % text.len();
        let cut = format!("{} planted {filler}{}", &text[..start], &text[text.len().min(start + length)..]);
        prop_assert!(!between(path, text, &cut).is_empty(), "{cut}");
    }
}

#[test]
fn the_command_orders_by_risk_and_marks_what_we_use() {
    let sandbox = Sandbox::new();
    for (path, text) in [
        ("z/api.h", HEADER),
        ("a/old.c", "int helper(void);\n"),
        ("a/data.txt", "1"),
        ("skip.c", "int a;"),
    ] {
        sandbox.write(&format!("base/{path}"), text);
    }
    let header = HEADER
        .replace("cpu_params", "params")
        .replace("LIMIT 16", "LIMIT (1 | 2)")
        .replace("int count", "long count");
    for (path, text) in [
        ("z/api.h", &*header),
        ("a/new.c", "int helper(void);\n"),
        ("a/data.txt", "2"),
        ("skip.c", "int b;"),
    ] {
        sandbox.write(&format!("new/{path}"), text);
    }
    sandbox.ok(&["init", "--base", "base", "--name", "demo"]);
    sandbox.edit_manifest(
        "format = 1\n",
        "format = 1\nwatch = [\"z/*.h\", \"a\", \"gone/**\"]\nsources = [\"app/**/*.c\"]\n",
    );
    sandbox.add_patch(
        "1",
        diff("ours.c", "", "struct cpu_params p; int count; // LIMIT\n"),
        "",
    );
    sandbox.write("app/main.c", "int main() { return b->count < LIMIT; }\n");
    sandbox.ok(&["lock"]);
    let before = sandbox.files("patches");
    let outputs = [&[][..], &["--used", "--markdown"]].map(|more| {
        sandbox
            .ok(&[&["impact", "--onto", "new"], more].concat())
            .to_string()
    });
    insta::assert_snapshot!(outputs.join("\n"));
    assert_eq!(sandbox.files("patches"), before);

    // The old base is the locked one, even when its folder is the one that was edited.
    sandbox.commit(".", "Lock");
    sandbox.write("base/skip.c", "int a; int c;");
    let report = sandbox
        .ok(&["impact", "--onto", "base", "--watch", "*.c", "--json"])
        .json();
    assert_eq!(report["changes"].as_array().unwrap().len(), 1);
    assert_eq!(
        ["file", "symbol", "change"].map(|key| &report["changes"][0][key]),
        ["skip.c", "c", "added"]
    );
    sandbox.write("base/skip.c", "int b;");
    let report = sandbox.ok(&["impact", "--onto", "new", "--watch", "*.c"]);
    report.says("1 removed, 0 changed and 1 added");
}
