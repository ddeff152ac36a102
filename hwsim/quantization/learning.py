from dataclasses import dataclass


@dataclass(frozen=True)
class Learning:
    steps: int = 200
    seed: int = 0
    device: str = "cpu"
    fine_tune: bool = False
    text: tuple = ()
    targets: tuple = ()
