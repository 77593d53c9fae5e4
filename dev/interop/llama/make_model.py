"""Downloads SmolLM2-135M-Instruct and writes it as the GGUF file named by the argument. Needs no PyTorch."""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401 (teaches NumPy the checkpoint's bfloat16)
import numpy as np
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file

REPOSITORY, REVISION = "HuggingFaceTB/SmolLM2-135M-Instruct", "12fd25f77366fa6b3b4b768ec3050bf629380bac"
SIZES = {
    "num_hidden_layers": gguf.GGUFWriter.add_block_count,
    "max_position_embeddings": gguf.GGUFWriter.add_context_length,
    "hidden_size": gguf.GGUFWriter.add_embedding_length,
    "intermediate_size": gguf.GGUFWriter.add_feed_forward_length,
    "num_attention_heads": gguf.GGUFWriter.add_head_count,
    "num_key_value_heads": gguf.GGUFWriter.add_head_count_kv,
    "rms_norm_eps": gguf.GGUFWriter.add_layer_norm_rms_eps,
    "rope_theta": gguf.GGUFWriter.add_rope_freq_base,
}


def add_vocabulary(writer, directory):
    tokenizer = json.loads((directory / "tokenizer.json").read_bytes())
    tokens = {number: text for text, number in tokenizer["model"]["vocab"].items()}
    kinds = {token["id"]: gguf.TokenType.CONTROL for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([tokens[number] for number in range(len(tokens))])
    writer.add_token_types([kinds.get(number, gguf.TokenType.NORMAL) for number in range(len(tokens))])
    gguf.SpecialVocab(directory, load_merges=True).add_to_gguf(writer, quiet=True)


def add_weights(writer, directory, config):
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    # Rotary embeddings pair row i of a head with row i + half in the checkpoint, and with its neighbour in llama.cpp.
    paired = np.arange(head_size).reshape(2, -1).T.ravel()
    for name, weights in load_file(directory / "model.safetensors").items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weights = np.concatenate([head[paired] for head in np.split(weights, len(weights) // head_size)])
        kind = gguf.GGMLQuantizationType.Q8_0 if weights.ndim == 2 else gguf.GGMLQuantizationType.F32
        data = gguf.quantize(weights.astype(np.float32), kind)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), data, raw_dtype=kind)


def main(target):
    file_names = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
    directory = Path(
        snapshot_download(REPOSITORY, revision=REVISION, allow_patterns=file_names, cache_dir=target.parent)
    )
    config = json.loads((directory / "config.json").read_bytes())
    unfinished = target.with_suffix(".part")
    writer = gguf.GGUFWriter(unfinished, "llama")
    for key, add in SIZES.items():
        add(writer, config[key])
    add_vocabulary(writer, directory)
    add_weights(writer, directory, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    unfinished.rename(target)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
