"""Times the cycle model on a test set's worth of sentences, and generating a 64x64 accelerator.

python benchmarks/accelerator.py [MODEL]
"""

import os
import sys
import tempfile
import time

import numpy as np

from hwsim import Design, generate
from hwsim.cost.counting.workload import schedule
from hwsim.cost.estimate import integer_cost
from hwsim.cost.technologies.loading import load_technology
from hwsim.defaults import MODEL
from hwsim.tasks.task import Decoded

SENTENCES = 3003


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["HWSIM_CACHE"] = folder
        started = time.process_time() + sum(os.times()[2:4])
        generate(Design().with_settings({"array": "64x64"}), f"{folder}/rtl", top="accelerator")
        seconds = time.process_time() + sum(os.times()[2:4]) - started
        print(f"generating a 64x64 accelerator, with an empty cache: {seconds:.1f} CPU seconds")

    from hwsim.quantization.shape_only import shape_only_graph

    design, rng = Design(), np.random.default_rng(0)
    graph = shape_only_graph(sys.argv[1] if len(sys.argv) > 1 else MODEL, design.numerics)
    # Lengths like those of news text: about 40 tokens, with a long tail.
    sources = 7 + rng.gamma(4, 9, SENTENCES).astype(int)
    outputs = (sources * rng.uniform(0.7, 1.3, SENTENCES)).astype(int)
    for batch, beam in ((1, 1), (16, 4)):
        decoded = [
            Decoded.from_lengths(int(n), int(m), beam)
            for n, m in zip(sources, outputs, strict=True)
        ]
        started = time.process_time()
        integer_cost(graph, design, schedule(decoded, batch), load_technology())
        seconds = time.process_time() - started
        print(f"{SENTENCES:,} sentences, batch {batch}, beam {beam}: {seconds:.1f} CPU seconds")


if __name__ == "__main__":
    main()
