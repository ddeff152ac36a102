"""Jobs for the units that move or choose codes: gather, append and argmax."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any

import torch

import hwsim_golden
from hwsim.ir.formats import LOGIT_BITS, Format
from hwsim.verification.stimulus.array import random_scales, scaled_format
from hwsim.verification.stimulus.magnitudes import Rng, any_length
from hwsim.verification.stimulus.products import lane_words, scale_words
from hwsim.verification.stimulus.vectors import (
    JUNK,
    Job,
    beats,
    golden_format,
    random_codes,
    result_beats,
)
from hwsim_rtl import units
from hwsim_rtl.arithmetic import ceil_div
from hwsim_rtl.units.argmax import TOKEN_BITS


def gather_jobs(config: units.GatherConfig, rng: Rng) -> Iterator[Job]:
    rows = config.rows
    return _gather(config, rng, (1, max(rows - 1, 1), rows, rows + 1, 37, 2 * rows))


def wide_gather_jobs(config: units.GatherConfig, rng: Rng) -> Iterator[Job]:
    return _gather(config, rng, (259, *rng.integers(1, 2 * config.rows + 1, 6).tolist()))


def _gather(config: units.GatherConfig, rng: Rng, lengths: Sequence[int]) -> Iterator[Job]:
    rows, lines = config.rows, config.columns
    for n, columns in enumerate(lengths):
        table_format, tiles = Format(config.weight_bits, n % 2 == 0), ceil_div(columns, rows)
        scales, blocks = None, dict[str, Any]()
        if config.blocks and table_format.signed:
            table_format, size = (
                scaled_format(config.weight_bits, config.blocks),
                config.blocks.size,
            )
            scales = random_scales(rng, config.blocks, (lines, ceil_div(columns, size)))
            blocks = {"block_scales": scales.tolist(), "block": size}
            blocks["block_scaling"] = config.blocks.scaling
        strip = random_codes(rng, table_format, (lines, tiles * rows))
        line = (0, lines - 1, int(rng.integers(lines)))[n % 3]
        [codes] = hwsim_golden.gather(
            [line],
            table=strip[:, :columns].tolist(),
            table_format=golden_format(table_format),
            multiplier=1,
            shift=0,
            out=golden_format(Format(LOGIT_BITS)),
            rounding="floor",
            **blocks,
        ).tolist()
        name = f"line {line} of {columns} columns"
        tiled = strip.reshape(lines, tiles, rows).swapaxes(0, 1).reshape(-1, config.lanes)
        words = lane_words(tiled, config.weight_bits)
        if config.blocks:
            by_tile = scale_words(scales, config, (1, tiles), config.lanes, rng)
            more = (each for tile in by_tile.values() for each in tile)
            words = [word | each for word, each in zip(words, more, strict=True)]
        inputs = {
            "job": [{"columns": columns, "line": line, "signed": table_format.signed}],
            "weights": words,
        }
        results = result_beats(name, codes, config.result_lanes)
        results[-1]["last"] = 1
        yield Job(name, inputs, {"results": results}, config.cycles(columns))


def append_jobs(config: units.AppendConfig, rng: Rng) -> Iterator[Job]:
    shapes = [(1, 1, 1, 8), (2, 16, 8, 6), (3, 13, 5, 7), (1, 67, 67, 2), (2, 9, 4, 32)]
    return _append(config, rng, [*shapes, (2, 3, 3, config.bus_bits)], repeat([1 << 20] * 3))


def wide_append_jobs(config: units.AppendConfig, rng: Rng) -> Iterator[Job]:
    """Counts beyond eight bits, and then each address in turn up to its top bit."""
    shapes = [(259, 1, 1, 3), (1, 263, 259, 5)]
    # The first widths end a run at each bit of a byte.
    widths = [*range(1, 9), *rng.integers(9, config.bus_bits + 1, 10).tolist()]
    shapes += [(2, 5, 3, bits) for bits in widths]
    limits = [[7 << 29 if k == n % 3 else 1 << 27 for k in range(3)] for n in range(18)]
    return _append(config, rng, shapes, [[1 << 22] * 3] * 2 + limits)


def _append(
    config: units.AppendConfig,
    rng: Rng,
    shapes: Iterable[tuple[int, int, int, int]],
    address_limits: Iterable[list[int]],
) -> Iterator[Job]:
    """The answer is each run as one long integer, cut up into bus words."""
    word_bytes = config.bus_bits // 8
    for (rows, columns, run, bits), limits in zip(shapes, address_limits, strict=False):
        target, row_stride, run_stride = map(int, rng.integers(limits))
        codes = [int.from_bytes(rng.bytes(word_bytes)) for _ in range(rows * columns)]
        name = f"{rows} rows of {columns} codes of {bits} bits"
        words: list[dict[str, Any]] = []
        for row in range(rows):
            for n, first in enumerate(range(0, columns, run)):
                part = codes[row * columns :][:columns][first : first + run]
                word, offset = divmod(target + row * row_stride + n * run_stride, word_bytes)
                data = sum(code % 2**bits << k * bits for k, code in enumerate(part)) << 8 * offset
                strobes = (2 ** ceil_div(len(part) * bits, 8) - 1) << offset
                while strobes:
                    data, low_data = divmod(data, 2**config.bus_bits)
                    strobes, low_strobes = divmod(strobes, 2**word_bytes)
                    place = {"element": f"{name}, word {len(words)}", "address": word * word_bytes}
                    words.append({**place, "data": low_data, "strobes": low_strobes})
                    word += 1
        job = {"target": target, "row_stride": row_stride, "run_stride": run_stride, "bits": bits}
        inputs = {
            "job": [{**job, "rows": rows, "columns": columns, "run": run}],
            "elements": [{"code": code} for code in codes],
        }
        # A run that ends with a whole word has nothing to send in its closing cycle.
        ends_whole = (8 * offset + len(part) * bits) % config.bus_bits == 0
        yield Job(name, inputs, {"words": words}, config.cycles(rows, columns, run) - ends_whole)


def argmax_jobs(config: units.ArgmaxConfig, rng: Rng) -> Iterator[Job]:
    for n, (rows, tokens) in enumerate(
        ((1, 1), (1, 13), (2, 7), (config.block_rows, 3), (1, 31), (2, 9))
    ):
        # Narrow logits are often equal.
        logits = random_codes(rng, Format(2 if n % 2 else LOGIT_BITS), (rows, tokens))
        allowed = rng.random(tokens) < 0.7
        allowed[rng.integers(tokens)] = True
        name = f"{rows} rows of {tokens} logits"
        lanes, flags = config.lanes or 1, beats(config.lanes, tokens, allowed=allowed)
        by_row = [beats(config.lanes, tokens, JUNK, logit=row) for row in logits]
        elements = [
            {"row": i, "token": k * lanes, **by_row[i][k], **flags[k]}
            | {"first": k == 0, "report": k == len(flags) - 1}
            for k in range(len(flags))
            for i in range(rows)
        ]
        winners = (hwsim_golden.argmax(row.tolist(), torch.tensor(allowed)) for row in logits)
        results = [{"element": f"{name}, row {i}", "token": t} for i, t in enumerate(winners)]
        cycles = len(elements) + config.latency
        yield Job(name, {"elements": elements}, {"results": results}, cycles)


def wide_argmax_jobs(config: units.ArgmaxConfig, rng: Rng) -> Iterator[Job]:
    """Three rows in any order, with long tokens, and a report wherever there can be one."""
    lanes = config.lanes or 1
    for n in range(6):
        rows, name = rng.integers(config.block_rows, size=3), f"interleaved rows {n}"
        seen: dict[int, list[tuple[int, int, bool]]] = {}
        elements, results = [], []
        bits = LOGIT_BITS - 1 if n % 2 else 2 + 4 * n
        for logits in any_length(rng, bits, 60 * lanes, True).reshape(-1, lanes).tolist():
            row = int(rng.choice(rows))
            first = row not in seen or rng.random() < 0.2
            token = int(rng.integers((1 << TOKEN_BITS) - lanes + 1))
            allowed = (rng.random(lanes) < 0.7).tolist()
            candidates = list(zip(range(token, token + lanes), logits, allowed, strict=True))
            seen[row] = candidates if first else seen[row] + candidates
            tokens, all_logits, all_allowed = zip(*seen[row], strict=True)
            [beat] = beats(config.lanes, lanes, logit=logits, allowed=allowed)
            report = any(all_allowed)
            elements.append({"row": row, "token": token, **beat, "first": first, "report": report})
            if report:
                winner = hwsim_golden.argmax(list(all_logits), torch.tensor(all_allowed))
                place = f"{name}, element {len(elements) - 1}"
                results.append({"element": place, "token": tokens[winner]})
        yield Job(name, {"elements": elements}, {"results": results}, 0)


_Jobs = Callable[[Any, Rng], Iterator[Job]]
# Each unit's ordinary jobs, and those that move every bit of its fields.
MOVING_UNITS: dict[str, tuple[_Jobs, _Jobs]] = {
    "gather": (gather_jobs, wide_gather_jobs),
    "append": (append_jobs, wide_append_jobs),
    "argmax": (argmax_jobs, wide_argmax_jobs),
}
