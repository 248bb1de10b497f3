"""What is to be certified: the data, their split and the settings, checked and resolved."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from paclti.common.kinds import Json
from paclti.common.settings import Settings
from paclti.core.predictors import Predictors
from paclti.data.dataset import Dataset
from paclti.data.pilot import Pilot
from paclti.data.record import Record, Span, count_rows
from paclti.data.structure import Structure


class Rival(Protocol):
    """A baseline, which ours is compared with."""

    def predictors(self, offsets: np.ndarray, steps: int) -> Predictors:
        """`offsets` serve if it has none of its own."""

    def as_setting(self) -> int | Json | None:
        """In plain values that `against` takes, if there are any."""


@dataclass(frozen=True)
class Problem:
    settings: Settings
    dataset: Dataset  # all of it, with the rows that are held out
    record: Record
    structure: Structure
    pilot: Pilot
    baselines: Mapping[str, Rival] = field(default_factory=dict)  # those of `against`
    unseen: Mapping[str, tuple[Span, ...]] = field(default_factory=dict)  # for one that was fitted to some scored rows
    candidates: int = 1  # how many models share the confidence
    offsets_came_with_model: bool = False
    parameters: int = 0  # that were fitted to the record, where no family says

    @property
    def alpha(self) -> float:
        return (1 - self.settings.confidence) / self.candidates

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
    def effective_order(self) -> int:
        return self.structure.order

    def rng(self, stream: int) -> np.random.Generator:
        return np.random.default_rng([self.settings.seed, stream])
