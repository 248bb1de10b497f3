"""ArviZ's `log_likelihood` and `log_prior` groups: the loss read as Gaussian noise of the pilot fit's variance."""

import math
from collections.abc import Iterator

import numpy as np

from paclti.assumptions import Finding, advice
from paclti.divergence.traces import DRAW, Groups, draws_group, group
from paclti.families.family import Problem
from paclti.posteriors.posterior import Posterior


def likelihood_groups(problem: Problem, posterior: Posterior) -> Groups:
    W, variance = problem.weights, problem.pilot.noise_variance
    squared = np.diff(posterior.draws.totals(problem.record.split.scored, np.arange(problem.rows + 1)))
    stretches = np.linalg.svd(W, compute_uv=False)
    log_volume = float(np.log(stretches[stretches > 1e-12 * stretches[0]] / math.sqrt(2 * math.pi * variance)).sum())
    groups = {"log_likelihood": group({"y": ((*DRAW, "scored_row"), log_volume - squared / (2 * variance))})}
    if posterior.log_prior is not None:
        groups["log_prior"] = draws_group({"parameters": posterior.log_prior})
    return groups


def likelihood_findings(problem: Problem, posterior: Posterior) -> Iterator[Finding]:
    is_bayesian = math.isclose(posterior.inverse_temperature, problem.bayes_temperature, rel_tol=0.01)
    if problem.settings.log_likelihood and (posterior.optimal or not is_bayesian):
        yield advice(
            "not_bayesian",
            "The log_likelihood group is valid for loo, compare and prior sensitivity only at the Bayes temperature, "
            f"{problem.bayes_temperature:.4g}, and these draws are at {posterior.inverse_temperature:.4g}. "
            "Use inverse_temperature='bayes' for those. The bounds are unaffected.",
        )
