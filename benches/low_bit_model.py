#!/usr/bin/env python3
"""Writes a model of Qwen3-8B's shape with random IQ1 or ternary weights, for timing. It needs numpy and gguf.

`iq1_s` and `iq1_m` have the formats that llama-quantize gives such a model. `ternary` is Q4_0 throughout, and stamped.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from gguf import GGMLQuantizationType as Format
from random_model import matrix, model_file

WIDTH, HIDDEN, HEADS, KV_HEADS, HEAD_SIZE = 4096, 12288, 32, 8, 128
KINDS = {"iq1_s": Format.IQ1_S, "iq1_m": Format.IQ1_M, "ternary": Format.Q4_0}


def matrices(kind: Format, layers: int, vocabulary: int) -> Iterator[tuple[str, Format, int, int]]:
    def finer(other: Format) -> Format:
        return kind if kind == Format.Q4_0 else other

    yield "token_embd", finer(Format.Q2_K), vocabulary, WIDTH
    yield "output", finer(Format.Q5_K), vocabulary, WIDTH
    for layer in range(layers):
        yield f"blk.{layer}.attn_q", kind, HEADS * HEAD_SIZE, WIDTH
        yield f"blk.{layer}.attn_k", kind, KV_HEADS * HEAD_SIZE, WIDTH
        yield f"blk.{layer}.attn_v", finer(Format.Q4_K), KV_HEADS * HEAD_SIZE, WIDTH
        yield f"blk.{layer}.attn_output", finer(Format.IQ2_XXS), WIDTH, HEADS * HEAD_SIZE
        yield f"blk.{layer}.ffn_gate", kind, HIDDEN, WIDTH
        yield f"blk.{layer}.ffn_up", kind, HIDDEN, WIDTH
        yield f"blk.{layer}.ffn_down", finer(Format.Q2_K) if layer < layers // 8 else kind, WIDTH, HIDDEN


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("path", type=Path)
    parser.add_argument("--layers", type=int, default=36)
    parser.add_argument("--vocabulary", type=int, default=151936)
    args = parser.parse_args()

    sizes = {
        "block_count": args.layers,
        "vocab_size": args.vocabulary,
        "context_length": 40960,
        "embedding_length": WIDTH,
        "feed_forward_length": HIDDEN,
        "attention.head_count": HEADS,
        "attention.head_count_kv": KV_HEADS,
        "attention.key_length": HEAD_SIZE,
        "attention.value_length": HEAD_SIZE,
    }
    with model_file(args.path, "qwen3", sizes, 1e6) as writer:
        if args.kind == "ternary":
            writer.add_uint32("onebit.ternary_q4_0", 128)

        for name, kind, rows, columns in matrices(KINDS[args.kind], args.layers, args.vocabulary):
            writer.add_tensor(f"{name}.weight", matrix(kind, rows, columns), raw_dtype=kind)
        norms = {"attn_norm": WIDTH, "ffn_norm": WIDTH, "attn_q_norm": HEAD_SIZE, "attn_k_norm": HEAD_SIZE}
        gains = {f"blk.{layer}.{name}": size for layer in range(args.layers) for name, size in norms.items()}
        for name, size in (gains | {"output_norm": WIDTH}).items():
            writer.add_tensor(f"{name}.weight", np.ones(size, np.float32))


if __name__ == "__main__":
    main()
