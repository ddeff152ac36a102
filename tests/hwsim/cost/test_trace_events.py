"""The timeline keeps to the trace-event format, and agrees with the estimate's own counts."""

import json
from collections import Counter
from itertools import pairwise

import pytest

import hwsim
from hwsim.cost import trace_events
from hwsim.cost.counting.cycles import count_workload
from hwsim.cost.counting.programs import total
from hwsim_rtl import isa
from tests.tiny_models import tiny_folder


def estimate(batch=1, beam=1):
    lengths = {"source_tokens": 7, "output_tokens": 1}
    return hwsim.estimate_config(tiny_folder("t5"), **lengths, batch=batch, beam=beam)


def events_of(cost, phase):
    return [event for event in json.loads(cost.timeline())["traceEvents"] if event["ph"] == phase]


@pytest.mark.parametrize("batch", [1, 3])
def test_each_run_has_the_cycles_bytes_and_busy_time_that_are_counted(batch):
    cost = estimate(batch)
    slices = events_of(cost, "X")
    executable = cost.source.executable
    (_boot, *encoder), decoder = count_workload(executable, cost.workload, False).values()
    for process, counts in enumerate(map(total, (encoder, decoder)), start=1):
        own, busy = [each for each in slices if each["pid"] == process], Counter()
        for each in own:
            busy[each["cat"]] += each["dur"]
        assert max(each["ts"] + each["dur"] for each in own) == counts["cycles"]
        dram_bytes = sum(each["args"]["dram_bytes"] for each in own)
        assert dram_bytes == counts["read_bytes"] + counts["written_bytes"]
        assert all(busy[unit] == counts[f"{unit}_busy"] for unit in isa.UNITS)


def test_every_track_is_named_and_its_slices_never_overlap():
    cost = estimate(batch=2, beam=2)
    named = [each for each in events_of(cost, "M") if each["name"] == "thread_name"]
    assert [each["args"]["name"] for each in named] == 2 * [*trace_events.TRACKS.values()]
    slices = events_of(cost, "X")
    assert {each["tid"] for each in slices} == {each["tid"] for each in named}
    for track in named:
        own = [each for each in slices if each["tid"] == track["tid"]]
        assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in pairwise(own))
    assert {"matmul encoder.0.ffn.up", "matmul logits"} <= {each["name"] for each in slices}


def test_a_long_run_is_cut_off_and_says_so(monkeypatch):
    cost = estimate()
    assert not events_of(cost, "i")
    monkeypatch.setattr(trace_events, "MAX_EVENTS", 10)
    assert len(events_of(cost, "X")) == 20
    assert [each["name"] for each in events_of(cost, "i")] == 2 * ["cut off after 10 instructions"]
