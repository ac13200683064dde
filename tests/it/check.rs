//! Releases, layers and variants, and what `check`, `docs` and `increment` make of them.

use insta::assert_snapshot;
use lfpatch::digest::Sha256;
use lfpatch::manifest::Releases;
use serde_json::json;

use crate::common::{Sandbox, diff, line_patch, numbered, with_line};

/// Two upstream commits, three releases of a layer, and patches that vary by release and system.
fn layered_set() -> Sandbox {
    let sandbox = Sandbox::new();
    let upstream = [
        numbered(40),
        with_line(&numbered(40), "line 21", "upstream"),
    ];
    let commits = upstream.each_ref().map(|text| {
        sandbox.write("up/f.c", text);
        (
            sandbox.commit("up", "work"),
            sandbox.git("up", &["rev-parse", "HEAD^{tree}"]),
        )
    });
    let mut manifest = "format = 1\nname = \"demo\"\nversion = \"1.0.0\"\n".to_owned();
    for (release, base) in [("r59", 0), ("r144", 0), ("r154", 1)] {
        let (patch, (commit, base_tree)) =
            (diff("layer.c", "", &format!("{release}\n")), &commits[base]);
        sandbox.write("want/f.c", &upstream[base]);
        sandbox.write("want/layer.c", format!("{release}\n"));
        let published = json!({
            "release": release, "base": commit[..9], "base_tree": base_tree,
            "tree": sandbox.git_tree_id("want"), "patches": { "0001.patch": Sha256::of(&patch) },
        });
        sandbox.write("boosts/patches/0001.patch", patch);
        sandbox.write("boosts/release.json", published.to_string());
        sandbox.commit("boosts", release);
        sandbox.git("boosts", &["tag", release]);
        manifest += &format!(
            "\n[[release]]\nname = \"{release}\"\nbase = {{ git = \"up\", rev = \"{commit:.9}\" }}\n\
             layers = [{{ git = \"boosts\", rev = \"{release}\", series = \"release.json\" }}]\n"
        );
    }
    sandbox.write("patches/manifest.toml", manifest);
    sandbox.add_patch(
        "0001",
        diff("one.c", "", "1\n"),
        "name = \"blas\"\ntype = [\"speed/diff\", \"fix\"]\nneeds = [\"hipBLASLt\"]\n",
    );
    sandbox.add_patch(
        "0003",
        diff("three.c", "", "3\n"),
        "summary = \"Either | or\"\nrequires = [\"0001\"]\n",
    );
    sandbox.add_patch(
        "0008",
        diff("eight.c", "", "8\n"),
        "os = \"windows\"\nreleases = \"r143..r146\"\n",
    );
    sandbox.write(
        "patches/r144/0015-v1.patch",
        line_patch("f.c", &upstream[0], "line 20", "v1"),
    );
    sandbox.write(
        "patches/0015-v2.patch",
        line_patch("f.c", &upstream[1], "line 20", "v2"),
    );
    sandbox.extend_manifest(
        r#"[[patch]]
id = "0015"
variants = [
  { version = "1", file = "r144/0015-v1.patch", releases = "r144..r153" },
  { version = "2", file = "0015-v2.patch", releases = "r154.." },
]
"#,
    );
    sandbox.ok(&["lock"]);
    sandbox
}

#[test]
fn every_release_and_system_selects_its_own_patches() {
    let sandbox = layered_set();
    for (release, variant) in [
        ("r59", None),
        ("r144", Some("r144/0015-v1.patch")),
        ("r154", Some("0015-v2.patch")),
    ] {
        for os in ["linux", "windows", "macos"] {
            let applied = sandbox
                .ok(&["apply", "--release", release, "--os", os, "--json"])
                .json();
            let files: Vec<_> = applied["patches"]
                .as_array()
                .unwrap()
                .iter()
                .map(|patch| patch["file"].as_str().unwrap())
                .collect();
            let windows_fix = (release == "r144" && os == "windows").then_some("0008.patch");
            let wanted = [Some("0001.patch"), Some("0003.patch"), windows_fix, variant];
            assert_eq!(files, wanted.into_iter().flatten().collect::<Vec<_>>());
            assert_eq!(sandbox.read("build/tree/layer.c"), format!("{release}\n"));
            assert_eq!(
                sandbox.read("build/tree/f.c").contains("upstream"),
                release == "r154"
            );
            assert_eq!(applied["tree"], sandbox.git_tree_id("build/tree"));
        }
    }
    sandbox
        .ok(&["apply"])
        .says("left out 0008: it has no variant for release r154");
    assert_snapshot!(sandbox.ok(&["check"]), @r"
    id    name  r59  r144          r154
    0001  blas  ok   ok            ok
    0003        ok   ok            ok
    0008        -    ok (windows)  -
    0015        -    v1            v2

    the set is sound
    ");
}

#[test]
fn a_layers_stated_trees_and_digests_are_verified() {
    let sandbox = layered_set();
    let manifest = sandbox.manifest();
    sandbox.edit_manifest("rev = \"r154\"", "rev = \"r144\"");
    sandbox
        .run(&["apply", "--unlocked"])
        .exits(2)
        .says("its `base_tree` is");
    sandbox.write(
        "patches/manifest.toml",
        manifest.replace("git = \"boosts\", rev = \"r154\"", "path = \"boosts\""),
    );
    sandbox.ok(&["lock"]);
    let published = sandbox.read("boosts/release.json");
    sandbox.replace(
        "boosts/release.json",
        &sandbox.git_tree_id("want"),
        &"0".repeat(40),
    );
    sandbox.run(&["lock"]).exits(2).says("its `tree` is");
    sandbox.write("boosts/release.json", published);
    sandbox.replace("boosts/patches/0001.patch", "+r154", "+other");
    sandbox
        .run(&["check"])
        .exits(1)
        .says("the SHA-256 of 0001.patch");
}

#[test]
fn ranges_compare_in_natural_order() {
    let range = |text: &str| Releases::try_from(text.to_owned()).unwrap();
    for (name, inside) in [
        ("r58", false),
        ("r59", true),
        ("r100", true),
        ("r144", true),
        ("r145", false),
        ("r1000", true),
    ] {
        assert_eq!(range("r59..r144, r200..").contains(name), inside, "{name}");
    }
    assert!(range("..r10").overlaps(&range("r10..")) && !range("..r9").overlaps(&range("r10")));
    let covering = |listed: &[&str], left_out: &str| {
        Releases::covering(listed, |name| name != left_out)
            .unwrap()
            .to_string()
    };
    assert_eq!(covering(&["r1", "r2", "r3", "r10"], "r3"), "r1..r2, r10..");
    assert_eq!(covering(&["fe12", "ab34", "cd56"], "cd56"), "fe12, ab34");
}

#[test]
fn every_kind_of_finding_is_reported_at_once() {
    let sandbox = Sandbox::with_set();
    let new_file = |id: &str, keys: &str| sandbox.add_patch(id, diff(id, "", "x\n"), keys);
    sandbox.edit_manifest("context = [\"1\"]", "context = []");
    new_file("needless", "context = [\"3\"]\n");
    new_file("hen", "requires = [\"egg\"]\n");
    new_file("egg", "requires = [\"hen\"]\n");
    new_file("early", "requires = [\"late\"]\n");
    new_file("late", "conflicts = [\"3\"]\n");
    new_file("missing", "");
    fs_err::remove_file(sandbox.path("patches/missing.patch")).unwrap();
    sandbox.write("patches/old/orphan.patch", "");
    sandbox.add_patch(
        "marked",
        diff("m", "", "<<<<<<< ours\n=======\n>>>>>>> theirs\n"),
        "",
    );
    sandbox.add_patch(
        "unmerged",
        format!("<<<<<<< ours\n{}", diff("u", "", "x\n")),
        "",
    );
    sandbox.add_patch(
        "broken",
        line_patch("f.c", &numbered(40), "line 5", "V"),
        "optional = true\n",
    );
    sandbox.write("patches/twice.patch", diff("t", "", "x\n"));
    sandbox.extend_manifest("[[patch]]\nid = \"twice\"\nvariants = [{ file = \"twice.patch\", releases = \"..r5\" }, { file = \"twice.patch\", releases = \"r5..\", os = \"macos\" }]\n");
    let findings = sandbox.run(&["check", "--json"]).exits(1).json()["findings"].clone();
    let lines = findings.as_array().unwrap().iter().map(|finding| {
        format!(
            "{}: {}",
            finding["kind"].as_str().unwrap(),
            finding["message"].as_str().unwrap()
        )
    });
    assert_snapshot!(lines.collect::<Vec<_>>().join("\n"), @r"
    missing-file: patches/missing.patch is in the manifest, and does not exist
    orphan-file: patches/old/orphan.patch is not in the manifest
    conflict-markers: patch marked (marked.patch) adds conflict markers to m
    conflict-markers: cannot read patch unmerged (unmerged.patch): line 1: the patch file holds conflict markers
    cycle: dependencies form a cycle: hen -> egg -> hen
    order: patch early depends on late, which comes after it
    overlapping-variants: two variants of patch twice overlap: twice.patch for ..r5, and twice.patch for r5.. (macos)
    selection: patch late conflicts with 3
    does-not-apply: patch broken (broken.patch) does not apply: f.c: hunk 1 does not match at line 2, or anywhere else
    undeclared-context: patch 2 leans on the text of 1, and does not declare it
    needless-context: patch needless lists 3 as context, and applies without it
    stale-lock: patches/broken.patch is new
    stale-lock: patches/early.patch is new
    stale-lock: patches/egg.patch is new
    stale-lock: patches/hen.patch is new
    stale-lock: patches/late.patch is new
    stale-lock: patches/marked.patch is new
    stale-lock: patches/needless.patch is new
    stale-lock: patches/twice.patch is new
    stale-lock: patches/unmerged.patch is new
    ");
}

#[test]
fn fix_writes_the_context_and_keeps_comments() {
    let sandbox = Sandbox::with_set();
    let right = sandbox.manifest();
    sandbox.edit_manifest("context = [\"1\"]", "context = [\"3\"]");
    sandbox
        .run(&["check", "--fix"])
        .exits(1)
        .says("fixed undeclared-context")
        .says("order: patch 2");
    sandbox.edit_manifest("\"3\", \"1\"", "");
    sandbox.edit_manifest("id = \"3\"", "id = \"3\"\ncontext = [\"2\"]");
    sandbox
        .ok(&["check", "--fix"])
        .says("fixed needless-context");
    assert_eq!(sandbox.manifest(), right);
}

#[test]
fn context_is_found_where_a_patch_would_apply_in_the_wrong_place() {
    let sandbox = Sandbox::with_empty_set();
    let function = |name: &str, step: &str| {
        format!("void {name}() {{\n a;\n b;\n c;\n d;\n {step};\n e;\n f;\n g;\n}}\n")
    };
    let with_q8 = |step| {
        format!(
            "{}{}{}",
            function("q4", "old"),
            numbered(5),
            function("q8", step)
        )
    };
    sandbox.write("base/k.c", function("q4", "old") + &numbered(5));
    sandbox.add_patch(
        "adds-q8",
        diff("k.c", &sandbox.read("base/k.c"), &with_q8("old")),
        "",
    );
    sandbox.add_patch(
        "tunes-q8",
        diff("k.c", &with_q8("old"), &with_q8("new")),
        "",
    );
    // This one leans on a removal, which leaves no line behind to be traced.
    let shorter = numbered(40).replace("line 10\n", "");
    sandbox.add_patch("removes", diff("f.c", &numbered(40), &shorter), "");
    sandbox.add_patch(
        "spans-the-gap",
        line_patch("f.c", &shorter, "line 11", "eleven"),
        "",
    );
    sandbox.ok(&["lock"]);
    sandbox
        .ok(&["check", "--fix"])
        .says("tunes-q8 leans on the text of adds-q8")
        .says("spans-the-gap leans on the text of removes");
    sandbox
        .run(&["apply", "--without", "adds-q8"])
        .exits(2)
        .says("--without tunes-q8");
}

#[test]
fn after_fix_every_patch_of_a_tangled_series_applies_on_its_dependencies_alone() {
    let sandbox = Sandbox::with_empty_set();
    let mut lines: Vec<String> = (0..90)
        .map(|number| format!("  {}\n", number % 7))
        .collect();
    sandbox.write("base/k.c", lines.concat());
    for number in 0..25 {
        let (before, at) = (lines.concat(), (number * number * 7 + 3) % 80);
        match number % 3 {
            0 => lines.insert(at, format!("  added {number}\n")),
            1 => drop(lines.remove(at)),
            _ => lines[at] = format!("  changed {number}\n"),
        }
        sandbox.add_patch(
            &number.to_string(),
            diff("k.c", &before, &lines.concat()),
            "",
        );
    }
    sandbox.ok(&["lock"]);
    sandbox.ok(&["check", "--fix"]);
    let set = lfpatch::set::Set::open(&sandbox.path(""), &sandbox.context()).unwrap();
    for patch in &set.manifest.patches {
        let mut with = vec![patch.id.clone()];
        for other in set.manifest.patches.iter().rev() {
            if with.contains(&other.id) {
                with.extend(other.context.clone());
            }
        }
        let request = lfpatch::selection::Request {
            with,
            unpatched: true,
            ..Default::default()
        };
        set.tree(&set.select(&request).unwrap()).unwrap();
    }
}

#[test]
fn an_optional_patch_is_replayed_without_what_it_conflicts_with() {
    let sandbox = Sandbox::with_set();
    sandbox.add_patch(
        "4",
        line_patch("f.c", &numbered(40), "line 5", "V"),
        "optional = true\nconflicts = [\"1\"]\n",
    );
    sandbox.ok(&["lock"]);
    sandbox.ok(&["check"]).says("ok (optional)");
}

#[test]
fn each_optional_patch_is_tried_in_its_own_series() {
    let (sandbox, text) = (Sandbox::with_set(), numbered(40));
    for (id, line, keys) in [
        ("fits", "line 20", ""),
        ("too", "line 20", ""),
        ("broken", "line 5", ""),
        ("instead", "line 5", "conflicts = [\"1\"]"),
        ("again", "line 6", ""),
    ] {
        let patch = line_patch("f.c", &text, line, id);
        sandbox.add_patch(id, patch, &format!("optional = true\n{keys}\n"));
    }
    let set = lfpatch::set::Set::open(&sandbox.path(""), &sandbox.context()).unwrap();
    let release = &set.manifest.releases[0];
    let ground = set.ground(release, None).unwrap();
    let misfits = set.misfits(release, &ground.tree).unwrap();
    assert_eq!(
        Vec::from_iter(misfits.iter().map(|it| it.0)),
        ["broken", "again"]
    );
}

#[test]
fn the_context_between_optional_patches_is_found() {
    let (sandbox, text) = (Sandbox::with_set(), numbered(40));
    let changed = |lines: &[&str]| {
        let change = |text: String, line: &&str| with_line(&text, &format!("line {line}"), line);
        lines.iter().fold(text.clone(), change)
    };
    for (id, path, under, line, keys) in [
        ("rival", "g.c", &[][..], "11", "conflicts = [\"a\"]"),
        ("a", "g.c", &[], "10", ""),
        ("b", "g.c", &["10"], "12", ""),
        ("c", "f.c", &[], "20", ""),
        ("d", "g.c", &["11"], "8", ""),
    ] {
        let patch = line_patch(path, &changed(under), &format!("line {line}"), line);
        sandbox.add_patch(id, patch, &format!("optional = true\n{keys}\n"));
    }
    let both = line_patch("g.c", &changed(&["10", "12"]), "line 14", "14")
        + &line_patch("f.c", &changed(&["20"]), "line 21", "21");
    sandbox.add_patch("e", both, "optional = true\n");
    sandbox.ok(&["lock"]);
    sandbox
        .run(&["check"])
        .exits(1)
        .says("patch b leans on the text of a");
    sandbox.ok(&["check", "--fix"]);
    let set = lfpatch::set::Set::open(&sandbox.path(""), &sandbox.context()).unwrap();
    let contexts = set.manifest.patches[3..]
        .iter()
        .map(|it| it.context.join(" "));
    assert_eq!(Vec::from_iter(contexts), ["", "", "a", "", "rival", "b c"]);
    sandbox.ok(&["apply", "--with", "a,b,c,e"]);

    // This one applies beside `f`, but only since that displaces patch 3.
    let patches = [("f", "line 2", "conflicts = [\"3\"]"), ("g", "line 30", "")];
    for (id, line, keys) in patches {
        let patch = line_patch("g.c", &text, line, id);
        sandbox.add_patch(id, patch, &format!("optional = true\n{keys}\n"));
    }
    sandbox.ok(&["lock"]);
    let report = sandbox.run(&["check", "--fix"]).exits(1);
    report.says("does-not-apply: patch g");
}

#[test]
fn docs_writes_the_table_and_notices_drift() {
    let sandbox = layered_set();
    sandbox
        .run(&["docs", "--check"])
        .exits(1)
        .says("PATCHES.md");
    sandbox.extend_manifest("[[switch]]\nname = \"LF_BLAS\"\npatch = \"0001\"\nsummary = \"BLAS\"\nkind = \"bool\"\noff = \"0\"\ndefault = \"1\"\n");
    sandbox.ok(&["docs"]).says("wrote PATCHES.md, SWITCHES.md");
    assert_snapshot!(sandbox.read("PATCHES.md"), @r"
    <!-- Generated by `lfpatch docs` from patches/manifest.toml. Do not edit. -->

    # Patches

    | patch | what | switches (default) | type | needs | releases |
    | --- | --- | --- | --- | --- | --- |
    | 0001 blas |  | `LF_BLAS` (1) | speed/diff, fix | hipBLASLt | all |
    | 0003 | Either \| or |  |  | 0001 | all |
    | 0008 |  |  |  |  | r143..r146 (windows) |
    | 0015 |  |  |  |  | v1: r144..r153<br>v2: r154.. |
    ");
    sandbox.ok(&["docs", "--check"]);
    sandbox.edit_manifest("Either", "Neither");
    sandbox.run(&["docs", "--check"]).exits(1);

    sandbox.write("PATCHES.md", "My own notes.\n");
    sandbox
        .run(&["docs"])
        .exits(2)
        .says("not generated by lfpatch");
    sandbox.write(
        "README.md",
        "Before\n<!-- lfpatch:patches -->\n<!-- /lfpatch:patches -->\nAfter\n",
    );
    sandbox.ok(&["docs"]).says("README.md");
    assert!(
        sandbox
            .read("README.md")
            .ends_with("r154.. |\n<!-- /lfpatch:patches -->\nAfter\n")
    );
}

#[test]
fn docs_drafts_a_changelog_entry() {
    let sandbox = Sandbox::with_set();
    sandbox.commit(".", "old");
    sandbox.edit_manifest("\"0.1.0\"", "\"0.2.0\"");
    sandbox.edit_manifest("id = \"1\"", "id = \"1\"\nversion = \"2\"");
    sandbox.replace("patches/2.patch", "+six", "+6");
    sandbox.edit_manifest("id = \"3\"", "id = \"4\"\nsummary = \"Spell thirty\"");
    sandbox.ok(&["lock"]);
    let entry = sandbox.ok(&["docs", "--changelog", "HEAD"]).stdout;
    assert_snapshot!(entry, @r"
    ## 0.2.0

    ### Patches

    - Updated 1 to v2
    - Revised 2
    - Added 4: Spell thirty
    - Removed 3
    ");
    sandbox.commit(".", "new");
    assert_eq!(
        sandbox.ok(&["docs", "--changelog", "HEAD~1..HEAD"]).stdout,
        entry
    );
}

#[test]
fn the_changelog_names_what_upstream_took_and_what_became_optional() {
    let sandbox = Sandbox::with_set();
    sandbox.add_patch("4", diff("h.c", "", "4\n"), "");
    sandbox.ok(&["lock"]);
    sandbox.commit(".", "old");
    let manifest = sandbox.manifest();
    let (without_last, _) = manifest.rsplit_once("[[patch]]").unwrap();
    sandbox.write("patches/manifest.toml", without_last);
    sandbox.edit_manifest("id = \"2\"", "id = \"2\"\noptional = true");
    sandbox.ok(&["lock"]);
    sandbox.replace("base/g.c", "line 30", "thirty");
    sandbox.replace("base/g.c", "line 2\n", "two\n");
    sandbox.ok(&["rebase", "--onto", "base"]);
    sandbox.ok(&["docs", "--changelog", "HEAD"]).says(
        "- 2 is now optional: it needs `--with 2`\n- Removed 3: upstream has it\n- Removed 4\n",
    );
}

#[test]
fn the_published_schema_is_current() {
    let published = fs_err::read_to_string(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/docs/manifest.schema.json"
    ))
    .unwrap();
    let published: serde_json::Value = serde_json::from_str(&published).unwrap();
    assert!(
        published == lfpatch::docs::schema(),
        "run `lfpatch docs --schema > docs/manifest.schema.json`"
    );
}

#[test]
fn docs_keeps_its_old_pages_true_and_spares_other_peoples() {
    let sandbox = Sandbox::with_set();
    let plain = sandbox.manifest();
    sandbox.extend_manifest("[[switch]]\nname = \"GONE\"\noff = \"0\"\n");
    sandbox.ok(&["docs"]);
    sandbox.write(
        "README.md",
        "<!-- lfpatch:patches -->\n<!-- /lfpatch:patches -->\n",
    );
    sandbox.write("patches/manifest.toml", plain + "summary = \"Newer\"\n");
    sandbox
        .run(&["docs", "--check"])
        .exits(1)
        .says("PATCHES.md, README.md, SWITCHES.md");
    sandbox.ok(&["docs"]);
    assert!(!sandbox.read("SWITCHES.md").contains("GONE"));
    assert!(sandbox.read("PATCHES.md").contains("Newer"));

    fs_err::remove_file(sandbox.path("README.md")).unwrap();
    sandbox.write("PATCHES.md", "My notes. Some day, use `lfpatch docs`.\n");
    sandbox.run(&["docs"]).exits(2).says("would be overwritten");
}

#[test]
fn docs_changes_nothing_of_a_readme_but_its_table() {
    let sandbox = Sandbox::with_set();
    let [start, end] = ["<!-- lfpatch:patches -->", "<!-- /lfpatch:patches -->"];
    let prose = format!("After `{start}`:\n```\n{start}\n{end}\n```\n{start}\n");
    let before = [b"Caf\xe9\n", prose.as_bytes()].concat();
    sandbox.write(
        "README.md",
        [&before, &b"stale\n"[..], end.as_bytes()].concat(),
    );
    sandbox.run(&["docs", "--check"]).exits(1);
    sandbox.ok(&["docs"]);
    let readme = fs_err::read(sandbox.path("README.md")).unwrap();
    assert!(readme.starts_with(&[&before[..], b"| patch |"].concat()));
    assert!(readme.ends_with(format!("|\n{end}").as_bytes()));
}

#[test]
fn a_switch_that_is_declared_twice_is_one_entry_of_the_changelog() {
    let sandbox = Sandbox::with_set();
    for (default, releases) in [(0, "..r1"), (1, "r2..")] {
        sandbox.extend_manifest(&format!(
            "[[switch]]\nname = 'X'\npatch = '1'\noff = 0\ndefault = {default}\nreleases = '{releases}'\n"
        ));
    }
    sandbox.commit(".", "one");
    let changelog = || sandbox.ok(&["docs", "--changelog", "HEAD"]).stdout;
    assert_eq!(changelog(), "## 0.1.0\n");
    sandbox.edit_manifest("default = 1", "default = 0");
    assert_eq!(changelog().matches("Changed `X`").count(), 1);
}
