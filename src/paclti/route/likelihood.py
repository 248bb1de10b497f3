"""ArviZ's `log_likelihood` and `log_prior` groups: the loss read as Gaussian noise of the model's own variance."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import stats

from paclti.assumptions import Finding, advice
from paclti.core.problem import Problem
from paclti.divergence.traces import DRAW, Groups, draws_group, group
from paclti.families.family import FamilyProblem
from paclti.families.marginal import Parameters, Scales
from paclti.posteriors.posterior import Fit


def likelihood_groups(problem: Problem, posterior: Fit) -> Groups:
    """The errors count as independent between outputs, unless they were whitened together."""
    noise = problem.pilot.noise
    draws = posterior.draws
    whitening = np.linalg.inv(np.linalg.cholesky(noise if problem.settings.noise_weights else np.diag(np.diag(noise))))
    whitened = replace(draws, evidence=draws.evidence.with_weights(whitening))
    squared = np.diff(whitened.totals(problem.record.split.scored, np.arange(problem.rows + 1)))
    log_volume = np.linalg.slogdet(whitening / math.sqrt(2 * math.pi))[1]
    groups = {"log_likelihood": group({"y": ((*DRAW, "scored_row"), log_volume - squared / 2)})}
    details = posterior.details
    if details.log_prior is not None:
        scales = posterior.prior.scales
        parts = _prior_parts(details.log_prior, details.parameters, scales) if scales and details.parameters else {}
        groups["log_prior"] = draws_group(parts or {"parameters": details.log_prior})  # never both: psense adds them up
    return groups


def _prior_parts(log_prior: np.ndarray, parameters: Parameters, scales: Scales) -> dict[str, np.ndarray]:
    """They add up to the whole. What the prior rows taught includes a learned lag prior."""
    parts = {"gains": stats.norm.logpdf(parameters.gains, scale=scales.gains).sum(axis=-1)}
    if parameters.u.size:
        parts["poles"] = stats.norm.logpdf(parameters.u, scale=scales.u).sum(axis=-1)
    return parts | {"prior_rows": log_prior - sum(parts.values())}


def likelihood_findings(problem: Problem, posterior: Fit) -> Iterator[Finding]:
    """Only a temperature that the user has named can be another than Bayes's."""
    if not (problem.settings.log_likelihood and isinstance(problem, FamilyProblem)):
        return
    if not math.isclose(posterior.inverse_temperature, problem.bayes_temperature, rel_tol=0.01):
        yield advice(
            "not_bayesian",
            "The log_likelihood group is valid for loo, compare and prior sensitivity only at the Bayes temperature, "
            f"{problem.bayes_temperature:.4g}, and these draws are at {posterior.inverse_temperature:.4g}. "
            "Use inverse_temperature='bayes' for those. The bounds are unaffected.",
        )
