"""A sweep of a tiny model, scored against its own float translations."""

import shutil
from functools import cache

from hwsim.models.loading import load_model
from hwsim.tasks.translation.task import TranslationTask
from tests.tiny_models import tiny_calibration, tiny_folder

SOURCES = ["Snow fell.", "The price is low.", "He left."]
SETTINGS = {"array": "2x2", "max_dot_length": 128}
POINTS = ["w3a3-2x2-dot128", "w12a12-2x2-dot128"]


@cache
def bilingual_folder():
    """The tiny Marian without language tokens. With one, it says one long word, of BLEU 0."""
    original = tiny_folder("marian")
    folder = shutil.copytree(original, original.parent / "bilingual" / "marian")
    vocabulary = (folder / "vocab.json").read_text()
    (folder / "vocab.json").write_text(vocabulary.replace(">>", "<<"))
    return folder


@cache
def bilingual_model():
    return load_model(bilingual_folder())


def tiny_sweep(data):
    """The command line, less the widths and the folder. The test set is written into `data`."""
    references = TranslationTask("en-de").run_float(bilingual_model(), SOURCES, None).outputs
    for name, lines in (("test.en", SOURCES), ("test.de", references)):
        (data / name).write_text("\n".join(lines), encoding="utf-8")
    return [
        "sweep",
        f"--model={bilingual_folder()}",
        f"--calibration={tiny_calibration()}",
        f"--source={data / 'test.en'}",
        f"--reference={data / 'test.de'}",
        *(f"--set={key}={value}" for key, value in SETTINGS.items()),
    ]


def files_of(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
