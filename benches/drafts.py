#!/usr/bin/env python3
"""Times the drafting patches on a model and its draft model, and prints a Markdown table.

The settings of a case run in turns. A rate is all the replies' tokens after their first, over the longest reply's time,
and is the median of the rounds. A gain is the median, and the range, of each round's ratio to the case's first setting.
"""

import argparse
import os
import re
import statistics
import subprocess
from dataclasses import dataclass
from pathlib import Path

STORY = "Write a long, surprising story about a lighthouse keeper who collects clocks."
POEM = "Write a poem about the sea, in free verse."
CODE = "Write a Python function for binary search, and one for merge sort."
FILE = '''import csv
from collections import defaultdict


def read_orders(path):
    """Return the orders in a CSV file, as dictionaries."""
    with open(path, newline="") as source:
        return [row for row in csv.DictReader(source) if row["status"] != "cancelled"]


def totals_by_customer(orders):
    totals = defaultdict(float)
    for order in orders:
        totals[order["customer"]] += int(order["quantity"]) * float(order["price"])
    return dict(totals)


def best_customers(totals, count=5):
    ranked = sorted(totals.items(), key=lambda pair: pair[1], reverse=True)
    return ranked[:count]


def report(path):
    for place, (name, total) in enumerate(best_customers(totals_by_customer(read_orders(path))), 1):
        print(f"{place:>2}. {name:<30} {total:>10.2f}")
'''
REWRITE = f"```python\n{FILE}```\n\nWrite out this whole file again, with `report` renamed to `print_report`."

Setting = tuple[str, dict[str, str]]
FIXED: Setting = "fixed width", {"GGML_LF_ALL": "0"}
ADAPTIVE: Setting = "0012", {"LLAMA_SPEC_ALIGN": "0"}
# With this streak the n-gram drafter never speaks, which leaves the draft model alone.
MODEL_ALONE: Setting = "draft model alone", {"LLAMA_SPEC_NGRAM_SHADOW": "4096"}
SHADOW: Setting = "0014", {}
EXACT: Setting = "0014, exact", {"LLAMA_SPEC_NGRAM_SHADOW_EXACT": "1"}
UNALIGNED: Setting = "without 0015", {"LLAMA_SPEC_ALIGN": "0"}
ALIGNED: Setting = "with 0015", {}
CUT: Setting = "with 0015, cutting", {"LLAMA_SPEC_ALIGN_CUT": "1"}

# The most tokens in a reply.
TOKENS, WHOLE_FILE = 120, 400
CHAIN = "--spec-type ngram-simple,draft-simple"
SAMPLED = "--temp 1 --seed 1 --spec-draft-sampling probabilistic"
LENIENT: list[Setting] = [(f"lenience {value}", {"LLAMA_SPEC_LENIENCE": value}) for value in ("1", "0.5")]
# Each case's prompts, arguments and settings.
CASES = {
    "poem": ([POEM], "--temp 0", [FIXED, ADAPTIVE]),
    "story": ([STORY], "--temp 0", [FIXED, ADAPTIVE]),
    "code": ([CODE], "--temp 0", [FIXED, ADAPTIVE]),
    "rewrite": ([REWRITE], f"--temp 0 {CHAIN}", [MODEL_ALONE, SHADOW, EXACT]),
    "poem-chained": ([POEM], f"--temp 0 {CHAIN}", [MODEL_ALONE, SHADOW]),
    "code-chained": ([CODE], f"--temp 0 {CHAIN}", [MODEL_ALONE, SHADOW]),
    "poem-and-code": ([POEM, CODE], "--temp 0", [FIXED, ADAPTIVE, ALIGNED]),
    "poem-and-rewrite": ([POEM, REWRITE], f"--temp 0 {CHAIN}", [UNALIGNED, ALIGNED, CUT]),
    "sampled": ([POEM], SAMPLED, LENIENT),
}
SUMMARY = re.compile(r"reply: (\d+) tokens, ([\d.]+)/s; drafts: (\d+) of (\d+) accepted, (\d+) passes, (\d+) draft")


@dataclass
class Run:
    text: str
    rate: float
    accepted: float
    # For each token.
    passes: float
    draft_passes: float


def measure(command: list[str | Path], variables: dict[str, str]) -> Run:
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=True)
    replies = [[float(number) for number in found] for found in SUMMARY.findall(done.stderr)]
    lengths, rates, accepted, drafted, passes, draft_passes = zip(*replies, strict=True)
    tokens = sum(lengths) - len(lengths)
    seconds = max((length - 1) / rate for length, rate in zip(lengths, rates, strict=True))
    acceptance = sum(accepted) / sum(drafted)
    return Run(done.stdout, tokens / seconds, acceptance, max(passes) / tokens, max(draft_passes) / tokens)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", type=Path, help="lf-engine, patched")
    parser.add_argument("model", type=Path)
    parser.add_argument("draft", type=Path)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    print("| case | setting | tokens/s | gain | accepted | passes a token | draft passes a token | same text |")
    print("| --- | --- | --: | --: | --: | --: | --: | --- |")
    for case in args.cases:
        prompts, flags, settings = CASES[case]
        command = [args.engine, "run", "-m", args.model, "-md", args.draft, *(f"--prompt={text}" for text in prompts)]
        command += f"-n {WHOLE_FILE if case == 'rewrite' else TOKENS} -np {len(prompts)} {flags}".split()
        runs: dict[str, list[Run]] = {name: [] for name, _ in settings}
        for turn in range(args.rounds):
            for name, variables in settings[:: -1 if turn % 2 else 1]:
                runs[name].append(measure(command, variables))
        firsts = runs[settings[0][0]]
        for name, own in runs.items():
            gains = [run.rate / first.rate - 1 for run, first in zip(own, firsts, strict=True)]
            gain = "" if own is firsts else f"{statistics.median(gains):+.0%} ({min(gains):+.0%} to {max(gains):+.0%})"
            same = "" if own is firsts else "yes" if own[0].text == firsts[0].text else "no"
            rate = statistics.median(run.rate for run in own)
            counts = f"{own[0].accepted:.0%} | {own[0].passes:.2f} | {own[0].draft_passes:.2f}"
            print(f"| {case} | {name} | {rate:.0f} | {gain} | {counts} | {same} |", flush=True)


if __name__ == "__main__":
    main()
