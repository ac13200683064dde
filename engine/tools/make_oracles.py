#!/usr/bin/env python3
"""Write tests/data: tiny random models, and what outside programs make of them.

Needs torch, transformers and gguf; a llama.cpp source tree, for its converter; and
llama-tokenize and llama-perplexity on the PATH.
"""

import argparse
import importlib
import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import tokenizers
import torch
import transformers

DATA = Path(__file__).resolve().parent.parent / "tests" / "data"
VOCABULARY = 387
POSITIONS = 40
CONTROL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
USER_DEFINED = ["<think>", "</think>"]
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n"
    "{% endfor %}<|im_start|>assistant\n{% if think %}<think>\n{% endif %}"
)
TEXTS = [
    "The cat's hat isn't there; THEY'RE sure it'll turn up in 2027, at 12345.67 m.",
    "fn main() {\n\tlet x = a[10] + 3;  \n\n    return x;\r\n}\n\n\n",
    "你好，世界。今天是１２月３日。नमस्ते e\u0301te\u0301",
    "🦀🦀 👩\u200d💻 ok!!\n  ",
    "<|im_start|>user\n <think> hi</think><|im_end|><|im_",
]
COMMON: dict[str, Any] = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 64,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": True,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 1e4,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
HYBRID = {
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "full_attention_interval": 2,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
}
# Each file's configuration class, its own settings and its pre-tokenizer.
MODELS: dict[str, tuple[str, dict[str, Any], str]] = {
    "llama": ("LlamaConfig", {"rope_parameters": LLAMA3_ROPE}, "smollm"),
    "qwen2": ("Qwen2Config", {"hidden_size": 128, "num_hidden_layers": 1}, "qwen2"),
    "qwen3": ("Qwen3Config", {"tie_word_embeddings": False}, "llama-bpe"),
    "qwen35": ("Qwen3_5TextConfig", HYBRID, "qwen35"),
}
# Each block format, with the offsets of its f16 factors.
FORMATS = {
    "Q8_0": [0],
    "Q4_0": [0],
    "Q5_0": [0],
    "Q5_1": [0, 2],
    "Q4_K": [0, 2],
    "Q5_K": [0, 2],
    "Q6_K": [208],
    "MXFP4": [],
    "F16": [0],
    "BF16": [0],
}


def train_vocabulary() -> tuple[list[str], list[str]]:
    """Tokens and merges. They cross words, so that a wrong split changes the ids."""
    byte_level = tokenizers.pre_tokenizers.ByteLevel
    bpe = tokenizers.Tokenizer(tokenizers.models.BPE())
    bpe.pre_tokenizer = byte_level(add_prefix_space=False, use_regex=False)
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=VOCABULARY - len(CONTROL + USER_DEFINED),
        initial_alphabet=byte_level.alphabet(),
        max_token_length=7,
        show_progress=False,
    )
    bpe.train_from_iterator(TEXTS[:-1], trainer)
    model = json.loads(bpe.to_str())["model"]
    tokens = sorted(model["vocab"], key=model["vocab"].get) + USER_DEFINED + CONTROL
    assert len(tokens) == VOCABULARY, len(tokens)
    return tokens, [" ".join(pair) for pair in model["merges"]]


def random_model(config_class: str, settings: dict[str, Any]) -> Any:
    """A model in which every parameter matters, and is exact in f16."""
    torch.manual_seed(0)
    config = getattr(transformers, config_class)(**(COMMON | settings))
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    for name, weight in model.named_parameters():
        noise = torch.randn_like(weight)
        if weight.dim() > 1:
            value = noise * weight.shape[-1] ** -0.5
        elif "A_log" in name:
            value = noise - 2
        else:
            value = weight + 0.3 * noise
        weight.data = value.half().float()
    return model.eval()


def convert(model: Any, path: Path, pre_tokenizer: str) -> None:
    """Write a GGUF file with llama.cpp's converter, and our vocabulary."""
    conversion, gguf = map(importlib.import_module, ("conversion", "gguf"))
    tokens, merges = train_vocabulary()
    kinds = dict.fromkeys(CONTROL, 3) | dict.fromkeys(USER_DEFINED, 4)

    def set_vocab(converter: Any) -> None:
        writer = converter.gguf_writer
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(pre_tokenizer)
        writer.add_token_list(tokens)
        writer.add_token_types([kinds.get(token, 1) for token in tokens])
        writer.add_token_merges(merges)
        writer.add_bos_token_id(tokens.index("<|endoftext|>"))
        writer.add_eos_token_id(tokens.index("<|im_end|>"))
        writer.add_chat_template(TEMPLATE)

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "tiny")
        model.save_pretrained(folder)
        converter_class = conversion.get_model_class(type(model).__name__)
        converter_class.set_vocab = set_vocab
        converter_class.no_mtp = True
        converter_class(folder, gguf.LlamaFileType.MOSTLY_F16, path, eager=True).write()


def llama_tokens(model: Path, text: str) -> list[int]:
    command = ["llama-tokenize", "-m", str(model), "--ids", "--stdin", "--no-escape"]
    done = subprocess.run(command, input=text.encode(), capture_output=True, check=True)
    return list(json.loads(done.stdout))


def write_model(name: str) -> None:
    """NAME.gguf; NAME.logits, from transformers; and NAME.json, with llama.cpp's token ids."""
    config_class, settings, pre_tokenizer = MODELS[name]
    model, path = random_model(config_class, settings), DATA / f"{name}.gguf"
    tokens = torch.randint(VOCABULARY, (1, POSITIONS))
    with torch.no_grad():
        model(tokens).logits.numpy().astype("<f4").tofile(DATA / f"{name}.logits")
    convert(model, path, pre_tokenizer)
    texts = [(text, llama_tokens(path, text)) for text in TEXTS]
    facts = {"tokens": tokens[0].tolist(), "texts": texts}
    (DATA / f"{name}.json").write_text(json.dumps(facts) + "\n")


def write_logit_file() -> None:
    """text.txt, and llama.cpp's logit file for two chunks of it."""
    text = DATA / "text.txt"
    text.write_text(f"{TEXTS[0]} {TEXTS[2]} " * 2 + "The end.")
    command = ["llama-perplexity", "-m", DATA / "llama.gguf", "-f", text, "-c", "32"]
    command += ["-b", "32", "--chunks", "2", "--kl-divergence-base", DATA / "llama.kld"]
    subprocess.run(list(map(str, command)), capture_output=True, check=True)


def write_formats() -> None:
    """formats.gguf: random blocks of each format, and the gguf package's floats for them."""
    gguf = importlib.import_module("gguf")
    random = np.random.default_rng(0)
    writer = gguf.GGUFWriter(DATA / "formats.gguf", "none")
    for name, factors in FORMATS.items():
        kind = gguf.GGMLQuantizationType[name]
        weights, size = gguf.GGML_QUANT_SIZES[kind]
        blocks = random.integers(256, size=(512 // weights, size), dtype=np.uint8)
        for offset in factors:
            blocks[:, offset + 1] &= 0xBF  # No infinity and no NaN.
        if name == "MXFP4":
            blocks[:, 0] = [0, 1, 2, *range(120, 133)]
        row = blocks.reshape(1, -1)
        writer.add_tensor(name, row, raw_dtype=kind)
        writer.add_tensor(f"{name}.floats", gguf.dequantize(row, kind))
    finish(writer)


def finish(writer: Any) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def run_indexer(positions: int, picks: int) -> dict[str, Any]:
    """What goes into the scores of a random deepseek_v32 indexer, and what comes out."""
    gguf = importlib.import_module("gguf")
    modeling = importlib.import_module("transformers.models.deepseek_v32.modeling_deepseek_v32")
    config = modeling.DeepseekV32Config(hidden_size=64, q_lora_rank=32, index_topk=picks)
    indexer, q4_0 = modeling.DeepseekV32Indexer(config, 0), gguf.GGMLQuantizationType.Q4_0
    for layer in (indexer.wq_b, indexer.wk, indexer.weights_proj):
        torch.nn.init.normal_(layer.weight, std=layer.in_features**-0.5)
    hidden, latent = torch.randn(1, positions, 64), torch.randn(1, positions, 32)
    rope = modeling.DeepseekV32RotaryEmbedding(config)(hidden, torch.arange(positions)[None])
    seen: dict[str, Any] = {}
    matmul = torch.matmul

    def stored_matmul(left: Any, right: Any) -> Any:
        """The first product has its inputs rounded as the file holds them. The second gives the scores."""
        if not seen:
            seen["queries"] = gguf.quantize(left.reshape(positions, -1).numpy(), q4_0)
            seen["keys"] = right[0, 0].T.half().numpy()
            queries = torch.from_numpy(gguf.dequantize(seen["queries"], q4_0))
            return matmul(queries.view_as(left), right.half().float())
        scores = matmul(left, right)
        seen["weights"] = (left[0, :, 0] * indexer.softmax_scale).numpy()
        seen["scores"] = scores[0, :, 0].tril().numpy()
        return scores

    with mock.patch("torch.matmul", stored_matmul):
        chosen = indexer(hidden, latent, rope, torch.arange(positions + 1)[None])
    return seen | {"picks": chosen[0].sort().values.float().numpy()}


def write_indexer() -> None:
    """indexer.gguf: the keys of a sequence, and the rest for its last 16 tokens."""
    gguf = importlib.import_module("gguf")
    positions, tokens, picks = 144, 16, 48
    # Rounding must not decide a pick, so the last one in needs a lead over the first one out.
    for seed in itertools.count():
        torch.manual_seed(seed)
        tensors = run_indexer(positions, picks)
        rows = (np.sort(tensors["scores"][row, : row + 1]) for row in range(positions - tokens, positions))
        if all(row[-picks] - row[-picks - 1] > 2e-3 for row in rows):
            break
    writer = gguf.GGUFWriter(DATA / "indexer.gguf", "none")
    for name, values in tensors.items():
        kept = np.ascontiguousarray(values if name == "keys" else values[-tokens:])
        writer.add_tensor(name, kept, raw_dtype=gguf.GGMLQuantizationType.Q4_0 if name == "queries" else None)
    finish(writer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_cpp", type=Path, help="a llama.cpp source tree")
    source = parser.parse_args().llama_cpp
    sys.path[:0] = [str(source), str(source / "gguf-py")]
    for name in MODELS:
        write_model(name)
    write_logit_file()
    write_formats()
    write_indexer()


if __name__ == "__main__":
    main()
