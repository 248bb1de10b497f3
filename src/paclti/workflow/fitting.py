"""The heavy part of the workflow, imported only once the input has passed its checks."""

import time
from collections.abc import Sequence
from typing import Any

from threadpoolctl import threadpool_limits

from paclti.divergence.interface import own_divergence
from paclti.divergence.traces import PlainTrace, metadata_of
from paclti.errors import InputError
from paclti.posterior.problem import Problem
from paclti.progress import Progress
from paclti.workflow.certificate import Certificate
from paclti.workflow.gibbs import GibbsFit
from paclti.workflow.optimal import optimal_posterior
from paclti.workflow.selection import select
from paclti.workflow.summary import summarise
from paclti.workflow.trace import build_trace


def traces_of(problem: Problem, methods: Sequence[str]) -> dict[str, tuple[PlainTrace, float]]:
    """A trace for each method, from one ladder, with the seconds that it took."""
    progress, selection, guides, results = Progress(problem.settings.progress), None, None, {}
    # The matrices are small, and BLAS's own threads would fight the chains for the cores.
    with threadpool_limits(1, "blas"):
        started = time.perf_counter()
        if problem.settings.order == "auto":
            problem, selection = select(problem, progress)
        fit = GibbsFit(problem, progress)
        gibbs = fit.posterior()
        for method in methods:
            if method == "nuts":
                posterior = gibbs
            elif method == "optimal":
                posterior = optimal_posterior(fit, gibbs)
            else:
                from paclti.workflow.variational import Guides

                guides = guides or Guides(fit, gibbs)
                posterior = guides.posterior(method)
            results[method] = build_trace(fit, posterior, selection), time.perf_counter() - started
            started = time.perf_counter()
    return results


def certificate_of(trace: Any, confidence: float | None = None, bound: str | None = None) -> Certificate:
    metadata = metadata_of(trace)
    if metadata is None:
        raise InputError(
            "This is not a trace from paclti.sample, so it lacks the constants that a bound needs. For the "
            "divergence of anyone's traces, use paclti.renyi_divergence."
        )
    own = metadata["summary"]
    summary = summarise(
        metadata, own_divergence(trace, metadata), confidence or own["confidence"], bound or own["bound"]
    )
    return Certificate(trace, summary)
