#!/usr/bin/env python3
"""Times the commands on synthetic series of N and 10 N patches."""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from harness import LFPATCH, Rival, fresh, isolate, race, run

LINES = 400


def make_set(folder: Path, patches: int, chain: int) -> Path:
    """Every `chain` patches share a file, and each of them leans on the one before."""
    for name in ("base", "series", "set"):
        (folder / name).mkdir(parents=True)
    for number in range(patches):
        name, step = f"d{number // chain % 16}/{number // chain}.c", number % chain
        if step == 0:
            (folder / "base" / name).parent.mkdir(exist_ok=True)
            (folder / "base" / name).write_text("step 0\n" + "".join(f"line {line}\n" for line in range(LINES)))
        hunk = f"@@ -1,4 +1,4 @@\n-step {step}\n+step {step + 1}\n line 0\n line 1\n line 2\n"
        (folder / f"series/{number:05}.patch").write_text(f"--- a/{name}\n+++ b/{name}\n{hunk}")
    run(folder / "set", LFPATCH, "import", "../series", "--base", "../base")
    run(folder / "set", LFPATCH, "check", "--fix")
    return folder / "set"


def rival(name: str, folder: Path, command: str) -> Rival:
    def prepare() -> None:
        fresh(folder / ".lfpatch/edit")
        fresh(folder / "build")

    timed: Callable[[], object] = partial(run, folder, LFPATCH, command)
    return Rival(name, timed, prepare)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patches", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    sizes = (arguments.patches, 10 * arguments.patches)
    for shape, chain in (("chains of 10", 10), ("one chain", sizes[1])):
        with tempfile.TemporaryDirectory() as scratch:
            isolate(Path(scratch))
            sets = {size: make_set(Path(scratch, str(size)), size, chain) for size in sizes}
            for command in ("apply", "check", "edit"):
                rivals = [rival(f"{size} patches", folder, command) for size, folder in sets.items()]
                race(f"{command}, {shape}", arguments.rounds, *rivals)


if __name__ == "__main__":
    main()
