#!/usr/bin/env python3
"""Times Gated DeltaNet on a GPU beside llama.cpp, as one op and in whole models, and prints Markdown tables."""

import argparse
import json
import re
import tempfile
from itertools import accumulate
from operator import mul
from pathlib import Path

from engine import output, rates

KEY_HEADS, SIZE, TAPS = 16, 128, 4
# Value heads, snapshots and tokens.
CASES = [
    *((heads, 1, tokens) for heads in (16, 32, 48) for tokens in (1, 4, 8, 32)),
    *((48, 8, 8), (48, 1, 64), (48, 1, 512), (48, 1, 2048)),
]
# Members of ggml_op and ggml_type, in llama.cpp f5e6915c2.
RMS_NORM, SSM_CONV, GATED_DELTA_NET, F32 = 24, 73, 83, 0
MODEL_TESTS = ["-p 4,8,32 -n 0 -r 15", "-p 2048 -n 64 -r 3"]


def peer_line(op: int, result: list[int], parameter: int, inputs: list[list[int]]) -> str:
    """A line for `test-backend-ops --test-file`: the result, one parameter, and each input's sizes and strides."""
    fields = [op, F32, *result, 1, parameter, len(inputs)]
    for sizes in inputs:
        fields += [F32, *sizes, *accumulate(sizes[:-1], mul, initial=4)]
    return " ".join(map(str, fields)) + " -\n"


def peer_ops(heads: int, snapshots: int, tokens: int) -> list[str]:
    """The recurrence, and then the convolution and the norms, which our op also does. Its other steps are left out."""
    keyed, valued, gate = [SIZE, KEY_HEADS, tokens, 1], [SIZE, heads, tokens, 1], [1, heads, tokens, 1]
    inputs, width = [keyed, keyed, valued, gate, gate, [SIZE, SIZE, heads, 1]], (2 * KEY_HEADS + heads) * SIZE
    return [
        peer_line(GATED_DELTA_NET, [SIZE * heads, tokens + snapshots * SIZE, 1, 1], snapshots, inputs),
        peer_line(SSM_CONV, [width, tokens, 1, 1], 0, [[tokens + TAPS - 1, width, 1, 1], [TAPS, width, 1, 1]]),
        *(peer_line(RMS_NORM, sizes, 0, [sizes]) for sizes in (keyed, keyed, valued)),
    ]


def time_peer(llama: Path, lines: list[str]) -> dict[str, float]:
    with tempfile.NamedTemporaryFile("w") as file:
        print(*lines, sep="", end="", file=file, flush=True)
        report = output([llama / "test-backend-ops", "perf", "-b", "CUDA0", "--test-file", file.name], {})
    return dict(zip(lines, map(float, re.findall(r"([\d.]+) us/run", report)), strict=True))


def time_op(llama: Path, engine: Path) -> None:
    theirs = time_peer(llama, sorted({line for case in CASES for line in peer_ops(*case)}))
    rows = ",".join(map(str, sorted({tokens for *_, tokens in CASES})))
    timings = json.loads(output([engine, "test-ops", "--time", "--filter", "delta", "--rows", rows, "-o", "json"], {}))
    ours = {(timing["name"], timing["rows"]): timing["microseconds"] for timing in timings}
    titles = ["value heads", "tokens", "snapshots", "lf-engine", "llama.cpp", "speed", "its recurrence alone", "speed"]
    print("| " + " | ".join(titles) + " |\n" + "| --: " * len(titles) + "|")
    for heads, snapshots, tokens in CASES:
        own = ours[f"delta heads={KEY_HEADS}/{heads} planes={snapshots}", tokens]
        times = [theirs[line] for line in peer_ops(heads, snapshots, tokens)]
        peers = " | ".join(f"{peer:,.2f} | {peer / own:.2f}×" for peer in (sum(times), times[0]))
        print(f"| {heads} | {tokens:,} | {snapshots} | {own:,.2f} | {peers} |", flush=True)


def time_model(llama: Path, engine: Path, model: Path) -> None:
    print(f"\n| {model.stem} | llama.cpp | lf-engine | ratio |\n| --- | --: | --: | --: |")
    for test in MODEL_TESTS:
        ours = rates([engine, "bench", "-m", model], test, {})
        for name, peer in rates([llama / "llama-bench", "-m", model, "-fa", "1"], test, {}).items():
            print(f"| {name} | {peer:,.0f} | {ours[name]:,.0f} | {ours[name] / peer:.2f}× |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama", type=Path, help="the folder with test-backend-ops and llama-bench")
    parser.add_argument("engine", type=Path, help="lf-engine")
    parser.add_argument("models", type=Path, nargs="*", help="from hybrid_model.py")
    args = parser.parse_args()
    time_op(args.llama, args.engine)
    for model in args.models:
        time_model(args.llama, args.engine, model)


if __name__ == "__main__":
    main()
