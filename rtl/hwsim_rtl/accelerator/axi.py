"""The ports of AXI4 and AXI4-Lite, as the master sees them."""

from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

ADDRESS_BITS = 32
CONTROL_ADDRESS_BITS = 8
INCREMENTING = 1
# Normal memory: bufferable, and not to be cached.
NORMAL_MEMORY = 0b0011
_REQUEST = {"id": 1, "addr": ADDRESS_BITS, "len": 8, "size": 3, "burst": 2, "cache": 4, "prot": 3}


def _signature(**channels: dict[str, int]) -> wiring.Signature:
    members: dict[str, wiring.Member] = {}
    for channel, fields in channels.items():
        forward, backward = (In, Out) if channel in ("b", "r") else (Out, In)
        members |= {channel + name: forward(bits) for name, bits in {**fields, "valid": 1}.items()}
        members[f"{channel}ready"] = backward(1)
    return wiring.Signature(members)


def burst_constants(channel: str, bus_bytes: int) -> dict[str, int]:
    """What is the same in every request on `ar` or `aw`."""
    constants = {"size": bus_bytes.bit_length() - 1, "burst": INCREMENTING, "cache": NORMAL_MEMORY}
    return {channel + name: value for name, value in constants.items()}


def writing(bus_bits: int) -> wiring.Signature:
    beat = {"data": bus_bits, "strb": bus_bits // 8, "last": 1}
    return _signature(aw=_REQUEST, w=beat, b={"id": 1, "resp": 2})


def reading(bus_bits: int) -> wiring.Signature:
    return _signature(ar=_REQUEST, r={"id": 1, "data": bus_bits, "resp": 2, "last": 1})


def full(bus_bits: int) -> wiring.Signature:
    return wiring.Signature({**writing(bus_bits).members, **reading(bus_bits).members})


def lite() -> wiring.Signature:
    address = {"addr": CONTROL_ADDRESS_BITS}
    return _signature(
        aw=address, w={"data": 32, "strb": 4}, b={"resp": 2}, ar=address, r={"data": 32, "resp": 2}
    )
