#!/usr/bin/env python3
"""Times the engine's commands on the CPU beside llama.cpp's, from start to end, on a small input and a large one.

Where llama.cpp's folder lacks the command, llama-bench runs as many tokens. It does less work, so that favours the peer.
"""

import argparse
import contextlib
import json
import os
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from harness import ROOT, Rival, race, run

SLOTS = 4
CONTEXT = ["-c", "4096"]
CHUNK = 256
LOOPBACK = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Rivals:
    def __init__(self, llama: Path, engine: Path, model: Path, threads: int, rounds: int, scratch: Path) -> None:
        self.llama, self.engine, self.rounds, self.scratch = llama, engine, rounds, scratch
        self.shared = ["-m", str(model), "-t", str(threads)]
        self.text = "".join(path.read_text() for path in sorted((ROOT / "docs").glob("*.md")))

    def ours(self, command: str, *arguments: str) -> list[str]:
        return [str(self.engine), command, "--device", "cpu", *self.shared, *arguments]

    def theirs(self, program: str, *arguments: str) -> list[str]:
        return [str(self.llama / program), "-dev", "none", *self.shared, *arguments]

    def file(self, letters: int) -> str:
        path = self.scratch / f"{letters}.txt"
        path.write_text(self.text[:letters])
        return str(path)

    def commands(self, title: str, ours: list[str], theirs: list[str], stand_in: str) -> None:
        if not Path(theirs[0]).exists():
            theirs = self.theirs("llama-bench", "-r", "1", "--no-warmup", *stand_in.split())
        rivals = (Rival(Path(command[0]).name, partial(run, self.scratch, *command)) for command in (ours, theirs))
        race(title, self.rounds, *rivals)

    def run(self, title: str, letters: int, reply: int) -> None:
        options = ["-f", self.file(letters), "-n", str(reply), "--ignore-eos", "--temp", "0", *CONTEXT]
        prompt = len(json.loads(run(self.scratch, *self.ours("run", "--raw", "--print-tokens", *options))))
        ours = self.ours("run", "--raw", *options)
        theirs = self.theirs("llama-completion", "-no-cnv", "--no-warmup", *options)
        self.commands(f"{title}, {prompt} + {reply} tokens", ours, theirs, f"-p 0 -n 0 -pg {prompt},{reply - 1}")

    def perplexity(self, chunks: int) -> None:
        options = ["-f", self.file(8 * CHUNK * (chunks + 1)), "-c", str(CHUNK), "--chunks", str(chunks)]
        ours, theirs = self.ours("perplexity", *options), self.theirs("llama-perplexity", "--no-warmup", *options)
        stand_in = f"-n 0 -p {','.join([str(CHUNK)] * chunks)}"
        self.commands(f"perplexity, {chunks} of {CHUNK} tokens", ours, theirs, stand_in)

    def serve(self, loads: list[tuple[int, int, int]]) -> None:
        """Each load is a number of clients, the letters of their prompts and the tokens of their replies."""
        options = ["--parallel", str(SLOTS), *CONTEXT]
        commands = [self.ours("serve", *options), self.theirs("llama-server", *options)]
        with contextlib.ExitStack() as stack:
            servers = {
                Path(each[0]).name: stack.enter_context(server(each)) for each in commands if Path(each[0]).exists()
            }
            for clients, letters, reply in loads:
                prompts = [self.text[start * letters :][:letters] for start in range(clients)]
                rivals = (
                    Rival(name, partial(together, partial(complete, url, reply), prompts))
                    for name, url in servers.items()
                )
                race(f"serve, {clients} of {letters} letters + {reply} tokens", self.rounds, *rivals)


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


def complete(url: str, reply: int, prompt: str) -> None:
    body = {"prompt": prompt, "max_tokens": reply, "temperature": 0, "ignore_eos": True, "cache_prompt": False}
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
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--load-only", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        paths = args.llama.resolve(), args.engine.resolve(), args.model.resolve()
        rivals = Rivals(*paths, args.threads, args.rounds, Path(scratch))
        rivals.run("load", 5, 1)
        if args.load_only:
            return
        rivals.run("run", 60, 20)
        rivals.run("run", 3000, 100)
        rivals.perplexity(1)
        rivals.perplexity(5)
        rivals.serve([(1, 60, 20), (SLOTS, 700, 50)])


if __name__ == "__main__":
    main()
