#!/usr/bin/env python3
"""Write the inputs of the low-bit gates: a layer of inputs.py's model, with IQ1 and ternary weights, and its text."""

import argparse
import random
import struct
from pathlib import Path

import inputs

Q4_0, Q2_K, IQ2_XXS, IQ1_S, IQ1_M = 2, 10, 16, 19, 29
KINDS = {
    "token_embd": Q2_K,
    "attn_q": IQ1_S,
    "attn_k": IQ1_M,
    "attn_v": Q2_K,
    "attn_output": IQ2_XXS,
    "ffn_gate": Q4_0,
    "ffn_up": Q4_0,
    "ffn_down": Q4_0,
}
# A block's weights and bytes, where its f16 factors start, and the values that give it a deviation near 1.
BLOCKS = {
    Q4_0: (32, 18, 0, [1.22]),
    Q2_K: (256, 84, 80, [1 / 13, 1.5 / 13]),
    IQ2_XXS: (256, 66, 0, [1 / 54]),
    IQ1_S: (256, 50, 0, [1 / 7.2]),
    IQ1_M: (256, 56, 48, [1 / 7.2]),
}
TERNARY_CODES = bytes(7 + byte % 3 | 7 + byte // 3 % 3 << 4 for byte in range(256))


def blocks(source: random.Random, kind: int, weights: int, deviation: float) -> bytes:
    """Random blocks. Those of Q4_0 are ternary."""
    each, size, at, factors = BLOCKS[kind]
    data = bytearray(source.randbytes(weights // each * size))
    if kind == Q4_0:
        data = data.translate(TERNARY_CODES)
    halves = b"".join(struct.pack("<e", deviation * factor) for factor in factors)
    if kind == IQ1_M:
        # Its factor is spread over the top nibbles of four 16-bit fields.
        for index in range(4):
            top, field = int.from_bytes(halves, "little") >> 4 * index & 15, slice(at + 2 * index + 1, None, size)
            data[field] = data[field].translate(bytes(byte & 15 | top << 4 for byte in range(256)))
    else:
        for index, byte in enumerate(halves):
            data[at + index :: size] = bytes([byte]) * (weights // each)
    return bytes(data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where model.gguf and text.txt go")
    parser.add_argument("--width", type=int, default=512, choices=[512, 4096])
    arguments = parser.parse_args()
    source, shape = random.Random(1), (arguments.width, 1, False, inputs.VOCABULARY)
    weights = []
    for name, kind, sides, data in inputs.tensors(source, *shape):
        if low := KINDS.get(name.split(".")[-2]):
            deviation = 1 if name == "token_embd.weight" else sides[0] ** -0.5
            kind, data = low, blocks(source, low, sides[0] * sides[1], deviation)
        weights.append((name, kind, sides, data))
    arguments.folder.mkdir(parents=True, exist_ok=True)
    inputs.write(arguments.folder / "model.gguf", inputs.gguf(inputs.metadata(*shape), weights))
    inputs.write(arguments.folder / "text.txt", inputs.text(random.Random(2)))


if __name__ == "__main__":
    main()
