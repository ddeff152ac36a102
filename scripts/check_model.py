"""Check hwsim on a model's real weights: the KL from float, and that the backends agree.

It prints a Markdown row for each width, and exits with 1 if the backends differ.
"""

import argparse
import math
import sys
from collections.abc import Sequence
from pathlib import Path

import torch

import hwsim
from hwsim.backends import open_backend
from hwsim.explore.divergence import token_divergences
from hwsim.files.corpus import read_lines
from hwsim.ir.checkpoint import Checkpoint
from hwsim.models.loading import Model
from hwsim.tasks.registry import TASKS

BACKENDS = ("fast", "reference", "golden")
# Short, since the slow backends take one token at a time.
SENTENCE = "The house is wonderful."
HEADER = f"""\
| Model | Design | Calibration | Text | KL | Median token | Worst token | {", ".join(BACKENDS)} |
|---|---|---|---|---:|---:|---:|---|"""


def each_tokens_kl(model: Model, checkpoint: Checkpoint, sentences: Sequence[str]) -> torch.Tensor:
    """A sweep reports their mean, which may hide a few tokens that are far off."""
    probe, backend = TASKS[model.task].probe, open_backend(checkpoint)
    nats_per_code = math.log(2) / 2**checkpoint.graph.logit_fraction_bits
    kls = []
    for reference in probe.sample_references(model, sentences):
        expected = torch.cat(list(reference.logits()))
        codes = torch.from_numpy(probe.logits(checkpoint, backend, reference.examples))
        logits = codes.float() * nats_per_code
        kls.append(token_divergences(expected, logits, checkpoint.generation.banned))
    return torch.cat(kls)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a Hugging Face name or a folder")
    parser.add_argument("--pair", default="en-de")
    parser.add_argument("--bits", type=int, nargs="+", default=[8, 16])
    parser.add_argument("--design", type=Path, help="a design file, for the other numerics")
    parser.add_argument("--calibration", type=Path, help="source-language text")
    parser.add_argument("--text", type=Path, required=True, help="other text, for the KL")
    parser.add_argument("--limit", type=int, default=50, help="its first N sentences")
    parser.add_argument("--kl-only", action="store_true", help="leave out the slow backends")
    parser.add_argument("--header", action="store_true", help="print the table's header first")
    args = parser.parse_args()

    model, sentences = hwsim.load_model(args.model, args.pair), read_lines(args.text)[: args.limit]
    design = hwsim.load_design(args.design) if args.design else hwsim.Design()
    calibration = args.calibration.name if args.calibration else "built in"
    text = f"{args.text.name}, {len(sentences)} sentences"
    if args.header:
        print(HEADER)
    verdicts = []
    for bits in args.bits:
        numerics = design.with_settings({"bits": bits}).numerics
        checkpoint = hwsim.quantize(model, numerics, calibration=args.calibration)
        kls = each_tokens_kl(model, checkpoint, sentences)
        hashes = {
            hwsim.translate(checkpoint, [SENTENCE], backend=name, hash_logits=True).logits_sha256
            for name in (() if args.kl_only else BACKENDS)
        }
        verdicts.append(verdict := {0: "not run", 1: "agree"}.get(len(hashes), "DIFFER"))
        figures = [f"{kl:.2g}" for kl in (kls.mean(), kls.median(), kls.max())]
        cells = [model.name, numerics.name, calibration, text, *figures, verdict]
        print(f"| {' | '.join(cells)} |")
    return 1 if "DIFFER" in verdicts else 0


if __name__ == "__main__":
    sys.exit(main())
