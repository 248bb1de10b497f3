"""What is asked of the chains on one rung, and what they give."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Run(NamedTuple):
    shape: tuple[int, int]  # chains, and draws
    warmup: int
    seed: np.random.SeedSequence
    tick: Callable[[int], None]  # counts finished transitions
    hints: np.ndarray  # positions that roughly follow the target, if any are known
    is_helper: bool = False  # such a rung feeds only a few means, which carry their own errors
    acceptance: float | None = None  # what warm-up aims at, if the user states it


class Chains(NamedTuple):
    positions: np.ndarray  # (chain, draw, dimension)
    statistics: dict[str, np.ndarray]
