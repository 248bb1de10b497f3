"""The one route: prepare → method → assess."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from paclti.certificate.trace import Trace
from paclti.common import registry
from paclti.common.progress import Progress
from paclti.common.threads import single_threaded_blas
from paclti.inference.traces import Groups
from paclti.linear.evidence import evidence_of
from paclti.linear.families.family import FamilyProblem
from paclti.posteriors.gibbs import GibbsLadder
from paclti.route.assess import assess
from paclti.route.groups import prior_groups
from paclti.route.selection import select


class Fitted(NamedTuple):
    trace: Trace
    seconds: float


def fit(problem: FamilyProblem, methods: Sequence[str | Callable[..., object]]) -> list[Fitted]:
    """A trace for each method, from one ladder. A method is a name, or builds a guide."""
    with single_threaded_blas():
        return list(_one_by_one(problem, methods))


def prior_check(problem: FamilyProblem) -> Groups:
    with single_threaded_blas():
        progress = Progress(problem.settings.progress)
        if problem.settings.order == "auto":
            problem = select(problem, progress)[0]
        ladder = GibbsLadder(problem, evidence_of(problem), progress)
        return prior_groups(ladder.problem, ladder.prior, ladder.base_prior())


def _one_by_one(problem: FamilyProblem, methods: Sequence[str | Callable[..., object]]) -> Iterator[Fitted]:
    progress = Progress(problem.settings.progress)
    selection = None
    started = time.perf_counter()
    if problem.settings.order == "auto":
        problem, selection = select(problem, progress)
    for own in filter(callable, methods) if problem.settings.prior is None else ():
        registry.load(registry.OWN_GUIDE)(own, problem.guide_dimension or 1)  # refuses it before any sampling
    ladder = GibbsLadder(problem, evidence_of(problem), progress)
    for method in methods:
        posterior = registry.load(registry.ANY_GUIDE if callable(method) else registry.METHODS[method])(ladder, method)
        with progress.stage("Computing the bounds and checking their assumptions"):
            trace = assess(ladder.problem, posterior, selection)
        yield Fitted(trace, time.perf_counter() - started)
        started = time.perf_counter()
