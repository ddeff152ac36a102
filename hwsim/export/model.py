"""The files of one model on one accelerator."""

from hwsim.circuit.top_level import Circuit
from hwsim.compiler import compile_graph
from hwsim.compiler.descriptor import described_image
from hwsim.export.driver import c_header
from hwsim.export.known_answer import known_answer
from hwsim.export.rendering import Files, render
from hwsim.export.tokenizer import tokenizer_files
from hwsim.ir.checkpoint import Checkpoint


def model_files(circuit: Circuit, checkpoint: Checkpoint, batch: int = 1, beam: int = 1) -> Files:
    """The image, its listing, the C header, the tokenizer and a README.md on them.

    The hardware is taken as `circuit.config` gives it, and no Verilog is emitted.
    """
    executable = compile_graph(
        checkpoint.graph,
        circuit.design,
        banned=checkpoint.generation.banned,
        batch=batch,
        beam=beam,
        prefill=True,
        config=circuit.config,
    )
    executable.check_addressable()
    answer = known_answer(checkpoint)
    model = {"checkpoint": checkpoint, "executable": executable, "answer": answer}
    tokenizer, recipe = tokenizer_files(circuit, checkpoint)
    return tokenizer | {
        "image.bin": described_image(executable, checkpoint, circuit.configuration, answer),
        "programs.txt": executable.listing(),
        f"{circuit.module}.h": c_header(circuit, checkpoint, executable),
        "README.md": render("model.md", circuit, **model, recipe=recipe),
    }
