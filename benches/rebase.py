#!/usr/bin/env python3
"""Moves a seeded series from one real source tree to another, beside `git rebase`.

The patches add lines to files that upstream changed between OLD and NEW. Those that git cannot
merge are counted, must be conflicted for lfpatch too, and are then left out of the timed series.
"""

import argparse
import json
import random
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness import LFPATCH, Rival, commit_all, fresh, isolate, race, run


def make_repository(folder: Path, old: Path, new: Path) -> list[str]:
    """Tags the two trees as `old` and `new`. Returns the source files that differ."""
    no_git = shutil.ignore_patterns(".git")
    shutil.copytree(old, folder, symlinks=True, ignore=no_git)
    commit_all(folder)
    run(folder, "git", "tag", "old")
    run(folder, "git", "rm", "-rq", ".")
    shutil.copytree(new, folder, symlinks=True, ignore=no_git, dirs_exist_ok=True)
    run(folder, "git", "add", "-Af")
    run(folder, "git", "commit", "-qm", "new")
    run(folder, "git", "tag", "new")
    return run(folder, "git", "diff", "--name-only", "--diff-filter=M", "old", "new", "*.c", "*.cpp", "*.h").split("\n")


def add_patch(folder: Path, files: list[str], number: int, chance: random.Random) -> None:
    """Commits a patch to three files; every other one goes close to a change of upstream's."""
    for name in chance.sample(files, 3):
        lines = (folder / name).read_bytes().splitlines(keepends=True)
        hunks = run(folder, "git", "diff", "-U0", "HEAD", "new", "--", name).split("\n@@ -")[1:]
        near = int(chance.choice(hunks).split()[0].split(",")[0]) - chance.randrange(1, 6)
        lines.insert(max(near, 0) if number % 2 else chance.randrange(len(lines)), f"// patch {number}\n".encode())
        (folder / name).write_bytes(b"".join(lines))
    run(folder, "git", "commit", "-qam", f"Patch {number}")


def import_series(repository: Path, folder: Path, old: Path) -> None:
    fresh(folder).mkdir()
    run(repository, "git", "format-patch", f"--output={folder / 'series.mbox'}", "old..series")
    run(folder, LFPATCH, "import", "series.mbox", "--base", old)


def statuses(folder: Path, new: Path) -> list[str]:
    command = [str(LFPATCH), "rebase", "--onto", str(new), "--dry-run", "--json"]
    report = json.loads(subprocess.run(command, cwd=folder, capture_output=True, check=False).stdout)
    return [patch["status"] for patch in report["patches"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old", type=Path)
    parser.add_argument("new", type=Path)
    parser.add_argument("--patches", type=int, default=40)
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    old, new, chance = arguments.old.resolve(), arguments.new.resolve(), random.Random(1)
    with tempfile.TemporaryDirectory() as scratch:
        isolate(Path(scratch))
        repository, folder = Path(scratch, "git"), Path(scratch, "set")
        files = make_repository(repository, old, new)
        run(repository, "git", "worktree", "add", "-qb", "series", "../series", "old")
        series, kept, conflicts = Path(scratch, "series"), 0, 0
        while kept < arguments.patches:
            add_patch(series, files, kept + conflicts, chance)
            if (
                subprocess.run(
                    ["git", "cherry-pick", "series"], cwd=repository, capture_output=True, check=False
                ).returncode
                == 0
            ):
                kept += 1
                continue
            conflicts += 1
            run(repository, "git", "cherry-pick", "--abort")
            import_series(repository, folder, old)
            assert statuses(folder, new)[-1] == "conflicted"
            run(series, "git", "reset", "-q", "--hard", "HEAD^")
        import_series(repository, folder, old)
        found = statuses(folder, new)
        print({status: found.count(status) for status in sorted(set(found))}, f"and {conflicts} conflicts, as in git")

        ours = Rival("lfpatch --dry-run", lambda: run(folder, LFPATCH, "rebase", "--onto", new, "--dry-run"))
        peer = Rival(
            "git rebase",
            lambda: run(repository, "git", "rebase", "-q", "new"),
            lambda: run(repository, "git", "checkout", "-q", "--detach", "series"),
        )
        race(f"rebase of {kept} patches", arguments.rounds, ours, peer)

        run(folder, LFPATCH, "rebase", "--onto", new)
        run(folder, LFPATCH, "edit")
        trees = [run(work, "git", "log", f"-{kept}", "--format=%T") for work in (folder / ".lfpatch/edit", repository)]
        assert trees[0] == trees[1]
        print(f"  the tree after each of the {kept} patches is git's")


if __name__ == "__main__":
    main()
