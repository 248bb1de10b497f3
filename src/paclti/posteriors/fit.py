"""The one record of a fit, which every method hands on, and how the rungs of any ladder make one."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from paclti.bounds.claim import Rules, planned_rules
from paclti.bounds.rule import Sample
from paclti.common.assumptions import Finding
from paclti.common.names import BOUNDS, EXTERNAL
from paclti.core.losses import Losses
from paclti.core.problem import Problem
from paclti.core.scores import FutureScores
from paclti.inference.diagnostics import Health, sampler_health
from paclti.inference.divergence import Divergence
from paclti.inference.mbar import Mbar, Tilt
from paclti.inference.target import Values
from paclti.inference.traces import Groups


@dataclass(frozen=True, kw_only=True)
class GuideFacts:
    objective: str
    converged: bool
    approximates: str
    kl_to_gibbs: float
    pareto_k: float | None  # of the weights q/π, before the cut
    kept: float | None = None  # P, the guide's mass that the cut leaves; None only from format 1
    # The next three are None before format 4.
    pareto_k_to_gibbs: float | None = None  # of the weights that would make it the sampled posterior
    width: float | None = None  # the least ratio of its standard deviation to the sampled posterior's
    narrowest: str | None = None  # the variable that has it


@dataclass(frozen=True, kw_only=True)
class FilterFacts:
    """Of the filter that sums out a model's latents for each row."""

    exact: bool
    sites: list[str]
    states: int  # how many numbers its state has or, if that is finite, how many values
    kind: str  # "Kalman", "Gaussian" or "forward"
    paths: dict[str, int] = field(default_factory=dict)  # the trace's smoothed sites, each with its axis of time
    # The next are only for an approximate one, from a particle filter at some of the posterior's draws.
    compared_rows: int | None = None
    gap: float | None = None  # the model's log likelihood of those rows, less the filter's
    shift: float | None = None  # at most about how many standard deviations a posterior mean is off
    shift_error: float | None = None


@dataclass(frozen=True)
class BestGibbs:
    empirical_loss: float
    log_d2: float
    r_n: float
    value: float


@dataclass(frozen=True)
class OptimalFacts:
    tau: float
    gibbs: BestGibbs


@dataclass(frozen=True)
class Curve:
    """The Gibbs posterior's measured error and each bound's value, against λ."""

    inverse_temperature: list[float]
    empirical_loss: list[float]
    bounds: dict[str, list[float]]


class SiteLabels(NamedTuple):
    """As ArviZ takes them."""

    dimensions: dict[str, list[str]]  # for each site
    coordinates: dict[str, object]  # for each dimension


class RungTrace(NamedTuple):
    tilt: Tilt
    loss: np.ndarray
    sample_stats: dict[str, np.ndarray]  # under ArviZ's names


_INDEPENDENT = Health(r_hat=1.0, ess=1.0, divergences=0, ladder_divergences=0, rungs=0, converged=True)
_NO_DIVERGENCE = Divergence(0.0, 0.0, 0.0, 0.0)


@dataclass(frozen=True, kw_only=True)
class Fit:
    """The draws of π and ρ, their divergence and their health, however they were made. `of` gives the least."""

    problem: Problem
    sample: Sample
    rules: Rules  # every bound, planned on the prior
    divergence: Divergence
    log_ratio: np.ndarray  # ln(ρ/π), at each draw of ρ
    most_likely: Losses  # one predictor, as is the next
    mean: Losses  # of the parameters
    method: str = EXTERNAL
    inverse_temperature: float = 0.0
    health: Health = _INDEPENDENT
    findings: tuple[Finding, ...] = ()
    # What a method may add to the trace.
    ladder: dict[float, RungTrace] = field(default_factory=dict)
    sample_stats: Values = field(default_factory=dict)
    sites: Values = field(default_factory=dict)  # those of a user's model or prior
    prior_sites: Values = field(default_factory=dict)
    labels: SiteLabels | None = None
    shows_matrices: bool = True  # beside those sites; False if the user never wrote any
    base_prior: Losses | None = None  # a few draws of the prior before it learned
    scores: FutureScores | None = None
    has_trained_noise: bool = False  # whether its distributions have parameters that saw the scored rows, and no prior
    groups: Groups = field(default_factory=dict)  # any others. They take the place of the usual ones
    # And to the summary.
    curve: Curve | None = None
    guide: GuideFacts | None = None
    optimal: OptimalFacts | None = None
    filter: FilterFacts | None = None
    stable_share: float | None = None  # of a user's posterior, whose unstable draws are left out
    call: object = None  # a record of how a NumPyro model is called, to run it again after loading

    @classmethod
    def of(
        cls,
        problem: Problem,
        prior: Losses,
        draws: Losses | None = None,
        divergence: Divergence = _NO_DIVERGENCE,
        log_ratio: np.ndarray | None = None,
        squared: Losses | None = None,
    ) -> "Fit":
        """Without `draws`, nothing was learned. `squared` are of ρ²/π; by default the draws, weighted by ρ/π."""
        draws = draws or prior
        if log_ratio is None or math.isinf(divergence.kl):
            log_ratio = np.full(draws.loss.shape, 0.0 if draws is prior else np.inf)
        terms = replace(draws.evidence.terms, inflation=draws.inflation)
        best = draws.likeliest(-draws.loss)
        return cls(
            problem=problem,
            sample=Sample(prior, draws, squared or draws.with_weights(log_ratio), terms),
            rules=planned_rules(BOUNDS, prior, terms, problem.alpha),
            divergence=divergence,
            log_ratio=log_ratio,
            most_likely=best,
            mean=best,
        )

    @property
    def draws(self) -> Losses:
        return self.sample.posterior


class ScoredRung(NamedTuple):
    draws: Losses
    tilt: Tilt  # what is tempered, which need not be their loss
    statistics: Values


def ladder_fit(
    problem: Problem,
    rungs: Mapping[float, ScoredRung],
    temperature: float,
    divergence: Divergence,
    remedy: str = "Raise draws and warmup.",
) -> Fit:
    """The rungs ascend from 0, and one is at `temperature`. `remedy` is for chains that have not converged."""
    draws, tilt, statistics = rungs[temperature]
    nearest = min(rungs, key=lambda at: abs(at - 2 * temperature))
    squared = rungs[nearest].draws.with_weights((nearest - 2 * temperature) * rungs[nearest].tilt.level)
    health, findings = sampler_health(
        draws.loss,
        draws.predictors.invariants(),
        int(statistics["diverging"].sum()),
        [each.statistics["diverging"] for each in rungs.values()],
        divergence.reliable,
        remedy,
    )
    chains, count = np.min([each.draws.loss.shape for each in rungs.values()], axis=0)
    alike = np.s_[:chains, :count]  # the trace's `ladder` has one shape for all rungs
    most_likely = draws.likeliest(statistics.get("lp", -tilt.level))
    at_mean = draws.predictors.at_mean
    log_ratio = -temperature * tilt.level - Mbar({at: each.tilt for at, each in rungs.items()}).log_z(temperature)
    return replace(
        Fit.of(problem, rungs[0.0].draws, draws, divergence, log_ratio, squared),
        inverse_temperature=temperature,
        most_likely=most_likely,
        mean=Losses.of(draws.evidence, at_mean) if at_mean else most_likely,
        health=health,
        findings=tuple(findings),
        ladder={
            at: RungTrace(
                Tilt.of_loss(each.tilt.level[alike]),
                each.draws.loss[alike],
                {name: values[alike] for name, values in each.statistics.items()},
            )
            for at, each in rungs.items()
        },
        sample_stats=statistics,
    )
