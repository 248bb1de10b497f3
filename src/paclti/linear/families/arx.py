"""The ARX family. Its loss is quadratic in every parameter, so its posterior is exactly Gaussian."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from paclti.common.kinds import PyTree
from paclti.data.regression import LaggedRows, lagged_rows, triangle
from paclti.linear.families.family import Family, FamilyProblem
from paclti.linear.families.gains import Conditional, LearnedGains
from paclti.linear.families.marginal import MarginalTarget


@dataclass(frozen=True)
class Arx(Family):
    """ŷ(t) = Σ_{k=1…order} h_k z(t−k), held in a shift register: block k of the gains is h_{k+1}."""

    name = "arx"
    candidate_orders = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 25, 30)
    patience = len(candidate_orders)

    @property
    def n_states(self) -> int:
        return self.order * self.n_outputs

    @property
    def n_lattice(self) -> int:
        return 0

    @property
    def impulse_lags(self) -> int:
        return self.order

    def dynamics(self, u: PyTree, max_pole: float) -> tuple[np.ndarray, np.ndarray]:
        return np.eye(self.n_states, k=self.n_outputs), np.eye(self.n_outputs, self.n_states)

    def loss_data(self, problem: FamilyProblem) -> tuple[np.ndarray, np.ndarray]:
        scored = lagged_rows(problem.record, problem.record.split.scored, self.order)
        return self._prior_form(problem), self.least_squares_form(scored, problem.scaled_weights)

    def _prior_form(self, problem: FamilyProblem) -> np.ndarray:
        """The triangle R for which π is the base prior times exp(−‖R (gains, −1)‖²)."""
        if (learned := problem.lag_prior) is None:
            table = lagged_rows(problem.record, problem.teaching, self.order)
            return np.sqrt(problem.prior_temperature) * self.least_squares_form(table, problem.scaled_weights)
        # Each output counts by its own noise. What narrows an axis below the base prior's scale is a penalty here.
        rows = 2 * problem.noise_variance * problem.prior_temperature
        likelihood = self.least_squares_form(learned.table, np.diag(np.sqrt(rows / 2) / learned.noise))
        further_precision = learned.scales**-2 - float(problem.given_scale or 1) ** -2
        by_output = np.sqrt(further_precision.clip(0) / 2)[..., None] * learned.axes.mT
        narrowing = np.zeros((*learned.scales.shape, self.n_gains + 1))
        np.put_along_axis(narrowing, self._places_of_gains()[:, None], by_output, axis=2)
        return triangle(np.vstack([likelihood, *narrowing]))

    def _places_of_gains(self) -> np.ndarray:
        """(output, regressor): where each is among the gains."""
        lagged, static = np.split(np.arange(self.n_gains), [self.n_states * self.n_driving])
        by_output = lagged.reshape(self.order, self.n_outputs, -1).swapaxes(0, 1).reshape(self.n_outputs, -1)
        return np.hstack([by_output, static.reshape(self.n_outputs, self.n_static)])

    def loss(self, u: PyTree, gains: PyTree, data: PyTree) -> PyTree:
        return ((data[:, :-1] @ gains - data[:, -1]) ** 2).sum()

    def scored_losses(self, problem: FamilyProblem) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        table = lagged_rows(problem.record, problem.record.split.scored, self.order)
        form = self.least_squares_form(table, problem.scaled_weights)
        return lambda u, gains: np.sum((gains @ form[:, :-1].T - form[:, -1]) ** 2, axis=1)

    def target(self, problem: FamilyProblem) -> MarginalTarget:
        return _ArxTarget(self, problem)

    def least_loss(self, problem: FamilyProblem) -> float:
        table = lagged_rows(problem.record, problem.record.split.prior, self.order)
        residual = table.fit(table.regressors(self, self.order), self.output_channels)[1]
        return float(np.sum((residual @ problem.scaled_weights.T) ** 2))

    def least_squares_form(self, table: LaggedRows, weights: np.ndarray) -> np.ndarray:
        """The triangle R for which loss(gains) = ‖R (gains, −1)‖²."""
        root = triangle(table.root[:, table.regressors(self, self.order) + self.output_channels])
        lagged, direct, outputs = np.split(root, np.cumsum([self.order * self.n_driving, self.n_static]), axis=1)
        rows = len(root) * len(weights)
        design = [
            np.einsum("ep,rkc->erkpc", weights, lagged.reshape(len(root), self.order, -1)).reshape(rows, -1),
            np.kron(weights, direct),
            (weights @ outputs.T).reshape(rows, 1),
        ]
        enough_rows = np.zeros((self.n_gains + 1, self.n_gains + 1))
        return triangle(np.vstack([np.hstack(design), enough_rows]))


class _ArxTarget(MarginalTarget):
    dimension = 0

    def __init__(self, family: Arx, problem: FamilyProblem) -> None:
        self.n_gains = family.n_gains
        prior, scored = family.loss_data(problem)
        learned = LearnedGains(prior[None], 1.0)
        self.prior_scale = problem.given_scale or max(learned.scale(), problem.least_scale)
        A, C = family.dynamics(None, problem.settings.max_pole)
        self._conditional = learned.conditional(A[None], C[None], scored[None], self.prior_scale)

    def conditional(self, positions: np.ndarray) -> Conditional:
        return self._conditional
