"""llama.cpp as a peer: a model as a GGUF file in Q8_0, and the logits that its library gives."""

import ctypes
import platform
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hwsim.errors import InputError

_MODEL, _LIBRARY = "model.gguf", "llama_cpp.so"
_BLOCK = 32


def prepare(folder: Path, module: Any, prefix: Path) -> None:
    """`prefix` is where llama.cpp is installed, with its `include` and `lib`."""
    if not (prefix / "include" / "llama.h").exists():
        raise InputError(f"{prefix} has no include/llama.h: give where llama.cpp is installed")
    _write_gguf(folder / _MODEL, module)
    libraries = prefix.resolve() / "lib"
    command = ["cc", "-shared", "-fPIC", "-o", folder / _LIBRARY, Path(__file__).with_suffix(".c")]
    command += ["-I", prefix / "include", "-L", libraries, f"-Wl,-rpath,{libraries}"]
    subprocess.run([*map(str, command), "-lllama", "-lggml"], check=True)


def precision(folder: Path) -> str:
    """With a warning if llama.cpp was built for any x86-64 processor, which slows it."""
    is_plain = (
        platform.machine() == "x86_64" and not ctypes.CDLL(str(folder / _LIBRARY)).uses_avx2()
    )
    return "Q8_0, built without AVX2" if is_plain else "Q8_0"


class Context:
    def __init__(self, folder: Path, tokens: int, threads: int, blas: bool) -> None:
        self._library = ctypes.CDLL(str(folder / _LIBRARY))
        self._library.open_model.restype = ctypes.c_void_p
        self._library.all_logits.restype = ctypes.POINTER(ctypes.c_float)
        address = self._library.open_model(bytes(folder / _MODEL), tokens, threads, blas)
        if not address:
            raise RuntimeError("llama.cpp could not open the model")
        self._context = ctypes.c_void_p(address)

    def logits(self, tokens: Sequence[int], vocabulary: int) -> Any:
        """After every token. The next call overwrites them."""
        ids = (ctypes.c_int32 * len(tokens))(*tokens)
        logits = self._library.all_logits(self._context, ids, len(tokens))
        if not logits:
            raise RuntimeError("llama.cpp could not run the tokens")
        return np.ctypeslib.as_array(logits, (len(tokens), vocabulary))


def _write_gguf(path: Path, module: Any) -> None:
    """It has no tokenizer, since every engine is given token ids."""
    import gguf

    config = module.config
    rope = getattr(config, "rope_parameters", None) or {}
    if config.model_type not in ("gpt2", "llama") or rope.get("rope_type", "default") != "default":
        raise InputError("only GPT-2 and plain Llama are converted: leave out --llama-cpp")
    writer = gguf.GGUFWriter(path, config.model_type)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_head_count(config.num_attention_heads)
    if config.model_type == "gpt2":
        writer.add_feed_forward_length(config.n_inner or 4 * config.hidden_size)
        writer.add_layer_norm_eps(config.layer_norm_epsilon)
    else:
        writer.add_feed_forward_length(config.intermediate_size)
        writer.add_layer_norm_rms_eps(config.rms_norm_eps)
        writer.add_head_count_kv(config.num_key_value_heads)
        writer.add_key_length(config.head_dim)
        writer.add_value_length(config.head_dim)
        writer.add_rope_dimension_count(config.head_dim)
        writer.add_rope_freq_base(rope["rope_theta"])

    architecture = gguf.MODEL_ARCH[config.model_type.upper()]
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    for name, parameter in module.named_parameters():
        values = _arranged(name, parameter.detach().float().numpy(), config)
        is_matrix = values.ndim == 2 and values.shape[1] % _BLOCK == 0 and ".wpe." not in name
        kind = gguf.GGMLQuantizationType.Q8_0 if is_matrix else gguf.GGMLQuantizationType.F32
        own_name = names.get_name(name, try_suffixes=(".weight", ".bias"))
        writer.add_tensor(own_name, gguf.quants.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _arranged(name: str, values: Any, config: Any) -> Any:
    """GPT-2 stores its matrices transposed, and llama.cpp turns neighbouring channels."""
    if config.model_type == "gpt2" and ".h." in name:
        return np.ascontiguousarray(values.T)
    if ".q_proj." in name or ".k_proj." in name:
        halves = values.reshape(-1, 2, config.head_dim // 2, *values.shape[1:])
        return halves.swapaxes(1, 2).reshape(values.shape)
    return values
