"""What the benchmarks share: running commands, and timing rivals in turns."""

import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LFPATCH = Path(os.environ.get("LFPATCH", ROOT / "target/release/lfpatch")).resolve()


def isolate(scratch: Path) -> None:
    """Keeps the user's cache and git settings out of the run."""
    os.environ["LFPATCH_CACHE"] = str(scratch / "cache")
    os.environ["GIT_CONFIG_GLOBAL"] = os.devnull
    os.environ["GIT_CONFIG_NOSYSTEM"] = "1"
    os.environ["GIT_CEILING_DIRECTORIES"] = str(scratch)
    os.environ.update(GIT_CONFIG_COUNT="1", GIT_CONFIG_KEY_0="gc.auto", GIT_CONFIG_VALUE_0="0")
    for role in ("AUTHOR", "COMMITTER"):
        os.environ[f"GIT_{role}_NAME"] = "Benchmark"
        os.environ[f"GIT_{role}_EMAIL"] = "benchmark@example.org"


def run(folder: Path, *command: str | Path) -> str:
    """Runs a command that must succeed, and returns its output."""
    done = subprocess.run(command, cwd=folder, capture_output=True, check=False)
    if done.returncode != 0:
        output = (done.stdout + done.stderr).decode(errors="replace")
        raise RuntimeError(f"{command[:3]} failed in {folder}:\n{output[-2000:]}")
    return done.stdout.decode(errors="replace").strip()


def fresh(folder: Path) -> Path:
    """Removes a folder, with lfpatch's state for it."""
    for path in (folder, folder.with_name(f".{folder.name}.lfpatch")):
        shutil.rmtree(path, ignore_errors=True)
    return folder


def commit_all(folder: Path) -> None:
    """Makes a repository whose one commit holds every file's exact bytes."""
    run(folder, "git", "init", "-q", "-b", "main")
    (folder / ".git/info/attributes").write_text("* -text -ident -filter -working-tree-encoding\n")
    run(folder, "git", "add", "-Af")
    run(folder, "git", "commit", "-qm", "base")


@dataclass
class Rival:
    name: str
    timed: Callable[[], object]
    prepare: Callable[[], object] = lambda: None
    verify: Callable[[], object] = lambda: None


def race(title: str, rounds: int, ours: Rival, *peers: Rival) -> None:
    """Times the rivals in turns, so that a drifting machine slows them alike."""
    rivals = [ours, *peers]
    times: dict[str, list[float]] = {rival.name: [] for rival in rivals}
    for number in range(rounds):
        for rival in rivals[:: 1 if number % 2 else -1]:
            rival.prepare()
            start = time.perf_counter()
            rival.timed()
            times[rival.name].append(time.perf_counter() - start)
            rival.verify()
    medians = {name: statistics.median(samples) for name, samples in times.items()}
    cells = [f"{ours.name} {medians[ours.name] * 1000:.1f} ms"]
    for peer in peers:
        ratio = medians[peer.name] / medians[ours.name]
        cells.append(f"{peer.name} {medians[peer.name] * 1000:.1f} ms ({ratio:.2f}x)")
    print(f"{title}: {', '.join(cells)}; median of {rounds}", flush=True)
