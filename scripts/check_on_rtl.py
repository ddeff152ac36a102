"""Run a checkpoint on the RTL, and print a Markdown row that compares it with the other models.

It exits with 1 unless the logits are the golden model's, and the cycles the cycle model's.
"""

import argparse
import os
import sys

import hwsim

HEADER = """\
| Model | Design | Text | Output | Cycles | Predicted | Logits | CPU seconds |
|---|---|---|---|---:|---:|---|---:|"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("text", help="one line")
    parser.add_argument("--max-new-tokens", type=int, help="for a language model")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="the machine")
    parser.add_argument("--header", action="store_true", help="print the table's header first")
    args = parser.parse_args()

    checkpoint = hwsim.load_checkpoint(args.checkpoint)
    settings = dict(setting.split("=", 1) for setting in args.set)
    design = hwsim.Design(checkpoint.numerics).with_settings(settings)
    work = {"max_new_tokens": args.max_new_tokens}
    predicted = hwsim.estimate(checkpoint, [args.text], design.machine, **work).cycles
    golden = hwsim.run(checkpoint, [args.text], backend="golden", hash_logits=True, **work)
    started = sum(os.times()[:4])
    rtl = hwsim.run(
        checkpoint, [args.text], backend="rtl", hash_logits=True, machine=design.machine, **work
    )
    seconds = sum(os.times()[:4]) - started

    exact = rtl.logits_sha256 == golden.logits_sha256
    cells = [checkpoint.origin["model"], design.name, args.text, rtl.outputs[0].strip()]
    cells += [f"{rtl.cycles:,}", f"{predicted:,}", "equal" if exact else "DIFFER", f"{seconds:.0f}"]
    if args.header:
        print(HEADER)
    print(f"| {' | '.join(cells)} |")
    return 0 if exact and rtl.cycles == predicted else 1


if __name__ == "__main__":
    sys.exit(main())
