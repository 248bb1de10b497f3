"""The ARX family. Its loss is quadratic in every parameter, so its posterior is exactly Gaussian."""

import numpy as np

from paclti.data.regression import LaggedRows, lagged_rows, triangle
from paclti.posterior.gains import Conditional, LearnedGains, best_scale
from paclti.posterior.problem import Problem, regressors, targets
from paclti.posterior.target import MarginalTarget
from paclti.systems.structure import Structure


def shift_register(structure: Structure) -> tuple[np.ndarray, np.ndarray]:
    """(A, C) for which block k of the gains is the coefficient of lag k + 1."""
    return np.eye(structure.n_states, k=structure.n_outputs), np.eye(structure.n_outputs, structure.n_states)


def least_squares_form(table: LaggedRows, structure: Structure, weights: np.ndarray) -> np.ndarray:
    """The triangle R for which loss(gains) = ‖R (gains, −1)‖²."""
    root = triangle(table.root[:, regressors(table, structure, structure.order) + targets(structure)])
    lagged, direct, outputs = np.split(
        root, np.cumsum([structure.order * structure.n_driving, structure.n_direct]), axis=1
    )
    rows = len(root) * len(weights)
    design = [
        np.einsum("ep,rkc->erkpc", weights, lagged.reshape(len(root), structure.order, -1)).reshape(rows, -1),
        np.kron(weights, direct),
        (weights @ outputs.T).reshape(rows, 1),
    ]
    return triangle(np.vstack([np.hstack(design), np.zeros((structure.n_gains + 1,) * 2)]))


def scored_and_prior_forms(problem: Problem) -> list[np.ndarray]:
    record, structure = problem.record, problem.structure
    return [
        least_squares_form(lagged_rows(record, spans, structure.order), structure, problem.scaled_weights)
        for spans in (record.split.scored, record.split.prior)
    ]


class ArxTarget(MarginalTarget):
    dimension = 0

    def __init__(self, problem: Problem) -> None:
        structure = problem.structure
        self.n_gains = structure.n_gains
        scored, prior = scored_and_prior_forms(problem)
        learned = LearnedGains(prior[None], problem.prior_temperature)
        self.prior_scale = problem.given_scale or best_scale(lambda scale: learned.log_evidence(scale).item())
        A, C = shift_register(structure)
        self._conditional = learned.conditional(A[None], C[None], scored[None], self.prior_scale)

    def conditional(self, positions: np.ndarray) -> Conditional:
        return self._conditional
