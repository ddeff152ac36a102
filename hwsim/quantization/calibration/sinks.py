"""Adjusts the statistics of a model whose attention sinks are unlike all its other rows.

BART's decoder parks its attention on the start tokens. In the middle layers their rows are massive
and their errors hardly matter. In the last layers they are tiny, yet they hold the prediction of
the first word, and the norms magnify their errors. Ranges that treat all rows alike suit neither.
"""

import fnmatch
from dataclasses import replace

from hwsim.models import network as n
from hwsim.quantization.calibration.statistics import Statistics, Summary

# Where the start tokens' rows are massive.
_MASSIVE = "decoder.*.ffn.*"
# In values, a row counts for at least this share of an average one. Chosen by KL on newstest2013.
_LEAST_VALUE_COST = 0.004
# Values are clipped only where rows of under this share of the median size hold this share of the
# cost. In the first layers, clipping would decide whether a repeated start token becomes a sink.
_TINY_SHARE, _DECIDING_SHARE = 0.1, 0.99
# Where no row matters, as before a pruned matrix, all count alike.
_LEAST_CENTRE_COST = 1e-6


def weigh_sinks(network: n.Network, statistics: Statistics) -> Statistics:
    """The statistics with which ranges favour the rows whose errors matter."""
    ranges = fnmatch.filter((node.name for node in network.of_kind(n.TokenRange)), _MASSIVE)
    values = [
        network.producers(context)[1]
        for context in network.of_kind(n.Context)
        if network.node(context.inputs[0], n.Softmax).causal
    ]
    return (
        statistics
        | {name: _centred_on_costly_rows(statistics[name]) for name in ranges}
        | {name: _with_own_costs(statistics[name]) for name in values}
    )


def _centred_on_costly_rows(summary: Summary) -> Summary:
    """A token's step grows with its distance from the centre."""
    # The root keeps a few rows with large gradients from deciding alone.
    weights = (summary.measured_row_costs() + _LEAST_CENTRE_COST).sqrt()
    return replace(summary, centre=weights @ summary.sample.float() / weights.sum())


def _with_own_costs(summary: Summary) -> Summary:
    """Clipping the large rows may be a small price for a step that resolves the tiny ones."""
    costs, sizes = summary.measured_row_costs(), summary.sample.float().norm(dim=1)
    if costs[sizes < _TINY_SHARE * sizes.median()].sum() <= _DECIDING_SHARE * costs.sum():
        return summary
    costs = costs + _LEAST_VALUE_COST
    return replace(summary, row_costs=costs, extreme_cost=costs[sizes >= sizes.max() / 2].mean())
