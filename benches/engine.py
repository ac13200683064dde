#!/usr/bin/env python3
"""Times the engine on a GPU beside llama.cpp, and prints a Markdown table of median tokens per second."""

import argparse
import json
import os
import statistics
import subprocess
from pathlib import Path

DEEP = "-ctk q8_0 -ctv q8_0"
# Both benchmarks take these arguments. Short tests repeat more, since the first runs record graphs.
TESTS = [
    "-p 512,2048 -n 128 -r 3",
    "-p 2048 -n 0 -ub 2048 -r 3",
    "-p 3,4,8,13,16,100 -n 0 -r 15",
    f"-p 16 -n 32 -d 32768 {DEEP} -r 5",
    f"-p 32768 -n 0 {DEEP} -r 1",
]
SEQUENCES = 4


def output(command: list[str | Path], variables: dict[str, str]) -> str:
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=True).stdout


def rates(command: list[str | Path], test: str, variables: dict[str, str]) -> dict[str, float]:
    """The median rate of each test that the arguments name."""
    found = {}
    for row in json.loads(output([*command, *test.split(), "-o", "json"], variables)):
        name = f"prompt of {row['n_prompt']}" if row["n_prompt"] else "decode"
        name += f" at depth {row['n_depth']}" if row["n_depth"] else ""
        name += ", q8_0 cache" if DEEP in test else ", `-ub 2048`" if "-ub" in test else ""
        found[name] = statistics.median(row["samples_ts"])
    return found


def peer_in_parallel(llama: Path, model: Path) -> float:
    options = f"-fa on -ngl 99 -c 2048 -npp 1 -ntg 128 -npl {SEQUENCES},{SEQUENCES},{SEQUENCES} --output-format jsonl"
    lines = output([llama / "llama-batched-bench", "-m", model, *options.split()], {}).splitlines()
    return float(statistics.median(json.loads(line)["speed_tg"] for line in lines if line.startswith("{")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama", type=Path, help="the folder with llama-bench and llama-batched-bench")
    parser.add_argument("base", type=Path, help="lf-engine, unpatched")
    parser.add_argument("patched", type=Path, help="lf-engine, patched")
    parser.add_argument("model", type=Path)
    parser.add_argument("--tests", type=int, nargs="+", default=range(len(TESTS)), help="which of TESTS to run")
    args = parser.parse_args()
    # Nothing drafts in a benchmark, so patch 0006 is told to run all the same.
    ours = [(args.base, {}), (args.patched, {"GGML_CUDA_MMVK": "4"})]

    def report(name: str, peer: float, rates: list[float]) -> None:
        cells = " | ".join(f"{rate:,.0f} | {rate / peer:.2f}×" for rate in rates)
        print(f"| {name} | {peer:,.0f} | {cells} |", flush=True)

    print("| test | llama.cpp | unpatched | ratio | patched | ratio |\n| --- | --: | --: | --: | --: | --: |")
    for test in (TESTS[index] for index in args.tests):
        peer = rates([args.llama / "llama-bench", "-m", args.model, "-fa", "1"], test, {})
        found = [rates([binary, "bench", "-m", args.model], test, variables) for binary, variables in ours]
        for name, rate in peer.items():
            report(name, rate, [each[name] for each in found])
    test = f"-p 0 -n 128 -npl {SEQUENCES} -r 3"
    together = [rates([binary, "bench", "-m", args.model], test, variables)["decode"] for binary, variables in ours]
    report(f"decode, {SEQUENCES} sequences", peer_in_parallel(args.llama, args.model), together)


if __name__ == "__main__":
    main()
