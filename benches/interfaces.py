#!/usr/bin/env python3
"""Times the engine's commands beside llama.cpp's, from start to end, on small inputs or large ones.

llama.cpp's folder must hold llama-completion, llama-perplexity and llama-server.
"""

import argparse
import contextlib
import json
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harness import ROOT, Rival, race, run

SLOTS = 4
TURNS = 10
LOOPBACK = urllib.request.build_opener(urllib.request.ProxyHandler({}))
# What each program is told of the device: ours, then llama.cpp's.
DEVICES = {
    "cpu": ("--device cpu", "-dev none -fit off --no-warmup"),
    "gpu": ("--device gpu", "-ngl 999 -fa on -fit off --no-warmup"),
}


@dataclass
class Size:
    letters: int
    reply: int
    chunk: int
    chunks: int
    clients: int
    context: int


SIZES = {
    "small": Size(letters=60, reply=20, chunk=128, chunks=1, clients=1, context=1024),
    "medium": Size(letters=1500, reply=50, chunk=256, chunks=4, clients=SLOTS, context=4096),
    "large": Size(letters=9000, reply=300, chunk=1024, chunks=12, clients=2 * SLOTS, context=20480),
}


class Rivals:
    def __init__(self, args: argparse.Namespace, scratch: Path) -> None:
        self.args, self.scratch = args, scratch
        self.text = "".join(path.read_text() for path in sorted((ROOT / "docs").glob("*.md")))

    def commands(self, ours: str, theirs: str, *options: object) -> list[list[str]]:
        programs = f"{self.args.engine.name} {ours}".split(), theirs.split()
        folders = self.args.engine.parent.resolve(), self.args.llama.resolve()
        threads = ["-t", self.args.threads] if self.args.threads else []
        shared = [str(word) for word in ("-m", self.args.model.resolve(), *threads, *options)]
        return [
            [str(folder / name), *own, *device.split(), *shared]
            for folder, (name, *own), device in zip(folders, programs, DEVICES[self.args.device], strict=True)
        ]

    def file(self, letters: int) -> Path:
        path = self.scratch / "text.txt"
        path.write_text(self.text[:letters])
        return path

    def race(self, title: str, commands: list[list[str]]) -> None:
        rivals = (Rival(Path(command[0]).name, partial(run, self.scratch, *command)) for command in commands)
        race(title, self.args.rounds, *rivals)

    def load(self, size: Size) -> None:
        self.race("load, and one token", self.completions(5, 1, size.context))

    def completions(self, letters: int, reply: int, context: int) -> list[list[str]]:
        options = "-f", self.file(letters), "-n", reply, "--ignore-eos", "--temp", 0, "-c", context
        return self.commands("run --raw", "llama-completion -no-cnv", *options)

    def run(self, size: Size) -> None:
        title = f"run, {size.letters} letters + {size.reply} tokens"
        self.race(title, self.completions(size.letters, size.reply, size.context))

    def perplexity(self, size: Size) -> None:
        options = "-f", self.file(6 * size.chunk * (size.chunks + 1)), "-c", size.chunk, "--chunks", size.chunks
        title = f"perplexity, {size.chunks} of {size.chunk} tokens"
        self.race(title, self.commands("perplexity", "llama-perplexity", *options))

    def race_servers(self, title: str, size: Size, client: Callable[[str], None]) -> None:
        """Both servers have loaded the model before the clock starts."""
        with contextlib.ExitStack() as stack:
            rivals = []
            for command in self.commands("serve", "llama-server -cram 0", "--parallel", SLOTS, "-c", size.context):
                url = stack.enter_context(server(command))
                complete(url, 2, "Warm up.")
                rivals.append(Rival(Path(command[0]).name, partial(client, url)))
            race(title, self.args.rounds, *rivals)

    def serve(self, size: Size) -> None:
        prompts = [self.text[start * size.letters :][: size.letters] for start in range(size.clients)]
        title = f"serve, {size.clients} of {size.letters} letters + {size.reply} tokens"
        self.race_servers(title, size, lambda url: together(partial(complete, url, size.reply), prompts))

    def chat(self, size: Size) -> None:
        """No turn repeats the reply before it, as when a template drops earlier reasoning."""
        chats: Counter[str] = Counter()

        def converse(url: str) -> None:
            chats[url] += 1
            for turn in range(1, TURNS + 1):
                past = self.text[: turn * size.letters // TURNS]
                complete(url, size.reply // TURNS, f"{chats[url]}: {past}?", reuse=True)

        self.race_servers(f"chat, {size.letters} letters + {size.reply} tokens in {TURNS} turns", size, converse)


JOBS = {job.__name__: job for job in (Rivals.load, Rivals.run, Rivals.perplexity, Rivals.serve, Rivals.chat)}


@contextlib.contextmanager
def server(command: list[str]) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url, quiet = f"http://127.0.0.1:{port}", subprocess.DEVNULL
    with subprocess.Popen([*command, "--port", str(port)], stdout=quiet, stderr=quiet) as process:
        try:
            while not is_ready(url):
                assert process.poll() is None, f"{command[0]} ended"
                time.sleep(0.05)
            yield url
        finally:
            process.kill()


def is_ready(url: str) -> bool:
    with contextlib.suppress(OSError), LOOPBACK.open(f"{url}/health"):
        return True
    return False


def complete(url: str, reply: int, prompt: str, reuse: bool = False) -> None:
    body = {"prompt": prompt, "max_tokens": reply, "temperature": 0, "ignore_eos": True, "cache_prompt": reuse}
    request = urllib.request.Request(
        f"{url}/v1/completions", json.dumps(body).encode(), {"Content-Type": "application/json"}
    )
    with LOOPBACK.open(request) as response:
        assert json.load(response)["usage"]["completion_tokens"] == reply


def together(client: Callable[[str], None], prompts: list[str]) -> None:
    with ThreadPoolExecutor(len(prompts)) as pool:
        list(pool.map(client, prompts))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama", type=Path, help="the folder with llama.cpp's programs")
    parser.add_argument("engine", type=Path)
    parser.add_argument("model", type=Path, help="a GGUF file with a tokenizer")
    parser.add_argument("--device", choices=DEVICES, default="cpu")
    parser.add_argument("--sizes", choices=SIZES, nargs="+", default=["small", "medium"])
    parser.add_argument("--jobs", choices=JOBS, nargs="+", default=list(JOBS))
    parser.add_argument("--threads", type=int)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        rivals = Rivals(args, Path(scratch))
        for size in args.sizes:
            for job in args.jobs:
                JOBS[job](rivals, SIZES[size])


if __name__ == "__main__":
    main()
