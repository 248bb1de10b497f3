"""From a problem to its ladder and its λ: the stage that every method starts from."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from paclti.bounds.constants import Constants
from paclti.bounds.evidence import gather_evidence
from paclti.bounds.ingredients import Estimate
from paclti.bounds.residuals import Scores, score
from paclti.divergence.estimate import Divergence, gibbs_divergence
from paclti.posterior.arx import ArxTarget
from paclti.posterior.gains import Draws
from paclti.posterior.ladder import Ladder, Sampling
from paclti.posterior.problem import Problem
from paclti.posterior.target import Target
from paclti.progress import Progress
from paclti.systems.lti import Response, StateSpace, delayed, mean_response
from paclti.workflow.temperature import BoundCurve


class Posterior(NamedTuple):
    """Draws from some ρ, with what the bounds need to know of it. Arrays start with (chain, draw)."""

    method: str
    draws: Draws
    statistics: dict[str, np.ndarray]
    divergence: Divergence
    log_ratio: np.ndarray  # ln(ρ/π)
    squared_v: Estimate  # the mean of v under the density proportional to ρ²/π
    details: dict[str, Any]  # keys for the certificate's summary


def make_target(problem: Problem) -> Target:
    """JAX is imported only for a family that needs it."""
    if problem.settings.prior is not None:
        from paclti.posterior.own_prior import OwnPriorTarget

        return OwnPriorTarget(problem, problem.settings.prior)
    if problem.structure.family == "arx":
        return ArxTarget(problem)
    from paclti.posterior.state_space import LatticeTarget

    return LatticeTarget(problem)


class GibbsFit:
    def __init__(self, problem: Problem, progress: Progress) -> None:
        self.problem, self.progress = problem, progress
        self._averaged: tuple[Draws, np.ndarray, Scores] | None = None
        settings = problem.settings
        with progress.stage("Compiling, and searching for the best optimum"):
            self.target = make_target(problem)
            self.evidence = gather_evidence(
                problem.record, settings, problem.weights, (1 - settings.confidence) / problem.candidates
            )
        self.ladder = Ladder(
            self.target, Sampling(settings.chains, settings.draws, settings.warmup, settings.seed), progress
        )
        self.prior_constants = self.constants(self.ladder.rungs[0.0].draws)
        curve = BoundCurve(
            self.ladder, self.constants, self.prior_constants, self.evidence.terms, problem.bayes_temperature
        )
        self.inverse_temperature = self._choose_temperature(curve)
        self.rung = self.ladder.span(self.inverse_temperature)
        self.divergence = gibbs_divergence(self.ladder.tilts, self.inverse_temperature)
        curve.terms = self.evidence.terms._replace(inflation=self._inflation(self.rung.draws))
        self.evidence = replace(self.evidence, terms=curve.terms)
        self._curve = curve

    @cached_property
    def curve(self) -> dict[str, list[float]]:
        top = self.ladder.reach(16 * max(self.ladder.rungs)) / 2
        return {name: values.tolist() for name, values in self._curve.evaluate(top).items()}

    def rng(self, stream: int) -> np.random.Generator:
        return np.random.default_rng([self.problem.settings.seed, stream])

    def predictors(self, values: dict[str, np.ndarray], step: int = 1) -> StateSpace:
        """Every `step`-th draw, as one flat batch in the user's units."""
        structure = self.problem.structure
        A, C, gains = (values[name][:, ::step].reshape(-1, *values[name].shape[2:]) for name in ("A", "C", "gains"))
        return structure.in_user_units(structure.assemble(A, C, gains), self.problem.record.scales)

    def thinning(self, draws: Draws) -> int:
        return math.ceil(draws.loss.size / self.evidence.affordable_draws)

    def constants(self, draws: Draws) -> Constants:
        flat = self.evidence.constants(self.predictors(draws.values, self.thinning(draws)), self.problem.record.delays)
        return Constants(*(values.reshape(len(draws.loss), -1) for values in flat))

    def averaged(self, draws: Draws) -> tuple[np.ndarray, Scores]:
        """The averaged predictor's response to z, and its scores. The last are kept: they read every row."""
        if self._averaged is None or self._averaged[0] is not draws:
            record = self.problem.record
            head = delayed(mean_response(self.predictors(draws.values)), record.delays)
            self._averaged = draws, head, score(record, head, self.problem.weights)
        return self._averaged[1:]

    def posterior(self) -> Posterior:
        temperature, draws = self.inverse_temperature, self.rung.draws
        divergence = self.divergence
        log_ratio = -temperature * draws.loss - self.ladder.pooled().mbar.log_z(temperature)
        if math.isinf(divergence.kl):
            log_ratio = np.full_like(log_ratio, np.inf)
        squared_v = Estimate.of_mean(self.constants(self.ladder.rungs[2 * temperature].draws).v)
        return Posterior("nuts", draws, self.rung.statistics, divergence, log_ratio, squared_v, {})

    def _choose_temperature(self, curve: BoundCurve) -> float:
        settings = self.problem.settings
        if settings.inverse_temperature == "bayes":
            return self.problem.bayes_temperature
        if not isinstance(settings.inverse_temperature, str):
            return settings.inverse_temperature
        reach = curve.climb()
        curve.terms = curve.terms._replace(
            inflation=self._inflation(curve.pool().resample(reach, (1, 200), self.rng(3)))
        )
        return curve.minimiser("renyi" if settings.method == "optimal" else settings.bound)

    def _inflation(self, draws: Draws) -> float:
        """By how much the squared error varies more than the fitted autoregression says it should."""
        if self.problem.settings.evidence != "estimated":
            return 1.0
        head, scores = self.averaged(draws)
        return max(1.0, scores.long_run_variance / float(self.evidence.of_response(Response.exact(head)).v))
