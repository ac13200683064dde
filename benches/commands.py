#!/usr/bin/env python3
"""Times every lfpatch command on each set, and prints a Markdown table of median milliseconds.

A SET is a corpus (see debian.py); CORPUS:10, which is that with ten times as many patches; or chain:N,
which is N patches that each lean on the one before.
"""

import argparse
import random
import resource
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import tour
from harness import LFPATCH, isolate


def chain(folder: Path, patches: int) -> None:
    for name in ("base", "patches"):
        (folder / name).mkdir()
    (folder / "base/f.c").write_text("step 0\n" + "".join(f"line {line}\n" for line in range(400)))
    for number in range(patches):
        hunk = f"@@ -1,4 +1,4 @@\n-step {number}\n+step {number + 1}\n line 0\n line 1\n line 2\n"
        (folder / f"patches/{number:05}.patch").write_text(f"--- a/f.c\n+++ b/f.c\n{hunk}")


def multiplied(folder: Path, corpus: Path, factor: int) -> None:
    """Adds patches that each put a line into two of the C files that the series leaves alone."""
    base, chance = corpus / "base", random.Random(1)
    (folder / "base").symlink_to(base)
    patches = shutil.copytree(corpus / "patches", folder / "patches")
    listed = [line for line in (patches / "series").read_text().splitlines() if line and line[0] != "#"]
    words = {word for line in listed for word in (patches / line.split()[0]).read_text("latin-1").split()}
    touched = {word.partition("/")[2] for word in words}
    free = sorted({str(path.relative_to(base)) for path in base.rglob("*.c") if not path.is_symlink()} - touched)
    chance.shuffle(free)
    for number in range((factor - 1) * len(listed)):
        with (patches / f"more-{number}.patch").open("w", encoding="latin-1") as patch:
            for name in (free.pop(), free.pop()):
                with (base / name).open(encoding="latin-1", newline="\n") as file:
                    lines = file.readlines()
                patch.write(tour.insertion(name, lines, len(lines) // 2, f"// patch {number}\n"))
        listed.append(f"more-{number}.patch")
    (patches / "series").write_text("\n".join(listed))


def processor_time() -> float:
    """Of all children that have ended."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def seconds(name: str, clock: Callable[[], float]) -> dict[str, float]:
    """One tour of a set, from an empty cache."""
    with tempfile.TemporaryDirectory() as scratch:
        top, (source, _, number) = Path(scratch), name.partition(":")
        isolate(top)
        if source == "chain":
            chain(top, int(number))
        else:
            multiplied(top, Path(source).resolve(), int(number or 1))
        times = {}
        for step in tour.steps(top, top / "base", top / "patches"):
            step.prepare()
            start = clock()
            done = subprocess.run([LFPATCH, *step.arguments], cwd=top / "set", capture_output=True, check=False)
            times[step.name] = clock() - start
            assert done.returncode == step.exit_code, f"{step.name}: {(done.stdout + done.stderr).decode()[-2000:]}"
        return times


def report(sets: list[str], rounds: int, clock: Callable[[], float]) -> None:
    columns = [[seconds(name, clock) for _ in range(rounds)] for name in sets]
    print(f"| command | {' | '.join(Path(name).name for name in sets)} |\n| --- |{' --: |' * len(sets)}")
    for command in columns[0][0]:
        medians = (statistics.median(times[command] for times in column) for column in columns)
        print(f"| {command} | {' | '.join(f'{1000 * median:,.0f}' for median in medians)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", nargs="+")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--cpu", action="store_true", help="processor time, which other jobs disturb less")
    arguments = parser.parse_args()
    report(arguments.set, arguments.rounds, processor_time if arguments.cpu else time.perf_counter)


if __name__ == "__main__":
    main()
