"""One fitting problem, with every setting that NumPy alone can resolve."""

from dataclasses import dataclass

import numpy as np

from paclti.data.record import Record, count_rows
from paclti.data.regression import LaggedRows
from paclti.settings import Settings
from paclti.systems.structure import Structure


@dataclass(frozen=True)
class Problem:
    settings: Settings
    record: Record
    structure: Structure
    weights: np.ndarray  # W, in the user's units
    noise_variance: float  # σ̂²
    pilot: LaggedRows  # the long regression behind σ̂²
    candidates: int = 1  # how many models share the confidence

    @property
    def scaled_weights(self) -> np.ndarray:
        """W as it acts on the standardised outputs."""
        return self.weights * self.record.scales[self.record.n_inputs :]

    @property
    def rows(self) -> int:
        return count_rows(self.record.split.scored)

    @property
    def bayes_temperature(self) -> float:
        return self.rows / (2 * self.noise_variance)

    @property
    def prior_temperature(self) -> float:
        """λ₀, which is 0 for a fixed prior."""
        rows, asked = self.record.split.prior_rows, self.settings.prior_inverse_temperature
        return rows / (2 * self.noise_variance) if isinstance(asked, str) or not rows else asked

    @property
    def needs_square_root(self) -> bool:
        """Whether lag sums would round too coarsely, judged from the pilot fit alone."""
        pilot, wanted = self.pilot, targets(self.structure)
        coefficients = pilot.fit(regressors(pilot, self.structure, pilot.lags), wanted)[0]
        signal = np.sum((pilot.root[:, wanted] @ self.scaled_weights.T) ** 2)
        ratio = signal / (self.noise_variance * self.structure.n_outputs)
        # The error of λ L̂, in nats: gains as large as the pilot's amplify the rounding of the sums.
        rounding = np.finfo(float).eps * ratio * (1 + np.abs(coefficients).sum(axis=1).max()) ** 2 * self.rows
        return bool(rounding > 1e-2 or (ratio > 1e6 and self.record.dataset.rows <= 5000))

    @property
    def given_scale(self) -> float | None:
        """The prior scale, unless it is to be learned from the prior rows."""
        asked = self.settings.prior_scale
        if not isinstance(asked, str):
            return asked
        return None if self.prior_temperature else 1.0


def regressors(table: LaggedRows, structure: Structure, lags: int) -> list[int]:
    """The columns that an ARX predictor of this kind reads: the lags in turn, then feedthrough."""
    return table.columns(range(1, lags + 1), range(structure.n_driving)) + list(range(structure.n_direct))


def targets(structure: Structure) -> list[int]:
    return list(range(structure.n_inputs, structure.n_channels))
