"""Random quantized matrices, and the GGUF file around them, for the scripts that write models to time."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Format
from numpy.typing import NDArray

# Where a block's f16 factors start, and the values that give its weights a mean near 0 and a deviation near 1.
FACTORS = {
    Format.Q4_0: (0, [1.22]),
    Format.Q2_K: (80, [1 / 13, 1.5 / 13]),
    Format.Q4_K: (0, [1 / 250, 7.5 / 250]),
    Format.Q5_K: (0, [1 / 520, 15.5 / 520]),
    Format.IQ2_XXS: (0, [1 / 54]),
    Format.IQ1_S: (0, [1 / 7.2]),
    Format.IQ1_M: (48, [1 / 7.2]),
}
# Large matrices repeat this many rows, which no cache can tell.
DISTINCT_ROWS = 1024


@cache
def matrix(kind: Format, rows: int, columns: int) -> NDArray[np.uint8]:
    random = np.random.default_rng([kind, rows, columns])
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = random.integers(256, size=(DISTINCT_ROWS * columns // weights, size), dtype=np.uint8)
    if kind == Format.Q4_0:
        blocks = (blocks % 3 + 7) | (blocks // 3 % 3 + 7) << 4
    at, factors = FACTORS[kind]
    halves = (np.array(factors) / columns**0.5).astype(np.float16)
    if kind == Format.IQ1_M:
        # Its factor is spread over the top nibbles of four 16-bit fields.
        nibbles = halves.view(np.uint16) >> np.arange(0, 16, 4) & 15
        blocks[:, at + 1 :: 2] = blocks[:, at + 1 :: 2] & 15 | nibbles << 4
    else:
        blocks[:, at : at + halves.nbytes] = halves.view(np.uint8)
    return np.resize(blocks, (rows, columns // weights * size))


@contextmanager
def model_file(path: Path, architecture: str, sizes: dict[str, int], rope_base: float) -> Iterator[gguf.GGUFWriter]:
    """A model with no tokenizer. It is written once the caller has added its tensors."""
    writer = gguf.GGUFWriter(path, architecture)
    for key, size in sizes.items():
        writer.add_uint32(f"{architecture}.{key}", size)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_rope_freq_base(rope_base)
    writer.add_tokenizer_model("none")
    yield writer
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
