"""The Gibbs posterior, from a ladder of temperatures. The other methods start from that ladder too."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from paclti.bounds.claim import chosen_bound, planned_rules
from paclti.bounds.rule import Sample
from paclti.common import registry
from paclti.common.assumptions import Finding
from paclti.common.progress import Progress
from paclti.common.threads import cores
from paclti.core.evidence import Evidence
from paclti.core.losses import Losses
from paclti.core.scores import FutureScores
from paclti.inference.diagnostics import Estimate
from paclti.inference.divergence import Divergence, gibbs_divergence
from paclti.inference.health import Health, local_optimum, sampler_health
from paclti.inference.ladder import Ladder, Rung, Sampling
from paclti.inference.modes import Mode
from paclti.inference.target import Draws, Target
from paclti.linear.families.density import evaluate, joint_mode, log_marginal_prior, log_prior_normaliser
from paclti.linear.families.family import FamilyProblem
from paclti.linear.families.marginal import BLOCK_OF_DRAWS, MarginalTarget, Parameters, hyperparameters
from paclti.linear.families.own_noise import target_with_own_noise
from paclti.linear.filters import Framing, Systems, systems_of
from paclti.linear.lti import first_terms
from paclti.posteriors.fit import DrawDetails, Fit, PriorDetails, RungTrace
from paclti.posteriors.future_scores import by_importance, by_recursion
from paclti.posteriors.temperature import BoundCurve

_SHORTER = "A lower order, fewer draws or channels, or more cores would shorten it; family='arx' takes seconds."
_STRAYED = (
    "The posterior's chains reached an optimum that the prior's never visited, so its distance from the prior is "
    "unknown. Try another seed, or a lower order."
)


def _target(problem: FamilyProblem) -> tuple[FamilyProblem, Target]:
    """The problem comes back with its model's own noise."""
    if (prior := problem.settings.prior) is None:
        return target_with_own_noise(problem)
    from paclti.linear.families.joint import OwnPriorTarget  # here, because ARX otherwise needs no JAX

    if problem.settings.inverse_temperature == "bayes" or problem.settings.log_likelihood:
        problem = target_with_own_noise(problem)[0]
    return problem, OwnPriorTarget(problem, prior)


class GibbsLadder:
    """A ladder from 0 to 2λ, with λ chosen on the way."""

    def __init__(self, problem: FamilyProblem, evidence: Evidence, progress: Progress) -> None:
        self.evidence = evidence
        self.progress = progress
        settings = problem.settings
        sampling = Sampling.of(settings)
        seconds = problem.family.rough_seconds(sampling.usual_transitions) / min(cores(), settings.chains)
        progress.expect(sampling.usual_transitions, seconds, _SHORTER)
        with progress.stage("Compiling, and searching for the best optimum"):
            self.problem, self.target = _target(problem)
        self.ladder = Ladder(self.target, sampling, progress)
        self.prior = self.predictors(self.ladder.rungs[0.0].draws)
        self._curve = BoundCurve(self.problem, self.ladder, self.prior, self.predictors)

    @cached_property
    def rung(self) -> Rung:
        """The posterior's. Until it is asked for, only the prior has been sampled."""
        return self.ladder.span(self.inverse_temperature)

    def predictors(self, draws: Draws) -> Losses:
        system = self.problem.family.assemble(Parameters.of(draws), self.problem.record.scales)
        return Losses(self.evidence, Systems(system, Framing.of(self.problem.record)), self._certified_loss(draws))

    def _certified_loss(self, draws: Draws) -> np.ndarray:
        """What is tempered weighs each output by its own noise, and so is another loss if their noise differs."""
        if self.problem.tempers_its_loss:
            return draws.loss
        u, gains = (np.concatenate(draws.values[name]) for name in ("u", "gains"))
        return self._losses(u, gains).reshape(draws.loss.shape)

    @cached_property
    def _losses(self) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        return self.problem.family.scored_losses(replace(self.problem, by_own_noise=False))

    def log_z(self) -> float:
        return self.ladder.pooled().mbar.log_z(self.inverse_temperature)

    @cached_property
    def posterior(self) -> Fit:
        temperature = self.inverse_temperature
        rungs = self.ladder.rungs
        draws = self.predictors(self.rung.draws)
        parameters = Parameters.of(self.rung.draws)
        terms = replace(self.evidence.terms, inflation=draws.inflation)
        divergence = gibbs_divergence(self.ladder.tilts, temperature)
        if self.target.strays([rung.positions for rung in rungs.values()]):
            divergence = Divergence(math.inf, math.inf, math.inf, math.inf, divergence.overlap, problems=(_STRAYED,))
        log_ratio = -temperature * self.rung.draws.loss - self.log_z()
        if math.isinf(divergence.kl):
            log_ratio = np.full_like(log_ratio, np.inf)
        if isinstance(self.target, MarginalTarget):
            most_likely = self.model(*joint_mode(self.target, self.rung, temperature))
        else:
            most_likely = draws.likeliest(self.rung.statistics["lp"])
        health, findings = self.health(draws, chained=self.target.dimension > 0, sound=divergence.reliable)
        rules = planned_rules(registry.BOUNDS, self.prior, terms, self.problem.alpha)
        log_prior = self.log_prior(self.rung.positions, parameters) if self.problem.settings.log_likelihood else None
        return Fit(
            method="nuts",
            inverse_temperature=temperature,
            sample=Sample(self.prior, draws, self.predictors(rungs[2 * temperature].draws), terms),
            rules=rules,
            divergence=divergence,
            log_ratio=log_ratio,
            most_likely=most_likely,
            mean=self.mean_model(parameters),
            health=health,
            findings=findings,
            ladder={
                at: RungTrace(rung.draws.tilt, rung.draws.loss, rung.statistics) for at, rung in sorted(rungs.items())
            },
            details=DrawDetails(
                sample_stats=self.rung.statistics,
                sites=hyperparameters(self.rung.draws),
                parameters=parameters,
                log_prior=log_prior,
            ),
            prior=PriorDetails(
                sites=hyperparameters(rungs[0.0].draws),
                u=Parameters.of(rungs[0.0].draws).u,
                base=self.base_prior(),
                scales=self.target.scales if isinstance(self.target, MarginalTarget) else None,
            ),
            scores=self._future_scores(),
            curve=self._curve.evaluate(rules, terms, self.ladder.reach(16 * max(rungs)) / 2),
        )

    def _future_scores(self) -> FutureScores | None:
        if not self.problem.record.split.prior:
            return None
        if isinstance(self.target, MarginalTarget) and not self.target.dimension:
            return by_recursion(self.problem, self.target.conditional(np.zeros((1, 0))))
        return by_importance(self.problem, self.ladder.pooled())

    @cached_property
    def log_prior_normaliser(self) -> Estimate:
        return Estimate(*log_prior_normaliser(self.target, self.ladder.rungs[0.0], self.problem.rng(5)))

    @cached_property
    def mode(self) -> Mode:
        return self.target.modes(self.inverse_temperature)[0]

    def log_prior(self, positions: np.ndarray, parameters: Parameters) -> np.ndarray:
        """ln π less its normaliser, as (chain, draw)."""
        if isinstance(self.target, MarginalTarget):
            flat = evaluate(self.target, np.concatenate(parameters.u), np.concatenate(parameters.gains)).log_prior
        else:
            flat = log_marginal_prior(self.target, np.concatenate(positions))
        return flat.reshape(positions.shape[:2])

    def base_prior(self) -> Losses | None:
        if not isinstance(target := self.target, MarginalTarget):
            return None
        rng = self.problem.rng(10)
        count = BLOCK_OF_DRAWS
        u = target.draw_normal((count,), rng)
        gains = target.prior_scale * rng.standard_normal((count, target.n_gains))
        A, C = target.matrices(u)
        system = self.problem.family.assemble(Parameters(u, gains, A, C), self.problem.record.scales)
        return Losses(
            self.evidence,
            Systems(system.reshaped(1, count), Framing.of(self.problem.record)),
            np.full((1, count), np.nan),
        )

    def health(self, draws: Losses, chained: bool, sound: bool) -> tuple[Health, tuple[Finding, ...]]:
        family = self.problem.family
        response = None
        if chained and (systems := systems_of(draws)):
            response = first_terms(systems.flat, family.impulse_lags, family.n_driving)
        rungs = self.ladder.rungs | {self.inverse_temperature: self.rung}
        diverging = [rung.statistics["diverging"] for rung in rungs.values()]
        divergences = int(self.rung.statistics["diverging"].sum())
        health, findings = sampler_health(draws.loss, response, divergences, diverging, sound)
        return health, (*findings, *local_optimum(self.target.overlooked_nats))

    def mean_model(self, parameters: Parameters) -> Losses:
        return self.model(parameters.u.mean(axis=(0, 1)), parameters.gains.mean(axis=(0, 1)))

    def model(self, u: np.ndarray, gains: np.ndarray) -> Losses:
        at = evaluate(self.target, u[None], gains[None]) if isinstance(self.target, MarginalTarget) else None
        A, C = (at.A[0], at.C[0]) if at else self.problem.family.matrices(u, self.problem.settings.max_pole)
        system = self.problem.family.assemble(Parameters(u, gains, A, C), self.problem.record.scales)
        one = Systems.one(system, Framing.of(self.problem.record))
        return (
            Losses(self.evidence, one, at.loss[None])
            if at and self.problem.tempers_its_loss
            else Losses.of(self.evidence, one)
        )

    @cached_property
    def inverse_temperature(self) -> float:
        problem = self.problem
        settings = self.problem.settings
        if settings.inverse_temperature == "bayes" or (
            settings.inverse_temperature == "auto" and settings.log_likelihood
        ):
            return problem.bayes_temperature
        if not isinstance(settings.inverse_temperature, str):
            return settings.inverse_temperature
        reach = self._curve.climb()
        cold = self.predictors(self._curve.pool().resample(reach, (1, 200), problem.rng(3)))
        terms = replace(self.evidence.terms, inflation=cold.inflation)
        name = "renyi" if settings.method == "optimal" else chosen_bound(self.prior, problem.alpha)
        return self._curve.choice(name, planned_rules([name], self.prior, terms, problem.alpha), terms)


def gibbs_posterior(fit: GibbsLadder, method: str) -> Fit:
    return fit.posterior
