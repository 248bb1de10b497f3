"""The lattice family, with NUTS on u and the gains integrated out."""

import functools

import jax
import numpy as np
from numpyro.infer.util import potential_energy

from paclti.common.kinds import PyTree
from paclti.data.regression import long_regression
from paclti.inference.compiled import Compiled
from paclti.inference.modes import FEW_DIMENSIONS, Energy, Mode, explore, find_modes
from paclti.inference.nuts import Sampler
from paclti.inference.run import Chains, Run
from paclti.linear.families.family import Family, FamilyProblem
from paclti.linear.families.gains import Conditional, LearnedGains, quadratic_conditional
from paclti.linear.families.marginal import BLOCK_OF_DRAWS, MarginalTarget, Scales
from paclti.linear.state_space import search
from paclti.linear.state_space.lag_loss import Quadratic
from paclti.linear.state_space.model import Tempered, loss_given, marginal_model
from paclti.linear.state_space.search import reduced_starts
from paclti.linear.state_space.straightening import Straightened
from paclti.linear.state_space.tables import LossTables

_START_ROWS = 20000  # enough to find starts for a search
_UNVISITED_NATS = 5.0  # behind the best optimum: chains seldom go there
_TINY_GAINS = 24  # up to which XLA's own kernels are faster; see `Compiled`
_RIVAL_NATS = 100.0  # behind the best optimum, within which another is kept as a start
_MANY_DIMENSIONS = 24
_STRAY_SHARE = 0.01  # of a rung's draws, at an optimum that the prior never visited


@functools.lru_cache(maxsize=32)
def programs(family: Family) -> tuple[Sampler, Compiled]:
    def potential(u: jax.Array, data: Tempered) -> PyTree:
        return potential_energy(marginal_model, (family, data), {}, {"u": u})

    def losses(batch: jax.Array, data: Tempered) -> PyTree:
        def one(u: jax.Array) -> PyTree:
            A, C, form = loss_given(family, u, data)
            return A, C, tuple(form) if isinstance(form, Quadratic) else jax.numpy.linalg.qr(form, mode="r")

        return jax.lax.map(one, batch)

    is_tiny = family.n_gains <= _TINY_GAINS
    return Sampler(potential, is_tiny, repr(family)), Compiled(losses, is_tiny, f"loss forms of {family!r}")


def energy_at(sampler: Sampler, data: Tempered) -> search.EnergyAt:
    return lambda scales: sampler.energy(data._replace(scales=Scales(*map(np.float64, scales))))


class LatticeTarget(MarginalTarget):
    def __init__(self, problem: FamilyProblem) -> None:
        self._problem = problem
        family = problem.family
        self.dimension = family.n_lattice
        self.n_gains = family.n_gains
        self.sampler, self._losses = programs(family)
        self.tables = LossTables(problem)
        self.prior_scale = problem.given_scale or 1.0
        self.spread = problem.given_pole_scale or 1.0
        self._prior_loss = self.tables.tempered(1, 0)
        self._scored_loss = self.tables.tempered(0, 1)
        self.sampler.prepare(self.dimension, self._scored_loss)
        self._losses.prepare(np.zeros((BLOCK_OF_DRAWS, self.dimension)), self._scored_loss)
        # Searched now, while the sampler compiles in the background.
        self._unvisited: list[Mode] = []
        self._prior_modes = self._search_prior() if problem.prior_temperature else []
        self._candidates: list[Mode | np.ndarray] = [*self._prior_modes, *self._search_all()]

    def data(self, inverse_temperature: float) -> Tempered:
        return self.tables.tempered(self._problem.prior_temperature, inverse_temperature, self.scales)

    def is_normal(self, inverse_temperature: float) -> bool:
        return inverse_temperature == 0 and not self._problem.prior_temperature

    def modes(self, inverse_temperature: float) -> list[Mode]:
        if inverse_temperature == 0:
            return self._prior_modes
        return find_modes(
            self.sampler.energy(self.data(inverse_temperature)), self._candidates, search.widest(self.scales)
        )

    def sample(self, inverse_temperature: float, run: Run) -> Chains:
        data = self.data(inverse_temperature)
        modes = self.modes(inverse_temperature)
        if self.dimension > FEW_DIMENSIONS:  # with fewer, the jumps follow a curved ridge
            straightened = Straightened.around(modes[0], self._problem.family, data)
            if straightened.helps(self.sampler.energy(data), modes[0]):
                return straightened.sample(modes, run)
        return self.sampler.sample(data, modes, run)

    def profile(self, inverse_temperature: float) -> Energy:
        return self.sampler.energy(self.data(inverse_temperature)._replace(volume=np.float64(0)))

    def strays(self, rungs: list[np.ndarray]) -> bool:
        for mode in self._unvisited:
            own = [np.min([each.distance(positions) for each in self._prior_modes], axis=0) for positions in rungs]
            prior_share, *shares = (np.mean(mode.distance(each) < near) for each, near in zip(rungs, own, strict=True))
            if not prior_share and max(shares) > _STRAY_SHARE:
                return True
        return False

    def conditional(self, positions: np.ndarray) -> Conditional:
        A, C, scored = self._forms(positions, self._scored_loss)
        tempering = self._problem.prior_temperature
        prior = self._forms(positions, self._prior_loss)[2] if tempering else jax.tree.map(np.zeros_like, scored)
        if self.tables.is_square_root:
            return LearnedGains(prior, tempering).conditional(A, C, scored, self.prior_scale)
        return quadratic_conditional(A, C, prior, scored, tempering, self.prior_scale)

    def matrices(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._forms(positions, self._scored_loss)[:2]

    def _forms(self, positions: np.ndarray, data: Tempered) -> PyTree:
        return self._losses.in_blocks(positions, BLOCK_OF_DRAWS, data)

    def _explore(self, starts: list[np.ndarray], budget: int) -> list[np.ndarray]:
        """At the Bayes temperature."""
        energy = self.sampler.energy(self.data(self._problem.bayes_temperature))
        rng = self._problem.rng(12)
        return explore(energy, search.starts_worth_trying(energy, starts), rng, budget, search.kick(self.scales))

    def _search_prior(self) -> list[Mode]:
        """Optima of the prior rows alone, and with them the scales that are to be learned."""
        problem = self._problem
        data = self.data(0)
        starts = [
            *reduced_starts(problem.pilot.table, problem.family, problem.settings.max_pole),
            np.zeros(self.dimension),
        ]
        (self.prior_scale, self.spread), modes = search.search_prior(
            problem, energy_at(self.sampler, data), starts, problem.rng(11)
        )
        return modes

    def _search_all(self) -> list[np.ndarray]:
        """Optima of all the rows, less any that the prior's chains should have visited and cannot.

        The prior is in effect confined to the optima that its own rows revealed, which is as valid
        a prior as any. The posterior must then stay with them, or D̄₂ would be wrong.
        """
        problem = self._problem
        record = self._problem.record
        spans = [span._replace(stop=min(span.stop, span.start + _START_ROWS)) for span in record.split.scored]
        table = long_regression(record, spans, problem.pilot.table.lags)
        starts = [*reduced_starts(table, problem.family, problem.settings.max_pole), np.zeros(self.dimension)]
        if not self._prior_modes:
            return self._explore(starts, search.restarts(self.dimension))
        found = self._explore([self._prior_modes[0].position, *starts], search.restarts(self.dimension) // 10)
        hot = self.sampler.energy(self.data(problem.bayes_temperature))(np.stack(found))[0]
        found = [position for position, potential in zip(found, hot, strict=True) if potential < hot[0] + _RIVAL_NATS]
        energy = self.sampler.energy(self.data(0))
        kept = []
        for position in found:
            (under_prior,) = find_modes(energy, [position], search.widest(self.scales))
            lead = under_prior.log_mass - self._prior_modes[0].log_mass
            if any(mode.contains(under_prior.position) for mode in self._prior_modes):
                if self.dimension <= _MANY_DIMENSIONS:  # with more, the prior's own optimum is start enough
                    kept.append(position)
            elif lead < -_UNVISITED_NATS:
                kept.append(position)
            else:
                self._unvisited.append(under_prior)
            self.overlooked_nats = max(self.overlooked_nats, lead)
        return kept
