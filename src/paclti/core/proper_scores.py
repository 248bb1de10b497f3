"""The scores by which a whole forecast is compared with a baseline's. A new one is a class in this file.

Lower is better. Each knows, before the outcome does, by how much at most ours can be above the baseline's.
"""

import math
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from paclti.common.errors import InputError, suggestion
from paclti.core.predicted import Predicted

HEDGE = 0.02  # the baseline's share in the forecast whose log score is certified
_ENSEMBLE = 32  # quantiles that stand for a distribution in the CRPS, which they raise by about a thousandth


class Differences(NamedTuple):
    """Our loss less the baseline's, as (draw, row)."""

    values: np.ndarray
    ceilings: np.ndarray  # that they cannot pass, whatever the outcome


def hedged_log_loss(ours: np.ndarray, theirs: np.ndarray) -> Differences:
    """From log densities. A row that either leaves out, as NaN, counts for neither."""
    with np.errstate(invalid="ignore"):
        values = -np.logaddexp(math.log(1 - HEDGE) + ours.clip(-1e100) - theirs.clip(-1e100), math.log(HEDGE))
    return Differences(np.nan_to_num(values), np.full(values.shape, -math.log(HEDGE)))


@dataclass(frozen=True)
class Score(ABC):
    name: ClassVar[str]
    words: ClassVar[str]  # what a report calls it
    needs_distribution: ClassVar[bool] = False
    has_level: ClassVar[bool] = False
    level: float = 0.5

    @abstractmethod
    def summary(self, predicted: Predicted) -> np.ndarray:
        """(draw, row, ...): all that it needs of the predictions."""

    @abstractmethod
    def differences(self, ours: np.ndarray, theirs: np.ndarray, outcomes: np.ndarray) -> Differences:
        """From both summaries, and the outcomes (1, row, output). The losses of the outputs are added."""


class Log(Score):
    name = "log"
    words = "log score"
    needs_distribution = True

    def summary(self, predicted: Predicted) -> np.ndarray:
        return predicted.log_densities()

    def differences(self, ours: np.ndarray, theirs: np.ndarray, outcomes: np.ndarray) -> Differences:
        return hedged_log_loss(ours, theirs)


class Pinball(Score):
    """A forecast without a distribution is taken to be that quantile."""

    name = "pinball"
    words = "pinball loss"
    has_level = True
    factor: ClassVar[float] = 1.0

    def summary(self, predicted: Predicted) -> np.ndarray:
        return predicted.quantiles(np.array([self.level]))[0] if predicted.has_distribution else predicted.mean

    def differences(self, ours: np.ndarray, theirs: np.ndarray, outcomes: np.ndarray) -> Differences:
        own, other = ((outcomes - each) * (self.level - (outcomes < each)) for each in (ours, theirs))
        ceilings = max(self.level, 1 - self.level) * np.abs(ours - theirs)
        return Differences(self.factor * (own - other).sum(axis=-1), self.factor * ceilings.sum(axis=-1))


class Absolute(Pinball):
    name = "absolute"
    words = "absolute error"
    has_level = False
    factor = 2.0


class Crps(Score):
    name = "crps"
    words = "CRPS"
    needs_distribution = True
    _levels = (np.arange(_ENSEMBLE) + 0.5) / _ENSEMBLE

    def summary(self, predicted: Predicted) -> np.ndarray:
        if not predicted.has_distribution:
            return predicted.mean[..., None]
        return np.moveaxis(predicted.quantiles(self._levels), 0, -1)

    def differences(self, ours: np.ndarray, theirs: np.ndarray, outcomes: np.ndarray) -> Differences:
        """An ensemble's CRPS is twice the mean pinball loss of its sorted members."""
        own, other = (
            (outcomes[..., None] - each) * (self._levels - (outcomes[..., None] < each)) for each in (ours, theirs)
        )
        ceilings = np.maximum(self._levels, 1 - self._levels) * np.abs(ours - theirs)
        return Differences(*(2 * each.mean(axis=-1).sum(axis=-1) for each in (own - other, ceilings)))


def _kinds(base: type[Score] = Score) -> dict[str, type[Score]]:
    return {name: each for kind in base.__subclasses__() for name, each in {kind.name: kind, **_kinds(kind)}.items()}


def score_named(text: str) -> Score:
    """Such as "crps", or "pinball:0.9" for one that has a level."""
    kinds = _kinds()
    name, level = re.fullmatch(r"([a-z]*)[:_ ]?(.*)", text, re.DOTALL).groups()  # type: ignore[union-attr]
    kind = kinds.get(name)
    if kind and not kind.has_level and not level:
        return kind()
    if kind and kind.has_level and re.fullmatch(r"0?\.\d*[1-9]\d*", level):
        return kind(float(level))
    usual = [f"{each}:0.9" if own.has_level else each for each, own in kinds.items()]
    raise InputError(
        f"There is no score {text!r}.{suggestion(text, usual)} Give any of {', '.join(usual)}, with a level of your "
        "own."
    )
