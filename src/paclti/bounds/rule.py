"""What a bound must provide. The report, the plots, the choice of λ and the guides' training all loop over these."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from types import ModuleType
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np

from paclti.common.assumptions import ANY_LONG_RUN, LINEAR_PROCESS, Assumption
from paclti.core.evidence import Terms
from paclti.core.losses import Losses

Statistics = TypeVar("Statistics", bound=tuple[Any, ...])


class Sample(NamedTuple):
    """Draws of the three densities that bounds average over."""

    prior: Losses  # π
    posterior: Losses  # ρ
    squared: Losses  # the density proportional to ρ²/π
    terms: Terms


EXPECTED_KL = 0.5  # of a posterior from a learned prior, for what must be planned before it is known


class Charges(NamedTuple):
    """What a bound charges for."""

    d2: float  # D̄₂
    kl: float
    alpha: float  # the chance that it may fail


class Caps(NamedTuple):
    """A capped claim is for min(Y, `cap`, Y₀ + `step_cap`): Y is the mean loss over a stretch, and Y₀ the anchor's."""

    stretch_rows: int | None = None
    cap: float | None = None
    step_cap: float | None = None


class Margin(NamedTuple):
    """r_N as a sum."""

    noise: float
    start_up: float = 0.0
    divergence: float = 0.0
    confidence: float = 0.0

    @property
    def total(self) -> float:
        return self.noise + self.start_up + self.divergence + self.confidence


@dataclass(frozen=True)
class BoundRule(ABC, Generic[Statistics]):
    """With probability 1 − α over the data, for all ρ at once, E_ρ L ≤ E_ρ L̂ + r_N.

    A rule's fields are what it must choose without the scored rows. They are saved with the certificate.
    `xp` is NumPy, or jax.numpy when a guide is trained on the bound.
    """

    statistics_type: ClassVar[Any]  # a named tuple of arrays
    needs_d2: ClassVar[bool]  # then λ can be only half the ladder's top
    assumes: ClassVar[frozenset[Assumption]] = ANY_LONG_RUN | LINEAR_PROCESS
    for_one_draw: ClassVar[str]  # the rule that bounds a single draw when this one is chosen

    @classmethod
    def planned(cls, prior: Losses, terms: Terms, alpha: float) -> Self:
        return cls()

    @abstractmethod
    def statistics(self, sample: Sample, xp: ModuleType = np) -> Statistics:
        """For each draw, as (chain, draw, ...). They are saved in the trace."""

    @abstractmethod
    def margin(self, means: Statistics, charges: Charges, terms: Terms, xp: ModuleType = np) -> Margin:
        """r_N, from the means of `statistics`."""

    @property
    def caps(self) -> Caps:
        return Caps()

    def excess(self, means: Statistics) -> float:
        """What caps took off the error. It is part of r_N, as measured."""
        return 0.0


class NoStatistics(NamedTuple):
    nothing: np.ndarray


@dataclass(frozen=True)
class Unavailable(BoundRule[NoStatistics]):
    """What stands in for a bound whose constants the evidence cannot give."""

    reason: str

    statistics_type = NoStatistics
    needs_d2 = False
    for_one_draw = "kl"

    def statistics(self, sample: Sample, xp: ModuleType = np) -> NoStatistics:
        return NoStatistics(np.zeros((1, 1)))

    def margin(self, means: NoStatistics, charges: Charges, terms: Terms, xp: ModuleType = np) -> Margin:
        return Margin(math.inf)


AnyRule: TypeAlias = BoundRule[Any]  # whatever its statistics are


def means_of(statistics: Any) -> Any:
    return type(statistics)(*(values.mean(axis=(0, 1)) for values in statistics))
