"""From a float model and calibration text to a plan, with no learning."""

from collections.abc import Sequence
from threading import Lock
from weakref import WeakKeyDictionary

from hwsim import parallel
from hwsim.cache import cache_folder, fingerprint
from hwsim.design import Numerics
from hwsim.memory import release_memory
from hwsim.models import network as n
from hwsim.models.forward import Example
from hwsim.models.loading import Model
from hwsim.quantization.calibration.alignment import align_steps
from hwsim.quantization.calibration.observation import observe, with_costs
from hwsim.quantization.calibration.ranges import choose_encodings
from hwsim.quantization.calibration.sinks import weigh_sinks
from hwsim.quantization.calibration.statistics import Statistics
from hwsim.quantization.calibration.storage import cached_statistics
from hwsim.quantization.plan import Plan
from hwsim.quantization.transforms.heads import balance_heads
from hwsim.quantization.transforms.placement import add_ranges
from hwsim.quantization.transforms.runtime_stages import add_rotations
from hwsim.quantization.transforms.vocabulary import centre_vocabulary, limit_banned_rows
from hwsim.quantization.weights import plan_weights
from hwsim.quantization.widths import longest_sequence, run_time_ranges

Prepared = tuple[n.Network, Statistics]


class _Latest:
    """A model's latest preparation, which threads share. It is as large as the model."""

    def __init__(self) -> None:
        self.lock = Lock()
        self.by_key: dict[str, Prepared] = {}


_latest: WeakKeyDictionary[Model, _Latest] = WeakKeyDictionary()


@parallel.cores()
def calibrate(model: Model, numerics: Numerics, examples: Sequence[Example]) -> Plan:
    network, statistics = prepare(model, numerics, examples)
    encodings = align_steps(network, choose_encodings(network, statistics, numerics), numerics)
    return plan_weights(network, encodings, statistics, numerics)


@parallel.cores()
def prepare(model: Model, numerics: Numerics, examples: Sequence[Example]) -> Prepared:
    """A float network with the model's function, arranged to quantize well, and its statistics.

    Neither depends on any width, so a sweep's points share the work, and the very same objects.
    """
    stages = (numerics.runtime_rotation, numerics.hidden_rotation, numerics.token_ranges)
    settings = (numerics.scheme, numerics.microscaling, longest_sequence(numerics))
    key = fingerprint(str(cache_folder()), examples, settings, list(map(bool, stages)))
    latest = _latest.setdefault(model, _Latest())
    with parallel.holding(latest.lock):
        if key not in latest.by_key:
            latest.by_key.clear()
            latest.by_key[key] = _prepared(model, numerics, examples)
            release_memory()
        return latest.by_key[key]


def _prepared(model: Model, numerics: Numerics, examples: Sequence[Example]) -> Prepared:
    tuned, banned = numerics.scheme == "tuned", model.generation.banned
    positions = longest_sequence(numerics)
    rotations = bool(numerics.runtime_rotation), bool(numerics.hidden_rotation)
    key = fingerprint(model.digest, examples, positions, tuned)
    network = limit_banned_rows(model.network, banned, examples)

    def balanced() -> Statistics:
        # Rotation would outdate the covariances and the costs.
        is_final = not any(rotations)
        moments = observe(network, examples, positions, balancing=True, covariances=is_final)
        return costed(moments, balance_heads(network, moments)) if is_final else moments

    def final() -> Statistics:
        return costed(observe(network, examples, positions, covariances=tuned), network)

    def costed(moments: Statistics, observed: n.Network) -> Statistics:
        return with_costs(moments, observed, examples, banned, positions)

    statistics: Statistics = {}
    if tuned:
        network = centre_vocabulary(network, banned)
        statistics = cached_statistics(fingerprint(key, "balanced", any(rotations)), balanced)
        network = balance_heads(network, statistics)
    if any(rotations):
        network = add_rotations(network, statistics, numerics)
    if any(rotations) or not tuned:
        statistics = cached_statistics(fingerprint(key, "final", rotations), final)
    network = add_ranges(network, numerics)
    statistics |= {r.name: statistics[r.inputs[0]] for r in run_time_ranges(network)}
    if tuned and model.architecture.family == "bart":
        statistics = weigh_sinks(network, statistics)
    return network, statistics
