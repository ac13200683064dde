"""Every command in the order of a maintainer's day, for `commands.py` to time and `faults.py` to break."""

import difflib
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness import run

RECIPE = """
default = true
outputs = ["{build}/hello"]
commands.build = [["sh", "-c", "printf '#!/bin/sh\\\\ntest x$SLOW != x1\\\\n' > \\"$0\\" && chmod +x \\"$0\\"", "{build}/hello"]]
tasks.test = [["true"]]
gate = [{ name = "starts", compare = "exit", command = ["{binary}", "--version"], timeout = 60 }]
"""
SWITCH = '\n[[switch]]\nname = "{}"\noff = "0"\n'


@dataclass
class Step:
    name: str
    arguments: list[str]
    # What the maintainer does by hand first.
    prepare: Callable[[], object] = lambda: None
    exit_code: int = 0


def step(command: str, prepare: Callable[[], object] = lambda: None, note: str = "", exit_code: int = 0) -> Step:
    return Step(f"`{command}`{note}", command.split(), prepare, exit_code)


def insertion(name: str, lines: list[str], at: int, text: str) -> str:
    """The patch that puts one line into a file."""
    return "".join(difflib.unified_diff(lines, [*lines[:at], text, *lines[at:]], f"a/{name}", f"b/{name}"))


def steps(top: Path, base: Path, series: Path) -> list[Step]:
    """`top` is an empty folder. Commands run in `top/set`."""
    root, moved = top / "set", top / "next"
    work = root / ".lfpatch/edit"
    root.mkdir()

    def commit(name: str, text: str, *options: str) -> None:
        (work / name).write_text(text)
        run(work, "git", "add", "-f", name)
        run(work, "git", "commit", "-q", *options)

    def amend(text: str) -> Callable[[], None]:
        return lambda: commit("tour.h", text, "--amend", "--no-edit")

    def amend_and_add() -> None:
        amend("int second();\n")()
        commit("more.h", "int more();\n", "-m", "Declare more")

    def edit_by_hand() -> None:
        patch = next((root / "patches").glob("tour-*-v2.patch"))
        patch.write_bytes(b"A remark.\n" + patch.read_bytes())

    def move_upstream() -> None:
        """Adds to files whose ends no patch changes, so that the one conflict is in tour.h."""
        for path in sorted(moved.rglob("*.c"))[:20]:
            text, patched = path.read_bytes(), root / "build/tree" / path.relative_to(moved)
            if patched.exists() and patched.read_bytes().endswith(text[-500:]):
                path.write_bytes(text + b"\nint upstream;\n")
        (moved / "tour.h").write_text("int upstream();\n")

    def resolve() -> None:
        (root / ".lfpatch/rebase/tour.h").write_text("int upstream();\nint second();\n")

    def add_recipe() -> None:
        (root / "recipes").mkdir()
        (root / "recipes/cpu.toml").write_text(RECIPE)
        with (root / "patches/manifest.toml").open("a") as manifest:
            manifest.writelines(SWITCH.format(name) for name in ("FAST", "SLOW"))

    def mend_switch() -> None:
        manifest = root / "patches/manifest.toml"
        manifest.write_text(manifest.read_text().replace("SLOW", "MENDED"))

    return [
        Step("`import`", ["import", str(series), "--base", str(base), "--name", "tour", "--as-quilt"]),
        step("apply"),
        step("apply", note=", with nothing to do"),
        step("apply --in-place ../next", lambda: shutil.copytree(base, moved, symlinks=True)),
        step("apply --in-place ../next --unpatched"),
        step("status"),
        step("list"),
        step("check --fix"),
        step("check"),
        step("docs"),
        step("edit"),
        step("new header --id tour"),
        step("export", amend("int first();\n")),
        step("export --bump tour --keep-old", amend_and_add),
        step("increment tour"),
        step("edit tour"),
        step("export", note=", after `edit ID`"),
        step("lock", edit_by_hand),
        step("apply", note=", after a change"),
        step("edit", note=", over an old work tree"),
        step("impact --onto ../next", move_upstream),
        step("rebase --onto ../next --dry-run", exit_code=3),
        step("rebase --onto ../next", exit_code=3),
        step("rebase --abort"),
        step("rebase --onto ../next", note=", again", exit_code=3),
        step("rebase --continue", resolve),
        step("build", add_recipe),
        step("build", note=", with nothing to do"),
        step("test"),
        step("run"),
        step("explain"),
        step("matrix"),
        step("bisect -- {binary}"),
        step("matrix --run", mend_switch),
        step("ab --wall-clock -a FAST=1 -- {binary}"),
        step("package"),
        step("verify dist/tour-0.1.0-cpu.tar.gz"),
        step("ci --write"),
        step("doctor"),
        step("clean"),
    ]
