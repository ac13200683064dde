#!/usr/bin/env python3
"""Runs each command under kills, a full disk and a read-only one, in a folder with an awkward name.

No run may panic or hang. Once the fault is gone, the same command must give the files that an undisturbed run
gives. This mounts a tmpfs, so start it as `unshare -rm benches/faults.py`. It needs strace.
"""

import argparse
import collections
import contextlib
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import commands
import tour
from harness import LFPATCH, isolate, run

PAGE = 4096
WRITES = "write,rename,renameat,renameat2,unlink,unlinkat,mkdir,rmdir,link,linkat,symlink,fsync,fdatasync"
# Bookkeeping, which differs from run to run.
PRIVATE = re.compile(
    r"(^|/)(cache|\.git|\.[^/]+\.lfpatch|\.work|\.cache|build\.(log|json)|rebase\.json|\.lfpatch-tmp\w+)(/|$)"
)
KILLED_GIT = re.compile("`git rebase` stopped|has uncommitted changes|a rebase was killed")
Done = subprocess.CompletedProcess[str]


class Trial:
    """One step of the tour, which can be run again and again from the same files."""

    def __init__(self, disk: Path, top: Path, step: tour.Step) -> None:
        self.disk, self.top, self.step = disk, top, step
        self.saved = disk.with_name("saved")
        self.command = [str(LFPATCH), "-C", str(top / "set"), *step.arguments]
        copy(top, self.saved)

    def run(self, *wrapper: str | Path) -> Done:
        command = [*map(str, wrapper), *self.command]
        return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)

    def files(self) -> dict[str, bytes]:
        names = (str(path.relative_to(self.top)) for path in self.top.rglob("*") if path.is_file())
        # A rebase's tree counts only while its record exists: the next rebase clears it.
        ended = () if (self.top / "set/.lfpatch/rebase.json").exists() else "set/.lfpatch/rebase/"
        shown = (name for name in names if not (PRIVATE.search(name) or name.startswith(ended)))
        return {name: (self.top / name).read_bytes() for name in shown}

    def traced(self, *options: str) -> Done:
        """On one processor all work is on the main thread, so its calls come in one order."""
        return self.run("taskset", "-c", "0", "strace", "-o", self.saved.with_name("trace"), *options)

    def killed_after(self, seconds: float) -> None:
        """Kills its children too, as a closed terminal would."""
        quiet = subprocess.DEVNULL
        with subprocess.Popen(self.command, stdout=quiet, stderr=quiet, start_new_session=True) as process:
            time.sleep(seconds)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

    def with_free_pages(self, pages: int) -> Done:
        used = shutil.disk_usage(self.disk).used
        return self.remounted(f"size={used + pages * PAGE}")

    def remounted(self, option: str) -> Done:
        run(Path("/"), "mount", "-o", f"remount,{option}", self.disk)
        try:
            return self.run()
        finally:
            run(Path("/"), "mount", "-o", "remount,rw,size=64m", self.disk)

    def faults(self, kills: int, chance: random.Random) -> Iterator[tuple[str, Callable[[], Done | None]]]:
        copy(self.saved, self.top)
        before, start = shutil.disk_usage(self.disk).used, time.perf_counter()
        self.run()
        elapsed, pages = time.perf_counter() - start, (shutil.disk_usage(self.disk).used - before) // PAGE
        copy(self.saved, self.top)
        self.traced("-e", f"trace={WRITES}")
        calls = collections.Counter(re.findall(r"(?m)^(\w+)\(", self.saved.with_name("trace").read_text()))
        points = [f"{call}:signal=KILL:when={number + 1}" for call, count in calls.items() for number in range(count)]
        for point in chance.sample(points, min(kills, len(points))):
            yield f"kill at {point}", partial(self.traced, "-e", f"inject={point}")
        for _ in range(kills // 4):
            yield "kill at a random moment", partial(self.killed_after, chance.uniform(0, elapsed))
        for free in sorted({0, 1, 2, 3, *(chance.randrange(max(pages, 0) + 8) for _ in range(kills // 4))}):
            yield f"full disk after {free} pages", partial(self.with_free_pages, free)
        yield "read-only disk", partial(self.remounted, "ro")

    def problem(self, fault: Callable[[], Done | None], wanted: dict[str, bytes]) -> str | None:
        copy(self.saved, self.top)
        first = fault()
        if first and first.returncode not in (0, 1, 2, 3, -signal.SIGKILL):
            return f"it crashed: {first.stderr}"
        if self.files() == wanted:
            return None
        if first and first.returncode == 0:
            return "it claimed success, and the files are wrong"
        again = self.run()
        if "a rebase is in progress" in again.stderr:
            again = self.run("sh", "-c", '"$0" "$1" "$2" rebase --continue')
        # A git that was itself killed asks for help. The set's own files must then be as they were.
        if first is None and KILLED_GIT.search(again.stderr):
            print(f"{self.step.name}: a killed git rebase is left to the user")
            same = subprocess.run(["diff", "-rq", self.saved / "set/patches", self.top / "set/patches"], check=False)
            return "it changed the set, and cannot go on" if same.returncode else None
        found = self.files()
        wrong = sorted(name for name in found | wanted if found.get(name) != wanted.get(name))
        if again.returncode != self.step.exit_code:
            return f"the next run says: {again.stderr}"
        return f"the next run leaves wrong files: {wrong[:4]}" if wrong else None


def copy(source: Path, target: Path) -> None:
    shutil.rmtree(target, ignore_errors=True)
    run(source, "cp", "-a", source, target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=40, help="the most system calls of a command to kill it at")
    parser.add_argument("--only", default="", help="a regular expression for the commands")
    arguments = parser.parse_args()
    chance, totals = random.Random(1), collections.Counter[str]()
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as cleanup:
        disk = Path(scratch, "disk")
        disk.mkdir()
        run(disk, "mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", disk)
        cleanup.callback(run, Path("/"), "umount", disk)
        top = disk / "my patches, día 日本"
        top.mkdir()
        isolate(top)
        commands.chain(top, 3)
        for step in tour.steps(top, top / "base", top / "patches"):
            step.prepare()
            trial = Trial(disk, top, step)
            done = trial.run()
            assert done.returncode == step.exit_code, f"{step.name}: {done.stdout}{done.stderr}"
            wanted = trial.files()
            for name, fault in trial.faults(arguments.kills, chance) if re.search(arguments.only, step.name) else ():
                totals[name.split()[0]] += 1
                if problem := trial.problem(fault, wanted):
                    totals["problems"] += 1
                    print(f"{step.name}, {name}: {' '.join(problem.split())}", flush=True)
            copy(trial.saved, top)
            trial.run()
    print(dict(totals))
    sys.exit(totals["problems"] > 0)


if __name__ == "__main__":
    main()
