"""Score a language model in hwsim's formats and in GGUF's, on the same windows, and print Markdown.

hwsim's rows are the integer datapath's. GGUF's are an emulation, which gguf_emulation.py describes.
The `gguf` package comes with `pip install -e '.[dev]'`.
"""

import argparse
import math
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from gguf_emulation import with_gguf
from torch import Tensor

from hwsim import InputError, Numerics, load_model, progress, quantize
from hwsim.backends import open_backend
from hwsim.cost.counting.tensor_sizes import Layout
from hwsim.design.numerics import parse_bits
from hwsim.explore.divergence import token_divergences
from hwsim.models.loading import Model
from hwsim.tasks.language_model.windows import load_windows

# The types of the layers and of the vocabulary. `llama-quantize --pure` makes the two alike.
# Otherwise the output matrix is Q6_K or Q8_0, and of those the `gguf` package can make only Q8_0.
GGUF = {
    "Q8_0": ("Q8_0", "Q8_0"),
    "Q4_0": ("Q4_0", "Q4_0"),
    "Q4_0-vocabulary8": ("Q4_0", "Q8_0"),
}
HWSIM = {
    "w8a8": Numerics(),
    "w4a8": Numerics(weight_bits=4),
    "w4a8-b32": Numerics(weight_bits=4, weight_block=32),
    "w4a8-b32-vocabulary8": Numerics(weight_bits=4, weight_block=32, widths=(("logits", "8"),)),
    **{name: Numerics(**parse_bits(name)) for name in ("mxint8", "mxint6", "mxint4")},
}
_ROWS_AT_A_TIME = 16

# A window's logits, in nats.
Predictor = Callable[[list[int]], Tensor]


def float_predictor(module: Any) -> Predictor:
    return lambda window: module(input_ids=torch.tensor([window]), use_cache=False).logits[0]


def in_format(model: Model, name: str, calibration: str | None) -> tuple[Predictor, float]:
    """The model in a format, and its true bits per weight."""
    if name in GGUF:
        module, bits = with_gguf(model.module, *GGUF[name])
        return float_predictor(module), bits
    checkpoint = quantize(model, HWSIM[name], calibration=calibration)
    backend, unit = open_backend(checkpoint), math.log(2) / 2**checkpoint.graph.logit_fraction_bits
    stored = Layout(checkpoint.graph, checkpoint.numerics).stored()
    weights = sum(array.length for array in stored if array.is_matrix)
    bits = 8 * sum(array.packed_bytes for array in stored) / weights
    return lambda window: torch.tensor(backend.forced_logits((), window)) * unit, bits


def score(predicted: Iterator[tuple[list[int], Tensor, Tensor]]) -> tuple[float, float]:
    """The KL per token and the perplexity, given each window with float32's logits and others."""
    kl, nats, tokens = 0.0, 0.0, 0
    for window, reference, logits in predicted:
        sides = reference[:-1], logits[:-1], torch.tensor(window[1:])
        for wanted, given, following in zip(
            *(x.split(_ROWS_AT_A_TIME) for x in sides), strict=True
        ):
            kl += float(token_divergences(wanted, given).sum())
            nats += float(torch.nn.functional.cross_entropy(given, following, reduction="sum"))
        tokens += len(window) - 1
    return kl / tokens, math.exp(nats / tokens)


@torch.no_grad()
def table(
    model: Model, windows: Sequence[list[int]], names: Sequence[str], calibration: str | None
) -> Iterator[str]:
    """Its lines, each as soon as it is known. float32's logits wait on disk."""
    with tempfile.TemporaryDirectory(prefix="hwsim-benchmark-") as scratch:
        saved = [(window, Path(scratch, f"{i}.pt")) for i, window in enumerate(windows)]
        for window, path in progress.track(saved, "float32", "window"):
            torch.save(float_predictor(model.module)(window), path)
        references = [(window, torch.load(path, mmap=True)) for window, path in saved]
        _, baseline = score((window, logits, logits) for window, logits in references)
        yield "| Format | Bits per weight | KL, nats per token | Perplexity | Change |"
        yield "|---|---:|---:|---:|---:|"
        yield f"| float32 | 32 | 0 | {baseline:.2f} | |"
        for name in names:
            predict, bits = in_format(model, name, calibration)
            tracked = progress.track(references, name, "window")
            kl, perplexity = score((window, logits, predict(window)) for window, logits in tracked)
            del predict  # Two copies of the model need not be in memory at once.
            label = f"{'GGUF' if name in GGUF else 'hwsim'} `{name}`"
            change = perplexity / baseline - 1
            yield f"| {label} | {bits:.2f} | {kl:#.3g} | {perplexity:.2f} | {change:+.1%} |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    option, formats = parser.add_argument, [*GGUF, *HWSIM]
    option("--model", default="HuggingFaceTB/SmolLM2-135M", help="a Hugging Face name or a folder")
    option("--text", help="to score on, in place of the built-in sample")
    option("--calibration", help="hwsim's calibration text, in place of the built-in one")
    option("--context", type=int, default=512, help="the tokens of a window")
    option("--limit", type=int, default=8, help="score this many windows, from the text's start")
    option("--formats", nargs="+", choices=formats, default=formats, metavar="NAME", help="rows")
    options = parser.parse_args()

    model = load_model(options.model)
    if model.task != "language_model":
        raise InputError(f"{options.model} is not a language model: give one such as gpt2")
    longest = Numerics().context(model.generation.max_length)
    if not 2 <= options.context <= longest:
        raise InputError(f"--context cannot be {options.context}: give 2 to {longest}")
    text = load_windows(options.text, lambda: model.tokenizer, options.context, options.limit)
    calibration = Path(options.calibration).name if options.calibration else "the built-in text"
    print(
        f"{options.model} on {len(text.sources)} windows of {len(text.sources[0])} tokens of "
        f"{text.name}, calibrated on {calibration}"
    )
    print(", ".join(f"{package} {version(package)}" for package in ("hwsim", "gguf")), end="\n\n")
    for line in table(model, text.sources, options.formats, options.calibration):
        print(line, flush=True)


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(str(error))
