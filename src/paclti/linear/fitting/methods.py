"""A fit of one of our families by each method. Guides are imported only when asked for, since ARX needs no JAX."""

from collections.abc import Callable, Iterator, Sequence

from paclti.linear.families.family import FamilyProblem
from paclti.linear.fitting.gibbs import GibbsLadder
from paclti.linear.fitting.optimal import optimal_fit
from paclti.posteriors.fit import Fit


def fits(problem: FamilyProblem, methods: Sequence[str | Callable[..., object]]) -> Iterator[Fit]:
    """One for each method, from one ladder. A method is a name, or builds a guide."""
    for own in filter(callable, methods) if problem.settings.prior is None else ():
        from paclti.inference.guides import own_guide

        own_guide(own, problem.guide_dimension or 1)  # refuses it before any sampling
    ladder = GibbsLadder(problem)
    for method in methods:
        if method == "nuts":
            yield ladder.sampled_fit
        elif method == "optimal":
            yield optimal_fit(ladder, method)
        else:
            from paclti.linear.fitting.variational import variational_fit

            yield variational_fit(ladder, method)
