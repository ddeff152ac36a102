import pytest

from hwsim import InputError
from hwsim.backends import BACKENDS, open_backend
from hwsim.backends.rtl import backend as rtl
from tests.tiny_models import VOCABULARY, tiny_checkpoint


@pytest.mark.parametrize("name", BACKENDS)
def test_tokens_and_positions_beyond_the_tables_are_refused(name, monkeypatch):
    # The refusal comes before any simulation, so the slow build is left out.
    monkeypatch.setattr(rtl.RtlBackend, "__init__", only_the_checkpoint)
    backend = open_backend(tiny_checkpoint("marian"), name)
    for tokens in ([], [-1], [3, VOCABULARY], [3] * 200):
        with pytest.raises(InputError, match="give"):
            backend.decode([[3], tokens])
        with pytest.raises(InputError, match="give"):
            backend.forced_logits(tokens, [3])
        with pytest.raises(InputError, match="give"):
            backend.forced_logits([3], tokens)


def only_the_checkpoint(backend, checkpoint, threads, machine):
    backend._checkpoint = checkpoint
