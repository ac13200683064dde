#!/usr/bin/env python3
"""Checks and times lfpatch on real quilt series, beside git and quilt.

Each CORPUS is a folder with base/, patches/series and expected/, the tree that quilt gives.
"""

import argparse
import json
import os
import random
import re
import shutil
import subprocess
import tempfile
import time
import tomllib
from collections.abc import Callable
from pathlib import Path

from harness import LFPATCH, Rival, commit_all, fresh, isolate, race, run


class Corpus:
    """A series, imported into a scratch folder."""

    def __init__(self, source: Path, scratch: Path) -> None:
        self.name = source.name
        self.base = source / "base"
        self.expected = source / "expected"
        self.scratch = scratch
        self.set = scratch / "set"
        self.set.mkdir(parents=True)
        self.series = source / "patches/series"
        command = ["import", str(self.series), "--base", str(self.base), "--json"]
        try:
            imported = json.loads(self.lfpatch(*command))
        except RuntimeError:
            imported = json.loads(self.lfpatch(*command, "--as-quilt"))
        self.tree: str = imported["tree"]
        self.guesses = sum(len(patch["guesses"]) for patch in imported["patches"])
        self.patches = [self.set / "patches" / patch["file"] for patch in imported["patches"]]
        shutil.copy(self.series, self.set / "patches/series")
        self.for_git = [self.readable_by_git(patch) for patch in self.patches]
        self.touched = {line.split(" ", 3)[3] for line in self.locked_files()}

    def lfpatch(self, *arguments: str | Path) -> str:
        return run(self.set, LFPATCH, *arguments)

    def readable_by_git(self, patch: Path) -> Path:
        """Git refuses a `---` name that differs from its `diff --git` line's; grub2 has one."""
        text = patch.read_bytes()
        mended = re.sub(rb"(?m)^(diff --git a/(\S+) b/\2\nindex .*\n--- a/)\S+", rb"\1\2", text)
        if mended == text:
            return patch
        (self.scratch / patch.name).write_bytes(mended)
        return self.scratch / patch.name

    def locked_files(self) -> list[str]:
        lock = tomllib.loads((self.set / "patches/manifest.lock").read_text())
        return str(lock["release"][0]["result"][0]["files"]).splitlines()

    def copy_base(self, name: str) -> Path:
        run(self.scratch, "cp", "-a", self.base, fresh(self.scratch / name))
        return self.scratch / name

    def reset(self, folder: Path) -> None:
        """Puts fresh copies of the base's files back."""
        shutil.rmtree(folder.with_name(f".{folder.name}.lfpatch"), ignore_errors=True)
        for path in self.touched:
            (folder / path).unlink(missing_ok=True)
            if os.path.lexists(self.base / path):
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(self.base / path, folder / path, follow_symlinks=False)

    def verify(self, folder: Path) -> None:
        """Compares the touched files with quilt's."""
        for path in self.touched:
            found, wanted = (top / path for top in (folder, self.expected))
            if (found.is_file() and found.read_bytes()) != (wanted.is_file() and wanted.read_bytes()):
                raise RuntimeError(f"{found} differs from quilt's")

    def git_apply(self, folder: Path) -> None:
        run(folder, "git", "apply", "--whitespace=nowarn", *self.for_git)


def trees(corpus: Corpus, _rounds: int) -> None:
    """Both ways of applying give quilt's tree, and the printed id is git's."""
    out, in_place = corpus.scratch / "out", corpus.copy_base("in-place")
    for option, folder in (("--out", out), ("--in-place", in_place)):
        assert json.loads(corpus.lfpatch("apply", option, folder, "--json"))["tree"] == corpus.tree
        run(folder, "diff", "-r", "--no-dereference", folder, corpus.expected)
    run(corpus.scratch, "git", "init", "-q", "--bare", "ids")
    (corpus.scratch / "ids/info/attributes").write_text("* -text -ident -working-tree-encoding\n")
    git = ["git", "-c", "core.compression=0", f"--git-dir={corpus.scratch / 'ids'}", "--work-tree=."]
    for folder in (corpus.expected, out):
        run(folder, *git, "add", "-Af")
        assert run(folder, *git, "write-tree") == corpus.tree
    print(f"{corpus.name}: {len(corpus.patches)} patches, {corpus.guesses} guesses, quilt's tree, git's id")


def in_place(corpus: Corpus, rounds: int) -> None:
    """The folder holds only the touched files, since no rival looks at any other."""
    folder = corpus.scratch / "work"

    def rival(name: str, timed: Callable[[], object]) -> Rival:
        return Rival(name, timed, lambda: corpus.reset(folder), lambda: corpus.verify(folder))

    peers = [rival("git apply", lambda: corpus.git_apply(folder))]
    ours = rival("lfpatch", lambda: corpus.lfpatch("apply", "--in-place", folder))
    race(f"{corpus.name}, in place", rounds, ours, *peers)


def fresh_tree(corpus: Corpus, rounds: int) -> None:
    folder, peak = corpus.scratch / "out", corpus.scratch / "peak"

    def clear() -> None:
        fresh(folder)
        os.sync()

    def ours() -> None:
        run(corpus.set, "time", "-f%M", "-ao", peak, LFPATCH, "apply", "--out", folder)

    def peer() -> None:
        run(corpus.scratch, "cp", "-a", corpus.base, folder)
        corpus.git_apply(folder)

    def verify() -> None:
        corpus.verify(folder)

    rivals = Rival("lfpatch", ours, clear, verify), Rival("cp -a and git apply", peer, clear, verify)
    race(f"{corpus.name}, fresh tree", rounds, *rivals)
    print(f"  peak memory {max(map(int, peak.read_text().split())) / 1024:.0f} MiB")


def one_edit(corpus: Corpus, rounds: int, option: str = "--out") -> None:
    """Changes one file through the first patch, and brings the tree up to date."""
    out = corpus.scratch / "out" if option == "--out" else corpus.copy_base("out")
    quilted = corpus.copy_base("quilt")
    os.environ["QUILT_PATCHES"] = str(corpus.set / "patches")
    run(quilted, "quilt", "--quiltrc=-", "push", "-aq")
    corpus.lfpatch("apply", option, out)
    patch, original = corpus.patches[0], corpus.patches[0].read_bytes()
    edits = iter(range(3 * rounds))
    stamps: dict[Path, tuple[int, bytes]] = {}

    def edit() -> None:
        extra = f"--- /dev/null\n+++ b/edited.txt\n@@ -0,0 +1 @@\n+{next(edits)}\n".encode()
        patch.write_bytes(original + extra)

    def snapshot() -> dict[Path, tuple[int, bytes]]:
        files = (path for path in out.rglob("*") if path.is_file())
        compared = corpus.touched | {"edited.txt"}
        return {
            path: (path.stat().st_mtime_ns, path.read_bytes() if str(path.relative_to(out)) in compared else b"")
            for path in files
        }

    def verify() -> None:
        after = snapshot()
        changed = [path for path, stamp in after.items() if stamps.get(path) != stamp]
        assert changed == [out / "edited.txt"], changed
        stamps.update(after)

    def quilt() -> None:
        run(quilted, "quilt", "--quiltrc=-", "pop", "-aqf")
        run(quilted, "quilt", "--quiltrc=-", "push", "-aq")

    stamps.update(snapshot())
    ours = Rival("lock and apply", lambda: (corpus.lfpatch("lock"), corpus.lfpatch("apply", option, out)), edit, verify)
    unlocked = Rival("apply --unlocked", lambda: corpus.lfpatch("apply", "--unlocked", option, out), edit, verify)
    race(f"{corpus.name}, one patch edited, {option}", rounds, ours, unlocked, Rival("quilt pop and push", quilt, edit))
    print("  only the changed file got a new mtime")


def kills(corpus: Corpus, rounds: int) -> None:
    """Kills `apply` at random moments; no file may be torn, and the next run must finish the job."""
    chance = random.Random(1)
    for option, folder in (("--out", corpus.scratch / "out"), ("--in-place", corpus.copy_base("work"))):
        killed, longest = 0, 0.05
        while killed < rounds:
            if option == "--out":
                fresh(folder)
            else:
                corpus.reset(folder)
            command = [str(LFPATCH), "apply", option, str(folder)]
            process = subprocess.Popen(command, cwd=corpus.set, stdout=subprocess.DEVNULL)
            time.sleep(chance.uniform(0, longest))
            process.kill()
            hit = process.wait() < 0
            killed += hit
            longest *= 1.02 if hit else 0.85
            for path in (path for path in folder.rglob("*") if path.is_file()):
                whole = [top / path.relative_to(folder) for top in (corpus.expected, corpus.base)]
                assert any(version.is_file() and version.read_bytes() == path.read_bytes() for version in whole), path
            corpus.lfpatch("apply", option, folder)
            run(folder, "diff", "-r", "--no-dereference", folder, corpus.expected)
        print(f"{corpus.name}: apply {option} survived {killed} kills")


def check(corpus: Corpus, rounds: int) -> None:
    """The peer replays the series, and each patch on its declared dependencies."""
    corpus.lfpatch("check", "--fix")
    entries = tomllib.loads((corpus.set / "patches/manifest.toml").read_text())["patch"]
    closures: dict[str, set[str]] = {}
    for entry in entries:
        closures[entry["id"]] = {entry["id"]}.union(*(closures[other] for other in entry.get("context", [])))
    replays = [corpus.for_git] + [
        [path for entry, path in zip(entries, corpus.for_git, strict=True) if entry["id"] in closure]
        for closure in closures.values()
    ]
    repository = corpus.copy_base("git")
    commit_all(repository)
    index = repository / ".git/index"
    pristine = index.read_bytes()

    def peer() -> None:
        for patches in replays:
            index.write_bytes(pristine)
            run(repository, "git", "apply", "--cached", "--whitespace=nowarn", *patches)

    race(
        f"{corpus.name}, check",
        rounds,
        Rival("lfpatch", lambda: corpus.lfpatch("check")),
        Rival("git apply --cached", peer),
    )
    everyone = set(closures)
    for patch, closure in closures.items():
        without = ["--without", ",".join(everyone - closure)] if everyone - closure else []
        assert patch in corpus.lfpatch("apply", "--out", corpus.scratch / "out", "--json", *without)
    print(f"  each of {len(closures)} patches applies with only its declared dependencies")


def edit(corpus: Corpus, rounds: int) -> None:
    """`git am` starts from a repository that holds the base already; `edit` starts from nothing."""

    def contents() -> dict[Path, bytes]:
        return {path: path.read_bytes() for path in (corpus.set / "patches").rglob("*") if path.is_file()}

    before, work = contents(), corpus.set / ".lfpatch/edit"
    corpus.lfpatch("edit")
    corpus.lfpatch("export")
    assert contents() == before
    mailbox = corpus.scratch / "series.mbox"
    root = run(work, "git", "rev-list", "--max-parents=0", "HEAD")
    run(work, "git", "format-patch", f"--output={mailbox}", root)
    repository = corpus.copy_base("git")
    commit_all(repository)
    run(repository, "git", "tag", "base")
    ours = Rival("lfpatch", lambda: corpus.lfpatch("edit"), lambda: fresh(work), lambda: corpus.verify(work))
    peer = Rival(
        "git am",
        lambda: run(repository, "git", "am", "-q", "--keep-cr", "--whitespace=nowarn", mailbox),
        lambda: run(repository, "git", "reset", "-q", "--hard", "base"),
        lambda: corpus.verify(repository),
    )
    race(f"{corpus.name}, edit", rounds, ours, peer)
    middle = entry_id(corpus, len(corpus.patches) // 2)
    corpus.lfpatch("edit", middle)
    changed = work / run(work, "git", "diff", "--name-only", "--diff-filter=d", "HEAD^").splitlines()[0]
    changed.write_bytes(b"A new first line.\n" + changed.read_bytes())
    run(work, "git", "commit", "-qa", "--amend", "--no-edit")
    corpus.lfpatch("export")
    rewritten = sorted(path.name for path, content in contents().items() if before.get(path) != content)
    print(f"  export changed no byte; after an edit of patch {middle} it rewrote {', '.join(rewritten)}")


def entry_id(corpus: Corpus, index: int) -> str:
    return str(json.loads(corpus.lfpatch("list", "--json"))["patches"][index]["id"])


JOBS: dict[str, tuple[Callable[[Corpus, int], None], int]] = {
    "trees": (trees, 1),
    "in-place": (in_place, 31),
    "fresh": (fresh_tree, 3),
    "one-edit": (one_edit, 3),
    "one-edit-in-place": (lambda corpus, rounds: one_edit(corpus, rounds, "--in-place"), 3),
    "kills": (kills, 200),
    "check": (check, 3),
    "edit": (edit, 3),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("corpus", type=Path, nargs="+")
    parser.add_argument("--rounds", type=int)
    arguments = parser.parse_args()
    job, rounds = JOBS[arguments.job]
    for source in arguments.corpus:
        with tempfile.TemporaryDirectory() as scratch:
            isolate(Path(scratch))
            job(Corpus(source.resolve(), Path(scratch)), arguments.rounds or rounds)


if __name__ == "__main__":
    main()
