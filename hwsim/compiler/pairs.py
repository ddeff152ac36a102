"""Two blocks of rows at once, so that the vector engine has one while the array has the other.

A buffer then holds the rows of both, and each instruction on all its rows is written twice.
"""

from hwsim.compiler.assembler import ROW, ROWS, SIZE, Assembler, Place, Value, plus

# For each field that points at the first row, the field that leads to the next row.
_PITCHES = {
    "source": "source_pitch",
    "destination": "pitch",
    "angles": "period",
    "target": "stride",
}


class Pair:
    """The first block has up to `block_rows` rows, and the second the rest, if there are any."""

    def __init__(self, a: Assembler, block_rows: int) -> None:
        self._a, self._block_rows, self._knows_sizes = a, block_rows, False

    def forget_sizes(self) -> None:
        """A loop over segments has used their registers."""
        self._knows_sizes = False

    def emit(self, name: str, /, **fields: Value | Place) -> None:
        if not self._knows_sizes:
            self._a.emit("minimum", result=ROW.register, address=SIZE, target=self._block_rows)
            self._a.emit("compute", result=ROWS.register, address=SIZE, index=ROW, factor=2**32 - 1)
            self._knows_sizes = True
        first, second = fields | {"rows": ROW}, fields | {"rows": ROWS}
        for key in (*_PITCHES, "second", "row_scales"):
            if isinstance(place := fields.get(key), Place):
                # The second operand is given by its distance from the source.
                pitch = fields[_PITCHES[key]] if key in _PITCHES else int(key == "row_scales")
                assert isinstance(pitch, int)
                value, memory, words = place
                half = len(words) // 2
                first[key] = Place(value, memory, words[:half] or words)
                later = plus(value, self._block_rows * pitch)
                second[key] = Place(later, memory, words[half : 2 * half] or words)
        self._a.emit(name, **first)
        self._a.emit(name, **second)
