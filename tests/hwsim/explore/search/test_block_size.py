import pytest

from hwsim.explore.search.block_size import best_size
from hwsim.explore.search.space import Space
from hwsim.results.records import BlockSize


def tried(*kls):
    """At 4 bits, where a bit is a quarter of the cost, and a 4-bit scale a block adds its share."""
    sizes = {None: 1, 64: 1 + 1 / 64, 16: 1 + 1 / 16}
    return [
        BlockSize(weight_block=size, kl=kl, relative_cost=cost)
        for (size, cost), kl in zip(sizes.items(), kls, strict=True)
    ]


@pytest.mark.parametrize(
    ("kls", "size"),
    [((0.1, 0.09, 0.08), None), ((0.1, 0.05, 0.045), 64), ((0.1, 0.05, 0.025), 16)],
)
def test_blocks_are_chosen_where_they_gain_more_than_the_same_bits_in_the_weights(kls, size):
    assert best_size(tried(*kls), 0.25, allowance=1) == size


@pytest.mark.parametrize(("allowance", "size"), [(0.1, None), (0.06, 64), (0.001, 16)])
def test_at_a_held_width_blocks_serve_only_to_meet_the_allowance(allowance, size):
    assert best_size(tried(0.1, 0.05, 0.025), 0, allowance) == size


def test_under_mx_the_widths_on_offer_are_mx_and_the_baselines_are_not():
    space = Space.holding(None, {"microscaling": True})
    assert max(design.numerics.activation_bits for design in space.around(7)) == 8
    assert space.unified(12).name == "w12a12"
    narrow, wide = (space.design(bits, bits).numerics for bits in (4, 6))
    mixed = space.mixed([(["a.q"], wide), (["a.k"], wide), (["a.scores", "a.v"], narrow)])
    assert (mixed.operand_bits("a.scores"), mixed.operand_bits("a.v")) == ((8, 8), (4, 4))
