#!/usr/bin/env python3
"""Writes a `qwen35` model in one of Qwen3.5's shapes, with random Q4_K weights, for timing. It needs numpy and gguf."""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
from gguf import GGMLQuantizationType as Format
from random_model import matrix, model_file


class Shape(NamedTuple):
    layers: int
    width: int
    hidden: int
    heads: int
    kv_heads: int
    value_heads: int


SHAPES = {"0.8b": Shape(24, 1024, 3584, 8, 2, 16), "9b": Shape(32, 4096, 12288, 16, 4, 32)}
VOCABULARY, HEAD_SIZE, KEY_HEADS, STATE_SIZE, TAPS, ATTENTION_INTERVAL = 248320, 256, 16, 128, 4, 4

# Tensors by name: the rows and columns of a quantized matrix, or else floats.
Tensors = dict[str, tuple[int, int] | np.ndarray]


def tensors(shape: Shape) -> Tensors:
    _, width, hidden, heads, kv_heads, value_heads = shape
    values = value_heads * STATE_SIZE
    channels = 2 * KEY_HEADS * STATE_SIZE + values
    found: Tensors = {"token_embd.weight": (VOCABULARY, width), "output_norm.weight": np.ones(width)}
    common: Tensors = {
        "attn_norm.weight": np.ones(width),
        "post_attention_norm.weight": np.ones(width),
        "ffn_gate.weight": (hidden, width),
        "ffn_up.weight": (hidden, width),
        "ffn_down.weight": (width, hidden),
    }
    attention: Tensors = {
        "attn_q.weight": (2 * heads * HEAD_SIZE, width),
        "attn_k.weight": (kv_heads * HEAD_SIZE, width),
        "attn_v.weight": (kv_heads * HEAD_SIZE, width),
        "attn_q_norm.weight": np.ones(HEAD_SIZE),
        "attn_k_norm.weight": np.ones(HEAD_SIZE),
        "attn_output.weight": (width, heads * HEAD_SIZE),
    }
    recurrent: Tensors = {
        "attn_qkv.weight": (channels, width),
        "attn_gate.weight": (values, width),
        "ssm_beta.weight": (value_heads, width),
        "ssm_alpha.weight": (value_heads, width),
        "ssm_conv1d.weight": np.full((channels, TAPS), 0.5),
        "ssm_dt.bias": np.zeros(value_heads),
        "ssm_a": np.full(value_heads, -0.1),
        "ssm_norm.weight": np.ones(STATE_SIZE),
        "ssm_out.weight": (width, values),
    }
    for layer in range(shape.layers):
        mixer = recurrent if (layer + 1) % ATTENTION_INTERVAL else attention
        found |= {f"blk.{layer}.{name}": tensor for name, tensor in (common | mixer).items()}
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("path", type=Path)
    args = parser.parse_args()
    shape = SHAPES[args.shape]

    sizes = {
        "block_count": shape.layers,
        "vocab_size": VOCABULARY,
        "context_length": 262144,
        "embedding_length": shape.width,
        "feed_forward_length": shape.hidden,
        "full_attention_interval": ATTENTION_INTERVAL,
        "attention.head_count": shape.heads,
        "attention.head_count_kv": shape.kv_heads,
        "attention.key_length": HEAD_SIZE,
        "attention.value_length": HEAD_SIZE,
        "rope.dimension_count": HEAD_SIZE // 4,
        "ssm.conv_kernel": TAPS,
        "ssm.state_size": STATE_SIZE,
        "ssm.group_count": KEY_HEADS,
        "ssm.time_step_rank": shape.value_heads,
        "ssm.inner_size": shape.value_heads * STATE_SIZE,
    }
    with model_file(args.path, "qwen35", sizes, 1e7) as writer:
        writer.add_rope_dimension_sections([11, 11, 10, 0])

        for name, tensor in tensors(shape).items():
            if isinstance(tensor, tuple):
                writer.add_tensor(name, matrix(Format.Q4_K, *tensor), raw_dtype=Format.Q4_K)
            else:
                writer.add_tensor(name, tensor.astype(np.float32))


if __name__ == "__main__":
    main()
