"""The one route: prepare → method → assess."""

import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from paclti import registry
from paclti.evidence.evidence import Evidence, evidence_for
from paclti.families.family import Problem
from paclti.posteriors.gibbs import GibbsLadder
from paclti.progress import Progress
from paclti.results.trace import Trace
from paclti.route.assess import assess
from paclti.route.selection import select
from paclti.threads import single_threaded_blas


class Fitted(NamedTuple):
    trace: Trace
    seconds: float


def gather_evidence(problem: Problem) -> Evidence:
    return evidence_for(problem.settings)(problem.record, problem.settings, problem.weights)


def fit(problem: Problem, methods: Sequence[Any]) -> list[Fitted]:
    """A trace for each method, from one ladder. A method is a name, or builds a guide."""
    for own in filter(callable, methods):
        registry.load(registry.OWN_GUIDE)(own)  # refuses it before any sampling
    with single_threaded_blas():
        return list(_one_by_one(problem, methods))


def _one_by_one(problem: Problem, methods: Sequence[Any]) -> Iterator[Fitted]:
    progress, selection, started = Progress(problem.settings.progress), None, time.perf_counter()
    if problem.settings.order == "auto":
        problem, selection = select(problem, progress)
    ladder = GibbsLadder(problem, gather_evidence(problem), progress)
    for method in methods:
        posterior = registry.load(registry.ANY_GUIDE if callable(method) else registry.METHODS[method])(ladder, method)
        with progress.stage("Computing the bounds and checking their assumptions"):
            trace = assess(problem, posterior, selection)
        yield Fitted(trace, time.perf_counter() - started)
        started = time.perf_counter()
