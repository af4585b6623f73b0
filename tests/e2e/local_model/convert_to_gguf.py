"""Downloads a SmolLM2 model and writes it as 8-bit GGUF: python convert_to_gguf.py REPOSITORY OUTPUT_PATH

llama.cpp's own converter is not packaged, and requires torch.
"""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (registers the bfloat16 dtype with numpy)
import numpy
from huggingface_hub import snapshot_download
from safetensors import safe_open


def add_metadata(writer, config):
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def add_tokens(writer, tokenizer):
    vocabulary = tokenizer["model"]["vocab"]
    special_tokens = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    token_types = [gguf.TokenType.CONTROL if token in special_tokens else gguf.TokenType.NORMAL for token in tokens]
    writer.add_token_types(token_types)
    merges = [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    writer.add_token_merges(merges)


def add_weights(writer, config, weights_path):
    tensor_name_map = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rope_head_counts = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    with safe_open(weights_path, "numpy") as weights:
        for name in weights.offset_keys():
            tensor = weights.get_tensor(name).astype(numpy.float32)
            if head_count := rope_head_counts.get(name.split(".")[-2]):
                # RoPE layout: Hugging Face pairs rows from the two halves of a head, and llama.cpp pairs adjacent rows.
                tensor = tensor.reshape(head_count, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
            quantization = gguf.GGMLQuantizationType.Q8_0 if tensor.ndim == 2 else gguf.GGMLQuantizationType.F32
            gguf_name = tensor_name_map.get_name(name, (".weight",))
            writer.add_tensor(gguf_name, gguf.quantize(tensor, quantization), raw_dtype=quantization)


def convert_model(repository, output_path):
    file_names = ["config.json", "tokenizer.json", "model.safetensors"]
    model_directory = Path(snapshot_download(repository, allow_patterns=file_names))
    config = json.loads((model_directory / "config.json").read_bytes())
    writer = gguf.GGUFWriter(output_path, "llama")
    add_metadata(writer, config)
    add_tokens(writer, json.loads((model_directory / "tokenizer.json").read_bytes()))
    add_weights(writer, config, model_directory / "model.safetensors")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    convert_model(*sys.argv[1:])
