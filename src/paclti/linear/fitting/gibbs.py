"""The Gibbs posterior, from a ladder of temperatures. The other methods start from that ladder too."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from paclti.bounds.claim import chosen_bound, planned_rules
from paclti.common.assumptions import Finding, advice
from paclti.common.progress import Progress
from paclti.common.threads import cores
from paclti.core.losses import Losses
from paclti.core.predictors import Predictors, WithNoise
from paclti.core.residuals import score
from paclti.core.scores import FutureScores
from paclti.data.record import Split
from paclti.inference.diagnostics import Estimate, local_optimum, sampler_health
from paclti.inference.divergence import Divergence, gibbs_divergence
from paclti.inference.ladder import Ladder, Rung, Sampling, log_prior_normaliser
from paclti.inference.modes import Mode
from paclti.inference.target import Draws, Target, Values
from paclti.linear.evidence_kinds import evidence_of
from paclti.linear.families.family import FamilyProblem
from paclti.linear.families.marginal import (
    BLOCK_OF_DRAWS,
    MarginalTarget,
    Parameters,
    evaluate,
    hyperparameters,
    joint_mode,
)
from paclti.linear.filters import Systems
from paclti.linear.fitting.scores import by_importance, by_recursion
from paclti.linear.fitting.temperature import BoundCurve
from paclti.linear.variables import log_prior_group, parameter_groups
from paclti.posteriors.fit import Fit, RungTrace
from paclti.posteriors.guided import SampledModel

_WORTH_A_NEW_SEARCH = 0.1  # the share by which a variance must differ; a posterior's spread then moves by half of it
_SHORTER = "A lower order, fewer draws or channels, or more cores would shorten it; family='arx' takes seconds."
_STRAYED = (
    "The posterior's chains reached an optimum that the prior's never visited, so its distance from the prior is "
    "unknown. Try another seed, or a lower order."
)


def target_with_own_noise(problem: FamilyProblem) -> tuple[FamilyProblem, MarginalTarget]:
    """The search starts from the pilot's noise, and is made again if the model's own is clearly another."""
    family = problem.family
    record = problem.record
    target = family.target(problem)
    if not target.dimension:
        return problem, target
    temperature = 0.0 if problem.prior_temperature else problem.bayes_temperature
    if record.split.prior and temperature:  # a prior that learns nothing must not depend on the scored rows
        return problem, target
    given = target.conditional(target.modes(temperature)[0].position[None])
    gains = given.gains(temperature, np.zeros((1, target.n_gains)))[0][0]
    best = family.one(Parameters(np.zeros(0), gains, given.A[0], given.C[0]), record)
    learning = replace(record, split=Split((), record.learning_spans))
    rows = sum(span.rows for span in record.learning_spans)
    noise = score(learning, best.average, problem.weights).covariance
    noise *= rows / max(rows - family.parameters_per_output, rows / 2)
    if np.abs(np.diag(noise) / np.diag(problem.pilot.noise) - 1).max() < _WORTH_A_NEW_SEARCH:
        return problem, target
    own = problem.with_noise(noise)
    is_same = own.prior_temperature == problem.prior_temperature and own.tempers_its_loss
    return own, target if is_same else family.target(own)


def _target(problem: FamilyProblem) -> tuple[FamilyProblem, Target]:
    """The problem comes back with its model's own noise, and with the base prior's scales."""
    if (prior := problem.settings.prior) is None:
        problem, target = target_with_own_noise(problem)
        return replace(problem, scales=target.scales), target
    from paclti.linear.families.joint import OwnPriorTarget  # here, because ARX otherwise needs no JAX

    if problem.settings.wants_bayes_temperature or problem.settings.log_likelihood:
        problem = target_with_own_noise(problem)[0]
    return problem, OwnPriorTarget(problem, prior)


class GibbsLadder(SampledModel):
    """A ladder from 0 to 2λ, with λ chosen on the way."""

    def __init__(self, problem: FamilyProblem) -> None:
        settings = problem.settings
        self.evidence = evidence_of(problem)
        self.progress = progress = Progress(settings.progress)
        sampling = Sampling.of(settings)
        seconds = problem.family.rough_seconds(sampling.usual_transitions) / min(cores(), settings.chains)
        progress.expect(sampling.usual_transitions, seconds, _SHORTER)
        with progress.stage("Compiling, and searching for the best optimum"):
            self.problem, self.target = _target(problem)
        self.ladder = Ladder(self.target, sampling, progress)
        self.prior = self.losses(self.ladder.rungs[0.0].draws)
        self._curve = BoundCurve(self.problem, self.ladder, self.prior, self.losses)

    @cached_property
    def rung(self) -> Rung:
        """The posterior's. Until it is asked for, only the prior has been sampled."""
        return self.ladder.span(self.inverse_temperature)

    def losses(self, draws: Draws) -> Losses:
        systems = self.problem.family.systems(Parameters.of(draws), self.problem.record)
        return Losses(self.evidence, systems, self._certified_loss(draws))

    def _certified_loss(self, draws: Draws) -> np.ndarray:
        """What is tempered weighs each output by its own noise, and so is another loss if their noise differs."""
        if self.problem.tempers_its_loss:
            return draws.loss
        u, gains = (np.concatenate(draws.values[name]) for name in ("u", "gains"))
        return self._scored_losses(u, gains).reshape(draws.loss.shape)

    @cached_property
    def _scored_losses(self) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        return self.problem.family.scored_losses(replace(self.problem, by_own_noise=False))

    @property
    def reported(self) -> Draws:
        return self.rung.draws

    @cached_property
    def plain_fit(self) -> Fit:
        temperature = self.inverse_temperature
        draws = self.losses(self.reported)
        rungs = self.ladder.rungs
        divergence = gibbs_divergence(self.ladder.tilts, temperature)
        if self.target.strays([rung.positions for rung in rungs.values()]):
            divergence = Divergence(math.inf, math.inf, math.inf, math.inf, divergence.overlap, problems=(_STRAYED,))
        log_ratio = -temperature * self.reported.loss - self.ladder.pooled().mbar.log_z(temperature)
        fit = Fit.of(self.problem, self.prior, draws, divergence, log_ratio, self.losses(rungs[2 * temperature].draws))
        if isinstance(self.target, MarginalTarget):
            most_likely = self._model(*joint_mode(self.target, self.rung, temperature))
        else:
            most_likely = draws.likeliest(self.rung.statistics["lp"])
        health, findings = sampler_health(
            draws.loss,
            self._response(draws, self.problem.family.impulse_lags) if self.target.dimension else None,
            int(self.rung.statistics["diverging"].sum()),
            [rung.statistics["diverging"] for rung in (rungs | {temperature: self.rung}).values()],
            divergence.reliable,
        )
        return replace(
            fit,
            method="nuts",
            inverse_temperature=temperature,
            most_likely=most_likely,
            health=health,
            findings=(
                *findings,
                *local_optimum(self.target.overlooked_nats),
                *_not_bayesian(self.problem, temperature),
            ),
            ladder={
                at: RungTrace(rung.draws.tilt, rung.draws.loss, rung.statistics) for at, rung in sorted(rungs.items())
            },
            sample_stats=self.rung.statistics,
            prior_sites=hyperparameters(rungs[0.0].draws),
            base_prior=self.base_prior(),
            scores=self._future_scores(),
            curve=self._curve.evaluate(fit.rules, fit.sample.terms, self.ladder.reach(16 * max(rungs)) / 2),
        )

    def described(self, fit: Fit, draws: Draws, log_prior: np.ndarray | None = None) -> Fit:
        parameters = Parameters.of(draws)
        groups = parameter_groups(parameters, Parameters.of(self.ladder.rungs[0.0].draws))
        if self.problem.settings.log_likelihood:
            log_prior = self.log_prior(self.rung.positions, parameters) if log_prior is None else log_prior
            groups["log_prior"] = log_prior_group(log_prior, parameters, self.problem.scales)
        mean = self._model(parameters.u.mean(axis=(0, 1)), parameters.gains.mean(axis=(0, 1)))
        return replace(fit, mean=mean, sites=hyperparameters(draws), groups=fit.groups | groups)

    def with_distribution(self, predictors: Predictors) -> Predictors:
        return WithNoise(predictors, self.problem.likelihood_noise)

    def compared(self, draws: Draws, losses: Losses) -> Values:
        return {"impulse_response": self._response(losses, self.problem.family.order)}

    def _response(self, losses: Losses, lags: int) -> np.ndarray:
        assert isinstance(losses.predictors, Systems)
        return losses.predictors.invariants(lags, self.problem.family.n_driving)

    def _future_scores(self) -> FutureScores | None:
        if not self.problem.record.split.prior:
            return None
        if isinstance(self.target, MarginalTarget) and not self.target.dimension:
            return by_recursion(self.problem, self.target.conditional(np.zeros((1, 0))))
        return by_importance(self.problem, self.ladder.pooled())

    @cached_property
    def log_prior_normaliser(self) -> Estimate:
        return log_prior_normaliser(self.target, self.ladder.rungs[0.0], self.problem.rng(5))

    @cached_property
    def mode(self) -> Mode:
        return self.target.modes(self.inverse_temperature)[0]

    def log_prior(self, positions: np.ndarray, parameters: Parameters) -> np.ndarray:
        """ln π less its normaliser, as (chain, draw)."""
        if isinstance(self.target, MarginalTarget):
            flat = evaluate(self.target, np.concatenate(parameters.u), np.concatenate(parameters.gains)).log_prior
        else:
            flat = self.target.log_prior(np.concatenate(positions))
        return flat.reshape(positions.shape[:2])

    def base_prior(self) -> Losses | None:
        if not isinstance(target := self.target, MarginalTarget):
            return None
        rng = self.problem.rng(10)
        count = BLOCK_OF_DRAWS
        u = target.draw_normal((count,), rng)
        gains = target.prior_scale * rng.standard_normal((count, target.n_gains))
        A, C = target.matrices(u)
        systems = self.problem.family.systems(Parameters(u[None], gains[None], A[None], C[None]), self.problem.record)
        return Losses(self.evidence, systems, np.full((1, count), np.nan))

    def _model(self, u: np.ndarray, gains: np.ndarray) -> Losses:
        at = evaluate(self.target, u[None], gains[None]) if isinstance(self.target, MarginalTarget) else None
        A, C = (at.A[0], at.C[0]) if at else self.problem.family.matrices(u, self.problem.settings.max_pole)
        one = self.problem.family.one(Parameters(u, gains, A, C), self.problem.record)
        return (
            Losses(self.evidence, one, at.loss[None])
            if at and self.problem.tempers_its_loss
            else Losses.of(self.evidence, one)
        )

    @cached_property
    def inverse_temperature(self) -> float:
        problem = self.problem
        settings = self.problem.settings
        if settings.wants_bayes_temperature:
            return problem.bayes_temperature
        if not isinstance(settings.inverse_temperature, str):
            return settings.inverse_temperature
        reach = self._curve.climb()
        cold = self.losses(self._curve.pool().resample(reach, (1, 200), problem.rng(3)))
        terms = replace(self.evidence.terms, inflation=cold.inflation)
        name = "renyi" if settings.method == "optimal" else chosen_bound(self.prior, problem.alpha)
        return self._curve.choice(name, planned_rules([name], self.prior, terms, problem.alpha), terms)


def _not_bayesian(problem: FamilyProblem, temperature: float) -> Iterator[Finding]:
    """Only a temperature that the user has named can be another than Bayes's."""
    if problem.settings.log_likelihood and not math.isclose(temperature, problem.bayes_temperature, rel_tol=0.01):
        yield advice(
            "not_bayesian",
            "The log_likelihood group is valid for loo, compare and prior sensitivity only at the Bayes temperature, "
            f"{problem.bayes_temperature:.4g}, and these draws are at {temperature:.4g}. "
            "Use inverse_temperature='bayes' for those. The bounds are unaffected.",
        )
