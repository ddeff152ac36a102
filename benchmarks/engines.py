"""The engines that translation.py compares. Each lives in a process of its own.

All are given the same token ids, so no tokenizer is timed. Libraries are imported only where they
are used, so that each process's peak memory is that of its own engine.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from measuring import Usage, limit_peers, timed

Sources = list[list[int]]
# Translates with a beam of this width, and returns how many tokens came out.
Translator = Callable[[Sources, int], int]

TORCH_BATCH = 64
# What CTranslate2 can multiply matrices with on x86-64, and the environment that selects each.
LIBRARIES = {
    "oneDNN": {"CT2_USE_MKL": "0"},
    "MKL": {"CT2_USE_MKL": "1", "CT2_PACKED_GEMM": "0"},
    "MKL, packed": {"CT2_USE_MKL": "1", "CT2_PACKED_GEMM": "1"},
}
_WARM_UP_SENTENCES = 2
_CALIBRATION_SENTENCES = 16
_UNTIL_EXIT = ExitStack()


@dataclass(frozen=True)
class Engine:
    """`precision` is a width for hwsim."""

    name: str
    precision: str
    threads: int
    avx2_only: bool = False
    # The rest are CTranslate2's. It may share its threads among `workers`.
    workers: int = 1
    batch: int = 32
    library: str | None = None
    # Its library uses AVX-512 unasked, but its own kernels do not.
    own_avx512: bool = False


@dataclass(frozen=True)
class Measurement:
    usage: Usage
    tokens: int
    # For hwsim only: those in the weight matrices, and the kernel's rate on one core just before.
    macs: int = 0
    kernel_macs_per_second: float = 0


def prepare(
    folder: Path, name: str, pair: str, widths: Sequence[str], sentences: Sequence[str]
) -> Sources:
    """Write each engine's model into `folder`, and return the token ids of the sentences."""
    from ctranslate2.converters import TransformersConverter

    import hwsim
    from hwsim.design.numerics import parse_width

    model = hwsim.load_model(name, pair)
    for width in widths:
        weight_bits, activation_bits = parse_width(width)
        numerics = hwsim.Numerics(weight_bits=weight_bits, activation_bits=activation_bits)
        hwsim.quantize(model, numerics).save(folder / f"{width}.safetensors")
    TransformersConverter(name).convert(str(folder / "ctranslate2"))
    model.module.save_pretrained(folder / "transformers")
    sources = model.tokenizer.encode(sentences)
    (folder / "calibration.json").write_text(json.dumps(sources[:_CALIBRATION_SENTENCES]))
    return sources


def measure(
    folder: Path, engine: Engine, sources: Sources, beam: int, processor_time: bool
) -> Measurement:
    translate = _open(folder, engine)
    translate(sorted(sources, key=len)[:_WARM_UP_SENTENCES], beam)
    kernel_rate = translate.kernel_rate() if isinstance(translate, _Hwsim) else 0
    tokens, usage = timed(lambda: translate(sources, beam), processor_time)
    macs = translate.macs if isinstance(translate, _Hwsim) else 0
    return Measurement(usage, tokens, macs, kernel_rate)


@cache
def _open(folder: Path, engine: Engine) -> Translator:
    limit_peers(engine.threads // engine.workers, engine.avx2_only)
    openers: dict[str, Callable[[Path, Engine], Translator]] = {
        "hwsim": _Hwsim,
        "CTranslate2": _ctranslate2,
        "Hugging Face": _hugging_face,
        "Brevitas": _hugging_face,
    }
    return openers[engine.name](folder, engine)


def _step_limit(sources: Sources) -> int:
    """hwsim's limit for the longest source. The peers take one limit for a whole call."""
    return min(2 * max(map(len, sources)) + 16, 256)


class _Hwsim:
    def __init__(self, folder: Path, engine: Engine) -> None:
        from hwsim import load_checkpoint
        from hwsim.backends.fast.backend import FastBackend
        from hwsim.backends.fast.binding import FASTEST, INSTRUCTION_SETS
        from hwsim.backends.fast.memory import Slabs
        from hwsim.backends.fast.weight_layout import pack
        from hwsim.ir.graph import LOGITS, Linear

        checkpoint = load_checkpoint(folder / f"{engine.precision}.safetensors")
        graph, projection = checkpoint.graph, checkpoint.graph.ops[LOGITS]
        self._byte_run = pack(projection.matrix, *graph.operands(projection), Slabs()).byte_run
        self._kernels = INSTRUCTION_SETS["avx2"] if engine.avx2_only else FASTEST
        self._backend = FastBackend(
            checkpoint, engine.threads, "avx2" if engine.avx2_only else None
        )
        self._encoder_macs, self._decoder_macs = (
            sum(op.weight.size for op in entry.ops if isinstance(op, Linear))
            for entry in graph.entry_points.values()
        )
        self.macs = 0

    def kernel_rate(self) -> float:
        """MACs a second of the vocabulary projection's kernel, with its operands in the cache."""
        rates = []
        for _ in range(5):
            started = time.thread_time()
            macs = self._kernels.spin(self._byte_run, 20_000)
            rates.append(macs / (time.thread_time() - started))
        return max(rates)

    def __call__(self, sources: Sources, beam: int) -> int:
        outputs = self._backend.decode(sources, beam=beam)
        decoder_rows = sum(sum(output.live) for output in outputs)
        self.macs = sum(map(len, sources)) * self._encoder_macs + decoder_rows * self._decoder_macs
        return sum(len(output.tokens) for output in outputs)


def _ctranslate2(folder: Path, engine: Engine) -> Translator:
    if engine.library:
        os.environ.update(LIBRARIES[engine.library])
    if engine.own_avx512:
        os.environ["CT2_FORCE_CPU_ISA"] = "AVX512"
    # Only its converters need these two, and they would count towards its memory.
    sys.modules.update(dict.fromkeys(("torch", "transformers")))  # type: ignore[arg-type]
    import ctranslate2

    model = folder / "ctranslate2"
    pieces = json.loads(min(model.glob("s*_vocabulary.json")).read_text(encoding="utf-8"))
    translator = ctranslate2.Translator(
        str(model),
        compute_type=engine.precision,
        inter_threads=engine.workers,
        intra_threads=engine.threads // engine.workers,
    )

    def translate(sources: Sources, beam: int) -> int:
        results = translator.translate_batch(
            [[pieces[token] for token in source] for source in sources],
            max_batch_size=engine.batch,
            beam_size=beam,
            max_decoding_length=_step_limit(sources),
            return_end_token=True,
        )
        return sum(len(result.hypotheses[0]) for result in results)

    return translate


def _hugging_face(folder: Path, engine: Engine) -> Translator:
    import torch
    import transformers
    from torch.nn.utils.rnn import pad_sequence

    transformers.logging.disable_progress_bar()
    torch.set_num_threads(engine.threads)
    module = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder / "transformers").eval()
    pad = module.config.pad_token_id

    @torch.no_grad()
    def translate(sources: Sources, beam: int) -> int:
        ordered, tokens = sorted(sources, key=len), 0
        for first in range(0, len(ordered), TORCH_BATCH):
            batch = ordered[first : first + TORCH_BATCH]
            ids = pad_sequence(list(map(torch.tensor, batch)), True, pad)
            outputs = module.generate(
                ids, attention_mask=ids != pad, num_beams=beam, max_new_tokens=_step_limit(batch)
            )
            tokens += int((outputs[:, 1:] != pad).sum())
        return tokens

    if engine.name == "Brevitas":
        calibration = json.loads((folder / "calibration.json").read_text())
        _emulate_int8(module, pad_sequence(list(map(torch.tensor, calibration)), True, pad))
    return translate


def _emulate_int8(module: Any, ids: Any) -> None:
    """Brevitas in its inference mode, with cached weights, on the linear layers only."""
    import torch
    from brevitas.export.inference import quant_inference_mode
    from brevitas.graph.calibrate import calibration_mode
    from brevitas.nn import QuantLinear
    from brevitas.quant import Int8ActPerTensorFloat, Int8WeightPerChannelFloat

    for name, layer in list(module.named_modules()):
        if isinstance(layer, torch.nn.Linear):
            emulated = QuantLinear(
                layer.in_features,
                layer.out_features,
                bias=layer.bias is not None,
                weight_quant=Int8WeightPerChannelFloat,
                input_quant=Int8ActPerTensorFloat,
            )
            emulated.weight, emulated.bias = layer.weight, layer.bias
            module.set_submodule(name, emulated)
    mask = ids != module.config.pad_token_id
    with torch.no_grad():
        with calibration_mode(module.eval()):
            targets = module.generate(ids, attention_mask=mask, max_new_tokens=16)
        _UNTIL_EXIT.enter_context(quant_inference_mode(module, cache_quant_weight=True))
        module(input_ids=ids, attention_mask=mask, decoder_input_ids=targets)
