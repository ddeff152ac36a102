"""Main memories of random speeds, from that of the bus down to a 128th of it."""

import random
from dataclasses import replace

from hwsim_rtl.accelerator.throttle import Throttle


def random_throttle(config, seed):
    return Throttle(int(config.bus_bytes * 1e6 / 2 ** random.Random(seed).uniform(0, 7)))


def throttled(executable, seed):
    return replace(executable, throttle=random_throttle(executable.config, seed))
