"""What a predictor family must provide, and the problem that it is fitted to."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from paclti.common.kinds import Keywords, PyTree
from paclti.common.rounding import upward
from paclti.core.problem import Problem
from paclti.data.record import Record, Span, count_rows, washout_may_teach
from paclti.data.structure import Structure
from paclti.linear.families.lag_prior import LagPrior
from paclti.linear.families.marginal import MarginalTarget, Parameters, Scales
from paclti.linear.filters import IMPULSE_LAGS, Framing, Systems
from paclti.linear.lti import StateSpace


@dataclass(frozen=True)
class Family(Structure, ABC):
    """Predictors whose (A, C) follow from parameters u, and whose predictions are linear in their gains.

    It is hashable, so that compiled code can be keyed on it. `dynamics` and `loss` must trace under JAX.
    """

    name: ClassVar[str]
    candidate_orders: ClassVar[tuple[int, ...]]  # for order="auto"
    patience: ClassVar[int]  # how many of them are tried beyond the best

    @property
    @abstractmethod
    def n_states(self) -> int: ...

    @property
    @abstractmethod
    def n_lattice(self) -> int:
        """The length of u."""

    @abstractmethod
    def dynamics(self, u: PyTree, max_pole: float) -> tuple[PyTree, PyTree]:
        """(A, C) from a flat u."""

    @abstractmethod
    def loss_data(self, problem: "FamilyProblem") -> tuple[PyTree, PyTree]:
        """What `loss` needs to give λ₀ L̂₀, and what it needs to give L̂."""

    @abstractmethod
    def loss(self, u: PyTree, gains: PyTree, data: PyTree) -> PyTree: ...

    @abstractmethod
    def scored_losses(self, problem: "FamilyProblem") -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        """L̂ in NumPy, as a function of flat batches of u and of the gains."""

    @abstractmethod
    def target(self, problem: "FamilyProblem") -> MarginalTarget: ...

    @abstractmethod
    def least_loss(self, problem: "FamilyProblem") -> float:
        """Roughly the best member's loss on the prior rows, by which order="auto" ranks its candidates.

        An infinite one withdraws the candidate.
        """

    def matrices(self, u: np.ndarray, max_pole: float) -> tuple[np.ndarray, np.ndarray]:
        """`dynamics` in NumPy, for one u or a batch. A family that computes them with JAX must compile them here."""
        return self.dynamics(u, max_pole)

    def rough_seconds(self, transitions: int) -> float:
        """What sampling takes on one core, to within a factor of three or so."""
        return 0.0

    @property
    def impulse_lags(self) -> int:
        """How much of the impulse response the trace holds."""
        return max(IMPULSE_LAGS, self.order)

    @property
    def has_free_poles(self) -> bool:
        """Whether each draw has poles of its own, which must be searched for and sampled."""
        return self.n_lattice > 0

    @property
    def n_gains(self) -> int:
        return self.n_states * self.n_driving + self.n_outputs * self.n_static

    @property
    def parameters_per_output(self) -> int:
        return (self.n_gains + self.n_lattice) // self.n_outputs

    def assemble(self, parameters: Parameters, scales: np.ndarray) -> StateSpace:
        """Predictors z → ŷ in the user's units, with the leading axes of `parameters`."""
        gains = parameters.gains
        split = self.n_states * self.n_driving
        batch = gains.shape[:-1]
        output_scales = scales[self.n_inputs :, None]
        B = np.zeros((*batch, self.n_states, self.n_channels))
        D = np.zeros((*batch, self.n_outputs, self.n_channels))
        B[..., : self.n_driving] = gains[..., :split].reshape(*batch, self.n_states, self.n_driving)
        D[..., : self.n_direct] = self._static(gains)[..., : self.n_direct]
        C = output_scales * parameters.C[(0,) * len(batch) if not any(parameters.C.strides[:-2]) else ...]
        C = np.broadcast_to(C, parameters.C.shape)  # what all draws share stays one matrix in memory
        return StateSpace(parameters.A, B / scales, C, output_scales * D / scales)

    def _static(self, gains: np.ndarray) -> np.ndarray:
        return gains[..., self.n_states * self.n_driving :].reshape(*gains.shape[:-1], self.n_outputs, self.n_static)

    def systems(self, parameters: Parameters, record: Record) -> Systems:
        """For parameters (chain, draw, ...)."""
        intercept = (
            self._static(parameters.gains)[..., -1] * record.scales[self.n_inputs :] if self.has_intercept else None
        )
        return Systems(self.assemble(parameters, record.scales), Framing.of(record), intercept)

    def one(self, parameters: Parameters, record: Record) -> Systems:
        """For parameters with no leading axis."""
        return self.systems(Parameters(*(each[None, None] for each in parameters)), record)


@dataclass(frozen=True)
class FamilyProblem(Problem):
    """A fit of one of our families, with every setting resolved that needs no sampling."""

    lag_prior: LagPrior | None = None  # None if it is flat
    scales: Scales | None = None  # once they are learned; None under a prior of the user's own
    by_own_noise: bool = True  # whether each output learns by its own noise, whatever loss is certified

    @property
    def family(self) -> Family:
        assert isinstance(self.structure, Family)
        return self.structure

    @property
    def parameters_per_output(self) -> int:
        return self.family.parameters_per_output

    @property
    def family_name(self) -> str:
        return self.family.name

    @property
    def chosen_settings(self) -> Keywords:
        return {
            "prior_inverse_temperature": self.prior_temperature,
            "prior_scale": self.scales.gains if self.scales else "auto",
            "pole_scale": self.scales.u if self.scales else "auto",
            "lag_prior": "learned" if self.lag_prior else "flat",
            "intercept": self.family.has_intercept,
        }

    @property
    def has_free_poles(self) -> bool:
        return self.family.has_free_poles

    @property
    def effective_order(self) -> int:
        """A learned lag prior switches off the lags that the rows say nothing of."""
        return max(1, round(self.effective_parameters / self.family.n_driving)) if self.lag_prior else self.family.order

    @property
    def tempers_its_loss(self) -> bool:
        """Whether the loss that λ multiplies is the certified one. It must be where the bound itself is minimised."""
        settings = self.settings
        is_minimised = settings.method == "optimal" or settings.objective == "bound"
        return self.record.n_outputs == 1 or settings.noise_weights or is_minimised or not self.by_own_noise

    @property
    def scaled_weights(self) -> np.ndarray:
        """The weights of the loss that λ multiplies, as they act on the standardised outputs.

        By each output's own noise, they are scaled so that this loss is about as large as the certified one.
        """
        by_noise = np.diag(np.sqrt(self.noise_variance / np.diag(self.pilot.noise)))
        return (self.weights if self.tempers_its_loss else by_noise) * self.record.scales[self.record.n_inputs :]

    @property
    def noise_variance(self) -> float:
        """σ̂², of each weighted error."""
        return float(np.trace(self.weights @ self.pilot.noise @ self.weights.T)) / self.family.n_outputs

    def with_noise(self, covariance: np.ndarray) -> "FamilyProblem":
        """A Bayes temperature is Bayesian only with the noise of the model at hand, which a low order makes larger."""
        return replace(self, pilot=self.pilot._replace(noise=covariance))

    @property
    def likelihood_noise(self) -> np.ndarray:
        """The covariance under which the tempered loss is a likelihood: diagonal, unless the errors are whitened."""
        return self.pilot.noise if self.settings.noise_weights else np.diag(np.diag(self.pilot.noise))

    @property
    def bayes_temperature(self) -> float:
        return self.rows / (2 * self.noise_variance)

    @property
    def teaching(self) -> tuple[Span, ...]:
        """The prior rows, with those of an automatic washout whose past is all that the predictor needs."""
        record, settings = self.record, self.settings
        if self.family.has_free_poles or not washout_may_teach(record.dataset, settings):
            return record.split.prior
        lags = self.family.order + int(record.delays.max()) + settings.difference
        return tuple(span._replace(start=min(span.start, lags)) for span in record.split.prior)

    @property
    def least_scale(self) -> float:
        """Of the gains' base prior. The prior rows cannot call for a narrow one if an input is still in them."""
        return 1.0 if self.still_share else 0.0

    @property
    def prior_temperature(self) -> float:
        """λ₀, which is 0 for a fixed prior."""
        rows = count_rows(self.teaching)
        asked = self.settings.prior_inverse_temperature
        return rows / (2 * self.noise_variance) if isinstance(asked, str) or not rows else asked

    @property
    def given_scale(self) -> float | None:
        """The prior scale, unless it is to be learned from the prior rows."""
        if self.lag_prior and isinstance(self.settings.prior_scale, str):
            return float(upward(self.lag_prior.scales.max(), 2))
        return self._unless_learned(self.settings.prior_scale)

    @property
    def given_pole_scale(self) -> float | None:
        return self._unless_learned(self.settings.pole_scale)

    def _unless_learned(self, asked: float | str) -> float | None:
        if not isinstance(asked, str):
            return asked
        return None if self.prior_temperature else 1.0

    @property
    def has_exact_gains(self) -> bool:
        """Whether a guide approximates u alone. Unasked, it does wherever there is a u and the gains are Gaussian."""
        settings = self.settings
        usual = self.family.has_free_poles and settings.prior is None and settings.objective == "elbo"
        return usual if settings.exact_gains is None else settings.exact_gains

    @property
    def effective_parameters(self) -> float:
        """For each output."""
        return float(self.lag_prior.parameters.mean()) if self.lag_prior else self.family.parameters_per_output

    @property
    def guide_dimension(self) -> int:
        """Under our own prior."""
        return self.family.n_lattice + (0 if self.has_exact_gains else self.family.n_gains)
