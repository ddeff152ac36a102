"""A Hugging Face language model that computes with GGUF's formats, where llama.cpp's CPU code does.

Every linear layer's weights and the token embedding are rounded by the `gguf` package's own
quantizers, with no importance matrix. Each linear layer's input is rounded to Q8_0. Position
tables, gains and biases stay float32, as in llama.cpp. So does the KV cache, unlike there.
"""

from copy import deepcopy
from typing import Any

import torch
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, quants
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

_FLOAT_BITS = 32


@torch.no_grad()
def with_gguf(original: Any, layers: str, vocabulary: str) -> tuple[Any, float]:
    """A copy with weights of these types, and all its stored bits per entry of its matrices.

    `vocabulary` is the type of the output matrix, and so of an embedding that is tied to it.
    """
    module = deepcopy(original)
    embedding, output = module.get_input_embeddings(), module.get_output_embeddings()
    bits = {id(tensor): _FLOAT_BITS * tensor.numel() for tensor in module.parameters()}
    holders = {id(embedding.weight): (embedding, layers), id(output.weight): (output, vocabulary)}
    for layer in module.modules():
        if isinstance(layer, nn.Linear | Conv1D):
            holders.setdefault(id(layer.weight), (layer, layers))
            layer.register_forward_pre_hook(lambda _, inputs: _rounded(inputs[0], "Q8_0")[0])
    for key, (holder, kind) in holders.items():
        # Blocks run along a layer's inputs, and GPT-2 stores its matrices the other way round.
        weight = holder.weight.T if isinstance(holder, Conv1D) else holder.weight
        values, bits[key] = _rounded(weight, kind)
        weight.copy_(values)
    weights = sum(tensor.numel() for tensor in module.parameters() if tensor.dim() == 2)
    return module, sum(bits.values()) / weights


def _rounded(values: Tensor, name: str) -> tuple[Tensor, int]:
    """The values that this type gives back, and the bits that it stores."""
    kind = GGMLQuantizationType[name]
    block, _ = GGML_QUANT_SIZES[kind]
    if values.shape[-1] % block:
        kind = GGMLQuantizationType.F16  # llama.cpp's own fallback
    packed = quants.quantize(values.detach().contiguous().numpy(), kind)
    return torch.from_numpy(quants.dequantize(packed, kind)), 8 * packed.nbytes
