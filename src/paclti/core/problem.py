"""What is to be certified: the data, their split and the settings, checked and resolved."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from paclti.common.assumptions import Finding
from paclti.common.kinds import Json, Keywords
from paclti.common.settings import Settings
from paclti.core.evidence import Evidence
from paclti.core.predictors import Predictors
from paclti.data.dataset import Dataset
from paclti.data.pilot import Pilot
from paclti.data.record import Record, Span, count_rows, with_history
from paclti.data.structure import Structure


class Rival(Protocol):
    """A baseline, which ours is compared with."""

    def predictors(self, offsets: np.ndarray, steps: int) -> Predictors:
        """`offsets` serve if it has none of its own."""

    def as_setting(self) -> int | Json | None:
        """In plain values that `against` takes, if there are any."""


@dataclass(frozen=True)
class Candidate:
    """A model that order="auto" weighed."""

    family: str
    order: int
    delay: tuple[int, ...]
    loss: float
    parameters: int
    score: float  # BIC above the best
    chosen: bool
    lag_prior: str = "flat"


@dataclass(frozen=True)
class Problem:
    settings: Settings
    dataset: Dataset  # all of it, with the rows that are held out
    record: Record
    structure: Structure
    pilot: Pilot
    baselines: Mapping[str, Rival] = field(default_factory=dict)  # those of `against`
    seen: Mapping[str, Sequence[int]] = field(default_factory=dict)  # by each: so many first rows of each segment
    selection: list[Candidate] | None = None  # what order="auto" chose from
    candidates: int = 1  # how many models share the confidence
    still_share: float | None = None  # of 1 − confidence, that is left once the scales of still inputs are paid for
    offsets_came_with_model: bool = False
    parameters: int = 0  # that were fitted to the record, where no family says

    @property
    def share(self) -> float:
        """Of 1 − confidence. It is below 1 where the scored rows helped to pick the model from a list."""
        return self.settings.confidence_share * (self.still_share or 1)

    @property
    def alpha(self) -> float:
        return (1 - self.settings.confidence) * self.share / self.candidates

    @property
    def weights(self) -> np.ndarray:
        return self.pilot.weights

    @property
    def rows(self) -> int:
        return count_rows(self.record.split.scored)

    @property
    def parameters_per_output(self) -> int:
        return self.parameters // self.record.n_outputs

    @property
    def effective_parameters(self) -> float:
        """For each output."""
        return self.parameters_per_output

    @property
    def family_name(self) -> str | None:
        """None unless one of our families is fitted."""
        return None

    @property
    def chosen_settings(self) -> Keywords:
        """Those of a family's prior, as they were resolved."""
        return {"prior_inverse_temperature": 0.0, "prior_scale": "auto", "pole_scale": "auto", "lag_prior": "flat"}

    @property
    def has_exact_gains(self) -> bool:
        return False

    @property
    def has_free_poles(self) -> bool:
        """Whether each draw has poles of its own, under `max_pole`."""
        return False

    @property
    def effective_order(self) -> int:
        return self.structure.order

    def unseen(self, seen: Sequence[int]) -> tuple[Span, ...]:
        """The scored rows that a model was not fitted to. On those that it has `seen` it errs too little."""
        if not any(seen):
            return self.record.split.scored
        return tuple(each for span in self.record.split.scored for each in with_history([span], seen[span.segment]))

    def evidence(self, obstacle: Finding) -> Evidence:
        """That knows nothing of the process, which leaves the model-free bound."""
        return Evidence(self.record, self.settings, self.weights, obstacle)

    def rng(self, stream: int) -> np.random.Generator:
        return np.random.default_rng([self.settings.seed, stream])
