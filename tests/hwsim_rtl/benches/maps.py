"""The port map of each module in arrays.sv."""

import tomllib
from pathlib import Path

VERILOG = Path(__file__).with_name("arrays.sv")
_TEXTS = {
    "systolic": """
        dataflow = "weight_stationary"
        clock = "clock"
        reset = "!nreset"
        activations = { data = "x", skew = 1 }
        weights = { data = "w", valid = "load", reverse = true }
        partial_sums = { data = "above", skew = 1 }
        results = { data = "below", skew = 1, latency = 3 }
    """,
    "streaming": """
        dataflow = "dot_product"
        reset = "rst"
        overlap = true
        patience = 50
        weights = { data = "w", by_column = true, msb_first = true }
        results = { data = "y", valid = "y_valid", ready = "y_ready", bits = 20, msb_first = true }
        [activations]
        data = "x"
        signed = false
        msb_first = true
        valid = "x_valid"
        ready = "x_ready"
        last = "x_last"
    """,
    "counted": """
        dataflow = "output_stationary"
        reset = "rst"
        tie = { mode = 2 }
        activations = {data=["a0", "a1", "a2"], valid="enable", clear="start", length="steps"}
        weights = ["b0", "b1"]
        results = {data="c", done="done", read="shift_out", by_column=true, reverse=true}
    """,
    "buffered": """
        dataflow = "weight_stationary"
        depth = 2
        activations = { data = "x", valid = "valid", first = "first", index = "row" }
        weights = { data = "w", lanes = 1, valid = "write", index = "address", commit = "swap" }
        results = { data = "y", latency = 1 }
    """,
    "per_lane": """
        dataflow = "dot_product"
        reset = "rst"
        overlap = true
        activations = { data = "x", valid = "x_valid", ready = ["x_ready0", "x_ready12"] }
        weights = "w"
        results = { data = ["y0", "y1"], valid = ["v0", "!v1_n"], ready = ["r0", "!r1_n"] }
    """,
    "combinational": """
        dataflow = "dot_product"
        clock = ""
        parameters = { SHIFT = 4 }
        activations = { data = "x", lane_bits = 8 }
        weights = "w"
        bias = "bias"
        shift = { value = 4 }
        results = { data = "y", latency = 0 }
    """,
}


def port_map(top, /, **changes):
    """A table in `changes` is merged into the map's own, unless it is empty."""
    content = {"top": top, "rows": 3, "columns": 2, **tomllib.loads(_TEXTS[top])}
    for key, value in changes.items():
        old = content.get(key)
        content[key] = old | value if isinstance(old, dict) and value else value
    return content
