"""`order="auto"`: choose the family, the order and the delay.

With prior rows only they are looked at, which costs no confidence. Without, all rows are, and
every model that could have been chosen takes an equal share of α.
"""

import functools
import math
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from paclti.data.record import Split, count_rows
from paclti.data.regression import lagged_rows
from paclti.posterior.problem import Problem, targets
from paclti.progress import Progress
from paclti.settings import MOST_GAINS
from paclti.workflow.prepare import rows_needed, with_model

ARX_ORDERS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 25, 30)
STATE_ORDERS = (1, 2, 3, 4, 5, 6, 7, 8)
LONGEST_DELAY = 15


class Candidate(NamedTuple):
    family: str
    order: int
    delay: tuple[int, ...]
    loss: float
    parameters: int


class _Search:
    def __init__(self, problem: Problem) -> None:
        self._problem, record, structure = problem, problem.record, problem.structure
        self._spans = record.learning_spans
        self._rows = count_rows(self._spans)
        self.given_delay = (
            None if problem.settings.delay is None else tuple(record.delays[: structure.n_inputs].tolist())
        )
        searching = structure.n_inputs and self.given_delay is None
        self.delays = range(min(LONGEST_DELAY, self._rows // 8) + 1 if searching else 1)
        self._table = lagged_rows(record, self._spans, self.orders("arx")[-1] + self.delays[-1])

    def orders(self, family: str) -> list[int]:
        def fits(order: int) -> bool:
            structure = self._problem.structure._replace(family=family, order=order)
            rows = min(self._problem.rows, self._rows // 2)
            return rows_needed(structure) <= rows and structure.n_gains <= MOST_GAINS // 2

        return [order for order in (ARX_ORDERS if family == "arx" else STATE_ORDERS) if order == 1 or fits(order)]

    def bic(self, candidate: Candidate) -> float:
        values = self._rows * self._problem.structure.n_outputs
        return values * math.log(candidate.loss) + math.log(self._rows) * candidate.parameters

    def arx(self, order: int, delay: tuple[int, ...]) -> Candidate:
        """`delay` is on top of any that the user gave, which the record holds already."""
        structure, table = self._problem.structure._replace(family="arx", order=order), self._table
        columns = []
        for channel, late in enumerate([*delay, *[0] * structure.n_outputs][: structure.n_driving]):
            columns += table.columns(range(late + (channel >= structure.n_direct), late + order + 1), [channel])
        loss = np.sum((table.fit(columns, targets(structure))[1] @ self._problem.scaled_weights.T) ** 2)
        return Candidate("arx", order, self.given_delay or delay, float(loss), structure.n_gains)

    def best_delay(self, one_by_one: bool) -> tuple[int, ...]:
        inputs = self._problem.structure.n_inputs

        def merit(delay: tuple[int, ...]) -> float:
            # A delay is a parameter too. With a smooth input all delays fit alike, and none is then best.
            cost = math.log(self._rows) * len(set(delay) - {0})
            return cost + min(self.bic(self.arx(order, delay)) for order in self.orders("arx"))

        best = min(((late,) * inputs for late in self.delays), key=merit)
        for channel in range(inputs if one_by_one and inputs > 1 else 0):
            best = min(((*best[:channel], late, *best[channel + 1 :]) for late in self.delays), key=merit)
        return best

    def state_space(self, order: int, delay: tuple[int, ...]) -> Candidate:
        from paclti.posterior.state_space import LatticeTarget

        problem = with_model(self._problem, "state-space", order, self.given_delay or delay)
        problem = replace(
            problem,
            record=replace(problem.record, split=Split(self._spans, self._spans)),
            settings=replace(problem.settings, prior_inverse_temperature="bayes", prior_scale="auto"),
        )
        target, tempering = LatticeTarget(problem, search_only=True), problem.prior_temperature
        mode, nudge = min(target.modes(0), key=lambda each: each.potential), 1e-3 * tempering
        # The potential's slope in λ is the mean loss over the gains, which is the least one plus their spread.
        mean_loss = (target.sampler.energy(target.data(nudge))(mode.position)[0] - mode.potential) / nudge
        loss = max(mean_loss - target.n_gains / (2 * tempering), mean_loss / 2)
        return Candidate("state-space", order, self.given_delay or delay, loss, target.n_gains + target.dimension)

    def state_spaces(self, delay: tuple[int, ...], executor: Executor | None) -> list[Candidate]:
        """Each order costs a compilation, so the search stops two beyond the best."""
        found: list[Candidate] = []
        fit = functools.partial(self.state_space, delay=delay)
        for candidate in (executor.map if executor else map)(fit, self.orders("state-space")):
            found.append(candidate)
            if candidate.order - min(found, key=self.bic).order >= 2:
                break
        return found


def select(problem: Problem, progress: Progress) -> tuple[Problem, list[dict[str, Any]]]:
    """The problem for the best candidate, and the table that it was chosen from."""
    family, free = problem.settings.family, bool(problem.record.split.prior)
    with progress.stage("Choosing the order"):
        search = _Search(replace(problem, settings=replace(problem.settings, executor=None)))
        delay = search.best_delay(one_by_one=free)
        candidates = [] if family == "arx" else search.state_spaces(delay, problem.settings.executor)
        if family != "state-space":
            candidates += [search.arx(order, delay) for order in search.orders("arx")]
    best = min(candidates, key=search.bic)
    table = [
        each._asdict() | {"score": search.bic(each) - search.bic(best), "chosen": each is best} for each in candidates
    ]
    families = [family] if family else ["state-space", "arx"]
    possible = len(search.delays) * sum(len(search.orders(each)) for each in families)
    chosen = with_model(problem, best.family, best.order, best.delay)
    return replace(chosen, candidates=1 if free else possible), table
