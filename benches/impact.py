#!/usr/bin/env python3
"""Times `lfpatch impact` between two source trees, and checks it against Universal Ctags.

Ctags lists the symbols of the changed C and C++ files of both trees. Every name that it finds in
only one version of a file should be in lfpatch's report for that file.
"""

import argparse
import filecmp
import json
import tempfile
from functools import partial
from pathlib import Path

from harness import LFPATCH, Rival, isolate, race, run

SUFFIXES = {".c", ".h", ".cpp", ".hpp", ".cu", ".cuh"}
HEADERS = ["include/*.h", "common/*.h", "ggml/include/*.h"]
CTAGS = [
    "ctags",
    "--language-force=C++",
    "--kinds-C++=defgpsctu",
    "--extras=-{anonymous}",
    "-x",
    "--_xformat=%F\t%N",
]


def changed(old: Path, new: Path, globs: list[str]) -> list[str]:
    """The C and C++ files that differ, or that one tree lacks."""
    found = {path.relative_to(top) for top in (old, new) for g in globs for path in top.glob(g)}
    names = sorted(str(path) for path in found if path.suffix in SUFFIXES)
    _, different, lacking = filecmp.cmpfiles(old, new, names, shallow=False)
    return different + lacking


def tags(top: Path, files: list[str]) -> set[tuple[str, str]]:
    listing = run(top, *CTAGS, *(name for name in files if (top / name).exists()))
    return {(line.split("\t")[0], line.split("\t")[1]) for line in listing.splitlines()}


def difference(old: Path, new: Path, files: list[str]) -> set[tuple[str, str]]:
    return tags(old, files) ^ tags(new, files)


def compare(title: str, folder: Path, old: Path, new: Path, watch: list[str], rounds: int) -> None:
    files = changed(old, new, watch or ["**/*"])
    options = [f"--watch={glob}" for glob in watch]
    ours = partial(run, folder, LFPATCH, "impact", "--json", "--onto", new, *options)
    theirs = partial(difference, old, new, files)
    race(f"{title}, {len(files)} files", rounds, Rival("lfpatch", ours), Rival("ctags", theirs))
    report, expected = json.loads(ours()), theirs()
    named = {(c["file"], part) for c in report["changes"] for part in c["symbol"].split("::")}
    missed = sorted(expected - named)
    print(f"  {len(report['changes'])} changes; {len(missed)} of ctags's {len(expected)} missing")
    for file, name in missed:
        print(f"    {file}: {name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old", type=Path, help="a llama.cpp tree")
    parser.add_argument("new", type=Path, help="a later one")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    old, new = arguments.old.resolve(), arguments.new.resolve()
    with tempfile.TemporaryDirectory() as scratch:
        isolate(Path(scratch))
        folder = Path(scratch) / "set"
        folder.mkdir()
        run(folder, LFPATCH, "init", "--base", old)
        compare("public headers", folder, old, new, HEADERS, arguments.rounds)
        compare("whole tree", folder, old, new, [], arguments.rounds)


if __name__ == "__main__":
    main()
