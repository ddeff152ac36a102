from itertools import product

import numpy as np
import pytest

from hwsim.explore.search.allocation import Choices

ENERGY, ONCHIP = "energy_pj_per_token", "onchip_energy_pj_per_token"


def choices(kl, energy, onchip=None, array_bits=None):
    kl, energy = np.array(kl, float), np.array(energy, float)
    costs = {ENERGY: energy, ONCHIP: energy if onchip is None else np.array(onchip, float)}
    return Choices(kl, costs, np.array(array_bits or [8] * kl.shape[1]))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("unit", [1e-9, 1.0])
def test_the_allocation_is_the_best_of_all_combinations(seed, unit):
    random = np.random.default_rng(seed)
    kl = unit * random.lognormal(size=(5, 1)) * 4.0 ** -np.arange(4)
    energy = random.lognormal(size=(5, 1)) * np.arange(3, 7) / unit
    allowance, layers = kl[:, 1].sum(), np.arange(5)
    within = (c for c in product(range(4), repeat=5) if kl[layers, c].sum() <= allowance)
    least = min(energy[layers, c].sum() for c in within)

    chosen = choices(kl, energy).allocate(ENERGY, allowance, widest=8)
    assert kl[layers, chosen].sum() <= allowance * (1 + 1e-6)
    assert energy[layers, chosen].sum() <= least * (1 + 1e-4)


def test_a_tie_goes_to_the_least_energy_on_the_chip():
    table = choices([[0.1, 0.2, 0.3]], [[5, 5, 5]], onchip=[[3, 1, 2]])
    assert table.allocate(ENERGY, 1.0, widest=8).tolist() == [1]


def test_a_width_that_is_not_offered_is_not_taken():
    assert choices([[np.inf, 0.1]], [[1, 2]]).allocate(ENERGY, 1.0, widest=8).tolist() == [1]


def test_an_allowance_that_cannot_be_kept_gives_the_least_harm():
    table = choices([[0.5, 0.2], [0.1, 0.3]], [[1, 2], [1, 2]])
    assert table.allocate(ENERGY, 0.01, widest=8).tolist() == [1, 0]


# One wide, small layer would let the large one go narrow.
TRADE = {"kl": [[0.8, 0.5, 0.0], [0.9, 0.4, 0.0]], "array_bits": [4, 5, 8]}


@pytest.mark.parametrize(
    ("objective", "widest", "large_layer", "expected"),
    [
        (ENERGY, 8, [400, 500, 800], [2, 0]),
        (ENERGY, 5, [400, 500, 800], [1, 1]),
        ("area_mm2", 8, [400, 500, 800], [1, 1]),
        (ENERGY, 8, [495, 500, 800], [1, 1]),
    ],
)
def test_the_array_is_widened_only_where_that_pays(objective, widest, large_layer, expected):
    table = choices(energy=[[4, 5, 8], large_layer], **TRADE)
    assert table.allocate(objective, 1.0, widest).tolist() == expected
