"""`decoding.best_candidates` for a whole batch, with the passes over the vocabulary in C."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hwsim.backends.decoding import MASS_TABLE, SCORE_FRACTION_BITS, log_mass
from hwsim.backends.fast.binding import ffi, pointer
from hwsim.backends.fast.memory import aligned, aligned_copy, new
from hwsim.ir.generation import Candidate, candidate_count
from hwsim.ir.graph import Array


class Ranker:
    def __init__(
        self,
        kernels: Any,
        rows: int,
        vocabulary: int,
        banned: Sequence[int],
        fraction_bits: int,
        beam: int,
    ) -> None:
        self._kernels = kernels
        self._banned = aligned_copy(sorted(set(banned)), np.int32)
        self._mass_table = aligned_copy(MASS_TABLE, np.int32)
        wanted = min(candidate_count(beam), vocabulary - len(self._banned))
        self._tokens = aligned((rows, wanted), np.int32)
        self._distances = aligned((rows, wanted), np.int64)
        self._masses = aligned((rows,), np.int64)
        fields = {
            "vocabulary": vocabulary,
            "banned": pointer(self._banned),
            "banned_count": len(self._banned),
            "wanted": wanted,
            "fraction_bits": fraction_bits,
            "mass_table": pointer(self._mass_table) if beam > 1 else ffi.NULL,
            "tokens": pointer(self._tokens),
            "distances": pointer(self._distances),
            "masses": pointer(self._masses),
        }
        self._ranking = new("Ranking *", fields)

    def best_candidates(self, logits: Array) -> list[list[Candidate]]:
        """The rows of `logits` are padded, as a `Workspace` leaves them."""
        ranking, rows = self._ranking, len(logits)
        ranking.logits, ranking.row_count = pointer(logits[0]), rows
        self._kernels.rank(ranking)
        tokens = self._tokens[:rows].tolist()
        if not ranking.mass_table:
            return [[(token, 0)] for [token] in tokens]
        normalizers = np.array([log_mass(mass) for mass in self._masses[:rows].tolist()])
        distances = self._distances[:rows] << (SCORE_FRACTION_BITS - ranking.fraction_bits)
        scores = (-distances - normalizers[:, None]).tolist()
        return [list(zip(*row, strict=True)) for row in zip(tokens, scores, strict=True)]
