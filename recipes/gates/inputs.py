#!/usr/bin/env python3
"""Write the gates' inputs: a seeded Qwen3 or Qwen3.5 model with quantized weights, and a text.

The model says nothing, but it takes the same kernels as a real one, and needs no download.
Its tokens are bytes. Only the standard library is used, so that this runs on a bare machine.
"""

import argparse
import math
import random
import struct
from collections.abc import Iterator
from pathlib import Path

# GGUF's value types, and ggml's tensor types.
U32, I32, F32, STRING, ARRAY = 4, 5, 6, 8, 9
FLOAT, Q4_K, Q5_K, Q6_K, MXFP4 = 0, 12, 13, 14, 39
NORMAL_TOKEN, CONTROL_TOKEN = 1, 3

BLOCK_VALUES = 256
BLOCK_BYTES = {Q4_K: 144, Q5_K: 176, Q6_K: 210}
ALIGNMENT = 32
HEAD_SIZE = 128
VOCABULARY = 512
# The positions that a Gated DeltaNet layer convolves.
TAPS = 4
# As in a trained model, a few tokens then hold most of the probability.
LOGIT_DEVIATION = 3.0

Value = int | float | str | list[int] | list[str]
Tensor = tuple[str, int, list[int], bytes]


def blocks(source: random.Random, kind: int, count: int, deviation: float) -> bytes:
    """Random blocks whose values have mean 0 and about this deviation."""
    size = BLOCK_BYTES[kind]
    data = bytearray(source.randbytes(count * size))

    def fill(offset: int, value: float) -> None:
        for index, byte in enumerate(struct.pack("<e", value)):
            data[offset + index :: size] = bytes([byte]) * count

    if kind == Q6_K:
        # A value is d * scale * (q - 32), with a signed 8-bit scale and a 6-bit q.
        fill(208, deviation / (73.9 * 18.5))
        return bytes(data)
    # A value is d * scale * q - dmin * minimum. Each 6-bit minimum repeats its scale,
    # and dmin is d times the middle q.
    levels = 16 if kind == Q4_K else 32
    step = deviation / (36.5 * levels / 12**0.5)
    fill(0, step)
    fill(2, step * (levels - 1) / 2)
    both_nibbles = bytes((byte & 15) * 17 for byte in range(256))
    for offset in range(4, 8):
        data[offset + 4 :: size] = data[offset::size]
        data[offset + 8 :: size] = data[offset + 8 :: size].translate(both_nibbles)
    return bytes(data)


def mxfp4_blocks(source: random.Random, count: int, deviation: float) -> bytes:
    """Each is an exponent with a bias of 127, and 32 four-bit floats of deviation 2.93."""
    data = bytearray(source.randbytes(count * 17))
    middle = 127 + round(math.log2(deviation / 2.93))
    data[::17] = data[::17].translate(bytes(middle - byte % 2 for byte in range(256)))
    return bytes(data)


def tensors(
    source: random.Random, width: int, layers: int, hybrid: bool, vocabulary: int, draft_layers: int = 0
) -> Iterator[Tensor]:
    """The layers that a draft model lacks together add about as much as one does, so that it often guesses right."""

    def matrix(name: str, kind: int, rows: int, columns: int, gain: float = 1.0) -> Tensor:
        values, deviation = rows * columns, gain / columns**0.5
        if kind == MXFP4:
            data = mxfp4_blocks(source, values // 32, deviation)
        else:
            data = blocks(source, kind, values // BLOCK_VALUES, deviation)
        return f"{name}.weight", kind, [columns, rows], data

    def floats(name: str, shape: list[int], low: float, high: float) -> Tensor:
        values = [source.uniform(low, high) for _ in range(math.prod(shape))]
        return name, FLOAT, shape, struct.pack(f"<{len(values)}f", *values)

    def norm(name: str, size: int) -> Tensor:
        return floats(f"{name}.weight", [size], 0.75, 1.25)

    def attention(prefix: str, finer: int, gain: float) -> Iterator[Tensor]:
        # Qwen3.5 has a gate for each query.
        yield matrix(prefix + "attn_q", Q4_K, 2 * width if hybrid else width, width)
        yield matrix(prefix + "attn_k", Q4_K, width // 2, width)
        yield matrix(prefix + "attn_v", finer, width // 2, width)
        yield norm(prefix + "attn_q_norm", HEAD_SIZE)
        yield norm(prefix + "attn_k_norm", HEAD_SIZE)
        yield matrix(prefix + "attn_output", Q4_K, width, width, gain)

    def delta_net(prefix: str, finer: int, gain: float) -> Iterator[Tensor]:
        heads = width // HEAD_SIZE
        yield matrix(prefix + "attn_qkv", finer, 2 * width, width)
        yield matrix(prefix + "attn_gate", Q4_K, width, width)
        yield matrix(prefix + "ssm_beta", Q4_K, heads, width)
        yield matrix(prefix + "ssm_alpha", Q4_K, heads, width)
        yield floats(prefix + "ssm_conv1d.weight", [TAPS, 2 * width], -1, 1)
        yield floats(prefix + "ssm_dt.bias", [heads], -1, 1)
        # Slow decays, so that a wrong state shows for many tokens.
        yield floats(prefix + "ssm_a", [heads], -0.1, -0.01)
        yield norm(prefix + "ssm_norm", HEAD_SIZE)
        yield matrix(prefix + "ssm_out", Q4_K, width, width, gain)

    yield matrix("token_embd", Q4_K, vocabulary, width, width**0.5)
    for layer in range(layers):
        prefix, finer = f"blk.{layer}.", Q5_K if layer % 2 else Q6_K
        gain = (layers - draft_layers) ** -0.5 if 0 < draft_layers <= layer else 1.0
        yield norm(prefix + "attn_norm", width)
        yield from (delta_net if hybrid and layer % 2 == 0 else attention)(prefix, finer, gain)
        yield norm(prefix + ("post_attention_norm" if hybrid else "ffn_norm"), width)
        yield matrix(prefix + "ffn_gate", Q4_K, 2 * width, width)
        yield matrix(prefix + "ffn_up", MXFP4 if layer % 2 else Q4_K, 2 * width, width)
        yield matrix(prefix + "ffn_down", finer, width, 2 * width, gain)
    yield norm("output_norm", width)
    yield matrix("output", Q6_K, vocabulary, width, LOGIT_DEVIATION)


def metadata(width: int, layers: int, hybrid: bool, vocabulary: int) -> dict[str, Value]:
    # Byte-level BPE spells the bytes that do not print from U+0100 on.
    printed = [byte for byte in range(33, 256) if not 127 <= byte <= 160 and byte != 173]
    letters = [chr(code) for code in [*printed, *range(256, 512 - len(printed))]]
    pairs = [(a, b) for a in "abcdefghijklmnop" for b in "abcdefghijklmnop"][:-1]
    unused = [f"<{token}>" for token in range(VOCABULARY, vocabulary)]
    architecture, heads = "qwen35" if hybrid else "qwen3", width // HEAD_SIZE
    sizes: dict[str, Value] = {
        "block_count": layers,
        "context_length": 4096,
        "embedding_length": width,
        "feed_forward_length": 2 * width,
        "attention.head_count": heads,
        "attention.head_count_kv": heads // 2,
        "attention.key_length": HEAD_SIZE,
        "attention.value_length": HEAD_SIZE,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.freq_base": 1e6,
    }
    if hybrid:
        sizes |= {
            "full_attention_interval": 2,
            "ssm.conv_kernel": TAPS,
            "ssm.state_size": HEAD_SIZE,
            "ssm.group_count": heads // 2,
            "ssm.time_step_rank": heads,
            "ssm.inner_size": width,
        }
    return {
        "general.architecture": architecture,
        **{f"{architecture}.{key}": value for key, value in sizes.items()},
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "qwen2",
        "tokenizer.ggml.tokens": [*letters, *(a + b for a, b in pairs), *unused, "<|endoftext|>"],
        "tokenizer.ggml.token_type": [NORMAL_TOKEN] * (vocabulary - 1) + [CONTROL_TOKEN],
        "tokenizer.ggml.merges": [f"{a} {b}" for a, b in pairs],
        "tokenizer.ggml.eos_token_id": vocabulary - 1,
    }


def encode(value: Value) -> tuple[int, bytes]:
    """A value's GGUF type and bytes."""
    if isinstance(value, str):
        return STRING, struct.pack("<Q", len(value.encode())) + value.encode()
    if isinstance(value, list):
        head = struct.pack("<IQ", STRING if isinstance(value[0], str) else I32, len(value))
        return ARRAY, head + b"".join(encode(item)[1] for item in value)
    if isinstance(value, float):
        return F32, struct.pack("<f", value)
    return U32, struct.pack("<I", value)


def padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % ALIGNMENT)


def gguf(keys: dict[str, Value], weights: list[Tensor]) -> bytes:
    header = b"GGUF" + struct.pack("<IQQ", 3, len(weights), len(keys))
    for key, value in keys.items():
        kind, data = encode(value)
        header += encode(key)[1] + struct.pack("<I", kind) + data
    parts, offset = [], 0
    for name, kind, shape, data in weights:
        header += encode(name)[1]
        header += struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, offset)
        parts.append(padded(data))
        offset += len(parts[-1])
    return b"".join([padded(header), *parts])


def text(source: random.Random) -> bytes:
    letters = "abcdefghijklmnopqrstuvwxyz"
    words = ("".join(source.choices(letters, k=2 + count % 7)) for count in range(4000))
    return " ".join(words).encode()


def write(path: Path, data: bytes) -> None:
    """Leaves an equal file alone, since another shard may be reading it."""
    if not path.exists() or path.read_bytes() != data:
        partial = path.with_suffix(f".{random.getrandbits(64):x}")
        partial.write_bytes(data)
        partial.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where model.gguf and text.txt go")
    parser.add_argument("--width", type=int, default=512, choices=[512, 1024, 2048, 4096])
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--hybrid", action="store_true", help="Qwen3.5: every other layer is Gated DeltaNet")
    parser.add_argument("--vocabulary", type=int, default=VOCABULARY, choices=[VOCABULARY, 151_936])
    parser.add_argument("--draft-layers", type=int, default=0, help="also write draft.gguf, with the first layers")
    arguments = parser.parse_args()
    shape = arguments.width, arguments.layers, arguments.hybrid, arguments.vocabulary
    arguments.folder.mkdir(parents=True, exist_ok=True)
    weights = list(tensors(random.Random(1), *shape, arguments.draft_layers))
    write(arguments.folder / "model.gguf", gguf(metadata(*shape), weights))
    if arguments.draft_layers:
        lacked = tuple(f"blk.{layer}." for layer in range(arguments.draft_layers, arguments.layers))
        kept = [tensor for tensor in weights if not tensor[0].startswith(lacked)]
        keys = metadata(arguments.width, arguments.draft_layers, arguments.hybrid, arguments.vocabulary)
        write(arguments.folder / "draft.gguf", gguf(keys, kept))
    write(arguments.folder / "text.txt", text(random.Random(2)))


if __name__ == "__main__":
    main()
