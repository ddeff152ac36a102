"""A sweep of a tiny model, scored against its own float translations."""

from hwsim.models.baseline import translate_float
from tests.tiny_models import tiny_calibration, tiny_folder, tiny_model

SOURCES = ["Snow fell.", "The price is low.", "He left."]
SETTINGS = {"array": "2x2", "max_dot_length": 128}
POINTS = ["w3a3-2x2-dot128", "w12a12-2x2-dot128"]


def tiny_sweep(data):
    """The command line, less the widths and the folder. The test set is written into `data`."""
    references = translate_float(tiny_model("marian"), SOURCES).translations
    for name, lines in (("test.en", SOURCES), ("test.de", references)):
        (data / name).write_text("\n".join(lines), encoding="utf-8")
    return [
        "sweep",
        f"--model={tiny_folder('marian')}",
        f"--calibration={tiny_calibration()}",
        f"--source={data / 'test.en'}",
        f"--reference={data / 'test.de'}",
        *(f"--set={key}={value}" for key, value in SETTINGS.items()),
    ]


def files_of(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
