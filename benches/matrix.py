#!/usr/bin/env python3
"""Sizes and times the matrix's pairwise cover, beside PyPI's covertable."""

# mypy: disable-error-code="import-not-found, import-untyped"

import json
import tempfile
from functools import partial
from itertools import pairwise
from pathlib import Path

import covertable
from harness import LFPATCH, Rival, isolate, race, run

ROUNDS = 3
# The peer takes minutes for more.
PEER_SWITCHES = 30


def manifest(count: int, values: int, chained: bool) -> str:
    """With `chained`, no switch may be 1 while the one before it is."""
    text = 'format = 1\nname = "b"\nversion = "1"\nmaster-switch = "ALL"\n'
    text += '[[release]]\nname = "r"\nbase = { path = "base" }\n'
    for number in range(count):
        text += f'[[switch]]\nname = "S{number}"\nvalues = {list(range(values))}\noff = 0\n'
        if chained and number > 0:
            text += f"forbid = [{{ values = [1], when = {{ switch.S{number - 1} = 1 }} }}]\n"
    return text


def peer(count: int, values: int, chained: bool) -> int:
    factors = {f"S{number}": list(range(values)) for number in range(count)}
    not_one = [{"operator": "ne", "left": name, "value": 1} for name in factors]
    rules = [{"operator": "or", "conditions": list(pair)} for pair in pairwise(not_one)]
    return len(covertable.make(factors, constraints=rules if chained else None))


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        isolate(folder)
        (folder / "patches").mkdir()
        for shape in [(12, 2, False), (30, 3, True), (100, 2, False), (100, 4, True)]:
            (folder / "patches/manifest.toml").write_text(manifest(*shape))
            ours = partial(run, folder, LFPATCH, "matrix", "--json", "--target=cpu")
            theirs = partial(peer, *shape)
            title = f"{shape[0]} switches of {shape[1]} values{', chained' if shape[2] else ''}"
            peers = [Rival("covertable", theirs)] if shape[0] <= PEER_SWITCHES else []
            race(title, ROUNDS, Rival("lfpatch", ours), *peers)
            rows = sum(row["part"] == "pairwise" for row in json.loads(ours())["rows"])
            print(f"  pairwise rows: {rows}", *(f"({p.name} {p.timed()})" for p in peers))


if __name__ == "__main__":
    main()
